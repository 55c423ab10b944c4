/*
 * What CUDA C source needs in order to compile as C++ for the host. Blocks run one after another,
 * and the threads of a block take turns in each CULVERT_EACH_THREAD section. Every access to global
 * memory is checked, and a bad one faults the context, as on a GPU.
 */
#ifndef CULVERT_SIM_DEVICE_CODE_H
#define CULVERT_SIM_DEVICE_CODE_H

#include "sim.h"

#include <chrono>
#include <thread>
#include <type_traits>
#include <vector>

#define __device__
#define __global__ __attribute__((visibility("hidden")))
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static thread_local

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct sim_index {
    uint32_t x;
};

struct __attribute__((visibility("hidden"))) sim_touched {
    sim_region_t region;
    int end; /* for counting traffic */
    uint64_t read;
    uint64_t written;
    uint64_t
        last_read; /* neighbouring threads may load the same vector, which a cache would serve */
};

struct __attribute__((visibility("hidden"))) sim_launch {
    CUcontext context;
    uint32_t threads;
    std::vector<sim_touched> touched;
};

static thread_local sim_index blockIdx;
static thread_local sim_index gridDim;
static thread_local sim_launch *running;

/* A clock that never keeps a kernel long. */
static inline long long clock64()
{
    static thread_local long long cycles;
    return cycles += 1000;
}

static sim_touched &sim_reach(uint64_t address, size_t bytes)
{
    for (sim_touched &touched : running->touched) {
        const sim_region_t &region = touched.region;
        if (address >= region.address && address - region.address + bytes <= region.bytes) {
            return touched;
        }
    }
    SIM_LOCKED;
    const sim_region_t *region = sim_region_find(address);
    const bool other_context = region != nullptr && region->memory != nullptr &&
                               region->context != nullptr && region->context != running->context;
    if (region == nullptr || other_context || address - region->address + bytes > region->bytes ||
        !((region->access >> running->context->device) & 1)) {
        throw CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    sim_region_touch(region);
    return running->touched.emplace_back(sim_touched{*region, sim_traffic_end(region), 0, 0, 0});
}

template <typename T> static inline T *sim_translate(uint64_t address)
{
    if (address % alignof(T) != 0) {
        throw CUDA_ERROR_MISALIGNED_ADDRESS;
    }
    sim_touched &touched = sim_reach(address, sizeof(T));
    if constexpr (std::is_const_v<T>) {
        touched.read += address != touched.last_read ? sizeof(T) : 0;
        touched.last_read = address;
    } else {
        touched.written += sizeof(T);
    }
    return reinterpret_cast<T *>(touched.region.alias + (address - touched.region.address));
}

#define CULVERT_AT(type, address) (*sim_translate<type>(address))
#define CULVERT_EACH_THREAD(thread) for (uint32_t thread = 0; thread < running->threads; thread++)

static inline void store_release(uint64_t address, uint64_t value, bool)
{
    __atomic_store_n(&CULVERT_AT(uint64_t, address), value, __ATOMIC_RELEASE);
}

static inline uint64_t load_acquire(uint64_t address)
{
    return __atomic_load_n(&CULVERT_AT(const uint64_t, address), __ATOMIC_ACQUIRE);
}

static inline uint64_t pause_and_read_clock()
{
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w)
{
    return {x, y, z, w};
}

static inline uint4 __ldcs(const uint4 *address)
{
    return *address;
}

static inline uint4 __ldcg(const uint4 *address)
{
    return *address;
}

static inline void __stcs(uint4 *address, uint4 value)
{
    *address = value;
}

static inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t bits)
{
    return uint32_t((uint64_t(high) << 32 | low) >> (bits % 32));
}

static inline int __clzll(uint64_t value)
{
    return value != 0 ? __builtin_clzll(value) : 64;
}

static inline void __syncthreads() {}

#endif
