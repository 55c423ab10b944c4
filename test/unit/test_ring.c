#include "unit.h"
#include "wire/ring.h"

static culvert_ring_t ring;
static unsigned char data[CULVERT_RING_MAX_PACKET];

typedef struct {
    uint64_t seed;
    unsigned count;
} series_t;

/* Every line of a payload begins with the stamp that a record there has at its segment's next use,
 * if two alternate and both are full. */
static culvert_packet_t next_packet(series_t *series, uint64_t first_line)
{
    const size_t header_bytes = 1 + below(&series->seed, 40);
    const size_t payload_bytes = below(&series->seed, below(&series->seed, 4) == 0 ? 16000 : 100);
    memset(data, (int)series->count++, header_bytes + payload_bytes);
    const size_t start = payload_bytes < 512 ? 8 + header_bytes : CULVERT_RING_LINE;
    for (size_t line = 1; line * CULVERT_RING_LINE + 8 <= start + payload_bytes; line++) {
        const uint64_t word =
            (uint32_t)(first_line + line + UINT64_C(2) * CULVERT_RING_SEGMENT_LINES) |
            UINT64_C(0x180000000);
        memcpy(data + header_bytes + line * CULVERT_RING_LINE - start, &word, sizeof word);
    }
    return (culvert_packet_t){data, header_bytes, data + header_bytes, payload_bytes, false};
}

static void on_packet(void *owner, const void *header, size_t header_bytes,
                      const culvert_payload_t *payload)
{
    const culvert_packet_t expected = next_packet(owner, 0);
    assert_int_equal(header_bytes, expected.header_bytes);
    assert_int_equal(payload->bytes, expected.payload_bytes);
    assert_memory_equal(header, expected.header, header_bytes);
    for (size_t i = 0; i < payload->bytes; i += CULVERT_RING_LINE) {
        const size_t index = i + (payload->bytes < 512 ? 0 : 8);
        assert_true(index >= payload->bytes || (payload->bytes < 512 && i > 0) ||
                    ((const unsigned char *)payload->data)[index] == data[0]);
    }
}

TEST(packets_come_out_once_and_in_order_whatever_their_bytes)
{
    /* The counts pass 2^32 on the way. */
    ring.lines_read = (UINT64_C(1) << 32) - 100000;
    culvert_ring_end_t reader = {.ring = &ring, .count = ring.lines_read};
    culvert_ring_writer_t writer = {.end = reader, .known_read = ring.lines_read};
    series_t written = {0};
    series_t read = {0};
    const culvert_wire_handlers_t handlers = {.arrived = on_packet, .owner = &read};
    uint64_t seed = 1;
    unsigned full = 0;
    for (int turn = 0; turn < 3000; turn++) {
        writer.was_interrupted = turn % 4 > 0;
        for (unsigned burst = below(&seed, turn % 2 ? 3 : 500); burst > 0; burst--) {
            series_t next = written;
            const culvert_packet_t packet = next_packet(&next, writer.end.count);
            if (!culvert_ring_has_room(&writer, packet.header_bytes + packet.payload_bytes)) {
                full++;
                break;
            }
            culvert_ring_write(&writer, &packet);
            written = next;
        }
        const unsigned most = below(&seed, 400);
        const unsigned expected = culvert_min(most, written.count - read.count);
        assert_int_equal(culvert_ring_read(&reader, &handlers, most), expected);
    }
    assert_true(full > 0 && writer.end.count > UINT64_C(1) << 32);
}

static void count_packet(void *owner, const void *header, size_t header_bytes,
                         const culvert_payload_t *payload)
{
    (void)header, (void)header_bytes, (void)payload;
    ++*(unsigned *)owner;
}

/* Returns how many it wrote. */
static unsigned fill(culvert_ring_writer_t *writer, size_t bytes, unsigned most)
{
    unsigned written = 0;
    for (; written < most && culvert_ring_has_room(writer, 1 + bytes); written++) {
        culvert_ring_write(writer, &(culvert_packet_t){data, 1, data, bytes, false});
    }
    return written;
}

TEST(a_reader_that_keeps_up_needs_two_segments_and_one_that_stops_gets_all)
{
    memset(&ring, 0, sizeof ring);
    memset(data, 1, sizeof data);
    culvert_ring_end_t reader = {.ring = &ring};
    culvert_ring_writer_t writer = {.end = reader};
    unsigned read = 0;
    const culvert_wire_handlers_t handlers = {.arrived = count_packet, .owner = &read};
    for (unsigned i = 0; i < 5000; i++) {
        writer.was_interrupted = true;
        assert_int_equal(fill(&writer, 2048, 3), 3);
        assert_int_equal(culvert_ring_read(&reader, &handlers, 10), 3);
    }
    for (int line = 2 * CULVERT_RING_SEGMENT_LINES; line < CULVERT_RING_LINES; line++) {
        assert_int_equal(ring.lines[line][0], 0);
    }
    const unsigned written = fill(&writer, 2048, 5000);
    assert_in_range(written, (CULVERT_RING_SEGMENTS - 1) * 17, CULVERT_RING_SEGMENTS * 17);
    assert_int_equal(culvert_ring_read(&reader, &handlers, 5000), written);
}

TEST(the_stamps_in_a_segment_that_was_long_unused_are_not_taken_for_new)
{
    memset(&ring, 0, sizeof ring);
    culvert_ring_end_t reader = {.ring = &ring};
    culvert_ring_writer_t writer = {.end = reader};
    unsigned read = 0;
    const culvert_wire_handlers_t handlers = {.arrived = count_packet, .owner = &read};
    const unsigned written = fill(&writer, 0, 2 * CULVERT_RING_SEGMENT_LINES - 4);
    assert_int_equal(culvert_ring_read(&reader, &handlers, 5000), written);
    writer.was_interrupted = true;
    /* The writer is two records from the end of segment 1. Its jump then repeats the count 0. */
    reader.count = writer.end.count = (UINT64_C(1) << 31) - 3;
    assert_int_equal(fill(&writer, 0, 3), 3);
    assert_int_equal(writer.end.line, 1);
    assert_int_equal(culvert_ring_read(&reader, &handlers, 5000), 3);
}

UNIT_MAIN(RUN(packets_come_out_once_and_in_order_whatever_their_bytes),
          RUN(a_reader_that_keeps_up_needs_two_segments_and_one_that_stops_gets_all),
          RUN(the_stamps_in_a_segment_that_was_long_unused_are_not_taken_for_new))
