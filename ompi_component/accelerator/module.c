/* What Open MPI asks of an accelerator, answered from the PML's runtime. */
#include "accelerator/accelerator.h"

#if CULVERT_HAS_ACCELERATOR

#include "common/runtime.h"

/* Before the PML starts and after it stops, no user's buffer is in Open MPI's hands. */
static culvert_status_t classify(const void *address, culvert_buffer_t *buffer)
{
    *buffer = culvert_host_buffer(address, 1);
    return address != NULL && culvert_ompi_is_running()
               ? culvert_ompi_classify(buffer->view, buffer->bytes, buffer)
               : CULVERT_OK;
}

static int opal_result(const char *call, culvert_status_t status)
{
    return culvert_ompi_fail(call, status) == MPI_SUCCESS ? OPAL_SUCCESS : OPAL_ERROR;
}

/* Returns 1 for device memory. */
static int check_address(const void *address, int *device, uint64_t *flags)
{
    culvert_buffer_t buffer;
    const int result = opal_result("Open MPI's query of a buffer", classify(address, &buffer));
    const bool on_device = result == OPAL_SUCCESS && buffer.gpu != NULL;
    *device = on_device ? buffer.gpu->device : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = buffer.kind == CULVERT_MEMORY_MANAGED ? MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY : 0;
    return on_device ? 1 : result;
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t bytes,
                opal_accelerator_transfer_type_t direction)
{
    (void)to_device, (void)from_device, (void)direction;
    return opal_result("a copy for Open MPI",
                       culvert_ompi_copy(culvert_view_of(to), culvert_view_of(from), bytes));
}

/* The two may overlap, which no copy on a GPU allows. */
static int move(int to_device, int from_device, void *to, const void *from, size_t bytes,
                opal_accelerator_transfer_type_t direction)
{
    void *between = malloc(culvert_max(bytes, 1));
    int result = between != NULL
                     ? copy(to_device, from_device, between, from, bytes, direction)
                     : opal_result("a copy for Open MPI", CULVERT_OUT_OF_MEMORY("staging"));
    if (result == OPAL_SUCCESS) {
        result = copy(to_device, from_device, to, between, bytes, direction);
    }
    free(between);
    return result;
}

/* The rest serves transports that move device memory themselves, or is an optimisation. Open MPI
 * does without, as it does when it has no accelerator. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define DECLINE(name, ...)                                                                         \
    static int name(__VA_ARGS__)                                                                   \
    {                                                                                              \
        return OPAL_ERR_NOT_SUPPORTED;                                                             \
    }
/* NOLINTBEGIN(misc-unused-parameters) */
DECLINE(create_stream, int device, opal_accelerator_stream_t **stream)
DECLINE(create_event, int device, opal_accelerator_event_t **event)
DECLINE(record_event, int device, opal_accelerator_event_t *event, opal_accelerator_stream_t *on)
DECLINE(query_event, int device, opal_accelerator_event_t *event)
DECLINE(start_copy, int to_device, int from_device, void *to, const void *from, size_t bytes,
        opal_accelerator_stream_t *stream, opal_accelerator_transfer_type_t direction)
DECLINE(allocate, int device, void **address, size_t bytes)
DECLINE(release, int device, void *address)
DECLINE(find_range, int device, const void *address, void **base, size_t *bytes)
DECLINE(pin, int device, void *address, size_t bytes)
DECLINE(current_device, int *device)
DECLINE(locate_device, int device, opal_accelerator_pci_attr_t *place)
DECLINE(reaches_peer, int *reaches, int device, int peer)
DECLINE(identify_buffer, int device, const void *address, opal_accelerator_buffer_id_t *id)
/* NOLINTEND(misc-unused-parameters) */

opal_accelerator_base_module_t culvert_accelerator_module = {.check_addr = check_address,
                                                             .mem_copy = copy,
                                                             .mem_move = move,
                                                             .create_stream = create_stream,
                                                             .create_event = create_event,
                                                             .record_event = record_event,
                                                             .query_event = query_event,
                                                             .mem_copy_async = start_copy,
                                                             .mem_alloc = allocate,
                                                             .mem_release = release,
                                                             .get_address_range = find_range,
                                                             .host_register = pin,
                                                             .host_unregister = release,
                                                             .get_device = current_device,
                                                             .get_device_pci_attr = locate_device,
                                                             .device_can_access_peer = reaches_peer,
                                                             .get_buffer_id = identify_buffer};

#endif
