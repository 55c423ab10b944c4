/*
 * The reduction of most allreduce and reduce calls. It gives the same bits as reduce.cuh, but has
 * small arguments and few branches, and so ends up to 3 us sooner. It is safe in place, since a
 * thread stores only where it has read.
 */
#ifndef CULVERT_ENGINE_KERNELS_TOTAL_CUH
#define CULVERT_ENGINE_KERNELS_TOTAL_CUH

#include "engine/kernels/copy.cuh"
#include "engine/kernels/operations.cuh"

/* A block's reduction, in each of the two kinds of launch. */
struct only_total {
    const culvert_total_arguments_t &job;

    __device__ const culvert_total_shape_t &shape() const { return job.shape; }
    __device__ uint64_t input(uint32_t i) const { return job.operand[i].input; }
    __device__ uint64_t output(uint32_t i) const { return job.operand[i].output; }
};

struct one_of_totals {
    const culvert_totals_arguments_t &job;
    uint32_t own;

    __device__ const culvert_total_shape_t &shape() const { return job.entry[own].shape; }
    __device__ uint64_t input(uint32_t i) const
    {
        return job.addresses[job.entry[own].first_address + i];
    }
    __device__ uint64_t output(uint32_t i) const { return input(shape().inputs + i); }
};

/* V is T itself, or a vector of T. */
template <culvert_op_t OP, typename T, typename V, bool BULK = false, typename Total>
CULVERT_INLINE void total_at(const Total &job, uint64_t offset)
{
    const culvert_total_shape_t &shape = job.shape();
    constexpr uint32_t IN_FLIGHT = 4;
    total_of<T, V> total = {};
#pragma unroll 1
    for (uint32_t first = 0; first < shape.inputs; first += IN_FLIGHT) {
        V values[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i >= shape.inputs) {
                continue;
            }
            const uint64_t address = job.input(first + i) + offset;
            if constexpr (BULK) {
                values[i] = stream_in(address);
            } else {
                values[i] = CULVERT_AT(const V, address);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i < shape.inputs) {
                total = first + i == 0 ? widened<T>(values[0])
                                       : apply_lanes<OP, lane_of<T>>(total, widened<T>(values[i]));
            }
        }
    }
#pragma unroll 4
    for (uint32_t i = 0; i < shape.outputs; i++) {
        if constexpr (BULK) {
            stream_out(job.output(i) + offset, rounded<T, V>(total));
        } else {
            CULVERT_AT(V, job.output(i) + offset) = rounded<T, V>(total);
        }
    }
}

template <culvert_op_t OP, typename T, typename Total>
CULVERT_INLINE void total_block(const Total &job, uint32_t block)
{
    const culvert_total_shape_t &shape = job.shape();
    CULVERT_EACH_THREAD(thread) {
        const uint64_t index =
            (uint64_t(block) - 1) * CULVERT_BLOCK_THREADS + thread - shape.lead; /* may wrap */
        if (block == 0) {
            const uint64_t edge = thread * sizeof(T);
            const uint64_t offset =
                edge < shape.head ? edge : edge + shape.vectors * CULVERT_VECTOR_BYTES;
            if (offset < shape.bytes) {
                total_at<OP, T, T>(job, offset);
            }
        } else if (index < shape.vectors && shape.bulk) {
            total_at<OP, T, uint4, true>(job, shape.head + index * CULVERT_VECTOR_BYTES);
        } else if (index < shape.vectors) {
            total_at<OP, T, uint4>(job, shape.head + index * CULVERT_VECTOR_BYTES);
        }
    }
}

template <typename T, typename Total>
CULVERT_INLINE void total(const Total &job, uint32_t op, uint32_t block)
{
    if (op == CULVERT_OP_SUM) {
        total_block<CULVERT_OP_SUM, T>(job, block);
    } else if (op == CULVERT_OP_MIN) {
        total_block<CULVERT_OP_MIN, T>(job, block);
    } else {
        total_block<CULVERT_OP_MAX, T>(job, block);
    }
}

#define CULVERT_TOTAL_KERNELS(name, kernel, bytes, alignment, type)                                \
    CULVERT_KERNEL kernel##_total(const __grid_constant__ culvert_total_arguments_t job)           \
    {                                                                                              \
        total<type>(only_total{job}, job.op, blockIdx.x);                                          \
    }                                                                                              \
    CULVERT_KERNEL kernel##_totals(const __grid_constant__ culvert_totals_arguments_t job)         \
    {                                                                                              \
        uint32_t block = 0;                                                                        \
        const uint32_t own = entry_of_block(job.entry, &block);                                    \
        total<type>(one_of_totals{job, own}, job.op, block);                                       \
    }
CULVERT_SIMPLE_ELEMENTS(CULVERT_TOTAL_KERNELS)

#endif
