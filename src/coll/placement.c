#include "coll/placement.h"

#include "base/util.h"

#include <stdlib.h>

typedef struct {
    uint64_t key;
    int rank;
} seat_t;

static int compare_seats(const void *left, const void *right)
{
    const seat_t *a = left;
    const seat_t *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

culvert_placement_t culvert_placement_even(int size, int remote_size, int team_size)
{
    return (culvert_placement_t){.size = size,
                                 .remote_size = remote_size,
                                 .teams = (size - 1) / team_size + 1,
                                 .smallest_team = (size - 1) % team_size + 1,
                                 .largest_team = size < team_size ? size : team_size,
                                 .consecutive = true,
                                 .team_size = team_size};
}

/* Leaves the seats in the placement's order, each with its team's first rank as its key. */
static void seat_by_team(seat_t *seats, int size, int team_size, const uint64_t *nodes)
{
    for (int rank = 0; rank < size; rank++) {
        seats[rank] = (seat_t){nodes[rank], rank};
    }
    qsort(seats, size, sizeof *seats, compare_seats);
    for (int i = 0, first = 0; i < size; i++) {
        if (nodes[seats[i].rank] != nodes[seats[first].rank] || i - first == team_size) {
            first = i;
        }
        seats[i].key = (uint64_t)seats[first].rank;
    }
    qsort(seats, size, sizeof *seats, compare_seats);
}

culvert_status_t culvert_placement_by_node(culvert_placement_t *placement, int size,
                                           int remote_size, int team_size, const uint64_t *nodes)
{
    seat_t *seats = malloc(size * sizeof *seats);
    int *tables = malloc((4 * (size_t)size + 1) * sizeof *tables);
    if (seats == NULL || tables == NULL) {
        free(seats);
        free(tables);
        return CULVERT_OUT_OF_MEMORY("a communicator's teams");
    }
    seat_by_team(seats, size, team_size, nodes);
    *placement = (culvert_placement_t){.size = size,
                                       .remote_size = remote_size,
                                       .consecutive = true,
                                       .order = tables,
                                       .positions = tables + size,
                                       .team_of = tables + 2 * (size_t)size,
                                       .starts = tables + 3 * (size_t)size};
    for (int position = 0; position < size; position++) {
        const int rank = seats[position].rank;
        if (seats[position].key == (uint64_t)rank) {
            placement->starts[placement->teams++] = position;
        }
        placement->order[position] = rank;
        placement->positions[rank] = position;
        placement->team_of[rank] = placement->teams - 1;
        placement->consecutive &= rank == position;
    }
    placement->starts[placement->teams] = size;
    placement->smallest_team = size;
    for (int team = 0; team < placement->teams; team++) {
        const int members = culvert_team_size(placement, team);
        placement->smallest_team = (int)culvert_min(placement->smallest_team, members);
        placement->largest_team = (int)culvert_max(placement->largest_team, members);
    }
    free(seats);
    return CULVERT_OK;
}

void culvert_placement_free(culvert_placement_t *placement)
{
    free(placement->order);
    placement->order = NULL;
}

culvert_team_t culvert_team(const culvert_placement_t *placement, int rank)
{
    const int index = culvert_team_of(placement, rank);
    const int start = culvert_team_start(placement, index);
    return (culvert_team_t){.placement = placement,
                            .index = index,
                            .start = start,
                            .size = culvert_team_start(placement, index + 1) - start,
                            .own = culvert_position_of(placement, rank) - start};
}
