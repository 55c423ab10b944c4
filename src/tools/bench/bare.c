/* Kernels launched with nothing round them. */
#include "base/util.h"
#include "engine/kernels/arguments.h"
#include "tools/bench/bench.h"
#include "tools/bench/kernels.h"

extern const char bench_kernels_image[];

static struct {
    CUstream stream;
    CUfunction move;
    CUfunction strided;
    CUfunction spin;
} gpu;

CUstream bare_stream(void)
{
    if (gpu.stream == NULL) {
        CUmodule module = NULL;
        CUDA(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
        CUDA(cuModuleLoadData, &module, bench_kernels_image);
        CUDA(cuModuleGetFunction, &gpu.move, module, "bench_move");
        CUDA(cuModuleGetFunction, &gpu.strided, module, "bench_strided");
        CUDA(cuModuleGetFunction, &gpu.spin, module, "bench_spin");
    }
    return gpu.stream;
}

static void launch(const CUfunction *function, void *arguments, size_t threads)
{
    CUstream stream = bare_stream();
    CUDA(cuLaunchKernel, *function, (unsigned)culvert_divide_up(threads, CULVERT_BLOCK_THREADS), 1,
         1, CULVERT_BLOCK_THREADS, 1, 1, 0, stream, &arguments, NULL);
}

void bare_wait(void)
{
    CUDA(cuStreamSynchronize, gpu.stream);
}

void bare_start_move(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs)
{
    const size_t vectors = culvert_divide_up(bytes, CULVERT_VECTOR_BYTES);
    bench_move_t job = {.inputs = (uintptr_t)trial->bare,
                        .outputs = (uintptr_t)trial->bare + inputs * vectors * CULVERT_VECTOR_BYTES,
                        .vectors = vectors,
                        .input_count = inputs,
                        .output_count = outputs};
    launch(&gpu.move, &job, vectors);
}

void bare_move(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs)
{
    bare_start_move(trial, bytes, inputs, outputs);
    bare_wait();
}

void bare_spin(uint64_t cycles)
{
    launch(&gpu.spin, &cycles, 1);
    bare_wait();
}

void bare_strided(const trial_t *trial, size_t count, size_t stride)
{
    bench_strided_t job = {.target = (uintptr_t)trial->bare + count * stride,
                           .source = (uintptr_t)trial->bare,
                           .count = count,
                           .stride = stride};
    launch(&gpu.strided, &job, count);
    bare_wait();
}
