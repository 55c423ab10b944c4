#include "wire/ring.h"

#include "base/util.h"

#include <string.h>

#define WORD sizeof(uint64_t)
#define LINES_AHEAD 8
#define HEADER_LINES 6
#define ALIGNED_PAYLOAD 512

static uint32_t stamp_of(const culvert_ring_end_t *end)
{
    return (uint32_t)end->count | UINT32_C(1) << 31;
}

/* A large payload starts on a line, which makes it quicker to copy. */
static size_t payload_offset(size_t header_bytes, size_t payload_bytes)
{
    return payload_bytes < ALIGNED_PAYLOAD
               ? WORD + header_bytes
               : culvert_round_up(WORD + header_bytes, CULVERT_RING_LINE);
}

static size_t lines_for(size_t header_bytes, size_t payload_bytes)
{
    return culvert_divide_up(payload_offset(header_bytes, payload_bytes) + payload_bytes,
                             CULVERT_RING_LINE);
}

static void advance(culvert_ring_end_t *end, size_t lines)
{
    end->count += lines;
    end->line = end->line + lines == CULVERT_RING_LINES ? 0 : end->line + lines;
}

/* A record never wraps. One with no header fills the lines up to the end. */
static size_t filler_before(const culvert_ring_end_t *end, size_t lines)
{
    return end->line + lines > CULVERT_RING_LINES ? CULVERT_RING_LINES - end->line : 0;
}

bool culvert_ring_has_room(culvert_ring_writer_t *writer, size_t bytes)
{
    /* This is enough however the bytes divide into header and payload. */
    const size_t lines = lines_for(bytes, 0) + 1;
    const uint64_t looked_at = writer->end.count + filler_before(&writer->end, lines) + lines;
    if (looked_at - writer->known_read >= CULVERT_RING_LINES) {
        /* Acquire: the reader has finished with those lines. */
        writer->known_read = __atomic_load_n(&writer->end.ring->lines_read, __ATOMIC_ACQUIRE);
    }
    return looked_at - writer->known_read < CULVERT_RING_LINES;
}

/* The reader's cache still holds the next lines. Prefetching as many as the last header took spares
 * the next write that wait. */
static void claim_ahead(const culvert_ring_writer_t *writer, size_t lines)
{
    const size_t end = culvert_min(writer->end.line + LINES_AHEAD + 1, CULVERT_RING_LINES);
    for (size_t line = end - (lines <= HEADER_LINES ? lines : 1); line < end; line++) {
#ifdef __x86_64__
        __asm__("prefetchw %0" : : "m"(writer->end.ring->lines[line][0]));
#else
        __builtin_prefetch(writer->end.ring->lines[line], 1);
#endif
    }
}

static void publish(culvert_ring_writer_t *writer, size_t lines, uint64_t header_bytes,
                    uint64_t payload_bytes)
{
    uint64_t *word = writer->end.ring->lines[writer->end.line];
    const uint64_t value = stamp_of(&writer->end) | header_bytes << 32 | payload_bytes << 48;
    writer->holds_payload[writer->end.line] = false;
    if (lines > 1) {
        memset(&writer->holds_payload[writer->end.line + 1], true, lines - 1);
    }
    advance(&writer->end, lines);
    if (writer->holds_payload[writer->end.line]) {
        __atomic_store_n(writer->end.ring->lines[writer->end.line], 0, __ATOMIC_RELAXED);
    }
    /* Release: the record's bytes, and that clearing, come before its stamp. */
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    claim_ahead(writer, lines);
}

void culvert_ring_write(culvert_ring_writer_t *writer, const culvert_packet_t *packet)
{
    const size_t lines = lines_for(packet->header_bytes, packet->payload_bytes);
    const size_t filler = filler_before(&writer->end, lines);
    if (filler > 0) {
        publish(writer, filler, 0, 0);
    }
    char *record = (char *)writer->end.ring->lines + writer->end.line * CULVERT_RING_LINE;
    memcpy(record + WORD, packet->header, packet->header_bytes);
    if (packet->payload_bytes > 0) {
        memcpy(record + payload_offset(packet->header_bytes, packet->payload_bytes),
               packet->payload, packet->payload_bytes);
    }
    publish(writer, lines, packet->header_bytes, packet->payload_bytes);
}

unsigned culvert_ring_read(culvert_ring_end_t *reader, const culvert_wire_handlers_t *handlers,
                           unsigned most)
{
    unsigned delivered = 0;
    while (delivered < most) {
        const uint64_t word = __atomic_load_n(reader->ring->lines[reader->line], __ATOMIC_ACQUIRE);
        if ((uint32_t)word != stamp_of(reader)) {
            break;
        }
        const char *record = (const char *)reader->ring->lines + reader->line * CULVERT_RING_LINE;
        const size_t header_bytes = (uint16_t)(word >> 32);
        const size_t payload_bytes = word >> 48;
        size_t lines = lines_for(header_bytes, payload_bytes);
        /* A record whose lengths run past the ring's end is skipped as a filler too. */
        if (header_bytes == 0 || filler_before(reader, lines) > 0) {
            lines = CULVERT_RING_LINES - reader->line;
        } else {
            /* A header is read field by field, which would miss one line after another. */
            for (size_t line = 1; lines <= HEADER_LINES && line < lines; line++) {
                __builtin_prefetch(record + line * CULVERT_RING_LINE);
            }
            const culvert_payload_t payload = {record + payload_offset(header_bytes, payload_bytes),
                                               payload_bytes, NULL};
            handlers->arrived(handlers->owner, record + WORD, header_bytes, &payload);
            delivered++;
        }
        advance(reader, lines);
        __atomic_store_n(&reader->ring->lines_read, reader->count, __ATOMIC_RELEASE);
    }
    return delivered;
}
