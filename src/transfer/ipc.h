/*
 * The protocols of the path ipc, in which one rank maps the other's buffer and copies.
 *
 *   get:  RTS + handle ->   the receiver copies                        <- FIN
 *   put:  RTS ->   <- RTR_PUT + handle   the sender copies   PUT_DONE ->
 *
 * A get needs nothing more of the sender, which may be outside MPI.
 */
#ifndef CULVERT_TRANSFER_IPC_H
#define CULVERT_TRANSFER_IPC_H

#include "transfer/transfer.h"

extern const culvert_protocol_t culvert_ipc_get;
extern const culvert_protocol_t culvert_ipc_put;

/* As culvert_fragment_copy, with the peer's buffer that an unaligned culvert_remote_t describes. */
culvert_status_t culvert_ipc_copy(culvert_fragment_t *fragment, const void *remote,
                                  culvert_fragment_done_t *done);

#endif
