/* Culvert sets the application no rules about its CUDA contexts, threads and streams. Two ranks. */
#include "harness.h"

#include <pthread.h>

#define BYTES (4 * MIB)

static CUcontext current(void)
{
    CUcontext context = NULL;
    CUDA(cuCtxGetCurrent, &context);
    return context;
}

static CUcontext new_context(CUdevice device)
{
    CUcontext context = NULL;
#if CUDA_VERSION >= 13000
    CUDA(cuCtxCreate, &context, NULL, 0, device);
#else
    CUDA(cuCtxCreate, &context, 0, device);
#endif
    return context;
}

/* Leaves rank 0's data on both ranks, by way of every protocol. It makes no CUDA call itself. */
static void *share(void *argument)
{
    const buffer_t *own = argument;
    CUcontext before = current();
    for (int large = 0; large < 2; large++) {
        const int bytes = large ? (int)BYTES : 8;
        if (rank == 0) {
            MPI_Send(own->data, bytes, MPI_BYTE, 1, 0, WORLD);
        } else {
            MPI_Recv(own->data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, own->data, BYTES, MPI_BYTE, MPI_BAND, WORLD);
    CHECK(current() == before);
    return NULL;
}

static void in_each_kind(void (*run)(buffer_t *own))
{
    /* cudaMalloc comes last, since closing its mapping would wait for unfinished work. */
    const memory_kind_t kinds[] = {MEMORY_VMM_FD, MEMORY_POOL, MEMORY_MANAGED, MEMORY_DEVICE};
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        SITUATION("%s", memory_kind_name(kinds[i]));
        buffer_t own = local_buffer(kinds[i], BYTES);
        buffer_fill(&own, BYTES, rank + 2 * i);
        run(&own);
        buffer_check(&own, BYTES, 2 * i);
        buffer_free(&own);
    }
}

static void here(buffer_t *own)
{
    share(own);
}

static void on_a_new_thread(buffer_t *own)
{
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, share, own), 0);
    pthread_join(thread, NULL);
}

static void a_thread_that_never_touched_cuda(void)
{
    in_each_kind(on_a_new_thread);
}

static int active_primaries(void)
{
    int count = 0;
    int total = 0;
    CUDA(cuDeviceGetCount, &count);
    for (CUdevice device = 0; device < count; device++) {
        unsigned flags = 0;
        int active = 0;
        CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active);
        total += active;
    }
    return total;
}

static void no_context_is_created(void)
{
    int gpus = 0;
    MPI_Sendrecv_replace(&gpus, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQUAL(CUDA_FUNCTION(cuDeviceGetCount)(&gpus), CUDA_ERROR_NOT_INITIALIZED);
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &gpus);
    CUcontext own = new_context((gpus - 1 + rank) % gpus);
    in_each_kind(here);
    buffer_t imported = buffer_create(MEMORY_VMM_IMPORTED, BYTES, 0);
    buffer_fill(&imported, BYTES, rank);
    share(&imported);
    buffer_check(&imported, BYTES, 0);
    buffer_free(&imported);
    CHECK_EQUAL(active_primaries(), 0);
    CUDA(cuCtxDestroy, own);
}

static void from_another_context(buffer_t *own)
{
    int gpus = 0;
    CUDA(cuDeviceGetCount, &gpus);
    CUcontext other = new_context((cuda_device() + 1) % gpus);
    buffer_t copy = local_buffer(MEMORY_DEVICE, BYTES);
    MPI_Datatype swapped;
    MPI_Type_create_hindexed(2, (const int[]){8, 8}, (const MPI_Aint[]){8, 0}, MPI_BYTE, &swapped);
    MPI_Type_commit(&swapped);
    MPI_Sendrecv(own->data, BYTES / 16, swapped, 0, 0, copy.data, BYTES / 16, swapped, 0, 0,
                 MPI_COMM_SELF, MPI_STATUS_IGNORE);
    share(&copy);
    MPI_Allreduce(copy.data, own->data, BYTES, MPI_BYTE, MPI_BOR, WORLD);
    share(own);
    MPI_Type_free(&swapped);
    buffer_free(&copy);
    MPI_Barrier(WORLD);
    CUDA(cuCtxDestroy, other);
}

static void several_contexts_in_one_process(void)
{
    in_each_kind(from_another_context);
}

static void a_device_reset_is_harmless(void)
{
    for (int round = 0; round < 2; round++) {
        CHECK(cuda_start(rank));
        in_each_kind(here);
        buffer_t kept = local_buffer(MEMORY_DEVICE, BYTES);
        share(&kept);
        CUDA(cuDevicePrimaryCtxReset, cuda_device());
        MPI_Barrier(WORLD);
    }
}

static void hold_stream(void *flag)
{
    await_flag(flag);
}

/* The other stream's work ends only after the MPI calls have returned. */
static void beside_unfinished_work(buffer_t *own)
{
    static bool kernels_loaded;
    CUstream stream = NULL;
    int go = 0;
    CUDA(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
    CUDA(cuLaunchHostFunc, stream, hold_stream, &go);
    if (kernels_loaded) {
        share(own);
    } else if (rank == 0) {
        MPI_Send(own->data, BYTES, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Recv(own->data, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK_EQUAL(CUDA_FUNCTION(cuStreamQuery)(stream), CUDA_ERROR_NOT_READY);
    raise_flag(&go);
    CUDA(cuStreamSynchronize, stream);
    CUDA(cuStreamDestroy, stream);
    /* The first reduction on each GPU loads the kernels, which does wait. */
    buffer_t spare = local_buffer(own->kind, 8);
    buffer_fill(&spare, 8, 0);
    MPI_Reduce_local(spare.data + 4, spare.data, 4, MPI_BYTE, MPI_BAND);
    buffer_free(&spare);
    kernels_loaded = true;
}

static void unrelated_work_is_not_waited_for(void)
{
    in_each_kind(beside_unfinished_work);
}

static void each_rank_sees_other_gpus(void)
{
    if (!is_simulated()) {
        skip("it needs two GPUs");
    }
    setenv("CUDA_VISIBLE_DEVICES", rank == 0 ? "1" : "0", 1);
    CHECK(cuda_start(0));
    in_each_kind(here);
}

TEST_MAIN(CASE(a_thread_that_never_touched_cuda, THREADS), CASE(no_context_is_created, NO_GPU),
          CASE(several_contexts_in_one_process, 0), CASE(a_device_reset_is_harmless, NO_GPU),
          CASE(unrelated_work_is_not_waited_for, 0), CASE(each_rank_sees_other_gpus, NO_GPU))
