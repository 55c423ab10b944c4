#include "memory/buffer.h"

#include "cuda/host_function.h"
#include "cuda/sync_memops.h"

#include <inttypes.h>

typedef struct {
    uintptr_t address;
    unsigned type;
    CUcontext context;
    int ordinal;
    unsigned long long id;
    CUdeviceptr start;
    size_t bytes;
    unsigned managed;
    unsigned legacy_ipc;
    unsigned long long handle_types;
    CUmemoryPool pool;
    unsigned synchronous;
} attributes_t;

static culvert_status_t query_attributes(void *argument)
{
    attributes_t *found = argument;
    static CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,          CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,       CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,     CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,           CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS};
    void *values[] = {&found->type,         &found->context, &found->ordinal,    &found->id,
                      &found->start,        &found->bytes,   &found->managed,    &found->legacy_ipc,
                      &found->handle_types, &found->pool,    &found->synchronous};
    const CUresult result = culvert_driver.cuPointerGetAttributes(CULVERT_COUNT_OF(names), names,
                                                                  values, found->address);
    switch (result) {
    /* Without a running driver, no device memory exists. */
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return CULVERT_OK;
    default:
        return culvert_driver_check(result, "cuPointerGetAttributes");
    }
}

static bool is_device(const attributes_t *attributes)
{
    return attributes->type == CU_MEMORYTYPE_DEVICE || attributes->managed;
}

/* In a host function, managed memory is used as the host memory that it also is. */
static CULVERT_APART culvert_status_t query_from_host_function(attributes_t *found)
{
    const culvert_status_t status = culvert_call_by_proxy(query_attributes, found);
    if (status == CULVERT_OK && is_device(found) && !found->managed) {
        return CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                            "device memory cannot be used from a host function in a CUDA stream");
    }
    *found = (attributes_t){0};
    return status;
}

static culvert_status_t get_attributes(uintptr_t address, attributes_t *found)
{
    *found = (attributes_t){.address = address};
    const culvert_status_t status = query_attributes(found);
    return status != CULVERT_OK && culvert_in_host_function() ? query_from_host_function(found)
                                                              : status;
}

static culvert_memory_kind_t kind_of(const attributes_t *attributes)
{
    if (attributes->managed) {
        return CULVERT_MEMORY_MANAGED;
    }
    if (attributes->pool != NULL) {
        return CULVERT_MEMORY_POOL;
    }
    if (attributes->context == NULL) {
        return CULVERT_MEMORY_VIRTUAL;
    }
    return attributes->legacy_ipc ? CULVERT_MEMORY_DEVICE : CULVERT_MEMORY_IMPORTED;
}

static CULVERT_APART culvert_status_t describe(culvert_gpus_t *gpus, uintptr_t address,
                                               const attributes_t *attributes, bool settles,
                                               culvert_buffer_t *buffer)
{
    const culvert_status_t status =
        attributes->context != NULL
            ? culvert_gpus_find(gpus, attributes->context, &buffer->gpu)
            : culvert_gpus_find_device(gpus, attributes->ordinal,
                                       attributes->pool == NULL ? address : 0, &buffer->gpu);
    if (status != CULVERT_OK) {
        buffer->gpu = NULL;
        return status;
    }
    buffer->kind = kind_of(attributes);
    buffer->id = attributes->id;
    buffer->allocation = attributes->start;
    buffer->allocation_bytes = attributes->bytes;
    buffer->handle_types = attributes->handle_types;
    buffer->pool = attributes->pool;
    const bool has_attribute =
        buffer->kind != CULVERT_MEMORY_POOL && buffer->kind != CULVERT_MEMORY_VIRTUAL;
    if (settles && gpus->sync_memops &&
        (has_attribute ? !attributes->synchronous : buffer->id != buffer->gpu->bounce_id)) {
        culvert_gpu_settle_copies(buffer->gpu, has_attribute ? address : 0);
    }
    return CULVERT_OK;
}

culvert_status_t culvert_buffer_probe(culvert_gpus_t *gpus, uintptr_t address, uint64_t bytes,
                                      culvert_buffer_t *buffer)
{
    attributes_t found = {.address = address};
    const culvert_status_t status = query_attributes(&found);
    *buffer = (culvert_buffer_t){.view.base = found.start,
                                 .bytes = found.bytes,
                                 .kind = CULVERT_MEMORY_DEVICE,
                                 .id = found.id,
                                 .allocation = found.start,
                                 .allocation_bytes = found.bytes};
    const bool matches = status == CULVERT_OK && found.bytes == bytes && is_device(&found) &&
                         kind_of(&found) == CULVERT_MEMORY_DEVICE;
    return matches ? culvert_gpus_find(gpus, found.context, &buffer->gpu) : status;
}

static bool is_inside(const culvert_buffer_t *buffer, uintptr_t low, uintptr_t high)
{
    return low >= buffer->allocation && high - buffer->allocation <= buffer->allocation_bytes;
}

/* A datatype made of addresses may have each block in a different kind of memory. */
static CULVERT_APART culvert_status_t survey_blocks(culvert_gpus_t *gpus, bool settles,
                                                    culvert_buffer_t *buffer)
{
    culvert_buffer_t block = {0};
    bool mixed = false;
    culvert_cursor_t cursor;
    culvert_cursor_init(&cursor, buffer->view);
    for (uint64_t left = buffer->bytes; left > 0;) {
        const uint64_t length = culvert_min(left, cursor.left);
        if (block.gpu == NULL || !is_inside(&block, cursor.address, cursor.address + length)) {
            attributes_t attributes;
            block.gpu = NULL;
            culvert_status_t status = get_attributes(cursor.address, &attributes);
            if (status == CULVERT_OK && is_device(&attributes)) {
                status = describe(gpus, cursor.address, &attributes, settles, &block);
            }
            if (status != CULVERT_OK) {
                return status;
            }
            buffer->gpu = buffer->gpu != NULL ? buffer->gpu : block.gpu;
            mixed |= block.gpu == NULL || block.gpu != buffer->gpu ||
                     !is_inside(&block, cursor.address, cursor.address + length);
        }
        culvert_cursor_advance(&cursor, length);
        left -= length;
    }
    if (buffer->gpu != NULL) {
        buffer->kind = mixed ? CULVERT_MEMORY_MIXED : CULVERT_MEMORY_SCATTERED;
    }
    return CULVERT_OK;
}

static culvert_sighting_t *sighting_of(const culvert_gpus_t *gpus, uintptr_t address,
                                       culvert_gpu_t **gpu)
{
    CULVERT_LIST_EACH(link, &gpus->all) {
        *gpu = CULVERT_CONTAINER(link, culvert_gpu_t, link);
        for (size_t i = 0; i < CULVERT_COUNT_OF((*gpu)->sightings); i++) {
            culvert_sighting_t *sighting = &(*gpu)->sightings[i];
            if (address - sighting->start < sighting->bytes) {
                return sighting;
            }
        }
    }
    return NULL;
}

bool culvert_buffer_was_on_device(const culvert_gpus_t *gpus, const void *address)
{
    culvert_gpu_t *gpu = NULL;
    return sighting_of(gpus, (uintptr_t)address, &gpu) != NULL;
}

uint64_t culvert_buffer_id_at(uintptr_t address)
{
    static CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *value = &id;
    return culvert_driver.cuPointerGetAttributes(1, &name, &value, address) == CUDA_SUCCESS ? id
                                                                                            : 0;
}

static bool recognise(const culvert_gpus_t *gpus, uintptr_t address, culvert_buffer_t *buffer)
{
    culvert_gpu_t *gpu = NULL;
    culvert_sighting_t *sighting = sighting_of(gpus, address, &gpu);
    if (sighting == NULL) {
        return false;
    }
    if (culvert_buffer_id_at(address) != sighting->id) {
        sighting->bytes = 0;
        return false;
    }
    buffer->kind = sighting->imported ? CULVERT_MEMORY_IMPORTED : CULVERT_MEMORY_DEVICE;
    buffer->gpu = gpu;
    buffer->id = sighting->id;
    buffer->allocation = sighting->start;
    buffer->allocation_bytes = sighting->bytes;
    buffer->handle_types = 0;
    buffer->pool = NULL;
    return true;
}

/* Only these two kinds of memory stay in one context for as long as they keep their buffer id. */
static void remember(const culvert_buffer_t *buffer)
{
    culvert_gpu_t *gpu = buffer->gpu;
    if (buffer->kind == CULVERT_MEMORY_DEVICE || buffer->kind == CULVERT_MEMORY_IMPORTED) {
        gpu->sightings[gpu->sighting_count++ % CULVERT_COUNT_OF(gpu->sightings)] =
            (culvert_sighting_t){buffer->allocation, buffer->allocation_bytes, buffer->id,
                                 buffer->kind == CULVERT_MEMORY_IMPORTED};
    }
}

/* One attribute of ordinary host memory takes two thirds of the time that all of them do. */
static bool is_unknown_to_driver(uintptr_t address)
{
    static CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *value = &type;
    const CUresult result = culvert_driver.cuPointerGetAttributes(1, &name, &value, address);
    return (result == CUDA_SUCCESS && type == 0) || result == CUDA_ERROR_NOT_INITIALIZED;
}

static culvert_status_t identify(culvert_gpus_t *gpus, uintptr_t address, bool settles,
                                 culvert_buffer_t *buffer)
{
    if (recognise(gpus, address, buffer) || culvert_is_vouched_for(address) ||
        is_unknown_to_driver(address)) {
        return CULVERT_OK;
    }
    attributes_t attributes;
    culvert_status_t status = get_attributes(address, &attributes);
    if (status == CULVERT_OK && is_device(&attributes) &&
        (status = describe(gpus, address, &attributes, settles, buffer)) == CULVERT_OK && settles) {
        remember(buffer);
    }
    return status;
}

static culvert_status_t query(culvert_gpus_t *gpus, bool settles, culvert_buffer_t *buffer)
{
    const culvert_layout_t *layout = buffer->view.layout;
    uintptr_t low = (uintptr_t)culvert_view_pointer(buffer->view);
    uintptr_t high = 0;
    if (layout != NULL && !culvert_view_span(buffer->view, buffer->bytes, &low, &high)) {
        return CULVERT_FAIL(CULVERT_ERROR_BUFFER, "the buffer leaves the address space");
    }
    const culvert_status_t status = identify(gpus, low, settles, buffer);
    if (status != CULVERT_OK || layout == NULL) {
        return status;
    }
    /* MPI lets a datatype reach into several variables only from MPI_BOTTOM. */
    const bool several =
        buffer->gpu != NULL ? !is_inside(buffer, low, high) : buffer->view.base == 0;
    return several ? survey_blocks(gpus, settles, buffer) : CULVERT_OK;
}

culvert_status_t culvert_buffer_query(culvert_gpus_t *gpus, culvert_buffer_t *buffer)
{
    return query(gpus, true, buffer);
}

culvert_status_t culvert_buffer_classify_in_stream(culvert_gpus_t *gpus, culvert_view_t view,
                                                   uint64_t bytes, culvert_buffer_t *buffer)
{
    *buffer = (culvert_buffer_t){.view = view, .bytes = bytes};
    const culvert_status_t status = bytes > 0 ? query(gpus, false, buffer) : CULVERT_OK;
    return status != CULVERT_OK ? status : culvert_buffer_trim(buffer, bytes);
}

culvert_status_t culvert_buffer_trim(culvert_buffer_t *buffer, uint64_t bytes)
{
    buffer->bytes = bytes;
    if (buffer->gpu == NULL || buffer->view.layout != NULL) {
        return CULVERT_OK;
    }
    const uintptr_t low = (uintptr_t)culvert_view_pointer(buffer->view);
    const uint64_t room = buffer->allocation + buffer->allocation_bytes - low;
    /* Adjacent reservations of virtual memory may form one buffer. */
    if (bytes <= room || buffer->kind == CULVERT_MEMORY_VIRTUAL) {
        return CULVERT_OK;
    }
    return CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                        "the buffer needs %" PRIu64 " bytes, but its CUDA allocation ends after "
                        "%" PRIu64,
                        bytes, room);
}

culvert_reason_t culvert_buffer_refusal(const culvert_buffer_t *buffer)
{
    const uint64_t shareable = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC;
    switch (buffer->kind) {
    case CULVERT_MEMORY_HOST:
    case CULVERT_MEMORY_MIXED:
    case CULVERT_MEMORY_MANAGED_ON_HOST:
    case CULVERT_MEMORY_STAGING:
        return CULVERT_REASON_HOST_END;
    case CULVERT_MEMORY_IMPORTED:
        return CULVERT_REASON_IMPORTED;
    case CULVERT_MEMORY_MANAGED:
        return CULVERT_REASON_MANAGED;
    case CULVERT_MEMORY_SCATTERED:
        return CULVERT_REASON_SEVERAL_ALLOCATIONS;
    case CULVERT_MEMORY_POOL:
    case CULVERT_MEMORY_VIRTUAL:
        if ((buffer->handle_types & shareable) == 0) {
            return buffer->kind == CULVERT_MEMORY_VIRTUAL ? CULVERT_REASON_VIRTUAL
                   : buffer->pool != NULL                 ? CULVERT_REASON_POOL
                                                          : CULVERT_REASON_POOL_WITHHELD;
        }
        break;
    case CULVERT_MEMORY_DEVICE:
        break;
    }
    return culvert_buffer_shape_refusal(buffer);
}
