/* A second process, which maps what this one exports: the driver lets no process open its own. */
#ifndef CULVERT_INFO_PARTNER_H
#define CULVERT_INFO_PARTNER_H

#include "memory/exports.h"
#include "tools/common/cuda_api.h"

#include <sys/types.h>

/* For the driver's functions that the library has no use for. */
#define TRY_CUDA(function, ...)                                                                    \
    culvert_driver_check(CUDA_FUNCTION(function)(__VA_ARGS__), #function)

typedef struct {
    pid_t process;
    int socket;                      /* -1 once it is gone */
    char cause[CULVERT_CAUSE_BYTES]; /* why it is */
} partner_t;

/* Before this process starts CUDA or any thread, since neither survives a fork. */
void partner_start(partner_t *partner);
void partner_stop(partner_t *partner);

/* Writes to the buffer, whose context is current, and has the partner read that on the GPU with
 * this ordinal. */
culvert_status_t partner_share(partner_t *partner, culvert_exports_t *exports,
                               const culvert_buffer_t *buffer, int ordinal);

/* Makes a GPU's primary context current, and keeps it until the process ends. */
culvert_status_t use_gpu(int ordinal, CUdevice *device, CUcontext *context);

#endif
