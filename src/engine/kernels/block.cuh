/*
 * What every kernel is written with: memory access, and wide loads at any alignment.
 *
 * A kernel describes one block. Per-thread work stands inside CULVERT_EACH_THREAD, and threads
 * exchange data only through shared memory, across a __syncthreads() between two such sections.
 * Global memory is reached only through CULVERT_AT. A build for another kind of processor
 * supplies its own definition of the two, and of the functions beside them.
 */
#ifndef CULVERT_ENGINE_KERNELS_BLOCK_CUH
#define CULVERT_ENGINE_KERNELS_BLOCK_CUH

#include "engine/kernels/arguments.h"

#ifdef __CUDACC__
#define CULVERT_EACH_THREAD(thread) if (const uint32_t thread = threadIdx.x; true)
#define CULVERT_AT(type, address) (*reinterpret_cast<type *>(address))

/* Between kernels that run at once. Within one GPU, these spare a flush to the whole system. */
static __device__ void store_release(uint64_t address, uint64_t value, bool one_gpu)
{
    if (one_gpu) {
        asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
    } else {
        asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
    }
}

static __device__ uint64_t load_acquire(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

/* For a kernel that waits. */
static __device__ uint64_t pause_and_read_clock()
{
    uint64_t nanoseconds;
    asm volatile("nanosleep.u32 200; mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}
#endif

#define CULVERT_KERNEL extern "C" __global__ void __launch_bounds__(CULVERT_BLOCK_THREADS)
#define CULVERT_INLINE static __device__ __forceinline__

/* Bytes `shift` to `shift + 15` of the 32 that `low` and `high` hold. */
CULVERT_INLINE uint4 vector_window(uint4 low, uint4 high, uint32_t shift)
{
    if (shift & 8) {
        low = make_uint4(low.z, low.w, high.x, high.y);
        high = make_uint4(high.z, high.w, 0, 0);
    }
    if (shift & 4) {
        low = make_uint4(low.y, low.z, low.w, high.x);
        high.x = high.y;
    }
    const uint32_t bits = (shift & 3) * 8;
    return make_uint4(__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
                      __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits));
}

/* Bulk data is marked as used once, which leaves the page tables in the L2 cache. The driver maps
 * another process's allocation with small pages unless its size is a multiple of 64 KiB, and
 * without this a large reduction over such mappings takes a quarter longer. */
CULVERT_INLINE uint4 stream_in(uint64_t address, bool bulk = true)
{
    return bulk ? __ldcs(&CULVERT_AT(const uint4, address)) : CULVERT_AT(const uint4, address);
}

CULVERT_INLINE void stream_out(uint64_t address, uint4 value, bool bulk = true)
{
    if (bulk) {
        __stcs(&CULVERT_AT(uint4, address), value);
    } else {
        CULVERT_AT(uint4, address) = value;
    }
}

/* Loads 16 bytes. Unless ALIGNED, it reads the two aligned vectors that cover them; the second is
 * the next thread's first, so it costs no memory traffic. */
template <bool ALIGNED> CULVERT_INLINE uint4 vector_load(uint64_t address, bool bulk = true)
{
    if (ALIGNED) {
        return stream_in(address, bulk);
    }
    const uint32_t shift = address % CULVERT_VECTOR_BYTES;
    const uint64_t low = address - shift;
    const uint64_t high = shift == 0 ? low : low + CULVERT_VECTOR_BYTES;
    return vector_window(stream_in(low, bulk), stream_in(high, bulk), shift);
}

/* A range, cut into a head, a body of whole vectors, and a tail. */
struct vector_split {
    uint64_t head;
    uint64_t vectors;
    uint64_t edge_bytes; /* head and tail together */

    /* The body starts on a cache line of `anchor`. It keeps a vector away from both ends of the
     * range, so that vector_load never reads outside the caller's buffer. */
    __device__ vector_split(uint64_t anchor, uint64_t bytes)
    {
        head = (-(anchor + CULVERT_VECTOR_BYTES)) % 128 + CULVERT_VECTOR_BYTES;
        const uint64_t reserved = head + CULVERT_VECTOR_BYTES;
        vectors = bytes > reserved ? (bytes - reserved) / CULVERT_VECTOR_BYTES : 0;
        edge_bytes = bytes - vectors * CULVERT_VECTOR_BYTES;
    }

    __device__ uint64_t edge_offset(uint64_t index) const
    {
        return index < head ? index : index + vectors * CULVERT_VECTOR_BYTES;
    }

    __device__ uint64_t vector_offset(uint64_t index) const
    {
        return head + index * CULVERT_VECTOR_BYTES;
    }
};

static_assert(CULVERT_BLOCK_THREADS >= 128 + 3 * CULVERT_VECTOR_BYTES,
              "one block covers the edges, a byte a thread");

#endif
