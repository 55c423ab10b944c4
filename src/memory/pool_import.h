/*
 * An allocation in another process's memory pool.
 *
 * The driver does not count imports of one: a free ends the application's import too. And every
 * importer must free it before its owner does. So the pointer is imported for one use, within one
 * MPI call, and is freed only if the application did not have it already. The pool stays imported,
 * which makes the next use cheap.
 */
#ifndef CULVERT_MEMORY_POOL_IMPORT_H
#define CULVERT_MEMORY_POOL_IMPORT_H

#include "memory/handle.h"

/* Start from all zeros. */
typedef struct {
    CUmemoryPool pool;
    CUdeviceptr address;
    bool must_free;
} culvert_pool_import_t;

culvert_status_t culvert_pool_import_borrow(culvert_pool_import_t *import,
                                            const culvert_handle_t *handle,
                                            const culvert_gpu_t *gpu);
void culvert_pool_import_return(culvert_pool_import_t *import, const culvert_gpu_t *gpu);
void culvert_pool_import_close(culvert_pool_import_t *import);

#endif
