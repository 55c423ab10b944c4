/*
 * Carries file descriptors to other processes of the same user, over a Unix socket. The socket is
 * abstract, so a killed process leaves no file. A thread answers, so that a peer can fetch while
 * the owner computes outside MPI; it starts with the first export.
 */
#ifndef CULVERT_MEMORY_COURIER_H
#define CULVERT_MEMORY_COURIER_H

#include "base/status.h"

#include <pthread.h>
#include <stdint.h>

/* One chunk of an export: a descriptor, or else a fabric handle. */
typedef struct {
    uint64_t bytes;
    int descriptor; /* -1: none. Whoever holds the parcel closes it. */
    uint8_t fabric[64];
} culvert_parcel_t;

/* Called on the courier's thread, for index 0, 1, ... until it fails. */
typedef culvert_status_t culvert_pack_parcel_t(void *owner, uint64_t id, uint64_t index,
                                               culvert_parcel_t *parcel);

typedef struct {
    uint64_t name; /* 0 until started */
    int listener;
    int stop;
    pthread_t thread;
    culvert_pack_parcel_t *pack;
    void *owner;
} culvert_courier_t;

culvert_status_t culvert_courier_start(culvert_courier_t *courier, culvert_pack_parcel_t *pack,
                                       void *owner);
void culvert_courier_stop(culvert_courier_t *courier);

/* Asks for an export's parcels. The caller closes the connection. */
culvert_status_t culvert_courier_order(uint64_t name, uint64_t id, int *connection);
culvert_status_t culvert_courier_receive(int connection, culvert_parcel_t *parcel);

#endif
