/*
 * Messages on their way to a receive: put back in order, matched or kept. Private to p2p. The
 * caller holds the context lock. Whoever is given an arrival takes or declines its offer, also
 * when it fails.
 */
#ifndef CULVERT_P2P_MESSAGE_H
#define CULVERT_P2P_MESSAGE_H

#include "p2p/request.h"

struct culvert_message {
    culvert_unexpected_t unexpected;
    culvert_arrival_t arrival;     /* with no peer, it is from this process */
    culvert_request_t *local_send; /* which then may still hold the data */
    char storage[];
};

/* A communicator's matcher, made on first use. NULL, with a cause, without memory. */
culvert_matcher_t *culvert_channel_find(culvert_context_t *context, uint32_t id);
void culvert_channels_close(culvert_context_t *context);
/* Drops every message and every receive that waits for the other. */
void culvert_channels_empty(culvert_context_t *context);
void culvert_channels_fail_receives(const culvert_peer_t *peer);

/* Takes the oldest receive that matches out of the matcher, or returns NULL. */
culvert_request_t *culvert_channel_take_receive(culvert_matcher_t *matcher, int32_t source,
                                                int32_t tag);
void culvert_channel_withdraw(culvert_request_t *request);

culvert_status_t culvert_message_arrived(const culvert_arrival_t *arrival);
/* Gives a kept message to its receive, and frees it. */
void culvert_message_deliver(culvert_message_t *message, culvert_request_t *request);
/* Lets its sender finish, and frees it. */
void culvert_message_drop(culvert_context_t *context, culvert_message_t *message);
uint64_t culvert_arrival_bytes(const culvert_arrival_t *arrival);
/* Drops a failed peer's early messages, and fails the receives that name it. */
void culvert_messages_abandon(culvert_peer_t *peer);

/* Sets a receive's result for this message, and cuts its buffer to the bytes that will move. */
culvert_status_t culvert_receive_accept(culvert_request_t *request, int32_t source, int32_t tag,
                                        uint64_t bytes);

/* CULVERT_PENDING if it has completed the request, or a receive will. */
culvert_status_t culvert_local_send(culvert_request_t *send);
/* Completes both; `send` is NULL if `source` is a copy of its data. */
void culvert_local_deliver(culvert_request_t *receive, culvert_request_t *send,
                           const culvert_message_body_t *body, const culvert_buffer_t *source);

#endif
