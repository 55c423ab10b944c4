/*
 * Closes legacy IPC mappings. That driver call waits for all work in the context, which may be
 * waiting for an MPI call to return. So unless the GPU is known to be idle, a thread makes the
 * call. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_CLOSER_H
#define CULVERT_MEMORY_CLOSER_H

#include "base/log.h"
#include "base/worker.h"
#include "memory/buffer.h"
#include "memory/handle.h"

/* A mapping to be closed. The closer frees it. */
typedef struct {
    culvert_link_t link;
    culvert_gpu_t *gpu;
    uintptr_t address;
    culvert_handle_t handle;
} culvert_closing_t;

typedef struct {
    const culvert_log_t *log;
    unsigned long long *open_count; /* decreased for each mapping that has been closed */
    size_t count;                   /* in both lists */
    culvert_link_t queued;
    culvert_link_t batch; /* that the thread has, and only reads */
    culvert_work_t work;
    uint64_t expected_by; /* when all are closed, if their GPUs are idle */
    culvert_worker_t worker;
} culvert_closer_t;

void culvert_closer_init(culvert_closer_t *closer, const culvert_log_t *log,
                         unsigned long long *open_count);
/* Waits until all are closed. */
void culvert_closer_stop(culvert_closer_t *closer);

void culvert_closer_add(culvert_closer_t *closer, culvert_closing_t *closing);
/* Collects the thread's finished batch, and gives it the next. */
void culvert_closer_progress(culvert_closer_t *closer);
/* Waits for as long as closing takes on an idle GPU. Returns whether all are closed. */
bool culvert_closer_await(culvert_closer_t *closer);
/* For host data that the application has received. The driver may refuse to open a handle while a
 * freed allocation at the same address in its owner is mapped. So if the data holds a handle of
 * such an owner, this waits however long it takes. The progress thread does not wait, and gets
 * false if it should have. */
bool culvert_closer_await_for(culvert_closer_t *closer, const culvert_buffer_t *received);

#endif
