#include "tools/tune/search.h"

#include "tools/common/times.h"

#include <math.h>
#include <string.h>

#define STEP_REPEATS 2
/* A step needs less than a whole change does, so that small gains can add up. */
#define STEP_RATIO 0.99
/* The last check repeats each knob's confirmation, and perhaps more than once. */
#define LAST_CHECK_SHARE 0.3
#define CONFIRMING_SHARE 0.5

typedef struct {
    stopwatch_t *stopwatch;
    const job_shape_t *shape;
    double deadline;
} bounds_t;

double median_of(const double *values, int count)
{
    double sorted[MOST_REPEATS] = {0};
    memcpy(sorted, values, count * sizeof sorted[0]);
    sort_times(sorted, count);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

double row_ratio(const comparison_t *comparison, int row)
{
    return median_of(comparison->after[row], comparison->repeats) /
           median_of(comparison->before[row], comparison->repeats);
}

/* Geometric, so that every row counts alike, whatever its time. */
static double mean_ratio(const comparison_t *comparison)
{
    double sum = 0;
    for (int row = 0; row < comparison->rows; row++) {
        sum += log(row_ratio(comparison, row));
    }
    return exp(sum / comparison->rows);
}

static bool wins_repeat(const comparison_t *comparison, int repeat)
{
    double sum = 0;
    for (int row = 0; row < comparison->rows; row++) {
        sum += log(comparison->after[row][repeat] / comparison->before[row][repeat]);
    }
    return sum < 0;
}

verdict_t judge(const comparison_t *comparison)
{
    int losses = 0;
    for (int repeat = 0; repeat < comparison->repeats; repeat++) {
        losses += !wins_repeat(comparison, repeat);
    }
    if (losses > 0 || mean_ratio(comparison) > REQUIRED_RATIO) {
        return VERDICT_NO_GAIN;
    }
    for (int row = 0; row < comparison->rows; row++) {
        if (row_ratio(comparison, row) > SAME_RATIO) {
            return VERDICT_SLOWER_SOMEWHERE;
        }
    }
    return VERDICT_FASTER;
}

/* Over the rows that feel one knob. The two take turns to go first, so that drift favours neither.
 * False if time ran out. */
static bool compare(const bounds_t *bounds, knob_id_t knob, const settings_t *before,
                    const settings_t *after, int repeats, comparison_t *comparison)
{
    stopwatch_t *stopwatch = bounds->stopwatch;
    comparison->repeats = repeats;
    comparison->rows = knob_tasks(knob, before->values[knob], after->values[knob], bounds->shape,
                                  comparison->tasks);
    for (int repeat = 0; repeat < repeats; repeat++) {
        for (int turn = 0; turn < 2 * comparison->rows; turn++) {
            const int row = turn / 2;
            const bool changed = (turn + repeat + row) % 2;
            const double time = stopwatch->time(stopwatch, changed ? after : before,
                                                comparison->tasks[row], bounds->deadline);
            if (time <= 0) {
                return false;
            }
            (changed ? comparison->after : comparison->before)[row][repeat] = time;
        }
    }
    return true;
}

/* Moves one knob one way while each step helps. False if time ran out. Once a step has helped, the
 * walk leaves a part of the remaining time for confirming it. */
static bool walk(bounds_t bounds, knob_id_t knob, bool upwards, settings_t *settings)
{
    const uint64_t start = settings->values[knob];
    comparison_t comparison;
    settings_t next = *settings;
    while (knob_step(knob, settings->values[knob], upwards, &next.values[knob])) {
        if (!compare(&bounds, knob, settings, &next, STEP_REPEATS, &comparison)) {
            return false;
        }
        if (mean_ratio(&comparison) > STEP_RATIO) {
            break;
        }
        if (settings->values[knob] == start) {
            bounds.deadline -= CONFIRMING_SHARE * (bounds.deadline - bounds.stopwatch->now);
        }
        *settings = next;
    }
    return true;
}

/* A walk goes by the mean, and so may pass a value that slows no row. Then it is retraced. */
static verdict_t confirm(const bounds_t *bounds, knob_id_t knob, settings_t *settings,
                         settings_t trial)
{
    const uint64_t old = settings->values[knob];
    const bool upwards = trial.values[knob] > old;
    uint64_t *value = &trial.values[knob];
    comparison_t comparison;
    verdict_t verdict = VERDICT_NO_GAIN;
    do {
        verdict = compare(bounds, knob, settings, &trial, MOST_REPEATS, &comparison)
                      ? judge(&comparison)
                      : VERDICT_NO_TIME;
    } while (verdict == VERDICT_SLOWER_SOMEWHERE && knob_step(knob, *value, !upwards, value) &&
             (upwards ? *value > old : *value < old));
    if (verdict == VERDICT_FASTER) {
        *settings = trial;
    }
    return verdict;
}

static verdict_t turn_knob(const bounds_t *bounds, knob_id_t knob, settings_t *settings)
{
    bounds->stopwatch->announce(bounds->stopwatch, knob);
    settings_t trial = *settings;
    bool in_time = walk(*bounds, knob, false, &trial);
    if (trial.values[knob] == settings->values[knob]) {
        in_time &= walk(*bounds, knob, true, &trial);
    }
    if (trial.values[knob] == settings->values[knob]) {
        return in_time ? VERDICT_NO_GAIN : VERDICT_NO_TIME;
    }
    return confirm(bounds, knob, settings, trial);
}

static bool has_row_that_always_lost(const comparison_t *comparison)
{
    bool found = false;
    for (int row = 0; row < comparison->rows; row++) {
        bool lost = true;
        for (int repeat = 0; repeat < comparison->repeats; repeat++) {
            lost &= comparison->after[row][repeat] > SAME_RATIO * comparison->before[row][repeat];
        }
        found |= lost;
    }
    return found;
}

static void undo(outcome_t *outcome, knob_id_t knob, verdict_t verdict)
{
    outcome->after.values[knob] = outcome->before.values[knob];
    outcome->verdicts[knob] = verdict;
}

/* Times every change again, with all in place. False if it undid one, which makes another set. */
static bool whole_set_holds(const bounds_t *bounds, outcome_t *outcome)
{
    int latest = -1;
    for (int knob = KNOB_COUNT - 1; knob >= 0; knob--) {
        comparison_t *evidence = &outcome->evidence[knob];
        if (outcome->verdicts[knob] != VERDICT_FASTER) {
            continue;
        }
        latest = latest < 0 ? knob : latest;
        if (!compare(bounds, knob, &outcome->before, &outcome->after, MOST_REPEATS, evidence)) {
            undo(outcome, knob, VERDICT_NO_TIME);
            return false;
        }
        /* That row was no slower when this knob was turned, so a later change has spoilt it. */
        if (has_row_that_always_lost(evidence)) {
            undo(outcome, latest, VERDICT_SLOWER_SOMEWHERE);
            return false;
        }
        if (judge(evidence) != VERDICT_FASTER) {
            undo(outcome, knob, judge(evidence));
            return false;
        }
    }
    return true;
}

static void check_whole_set(const bounds_t *bounds, outcome_t *outcome)
{
    bounds->stopwatch->announce(bounds->stopwatch, KNOB_COUNT);
    while (!whole_set_holds(bounds, outcome)) {
    }
}

/* Gives a knob that ran out of its share all the time that is left. What is confirmed already stays
 * unless the new set holds too. */
static void turn_again(const bounds_t *bounds, knob_id_t knob, outcome_t *outcome)
{
    outcome_t trial = *outcome;
    outcome->verdicts[knob] = trial.verdicts[knob] = turn_knob(bounds, knob, &trial.after);
    if (trial.verdicts[knob] != VERDICT_FASTER) {
        return;
    }
    bounds->stopwatch->announce(bounds->stopwatch, KNOB_COUNT);
    if (whole_set_holds(bounds, &trial)) {
        *outcome = trial;
        return;
    }
    /* The check has undone one change, and its verdict says why. */
    for (knob_id_t undone = 0; undone < KNOB_COUNT; undone++) {
        if (trial.verdicts[undone] != outcome->verdicts[undone]) {
            outcome->verdicts[knob] = trial.verdicts[undone];
            return;
        }
    }
}

void search(stopwatch_t *stopwatch, const job_shape_t *shape, const settings_t *start,
            double seconds, outcome_t *outcome)
{
    *outcome = (outcome_t){.before = *start, .after = *start};
    int left = 0;
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        left += knob_matters(knob, shape);
    }
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        if (knob_matters(knob, shape)) {
            /* Most knobs need much less than an even share, so each may take two. */
            const double remaining = (1 - LAST_CHECK_SHARE) * seconds - stopwatch->now;
            const bounds_t bounds = {stopwatch, shape,
                                     stopwatch->now + 2 * remaining / (1 + left--)};
            outcome->verdicts[knob] = turn_knob(&bounds, knob, &outcome->after);
        }
    }
    const bounds_t all_the_time = {stopwatch, shape, seconds};
    check_whole_set(&all_the_time, outcome);
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        if (outcome->verdicts[knob] == VERDICT_NO_TIME) {
            turn_again(&all_the_time, knob, outcome);
        }
    }
}
