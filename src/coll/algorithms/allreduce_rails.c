/*
 * A large allreduce. Each team scatters a segment's total over the rails. Each rail cuts its part
 * into a block for every team, and reduces and gathers those by halving and doubling. Then each
 * team gathers the parts. One team finishes each block, so all ranks get the same bits.
 *
 * Halving is that of J. L. Träff, "Optimal, non-pipelined reduce-scatter and allreduce algorithms"
 * (2024). It sends as little as a ring, in a logarithm of rounds, for any number of teams.
 *
 * In the pipeline, every stage has another segment. Its rounds come in pairs: the first scatters
 * and halves, and the second adds, doubles and gathers. So both keep the ports and the NICs busy.
 */
#include "coll/algorithms/rails.h"

/* One level of halving, on one rail's part of a segment. A team gives the blocks that start
 * `distance` after its own to the team of the first, and adds what it gets to as many from its own
 * on. */
typedef struct {
    const culvert_rails_t *rails;
    culvert_elements_t part;
    int distance;
    int blocks;
    bool reads_input; /* a team of one has scattered nothing into its output */
} level_t;

static level_t level_of(const culvert_rails_t *rails, int index, int64_t segment)
{
    const culvert_planner_t *planner = rails->planner;
    level_t level = {.rails = rails,
                     .part = culvert_rail_part(rails, segment, rails->own),
                     .distance = planner->placement->teams,
                     .reads_input = index == 0 && planner->team.size == 1 &&
                                    planner->input.view.base != planner->output.view.base};
    for (int i = 0; i <= index; i++) {
        level.blocks = level.distance / 2;
        level.distance -= level.blocks;
    }
    return level;
}

/* Blocks from so many after the team's own on. Those that wrap round are piece 1. */
static culvert_elements_t piece_of(const level_t *level, int after, int blocks, int piece)
{
    const culvert_planner_t *planner = level->rails->planner;
    const int teams = planner->placement->teams;
    const uint64_t stride = culvert_stride(level->part.count, teams);
    const int first = culvert_wrap(planner->team.index + after, teams);
    const int wrapped = first + blocks > teams ? first + blocks - teams : 0;
    return culvert_overlap(
        level->part, piece == 0
                         ? (culvert_elements_t){level->part.first + first * stride, blocks * stride}
                         : (culvert_elements_t){level->part.first, wrapped * stride});
}

static int partner(const level_t *level, int direction)
{
    const culvert_rails_t *rails = level->rails;
    return culvert_rail_rank(rails, rails->planner->team.index + direction * level->distance,
                             rails->own);
}

static culvert_site_t output_at(const culvert_planner_t *planner, culvert_elements_t elements)
{
    return culvert_element_at(planner->reduction, planner->output, elements.first);
}

static culvert_site_t input_at(const culvert_planner_t *planner, culvert_elements_t elements)
{
    return culvert_element_at(planner->reduction, planner->input, elements.first);
}

/* Where a piece that is to be added arrives. Each level has its own range of the scratch. */
static culvert_site_t arrival_of(const level_t *level, int piece)
{
    const culvert_planner_t *planner = level->rails->planner;
    if (level->reads_input) {
        return output_at(planner, piece_of(level, 0, level->blocks, piece));
    }
    const int teams = planner->placement->teams;
    const uint64_t stride = culvert_stride(level->rails->part, teams);
    const int block = level->distance - 1 + piece * (teams - planner->team.index);
    return culvert_element_at(
        planner->reduction,
        culvert_schedule_slot(planner->schedule, planner->reduction, 0, (teams - 1) * stride),
        block * stride);
}

static void halve(const level_t *level)
{
    const culvert_planner_t *planner = level->rails->planner;
    const uint64_t size = planner->reduction->size;
    for (int piece = 0; level->part.count > 0 && piece < 2; piece++) {
        const culvert_elements_t given = piece_of(level, level->distance, level->blocks, piece);
        culvert_schedule_receive(planner->schedule, partner(level, -1), arrival_of(level, piece),
                                 piece_of(level, 0, level->blocks, piece).count * size);
        culvert_schedule_send(planner->schedule, partner(level, 1),
                              (level->reads_input ? input_at : output_at)(planner, given),
                              given.count * size);
    }
    if (level->reads_input) {
        const culvert_elements_t odd =
            piece_of(level, level->blocks, level->distance - level->blocks, 0);
        culvert_schedule_copy(planner->schedule, output_at(planner, odd), input_at(planner, odd),
                              odd.count * size);
    }
}

static void add(const level_t *level)
{
    const culvert_planner_t *planner = level->rails->planner;
    for (int piece = 0; level->part.count > 0 && piece < 2; piece++) {
        const culvert_elements_t kept = piece_of(level, 0, level->blocks, piece);
        culvert_schedule_reduce(planner->schedule, output_at(planner, kept),
                                level->reads_input ? input_at(planner, kept)
                                                   : arrival_of(level, piece),
                                output_at(planner, kept), kept.count * planner->reduction->size);
    }
}

static void double_back(const level_t *level)
{
    const culvert_planner_t *planner = level->rails->planner;
    const uint64_t size = planner->reduction->size;
    for (int piece = 0; level->part.count > 0 && piece < 2; piece++) {
        const culvert_elements_t given = piece_of(level, level->distance, level->blocks, piece);
        const culvert_elements_t kept = piece_of(level, 0, level->blocks, piece);
        culvert_schedule_receive(planner->schedule, partner(level, 1), output_at(planner, given),
                                 given.count * size);
        culvert_schedule_send(planner->schedule, partner(level, -1), output_at(planner, kept),
                              kept.count * size);
    }
}

static void gather_in_team(const culvert_rails_t *rails, int64_t segment)
{
    const culvert_planner_t *planner = rails->planner;
    const uint64_t size = planner->reduction->size;
    const culvert_elements_t own = culvert_rail_part(rails, segment, rails->own);
    culvert_plan_team_copy(planner);
    for (int member = 0; member < planner->team.size; member++) {
        const culvert_elements_t theirs =
            culvert_rail_part(rails, segment, culvert_rail_of(rails, member));
        const int peer = culvert_team_rank(&planner->team, member);
        if (peer != planner->rank) {
            culvert_schedule_receive(planner->schedule, peer, output_at(planner, theirs),
                                     theirs.count * size);
            culvert_schedule_send(planner->schedule, peer, output_at(planner, own),
                                  own.count * size);
        }
    }
}

/* The first level has the segment `newest`, and each other one the segment before. */
static void at_each_level(const culvert_rails_t *rails, void (*stage)(const level_t *),
                          int64_t newest)
{
    const int levels = culvert_levels(rails->planner->placement->teams);
    for (int i = 0; i < levels; i++) {
        const level_t level =
            level_of(rails, stage == double_back ? levels - 1 - i : i, newest - i);
        stage(&level);
    }
}

void culvert_plan_allreduce_on_rails(const culvert_rails_t *rails)
{
    const culvert_planner_t *planner = rails->planner;
    const int64_t levels = culvert_levels(planner->placement->teams);
    for (int64_t newest = 0; newest <= rails->segments + 2 * levels; newest++) {
        if (planner->team.size > 1) {
            culvert_rails_scatter(rails, newest,
                                  output_at(planner, culvert_rail_part(rails, newest, rails->own)));
        }
        at_each_level(rails, halve, newest - 1);
        culvert_schedule_wait(planner->schedule);
        if (newest > 2 * levels) {
            gather_in_team(rails, newest - 1 - 2 * levels);
        }
        at_each_level(rails, double_back, newest - 1 - levels);
        at_each_level(rails, add, newest - 1);
        culvert_schedule_wait(planner->schedule);
    }
}
