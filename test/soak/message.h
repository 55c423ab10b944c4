/* One end of one message: its buffer and datatype, the call that moves it, and its check. */
#ifndef CULVERT_SOAK_MESSAGE_H
#define CULVERT_SOAK_MESSAGE_H

#include "../mpi/shapes.h"
#include "soak.h"

typedef enum {
    STANDARD,
    SYNCHRONOUS,
    BUFFERED,
    READY,
    MODE_COUNT
} send_mode_t;

typedef enum {
    NO_PROBE,
    PROBE,
    POLLED_PROBE,
    MATCHED_PROBE,
    POLLED_MATCHED_PROBE,
    PROBE_COUNT
} probe_t;

/* What all ranks know of a message. The ranks are the world's. */
typedef struct {
    const circle_t *circle;
    int source;
    int target;
    int tag;
    size_t bytes; /* roughly: it is whole elements */
    bool derived;
    uint64_t seed;
    send_mode_t mode;
    culvert_form_t send_form;
    culvert_form_t receive_form;
    probe_t probe;
    bool any_source;
    bool any_tag;
} message_t;

typedef struct {
    message_t message;
    bool sends;
    MPI_Datatype unit;
    shape_t from;
    shape_t to;
    buffer_t buffer;
    MPI_Request request;
    MPI_Status status;
} end_t;

/* A standard, blocking message with a tag of its own. */
message_t message_plan(worker_t *worker, const circle_t *circle, int source, int target,
                       size_t largest);

void end_create(worker_t *worker, end_t *end, const message_t *message, bool sends);
/* Gives it new data, or new rubbish to receive over. Both ends must do so equally often. */
void end_fill(end_t *end);
/* The buffer argument of its MPI call. */
void *end_address(const end_t *end);
/* Its rank in the communicator. */
int end_peer(const end_t *end);
/* Makes its MPI call. Afterwards it has a request, or else is complete. */
void end_start(worker_t *worker, end_t *end);
/* For one that has just completed. */
void end_check(worker_t *worker, end_t *end);
void end_free(end_t *end);

#endif
