/*
 * Notes: the small control messages of collectives. They need no credit, because a collective has
 * only a few in flight to each rank, and no order, because each has its own step number. They are
 * invisible to MPI's matching. The caller holds the context lock.
 */
#ifndef CULVERT_P2P_NOTE_H
#define CULVERT_P2P_NOTE_H

#include "p2p/peer.h"

/* In a note's envelope the source is below 256, and the tag names the step. */
typedef struct {
    culvert_envelope_t envelope;
    const void *data; /* borrowed until the note has left */
    size_t bytes;     /* at most CULVERT_MAX_TEAM_MESSAGE */
} culvert_note_t;

/* Counts the notes that have not left yet. Start from all zeros. */
typedef struct {
    culvert_completion_t completion;
    unsigned pending;
} culvert_outbox_t;

/* While it listens, each note of this context and step is answered with `answer`, and dropped. */
typedef struct {
    culvert_link_t link;
    culvert_note_t answer;
} culvert_responder_t;

culvert_status_t culvert_note_send(culvert_context_t *context, uint64_t peer,
                                   const culvert_note_t *note, culvert_outbox_t *outbox);
/* CULVERT_PENDING until the note from this peer has come. If it is short, zeros follow it. */
culvert_status_t culvert_note_take(culvert_context_t *context, uint64_t peer,
                                   culvert_envelope_t envelope, void *data, size_t capacity);

void culvert_responder_start(culvert_context_t *context, culvert_responder_t *responder);
void culvert_responder_stop(culvert_responder_t *responder);

culvert_status_t culvert_note_arrived(const culvert_arrival_t *arrival);
void culvert_notes_close(culvert_context_t *context);

#endif
