/* Every collective, in every form and on every mix of memory, against the reference in calls.c. */
#include "calls.h"

#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

/* With the settings of +small, this many words pass the eager limit and make several segments. */
#define LARGE 2500
#define SMALL 5

typedef enum {
    ALL_DEVICE,
    ALL_IMPORTED,
    ALL_HOST,
    MIXED,
    MIX_COUNT
} mix_t;

static buffer_t buffer_for(mix_t mix, int side, size_t bytes)
{
    static const memory_kind_t mixed[][2] = {{MEMORY_DEVICE, MEMORY_VMM_FD},
                                             {MEMORY_HOST, MEMORY_HOST},
                                             {MEMORY_HOST, MEMORY_POOL},
                                             {MEMORY_IMPORTED, MEMORY_PINNED},
                                             {MEMORY_SHARED_POOL, MEMORY_MANAGED}};
    static const memory_kind_t alike[] = {MEMORY_DEVICE, MEMORY_IMPORTED, MEMORY_HOST};
    return buffer_create(mix == MIXED ? mixed[(rank + ranks) % CULVERT_COUNT_OF(mixed)][side]
                                      : alike[mix],
                         bytes, 104 + 4 * side * (rank % 3));
}

static void run(call_t call)
{
    for (int round = call.form == CULVERT_FORM_PERSISTENT ? 0 : 1; round < 2; round++) {
        call_start(&call);
        call_check(&call);
    }
    call_free(&call);
}

static void try_all_on(MPI_Comm comm, int roots, mix_t mix)
{
    buffer_t send = buffer_for(mix, 0, call_bytes(LARGE, true, ranks));
    buffer_t receive = buffer_for(mix, 1, call_bytes(LARGE, true, ranks));
    for (size_t variant = 0; variant < collective_count * CULVERT_FORM_COUNT * 2 * 3; variant++) {
        const size_t rest = variant / collective_count;
        const int data = (int)(rest / CULVERT_FORM_COUNT / 2);
        const call_t call = {.collective = &collectives[variant % collective_count],
                             .form = rest % CULVERT_FORM_COUNT,
                             .comm = comm,
                             .root = (int)(rest + mix) % roots,
                             .in_place = rest / CULVERT_FORM_COUNT % 2,
                             .gaps = data == 2,
                             .count = data == 0 ? SMALL : LARGE / data,
                             .seed = 2 * variant,
                             .send = &send,
                             .receive = &receive};
        if (!call_is_possible(&call)) {
            continue;
        }
        SITUATION("%s, form %d, in place %d, data %d, mix %d, root %d", call.collective->name,
                  call.form, call.in_place, data, mix, call.root);
        const unsigned long long staged = counter("coll_culvert_staged_operations");
        run(call);
        if (data == 1 && mix < ALL_HOST && test_arguments[2] == NULL) {
            CHECK_EQUAL(counter("coll_culvert_staged_operations"), staged);
        }
    }
    buffer_free(&receive);
    buffer_free(&send);
}

/* Large contiguous device data must stay on the GPU, unless there is an argument. */
static void try_all(MPI_Comm comm, int roots)
{
    for (mix_t mix = 0; mix < MIX_COUNT; mix++) {
        if (mix != ALL_IMPORTED || ranks > 1) {
            try_all_on(comm, roots, mix);
        }
    }
}

static void within_a_group(void)
{
    try_all(WORLD, ranks);
}

static void between_groups(void)
{
    const bool first = rank < ranks / 2;
    MPI_Comm part;
    MPI_Comm inter;
    MPI_Comm_split(WORLD, first, 0, &part);
    MPI_Intercomm_create(part, 0, WORLD, first ? ranks / 2 : 0, 0, &inter);
    try_all(inter, ranks / 2);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&part);
}

/* The ends of a line have MPI_PROC_NULL for a neighbour, and in a ring of two, both are one rank.
 */
static void among_neighbours(void)
{
    for (int periodic = 0; periodic < 2; periodic++) {
        MPI_Comm line;
        MPI_Cart_create(WORLD, 1, &ranks, &periodic, 0, &line);
        try_all(line, 1);
        MPI_Comm_free(&line);
    }
}

/* Each rank hears twice from the one before it, and once from itself. */
static void on_graphs(void)
{
    const int before = (rank + ranks - 1) % ranks;
    const int next = (rank + 1) % ranks;
    int index[MOST_RANKS];
    int edges[2 * MOST_RANKS];
    for (int i = 0; i < ranks; i++) {
        index[i] = 2 * i + 2;
        edges[2 * i] = (i + 1) % ranks;
        edges[2 * i + 1] = (i + ranks - 1) % ranks;
    }
    MPI_Comm graphs[2];
    MPI_Dist_graph_create_adjacent(WORLD, 3, (const int[]){before, rank, before},
                                   (const int[]){1, 1, 1}, 3, (const int[]){next, next, rank},
                                   (const int[]){1, 1, 1}, MPI_INFO_NULL, 0, &graphs[0]);
    MPI_Graph_create(WORLD, ranks, index, edges, 0, &graphs[1]);
    const int expected[][3] = {{10 * before, 10 * rank + 2, 10 * before + 1},
                               {10 * next + 1, 10 * before, -1}};
    buffer_t send = local_buffer(MEMORY_DEVICE, 12);
    buffer_t receive = local_buffer(MEMORY_DEVICE, 12);
    for (int i = 0; i < 2; i++) {
        buffer_write(&send, (const int[]){10 * rank, 10 * rank + 1, 10 * rank + 2}, 12);
        buffer_write(&receive, (const int[]){-1, -1, -1}, 12);
        MPI_Neighbor_alltoall(send.data, 1, MPI_INT, receive.data, 1, MPI_INT, graphs[i]);
        buffer_expect(&receive, expected[i], 12);
        MPI_Comm_free(&graphs[i]);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

#define OUTSTANDING 16

typedef struct {
    MPI_Comm comms[2];
    buffer_t buffers[OUTSTANDING][2];
    uint64_t seed;
} worker_t;

/* Persistent requests are started, and all are awaited, in another order on each rank. */
static void *keep_many_outstanding(void *argument)
{
    worker_t *worker = argument;
    CHECK(cuda_start(rank));
    for (int round = 0; round < 3; round++) {
        call_t calls[OUTSTANDING];
        for (int i = 0; i < OUTSTANDING; i++) {
            const uint64_t random = next_random(&worker->seed);
            calls[i] = (call_t){.collective = &collectives[(i + round) % 16],
                                .form = random % CULVERT_FORM_COUNT,
                                .comm = worker->comms[(random >> 8) % 2],
                                .root = (int)((random >> 16) % ranks),
                                .count = (random >> 24) % 3 ? LARGE : SMALL,
                                .seed = random >> 32,
                                .send = &worker->buffers[i][0],
                                .receive = &worker->buffers[i][1]};
            call_start(&calls[i]);
        }
        for (int i = 0; i < OUTSTANDING; i++) {
            call_check(&calls[(i + 5 * rank) % OUTSTANDING]);
        }
        for (int pass = 0; pass < 2 * OUTSTANDING; pass++) {
            call_t *call = &calls[(pass + 7 * rank) % OUTSTANDING];
            if (call->form == CULVERT_FORM_PERSISTENT && pass < OUTSTANDING) {
                call_start(call);
            } else if (call->form == CULVERT_FORM_PERSISTENT) {
                call_check(call);
                call_free(call);
            }
        }
    }
    return NULL;
}

static void many_from_several_threads(void)
{
    worker_t workers[2];
    pthread_t threads[2];
    for (int thread = 0; thread < 2; thread++) {
        workers[thread].seed = thread;
        for (int side = 0; side < 2; side++) {
            MPI_Comm_dup(WORLD, &workers[thread].comms[side]);
            for (int i = 0; i < OUTSTANDING; i++) {
                workers[thread].buffers[i][side] =
                    buffer_for((i + thread) % MIX_COUNT, side, call_bytes(LARGE, false, ranks));
            }
        }
    }
    for (int thread = 0; thread < 2; thread++) {
        CHECK_EQUAL(pthread_create(&threads[thread], NULL, keep_many_outstanding, &workers[thread]),
                    0);
    }
    for (int thread = 0; thread < 2; thread++) {
        pthread_join(threads[thread], NULL);
    }
    for (int i = 0; i < 2 * 2 * OUTSTANDING; i++) {
        buffer_free(&workers[i % 2].buffers[i / 4][i / 2 % 2]);
    }
}

static void each_gpu_launches_once(void)
{
    int gpus = 0;
    CUDA(cuDeviceGetCount, &gpus);
    buffer_t send = buffer_for(ALL_DEVICE, 0, call_bytes(LARGE, false, ranks));
    buffer_t receive = buffer_for(ALL_DEVICE, 1, call_bytes(LARGE, false, ranks));
    for (size_t variant = 0; variant < collective_count * CULVERT_FORM_COUNT; variant++) {
        call_t call = {.collective = &collectives[variant / CULVERT_FORM_COUNT],
                       .form = variant % CULVERT_FORM_COUNT,
                       .comm = WORLD,
                       .count = LARGE,
                       .send = &send,
                       .receive = &receive};
        if (call_is_possible(&call)) {
            SITUATION("%s, form %d", call.collective->name, call.form);
            /* A first call may try peer access, with launches of its own. */
            run(call);
            const unsigned long launches = sim_calls("cuLaunchKernel");
            const unsigned long long calls = counter("coll_culvert_executor_calls");
            call_start(&call);
            call_check(&call);
            call_free(&call);
            int all = (int)(sim_calls("cuLaunchKernel") - launches);
            MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_SUM, WORLD);
            CHECK(all >= 1 && all <= gpus);
            CHECK(rank > 0 || counter("coll_culvert_executor_calls") == calls + 1);
        }
    }
    buffer_free(&receive);
    buffer_free(&send);
}

/* The run's limit is less than these buffers add up to. */
static void over_many_small_pages_each_rank_copies_its_own(void)
{
    const collective_t *alltoall = collectives;
    while (strcmp(alltoall->name, "alltoall") != 0) {
        alltoall++;
    }
    for (int small_pages = 0; small_pages < 2; small_pages++) {
        const size_t bytes = MIB - GUARD_BYTES + small_pages;
        buffer_t send = buffer_create(MEMORY_DEVICE, bytes, 0);
        buffer_t receive = buffer_create(MEMORY_DEVICE, bytes, 0);
        const unsigned long long before = counter("pml_culvert_launches");
        run((call_t){.collective = alltoall,
                     .comm = WORLD,
                     .count = LARGE,
                     .send = &send,
                     .receive = &receive});
        CHECK_EQUAL(counter("pml_culvert_launches") - before, rank == 0 || small_pages);
        buffer_free(&receive);
        buffer_free(&send);
    }
}

/* The cache has room for one mapping. */
static void a_persistent_request_keeps_its_mappings(void)
{
    buffer_t send = buffer_for(ALL_DEVICE, 0, call_bytes(LARGE, false, ranks));
    buffer_t receive = buffer_for(ALL_DEVICE, 1, call_bytes(LARGE, false, ranks));
    call_t call = {.collective = collectives,
                   .form = CULVERT_FORM_PERSISTENT,
                   .comm = WORLD,
                   .count = LARGE,
                   .send = &send,
                   .receive = &receive};
    counter("pml_culvert_mappings_opened");
    for (int round = 0; round < 4; round++) {
        call_start(&call);
        call_check(&call);
        CHECK_EQUAL(counter("pml_culvert_mappings_opened"), rank == 0 ? 2 * (ranks - 1) : 0);
    }
    call_free(&call);
    buffer_free(&receive);
    buffer_free(&send);
}

/* The argument is the algorithm that the run's settings choose. */
static void sums_have_the_same_bits_everywhere_and_every_time(void)
{
    char name[64];
    snprintf(name, sizeof name, "coll_culvert_%s_calls", test_arguments[2]);
    counter(name);
    float input[LARGE];
    float first[LARGE];
    uint64_t seed = rank;
    for (int i = 0; i < LARGE; i++) {
        input[i] = (float)(int64_t)next_random(&seed) / (float)(1 + next_random(&seed) % 1000);
    }
    for (int round = 0; round < 2 * ranks; round++) {
        buffer_t own = buffer_create(rank == round    ? MEMORY_IMPORTED
                                     : round % 3 == 2 ? MEMORY_POOL
                                                      : MEMORY_DEVICE,
                                     sizeof input, 104);
        buffer_write(&own, input, sizeof input);
        usleep(1000 * ((rank + round) % ranks));
        MPI_Request request = MPI_REQUEST_NULL;
        if (round % 2) {
            MPI_Iallreduce(MPI_IN_PLACE, own.data, LARGE, MPI_FLOAT, MPI_SUM, WORLD, &request);
        } else {
            MPI_Allreduce(MPI_IN_PLACE, own.data, LARGE, MPI_FLOAT, MPI_SUM, WORLD);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (round == 0) {
            memory_copy(first, own.data, sizeof first, own.kind);
            MPI_Bcast(first, LARGE, MPI_FLOAT, 0, WORLD);
            CHECK_EQUAL(counter(name), 1);
        }
        buffer_expect(&own, first, sizeof first);
        buffer_free(&own);
    }
}

/* Rank 1's buffer ends too soon. Whoever needs its data gets an error, and the next call works. */
static void one_bad_buffer_hangs_nobody(void)
{
    const int count = 256 * KIB;
    buffer_t send = local_buffer(MEMORY_DEVICE, call_bytes(count, false, ranks));
    buffer_t receive = local_buffer(MEMORY_DEVICE, call_bytes(count, false, ranks));
    allocation_t small = allocation_create(MEMORY_DEVICE, 64);
    const void *input = rank == 1 ? small.data : send.data;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Request request;
    CHECK(MPI_Allgather(input, count, MPI_INT, receive.data, count, MPI_INT, WORLD) != MPI_SUCCESS);
    CHECK_EQUAL(MPI_Iallreduce(input, receive.data, count, MPI_INT, MPI_SUM, WORLD, &request),
                MPI_SUCCESS);
    CHECK_EQUAL(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)),
                rank == 1 ? MPI_ERR_BUFFER : MPI_ERR_OTHER);
    const int result = MPI_Scan(input, receive.data, count, MPI_INT, MPI_SUM, WORLD);
    CHECK(rank == 0 || result != MPI_SUCCESS);
    allocation_t half = allocation_create(MEMORY_DEVICE, count * sizeof(int));
    const int whole = MPI_Alltoall(rank == 1 ? half.data : send.data, count, MPI_INT, receive.data,
                                   count, MPI_INT, WORLD);
    CHECK_EQUAL(error_class(whole), rank == 1 ? MPI_ERR_BUFFER : MPI_ERR_OTHER);
    allocation_free(&half);
    CHECK(MPI_Bcast((void *)input, count, MPI_INT, 1, WORLD) != MPI_SUCCESS);
    run((call_t){.collective = collectives,
                 .comm = WORLD,
                 .count = count,
                 .send = &send,
                 .receive = &receive});
    allocation_free(&small);
    buffer_free(&receive);
    buffer_free(&send);
}

/* Its ends and the part beyond 4 GiB are checked. */
static void over_4_gib(void)
{
    const int count = (1 << 29) + 1000;
    const size_t places[] = {0, (size_t)1 << 28, ((size_t)1 << 29) - 1, (size_t)1 << 29,
                             (size_t)count - 1};
    allocation_t data =
        allocation_create(strcmp(test_arguments[2], "pool") == 0 ? MEMORY_POOL : MEMORY_DEVICE,
                          count * sizeof(int64_t));
    int64_t *words = (int64_t *)(void *)data.data;
    for (int reduces = 0; reduces < 2; reduces++) {
        for (size_t i = 0; i < CULVERT_COUNT_OF(places); i++) {
            memory_copy(words + places[i], &(int64_t){(int64_t)places[i] + rank}, sizeof *words,
                        data.kind);
        }
        if (reduces) {
            MPI_Allreduce(MPI_IN_PLACE, words, count, MPI_INT64_T, MPI_SUM, WORLD);
        } else {
            MPI_Bcast(words, count, MPI_INT64_T, 1, WORLD);
        }
        for (size_t i = 0; i < CULVERT_COUNT_OF(places); i++) {
            int64_t word = 0;
            memory_copy(&word, words + places[i], sizeof word, data.kind);
            CHECK_EQUAL(word,
                        reduces ? ranks * places[i] + ranks * (ranks - 1) / 2 : places[i] + 1);
        }
    }
    allocation_free(&data);
}

/* MPI lets a rank with no share stay out of place. */
static void reduce_scatter_in_place_on_some_ranks(void)
{
    int shares[MOST_RANKS] = {0, LARGE};
    int data[LARGE];
    buffer_t buffer = local_buffer(MEMORY_DEVICE, sizeof data);
    for (int i = 0; i < LARGE; i++) {
        data[i] = i;
    }
    buffer_write(&buffer, data, sizeof data);
    MPI_Reduce_scatter(rank == 1 ? MPI_IN_PLACE : buffer.data, rank == 1 ? buffer.data : NULL,
                       shares, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; rank == 1 && i < LARGE; i++) {
        data[i] *= ranks;
    }
    buffer_expect(&buffer, data, sizeof data);
    buffer_free(&buffer);
}

/* Rank 0 has host memory if `mixed`. Only the result's own elements may change. */
static void reduce_scatter_in_place(MPI_Comm comm, const int *shares, bool mixed)
{
    size_t total = 0;
    size_t first = 0;
    for (int other = 0; other < ranks; other++) {
        first += other < rank ? shares[other] : 0;
        total += shares[other];
    }
    int *data = checked_malloc(total * sizeof *data);
    buffer_t buffer =
        local_buffer(mixed && rank == 0 ? MEMORY_HOST : MEMORY_DEVICE, total * sizeof *data);
    for (size_t i = 0; i < total; i++) {
        data[i] = (int)i + rank;
    }
    buffer_write(&buffer, data, buffer.bytes);
    MPI_Reduce_scatter(MPI_IN_PLACE, buffer.data, shares, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < shares[rank]; i++) {
        data[i] = ((int)first + i) * ranks + ranks * (ranks - 1) / 2;
    }
    buffer_expect(&buffer, data, buffer.bytes);
    buffer_free(&buffer);
    free(data);
}

/* Each has a communicator of its own, and nothing may refer to one that has been freed. */
static void reduce_scatter_in_place_with_any_shares(void)
{
    const int sizes[] = {0, 1, LARGE, 30 * LARGE, 70 * LARGE};
    uint64_t state = 1;
    mallopt(M_PERTURB, 0x55);
    for (int round = 0; round < 40; round++) {
        int shares[MOST_RANKS];
        MPI_Comm comm;
        for (int other = 0; other < ranks; other++) {
            shares[other] = sizes[below(&state, CULVERT_COUNT_OF(sizes))] + (other == 1);
        }
        SITUATION("round %d", round);
        MPI_Comm_dup(WORLD, &comm);
        reduce_scatter_in_place(comm, shares, round % 2);
        MPI_Comm_free(&comm);
    }
}

/* test/commands/sites.sh reads the report. */
static void reductions_with_an_own_operation(void)
{
    buffer_t send = buffer_for(ALL_DEVICE, 0, call_bytes(LARGE, true, ranks));
    buffer_t receive = buffer_for(ALL_DEVICE, 1, call_bytes(LARGE, true, ranks));
    for (size_t i = 0; i < collective_count; i++) {
        const call_t call = {.collective = &collectives[i],
                             .comm = WORLD,
                             .gaps = true,
                             .count = LARGE,
                             .send = &send,
                             .receive = &receive};
        if ((call.collective->traits & REDUCES) && call_is_possible(&call)) {
            run(call);
        }
    }
    buffer_free(&receive);
    buffer_free(&send);
}

static void reduce_local(void)
{
    for (memory_kind_t kind = MEMORY_HOST; kind <= MEMORY_DEVICE; kind++) {
        buffer_t in = local_buffer(kind, 12);
        buffer_t out = local_buffer(MEMORY_POOL, 12);
        buffer_write(&in, (const int[]){1, 2, 3}, 12);
        buffer_write(&out, (const int[]){10, 20, 30}, 12);
        path_taken("coll");
        MPI_Reduce_local(in.data, out.data, 3, MPI_INT, MPI_SUM);
        CHECK_PATH("coll", kind == MEMORY_DEVICE ? "local" : "staged");
        buffer_expect(&out, (const int[]){11, 22, 33}, 12);
        buffer_free(&out);
        buffer_free(&in);
    }
}

TEST_MAIN(CASE(within_a_group, 0), CASE(between_groups, 0), CASE(among_neighbours, 0),
          CASE(on_graphs, 0), CASE(many_from_several_threads, THREADS),
          CASE(each_gpu_launches_once, 0), CASE(over_many_small_pages_each_rank_copies_its_own, 0),
          CASE(a_persistent_request_keeps_its_mappings, 0),
          CASE(sums_have_the_same_bits_everywhere_and_every_time, 0),
          CASE(one_bad_buffer_hangs_nobody, 0), CASE(over_4_gib, 0),
          CASE(reduce_scatter_in_place_on_some_ranks, 0),
          CASE(reduce_scatter_in_place_with_any_shares, 0),
          CASE(reductions_with_an_own_operation, 0), CASE(reduce_local, 0))
