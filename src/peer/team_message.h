/*
 * Team messages: the small control messages of collectives. They need no credit, because a
 * collective has only a few in flight to each rank, and no order, because each names its step.
 * MPI's matching never sees them.
 */
#ifndef CULVERT_PEER_TEAM_MESSAGE_H
#define CULVERT_PEER_TEAM_MESSAGE_H

#include "peer/peer.h"

typedef struct {
    culvert_peers_t *peers;
    culvert_table_t kept; /* messages that have arrived and have not been taken */
    culvert_link_t all_kept;
    culvert_table_t ignored; /* messages that are still to come, and will be dropped */
    culvert_link_t all_ignored;
    culvert_table_t waiters;
    culvert_link_t all_waiters;
    culvert_table_t responders;
    culvert_link_t new_responders; /* these are put in the table only when a message arrives */
} culvert_team_messages_t;

/* In the envelope, the source is the sender's number in its team, and the tag names the step. */
typedef struct {
    culvert_envelope_t envelope;
    const void *data; /* borrowed until the message has left */
    size_t bytes;     /* at most CULVERT_MAX_TEAM_MESSAGE */
} culvert_team_message_t;

/* Its completion is called once, when the awaited message has come or its sender has failed. */
typedef struct {
    culvert_completion_t completion;
    culvert_entry_t entry;
    culvert_link_t link;
    const culvert_peer_t *sender; /* NULL unless it is waiting */
} culvert_team_waiter_t;

/* While it is started, each message of its answer's communicator and step is answered, and dropped.
 */
typedef struct {
    culvert_team_message_t answer;
    culvert_link_t link;
    culvert_entry_t entry;
} culvert_responder_t;

void culvert_team_messages_open(culvert_team_messages_t *messages, culvert_peers_t *peers);
void culvert_team_messages_close(culvert_team_messages_t *messages);

/* Returns CULVERT_PENDING if, and only if, `sent` will be called. */
culvert_status_t culvert_team_message_send(culvert_team_messages_t *messages, uint64_t receiver,
                                           const culvert_team_message_t *message,
                                           culvert_completion_t *sent);
/* Copies a message, and pads it with zeros to `capacity`. If it has not come, this returns
 * CULVERT_PENDING, and starts the waiter unless that is NULL. */
culvert_status_t culvert_team_message_take(culvert_team_messages_t *messages, uint64_t sender,
                                           culvert_envelope_t envelope, void *data, size_t capacity,
                                           culvert_team_waiter_t *waiter);

/* Drops a message, now or when it comes. `dropped` may be NULL. It is called then, perhaps before
 * this returns, or else when the sender fails or this layer closes. After an error it is not. */
culvert_status_t culvert_team_message_ignore(culvert_team_messages_t *messages, uint64_t sender,
                                             culvert_envelope_t envelope,
                                             culvert_completion_t *dropped);

void culvert_responder_start(culvert_team_messages_t *messages, culvert_responder_t *responder,
                             int team_size);
void culvert_responder_stop(culvert_team_messages_t *messages, culvert_responder_t *responder);

culvert_status_t culvert_team_message_arrived(culvert_team_messages_t *messages,
                                              const culvert_arrival_t *arrival);
/* Ends all waiting for a peer that has failed. */
void culvert_team_messages_abandon(culvert_team_messages_t *messages, const culvert_peer_t *peer);

#endif
