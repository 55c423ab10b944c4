/* Non-blocking calls as programs use them: beside computing, and many at once. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <stdlib.h>

#define PAUSE (5 * CULVERT_MILLISECOND)
#define PAUSE_CYCLES 10000000 /* of a GPU; about as long */

#define RESNET_TENSORS 161
#define RESNET_FLOATS 25557032

typedef struct {
    MPI_Request requests[RESNET_TENSORS];
    int count;
    int floats[RESNET_TENSORS];
} pending_t;

/* Its weights, and the scale and shift of the normalisation after it. */
static int *add_convolution(int *next, int inputs, int outputs, int width)
{
    *next++ = inputs * outputs * width * width;
    *next++ = outputs;
    *next++ = outputs;
    return next;
}

/* The sizes of ResNet-50's tensors, scaled to add up to `total`. */
static void resnet_gradients(int64_t total, int *sizes)
{
    static const int blocks[] = {3, 4, 6, 3};
    int channels = 64;
    int *next = add_convolution(sizes, 3, channels, 7);
    for (int stage = 0, inner = 64; stage < 4; stage++, inner *= 2) {
        for (int block = 0; block < blocks[stage]; block++, channels = 4 * inner) {
            next = add_convolution(next, channels, inner, 1);
            next = add_convolution(next, inner, inner, 3);
            next = add_convolution(next, inner, 4 * inner, 1);
            next = block == 0 ? add_convolution(next, channels, 4 * inner, 1) : next;
        }
    }
    next[0] = channels * 1000;
    next[1] = 1000;
    for (int64_t i = 0, end = 0; i < RESNET_TENSORS; i++) {
        const int64_t start = end;
        end += sizes[i];
        sizes[i] = (int)(end * total / RESNET_FLOATS - start * total / RESNET_FLOATS);
    }
}

static void *prepare(const trial_t *trial)
{
    pending_t *pending = calloc(1, sizeof *pending);
    if (pending == NULL) {
        tool_abort("out of host memory");
    }
    resnet_gradients(floats(trial), pending->floats);
    return pending;
}

static void release(const trial_t *trial)
{
    free(trial->state);
}

static MPI_Request *next_request(const trial_t *trial)
{
    pending_t *pending = trial->state;
    return &pending->requests[pending->count++];
}

static void wait_for_all(const trial_t *trial)
{
    pending_t *pending = trial->state;
    MPI_Waitall(pending->count, pending->requests, MPI_STATUSES_IGNORE);
    pending->count = 0;
}

/* It keeps the core busy, as computing does. */
static void compute_on_host(void)
{
    for (const uint64_t end = culvert_now() + PAUSE; culvert_now() < end;) {
    }
}

static void start_allreduce(const trial_t *trial, size_t first, int count)
{
    MPI_Iallreduce(trial->send + first, trial->receive + first, count, MPI_FLOAT, MPI_SUM,
                   trial->comm, next_request(trial));
}

static void allreduce_and_compute(const trial_t *trial)
{
    start_allreduce(trial, 0, floats(trial));
    compute_on_host();
}

static void allreduce_and_run_kernel(const trial_t *trial)
{
    start_allreduce(trial, 0, floats(trial));
    if (trial->bare != NULL) {
        bare_spin(PAUSE_CYCLES);
    }
}

static void alltoall_and_compute(const trial_t *trial)
{
    const int share = floats(trial) / trial->ranks;
    MPI_Ialltoall(trial->send, share, MPI_FLOAT, trial->receive, share, MPI_FLOAT, trial->comm,
                  next_request(trial));
    compute_on_host();
}

static void ring_and_compute(const trial_t *trial)
{
    MPI_Irecv(trial->receive, floats(trial), MPI_FLOAT,
              (trial->rank + trial->ranks - 1) % trial->ranks, 0, trial->comm, next_request(trial));
    MPI_Isend(trial->send, floats(trial), MPI_FLOAT, (trial->rank + 1) % trial->ranks, 0,
              trial->comm, next_request(trial));
    compute_on_host();
}

/* From the last layer to the first, as training makes them. */
static void gradients(const trial_t *trial)
{
    const pending_t *pending = trial->state;
    size_t first = floats(trial);
    for (int i = RESNET_TENSORS - 1; i >= 0; i--) {
        first -= pending->floats[i];
        start_allreduce(trial, first, pending->floats[i]);
    }
    wait_for_all(trial);
}

static void flat_gradients(const trial_t *trial)
{
    start_allreduce(trial, 0, floats(trial));
    wait_for_all(trial);
}

#define WORK(...)                                                                                  \
    {                                                                                              \
        __VA_ARGS__, .calls = 1, .prepare = prepare, .release = release                            \
    }

const work_t overlap_works[] = {
    WORK("wait_allreduce", "what is left in MPI_Wait after an iallreduce and 5 ms of computing",
         .before = allreduce_and_compute, .run = wait_for_all, .expected = sum_of_all),
    WORK("wait_alltoall", "the same after an ialltoall", .before = alltoall_and_compute,
         .run = wait_for_all, .expected = own_share_of_each),
    WORK("wait_ring", "the same after an irecv and an isend round a ring",
         .before = ring_and_compute, .run = wait_for_all, .expected = from_previous),
    WORK("wait_kernel", "the same after an iallreduce and a kernel of about 5 ms",
         .before = allreduce_and_run_kernel, .run = wait_for_all, .expected = sum_of_all,
         .computes = true),
    WORK("gradients", "161 iallreduces in ResNet-50's proportions; the floor is one of them all",
         .run = gradients, .floor = flat_gradients, .expected = sum_of_all),
    {0}};
