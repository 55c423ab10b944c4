#include "memory/pieces.h"

#include <stdlib.h>

#define RETRY_INTERVAL CULVERT_SECOND

void culvert_pieces_init(culvert_pieces_t *pieces, const culvert_parameters_t *parameters,
                         culvert_topology_t *topology)
{
    *pieces = (culvert_pieces_t){.parameters = parameters, .topology = topology};
    culvert_list_init(&pieces->spare);
}

static void unpin(culvert_pieces_t *pieces, culvert_link_t *link)
{
    culvert_piece_t *piece = CULVERT_CONTAINER(link, culvert_piece_t, link);
    culvert_pinned_free(piece->gpu, piece->data, pieces->parameters->pipeline_size);
    pieces->pinned_bytes -= pieces->parameters->pipeline_size;
    free(piece);
}

void culvert_pieces_close(culvert_pieces_t *pieces)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&pieces->spare)) != NULL;) {
        unpin(pieces, link);
    }
}

/* Every context reaches a piece. It is not pinned anew, since unpinning waits for the context. */
static culvert_piece_t *borrow_from_other_gpu(culvert_pieces_t *pieces)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&pieces->spare)) != NULL;) {
        culvert_piece_t *piece = CULVERT_CONTAINER(link, culvert_piece_t, link);
        if (culvert_gpu_is_alive(piece->gpu)) {
            return piece;
        }
        unpin(pieces, link);
    }
    return NULL;
}

static culvert_piece_t *acquire_pinned(culvert_pieces_t *pieces, const culvert_gpu_t *gpu)
{
    CULVERT_LIST_EACH(link, &pieces->spare) {
        culvert_piece_t *piece = CULVERT_CONTAINER(link, culvert_piece_t, link);
        if (piece->gpu == gpu) {
            culvert_list_remove(link);
            return piece;
        }
    }
    const uint64_t bytes = pieces->parameters->pipeline_size;
    const uint64_t limit = pieces->parameters->pinned_limit;
    culvert_piece_t *piece =
        pieces->pinned_bytes + bytes > limit ? borrow_from_other_gpu(pieces) : NULL;
    if (piece != NULL) {
        return piece;
    }
    if (pieces->pinned_bytes + bytes > limit || culvert_now() < pieces->retry_time) {
        return NULL;
    }
    piece = malloc(sizeof *piece);
    if (piece == NULL ||
        culvert_pinned_allocate(gpu, pieces->topology, bytes, &piece->data) != CULVERT_OK) {
        pieces->retry_time = culvert_now() + RETRY_INTERVAL;
        free(piece);
        return NULL;
    }
    piece->gpu = gpu;
    pieces->pinned_bytes += bytes;
    return piece;
}

culvert_status_t culvert_pieces_acquire(culvert_pieces_t *pieces, const culvert_gpu_t *gpu,
                                        uint64_t bytes, bool vital, culvert_piece_t **piece)
{
    if (gpu != NULL) {
        *piece = bytes <= pieces->parameters->pipeline_size ? acquire_pinned(pieces, gpu) : NULL;
        if (*piece != NULL || !vital) {
            return *piece != NULL ? CULVERT_OK : CULVERT_BUSY;
        }
    }
    *piece = malloc(sizeof **piece + bytes);
    if (*piece == NULL) {
        return vital ? CULVERT_OUT_OF_MEMORY("a piece of a message") : CULVERT_BUSY;
    }
    **piece = (culvert_piece_t){.data = *piece + 1};
    return CULVERT_OK;
}

void culvert_pieces_release(culvert_pieces_t *pieces, culvert_piece_t *piece)
{
    if (piece->gpu == NULL) {
        free(piece);
    } else {
        /* At the front, where it is found first, while it is still in the processor's cache. */
        culvert_list_append(pieces->spare.next, &piece->link);
    }
}
