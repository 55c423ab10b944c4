/* Several strided copies in one launch. They never touch a gap. */
#ifndef CULVERT_ENGINE_KERNELS_GRID_CUH
#define CULVERT_ENGINE_KERNELS_GRID_CUH

#include "engine/kernels/copy.cuh"
#include "engine/kernels/scatter.cuh"

static_assert(sizeof(culvert_grid_arguments_t) <= 4096, "every driver takes the arguments");

CULVERT_INLINE uint64_t grid_address(const culvert_grid_t &grid, uint32_t moved)
{
    if (grid.length == 0) {
        return grid.first + moved;
    }
    const uint32_t block = moved / grid.length;
    const uint32_t row = block / grid.count[0];
    return grid.first + moved % grid.length + int64_t(block % grid.count[0]) * grid.stride[0] +
           int64_t(row % grid.count[1]) * grid.stride[1] +
           int64_t(row / grid.count[1]) * grid.extent;
}

CULVERT_INLINE uint32_t grid_alignment_bits(const culvert_grid_t &grid)
{
    return uint32_t(grid.first) | grid.length | grid.stride[0] | grid.stride[1] | grid.extent;
}

CULVERT_INLINE void grid_block(const culvert_grid_t &target, const culvert_grid_t &source,
                               uint32_t bytes, uint32_t tile)
{
    const uint32_t bits =
        grid_alignment_bits(target) | grid_alignment_bits(source) | bytes | CULVERT_VECTOR_BYTES;
    const uint32_t width = bits & -bits;
    const uint32_t start = tile * CULVERT_GRID_TILE_BYTES;
    const uint32_t end =
        bytes - start < CULVERT_GRID_TILE_BYTES ? bytes : start + CULVERT_GRID_TILE_BYTES;
    CULVERT_EACH_THREAD(thread) {
        for (uint32_t moved = start + thread * width; moved < end;
             moved += CULVERT_BLOCK_THREADS * width) {
            move_unit(grid_address(target, moved), grid_address(source, moved), width);
        }
    }
}

CULVERT_KERNEL culvert_copy_grids(const __grid_constant__ culvert_grid_arguments_t job)
{
    uint32_t tile = 0;
    const auto &own = job.entry[entry_of_block(job.entry, &tile)];
    if (own.target.length == 0 && own.source.length == 0) {
        copy_block(culvert_copy_t{own.target.first, own.source.first, own.bytes}, tile, 1,
                   [&](uint32_t) { return own.target.first; });
    } else {
        grid_block(own.target, own.source, own.bytes, tile);
    }
}

#endif
