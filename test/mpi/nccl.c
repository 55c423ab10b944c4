/* With coll_culvert_nccl, the calls that NCCL has go to it, and all others work as before. */
#include "calls.h"

#define CALLS "coll_culvert_nccl_calls"
#define LARGE 2500

static bool suits_nccl(const call_t *call)
{
    const unsigned traits = call->collective->traits;
    const bool rooted_blocks =
        (traits & (FROM_ROOT | TO_ROOT)) && !(traits & (REDUCES | ONE_BUFFER));
    return call->form == CULVERT_FORM_BLOCKING && call->count == LARGE && !call->gaps &&
           !(traits & (UNEVEN | PREFIX)) && !rooted_blocks &&
           !(call->in_place && (traits & SENDS_EACH));
}

/* The last rank's buffers are on the host in one round. Each round has a new communicator, and
 * there are more of those than NCCL may have. */
static void large_calls_go_to_nccl(void)
{
    for (int round = 0; round < 20; round++) {
        static const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_POOL, MEMORY_IMPORTED};
        const bool mixed = round == 0;
        const memory_kind_t kind = mixed && rank == ranks - 1 ? MEMORY_HOST : kinds[round % 3];
        buffer_t send = buffer_create(kind, call_bytes(LARGE, true, ranks), 104);
        buffer_t receive = buffer_create(kind, call_bytes(LARGE, true, ranks), 108);
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (size_t i = 0; i < collective_count; i++) {
            call_t call = {.collective = &collectives[i],
                           .form = round == 4 ? CULVERT_FORM_NON_BLOCKING : CULVERT_FORM_BLOCKING,
                           .comm = comm,
                           .root = round % ranks,
                           .in_place = round % 2,
                           .gaps = round == 6,
                           .count = round == 8 ? 5 : LARGE,
                           .seed = 2 * (round * collective_count + i),
                           .send = &send,
                           .receive = &receive};
            if ((call.collective->traits & NEIGHBORS) || !call_is_possible(&call)) {
                continue;
            }
            SITUATION("%s in round %d", call.collective->name, round);
            const unsigned long long before = counter(CALLS);
            call_start(&call);
            call_check(&call);
            CHECK_EQUAL(counter(CALLS) - before, !mixed && suits_nccl(&call));
            call_free(&call);
        }
        MPI_Comm_free(&comm);
        buffer_free(&receive);
        buffer_free(&send);
    }
}

TEST_MAIN(CASE(large_calls_go_to_nccl, 0))
