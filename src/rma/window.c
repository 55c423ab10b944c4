#include "rma/window.h"

#include "cuda/sync_memops.h"
#include "peer/expose.h"
#include "peer/owner_search.h"

#include <inttypes.h>
#include <stdlib.h>

/* The progress thread cannot load the kernels. */
static culvert_status_t classify(const culvert_window_t *window, void *base, uint64_t bytes,
                                 culvert_buffer_t *buffer)
{
    culvert_core_t *core = window->rma->core;
    const culvert_status_t status =
        culvert_core_classify(core, culvert_view_of(base), bytes, buffer);
    if (status == CULVERT_OK && buffer->gpu != NULL) {
        culvert_engine_prepare(&core->engine, buffer->gpu, true);
    }
    return status;
}

static culvert_reason_t expose(const culvert_window_t *window, culvert_remote_t *remote,
                               culvert_export_t **export)
{
    culvert_core_t *core = window->rma->core;
    return culvert_expose_is_cheap(core, &window->own)
               ? culvert_expose(core, &window->own, remote, export)
               : CULVERT_REASON_NOT_APPLICABLE;
}

bool culvert_window_seek_owner(culvert_rma_t *rma, void *base, uint64_t bytes)
{
    culvert_buffer_t buffer;
    culvert_remote_t remote;
    culvert_export_t *export = NULL;
    if (culvert_core_classify(rma->core, culvert_view_of(base), bytes, &buffer) != CULVERT_OK ||
        buffer.kind != CULVERT_MEMORY_IMPORTED) {
        return false;
    }
    culvert_owner_search_note_use(rma->p2p->peers, &buffer);
    return culvert_expose(rma->core, &buffer, &remote, &export) == CULVERT_REASON_OWNER_UNKNOWN;
}

culvert_status_t culvert_window_init(culvert_window_t *window, void *base, uint64_t bytes,
                                     uint32_t unit)
{
    const culvert_launcher_t *launcher = &window->rma->core->launcher;
    culvert_list_init(&window->origin.operations);
    window->members = calloc(window->size, sizeof *window->members);
    window->peers = calloc(window->size, sizeof *window->peers);
    window->target.inbox = malloc(CULVERT_COMMAND_MAX_BYTES);
    if (window->members == NULL || window->peers == NULL || window->target.inbox == NULL) {
        return CULVERT_OUT_OF_MEMORY("a window");
    }
    const culvert_status_t status = classify(window, base, bytes, &window->own);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_window_member_t *member = &window->members[window->rank];
    culvert_export_t *export = NULL;
    *member = (culvert_window_member_t){.name = launcher->name,
                                        .node = launcher->node,
                                        .bytes = bytes,
                                        .unit = unit,
                                        .remote.base = (uintptr_t)base};
    member->refusal = expose(window, &member->remote, &export);
    return CULVERT_OK;
}

culvert_status_t culvert_window_admit(culvert_window_t *window)
{
    const culvert_window_member_t *own = &window->members[window->rank];
    culvert_export_t *export = NULL;
    culvert_remote_t remote;
    if (own->refusal == CULVERT_REASON_NONE) {
        expose(window, &remote, &export);
    }
    culvert_status_t status = CULVERT_OK;
    for (int rank = 0; status == CULVERT_OK && rank < window->size; rank++) {
        culvert_window_member_t *member = &window->members[rank];
        if (member->node != own->node) {
            member->refusal = CULVERT_REASON_OTHER_NODE;
        } else if (export != NULL && member != own) {
            status = culvert_export_add_holder(export, member->name);
        }
    }
    return status;
}

void culvert_window_free(culvert_window_t *window)
{
    culvert_regions_clear(&window->regions);
    free(window->members);
    free(window->peers);
    free(window->target.inbox);
}

culvert_status_t culvert_window_attach(culvert_window_t *window, void *base, uint64_t bytes)
{
    culvert_buffer_t buffer;
    const culvert_status_t status = classify(window, base, bytes, &buffer);
    return status != CULVERT_OK ? status
                                : culvert_regions_add(&window->regions, (uintptr_t)base, bytes);
}

culvert_status_t culvert_window_detach(culvert_window_t *window, const void *base)
{
    return culvert_regions_remove(&window->regions, (uintptr_t)base);
}

/* The other kinds got the pointer attribute when they were first classified. */
void culvert_window_settle(culvert_window_t *window)
{
    culvert_core_t *core = window->rma->core;
    if (!core->gpus.sync_memops) {
        return;
    }
    if (window->own.kind == CULVERT_MEMORY_POOL || window->own.kind == CULVERT_MEMORY_VIRTUAL) {
        culvert_gpu_settle_copies(window->own.gpu, 0);
    } else if (window->dynamic) {
        CULVERT_LIST_EACH(link, &core->gpus.all) {
            culvert_gpu_settle_copies(CULVERT_CONTAINER(link, culvert_gpu_t, link), 0);
        }
    }
}

culvert_status_t culvert_window_check_range(const culvert_window_t *window, int rank,
                                            culvert_view_t view, uint64_t bytes)
{
    const culvert_window_member_t *member = &window->members[rank];
    uintptr_t low = 0;
    uintptr_t high = 0;
    if (!culvert_view_span(view, bytes, &low, &high)) {
        return CULVERT_FAIL(CULVERT_ERROR_RANGE, "the target buffer leaves the address space");
    }
    if (window->dynamic) {
        return rank != window->rank || culvert_regions_hold(&window->regions, low, high)
                   ? CULVERT_OK
                   : CULVERT_FAIL(CULVERT_ERROR_RANGE,
                                  "the %" PRIuPTR " bytes at 0x%" PRIxPTR
                                  " are not all memory that rank %d has attached",
                                  high - low, low, rank);
    }
    const uintptr_t base = member->remote.base;
    return low >= base && high - base <= member->bytes
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_RANGE,
                              "it reaches from byte %" PRIdPTR " to %" PRIdPTR
                              " of rank %d's window, which has %" PRIu64 " bytes",
                              (intptr_t)(low - base), (intptr_t)(high - base), rank, member->bytes);
}
