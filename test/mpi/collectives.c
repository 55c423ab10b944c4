/* Every collective, in every form, gives on device memory the bytes that it gives on the host. */
#include "harness.h"

#include <mpi-ext.h>

#define MOST_RANKS 16
#define BUFFER_BYTES (64 * KIB)

typedef enum {
    BLOCKING,
    NON_BLOCKING,
    PERSISTENT,
    FORM_COUNT
} form_t;

typedef struct {
    form_t form;
    MPI_Comm comm;
    bool inter;
    int root;
    bool in_place;
    const void *send;
    void *receive;
    int count;
    MPI_Datatype type; /* with gaps */
    int counts[MOST_RANKS];
    int places[MOST_RANKS];
    int even_counts[MOST_RANKS];
    int byte_places[MOST_RANKS];
    MPI_Aint wide_places[MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
    int own_count;
    MPI_Request request;
} call_t;

#define DEFINE(name, blocking, non_blocking, ...)                                                  \
    static void name(call_t *c)                                                                    \
    {                                                                                              \
        if (c->form == BLOCKING) {                                                                 \
            MPI_##blocking(__VA_ARGS__, c->comm);                                                  \
        } else if (c->form == NON_BLOCKING) {                                                      \
            MPI_##non_blocking(__VA_ARGS__, c->comm, &c->request);                                 \
        } else {                                                                                   \
            MPIX_##blocking##_init(__VA_ARGS__, c->comm, MPI_INFO_NULL, &c->request);              \
        }                                                                                          \
    }

static bool is_root(const call_t *c)
{
    int own = 0;
    MPI_Comm_rank(c->comm, &own);
    return own == c->root;
}

#define SEND (c->in_place ? MPI_IN_PLACE : c->send)
#define ROOT_SEND (c->in_place && is_root(c) ? MPI_IN_PLACE : c->send)
#define ROOT_RECEIVE (c->in_place && is_root(c) ? MPI_IN_PLACE : c->receive)
#define PLAIN c->count, c->type
#define REDUCTION c->receive, c->count, MPI_INT, MPI_BXOR

DEFINE(allgather, Allgather, Iallgather, SEND, PLAIN, c->receive, PLAIN)
DEFINE(allgatherv, Allgatherv, Iallgatherv, SEND, c->own_count, c->type, c->receive, c->counts,
       c->places, c->type)
DEFINE(allreduce, Allreduce, Iallreduce, SEND, REDUCTION)
DEFINE(alltoall, Alltoall, Ialltoall, SEND, PLAIN, c->receive, PLAIN)
DEFINE(alltoallv, Alltoallv, Ialltoallv, SEND, c->even_counts, c->places, c->type, c->receive,
       c->even_counts, c->places, c->type)
DEFINE(alltoallw, Alltoallw, Ialltoallw, SEND, c->even_counts, c->byte_places, c->types, c->receive,
       c->even_counts, c->byte_places, c->types)
DEFINE(bcast, Bcast, Ibcast, c->receive, PLAIN, c->root)
DEFINE(gather, Gather, Igather, ROOT_SEND, PLAIN, c->receive, PLAIN, c->root)
DEFINE(gatherv, Gatherv, Igatherv, ROOT_SEND, c->own_count, c->type, c->receive, c->counts,
       c->places, c->type, c->root)
DEFINE(reduce, Reduce, Ireduce, ROOT_SEND, REDUCTION, c->root)
DEFINE(scatter, Scatter, Iscatter, c->send, PLAIN, ROOT_RECEIVE, PLAIN, c->root)
DEFINE(scatterv, Scatterv, Iscatterv, c->send, c->counts, c->places, c->type, ROOT_RECEIVE,
       c->own_count, c->type, c->root)
DEFINE(reduce_scatter, Reduce_scatter, Ireduce_scatter, SEND, c->receive, c->counts, MPI_INT,
       MPI_BXOR)
DEFINE(reduce_scatter_block, Reduce_scatter_block, Ireduce_scatter_block, SEND, REDUCTION)
DEFINE(scan, Scan, Iscan, SEND, REDUCTION)
DEFINE(exscan, Exscan, Iexscan, SEND, REDUCTION)
DEFINE(neighbor_allgather, Neighbor_allgather, Ineighbor_allgather, c->send, PLAIN, c->receive,
       PLAIN)
DEFINE(neighbor_allgatherv, Neighbor_allgatherv, Ineighbor_allgatherv, c->send, PLAIN, c->receive,
       c->even_counts, c->places, c->type)
DEFINE(neighbor_alltoall, Neighbor_alltoall, Ineighbor_alltoall, c->send, PLAIN, c->receive, PLAIN)
DEFINE(neighbor_alltoallv, Neighbor_alltoallv, Ineighbor_alltoallv, c->send, c->even_counts,
       c->places, c->type, c->receive, c->even_counts, c->places, c->type)
DEFINE(neighbor_alltoallw, Neighbor_alltoallw, Ineighbor_alltoallw, c->send, c->even_counts,
       c->wide_places, c->types, c->receive, c->even_counts, c->wide_places, c->types)

#define ROW(name)                                                                                  \
    {                                                                                              \
#name, name                                                                                \
    }
static const struct {
    const char *name;
    void (*start)(call_t *call);
} collectives[] = {ROW(allgather),
                   ROW(allgatherv),
                   ROW(allreduce),
                   ROW(alltoall),
                   ROW(alltoallv),
                   ROW(alltoallw),
                   ROW(bcast),
                   ROW(gather),
                   ROW(gatherv),
                   ROW(reduce),
                   ROW(scatter),
                   ROW(scatterv),
                   ROW(reduce_scatter),
                   ROW(reduce_scatter_block),
                   ROW(scan),
                   ROW(exscan),
                   ROW(neighbor_allgather),
                   ROW(neighbor_allgatherv),
                   ROW(neighbor_alltoall),
                   ROW(neighbor_alltoallv),
                   ROW(neighbor_alltoallw)};
/* The first 14 work between groups too, and the last 5 need a topology. */
#define INTER_COLLECTIVES 14
#define PLAIN_COLLECTIVES 16

static call_t describe(MPI_Comm comm, int root, int count)
{
    call_t call = {.comm = comm, .root = root, .count = count};
    int own = 0;
    MPI_Comm_rank(comm, &own);
    MPI_Type_vector(2, 1, 2, MPI_INT, &call.type);
    MPI_Type_commit(&call.type);
    for (int i = 0; i < MOST_RANKS; i++) {
        call.counts[i] = i == 1 ? 0 : count - i;
        call.even_counts[i] = count;
        call.places[i] = (MOST_RANKS - 1 - i) * (count + 1);
        call.byte_places[i] = call.places[i] * 3 * (int)sizeof(int);
        call.wide_places[i] = call.byte_places[i];
        call.types[i] = call.type;
    }
    call.own_count = call.counts[own];
    return call;
}

static void run(call_t call, size_t which, const buffer_t *send, const buffer_t *receive)
{
    call.send = send->data;
    call.receive = receive->data;
    /* A persistent request runs twice, and must read its input at each start. */
    for (int round = call.form == PERSISTENT ? 0 : 1; round < 2; round++) {
        buffer_fill(send, BUFFER_BYTES, rank * 4 + round);
        buffer_fill(receive, BUFFER_BYTES, rank * 4 + 2 + round);
        if (call.form != PERSISTENT || round == 0) {
            collectives[which].start(&call);
        }
        if (call.form == PERSISTENT) {
            MPI_Start(&call.request);
        }
        if (call.form != BLOCKING) {
            MPI_Wait(&call.request, MPI_STATUS_IGNORE);
        }
    }
    if (call.form == PERSISTENT) {
        MPI_Request_free(&call.request);
    }
}

static void compare(call_t call, size_t first, size_t end)
{
    static const memory_kind_t mixes[][2] = {{MEMORY_DEVICE, MEMORY_DEVICE},
                                             {MEMORY_HOST, MEMORY_POOL},
                                             {MEMORY_VMM, MEMORY_HOST},
                                             {MEMORY_HOST, MEMORY_HOST}};
    buffer_t host[] = {local_buffer(MEMORY_HOST, BUFFER_BYTES),
                       local_buffer(MEMORY_HOST, BUFFER_BYTES)};
    const bool can_be_in_place = !call.inter && first < PLAIN_COLLECTIVES;
    for (int mixed = 0; mixed < 2; mixed++) {
        const memory_kind_t *kinds = mixes[mixed * (1 + rank % 3)];
        buffer_t send = local_buffer(kinds[0], BUFFER_BYTES);
        buffer_t receive = local_buffer(kinds[1], BUFFER_BYTES);
        for (size_t variant = 0; variant < (end - first) * FORM_COUNT * (1 + can_be_in_place);
             variant++) {
            const size_t which = first + variant % (end - first);
            call.form = variant / (end - first) % FORM_COUNT;
            call.in_place = variant / (end - first) / FORM_COUNT;
            SITUATION("%s, form %d, in place %d, mixed %d", collectives[which].name, call.form,
                      call.in_place, mixed);
            run(call, which, &host[0], &host[1]);
            run(call, which, &send, &receive);
            buffer_expect(&send, host[0].data, BUFFER_BYTES);
            buffer_expect(&receive, host[1].data, BUFFER_BYTES);
        }
        buffer_free(&receive);
        buffer_free(&send);
    }
    buffer_free(&host[1]);
    buffer_free(&host[0]);
    MPI_Type_free(&call.type);
}

static void within_a_group(void)
{
    compare(describe(WORLD, ranks - 1, 300), 0, PLAIN_COLLECTIVES);
}

/* The two groups have the same size, which reduce_scatter needs. */
static void between_groups(void)
{
    MPI_Comm half;
    MPI_Comm inter;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
    call_t call = describe(inter, rank % 2 ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, 300);
    call.inter = true;
    compare(call, 0, INTER_COLLECTIVES);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

/* A line, so that the ranks at its ends have a neighbour that is MPI_PROC_NULL. */
static void among_neighbours(void)
{
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &ranks, (const int[]){0}, 0, &line);
    compare(describe(line, 0, 300), PLAIN_COLLECTIVES, CULVERT_COUNT_OF(collectives));
    MPI_Comm_free(&line);
}

static void reduce_local(void)
{
    buffer_t in = local_buffer(MEMORY_DEVICE, 12);
    buffer_t out = local_buffer(MEMORY_POOL, 12);
    buffer_write(&in, (const int[]){1, 2, 3}, 12);
    buffer_write(&out, (const int[]){10, 20, 30}, 12);
    MPI_Reduce_local(in.data, out.data, 3, MPI_INT, MPI_SUM);
    buffer_expect(&out, (const int[]){11, 22, 33}, 12);
    buffer_free(&out);
    buffer_free(&in);
}

TEST_MAIN(CASE(within_a_group, 0), CASE(between_groups, 0), CASE(among_neighbours, 0),
          CASE(reduce_local, 0))
