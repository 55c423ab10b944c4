/*
 * What an origin and a target say to each other. All of it travels as messages on the window's own
 * communicator, which gives it order, flow control and every path that messages have.
 *
 *   command ->                                     <- DONE + a small result
 *   command ->   <- TAKE_RESULT    <- the result
 *                <- SEND_OPERAND   a piece of it ->  ...   <- DONE
 *
 * A large operand or result moves only when the target asks, after it has checked the command.
 */
#ifndef CULVERT_RMA_COMMAND_H
#define CULVERT_RMA_COMMAND_H

#include "rma/task.h"

/* A longer command sends its body in a second message. */
#define CULVERT_COMMAND_MAX_BYTES 12288

/* Below the tags of Open MPI's blocking collectives. */
#define CULVERT_COMMAND_TAG (-1024)

typedef enum {
    CULVERT_TAG_REPLY,
    CULVERT_TAG_OPERAND, /* and the body */
    CULVERT_TAG_RESULT,
    CULVERT_TAG_COUNT
} culvert_command_tag_t;

typedef enum {
    CULVERT_COMMAND_ACCESS,
    CULVERT_COMMAND_LOCK_SHARED, /* a lock is DONE when it is granted */
    CULVERT_COMMAND_LOCK_EXCLUSIVE,
    CULVERT_COMMAND_UNLOCK,
    CULVERT_COMMAND_POST,
    CULVERT_COMMAND_COMPLETE
} culvert_command_kind_t;

/* What an access does to the window. */
typedef enum {
    CULVERT_UPDATE_NONE,
    CULVERT_UPDATE_REPLACE,
    CULVERT_UPDATE_REPLACE_IF_EQUAL,
    CULVERT_UPDATE_REDUCE
} culvert_update_t;

enum {
    CULVERT_COMMAND_ATOMIC = 1,
    CULVERT_COMMAND_FETCHES = 2,
    CULVERT_COMMAND_INLINE = 4,  /* the operand is in the body, and the result in DONE */
    CULVERT_COMMAND_MAPPABLE = 8 /* the body has the operand's culvert_remote_t */
};

typedef struct {
    uint8_t kind;
    uint8_t update;
    uint16_t flags;
    culvert_operator_t named;
    uint64_t serial;
    /* The view of the window, in the target. It has no runs if it is contiguous. */
    uint64_t base;
    uint64_t bytes;
    int64_t extent;
    uint64_t run_count;
} culvert_command_t;

_Static_assert(sizeof(culvert_command_t) % 16 == 0, "the operand that follows is aligned");

/* Offsets from a command's start. The value to compare with follows the operand. */
typedef struct {
    uint64_t operand;
    uint64_t runs;
    uint64_t remote;
    uint64_t end;
} culvert_command_parts_t;

static inline culvert_command_parts_t culvert_command_parts(const culvert_command_t *command)
{
    const uint64_t values =
        !(command->flags & CULVERT_COMMAND_INLINE) || command->update == CULVERT_UPDATE_NONE ? 0
        : command->update == CULVERT_UPDATE_REPLACE_IF_EQUAL                                 ? 2
                                                                                             : 1;
    culvert_command_parts_t parts = {.operand = sizeof *command};
    parts.runs = parts.operand + culvert_round_up(values * command->bytes, sizeof(uint64_t));
    parts.remote = parts.runs + command->run_count * sizeof(culvert_run_t);
    parts.end =
        parts.remote + (command->flags & CULVERT_COMMAND_MAPPABLE ? sizeof(culvert_remote_t) : 0);
    return parts;
}

/* Far fewer commands are ever outstanding than there are tags. */
static inline int32_t culvert_command_tag(const culvert_command_t *command,
                                          culvert_command_tag_t which)
{
    return CULVERT_COMMAND_TAG - 1 - (int32_t)(command->serial % (1 << 28)) * CULVERT_TAG_COUNT -
           (int32_t)which;
}

typedef enum {
    CULVERT_REPLY_DONE, /* an inline result follows it, or after a failure the cause */
    CULVERT_REPLY_TAKE_RESULT,
    CULVERT_REPLY_SEND_OPERAND
} culvert_reply_kind_t;

typedef struct {
    uint8_t kind;
    uint8_t status;
    uint8_t path;    /* the slowest that the data took */
    uint8_t reason;  /* why that was not ipc */
    uint64_t offset; /* of the piece that is asked for */
    uint64_t bytes;
} culvert_reply_t;

static inline uint64_t culvert_inline_result_bytes(const culvert_command_t *command)
{
    const unsigned both = CULVERT_COMMAND_INLINE | CULVERT_COMMAND_FETCHES;
    return (command->flags & both) == both ? command->bytes : 0;
}

/* The room for any reply to a command. */
static inline uint64_t culvert_reply_capacity(const culvert_command_t *command)
{
    return sizeof(culvert_reply_t) +
           culvert_max(culvert_inline_result_bytes(command), CULVERT_CAUSE_BYTES);
}

#endif
