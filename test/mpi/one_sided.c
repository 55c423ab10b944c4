/* The data that one-sided calls move, and the paths that it takes. */
#include "exposure.h"
#include "shapes.h"

#define LARGE 9001 /* ints */

static bool has_argument(const char *word)
{
    for (char **argument = test_arguments + 2; *argument != NULL; argument++) {
        if (strcmp(*argument, word) == 0) {
            return true;
        }
    }
    return false;
}

static memory_kind_t usable(int number)
{
    const memory_kind_t kind = number % MEMORY_KIND_COUNT;
    const bool is_lent = kind == MEMORY_IMPORTED || kind == MEMORY_VMM_IMPORTED;
    const bool cannot_borrow = ranks == 1 || (kind == MEMORY_VMM_IMPORTED && has_argument("apart"));
    return memory_kind_works(kind) && !(is_lent && cannot_borrow) ? kind : MEMORY_DEVICE;
}

/* A request form is allowed under a lock only. */
#define EITHER_FORM(plain, with_request, ...)                                                      \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        epoch_open(exposure, style);                                                               \
        SUCCEEDS(style == STYLE_LOCK_ALL ? with_request(__VA_ARGS__, exposure->window, &request)   \
                                         : plain(__VA_ARGS__, exposure->window));                  \
        SUCCEEDS(MPI_Wait(&request, MPI_STATUS_IGNORE));                                           \
        epoch_close(exposure, style);                                                              \
    } while (0)

static void every_call(const exposure_t *exposure, const buffer_t *operand, const buffer_t *result,
                       int count, style_t style)
{
#define INTS count, MPI_INT
#define TARGET next_rank(), exposure->starts[next_rank()], INTS
    /* Open MPI 4.0's osc/pt2pt crashes without a type. */
    MPI_Datatype no_type = has_argument("host") ? MPI_INT : MPI_DATATYPE_NULL;
    buffer_fill_ints(&exposure->buffer, count, -1, 0);
    buffer_fill_ints(operand, count, 100 * rank, 1);
    EITHER_FORM(MPI_Put, MPI_Rput, operand->data, INTS, TARGET);
    buffer_check_ints(&exposure->buffer, count, 100 * previous_rank(), 1);

    EITHER_FORM(MPI_Accumulate, MPI_Raccumulate, operand->data, INTS, TARGET, MPI_SUM);
    buffer_fill_ints(result, count, -2, 0);
    EITHER_FORM(MPI_Get_accumulate, MPI_Rget_accumulate, operand->data, INTS, result->data, INTS,
                TARGET, MPI_SUM);
    buffer_check_ints(result, count, 200 * rank, 2);

    EITHER_FORM(MPI_Get, MPI_Rget, result->data, INTS, TARGET);
    buffer_check_ints(result, count, 300 * rank, 3);

    buffer_fill_ints(result, count, -3, 0);
    EITHER_FORM(MPI_Get_accumulate, MPI_Rget_accumulate, operand->data, INTS, result->data, INTS,
                TARGET, MPI_REPLACE);
    buffer_check_ints(result, count, 300 * rank, 3);
    EITHER_FORM(MPI_Get_accumulate, MPI_Rget_accumulate, NULL, 0, no_type, result->data, INTS,
                TARGET, MPI_NO_OP);
    buffer_check_ints(result, count, 100 * rank, 1);
    buffer_check_ints(&exposure->buffer, count, 100 * previous_rank(), 1);
    buffer_check_ints(operand, count, 100 * rank, 1);
}

static void single_elements(const exposure_t *exposure, const buffer_t *operand,
                            const buffer_t *result, style_t style)
{
    const MPI_Aint start = exposure->starts[next_rank()];
    const int *values = (const int *)operand->data;
    int *results = (int *)result->data;
    buffer_write(&exposure->buffer, (int[]){5, 7, 8}, 3 * sizeof(int));
    buffer_write(operand, (int[]){30, 7}, 2 * sizeof(int));
    buffer_fill_ints(result, 3, 0, 0);
    epoch_open(exposure, style);
    SUCCEEDS(
        MPI_Fetch_and_op(values, results, MPI_INT, next_rank(), start, MPI_PROD, exposure->window));
    for (int i = 1; i < 3; i++) {
        SUCCEEDS(MPI_Compare_and_swap(values, values + 1, results + i, MPI_INT, next_rank(),
                                      start + i * sizeof(int), exposure->window));
    }
    epoch_close(exposure, style);
    buffer_expect(result, (int[]){5, 7, 8}, 3 * sizeof(int));
    buffer_expect(&exposure->buffer, (int[]){150, 30, 8}, 3 * sizeof(int));
}

/* With "mixed", each rank's window is of another kind. With "host", all are in host memory. With
 * "apart", the ranks are on several nodes. */
static void every_kind_of_memory(void)
{
    const int origins = has_argument("brief") ? 2 : 4;
    for (int kind = 0, turn = 0; kind < MEMORY_KIND_COUNT; kind++) {
        const memory_kind_t own = has_argument("host")
                                      ? MEMORY_HOST
                                      : usable(kind + (has_argument("mixed") ? 2 * rank : 0));
        exposure_t exposure = exposure_create(own, LARGE * sizeof(int), has_argument("dynamic"));
        for (int i = 0; i < origins; i++, turn++) {
            buffer_t operand = buffer_create(i == 0 ? MEMORY_DEVICE : usable(kind + 5 * i),
                                             LARGE * sizeof(int), 4);
            buffer_t result = buffer_create(i == 0 ? MEMORY_DEVICE : usable(kind + 7 * i),
                                            LARGE * sizeof(int), 8);
            const style_t style = turn % STYLE_COUNT;
            SITUATION("a %s window, a %s operand, a %s result, style %d", memory_kind_name(own),
                      memory_kind_name(operand.kind), memory_kind_name(result.kind), style);
            every_call(&exposure, &operand, &result, 5, style);
            every_call(&exposure, &operand, &result, LARGE, style);
            single_elements(&exposure, &operand, &result, style);
            buffer_free(&operand);
            buffer_free(&result);
        }
        exposure_free(&exposure);
    }
}

/* Packs the ints of a shape from the image of its span, or unpacks them into that. */
static void convert(const shape_t *shape, unsigned char *image, int *values, bool packs)
{
    if (packs) {
        MPI_Pack(image - shape->low, shape->count, shape->type, values, shape->bytes, &(int){0},
                 WORLD);
    } else {
        MPI_Unpack(values, shape->bytes, &(int){0}, image - shape->low, shape->count, shape->type,
                   WORLD);
    }
}

/* So many runs that they do not fit a command. */
static MPI_Datatype irregular_type(uint64_t *seed)
{
    int lengths[600];
    int places[600];
    MPI_Datatype type;
    for (int i = 0, next = 0; i < 600; i++) {
        places[i] = next;
        lengths[i] = 1 + i % 2;
        next += lengths[i] + 1 + below(seed, 3);
    }
    MPI_Type_indexed(600, lengths, places, MPI_INT, &type);
    return type;
}

static void one_pair_of_types(shape_t own, shape_t far, uint64_t seed, int turn)
{
    exposure_t exposure =
        exposure_create(has_argument("host") ? MEMORY_HOST : usable(MEMORY_DEVICE + turn % 3),
                        far.span, turn % 4 == 3 && !has_argument("host"));
    buffer_t origin = buffer_create(
        turn % 5 == 4 && !has_argument("host") ? MEMORY_HOST : MEMORY_DEVICE, own.span, 4);
    buffer_t result = buffer_create(MEMORY_DEVICE, own.span, 4);
    unsigned char *own_image = pattern(own.span, seed);
    unsigned char *far_image = pattern(far.span, ~seed);
    int *operand = checked_malloc(own.bytes);
    int *old = checked_malloc(own.bytes);
    const MPI_Aint start = exposure.starts[next_rank()] - far.low;
#define OWN own.count, own.type
#define FAR next_rank(), start, far.count, far.type
    convert(&own, own_image, operand, true);
    convert(&far, far_image, old, true);
    buffer_write(&origin, own_image, own.span);
    buffer_write(&result, own_image, own.span);
    buffer_write(&exposure.buffer, far_image, far.span);

    epoch_open(&exposure, STYLE_FENCE);
    SUCCEEDS(MPI_Get_accumulate(origin.data - own.low, OWN, result.data - own.low, OWN, FAR,
                                MPI_BXOR, exposure.window));
    epoch_close(&exposure, STYLE_FENCE);
    convert(&own, own_image, old, false);
    buffer_expect(&result, own_image, own.span);
    MPI_Reduce_local(operand, old, own.bytes / (int)sizeof(int), MPI_INT, MPI_BXOR);
    convert(&far, far_image, old, false);
    buffer_expect(&exposure.buffer, far_image, far.span);

    epoch_open(&exposure, STYLE_LOCK);
    SUCCEEDS(MPI_Get(result.data - own.low, OWN, FAR, exposure.window));
    SUCCEEDS(MPI_Win_flush_local(next_rank(), exposure.window));
    convert(&own, own_image, old, false);
    buffer_expect(&result, own_image, own.span);
    SUCCEEDS(MPI_Put(origin.data - own.low, OWN, FAR, exposure.window));
    convert(&far, far_image, operand, false);
    MPI_Type_free(&own.type);
    if (far.type != MPI_INT) {
        MPI_Type_free(&far.type);
    }
    epoch_close(&exposure, STYLE_LOCK);
    buffer_expect(&exposure.buffer, far_image, far.span);

    free(old), free(operand), free(far_image), free(own_image);
    buffer_free(&result);
    buffer_free(&origin);
    exposure_free(&exposure);
}

/* A target's displacement cannot be negative, so it cannot make up for a type that starts later. */
static MPI_Datatype from_origin_or_below(MPI_Datatype type)
{
    MPI_Aint low = 0;
    MPI_Datatype shifted;
    MPI_Type_get_true_extent(type, &low, &(MPI_Aint){0});
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){low > 0 ? -low : 0}, type, &shifted);
    MPI_Type_free(&type);
    return shifted;
}

/* Each side has as many elements as one of the other's has ints. */
static void random_types_on_both_sides(void)
{
    for (int turn = 0; turn < 40; turn++) {
        uint64_t seed = (uint64_t)turn;
        MPI_Datatype types[] = {random_type(&seed, MPI_INT, turn % 3),
                                turn % 9 == 8 ? irregular_type(&seed)
                                              : random_type(&seed, MPI_INT, 1 + turn % 2)};
        int sizes[2];
        types[1] = from_origin_or_below(types[1]);
        /* Open MPI 4.1's own MPI_Get_accumulate gives wrong data for derived types. */
        if (has_argument("host")) {
            MPI_Type_free(&types[1]);
            types[1] = MPI_INT;
        }
        MPI_Type_size(types[0], &sizes[0]);
        MPI_Type_size(types[1], &sizes[1]);
        int bytes = sizes[0] * (sizes[1] / (int)sizeof(int));
        bytes *= turn % 2 == 0 ? 1 : 1 + 30000 / bytes;
        SITUATION("the types of turn %d, with %d bytes", turn, bytes);
        one_pair_of_types(shape_of(types[0], bytes), shape_of(types[1], bytes), seed, turn);
    }
}

/* Small whole numbers, in the elements of a type whose value comes first. */
static unsigned char *elements(MPI_Datatype type, size_t extent, int count, uint64_t seed)
{
    unsigned char *data = tool_allocate(extent * count);
    for (unsigned char *element = data; element < data + extent * count; element += extent) {
        const int value = below(&seed, 4);
        if (type == MPI_DOUBLE || type == MPI_DOUBLE_INT || type == MPI_C_DOUBLE_COMPLEX) {
            *(double *)element = value;
        } else if (type == MPI_FLOAT) {
            *(float *)element = (float)value;
        } else {
            element[0] = (unsigned char)value;
        }
        if (type == MPI_DOUBLE_INT || type == MPI_2INT || type == MPI_SHORT_INT) {
            *(int *)(element + extent / 2) = below(&seed, 9);
        }
    }
    return data;
}

static void every_operation(void)
{
    const struct {
        MPI_Op op;
        MPI_Datatype type;
    } pairs[] = {
        {MPI_SUM, MPI_DOUBLE},        {MPI_SUM, MPI_C_DOUBLE_COMPLEX}, {MPI_PROD, MPI_FLOAT},
        {MPI_MIN, MPI_SHORT},         {MPI_MAX, MPI_UNSIGNED_LONG},    {MPI_LAND, MPI_INT},
        {MPI_LOR, MPI_LONG_LONG},     {MPI_LXOR, MPI_UINT8_T},         {MPI_BAND, MPI_BYTE},
        {MPI_BOR, MPI_AINT},          {MPI_BXOR, MPI_UNSIGNED},        {MPI_MINLOC, MPI_2INT},
        {MPI_MAXLOC, MPI_DOUBLE_INT}, {MPI_MINLOC, MPI_SHORT_INT},     {MPI_SUM, MPI_INTEGER}};
    exposure_t exposure = exposure_create(MEMORY_DEVICE, 16 * LARGE, false);
    buffer_t operand = buffer_create(MEMORY_DEVICE, 16 * LARGE, 16);
    for (size_t i = 0; i < 2 * CULVERT_COUNT_OF(pairs); i++) {
        MPI_Datatype type = pairs[i / 2].type;
        const int count = i % 2 == 0 ? 50 : LARGE;
        MPI_Aint extent = 0;
        MPI_Type_get_extent(type, &(MPI_Aint){0}, &extent);
        unsigned char *left = elements(type, extent, count, i);
        unsigned char *right = elements(type, extent, count, ~i);
        SITUATION("pair %zu, %d elements", i / 2, count);
        buffer_write(&operand, left, extent * count);
        buffer_write(&exposure.buffer, right, extent * count);
        epoch_open(&exposure, STYLE_FENCE);
        SUCCEEDS(MPI_Accumulate(operand.data, count, type, next_rank(), 0, count, type,
                                pairs[i / 2].op, exposure.window));
        epoch_close(&exposure, STYLE_FENCE);
        MPI_Reduce_local(left, right, count, type, pairs[i / 2].op);
        buffer_expect(&exposure.buffer, right, extent * count);
        free(left), free(right);
    }
    buffer_free(&operand);
    exposure_free(&exposure);
}

static void check_paths_into(memory_kind_t kind, memory_kind_t origin_kind, const char *small,
                             const char *large, const char *reduced)
{
    exposure_t exposure = exposure_create(kind, LARGE * sizeof(int), false);
    buffer_t origin = buffer_create(origin_kind, LARGE * sizeof(int), 0);
    const char *const expected[] = {small, large, large, reduced};
    buffer_fill_ints(&origin, LARGE, 0, 1);
    buffer_fill_ints(&exposure.buffer, LARGE, -1, 0);
    epoch_open(&exposure, STYLE_LOCK);
    path_taken("osc");
    for (int call = 0; call < 4; call++) {
        const int count = call == 0 ? 2 : LARGE;
        SITUATION("call %d, from %s to %s", call, memory_kind_name(origin_kind),
                  memory_kind_name(kind));
        SUCCEEDS(call < 2    ? MPI_Put(origin.data, INTS, next_rank(), 0, INTS, exposure.window)
                 : call == 2 ? MPI_Get(origin.data, INTS, next_rank(), 0, INTS, exposure.window)
                             : MPI_Accumulate(origin.data, INTS, next_rank(), 0, INTS, MPI_SUM,
                                              exposure.window));
        SUCCEEDS(MPI_Win_flush(next_rank(), exposure.window));
        CHECK_PATH("osc", expected[call]);
    }
    epoch_close(&exposure, STYLE_LOCK);
    buffer_check_ints(&exposure.buffer, LARGE, 0, 2);
    buffer_free(&origin);
    exposure_free(&exposure);
}

/* The arguments are the paths of a small put, a large put or get, and a large accumulate. */
static void device_memory_takes_the_paths(void)
{
    check_paths_into(MEMORY_DEVICE, MEMORY_DEVICE, test_arguments[2], test_arguments[3],
                     test_arguments[4]);
}

static void each_kind_takes_its_path(void)
{
    check_paths_into(MEMORY_DEVICE, MEMORY_DEVICE, "ipc", "ipc", "ipc");
    check_paths_into(MEMORY_VMM_CHUNKS, MEMORY_DEVICE, "ipc", "ipc", "ipc");
    check_paths_into(MEMORY_DEVICE, MEMORY_IMPORTED, "ipc", "ipc", "ipc");
    check_paths_into(MEMORY_IMPORTED, MEMORY_DEVICE, "ipc", "ipc", "ipc");
    check_paths_into(MEMORY_VMM_IMPORTED, MEMORY_DEVICE, "eager", "ipc", "ipc");
    check_paths_into(MEMORY_POOL, MEMORY_POOL, "eager", "ipc_bounce", "ipc");
    check_paths_into(MEMORY_HOST, MEMORY_DEVICE, "staged", "staged", "staged");
    check_paths_into(MEMORY_HOST, MEMORY_HOST, "none", "none", "none");
}

static void small_puts_share_a_launch(void)
{
    const int count = 60;
    exposure_t exposure = exposure_create(MEMORY_DEVICE, count * sizeof(int), false);
    buffer_t origin = buffer_create(MEMORY_DEVICE, count * sizeof(int), 0);
    for (int turn = 0; turn < 2; turn++) {
        buffer_fill_ints(&origin, count, turn, 1);
        buffer_fill_ints(&exposure.buffer, count, -1, 0);
        epoch_open(&exposure, STYLE_FENCE);
        const unsigned long long before = counter("pml_culvert_launches");
        for (int i = 0; i < count; i++) {
            SUCCEEDS(MPI_Put(origin.data + i * sizeof(int), 1, MPI_INT, next_rank(),
                             i * sizeof(int), 1, MPI_INT, exposure.window));
        }
        epoch_close(&exposure, STYLE_FENCE);
        CHECK(turn == 0 || counter("pml_culvert_launches") - before == 1);
        buffer_check_ints(&exposure.buffer, count, turn, 1);
    }
    buffer_free(&origin);
    exposure_free(&exposure);
    await_mappings(0);
}

/* The same address is another allocation each time, and a put spans two regions. */
static void regions_come_and_go(void)
{
    exposure_t exposure = exposure_create(MEMORY_HOST, 8, true);
    buffer_t origin = buffer_create(MEMORY_DEVICE, LARGE * sizeof(int), 0);
    const int count = LARGE;
    for (int turn = 0; turn < 6; turn++) {
        buffer_t region =
            buffer_create(turn % 3 == 2 ? MEMORY_POOL : MEMORY_DEVICE, LARGE * sizeof(int), 0);
        MPI_Aint start = 0;
        MPI_Get_address(region.data, &start);
        buffer_fill_ints(&origin, count, turn, 1);
        buffer_fill_ints(&region, count, -1, 0);
        SUCCEEDS(MPI_Win_attach(exposure.window, region.data + 8, LARGE * sizeof(int) - 8));
        SUCCEEDS(MPI_Win_attach(exposure.window, region.data, 8));
        MPI_Sendrecv_replace(&start, 1, MPI_AINT, previous_rank(), 0, next_rank(), 0, WORLD,
                             MPI_STATUS_IGNORE);
        epoch_open(&exposure, STYLE_LOCK_ALL);
        SUCCEEDS(MPI_Put(origin.data, INTS, next_rank(), start, INTS, exposure.window));
        epoch_close(&exposure, STYLE_LOCK_ALL);
        SUCCEEDS(MPI_Win_detach(exposure.window, region.data));
        SUCCEEDS(MPI_Win_detach(exposure.window, region.data + 8));
        buffer_check_ints(&region, count, turn, 1);
        buffer_free(&region);
    }
    buffer_free(&origin);
    /* MPI_Finalize frees a window that the program leaves. */
    free(exposure.starts);
}

TEST_MAIN(CASE(every_kind_of_memory, 0), CASE(random_types_on_both_sides, 0),
          CASE(every_operation, 0), CASE(device_memory_takes_the_paths, 0),
          CASE(each_kind_takes_its_path, 0), CASE(small_puts_share_a_launch, 0),
          CASE(regions_come_and_go, 0))
