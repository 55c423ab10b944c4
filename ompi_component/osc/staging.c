#include "osc/staging.h"

#include "common/halves.h"

#include <limits.h>

#define ALL_RANKS INT_MIN

/* The lock guards these. A module has no room for a pointer to its entry. */
typedef struct {
    culvert_entry_t entry;
    ompi_osc_base_module_t slots;
    culvert_link_t staged;
    uint64_t last_serial;
} host_window_t;

static culvert_table_t host_windows;

/* One call's host copies. */
typedef struct {
    culvert_link_t link;
    uint64_t serial;
    const char *name;
    int rank;
    void *copies[OSC_BUFFERS];
    uint64_t bytes;
    /* For a result on the device. */
    ompi_datatype_t *type;
    culvert_buffer_t result;
    culvert_buffer_t result_copy;
} staged_t;

static host_window_t *find_locked(const ompi_win_t *win)
{
    return CULVERT_CONTAINER(culvert_table_first(&host_windows, (uintptr_t)win), host_window_t,
                             entry);
}

static host_window_t *find(const ompi_win_t *win)
{
    culvert_ompi_lock();
    host_window_t *window = find_locked(win);
    culvert_ompi_unlock();
    return window;
}

static int forward(const ompi_osc_base_module_t *slots, ompi_win_t *win, const osc_call_t *call)
{
#define OPERAND operand->address, operand->count, operand->type
#define RESULT (void *)result->address, result->count, result->type
#define TARGET call->rank, call->displacement, call->count, call->type
#define EITHER_FORM(name, ...)                                                                     \
    (call->request != NULL ? slots->osc_r##name(__VA_ARGS__, win, call->request)                   \
                           : slots->osc_##name(__VA_ARGS__, win))
    const osc_buffer_t *operand = &call->buffers[OSC_OPERAND];
    const osc_buffer_t *result = &call->buffers[OSC_RESULT];
    switch (call->kind) {
    case OSC_PUT:
        return EITHER_FORM(put, OPERAND, TARGET);
    case OSC_GET:
        return EITHER_FORM(get, RESULT, TARGET);
    case OSC_ACCUMULATE:
        return EITHER_FORM(accumulate, OPERAND, TARGET, call->op);
    case OSC_GET_ACCUMULATE:
        return EITHER_FORM(get_accumulate, OPERAND, RESULT, TARGET, call->op);
    case OSC_FETCH_AND_OP:
        return slots->osc_fetch_and_op(operand->address, (void *)result->address, call->type,
                                       call->rank, call->displacement, call->op, win);
    default:
        return slots->osc_compare_and_swap(operand->address, call->buffers[OSC_COMPARE].address,
                                           (void *)result->address, call->type, call->rank,
                                           call->displacement, win);
    }
}

/* Only from MPI_BOTTOM may a type reach into several variables. Elsewhere the first byte tells,
 * which spares host buffers the flattening of their types. The caller holds the lock. */
static bool may_be_on_device(const osc_buffer_t *buffer)
{
    const culvert_view_t first = {.base = (uintptr_t)buffer->address +
                                          (uintptr_t)buffer->type->super.true_lb};
    culvert_buffer_t found;
    return buffer->count > 0 && buffer->type->super.size > 0 &&
           (buffer->address == MPI_BOTTOM ||
            culvert_buffer_classify(&culvert_ompi_runtime.core.gpus, first, 1, &found) !=
                CULVERT_OK ||
            found.gpu != NULL);
}

/* If a buffer is on the device, the call gets an array of its basic type in that place. */
static culvert_status_t substitute(staged_t *staged, osc_call_t *call, int which)
{
    osc_buffer_t *buffer = &call->buffers[which];
    culvert_buffer_t own;
    culvert_status_t status = culvert_ompi_view(buffer->address, (size_t)buffer->count,
                                                buffer->type, &own.view, &own.bytes);
    if (status != CULVERT_OK ||
        (status = culvert_ompi_classify(own.view, own.bytes, &own)) != CULVERT_OK ||
        own.gpu == NULL || (status = culvert_buffer_trim(&own, own.bytes)) != CULVERT_OK) {
        return status;
    }
    ompi_datatype_t *element = culvert_osc_element(buffer->type);
    element = element != NULL ? element : MPI_BYTE;
    /* A result buffer may be longer than what is fetched, and its end must stay as it is. */
    const uint64_t bytes = which == OSC_RESULT
                               ? culvert_min(own.bytes, call->count * call->type->super.size)
                               : own.bytes;
    const uint64_t count = bytes / element->super.size;
    if (count > INT_MAX) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                            "a device buffer for a host window may have %d basic elements at most",
                            INT_MAX);
    }
    culvert_buffer_t copy = {0};
    if ((staged->copies[which] =
             calloc(count + 1, (size_t)(element->super.ub - element->super.lb))) == NULL) {
        return CULVERT_OUT_OF_MEMORY("staging");
    }
    if ((status = culvert_ompi_view(staged->copies[which], count, element, &copy.view,
                                    &copy.bytes)) != CULVERT_OK) {
        return status;
    }
    if (which == OSC_RESULT) {
        culvert_ompi_retain_type(staged->type = buffer->type);
        staged->result = own;
        staged->result_copy = copy;
    } else {
        status = culvert_ompi_copy(copy.view, own.view, bytes);
    }
    staged->bytes = culvert_max(staged->bytes, bytes);
    *buffer = (osc_buffer_t){staged->copies[which], (int)count, element};
    return status;
}

static void discard(staged_t *staged)
{
    for (int i = 0; i < OSC_BUFFERS; i++) {
        free(staged->copies[i]);
    }
    if (staged->type != NULL) {
        culvert_ompi_release_type(staged->type);
    }
    free(staged);
}

/* For an access that has completed. The caller holds the lock. */
static int deliver(const staged_t *staged)
{
    static const culvert_route_t route = {.path = CULVERT_PATH_STAGED,
                                          .refused[CULVERT_PATH_IPC] = CULVERT_REASON_HOST_WINDOW};
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    if (staged->bytes > 0) {
        culvert_stats_call(&runtime->stats, CULVERT_TRAFFIC_ONE_SIDED, staged->name, &route,
                           staged->bytes);
    }
    return culvert_ompi_fail(
        staged->name, culvert_engine_copy_now(&runtime->core.engine, &staged->result,
                                              &staged->result_copy, staged->result_copy.bytes));
}

/* Open MPI's request would complete before the upload, so a request form waits here. */
static int await_request(const staged_t *staged, ompi_request_t **request)
{
    int result = ompi_request_wait(request, MPI_STATUS_IGNORE);
    if (result == MPI_SUCCESS) {
        *request = &ompi_request_empty;
        culvert_ompi_lock();
        result = deliver(staged);
        culvert_ompi_unlock();
    }
    return result;
}

static CULVERT_APART int stage(host_window_t *window, ompi_win_t *win, osc_call_t call)
{
    staged_t *staged = calloc(1, sizeof *staged);
    if (staged == NULL) {
        return culvert_ompi_fail(call.name, CULVERT_OUT_OF_MEMORY("staging"));
    }
    staged->name = call.name;
    staged->rank = call.rank;
    culvert_status_t status = CULVERT_OK;
    for (int i = 0; status == CULVERT_OK && i < OSC_BUFFERS; i++) {
        status = culvert_osc_uses(&call, i) ? substitute(staged, &call, i) : CULVERT_OK;
    }
    int result = status == CULVERT_OK ? forward(&window->slots, win, &call)
                                      : culvert_ompi_fail(call.name, status);
    if (result == MPI_SUCCESS && staged->bytes > 0) {
        if (call.request == NULL) {
            culvert_ompi_lock();
            staged->serial = ++window->last_serial;
            culvert_list_append(&window->staged, &staged->link);
            culvert_ompi_unlock();
            return MPI_SUCCESS;
        }
        result = await_request(staged, call.request);
    }
    discard(staged);
    return result;
}

int culvert_osc_stage(ompi_win_t *win, const osc_call_t *call)
{
    const ompi_datatype_t *element =
        call->op != MPI_REPLACE && call->op != MPI_NO_OP ? culvert_osc_element(call->type) : NULL;
    if (element != NULL && culvert_ompi_poses_as_integer(element)) {
        return culvert_ompi_fail(
            call->name, CULVERT_FAIL(CULVERT_ERROR_OPERATION,
                                     "Open MPI keeps this window, and cannot reduce 16-bit floats. "
                                     "Use --mca osc culvert,sm and MPI_Win_create"));
    }
    bool on_device = false;
    culvert_ompi_lock();
    host_window_t *window = find_locked(win);
    for (int i = 0; !on_device && i < OSC_BUFFERS; i++) {
        on_device = culvert_osc_uses(call, i) && may_be_on_device(&call->buffers[i]);
    }
    culvert_ompi_unlock();
    return on_device ? stage(window, win, *call) : forward(&window->slots, win, call);
}

/* The accesses that a synchronising call will complete. Other threads may add more meanwhile. */
typedef struct {
    host_window_t *window;
    int rank;
    uint64_t last_serial; /* 0 if there are none */
} due_t;

static due_t note_due(const ompi_win_t *win, int rank)
{
    culvert_ompi_lock();
    host_window_t *window = find_locked(win);
    const due_t due = {window, rank,
                       culvert_list_is_empty(&window->staged) ? 0 : window->last_serial};
    culvert_ompi_unlock();
    return due;
}

/* `result` is that of the synchronising call. */
static int deliver_due(due_t due, int result)
{
    if (due.last_serial == 0 || result != MPI_SUCCESS) {
        return result;
    }
    culvert_link_t delivered;
    culvert_list_init(&delivered);
    culvert_ompi_lock();
    CULVERT_LIST_EACH(link, &due.window->staged) {
        const staged_t *staged = CULVERT_CONTAINER(link, staged_t, link);
        if (staged->serial <= due.last_serial &&
            (due.rank == ALL_RANKS || due.rank == staged->rank)) {
            const int code = deliver(staged);
            result = result == MPI_SUCCESS ? code : result;
            culvert_list_remove(link);
            culvert_list_append(&delivered, link);
        }
    }
    culvert_ompi_unlock();
    CULVERT_LIST_EACH(link, &delivered) {
        discard(CULVERT_CONTAINER(link, staged_t, link));
    }
    return result;
}

#define COMPLETING(name, rank, parameters, arguments)                                              \
    static int name parameters                                                                     \
    {                                                                                              \
        const due_t due = note_due(win, rank);                                                     \
        return deliver_due(due, due.window->slots.osc_##name arguments);                           \
    }

COMPLETING(fence, ALL_RANKS, (int assertion, ompi_win_t *win), (assertion, win))
COMPLETING(complete, ALL_RANKS, (ompi_win_t * win), (win))
COMPLETING(unlock, rank, (int rank, ompi_win_t *win), (rank, win))
COMPLETING(unlock_all, ALL_RANKS, (ompi_win_t * win), (win))
COMPLETING(flush, rank, (int rank, ompi_win_t *win), (rank, win))
COMPLETING(flush_all, ALL_RANKS, (ompi_win_t * win), (win))
COMPLETING(flush_local, rank, (int rank, ompi_win_t *win), (rank, win))
COMPLETING(flush_local_all, ALL_RANKS, (ompi_win_t * win), (win))

static int attach(ompi_win_t *win, void *base, size_t bytes)
{
    culvert_buffer_t buffer;
    culvert_status_t status = culvert_ompi_classify(culvert_view_of(base), bytes, &buffer);
    if (status == CULVERT_OK && buffer.gpu != NULL) {
        status = CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                              "the window is for host memory. See mpi_assert_memory_alloc_kinds, "
                              "coll_culvert_memory_alloc_kinds and the parameter osc");
    }
    return status == CULVERT_OK ? find(win)->slots.osc_win_attach(win, base, bytes)
                                : culvert_ompi_fail("MPI_Win_attach", status);
}

static int free_window(ompi_win_t *win)
{
    host_window_t *window = find(win);
    const int result = window->slots.osc_free(win);
    if (result != OMPI_SUCCESS) {
        return result;
    }
    culvert_ompi_lock();
    culvert_table_remove(&host_windows, &window->entry);
    if (host_windows.keys == 0) {
        culvert_table_clear(&host_windows);
    }
    culvert_ompi_unlock();
    CULVERT_LIST_EACH(link, &window->staged) {
        discard(CULVERT_CONTAINER(link, staged_t, link));
    }
    free(window);
    return OMPI_SUCCESS;
}

int culvert_osc_add_staging(ompi_win_t *win)
{
    ompi_osc_base_module_t *module = win->w_osc_module;
    host_window_t *window = calloc(1, sizeof *window);
    if (window == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    window->slots = *module;
    culvert_list_init(&window->staged);
    culvert_ompi_lock();
    culvert_table_append(&host_windows, &window->entry, (uintptr_t)win);
    culvert_ompi_unlock();
    module->osc_win_attach = attach;
    module->osc_free = free_window;
    module->osc_fence = fence;
    module->osc_complete = complete;
    module->osc_unlock = unlock;
    module->osc_unlock_all = unlock_all;
    module->osc_flush = flush;
    module->osc_flush_all = flush_all;
    module->osc_flush_local = flush_local;
    module->osc_flush_local_all = flush_local_all;
    return OMPI_SUCCESS;
}
