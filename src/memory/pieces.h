/*
 * Host memory for the pieces in which messages are staged or packed. Pinned pieces are made on
 * demand, up to a limit, and kept. The caller holds the context lock.
 */
#ifndef CULVERT_MEMORY_PIECES_H
#define CULVERT_MEMORY_PIECES_H

#include "base/parameters.h"
#include "memory/pinned.h"

typedef struct {
    culvert_link_t link;
    const culvert_gpu_t *gpu; /* in whose context it is pinned; NULL if it is pageable */
    void *data;
} culvert_piece_t;

typedef struct {
    const culvert_parameters_t *parameters;
    culvert_topology_t *topology; /* if not NULL, it puts pieces near their GPU */
    culvert_link_t spare;
    uint64_t pinned_bytes;
    uint64_t retry_time;
} culvert_pieces_t;

void culvert_pieces_init(culvert_pieces_t *pieces, const culvert_parameters_t *parameters,
                         culvert_topology_t *topology);
void culvert_pieces_close(culvert_pieces_t *pieces);

/* With no pinned piece left for `gpu`, a `vital` request gets a pageable one, so that no transfer
 * depends on another to finish, and any other gets CULVERT_BUSY. `gpu` may be NULL. */
culvert_status_t culvert_pieces_acquire(culvert_pieces_t *pieces, const culvert_gpu_t *gpu,
                                        uint64_t bytes, bool vital, culvert_piece_t **piece);
void culvert_pieces_release(culvert_pieces_t *pieces, culvert_piece_t *piece);

#endif
