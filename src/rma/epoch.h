/*
 * A window's synchronisation: which accesses are allowed now, and the calls that open and close
 * epochs. A call that MPI forbids fails with CULVERT_ERROR_EPOCH, and changes nothing. Those that
 * wait drop the lock meanwhile.
 */
#ifndef CULVERT_RMA_EPOCH_H
#define CULVERT_RMA_EPOCH_H

#include "rma/origin.h"

/* Before each access. It takes a lock that MPI_Win_lock_all has deferred. */
culvert_status_t culvert_epoch_admit(culvert_window_t *window, int rank);

/* The caller adds a barrier, unless the result is CULVERT_ERROR_EPOCH. */
culvert_status_t culvert_epoch_fence(culvert_window_t *window, bool opens);

/* `checked` is false for MPI_MODE_NOCHECK. */
culvert_status_t culvert_epoch_post(culvert_window_t *window, const int *ranks, int count,
                                    bool checked);
culvert_status_t culvert_epoch_start(culvert_window_t *window, const int *ranks, int count,
                                     bool checked);
culvert_status_t culvert_epoch_complete(culvert_window_t *window);
/* CULVERT_PENDING until all origins have completed. */
culvert_status_t culvert_epoch_test(culvert_window_t *window);

culvert_status_t culvert_epoch_lock(culvert_window_t *window, int rank, bool exclusive,
                                    bool checked);
culvert_status_t culvert_epoch_unlock(culvert_window_t *window, int rank);
culvert_status_t culvert_epoch_lock_all(culvert_window_t *window, bool checked);
culvert_status_t culvert_epoch_unlock_all(culvert_window_t *window);
/* `rank` may be CULVERT_ALL_RANKS. */
culvert_status_t culvert_epoch_flush(culvert_window_t *window, int rank, culvert_await_t what);

#endif
