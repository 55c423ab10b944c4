/*
 * The two 16-bit floats, to and from float. Both C and CUDA C read this file, so the host and the
 * kernels give the same bits. Rounding is to the nearest, with ties to even, and every NaN becomes
 * the one that the GPU's own conversion makes. No step has a subnormal float, which the
 * application may have told the processor to flush, unless the value itself is one.
 */
#ifndef CULVERT_ENGINE_KERNELS_HALF_H
#define CULVERT_ENGINE_KERNELS_HALF_H

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define CULVERT_HALF_INLINE static __device__ __forceinline__
#else
#define CULVERT_HALF_INLINE static inline
#endif

#define CULVERT_HALF_NAN 0x7fffU
#define CULVERT_FLOAT_INFINITY 0x7f800000U
/* Between the exponents of float and float16, in a float's place for them. */
#define CULVERT_FLOAT16_REBIAS ((127U - 15U) << 23)

CULVERT_HALF_INLINE float culvert_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

CULVERT_HALF_INLINE uint32_t culvert_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops so many low bits, and rounds. */
CULVERT_HALF_INLINE uint32_t culvert_round_bits(uint32_t bits, unsigned dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

CULVERT_HALF_INLINE float culvert_bfloat16_widen(uint16_t half)
{
    return culvert_float_from_bits((uint32_t)half << 16);
}

CULVERT_HALF_INLINE uint16_t culvert_bfloat16_round(float value)
{
    const uint32_t bits = culvert_float_bits(value);
    return (uint16_t)((bits & INT32_MAX) > CULVERT_FLOAT_INFINITY ? CULVERT_HALF_NAN
                                                                  : culvert_round_bits(bits, 16));
}

CULVERT_HALF_INLINE float culvert_float16_widen(uint16_t half)
{
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
#else
    const uint32_t magnitude = half & 0x7fffU;
    const uint32_t subnormal = culvert_float_bits((float)(int32_t)magnitude * 0x1p-24F);
    const uint32_t other =
        (magnitude << 13) + (magnitude < 0x7c00U ? 1 : 2) * CULVERT_FLOAT16_REBIAS;
    const uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400U);
    return culvert_float_from_bits((half & 0x8000U) << 16 | (subnormal & is_subnormal) |
                                   (other & ~is_subnormal));
#endif
}

CULVERT_HALF_INLINE uint16_t culvert_float16_round(float value)
{
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    const uint32_t bits = culvert_float_bits(value);
    const uint32_t magnitude = bits & INT32_MAX;
    /* Beside 0.5, a float's last bit is worth what a subnormal float16's is. */
    const uint32_t subnormal =
        culvert_float_bits(culvert_float_from_bits(magnitude) + 0.5F) - culvert_float_bits(0.5F);
    const uint32_t normal = culvert_round_bits(magnitude - CULVERT_FLOAT16_REBIAS, 13);
    const uint32_t is_subnormal = -(uint32_t)(magnitude < culvert_float_bits(0x1p-14F));
    const uint32_t finite = (subnormal & is_subnormal) | (normal & ~is_subnormal);
    const uint32_t rounded = (bits >> 16 & 0x8000U) | (finite < 0x7c00U ? finite : 0x7c00U);
    return (uint16_t)(magnitude > CULVERT_FLOAT_INFINITY ? CULVERT_HALF_NAN : rounded);
#endif
}

#endif
