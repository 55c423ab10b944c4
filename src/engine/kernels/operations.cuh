/* MPI's predefined operations, on one element and on a vector of them. */
#ifndef CULVERT_ENGINE_KERNELS_OPERATIONS_CUH
#define CULVERT_ENGINE_KERNELS_OPERATIONS_CUH

#include "engine/kernels/float80.cuh"
#include "engine/kernels/half.h"

#include <string.h>
#include <type_traits>

template <culvert_op_t OP, typename T> CULVERT_INLINE T apply(T a, T b)
{
    if constexpr (OP == CULVERT_OP_MIN) {
        return b < a ? b : a;
    } else if constexpr (OP == CULVERT_OP_MAX) {
        return a < b ? b : a;
    } else if constexpr (!std::is_integral_v<T>) {
        return OP == CULVERT_OP_SUM ? a + b : a * b;
    } else {
        /* Unsigned arithmetic wraps where signed overflow would be undefined. */
        const uint64_t x = a;
        const uint64_t y = b;
        switch (OP) {
        case CULVERT_OP_SUM:
            return T(x + y);
        case CULVERT_OP_PROD:
            return T(x * y);
        case CULVERT_OP_LAND:
            return T(a && b);
        case CULVERT_OP_LOR:
            return T(a || b);
        case CULVERT_OP_LXOR:
            return T(!a != !b);
        case CULVERT_OP_BAND:
            return T(x & y);
        case CULVERT_OP_BOR:
            return T(x | y);
        default:
            return T(x ^ y);
        }
    }
}

/* V is T itself, or a vector of T. */
template <culvert_op_t OP, typename T, typename V> CULVERT_INLINE V apply_lanes(V a, V b)
{
    constexpr size_t lanes = sizeof(V) / sizeof(T);
    T left[lanes];
    T right[lanes];
    memcpy(left, &a, sizeof a);
    memcpy(right, &b, sizeof b);
    for (size_t lane = 0; lane < lanes; lane++) {
        left[lane] = apply<OP>(left[lane], right[lane]);
    }
    memcpy(&a, left, sizeof a);
    return a;
}

/* All threads take the same branch, and the kernels wait for memory, so choosing the operation
 * here costs nothing and saves a kernel for each. */
template <typename T, typename V> CULVERT_INLINE V combine(uint32_t op, V a, V b)
{
    if constexpr (std::is_integral_v<T>) {
        switch (op) {
        case CULVERT_OP_LAND:
            return apply_lanes<CULVERT_OP_LAND, T>(a, b);
        case CULVERT_OP_LOR:
            return apply_lanes<CULVERT_OP_LOR, T>(a, b);
        case CULVERT_OP_LXOR:
            return apply_lanes<CULVERT_OP_LXOR, T>(a, b);
        case CULVERT_OP_BAND:
            return apply_lanes<CULVERT_OP_BAND, T>(a, b);
        case CULVERT_OP_BOR:
            return apply_lanes<CULVERT_OP_BOR, T>(a, b);
        case CULVERT_OP_BXOR:
            return apply_lanes<CULVERT_OP_BXOR, T>(a, b);
        }
    }
    switch (op) {
    case CULVERT_OP_SUM:
        return apply_lanes<CULVERT_OP_SUM, T>(a, b);
    case CULVERT_OP_PROD:
        return apply_lanes<CULVERT_OP_PROD, T>(a, b);
    case CULVERT_OP_MIN:
        return apply_lanes<CULVERT_OP_MIN, T>(a, b);
    default:
        return apply_lanes<CULVERT_OP_MAX, T>(a, b);
    }
}

struct float16 {
    uint16_t bits;
    static __device__ float widen(uint16_t bits) { return culvert_float16_widen(bits); }
    static __device__ uint16_t round(float value) { return culvert_float16_round(value); }
};

struct bfloat16 {
    uint16_t bits;
    static __device__ float widen(uint16_t bits) { return culvert_bfloat16_widen(bits); }
    static __device__ uint16_t round(float value) { return culvert_bfloat16_round(value); }
};

template <typename T>
constexpr bool is_half = std::is_same_v<T, float16> || std::is_same_v<T, bfloat16>;

template <size_t LANES> struct floats {
    float lane[LANES];
};

/* A total of 16-bit floats is kept in floats, and rounded when it is stored. Any other is kept as
 * it is. These are its lanes, and the total of a V. */
template <typename T> using lane_of = std::conditional_t<is_half<T>, float, T>;
template <typename T, typename V>
using total_of = std::conditional_t<is_half<T>, floats<sizeof(V) / sizeof(T)>, V>;

template <typename T, typename V> CULVERT_INLINE total_of<T, V> widened(V value)
{
    if constexpr (is_half<T>) {
        uint16_t halves[sizeof(V) / sizeof(T)];
        total_of<T, V> total;
        memcpy(halves, &value, sizeof value);
        for (size_t lane = 0; lane < sizeof(V) / sizeof(T); lane++) {
            total.lane[lane] = T::widen(halves[lane]);
        }
        return total;
    } else {
        return value;
    }
}

template <typename T, typename V> CULVERT_INLINE V rounded(total_of<T, V> total)
{
    if constexpr (is_half<T>) {
        uint16_t halves[sizeof(V) / sizeof(T)];
        V value;
        for (size_t lane = 0; lane < sizeof(V) / sizeof(T); lane++) {
            halves[lane] = T::round(total.lane[lane]);
        }
        memcpy(&value, halves, sizeof value);
        return value;
    } else {
        return total;
    }
}

/* The elements below have two members. They are reached a member at a time, because they may be
 * aligned to one member only, and their padding is not ours to touch. */
template <typename First, typename Second> struct two_members {
    First first;
    Second second;
};

/* Only for products: a sum is that of twice as many real numbers. */
template <typename T> struct complex_of : two_members<T, T> {
    static __device__ complex_of combine(uint32_t, complex_of a, complex_of b)
    {
        return {{a.first * b.first - a.second * b.second, a.first * b.second + a.second * b.first}};
    }
};

template <typename T, typename Index = int32_t> struct located : two_members<T, Index> {
    static __device__ located combine(uint32_t op, located a, located b)
    {
        if (a.first == b.first) {
            return {{b.first, a.second < b.second ? a.second : b.second}};
        }
        return (op == CULVERT_OP_MINLOC ? a.first < b.first : b.first < a.first) ? a : b;
    }
};

template <typename T> using located_alike = located<T, T>;

template <typename T, typename = void> constexpr bool is_compound = false;
template <typename T> constexpr bool is_compound<T, std::void_t<decltype(T::second)>> = true;

/* Where the second member lies, as in C. */
template <typename T>
constexpr size_t second_offset = sizeof(T::first) > sizeof(T::second) ? sizeof(T::first)
                                                                      : sizeof(T::second);

template <typename T> CULVERT_INLINE T load_element(uint64_t address)
{
    if constexpr (is_compound<T>) {
        return {{CULVERT_AT(const decltype(T::first), address),
                 CULVERT_AT(const decltype(T::second), address + second_offset<T>)}};
    } else {
        return CULVERT_AT(const T, address);
    }
}

template <typename T> CULVERT_INLINE void store_element(uint64_t address, T value)
{
    if constexpr (is_compound<T>) {
        CULVERT_AT(decltype(T::first), address) = value.first;
        CULVERT_AT(decltype(T::second), address + second_offset<T>) = value.second;
    } else {
        CULVERT_AT(T, address) = value;
    }
}

template <typename T>
CULVERT_INLINE total_of<T, T> combine_elements(uint32_t op, total_of<T, T> a, total_of<T, T> b)
{
    if constexpr (is_compound<T>) {
        return T::combine(op, a, b);
    } else {
        return combine<lane_of<T>>(op, a, b);
    }
}

#endif
