/* What the shim calls, if it is preloaded. */
#include "common/runtime.h"

#include "coll/selection.h"
#include "common/datatype.h"
#include "ompi/errhandler/errhandler.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/request/request.h"
#include "opal/runtime/opal_progress.h"
#include "shim/services.h"

#include <dlfcn.h>

static struct {
    pthread_mutex_t lock;
    culvert_link_t all;
    size_t count;
} watches = {PTHREAD_MUTEX_INITIALIZER, {&watches.all, &watches.all}, 0};

static bool serves_device_buffers(void)
{
    return culvert_driver.loaded && !culvert_coll_is_excluded;
}

static bool is_on_device(const void *address, MPI_Count count, MPI_Datatype type)
{
    if (!culvert_driver.loaded || !culvert_ompi_is_running() || count <= 0 || type == NULL ||
        type->super.size == 0 || !ompi_datatype_is_committed(type)) {
        return false;
    }
    /* Only from MPI_BOTTOM may a type reach into several variables. Elsewhere the first byte tells,
     * which spares host buffers the flattening of their types. */
    culvert_view_t view = culvert_view_of(address);
    view.base += (uintptr_t)type->super.true_lb;
    uint64_t bytes = 1;
    if (address != MPI_BOTTOM && culvert_is_heap_or_stack(view.base)) {
        return false;
    }
    /* What cannot be classified is not left to the processor. Copying it reports the failure. */
    if (address == MPI_BOTTOM &&
        culvert_ompi_view(address, (size_t)count, type, &view, &bytes) != CULVERT_OK) {
        return true;
    }
    culvert_buffer_t buffer;
    return culvert_ompi_classify(view, bytes, &buffer) != CULVERT_OK || buffer.gpu != NULL;
}

static culvert_status_t view_of(shim_buffer_t buffer, culvert_view_t *view)
{
    uint64_t bytes = 0;
    const culvert_status_t status =
        culvert_ompi_view(buffer.address, (size_t)buffer.count, buffer.type, view, &bytes);
    view->position += (uint64_t)buffer.skipped;
    return status;
}

static int copy(const char *call, shim_buffer_t target, shim_buffer_t source, MPI_Count bytes)
{
    culvert_view_t to;
    culvert_view_t from;
    culvert_status_t status = view_of(target, &to);
    if (status == CULVERT_OK && (status = view_of(source, &from)) == CULVERT_OK) {
        status = culvert_ompi_copy(to, from, (uint64_t)bytes);
    }
    return culvert_ompi_fail(call, status);
}

static shim_watch_t *take_completed(void)
{
    shim_watch_t *found = NULL;
    pthread_mutex_lock(&watches.lock);
    CULVERT_LIST_EACH(link, &watches.all) {
        if (REQUEST_COMPLETE(CULVERT_CONTAINER(link, shim_watch_t, link)->request)) {
            found = CULVERT_CONTAINER(link, shim_watch_t, link);
            culvert_list_remove(link);
            __atomic_sub_fetch(&watches.count, 1, __ATOMIC_RELAXED);
            break;
        }
    }
    pthread_mutex_unlock(&watches.lock);
    return found;
}

/* A completion callback would be too early: ompio converts the data only as its request is freed.
 */
static int progress_watches(void)
{
    int events = 0;
    for (shim_watch_t *completed; __atomic_load_n(&watches.count, __ATOMIC_RELAXED) > 0 &&
                                  (completed = take_completed()) != NULL;
         events++) {
        completed->on_complete(completed);
    }
    return events;
}

static void watch(shim_watch_t *added)
{
    /* Open MPI ignores a function that it has already. */
    if (opal_progress_register(progress_watches) != OPAL_SUCCESS) {
        added->on_complete(added);
        return;
    }
    pthread_mutex_lock(&watches.lock);
    culvert_list_append(&watches.all, &added->link);
    __atomic_add_fetch(&watches.count, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&watches.lock);
}

static void complain(const char *call, const char *cause)
{
    culvert_ompi_fail(call, CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "%s", cause));
}

static void raise_without_handle(const char *call, int code)
{
#ifdef OMPI_ERRHANDLER_NOHANDLE_INVOKE
    OMPI_ERRHANDLER_NOHANDLE_INVOKE(code, call);
#else
    OMPI_ERRHANDLER_INVOKE(MPI_COMM_WORLD, code, call);
#endif
}

/* This library is never unloaded, so the shim's pointer stays valid. */
__attribute__((constructor)) static void offer_services(void)
{
    static const shim_services_t services = {.is_running = culvert_ompi_is_running,
                                             .serves_device_buffers = serves_device_buffers,
                                             .is_on_device = is_on_device,
                                             .copy = copy,
                                             .watch = watch,
                                             .complain = complain,
                                             .raise = raise_without_handle,
                                             .report_abort = culvert_ompi_report_abort,
                                             .byte = MPI_BYTE};
    const shim_services_t **slot = dlsym(RTLD_DEFAULT, "culvert_shim_services");
    if (slot != NULL) {
        *slot = &services;
    }
}
