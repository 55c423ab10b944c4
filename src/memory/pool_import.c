#include "memory/pool_import.h"

#include "memory/fd_server.h"
#include "memory/import.h"

#include <string.h>
#include <unistd.h>

/* It is 0 for an address that the driver does not know. */
static culvert_status_t buffer_id(CUdeviceptr address, unsigned long long *id)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    void *value = id;
    return CULVERT_CUDA(cuPointerGetAttributes, 1, &name, &value, address);
}

/* Buffer ids only grow, so that of a new allocation is above those of all earlier imports. */
static culvert_status_t newest_id(CUdevice device, unsigned long long *id)
{
    CUdeviceptr address = 0;
    uint64_t bytes = 0;
    culvert_status_t status =
        culvert_virtual_allocate(device, 1, CU_MEM_HANDLE_TYPE_NONE, &address, &bytes);
    if (status == CULVERT_OK) {
        status = buffer_id(address, id);
        culvert_virtual_free(address, bytes, bytes);
    }
    return status;
}

static culvert_status_t open_pool(culvert_pool_import_t *import, const culvert_handle_t *handle,
                                  CUdevice device)
{
    int connection = -1;
    culvert_fd_message_t fd_message;
    culvert_status_t status = culvert_fd_server_request(handle->fd_server, handle->id, &connection);
    if (status != CULVERT_OK) {
        return status;
    }
    status = culvert_fd_server_receive(connection, &fd_message);
    close(connection);
    if (status != CULVERT_OK) {
        return status;
    }
    const bool by_descriptor = fd_message.descriptor >= 0;
    CUmemoryPool pool = NULL;
    status = CULVERT_CUDA(
        cuMemPoolImportFromShareableHandle, &pool,
        by_descriptor ? (void *)(intptr_t)fd_message.descriptor : fd_message.fabric,
        by_descriptor ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_FABRIC, 0);
    if (by_descriptor) {
        close(fd_message.descriptor);
    }
    if (status != CULVERT_OK) {
        return status;
    }
    const CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                    .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    import->pool = pool;
    status = CULVERT_CUDA(cuMemPoolSetAccess, pool, &access, 1);
    if (status != CULVERT_OK) {
        culvert_pool_import_close(import);
    }
    return status;
}

static culvert_status_t import_pointer(culvert_pool_import_t *import,
                                       const culvert_handle_t *handle, CUdevice device)
{
    CUmemPoolPtrExportData data;
    memcpy(&data, handle->opaque, sizeof data);
    /* If the application has this import too, the driver knows its last address already, or its
     * buffer id is older than a new allocation's.
     */
    const CUdeviceptr last_address = import->address;
    unsigned long long before = 0;
    unsigned long long id = 0;
    culvert_status_t status =
        last_address != 0 ? buffer_id(last_address, &before) : newest_id(device, &before);
    if (status != CULVERT_OK || (status = CULVERT_CUDA(cuMemPoolImportPointer, &import->address,
                                                       import->pool, &data)) != CULVERT_OK) {
        import->address = 0;
        return status;
    }
    /* If it may be the application's, it is not freed. */
    import->must_free = last_address != 0
                            ? before == 0 && import->address == last_address
                            : buffer_id(import->address, &id) == CULVERT_OK && id > before;
    return CULVERT_OK;
}

culvert_status_t culvert_pool_import_borrow(culvert_pool_import_t *import,
                                            const culvert_handle_t *handle,
                                            const culvert_gpu_t *gpu)
{
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    if (import->pool != NULL || (status = open_pool(import, handle, gpu->device)) == CULVERT_OK) {
        status = import_pointer(import, handle, gpu->device);
    }
    culvert_gpu_leave();
    return status;
}

/* If either of these fails, the memory only stays mapped. */
void culvert_pool_import_return(culvert_pool_import_t *import, const culvert_gpu_t *gpu)
{
    if (import->must_free && culvert_gpu_enter_if_alive(gpu)) {
        culvert_driver.cuMemFree(import->address);
        culvert_gpu_leave();
    }
    import->must_free = false;
}

void culvert_pool_import_close(culvert_pool_import_t *import)
{
    culvert_driver_relax_capture_mode();
    culvert_driver.cuMemPoolDestroy(import->pool);
    culvert_driver_restore_capture_mode();
    import->pool = NULL;
}
