/*
 * The reduction of most allreduce and reduce calls. It gives the same bits as reduce.cuh, but has
 * small arguments and few branches, and so ends up to 3 us sooner. It is safe in place, since a
 * thread stores only where it has read.
 */
#ifndef CULVERT_ENGINE_KERNELS_TOTAL_CUH
#define CULVERT_ENGINE_KERNELS_TOTAL_CUH

#include "engine/kernels/operations.cuh"

/* V is T itself, or a vector of T. */
template <culvert_op_t OP, typename T, typename V, bool BULK = false>
CULVERT_INLINE void total_at(const culvert_total_arguments_t &job, uint64_t offset)
{
    constexpr uint32_t IN_FLIGHT = 4;
    V total = {};
#pragma unroll 1
    for (uint32_t first = 0; first < job.inputs; first += IN_FLIGHT) {
        V values[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            const uint64_t address = job.operand[first + i].input + offset;
            if (first + i >= job.inputs) {
                continue;
            }
            if constexpr (BULK) {
                values[i] = stream_in(address);
            } else {
                values[i] = CULVERT_AT(const V, address);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i < job.inputs) {
                total = first + i == 0 ? values[0] : apply_lanes<OP, T>(total, values[i]);
            }
        }
    }
#pragma unroll 4
    for (uint32_t i = 0; i < job.outputs; i++) {
        if constexpr (BULK) {
            stream_out(job.operand[i].output + offset, total);
        } else {
            CULVERT_AT(V, job.operand[i].output + offset) = total;
        }
    }
}

template <culvert_op_t OP, typename T>
CULVERT_INLINE void total_block(const culvert_total_arguments_t &job)
{
    CULVERT_EACH_THREAD(thread) {
        const uint64_t index =
            (uint64_t(blockIdx.x) - 1) * CULVERT_BLOCK_THREADS + thread - job.lead; /* may wrap */
        if (blockIdx.x == 0) {
            const uint64_t edge = thread * sizeof(T);
            const uint64_t offset =
                edge < job.head ? edge : edge + job.vectors * CULVERT_VECTOR_BYTES;
            if (offset < job.bytes) {
                total_at<OP, T, T>(job, offset);
            }
        } else if (index < job.vectors && job.bulk) {
            total_at<OP, T, uint4, true>(job, job.head + index * CULVERT_VECTOR_BYTES);
        } else if (index < job.vectors) {
            total_at<OP, T, uint4>(job, job.head + index * CULVERT_VECTOR_BYTES);
        }
    }
}

template <typename T> CULVERT_INLINE void total(const culvert_total_arguments_t &job)
{
    if (job.op == CULVERT_OP_SUM) {
        total_block<CULVERT_OP_SUM, T>(job);
    } else if (job.op == CULVERT_OP_MIN) {
        total_block<CULVERT_OP_MIN, T>(job);
    } else {
        total_block<CULVERT_OP_MAX, T>(job);
    }
}

#define CULVERT_TOTAL_KERNEL(name, kernel, bytes, alignment, type)                                 \
    CULVERT_KERNEL kernel##_total(const __grid_constant__ culvert_total_arguments_t job)           \
    {                                                                                              \
        total<type>(job);                                                                          \
    }
CULVERT_SIMPLE_ELEMENTS(CULVERT_TOTAL_KERNEL)

#endif
