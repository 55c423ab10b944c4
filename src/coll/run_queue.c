#include "coll/run_queue.h"

#include "cuda/host_function.h"

void culvert_coll_open(culvert_coll_t *coll, culvert_p2p_t *p2p,
                       culvert_team_messages_t *team_messages)
{
    *coll = (culvert_coll_t){.core = p2p->core, .p2p = p2p, .team_messages = team_messages};
    culvert_list_init(&coll->ready);
    culvert_list_init(&coll->postponed);
    culvert_list_init(&coll->starved);
    culvert_nccl_open(&coll->nccl, coll->core);
}

void culvert_runnable_init(culvert_runnable_t *runnable, bool (*run)(culvert_runnable_t *))
{
    *runnable = (culvert_runnable_t){.run = run};
    culvert_list_init(&runnable->ready);
    culvert_list_init(&runnable->queue);
}

void culvert_coll_wake(culvert_coll_t *coll, culvert_runnable_t *runnable)
{
    if (runnable->is_running) {
        runnable->was_woken = true;
    } else if (runnable->run != NULL && culvert_list_is_empty(&runnable->ready)) {
        culvert_list_append(&coll->ready, &runnable->ready);
    }
}

void culvert_coll_wake_first(culvert_coll_t *coll, culvert_link_t *queue)
{
    if (!culvert_list_is_empty(queue)) {
        culvert_coll_wake(coll, CULVERT_CONTAINER(queue->next, culvert_runnable_t, queue));
    }
}

/* It returns whether the collective has ended. */
static bool run(culvert_coll_t *coll, culvert_runnable_t *runnable)
{
    runnable->is_running = true;
    runnable->was_woken = false;
    const bool ended = runnable->run(runnable);
    runnable->is_running = false;
    if (ended) {
        coll->running--;
        coll->on_device -= runnable->uses_gpu;
    } else if (runnable->was_woken) {
        culvert_coll_wake(coll, runnable);
    }
    return ended;
}

void culvert_coll_start(culvert_coll_t *coll, culvert_runnable_t *runnable)
{
    coll->running++;
    coll->on_device += runnable->uses_gpu;
    if (!run(coll, runnable)) {
        culvert_progress_thread_hand_work(&coll->core->progress_thread);
    }
}

CULVERT_APART unsigned culvert_coll_progress(culvert_coll_t *coll)
{
    const bool background = culvert_thread_is_background();
    unsigned ended = 0;
    if (!background) {
        culvert_list_splice(&coll->ready, &coll->postponed);
    }
    culvert_coll_wake_first(coll, &coll->starved);
    for (culvert_link_t *link; (link = culvert_list_pop(&coll->ready)) != NULL;) {
        culvert_runnable_t *runnable = CULVERT_CONTAINER(link, culvert_runnable_t, ready);
        /* The driver refuses its calls in a stream's host function. */
        if (background ? runnable->needs_application
                       : runnable->uses_gpu && culvert_in_host_function()) {
            culvert_list_append(&coll->postponed, link);
        } else {
            ended += run(coll, runnable);
        }
    }
    return ended;
}
