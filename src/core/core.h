/*
 * What all layers of one process share: the lock, the parameters, the log, and the instances of the
 * services below. The core knows no peer, transfer or request.
 *
 * One lock guards the state of every layer. The adapter takes it round each call into src/, and the
 * functions there expect it to be held unless their header says otherwise.
 */
#ifndef CULVERT_CORE_CORE_H
#define CULVERT_CORE_CORE_H

#include "base/trace.h"
#include "core/progress_thread.h"
#include "engine/engine.h"
#include "memory/bounce.h"
#include "memory/exports.h"
#include "memory/mappings.h"
#include "memory/owners.h"
#include "memory/staging_pool.h"
#include "wire/registrations.h"

/* What the process's launcher tells it, and does for it. */
typedef struct {
    uint64_t name;
    uint64_t node; /* equal for processes on one node */
    uint32_t job_size;
    uint32_t node_size; /* the job's ranks on this node */
    bool first_on_node;
    bool threaded;          /* several of the application's threads may call at once */
    bool other_nodes;       /* some of the job's ranks are on other nodes */
    bool has_all_addresses; /* it has gathered the job's, so looking one up asks no other node */
    /* Gets the address that another process has published. The caller frees it. */
    culvert_status_t (*look_up)(uint64_t name, void **address, size_t *bytes);
    /* One turn of a wait. It makes progress, and yields if it should. */
    void (*idle)(void);
} culvert_launcher_t;

/* A call that is put off, and is then made on one of the application's threads. */
typedef struct culvert_callback {
    culvert_link_t link;
    void (*call)(struct culvert_callback *callback);
} culvert_callback_t;

typedef struct culvert_core {
    culvert_launcher_t launcher;
    culvert_lock_t lock;
    culvert_progress_thread_t progress_thread;
    culvert_link_t due_callbacks;
    culvert_link_t left_to_application;

    bool closing; /* MPI_Finalize has begun, and no callback is made any more */
    /* The runtime's progress function, for a lower layer that cannot go on without news. */
    unsigned (*poll)(struct culvert_core *core);

    culvert_parameters_t parameters;
    culvert_log_t log;
    culvert_tracer_t *tracer;
    culvert_gpus_t gpus;
    culvert_exports_t exports;
    culvert_mappings_t mappings;
    culvert_owners_t owners;
    culvert_bounces_t ipc_bounce;
    /* These two are apart, so that ranks that send to each other cannot take each other's room. */
    culvert_bounces_t rdma_send_bounce;
    culvert_bounces_t rdma_recv_bounce;
    uint64_t last_bounce_release; /* when a region of any of the three was given back */
    culvert_topology_t topology;
    culvert_gpudirects_t gpudirects;
    culvert_staging_pool_t staging_pool;
    culvert_engine_t engine;
} culvert_core_t;

/* These two need no lock. `revoke` tells a process that one of its mappings is of freed memory. */
void culvert_core_open(culvert_core_t *core, const culvert_parameters_t *parameters,
                       const culvert_launcher_t *launcher, culvert_revoke_t *revoke, void *owner);
void culvert_core_close(culvert_core_t *core);
/* Waits for the GPU's jobs without completing them. Afterwards their memory may be freed. */
void culvert_core_stop_gpu_work(culvert_core_t *core);
/* If a CUDA context is current already, makes its streams, and loads the kernels if its GPU is
 * idle. Later, the GPU may be busy or full. */
void culvert_core_prepare_gpu(culvert_core_t *core);

/* Classifies a buffer, and fails unless its allocation holds all `bytes`. */
culvert_status_t culvert_core_classify(culvert_core_t *core, culvert_view_t view, uint64_t bytes,
                                       culvert_buffer_t *buffer);
/* Copies between two of the application's buffers, of any kind. */
culvert_status_t culvert_core_copy(culvert_core_t *core, culvert_view_t target,
                                   culvert_view_t source, uint64_t bytes);
/* Makes a packed copy of a buffer in host memory. The caller frees it. */
culvert_status_t culvert_core_pack(culvert_core_t *core, const culvert_buffer_t *buffer,
                                   void **copy);

/* For a call into the adapter. It is made without the lock, when the application next drops that.
 */
static inline void culvert_core_defer(culvert_core_t *core, culvert_callback_t *callback)
{
    if (!core->closing) {
        culvert_list_append(&core->due_callbacks, &callback->link);
    }
}

/* For a step that the progress thread must not take. The application's next progress takes it, with
 * the lock held. Removing the link cancels that. */
static inline void culvert_core_leave_to_application(culvert_core_t *core,
                                                     culvert_callback_t *callback)
{
    culvert_list_append(&core->left_to_application, &callback->link);
}

/* The rest is for the application's threads. */

static inline void culvert_core_lock(culvert_core_t *core)
{
    culvert_lock_acquire(&core->lock, true);
}

static inline bool culvert_core_try_lock(culvert_core_t *core)
{
    return culvert_lock_acquire(&core->lock, false);
}

void culvert_core_unlock_and_call_back(culvert_core_t *core);

static inline void culvert_core_unlock(culvert_core_t *core)
{
    if (!culvert_list_is_empty(&core->due_callbacks)) {
        culvert_core_unlock_and_call_back(core);
    } else {
        culvert_lock_release(&core->lock);
    }
}

/* Makes the callbacks that the progress thread has left due. The caller does not hold the lock. */
static inline void culvert_core_collect(culvert_core_t *core)
{
    if (culvert_lock_was_borrowed(&core->lock)) {
        culvert_core_lock(core);
        culvert_core_unlock(core);
    }
}

#endif
