#include "coll/algorithms/rails.h"

/* A further rail has to bring so many times coll_culvert_tree_limit. */
#define TREE_LIMITS_PER_RAIL 8
/* A pipeline has so many segments if they stay worth a round, which costs more with a team. */
#define SEGMENTS_WANTED 8
#define SMALLEST_PART (128 * UINT64_C(1024))
#define SMALLEST_PART_OF_A_TEAM (1024 * UINT64_C(1024))
#define ALIGNMENT 64
#define WORTH_ALIGNING 1024

uint64_t culvert_stride(uint64_t count, uint64_t parts)
{
    const uint64_t each = culvert_divide_up(count, parts);
    return each >= WORTH_ALIGNING ? culvert_round_up(each, ALIGNMENT) : each;
}

static int count_rails(const culvert_planner_t *planner, uint64_t bytes)
{
    const uint64_t worthwhile =
        bytes / (TREE_LIMITS_PER_RAIL * planner->parameters->tree_limit + 1) + 1;
    return culvert_prefers_ring(planner, bytes)
               ? (int)culvert_min(worthwhile, (uint64_t)planner->placement->smallest_team)
               : 1;
}

culvert_rails_t culvert_rails(const culvert_planner_t *planner,
                              const culvert_reduction_t *reduction, int root, uint64_t elements)
{
    const uint64_t size = reduction != NULL ? reduction->size : 1;
    const uint64_t limit = planner->parameters->segment_size;
    culvert_rails_t rails = {.planner = planner,
                             .count = count_rails(planner, elements * size),
                             .root = root,
                             .elements = elements};
    const uint64_t share = culvert_divide_up(elements, rails.count);
    const uint64_t smallest =
        planner->placement->largest_team > 1 ? SMALLEST_PART_OF_A_TEAM : SMALLEST_PART;
    const uint64_t needed = culvert_divide_up(
        share, reduction != NULL ? culvert_reduction_count_in(reduction, limit) : limit);
    rails.part = culvert_stride(
        share, culvert_max(needed, culvert_min(share * size / smallest, SEGMENTS_WANTED)));
    rails.segments = (int64_t)culvert_divide_up(elements, rails.part * rails.count);
    rails.own = culvert_rail_of(&rails, planner->team.own);
    return rails;
}

/* The rails are spread over a larger team, since neighbours often share a GPU. */
int culvert_rail_rank(const culvert_rails_t *rails, int team, int rail)
{
    const culvert_placement_t *placement = rails->planner->placement;
    team = culvert_wrap(team, placement->teams);
    const int member = rail * culvert_team_size(placement, team) / rails->count;
    return rails->count == 1
               ? culvert_leader(rails->planner, team, rails->root)
               : culvert_rank_at(placement, culvert_team_start(placement, team) + member);
}

int culvert_rail_of(const culvert_rails_t *rails, int member)
{
    const culvert_team_t *team = &rails->planner->team;
    const int rail =
        (int)culvert_min((member * rails->count + team->size - 1) / team->size, rails->count - 1);
    return culvert_rail_rank(rails, team->index, rail) == culvert_team_rank(team, member) ? rail
                                                                                          : -1;
}

culvert_elements_t culvert_rail_segment(const culvert_rails_t *rails, int64_t segment)
{
    const uint64_t length = rails->part * rails->count;
    return segment < 0 ? (culvert_elements_t){0}
                       : culvert_overlap((culvert_elements_t){0, rails->elements},
                                         (culvert_elements_t){segment * length, length});
}

culvert_elements_t culvert_rail_part(const culvert_rails_t *rails, int64_t segment, int rail)
{
    const culvert_elements_t whole = culvert_rail_segment(rails, segment);
    const uint64_t stride = culvert_stride(whole.count, rails->count);
    return rail < 0
               ? (culvert_elements_t){whole.first, 0}
               : culvert_overlap(whole, (culvert_elements_t){whole.first + rail * stride, stride});
}

void culvert_rails_scatter(const culvert_rails_t *rails, int64_t segment, culvert_site_t output)
{
    const culvert_planner_t *planner = rails->planner;
    const culvert_elements_t whole = culvert_rail_segment(rails, segment);
    const culvert_elements_t part = culvert_rail_part(rails, segment, rails->own);
    culvert_plan_team_scatter(
        planner, output, culvert_element_at(planner->reduction, planner->input, whole.first),
        whole.count, (culvert_elements_t){part.first - whole.first, part.count});
}

/* A chain first has to fill, and a binary tree sends each segment twice. */
culvert_tree_t culvert_rails_tree(const culvert_rails_t *rails)
{
    const culvert_planner_t *planner = rails->planner;
    const int teams = planner->placement->teams;
    const int binary_depth = culvert_levels(teams + 1) - 1;
    const bool chain = planner->parameters->algorithm == CULVERT_SHAPE_RING ||
                       teams <= rails->segments + 2 * (int64_t)binary_depth;
    culvert_tree_t tree = {.top = culvert_team_of(planner->placement, rails->root),
                           .arity = chain ? 1 : 2,
                           .depth = chain ? teams - 1 : binary_depth};
    tree.own = culvert_wrap(planner->team.index - tree.top, teams);
    tree.parent = tree.own > 0 ? (tree.own - 1) / tree.arity : -1;
    tree.first_child = tree.own * tree.arity + 1;
    tree.children =
        tree.first_child < teams ? (int)culvert_min(tree.arity, teams - tree.first_child) : 0;
    return tree;
}
