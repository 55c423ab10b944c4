/*
 * MPI-IO through a host copy. Each rank makes the very call that it was given, so ranks may mix
 * host and device buffers in a collective one.
 *
 * A read's copy starts with the buffer's present data. After the end of the file, ompio and ROMIO
 * often count more bytes than they have stored, so the status cannot say what to leave alone.
 */
#include "shim/stage.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES ((MPI_Count)8 << 20)

typedef enum {
    READS,
    WRITES
} direction_t;

/* Any of the calls. `outcome` is its status or request, if it has one. */
typedef int real_call_t(MPI_File file, MPI_Offset offset, void *buffer, int count,
                        MPI_Datatype type, void *outcome);

typedef struct {
    const char *name;
    real_call_t *real;
    direction_t direction;
    MPI_File file;
    MPI_Offset offset;
    shim_buffer_t user;
} access_t;

/* An access that has begun. */
typedef struct {
    shim_stage_t stage;
    direction_t direction;
    MPI_File file;
    culvert_link_t link; /* among the split collectives */
    shim_watch_t watch;  /* the rest is for a non-blocking one */
    MPI_Request request; /* the user's */
    MPI_Status status;
    int result;
} pending_t;

static struct {
    pthread_mutex_t lock;
    culvert_link_t all;
} splits = {PTHREAD_MUTEX_INITIALIZER, {&splits.all, &splits.all}};

static int raise_own(MPI_File file, int code)
{
    if (code != MPI_SUCCESS) {
        REAL(File_call_errhandler)(file, code);
    }
    return code;
}

static int start(const access_t *access, const shim_stage_t *stage, void *outcome)
{
    return access->real(access->file, access->offset, stage->memory, stage->count, stage->type,
                        outcome);
}

/* `result` is that of the real call. */
static int finish(shim_stage_t *stage, direction_t direction, MPI_File file, int result)
{
    if (result == MPI_SUCCESS && direction == READS) {
        result = raise_own(file, shim_stage_copy_back(stage));
    }
    shim_stage_close(stage);
    return result;
}

static int access_whole(const access_t *access, MPI_Status *status)
{
    shim_stage_t stage;
    const int result = shim_stage_open(&stage, access->name, access->user, true);
    return result != MPI_SUCCESS
               ? raise_own(access->file, result)
               : finish(&stage, access->direction, access->file, start(access, &stage, status));
}

/* The size of the view's elementary type, or 0 if the access has to be one call on typed data. */
static int find_elementary_size(MPI_File file, MPI_Count *unit)
{
    char representation[MPI_MAX_DATAREP_STRING];
    MPI_Offset displacement = 0;
    MPI_Datatype elementary = NULL;
    MPI_Datatype pattern = NULL;
    int atomic = 0;
    int result = REAL(File_get_atomicity)(file, &atomic);
    if (result != MPI_SUCCESS ||
        (result = REAL(File_get_view)(file, &displacement, &elementary, &pattern,
                                      representation)) != MPI_SUCCESS) {
        return result;
    }
    result = REAL(Type_size_x)(elementary, unit);
    if (atomic || strcasecmp(representation, "native") != 0 || *unit > PIECE_BYTES) {
        *unit = 0;
    }
    shim_release_type(elementary);
    shim_release_type(pattern);
    return result;
}

static int access_piece(const access_t *access, MPI_Offset offset, shim_buffer_t user,
                        shim_buffer_t piece, MPI_Count *moved)
{
    const shim_services_t *services = culvert_shim_services;
    MPI_Status status = {0};
    int result = raise_own(access->file, services->copy(access->name, piece, user, piece.count));
    if (result == MPI_SUCCESS) {
        result = access->real(access->file, offset, (void *)piece.address, (int)piece.count,
                              piece.type, &status);
    }
    if (result == MPI_SUCCESS && access->direction == READS) {
        result = raise_own(access->file, services->copy(access->name, user, piece, piece.count));
    }
    return result != MPI_SUCCESS ? result : REAL(Get_elements_x)(&status, piece.type, moved);
}

/* For the calls that may be cut up: those of one rank, with a file pointer of its own. */
static int access_in_pieces(const access_t *access, MPI_Status *status)
{
    MPI_Count bytes = 0;
    MPI_Count unit = 0;
    int result = REAL(Type_size_x)(access->user.type, &bytes);
    bytes *= access->user.count;
    if (result == MPI_SUCCESS && bytes > PIECE_BYTES) {
        result = find_elementary_size(access->file, &unit);
    }
    if (result != MPI_SUCCESS || unit == 0) {
        return result != MPI_SUCCESS ? result : access_whole(access, status);
    }
    const MPI_Count most = PIECE_BYTES - PIECE_BYTES % unit;
    void *memory = shim_allocate(access->name, most);
    result = memory != NULL ? MPI_SUCCESS : raise_own(access->file, MPI_ERR_NO_MEM);
    MPI_Count total = 0;
    for (shim_buffer_t user = access->user; result == MPI_SUCCESS && user.skipped < bytes;
         user.skipped += most) {
        MPI_Count moved = 0;
        result = access_piece(access, access->offset + user.skipped / unit, user,
                              shim_bytes(memory, culvert_min(most, bytes - user.skipped)), &moved);
        total += moved;
    }
    free(memory);
    if (result == MPI_SUCCESS && status != MPI_STATUS_IGNORE &&
        (result = REAL(Status_set_cancelled)(status, 0)) == MPI_SUCCESS) {
        result = REAL(Status_set_elements_x)(status, culvert_shim_services->byte, total);
    }
    return result;
}

/* NULL after a failure, which has been raised. */
static pending_t *prepare(const access_t *access, int *result)
{
    pending_t *pending = shim_allocate(access->name, sizeof *pending);
    *result = pending != NULL ? shim_stage_open(&pending->stage, access->name, access->user, true)
                              : MPI_ERR_NO_MEM;
    if (*result == MPI_SUCCESS && access->direction == READS &&
        (*result = shim_stage_hold_type(&pending->stage)) != MPI_SUCCESS) {
        shim_stage_close(&pending->stage);
    }
    if (raise_own(access->file, *result) != MPI_SUCCESS) {
        free(pending);
        return NULL;
    }
    pending->direction = access->direction;
    pending->file = access->file;
    return pending;
}

static int report_status(void *argument, MPI_Status *status)
{
    const pending_t *pending = argument;
    *status = pending->status;
    return pending->result;
}

static int free_pending(void *pending)
{
    free(pending);
    return MPI_SUCCESS;
}

/* Neither ompio nor ROMIO cancels an access. */
static int cancel_nothing(void *pending, int is_complete)
{
    (void)pending, (void)is_complete;
    return MPI_SUCCESS;
}

static void on_access_complete(shim_watch_t *watch)
{
    pending_t *pending = CULVERT_CONTAINER(watch, pending_t, watch);
    pending->result = finish(&pending->stage, pending->direction, pending->file,
                             REAL(Wait)(&watch->request, &pending->status));
    REAL(Grequest_complete)(pending->request);
}

/* The user gets a request of the shim's, which completes once the data is on the device. */
static int access_in_background(const access_t *access, MPI_Request *request)
{
    int result = MPI_SUCCESS;
    pending_t *pending = request != NULL ? prepare(access, &result) : NULL;
    if (pending == NULL) {
        return request != NULL ? result : raise_own(access->file, MPI_ERR_REQUEST);
    }
    result = REAL(Grequest_start)(report_status, free_pending, cancel_nothing, pending, request);
    if (result != MPI_SUCCESS) {
        shim_stage_close(&pending->stage);
        free(pending);
        return result;
    }
    pending->request = *request;
    pending->watch.on_complete = on_access_complete;
    if ((result = start(access, &pending->stage, &pending->watch.request)) == MPI_SUCCESS) {
        culvert_shim_services->watch(&pending->watch);
        return MPI_SUCCESS;
    }
    shim_stage_close(&pending->stage);
    REAL(Grequest_complete)(*request);
    REAL(Request_free)(request);
    return result;
}

static int begin_split(const access_t *access, void *nothing)
{
    int result = MPI_SUCCESS;
    pending_t *pending = prepare(access, &result);
    if (pending == NULL) {
        return result;
    }
    if ((result = start(access, &pending->stage, nothing)) != MPI_SUCCESS) {
        shim_stage_close(&pending->stage);
        free(pending);
        return result;
    }
    pthread_mutex_lock(&splits.lock);
    culvert_list_append(&splits.all, &pending->link);
    pthread_mutex_unlock(&splits.lock);
    return MPI_SUCCESS;
}

/* A file has at most one. NULL if its buffer is on the host. */
static pending_t *take_split(MPI_File file)
{
    pending_t *found = NULL;
    pthread_mutex_lock(&splits.lock);
    CULVERT_LIST_EACH(link, &splits.all) {
        if (CULVERT_CONTAINER(link, pending_t, link)->file == file) {
            found = CULVERT_CONTAINER(link, pending_t, link);
            culvert_list_remove(link);
            break;
        }
    }
    pthread_mutex_unlock(&splits.lock);
    return found;
}

static int end_split(pending_t *pending, int result)
{
    if (pending != NULL) {
        result = finish(&pending->stage, pending->direction, pending->file, result);
        free(pending);
    }
    return result;
}

/* The calls differ in their buffer's type, in whether they take an offset, and in how they end. */
#define READS_BUFFER void *
#define WRITES_BUFFER const void *
#define AT_PARAMETER MPI_Offset offset,
#define AT_ARGUMENT offset,
#define AT_OFFSET offset
#define POINTER_PARAMETER
#define POINTER_ARGUMENT
#define POINTER_OFFSET 0
#define STATUS_PARAMETER , MPI_Status *outcome
#define STATUS_ARGUMENT , outcome
#define STATUS_OUTCOME outcome
#define REQUEST_PARAMETER , MPI_Request *outcome
#define REQUEST_ARGUMENT , outcome
#define REQUEST_OUTCOME outcome
#define NOTHING_PARAMETER
#define NOTHING_ARGUMENT
#define NOTHING_OUTCOME NULL

#define ACCESS(name, direction, place, ending, method)                                             \
    static int real_##name(MPI_File file, MPI_Offset offset, void *buffer, int count,              \
                           MPI_Datatype type, void *outcome)                                       \
    {                                                                                              \
        (void)offset, (void)outcome;                                                               \
        return REAL(File_##name)(file, place##_ARGUMENT buffer, count, type ending##_ARGUMENT);    \
    }                                                                                              \
    INTERCEPT(File_##name,                                                                         \
              (MPI_File file, place##_PARAMETER direction##_BUFFER buffer, int count,              \
               MPI_Datatype type ending##_PARAMETER),                                              \
              (file, place##_ARGUMENT buffer, count, type ending##_ARGUMENT))                      \
    {                                                                                              \
        if (!shim_is_on_device(buffer, count, type)) {                                             \
            return real_##name(file, place##_OFFSET, (void *)buffer, count, type,                  \
                               ending##_OUTCOME);                                                  \
        }                                                                                          \
        const access_t access = {"MPI_File_" #name, real_##name,                                   \
                                 direction,         file,                                          \
                                 place##_OFFSET,    shim_buffer(buffer, count, type)};             \
        return method(&access, ending##_OUTCOME);                                                  \
    }

#define SPLIT(name, direction, place)                                                              \
    ACCESS(name##_begin, direction, place, NOTHING, begin_split)                                   \
    INTERCEPT(File_##name##_end, (MPI_File file, direction##_BUFFER buffer, MPI_Status * status),  \
              (file, buffer, status))                                                              \
    {                                                                                              \
        pending_t *pending = take_split(file);                                                     \
        return end_split(pending,                                                                  \
                         REAL(File_##name##_end)(                                                  \
                             file, pending != NULL ? pending->stage.memory : buffer, status));     \
    }

#define EVERY_ACCESS(verb, direction)                                                              \
    ACCESS(verb, direction, POINTER, STATUS, access_in_pieces)                                     \
    ACCESS(verb##_at, direction, AT, STATUS, access_in_pieces)                                     \
    ACCESS(verb##_all, direction, POINTER, STATUS, access_whole)                                   \
    ACCESS(verb##_at_all, direction, AT, STATUS, access_whole)                                     \
    ACCESS(verb##_shared, direction, POINTER, STATUS, access_whole)                                \
    ACCESS(verb##_ordered, direction, POINTER, STATUS, access_whole)                               \
    ACCESS(i##verb, direction, POINTER, REQUEST, access_in_background)                             \
    ACCESS(i##verb##_at, direction, AT, REQUEST, access_in_background)                             \
    ACCESS(i##verb##_all, direction, POINTER, REQUEST, access_in_background)                       \
    ACCESS(i##verb##_at_all, direction, AT, REQUEST, access_in_background)                         \
    ACCESS(i##verb##_shared, direction, POINTER, REQUEST, access_in_background)                    \
    SPLIT(verb##_all, direction, POINTER)                                                          \
    SPLIT(verb##_at_all, direction, AT)                                                            \
    SPLIT(verb##_ordered, direction, POINTER)

EVERY_ACCESS(read, READS)
EVERY_ACCESS(write, WRITES)
