#include "memory/import.h"

#include "memory/fd_server.h"

#include <string.h>
#include <unistd.h>

culvert_status_t culvert_virtual_map(uintptr_t address, uint64_t bytes,
                                     CUmemGenericAllocationHandle memory)
{
    const culvert_status_t status = CULVERT_CUDA(cuMemMap, address, bytes, 0, memory, 0);
    /* Only an invalid handle fails to be released, and that fails to be mapped too. */
    culvert_driver.cuMemRelease(memory);
    return status;
}

culvert_status_t culvert_virtual_allow(uintptr_t address, uint64_t bytes, CUdevice device)
{
    const CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                    .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CULVERT_CUDA(cuMemSetAccess, address, bytes, &access, 1);
}

culvert_status_t culvert_virtual_export(uintptr_t address, CUmemAllocationHandleType type,
                                        void *shareable)
{
    CUmemGenericAllocationHandle memory = 0;
    culvert_status_t status = CULVERT_CUDA(cuMemRetainAllocationHandle, &memory, (void *)address);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuMemExportToShareableHandle, shareable, memory, type, 0);
    const culvert_status_t released = CULVERT_CUDA(cuMemRelease, memory);
    return status != CULVERT_OK ? status : released;
}

culvert_status_t culvert_virtual_free(uintptr_t address, uint64_t mapped, uint64_t reserved)
{
    const culvert_status_t status =
        mapped > 0 ? CULVERT_CUDA(cuMemUnmap, address, mapped) : CULVERT_OK;
    return status != CULVERT_OK ? status : CULVERT_CUDA(cuMemAddressFree, address, reserved);
}

culvert_status_t culvert_virtual_allocate(CUdevice device, uint64_t bytes,
                                          CUmemAllocationHandleType type, CUdeviceptr *address,
                                          uint64_t *mapped)
{
    const CUmemAllocationProp properties = culvert_allocation_properties(device, type);
    size_t unit = 0;
    culvert_status_t status = CULVERT_CUDA(cuMemGetAllocationGranularity, &unit, &properties,
                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (status != CULVERT_OK) {
        return status;
    }
    bytes = culvert_round_up(bytes, unit);
    CUdeviceptr start = 0;
    status = CULVERT_CUDA(cuMemAddressReserve, &start, bytes, 0, 0, 0);
    if (status != CULVERT_OK) {
        return status;
    }
    CUmemGenericAllocationHandle memory = 0;
    status = CULVERT_CUDA(cuMemCreate, &memory, bytes, &properties, 0);
    if (status != CULVERT_OK ||
        (status = culvert_virtual_map(start, bytes, memory)) != CULVERT_OK) {
        culvert_virtual_free(start, 0, bytes);
        return status;
    }
    status = culvert_virtual_allow(start, bytes, device);
    if (status != CULVERT_OK) {
        culvert_virtual_free(start, bytes, bytes);
        return status;
    }
    *address = start;
    *mapped = bytes;
    return CULVERT_OK;
}

/* Maps an fd message after the `mapped` bytes that are there already. */
static culvert_status_t map_fd_message(const culvert_handle_t *handle,
                                       culvert_fd_message_t *fd_message, uintptr_t address,
                                       uint64_t *mapped)
{
    CUmemGenericAllocationHandle memory = 0;
    culvert_status_t status = CULVERT_OK;
    if (fd_message->bytes == 0 || fd_message->bytes > handle->bytes - *mapped) {
        status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a chunk does not fit its range");
    } else if (fd_message->descriptor >= 0) {
        status = CULVERT_CUDA(cuMemImportFromShareableHandle, &memory,
                              (void *)(intptr_t)fd_message->descriptor,
                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    } else {
        status = CULVERT_CUDA(cuMemImportFromShareableHandle, &memory, fd_message->fabric,
                              CU_MEM_HANDLE_TYPE_FABRIC);
    }
    if (fd_message->descriptor >= 0) {
        close(fd_message->descriptor);
    }
    if (status == CULVERT_OK) {
        status = culvert_virtual_map(address + *mapped, fd_message->bytes, memory);
    }
    *mapped += status == CULVERT_OK ? fd_message->bytes : 0;
    return status;
}

static culvert_status_t map_chunks(const culvert_handle_t *handle, uintptr_t address,
                                   uint64_t *mapped)
{
    culvert_fd_message_t fd_message = {.bytes = handle->bytes, .descriptor = -1};
    if (handle->kind == CULVERT_HANDLE_FABRIC) {
        memcpy(fd_message.fabric, handle->opaque, sizeof fd_message.fabric);
        return map_fd_message(handle, &fd_message, address, mapped);
    }
    int connection = -1;
    culvert_status_t status = culvert_fd_server_request(handle->fd_server, handle->id, &connection);
    if (status != CULVERT_OK) {
        return status;
    }
    while (status == CULVERT_OK && *mapped < handle->bytes) {
        status = culvert_fd_server_receive(connection, &fd_message);
        if (status == CULVERT_OK) {
            status = map_fd_message(handle, &fd_message, address, mapped);
        }
    }
    close(connection);
    return status;
}

static culvert_status_t open_virtual(const culvert_handle_t *handle, CUdevice device,
                                     CUdeviceptr *address)
{
    culvert_status_t status = CULVERT_CUDA(cuMemAddressReserve, address, handle->bytes, 0, 0, 0);
    if (status != CULVERT_OK) {
        return status;
    }
    uint64_t mapped = 0;
    status = map_chunks(handle, *address, &mapped);
    if (status == CULVERT_OK) {
        status = culvert_virtual_allow(*address, mapped, device);
    }
    if (status != CULVERT_OK) {
        culvert_virtual_free(*address, mapped, handle->bytes);
    }
    return status;
}

culvert_status_t culvert_import_open(const culvert_handle_t *handle, CUdevice device,
                                     uintptr_t *address)
{
    CUdeviceptr pointer = 0;
    CUipcMemHandle legacy;
    culvert_status_t status = CULVERT_OK;
    switch (handle->kind) {
    case CULVERT_HANDLE_LEGACY:
        /* The driver counts opens, so a handle that the application also has open stays usable. */
        memcpy(&legacy, handle->opaque, sizeof legacy);
        status =
            CULVERT_CUDA(cuIpcOpenMemHandle, &pointer, legacy, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        break;
    case CULVERT_HANDLE_FABRIC:
    case CULVERT_HANDLE_CHUNKS:
        status = open_virtual(handle, device, &pointer);
        break;
    default:
        status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a handle is of an unknown kind");
    }
    *address = status == CULVERT_OK ? pointer : 0;
    return status;
}

culvert_status_t culvert_import_close(const culvert_handle_t *handle, uintptr_t address)
{
    return handle->kind == CULVERT_HANDLE_LEGACY
               ? CULVERT_CUDA(cuIpcCloseMemHandle, address)
               : culvert_virtual_free(address, handle->bytes, handle->bytes);
}
