#include "enqueue/stream_comm.h"

#include <stdlib.h>

static culvert_stream_comm_t *comm_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_stream_comm_t, link);
}

static culvert_enqueued_t *call_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_enqueued_t, link);
}

void culvert_stream_comms_open(culvert_stream_comms_t *layer, culvert_coll_t *coll)
{
    culvert_handover_queue_open(&layer->queue, coll);
    culvert_list_init(&layer->comms);
    culvert_list_init(&layer->spare_blocks);
}

void culvert_stream_comms_close(culvert_stream_comms_t *layer)
{
    culvert_handover_queue_close(&layer->queue);
    culvert_pinned_blocks_free(&layer->spare_blocks);
}

culvert_status_t culvert_stream_comm_open(culvert_stream_comm_t *comm,
                                          culvert_stream_comms_t *layer)
{
    const culvert_placement_t *placement = NULL;
    comm->layer = layer;
    comm->group.request_flags |= CULVERT_REQUEST_IN_STREAM;
    comm->host = (culvert_host_side_t){.queue = &layer->queue, .group = &comm->group};
    culvert_sequence_init(&comm->direct);
    culvert_list_init(&comm->graphs);
    culvert_list_append(&layer->comms, &comm->link);
    culvert_group_open(&comm->group);
    /* Finding the teams may ask the launcher, which the progress thread should not have to. */
    culvert_status_t status = culvert_group_teams(&comm->group, &placement);
    if (status == CULVERT_OK && comm->stream.gpu != NULL &&
        (status = culvert_pinned_block_take(&comm->direct.free_blocks, &layer->spare_blocks,
                                            comm->stream.gpu, sizeof(culvert_stream_news_t),
                                            &comm->tickets)) == CULVERT_OK) {
        *culvert_stream_comm_news(comm) = (culvert_stream_news_t){0};
        if ((status = culvert_gpu_enter(comm->stream.gpu)) == CULVERT_OK) {
            status = CULVERT_CUDA(cuEventCreate, &comm->event, CU_EVENT_DISABLE_TIMING);
            culvert_gpu_leave();
        }
    }
    return status;
}

static uint64_t last_written(const culvert_stream_comm_t *comm)
{
    return comm->tickets != NULL
               ? __atomic_load_n(&culvert_stream_comm_news(comm)->ticket, __ATOMIC_ACQUIRE)
               : 0;
}

/* The same, but it asks the driver too. */
static uint64_t last_ended(const culvert_stream_comm_t *comm)
{
    /* Acquire: the event has been recorded after that call, or after a later one. */
    const uint64_t recorded = __atomic_load_n(&comm->event_ticket, __ATOMIC_ACQUIRE);
    uint64_t ticket = last_written(comm);
    if (recorded > ticket && culvert_gpu_enter_if_alive(comm->stream.gpu)) {
        ticket = culvert_driver.cuEventQuery(comm->event) == CUDA_SUCCESS ? recorded : ticket;
        culvert_gpu_leave();
    }
    return ticket;
}

static void release_calls(culvert_stream_comm_t *comm, culvert_sequence_t *sequence,
                          uint64_t ticket)
{
    while (!culvert_list_is_empty(&sequence->calls) &&
           call_of(sequence->calls.next)->ticket <= ticket) {
        culvert_core_defer(comm->group.coll->core,
                           &call_of(culvert_list_pop(&sequence->calls))->released);
    }
}

void culvert_stream_comm_collect(culvert_stream_comm_t *comm)
{
    release_calls(comm, &comm->direct, last_written(comm));
    CULVERT_LIST_EACH(link, &comm->graphs) {
        culvert_sequence_t *graph = CULVERT_CONTAINER(link, culvert_sequence_t, link);
        if (culvert_sequence_is_over(graph)) {
            release_calls(comm, graph, UINT64_MAX);
            culvert_list_splice(&comm->layer->spare_blocks, &graph->free_blocks);
            culvert_list_remove(link);
            free(graph);
        }
    }
}

static bool is_over(const culvert_stream_comm_t *comm, uint64_t ended)
{
    return comm->freed && !comm->broken && ended == comm->last_ticket &&
           comm->direct.unwaited == 0 && culvert_list_is_empty(&comm->direct.calls) &&
           culvert_list_is_empty(&comm->graphs);
}

static void destroy(culvert_stream_comm_t *comm)
{
    culvert_link_t *spares = &comm->layer->spare_blocks;
    culvert_list_splice(spares, &comm->direct.free_blocks);
    if (comm->tickets != NULL) {
        culvert_list_append(spares, &comm->tickets->link);
    }
    if (comm->event != NULL && culvert_gpu_enter_if_alive(comm->stream.gpu)) {
        culvert_driver.cuEventDestroy(comm->event);
        culvert_gpu_leave();
    }
    culvert_host_side_close(&comm->host);
    culvert_team_scratch_close(&comm->scratch);
    culvert_group_close(&comm->group);
    culvert_list_remove(&comm->link);
    culvert_core_defer(comm->group.coll->core, &comm->released);
}

void culvert_stream_comms_collect(culvert_stream_comms_t *layer)
{
    CULVERT_LIST_EACH(link, &layer->comms) {
        culvert_stream_comm_t *comm = comm_of(link);
        const uint64_t ended = last_ended(comm);
        release_calls(comm, &comm->direct, ended);
        culvert_stream_comm_collect(comm);
        if (is_over(comm, ended)) {
            destroy(comm);
        }
    }
}

uint64_t culvert_stream_comms_pending(const culvert_stream_comms_t *layer)
{
    uint64_t pending = 0;
    CULVERT_LIST_EACH(link, &layer->comms) {
        const culvert_stream_comm_t *comm = comm_of(link);
        if (!comm->broken && comm->stream.gpu != NULL && culvert_gpu_is_alive(comm->stream.gpu)) {
            pending += comm->last_ticket - last_ended(comm);
        }
    }
    return pending;
}
