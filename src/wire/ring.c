#include "wire/ring.h"

#include "base/util.h"

#include <string.h>

#define WORD sizeof(uint64_t)
#define LINES_AHEAD 8
#define HEADER_LINES 6
#define ALIGNED_PAYLOAD 512
/* After twice so many lines, an old stamp could pass for a new one. */
#define STAMP_LIFE (UINT64_C(1) << 30)

_Static_assert(CULVERT_RING_MAX_PACKET / CULVERT_RING_LINE + 3 < CULVERT_RING_SEGMENT_LINES,
               "a segment holds any record, and a jump");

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
    end->line += lines;
}

static void jump(culvert_ring_end_t *end, size_t segment)
{
    end->count++;
    end->segment = segment;
    end->line = segment * CULVERT_RING_SEGMENT_LINES;
}

/* A segment's last line is kept for its jump. */
static bool fits_segment(const culvert_ring_end_t *end, size_t lines)
{
    return end->line + lines < (end->segment + 1) * CULVERT_RING_SEGMENT_LINES;
}

/* Returns CULVERT_RING_SEGMENTS if none is free. */
static size_t next_segment(const culvert_ring_writer_t *writer)
{
    const size_t first = writer->was_interrupted ? 0 : writer->end.segment;
    for (size_t i = 0; i < CULVERT_RING_SEGMENTS; i++) {
        const size_t segment = (first + i) % CULVERT_RING_SEGMENTS;
        if (segment != writer->end.segment && writer->left_at[segment] <= writer->known_read) {
            return segment;
        }
    }
    return CULVERT_RING_SEGMENTS;
}

bool culvert_ring_has_room(culvert_ring_writer_t *writer, size_t bytes)
{
    /* This is enough however the bytes divide into header and payload. */
    if (fits_segment(&writer->end, lines_for(bytes, 0) + 1)) {
        return true;
    }
    /* Acquire: the reader has finished with those lines. */
    writer->known_read = __atomic_load_n(&writer->end.ring->lines_read, __ATOMIC_ACQUIRE);
    return next_segment(writer) < CULVERT_RING_SEGMENTS;
}

/* The reader's cache still holds the next lines. Prefetching as many as the last header took spares
 * the next write that wait. */
static void claim_ahead(const culvert_ring_writer_t *writer, size_t lines)
{
    const size_t end = culvert_min(writer->end.line + LINES_AHEAD + 1,
                                   (writer->end.segment + 1) * CULVERT_RING_SEGMENT_LINES);
    for (size_t line = end - (lines <= HEADER_LINES ? lines : 1); line < end; line++) {
#ifdef __x86_64__
        __asm__("prefetchw %0" : : "m"(writer->end.ring->lines[line][0]));
#else
        __builtin_prefetch(writer->end.ring->lines[line], 1);
#endif
    }
}

/* `from` is where the record starts. The writer has moved on to the next. */
static void publish(culvert_ring_writer_t *writer, culvert_ring_end_t from, uint64_t header_bytes,
                    uint64_t payload_bytes)
{
    writer->holds_payload[from.line] = false;
    if (writer->holds_payload[writer->end.line]) {
        __atomic_store_n(from.ring->lines[writer->end.line], 0, __ATOMIC_RELAXED);
    }
    /* Release: the record's bytes, and that clearing, come before its stamp. */
    __atomic_store_n(from.ring->lines[from.line],
                     stamp_of(&from) | header_bytes << 32 | payload_bytes << 48, __ATOMIC_RELEASE);
}

/* A jump has no header, and names its segment in place of a payload's length. Lines that the writer
 * passes over keep their old stamps, and so count as payload. */
static CULVERT_APART void write_jump(culvert_ring_writer_t *writer)
{
    const culvert_ring_end_t from = writer->end;
    const size_t segment = next_segment(writer);
    memset(&writer->holds_payload[from.line], true,
           (from.segment + 1) * CULVERT_RING_SEGMENT_LINES - from.line);
    jump(&writer->end, segment);
    if (from.count - writer->left_at[segment] > STAMP_LIFE) {
        memset(&writer->holds_payload[writer->end.line], true, CULVERT_RING_SEGMENT_LINES);
    }
    writer->was_interrupted = false;
    writer->left_at[from.segment] = writer->end.count;
    publish(writer, from, 0, segment);
}

void culvert_ring_write(culvert_ring_writer_t *writer, const culvert_packet_t *packet)
{
    const size_t lines = lines_for(packet->header_bytes, packet->payload_bytes);
    if (!fits_segment(&writer->end, lines)) {
        write_jump(writer);
    }
    const culvert_ring_end_t from = writer->end;
    char *record = (char *)writer->end.ring->lines + writer->end.line * CULVERT_RING_LINE;
    memcpy(record + WORD, packet->header, packet->header_bytes);
    if (packet->payload_bytes > 0) {
        memcpy(record + payload_offset(packet->header_bytes, packet->payload_bytes),
               packet->payload, packet->payload_bytes);
    }
    if (lines > 1) {
        memset(&writer->holds_payload[from.line + 1], true, lines - 1);
    }
    advance(&writer->end, lines);
    publish(writer, from, packet->header_bytes, packet->payload_bytes);
    claim_ahead(writer, lines);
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
        const size_t lines = lines_for(header_bytes, payload_bytes);
        /* Even a damaged record leads nowhere outside the ring. */
        if (header_bytes == 0 || !fits_segment(reader, lines)) {
            jump(reader, payload_bytes % CULVERT_RING_SEGMENTS);
            __atomic_store_n(&reader->ring->lines_read, reader->count, __ATOMIC_RELEASE);
            continue;
        }
        /* A header is read field by field, which would miss one line after another. */
        for (size_t line = 1; lines <= HEADER_LINES && line < lines; line++) {
            __builtin_prefetch(record + line * CULVERT_RING_LINE);
        }
        const culvert_payload_t payload = {record + payload_offset(header_bytes, payload_bytes),
                                           payload_bytes, NULL};
        handlers->arrived(handlers->owner, record + WORD, header_bytes, &payload);
        delivered++;
        advance(reader, lines);
    }
    return delivered;
}
