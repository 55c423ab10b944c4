/* Makes this Open MPI look like another one, as $PRETEND says, and starts MPI. */
#include "ompi_config.h"

#include "ompi/communicator/communicator.h"

static bool pretends(const char *what)
{
    const char *chosen = getenv("PRETEND");
    return chosen != NULL && strcmp(chosen, what) == 0;
}

int PMPI_Get_library_version(char *version, int *length)
{
    const bool other = pretends("version");
    *length = snprintf(version, MPI_MAX_LIBRARY_VERSION_STRING, "Open MPI v%d.%d.%s, package: none",
                       other ? 3 : CULVERT_OMPI_MAJOR, other ? 9 : CULVERT_OMPI_MINOR,
                       pretends("candidate") ? "7rc1" : "0");
    return MPI_SUCCESS;
}

int main(int count, char **arguments)
{
    if (pretends("layout")) {
        ompi_communicator_t_class.cls_sizeof += 16;
    }
    MPI_Init(&count, &arguments);
    return MPI_Finalize();
}
