#include "rma/epoch.h"

#define REFUSE(...) CULVERT_FAIL(CULVERT_ERROR_EPOCH, __VA_ARGS__)

static culvert_status_t first_failure(culvert_status_t first, culvert_status_t second)
{
    return first != CULVERT_OK ? first : second;
}

/* For a call that opens an access epoch. */
static culvert_status_t check_closed(const culvert_window_t *window, bool beside_locks)
{
    return window->epoch.started      ? REFUSE("MPI_Win_start has no MPI_Win_complete yet")
           : window->epoch.locked_all ? REFUSE("MPI_Win_lock_all has no MPI_Win_unlock_all yet")
           : window->epoch.locks > 0 && !beside_locks
               ? REFUSE("MPI_Win_lock has no MPI_Win_unlock yet")
               : CULVERT_OK;
}

/* Of several threads, one asks, and all wait. */
static culvert_status_t acquire(culvert_window_t *window, int rank, culvert_command_kind_t kind)
{
    uint8_t *state = &window->peers[rank].lock;
    if (*state == CULVERT_LOCK_DEFERRED) {
        const culvert_status_t status = culvert_origin_tell(window, rank, kind, "a lock");
        if (status != CULVERT_OK) {
            return status;
        }
        *state = CULVERT_LOCK_ASKED;
    }
    if (*state != CULVERT_LOCK_ASKED) {
        return CULVERT_OK;
    }
    const culvert_status_t status = culvert_origin_await(window, rank, CULVERT_AWAIT_LOCKS);
    *state = CULVERT_LOCK_HELD;
    return status;
}

static culvert_status_t release(culvert_window_t *window, int rank)
{
    const bool held = window->peers[rank].lock == CULVERT_LOCK_HELD;
    window->peers[rank].lock = CULVERT_LOCK_NONE;
    return held ? culvert_origin_tell(window, rank, CULVERT_COMMAND_UNLOCK, "an unlock")
                : CULVERT_OK;
}

culvert_status_t culvert_epoch_admit(culvert_window_t *window, int rank)
{
    const culvert_window_peer_t *peer = &window->peers[rank];
    if (peer->lock != CULVERT_LOCK_NONE) {
        return acquire(window, rank, CULVERT_COMMAND_LOCK_SHARED);
    }
    return window->epoch.fenced || peer->started
               ? CULVERT_OK
               : REFUSE("no fence, start or lock has opened an epoch for rank %d", rank);
}

culvert_status_t culvert_epoch_fence(culvert_window_t *window, bool opens)
{
    const culvert_status_t status = window->epoch.posted
                                        ? REFUSE("MPI_Win_post has no MPI_Win_wait yet")
                                        : check_closed(window, false);
    if (status != CULVERT_OK) {
        return status;
    }
    window->epoch.fenced = opens;
    culvert_window_settle(window);
    return culvert_origin_await(window, CULVERT_ALL_RANKS, CULVERT_AWAIT_ACCESSES);
}

culvert_status_t culvert_epoch_post(culvert_window_t *window, const int *ranks, int count,
                                    bool checked)
{
    if (window->epoch.posted) {
        return REFUSE("the last MPI_Win_post has no MPI_Win_wait yet");
    }
    window->epoch.posted = true;
    window->epoch.origins = (unsigned)count;
    culvert_window_settle(window);
    culvert_status_t status = CULVERT_OK;
    for (int i = 0; checked && status == CULVERT_OK && i < count; i++) {
        status = culvert_origin_tell(window, ranks[i], CULVERT_COMMAND_POST, "MPI_Win_post");
    }
    return status;
}

culvert_status_t culvert_epoch_start(culvert_window_t *window, const int *ranks, int count,
                                     bool checked)
{
    const culvert_status_t status = check_closed(window, false);
    if (status != CULVERT_OK) {
        return status;
    }
    window->epoch.fenced = false;
    window->epoch.started = true;
    for (int i = 0; i < count; i++) {
        culvert_window_peer_t *peer = &window->peers[ranks[i]];
        while (checked && peer->posts == 0) {
            culvert_rma_idle(window->rma);
        }
        peer->posts -= checked;
        peer->started = true;
    }
    return CULVERT_OK;
}

culvert_status_t culvert_epoch_complete(culvert_window_t *window)
{
    if (!window->epoch.started) {
        return REFUSE("there was no MPI_Win_start");
    }
    culvert_status_t status =
        culvert_origin_await(window, CULVERT_ALL_RANKS, CULVERT_AWAIT_ACCESSES);
    window->epoch.started = false;
    for (int rank = 0; rank < window->size; rank++) {
        if (window->peers[rank].started) {
            window->peers[rank].started = false;
            status =
                first_failure(status, culvert_origin_tell(window, rank, CULVERT_COMMAND_COMPLETE,
                                                          "MPI_Win_complete"));
        }
    }
    return status;
}

culvert_status_t culvert_epoch_test(culvert_window_t *window)
{
    if (!window->epoch.posted) {
        return REFUSE("there was no MPI_Win_post");
    }
    if (window->epoch.completes < window->epoch.origins) {
        return CULVERT_PENDING;
    }
    window->epoch.completes -= window->epoch.origins;
    window->epoch.posted = false;
    return CULVERT_OK;
}

culvert_status_t culvert_epoch_lock(culvert_window_t *window, int rank, bool exclusive,
                                    bool checked)
{
    culvert_status_t status = check_closed(window, true);
    if (status == CULVERT_OK && window->peers[rank].lock != CULVERT_LOCK_NONE) {
        status = REFUSE("rank %d is locked already", rank);
    }
    if (status != CULVERT_OK) {
        return status;
    }
    window->epoch.fenced = false;
    window->epoch.locks++;
    window->peers[rank].lock = checked ? CULVERT_LOCK_DEFERRED : CULVERT_LOCK_UNCHECKED;
    return acquire(window, rank,
                   exclusive ? CULVERT_COMMAND_LOCK_EXCLUSIVE : CULVERT_COMMAND_LOCK_SHARED);
}

culvert_status_t culvert_epoch_unlock(culvert_window_t *window, int rank)
{
    if (window->epoch.locked_all || window->peers[rank].lock == CULVERT_LOCK_NONE) {
        return REFUSE("there was no MPI_Win_lock for rank %d", rank);
    }
    const culvert_status_t status = culvert_origin_await(window, rank, CULVERT_AWAIT_ACCESSES);
    window->epoch.locks--;
    if (rank == window->rank) {
        culvert_window_settle(window);
    }
    return first_failure(status, release(window, rank));
}

/* The rank's own lock is not deferred, since it also guards the application's own accesses. */
culvert_status_t culvert_epoch_lock_all(culvert_window_t *window, bool checked)
{
    const culvert_status_t status = check_closed(window, false);
    if (status != CULVERT_OK) {
        return status;
    }
    window->epoch.fenced = false;
    window->epoch.locked_all = true;
    for (int rank = 0; rank < window->size; rank++) {
        window->peers[rank].lock = checked ? CULVERT_LOCK_DEFERRED : CULVERT_LOCK_UNCHECKED;
    }
    return acquire(window, window->rank, CULVERT_COMMAND_LOCK_SHARED);
}

culvert_status_t culvert_epoch_unlock_all(culvert_window_t *window)
{
    if (!window->epoch.locked_all) {
        return REFUSE("there was no MPI_Win_lock_all");
    }
    culvert_status_t status =
        culvert_origin_await(window, CULVERT_ALL_RANKS, CULVERT_AWAIT_ACCESSES);
    window->epoch.locked_all = false;
    culvert_window_settle(window);
    for (int rank = 0; rank < window->size; rank++) {
        status = first_failure(status, release(window, rank));
    }
    return status;
}

culvert_status_t culvert_epoch_flush(culvert_window_t *window, int rank, culvert_await_t what)
{
    if (rank == CULVERT_ALL_RANKS && !window->epoch.locked_all && window->epoch.locks == 0) {
        return REFUSE("no rank is locked");
    }
    if (rank != CULVERT_ALL_RANKS && window->peers[rank].lock == CULVERT_LOCK_NONE) {
        return REFUSE("rank %d is not locked", rank);
    }
    return culvert_origin_await(window, rank, what);
}
