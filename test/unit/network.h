/*
 * Several runtimes in one process, joined by a wire that delays and reorders by a seed. Like UCX,
 * it reads a borrowed payload late, and completes some sends at once and others from progress. Like
 * the rings, it has mailboxes.
 */
#ifndef CULVERT_TEST_NETWORK_H
#define CULVERT_TEST_NETWORK_H

#include "runtime/progress.h"

#define NETWORK_RANKS 3

typedef struct {
    culvert_wire_t wire;
    culvert_wire_handlers_t handlers;
    size_t pending;
    bool promised_room;
    culvert_runtime_t runtime;
    culvert_mailboxes_t *mailboxes; /* from each rank */
    culvert_link_t events;
    bool dead;
} node_t;

typedef struct {
    uint64_t seed;
    node_t nodes[NETWORK_RANKS];
    size_t in_flight;                            /* headers */
    unsigned long delivered[CULVERT_KIND_COUNT]; /* in all runs */
    unsigned long mailboxes_filled;              /* as seen when a run ends */
    /* Each EAGER or RTS header is labelled with this as it is sent. */
    int label;
    int held_label; /* the wire keeps this one back; -1: none */
    /* Called just before a labelled header is delivered. */
    void (*on_delivery)(int label, bool carries_data);
    /* Called when a rank is told that another has died. */
    void (*on_death)(int rank, int dead);
} network_t;

extern network_t network;

void network_open(uint64_t seed, const culvert_parameters_t *parameters);
void network_close(void);
/* Sets every counter of every connection to `start`. */
void network_start_counters(uint64_t start);
/* Nothing more comes from it. If `noticed`, the others are told, each at some later time. */
void network_kill(int rank, bool noticed);

#endif
