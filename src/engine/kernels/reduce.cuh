/*
 * Reduces the ranks' inputs into their outputs, reading and writing each byte once. A block takes
 * one tile, and stores a byte of it only after it has read all inputs that may lie there, which
 * makes it safe in place.
 */
#ifndef CULVERT_ENGINE_KERNELS_REDUCE_CUH
#define CULVERT_ENGINE_KERNELS_REDUCE_CUH

#include "engine/kernels/operations.cuh"

/* A range of the inputs whose result goes to the same outputs, and this block's tile in it. */
struct reduce_part {
    uint64_t begin = 0;
    uint64_t bytes;
    uint64_t anchor;
    uint32_t tile;
    uint32_t first_output = 0;
    uint32_t end_output;

    __device__ explicit reduce_part(const culvert_reduce_arguments_t &job)
        : bytes(job.bytes), anchor(job.anchor), tile(blockIdx.x), end_output(job.operands)
    {
        for (; job.reduce_kind == CULVERT_REDUCE_SCATTER; first_output++) {
            begin = job.operand[first_output].begin;
            bytes = job.operand[first_output].end - begin;
            const uint32_t tiles = (bytes + CULVERT_TILE_BYTES - 1) / CULVERT_TILE_BYTES;
            if (tile < tiles) {
                anchor = job.operand[first_output].output + begin;
                end_output = first_output + 1;
                return;
            }
            tile -= tiles;
        }
    }
};

CULVERT_INLINE bool is_scan(const culvert_reduce_arguments_t &job)
{
    return job.reduce_kind >= CULVERT_REDUCE_SCAN;
}

template <typename T>
CULVERT_INLINE void reduce_element(const culvert_reduce_arguments_t &job, const reduce_part &part,
                                   uint64_t offset)
{
    total_of<T, T> total = {};
    for (uint32_t i = 0; i < job.operands; i++) {
        const auto before = total;
        const auto value = widened<T>(load_element<T>(job.operand[i].input + offset));
        total = i == 0 ? value : combine_elements<T>(job.op, total, value);
        if (is_scan(job) && job.operand[i].output != 0) {
            store_element(job.operand[i].output + offset,
                          rounded<T, T>(job.reduce_kind == CULVERT_REDUCE_SCAN ? total : before));
        }
    }
    for (uint32_t i = part.first_output; !is_scan(job) && i < part.end_output; i++) {
        if (job.operand[i].output != 0) {
            store_element(job.operand[i].output + offset, rounded<T, T>(total));
        }
    }
}

/* With ALIGNED it also stores the results of a scan. */
template <typename T, bool ALIGNED>
CULVERT_INLINE uint4 reduce_vector(const culvert_reduce_arguments_t &job, uint64_t offset)
{
    constexpr uint32_t IN_FLIGHT = 4;
    total_of<T, uint4> total = {};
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
                const auto before = total;
                total = first + i == 0 ? widened<T>(values[0])
                                       : combine<lane_of<T>>(job.op, total, widened<T>(values[i]));
                if (ALIGNED && is_scan(job) && job.operand[first + i].output != 0) {
                    stream_out(
                        job.operand[first + i].output + offset,
                        rounded<T, uint4>(job.reduce_kind == CULVERT_REDUCE_SCAN ? total : before));
                }
            }
        }
    }
    return rounded<T, uint4>(total);
}

template <typename T>
CULVERT_INLINE void reduce_congruent_tile(const culvert_reduce_arguments_t &job,
                                          const reduce_part &part, uint64_t start, uint32_t vectors)
{
    CULVERT_EACH_THREAD(thread) {
        if (thread < vectors) {
            const uint64_t offset = start + thread * CULVERT_VECTOR_BYTES;
            const uint4 total = reduce_vector<T, true>(job, offset);
            for (uint32_t i = part.first_output; !is_scan(job) && i < part.end_output; i++) {
                if (job.operand[i].output != 0) {
                    stream_out(job.operand[i].output + offset, total);
                }
            }
        }
    }
}

/* Stores a tile in some outputs, at any address: aligned vectors, and the 16 bytes left at its ends
 * one by one. */
CULVERT_INLINE void store_tile(const culvert_reduce_arguments_t &job, uint32_t first, uint32_t end,
                               uint64_t start, const uint4 *tile, uint32_t vectors)
{
    __syncthreads();
    CULVERT_EACH_THREAD(thread) {
        for (uint32_t i = first; i < end; i++) {
            if (job.operand[i].output == 0) {
                continue;
            }
            const uint64_t target = job.operand[i].output + start;
            const uint32_t lead = (-target) % CULVERT_VECTOR_BYTES;
            const uint32_t whole = lead == 0 ? vectors : vectors - 1;
            if (thread < whole) {
                stream_out(
                    target + lead + thread * CULVERT_VECTOR_BYTES,
                    vector_window(tile[thread], tile[lead == 0 ? thread : thread + 1], lead));
            }
            if (lead != 0 && thread < CULVERT_VECTOR_BYTES) {
                const uint32_t byte =
                    thread < lead ? thread : thread + whole * CULVERT_VECTOR_BYTES;
                CULVERT_AT(uint8_t, target + byte) = reinterpret_cast<const uint8_t *>(tile)[byte];
            }
        }
    }
    __syncthreads();
}

/* Where the buffers differ in alignment, a result passes through shared memory, from which each
 * output takes it in vectors aligned to itself. */
template <typename T>
CULVERT_INLINE void reduce_skewed_tile(const culvert_reduce_arguments_t &job,
                                       const reduce_part &part, uint64_t start, uint32_t vectors)
{
    __shared__ uint4 totals[2][CULVERT_BLOCK_THREADS];
    if (!is_scan(job)) {
        CULVERT_EACH_THREAD(thread) {
            if (thread < vectors) {
                totals[0][thread] =
                    reduce_vector<T, false>(job, start + thread * CULVERT_VECTOR_BYTES);
            }
        }
        store_tile(job, part.first_output, part.end_output, start, totals[0], vectors);
        return;
    }
    for (uint32_t i = 0; i < job.operands; i++) {
        uint4 *total = totals[i % 2];
        const uint4 *before = totals[1 - i % 2];
        CULVERT_EACH_THREAD(thread) {
            if (thread < vectors) {
                const uint4 value = vector_load<false>(job.operand[i].input + start +
                                                       thread * CULVERT_VECTOR_BYTES);
                if constexpr (is_half<T>) {
                    __shared__ total_of<T, uint4> exact[CULVERT_BLOCK_THREADS];
                    exact[thread] = i == 0
                                        ? widened<T>(value)
                                        : combine<float>(job.op, exact[thread], widened<T>(value));
                    total[thread] = rounded<T, uint4>(exact[thread]);
                } else {
                    total[thread] = i == 0 ? value : combine<T>(job.op, before[thread], value);
                }
            }
        }
        store_tile(job, i, i + 1, start, job.reduce_kind == CULVERT_REDUCE_SCAN ? total : before,
                   vectors);
    }
}

template <typename T>
CULVERT_INLINE void reduce_by_vectors(const culvert_reduce_arguments_t &job,
                                      const reduce_part &part)
{
    const vector_split split(part.anchor, part.bytes);
    CULVERT_EACH_THREAD(thread) {
        if (part.tile == 0 && thread * sizeof(T) < split.edge_bytes) {
            reduce_element<T>(job, part, part.begin + split.edge_offset(thread * sizeof(T)));
        }
    }
    const uint64_t first = uint64_t(part.tile) * CULVERT_BLOCK_THREADS;
    if (first < split.vectors) {
        const uint64_t left = split.vectors - first;
        const uint32_t vectors = left < CULVERT_BLOCK_THREADS ? left : CULVERT_BLOCK_THREADS;
        if (job.congruent) {
            reduce_congruent_tile<T>(job, part, part.begin + split.vector_offset(first), vectors);
        } else {
            reduce_skewed_tile<T>(job, part, part.begin + split.vector_offset(first), vectors);
        }
    }
}

template <typename T>
CULVERT_INLINE void reduce_by_elements(const culvert_reduce_arguments_t &job,
                                       const reduce_part &part)
{
    const uint64_t start = part.tile * CULVERT_TILE_BYTES;
    CULVERT_EACH_THREAD(thread) {
        for (uint64_t offset = start + thread * sizeof(T);
             offset < part.bytes && offset < start + CULVERT_TILE_BYTES;
             offset += CULVERT_BLOCK_THREADS * sizeof(T)) {
            reduce_element<T>(job, part, part.begin + offset);
        }
    }
}

template <typename T> CULVERT_INLINE void reduce(const culvert_reduce_arguments_t &job)
{
    if constexpr (is_compound<T>) {
        reduce_by_elements<T>(job, reduce_part(job));
    } else {
        reduce_by_vectors<T>(job, reduce_part(job));
    }
}

#define CULVERT_REDUCE_KERNEL(name, kernel, bytes, alignment, type)                                \
    static_assert(sizeof(type) == bytes && alignof(type) == alignment);                            \
    CULVERT_KERNEL kernel(const __grid_constant__ culvert_reduce_arguments_t job)                  \
    {                                                                                              \
        reduce<type>(job);                                                                         \
    }
CULVERT_ELEMENTS(CULVERT_REDUCE_KERNEL)

#endif
