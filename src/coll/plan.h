/*
 * Who does what in a reduction. Each rank states the facts about its buffers, and all compute the
 * same plan from the same statements. It is a pure function.
 */
#ifndef CULVERT_COLL_PLAN_H
#define CULVERT_COLL_PLAN_H

#include "coll/team.h"

/* It crosses the wire, and so its fields are checked. */
typedef struct {
    uint8_t veto;           /* why no GPU can reduce this rank's data */
    uint8_t refusal;        /* why others cannot map its buffers */
    uint8_t bounce_refusal; /* why it will not copy them to its bounce buffer */
    uint8_t failed;         /* its buffers are invalid */
    uint32_t unused;
    uint64_t bytes;
    culvert_uuid_t gpu;
    uint64_t input;
    uint64_t output;
    culvert_handle_t input_handle;
    culvert_handle_t output_handle;
} culvert_statement_t;

_Static_assert(sizeof(culvert_statement_t) <= CULVERT_MAX_ATTACHMENT, "a statement is one note");

typedef struct {
    culvert_route_t route;
    uint64_t executors; /* a bit for each rank; one rank for each GPU */
    uint64_t bouncers;  /* the ranks whose buffers some executor cannot reach */
} culvert_plan_t;

typedef struct {
    uint64_t offset;
    uint64_t bytes;
} culvert_slice_t;

culvert_plan_t culvert_plan(const culvert_statement_t *statements, int ranks);
/* An executor's share of `bytes`. It may be empty. */
culvert_slice_t culvert_plan_slice(const culvert_plan_t *plan, int executor, uint64_t bytes);

/* The ranks whose buffers another process has to map. */
static inline uint64_t culvert_plan_mapped(const culvert_plan_t *plan, uint64_t everyone)
{
    const bool sole_executor = (plan->executors & (plan->executors - 1)) == 0;
    return sole_executor ? everyone & ~plan->executors : everyone;
}

#endif
