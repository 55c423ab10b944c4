#include "osc/module.h"

#include "opal/runtime/opal_progress.h"
#include "rma/epoch.h"
#include "rma/target.h"

#include <unistd.h>

#define MOST_SEARCH_ROUNDS 100

typedef struct {
    ompi_osc_base_module_t super;
    culvert_window_t window;
    ompi_communicator_t *comm;
    void *allocated; /* by MPI_Win_allocate */
} osc_module_t;

static osc_module_t *module_of(const ompi_win_t *win)
{
    return CULVERT_CONTAINER(win->w_osc_module, osc_module_t, super);
}

culvert_window_t *culvert_osc_window(const ompi_win_t *win)
{
    return &module_of(win)->window;
}

/* Takes the lock. */
static culvert_window_t *enter(const ompi_win_t *win)
{
    culvert_ompi_lock();
    return culvert_osc_window(win);
}

/* Drops it, and returns the call's MPI error. */
static int leave(const char *call, culvert_status_t status)
{
    const int result = culvert_ompi_fail(call, status);
    culvert_ompi_unlock();
    return result;
}

static int barrier(const ompi_win_t *win)
{
    ompi_communicator_t *comm = module_of(win)->comm;
    return comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
}

/* Open MPI checks the rank of some calls only. */
static int check_rank(const char *call, ompi_win_t *win, int rank)
{
    if (!ompi_win_peer_invalid(win, rank)) {
        return MPI_SUCCESS;
    }
    culvert_ompi_fail(call,
                      CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "the window has no rank %d", rank));
    return MPI_ERR_RANK;
}

static int attach(ompi_win_t *win, void *base, size_t bytes)
{
    return win->w_flavor != MPI_WIN_FLAVOR_DYNAMIC
               ? MPI_ERR_RMA_FLAVOR
               : leave("MPI_Win_attach", culvert_window_attach(enter(win), base, bytes));
}

static int detach(ompi_win_t *win, const void *base)
{
    return win->w_flavor != MPI_WIN_FLAVOR_DYNAMIC
               ? MPI_ERR_RMA_FLAVOR
               : leave("MPI_Win_detach", culvert_window_detach(enter(win), base));
}

static int fence(int assertion, ompi_win_t *win)
{
    const int result =
        leave("MPI_Win_fence", culvert_epoch_fence(enter(win), !(assertion & MPI_MODE_NOSUCCEED)));
    const int joined = result != MPI_ERR_RMA_SYNC ? barrier(win) : MPI_SUCCESS;
    return result != MPI_SUCCESS ? result : joined;
}

static int open_for_group(const char *call,
                          culvert_status_t (*open)(culvert_window_t *, const int *, int, bool),
                          ompi_group_t *group, int assertion, ompi_win_t *win)
{
    const int count = ompi_group_size(group);
    int *ranks = calloc(2 * (size_t)count + 1, sizeof *ranks);
    if (ranks == NULL) {
        return culvert_ompi_fail(call, CULVERT_OUT_OF_MEMORY("a group"));
    }
    for (int i = 0; i < count; i++) {
        ranks[count + i] = i;
    }
    int result = ompi_group_translate_ranks(group, count, ranks + count, win->w_group, ranks);
    for (int i = 0; result == MPI_SUCCESS && i < count; i++) {
        if (ranks[i] == MPI_UNDEFINED) {
            culvert_ompi_fail(call, CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                                                 "member %d of the group is not in the window", i));
            result = MPI_ERR_GROUP;
        }
    }
    if (result == MPI_SUCCESS) {
        result = leave(call, open(enter(win), ranks, count, !(assertion & MPI_MODE_NOCHECK)));
    }
    free(ranks);
    return result;
}

static int post(ompi_group_t *group, int assertion, ompi_win_t *win)
{
    return open_for_group("MPI_Win_post", culvert_epoch_post, group, assertion, win);
}

static int start(ompi_group_t *group, int assertion, ompi_win_t *win)
{
    return open_for_group("MPI_Win_start", culvert_epoch_start, group, assertion, win);
}

static int complete(ompi_win_t *win)
{
    return leave("MPI_Win_complete", culvert_epoch_complete(enter(win)));
}

static int wait_for_origins(ompi_win_t *win)
{
    culvert_window_t *window = enter(win);
    culvert_status_t status = CULVERT_OK;
    while ((status = culvert_epoch_test(window)) == CULVERT_PENDING) {
        culvert_rma_idle(window->rma);
    }
    return leave("MPI_Win_wait", status);
}

static int test(ompi_win_t *win, int *flag)
{
    opal_progress();
    const culvert_status_t status = culvert_epoch_test(enter(win));
    *flag = status == CULVERT_OK;
    return leave("MPI_Win_test", status == CULVERT_PENDING ? CULVERT_OK : status);
}

static int lock(int type, int rank, int assertion, ompi_win_t *win)
{
    const int result = check_rank("MPI_Win_lock", win, rank);
    return result != MPI_SUCCESS
               ? result
               : leave("MPI_Win_lock",
                       culvert_epoch_lock(enter(win), rank, type == MPI_LOCK_EXCLUSIVE,
                                          !(assertion & MPI_MODE_NOCHECK)));
}

static int unlock(int rank, ompi_win_t *win)
{
    const int result = check_rank("MPI_Win_unlock", win, rank);
    return result != MPI_SUCCESS ? result
                                 : leave("MPI_Win_unlock", culvert_epoch_unlock(enter(win), rank));
}

static int lock_all(int assertion, ompi_win_t *win)
{
    return leave("MPI_Win_lock_all",
                 culvert_epoch_lock_all(enter(win), !(assertion & MPI_MODE_NOCHECK)));
}

static int unlock_all(ompi_win_t *win)
{
    return leave("MPI_Win_unlock_all", culvert_epoch_unlock_all(enter(win)));
}

/* Programs poll their own window with this call, so it serves the other ranks' commands. */
static int synchronise(ompi_win_t *win)
{
    opal_progress();
    culvert_window_settle(enter(win));
    return leave("MPI_Win_sync", CULVERT_OK);
}

static int flush_rank(const char *call, int rank, culvert_await_t what, ompi_win_t *win)
{
    if (rank == MPI_PROC_NULL) {
        return MPI_SUCCESS;
    }
    const int result = check_rank(call, win, rank);
    return result != MPI_SUCCESS ? result
                                 : leave(call, culvert_epoch_flush(enter(win), rank, what));
}

static int flush(int rank, ompi_win_t *win)
{
    return flush_rank("MPI_Win_flush", rank, CULVERT_AWAIT_ACCESSES, win);
}

static int flush_local(int rank, ompi_win_t *win)
{
    return flush_rank("MPI_Win_flush_local", rank, CULVERT_AWAIT_BUFFERS, win);
}

static int flush_all(ompi_win_t *win)
{
    return leave("MPI_Win_flush_all",
                 culvert_epoch_flush(enter(win), CULVERT_ALL_RANKS, CULVERT_AWAIT_ACCESSES));
}

static int flush_local_all(ompi_win_t *win)
{
    return leave("MPI_Win_flush_local_all",
                 culvert_epoch_flush(enter(win), CULVERT_ALL_RANKS, CULVERT_AWAIT_BUFFERS));
}

static void destroy(osc_module_t *module)
{
    culvert_window_free(&module->window);
    ompi_comm_free(&module->comm);
    free(module->allocated);
    free(module);
}

/* Open MPI keeps a window whose module reports a failure here, so failures are only logged. */
static int free_window(ompi_win_t *win)
{
    leave("MPI_Win_free", culvert_origin_await(enter(win), CULVERT_ALL_RANKS, CULVERT_AWAIT_ALL));
    barrier(win);
    culvert_target_close(enter(win));
    culvert_ompi_unlock();
    destroy(module_of(win));
    return OMPI_SUCCESS;
}

bool culvert_osc_is_own(const ompi_win_t *win)
{
    return win->w_osc_module->osc_free == free_window;
}

static const ompi_osc_base_module_t slots = {.osc_win_attach = attach,
                                             .osc_win_detach = detach,
                                             .osc_free = free_window,
                                             .osc_fence = fence,
                                             .osc_start = start,
                                             .osc_complete = complete,
                                             .osc_post = post,
                                             .osc_wait = wait_for_origins,
                                             .osc_test = test,
                                             .osc_lock = lock,
                                             .osc_unlock = unlock,
                                             .osc_lock_all = lock_all,
                                             .osc_unlock_all = unlock_all,
                                             .osc_sync = synchronise,
                                             .osc_flush = flush,
                                             .osc_flush_all = flush_all,
                                             .osc_flush_local = flush_local,
                                             .osc_flush_local_all = flush_local_all};

static culvert_status_t describe_self(osc_module_t *module, const osc_creation_t *new)
{
    /* Page alignment meets any mpi_minimum_memory_alignment that a program is likely to ask for. */
    if (new->flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        if (posix_memalign(&module->allocated, (size_t)getpagesize(), culvert_max(new->bytes, 1)) !=
            0) {
            return CULVERT_OUT_OF_MEMORY("a window");
        }
        *new->base = module->allocated;
    }
    return culvert_window_init(&module->window, module->window.dynamic ? NULL : *new->base,
                               new->bytes, (uint32_t) new->unit);
}

/* Returns whether every rank has succeeded. */
static bool agree(ompi_communicator_t *comm, int result)
{
    int failed = result != MPI_SUCCESS;
    return comm->c_coll->coll_allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, comm,
                                        comm->c_coll->coll_allreduce_module) == OMPI_SUCCESS &&
           !failed;
}

/* The window's ranks answer meanwhile. An owner outside it may not, so the rounds are bounded. */
static void let_owners_be_found(ompi_communicator_t *comm, const osc_creation_t *new)
{
    bool settled = new->flavor != MPI_WIN_FLAVOR_CREATE;
    for (int round = 0; !settled && round < MOST_SEARCH_ROUNDS; round++) {
        culvert_ompi_lock();
        const bool seeks =
            culvert_window_seek_owner(&culvert_ompi_runtime.rma, *new->base, new->bytes);
        culvert_ompi_unlock();
        settled = agree(comm, seeks ? MPI_ERR_PENDING : MPI_SUCCESS);
    }
}

static bool gather_members(osc_module_t *module, const osc_creation_t *new)
{
    const char *call = "making a window";
    ompi_communicator_t *comm = module->comm;
    culvert_window_t *window = &module->window;
    *window = (culvert_window_t){.rma = &culvert_ompi_runtime.rma,
                                 .comm_id = culvert_ompi_id(comm),
                                 .rank = ompi_comm_rank(comm),
                                 .size = ompi_comm_size(comm),
                                 .dynamic = new->flavor == MPI_WIN_FLAVOR_DYNAMIC};
    let_owners_be_found(comm, new);
    culvert_ompi_lock();
    if (!agree(comm, leave(call, describe_self(module, new)))) {
        return false;
    }
    int result = comm->c_coll->coll_allgather(MPI_IN_PLACE, 0, MPI_BYTE, window->members,
                                              sizeof *window->members, MPI_BYTE, comm,
                                              comm->c_coll->coll_allgather_module);
    if (result == OMPI_SUCCESS) {
        culvert_ompi_lock();
        result = leave(call, culvert_window_admit(window));
    }
    return agree(comm, result);
}

int culvert_osc_create(const osc_creation_t *new)
{
    osc_module_t *module = calloc(1, sizeof *module);
    if (!agree(new->comm, module != NULL ? MPI_SUCCESS : MPI_ERR_NO_MEM) || module == NULL ||
        ompi_comm_dup(new->comm, &module->comm) != OMPI_SUCCESS) {
        free(module);
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (!gather_members(module, new)) {
        destroy(module);
        return OMPI_ERROR;
    }
    module->super = slots;
    new->win->w_osc_module = &module->super;
    culvert_target_open(enter(new->win));
    culvert_ompi_unlock();
    return OMPI_SUCCESS;
}
