/*
 * The protocol in which the receiver reads the send buffer by RDMA.
 *
 *   RTS + rkey ->   the receiver reads   <- FIN
 *
 * It reads straight into the receive buffer if that is registered, and otherwise through its bounce
 * buffer. Whoever holds room there needs no other rank to finish, so waiting for room is safe.
 */
#ifndef CULVERT_TRANSFER_RDMA_GET_H
#define CULVERT_TRANSFER_RDMA_GET_H

#include "transfer/transfer.h"

extern const culvert_protocol_t culvert_rdma_get;

/* Finds what one end of a transfer can do by RDMA. It registers the buffer if it can, and the
 * caller releases that. */
culvert_rdma_end_t culvert_rdma_prepare(culvert_core_t *core, const culvert_buffer_t *buffer,
                                        culvert_gpudirect_t **gpudirect,
                                        culvert_registration_t **registration);
/* Gives the fragment a registered region for the next of `left` bytes, or returns CULVERT_BUSY. */
culvert_status_t culvert_rdma_reserve(culvert_fragment_t *fragment, culvert_bounces_t *bounces,
                                      uint64_t left);
/* Reads the fragment's range from the start of an unaligned culvert_remote_t. It calls `done` once,
 * now or later. */
void culvert_rdma_read(culvert_fragment_t *fragment, const culvert_payload_t *packed_rkey,
                       const void *remote, culvert_fragment_done_t *done);
/* Resumes the reads that wait for room. */
void culvert_rdma_get_progress(culvert_transfers_t *transfers);

#endif
