/* Derived datatypes on device memory give the bytes that MPI_Pack and MPI_Unpack give on the host.
 */
#include "shapes.h"

static void exchange(const shape_t *from, const shape_t *to, const memory_kind_t kinds[2],
                     int sender, uint64_t seed)
{
    const bool to_self = ranks == 1;
    buffer_t source = local_buffer(kinds[0], from->span);
    buffer_t target = local_buffer(kinds[1], to->span);
    buffer_fill(&source, from->span, seed);
    buffer_fill(&target, to->span, ~seed);
    MPI_Sendrecv(source.data - from->low, from->count, from->type,
                 to_self          ? 0
                 : rank == sender ? 1 - rank
                                  : MPI_PROC_NULL,
                 0, target.data - to->low, to->count, to->type,
                 to_self          ? 0
                 : rank == sender ? MPI_PROC_NULL
                                  : sender,
                 0, WORLD, MPI_STATUS_IGNORE);
    if (to_self || rank != sender) {
        unsigned char *image = expected_image(from, to, seed);
        buffer_expect(&target, image, to->span);
        free(image);
    }
    buffer_free(&target);
    buffer_free(&source);
}

static void random_types_match_mpi_pack(void)
{
    const MPI_Datatype units[] = {MPI_BYTE, MPI_SHORT, MPI_FLOAT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX};
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_DEVICE,     MEMORY_HOST,
                                   MEMORY_POOL,   MEMORY_VMM_CHUNKS, MEMORY_MANAGED};
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        MPI_Datatype unit = units[below(&seed, CULVERT_COUNT_OF(units))];
        const memory_kind_t pair[] = {kinds[below(&seed, 6)], kinds[below(&seed, 6)]};
        shape_t from = shape_of(random_type(&seed, unit, below(&seed, 4)), 1 << below(&seed, 19));
        shape_t to = shape_of(random_type(&seed, unit, below(&seed, 4)), from.bytes);
        SITUATION("seed %d: %d bytes from %s to %s", (int)round, from.bytes,
                  memory_kind_name(pair[0]), memory_kind_name(pair[1]));
        path_taken("pml");
        exchange(&from, &to, pair, (int)(round % 2), round);
        /* Ranks that take turns on a GPU may choose to stage what neither can map. */
        CHECK(pair[0] == MEMORY_HOST || pair[1] == MEMORY_HOST || test_arguments[2] != NULL ||
              (pair[1] != MEMORY_DEVICE && pair[1] != MEMORY_VMM_CHUNKS &&
               strcmp(scratch_path(from.bytes / 2), "staged") == 0) ||
              strcmp(path_taken("pml"), "staged") != 0);
        MPI_Type_free(&to.type);
        MPI_Type_free(&from.type);
    }
}

static void random_host_types_match_mpi_pack(void)
{
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        MPI_Datatype unit = round % 2 ? MPI_BYTE : MPI_DOUBLE;
        shape_t from = shape_of(random_type(&seed, unit, below(&seed, 4)), 1 << below(&seed, 21));
        shape_t to = shape_of(random_type(&seed, unit, below(&seed, 4)), from.bytes);
        SITUATION("seed %d: %d bytes", (int)round, from.bytes);
        exchange(&from, &to, (const memory_kind_t[]){MEMORY_HOST, MEMORY_HOST}, 0, round);
        MPI_Type_free(&to.type);
        MPI_Type_free(&from.type);
    }
}

typedef struct {
    int first;
    int gap;
    int others[2];
    int padding;
} record_t;

/* A type of so many records, less their gaps. */
static MPI_Datatype records(int count)
{
    MPI_Datatype fields;
    MPI_Datatype record;
    MPI_Datatype all;
    MPI_Type_indexed(2, (const int[]){1, 2}, (const int[]){0, 2}, MPI_INT, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(record_t), &record);
    MPI_Type_contiguous(count, record, &all);
    MPI_Type_commit(&all);
    MPI_Type_free(&record);
    MPI_Type_free(&fields);
    return all;
}

/* Listing their blocks would take over 100 GB. The message fills only the first record. */
static void a_billion_records_are_not_listed(void)
{
    MPI_Datatype type = records(1000000000);
    record_t record = {0};
    MPI_Sendrecv((const int[]){1, 2, 3}, 3, MPI_INT, 1 - rank, 0, &record, 1, type, 1 - rank, 0,
                 WORLD, MPI_STATUS_IGNORE);
    CHECK(memcmp(&record, &(record_t){1, 0, {2, 3}, 0}, sizeof record) == 0);
    MPI_Type_free(&type);
}

enum {
    RECORDS_IN_TYPE = 500
};

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static void add_records(void *in, void *in_out, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count * RECORDS_IN_TYPE; i++) {
        ((record_t *)in_out)[i].others[1] += ((record_t *)in)[i].others[1];
    }
}

/* The layout's element is one record, and the reduction's is many. */
static void repeated_records_are_reduced_whole(void)
{
    static record_t data[3 * RECORDS_IN_TYPE];
    MPI_Datatype type = records(RECORDS_IN_TYPE);
    MPI_Op op;
    MPI_Op_create(add_records, false, &op);
    for (int on_device = 0; on_device < 2; on_device++) {
        buffer_t buffer = local_buffer(on_device ? MEMORY_DEVICE : MEMORY_HOST, sizeof data);
        MPI_Request request;
        for (int i = 0; i < 3 * RECORDS_IN_TYPE; i++) {
            data[i] = (record_t){7, rank, {8, i + rank}, rank};
        }
        buffer_write(&buffer, data, sizeof data);
        MPI_Iallreduce(MPI_IN_PLACE, buffer.data, 3, type, op, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 3 * RECORDS_IN_TYPE; i++) {
            data[i].others[1] = i * ranks + ranks * (ranks - 1) / 2;
        }
        buffer_expect(&buffer, data, sizeof data);
        buffer_free(&buffer);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

static void a_strided_halo_is_one_launch(void)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_DEVICE};
    MPI_Datatype column;
    MPI_Datatype face;
    MPI_Type_vector(4096, 1, 258, MPI_DOUBLE, &column);
    MPI_Type_create_subarray(3, (const int[]){66, 66, 66}, (const int[]){64, 64, 1},
                             (const int[]){1, 1, 1}, MPI_ORDER_C, MPI_DOUBLE, &face);
    shape_t from = shape_of(column, 1);
    shape_t to = shape_of(face, 1);
    buffer_t own = local_buffer(kinds[rank], rank == 0 ? from.span : to.span);
    unsigned long launches = 0;
    for (int round = 0; round < 3; round++) {
        buffer_fill(&own, own.bytes, rank == 0 ? 1 : ~UINT64_C(1));
        path_taken("pml");
        launches = -sim_calls("cuLaunchKernel") - sim_calls("cuMemcpyAsync");
        if (rank == 0) {
            MPI_Send(own.data - from.low, 1, from.type, 1, 0, WORLD);
        } else {
            MPI_Recv(own.data - to.low, 1, to.type, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        launches += sim_calls("cuLaunchKernel") + sim_calls("cuMemcpyAsync");
    }
    CHECK_PATH("pml", rank == 1 ? "ipc" : "none");
    MPI_Allreduce(MPI_IN_PLACE, &launches, 1, MPI_UNSIGNED_LONG, MPI_SUM, WORLD);
    CHECK_EQUAL(launches, 1);
    if (rank == 1) {
        unsigned char *image = expected_image(&from, &to, 1);
        buffer_expect(&own, image, to.span);
        free(image);
    }
    buffer_free(&own);
    MPI_Type_free(&to.type);
    MPI_Type_free(&from.type);
}

/* From MPI_BOTTOM, a type may join variables in several allocations, and on the host too. */
static void blocks_in_different_memories(void)
{
    const memory_kind_t mixes[][3] = {{MEMORY_DEVICE, MEMORY_POOL, MEMORY_DEVICE},
                                      {MEMORY_HOST, MEMORY_DEVICE, MEMORY_HOST},
                                      {MEMORY_VMM, MEMORY_HOST, MEMORY_DEVICE}};
    for (int round = 0; round < 18; round++) {
        const int bytes = round % 2 ? 100 : 50000;
        buffer_t parts[3];
        MPI_Aint addresses[3];
        MPI_Datatype type;
        SITUATION("round %d", round);
        for (int i = 0; i < 3; i++) {
            parts[i] = local_buffer(mixes[rank == 0 ? round / 2 % 3 : round / 6][i], bytes);
            buffer_fill(&parts[i], bytes, 3 * rank + i);
            MPI_Get_address(parts[i].data, &addresses[i]);
        }
        MPI_Type_create_hindexed_block(3, bytes, addresses, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        if (rank == 0) {
            MPI_Send(MPI_BOTTOM, 1, type, 1, 0, WORLD);
        } else {
            MPI_Recv(MPI_BOTTOM, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        for (int i = 0; i < 3; i++) {
            buffer_check(&parts[i], bytes, i);
            buffer_free(&parts[i]);
        }
        MPI_Type_free(&type);
    }
}

TEST_MAIN(CASE(random_types_match_mpi_pack, 0), CASE(a_strided_halo_is_one_launch, 0),
          CASE(blocks_in_different_memories, 0), CASE(random_host_types_match_mpi_pack, NO_GPU),
          CASE(a_billion_records_are_not_listed, NO_GPU),
          CASE(repeated_records_are_reduced_whole, 0))
