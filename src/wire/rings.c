#include "wire/rings.h"

#include "base/list.h"
#include "base/shared_file.h"
#include "wire/ring.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LARGEST_PAGE 65536
#define PACKETS_PER_TURN 64
#define TURNS_WITHOUT_INNER 8

/* What a file has for each sender. */
typedef struct {
    culvert_ring_t ring;
    culvert_mailboxes_t mailboxes;
    char padding[LARGEST_PAGE - sizeof(culvert_mailboxes_t) % LARGEST_PAGE];
} slot_t;

_Static_assert(sizeof(slot_t) % LARGEST_PAGE == 0, "a slot can be mapped alone");

/* The file's start. The slots follow it, aligned to any page size. */
typedef struct {
    uint64_t ever_claimed; /* no slot from this index on has had a sender */
    uint8_t claimed[LARGEST_PAGE - sizeof(uint64_t)];
} inbox_t;

/* It comes before the inner wire's address. */
typedef struct {
    uint64_t ring_count;
    culvert_shared_file_t file;
} address_t;

typedef struct {
    culvert_link_t link;
    culvert_link_t blocked_link;
    culvert_endpoint_t *inner;
    culvert_ring_writer_t writer; /* its ring may be NULL */
    culvert_link_t waiting;       /* sends that found the ring full */
    bool disconnected;
} endpoint_t;

typedef struct {
    culvert_link_t link;
    culvert_packet_t packet;
    culvert_completion_t *completion;
    char header[];
} waiting_t;

typedef struct {
    culvert_wire_t base;
    culvert_wire_t *inner;
    culvert_wire_handlers_t handlers;
    address_t address;
    inbox_t *inbox;
    culvert_link_t endpoints;
    culvert_link_t blocked;         /* those with sends waiting */
    const endpoint_t *last_written; /* it is only compared */
    size_t waiting_count;
    unsigned turns_skipped;
    unsigned batch;
    culvert_ring_end_t readers[];
} rings_t;

static rings_t *rings_of(const culvert_wire_t *wire)
{
    return CULVERT_CONTAINER(wire, rings_t, base);
}

static endpoint_t *endpoint_of(culvert_endpoint_t *endpoint)
{
    return (endpoint_t *)(void *)endpoint;
}

/* Where a slot starts in the file, and so the size of a file with this many. */
static size_t offset_of_slot(size_t index)
{
    return sizeof(inbox_t) + index * sizeof(slot_t);
}

/* Returns `count` if none is free. */
static uint64_t claim_slot(inbox_t *inbox, uint64_t count)
{
    uint64_t index = 0;
    /* Acquire: a slot that had a sender before has been cleared. */
    while (index < count && __atomic_exchange_n(&inbox->claimed[index], 1, __ATOMIC_ACQUIRE)) {
        index++;
    }
    uint64_t ever = 0;
    while (index < count && ever <= index &&
           !__atomic_compare_exchange_n(&inbox->ever_claimed, &ever, index + 1, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
    return index;
}

static culvert_ring_t *claim_ring(const address_t *address)
{
    inbox_t *inbox = culvert_shared_file_map(&address->file, 0, sizeof *inbox);
    if (inbox == NULL) {
        return NULL;
    }
    const uint64_t index = claim_slot(inbox, address->ring_count);
    munmap(inbox, sizeof *inbox);
    return index < address->ring_count
               ? culvert_shared_file_map(&address->file, offset_of_slot(index), sizeof(slot_t))
               : NULL;
}

static void rings_listen(culvert_wire_t *wire, const culvert_wire_handlers_t *handlers)
{
    rings_t *rings = rings_of(wire);
    rings->handlers = *handlers;
    rings->inner->ops->listen(rings->inner, handlers);
}

static culvert_status_t rings_connect(culvert_wire_t *wire, const void *address,
                                      culvert_locality_t locality, void *peer,
                                      culvert_endpoint_t **connected)
{
    rings_t *rings = rings_of(wire);
    endpoint_t *endpoint = calloc(1, sizeof *endpoint);
    if (endpoint == NULL) {
        return CULVERT_OUT_OF_MEMORY("an endpoint");
    }
    const address_t *theirs = address;
    const culvert_status_t status =
        rings->inner->ops->connect(rings->inner, theirs + 1, locality, peer, &endpoint->inner);
    if (status != CULVERT_OK) {
        free(endpoint);
        return status;
    }
    endpoint->writer.end.ring = locality != CULVERT_OTHER_NODE ? claim_ring(theirs) : NULL;
    culvert_list_init(&endpoint->waiting);
    culvert_list_init(&endpoint->blocked_link);
    culvert_list_append(&rings->endpoints, &endpoint->link);
    *connected = (culvert_endpoint_t *)(void *)endpoint;
    return CULVERT_OK;
}

static void rings_disconnect(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    culvert_wire_t *inner = rings_of(wire)->inner;
    endpoint_of(endpoint)->disconnected = true;
    inner->ops->disconnect(inner, endpoint_of(endpoint)->inner);
}

static bool rings_supports_rndv(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    culvert_wire_t *inner = rings_of(wire)->inner;
    return inner->ops->supports_rndv(inner, endpoint_of(endpoint)->inner);
}

static bool suits_ring(const endpoint_t *endpoint, size_t bytes)
{
    return endpoint->writer.end.ring != NULL && bytes <= CULVERT_RING_MAX_PACKET;
}

static bool rings_has_room(culvert_wire_t *wire, culvert_endpoint_t *opaque, size_t bytes)
{
    (void)wire;
    endpoint_t *endpoint = endpoint_of(opaque);
    return suits_ring(endpoint, bytes) && culvert_list_is_empty(&endpoint->waiting) &&
           culvert_ring_has_room(&endpoint->writer, bytes);
}

static CULVERT_APART culvert_status_t wait_for_room(rings_t *rings, endpoint_t *endpoint,
                                                    const culvert_packet_t *packet,
                                                    culvert_completion_t *completion)
{
    waiting_t *waiting = malloc(sizeof *waiting + packet->header_bytes);
    if (waiting == NULL) {
        return CULVERT_OUT_OF_MEMORY("a send");
    }
    waiting->packet = *packet;
    waiting->packet.header = memcpy(waiting->header, packet->header, packet->header_bytes);
    waiting->completion = completion;
    culvert_list_append(&endpoint->waiting, &waiting->link);
    rings->waiting_count++;
    if (culvert_list_is_empty(&endpoint->blocked_link)) {
        culvert_list_append(&rings->blocked, &endpoint->blocked_link);
    }
    return CULVERT_PENDING;
}

static CULVERT_HOT culvert_status_t rings_send(culvert_wire_t *wire, culvert_endpoint_t *opaque,
                                               const culvert_packet_t *packet,
                                               culvert_completion_t *completion)
{
    rings_t *rings = rings_of(wire);
    endpoint_t *endpoint = endpoint_of(opaque);
    const size_t bytes = packet->header_bytes + packet->payload_bytes;
    rings->batch = 1;
    if (packet->by_rndv || !suits_ring(endpoint, bytes)) {
        return rings->inner->ops->send(rings->inner, endpoint->inner, packet, completion);
    }
    if (!rings_has_room(wire, opaque, bytes)) {
        return wait_for_room(rings, endpoint, packet, completion);
    }
    endpoint->writer.was_interrupted |= rings->last_written != endpoint;
    rings->last_written = endpoint;
    culvert_ring_write(&endpoint->writer, packet);
    return CULVERT_OK;
}

static culvert_status_t rings_take(culvert_wire_t *wire, culvert_rndv_payload_t *rndv, void *target,
                                   size_t bytes, culvert_completion_t *completion)
{
    culvert_wire_t *inner = rings_of(wire)->inner;
    return inner->ops->take(inner, rndv, target, bytes, completion);
}

static void rings_decline(culvert_wire_t *wire, culvert_rndv_payload_t *rndv)
{
    culvert_wire_t *inner = rings_of(wire)->inner;
    inner->ops->decline(inner, rndv);
}

static bool rings_put(culvert_wire_t *wire, culvert_endpoint_t *endpoint, uint64_t address,
                      const void *data, size_t bytes)
{
    culvert_wire_t *inner = rings_of(wire)->inner;
    return inner->ops->put(inner, endpoint_of(endpoint)->inner, address, data, bytes);
}

static CULVERT_APART unsigned send_waiting(rings_t *rings, endpoint_t *endpoint)
{
    unsigned ended = 0;
    for (; !culvert_list_is_empty(&endpoint->waiting); ended++) {
        waiting_t *waiting = CULVERT_CONTAINER(endpoint->waiting.next, waiting_t, link);
        culvert_completion_t *completion = waiting->completion;
        culvert_status_t status = CULVERT_OK;
        if (endpoint->disconnected) {
            status = CULVERT_FAIL(CULVERT_ERROR_WIRE, "the connection was given up");
        } else if (culvert_ring_has_room(&endpoint->writer, waiting->packet.header_bytes +
                                                                waiting->packet.payload_bytes)) {
            culvert_ring_write(&endpoint->writer, &waiting->packet);
        } else {
            return ended;
        }
        free(CULVERT_CONTAINER(culvert_list_pop(&endpoint->waiting), waiting_t, link));
        rings->waiting_count--;
        if (completion != NULL) {
            completion->done(completion, status);
        }
    }
    culvert_list_remove(&endpoint->blocked_link);
    return ended;
}

/* After a send, the first packet is often the awaited answer. Looking past it costs a cache miss,
 * and may pull in messages whose receives are about to be posted. So batches start at one, and
 * double. */
static unsigned read_ring(rings_t *rings, culvert_ring_end_t *reader)
{
    const unsigned packets = culvert_ring_read(reader, &rings->handlers, rings->batch);
    if (packets == rings->batch && packets < PACKETS_PER_TURN) {
        rings->batch *= 2;
    }
    return packets;
}

static uint64_t rings_in_use(const rings_t *rings)
{
    const uint64_t claimed =
        rings->inbox != NULL ? __atomic_load_n(&rings->inbox->ever_claimed, __ATOMIC_RELAXED) : 0;
    return culvert_min(claimed, rings->address.ring_count);
}

static CULVERT_HOT unsigned rings_progress(culvert_wire_t *wire)
{
    rings_t *rings = rings_of(wire);
    const uint64_t count = rings_in_use(rings);
    unsigned events = 0;
    for (uint64_t i = 0; i < count; i++) {
        events += read_ring(rings, &rings->readers[i]);
    }
    CULVERT_LIST_EACH(link, &rings->blocked) {
        events += send_waiting(rings, CULVERT_CONTAINER(link, endpoint_t, blocked_link));
    }
    /* The caller is probably waiting for what just came, so the inner wire is polled later. */
    if (events > 0 && ++rings->turns_skipped < TURNS_WITHOUT_INNER) {
        return events;
    }
    rings->turns_skipped = 0;
    return events + rings->inner->ops->progress(rings->inner);
}

static size_t rings_pending(const culvert_wire_t *wire)
{
    const rings_t *rings = rings_of(wire);
    return rings->waiting_count + rings->inner->ops->pending(rings->inner);
}

static culvert_mailboxes_t *mailboxes_beside(culvert_ring_t *ring)
{
    return ring != NULL ? &CULVERT_CONTAINER(ring, slot_t, ring)->mailboxes : NULL;
}

static culvert_mailboxes_t *rings_mailboxes_to(culvert_wire_t *wire, culvert_endpoint_t *endpoint)
{
    (void)wire;
    return mailboxes_beside(endpoint_of(endpoint)->writer.end.ring);
}

static culvert_ring_end_t *reader_of(rings_t *rings, uint64_t name)
{
    for (uint64_t i = 0; i < rings_in_use(rings); i++) {
        const culvert_mailboxes_t *mailboxes = mailboxes_beside(rings->readers[i].ring);
        if (__atomic_load_n(&mailboxes->sender, __ATOMIC_RELAXED) == name + 1) {
            return &rings->readers[i];
        }
    }
    return NULL;
}

static culvert_mailboxes_t *rings_mailboxes_from(culvert_wire_t *wire, uint64_t name)
{
    const culvert_ring_end_t *reader = reader_of(rings_of(wire), name);
    return reader != NULL ? mailboxes_beside(reader->ring) : NULL;
}

static void free_endpoint(endpoint_t *endpoint)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&endpoint->waiting)) != NULL;) {
        free(CULVERT_CONTAINER(link, waiting_t, link));
    }
    if (endpoint->writer.end.ring != NULL) {
        munmap(endpoint->writer.end.ring, sizeof(slot_t));
    }
    culvert_list_remove(&endpoint->link);
    free(endpoint);
}

static bool rings_release_if_ended(culvert_wire_t *wire, culvert_endpoint_t *opaque, uint64_t name)
{
    rings_t *rings = rings_of(wire);
    endpoint_t *endpoint = endpoint_of(opaque);
    if (!culvert_list_is_empty(&endpoint->waiting) ||
        !rings->inner->ops->release_if_ended(rings->inner, endpoint->inner, name)) {
        return false;
    }
    free_endpoint(endpoint);
    /* Giving its pages back leaves the slot all zeros, as the next sender expects. */
    culvert_ring_end_t *reader = reader_of(rings, name);
    if (reader != NULL && madvise(reader->ring, sizeof(slot_t), MADV_REMOVE) == 0) {
        *reader = (culvert_ring_end_t){.ring = reader->ring};
        __atomic_store_n(&rings->inbox->claimed[reader - rings->readers], 0, __ATOMIC_RELEASE);
    }
    return true;
}

static void rings_destroy(culvert_wire_t *wire)
{
    rings_t *rings = rings_of(wire);
    rings->inner->ops->destroy(rings->inner);
    CULVERT_LIST_EACH(link, &rings->endpoints) {
        free_endpoint(CULVERT_CONTAINER(link, endpoint_t, link));
    }
    if (rings->inbox != NULL) {
        munmap(rings->inbox, offset_of_slot(rings->address.ring_count));
        culvert_shared_file_close(&rings->address.file);
    }
    free((void *)wire->address);
    free(rings);
}

static size_t most_rings_within_limits(void)
{
    const uint64_t bytes = culvert_shared_file_limit();
    return bytes > sizeof(inbox_t) ? (bytes - sizeof(inbox_t)) / sizeof(slot_t) : 0;
}

/* If this fails, the address says that there are no rings. */
static void create_inbox(rings_t *rings, size_t ring_count)
{
    culvert_shared_file_t *file = &rings->address.file;
    if (ring_count == 0 ||
        !culvert_shared_file_create(file, "culvert-rings", offset_of_slot(ring_count)) ||
        (rings->inbox = culvert_shared_file_map(file, 0, file->bytes)) == NULL) {
        culvert_shared_file_close(file);
        return;
    }
    rings->address.ring_count = ring_count;
    for (size_t i = 0; i < ring_count; i++) {
        rings->readers[i].ring = &((slot_t *)(void *)(rings->inbox + 1))[i].ring;
    }
}

culvert_status_t culvert_rings_create(size_t ring_count, culvert_wire_t **wire)
{
    static const culvert_wire_ops_t ops = {.listen = rings_listen,
                                           .connect = rings_connect,
                                           .disconnect = rings_disconnect,
                                           .release_if_ended = rings_release_if_ended,
                                           .supports_rndv = rings_supports_rndv,
                                           .send = rings_send,
                                           .has_room = rings_has_room,
                                           .take = rings_take,
                                           .decline = rings_decline,
                                           .put = rings_put,
                                           .progress = rings_progress,
                                           .pending = rings_pending,
                                           .destroy = rings_destroy,
                                           .mailboxes_to = rings_mailboxes_to,
                                           .mailboxes_from = rings_mailboxes_from};
    culvert_wire_t *inner = *wire;
    rings_t *rings = calloc(1, sizeof *rings + ring_count * sizeof rings->readers[0]);
    address_t *address = malloc(sizeof *address + inner->address_bytes);
    if (rings == NULL || address == NULL) {
        free(rings);
        free(address);
        inner->ops->destroy(inner);
        return CULVERT_OUT_OF_MEMORY("the wire");
    }
    rings->base = (culvert_wire_t){&ops, address, sizeof *address + inner->address_bytes};
    rings->inner = inner;
    rings->batch = 1;
    culvert_list_init(&rings->endpoints);
    culvert_list_init(&rings->blocked);
    create_inbox(rings, culvert_min(ring_count, most_rings_within_limits()));
    *address = rings->address;
    memcpy(address + 1, inner->address, inner->address_bytes);
    *wire = &rings->base;
    return CULVERT_OK;
}
