#include "peer/team_message.h"

#include <stdlib.h>
#include <string.h>

#define SOURCE_BITS 8
#define STEP_BITS 32

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_peer_t *sender;
    size_t bytes;
    char data[];
} kept_t;

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    const culvert_peer_t *sender;
    culvert_completion_t *dropped;
} ignored_t;

static uint64_t step_key(culvert_envelope_t envelope)
{
    return ((uint64_t)envelope.comm_id << STEP_BITS | (uint32_t)envelope.tag) << SOURCE_BITS;
}

static uint64_t key_of(culvert_envelope_t envelope)
{
    return step_key(envelope) | ((uint32_t)envelope.source & ((1U << SOURCE_BITS) - 1));
}

void culvert_team_messages_open(culvert_team_messages_t *messages, culvert_peers_t *peers)
{
    *messages = (culvert_team_messages_t){.peers = peers};
    culvert_list_init(&messages->all_kept);
    culvert_list_init(&messages->all_ignored);
    culvert_list_init(&messages->all_waiters);
    culvert_list_init(&messages->new_responders);
}

static void discard(culvert_team_messages_t *messages, kept_t *kept)
{
    culvert_table_remove(&messages->kept, &kept->entry);
    culvert_list_remove(&kept->link);
    free(kept);
}

static void end_ignored(culvert_team_messages_t *messages, ignored_t *ignored)
{
    culvert_completion_t *dropped = ignored->dropped;
    culvert_table_remove(&messages->ignored, &ignored->entry);
    culvert_list_remove(&ignored->link);
    free(ignored);
    if (dropped != NULL) {
        dropped->done(dropped, CULVERT_OK);
    }
}

void culvert_team_messages_close(culvert_team_messages_t *messages)
{
    CULVERT_LIST_EACH(link, &messages->all_ignored) {
        end_ignored(messages, CULVERT_CONTAINER(link, ignored_t, link));
    }
    culvert_table_clear(&messages->ignored);
    CULVERT_LIST_EACH(link, &messages->all_kept) {
        discard(messages, CULVERT_CONTAINER(link, kept_t, link));
    }
    culvert_table_clear(&messages->kept);
    culvert_table_clear(&messages->waiters);
    culvert_table_clear(&messages->responders);
}

static CULVERT_HOT CULVERT_APART culvert_status_t send_to(culvert_peer_t *peer,
                                                          const culvert_team_message_t *message,
                                                          culvert_completion_t *sent)
{
    const culvert_header_t header = {
        .kind = CULVERT_KIND_TEAM_MESSAGE,
        .comm_id = message->envelope.comm_id,
        .message = {.source = message->envelope.source, .tag = message->envelope.tag}};
    return culvert_peer_send(peer, &header, message->data, message->bytes, false, sent);
}

culvert_status_t culvert_team_message_send(culvert_team_messages_t *messages, uint64_t receiver,
                                           const culvert_team_message_t *message,
                                           culvert_completion_t *sent)
{
    culvert_peer_t *peer = culvert_peer_find(messages->peers, receiver);
    return peer != NULL ? send_to(peer, message, sent) : CULVERT_ERROR_NO_MEMORY;
}

culvert_status_t culvert_team_message_take(culvert_team_messages_t *messages, uint64_t sender,
                                           culvert_envelope_t envelope, void *data, size_t capacity,
                                           culvert_team_waiter_t *waiter)
{
    culvert_entry_t *entry = culvert_table_first(&messages->kept, key_of(envelope));
    if (entry != NULL) {
        kept_t *kept = CULVERT_CONTAINER(entry, kept_t, entry);
        const size_t bytes = culvert_min(kept->bytes, capacity);
        memcpy(data, kept->data, bytes);
        memset((char *)data + bytes, 0, capacity - bytes);
        discard(messages, kept);
        return CULVERT_OK;
    }
    const culvert_peer_t *peer = culvert_peer_find(messages->peers, sender);
    if (peer == NULL || peer->cleaned_up) {
        return peer == NULL ? CULVERT_ERROR_NO_MEMORY : culvert_peer_failure(peer);
    }
    if (waiter != NULL && waiter->sender == NULL) {
        waiter->sender = peer;
        culvert_table_append(&messages->waiters, &waiter->entry, key_of(envelope));
        culvert_list_append(&messages->all_waiters, &waiter->link);
    }
    return CULVERT_PENDING;
}

culvert_status_t culvert_team_message_ignore(culvert_team_messages_t *messages, uint64_t sender,
                                             culvert_envelope_t envelope,
                                             culvert_completion_t *dropped)
{
    culvert_entry_t *entry = culvert_table_first(&messages->kept, key_of(envelope));
    const culvert_peer_t *peer = culvert_peer_find(messages->peers, sender);
    if (entry != NULL) {
        discard(messages, CULVERT_CONTAINER(entry, kept_t, entry));
    }
    if (entry != NULL || (peer != NULL && peer->cleaned_up)) {
        if (dropped != NULL) {
            dropped->done(dropped, CULVERT_OK);
        }
        return CULVERT_OK;
    }
    ignored_t *ignored = peer != NULL ? malloc(sizeof *ignored) : NULL;
    if (ignored == NULL) {
        return CULVERT_OUT_OF_MEMORY("a collective's control message");
    }
    ignored->sender = peer;
    ignored->dropped = dropped;
    culvert_table_append(&messages->ignored, &ignored->entry, key_of(envelope));
    culvert_list_append(&messages->all_ignored, &ignored->link);
    return CULVERT_OK;
}

/* The communicator may be gone, and its id in use among other ranks. So the sender must match. */
static bool drop_if_ignored(culvert_team_messages_t *messages, const culvert_peer_t *sender,
                            culvert_envelope_t envelope)
{
    for (culvert_entry_t *entry = culvert_table_first(&messages->ignored, key_of(envelope));
         entry != NULL; entry = culvert_table_next(&messages->ignored, entry)) {
        ignored_t *ignored = CULVERT_CONTAINER(entry, ignored_t, entry);
        if (ignored->sender == sender) {
            end_ignored(messages, ignored);
            return true;
        }
    }
    return false;
}

static void call_waiter(culvert_team_messages_t *messages, culvert_team_waiter_t *waiter)
{
    culvert_table_remove(&messages->waiters, &waiter->entry);
    culvert_list_remove(&waiter->link);
    waiter->sender = NULL;
    waiter->completion.done(&waiter->completion, CULVERT_OK);
}

void culvert_team_messages_abandon(culvert_team_messages_t *messages, const culvert_peer_t *peer)
{
    CULVERT_LIST_EACH(link, &messages->all_ignored) {
        ignored_t *ignored = CULVERT_CONTAINER(link, ignored_t, link);
        if (ignored->sender == peer) {
            end_ignored(messages, ignored);
        }
    }
    CULVERT_LIST_EACH(link, &messages->all_waiters) {
        culvert_team_waiter_t *waiter = CULVERT_CONTAINER(link, culvert_team_waiter_t, link);
        if (waiter->sender == peer) {
            call_waiter(messages, waiter);
        }
    }
}

void culvert_responder_start(culvert_team_messages_t *messages, culvert_responder_t *responder,
                             int team_size)
{
    culvert_list_append(&messages->new_responders, &responder->link);
    for (int member = 0; messages->kept.keys > 0 && member < team_size; member++) {
        culvert_entry_t *entry =
            culvert_table_first(&messages->kept, step_key(responder->answer.envelope) | member);
        if (entry != NULL) {
            kept_t *kept = CULVERT_CONTAINER(entry, kept_t, entry);
            send_to(kept->sender, &responder->answer, NULL);
            discard(messages, kept);
        }
    }
}

void culvert_responder_stop(culvert_team_messages_t *messages, culvert_responder_t *responder)
{
    if (culvert_list_is_empty(&responder->link)) {
        culvert_table_remove(&messages->responders, &responder->entry);
    } else {
        culvert_list_remove(&responder->link);
    }
}

static const culvert_responder_t *find_responder(culvert_team_messages_t *messages,
                                                 culvert_envelope_t envelope)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&messages->new_responders)) != NULL;) {
        culvert_responder_t *responder = CULVERT_CONTAINER(link, culvert_responder_t, link);
        culvert_table_append(&messages->responders, &responder->entry,
                             step_key(responder->answer.envelope));
    }
    culvert_entry_t *entry = culvert_table_first(&messages->responders, step_key(envelope));
    return entry != NULL ? CULVERT_CONTAINER(entry, culvert_responder_t, entry) : NULL;
}

CULVERT_APART culvert_status_t culvert_team_message_arrived(culvert_team_messages_t *messages,
                                                            const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    const culvert_envelope_t envelope = {header->comm_id, header->message.source,
                                         header->message.tag};
    if (messages->ignored.keys > 0 && drop_if_ignored(messages, arrival->peer, envelope)) {
        return CULVERT_OK;
    }
    const culvert_responder_t *responder = find_responder(messages, envelope);
    if (responder != NULL) {
        send_to(arrival->peer, &responder->answer, NULL);
        return CULVERT_OK;
    }
    kept_t *kept = malloc(sizeof *kept + arrival->payload.bytes);
    if (kept == NULL) {
        return CULVERT_OUT_OF_MEMORY("a collective's control message");
    }
    kept->sender = arrival->peer;
    kept->bytes = arrival->payload.bytes;
    if (kept->bytes > 0) {
        memcpy(kept->data, arrival->payload.data, kept->bytes);
    }
    culvert_table_append(&messages->kept, &kept->entry, key_of(envelope));
    culvert_list_append(&messages->all_kept, &kept->link);
    culvert_entry_t *waiting = culvert_table_first(&messages->waiters, key_of(envelope));
    if (waiting != NULL) {
        call_waiter(messages, CULVERT_CONTAINER(waiting, culvert_team_waiter_t, entry));
    }
    return CULVERT_OK;
}
