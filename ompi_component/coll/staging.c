#include "coll/staging.h"

#include "memory/residency.h"

#include <sys/mman.h>

#define SHADOW_ALIGNMENT 64
/* A larger shadow may be mostly gaps, so it reserves no swap. */
#define MALLOC_LIMIT (UINT64_C(1) << 30)

/* In place, a reduce_scatter's receive buffer holds all of the input. */
static coll_operand_t whole_receive(const coll_call_t *call)
{
    coll_operand_t operand = call->receive;
    if (call->kind == CULVERT_COLLECTIVE_REDUCE_SCATTER && call->send.address == MPI_IN_PLACE) {
        operand.count = call->send.count;
    }
    return operand;
}

/* A short cut for the common case. */
static bool is_plainly_host(const coll_operand_t *operand)
{
    return operand->address == MPI_IN_PLACE || operand->type == NULL ||
           (operand->blocks > 0 && operand->count > 0 &&
            ompi_datatype_is_predefined(operand->type) &&
            culvert_is_heap_or_stack((uintptr_t)operand->address));
}

static bool is_managed_on_host(culvert_buffer_t *buffer)
{
    if (buffer->kind == CULVERT_MEMORY_MANAGED) {
        culvert_ompi_lock();
        culvert_buffer_follow_pages(buffer);
        culvert_ompi_unlock();
    }
    return buffer->gpu == NULL;
}

/* It sets `host` if it finds one range of plain host memory. */
static bool is_on_device(const coll_operand_t *operand, culvert_host_range_t *host)
{
    for (int i = 0; operand->address != MPI_IN_PLACE && i < operand->blocks; i++) {
        culvert_block_t block;
        culvert_buffer_t buffer;
        ompi_datatype_t *type = NULL;
        if (culvert_operand_block(operand, i, &block, &type) != CULVERT_OK) {
            return true;
        }
        if (block.bytes == 0) {
            continue;
        }
        if (culvert_ompi_classify(block.view, block.bytes, &buffer) != CULVERT_OK) {
            return true;
        }
        if (culvert_buffer_is_plain_host(&buffer)) {
            const bool in_a_row = operand->counts == NULL && !operand->repeats;
            *host = (culvert_host_range_t){(uintptr_t)culvert_view_pointer(block.view),
                                           block.bytes * (in_a_row ? operand->blocks : 1)};
        }
        return buffer.gpu != NULL && !is_managed_on_host(&buffer);
    }
    return false;
}

static bool receives_on_device(const coll_call_t *call, staging_t *staging)
{
    const coll_operand_t receive = whole_receive(call);
    return is_on_device(&receive, &staging->on_host[1]);
}

/* Most calls on a GPU are not staged after all, so this stops at the first device buffer. */
bool culvert_staging_is_needed(const coll_call_t *call, staging_t *staging)
{
    staging->shadows[0].needed = false;
    staging->shadows[1].needed = false;
    staging->on_host[0].bytes = 0;
    staging->on_host[1].bytes = 0;
    if (culvert_driver.loaded &&
        !(is_plainly_host(&call->send) && is_plainly_host(&call->receive))) {
        staging->shadows[0].needed = is_on_device(&call->send, &staging->on_host[0]);
        staging->shadows[1].needed =
            !staging->shadows[0].needed && receives_on_device(call, staging);
    }
    return staging->shadows[0].needed || staging->shadows[1].needed;
}

static culvert_status_t find_span(const coll_operand_t *operand, uintptr_t *low, uintptr_t *high)
{
    for (int i = 0; i < operand->blocks; i++) {
        culvert_block_t block;
        ompi_datatype_t *type = NULL;
        const culvert_status_t status = culvert_operand_block(operand, i, &block, &type);
        uintptr_t from = 0;
        uintptr_t to = 0;
        if (status != CULVERT_OK) {
            return status;
        }
        if (!culvert_view_span(block.view, block.bytes, &from, &to)) {
            return CULVERT_FAIL(CULVERT_ERROR_BUFFER, "a buffer leaves the address space");
        }
        *low = block.bytes > 0 ? culvert_min(*low, from) : *low;
        *high = block.bytes > 0 ? culvert_max(*high, to) : *high;
    }
    return CULVERT_OK;
}

static culvert_status_t allocate(staging_shadow_t *shadow, size_t bytes)
{
    if (bytes <= MALLOC_LIMIT) {
        shadow->memory = malloc(bytes);
    } else {
        void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        shadow->memory = memory != MAP_FAILED ? memory : NULL;
        shadow->mapped_bytes = memory != MAP_FAILED ? bytes : 0;
    }
    return shadow->memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("staging");
}

/* Adds the operand's bytes to `total`. */
static culvert_status_t copy(const staging_shadow_t *shadow, bool in, uint64_t *total)
{
    culvert_status_t status = CULVERT_OK;
    for (int i = 0; status == CULVERT_OK && i < shadow->operand.blocks; i++) {
        culvert_block_t block;
        ompi_datatype_t *type = NULL;
        status = culvert_operand_block(&shadow->operand, i, &block, &type);
        culvert_view_t host = block.view;
        host.base += shadow->shift;
        *total += block.bytes;
        if (status == CULVERT_OK && (in ? shadow->operand.read : shadow->operand.written)) {
            status = culvert_ompi_copy(in ? host : block.view, in ? block.view : host, block.bytes);
        }
    }
    return status;
}

static culvert_status_t open_shadow(coll_operand_t *operand, staging_shadow_t *shadow)
{
    uintptr_t low = UINTPTR_MAX;
    uintptr_t high = 0;
    uint64_t bytes = 0;
    culvert_status_t status = find_span(&shadow->operand, &low, &high);
    if (status != CULVERT_OK ||
        (status = allocate(shadow, high - low + SHADOW_ALIGNMENT)) != CULVERT_OK) {
        return status;
    }
    const uintptr_t address = (uintptr_t)operand->address;
    shadow->shift = (uintptr_t)shadow->memory - low;
    shadow->shift += -(address + shadow->shift) % SHADOW_ALIGNMENT;
    operand->address = (void *)(address + shadow->shift);
    return copy(shadow, true, &bytes);
}

static void close_shadows(staging_t *staging, bool failed)
{
    if (culvert_ompi_runtime.core.tracer != NULL) {
        culvert_trace_end(culvert_ompi_runtime.core.tracer, staging->trace,
                          failed ? "failed" : culvert_path_name(CULVERT_PATH_STAGED));
    }
    for (size_t i = 0; i < CULVERT_COUNT_OF(staging->shadows); i++) {
        if (staging->shadows[i].mapped_bytes > 0) {
            munmap(staging->shadows[i].memory, staging->shadows[i].mapped_bytes);
        } else {
            free(staging->shadows[i].memory);
        }
    }
}

/* Blocks that follow each other are copied as one. */
static coll_operand_t joined(coll_operand_t operand)
{
    if (operand.counts == NULL) {
        operand.count *= operand.blocks;
        operand.blocks = 1;
    }
    return operand;
}

CULVERT_APART int culvert_staging_begin(coll_call_t *call, staging_t *staging,
                                        culvert_reason_t reason)
{
    staging_shadow_t *send = &staging->shadows[0];
    staging_shadow_t *receive = &staging->shadows[1];
    *send = (staging_shadow_t){.needed = send->needed, .operand = joined(call->send)};
    *receive = (staging_shadow_t){.needed = send->needed ? receives_on_device(call, staging)
                                                         : receive->needed,
                                  .operand = joined(whole_receive(call))};
    staging->name = call->name;
    staging->result = joined(call->receive);
    staging->reason = reason;
    if (culvert_ompi_runtime.core.tracer != NULL) {
        staging->trace = culvert_trace_begin(culvert_ompi_runtime.core.tracer, call->name);
    }
    culvert_status_t status = send->needed ? open_shadow(&call->send, send) : CULVERT_OK;
    if (status == CULVERT_OK && receive->needed) {
        status = open_shadow(&call->receive, receive);
    }
    if (status != CULVERT_OK) {
        close_shadows(staging, true);
    }
    return culvert_ompi_fail(call->name, status);
}

static CULVERT_APART int copy_out(staging_t *staging)
{
    staging->shadows[1].operand = staging->result;
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    uint64_t bytes[] = {0, 0};
    for (size_t i = 0; i < CULVERT_COUNT_OF(staging->shadows); i++) {
        const culvert_status_t status =
            staging->shadows[i].needed ? copy(&staging->shadows[i], false, &bytes[i]) : CULVERT_OK;
        if (status != CULVERT_OK) {
            return culvert_ompi_fail(staging->name, status);
        }
    }
    const culvert_route_t route = {.path = CULVERT_PATH_STAGED,
                                   .refused = {[CULVERT_PATH_IPC] = staging->reason}};
    culvert_ompi_lock();
    culvert_stats_collective(&runtime->stats, staging->name, CULVERT_ALGORITHM_OPEN_MPI, &route,
                             culvert_max(bytes[0], bytes[1]));
    culvert_ompi_unlock();
    return OMPI_SUCCESS;
}

int culvert_staging_end(staging_t *staging, int result)
{
    if (staging->shadows[0].needed || staging->shadows[1].needed) {
        result = result != OMPI_SUCCESS ? result : copy_out(staging);
        close_shadows(staging, result != OMPI_SUCCESS);
    }
    return result;
}
