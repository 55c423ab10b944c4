/*
 * A small collective in one launch on each rank. Each block loads its share of the input into a
 * buffer that the other ranks have mapped, waits for the same block of each of them, and reads
 * their buffers. A block that has heard from all may reuse the buffer of the exchange before last.
 * The blocks count exchanges in device memory, so a graph can repeat a launch.
 */
#ifndef CULVERT_ENGINE_KERNELS_EXCHANGE_CUH
#define CULVERT_ENGINE_KERNELS_EXCHANGE_CUH

#include "engine/kernels/operations.cuh"

#include <stddef.h>

#define POLLS_BEFORE_PAUSING 256
#define VECTORS_IN_FLIGHT 4

template <typename Word> CULVERT_INLINE uint4 load_words(uint64_t address, uint32_t bytes)
{
    Word words[CULVERT_VECTOR_BYTES / sizeof(Word)] = {};
#pragma unroll
    for (uint32_t i = 0; i < CULVERT_VECTOR_BYTES / sizeof(Word); i++) {
        if (i * sizeof(Word) < bytes) {
            words[i] = CULVERT_AT(const Word, address + i * sizeof(Word));
        }
    }
    uint4 vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
}

template <typename Word>
CULVERT_INLINE void store_words(uint64_t address, uint32_t bytes, uint4 vector)
{
    Word words[CULVERT_VECTOR_BYTES / sizeof(Word)];
    memcpy(words, &vector, sizeof vector);
#pragma unroll
    for (uint32_t i = 0; i < CULVERT_VECTOR_BYTES / sizeof(Word); i++) {
        if (i * sizeof(Word) < bytes) {
            CULVERT_AT(Word, address + i * sizeof(Word)) = words[i];
        }
    }
}

/* These two take up to a vector, at any alignment. */
CULVERT_INLINE uint4 load_any(uint64_t address, uint32_t bytes)
{
    const uint64_t bits = address | bytes;
    return bits % 16 == 0  ? load_words<uint4>(address, bytes)
           : bits % 8 == 0 ? load_words<uint64_t>(address, bytes)
           : bits % 4 == 0 ? load_words<uint32_t>(address, bytes)
                           : load_words<uint8_t>(address, bytes);
}

CULVERT_INLINE void store_any(uint64_t address, uint32_t bytes, uint4 vector)
{
    const uint64_t bits = address | bytes;
    if (bits % 16 == 0) {
        store_words<uint4>(address, bytes, vector);
    } else if (bits % 8 == 0) {
        store_words<uint64_t>(address, bytes, vector);
    } else if (bits % 4 == 0) {
        store_words<uint32_t>(address, bytes, vector);
    } else {
        store_words<uint8_t>(address, bytes, vector);
    }
}

/* A block's share of each part. */
struct exchange_share {
    const culvert_exchange_arguments_t &job;
    uint64_t stride; /* between two parts in a buffer */
    uint64_t start;
    uint64_t bytes;
    uint64_t buffer; /* its offset in a rank's exchange memory */

    __device__ exchange_share(const culvert_exchange_arguments_t &arguments, uint64_t number)
        : job(arguments)
    {
        const uint32_t vectors = (job.bytes + CULVERT_VECTOR_BYTES - 1) / CULVERT_VECTOR_BYTES;
        stride = uint64_t((vectors + gridDim.x - 1) / gridDim.x) * CULVERT_VECTOR_BYTES;
        start = blockIdx.x * stride;
        bytes = start >= job.bytes ? 0 : job.bytes - start < stride ? job.bytes - start : stride;
        buffer = sizeof(culvert_exchange_head_t) + (2 * blockIdx.x + number % 2) * job.buffer_bytes;
    }

    __device__ uint64_t in_buffer(uint32_t rank, uint32_t part) const
    {
        return job.memory[rank] + buffer + part * stride;
    }

    __device__ uint32_t bytes_at(uint64_t offset) const
    {
        return bytes - offset < CULVERT_VECTOR_BYTES ? bytes - offset : CULVERT_VECTOR_BYTES;
    }

    /* Calls `work(index, offset)` for each vector that a thread has in flight from `first` on. */
    template <typename Work>
    __device__ __forceinline__ void each_vector(uint64_t first, Work work) const
    {
#pragma unroll
        for (uint32_t i = 0; i < VECTORS_IN_FLIGHT; i++) {
            if (first + i * CULVERT_TILE_BYTES < bytes) {
                work(i, first + i * CULVERT_TILE_BYTES);
            }
        }
    }
};

#define EACH_BATCH(first, share, thread)                                                           \
    for (uint64_t first = (thread)*CULVERT_VECTOR_BYTES; first < (share).bytes;                    \
         first += VECTORS_IN_FLIGHT * CULVERT_TILE_BYTES)

CULVERT_INLINE void load_share(const exchange_share &share, uint32_t thread)
{
    const culvert_exchange_arguments_t &job = share.job;
    for (uint32_t part = 0; part < job.parts; part++) {
        EACH_BATCH(first, share, thread)
        {
            uint4 values[VECTORS_IN_FLIGHT] = {};
            share.each_vector(first, [&](uint32_t i, uint64_t offset) {
                values[i] = load_any(job.input + part * job.bytes + share.start + offset,
                                     share.bytes_at(offset));
            });
            share.each_vector(first, [&](uint32_t i, uint64_t offset) {
                CULVERT_AT(uint4, share.in_buffer(job.rank, part) + offset) = values[i];
            });
        }
    }
}

CULVERT_INLINE uint64_t loaded_word(const culvert_exchange_arguments_t &job, uint32_t owner,
                                    uint32_t setter)
{
    return job.memory[owner] + offsetof(culvert_exchange_head_t, loaded) +
           (blockIdx.x * CULVERT_EXCHANGE_MAX_RANKS + setter) * sizeof(uint64_t);
}

/* Once one wait has timed out, no later one lasts. */
CULVERT_INLINE void await_rank(const culvert_exchange_arguments_t &job, uint32_t rank,
                               uint64_t number)
{
    const uint64_t gave_up = job.memory[job.rank] + offsetof(culvert_exchange_head_t, gave_up);
    uint64_t since = 0;
    for (uint64_t polls = 0; load_acquire(loaded_word(job, job.rank, rank)) < number; polls++) {
        if (polls < POLLS_BEFORE_PAUSING) {
            continue;
        }
        const uint64_t now = pause_and_read_clock();
        since = since != 0 ? since : now;
        if (load_acquire(gave_up) != 0) {
            return;
        }
        if (int64_t(now - since) > int64_t(job.timeout)) {
            store_release(job.late_rank, rank + 1, false);
            store_release(gave_up, 1, true);
        }
    }
}

CULVERT_INLINE uint4 loaded_by(const exchange_share &share, uint32_t rank, uint64_t offset)
{
    return __ldcg(&CULVERT_AT(const uint4, share.in_buffer(rank, share.job.part) + offset));
}

CULVERT_INLINE void gather_share(const exchange_share &share, uint32_t thread)
{
    const culvert_exchange_arguments_t &job = share.job;
    for (uint32_t rank = job.first; rank < job.end; rank++) {
        const uint64_t output = job.output + (rank - job.first) * job.bytes + share.start;
        EACH_BATCH(first, share, thread)
        {
            uint4 values[VECTORS_IN_FLIGHT] = {};
            share.each_vector(first, [&](uint32_t i, uint64_t offset) {
                values[i] = loaded_by(share, rank, offset);
            });
            share.each_vector(first, [&](uint32_t i, uint64_t offset) {
                store_any(output + offset, share.bytes_at(offset), values[i]);
            });
        }
    }
}

template <typename T> CULVERT_INLINE void reduce_share(const exchange_share &share, uint32_t thread)
{
    const culvert_exchange_arguments_t &job = share.job;
    constexpr uint32_t RANKS_IN_FLIGHT = 4;
#pragma unroll 1
    for (uint64_t offset = thread * CULVERT_VECTOR_BYTES; offset < share.bytes;
         offset += 2 * CULVERT_TILE_BYTES) {
        /* Two vectors at a time; without a second, the first is done twice. */
        const uint64_t offsets[] = {
            offset, offset + (offset + CULVERT_TILE_BYTES < share.bytes ? CULVERT_TILE_BYTES : 0)};
        total_of<T, uint4> totals[2] = {};
        for (uint32_t first = 0; first < job.ranks; first += RANKS_IN_FLIGHT) {
            uint4 values[2 * RANKS_IN_FLIGHT] = {};
#pragma unroll
            for (uint32_t i = 0; i < 2 * RANKS_IN_FLIGHT; i++) {
                if (first + i / 2 < job.ranks) {
                    values[i] = loaded_by(share, first + i / 2, offsets[i % 2]);
                }
            }
#pragma unroll
            for (uint32_t i = 0; i < 2 * RANKS_IN_FLIGHT; i++) {
                if (first + i / 2 < job.ranks) {
                    totals[i % 2] = first + i / 2 == 0 ? widened<T>(values[i])
                                                       : combine<lane_of<T>>(job.op, totals[i % 2],
                                                                             widened<T>(values[i]));
                }
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            store_any(job.output + share.start + offsets[i], share.bytes_at(offsets[i]),
                      rounded<T, uint4>(totals[i]));
        }
    }
}

template <typename T> CULVERT_INLINE void exchange(const culvert_exchange_arguments_t &job)
{
    const uint64_t own = job.memory[job.rank];
    const uint64_t begun =
        own + offsetof(culvert_exchange_head_t, begun) + blockIdx.x * sizeof(uint64_t);
    const uint64_t number = CULVERT_AT(const uint64_t, begun) + 1;
    const exchange_share share(job, number);
    CULVERT_EACH_THREAD(thread) {
        load_share(share, thread);
    }
    __syncthreads();
    CULVERT_EACH_THREAD(thread) {
        if (thread == job.rank) {
            CULVERT_AT(uint64_t, begun) = number;
        } else if (thread < job.ranks) {
            store_release(loaded_word(job, thread, job.rank), number, job.one_gpu);
        }
    }
    CULVERT_EACH_THREAD(thread) {
        if (thread < job.ranks && thread != job.rank) {
            await_rank(job, thread, number);
        }
    }
    __syncthreads();
    CULVERT_EACH_THREAD(thread) {
        if (job.output != 0 && job.op == CULVERT_OP_COUNT) {
            gather_share(share, thread);
        } else if (job.output != 0) {
            reduce_share<T>(share, thread);
        }
    }
}

#define CULVERT_EXCHANGE_KERNEL(name, kernel, bytes, alignment, type)                              \
    CULVERT_KERNEL kernel##_exchange(const __grid_constant__ culvert_exchange_arguments_t job)     \
    {                                                                                              \
        exchange<type>(job);                                                                       \
    }
CULVERT_SIMPLE_ELEMENTS(CULVERT_EXCHANGE_KERNEL)

#endif
