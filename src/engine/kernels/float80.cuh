/*
 * x86's long double, which GPUs lack, in integer arithmetic. Sums and products round to nearest
 * even, so that they equal the host's bit for bit. Every NaN result is the default NaN.
 */
#ifndef CULVERT_ENGINE_KERNELS_FLOAT80_CUH
#define CULVERT_ENGINE_KERNELS_FLOAT80_CUH

#include "engine/kernels/block.cuh"

typedef unsigned __int128 uint128;

struct alignas(16) float80 {
    uint64_t mantissa;
    uint64_t top; /* sign and exponent in the low 16 bits; the rest is padding */

    static constexpr int BIAS = 16383;
    static constexpr int SPECIAL = 0x7fff;

    __device__ bool negative() const { return (top >> 15) & 1; }
    __device__ bool finite() const { return (top & SPECIAL) != SPECIAL; }
    __device__ bool nan() const { return !finite() && (mantissa << 1) != 0; }
    __device__ bool zero() const { return finite() && mantissa == 0; }
    /* Subnormal numbers store 0 but share the scale of exponent 1. */
    __device__ int exponent() const { return (top & SPECIAL) == 0 ? 1 : int(top & SPECIAL); }
    __device__ uint128 magnitude() const { return uint128(exponent()) << 64 | mantissa; }
};

CULVERT_INLINE float80 float80_make(bool negative, int exponent, uint64_t mantissa)
{
    return {mantissa, uint64_t(negative) << 15 | uint64_t(exponent)};
}

CULVERT_INLINE float80 float80_infinity(bool negative)
{
    return float80_make(negative, float80::SPECIAL, 1ULL << 63);
}

CULVERT_INLINE float80 float80_nan()
{
    return float80_make(true, float80::SPECIAL, 3ULL << 62);
}

/* Shifts right, and remembers in the lowest bit whether anything was lost. */
CULVERT_INLINE uint128 shift_sticky(uint128 value, int bits)
{
    if (bits >= 128) {
        return value != 0;
    }
    const uint128 kept = value >> bits;
    return kept | ((kept << bits) != value);
}

/* Rounds value * 2^(exponent - BIAS - 127). */
CULVERT_INLINE float80 float80_round(bool negative, int exponent, uint128 value)
{
    if (value == 0) {
        return float80_make(negative, 0, 0);
    }
    const uint64_t upper = uint64_t(value >> 64);
    const int leading = upper != 0 ? __clzll(upper) : 64 + __clzll(uint64_t(value));
    value <<= leading;
    exponent -= leading;
    if (exponent < 1) {
        value = shift_sticky(value, 1 - exponent);
        exponent = 1;
    }
    uint64_t mantissa = uint64_t(value >> 64);
    const uint64_t rest = uint64_t(value);
    const uint64_t half = 1ULL << 63;
    if ((rest > half || (rest == half && (mantissa & 1))) && ++mantissa == 0) {
        mantissa = half;
        exponent++;
    }
    if (exponent >= float80::SPECIAL) {
        return float80_infinity(negative);
    }
    return float80_make(negative, mantissa >= half ? exponent : 0, mantissa);
}

CULVERT_INLINE float80 operator+(float80 a, float80 b)
{
    const bool opposite = a.negative() != b.negative();
    if (a.nan() || b.nan() || (!a.finite() && !b.finite() && opposite)) {
        return float80_nan();
    }
    const bool ordered = a.magnitude() >= b.magnitude();
    const float80 large = ordered ? a : b;
    const float80 small = ordered ? b : a;
    if (!large.finite()) {
        return float80_infinity(large.negative());
    }
    /* One spare bit on top takes the carry. */
    const uint128 x = uint128(large.mantissa) << 63;
    const uint128 y =
        shift_sticky(uint128(small.mantissa) << 63, large.exponent() - small.exponent());
    if (opposite && x == y) {
        return float80_make(false, 0, 0);
    }
    return float80_round(large.negative(), large.exponent() + 1, opposite ? x - y : x + y);
}

CULVERT_INLINE float80 operator*(float80 a, float80 b)
{
    const bool negative = a.negative() != b.negative();
    if (!a.finite() || !b.finite()) {
        const bool undefined = a.nan() || b.nan() || a.zero() || b.zero();
        return undefined ? float80_nan() : float80_infinity(negative);
    }
    return float80_round(negative, a.exponent() + b.exponent() - float80::BIAS + 1,
                         uint128(a.mantissa) * b.mantissa);
}

CULVERT_INLINE float80 operator-(float80 a, float80 b)
{
    return a + float80{b.mantissa, b.top ^ 1 << 15};
}

CULVERT_INLINE bool operator==(float80 a, float80 b)
{
    return !a.nan() && ((a.zero() && b.zero()) ||
                        (a.negative() == b.negative() && a.magnitude() == b.magnitude()));
}

CULVERT_INLINE bool operator<(float80 a, float80 b)
{
    if (a.nan() || b.nan() || (a.zero() && b.zero())) {
        return false;
    }
    if (a.negative() != b.negative()) {
        return a.negative();
    }
    return a.negative() ? b.magnitude() < a.magnitude() : a.magnitude() < b.magnitude();
}

#endif
