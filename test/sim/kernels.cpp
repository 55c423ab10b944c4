/* Modules and launches. Machine code cannot run here, so any image loads, and a function is one of
 * the project's own kernels, compiled for the host from the same source. */
#include "device_code.h"

#include "engine/kernels/kernels.cu"
#include "tools/bench/kernels.cu"

#include <cstdlib>

struct CUfunc_st {
    const char *name;
    size_t argument_bytes;
    void (*call)(const void *argument);
};

struct CUmod_st {
};

namespace
{

template <typename Argument> Argument argument_of(void (*)(Argument));

template <auto KERNEL> constexpr CUfunc_st describe(const char *name)
{
    using Argument = decltype(argument_of(KERNEL));
    return {name, sizeof(Argument),
            [](const void *argument) { KERNEL(*static_cast<const Argument *>(argument)); }};
}

#define KERNEL(name) describe<name>(#name),
#define REDUCE_KERNEL(element, name, ...) KERNEL(name)
#define TOTAL_KERNEL(element, name, ...)                                                           \
    KERNEL(name##_total) KERNEL(name##_totals) KERNEL(name##_exchange)
CUfunc_st functions[] = {KERNEL(culvert_copy) KERNEL(culvert_copy_batch) KERNEL(culvert_copy_grids)
                             KERNEL(culvert_scatter) CULVERT_ELEMENTS(REDUCE_KERNEL)
                                 CULVERT_SIMPLE_ELEMENTS(TOTAL_KERNEL) KERNEL(bench_move)
                                     KERNEL(bench_strided) KERNEL(bench_spin)};
CUmod_st only_module;

struct alignas(16) launch_t {
    CUfunction function;
    uint32_t blocks;
    uint32_t threads;
};

CUresult run_launch(CUcontext context, void *data)
{
    const auto *launch = static_cast<const launch_t *>(data);
    sim_launch state = {context, launch->threads, {}};
    running = &state;
    gridDim.x = launch->blocks;
    CUresult result = CUDA_SUCCESS;
    try {
        /* Backwards, so that nothing comes to rely on the order of blocks. */
        for (blockIdx.x = launch->blocks; blockIdx.x-- > 0;) {
            launch->function->call(launch + 1);
        }
    } catch (CUresult fault) {
        result = fault;
    }
    running = nullptr;
    const int own = sim_settings.gpus[context->device];
    for (const sim_touched &touched : state.touched) {
        sim_traffic_add(touched.end, own, touched.read);
        sim_traffic_add(own, touched.end, touched.written);
    }
    return result;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(image != nullptr, CUDA_ERROR_INVALID_VALUE);
    int version = 0;
    cuDriverGetVersion(&version);
    SIM_REQUIRE(version / 1000 >= CUDA_VERSION / 1000, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    SIM_TRY(sim_context_drain_exclusively(context));
    *module = &only_module;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    SIM_CALL_IN(context);
    return module == &only_module ? sim_context_drain(context) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(module == &only_module, CUDA_ERROR_INVALID_HANDLE);
    for (CUfunc_st &each : functions) {
        if (strcmp(each.name, name) == 0) {
            *function = &each;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **parameters, void **extra)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(function != nullptr && blocks > 0 && threads > 0 && parameters != nullptr,
                CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 && !extra,
                CUDA_ERROR_NOT_SUPPORTED);
    auto *launch = static_cast<launch_t *>(malloc(sizeof(launch_t) + function->argument_bytes));
    if (launch != nullptr) {
        *launch = {function, blocks, threads};
        memcpy(launch + 1, parameters[0], function->argument_bytes);
    }
    return sim_stream_enqueue(stream, run_launch, launch);
}
