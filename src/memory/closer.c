#include "memory/closer.h"

#include "base/util.h"
#include "cuda/host_function.h"
#include "cuda/idle.h"
#include "memory/import.h"

#include <stdlib.h>
#include <string.h>

/* Closing a mapping of 4 GiB takes 1.5 ms. */
#define EXPECTED_TIME (10 * CULVERT_MILLISECOND)
/* All legacy handles of one context begin with the same bytes. */
#define HANDLE_PREFIX_BYTES 16

static culvert_closing_t *closing_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_closing_t, link);
}

/* The mapping's context is current. */
static void close_one(const culvert_closer_t *closer, const culvert_closing_t *closing)
{
    if (culvert_import_close(&closing->handle, closing->address) != CULVERT_OK) {
        culvert_log(closer->log, CULVERT_LOG_FALLBACKS, "a mapping stays open (%s).",
                    culvert_cause());
    }
}

/* Closes the mappings of one GPU that follow each other, and returns the link after them. A legacy
 * mapping dies with its context. */
static culvert_link_t *close_neighbours(const culvert_closer_t *closer, culvert_link_t *link)
{
    culvert_gpu_t *gpu = closing_of(link)->gpu;
    const bool entered = culvert_gpu_enter_if_alive(gpu);
    if (entered) {
        culvert_gpu_await_work(gpu);
    }
    for (; link != &closer->batch && closing_of(link)->gpu == gpu; link = link->next) {
        if (entered && culvert_gpu_is_alive(gpu)) {
            close_one(closer, closing_of(link));
        }
    }
    if (entered) {
        if (culvert_gpu_is_alive(gpu)) {
            culvert_gpu_prepare_await(gpu);
        }
        culvert_gpu_leave();
    }
    return link;
}

static void close_batch(culvert_work_t *work)
{
    const culvert_closer_t *closer = CULVERT_CONTAINER(work, culvert_closer_t, work);
    for (culvert_link_t *link = closer->batch.next; link != &closer->batch;) {
        link = close_neighbours(closer, link);
    }
}

void culvert_closer_init(culvert_closer_t *closer, const culvert_log_t *log,
                         unsigned long long *open_count)
{
    *closer = (culvert_closer_t){
        .log = log, .open_count = open_count, .work = {.run = close_batch, .done = true}};
    culvert_list_init(&closer->queued);
    culvert_list_init(&closer->batch);
    culvert_worker_init(&closer->worker, "culvert-closer");
}

void culvert_closer_add(culvert_closer_t *closer, culvert_closing_t *closing)
{
    /* A batch that is overdue is behind a long kernel, and so will this one be. */
    const uint64_t now = culvert_now();
    if (closer->count == 0 || now < closer->expected_by) {
        closer->expected_by = now + EXPECTED_TIME;
    }
    closer->count++;
    culvert_list_append(&closer->queued, &closing->link);
}

static void forget_first(culvert_closer_t *closer, culvert_link_t *closings)
{
    free(closing_of(culvert_list_pop(closings)));
    closer->count--;
    culvert_count(closer->open_count, -1);
}

/* On an idle GPU the call does not wait, so the caller's own thread is quicker. */
static void close_while_idle(culvert_closer_t *closer)
{
    const culvert_gpu_t *idle = NULL;
    while (!culvert_list_is_empty(&closer->queued)) {
        const culvert_closing_t *first = closing_of(closer->queued.next);
        const culvert_gpu_t *gpu = first->gpu;
        if ((gpu != idle && !(culvert_may_wait_for_context() && culvert_gpu_is_idle(gpu))) ||
            culvert_gpu_enter(gpu) != CULVERT_OK) {
            return;
        }
        idle = gpu;
        close_one(closer, first);
        culvert_gpu_leave();
        forget_first(closer, &closer->queued);
    }
}

CULVERT_APART void culvert_closer_progress(culvert_closer_t *closer)
{
    while (closer->count > 0 && culvert_work_is_done(&closer->work)) {
        while (!culvert_list_is_empty(&closer->batch)) {
            forget_first(closer, &closer->batch);
        }
        close_while_idle(closer);
        culvert_list_splice(&closer->batch, &closer->queued);
        if (closer->count > 0 &&
            culvert_worker_submit(&closer->worker, &closer->work) != CULVERT_OK) {
            close_batch(&closer->work);
        }
    }
}

static bool await_until(culvert_closer_t *closer, uint64_t deadline)
{
    do {
        culvert_closer_progress(closer);
    } while (closer->count > 0 && culvert_worker_wait(&closer->worker, &closer->work, deadline));
    return closer->count == 0;
}

bool culvert_closer_await(culvert_closer_t *closer)
{
    return await_until(closer, closer->expected_by);
}

static bool holds_handle_like(const culvert_link_t *closings, const culvert_buffer_t *data)
{
    const uint8_t *sought = NULL;
    CULVERT_LIST_EACH(link, closings) {
        const uint8_t *prefix = closing_of(link)->handle.opaque;
        if ((sought == NULL || memcmp(sought, prefix, HANDLE_PREFIX_BYTES) != 0) &&
            culvert_view_contains(data->view, data->bytes, prefix, HANDLE_PREFIX_BYTES)) {
            return true;
        }
        sought = prefix;
    }
    return false;
}

static bool may_refuse(const culvert_closer_t *closer, const culvert_buffer_t *received)
{
    return holds_handle_like(&closer->batch, received) ||
           holds_handle_like(&closer->queued, received);
}

CULVERT_APART bool culvert_closer_await_for(culvert_closer_t *closer,
                                            const culvert_buffer_t *received)
{
    if (culvert_thread_is_background()) {
        return culvert_now() >= closer->expected_by && !may_refuse(closer, received);
    }
    /* The first wait also serves a handle that is encoded, as text for example. */
    if (!culvert_closer_await(closer) && culvert_may_wait_for_context() &&
        may_refuse(closer, received)) {
        await_until(closer, CULVERT_NO_DEADLINE);
    }
    return true;
}

void culvert_closer_stop(culvert_closer_t *closer)
{
    await_until(closer, CULVERT_NO_DEADLINE);
    culvert_worker_stop(&closer->worker);
}
