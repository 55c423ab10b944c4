/* culvert-tune's decisions, on made-up machines whose best settings are known. */
#include "unit.h"

#include "tools/tune/search.h"

#include <math.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define SECONDS 50

typedef double model_t(const uint64_t *values, task_t task);

typedef struct {
    stopwatch_t stopwatch;
    model_t *model;
    double cost;  /* the seconds that a timing takes */
    double noise; /* the most by which one is too long, as a fraction */
    double drift; /* by which every timing is shorter than the one before */
    uint64_t seed;
    unsigned timings;
} machine_t;

static const job_shape_t everything = {.partners = {1, 1, 2, 2, 3}, .teams = 2, .host = true};
static const settings_t usual = {{[KNOB_ONE_EXECUTOR] = 1,
                                  [KNOB_COPY_ENGINE_UPLOADS] = 1,
                                  [KNOB_EAGER_LIMIT] = 8 * KIB,
                                  [KNOB_STAGING_LIMIT] = 32 * KIB,
                                  [KNOB_FIRST_USE_LIMIT] = 512 * KIB,
                                  [KNOB_TREE_LIMIT] = 32 * KIB,
                                  [KNOB_PIPELINE_SIZE] = MIB,
                                  [KNOB_PIPELINE_DEPTH] = 4,
                                  [KNOB_SEGMENT_SIZE] = 4 * MIB}};
static outcome_t outcome;

static double time_model(stopwatch_t *stopwatch, const settings_t *settings, task_t task,
                         double deadline)
{
    machine_t *machine = CULVERT_CONTAINER(stopwatch, machine_t, stopwatch);
    if (stopwatch->now + machine->cost > deadline) {
        return 0;
    }
    stopwatch->now += machine->cost;
    return machine->model(settings->values, task) * pow(1 - machine->drift, machine->timings++) *
           (1 + machine->noise * below(&machine->seed, 1000) / 1000);
}

static void stay_silent(stopwatch_t *stopwatch, knob_id_t knob)
{
    (void)stopwatch, (void)knob;
}

/* Returns how many knobs have changed. None may run out of time while there is some left. */
static int tune(machine_t machine, const job_shape_t *shape, const settings_t *start)
{
    machine.stopwatch = (stopwatch_t){.time = time_model, .announce = stay_silent};
    search(&machine.stopwatch, shape, start, SECONDS, &outcome);
    assert_true(machine.stopwatch.now <= SECONDS);
    int changed = 0;
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        const bool differs = outcome.after.values[knob] != start->values[knob];
        assert_int_equal(differs, outcome.verdicts[knob] == VERDICT_FASTER);
        assert_true(outcome.verdicts[knob] != VERDICT_NO_TIME ||
                    machine.stopwatch.now + machine.cost > SECONDS);
        changed += differs;
    }
    return changed;
}

static bool probes(task_t task, knob_id_t knob)
{
    bool found = false;
    for (int i = 0; i < MOST_PROBES; i++) {
        found |= task.probe == &knobs[knob].probes[i];
    }
    return found;
}

static double indifferent(const uint64_t *values, task_t task)
{
    (void)values, (void)task;
    return 10;
}

/* Eager messages pay by the byte and the others do not, and the two meet at 64 KiB. The best piece
 * is 128 KiB, and one executor is worse than two. */
static double opinionated(const uint64_t *values, task_t task)
{
    if (probes(task, KNOB_EAGER_LIMIT)) {
        return task.bytes <= values[KNOB_EAGER_LIMIT] ? 10 + (double)task.bytes / KIB : 74;
    }
    if (probes(task, KNOB_PIPELINE_SIZE)) {
        return 10 + fabs(log2((double)values[KNOB_PIPELINE_SIZE] / (128 * KIB)));
    }
    return probes(task, KNOB_ONE_EXECUTOR) ? 10 + (double)values[KNOB_ONE_EXECUTOR] : 10;
}

TEST(it_finds_the_crossovers_from_either_side)
{
    const uint64_t limits[] = {0, 5000, 8 * KIB, MIB};
    for (size_t i = 0; i < CULVERT_COUNT_OF(limits); i++) {
        settings_t start = usual;
        start.values[KNOB_EAGER_LIMIT] = limits[i];
        assert_int_equal(
            tune((machine_t){.model = opinionated, .noise = 0.005}, &everything, &start), 3);
        assert_int_equal(outcome.after.values[KNOB_EAGER_LIMIT], 64 * KIB);
        assert_int_equal(outcome.after.values[KNOB_PIPELINE_SIZE], 128 * KIB);
        assert_int_equal(outcome.after.values[KNOB_ONE_EXECUTOR], 0);
    }
}

TEST(noise_and_drift_change_nothing)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        const machine_t machine = {.model = indifferent,
                                   .noise = seed % 2 ? 0.3 : 0,
                                   .drift = seed % 4 < 2 ? 0.05 : 0,
                                   .seed = seed};
        assert_int_equal(tune(machine, &everything, &usual), 0);
    }
}

/* Device buffers gain much from a lower limit. Host buffers lose a little, at 4 KiB and below. */
static double divided(const uint64_t *values, task_t task)
{
    if (!probes(task, KNOB_STAGING_LIMIT) || task.bytes <= values[KNOB_STAGING_LIMIT]) {
        return 10;
    }
    return task.probe->memory != MEMORY_HOST ? 5 : task.bytes <= 4 * KIB ? 10.5 : 10;
}

TEST(a_gain_is_not_paid_for_with_a_slower_row)
{
    assert_int_equal(tune((machine_t){.model = divided}, &everything, &usual), 1);
    assert_int_equal(outcome.after.values[KNOB_STAGING_LIMIT], 4 * KIB);
    job_shape_t device_only = everything;
    device_only.host = false;
    assert_int_equal(tune((machine_t){.model = divided}, &device_only, &usual), 1);
    assert_int_equal(outcome.after.values[KNOB_STAGING_LIMIT],
                     knobs[KNOB_STAGING_LIMIT].values.lowest);
}

/* The better depth spoils the work that chose the executor. */
static double entangled(const uint64_t *values, task_t task)
{
    const bool deep = values[KNOB_PIPELINE_DEPTH] == 8;
    if (probes(task, KNOB_ONE_EXECUTOR)) {
        return (values[KNOB_ONE_EXECUTOR] ? 10 : 9) + (deep ? 5 : 0);
    }
    return probes(task, KNOB_PIPELINE_DEPTH) && deep ? 8 : 10;
}

TEST(a_change_that_spoils_an_earlier_one_is_undone)
{
    assert_int_equal(tune((machine_t){.model = entangled}, &everything, &usual), 1);
    assert_int_equal(outcome.after.values[KNOB_ONE_EXECUTOR], 0);
    assert_int_equal(outcome.verdicts[KNOB_PIPELINE_DEPTH], VERDICT_SLOWER_SOMEWHERE);
}

TEST(a_slow_machine_keeps_only_what_it_had_time_to_check)
{
    for (int milliseconds = 1; milliseconds < 100000; milliseconds *= 2) {
        const int changed = tune((machine_t){.model = opinionated, .cost = milliseconds / 1000.0},
                                 &everything, &usual);
        assert_true(milliseconds > 1 || changed == 3);
        assert_true(milliseconds < 1000 || outcome.verdicts[KNOB_EAGER_LIMIT] == VERDICT_NO_TIME);
        for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
            assert_true(outcome.verdicts[knob] != VERDICT_FASTER ||
                        judge(&outcome.evidence[knob]) == VERDICT_FASTER);
        }
    }
}

TEST(time_that_other_knobs_leave_goes_to_one_that_needs_more_than_its_share)
{
    assert_int_equal(tune((machine_t){.model = divided, .cost = 0.01}, &everything, &usual), 1);
    assert_int_equal(outcome.after.values[KNOB_STAGING_LIMIT], 4 * KIB);
}

TEST(the_jobs_shape_chooses_the_knobs)
{
    const job_shape_t two_gpus = {.partners = {[PARTY_SAME_NODE] = 1}, .teams = 1, .host = true};
    assert_int_equal(tune((machine_t){.model = opinionated}, &two_gpus, &usual), 1);
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        assert_int_equal(outcome.verdicts[knob] == VERDICT_IRRELEVANT,
                         knob == KNOB_ONE_EXECUTOR || knob >= KNOB_TREE_LIMIT);
    }
}

static double nccl_is_faster(const uint64_t *values, task_t task)
{
    return task.probe->party == PARTY_NCCL && values[KNOB_NCCL] ? 50 : 100;
}

TEST(nccl_is_turned_on_only_where_it_can_run_and_is_faster)
{
    const job_shape_t with = {.teams = 1, .nccl = true};
    const job_shape_t without = {.teams = 1};
    assert_int_equal(tune((machine_t){.model = nccl_is_faster}, &with, &usual), 1);
    assert_int_equal(outcome.after.values[KNOB_NCCL], 1);
    assert_int_equal(tune((machine_t){.model = nccl_is_faster}, &without, &usual), 0);
    tune((machine_t){.model = opinionated}, &with, &usual);
    assert_int_equal(outcome.verdicts[KNOB_NCCL], VERDICT_NO_GAIN);
}

TEST(a_limit_is_timed_at_both_ends_of_what_it_moves)
{
    task_t tasks[MOST_ROWS];
    const job_shape_t twenty_nodes = {.teams = 20};
    const int count = knob_tasks(KNOB_TREE_LIMIT, MIB, 2 * KIB, &twenty_nodes, tasks);
    assert_int_equal(count, 3 * MOST_SIZES);
    assert_int_equal(tasks[0].bytes, 3 * (2 * KIB) + sizeof(float));
    assert_int_equal(tasks[MOST_SIZES - 1].bytes, 3 * MIB);
}

UNIT_MAIN(RUN(it_finds_the_crossovers_from_either_side), RUN(noise_and_drift_change_nothing),
          RUN(a_gain_is_not_paid_for_with_a_slower_row),
          RUN(a_change_that_spoils_an_earlier_one_is_undone),
          RUN(a_slow_machine_keeps_only_what_it_had_time_to_check),
          RUN(time_that_other_knobs_leave_goes_to_one_that_needs_more_than_its_share),
          RUN(the_jobs_shape_chooses_the_knobs),
          RUN(nccl_is_turned_on_only_where_it_can_run_and_is_faster),
          RUN(a_limit_is_timed_at_both_ends_of_what_it_moves))
