#include "enqueue/sequence.h"

#include "memory/pinned.h"

#include <stdlib.h>

#define SMALLEST_BLOCK 4096

void culvert_sequence_init(culvert_sequence_t *sequence)
{
    *sequence = (culvert_sequence_t){0};
    culvert_list_init(&sequence->calls);
    culvert_list_init(&sequence->free_blocks);
}

static void on_graph_gone(void *argument)
{
    culvert_sequence_t *sequence = argument;
    __atomic_store_n(&sequence->graph_is_gone, true, __ATOMIC_RELEASE);
}

/* Once the driver has the sequence's address, only its destructor ends the sequence. */
static culvert_status_t add_graph(CUgraph graph, uint64_t capture, culvert_link_t *graphs,
                                  culvert_sequence_t **added)
{
    culvert_sequence_t *sequence = malloc(sizeof *sequence);
    if (sequence == NULL) {
        return CULVERT_OUT_OF_MEMORY("a graph's calls");
    }
    culvert_sequence_init(sequence);
    CUuserObject object = NULL;
    culvert_status_t status = CULVERT_CUDA(cuUserObjectCreate, &object, sequence, on_graph_gone, 1,
                                           CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != CULVERT_OK) {
        free(sequence);
        return status;
    }
    culvert_list_append(graphs, &sequence->link);
    status = CULVERT_CUDA(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CULVERT_OK) {
        sequence->capture = ~capture;
        culvert_driver.cuUserObjectRelease(object, 1);
        return status;
    }
    sequence->capture = capture;
    *added = sequence;
    return CULVERT_OK;
}

static culvert_status_t find_graph(CUstream stream, culvert_link_t *graphs,
                                   culvert_sequence_t **sequence)
{
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture = 0;
    CUgraph graph = NULL;
    const culvert_status_t status =
        CULVERT_CUDA(cuStreamGetCaptureInfo_v2, stream, &state, &capture, &graph, NULL, NULL);
    if (status != CULVERT_OK || state == CU_STREAM_CAPTURE_STATUS_NONE) {
        return status;
    }
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "the stream's capture has been invalidated");
    }
    CULVERT_LIST_EACH(link, graphs) {
        if (CULVERT_CONTAINER(link, culvert_sequence_t, link)->capture == capture) {
            *sequence = CULVERT_CONTAINER(link, culvert_sequence_t, link);
            return CULVERT_OK;
        }
    }
    return add_graph(graph, capture, graphs, sequence);
}

culvert_status_t culvert_sequence_of_capture(const culvert_user_stream_t *stream,
                                             culvert_link_t *graphs, culvert_sequence_t **sequence)
{
    *sequence = NULL;
    culvert_status_t status = culvert_gpu_enter(stream->gpu);
    if (status == CULVERT_OK) {
        status = find_graph(stream->handle, graphs, sequence);
        culvert_gpu_leave();
    }
    return status;
}

static culvert_pinned_block_t *block_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_pinned_block_t, link);
}

/* The smallest that is large enough, or NULL. */
static culvert_pinned_block_t *take_from(culvert_link_t *blocks, const culvert_gpu_t *gpu,
                                         uint64_t bytes)
{
    culvert_pinned_block_t *best = NULL;
    CULVERT_LIST_EACH(link, blocks) {
        culvert_pinned_block_t *block = block_of(link);
        if (block->gpu == gpu && block->bytes >= bytes &&
            (best == NULL || block->bytes < best->bytes)) {
            best = block;
        }
    }
    if (best != NULL) {
        culvert_list_remove(&best->link);
    }
    return best;
}

culvert_status_t culvert_pinned_block_take(culvert_link_t *free_blocks, culvert_link_t *spares,
                                           const culvert_gpu_t *gpu, uint64_t bytes,
                                           culvert_pinned_block_t **taken)
{
    if ((*taken = take_from(free_blocks, gpu, bytes)) != NULL ||
        (*taken = take_from(spares, gpu, bytes)) != NULL) {
        return CULVERT_OK;
    }
    culvert_pinned_block_t *block = malloc(sizeof *block);
    if (block == NULL) {
        return CULVERT_OUT_OF_MEMORY("a pinned buffer");
    }
    /* Sizes double, so that a program whose messages grow pins few blocks. */
    *block = (culvert_pinned_block_t){.gpu = gpu, .bytes = SMALLEST_BLOCK};
    while (block->bytes < bytes) {
        block->bytes *= 2;
    }
    void *memory = NULL;
    const culvert_status_t status =
        culvert_pinned_allocate(gpu, NULL, CULVERT_BLOCK_HEAD_BYTES + block->bytes, &memory);
    if (status != CULVERT_OK) {
        free(block);
        return status;
    }
    block->word = memory;
    *taken = block;
    return CULVERT_OK;
}

void culvert_pinned_blocks_free(culvert_link_t *blocks)
{
    for (culvert_link_t *link; (link = culvert_list_pop(blocks)) != NULL;) {
        culvert_pinned_block_t *block = block_of(link);
        culvert_pinned_free(block->gpu, block->word, CULVERT_BLOCK_HEAD_BYTES + block->bytes);
        free(block);
    }
}
