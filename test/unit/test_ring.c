#include "unit.h"
#include "wire/ring.h"

static culvert_ring_t ring;
static unsigned char data[CULVERT_RING_MAX_PACKET];

typedef struct {
    uint64_t seed;
    unsigned count;
} series_t;

/* Every line of a payload begins with the stamp that a record there would have one lap later. */
static culvert_packet_t next_packet(series_t *series, uint64_t first_line)
{
    const size_t header_bytes = 1 + below(&series->seed, 40);
    const size_t payload_bytes = below(&series->seed, below(&series->seed, 4) == 0 ? 16000 : 100);
    memset(data, (int)series->count++, header_bytes + payload_bytes);
    const size_t start = payload_bytes < 512 ? 8 + header_bytes : CULVERT_RING_LINE;
    for (size_t line = 1; line * CULVERT_RING_LINE + 8 <= start + payload_bytes; line++) {
        const uint64_t word =
            (uint32_t)(first_line + line + CULVERT_RING_LINES) | UINT64_C(0x180000000);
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
    culvert_ring_end_t reader = {&ring, ring.lines_read, 0};
    culvert_ring_writer_t writer = {.end = reader, .known_read = ring.lines_read};
    series_t written = {0};
    series_t read = {0};
    const culvert_wire_handlers_t handlers = {.arrived = on_packet, .owner = &read};
    uint64_t seed = 1;
    unsigned full = 0;
    for (int turn = 0; turn < 3000; turn++) {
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

UNIT_MAIN(RUN(packets_come_out_once_and_in_order_whatever_their_bytes))
