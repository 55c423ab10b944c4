/* A contiguous copy with 16-byte accesses, whatever the alignment of its two ends. */
#ifndef CULVERT_ENGINE_KERNELS_COPY_CUH
#define CULVERT_ENGINE_KERNELS_COPY_CUH

#include "engine/kernels/block.cuh"

template <bool ALIGNED>
CULVERT_INLINE void copy_body(const culvert_copy_arguments_t &job, const vector_split &split,
                              uint32_t thread)
{
    const uint64_t tile = CULVERT_BLOCK_THREADS * CULVERT_COPY_VECTORS_PER_THREAD;
    for (uint64_t first = blockIdx.x * tile + thread; first < split.vectors;
         first += gridDim.x * tile) {
        /* All loads come before the first store, so that they are in flight together. */
        uint4 values[CULVERT_COPY_VECTORS_PER_THREAD] = {};
        for (uint64_t i = 0; i < CULVERT_COPY_VECTORS_PER_THREAD; i++) {
            const uint64_t index = first + i * CULVERT_BLOCK_THREADS;
            if (index < split.vectors) {
                values[i] = vector_load<ALIGNED>(job.source + split.vector_offset(index));
            }
        }
        for (uint64_t i = 0; i < CULVERT_COPY_VECTORS_PER_THREAD; i++) {
            const uint64_t index = first + i * CULVERT_BLOCK_THREADS;
            if (index < split.vectors) {
                stream_out(job.target + split.vector_offset(index), values[i]);
            }
        }
    }
}

CULVERT_KERNEL culvert_copy(const __grid_constant__ culvert_copy_arguments_t job)
{
    const vector_split split(job.target, job.bytes);
    CULVERT_EACH_THREAD(thread) {
        if (blockIdx.x == 0 && thread < split.edge_bytes) {
            const uint64_t offset = split.edge_offset(thread);
            CULVERT_AT(uint8_t, job.target + offset) =
                CULVERT_AT(const uint8_t, job.source + offset);
        }
        if ((job.source - job.target) % CULVERT_VECTOR_BYTES == 0) {
            copy_body<true>(job, split, thread);
        } else {
            copy_body<false>(job, split, thread);
        }
    }
    signal_completion(job.signal);
}

#endif
