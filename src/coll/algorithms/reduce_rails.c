/* A large reduce. Each team scatters a segment's total over the rails, each rail adds its part up a
 * tree of teams, and the root gathers the parts. */
#include "coll/algorithms/rails.h"

/* Two totals take turns: one leaves while the next is made. What the children send follows them. */
#define TOTALS 2

static culvert_site_t slot_of(const culvert_rails_t *rails, int64_t index)
{
    const culvert_planner_t *planner = rails->planner;
    return rails->own >= 0 ? culvert_schedule_slot(planner->schedule, planner->reduction,
                                                   (int)index, rails->part)
                           : CULVERT_NOWHERE;
}

static uint64_t bytes_of(const culvert_rails_t *rails, int64_t segment, int rail)
{
    return culvert_rail_part(rails, segment, rail).count * rails->planner->reduction->size;
}

static void gather_at_root(const culvert_rails_t *rails, int64_t segment)
{
    const culvert_planner_t *planner = rails->planner;
    const culvert_site_t total = slot_of(rails, segment % TOTALS);
    culvert_plan_team_copy(planner);
    if (planner->rank != rails->root) {
        culvert_schedule_send(planner->schedule, rails->root, total,
                              bytes_of(rails, segment, rails->own));
        return;
    }
    for (int rail = 0; rail < rails->count; rail++) {
        const culvert_site_t target = culvert_element_at(
            planner->reduction, planner->output, culvert_rail_part(rails, segment, rail).first);
        if (rail == rails->own) {
            culvert_schedule_copy(planner->schedule, target, total, bytes_of(rails, segment, rail));
        } else {
            culvert_schedule_receive(planner->schedule,
                                     culvert_rail_rank(rails, planner->team.index, rail), target,
                                     bytes_of(rails, segment, rail));
        }
    }
}

static void climb(const culvert_rails_t *rails, const culvert_tree_t *tree, int64_t newest)
{
    culvert_schedule_t *schedule = rails->planner->schedule;
    for (int child = 0; child < tree->children; child++) {
        culvert_schedule_receive(
            schedule, culvert_rail_rank(rails, tree->top + tree->first_child + child, rails->own),
            slot_of(rails, TOTALS + child), bytes_of(rails, newest, rails->own));
    }
    if (tree->parent >= 0 && newest > 0) {
        culvert_schedule_send(
            schedule, culvert_rail_rank(rails, tree->top + tree->parent, rails->own),
            slot_of(rails, (newest - 1) % TOTALS), bytes_of(rails, newest - 1, rails->own));
    }
}

void culvert_plan_reduce_on_rails(const culvert_rails_t *rails)
{
    culvert_schedule_t *schedule = rails->planner->schedule;
    const culvert_tree_t tree = culvert_rails_tree(rails);
    for (int64_t newest = 0; newest <= rails->segments; newest++) {
        const culvert_site_t total = slot_of(rails, newest % TOTALS);
        const uint64_t added = tree.children > 0 ? bytes_of(rails, newest, rails->own) : 0;
        culvert_rails_scatter(rails, newest, total);
        if (rails->own >= 0) {
            climb(rails, &tree, newest);
        }
        culvert_schedule_wait(schedule);
        if (tree.parent < 0 && newest > 0) {
            gather_at_root(rails, newest - 1);
        }
        for (int child = 0; child < tree.children; child++) {
            culvert_schedule_operand(schedule, CULVERT_REDUCE_TOTAL, CULVERT_NOWHERE,
                                     slot_of(rails, TOTALS + child), added);
        }
        culvert_schedule_operand(schedule, CULVERT_REDUCE_TOTAL, total, total, added);
        culvert_schedule_wait(schedule);
    }
}
