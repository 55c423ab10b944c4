/* The buffer for buffered sends. Open MPI keeps its allocator's records inside it, so host memory
 * of the same size stands in for device memory. MPI never shows a program what that buffer holds.
 */
#include "shim/shim.h"

#include <stdlib.h>
#include <string.h>

/* MPI allows one attached buffer. */
static void *users_buffer;
static void *stand_in;

INTERCEPT(Buffer_attach, (void *buffer, int bytes), (buffer, bytes))
{
    if (bytes <= 0 || !shim_is_device_address(buffer)) {
        return REAL(Buffer_attach)(buffer, bytes);
    }
    void *memory = shim_allocate("MPI_Buffer_attach", (size_t)bytes);
    if (memory == NULL) {
        culvert_shim_services->raise("MPI_Buffer_attach", MPI_ERR_NO_MEM);
        return MPI_ERR_NO_MEM;
    }
    const int result = REAL(Buffer_attach)(memory, bytes);
    if (result != MPI_SUCCESS) {
        free(memory);
        return result;
    }
    users_buffer = buffer;
    stand_in = memory;
    return MPI_SUCCESS;
}

INTERCEPT(Buffer_detach, (void *address, int *bytes), (address, bytes))
{
    const int result = REAL(Buffer_detach)(address, bytes);
    if (result == MPI_SUCCESS && stand_in != NULL) {
        memcpy(address, &users_buffer, sizeof users_buffer);
        free(stand_in);
        stand_in = NULL;
    }
    return result;
}
