/*
 * Finds out whether every rank of a group has device buffers, by dissemination: in each round a
 * rank tells three others what it knows so far, and hears from three. A rank that knows of a host
 * buffer knows the answer. It sends the messages of all its rounds at once, and waits for nobody.
 * So back-to-back calls on host buffers overlap as they do in Open MPI.
 */
#ifndef CULVERT_COLL_UNANIMITY_H
#define CULVERT_COLL_UNANIMITY_H

#include "coll/group.h"

/* Start from all zeros. It uses serial 0 of its operation's team messages. */
typedef struct {
    const culvert_group_t *group;
    culvert_runnable_t *runnable;
    uint32_t number;
    int sent; /* of its messages, in the order of their rounds */
    int heard;
    bool all_on_device; /* as far as it knows */
    culvert_team_waiter_t waiter;
} culvert_unanimity_t;

/* For a rank with device buffers. */
void culvert_unanimity_start(culvert_unanimity_t *unanimity, const culvert_group_t *group,
                             uint32_t number, culvert_runnable_t *runnable);
/* CULVERT_PENDING until `all_on_device` is the answer. After an error, that is false. */
culvert_status_t culvert_unanimity_advance(culvert_unanimity_t *unanimity);

/* All that a rank with only host buffers has to do. */
culvert_status_t culvert_unanimity_deny(const culvert_group_t *group, uint32_t number);

#endif
