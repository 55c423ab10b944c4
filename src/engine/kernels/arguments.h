/*
 * What the engine passes to its kernels. Both C and CUDA C read this file, so it holds plain
 * structures only. Addresses are integers because the host never dereferences them.
 */
#ifndef CULVERT_ENGINE_KERNELS_ARGUMENTS_H
#define CULVERT_ENGINE_KERNELS_ARGUMENTS_H

#include "base/run.h"

#include <stdint.h>

#define CULVERT_BLOCK_THREADS 256
#define CULVERT_VECTOR_BYTES 16
#define CULVERT_REDUCE_MAX_OPERANDS 64
#define CULVERT_TOTAL_MAX_OPERANDS 16
#define CULVERT_TOTALS_MAX 32 /* these two fit 4 KiB of arguments */
#define CULVERT_TOTALS_MAX_ADDRESSES 320
#define CULVERT_BATCH_MAX_COPIES 64
#define CULVERT_EXCHANGE_MAX_RANKS 16
#define CULVERT_EXCHANGE_MAX_BLOCKS 32
#define CULVERT_GRID_MAX_COPIES 56 /* as many as fit 4 KiB of arguments */
#define CULVERT_GRID_TILE_BYTES 2048
#define CULVERT_TILE_BYTES ((uint64_t)CULVERT_BLOCK_THREADS * CULVERT_VECTOR_BYTES)

typedef enum {
    CULVERT_OP_SUM,
    CULVERT_OP_PROD,
    CULVERT_OP_MIN,
    CULVERT_OP_MAX,
    CULVERT_OP_LAND,
    CULVERT_OP_LOR,
    CULVERT_OP_LXOR,
    CULVERT_OP_BAND,
    CULVERT_OP_BOR,
    CULVERT_OP_BXOR,
    CULVERT_OP_MINLOC,
    CULVERT_OP_MAXLOC,
    CULVERT_OP_COUNT
} culvert_op_t;

/* What a reduction gives each output. Inputs are always combined from left to right. */
typedef enum {
    CULVERT_REDUCE_TOTAL,   /* all inputs */
    CULVERT_REDUCE_SCATTER, /* its own part of that */
    CULVERT_REDUCE_SCAN,    /* the inputs up to its own */
    CULVERT_REDUCE_EXSCAN   /* those before its own */
} culvert_reduce_kind_t;

/* X(enumerator, kernel name, extent, alignment, type inside the kernel) */
#define CULVERT_SIMPLE_ELEMENTS(X)                                                                 \
    X(INT8, culvert_reduce_int8, 1, 1, int8_t)                                                     \
    X(INT16, culvert_reduce_int16, 2, 2, int16_t)                                                  \
    X(INT32, culvert_reduce_int32, 4, 4, int32_t)                                                  \
    X(INT64, culvert_reduce_int64, 8, 8, int64_t)                                                  \
    X(UINT8, culvert_reduce_uint8, 1, 1, uint8_t)                                                  \
    X(UINT16, culvert_reduce_uint16, 2, 2, uint16_t)                                               \
    X(UINT32, culvert_reduce_uint32, 4, 4, uint32_t)                                               \
    X(UINT64, culvert_reduce_uint64, 8, 8, uint64_t)                                               \
    X(FLOAT16, culvert_reduce_float16, 2, 2, float16)                                              \
    X(BFLOAT16, culvert_reduce_bfloat16, 2, 2, bfloat16)                                           \
    X(FLOAT32, culvert_reduce_float32, 4, 4, float)                                                \
    X(FLOAT64, culvert_reduce_float64, 8, 8, double)
#define CULVERT_ELEMENTS(X)                                                                        \
    CULVERT_SIMPLE_ELEMENTS(X)                                                                     \
    X(FLOAT80, culvert_reduce_float80, 16, 16, float80)                                            \
    X(COMPLEX32, culvert_reduce_complex32, 8, 4, complex_of<float>)                                \
    X(COMPLEX64, culvert_reduce_complex64, 16, 8, complex_of<double>)                              \
    X(COMPLEX80, culvert_reduce_complex80, 32, 16, complex_of<float80>)                            \
    X(INT16_INT, culvert_reduce_int16_int, 8, 4, located<int16_t>)                                 \
    X(INT32_INT, culvert_reduce_int32_int, 8, 4, located<int32_t>)                                 \
    X(INT64_INT, culvert_reduce_int64_int, 16, 8, located<int64_t>)                                \
    X(FLOAT32_INT, culvert_reduce_float32_int, 8, 4, located<float>)                               \
    X(FLOAT64_INT, culvert_reduce_float64_int, 16, 8, located<double>)                             \
    X(FLOAT80_INT, culvert_reduce_float80_int, 32, 16, located<float80>)                           \
    X(FLOAT32_PAIR, culvert_reduce_float32_pair, 8, 4, located_alike<float>)                       \
    X(FLOAT64_PAIR, culvert_reduce_float64_pair, 16, 8, located_alike<double>)

typedef enum {
#define CULVERT_ELEMENT_ENUMERATOR(name, ...) CULVERT_ELEMENT_##name,
    CULVERT_ELEMENTS(CULVERT_ELEMENT_ENUMERATOR) CULVERT_ELEMENT_COUNT
} culvert_element_t;

typedef struct {
    uint64_t target;
    uint64_t source;
    uint64_t bytes;
} culvert_copy_t;

/* Several contiguous copies in one launch. No target overlaps another, or any source. */
typedef struct {
    struct {
        culvert_copy_t copy;
        uint32_t end_block; /* the blocks before this one belong to the entries up to here */
        /* This entry and so many less one after it read the same bytes, and their targets are
         * equal modulo 16. The others of them have no blocks of their own. */
        uint32_t targets;
    } entry[CULVERT_BATCH_MAX_COPIES];
} culvert_batch_arguments_t;

/* One end of a copy between layouts. */
typedef struct {
    uint64_t base;
    uint64_t position;     /* packed offset of the first byte to move */
    uint64_t element_size; /* 0: contiguous, and the fields below are unused */
    int64_t extent;
    uint64_t run_count;
    uint64_t runs; /* culvert_run_t[run_count] in device memory, when there are several */
    culvert_run_t only_run;
} culvert_kernel_layout_t;

typedef struct {
    culvert_kernel_layout_t target;
    culvert_kernel_layout_t source;
    uint64_t bytes;
    uint64_t width; /* a power of two, at most 16, that divides every address and length */
} culvert_scatter_arguments_t;

/* A layout of one run, small enough that many fit a launch. */
typedef struct {
    uint64_t first;  /* the address of the first block */
    uint32_t length; /* of a block; 0: contiguous */
    uint32_t count[CULVERT_RUN_LEVELS];
    int32_t stride[CULVERT_RUN_LEVELS];
    int32_t extent;
} culvert_grid_t;

/* Several copies between such layouts in one launch, such as the faces, edges and corners of a
 * halo. */
typedef struct {
    struct {
        culvert_grid_t target;
        culvert_grid_t source;
        uint32_t bytes;
        uint32_t end_block; /* as in a batch */
    } entry[CULVERT_GRID_MAX_COPIES];
} culvert_grid_arguments_t;

/* An output of 0 is left out. An output may be any input at the same address. */
typedef struct {
    uint64_t bytes; /* the count times the extent */
    uint32_t op;
    uint32_t reduce_kind;
    uint32_t operands;
    uint32_t congruent; /* all addresses are equal modulo 16 */
    uint64_t anchor;    /* one of the outputs */
    struct {
        uint64_t input;
        uint64_t output; /* when scattering, where offset 0 would be */
        uint64_t begin;  /* and the offsets of its part */
        uint64_t end;
    } operand[CULVERT_REDUCE_MAX_OPERANDS];
} culvert_reduce_arguments_t;

/* The commonest of those: the sum, minimum or maximum of a few inputs of a simple element, with all
 * addresses equal modulo 16. The first block takes what lies outside the vectors, and each other
 * one a tile. */
typedef struct {
    uint64_t bytes;
    uint64_t vectors;
    uint32_t head; /* the bytes before the first vector */
    uint8_t lead;  /* the idle threads of the first tile, which make the others start on a page */
    uint8_t inputs;
    uint8_t outputs;
    uint8_t bulk; /* see stream_in */
} culvert_total_shape_t;

typedef struct {
    culvert_total_shape_t shape;
    uint32_t op;
    struct {
        uint64_t input;
        uint64_t output;
    } operand[CULVERT_TOTAL_MAX_OPERANDS];
} culvert_total_arguments_t;

/* Several of those in one launch. */
typedef struct {
    uint32_t op;
    struct {
        culvert_total_shape_t shape;
        uint32_t first_address; /* the index of its first input; the outputs follow the inputs */
        uint32_t end_block;     /* as in a batch of copies */
    } entry[CULVERT_TOTALS_MAX];
    uint64_t addresses[CULVERT_TOTALS_MAX_ADDRESSES];
} culvert_totals_arguments_t;

/* The start of a rank's exchange memory. Two buffers for each block follow, which its exchanges
 * take in turn. It starts as zeros. */
typedef struct {
    uint64_t begun[CULVERT_EXCHANGE_MAX_BLOCKS]; /* how many exchanges each block has begun */
    /* How many the same block of each rank has loaded. */
    uint64_t loaded[CULVERT_EXCHANGE_MAX_BLOCKS][CULVERT_EXCHANGE_MAX_RANKS];
    uint64_t gave_up;
    uint64_t unused[31];
} culvert_exchange_head_t;

/* A whole collective, or with no bytes a barrier. A buffer is a row of parts of `bytes` each. */
typedef struct {
    uint64_t input;
    uint64_t output; /* or 0 */
    uint64_t bytes;
    uint64_t buffer_bytes; /* of each one of a block */
    uint64_t timeout;      /* in nanoseconds */
    uint64_t late_rank;    /* a pinned word, for the rank that did not come in time, plus 1 */
    uint32_t op;           /* CULVERT_OP_COUNT: each rank's part gets a place of its own */
    uint8_t rank;
    uint8_t ranks;
    uint8_t parts; /* of the input */
    uint8_t
        part; /* that this rank takes; unless it reduces, from the ranks `first` to before `end` */
    uint8_t first;
    uint8_t end;
    uint8_t one_gpu;
    uint64_t memory[CULVERT_EXCHANGE_MAX_RANKS];
} culvert_exchange_arguments_t;

#endif
