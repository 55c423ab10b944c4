/* The names of errors. */
#include "sim.h"

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(code)                                                                                 \
    {                                                                                              \
        code, #code                                                                                \
    }
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {NAME(CUDA_SUCCESS),
                 NAME(CUDA_ERROR_INVALID_VALUE),
                 NAME(CUDA_ERROR_OUT_OF_MEMORY),
                 NAME(CUDA_ERROR_NOT_INITIALIZED),
                 NAME(CUDA_ERROR_NO_DEVICE),
                 NAME(CUDA_ERROR_INVALID_DEVICE),
                 NAME(CUDA_ERROR_INVALID_CONTEXT),
                 NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED),
                 NAME(CUDA_ERROR_ALREADY_MAPPED),
                 NAME(CUDA_ERROR_INVALID_HANDLE),
                 NAME(CUDA_ERROR_NOT_FOUND),
                 NAME(CUDA_ERROR_NOT_READY),
                 NAME(CUDA_ERROR_ILLEGAL_ADDRESS),
                 NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED),
                 NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
                 NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
                 NAME(CUDA_ERROR_MISALIGNED_ADDRESS),
                 NAME(CUDA_ERROR_NOT_PERMITTED),
                 NAME(CUDA_ERROR_NOT_SUPPORTED),
                 NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION),
                 NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
                 NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
                 NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
                 NAME(CUDA_ERROR_UNKNOWN)};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        if (names[i].code == error) {
            *name = names[i].name;
            return CUDA_SUCCESS;
        }
    }
    *name = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}
