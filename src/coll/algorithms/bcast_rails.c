/*
 * A large broadcast. The root scatters a segment over the rails, each rail passes its part down a
 * tree of teams, and each team gathers the parts.
 *
 * The root's port is full with scattering, so its own rail's part does not go from it to the other
 * rails of its team. They get that from the last team, whose NICs have nothing else to send.
 */
#include "coll/algorithms/rails.h"

typedef struct {
    const culvert_rails_t *rails;
    culvert_tree_t tree;
    culvert_site_t data;
} pipeline_t;

static void send_part(const pipeline_t *pipeline, int peer, int64_t segment, int rail)
{
    const culvert_elements_t part = culvert_rail_part(pipeline->rails, segment, rail);
    culvert_schedule_send(pipeline->rails->planner->schedule, peer,
                          culvert_site_at(pipeline->data, part.first), part.count);
}

static void receive_part(const pipeline_t *pipeline, int peer, int64_t segment, int rail)
{
    const culvert_elements_t part = culvert_rail_part(pipeline->rails, segment, rail);
    culvert_schedule_receive(pipeline->rails->planner->schedule, peer,
                             culvert_site_at(pipeline->data, part.first), part.count);
}

/* The root scatters the newest segment, and the team gathers the one before. */
static void within_team(const pipeline_t *pipeline, int64_t newest)
{
    const culvert_rails_t *rails = pipeline->rails;
    const culvert_planner_t *planner = rails->planner;
    culvert_plan_team_copy(planner);
    for (int member = 0; member < planner->team.size; member++) {
        const int peer = culvert_team_rank(&planner->team, member);
        const int rail = culvert_rail_of(rails, member);
        if (peer == planner->rank) {
            continue;
        }
        if (planner->rank == rails->root) {
            send_part(pipeline, peer, rail >= 0 ? newest : newest - 1,
                      rail >= 0 ? rail : rails->own);
        } else if (peer == rails->root && rails->own >= 0) {
            receive_part(pipeline, peer, newest, rails->own);
        } else {
            receive_part(pipeline, peer, newest - 1, rail);
            send_part(pipeline, peer, newest - 1, peer != rails->root ? rails->own : -1);
        }
    }
}

static int rank_at(const pipeline_t *pipeline, int distance)
{
    return culvert_rail_rank(pipeline->rails, pipeline->tree.top + distance, pipeline->rails->own);
}

/* The root's rail, or -1 if it is on none. */
static int rail_of_root(const pipeline_t *pipeline)
{
    int rail = pipeline->rails->count - 1;
    while (rail >= 0 &&
           culvert_rail_rank(pipeline->rails, pipeline->tree.top, rail) != pipeline->rails->root) {
        rail--;
    }
    return rail;
}

static void along_rail(const pipeline_t *pipeline, int64_t newest, int roots)
{
    const culvert_tree_t *tree = &pipeline->tree;
    const int own = pipeline->rails->own;
    const int last = pipeline->rails->planner->placement->teams - 1;
    if (tree->parent >= 0) {
        receive_part(pipeline, rank_at(pipeline, tree->parent), newest, own);
    } else if (own != roots) {
        receive_part(pipeline, rank_at(pipeline, last), newest - tree->depth - 2, roots);
    }
    for (int child = 0; child < tree->children; child++) {
        send_part(pipeline, rank_at(pipeline, tree->first_child + child), newest - 1, own);
    }
    if (tree->own == last && own != roots) {
        send_part(pipeline, rank_at(pipeline, 0), newest - 2, roots);
    }
}

void culvert_plan_bcast_on_rails(const culvert_rails_t *rails, culvert_site_t data)
{
    const pipeline_t pipeline = {rails, culvert_rails_tree(rails), data};
    const int roots = rail_of_root(&pipeline);
    const bool scatters = pipeline.tree.parent < 0 && rails->count > 1;
    for (int64_t newest = 0; newest < rails->segments + pipeline.tree.depth + 2; newest++) {
        if (newest <= rails->segments && (newest > 0 || scatters)) {
            within_team(&pipeline, newest);
        }
        if (rails->own >= 0) {
            along_rail(&pipeline, newest, roots);
        }
        culvert_schedule_wait(rails->planner->schedule);
    }
}
