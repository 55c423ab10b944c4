#include "wire/gateway.h"

#include "base/table.h"
#include "wire/ucx_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct culvert_gateway {
    uint64_t serial; /* among this process's gateways */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_bytes;
    culvert_table_t crossings_by_peer;
    culvert_link_t crossings;
    culvert_link_t reads;
    culvert_link_t ended; /* UCX may end a read inside any call */
};

/* The connection to another gateway. It lives as long as this one. */
typedef struct culvert_crossing {
    culvert_entry_t entry;
    culvert_link_t link;
    uint64_t serial;
    ucp_ep_h endpoint; /* NULL once it is closed */
    ucs_status_t failure;
} crossing_t;

typedef struct {
    culvert_link_t link;
    culvert_gateway_t *gateway;
    crossing_t *crossing;
    culvert_completion_t *completion;
    ucs_status_t result;
} read_t;

/* UCX's key follows, and then the gateway's address. */
typedef struct {
    uint64_t address;
    uint64_t bytes;
    uint64_t serial;
    uint64_t key_bytes;
} window_t;

static void choose_transports(ucp_config_t *configuration, bool dmabuf)
{
    char list[64];
    /* That module gives UCX its dma-bufs. */
    snprintf(list, sizeof list, "%s%s", culvert_ucx_rdma_transports().list,
             dmabuf ? ",cuda_copy" : "");
    ucp_config_modify(configuration, "TLS", list);
}

/* A setting that this version lacks is for behaviour that it lacks too. */
static void configure(ucp_config_t *configuration, const char *ports, int port_count)
{
    char rails[16];
    snprintf(rails, sizeof rails, "%d", port_count);
    const unsigned version = culvert_ucx_version();
    const struct {
        unsigned since;
        const char *name;
        const char *value;
    } settings[] = {{0, "NET_DEVICES", ports},          {0, "WARN_INVALID_CONFIG", "n"},
                    {0, "ZCOPY_THRESH", "1024"},        {13, "MEMTYPE_REG_WHOLE_ALLOC_TYPES", ""},
                    {14, "RCACHE_ENABLE", "n"},         {14, "MAX_RMA_RAILS", rails},
                    {21, "PROTO_EMULATION_ENABLE", "n"}};
    for (size_t i = 0; i < CULVERT_COUNT_OF(settings); i++) {
        if (version >= settings[i].since) {
            ucp_config_modify(configuration, settings[i].name, settings[i].value);
        }
    }
    /* Its own cache would outlive a free, unless it hooks CUDA's allocator. */
    if (version < 16) {
        ucp_config_modify(configuration, "REG_METHODS", "direct");
    }
    culvert_ucx_adapt(configuration, ports);
}

culvert_status_t culvert_gateway_open(const char *ports, int port_count, bool dmabuf,
                                      culvert_gateway_t **opened)
{
    static uint64_t last_serial;
    culvert_gateway_t *gateway = calloc(1, sizeof *gateway);
    if (gateway == NULL) {
        return CULVERT_OUT_OF_MEMORY("a gateway");
    }
    gateway->serial = ++last_serial;
    culvert_list_init(&gateway->crossings);
    culvert_list_init(&gateway->reads);
    culvert_list_init(&gateway->ended);
    ucp_config_t *configuration = NULL;
    culvert_status_t status =
        culvert_ucx_check(ucp_config_read("MPI", NULL, &configuration), "ucp_config_read");
    if (status == CULVERT_OK) {
        const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                         .features = UCP_FEATURE_RMA};
        choose_transports(configuration, dmabuf);
        configure(configuration, ports, port_count);
        status =
            culvert_ucx_check(ucp_init(&parameters, configuration, &gateway->context), "ucp_init");
        ucp_config_release(configuration);
    }
    if (status == CULVERT_OK &&
        (status = culvert_ucx_create_worker(gateway->context, &gateway->worker)) == CULVERT_OK) {
        status = culvert_ucx_check(
            ucp_worker_get_address(gateway->worker, &gateway->address, &gateway->address_bytes),
            "ucp_worker_get_address");
    }
    if (status != CULVERT_OK) {
        culvert_gateway_close(gateway);
        return status;
    }
    *opened = gateway;
    return CULVERT_OK;
}

void culvert_gateway_close(culvert_gateway_t *gateway)
{
    if (gateway->address != NULL) {
        ucp_worker_release_address(gateway->worker, gateway->address);
    }
    if (gateway->worker != NULL) {
        ucp_worker_destroy(gateway->worker);
    }
    if (gateway->context != NULL) {
        ucp_cleanup(gateway->context);
    }
    culvert_list_splice(&gateway->reads, &gateway->ended);
    for (culvert_link_t *link; (link = culvert_list_pop(&gateway->reads)) != NULL;) {
        free(CULVERT_CONTAINER(link, read_t, link));
    }
    for (culvert_link_t *link; (link = culvert_list_pop(&gateway->crossings)) != NULL;) {
        free(CULVERT_CONTAINER(link, crossing_t, link));
    }
    culvert_table_clear(&gateway->crossings_by_peer);
    free(gateway);
}

/* UCX maps memory even if no NIC took it, and has no call that tells. Its packed key does, in a
 * form that all versions share so as to work together: a bit for each domain that registered it,
 * the memory's type, and each domain's own key after its length. Only a NIC's is not empty. */
static bool holds_a_nic_key(const uint8_t *key, size_t bytes)
{
    uint64_t domains = 0;
    memcpy(&domains, key, culvert_min(bytes, sizeof domains));
    for (size_t at = sizeof domains + 1; domains != 0 && at < bytes; domains &= domains - 1, at++) {
        if (key[at] > 0) {
            return true;
        }
    }
    return false;
}

static culvert_status_t make_window(const culvert_gateway_t *gateway, window_t head,
                                    culvert_registered_t *registered)
{
    void *key = NULL;
    size_t key_bytes = 0;
    culvert_status_t status = culvert_ucx_check(
        ucp_rkey_pack(gateway->context, registered->handle, &key, &key_bytes), "ucp_rkey_pack");
    if (status != CULVERT_OK) {
        return status;
    }
    head.key_bytes = key_bytes;
    registered->window_bytes = sizeof head + key_bytes + gateway->address_bytes;
    if (!holds_a_nic_key(key, key_bytes)) {
        status = CULVERT_FAIL(CULVERT_ERROR_WIRE, "the NIC's driver refused the memory");
    } else if (registered->window_bytes > CULVERT_MAX_WINDOW ||
               (registered->window = malloc(registered->window_bytes)) == NULL) {
        status = CULVERT_OUT_OF_MEMORY("a registration");
    } else {
        memcpy(mempcpy(mempcpy(registered->window, &head, sizeof head), key, key_bytes),
               gateway->address, gateway->address_bytes);
    }
    ucp_rkey_buffer_release(key);
    return status;
}

culvert_status_t culvert_gateway_register(culvert_gateway_t *gateway, uintptr_t address,
                                          uint64_t bytes, culvert_registered_t *registered)
{
    const ucp_mem_map_params_t parameters = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                           UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                             .address = (void *)address,
                                             .length = bytes,
                                             .memory_type = UCS_MEMORY_TYPE_CUDA};
    ucp_mem_h handle = NULL;
    culvert_status_t status =
        culvert_ucx_check(ucp_mem_map(gateway->context, &parameters, &handle), "ucp_mem_map");
    *registered = (culvert_registered_t){.handle = status == CULVERT_OK ? handle : NULL};
    if (status == CULVERT_OK &&
        (status = make_window(gateway, (window_t){address, bytes, gateway->serial, 0},
                              registered)) != CULVERT_OK) {
        culvert_gateway_deregister(gateway, registered);
    }
    return status;
}

void culvert_gateway_deregister(culvert_gateway_t *gateway, culvert_registered_t *registered)
{
    /* If this fails, UCX has said why, and there is nothing else to try. */
    if (registered->handle != NULL) {
        ucp_mem_unmap(gateway->context, registered->handle);
    }
    free(registered->window);
    *registered = (culvert_registered_t){0};
}

static void on_failure(void *crossing, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    ((crossing_t *)crossing)->failure = result;
}

static crossing_t *find_crossing(culvert_gateway_t *gateway, uint64_t peer, uint64_t serial,
                                 const void *address)
{
    for (culvert_entry_t *entry = culvert_table_first(&gateway->crossings_by_peer, peer);
         entry != NULL; entry = culvert_table_next(&gateway->crossings_by_peer, entry)) {
        if (CULVERT_CONTAINER(entry, crossing_t, entry)->serial == serial) {
            return CULVERT_CONTAINER(entry, crossing_t, entry);
        }
    }
    crossing_t *crossing = calloc(1, sizeof *crossing);
    if (crossing != NULL) {
        const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                            .address = address,
                                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                            .err_handler = {on_failure, crossing}};
        crossing->serial = serial;
        crossing->failure = ucp_ep_create(gateway->worker, &parameters, &crossing->endpoint);
        crossing->endpoint = crossing->failure == UCS_OK ? crossing->endpoint : NULL;
        culvert_table_append(&gateway->crossings_by_peer, &crossing->entry, peer);
        culvert_list_append(&gateway->crossings, &crossing->link);
    }
    return crossing;
}

culvert_status_t culvert_gateway_open_window(culvert_gateway_t *gateway, uint64_t peer,
                                             const void *window, size_t window_bytes,
                                             uint64_t address, uint64_t bytes,
                                             culvert_opening_t *opening)
{
    window_t head = {0};
    memcpy(&head, window, culvert_min(window_bytes, sizeof head));
    if (window_bytes < sizeof head || head.key_bytes >= window_bytes - sizeof head ||
        address < head.address || bytes > head.bytes ||
        address - head.address > head.bytes - bytes) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's data lies outside its window");
    }
    const char *key = (const char *)window + sizeof head;
    if ((opening->crossing = find_crossing(gateway, peer, head.serial, key + head.key_bytes)) ==
        NULL) {
        return CULVERT_OUT_OF_MEMORY("a connection");
    }
    ucp_rkey_h unpacked = NULL;
    culvert_status_t status = culvert_ucx_check(opening->crossing->failure, "the connection");
    if (status == CULVERT_OK) {
        status = culvert_ucx_check(ucp_ep_rkey_unpack(opening->crossing->endpoint, key, &unpacked),
                                   "ucp_ep_rkey_unpack");
    }
    opening->key = status == CULVERT_OK ? unpacked : NULL;
    return status;
}

void culvert_gateway_close_window(culvert_opening_t *opening)
{
    if (opening->key != NULL) {
        ucp_rkey_destroy(opening->key);
        opening->key = NULL;
    }
}

static void on_read(void *request, ucs_status_t result, void *argument)
{
    read_t *read = argument;
    read->result = result;
    culvert_list_remove(&read->link);
    culvert_list_append(&read->gateway->ended, &read->link);
    if (request != NULL) {
        ucp_request_free(request);
    }
}

culvert_status_t culvert_gateway_read(culvert_gateway_t *gateway, const culvert_opening_t *opening,
                                      uint64_t source, const culvert_registered_t *registered,
                                      uintptr_t target, uint64_t bytes,
                                      culvert_completion_t *completion)
{
    crossing_t *crossing = opening->crossing;
    if (crossing->failure != UCS_OK) {
        return culvert_ucx_check(crossing->failure, "the connection");
    }
    read_t *read = malloc(sizeof *read);
    if (read == NULL) {
        return CULVERT_OUT_OF_MEMORY("a read");
    }
    *read = (read_t){.gateway = gateway, .crossing = crossing, .completion = completion};
    culvert_list_append(&gateway->reads, &read->link);
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                      UCP_OP_ATTR_FIELD_USER_DATA |
                                                      UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .cb.send = on_read,
                                      .user_data = read,
                                      .memory_type = UCS_MEMORY_TYPE_CUDA};
#if UCP_API_VERSION >= UCP_VERSION(1, 13)
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    parameters.memh = registered->handle;
#else
    (void)registered;
#endif
    void *request =
        ucp_get_nbx(crossing->endpoint, (void *)target, bytes, source, opening->key, &parameters);
    if (!UCS_PTR_IS_PTR(request)) {
        on_read(NULL, UCS_PTR_STATUS(request), read);
    }
    return CULVERT_PENDING;
}

unsigned culvert_gateway_progress(culvert_gateway_t *gateway)
{
    unsigned events = ucp_worker_progress(gateway->worker);
    for (culvert_link_t *link; (link = culvert_list_pop(&gateway->ended)) != NULL; events++) {
        read_t *read = CULVERT_CONTAINER(link, read_t, link);
        if (read->result != UCS_OK && read->crossing->failure == UCS_OK) {
            read->crossing->failure = read->result;
        }
        read->completion->done(read->completion, culvert_ucx_check(read->result, "ucp_get_nbx"));
        free(read);
    }
    return events;
}

void culvert_gateway_abandon(culvert_gateway_t *gateway, uint64_t peer)
{
    for (culvert_entry_t *entry = culvert_table_first(&gateway->crossings_by_peer, peer);
         entry != NULL; entry = culvert_table_next(&gateway->crossings_by_peer, entry)) {
        crossing_t *crossing = CULVERT_CONTAINER(entry, crossing_t, entry);
        if (crossing->endpoint != NULL) {
            culvert_ucx_close_endpoint(crossing->endpoint, UCP_EP_CLOSE_FLAG_FORCE);
            crossing->endpoint = NULL;
            crossing->failure = UCS_ERR_CANCELED;
        }
    }
}
