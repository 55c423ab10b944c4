#include "memory/bounce.h"

#include "memory/import.h"

#include <stdlib.h>

#define REGION_ALIGNMENT 256
#define RETRY_INTERVAL CULVERT_SECOND

typedef struct {
    culvert_link_t link;
    culvert_gpu_t *gpu;
    CUdeviceptr address; /* 0: allocating it failed */
    uint64_t retry_time;
    uint64_t mapped; /* 0: from cuMemAlloc */
    culvert_buffer_t buffer;
    culvert_link_t regions; /* by address */
} bounce_t;

void culvert_bounces_init(culvert_bounces_t *bounces, uint64_t bytes, culvert_bounce_use_t use,
                          culvert_gpus_t *gpus, const culvert_log_t *log)
{
    *bounces = (culvert_bounces_t){
        .bytes = bytes - bytes % REGION_ALIGNMENT, .use = use, .gpus = gpus, .log = log};
    culvert_list_init(&bounces->all);
}

/* A failure to free is ignored, since no call is left to report it. */
static void free_memory(bounce_t *bounce)
{
    if (bounce->mapped > 0) {
        culvert_virtual_free(bounce->address, bounce->mapped, bounce->mapped);
    } else if (bounce->address != 0 && culvert_gpu_enter_if_alive(bounce->gpu)) {
        culvert_driver.cuMemFree(bounce->address);
        culvert_gpu_leave();
    }
    bounce->address = 0;
    bounce->mapped = 0;
}

static void destroy(bounce_t *bounce)
{
    culvert_list_remove(&bounce->link);
    free_memory(bounce);
    free(bounce);
}

void culvert_bounces_close(culvert_bounces_t *bounces)
{
    CULVERT_LIST_EACH(link, &bounces->all) {
        destroy(CULVERT_CONTAINER(link, bounce_t, link));
    }
}

static culvert_status_t allocate_shareable(const culvert_bounces_t *bounces, bounce_t *bounce)
{
    culvert_gpu_t *gpu = bounce->gpu;
    /* A failed trial of fabric handles shows as an error in compute-sanitizer, so a job on one node
     * makes none. */
    CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (bounces->use == CULVERT_BOUNCE_BETWEEN_NODES || gpu->fabric.tried) {
        if (culvert_fabric_works(&gpu->fabric, gpu->device)) {
            type = CU_MEM_HANDLE_TYPE_FABRIC;
        } else {
            culvert_log(bounces->log, CULVERT_LOG_FALLBACKS,
                        "fabric handles are unavailable (%s). Using POSIX descriptors.",
                        gpu->fabric.cause);
        }
    }
    return culvert_virtual_allocate(gpu->device, bounces->bytes, type, &bounce->address,
                                    &bounce->mapped);
}

static culvert_status_t allocate(const culvert_bounces_t *bounces, bounce_t *bounce)
{
    culvert_status_t status = culvert_gpu_enter(bounce->gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    if (bounces->use == CULVERT_BOUNCE_FOR_RDMA ||
        allocate_shareable(bounces, bounce) != CULVERT_OK) {
        status = CULVERT_CUDA(cuMemAlloc, &bounce->address, bounces->bytes);
    }
    if (status == CULVERT_OK) {
        status = culvert_buffer_classify(bounces->gpus, (culvert_view_t){.base = bounce->address},
                                         bounces->bytes, &bounce->buffer);
    }
    if (status == CULVERT_OK && bounce->mapped > 0) {
        bounce->gpu->bounce_id = bounce->buffer.id;
    }
    culvert_gpu_leave();
    if (status != CULVERT_OK) {
        free_memory(bounce);
    }
    return status;
}

static culvert_status_t find(culvert_bounces_t *bounces, culvert_gpu_t *gpu, bounce_t **found)
{
    bounce_t *bounce = NULL;
    CULVERT_LIST_EACH(link, &bounces->all) {
        bounce_t *each = CULVERT_CONTAINER(link, bounce_t, link);
        if (each->gpu == gpu) {
            bounce = each;
        } else if (culvert_list_is_empty(&each->regions) && !culvert_gpu_is_alive(each->gpu)) {
            /* Virtual memory outlives the context that it was made for. */
            destroy(each);
        }
    }
    if (bounce == NULL) {
        if ((bounce = calloc(1, sizeof *bounce)) == NULL) {
            return CULVERT_OUT_OF_MEMORY("a bounce buffer");
        }
        bounce->gpu = gpu;
        culvert_list_init(&bounce->regions);
        culvert_list_append(&bounces->all, &bounce->link);
    }
    *found = bounce;
    if (bounce->address != 0) {
        return CULVERT_OK;
    }
    if (culvert_now() < bounce->retry_time) {
        return CULVERT_FAIL(CULVERT_ERROR_NO_MEMORY, "allocating it failed a moment ago");
    }
    bounce->retry_time = culvert_now() + RETRY_INTERVAL;
    return allocate(bounces, bounce);
}

culvert_status_t culvert_bounces_reserve(culvert_bounces_t *bounces, culvert_gpu_t *gpu,
                                         uint64_t wanted, culvert_region_t *region)
{
    bounce_t *bounce = NULL;
    const culvert_status_t status = find(bounces, gpu, &bounce);
    if (status != CULVERT_OK) {
        return status;
    }
    uintptr_t start = bounce->address;
    uintptr_t best = 0;
    uint64_t best_bytes = 0;
    culvert_link_t *successor = NULL;
    for (culvert_link_t *link = bounce->regions.next; best_bytes < wanted; link = link->next) {
        const culvert_buffer_t *used =
            link == &bounce->regions ? NULL
                                     : &CULVERT_CONTAINER(link, culvert_region_t, link)->buffer;
        const uintptr_t end = used != NULL ? used->view.base : bounce->address + bounces->bytes;
        if (end - start > best_bytes) {
            best = start;
            best_bytes = end - start;
            successor = link;
        }
        if (used == NULL) {
            break;
        }
        start = end + culvert_round_up(used->bytes, REGION_ALIGNMENT);
    }
    if (successor == NULL || best_bytes < culvert_min(wanted, bounces->bytes / 8)) {
        return CULVERT_BUSY;
    }
    region->buffer = bounce->buffer;
    region->buffer.gpu = gpu;
    region->buffer.view.base = best;
    region->buffer.bytes = culvert_min(wanted, best_bytes);
    culvert_list_append(successor, &region->link);
    return CULVERT_OK;
}
