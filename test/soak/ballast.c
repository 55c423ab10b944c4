/* Device memory that is allocated only so that nobody else can have it. */
#include "soak.h"

#define MOST_BLOCKS 256
#define UNIT (2 * MIB)

static CUdeviceptr blocks[MOST_BLOCKS];
static size_t block_count;

size_t free_device_memory(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    CUDA(cuMemGetInfo, &free_bytes, &total);
    return free_bytes;
}

/* Not all that is called free can be had, and not in one block. */
static void fill(size_t spare)
{
    for (size_t limit = SIZE_MAX; block_count < MOST_BLOCKS;) {
        const size_t free_bytes = free_device_memory();
        const size_t bytes =
            culvert_min(free_bytes - culvert_min(spare, free_bytes), limit) / UNIT * UNIT;
        if (bytes == 0) {
            return;
        }
        const CUresult result = CUDA_FUNCTION(cuMemAlloc)(&blocks[block_count], bytes);
        if (result == CUDA_ERROR_OUT_OF_MEMORY) {
            limit = bytes / 2;
        } else {
            cuda_check(result, "cuMemAlloc");
            block_count++;
        }
    }
}

/* In turn, because ranks may share a GPU. */
void ballast_load(size_t spare)
{
    for (int turn = 0; turn <= ranks; turn++) {
        MPI_Barrier(WORLD);
        if (turn == rank) {
            fill(spare);
        }
    }
}

void ballast_drop(void)
{
    while (block_count > 0) {
        CUDA(cuMemFree, blocks[--block_count]);
    }
}
