#include "wire/ucx.h"

#include "base/list.h"
#include "wire/process.h"
#include "wire/tcp_notice.h"
#include "wire/ucx_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log_def.h>

#define MESSAGE_ID 0

/* A send or a take that is in UCX's hands. Up to 1.13, UCX borrows the header too. */
typedef struct {
    culvert_link_t link;
    struct ucx_wire *wire;
    culvert_completion_t *completion;
    ucs_status_t result;
    char header[CULVERT_WIRE_MAX_HEADER];
} operation_t;

typedef struct ucx_wire {
    culvert_wire_t base;
    culvert_wire_handlers_t handlers;
    size_t pending;
    ucp_context_h context;
    ucp_worker_h worker;
    culvert_process_t process; /* in the wire's address, UCX's own follows it */
    culvert_link_t spare;
    culvert_link_t active;
    culvert_link_t ended; /* UCX may end an operation inside any call, not just in progress */
    culvert_link_t endpoints;
    void *arriving_rndv; /* inside its own callback, a rendezvous payload is declined by the return
                            value */
    bool declined;
    char ports[96]; /* for RDMA; they may be cut short */
} ucx_wire_t;

struct culvert_endpoint {
    culvert_link_t link;
    ucx_wire_t *wire;
    ucp_ep_h handle;
    void *peer;
    culvert_process_t process;
    bool same_node;
    bool reports_failure;
};

static ucx_wire_t *ucx_of(culvert_wire_t *wire)
{
    return CULVERT_CONTAINER(wire, ucx_wire_t, base);
}

static ucs_status_t on_message(void *argument, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *details)
{
    ucx_wire_t *wire = argument;
    const culvert_wire_handlers_t *handlers = &wire->handlers;
    if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
        const culvert_payload_t payload = {.data = data, .bytes = bytes};
        handlers->arrived(handlers->owner, header, header_bytes, &payload);
        return UCS_OK;
    }
    const culvert_payload_t payload = {.bytes = bytes, .rndv = data};
    wire->arriving_rndv = data;
    wire->declined = false;
    handlers->arrived(handlers->owner, header, header_bytes, &payload);
    wire->arriving_rndv = NULL;
    return wire->declined ? UCS_OK : UCS_INPROGRESS;
}

static void on_failure(void *argument, ucp_ep_h handle, ucs_status_t result)
{
    (void)handle;
    const culvert_endpoint_t *endpoint = argument;
    const char *ports = endpoint->reports_failure ? endpoint->wire->ports : "";
    if (*ports != '\0') {
        culvert_record_cause("the connection: %s. If it still runs, check with ib_read_bw that %s "
                             "reaches its node, or set UCX_TLS=^ib for TCP",
                             ucs_status_string(result), ports);
    } else {
        culvert_record_cause("the connection: %s%s", ucs_status_string(result),
                             endpoint->reports_failure
                                 ? ". If it still runs, check the network, or choose an interface "
                                   "with UCX_NET_DEVICES"
                                 : "");
    }
    endpoint->wire->handlers.failed(endpoint->peer);
}

static void ucx_listen(culvert_wire_t *wire, const culvert_wire_handlers_t *handlers)
{
    ucx_of(wire)->handlers = *handlers;
}

static culvert_status_t create_endpoint(culvert_endpoint_t *endpoint, const void *address,
                                        bool reports_failure)
{
    const ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = reports_failure ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
        .err_handler = {on_failure, endpoint}};
    endpoint->reports_failure = reports_failure;
    return culvert_ucx_check(ucp_ep_create(endpoint->wire->worker, &parameters, &endpoint->handle),
                             "ucp_ep_create");
}

static ucs_log_func_rc_t drop_message(const char *file, unsigned line, const char *function,
                                      ucs_log_level_t level,
                                      const ucs_log_component_config_t *component,
                                      const char *message, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)level, (void)component, (void)message,
        (void)arguments;
    return UCS_LOG_FUNC_RC_STOP;
}

static culvert_status_t ucx_connect(culvert_wire_t *base, const void *address,
                                    culvert_locality_t locality, void *peer,
                                    culvert_endpoint_t **connected)
{
    ucx_wire_t *wire = ucx_of(base);
    culvert_endpoint_t *endpoint = malloc(sizeof *endpoint);
    if (endpoint == NULL) {
        return CULVERT_OUT_OF_MEMORY("an endpoint");
    }
    const culvert_process_t *process = address;
    *endpoint = (culvert_endpoint_t){.wire = wire,
                                     .peer = peer,
                                     .process = *process,
                                     .same_node = locality != CULVERT_OTHER_NODE};
    /* An endpoint that reports its peer's failure cannot use UCX's shared memory, but only such an
     * endpoint can be freed before the worker is. Within a job's node, mpirun sees a failure. */
    culvert_status_t status = CULVERT_ERROR_WIRE;
    if (locality == CULVERT_SAME_NODE) {
        ucs_log_push_handler(drop_message);
        status = create_endpoint(endpoint, process + 1, true);
        ucs_log_pop_handler();
    }
    if (status != CULVERT_OK) {
        status = create_endpoint(endpoint, process + 1, locality == CULVERT_OTHER_NODE);
    }
    if (status != CULVERT_OK) {
        free(endpoint);
        return culvert_ucx_blame_settings(status);
    }
    culvert_list_append(&wire->endpoints, &endpoint->link);
    *connected = endpoint;
    return CULVERT_OK;
}

static void ucx_disconnect(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    (void)wire;
    /* UCX can force a close only of an endpoint that reports failure. The others are freed with the
     * worker. */
    if (endpoint->reports_failure && endpoint->handle != NULL) {
        culvert_ucx_close_endpoint(endpoint->handle, UCP_EP_CLOSE_FLAG_FORCE);
        endpoint->handle = NULL;
    }
}

/* Within a node UCX takes a rendezvous payload by cross-memory attach, and has no other way if that
 * is refused.
 */
static bool ucx_supports_rndv(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    return !endpoint->same_node ||
           culvert_process_can_attach(&ucx_of(wire)->process, &endpoint->process);
}

static bool ucx_release_if_ended(culvert_wire_t *wire, culvert_endpoint_t *endpoint, uint64_t name)
{
    (void)name;
    if (!endpoint->same_node ||
        !culvert_process_has_ended(&ucx_of(wire)->process, &endpoint->process)) {
        return false;
    }
    if (endpoint->handle != NULL) {
        culvert_ucx_close_endpoint(endpoint->handle,
                                   endpoint->reports_failure ? UCP_EP_CLOSE_FLAG_FORCE : 0);
    }
    culvert_list_remove(&endpoint->link);
    free(endpoint);
    return true;
}

static operation_t *next_operation(ucx_wire_t *wire)
{
    if (culvert_list_is_empty(&wire->spare)) {
        operation_t *operation = malloc(sizeof *operation);
        if (operation == NULL) {
            return NULL;
        }
        operation->wire = wire;
        culvert_list_append(&wire->spare, &operation->link);
    }
    return CULVERT_CONTAINER(wire->spare.next, operation_t, link);
}

/* Interprets what UCX returned for the first spare operation. */
static culvert_status_t started(ucx_wire_t *wire, ucs_status_ptr_t request,
                                culvert_completion_t *completion, const char *function)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return culvert_ucx_check(UCS_PTR_STATUS(request), function);
    }
    culvert_link_t *link = culvert_list_pop(&wire->spare);
    CULVERT_CONTAINER(link, operation_t, link)->completion = completion;
    culvert_list_append(&wire->active, link);
    wire->pending++;
    return CULVERT_PENDING;
}

static void on_sent(void *request, ucs_status_t result, void *argument)
{
    operation_t *operation = argument;
    operation->result = result;
    culvert_list_remove(&operation->link);
    culvert_list_append(&operation->wire->ended, &operation->link);
    ucp_request_free(request);
}

static void on_taken(void *request, ucs_status_t result, size_t bytes, void *argument)
{
    (void)bytes;
    on_sent(request, result, argument);
}

static culvert_status_t ucx_send(culvert_wire_t *base, culvert_endpoint_t *endpoint,
                                 const culvert_packet_t *packet, culvert_completion_t *completion)
{
    ucx_wire_t *wire = ucx_of(base);
    operation_t *operation = next_operation(wire);
    if (operation == NULL) {
        return CULVERT_OUT_OF_MEMORY("a send");
    }
    memcpy(operation->header, packet->header, packet->header_bytes);
    /* UCX reads only the fields in the mask, and clearing the others costs time. */
    ucp_request_param_t parameters;
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                              UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    parameters.flags = packet->by_rndv ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
    parameters.cb.send = on_sent;
    parameters.user_data = operation;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    return started(wire,
                   ucp_am_send_nbx(endpoint->handle, MESSAGE_ID, operation->header,
                                   packet->header_bytes, packet->payload, packet->payload_bytes,
                                   &parameters),
                   completion, "ucp_am_send_nbx");
}

/* UCX cannot tell beforehand whether a send would be pending. */
static bool ucx_has_room(culvert_wire_t *wire, culvert_endpoint_t *endpoint, size_t bytes)
{
    (void)wire, (void)endpoint, (void)bytes;
    return false;
}

static void ucx_decline(culvert_wire_t *base, culvert_rndv_payload_t *rndv)
{
    ucx_wire_t *wire = ucx_of(base);
    if (rndv == wire->arriving_rndv) {
        wire->declined = true;
    } else {
        ucp_am_data_release(wire->worker, rndv);
    }
}

static culvert_status_t ucx_take(culvert_wire_t *base, culvert_rndv_payload_t *rndv, void *target,
                                 size_t bytes, culvert_completion_t *completion)
{
    ucx_wire_t *wire = ucx_of(base);
    operation_t *operation = next_operation(wire);
    if (operation == NULL) {
        ucx_decline(base, rndv);
        return CULVERT_OUT_OF_MEMORY("a receive");
    }
    const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                            UCP_OP_ATTR_FIELD_USER_DATA |
                                                            UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                            .cb.recv_am = on_taken,
                                            .user_data = operation,
                                            .memory_type = UCS_MEMORY_TYPE_HOST};
    return started(wire, ucp_am_recv_data_nbx(wire->worker, rndv, target, bytes, &parameters),
                   completion, "ucp_am_recv_data_nbx");
}

/* UCP's own put would need the receiver to register its buffer, and may be emulated by messages. */
static bool ucx_put(culvert_wire_t *wire, culvert_endpoint_t *endpoint, uint64_t address,
                    const void *data, size_t bytes)
{
    (void)wire;
    return culvert_process_write(&endpoint->process, address, data, bytes);
}

static unsigned ucx_progress(culvert_wire_t *base)
{
    ucx_wire_t *wire = ucx_of(base);
    unsigned events = ucp_worker_progress(wire->worker);
    for (culvert_link_t *link; (link = culvert_list_pop(&wire->ended)) != NULL; events++) {
        const operation_t *operation = CULVERT_CONTAINER(link, operation_t, link);
        culvert_completion_t *completion = operation->completion;
        culvert_list_append(&wire->spare, link);
        wire->pending--;
        if (completion != NULL) {
            completion->done(completion, culvert_ucx_check(operation->result, "a UCX transfer"));
        }
    }
    return events;
}

static size_t ucx_pending(const culvert_wire_t *wire)
{
    return CULVERT_CONTAINER(wire, ucx_wire_t, base)->pending;
}

static void free_operations(culvert_link_t *list)
{
    for (culvert_link_t *link; (link = culvert_list_pop(list)) != NULL;) {
        free(CULVERT_CONTAINER(link, operation_t, link));
    }
}

static void ucx_destroy(culvert_wire_t *base)
{
    ucx_wire_t *wire = ucx_of(base);
    free((void *)base->address);
    if (wire->worker != NULL) {
        ucp_worker_destroy(wire->worker);
    }
    if (wire->context != NULL) {
        ucp_cleanup(wire->context);
    }
    for (culvert_link_t *link; (link = culvert_list_pop(&wire->endpoints)) != NULL;) {
        free(CULVERT_CONTAINER(link, culvert_endpoint_t, link));
    }
    free_operations(&wire->spare);
    free_operations(&wire->active);
    free_operations(&wire->ended);
    free(wire);
}

/* Where RDMA is there but cannot work, UCX would fail, or wait for minutes. Then this logs why,
 * and returns false. */
static bool adapt_to_node(ucx_wire_t *wire, ucp_config_t *configuration, size_t node_size,
                          const culvert_log_t *log)
{
    culvert_nics_t nics;
    const culvert_ucx_limits_t limits = culvert_ucx_limits();
    culvert_nics_find(&nics, CULVERT_NIC_FOLDER, limits.devices);
    const culvert_status_t status = culvert_ucx_refuse_rdma(&nics);
    /* If the user lists transports or devices, no others are used. */
    const bool any_transport = !culvert_ucx_is_limited(limits.transports);
    const bool free_to_choose = any_transport && !culvert_ucx_is_limited(limits.devices);
    const bool avoids_rdma = status == CULVERT_ERROR_WIRE && any_transport;
    char transports[sizeof limits.transports];
    snprintf(transports, sizeof transports, "%s", avoids_rdma ? "^ib,posix" : limits.transports);
    const bool changes =
        culvert_ucx_avoid_posix(transports, sizeof transports, node_size) || avoids_rdma;
    if (changes) {
        ucp_config_modify(configuration, "TLS", transports);
    }
    /* UCX would warn about each named transport that it does not have. */
    if (changes && strcmp(transports, "^posix") != 0) {
        ucp_config_modify(configuration, "WARN_INVALID_CONFIG", "n");
    }
    /* UCX warns of a setting that none of its transports has. */
    if (any_transport) {
        culvert_ucx_start_small(configuration);
    }
    if (status == CULVERT_ERROR_WIRE && log != NULL) {
        culvert_log(log, CULVERT_LOG_ALWAYS, "%s. Using %s.", culvert_cause(),
                    free_to_choose ? "TCP" : "what else UCX_TLS and UCX_NET_DEVICES allow");
    }
    for (int i = 0; status == CULVERT_OK && i < nics.count; i++) {
        const size_t used = strlen(wire->ports);
        if (nics.nics[i].problem[0] == '\0') {
            snprintf(wire->ports + used, sizeof wire->ports - used, "%s%s", used > 0 ? "," : "",
                     nics.nics[i].name);
        }
    }
    culvert_ucx_adapt(configuration, wire->ports);
    return status != CULVERT_ERROR_WIRE;
}

static culvert_status_t create_context(ucx_wire_t *wire, size_t job_size, size_t node_size,
                                       const culvert_log_t *log)
{
    ucp_config_t *configuration = NULL;
    culvert_ucx_load_less();
    culvert_status_t status =
        culvert_ucx_check(ucp_config_read("MPI", NULL, &configuration), "ucp_config_read");
    if (status != CULVERT_OK) {
        return status;
    }
    const bool node_is_sound = adapt_to_node(wire, configuration, node_size, log);
    const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES |
                                                   UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                                     .features = UCP_FEATURE_AM,
                                     .estimated_num_eps = job_size};
    status = culvert_ucx_check(ucp_init(&parameters, configuration, &wire->context), "ucp_init");
    ucp_config_release(configuration);
    if (status == CULVERT_OK && node_is_sound && log != NULL && log->rank == 0) {
        culvert_tcp_notice(wire->context, log);
    }
    return status;
}

static culvert_status_t make_address(ucx_wire_t *wire)
{
    ucp_address_t *worker = NULL;
    size_t bytes = 0;
    const culvert_status_t status = culvert_ucx_check(
        ucp_worker_get_address(wire->worker, &worker, &bytes), "ucp_worker_get_address");
    if (status != CULVERT_OK) {
        return status;
    }
    wire->process = culvert_process_self();
    culvert_process_t *address = malloc(sizeof *address + bytes);
    if (address != NULL) {
        *address = wire->process;
        memcpy(address + 1, worker, bytes);
    }
    ucp_worker_release_address(wire->worker, worker);
    wire->base.address = address;
    wire->base.address_bytes = sizeof *address + bytes;
    return address != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("the wire");
}

static culvert_status_t create_worker(ucx_wire_t *wire)
{
    culvert_status_t status = culvert_ucx_create_worker(wire->context, &wire->worker);
    if (status != CULVERT_OK) {
        return status;
    }
    const ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_message,
        .arg = wire};
    status = culvert_ucx_check(ucp_worker_set_am_recv_handler(wire->worker, &handler),
                               "ucp_worker_set_am_recv_handler");
    return status != CULVERT_OK ? status : make_address(wire);
}

culvert_status_t culvert_ucx_create(size_t job_size, size_t node_size, const culvert_log_t *log,
                                    culvert_wire_t **created)
{
    static const culvert_wire_ops_t ops = {.listen = ucx_listen,
                                           .connect = ucx_connect,
                                           .disconnect = ucx_disconnect,
                                           .release_if_ended = ucx_release_if_ended,
                                           .supports_rndv = ucx_supports_rndv,
                                           .send = ucx_send,
                                           .has_room = ucx_has_room,
                                           .take = ucx_take,
                                           .decline = ucx_decline,
                                           .put = ucx_put,
                                           .progress = ucx_progress,
                                           .pending = ucx_pending,
                                           .destroy = ucx_destroy};
    ucx_wire_t *wire = calloc(1, sizeof *wire);
    if (wire == NULL) {
        return CULVERT_OUT_OF_MEMORY("the wire");
    }
    wire->base.ops = &ops;
    culvert_list_init(&wire->spare);
    culvert_list_init(&wire->active);
    culvert_list_init(&wire->ended);
    culvert_list_init(&wire->endpoints);
    culvert_status_t status = create_context(wire, job_size, node_size, log);
    if (status != CULVERT_OK || (status = create_worker(wire)) != CULVERT_OK) {
        ucx_destroy(&wire->base);
        return culvert_ucx_blame_settings(status);
    }
    *created = &wire->base;
    return CULVERT_OK;
}
