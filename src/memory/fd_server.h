/*
 * Carries file descriptors to other processes of the same user, over a Unix socket. The socket is
 * abstract, so a killed process leaves no file. A thread answers, so that a peer can fetch while
 * the owner computes outside MPI; it starts with the first export.
 */
#ifndef CULVERT_MEMORY_FD_SERVER_H
#define CULVERT_MEMORY_FD_SERVER_H

#include "base/status.h"

#include <pthread.h>
#include <stdint.h>

/* One chunk of an export: a descriptor, or else a fabric handle. */
typedef struct {
    uint64_t bytes;
    int descriptor; /* -1: none. Whoever holds the fd message closes it. */
    uint8_t fabric[64];
} culvert_fd_message_t;

/* Called on the fd server's thread, for index 0, 1, ... until it fails. */
typedef culvert_status_t culvert_pack_fd_message_t(void *owner, uint64_t id, uint64_t index,
                                                   culvert_fd_message_t *fd_message);

typedef struct {
    uint64_t name; /* 0 until started */
    int listener;
    int stop;
    pthread_t thread;
    culvert_pack_fd_message_t *pack;
    void *owner;
} culvert_fd_server_t;

culvert_status_t culvert_fd_server_start(culvert_fd_server_t *fd_server,
                                         culvert_pack_fd_message_t *pack, void *owner);
void culvert_fd_server_stop(culvert_fd_server_t *fd_server);

/* Asks for an export's fd messages. The caller closes the connection. */
culvert_status_t culvert_fd_server_request(uint64_t name, uint64_t id, int *connection);
culvert_status_t culvert_fd_server_receive(int connection, culvert_fd_message_t *fd_message);

#endif
