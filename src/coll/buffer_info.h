/*
 * What each member of a team says of its buffers at a team round, and what all of them conclude
 * from the same buffer infos: who executes, and what. These are pure functions.
 */
#ifndef CULVERT_COLL_BUFFER_INFO_H
#define CULVERT_COLL_BUFFER_INFO_H

#include "base/path.h"
#include "coll/collective.h"
#include "coll/placement.h"
#include "memory/handle.h"

enum {
    CULVERT_SOURCES,
    CULVERT_TARGETS,
    CULVERT_SIDES
};

typedef struct {
    uint64_t offset;
    uint64_t bytes;
} culvert_extent_t;

/* It crosses the wire, and so its fields are checked. */
typedef struct {
    uint8_t opted_out;              /* the member has host buffers, and sends only this field */
    uint8_t veto;                   /* why no GPU can work on its buffers */
    uint8_t refusal[CULVERT_SIDES]; /* why others cannot map them */
    uint32_t eager_limit;
    uint64_t room;  /* bytes of scratch that it has left */
    uint64_t count; /* of the elements in a reduction's input */
    uint64_t kept;  /* and in its output */
    uint64_t first; /* when scattering, the element of the input that its output starts with */
    culvert_uuid_t gpu;
    uint64_t unreachable; /* a bit for each member whose GPU its own cannot map */
    uint32_t pulls;  /* it would rather be an executor itself, for the blocks that it receives */
    uint32_t sliced; /* processes take turns on its GPU */
    struct {
        uint64_t address;
        uint64_t bytes;
        culvert_handle_t handle;
    } side[CULVERT_SIDES];
    culvert_owner_t owners[CULVERT_SIDES];
    /* Unless it is a reduction: for each member, the blocks to it and from it, within the two
     * sides. One that an executor cannot copy has 0 bytes. */
    culvert_extent_t blocks[][CULVERT_SIDES];
} culvert_buffer_info_t;

typedef struct {
    const culvert_buffer_info_t *of[CULVERT_TEAM_MAX];
    int members;
    bool reduces;
    bool scatters;
    /* What follows from them. */
    bool opted_out;
    bool any_gpu;              /* a GPU can work on some member's buffers */
    bool one_gpu;              /* all members' buffers are on one GPU */
    culvert_reason_t obstacle; /* to executors doing all */
    /* All are on GPUs, but too much cannot be mapped. There are then no executors. */
    bool shares_scratch;
    uint64_t executors; /* a bit for each; one for each GPU, and those that pull */
    /* If one member sends one large block to all, and nothing else moves: the executors of the
     * other GPUs. Each reads a slice and writes it to all, so the sender's port carries the block
     * once. */
    uint64_t relays;
    int8_t executor_of[CULVERT_TEAM_MAX]; /* -1 for a member with no GPU */
} culvert_agreement_t;

void culvert_agree(culvert_agreement_t *agreement);

/* The size of the block from one member to another, or 0 if only a message can move it. */
uint64_t culvert_block_bytes(const culvert_agreement_t *agreement, int from, int to);
/* Whether two members take turns on one GPU. */
bool culvert_members_take_turns(const culvert_agreement_t *agreement);

/* The members that copy the block from one to another, a bit for each. With none, it has to be a
 * message. */
uint64_t culvert_executors_for(const culvert_agreement_t *agreement, int from, int to);

/* What the executors of a reduction share out: the input, or if it scatters, the outputs one after
 * another. */
uint64_t culvert_elements_reduced(const culvert_agreement_t *agreement);

/* The share of one of `executors` in so many elements. It may be empty. */
culvert_elements_t culvert_slice_of(uint64_t count, uint64_t executors, int executor);

#endif
