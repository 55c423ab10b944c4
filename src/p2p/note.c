#include "p2p/note.h"

#include <stdlib.h>
#include <string.h>

#define SOURCE_BITS 8
#define STEP_BITS 32

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_peer_t *peer;
    size_t bytes;
    char data[];
} kept_note_t;

static uint64_t key_of(culvert_envelope_t envelope)
{
    return ((uint64_t)envelope.comm_id << STEP_BITS | (uint32_t)envelope.tag) << SOURCE_BITS |
           ((uint32_t)envelope.source & ((1U << SOURCE_BITS) - 1));
}

static CULVERT_HOT CULVERT_APART culvert_status_t send_to(culvert_peer_t *peer,
                                                          const culvert_note_t *note,
                                                          culvert_completion_t *completion)
{
    const culvert_header_t header = {
        .kind = CULVERT_KIND_TEAM_MESSAGE,
        .comm_id = note->envelope.comm_id,
        .message = {.source = note->envelope.source, .tag = note->envelope.tag}};
    return culvert_peer_send(peer, &header, note->data, note->bytes, false, completion);
}

static void on_sent(culvert_completion_t *completion, culvert_status_t status)
{
    /* A failure reaches whoever waits for this peer through the peer's own state. */
    (void)status;
    CULVERT_CONTAINER(completion, culvert_outbox_t, completion)->pending--;
}

culvert_status_t culvert_note_send(culvert_context_t *context, uint64_t name,
                                   const culvert_note_t *note, culvert_outbox_t *outbox)
{
    culvert_peer_t *peer = culvert_peer_find(context, name);
    if (peer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    outbox->completion.done = on_sent;
    const culvert_status_t status = send_to(peer, note, &outbox->completion);
    outbox->pending += status == CULVERT_PENDING;
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

static void discard(culvert_context_t *context, kept_note_t *kept)
{
    culvert_table_remove(&context->notes_by_key, &kept->entry);
    culvert_list_remove(&kept->link);
    free(kept);
}

culvert_status_t culvert_note_take(culvert_context_t *context, uint64_t name,
                                   culvert_envelope_t envelope, void *data, size_t capacity)
{
    culvert_entry_t *entry = culvert_table_first(&context->notes_by_key, key_of(envelope));
    if (entry == NULL) {
        const culvert_peer_t *peer = culvert_peer_find(context, name);
        return peer != NULL && peer->failed ? culvert_peer_failure(peer) : CULVERT_PENDING;
    }
    kept_note_t *kept = CULVERT_CONTAINER(entry, kept_note_t, entry);
    const size_t bytes = culvert_min(kept->bytes, capacity);
    memcpy(data, kept->data, bytes);
    memset((char *)data + bytes, 0, capacity - bytes);
    discard(context, kept);
    return CULVERT_OK;
}

static bool answers(const culvert_responder_t *responder, uint64_t key)
{
    return key_of(responder->answer.envelope) >> SOURCE_BITS == key >> SOURCE_BITS;
}

void culvert_responder_start(culvert_context_t *context, culvert_responder_t *responder)
{
    culvert_list_append(&context->responders, &responder->link);
    CULVERT_LIST_EACH(link, &context->notes) {
        kept_note_t *kept = CULVERT_CONTAINER(link, kept_note_t, link);
        if (answers(responder, kept->entry.key)) {
            send_to(kept->peer, &responder->answer, NULL);
            discard(context, kept);
        }
    }
}

void culvert_responder_stop(culvert_responder_t *responder)
{
    culvert_list_remove(&responder->link);
}

CULVERT_APART culvert_status_t culvert_note_arrived(const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    const culvert_header_t *header = &arrival->header;
    const uint64_t key =
        key_of((culvert_envelope_t){header->comm_id, header->message.source, header->message.tag});
    CULVERT_LIST_EACH(link, &context->responders) {
        const culvert_responder_t *responder = CULVERT_CONTAINER(link, culvert_responder_t, link);
        if (answers(responder, key)) {
            send_to(arrival->peer, &responder->answer, NULL);
            return CULVERT_OK;
        }
    }
    kept_note_t *kept = malloc(sizeof *kept + arrival->payload.bytes);
    if (kept == NULL) {
        return CULVERT_OUT_OF_MEMORY("a collective's note");
    }
    kept->peer = arrival->peer;
    kept->bytes = arrival->payload.bytes;
    if (kept->bytes > 0) {
        memcpy(kept->data, arrival->payload.data, kept->bytes);
    }
    culvert_table_append(&context->notes_by_key, &kept->entry, key);
    culvert_list_append(&context->notes, &kept->link);
    return CULVERT_OK;
}

void culvert_notes_close(culvert_context_t *context)
{
    CULVERT_LIST_EACH(link, &context->notes) {
        discard(context, CULVERT_CONTAINER(link, kept_note_t, link));
    }
    culvert_table_clear(&context->notes_by_key);
}
