#include "wire/rdma_domain.h"

#include "base/table.h"
#include "wire/ucx_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct culvert_rdma_domain {
    uint64_t serial; /* among this process's RDMA domains */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_bytes;
    culvert_table_t connections_by_peer;
    culvert_link_t connections;
    culvert_link_t reads;
    culvert_link_t ended; /* UCX may end a read inside any call */
};

/* The connection to another RDMA domain. It lives as long as this one. */
typedef struct culvert_connection {
    culvert_entry_t entry;
    culvert_link_t link;
    uint64_t serial;
    ucp_ep_h endpoint; /* NULL once it is closed */
    ucs_status_t failure;
} connection_t;

typedef struct {
    culvert_link_t link;
    culvert_rdma_domain_t *rdma_domain;
    connection_t *connection;
    culvert_completion_t *completion;
    ucs_status_t result;
} read_t;

/* UCX's key follows, and then the RDMA domain's address. */
typedef struct {
    uint64_t address;
    uint64_t bytes;
    uint64_t serial;
    uint64_t key_bytes;
} packed_rkey_t;

static void choose_transports(ucp_config_t *configuration, bool dmabuf)
{
    char list[64];
    /* UCX gets dma-bufs from its CUDA module. */
    snprintf(list, sizeof list, "%s%s", culvert_ucx_rdma_transports().list,
             dmabuf ? ",cuda_copy" : "");
    ucp_config_modify(configuration, "TLS", list);
}

/* If this UCX does not know a setting, it does not have that behaviour either, so the error is
 * ignored. */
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
                    {13, "RCACHE_ENABLE", "n"},         {14, "MAX_RMA_RAILS", rails},
                    {21, "PROTO_EMULATION_ENABLE", "n"}};
    for (size_t i = 0; i < CULVERT_COUNT_OF(settings); i++) {
        if (version >= settings[i].since) {
            ucp_config_modify(configuration, settings[i].name, settings[i].value);
        }
    }
    /* Otherwise UCX makes a dma-buf of only the first chunk of a range of virtual memory. */
    if (version >= 14) {
        ucp_config_modify(configuration, "CUDA_COPY_REG_WHOLE_ALLOC", "off");
    }
    /* UCX's own registration cache would outlive a free, unless it hooks CUDA's allocator. */
    if (version < 16) {
        ucp_config_modify(configuration, "REG_METHODS", "direct");
    }
    culvert_ucx_adapt(configuration, ports);
}

culvert_status_t culvert_rdma_domain_open(const char *ports, int port_count, bool dmabuf,
                                          size_t job_size, culvert_rdma_domain_t **opened)
{
    static uint64_t last_serial;
    culvert_rdma_domain_t *rdma_domain = calloc(1, sizeof *rdma_domain);
    if (rdma_domain == NULL) {
        return CULVERT_OUT_OF_MEMORY("an RDMA domain");
    }
    rdma_domain->serial = ++last_serial;
    culvert_list_init(&rdma_domain->connections);
    culvert_list_init(&rdma_domain->reads);
    culvert_list_init(&rdma_domain->ended);
    ucp_config_t *configuration = NULL;
    culvert_status_t status =
        culvert_ucx_check(ucp_config_read("MPI", NULL, &configuration), "ucp_config_read");
    if (status == CULVERT_OK) {
        const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES |
                                                       UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                                         .features = UCP_FEATURE_RMA,
                                         .estimated_num_eps = job_size};
        choose_transports(configuration, dmabuf);
        configure(configuration, ports, port_count);
        status = culvert_ucx_check(ucp_init(&parameters, configuration, &rdma_domain->context),
                                   "ucp_init");
        ucp_config_release(configuration);
    }
    if (status == CULVERT_OK && (status = culvert_ucx_create_worker(
                                     rdma_domain->context, &rdma_domain->worker)) == CULVERT_OK) {
        status =
            culvert_ucx_check(ucp_worker_get_address(rdma_domain->worker, &rdma_domain->address,
                                                     &rdma_domain->address_bytes),
                              "ucp_worker_get_address");
    }
    if (status != CULVERT_OK) {
        culvert_rdma_domain_close(rdma_domain);
        return status;
    }
    *opened = rdma_domain;
    return CULVERT_OK;
}

void culvert_rdma_domain_close(culvert_rdma_domain_t *rdma_domain)
{
    if (rdma_domain->address != NULL) {
        ucp_worker_release_address(rdma_domain->worker, rdma_domain->address);
    }
    if (rdma_domain->worker != NULL) {
        ucp_worker_destroy(rdma_domain->worker);
    }
    if (rdma_domain->context != NULL) {
        ucp_cleanup(rdma_domain->context);
    }
    culvert_list_splice(&rdma_domain->reads, &rdma_domain->ended);
    for (culvert_link_t *link; (link = culvert_list_pop(&rdma_domain->reads)) != NULL;) {
        free(CULVERT_CONTAINER(link, read_t, link));
    }
    for (culvert_link_t *link; (link = culvert_list_pop(&rdma_domain->connections)) != NULL;) {
        free(CULVERT_CONTAINER(link, connection_t, link));
    }
    culvert_table_clear(&rdma_domain->connections_by_peer);
    free(rdma_domain);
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

static culvert_status_t make_packed_rkey(const culvert_rdma_domain_t *rdma_domain,
                                         packed_rkey_t head, culvert_registered_t *registered)
{
    void *key = NULL;
    size_t key_bytes = 0;
    culvert_status_t status = culvert_ucx_check(
        ucp_rkey_pack(rdma_domain->context, registered->handle, &key, &key_bytes), "ucp_rkey_pack");
    if (status != CULVERT_OK) {
        return status;
    }
    head.key_bytes = key_bytes;
    registered->packed_rkey_bytes = sizeof head + key_bytes + rdma_domain->address_bytes;
    if (!holds_a_nic_key(key, key_bytes)) {
        status = CULVERT_FAIL(CULVERT_ERROR_WIRE, "the NIC's driver refused the memory");
    } else if (registered->packed_rkey_bytes > CULVERT_MAX_PACKED_RKEY ||
               (registered->packed_rkey = malloc(registered->packed_rkey_bytes)) == NULL) {
        status = CULVERT_OUT_OF_MEMORY("a registration");
    } else {
        memcpy(mempcpy(mempcpy(registered->packed_rkey, &head, sizeof head), key, key_bytes),
               rdma_domain->address, rdma_domain->address_bytes);
    }
    ucp_rkey_buffer_release(key);
    return status;
}

culvert_status_t culvert_rdma_domain_register(culvert_rdma_domain_t *rdma_domain, uintptr_t address,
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
        culvert_ucx_check(ucp_mem_map(rdma_domain->context, &parameters, &handle), "ucp_mem_map");
    *registered = (culvert_registered_t){.handle = status == CULVERT_OK ? handle : NULL};
    if (status == CULVERT_OK &&
        (status =
             make_packed_rkey(rdma_domain, (packed_rkey_t){address, bytes, rdma_domain->serial, 0},
                              registered)) != CULVERT_OK) {
        culvert_rdma_domain_deregister(rdma_domain, registered);
    }
    return status;
}

void culvert_rdma_domain_deregister(culvert_rdma_domain_t *rdma_domain,
                                    culvert_registered_t *registered)
{
    /* If this fails, UCX has said why, and there is nothing else to try. */
    if (registered->handle != NULL) {
        ucp_mem_unmap(rdma_domain->context, registered->handle);
    }
    free(registered->packed_rkey);
    *registered = (culvert_registered_t){0};
}

static void on_failure(void *connection, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    ((connection_t *)connection)->failure = result;
}

static connection_t *find_connection(culvert_rdma_domain_t *rdma_domain, uint64_t peer,
                                     uint64_t serial, const void *address)
{
    for (culvert_entry_t *entry = culvert_table_first(&rdma_domain->connections_by_peer, peer);
         entry != NULL; entry = culvert_table_next(&rdma_domain->connections_by_peer, entry)) {
        if (CULVERT_CONTAINER(entry, connection_t, entry)->serial == serial) {
            return CULVERT_CONTAINER(entry, connection_t, entry);
        }
    }
    connection_t *connection = calloc(1, sizeof *connection);
    if (connection != NULL) {
        const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                            .address = address,
                                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                            .err_handler = {on_failure, connection}};
        connection->serial = serial;
        connection->failure =
            ucp_ep_create(rdma_domain->worker, &parameters, &connection->endpoint);
        connection->endpoint = connection->failure == UCS_OK ? connection->endpoint : NULL;
        culvert_table_append(&rdma_domain->connections_by_peer, &connection->entry, peer);
        culvert_list_append(&rdma_domain->connections, &connection->link);
    }
    return connection;
}

culvert_status_t culvert_rdma_domain_unpack_rkey(culvert_rdma_domain_t *rdma_domain, uint64_t peer,
                                                 const void *packed_rkey, size_t packed_rkey_bytes,
                                                 uint64_t address, uint64_t bytes,
                                                 culvert_rkey_t *rkey)
{
    packed_rkey_t head = {0};
    memcpy(&head, packed_rkey, culvert_min(packed_rkey_bytes, sizeof head));
    if (packed_rkey_bytes < sizeof head || head.key_bytes >= packed_rkey_bytes - sizeof head ||
        address < head.address || bytes > head.bytes ||
        address - head.address > head.bytes - bytes) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's data lies outside its packed rkey");
    }
    const char *key = (const char *)packed_rkey + sizeof head;
    if ((rkey->connection =
             find_connection(rdma_domain, peer, head.serial, key + head.key_bytes)) == NULL) {
        return CULVERT_OUT_OF_MEMORY("a connection");
    }
    ucp_rkey_h unpacked = NULL;
    culvert_status_t status = culvert_ucx_check(rkey->connection->failure, "the connection");
    if (status == CULVERT_OK) {
        status = culvert_ucx_check(ucp_ep_rkey_unpack(rkey->connection->endpoint, key, &unpacked),
                                   "ucp_ep_rkey_unpack");
    }
    rkey->key = status == CULVERT_OK ? unpacked : NULL;
    return status;
}

void culvert_rkey_destroy(culvert_rkey_t *rkey)
{
    if (rkey->key != NULL) {
        ucp_rkey_destroy(rkey->key);
        rkey->key = NULL;
    }
}

static void on_read(void *request, ucs_status_t result, void *argument)
{
    read_t *read = argument;
    read->result = result;
    culvert_list_remove(&read->link);
    culvert_list_append(&read->rdma_domain->ended, &read->link);
    if (request != NULL) {
        ucp_request_free(request);
    }
}

culvert_status_t culvert_rdma_domain_get(culvert_rdma_domain_t *rdma_domain,
                                         const culvert_rkey_t *rkey, uint64_t source,
                                         const culvert_registered_t *registered, uintptr_t target,
                                         uint64_t bytes, culvert_completion_t *completion)
{
    connection_t *connection = rkey->connection;
    if (connection->failure != UCS_OK) {
        return culvert_ucx_check(connection->failure, "the connection");
    }
    read_t *read = malloc(sizeof *read);
    if (read == NULL) {
        return CULVERT_OUT_OF_MEMORY("a read");
    }
    *read =
        (read_t){.rdma_domain = rdma_domain, .connection = connection, .completion = completion};
    culvert_list_append(&rdma_domain->reads, &read->link);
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
        ucp_get_nbx(connection->endpoint, (void *)target, bytes, source, rkey->key, &parameters);
    if (!UCS_PTR_IS_PTR(request)) {
        on_read(NULL, UCS_PTR_STATUS(request), read);
    }
    return CULVERT_PENDING;
}

unsigned culvert_rdma_domain_progress(culvert_rdma_domain_t *rdma_domain)
{
    unsigned events = ucp_worker_progress(rdma_domain->worker);
    for (culvert_link_t *link; (link = culvert_list_pop(&rdma_domain->ended)) != NULL; events++) {
        read_t *read = CULVERT_CONTAINER(link, read_t, link);
        if (read->result != UCS_OK && read->connection->failure == UCS_OK) {
            read->connection->failure = read->result;
        }
        read->completion->done(read->completion, culvert_ucx_check(read->result, "ucp_get_nbx"));
        free(read);
    }
    return events;
}

void culvert_rdma_domain_abandon(culvert_rdma_domain_t *rdma_domain, uint64_t peer)
{
    for (culvert_entry_t *entry = culvert_table_first(&rdma_domain->connections_by_peer, peer);
         entry != NULL; entry = culvert_table_next(&rdma_domain->connections_by_peer, entry)) {
        connection_t *connection = CULVERT_CONTAINER(entry, connection_t, entry);
        if (connection->endpoint != NULL) {
            culvert_ucx_close_endpoint(connection->endpoint, UCP_EP_CLOSE_FLAG_FORCE);
            connection->endpoint = NULL;
            connection->failure = UCS_ERR_CANCELED;
        }
    }
}
