/* A copy from one layout to another, which packs and unpacks too. It never touches a gap. */
#ifndef CULVERT_ENGINE_KERNELS_SCATTER_CUH
#define CULVERT_ENGINE_KERNELS_SCATTER_CUH

#include "engine/kernels/block.cuh"

CULVERT_INLINE culvert_run_t run_holding(const culvert_kernel_layout_t &layout, uint64_t position)
{
    if (layout.run_count == 1) {
        return layout.only_run;
    }
    uint64_t low = 0;
    uint64_t high = layout.run_count;
    while (high - low > 1) {
        const uint64_t middle = (low + high) / 2;
        const uint64_t run = layout.runs + middle * sizeof(culvert_run_t);
        if (CULVERT_AT(const culvert_run_t, run).position <= position) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return CULVERT_AT(const culvert_run_t, layout.runs + low * sizeof(culvert_run_t));
}

CULVERT_INLINE uint64_t layout_address(const culvert_kernel_layout_t &layout, uint64_t moved)
{
    const uint64_t position = layout.position + moved;
    if (layout.element_size == 0) {
        return layout.base + position;
    }
    const uint64_t element = position / layout.element_size;
    const uint64_t in_element = position % layout.element_size;
    const culvert_run_t run = run_holding(layout, in_element);
    const uint64_t block = (in_element - run.position) / run.length;
    return layout.base + element * layout.extent + run.offset +
           block / run.count[0] * run.stride[1] + block % run.count[0] * run.stride[0] +
           (in_element - run.position) % run.length;
}

CULVERT_INLINE void move_unit(uint64_t target, uint64_t source, uint64_t width)
{
    switch (width) {
    case 16:
        CULVERT_AT(uint4, target) = CULVERT_AT(const uint4, source);
        break;
    case 8:
        CULVERT_AT(uint64_t, target) = CULVERT_AT(const uint64_t, source);
        break;
    case 4:
        CULVERT_AT(uint32_t, target) = CULVERT_AT(const uint32_t, source);
        break;
    case 2:
        CULVERT_AT(uint16_t, target) = CULVERT_AT(const uint16_t, source);
        break;
    default:
        CULVERT_AT(uint8_t, target) = CULVERT_AT(const uint8_t, source);
    }
}

CULVERT_KERNEL culvert_scatter(const __grid_constant__ culvert_scatter_arguments_t job)
{
    const uint64_t tile = CULVERT_BLOCK_THREADS * job.width;
    CULVERT_EACH_THREAD(thread) {
        for (uint64_t moved = blockIdx.x * tile + thread * job.width; moved < job.bytes;
             moved += gridDim.x * tile) {
            move_unit(layout_address(job.target, moved), layout_address(job.source, moved),
                      job.width);
        }
    }
}

#endif
