/* An allreduce of 16-bit floats, to compare with that of floats at the same size in bytes. */
#include "engine/kernels/half.h"
#include "tools/bench/bench.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The results are checked as floats, so each holds two halves. Their sums are exact up to 2,048
 * ranks. */
static float pair_of(int ranks)
{
    return culvert_float_from_bits((uint32_t)culvert_float16_round((float)ranks) << 16 |
                                   culvert_float16_round((float)-ranks / 4));
}

/* The state is the datatype, which Open MPI 5 or Culvert's shim has. */
static void *prepare(const trial_t *trial)
{
    void *type = dlsym(RTLD_DEFAULT, "ompi_mpi_short_float");
    if (type == NULL) {
        tool_abort("this MPI has no MPIX_C_FLOAT16");
    }
    float *pairs = tool_allocate(trial->row.bytes);
    for (size_t i = 0; i < trial->count; i++) {
        pairs[i] = pair_of(1);
    }
    memory_copy(trial->send, pairs, trial->count * sizeof *pairs, trial->row.memory);
    free(pairs);
    return type;
}

static void release(const trial_t *trial)
{
    (void)trial;
}

static void allreduce(const trial_t *trial)
{
    MPI_Allreduce(trial->send, trial->receive, 2 * floats(trial), trial->state, MPI_SUM,
                  trial->comm);
}

static float expected(const trial_t *trial, size_t index)
{
    (void)index;
    return pair_of(trial->ranks);
}

const work_t half_works[] = {{"allreduce_f16", "the sum of 16-bit floats", false, 1, 0, allreduce,
                              NULL, expected, prepare, .release = release},
                             {0}};
