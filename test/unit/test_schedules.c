/* The algorithms alone, with no processes: every rank's schedule is played out on host memory. */
#include "coll/algorithms/algorithms.h"
#include "playback.h"
#include "unit.h"

#define KIND(name) CULVERT_COLLECTIVE_##name

typedef struct {
    culvert_collective_kind_t kind;
    int ranks;
    int largest_node;
    int smallest_node;
    bool interleaved; /* the ranks are dealt out to nodes at random */
    bool ordered;     /* the operation does not commute */
    bool in_place;
    bool executors; /* otherwise teams reduce_kind by messages */
    int shape;
    uint64_t count; /* in each block */
    uint64_t segment;
    uint64_t tree_limit;
    uint64_t seed;
} trial_t;

typedef struct {
    trial_t trial;
    int root;
    int *shares;
    uint64_t *starts;
    uint64_t *totals; /* of the ranks up to the one that is being checked */
    culvert_placement_t placement;
    player_t *players;
} job_t;

static uint64_t input_of(int rank, uint64_t index)
{
    return (rank * UINT64_C(1000003) + index + 1) * UINT64_C(0x9e3779b97f4a7c15) | UINT64_C(1)
                                                                                       << 32;
}

/* A word is the map x -> high * x + low. Composing maps is associative, but does not commute. */
static uint64_t apply(bool ordered, uint64_t left, uint64_t right)
{
    const uint64_t factor = right >> 32;
    return ordered ? ((left >> 32) * factor) << 32 | (uint32_t)(left * factor + right)
                   : left + right;
}

static void combine(const culvert_reduction_t *reduction, uintptr_t left, uintptr_t right,
                    uint64_t count)
{
    const void *trial = reduction->handles[0];
    for (uint64_t i = 0; i < count; i++) {
        ((uint64_t *)right)[i] =
            apply(((const trial_t *)trial)->ordered, ((uint64_t *)left)[i], ((uint64_t *)right)[i]);
    }
}

static void place(job_t *job, uint64_t *seed)
{
    const trial_t *trial = &job->trial;
    uint64_t *nodes = calloc(trial->ranks, sizeof *nodes);
    for (int rank = 0, left = 0, node = 0; rank < trial->ranks; rank++, left--) {
        if (left == 0) {
            const int least = trial->smallest_node > 0 ? trial->smallest_node : 1;
            left = least + (int)below(seed, trial->largest_node - least + 1);
            left = trial->ranks - rank - left < least ? trial->ranks - rank : left;
            node++;
        }
        const unsigned other = trial->interleaved ? below(seed, rank + 1) : (unsigned)rank;
        nodes[rank] = nodes[other];
        nodes[other] = (uint64_t)node * 7919 % 10007;
    }
    assert_int_equal(
        culvert_placement_by_node(&job->placement, trial->ranks, 0, CULVERT_TEAM_MAX, nodes),
        CULVERT_OK);
    free(nodes);
}

static bool has_blocks(const trial_t *trial)
{
    return trial->kind < KIND(BCAST);
}

/* A player's memory is its input and then its output, each of this many words. */
static uint64_t words_of(const job_t *job)
{
    const trial_t *trial = &job->trial;
    return trial->kind == KIND(REDUCE_SCATTER)
               ? job->starts[trial->ranks]
               : trial->count * (has_blocks(trial) ? trial->ranks : 1);
}

static culvert_block_t block_at(const uint64_t *words, uint64_t count, int peer)
{
    return (culvert_block_t){culvert_view_of(words), count * sizeof *words, peer};
}

static void plan_rank(job_t *job, int rank, const culvert_parameters_t *parameters)
{
    const trial_t *trial = &job->trial;
    const uint64_t words = words_of(job);
    player_t *player = &job->players[rank];
    uint64_t *input = player->memory = calloc(2 * words + 1, sizeof *input);
    uint64_t *output = input + words;
    const bool at_output = trial->kind == KIND(SWAP) ||
                           (trial->kind == KIND(BCAST) && rank == job->root) ||
                           (trial->in_place && (trial->kind != KIND(REDUCE) || rank == job->root));
    input = at_output ? output : input;
    for (uint64_t i = 0; i < words; i++) {
        input[i] = input_of(rank, i);
    }
    const int blocks = has_blocks(trial) ? trial->ranks : 1;
    culvert_block_t *sends = calloc(2 * (size_t)blocks, sizeof *sends);
    for (int i = 0; i < blocks; i++) {
        sends[i] = block_at(input + i * trial->count, words / blocks, i);
        sends[blocks + i] = block_at(
            output + i * trial->count,
            trial->kind == KIND(REDUCE_SCATTER) ? (uint64_t)job->shares[rank] : trial->count, i);
    }
    player->reduction = (culvert_reduction_t){.size = 8,
                                              .extent = 8,
                                              .commutative = !trial->ordered,
                                              .combine = combine,
                                              .handles = {(void *)trial}};
    const culvert_collective_t call = {.kind = trial->kind,
                                       .root = job->root,
                                       .in_place = at_output,
                                       .uniform = trial->kind == KIND(EXCHANGE) &&
                                                  trial->shape != CULVERT_SHAPE_RING,
                                       .sends = sends,
                                       .receives = sends + blocks,
                                       .send_count = trial->kind == KIND(ALLGATHER) ? 1 : blocks,
                                       .receive_count = blocks,
                                       .shares = job->shares,
                                       .reduction = player->reduction};
    assert_int_equal(
        culvert_plan_collective(&player->schedule, &call, &job->placement, rank, parameters),
        CULVERT_OK);
    free(sends);
}

static void add_to_totals(const job_t *job, int rank)
{
    for (uint64_t i = 0; i < words_of(job); i++) {
        job->totals[i] = rank == 0 ? input_of(0, i)
                                   : apply(job->trial.ordered, job->totals[i], input_of(rank, i));
    }
}

static uint64_t expected(const job_t *job, int rank, uint64_t index)
{
    const uint64_t count = job->trial.count;
    switch (job->trial.kind) {
    case KIND(EXCHANGE):
    case KIND(SWAP):
        return input_of((int)(index / count), rank * count + index % count);
    case KIND(ALLGATHER):
        return input_of((int)(index / count), index % count);
    case KIND(BCAST):
        return input_of(job->root, index);
    case KIND(REDUCE_SCATTER):
        return job->totals[job->starts[rank] + index];
    default:
        return job->totals[index];
    }
}

static void check_results(const job_t *job)
{
    const trial_t *trial = &job->trial;
    for (int rank = 0;
         trial->kind >= KIND(ALLREDUCE) && trial->kind < KIND(SCAN) && rank < trial->ranks;
         rank++) {
        add_to_totals(job, rank);
    }
    for (int rank = 0; rank < trial->ranks; rank++) {
        if (trial->kind == KIND(SCAN) || (trial->kind == KIND(EXSCAN) && rank > 0)) {
            add_to_totals(job, rank - (trial->kind == KIND(EXSCAN)));
        }
        const bool none = (trial->kind == KIND(REDUCE) && rank != job->root) ||
                          (trial->kind == KIND(EXSCAN) && rank == 0);
        const uint64_t words =
            trial->kind == KIND(REDUCE_SCATTER) ? (uint64_t)job->shares[rank] : words_of(job);
        const uint64_t *output = (uint64_t *)job->players[rank].memory + words_of(job);
        for (uint64_t i = 0; !none && i < words; i++) {
            if (output[i] != expected(job, rank, i)) {
                fail_msg("word %d of rank %d is wrong: kind %d, %d ranks, seed %d", (int)i, rank,
                         trial->kind, trial->ranks, (int)trial->seed);
            }
        }
        for (uint64_t i = words; i < words_of(job); i++) {
            assert_int_equal(output[i], trial->in_place ? input_of(rank, i) : 0);
        }
    }
}

/* Checks the results, and returns what was sent. */
static traffic_t play(trial_t trial)
{
    uint64_t seed = trial.seed;
    job_t job = {.trial = trial,
                 .root = (int)below(&seed, trial.ranks),
                 .shares = calloc(trial.ranks, sizeof(int)),
                 .starts = calloc(trial.ranks + (size_t)1, sizeof(uint64_t)),
                 .players = calloc(trial.ranks, sizeof(player_t))};
    for (int rank = 0; rank < trial.ranks; rank++) {
        job.shares[rank] = (int)below(&seed, 2 * trial.count);
        job.starts[rank + 1] = job.starts[rank] + job.shares[rank];
    }
    job.totals = calloc(words_of(&job) + 1, sizeof(uint64_t));
    place(&job, &seed);
    const culvert_parameters_t parameters = {
        .algorithm = trial.shape, .segment_size = trial.segment, .tree_limit = trial.tree_limit};
    for (int rank = 0; rank < trial.ranks; rank++) {
        plan_rank(&job, rank, &parameters);
    }
    traffic_t traffic = playback(job.players, &job.placement, trial.executors, seed);
    traffic.data_bytes = words_of(&job) * sizeof(uint64_t);
    check_results(&job);
    for (int rank = 0; rank < trial.ranks; rank++) {
        culvert_schedule_free(&job.players[rank].schedule);
        free(job.players[rank].memory);
    }
    culvert_placement_free(&job.placement);
    free(job.totals);
    free(job.players);
    free(job.starts);
    free(job.shares);
    return traffic;
}

TEST(every_algorithm_is_right_on_any_placement)
{
    static const culvert_collective_kind_t kinds[] = {
        KIND(EXCHANGE), KIND(SWAP),           KIND(ALLGATHER), KIND(BCAST), KIND(ALLREDUCE),
        KIND(REDUCE),   KIND(REDUCE_SCATTER), KIND(SCAN),      KIND(EXSCAN)};
    for (uint64_t number = 0; number < 9000; number++) {
        uint64_t seed = number;
        trial_t trial = {.kind = kinds[number % CULVERT_COUNT_OF(kinds)], .seed = number};
        trial.ranks = 1 + (int)below(&seed, number % 100 == 0 ? 150 : 18);
        trial.largest_node = 1 + (int)below(&seed, number % 100 == 0 ? 300 : 9);
        trial.smallest_node = 1 + (int)below(&seed, trial.largest_node);
        trial.tree_limit = UINT64_C(1) << below(&seed, 12);
        trial.interleaved = below(&seed, 3) == 0;
        trial.ordered = below(&seed, 3) == 0;
        trial.in_place = trial.kind >= KIND(ALLREDUCE) && below(&seed, 2);
        trial.executors = below(&seed, 2);
        trial.shape = (int)below(&seed, 3);
        trial.count = 1 + below(&seed, below(&seed, 2) ? 5 : 100);
        trial.segment = 8 * (uint64_t)(1 + below(&seed, 60));
        play(trial);
    }
    /* Long parts are aligned, which leaves the last ones short. */
    for (uint64_t number = 0; number < 30; number++) {
        play((trial_t){.kind = kinds[3 + number % 3],
                       .ranks = 4 + (int)number % 7,
                       .largest_node = 3,
                       .smallest_node = 2,
                       .in_place = number % 3 > 0 && number % 2,
                       .executors = true,
                       .count = 20000 + 997 * number,
                       .segment = 40000,
                       .seed = number});
    }
}

static traffic_t play_large(culvert_collective_kind_t kind, int ranks, int shape, uint64_t count)
{
    return play((trial_t){.kind = kind,
                          .ranks = ranks,
                          .largest_node = 24,
                          .executors = true,
                          .shape = shape,
                          .count = count,
                          .segment = 1 << 20,
                          .tree_limit = 64,
                          .seed = (uint64_t)ranks});
}

static uint64_t levels_for(uint64_t teams)
{
    uint64_t levels = 0;
    while (UINT64_C(2) << levels <= teams) {
        levels++;
    }
    return levels;
}

static const int job_sizes[] = {97, 1000, 4096};
#define EACH_JOB_SIZE(ranks)                                                                       \
    for (const int *ranks = job_sizes; ranks < job_sizes + CULVERT_COUNT_OF(job_sizes); ranks++)

TEST(a_tree_has_one_message_for_each_node_but_the_first)
{
    EACH_JOB_SIZE(ranks) {
        for (int reduces = 0; reduces < 2; reduces++) {
            const traffic_t traffic =
                play_large(reduces ? KIND(REDUCE) : KIND(BCAST), *ranks, CULVERT_SHAPE_TREE, 5);
            assert_int_equal(traffic.messages, traffic.teams - 1);
            assert_int_equal(traffic.bytes, traffic.messages * traffic.data_bytes);
            assert_in_range(traffic.most_bytes / traffic.data_bytes, 1,
                            reduces ? 1 : levels_for(traffic.teams) + 1);
        }
    }
}

TEST(doubling_takes_a_logarithm_of_messages)
{
    EACH_JOB_SIZE(ranks) {
        const traffic_t traffic = play_large(KIND(ALLREDUCE), *ranks, CULVERT_SHAPE_AUTO, 3);
        const uint64_t levels = levels_for(traffic.teams);
        const uint64_t power = UINT64_C(1) << levels;
        assert_int_equal(traffic.messages, power * levels + 2 * (traffic.teams - power));
        assert_int_equal(traffic.bytes, traffic.messages * traffic.data_bytes);

        const traffic_t scan = play_large(KIND(SCAN), *ranks, CULVERT_SHAPE_TREE, 3);
        uint64_t messages = 0;
        for (uint64_t distance = 1; distance < scan.teams; distance *= 2) {
            messages += scan.teams - distance;
        }
        assert_int_equal(scan.messages, messages);
    }
}

TEST(in_a_pipeline_each_node_sends_the_least_that_it_can)
{
    EACH_JOB_SIZE(ranks) {
        const traffic_t all = play_large(KIND(ALLREDUCE), *ranks, CULVERT_SHAPE_AUTO, 1024);
        assert_true(all.messages <= 4 * all.teams * (levels_for(all.teams) + 1));
        assert_int_equal(all.bytes, 2 * (all.teams - 1) * all.data_bytes);
        assert_true(all.most_bytes <= 2 * (all.data_bytes + all.teams * sizeof(uint64_t)));

        static const culvert_collective_kind_t once[] = {KIND(BCAST), KIND(EXSCAN),
                                                         KIND(REDUCE_SCATTER), KIND(ALLGATHER)};
        /* The last two take a round for each node, which is slow to play out for the largest job.
         */
        for (size_t i = 0; i < CULVERT_COUNT_OF(once) - (*ranks > 1000 ? 2 : 0); i++) {
            const traffic_t traffic = play_large(once[i], *ranks, CULVERT_SHAPE_RING, 1);
            assert_int_equal(traffic.bytes, (traffic.teams - 1) * traffic.data_bytes);
            assert_true(traffic.most_bytes <= traffic.data_bytes);
        }
    }
}

TEST(small_blocks_take_a_logarithm_of_messages)
{
    for (int gathers = 0; gathers < 2; gathers++) {
        const traffic_t traffic =
            play_large(gathers ? KIND(ALLGATHER) : KIND(EXCHANGE), 500, CULVERT_SHAPE_TREE, 1);
        assert_int_equal(traffic.messages + traffic.messages_within_teams, 500 * 9);
    }
}

/* Playing these out for 4,096 ranks would take 16 million messages, so one rank stands for all. */
TEST(a_rank_has_one_message_with_each_other_and_linear_memory)
{
    const traffic_t traffic = play_large(KIND(EXCHANGE), 500, CULVERT_SHAPE_RING, 1);
    assert_int_equal(traffic.messages + traffic.messages_within_teams, 500 * 499);

    static const culvert_collective_kind_t kinds[] = {KIND(EXCHANGE), KIND(SWAP), KIND(ALLGATHER)};
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        uint64_t seed = 1;
        job_t job = {.trial = {.kind = kinds[i],
                               .ranks = 4096,
                               .largest_node = 24,
                               .shape = CULVERT_SHAPE_RING,
                               .count = 1},
                     .players = calloc(4096, sizeof(player_t))};
        place(&job, &seed);
        plan_rank(&job, 1234, &(culvert_parameters_t){.segment_size = 1 << 20});
        culvert_schedule_t *schedule = &job.players[1234].schedule;
        uint64_t bytes[2] = {0};
        for (const culvert_step_t *step = schedule->steps; step < schedule->steps + schedule->count;
             step++) {
            bytes[step->action == CULVERT_STEP_SEND] +=
                step->action <= CULVERT_STEP_RECEIVE ? step->bytes : 0;
        }
        assert_int_equal(bytes[0], 4095 * sizeof(uint64_t));
        assert_true(kinds[i] == KIND(ALLGATHER) || bytes[1] == bytes[0]);
        assert_true(schedule->most_messages <= 2 * (size_t)(64 + 24));
        assert_true(schedule->count <= (kinds[i] == KIND(ALLGATHER) ? 24 : 3) * (size_t)4096);
        culvert_schedule_free(schedule);
        culvert_placement_free(&job.placement);
        free(job.players[1234].memory);
        free(job.players);
    }
}

UNIT_MAIN(RUN(every_algorithm_is_right_on_any_placement),
          RUN(a_tree_has_one_message_for_each_node_but_the_first),
          RUN(doubling_takes_a_logarithm_of_messages),
          RUN(small_blocks_take_a_logarithm_of_messages),
          RUN(in_a_pipeline_each_node_sends_the_least_that_it_can),
          RUN(a_rank_has_one_message_with_each_other_and_linear_memory))
