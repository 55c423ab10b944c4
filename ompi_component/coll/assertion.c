#include "coll/assertion.h"

#include "base/parameters.h"
#include "opal/util/info_subscriber.h"

#define KEY "mpi_assert_memory_alloc_kinds"

#if OMPI_MAJOR_VERSION >= 5

static const char *keep(opal_infosubscriber_t *comm, const char *key, const char *value)
{
    (void)comm, (void)key;
    return value;
}

void culvert_coll_watch_assertion(ompi_communicator_t *comm)
{
    /* It also fails if the key is not there, and an assertion may always be ignored. */
    (void)opal_infosubscribe_subscribe(&comm->super, KEY, NULL, keep);
}

static bool lists_only_host_memory(opal_info_t *info)
{
    opal_cstring_t *value = NULL;
    int found = 0;
    if (opal_info_get(info, KEY, &value, &found) != OPAL_SUCCESS || !found) {
        return false;
    }
    const bool only_host = culvert_alloc_kinds_named(value->string) == CULVERT_ALLOC_HOST;
    OBJ_RELEASE(value);
    return only_host;
}

#else

/* Open MPI 4 cannot subscribe to so long a key. */
void culvert_coll_watch_assertion(ompi_communicator_t *comm)
{
    (void)comm;
}

static bool lists_only_host_memory(opal_info_t *info)
{
    char value[OPAL_MAX_INFO_VAL + 1];
    int found = 0;
    return opal_info_get(info, KEY, OPAL_MAX_INFO_VAL, value, &found) == OPAL_SUCCESS && found &&
           culvert_alloc_kinds_named(value) == CULVERT_ALLOC_HOST;
}

#endif

bool culvert_ompi_asserts_host_memory(opal_info_t *info)
{
    return info != NULL && lists_only_host_memory(info);
}

bool culvert_coll_asserts_host_memory(ompi_communicator_t *comm)
{
    return culvert_ompi_asserts_host_memory(comm->super.s_info);
}
