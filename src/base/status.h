/*
 * The one status type. Whoever first sees a failure also records its cause in words, which stays
 * readable on that thread until its next failure.
 */
#ifndef CULVERT_BASE_STATUS_H
#define CULVERT_BASE_STATUS_H

#define CULVERT_CAUSE_BYTES 256

typedef enum {
    CULVERT_OK,
    CULVERT_PENDING, /* started; a callback follows */
    CULVERT_BUSY,    /* a pool is full for now */
    CULVERT_ERROR_NO_MEMORY,
    CULVERT_ERROR_ARGUMENT,
    CULVERT_ERROR_BUFFER,
    CULVERT_ERROR_TRUNCATED,
    CULVERT_ERROR_UNSUPPORTED,
    CULVERT_ERROR_CUDA,
    CULVERT_ERROR_WIRE,
    CULVERT_ERROR_PROTOCOL,
    CULVERT_ERROR_OPERATION, /* of a reduction */
    CULVERT_ERROR_RANGE,     /* outside a window */
    CULVERT_ERROR_EPOCH,     /* a window's synchronisation does not allow the call */
    CULVERT_ERROR_REGION,    /* of a dynamic window */
    CULVERT_ERROR_PEER       /* the other process failed, and knows why */
} culvert_status_t;

void culvert_record_cause(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *culvert_cause(void);

/* Records the cause and yields `status`. */
#define CULVERT_FAIL(status, ...) (culvert_record_cause(__VA_ARGS__), (status))
#define CULVERT_OUT_OF_MEMORY(what)                                                                \
    CULVERT_FAIL(CULVERT_ERROR_NO_MEMORY, "out of host memory for %s", what)

#endif
