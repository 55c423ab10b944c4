/* Device buffers for the model, on the simulated driver. All ranks are in one process, which cannot
 * open its own legacy handles, so the buffers are cuMemCreate memory. */
#ifndef CULVERT_TEST_DEVICE_H
#define CULVERT_TEST_DEVICE_H

#include <stddef.h>

typedef enum {
    MODEL_MAPPABLE,
    MODEL_UNMAPPABLE,
    MODEL_HOST
} model_memory_t;

/* Loads the driver, the first time. Until the next call, `failing` fails, unless it is NULL. */
void device_start(const char *failing);
/* Sets the buffer's device address, and returns where the processor reaches it. */
void *device_allocate(model_memory_t memory, int rank, size_t bytes, void **address);
void device_free_all(void);

#endif
