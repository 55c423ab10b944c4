#include "peer/header.h"

#include "memory/owners.h"
#include "wire/rdma_domain.h"

#include <string.h>

#define KIND_MASK UINT32_C(0x7f)
#define OTHER_JOB UINT32_C(0x80) /* the sender's job follows the prefix */
#define COMM_ID_SHIFT 8
#define ENVELOPE_BYTES offsetof(culvert_message_body_t, flags)

typedef struct {
    uint32_t word;
    uint32_t rank;
} prefix_t;

_Static_assert(sizeof(prefix_t) + sizeof(uint32_t) + sizeof(culvert_transfer_body_t) +
                       CULVERT_MAX_ATTACHMENT <=
                   CULVERT_WIRE_MAX_HEADER,
               "the largest header fits the wire");

static size_t body_bytes(culvert_header_kind_t kind)
{
    if (kind == CULVERT_KIND_EAGER || kind == CULVERT_KIND_TEAM_MESSAGE) {
        return ENVELOPE_BYTES;
    }
    if (kind == CULVERT_KIND_RTS) {
        return sizeof(culvert_message_body_t);
    }
    if (kind == CULVERT_KIND_DELEGATE) {
        return sizeof(culvert_delegation_body_t);
    }
    return kind < CULVERT_KIND_TEAM_MESSAGE ? sizeof(culvert_transfer_body_t) : sizeof(uint64_t);
}

static void copy_body(void *target, const void *source, size_t bytes)
{
    /* With a constant length, the common case needs no call. */
    if (bytes == ENVELOPE_BYTES) {
        memcpy(target, source, ENVELOPE_BYTES);
    } else {
        memcpy(target, source, bytes);
    }
}

size_t culvert_header_encode(const culvert_header_t *header, uint64_t sender, uint64_t receiver,
                             char encoded[CULVERT_WIRE_MAX_HEADER])
{
    const uint32_t job = culvert_name_job(sender);
    const bool other_job = job != culvert_name_job(receiver);
    const prefix_t prefix = {header->kind | (other_job ? OTHER_JOB : 0) |
                                 header->comm_id << COMM_ID_SHIFT,
                             culvert_name_rank(sender)};
    memcpy(encoded, &prefix, sizeof prefix);
    size_t length = sizeof prefix;
    if (other_job) {
        memcpy(encoded + length, &job, sizeof job);
        length += sizeof job;
    }
    copy_body(encoded + length, &header->transfer, body_bytes(header->kind));
    length += body_bytes(header->kind);
    if (header->attachment_bytes > 0) {
        memcpy(encoded + length, header->attachment, header->attachment_bytes);
    }
    return length + header->attachment_bytes;
}

static bool is_valid_envelope(const culvert_message_body_t *message)
{
    return message->source >= 0 && message->tag != CULVERT_ANY && message->tag != INT32_MIN;
}

static bool is_packed_rkey(const culvert_payload_t *payload)
{
    return payload->rndv == NULL && payload->bytes > 0 && payload->bytes <= CULVERT_MAX_PACKED_RKEY;
}

static bool is_remote(size_t bytes)
{
    return bytes == sizeof(culvert_remote_t) || bytes == CULVERT_CONTIGUOUS_REMOTE_BYTES;
}

static bool is_valid_rts(const culvert_header_t *header, const culvert_payload_t *payload)
{
    const culvert_message_body_t *message = &header->message;
    const bool has_rkey = message->flags & CULVERT_RTS_RKEY;
    if (message->eager_refusal >= CULVERT_REASON_COUNT ||
        message->refusal >= CULVERT_REASON_COUNT || message->rdma_refusal >= CULVERT_REASON_COUNT ||
        message->mailbox > (message->eager_refusal != CULVERT_REASON_NONE && payload->bytes == 0
                                ? CULVERT_MAILBOX_COUNT
                                : 0) ||
        (message->refusal == CULVERT_REASON_NONE || has_rkey ? !is_remote(header->attachment_bytes)
                                                             : header->attachment_bytes != 0)) {
        return false;
    }
    if (has_rkey) {
        return message->eager_refusal != CULVERT_REASON_NONE && is_packed_rkey(payload);
    }
    if (message->eager_refusal == CULVERT_REASON_NONE) {
        return payload->rndv == NULL && payload->bytes == message->bytes;
    }
    return payload->bytes == (payload->rndv != NULL ? message->bytes : 0);
}

static bool has_right_attachment(const culvert_header_t *header)
{
    const size_t bytes = header->attachment_bytes;
    switch (header->kind) {
    case CULVERT_KIND_RTR_PUT:
    case CULVERT_KIND_BOUNCE:
        return bytes == sizeof(culvert_remote_t);
    case CULVERT_KIND_RTR_PIPELINE:
        return bytes == sizeof(uint64_t) || bytes == 0;
    case CULVERT_KIND_OWNER_QUERY:
        return bytes == sizeof(culvert_owner_query_t);
    case CULVERT_KIND_OWNER_ANSWER:
        return bytes == sizeof(culvert_candidate_t) || bytes == 0;
    case CULVERT_KIND_SHARED:
    case CULVERT_KIND_HOLD:
        return bytes == sizeof(uint64_t);
    default:
        return bytes == 0;
    }
}

static bool is_valid_transfer(const culvert_header_t *header, const culvert_payload_t *payload)
{
    const culvert_transfer_body_t *body = &header->transfer;
    if (body->reason >= CULVERT_REASON_COUNT || body->path >= CULVERT_PATH_COUNT ||
        !has_right_attachment(header)) {
        return false;
    }
    if (header->kind == CULVERT_KIND_BOUNCE && body->path == CULVERT_PATH_RDMA_BOUNCE) {
        return is_packed_rkey(payload) && body->bytes >= CULVERT_SHORTEST_READ;
    }
    return header->kind == CULVERT_KIND_DATA ? payload->bytes == body->bytes
                                             : payload->bytes == 0 && payload->rndv == NULL;
}

static bool is_valid(const culvert_header_t *header, const culvert_payload_t *payload)
{
    if (header->kind == CULVERT_KIND_EAGER) {
        return is_valid_envelope(&header->message) && header->attachment_bytes == 0 &&
               payload->rndv == NULL;
    }
    if (header->kind == CULVERT_KIND_RTS) {
        return is_valid_envelope(&header->message) && is_valid_rts(header, payload);
    }
    if (header->kind == CULVERT_KIND_DELEGATE) {
        return header->delegation.mailbox < CULVERT_MAILBOX_COUNT && header->delegation.bytes > 0 &&
               is_remote(header->attachment_bytes) && payload->rndv == NULL &&
               (payload->bytes == 0 || is_remote(payload->bytes));
    }
    if (header->kind < CULVERT_KIND_TEAM_MESSAGE) {
        return is_valid_transfer(header, payload);
    }
    return has_right_attachment(header) && payload->rndv == NULL &&
           payload->bytes <=
               (header->kind == CULVERT_KIND_TEAM_MESSAGE ? CULVERT_MAX_TEAM_MESSAGE : 0);
}

culvert_status_t culvert_header_decode(const void *encoded, size_t bytes,
                                       const culvert_payload_t *payload, uint64_t receiver,
                                       uint64_t *sender, culvert_header_t *header)
{
    prefix_t prefix;
    *sender = UINT64_MAX;
    if (bytes < sizeof prefix + sizeof(uint64_t)) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a header of %zu bytes is too short", bytes);
    }
    memcpy(&prefix, encoded, sizeof prefix);
    const char *next = (const char *)encoded + sizeof prefix;
    const char *end = (const char *)encoded + bytes;
    uint32_t job = culvert_name_job(receiver);
    if (prefix.word & OTHER_JOB) {
        memcpy(&job, next, sizeof job);
        next += sizeof job;
    }
    *sender = (uint64_t)job << 32 | prefix.rank;
    header->kind = prefix.word & KIND_MASK;
    header->comm_id = prefix.word >> COMM_ID_SHIFT;
    const size_t body = body_bytes(header->kind);
    if (header->kind < CULVERT_KIND_COUNT && body <= (size_t)(end - next)) {
        copy_body(&header->transfer, next, body);
        header->attachment = next + body;
        header->attachment_bytes = (size_t)(end - next) - body;
        if (is_valid(header, payload)) {
            return CULVERT_OK;
        }
    }
    return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a header of kind %u and %zu bytes is malformed",
                        (unsigned)header->kind, bytes);
}
