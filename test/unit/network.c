#include "network.h"

#include "runtime/connections.h"
#include "unit.h"

#include <sys/mman.h>

#define LOOK_AHEAD 12
#define MAILBOX_BYTES sizeof(culvert_mailboxes_t[NETWORK_RANKS])

typedef enum {
    DEPART, /* at the sender: read the payload, and complete */
    ARRIVE,
    TAKE,     /* at the receiver of a rendezvous payload */
    COMPLETE, /* at either */
    DEATH
} event_kind_t;

/* One packet moves through the kinds in turn. While it is a rendezvous payload in its receiver's
 * hands, it is on the list `offers`. */
typedef struct {
    culvert_link_t link;
    event_kind_t kind;
    int from;
    int to;
    int label;
    char header[CULVERT_WIRE_MAX_HEADER];
    size_t header_bytes;
    const void *borrowed;
    void *copy;
    size_t bytes;
    bool by_rndv;
    bool broken; /* its sender has been told that it failed */
    culvert_completion_t *sent;
    void *target;
    culvert_completion_t *taken;
    culvert_status_t status;
} event_t;

network_t network;
static culvert_link_t offers;

static node_t *node_of(const culvert_wire_t *wire)
{
    return CULVERT_CONTAINER(wire, node_t, wire);
}

static int rank_of(const culvert_wire_t *wire)
{
    return (int)(node_of(wire) - network.nodes);
}

static event_t *event_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, event_t, link);
}

static void schedule(int rank, event_t *event, event_kind_t kind)
{
    event->kind = kind;
    culvert_list_remove(&event->link);
    culvert_list_append(&network.nodes[rank].events, &event->link);
}

static event_t *new_event(event_t contents)
{
    event_t *event = malloc(sizeof *event);
    assert_non_null(event);
    *event = contents;
    culvert_list_init(&event->link);
    return event;
}

static void free_event(event_t *event)
{
    culvert_list_remove(&event->link);
    free(event->copy);
    free(event);
}

static void complete_later(int rank, culvert_completion_t *completion, culvert_status_t status)
{
    schedule(rank, new_event((event_t){.sent = completion, .status = status}), COMPLETE);
}

static void depart(event_t *event)
{
    if (!event->by_rndv && event->bytes > 0) {
        event->copy = malloc(event->bytes);
        assert_non_null(event->copy);
        memcpy(event->copy, event->borrowed, event->bytes);
    }
    schedule(event->to, event, ARRIVE);
}

static culvert_status_t wire_connect(culvert_wire_t *wire, const void *address,
                                     culvert_locality_t locality, void *peer,
                                     culvert_endpoint_t **endpoint)
{
    (void)wire, (void)address, (void)locality;
    *endpoint = peer;
    return CULVERT_OK;
}

static int rank_behind(const culvert_endpoint_t *endpoint)
{
    return (int)((const culvert_peer_t *)(const void *)endpoint)->name;
}

static void break_offers(culvert_link_t *list, int from, int to)
{
    CULVERT_LIST_EACH(link, list) {
        event_t *event = event_of(link);
        if (event->by_rndv && !event->broken && event->kind != COMPLETE && event->from == from &&
            event->to == to) {
            event->broken = true;
            complete_later(from, event->sent, CULVERT_ERROR_WIRE);
        }
    }
}

static void wire_disconnect(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    break_offers(&offers, rank_of(wire), rank_behind(endpoint));
    break_offers(&network.nodes[rank_behind(endpoint)].events, rank_of(wire),
                 rank_behind(endpoint));
}

static culvert_status_t wire_send(culvert_wire_t *wire, culvert_endpoint_t *endpoint,
                                  const culvert_packet_t *packet, culvert_completion_t *completion)
{
    const bool labelled = (*(const char *)packet->header & 0x7f) <= CULVERT_KIND_RTS;
    event_t *event = new_event((event_t){.from = rank_of(wire),
                                         .to = rank_behind(endpoint),
                                         .label = labelled ? network.label : -1,
                                         .header_bytes = packet->header_bytes,
                                         .borrowed = packet->payload,
                                         .bytes = packet->payload_bytes,
                                         .by_rndv = packet->by_rndv,
                                         .sent = completion});
    memcpy(event->header, packet->header, packet->header_bytes);
    network.in_flight++;
    const bool waits =
        !packet->by_rndv && !node_of(wire)->promised_room && below(&network.seed, 3) == 0;
    node_of(wire)->promised_room = false;
    if (waits) {
        schedule(event->from, event, DEPART);
    } else {
        depart(event);
    }
    node_of(wire)->pending += waits || packet->by_rndv;
    return waits || packet->by_rndv ? CULVERT_PENDING : CULVERT_OK;
}

static bool wire_has_room(culvert_wire_t *wire, culvert_endpoint_t *endpoint, size_t bytes)
{
    (void)endpoint, (void)bytes;
    return node_of(wire)->promised_room = below(&network.seed, 4) != 0;
}

static void wire_listen(culvert_wire_t *wire, const culvert_wire_handlers_t *handlers)
{
    node_of(wire)->handlers = *handlers;
}

static size_t wire_pending(const culvert_wire_t *wire)
{
    return node_of(wire)->pending;
}

static void wire_decline(culvert_wire_t *wire, culvert_rndv_payload_t *rndv)
{
    event_t *event = (event_t *)(void *)rndv;
    assert_int_equal(event->to, rank_of(wire));
    if (!event->broken) {
        complete_later(event->from, event->sent, CULVERT_OK);
    }
    free_event(event);
}

static culvert_status_t wire_take(culvert_wire_t *wire, culvert_rndv_payload_t *rndv, void *target,
                                  size_t bytes, culvert_completion_t *completion)
{
    event_t *event = (event_t *)(void *)rndv;
    assert_int_equal(bytes, event->bytes);
    event->target = target;
    event->taken = completion;
    schedule(event->to, event, TAKE);
    node_of(wire)->pending++;
    return CULVERT_PENDING;
}

static void finish(culvert_wire_t *wire, culvert_completion_t *completion, culvert_status_t status)
{
    node_of(wire)->pending--;
    culvert_record_cause("the peer died");
    if (completion != NULL) {
        completion->done(completion, status);
    }
}

static void arrive(culvert_wire_t *wire, event_t *event)
{
    const event_t packet = *event;
    const culvert_payload_t payload = {
        event->copy, event->bytes, event->by_rndv ? (culvert_rndv_payload_t *)(void *)event : NULL};
    network.in_flight--;
    network.delivered[packet.header[0] & 0x7f]++;
    culvert_list_remove(&event->link);
    culvert_list_append(&offers, &event->link);
    if (packet.label >= 0) {
        network.on_delivery(packet.label, !packet.by_rndv && packet.bytes > 0);
    }
    node_of(wire)->handlers.arrived(node_of(wire)->handlers.owner, packet.header,
                                    packet.header_bytes, &payload);
    if (!packet.by_rndv) {
        free_event(event);
    }
}

static void handle(culvert_wire_t *wire, event_t *event)
{
    const event_t was = *event;
    const bool lost = was.broken || network.nodes[was.from].dead;
    switch (was.kind) {
    case DEPART:
        depart(event);
        finish(wire, was.sent, CULVERT_OK);
        break;
    case ARRIVE:
        if (lost) {
            free_event(event);
        } else {
            arrive(wire, event);
        }
        break;
    case TAKE:
        if (!lost) {
            memcpy(was.target, was.borrowed, was.bytes);
        }
        wire_decline(wire, (culvert_rndv_payload_t *)(void *)event);
        finish(wire, was.taken, lost ? CULVERT_ERROR_WIRE : CULVERT_OK);
        break;
    case COMPLETE:
        free_event(event);
        finish(wire, was.sent, was.status);
        break;
    case DEATH:
        free_event(event);
        culvert_record_cause("the peer died");
        node_of(wire)->handlers.failed(
            culvert_peer_find(&node_of(wire)->runtime.peers, (uint64_t)was.from));
        culvert_connections_attend(&node_of(wire)->runtime);
        network.on_death(rank_of(wire), was.from);
    }
}

/* Handles a few events, each one of the oldest. */
static unsigned wire_progress(culvert_wire_t *wire)
{
    culvert_link_t *events = &network.nodes[rank_of(wire)].events;
    unsigned handled = 0;
    for (unsigned tries = below(&network.seed, 4); tries > 0; tries--) {
        /* NOLINTBEGIN(clang-analyzer-unix.Malloc): a freed event has left the list */
        culvert_link_t *link = events->next;
        for (unsigned skip = below(&network.seed, LOOK_AHEAD); skip > 0 && link->next != events;
             skip--) {
            link = link->next;
        }
        if (link != events && (event_of(link)->kind != ARRIVE || network.held_label < 0 ||
                               event_of(link)->label != network.held_label)) {
            handle(wire, event_of(link));
            handled++;
        }
        /* NOLINTEND(clang-analyzer-unix.Malloc) */
    }
    return handled;
}

static void wire_destroy(culvert_wire_t *wire)
{
    (void)wire;
}

static culvert_status_t look_up(uint64_t name, void **peer_address, size_t *bytes)
{
    return name < NETWORK_RANKS
               ? culvert_peers_own_address(&network.nodes[name].runtime.peers, peer_address, bytes)
               : CULVERT_FAIL(CULVERT_ERROR_WIRE, "there is no such process");
}

/* One connection in eight cannot, as where cross-memory attach is refused. */
static bool wire_supports_rndv(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    (void)wire, (void)endpoint;
    return below(&network.seed, 8) != 0;
}

static culvert_mailboxes_t *wire_mailboxes_to(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    return &network.nodes[rank_behind(endpoint)].mailboxes[rank_of(wire)];
}

static culvert_mailboxes_t *wire_mailboxes_from(culvert_wire_t *wire, uint64_t name)
{
    return &node_of(wire)->mailboxes[name];
}

static void idle(void) {}

void network_open(uint64_t seed, const culvert_parameters_t *parameters)
{
    static const culvert_wire_ops_t ops = {.listen = wire_listen,
                                           .connect = wire_connect,
                                           .disconnect = wire_disconnect,
                                           .supports_rndv = wire_supports_rndv,
                                           .send = wire_send,
                                           .has_room = wire_has_room,
                                           .take = wire_take,
                                           .decline = wire_decline,
                                           .progress = wire_progress,
                                           .pending = wire_pending,
                                           .destroy = wire_destroy,
                                           .mailboxes_to = wire_mailboxes_to,
                                           .mailboxes_from = wire_mailboxes_from};
    network.seed = seed;
    network.in_flight = 0;
    network.label = -1;
    network.held_label = -1;
    culvert_list_init(&offers);
    for (int rank = 0; rank < NETWORK_RANKS; rank++) {
        node_t *node = &network.nodes[rank];
        const culvert_launcher_t launcher = {
            .name = (uint64_t)rank, .job_size = NETWORK_RANKS, .look_up = look_up, .idle = idle};
        node->wire = (culvert_wire_t){.ops = &ops, .address = "", .address_bytes = 1};
        node->mailboxes =
            mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_true(node->mailboxes != MAP_FAILED);
        node->dead = false;
        node->pending = 0;
        culvert_list_init(&node->events);
        assert_int_equal(culvert_runtime_open(&node->runtime, parameters, &launcher, &node->wire),
                         CULVERT_OK);
        /* The test alone decides what happens when. */
        culvert_progress_thread_stop(&node->runtime.core.progress_thread);
    }
}

void network_start_counters(uint64_t start)
{
    for (int pair = 0; pair < NETWORK_RANKS * NETWORK_RANKS; pair++) {
        culvert_runtime_t *runtime = &network.nodes[pair / NETWORK_RANKS].runtime;
        runtime->transfers.last_id = start;
        if (pair / NETWORK_RANKS != pair % NETWORK_RANKS) {
            culvert_peer_t *peer =
                culvert_peer_find(&runtime->peers, (uint64_t)(pair % NETWORK_RANKS));
            assert_non_null(peer);
            peer->next_sequence = peer->expected_sequence = peer->sent = peer->received = start;
            peer->spent = peer->credited = peer->accepted = peer->consumed = peer->announced =
                start;
        }
    }
}

void network_kill(int rank, bool noticed)
{
    network.nodes[rank].dead = true;
    for (int other = 0; noticed && other < NETWORK_RANKS; other++) {
        if (other != rank) {
            schedule(other, new_event((event_t){.from = rank}), DEATH);
        }
    }
}

void network_close(void)
{
    /* Closing a runtime may look up another's peer address, so all stop sending first. */
    for (int rank = 0; rank < NETWORK_RANKS; rank++) {
        CULVERT_LIST_EACH(link, &network.nodes[rank].runtime.peers.all) {
            CULVERT_CONTAINER(link, culvert_peer_t, link)->failed = true;
        }
    }
    for (int rank = 0; rank < NETWORK_RANKS; rank++) {
        /* A rank that died has sends that never left, and they hold copies. */
        network.nodes[rank].runtime.core.closing = true;
        CULVERT_LIST_EACH(link, &network.nodes[rank].events) {
            if (event_of(link)->kind == DEPART) {
                finish(&network.nodes[rank].wire, event_of(link)->sent, CULVERT_ERROR_WIRE);
            }
        }
        culvert_runtime_close(&network.nodes[rank].runtime);
    }
    for (int pair = 0; pair < NETWORK_RANKS * NETWORK_RANKS; pair++) {
        /* No message of the model is all zeros. */
        static const char zeros[8];
        const culvert_mailboxes_t *mailboxes =
            &network.nodes[pair / NETWORK_RANKS].mailboxes[pair % NETWORK_RANKS];
        network.mailboxes_filled += memcmp(mailboxes->data, zeros, sizeof zeros) != 0;
    }
    for (int rank = 0; rank < NETWORK_RANKS; rank++) {
        munmap(network.nodes[rank].mailboxes, MAILBOX_BYTES);
    }
    for (int rank = 0; rank <= NETWORK_RANKS; rank++) {
        culvert_link_t *list = rank < NETWORK_RANKS ? &network.nodes[rank].events : &offers;
        CULVERT_LIST_EACH(link, list) {
            free_event(event_of(link));
        }
    }
}
