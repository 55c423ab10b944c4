#include "p2p/peer.h"

#include "p2p/message.h"
#include "p2p/transfer.h"

#include <stdlib.h>
#include <string.h>

#define RELEASE_INTERVAL (10 * CULVERT_MILLISECOND)

CULVERT_APART culvert_peer_t *culvert_peer_look_up(culvert_context_t *context, uint64_t name)
{
    const bool own_job = culvert_name_job(name) == culvert_name_job(context->launcher.name);
    if (own_job && culvert_name_rank(name) >= context->launcher.job_size) {
        culvert_record_cause("the job has no rank %u", culvert_name_rank(name));
        return NULL;
    }
    culvert_entry_t *entry = culvert_table_first(&context->other_peers, name);
    if (entry != NULL) {
        return CULVERT_CONTAINER(entry, culvert_peer_t, entry);
    }
    culvert_peer_t *peer = calloc(1, sizeof *peer);
    if (peer == NULL) {
        culvert_record_cause("out of host memory for a peer");
        return NULL;
    }
    peer->context = context;
    peer->name = name;
    peer->closing = context->closing;
    culvert_list_init(&peer->transfers);
    culvert_list_init(&peer->early);
    culvert_list_init(&peer->disconnected);
    culvert_list_append(&context->peers, &peer->link);
    if (own_job) {
        context->job_peers[culvert_name_rank(name)] = peer;
    } else {
        culvert_table_append(&context->other_peers, &peer->entry, name);
    }
    return peer;
}

static CULVERT_APART culvert_status_t connect_to(culvert_peer_t *peer)
{
    culvert_context_t *context = peer->context;
    void *published = NULL;
    size_t bytes = 0;
    culvert_status_t status = context->launcher.look_up(peer->name, &published, &bytes);
    if (status != CULVERT_OK) {
        return status;
    }
    const culvert_peer_address_t *peer_address = published;
    if (bytes <= sizeof *peer_address || peer_address->version != CULVERT_PROTOCOL_VERSION) {
        status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it runs another version of Culvert");
    } else {
        peer->same_node = peer_address->node == context->launcher.node;
        peer->credit_limit = peer_address->eager_credit;
        const bool own_job =
            culvert_name_job(peer->name) == culvert_name_job(context->launcher.name);
        const culvert_locality_t locality = !peer->same_node ? CULVERT_OTHER_NODE
                                            : own_job        ? CULVERT_SAME_NODE_AND_JOB
                                                             : CULVERT_SAME_NODE;
        status = context->wire->ops->connect(context->wire, peer_address + 1, locality, peer,
                                             &peer->endpoint);
    }
    free(published);
    peer->supports_rndv =
        status == CULVERT_OK && context->wire->ops->supports_rndv(context->wire, peer->endpoint);
    if (status == CULVERT_OK && context->wire->ops->mailboxes_to != NULL &&
        (peer->mailboxes_to = context->wire->ops->mailboxes_to(context->wire, peer->endpoint)) !=
            NULL) {
        __atomic_store_n(&peer->mailboxes_to->sender, context->launcher.name + 1, __ATOMIC_RELAXED);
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
    culvert_context_t *context = peer->context;
    char encoded[CULVERT_WIRE_MAX_HEADER];
    const culvert_packet_t packet = {
        encoded, culvert_header_encode(header, context->launcher.name, peer->name, encoded),
        payload, payload_bytes, by_rndv};
    peer->sent++;
    context->counters.control_messages += header->kind > CULVERT_KIND_RTS;
    status = context->wire->ops->send(context->wire, peer->endpoint, &packet, completion);
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_peer_fail(peer);
    }
    return status;
}

CULVERT_APART void culvert_peer_tell(culvert_peer_t *peer, const culvert_header_t *header)
{
    /* If it fails, the peer is marked, and that ends whatever waits for an answer. */
    culvert_peer_send(peer, header, NULL, 0, false, NULL);
}

CULVERT_APART void culvert_peer_fail(culvert_peer_t *peer)
{
    if (!peer->failed) {
        peer->failed = true;
        peer->cause = strdup(culvert_cause());
        peer->context->failed_peers++;
        peer->context->peers_need_attention = true;
    }
}

CULVERT_APART culvert_status_t culvert_peer_failure(const culvert_peer_t *peer)
{
    return CULVERT_FAIL(CULVERT_ERROR_WIRE, "process %u cannot be reached: %s",
                        culvert_name_rank(peer->name), peer->cause != NULL ? peer->cause : "");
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
    if (peer->consumed - peer->announced >= peer->context->parameters.eager_credit / 4) {
        peer->announced = peer->consumed;
        culvert_peer_tell(
            peer, &(culvert_header_t){.kind = CULVERT_KIND_CREDIT, .count = peer->consumed});
    }
}

void culvert_peer_close(culvert_peer_t *peer)
{
    peer->closing = true;
    if (peer->sent + peer->received > 0 && !is_closed(peer)) {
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

static void mourn(culvert_peer_t *peer)
{
    culvert_context_t *context = peer->context;
    peer->mourned = true;
    culvert_messages_abandon(peer);
    culvert_transfers_abandon(peer, culvert_peer_failure(peer));
    if (peer->endpoint != NULL) {
        context->wire->ops->disconnect(context->wire, peer->endpoint);
    }
    culvert_gpudirects_abandon(&context->gpudirects, peer->name);
    culvert_mappings_forget_owner(&context->mappings, peer->name);
}

CULVERT_APART void culvert_peers_attend(culvert_context_t *context)
{
    context->peers_need_attention = false;
    CULVERT_LIST_EACH(link, &context->peers) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (peer->failed && !peer->mourned) {
            mourn(peer);
        } else if (peer->closing) {
            culvert_peer_close(peer);
        }
    }
}

CULVERT_APART void culvert_peers_release_ended(culvert_context_t *context)
{
    const uint64_t now = culvert_now();
    if (now < context->next_release) {
        return;
    }
    context->next_release = now + RELEASE_INTERVAL;
    culvert_wire_t *wire = context->wire;
    CULVERT_LIST_EACH(link, &context->disconnected) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, disconnected);
        if (is_closed(peer) && culvert_peer_is_drained(peer) &&
            culvert_list_is_empty(&peer->transfers) &&
            wire->ops->release_if_ended(wire, peer->endpoint, peer->name)) {
            peer->endpoint = NULL;
            peer->mailboxes_to = NULL;
            peer->mailboxes_from = NULL;
            culvert_list_remove(link);
        }
    }
}

void culvert_peers_close(culvert_context_t *context)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&context->peers)) != NULL;) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        culvert_transfers_discard(peer);
        culvert_table_clear(&peer->early_by_sequence);
        free(peer->cause);
        free(peer);
    }
    culvert_table_clear(&context->other_peers);
    free(context->job_peers);
}
