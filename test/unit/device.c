#include "device.h"

#include "memory/import.h"
#include "network.h"
#include "unit.h"

#include <dlfcn.h>
#include <limits.h>

#define ARENA_BYTES (UINT64_C(32) << 20)

static void *driver;
static struct {
    CUdeviceptr start;
    uint64_t used;
} arenas[MODEL_HOST][NETWORK_RANKS];

void device_start(const char *failing)
{
    static const char *was_failing;
    if (driver == NULL) {
        CUcontext context = NULL;
        driver = dlopen(SIMULATED_DRIVER, RTLD_NOW);
        assert_non_null(driver);
        assert_int_equal(((__typeof__(cuInit) *)dlsym(driver, "cuInit"))(0), CUDA_SUCCESS);
        assert_int_equal(culvert_driver_load(), CULVERT_OK);
        assert_int_equal(CULVERT_CUDA(cuDevicePrimaryCtxRetain, &context, 0), CULVERT_OK);
        assert_int_equal(CULVERT_CUDA(cuCtxPushCurrent, context), CULVERT_OK);
    }
    void (*set_failure)(const char *, unsigned, unsigned, CUresult) =
        dlsym(driver, "culvert_sim_fail");
    if (was_failing != NULL) {
        set_failure(was_failing, 0, 0, CUDA_SUCCESS);
    }
    if ((was_failing = failing) != NULL) {
        set_failure(failing, 0, UINT_MAX, CUDA_ERROR_UNKNOWN);
    }
}

void *device_allocate(model_memory_t memory, int rank, size_t bytes, void **address)
{
    void *(*alias)(uintptr_t, size_t) = dlsym(driver, "culvert_sim_alias");
    CUdeviceptr *start = &arenas[memory][rank].start;
    uint64_t *used = &arenas[memory][rank].used;
    uint64_t mapped = 0;
    const CUmemAllocationHandleType type = memory == MODEL_MAPPABLE
                                               ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                               : CU_MEM_HANDLE_TYPE_NONE;
    if (*start == 0) {
        assert_int_equal(culvert_virtual_allocate(0, ARENA_BYTES, type, start, &mapped),
                         CULVERT_OK);
    }
    assert_true(*used + bytes <= ARENA_BYTES);
    *address = (void *)(uintptr_t)(*start + *used);
    *used += bytes;
    return alias((uintptr_t)*address, bytes);
}

void device_free_all(void)
{
    for (int i = 0; i < MODEL_HOST * NETWORK_RANKS; i++) {
        arenas[i % MODEL_HOST][i / MODEL_HOST].used = 0;
    }
}
