#include "coll/staging.h"

#include <sys/mman.h>

#define SHADOW_ALIGNMENT 64
/* A larger shadow may be mostly gaps, so it reserves no swap. */
#define MALLOC_LIMIT (UINT64_C(1) << 30)

static culvert_status_t block_of(const staging_operand_t *operand, int index,
                                 staging_block_t *block)
{
    const size_t count = operand->counts != NULL ? (size_t)operand->counts[index] : operand->count;
    *block = (staging_block_t){0};
    if (count == 0) {
        return CULVERT_OK;
    }
    block->type = operand->types != NULL ? operand->types[index] : operand->type;
    MPI_Aint offset = 0;
    if (operand->wide_displacements != NULL) {
        offset = operand->wide_displacements[index];
    } else if (operand->displacements != NULL) {
        offset = operand->displacements[index] *
                 (operand->types != NULL ? 1 : block->type->super.ub - block->type->super.lb);
    }
    return culvert_ompi_view((const void *)((uintptr_t)operand->address + (uintptr_t)offset), count,
                             block->type, &block->view, &block->bytes);
}

static culvert_status_t is_on_device(const staging_operand_t *operand, bool *on_device)
{
    culvert_context_t *context = &culvert_ompi_context;
    culvert_status_t status = CULVERT_OK;
    *on_device = false;
    for (int i = 0; status == CULVERT_OK && !*on_device && i < operand->blocks; i++) {
        staging_block_t block;
        if ((status = block_of(operand, i, &block)) != CULVERT_OK || block.bytes == 0) {
            continue;
        }
        culvert_buffer_t buffer;
        culvert_context_lock(context);
        status = culvert_buffer_classify(&context->gpus, block.view, block.bytes, &buffer);
        culvert_context_unlock(context);
        *on_device = buffer.gpu != NULL;
        /* Only from MPI_BOTTOM may the blocks be in different variables. */
        if (operand->address != MPI_BOTTOM) {
            break;
        }
    }
    return status;
}

static culvert_status_t list_blocks(const staging_operand_t *operand, staging_shadow_t *shadow,
                                    uintptr_t *low, uintptr_t *high)
{
    for (int i = 0; i < operand->blocks; i++) {
        staging_block_t block;
        const culvert_status_t status = block_of(operand, i, &block);
        if (status != CULVERT_OK) {
            return status;
        }
        uintptr_t from = 0;
        uintptr_t to = 0;
        if (block.bytes == 0) {
            continue;
        }
        if (!culvert_view_span(block.view, block.bytes, &from, &to)) {
            return CULVERT_FAIL(CULVERT_ERROR_BUFFER, "a buffer leaves the address space");
        }
        *low = culvert_min(*low, from);
        *high = culvert_max(*high, to);
        culvert_ompi_retain_type(block.type);
        shadow->blocks[shadow->block_count++] = block;
    }
    return CULVERT_OK;
}

static culvert_status_t allocate(staging_shadow_t *shadow, size_t bytes)
{
    if (bytes <= MALLOC_LIMIT) {
        shadow->memory = malloc(bytes);
    } else {
        void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        shadow->memory = memory != MAP_FAILED ? memory : NULL;
        shadow->mapped_bytes = memory != MAP_FAILED ? bytes : 0;
    }
    return shadow->memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("staging");
}

static culvert_status_t open_shadow(staging_operand_t *operand, staging_shadow_t *shadow)
{
    bool on_device = false;
    culvert_status_t status = operand->address != MPI_IN_PLACE && operand->blocks > 0
                                  ? is_on_device(operand, &on_device)
                                  : CULVERT_OK;
    if (status != CULVERT_OK || !on_device) {
        return status;
    }
    *shadow = (staging_shadow_t){.read = operand->read, .written = operand->written};
    shadow->blocks = calloc((size_t)operand->blocks, sizeof *shadow->blocks);
    if (shadow->blocks == NULL) {
        return CULVERT_OUT_OF_MEMORY("staging");
    }
    uintptr_t low = UINTPTR_MAX;
    uintptr_t high = 0;
    status = list_blocks(operand, shadow, &low, &high);
    if (status != CULVERT_OK ||
        (status = allocate(shadow, high - low + SHADOW_ALIGNMENT)) != CULVERT_OK) {
        return status;
    }
    const uintptr_t address = (uintptr_t)operand->address;
    shadow->shift = (uintptr_t)shadow->memory - low;
    shadow->shift += -(address + shadow->shift) % SHADOW_ALIGNMENT;
    operand->address = (void *)(address + shadow->shift);
    return CULVERT_OK;
}

int culvert_staging_open(staging_t *staging)
{
    staging->shadows[0].blocks = NULL;
    staging->shadows[1].blocks = NULL;
    if (!culvert_driver.loaded) {
        return OMPI_SUCCESS;
    }
    culvert_status_t status = open_shadow(&staging->send, &staging->shadows[0]);
    if (status == CULVERT_OK &&
        (status = open_shadow(&staging->receive, &staging->shadows[1])) == CULVERT_OK) {
        return OMPI_SUCCESS;
    }
    culvert_staging_close(staging);
    return culvert_ompi_fail(staging->call, status);
}

void culvert_staging_close(staging_t *staging)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(staging->shadows); i++) {
        staging_shadow_t *shadow = &staging->shadows[i];
        if (shadow->blocks == NULL) {
            continue;
        }
        for (int block = 0; block < shadow->block_count; block++) {
            culvert_ompi_release_type(shadow->blocks[block].type);
        }
        if (shadow->mapped_bytes > 0) {
            munmap(shadow->memory, shadow->mapped_bytes);
        } else {
            free(shadow->memory);
        }
        free(shadow->blocks);
        shadow->blocks = NULL;
    }
}

static int copy(const staging_t *staging, bool in, uint64_t *largest)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(staging->shadows); i++) {
        const staging_shadow_t *shadow = &staging->shadows[i];
        uint64_t bytes = 0;
        for (int index = 0; shadow->blocks != NULL && index < shadow->block_count; index++) {
            const staging_block_t *block = &shadow->blocks[index];
            culvert_view_t host = block->view;
            host.base += shadow->shift;
            bytes += block->bytes;
            if (!(in ? shadow->read : shadow->written)) {
                continue;
            }
            const culvert_status_t status =
                culvert_copy(&culvert_ompi_context, in ? host : block->view,
                             in ? block->view : host, block->bytes);
            if (status != CULVERT_OK) {
                return culvert_ompi_fail(staging->call, status);
            }
        }
        *largest = culvert_max(*largest, bytes);
    }
    return OMPI_SUCCESS;
}

int culvert_staging_copy_in(const staging_t *staging)
{
    uint64_t bytes = 0;
    return copy(staging, true, &bytes);
}

int culvert_staging_copy_out(const staging_t *staging)
{
    culvert_context_t *context = &culvert_ompi_context;
    uint64_t bytes = 0;
    const int result = copy(staging, false, &bytes);
    if (result == OMPI_SUCCESS && staging->reason != CULVERT_REASON_NONE) {
        const culvert_route_t route = {.path = CULVERT_PATH_STAGED,
                                       .refused = {[CULVERT_PATH_IPC] = staging->reason}};
        culvert_context_lock(context);
        culvert_context_tally(context, CULVERT_TRAFFIC_COLLECTIVES, &route, bytes);
        culvert_context_unlock(context);
    }
    return result;
}

int culvert_staging_begin(staging_t *staging)
{
    int result = culvert_staging_open(staging);
    if (result == OMPI_SUCCESS && culvert_staging_is_needed(staging) &&
        (result = culvert_staging_copy_in(staging)) != OMPI_SUCCESS) {
        culvert_staging_close(staging);
    }
    return result;
}

int culvert_staging_end(staging_t *staging, int result)
{
    if (culvert_staging_is_needed(staging)) {
        result = result != OMPI_SUCCESS ? result : culvert_staging_copy_out(staging);
        culvert_staging_close(staging);
    }
    return result;
}
