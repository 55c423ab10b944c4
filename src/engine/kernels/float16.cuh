/* IEEE half precision. A sum or product of two is worked out as a float and rounded once more,
 * which gives the correctly rounded result. */
#ifndef CULVERT_ENGINE_KERNELS_FLOAT16_CUH
#define CULVERT_ENGINE_KERNELS_FLOAT16_CUH

#include "engine/kernels/block.cuh"

struct float16 {
    uint16_t bits;
};

/* A build for another kind of processor supplies these two. */
#ifdef __CUDACC__
CULVERT_INLINE float float_of_half(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

CULVERT_INLINE uint16_t half_of_float(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

CULVERT_INLINE float16 operator+(float16 a, float16 b)
{
    return {half_of_float(float_of_half(a.bits) + float_of_half(b.bits))};
}

CULVERT_INLINE float16 operator*(float16 a, float16 b)
{
    return {half_of_float(float_of_half(a.bits) * float_of_half(b.bits))};
}

CULVERT_INLINE bool operator<(float16 a, float16 b)
{
    return float_of_half(a.bits) < float_of_half(b.bits);
}

#endif
