#include "calls.h"

#if MPI_VERSION < 4 && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define INIT(name) MPIX_##name##_init
#else
#define INIT(name) MPI_##name##_init
#endif

enum {
    SENT,
    RECEIVED
};

#define DEFINE(name, blocking, non_blocking, ...)                                                  \
    static void name(call_t *c)                                                                    \
    {                                                                                              \
        if (c->form == CULVERT_FORM_BLOCKING) {                                                    \
            MPI_##blocking(__VA_ARGS__, c->comm);                                                  \
        } else if (c->form == CULVERT_FORM_NON_BLOCKING) {                                         \
            MPI_##non_blocking(__VA_ARGS__, c->comm, &c->request);                                 \
        } else {                                                                                   \
            INIT(blocking)(__VA_ARGS__, c->comm, MPI_INFO_NULL, &c->request);                      \
        }                                                                                          \
    }

static bool has(const call_t *call, unsigned traits)
{
    return call->collective->traits & traits;
}

static bool is_root(const call_t *call)
{
    return call->mpi_root == (call->inter ? MPI_ROOT : call->own);
}

static bool sends_in_place(const call_t *call, int sender)
{
    return call->in_place && !has(call, FROM_ROOT) && (!has(call, TO_ROOT) || sender == call->root);
}

#define SEND (sends_in_place(c, c->own) ? MPI_IN_PLACE : c->send->data)
#define RECEIVE (c->in_place && has(c, FROM_ROOT) && is_root(c) ? MPI_IN_PLACE : c->receive->data)
#define ONE(side) c->counts[side][has(c, FROM_ROOT | TO_ROOT) ? c->root : 0], c->type
#define EACH(side) c->counts[side], c->places[side], c->type
#define TYPED(side, places) c->counts[side], c->places[side], c->types
#define REDUCTION SEND, RECEIVE, c->count, c->type, c->op

DEFINE(allgather, Allgather, Iallgather, SEND, c->count, c->type, RECEIVE, c->count, c->type)
DEFINE(allgatherv, Allgatherv, Iallgatherv, SEND, ONE(SENT), RECEIVE, EACH(RECEIVED))
DEFINE(alltoall, Alltoall, Ialltoall, SEND, c->count, c->type, RECEIVE, c->count, c->type)
DEFINE(alltoallv, Alltoallv, Ialltoallv, SEND, EACH(SENT), RECEIVE, EACH(RECEIVED))
DEFINE(alltoallw, Alltoallw, Ialltoallw, SEND, TYPED(SENT, byte_places), RECEIVE,
       TYPED(RECEIVED, byte_places))
/* With a count of 0, Open MPI does not pass the call on. Its own non-blocking collectives do not
 * survive that on only some ranks. */
DEFINE(bcast, Bcast, Ibcast, c->receive->data,
       c->mpi_root == MPI_PROC_NULL && c->form == CULVERT_FORM_BLOCKING ? 0 : c->count, c->type,
       c->mpi_root)
DEFINE(gather, Gather, Igather, SEND, c->count, c->type, RECEIVE, c->count, c->type, c->mpi_root)
DEFINE(gatherv, Gatherv, Igatherv, SEND, ONE(SENT), RECEIVE, EACH(RECEIVED), c->mpi_root)
DEFINE(scatter, Scatter, Iscatter, SEND, c->count, c->type, RECEIVE, c->count, c->type, c->mpi_root)
DEFINE(scatterv, Scatterv, Iscatterv, SEND, EACH(SENT), RECEIVE, ONE(RECEIVED), c->mpi_root)
DEFINE(allreduce, Allreduce, Iallreduce, REDUCTION)
DEFINE(reduce, Reduce, Ireduce, REDUCTION, c->mpi_root)
DEFINE(reduce_scatter, Reduce_scatter, Ireduce_scatter, SEND, RECEIVE, c->counts[SENT], c->type,
       c->op)
DEFINE(reduce_scatter_block, Reduce_scatter_block, Ireduce_scatter_block, SEND, RECEIVE,
       c->counts[SENT][0], c->type, c->op)
DEFINE(scan, Scan, Iscan, REDUCTION)
DEFINE(exscan, Exscan, Iexscan, REDUCTION)
DEFINE(neighbor_allgather, Neighbor_allgather, Ineighbor_allgather, SEND, c->count, c->type,
       RECEIVE, c->count, c->type)
DEFINE(neighbor_allgatherv, Neighbor_allgatherv, Ineighbor_allgatherv, SEND, ONE(SENT), RECEIVE,
       EACH(RECEIVED))
DEFINE(neighbor_alltoall, Neighbor_alltoall, Ineighbor_alltoall, SEND, c->count, c->type, RECEIVE,
       c->count, c->type)
DEFINE(neighbor_alltoallv, Neighbor_alltoallv, Ineighbor_alltoallv, SEND, EACH(SENT), RECEIVE,
       EACH(RECEIVED))
DEFINE(neighbor_alltoallw, Neighbor_alltoallw, Ineighbor_alltoallw, SEND, TYPED(SENT, wide_places),
       RECEIVE, TYPED(RECEIVED, wide_places))

#define ROW(name, traits)                                                                          \
    {                                                                                              \
#name, name, traits                                                                        \
    }
const collective_t collectives[] = {ROW(allgather, 0),
                                    ROW(allgatherv, UNEVEN),
                                    ROW(alltoall, SENDS_EACH),
                                    ROW(alltoallv, SENDS_EACH | UNEVEN),
                                    ROW(alltoallw, SENDS_EACH | UNEVEN),
                                    ROW(bcast, FROM_ROOT | ONE_BUFFER),
                                    ROW(gather, TO_ROOT),
                                    ROW(gatherv, TO_ROOT | UNEVEN),
                                    ROW(scatter, FROM_ROOT | SENDS_EACH),
                                    ROW(scatterv, FROM_ROOT | SENDS_EACH | UNEVEN),
                                    ROW(allreduce, REDUCES),
                                    ROW(reduce, REDUCES | TO_ROOT),
                                    ROW(reduce_scatter, REDUCES | SENDS_EACH | UNEVEN),
                                    ROW(reduce_scatter_block, REDUCES | SENDS_EACH),
                                    ROW(scan, REDUCES | PREFIX),
                                    ROW(exscan, REDUCES | PREFIX | EXCLUSIVE),
                                    ROW(neighbor_allgather, NEIGHBORS),
                                    ROW(neighbor_allgatherv, NEIGHBORS | UNEVEN),
                                    ROW(neighbor_alltoall, NEIGHBORS | SENDS_EACH),
                                    ROW(neighbor_alltoallv, NEIGHBORS | SENDS_EACH | UNEVEN),
                                    ROW(neighbor_alltoallw, NEIGHBORS | SENDS_EACH | UNEVEN)};
const size_t collective_count = CULVERT_COUNT_OF(collectives);

/* An element is one word, or with gaps, the first and last of three. */
static size_t words_in(bool gaps)
{
    return gaps ? 3 : 1;
}

/* The two words are the map x -> first * x + last, and the operation composes two maps. */
static void compose(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    const uint32_t *a = left;
    for (uint32_t *b = right; b < (uint32_t *)right + 3 * (size_t)*count; a += 3, b += 3) {
        b[2] += a[2] * b[0];
        b[0] = (a[0] | 1) * (b[0] | 1);
    }
}

size_t call_bytes(int count, bool gaps, int peers)
{
    return sizeof(uint32_t) * words_in(gaps) * (count + 1) * culvert_max(peers, 2);
}

bool call_is_possible(const call_t *call)
{
    int inter = 0;
    int topology = 0;
    MPI_Comm_test_inter(call->comm, &inter);
    MPI_Topo_test(call->comm, &topology);
    return has(call, NEIGHBORS) == (topology != MPI_UNDEFINED) && !(inter && has(call, PREFIX)) &&
           !(call->in_place && (inter || has(call, NEIGHBORS | ONE_BUFFER)));
}

/* Between two world ranks. Some are 0, and both directions are equal, as in place they must be. */
static int count_between(const call_t *call, int from, int to)
{
    const int key = from + (has(call, SENDS_EACH) ? to : 0);
    return !has(call, UNEVEN) ? call->count : key % 4 == 1 ? 0 : call->count - key % 3;
}

/* In elements. Uneven blocks lie backwards, with a gap after each. */
static int place_of(const call_t *call, int index, int blocks)
{
    return has(call, UNEVEN) ? (blocks - 1 - index) * (call->count + 1) : index * call->count;
}

static void find_peers(call_t *call)
{
    int inter = 0;
    MPI_Comm_test_inter(call->comm, &inter);
    MPI_Comm_rank(call->comm, &call->own);
    MPI_Comm_size(call->comm, &call->size);
    MPI_Group group;
    MPI_Group world;
    (inter ? MPI_Comm_remote_group : MPI_Comm_group)(call->comm, &group);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(group, &call->peers);
    int peers[MOST_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    CHECK(call->peers <= MOST_RANKS);
    if (has(call, NEIGHBORS)) {
        int topology = 0;
        MPI_Topo_test(call->comm, &topology);
        call->peers = 2;
        peers[0] = (call->own + call->size - 1) % call->size;
        peers[1] = (call->own + 1) % call->size;
        if (topology == MPI_CART) {
            MPI_Cart_shift(call->comm, 0, 1, &peers[0], &peers[1]);
        }
    }
    MPI_Group_translate_ranks(group, call->peers, peers, world, call->world_ranks);
    MPI_Group_free(&world);
    MPI_Group_free(&group);
    call->inter = inter;
    call->mpi_root = !inter || call->world_ranks[0] == 0 ? call->root
                     : call->own == call->root           ? MPI_ROOT
                                                         : MPI_PROC_NULL;
}

/* The shares of a reduce_scatter add up to the same in both of two groups. */
static void share_out(call_t *call)
{
    const int even =
        call->inter ? (int)culvert_divide_up(call->count, MOST_RANKS) * call->peers : call->count;
    for (int i = 0; i < call->size; i++) {
        call->counts[SENT][i] = even;
    }
    if (has(call, UNEVEN) && call->size > 2) {
        call->counts[SENT][call->size - 1] += even + even / 2;
        call->counts[SENT][0] -= even / 2;
        call->counts[SENT][1] = 0;
    }
}

static void describe(call_t *call)
{
    find_peers(call);
    call->type = MPI_UINT32_T;
    call->op = MPI_SUM;
    if (call->gaps) {
        MPI_Type_vector(2, 1, 2, MPI_UINT32_T, &call->type);
        MPI_Type_commit(&call->type);
        MPI_Op_create(compose, false, &call->op);
    }
    for (int i = 0; i < MOST_RANKS; i++) {
        const int peer = i < call->peers && call->world_ranks[i] >= 0 ? call->world_ranks[i] : 0;
        call->counts[SENT][i] = count_between(call, rank, peer);
        call->counts[RECEIVED][i] = count_between(call, peer, rank);
        call->types[i] = call->type;
        for (int side = SENT; side <= RECEIVED; side++) {
            call->places[side][i] = place_of(call, i, call->peers);
            call->byte_places[side][i] =
                call->places[side][i] * (int)(sizeof(uint32_t) * words_in(call->gaps));
            call->wide_places[side][i] = call->byte_places[side][i];
        }
    }
    if (has(call, REDUCES)) {
        share_out(call);
    }
}

static size_t bytes_of(const call_t *call)
{
    return call_bytes(call->count, call->gaps,
                      call->inter            ? ranks
                      : has(call, NEIGHBORS) ? 2
                                             : call->peers);
}

/* What a world rank's buffer holds at the start. The first word of a map is odd. */
static uint32_t *initial(const call_t *call, int world_rank, int side)
{
    uint32_t *words =
        (uint32_t *)pattern(bytes_of(call), (call->seed * MOST_RANKS + world_rank) * 2 + side);
    for (size_t i = 0; call->gaps && i < bytes_of(call) / sizeof *words; i += 3) {
        words[i] |= 1;
    }
    return words;
}

void call_start(call_t *call)
{
    const bool again = call->type != NULL;
    if (!again) {
        describe(call);
    }
    call->seed++;
    for (int side = SENT; side <= RECEIVED; side++) {
        uint32_t *words = initial(call, rank, side);
        buffer_write(side == SENT ? call->send : call->receive, words, bytes_of(call));
        free(words);
    }
    if (!again) {
        call->collective->start(call);
        /* MPI keeps what the call still needs. */
        if (call->gaps) {
            MPI_Type_free(&call->type);
            MPI_Op_free(&call->op);
        }
    }
    if (call->form == CULVERT_FORM_PERSISTENT) {
        MPI_Start(&call->request);
    }
}

static void copy_elements(const call_t *call, uint32_t *target, size_t to, const uint32_t *source,
                          size_t from, int count)
{
    const size_t words = words_in(call->gaps);
    for (size_t i = 0; i < count * words; i++) {
        if (i % words != 1) {
            target[to * words + i] = source[from * words + i];
        }
    }
}

static void expect_block(const call_t *call, uint32_t *expected, int peer)
{
    const bool in_place = sends_in_place(call, peer);
    /* This rank's place among the sender's blocks. */
    const int index = has(call, NEIGHBORS) ? 1 - peer : call->own;
    const int blocks = has(call, NEIGHBORS) ? 2 : call->size;
    const int from = has(call, SENDS_EACH) ? place_of(call, index, blocks)
                     : in_place            ? call->places[RECEIVED][peer]
                                           : 0;
    uint32_t *input = initial(call, call->world_ranks[peer], in_place || has(call, ONE_BUFFER));
    copy_elements(call, expected, has(call, FROM_ROOT) ? 0 : call->places[RECEIVED][peer], input,
                  from, call->counts[RECEIVED][peer]);
    free(input);
}

static void expect_reduction(const call_t *call, uint32_t *expected)
{
    const size_t words = words_in(call->gaps);
    const int inputs = has(call, PREFIX) ? call->own + !has(call, EXCLUSIVE) : call->peers;
    int count = has(call, SENDS_EACH) ? call->counts[SENT][call->own] : call->count;
    size_t first = 0;
    for (int i = 0; has(call, SENDS_EACH) && i < call->own; i++) {
        first += call->counts[SENT][i];
    }
    uint32_t *total = NULL;
    for (int peer = 0; peer < inputs; peer++) {
        uint32_t *next = initial(call, call->world_ranks[peer], sends_in_place(call, peer));
        if (total != NULL && call->gaps) {
            compose(total + first * words, next + first * words, &count, NULL);
        }
        for (size_t i = first; total != NULL && !call->gaps && i < first + count; i++) {
            next[i] += total[i];
        }
        free(total);
        total = next;
    }
    if (total != NULL) {
        copy_elements(call, expected, 0, total, first, count);
        free(total);
    }
}

/* Open MPI's own reduce_scatter may change a host buffer beyond its result. Culvert's may not. */
static void allow_open_mpis_scratch(const call_t *call, uint32_t *expected)
{
    if (call->in_place && has(call, SENDS_EACH) && call->form == CULVERT_FORM_BLOCKING &&
        call->receive->kind <= MEMORY_PINNED) {
        const size_t result =
            call->counts[SENT][call->own] * words_in(call->gaps) * sizeof *expected;
        memcpy((char *)expected + result, call->receive->data + result, bytes_of(call) - result);
    }
}

void call_check(call_t *call)
{
    if (call->form != CULVERT_FORM_BLOCKING) {
        MPI_Wait(&call->request, MPI_STATUS_IGNORE);
    }
    if (call->form == CULVERT_FORM_PERSISTENT) {
        show_completion_to_tsan();
    }
    const size_t bytes = bytes_of(call);
    uint32_t *expected = initial(call, rank, RECEIVED);
    const bool receives =
        has(call, TO_ROOT)
            ? is_root(call)
            : !has(call, FROM_ROOT) || (call->mpi_root >= 0 && !(call->in_place && is_root(call)));
    if (receives && has(call, REDUCES)) {
        expect_reduction(call, expected);
        allow_open_mpis_scratch(call, expected);
    }
    for (int peer = 0; receives && !has(call, REDUCES) && peer < call->peers; peer++) {
        if (call->world_ranks[peer] != MPI_PROC_NULL &&
            (!has(call, FROM_ROOT) || peer == call->root)) {
            expect_block(call, expected, peer);
        }
    }
    buffer_expect(call->receive, expected, bytes);
    free(expected);
    expected = initial(call, rank, SENT);
    buffer_expect(call->send, expected, bytes);
    free(expected);
}

void call_free(call_t *call)
{
    if (call->form == CULVERT_FORM_PERSISTENT) {
        MPI_Request_free(&call->request);
    }
}
