/*
 * A model of large collectives with a GPU and a NIC for each rank. It counts each rank's bytes in
 * each round of its schedule. A round takes a latency, and the time of its busiest port or NIC in
 * either direction. Arithmetic, launches and contention in the network are left out.
 */
#include "coll/algorithms/algorithms.h"
#include "unit.h"

#define PORT_BYTES_PER_SECOND 450e9
#define NIC_BYTES_PER_SECOND 50e9
#define ROUND_SECONDS 5e-6
#define MOST_ROUNDS 4096
#define MIB (UINT64_C(1) << 20)
#define KIND(name) CULVERT_COLLECTIVE_##name

enum {
    OUT,
    IN
};

typedef struct {
    uint64_t port[2];
    uint64_t nic[2];
} load_t;

typedef struct {
    culvert_collective_kind_t kind;
    int nodes;
    int gpus;
    uint64_t bytes; /* of the whole vector */
    bool round_robin;
} job_t;

/* Bytes are in one direction, on the busiest link. */
typedef struct {
    double port;
    double nic;
    double seconds;
} cost_t;

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static cost_t cost_of(load_t load)
{
    cost_t cost = {(double)culvert_max(load.port[OUT], load.port[IN]),
                   (double)culvert_max(load.nic[OUT], load.nic[IN]), 0};
    cost.seconds = larger(cost.port / PORT_BYTES_PER_SECOND, cost.nic / NIC_BYTES_PER_SECOND);
    return cost;
}

static cost_t bound_of(job_t job)
{
    const uint64_t passes = job.kind == KIND(ALLREDUCE) ? 2 : 1;
    const uint64_t ranks = (uint64_t)job.nodes * job.gpus;
    const bool rooted = job.kind == KIND(BCAST) || job.kind == KIND(REDUCE);
    return cost_of((load_t){
        .port = {passes * job.bytes * (job.gpus - 1) / job.gpus},
        .nic = {rooted ? job.bytes / job.gpus : passes * job.bytes * (job.nodes - 1) / ranks}});
}

static void add_step(load_t *load, const culvert_step_t *step, const culvert_team_t *team)
{
    if (step->action <= CULVERT_STEP_RECEIVE) {
        uint64_t *link = culvert_team_member(team, step->peer) >= 0 ? load->port : load->nic;
        link[step->action == CULVERT_STEP_SEND ? OUT : IN] += step->bytes;
    } else if (step->action == CULVERT_STEP_TEAM_REDUCE) {
        /* Each executor reads its own part from the others, and the parts are equal. */
        assert_int_equal(step->reduce_kind, CULVERT_REDUCE_SCATTER);
        load->port[IN] += (team->size - 1) * step->target_bytes;
    }
}

/* The buffers are addresses only. */
static void plan(culvert_schedule_t *schedule, job_t job, const culvert_placement_t *placement,
                 int rank)
{
    const bool gathers = job.kind == KIND(ALLGATHER);
    const uint64_t share = job.bytes / placement->size;
    const int blocks = gathers ? placement->size : 1;
    const culvert_block_t send = {{.base = job.bytes}, gathers ? share : job.bytes, 0};
    culvert_block_t *receives = calloc(blocks, sizeof *receives);
    for (int i = 0; i < blocks; i++) {
        receives[i] =
            (culvert_block_t){{.base = 2 * job.bytes + i * share},
                              gathers || job.kind == KIND(REDUCE_SCATTER) ? share : job.bytes,
                              i};
    }
    const culvert_collective_t call = {.kind = job.kind,
                                       .root = 1,
                                       .sends = &send,
                                       .receives = receives,
                                       .send_count = 1,
                                       .receive_count = blocks,
                                       .reduction = {.size = 4, .extent = 4, .commutative = true}};
    culvert_parameters_t parameters;
    culvert_parameters_init(&parameters);
    culvert_schedule_clear(schedule);
    assert_int_equal(culvert_plan_collective(schedule, &call, placement, rank, &parameters),
                     CULVERT_OK);
    free(receives);
}

static culvert_placement_t place(job_t job)
{
    culvert_placement_t placement;
    const int ranks = job.nodes * job.gpus;
    uint64_t *nodes = calloc(ranks, sizeof *nodes);
    for (int rank = 0; rank < ranks; rank++) {
        nodes[rank] = job.round_robin ? rank % job.nodes : rank / job.gpus;
    }
    assert_int_equal(culvert_placement_by_node(&placement, ranks, 0, CULVERT_TEAM_MAX, nodes),
                     CULVERT_OK);
    free(nodes);
    return placement;
}

/* Its time holds where all ranks have the same rounds. */
static cost_t model(job_t job)
{
    culvert_placement_t placement = place(job);
    culvert_schedule_t schedule = {0};
    double rounds[MOST_ROUNDS] = {0};
    cost_t total = {0};
    for (int rank = 0; rank < placement.size; rank++) {
        const culvert_team_t team = culvert_team(&placement, rank);
        load_t all = {0};
        load_t round = {0};
        plan(&schedule, job, &placement, rank);
        for (size_t i = 0, index = 0; i < schedule.count; i++) {
            add_step(&all, &schedule.steps[i], &team);
            add_step(&round, &schedule.steps[i], &team);
            if (schedule.steps[i].ends_round) {
                assert_true(index < MOST_ROUNDS);
                rounds[index] = larger(rounds[index], ROUND_SECONDS + cost_of(round).seconds);
                round = (load_t){0};
                index++;
            }
        }
        total.port = larger(total.port, cost_of(all).port);
        total.nic = larger(total.nic, cost_of(all).nic);
    }
    for (int index = 0; index < MOST_ROUNDS; index++) {
        total.seconds += rounds[index];
    }
    culvert_schedule_free(&schedule);
    culvert_placement_free(&placement);
    return total;
}

static void expect_within(double actual, double bound, int percent)
{
    assert_in_range((int)(100 * actual / bound + 0.5), 100, percent);
}

TEST(no_link_carries_much_more_than_its_bound)
{
    static const culvert_collective_kind_t kinds[] = {KIND(ALLREDUCE), KIND(REDUCE_SCATTER),
                                                      KIND(ALLGATHER), KIND(BCAST), KIND(REDUCE)};
    static const int shapes[][2] = {{2, 3}, {2, 4}, {2, 8}, {3, 4}, {6, 8}};
    for (size_t i = 0; i < 4 * CULVERT_COUNT_OF(kinds) * CULVERT_COUNT_OF(shapes); i++) {
        const int *shape = shapes[i / 4 % CULVERT_COUNT_OF(shapes)];
        const job_t job = {kinds[i / 4 / CULVERT_COUNT_OF(shapes)], shape[0], shape[1],
                           (i & 1 ? 24 : 768) * MIB, i & 2};
        const cost_t cost = model(job);
        /* The root of a reduce also gathers the result. */
        expect_within(cost.port, bound_of(job).port, job.kind == KIND(REDUCE) ? 200 : 101);
        expect_within(cost.nic, bound_of(job).nic, 101);
    }
}

TEST(a_large_allreduce_takes_little_more_than_its_bound)
{
    static const int nodes[] = {2, 16, 512};
    for (size_t i = 0; i < CULVERT_COUNT_OF(nodes); i++) {
        const job_t job = {KIND(ALLREDUCE), nodes[i], 8, 1024 * MIB, false};
        const double seconds = model(job).seconds;
        const double bound = bound_of(job).seconds;
        print_message("model: %d nodes take %.2f ms, and the bound is %.2f ms: %.2f times\n",
                      nodes[i], seconds * 1e3, bound * 1e3, seconds / bound);
        expect_within(seconds, bound, 125);
    }
}

UNIT_MAIN(RUN(no_link_carries_much_more_than_its_bound),
          RUN(a_large_allreduce_takes_little_more_than_its_bound))
