/* The handles of <culvert/mpix.h>. They are constants, since programs put them in static tables. */
#include "mpix/rooms.h"

#include <dlfcn.h>
#include <stddef.h>

#if CULVERT_OMPI_MAJOR < 5
CULVERT_DATATYPE_ROOM(ompi_mpi_short_float);
#else
extern char ompi_mpi_short_float[];
#endif
CULVERT_DATATYPE_ROOM(culvert_mpix_bfloat16);

/* The addresses that the program sees. The shim's float16, or a copy in the program, takes the
 * place of this library's own. */
void *const culvert_mpix_datatypes[] = {ompi_mpi_short_float, culvert_mpix_bfloat16};

/* Python loads this library after MPI_Init. */
__attribute__((constructor)) static void offer_rooms(void)
{
    void *library = dlopen("libmca_common_culvert.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) {
        void (*adopt)(void *, void *) = dlsym(library, "culvert_ompi_adopt_halves");
        if (adopt != NULL) {
            adopt(culvert_mpix_datatypes[0], culvert_mpix_datatypes[1]);
        }
        dlclose(library);
    }
}
