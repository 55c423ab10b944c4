#include "memory/trial.h"

#include "memory/import.h"

static culvert_status_t fill(CUdeviceptr address)
{
    uint64_t words[CULVERT_TRIAL_WORDS];
    for (size_t i = 0; i < CULVERT_TRIAL_WORDS; i++) {
        words[i] = culvert_trial_word(i);
    }
    CUstream stream = NULL;
    culvert_status_t status =
        CULVERT_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuMemcpyAsync, address, (uintptr_t)words, sizeof words, stream);
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuStreamSynchronize, stream);
    }
    culvert_driver.cuStreamDestroy(stream);
    return status;
}

culvert_status_t culvert_trial_pack(const culvert_gpu_t *gpu, culvert_fd_message_t *fd_message)
{
    const CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUdeviceptr address = 0;
    if (!culvert_gpu_enter_if_alive(gpu)) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "the buffer's CUDA context was destroyed");
    }
    culvert_status_t status = culvert_virtual_allocate(gpu->device, CULVERT_TRIAL_MEMORY_BYTES,
                                                       type, &address, &fd_message->bytes);
    if (status == CULVERT_OK) {
        if ((status = fill(address)) == CULVERT_OK) {
            status = culvert_virtual_export(address, type, &fd_message->descriptor);
        }
        culvert_virtual_free(address, fd_message->bytes, fd_message->bytes);
    }
    culvert_gpu_leave();
    return status;
}
