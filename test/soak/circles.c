/* A worker's communicators, one of each kind. */
#include "soak.h"

/* Every rank draws for all, so that their plans stay alike. */
static int draw_for_each_rank(worker_t *worker, int limit)
{
    int own = 0;
    for (int i = 0; i < ranks; i++) {
        const int draw = below(&worker->plan, limit);
        own = i == rank ? draw : own;
    }
    return own;
}

static void duplicate(worker_t *worker, circle_t *circle)
{
    MPI_Comm_dup(worker->home, &circle->comm);
}

static void shuffle(worker_t *worker, circle_t *circle)
{
    MPI_Comm_split(worker->home, 0, draw_for_each_rank(worker, 100), &circle->comm);
}

static void split(worker_t *worker, circle_t *circle)
{
    MPI_Comm_split(worker->home, draw_for_each_rank(worker, 2), -rank, &circle->comm);
    MPI_Comm_size(circle->comm, &circle->roots);
}

static void join_two_groups(worker_t *worker, circle_t *circle)
{
    circle->roots = 1 + below(&worker->plan, ranks - 1);
    const bool first = rank < circle->roots;
    MPI_Comm part;
    MPI_Comm_split(worker->home, first, 0, &part);
    MPI_Intercomm_create(part, 0, worker->home, first ? circle->roots : 0, 1, &circle->comm);
    MPI_Comm_free(&part);
}

static void line_up(worker_t *worker, circle_t *circle)
{
    const int periodic = below(&worker->plan, 2);
    MPI_Cart_create(worker->home, 1, &ranks, &periodic, false, &circle->comm);
}

static void form_graph(worker_t *worker, circle_t *circle)
{
    const int neighbours[] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
    const int weights[] = {1, 1};
    if (ranks > 2) {
        MPI_Dist_graph_create_adjacent(worker->home, 2, neighbours, weights, 2, neighbours, weights,
                                       MPI_INFO_NULL, false, &circle->comm);
    } else {
        line_up(worker, circle);
    }
}

static const struct {
    const char *name;
    void (*create)(worker_t *worker, circle_t *circle);
} kinds[CIRCLE_KINDS] = {{"a duplicate", duplicate}, {"a shuffle", shuffle},
                         {"a split", split},         {"two groups", join_two_groups},
                         {"a line", line_up},        {"a graph", form_graph}};

static void find_peers(circle_t *circle)
{
    int inter = 0;
    MPI_Group peers;
    MPI_Group world;
    MPI_Comm_test_inter(circle->comm, &inter);
    (inter ? MPI_Comm_remote_group : MPI_Comm_group)(circle->comm, &peers);
    MPI_Comm_group(WORLD, &world);
    for (int i = 0; i < ranks; i++) {
        MPI_Group_translate_ranks(world, 1, &i, peers, &circle->peers[i]);
    }
    MPI_Group_free(&world);
    MPI_Group_free(&peers);
}

static void create(worker_t *worker, int kind)
{
    circle_t *circle = &worker->circles[kind];
    *circle = (circle_t){.name = kinds[kind].name, .roots = ranks};
    ANNOUNCE(worker, "making the communicator of %s", circle->name);
    kinds[kind].create(worker, circle);
    find_peers(circle);
}

void circles_create(worker_t *worker)
{
    for (int kind = 0; kind < CIRCLE_KINDS; kind++) {
        create(worker, kind);
    }
}

void circles_replace_one(worker_t *worker)
{
    const int kind = below(&worker->plan, CIRCLE_KINDS);
    MPI_Comm_free(&worker->circles[kind].comm);
    create(worker, kind);
}

void circles_free(worker_t *worker)
{
    for (int kind = 0; kind < CIRCLE_KINDS; kind++) {
        MPI_Comm_free(&worker->circles[kind].comm);
    }
}

const circle_t *random_circle(worker_t *worker)
{
    return &worker->circles[below(&worker->plan, CIRCLE_KINDS)];
}
