#include "peer/peer.h"

#include <stdlib.h>
#include <string.h>

#define RELEASE_INTERVAL (10 * CULVERT_MILLISECOND)

culvert_status_t culvert_peers_open(culvert_peers_t *peers, culvert_core_t *core,
                                    culvert_wire_t *wire)
{
    *peers = (culvert_peers_t){.core = core,
                               .wire = wire,
                               .own_job = calloc(core->launcher.job_size, sizeof(culvert_peer_t *)),
                               .nodes = calloc(core->launcher.job_size, sizeof(uint64_t))};
    culvert_list_init(&peers->all);
    culvert_list_init(&peers->disconnected);
    return peers->own_job != NULL && peers->nodes != NULL
               ? CULVERT_OK
               : CULVERT_OUT_OF_MEMORY("the table of peers");
}

void culvert_peers_close(culvert_peers_t *peers)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&peers->all)) != NULL;) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        culvert_table_clear(&peer->reorder.by_sequence);
        culvert_mapped_staging_close(&peer->staging);
        free(peer->cause);
        free(peer);
    }
    culvert_table_clear(&peers->other_jobs);
    free(peers->own_job);
    free(peers->nodes);
}

culvert_status_t culvert_peers_own_address(const culvert_peers_t *peers, void **address,
                                           size_t *bytes)
{
    const culvert_parameters_t *parameters = &peers->core->parameters;
    const culvert_peer_address_t own = {
        .version = CULVERT_PROTOCOL_VERSION,
        .report = (uint16_t)(parameters->report |
                             (parameters->report_file != 0 ? CULVERT_REPORT_WANTED : 0)),
        .host_only = culvert_peers_is_host_only(peers, peers->core->launcher.name),
        .node = peers->core->launcher.node,
        .eager_credit = parameters->eager_credit};
    *bytes = sizeof own + peers->wire->address_bytes;
    *address = malloc(*bytes);
    if (*address == NULL) {
        return CULVERT_OUT_OF_MEMORY("this process's address");
    }
    memcpy(*address, &own, sizeof own);
    memcpy((char *)*address + sizeof own, peers->wire->address, peers->wire->address_bytes);
    return CULVERT_OK;
}

CULVERT_APART culvert_peer_t *culvert_peer_find_or_create(culvert_peers_t *peers, uint64_t name)
{
    const culvert_launcher_t *launcher = &peers->core->launcher;
    const bool own_job = culvert_name_job(name) == culvert_name_job(launcher->name);
    if (own_job && culvert_name_rank(name) >= launcher->job_size) {
        culvert_record_cause("the job has no rank %u", culvert_name_rank(name));
        return NULL;
    }
    culvert_entry_t *entry = culvert_table_first(&peers->other_jobs, name);
    if (entry != NULL) {
        return CULVERT_CONTAINER(entry, culvert_peer_t, entry);
    }
    culvert_peer_t *peer = calloc(1, sizeof *peer);
    if (peer == NULL) {
        culvert_record_cause("out of host memory for a peer");
        return NULL;
    }
    peer->core = peers->core;
    peer->peers = peers;
    peer->name = name;
    peer->closing = peers->core->closing;
    culvert_list_init(&peer->transfers.all);
    culvert_list_init(&peer->reorder.all);
    culvert_list_init(&peer->disconnected);
    culvert_list_append(&peers->all, &peer->link);
    if (own_job) {
        peers->own_job[culvert_name_rank(name)] = peer;
    } else {
        culvert_table_append(&peers->other_jobs, &peer->entry, name);
    }
    return peer;
}

/* What a process has published, without its wire address. It is all zeros after a failure. */
static culvert_status_t read_published(const culvert_launcher_t *launcher, uint64_t name,
                                       culvert_peer_address_t *address)
{
    void *published = NULL;
    size_t bytes = 0;
    const culvert_status_t status = launcher->look_up(name, &published, &bytes);
    *address = bytes >= sizeof *address ? *(const culvert_peer_address_t *)published
                                        : (culvert_peer_address_t){0};
    free(published);
    return status;
}

culvert_status_t culvert_peers_node_of(culvert_peers_t *peers, uint64_t name, uint64_t *node)
{
    const culvert_launcher_t *launcher = &peers->core->launcher;
    const uint64_t rank = name - culvert_name_beside(launcher->name, 0);
    *node = name == launcher->name      ? launcher->node
            : rank < launcher->job_size ? peers->nodes[rank]
                                        : 0;
    if (*node != 0) {
        return CULVERT_OK;
    }
    culvert_peer_address_t address;
    const culvert_status_t status = read_published(launcher, name, &address);
    *node = address.node;
    if (rank < launcher->job_size) {
        peers->nodes[rank] = *node;
    }
    return status;
}

bool culvert_peers_is_host_only(const culvert_peers_t *peers, uint64_t name)
{
    const culvert_core_t *core = peers->core;
    if (name == core->launcher.name) {
        return !culvert_driver.loaded || core->parameters.memory_alloc_kinds == CULVERT_ALLOC_HOST;
    }
    culvert_peer_address_t address;
    return read_published(&core->launcher, name, &address) == CULVERT_OK && address.host_only;
}

static CULVERT_APART culvert_status_t connect_to(culvert_peer_t *peer)
{
    const culvert_launcher_t *launcher = &peer->core->launcher;
    culvert_wire_t *wire = peer->peers->wire;
    void *published = NULL;
    size_t bytes = 0;
    culvert_status_t status = launcher->look_up(peer->name, &published, &bytes);
    if (status != CULVERT_OK) {
        return status;
    }
    const culvert_peer_address_t *address = published;
    if (bytes <= sizeof *address || address->version != CULVERT_PROTOCOL_VERSION) {
        status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it runs another version of Culvert");
    } else {
        peer->same_node = address->node == launcher->node;
        peer->credit_limit = address->eager_credit;
        const culvert_locality_t locality = !peer->same_node ? CULVERT_OTHER_NODE
                                            : culvert_peer_is_in_own_job(peer)
                                                ? CULVERT_SAME_NODE_AND_JOB
                                                : CULVERT_SAME_NODE;
        status = wire->ops->connect(wire, address + 1, locality, peer, &peer->endpoint);
    }
    free(published);
    /* A network transport may keep a part of a send that it has called complete. */
    if (!peer->same_node) {
        culvert_progress_thread_need(&peer->core->progress_thread);
    }
    peer->supports_rndv = status == CULVERT_OK && wire->ops->supports_rndv(wire, peer->endpoint);
    if (status == CULVERT_OK && wire->ops->mailboxes_to != NULL &&
        (peer->mailboxes_to = wire->ops->mailboxes_to(wire, peer->endpoint)) != NULL) {
        peer->mailboxes_to->staging = peer->core->staging_pool.file;
        __atomic_store_n(&peer->mailboxes_to->sender, launcher->name + 1, __ATOMIC_RELAXED);
    }
    return status;
}

static bool is_closed(const culvert_peer_t *peer)
{
    return peer->closing && peer->our_close != 0 && peer->our_close == peer->sent;
}

culvert_status_t culvert_peer_reach(culvert_peer_t *peer)
{
    if (peer->endpoint == NULL && !peer->failed && !is_closed(peer) &&
        connect_to(peer) != CULVERT_OK) {
        culvert_peer_fail(peer);
    }
    if (peer->failed) {
        return culvert_peer_failure(peer);
    }
    return is_closed(peer) ? CULVERT_FAIL(CULVERT_ERROR_WIRE, "the connection is closed")
                           : CULVERT_OK;
}

culvert_status_t culvert_peer_send(culvert_peer_t *peer, const culvert_header_t *header,
                                   const void *payload, size_t payload_bytes, bool by_rndv,
                                   culvert_completion_t *completion)
{
    culvert_status_t status = culvert_peer_reach(peer);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_wire_t *wire = peer->peers->wire;
    char encoded[CULVERT_WIRE_MAX_HEADER];
    const culvert_packet_t packet = {
        encoded, culvert_header_encode(header, peer->core->launcher.name, peer->name, encoded),
        payload, payload_bytes, by_rndv};
    peer->sent++;
    culvert_count(&peer->peers->control_messages, header->kind > CULVERT_KIND_RTS);
    status = wire->ops->send(wire, peer->endpoint, &packet, completion);
    if (status == CULVERT_PENDING && completion == NULL) {
        culvert_progress_thread_hand_work(&peer->core->progress_thread);
    } else if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_peer_fail(peer);
    }
    return status;
}

CULVERT_APART void culvert_peer_tell(culvert_peer_t *peer, const culvert_header_t *header)
{
    /* A failure marks the peer, and its clean-up ends whatever waits for an answer. */
    culvert_peer_send(peer, header, NULL, 0, false, NULL);
}

CULVERT_APART void culvert_peer_fail(culvert_peer_t *peer)
{
    if (!peer->failed) {
        peer->failed = true;
        peer->cause = strdup(culvert_cause());
        peer->peers->failed++;
        peer->peers->need_attention = true;
    }
}

CULVERT_APART culvert_status_t culvert_peer_failure(const culvert_peer_t *peer)
{
    return CULVERT_FAIL(CULVERT_ERROR_WIRE, "process %u cannot be reached: %s",
                        culvert_name_rank(peer->name), peer->cause != NULL ? peer->cause : "");
}

/* Another job's staging is closed when that job ends, and unpinning would wait for the GPU then. */
bool culvert_peer_pin_staging(culvert_peer_t *peer, const culvert_gpu_t *gpu, const void *data,
                              uint64_t bytes)
{
    return gpu != NULL && culvert_peer_is_in_own_job(peer) &&
           culvert_mapped_staging_pin(&peer->staging, &peer->core->parameters, gpu, data, bytes);
}

culvert_status_t culvert_peer_credited(culvert_peer_t *peer, uint64_t count)
{
    if (count > peer->spent) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it returned credit that was never spent");
    }
    peer->credited = culvert_max(peer->credited, count);
    return CULVERT_OK;
}

void culvert_peer_consume(culvert_peer_t *peer, uint64_t bytes)
{
    peer->consumed += culvert_eager_cost(bytes);
    if (peer->consumed - peer->announced >= peer->core->parameters.eager_credit / 4) {
        peer->announced = peer->consumed;
        culvert_peer_tell(
            peer, &(culvert_header_t){.kind = CULVERT_KIND_CREDIT, .count = peer->consumed});
    }
}

void culvert_peer_close(culvert_peer_t *peer)
{
    peer->closing = true;
    if (peer->sent + peer->received > 0 && peer->downloading == 0 && !is_closed(peer)) {
        culvert_peer_tell(peer,
                          &(culvert_header_t){.kind = CULVERT_KIND_CLOSE, .count = peer->sent + 1});
        peer->our_close = peer->sent;
    }
}

bool culvert_peer_is_drained(const culvert_peer_t *peer)
{
    return peer->failed || peer->sent + peer->received == 0 ||
           (peer->their_close != 0 && peer->received == peer->their_close);
}

CULVERT_APART void culvert_peers_release_ended(culvert_peers_t *peers)
{
    const uint64_t now = culvert_now();
    if (now < peers->next_release) {
        return;
    }
    peers->next_release = now + RELEASE_INTERVAL;
    CULVERT_LIST_EACH(link, &peers->disconnected) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, disconnected);
        if (is_closed(peer) && culvert_peer_is_drained(peer) &&
            culvert_list_is_empty(&peer->transfers.all) &&
            peers->wire->ops->release_if_ended(peers->wire, peer->endpoint, peer->name)) {
            peer->endpoint = NULL;
            peer->mailboxes_to = NULL;
            peer->mailboxes_from = NULL;
            culvert_mapped_staging_close(&peer->staging);
            culvert_list_remove(link);
        }
    }
}
