/* Reductions of 16-bit floats. What is expected comes from arithmetic on doubles, and not from
 * Culvert's own conversions. */
#include "exposure.h"

#include "culvert/mpix.h"

#include <math.h>

#define NOT_A_NUMBER 0x7fff

typedef struct {
    MPI_Datatype type;
    const char *name;
    int fraction_bits;
} format_t;

static const format_t formats[] = {{MPIX_C_FLOAT16, "float16", 10}, {MPIX_BFLOAT16, "bfloat16", 7}};
static const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};

static int bias_of(const format_t *format)
{
    return (1 << (14 - format->fraction_bits)) - 1;
}

static float value_of(const format_t *format, uint16_t bits)
{
    const int one = 1 << format->fraction_bits;
    const int exponent = (bits & 0x7fff) / one;
    const int fraction = bits % one;
    const double magnitude =
        exponent == 2 * bias_of(format) + 1
            ? (fraction == 0 ? INFINITY : NAN)
            : ldexp(fraction + (exponent > 0 ? one : 0),
                    (exponent > 0 ? exponent : 1) - bias_of(format) - format->fraction_bits);
    return (float)(bits & 0x8000 ? -magnitude : magnitude);
}

static uint16_t bits_of(const format_t *format, float value)
{
    if (isnan(value)) {
        return NOT_A_NUMBER;
    }
    const int lowest = 1 - bias_of(format);
    const double magnitude = fmin(fabs((double)value), ldexp(1, bias_of(format) + 1));
    const int exponent = magnitude < ldexp(1, lowest) ? lowest : ilogb(magnitude);
    const int units = (int)nearbyint(ldexp(magnitude, format->fraction_bits - exponent));
    return (uint16_t)((signbit(value) ? 0x8000 : 0) +
                      ((exponent - lowest) << format->fraction_bits) + units);
}

static float apply(MPI_Op op, float a, float b)
{
    return op == MPI_SUM    ? a + b
           : op == MPI_PROD ? a * b
           : op == MPI_MIN  ? (b < a ? b : a)
                            : (a < b ? b : a);
}

/* Between a half and 2, with every bit of the fraction in use, so that each rounding shows. */
static uint16_t input_of(const format_t *format, int of_rank, size_t index)
{
    uint64_t seed = index * 64 + (uint64_t)of_rank;
    const uint64_t random = next_random(&seed);
    return (uint16_t)((random & 0x8000) + bits_of(format, 0.5F) +
                      random % (2U << format->fraction_bits));
}

/* Of the ranks up to `end`. Each team of so many ranks rounds once, and there are two at most. */
static uint16_t total_of(const format_t *format, MPI_Op op, size_t index, int end, int team)
{
    float totals[2] = {0};
    for (int from = 0; from < end; from++) {
        const float value = value_of(format, input_of(format, from, index));
        totals[from / team] = from % team == 0 ? value : apply(op, totals[from / team], value);
    }
    return bits_of(format, end <= team ? totals[0]
                                       : apply(op, value_of(format, bits_of(format, totals[0])),
                                               value_of(format, bits_of(format, totals[1]))));
}

static int team_size(void)
{
    const char *text = getenv("OMPI_MCA_coll_culvert_team_size");
    return text != NULL ? (int)strtol(text, NULL, 10) : ranks;
}

typedef enum {
    ALLREDUCE,
    IALLREDUCE_IN_PLACE,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    EXSCAN_IN_PLACE,
    CALL_COUNT
} call_t;

static void reduce(call_t call, const void *input, void *output, int count, MPI_Datatype type,
                   MPI_Op op)
{
    MPI_Request request;
    switch (call) {
    case ALLREDUCE:
        MPI_Allreduce(input, output, count, type, op, WORLD);
        break;
    case IALLREDUCE_IN_PLACE:
        MPI_Iallreduce(MPI_IN_PLACE, output, count, type, op, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case REDUCE:
        MPI_Reduce(input, output, count, type, op, ranks - 1, WORLD);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(input, output, count / ranks, type, op, WORLD);
        break;
    case SCAN:
        MPI_Scan(input, output, count, type, op, WORLD);
        break;
    default:
        MPI_Exscan(MPI_IN_PLACE, output, count, type, op, WORLD);
    }
}

static void check_call(const buffer_t *input, const buffer_t *output, const format_t *format,
                       call_t call, int which_op, int count)
{
    const size_t bytes = count * sizeof(uint16_t);
    const int team = team_size();
    uint16_t *values = checked_malloc(bytes);
    SITUATION("%s, call %d, op %d, %d elements, %s memory", format->name, call, which_op, count,
              memory_kind_name(input->kind));
    for (int i = 0; i < count; i++) {
        values[i] = input_of(format, rank, i);
    }
    buffer_write(input, values, bytes);
    buffer_write(output, values, bytes);
    reduce(call, input->data, output->data, count, format->type, ops[which_op]);
    const int end = call == SCAN                         ? rank + 1
                    : call == EXSCAN_IN_PLACE            ? rank
                    : call == REDUCE && rank < ranks - 1 ? 0
                                                         : ranks;
    const int results = call == REDUCE_SCATTER ? count / ranks : count;
    for (int i = 0; end > 0 && i < results; i++) {
        values[i] = total_of(format, ops[which_op],
                             i + (call == REDUCE_SCATTER ? rank * results : 0), end, team);
    }
    buffer_expect(output, values, bytes);
    free(values);
}

/* With two teams, only the allreduce has so simple a model. */
static void check_calls(memory_kind_t kind, size_t offset)
{
    const int counts[] = {ranks, 2003 * ranks};
    const call_t calls = team_size() < ranks ? REDUCE : CALL_COUNT;
    buffer_t input = buffer_create(kind, counts[1] * sizeof(uint16_t), offset);
    buffer_t output = buffer_create(kind, counts[1] * sizeof(uint16_t), 6);
    for (call_t call = 0; call < calls; call++) {
        for (int turn = 0; turn < 8; turn++) {
            check_call(&input, &output, &formats[turn % 2], call, turn / 2,
                       counts[(turn / 2 + call) % 3 != 1]);
        }
    }
    buffer_free(&output);
    buffer_free(&input);
}

static void a_team_rounds_once(void)
{
    check_calls(MEMORY_DEVICE, 6);
    check_calls(MEMORY_DEVICE, 2 * (size_t)rank);
    check_calls(MEMORY_POOL, 6);
    check_calls(rank % 2 == 0 ? MEMORY_DEVICE : MEMORY_HOST, 6);
    check_calls(MEMORY_HOST, 6);
}

static void host_buffers_round_once(void)
{
    check_calls(MEMORY_HOST, 1);
}

/* Every bit pattern meets zero, itself, its neighbour, and a random one. */
static void every_value_is_right(void)
{
    const size_t count = (size_t)4 << 16;
    uint16_t *left = checked_malloc(2 * count);
    uint16_t *right = checked_malloc(2 * count);
    for (int turn = 0; turn < 16; turn++) {
        const format_t *format = &formats[turn % 2];
        MPI_Op op = ops[turn / 2 % 4];
        buffer_t input = local_buffer(turn < 8 ? MEMORY_HOST : MEMORY_DEVICE, 2 * count);
        buffer_t output = local_buffer(input.kind, 2 * count);
        uint64_t seed = 0;
        SITUATION("%s, op %d, %s memory", format->name, turn / 2 % 4, memory_kind_name(input.kind));
        for (size_t i = 0; i < count; i++) {
            left[i] = (uint16_t)i;
            right[i] = (const uint16_t[]){0, left[i], left[i] + 1, next_random(&seed)}[i >> 16];
        }
        buffer_write(&input, left, 2 * count);
        buffer_write(&output, right, 2 * count);
        MPI_Reduce_local(input.data, output.data, (int)count, format->type, op);
        for (size_t i = 0; i < count; i++) {
            right[i] =
                bits_of(format, apply(op, value_of(format, left[i]), value_of(format, right[i])));
        }
        buffer_expect(&output, right, 2 * count);
        buffer_free(&input);
        buffer_free(&output);
    }
    free(left), free(right);
}

static void accumulate_into(memory_kind_t kind, const format_t *format, int count, int expected)
{
    const size_t bytes = count * sizeof(uint16_t);
    exposure_t exposure = exposure_create(kind, bytes, false);
    uint16_t *values = checked_malloc(bytes);
    SITUATION("%d of %s into %s memory", count, format->name, memory_kind_name(kind));
    for (int i = 0; i < count; i++) {
        values[i] = input_of(format, 0, i);
    }
    buffer_write(&exposure.buffer, values, bytes);
    epoch_open(&exposure, STYLE_FENCE);
    FAILS_WITH(expected, MPI_Accumulate(values, count, format->type, next_rank(), 0, count,
                                        format->type, MPI_SUM, exposure.window));
    epoch_close(&exposure, STYLE_FENCE);
    for (int i = 0; expected == MPI_SUCCESS && i < count; i++) {
        values[i] = bits_of(format, 2 * value_of(format, values[i]));
    }
    buffer_expect(&exposure.buffer, values, bytes);
    free(values);
    exposure_free(&exposure);
}

/* No call may take them for the integers that Open MPI sees. */
static void they_are_datatypes_like_others(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (const format_t *format = formats; format < formats + 2; format++) {
        uint16_t values[4] = {1, 2, (uint16_t)rank, 4};
        uint16_t received[2] = {0};
        MPI_Datatype vector;
        MPI_Status status;
        int number = 0;
        SITUATION("%s", format->name);
        CHECK(MPI_Type_f2c(MPI_Type_c2f(format->type)) == format->type);
        MPI_Type_vector(2, 1, 2, format->type, &vector);
        MPI_Type_commit(&vector);
        SUCCEEDS(MPI_Sendrecv(values, 1, vector, next_rank(), 0, received, 2, format->type,
                              previous_rank(), 0, WORLD, &status));
        MPI_Get_count(&status, format->type, &number);
        CHECK(number == 2 && received[0] == 1 && received[1] == previous_rank());
        MPI_Type_free(&vector);
        FAILS_WITH(MPI_ERR_OP,
                   MPI_Allreduce(MPI_IN_PLACE, values, 1, format->type, MPI_LAND, WORLD));
        accumulate_into(MEMORY_DEVICE, format, 3, MPI_SUCCESS);
        accumulate_into(MEMORY_DEVICE, format, 9001, MPI_SUCCESS);
    }
    accumulate_into(MEMORY_HOST, &formats[1], 3, MPI_ERR_OP);
}

TEST_MAIN(CASE(a_team_rounds_once, 0), CASE(host_buffers_round_once, NO_GPU),
          CASE(every_value_is_right, 0), CASE(they_are_datatypes_like_others, 0))
