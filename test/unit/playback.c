#include "playback.h"

#include "coll/algorithms/algorithms.h"
#include "coll/runner.h"
#include "unit.h"

/* Checking a round takes the square of its steps. */
#define MOST_STEPS_CHECKED 40

typedef struct {
    const culvert_schedule_t *schedule;
    char *scratch;
    bool *done; /* for each step */
    size_t round;
    size_t next;
} reel_t;

typedef struct {
    reel_t main;
    reel_t inner;
    reel_t *current;
    culvert_schedule_t spread;
    culvert_team_t team;
} rank_t;

typedef struct {
    const player_t *players;
    rank_t *ranks;
    bool executors;
    uint64_t seed;
    uint64_t *sent; /* by each team */
    traffic_t traffic;
} stage_t;

static reel_t load(const culvert_schedule_t *schedule)
{
    return (reel_t){.schedule = schedule,
                    .scratch = malloc(schedule->scratch_bytes + 1),
                    .done = calloc(schedule->count + 1, sizeof(bool))};
}

static void unload(reel_t *reel)
{
    free(reel->scratch);
    free(reel->done);
}

static char *address_of(const reel_t *reel, culvert_site_t site)
{
    return site.area == CULVERT_AREA_NONE
               ? NULL
               : (char *)((uintptr_t)culvert_view_pointer(site.view) +
                          (site.area == CULVERT_AREA_SCRATCH ? (uintptr_t)reel->scratch : 0));
}

static bool overlap(const char *a, uint64_t a_bytes, const char *b, uint64_t b_bytes)
{
    return a != NULL && b != NULL && a < b + b_bytes && b < a + a_bytes;
}

static uint64_t bytes_written(const culvert_step_t *step)
{
    return step->action == CULVERT_STEP_TEAM_REDUCE ? step->target_bytes : step->bytes;
}

static bool are_one_reduction(const culvert_step_t *a, const culvert_step_t *b)
{
    const culvert_step_t *last = a < b ? b : a;
    const culvert_step_t *step = a < b ? a : b;
    while (step < last && step->action == CULVERT_STEP_OPERAND && !step->ends_reduction) {
        step++;
    }
    return step == last && last->action == CULVERT_STEP_OPERAND;
}

static void check_round(const reel_t *reel)
{
    const culvert_step_t *first = &reel->schedule->steps[reel->round];
    const culvert_step_t *end = first + culvert_min(reel->next - reel->round, MOST_STEPS_CHECKED);
    for (const culvert_step_t *a = first; a < end; a++) {
        const char *written = address_of(reel, a->target);
        assert_true(a == first || a->action < CULVERT_STEP_TEAM_COPY);
        assert_true(first->action != CULVERT_STEP_TEAM_REDUCE || a == first ||
                    a->action <= CULVERT_STEP_RECEIVE);
        for (const culvert_step_t *b = first; b < end; b++) {
            const char *read = address_of(reel, b->source);
            const bool in_place = a == b ? a->action >= CULVERT_STEP_OPERAND
                                         : are_one_reduction(a, b) && read == written;
            assert_false(!in_place && overlap(written, bytes_written(a), read, b->bytes));
            assert_false(a != b && overlap(written, bytes_written(a), address_of(reel, b->target),
                                           bytes_written(b)));
        }
    }
}

/* A buffer info has room for one block to each member, and one from it. */
static void check_team_blocks(const reel_t *reel, const culvert_team_t *team)
{
    const culvert_step_t *steps = reel->schedule->steps;
    int blocks[CULVERT_TEAM_MAX][2] = {0};
    for (size_t i = reel->round;
         steps[reel->round].action >= CULVERT_STEP_TEAM_COPY && i < reel->next; i++) {
        const int member = culvert_step_member(&steps[i], team);
        if (member >= 0) {
            assert_int_equal(steps[reel->round].action, CULVERT_STEP_TEAM_COPY);
            assert_true((blocks[member][0] += steps[i].action != CULVERT_STEP_RECEIVE) <= 1);
            assert_true((blocks[member][1] += steps[i].action != CULVERT_STEP_SEND) <= 1);
        }
    }
}

/* `kept` is the part of the result in each output. */
static void reduce_kind(const culvert_reduction_t *reduction, culvert_reduce_kind_t mode,
                        char *const *inputs, char *const *outputs, const culvert_elements_t *kept,
                        int count, uint64_t bytes)
{
    char *totals = malloc(count * bytes + 1);
    for (int i = 0; i < count; i++) {
        memcpy(totals + i * bytes, inputs[i], bytes);
        if (i > 0) {
            reduction->combine(reduction, (uintptr_t)(totals + (i - 1) * bytes),
                               (uintptr_t)(totals + i * bytes), bytes / reduction->size);
        }
    }
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        const uint64_t last = mode == CULVERT_REDUCE_SCAN     ? i
                              : mode == CULVERT_REDUCE_EXSCAN ? i - 1
                                                              : (uint64_t)count - 1;
        if (outputs[i] != NULL) {
            memcpy(outputs[i], totals + last * bytes + kept[i].first * reduction->size,
                   kept[i].count * reduction->size);
        }
    }
    free(totals);
}

static void do_local_steps(const stage_t *stage, int rank, const reel_t *reel)
{
    char *inputs[CULVERT_TEAM_MAX];
    char *outputs[CULVERT_TEAM_MAX];
    culvert_elements_t kept[CULVERT_TEAM_MAX];
    int count = 0;
    for (size_t i = reel->round; i < reel->next; i++) {
        const culvert_step_t *step = &reel->schedule->steps[i];
        if (step->action == CULVERT_STEP_COPY) {
            memcpy(address_of(reel, step->target), address_of(reel, step->source), step->bytes);
        } else if (step->action == CULVERT_STEP_OPERAND) {

            inputs[count] = address_of(reel, step->source);
            outputs[count] = address_of(reel, step->target);
            kept[count++] = (culvert_elements_t){0, step->bytes / sizeof(uint64_t)};
            if (i + 1 == reel->next || !are_one_reduction(step, step + 1)) {
                assert_true(count > 1);
                reduce_kind(&stage->players[rank].reduction, step->reduce_kind, inputs, outputs,
                            kept, count, step->bytes);
                count = 0;
            }
        }
        reel->done[i] =
            step->action > CULVERT_STEP_RECEIVE && step->action < CULVERT_STEP_TEAM_COPY;
    }
}

static bool try_send(stage_t *stage, int rank, const reel_t *reel, const culvert_step_t *send)
{
    const rank_t *peer = &stage->ranks[send->peer];
    /* Messages with other teams go on beside a team's reduction. */
    const reel_t *theirs = reel == &stage->ranks[rank].inner ? peer->current : &peer->main;
    for (size_t i = theirs->round; i < theirs->next; i++) {
        const culvert_step_t *receive = &theirs->schedule->steps[i];
        if (receive->action != CULVERT_STEP_RECEIVE || receive->peer != rank || theirs->done[i]) {
            continue;
        }
        assert_int_equal(receive->bytes, send->bytes);
        memcpy(address_of(theirs, receive->target), address_of(reel, send->source), send->bytes);
        theirs->done[i] = true;
        const int team = stage->ranks[rank].team.index;
        const bool leaves = stage->ranks[send->peer].team.index != team;
        stage->traffic.messages += leaves;
        stage->traffic.messages_within_teams += !leaves;
        stage->sent[team] += leaves ? send->bytes : 0;
        return true;
    }
    return false;
}

static void spread(stage_t *stage, const culvert_team_t team, const culvert_step_t *const *steps,
                   const culvert_elements_t *kept)
{
    const uint64_t room = 256 * (uint64_t)team.size * (1 + below(&stage->seed, 4));
    const bool one_worker = below(&stage->seed, 2);
    const bool scatters = steps[0]->reduce_kind == CULVERT_REDUCE_SCATTER;
    uint64_t count = scatters ? 0 : steps[0]->bytes / sizeof(uint64_t);
    for (int member = 0; scatters && member < team.size; member++) {
        count += kept[member].count;
    }
    for (int member = 0; member < team.size; member++) {
        const int rank = culvert_team_rank(&team, member);
        rank_t *each = &stage->ranks[rank];
        const culvert_step_t *step = steps[member];
        culvert_spread_t work = {
            .team = &each->team,
            .reduction = &stage->players[rank].reduction,
            .reduce_kind = step->reduce_kind,
            .input = culvert_site_of(culvert_view_of(address_of(&each->main, step->source))),
            .output = culvert_site_of(culvert_view_of(address_of(&each->main, step->target))),
            .kept = kept,
            .room = room,
            .one_worker = one_worker,
            .output_can_be_sent = below(&stage->seed, 2)};
        /* In two slices, as after two executors have refused. */
        for (uint64_t part = 0; part < 2; part++) {
            work.range =
                (culvert_elements_t){part * (count / 3), part ? count - count / 3 : count / 3};
            culvert_plan_spread(&each->spread, &work);
        }
        assert_true(each->spread.scratch_bytes <= room);
        each->inner = load(&each->spread);
        each->current = &each->inner;
    }
}

/* The first member holds the team round, once all have come to it. */
static bool try_team_round(stage_t *stage, const culvert_team_t *team)
{
    const culvert_step_t *steps[CULVERT_TEAM_MAX];
    char *inputs[CULVERT_TEAM_MAX];
    char *outputs[CULVERT_TEAM_MAX];
    culvert_elements_t kept[CULVERT_TEAM_MAX];
    int member = 0;
    do {
        const reel_t *reel = &stage->ranks[culvert_team_rank(team, member)].main;
        if (reel->round == reel->next || reel->done[reel->round] ||
            reel->schedule->steps[reel->round].action < CULVERT_STEP_TEAM_COPY) {
            return false;
        }
        steps[member] = &reel->schedule->steps[reel->round];
        assert_true(steps[member]->action == steps[0]->action &&
                    steps[member]->bytes == steps[0]->bytes);
        inputs[member] = address_of(reel, steps[member]->source);
        outputs[member] = address_of(reel, steps[member]->target);
        kept[member] = (culvert_elements_t){steps[member]->first,
                                            steps[member]->target_bytes / sizeof(uint64_t)};
    } while (++member < team->size);
    for (member = 0; member < team->size; member++) {
        const reel_t *reel = &stage->ranks[culvert_team_rank(team, member)].main;
        reel->done[reel->round] = true;
    }
    if (steps[0]->action == CULVERT_STEP_TEAM_REDUCE && stage->executors) {
        reduce_kind(&stage->players->reduction, steps[0]->reduce_kind, inputs, outputs, kept,
                    team->size, steps[0]->bytes);
    } else if (steps[0]->action == CULVERT_STEP_TEAM_REDUCE) {
        spread(stage, *team, steps, kept);
    }
    return true;
}

/* Returns whether anything happened. */
static bool advance(stage_t *stage, int rank)
{
    rank_t *own = &stage->ranks[rank];
    reel_t *reel = own->current;
    bool moved = false;
    bool ended = true;
    for (size_t i = reel->round; i < reel->next; i++) {
        const culvert_step_t *step = &reel->schedule->steps[i];
        if (!reel->done[i] && step->action >= CULVERT_STEP_TEAM_COPY && own->team.own == 0 &&
            try_team_round(stage, &own->team)) {
            return true;
        }
        if (!reel->done[i] && step->action == CULVERT_STEP_SEND &&
            try_send(stage, rank, reel, step)) {
            reel->done[i] = moved = true;
        }
        ended &= reel->done[i];
    }
    if (ended && reel->next < reel->schedule->count) {
        for (reel->round = reel->next; !reel->schedule->steps[reel->next++].ends_round;) {
        }
        check_round(reel);
        check_team_blocks(reel, &own->team);
        do_local_steps(stage, rank, reel);
        return true;
    }
    if (ended && reel == &own->inner) {
        unload(reel);
        culvert_schedule_free(&own->spread);
        own->current = &own->main;
        return true;
    }
    return moved;
}

traffic_t playback(const player_t *players, const culvert_placement_t *placement, bool executors,
                   uint64_t seed)
{
    stage_t stage = {
        players, calloc(placement->size, sizeof(rank_t)),    executors,
        seed,    calloc(placement->teams, sizeof(uint64_t)), {.teams = placement->teams}};
    for (int rank = 0; rank < placement->size; rank++) {
        stage.ranks[rank] = (rank_t){.main = load(&players[rank].schedule),
                                     .current = &stage.ranks[rank].main,
                                     .team = culvert_team(placement, rank)};
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < placement->size; rank++) {
            while (advance(&stage, rank)) {
                moved = true;
            }
        }
    }
    for (int rank = 0; rank < placement->size; rank++) {
        reel_t *reel = stage.ranks[rank].current;
        if (reel != &stage.ranks[rank].main ||
            memchr(reel->done, false, reel->schedule->count) != NULL) {
            fail_msg("rank %d of %d waits for ever", rank, placement->size);
        }
        unload(reel);
    }
    for (int team = 0; team < placement->teams; team++) {
        stage.traffic.bytes += stage.sent[team];
        stage.traffic.most_bytes = culvert_max(stage.traffic.most_bytes, stage.sent[team]);
    }
    free(stage.sent);
    free(stage.ranks);
    return stage.traffic;
}
