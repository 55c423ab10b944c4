#include "engine/kernels/block.cuh"
#include "tools/bench/kernels.h"

CULVERT_KERNEL bench_move(const __grid_constant__ bench_move_t job)
{
    CULVERT_EACH_THREAD(thread) {
        const uint64_t index = uint64_t(blockIdx.x) * CULVERT_BLOCK_THREADS + thread;
        if (index < job.vectors) {
            uint4 sum = {};
#pragma unroll 4
            for (uint32_t i = 0; i < job.input_count; i++) {
                const uint4 next =
                    CULVERT_AT(const uint4, job.inputs + (i * job.vectors + index) * 16);
                sum = make_uint4(sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w);
            }
            for (uint32_t i = 0; i < job.output_count; i++) {
                CULVERT_AT(uint4, job.outputs + (i * job.vectors + index) * 16) = sum;
            }
        }
    }
}

/* It uses no memory, and in one block leaves the rest of the GPU free. */
CULVERT_KERNEL bench_spin(const __grid_constant__ uint64_t cycles)
{
    for (const long long start = clock64(); uint64_t(clock64() - start) < cycles;) {
    }
}

CULVERT_KERNEL bench_strided(const __grid_constant__ bench_strided_t job)
{
    CULVERT_EACH_THREAD(thread) {
        const uint64_t index = uint64_t(blockIdx.x) * CULVERT_BLOCK_THREADS + thread;
        if (index < job.count) {
            CULVERT_AT(uint64_t, job.target + index * job.stride) =
                CULVERT_AT(const uint64_t, job.source + index * job.stride);
        }
    }
}
