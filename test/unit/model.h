/*
 * Sends and receives over the test network, beside a reference model of MPI's matching: plain
 * arrays, searched from the start. The model sees the same deliveries in the same order, so it
 * knows which message each receive must get.
 */
#ifndef CULVERT_TEST_MODEL_H
#define CULVERT_TEST_MODEL_H

#include "device.h"
#include "network.h"

void model_open(uint64_t seed, const culvert_parameters_t *parameters, uint64_t first_count);
void model_close(void);
/* The kind of memory of the next buffers. It is MODEL_HOST after opening. */
void model_use_memory(model_memory_t memory);

/* `strided` puts a gap after every byte of the buffer. Returns the message's number. */
int model_send(int from, int to, uint32_t comm_id, int tag, size_t bytes, unsigned flags,
               bool strided);
void model_receive(int rank, uint32_t comm_id, int source, int tag, size_t room, bool strided);
/* Probes, or cancels the rank's latest receive, and checks the outcome against the model. */
void model_probe(int rank, uint32_t comm_id, int source, int tag);
void model_cancel(int rank);
bool model_send_is_complete(int message);
/* The rank is closing, and so matches nothing more. */
void model_stop(int rank);

/* Posts a receive for each message that has none, and runs until all that can complete has. */
void model_settle(void);

#endif
