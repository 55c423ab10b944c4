#include "enqueue/team_scratch.h"

#include "memory/import.h"
#include "peer/attach.h"
#include "peer/expose.h"

static culvert_reason_t fell_back(const culvert_core_t *core, culvert_reason_t reason)
{
    culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                "a stream's communicator has no scratch on the GPU (%s). Staging.",
                culvert_cause());
    return reason;
}

static uint64_t exchange_buffer_bytes(uint64_t half)
{
    return culvert_round_up(half / 4 / (UINT64_C(2) * CULVERT_EXCHANGE_MAX_BLOCKS),
                            CULVERT_PIECE_UNIT);
}

/* The offset of the first half. */
static uint64_t start_of_halves(uint64_t half)
{
    return sizeof(culvert_scratch_head_t) +
           UINT64_C(2) * CULVERT_EXCHANGE_MAX_BLOCKS * exchange_buffer_bytes(half);
}

static uint64_t whole_bytes(uint64_t half)
{
    return start_of_halves(half) + 2 * half;
}

static culvert_reason_t allocate(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu,
                                 culvert_scratch_offer_t *offer)
{
    static const culvert_scratch_head_t cleared;
    culvert_core_t *core = scratch->group->coll->core;
    const culvert_buffer_t zeros = culvert_host_buffer(&cleared, sizeof cleared);
    culvert_buffer_t buffer;
    offer->bytes =
        culvert_max(core->parameters.bounce_size / 4, CULVERT_PIECE_UNIT * scratch->group->size) /
        CULVERT_PIECE_UNIT * CULVERT_PIECE_UNIT;
    offer->sliced = gpu->sliced;
    offer->spins = core->parameters.spin_timeout > 0;
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK) {
        status = culvert_virtual_allocate(gpu->device, whole_bytes(offer->bytes),
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, &scratch->own,
                                          &scratch->own_bytes);
        if (status == CULVERT_OK) {
            status = culvert_buffer_classify_in_stream(
                &core->gpus, (culvert_view_t){.base = scratch->own}, scratch->own_bytes, &buffer);
        }
        culvert_gpu_leave();
    }
    if (status != CULVERT_OK ||
        culvert_engine_copy_now(&core->engine, &buffer, &zeros, sizeof cleared) != CULVERT_OK) {
        return fell_back(core, CULVERT_REASON_NO_BOUNCE_BUFFER);
    }
    culvert_export_t *export = NULL;
    return culvert_expose(core, &buffer, &offer->remote, &export);
}

void culvert_team_scratch_offer(culvert_team_scratch_t *scratch, const culvert_group_t *group,
                                const culvert_user_stream_t *stream, culvert_scratch_offer_t *offer)
{
    const culvert_parameters_t *parameters = &group->coll->core->parameters;
    scratch->group = group;
    *offer = (culvert_scratch_offer_t){0};
    if (!group->one_node || (uint64_t)group->size > parameters->team_size) {
        offer->refusal = CULVERT_REASON_ENQUEUED_APART;
    } else if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        offer->refusal = CULVERT_REASON_SWITCHED_OFF;
    } else {
        offer->refusal = stream->kernels != NULL ? allocate(scratch, stream->gpu, offer)
                                                 : CULVERT_REASON_KERNEL_FAILED;
    }
}

static culvert_reason_t map_one(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu, int rank,
                                const culvert_scratch_offer_t *offer)
{
    const culvert_group_t *group = scratch->group;
    const uint64_t name = group->name_of(group, rank);
    culvert_view_t view = {.base = offer->remote.base};
    if (rank != group->rank &&
        culvert_attach(group->coll->p2p->peers, name, &offer->remote, gpu, &view,
                       whole_bytes(offer->bytes), &scratch->mappings[rank]) != CULVERT_OK) {
        return fell_back(group->coll->core, culvert_attach_is_refused(gpu, &offer->remote.gpu)
                                                ? CULVERT_REASON_NO_PEER_ACCESS
                                                : CULVERT_REASON_MAPPING_FAILED);
    }
    scratch->addresses[rank] = view.base;
    return CULVERT_REASON_NONE;
}

/* A kernel that spins holds a GPU for its whole time slice, so it is used only where the kernels of
 * all ranks run at once. */
static void choose_waiting(culvert_team_scratch_t *scratch, const culvert_scratch_offer_t *offers)
{
    const int size = scratch->group->size;
    bool takes_turns = false;
    bool spins = size <= CULVERT_EXCHANGE_MAX_RANKS;
    scratch->one_gpu = true;
    for (int rank = 0; rank < size; rank++) {
        spins &= offers[rank].spins != 0;
        for (int other = 0; other < rank; other++) {
            const bool shares =
                culvert_uuid_equal(&offers[rank].remote.gpu, &offers[other].remote.gpu);
            takes_turns |= shares && (offers[rank].sliced || offers[other].sliced);
            scratch->one_gpu &= shares;
        }
    }
    scratch->spins = spins && !takes_turns;
    scratch->has_executor = takes_turns && scratch->one_gpu;
}

culvert_reason_t culvert_team_scratch_map(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu,
                                          const culvert_scratch_offer_t *offers)
{
    const culvert_group_t *group = scratch->group;
    uint64_t refusal = CULVERT_REASON_NONE;
    uint64_t bytes = UINT64_MAX;
    for (int rank = 0; rank < group->size; rank++) {
        refusal = culvert_max(refusal, culvert_min(offers[rank].refusal, CULVERT_REASON_COUNT - 1));
        bytes = culvert_min(bytes, offers[rank].bytes);
    }
    scratch->half = bytes;
    scratch->halves = start_of_halves(bytes);
    scratch->exchange_buffer_bytes = exchange_buffer_bytes(bytes);
    choose_waiting(scratch, offers);
    for (int rank = 0; refusal == CULVERT_REASON_NONE && rank < group->size; rank++) {
        refusal = map_one(scratch, gpu, rank, &offers[rank]);
    }
    return (culvert_reason_t)refusal;
}

/* Each rank closes its own mappings, so none has to be told of the free. */
void culvert_team_scratch_close(culvert_team_scratch_t *scratch)
{
    const culvert_group_t *group = scratch->group;
    for (int rank = 0; rank < CULVERT_TEAM_MAX; rank++) {
        if (scratch->mappings[rank] != NULL) {
            culvert_mappings_discard(&group->coll->core->mappings, scratch->mappings[rank]);
        }
    }
    if (scratch->own != 0) {
        culvert_virtual_free(scratch->own, scratch->own_bytes, scratch->own_bytes);
    }
    *scratch = (culvert_team_scratch_t){.group = group};
}
