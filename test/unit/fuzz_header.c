/* A libFuzzer target for the header decoder, and for all that acts on what it accepts. The input is
 * a series of headers, which arrive at a rank that has sends and receives under way. */
#include "network.h"

#include <stdlib.h>
#include <string.h>

#define ROOM 300
#define REQUESTS 6

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const void *encoded, size_t bytes, const culvert_payload_t *payload)
{
    culvert_header_t header;
    uint64_t sender = 0;
    char again[CULVERT_WIRE_MAX_HEADER];
    /* Within one job, a header has one encoding. */
    if (bytes > 0 &&
        culvert_header_decode(encoded, bytes, payload, 0, &sender, &header) == CULVERT_OK &&
        (*(const uint8_t *)encoded & 0x80) == 0 &&
        (culvert_header_encode(&header, sender, 0, again) != bytes ||
         memcmp(again, encoded, bytes) != 0)) {
        abort();
    }
}

static void start_requests(culvert_p2p_t *p2p, culvert_request_t *requests)
{
    for (int i = 0; i < REQUESTS; i++) {
        const bool sends = i < 2;
        requests[i] =
            (culvert_request_t){.view = culvert_view_of(calloc(1, ROOM)),
                                .bytes = ROOM,
                                .envelope = {0, sends ? 0 : CULVERT_ANY, sends ? 0 : CULVERT_ANY},
                                .peer = sends ? 1 : CULVERT_ANY_PEER};
        (sends ? culvert_send : culvert_receive)(p2p, &requests[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char zeros[512];
    culvert_parameters_t parameters;
    culvert_request_t requests[REQUESTS];
    culvert_parameters_init(&parameters);
    parameters.eager_limit = 100;
    parameters.eager_credit = 1000;
    network_open(0, &parameters);
    node_t *node = &network.nodes[0];
    start_requests(&node->runtime.p2p, requests);
    /* Each record is the header's length, half the payload's, and the header. */
    while (size > 2 && data[0] <= size - 2) {
        const size_t bytes = data[0];
        const culvert_payload_t payload = {.data = zeros, .bytes = 2 * (size_t)data[1]};
        void *header = malloc(bytes + (bytes == 0));
        if (header != NULL) {
            memcpy(header, data + 2, bytes);
            check_round_trip(header, bytes, &payload);
            node->handlers.arrived(&node->runtime, header, bytes, &payload);
            culvert_progress(&node->runtime);
        }
        free(header);
        data += 2 + bytes;
        size -= 2 + bytes;
    }
    network_close();
    for (int i = 0; i < REQUESTS; i++) {
        free(culvert_view_pointer(requests[i].view));
    }
    return 0;
}
