/*
 * A queue of packets in shared memory, with one writer and one reader.
 *
 * A record starts on a cache line, with a word that the writer stores last: a stamp that follows
 * from its position, and its two lengths. So a small packet costs the reader one cache miss, and
 * neither side needs an atomic exchange. Old payload could pass for the next stamp, so the writer
 * clears that word first. The writer remembers which lines have held payload, since reading them
 * would be a cache miss too. Each side keeps its own position privately.
 *
 * The lines are in segments. When one is full, a jump record sends the reader to the first that is
 * free. So a reader that keeps up sees only two, and the pages of the others take no memory. But a
 * line that was read a moment ago can take twice as long to write. So a writer that has filled a
 * segment with no other ring in between goes round all of them.
 */
#ifndef CULVERT_WIRE_RING_H
#define CULVERT_WIRE_RING_H

#include "wire/wire.h"

#include <stdint.h>

#define CULVERT_RING_LINE 64
/* With the reader's line and its neighbour, a ring fills 512 KiB. */
#define CULVERT_RING_SEGMENTS 14
#define CULVERT_RING_SEGMENT_LINES 585
#define CULVERT_RING_LINES (CULVERT_RING_SEGMENTS * CULVERT_RING_SEGMENT_LINES)
#define CULVERT_RING_MAX_PACKET (32 * 1024 + CULVERT_WIRE_MAX_HEADER)

/* All zeros is empty. */
typedef struct {
    _Alignas(2 * CULVERT_RING_LINE) uint64_t lines_read; /* at the last jump */
    _Alignas(2 * CULVERT_RING_LINE)
        uint64_t lines[CULVERT_RING_LINES][CULVERT_RING_LINE / sizeof(uint64_t)];
} culvert_ring_t;

typedef struct {
    culvert_ring_t *ring;
    uint64_t count; /* lines so far */
    size_t line;    /* where the next record goes */
    size_t segment; /* of that line */
} culvert_ring_end_t;

typedef struct {
    culvert_ring_end_t end;
    uint64_t known_read;  /* the last look at `lines_read` */
    bool was_interrupted; /* its owner sets this on coming back from another ring */
    uint64_t left_at[CULVERT_RING_SEGMENTS]; /* the count after each one's last jump */
    bool holds_payload[CULVERT_RING_LINES];
} culvert_ring_writer_t;

/* `bytes` counts header and payload, and is at most CULVERT_RING_MAX_PACKET. */
bool culvert_ring_has_room(culvert_ring_writer_t *writer, size_t bytes);
/* There must be room. */
void culvert_ring_write(culvert_ring_writer_t *writer, const culvert_packet_t *packet);
/* Hands over up to `most` packets, and returns how many. */
unsigned culvert_ring_read(culvert_ring_end_t *reader, const culvert_wire_handlers_t *handlers,
                           unsigned most);

#endif
