/*
 * The floors of collectives on memory that no other rank can map. Each is the quickest known scheme
 * for its size, as bare copies and kernels with host barriers between them.
 */
#include "base/util.h"
#include "tools/bench/bench.h"

#define MEBIBYTE ((size_t)1 << 20)
#define SCRATCH_BYTES (56 * MEBIBYTE) /* of each rank, by default */
#define MOST_THROUGH_HOST (2 * MEBIBYTE)
#define MOST_THROUGH_HOST_UNDER_MPS 8192
#define MOST_READ_WHOLE (8 * MEBIBYTE)

bool is_unmappable(memory_kind_t kind)
{
    return kind == MEMORY_POOL || kind == MEMORY_MANAGED || kind == MEMORY_VMM ||
           kind == MEMORY_VMM_IMPORTED;
}

static void move_and_meet(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs)
{
    if (bytes > 0) {
        bare_move(trial, bytes, inputs, outputs);
    }
    MPI_Barrier(trial->comm);
}

/* Each rank reads as much as it has downloaded, and writes as much as it uploads. As two rows, a
 * small upload needs no context switch. */
static void through_host(const trial_t *trial)
{
    static allocation_t pinned;
    if (pinned.data == NULL) {
        pinned = allocation_create(MEMORY_PINNED, 2 * MOST_THROUGH_HOST);
    }
    const size_t half = trial->row.bytes / 2;
    const CUDA_MEMCPY2D upload = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                  .srcHost = pinned.data + MOST_THROUGH_HOST,
                                  .srcPitch = half,
                                  .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                  .dstDevice = (uintptr_t)trial->bare,
                                  .dstPitch = half,
                                  .WidthInBytes = half,
                                  .Height = 2};
    CUDA(cuMemcpyAsync, (uintptr_t)pinned.data, (uintptr_t)trial->send, 2 * half, bare_stream());
    bare_wait();
    MPI_Barrier(trial->comm);
    memory_copy(pinned.data + MOST_THROUGH_HOST, pinned.data, 2 * half, MEMORY_HOST);
    MPI_Barrier(trial->comm);
    if (cuda_takes_turns(trial->ranks)) {
        CUDA(cuMemcpy2DAsync, &upload, bare_stream());
    } else {
        CUDA(cuMemcpyAsync, upload.dstDevice, (uintptr_t)upload.srcHost, 2 * half, bare_stream());
    }
    bare_wait();
}

/* The ranks add to a total in turn, and then all but the last fetch it. */
static void in_chain(const trial_t *trial, size_t bytes)
{
    const int last = trial->ranks - 1;
    for (int turn = 0; turn <= last; turn++) {
        move_and_meet(trial, turn == trial->rank ? bytes : 0, turn > 0 ? 2 : 1,
                      turn == last ? 2 : 1);
    }
    move_and_meet(trial, trial->rank > 0 && trial->rank < last ? bytes : 0, 1, 1);
    move_and_meet(trial, trial->rank == 0 ? bytes : 0, 1, 1);
}

/* Each rank reduces a slice. It fetches the others' results while it loads the next piece. */
static void by_slices(const trial_t *trial)
{
    size_t fetched = 0;
    for (size_t done = 0; done < trial->row.bytes; done += SCRATCH_BYTES) {
        const size_t slice = culvert_min(trial->row.bytes - done, SCRATCH_BYTES) / trial->ranks;
        move_and_meet(trial, fetched + slice * (trial->ranks - 1), 1, 1);
        move_and_meet(trial, slice, trial->ranks, 2);
        fetched = slice * (trial->ranks - 1);
    }
    move_and_meet(trial, fetched, 1, 1);
}

void unmappable_allreduce_floor(const trial_t *trial)
{
    const size_t bytes = trial->row.bytes;
    const size_t piece = SCRATCH_BYTES * trial->ranks;
    if (bytes <=
        (cuda_takes_turns(trial->ranks) ? MOST_THROUGH_HOST : MOST_THROUGH_HOST_UNDER_MPS)) {
        through_host(trial);
    } else if (cuda_takes_turns(trial->ranks)) {
        for (size_t done = 0; done < bytes; done += piece) {
            in_chain(trial, culvert_min(bytes - done, piece));
        }
    } else if (bytes * trial->ranks <= MOST_READ_WHOLE) {
        move_and_meet(trial, bytes, 1, 1);
        move_and_meet(trial, bytes, trial->ranks, 1);
    } else {
        by_slices(trial);
    }
}

void unmappable_alltoall_floor(const trial_t *trial)
{
    if (cuda_takes_turns(trial->ranks) && trial->row.bytes <= MOST_THROUGH_HOST) {
        through_host(trial);
        return;
    }
    for (size_t done = 0; done < trial->row.bytes; done += SCRATCH_BYTES) {
        const size_t bytes = culvert_min(trial->row.bytes - done, SCRATCH_BYTES);
        move_and_meet(trial, bytes, 1, 1);
        move_and_meet(trial, bytes - bytes / trial->ranks, 1, 1);
    }
}
