/*
 * Reduces the ranks' inputs and stores the result in every rank's output, reading and writing each
 * byte once. A block stores only the bytes that it has reduced itself, which makes it safe in
 * place.
 */
#ifndef CULVERT_ENGINE_KERNELS_REDUCE_CUH
#define CULVERT_ENGINE_KERNELS_REDUCE_CUH

#include "engine/kernels/operations.cuh"

template <typename T>
CULVERT_INLINE void reduce_element(const culvert_reduce_arguments_t &job, uint64_t offset)
{
    T value = CULVERT_AT(const T, job.operand[0].input + offset);
    for (uint32_t i = 1; i < job.operands; i++) {
        value = combine<T>(job.op, value, CULVERT_AT(const T, job.operand[i].input + offset));
    }
    for (uint32_t i = 0; i < job.operands; i++) {
        CULVERT_AT(T, job.operand[i].output + offset) = value;
    }
}

template <typename T, bool ALIGNED>
CULVERT_INLINE uint4 reduce_vector(const culvert_reduce_arguments_t &job, uint64_t offset)
{
    constexpr uint32_t IN_FLIGHT = 4;
    uint4 result = {};
    for (uint32_t first = 0; first < job.operands; first += IN_FLIGHT) {
        uint4 values[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i < job.operands) {
                values[i] = vector_load<ALIGNED>(job.operand[first + i].input + offset);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i < job.operands) {
                result = first + i == 0 ? values[0] : combine<T>(job.op, result, values[i]);
            }
        }
    }
    return result;
}

template <typename T>
CULVERT_INLINE void reduce_congruent_tile(const culvert_reduce_arguments_t &job, uint64_t start,
                                          uint32_t vectors)
{
    CULVERT_EACH_THREAD(thread) {
        if (thread < vectors) {
            const uint64_t offset = start + thread * CULVERT_VECTOR_BYTES;
            const uint4 result = reduce_vector<T, true>(job, offset);
            for (uint32_t i = 0; i < job.operands; i++) {
                stream_out(job.operand[i].output + offset, result);
            }
        }
    }
}

/* Stores a tile at any address: aligned vectors, and the 16 bytes left at its ends one by one. */
CULVERT_INLINE void store_tile(uint64_t target, const uint4 *tile, uint32_t vectors,
                               uint32_t thread)
{
    const uint32_t lead = (-target) % CULVERT_VECTOR_BYTES;
    const uint32_t whole = lead == 0 ? vectors : vectors - 1;
    if (thread < whole) {
        stream_out(target + lead + thread * CULVERT_VECTOR_BYTES,
                   vector_window(tile[thread], tile[lead == 0 ? thread : thread + 1], lead));
    }
    if (lead != 0 && thread < CULVERT_VECTOR_BYTES) {
        const uint32_t byte = thread < lead ? thread : thread + whole * CULVERT_VECTOR_BYTES;
        CULVERT_AT(uint8_t, target + byte) = reinterpret_cast<const uint8_t *>(tile)[byte];
    }
}

/* Where the buffers differ in alignment, the result passes through shared memory, from which each
 * output takes it in vectors aligned to itself. */
template <typename T>
CULVERT_INLINE void reduce_skewed_tile(const culvert_reduce_arguments_t &job, uint64_t start,
                                       uint32_t vectors)
{
    __shared__ uint4 tile[CULVERT_BLOCK_THREADS];
    CULVERT_EACH_THREAD(thread) {
        if (thread < vectors) {
            tile[thread] = reduce_vector<T, false>(job, start + thread * CULVERT_VECTOR_BYTES);
        }
    }
    __syncthreads();
    CULVERT_EACH_THREAD(thread) {
        for (uint32_t i = 0; i < job.operands; i++) {
            store_tile(job.operand[i].output + start, tile, vectors, thread);
        }
    }
    __syncthreads();
}

template <typename T> CULVERT_INLINE void reduce(const culvert_reduce_arguments_t &job)
{
    const vector_split split(job.operand[0].output, job.bytes);
    CULVERT_EACH_THREAD(thread) {
        if (blockIdx.x == 0 && thread * sizeof(T) < split.edge_bytes) {
            reduce_element<T>(job, split.edge_offset(thread * sizeof(T)));
        }
    }
    const uint64_t tile = CULVERT_BLOCK_THREADS;
    for (uint64_t first = blockIdx.x * tile; first < split.vectors; first += gridDim.x * tile) {
        const uint64_t left = split.vectors - first;
        const uint32_t vectors = left < tile ? left : tile;
        if (job.congruent) {
            reduce_congruent_tile<T>(job, split.vector_offset(first), vectors);
        } else {
            reduce_skewed_tile<T>(job, split.vector_offset(first), vectors);
        }
    }
    signal_completion(job.signal);
}

#define CULVERT_REDUCE_KERNEL(name, kernel, bytes, type)                                           \
    CULVERT_KERNEL kernel(const __grid_constant__ culvert_reduce_arguments_t job)                  \
    {                                                                                              \
        reduce<type>(job);                                                                         \
    }
CULVERT_ELEMENTS(CULVERT_REDUCE_KERNEL)

#endif
