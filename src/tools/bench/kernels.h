/* The arguments of the benchmark's own kernels, which are the floor and the application's step. */
#ifndef CULVERT_BENCH_KERNELS_H
#define CULVERT_BENCH_KERNELS_H

#include <stdint.h>

/* Every output receives the sum of the inputs. All are `vectors` of 16 aligned bytes, end to end.
 */
typedef struct {
    uint64_t inputs;
    uint64_t outputs;
    uint64_t vectors;
    uint32_t input_count;
    uint32_t output_count;
} bench_move_t;

/* Copies `count` words of 8 bytes, `stride` bytes apart. */
typedef struct {
    uint64_t target;
    uint64_t source;
    uint64_t count;
    uint64_t stride;
} bench_strided_t;

#endif
