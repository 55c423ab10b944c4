/*
 * The cache of a GPU's registered allocations, under the rules of the mapping cache: an entry is
 * found by the driver's buffer ids on every use, counted while in use, bounded, and dropped when
 * its memory is freed. A failure is kept too, so a buffer that cannot be registered is tried once.
 * If a whole allocation fails, the part round the buffer is tried. The caller holds the lock, and
 * the GPU has an RDMA domain.
 */
#ifndef CULVERT_WIRE_REGISTRATIONS_H
#define CULVERT_WIRE_REGISTRATIONS_H

#include "memory/chunks.h"
#include "wire/gpudirect.h"

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_gpudirect_t *gpudirect;
    culvert_chunks_t chunks;
    culvert_registered_t registered; /* with no packed rkey if it failed */
    unsigned users;
} culvert_registration_t;

/* Returns why the NIC cannot reach the buffer itself, if so. */
culvert_reason_t culvert_registration_acquire(culvert_gpudirect_t *gpudirect,
                                              const culvert_buffer_t *buffer,
                                              culvert_registration_t **registration);
/* Sets `*registration` to NULL. It may be NULL already. */
void culvert_registration_release(culvert_registration_t **registration);

/* Checks a bounded number of unused registrations, if it is time to. */
void culvert_registrations_sweep(culvert_gpudirect_t *gpudirect);
void culvert_registrations_close(culvert_gpudirect_t *gpudirect);

#endif
