/* Contiguous copies with 16-byte accesses, whatever the alignment of their two ends. */
#ifndef CULVERT_ENGINE_KERNELS_COPY_CUH
#define CULVERT_ENGINE_KERNELS_COPY_CUH

#include "engine/kernels/block.cuh"

/* Both ends of a launch this small fit the L2 cache, where the next kernel may find them. */
#define CACHED_BLOCKS ((UINT64_C(16) << 20) / CULVERT_TILE_BYTES)

/* One tile of a copy. Tiles are aligned to their size in the first target, so that each touches one
 * page, which is a little faster. `target(i)` gives each of the places that the bytes go to. */
template <bool ALIGNED, typename Target>
CULVERT_INLINE void copy_tile(const culvert_copy_t &copy, uint64_t tile, uint32_t thread,
                              uint32_t targets, Target target)
{
    const vector_split split(copy.target, copy.bytes);
    if (tile == 0 && thread < split.edge_bytes) {
        const uint64_t offset = split.edge_offset(thread);
        const uint8_t byte = CULVERT_AT(const uint8_t, copy.source + offset);
        for (uint32_t each = 0; each < targets; each++) {
            CULVERT_AT(uint8_t, target(each) + offset) = byte;
        }
    }
    /* One vector for each thread measured faster than two or four. */
    const uint64_t lead = (copy.target % CULVERT_TILE_BYTES + split.head) / CULVERT_VECTOR_BYTES;
    const uint64_t index = tile * CULVERT_BLOCK_THREADS + thread - lead; /* may wrap */
    const bool bulk = targets > 1 || gridDim.x > CACHED_BLOCKS;
    if (index < split.vectors) {
        const uint64_t offset = split.vector_offset(index);
        const uint4 value = vector_load<ALIGNED>(copy.source + offset, bulk);
        for (uint32_t each = 0; each < targets; each++) {
            stream_out(target(each) + offset, value, bulk);
        }
    }
}

template <typename Target>
CULVERT_INLINE void copy_block(const culvert_copy_t &copy, uint64_t tile, uint32_t targets,
                               Target target)
{
    CULVERT_EACH_THREAD(thread) {
        if ((copy.source - copy.target) % CULVERT_VECTOR_BYTES == 0) {
            copy_tile<true>(copy, tile, thread, targets, target);
        } else {
            copy_tile<false>(copy, tile, thread, targets, target);
        }
    }
}

CULVERT_KERNEL culvert_copy(const __grid_constant__ culvert_copy_t copy)
{
    copy_block(copy, blockIdx.x, 1, [&](uint32_t) { return copy.target; });
}

/* Which of a launch's copies this block works on, and on which tile of it. */
template <typename Entry, uint32_t COUNT>
CULVERT_INLINE uint32_t entry_of_block(const Entry (&entry)[COUNT], uint32_t *tile)
{
    static_assert(COUNT <= CULVERT_BATCH_MAX_COPIES, "the search reaches the last entry");
    uint32_t own = 0;
    for (uint32_t step = CULVERT_BATCH_MAX_COPIES / 2; step > 0; step /= 2) {
        own += own + step < COUNT && entry[own + step - 1].end_block <= blockIdx.x ? step : 0;
    }
    *tile = blockIdx.x - (own > 0 ? entry[own - 1].end_block : 0);
    return own;
}

CULVERT_KERNEL culvert_copy_batch(const __grid_constant__ culvert_batch_arguments_t job)
{
    uint32_t tile = 0;
    const uint32_t own = entry_of_block(job.entry, &tile);
    copy_block(job.entry[own].copy, tile, job.entry[own].targets,
               [&](uint32_t each) { return job.entry[own + each].copy.target; });
}

#endif
