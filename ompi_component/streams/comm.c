/* Makes and frees streams and their communicators. */
#include "streams/streams.h"

#include "coll/by_nccl.h"

/* For a busy GPU to go idle, so that the kernels can be loaded. */
#define KERNELS_TIMEOUT (2 * CULVERT_SECOND)

struct culvert_mpix_stream {
    culvert_user_stream_t stream; /* with no GPU if it was made without info */
};

static int keyval = MPI_KEYVAL_INVALID;

int culvert_stream_raise(const char *call, MPI_Comm comm, int code)
{
    if (code != MPI_SUCCESS) {
        culvert_ompi_fail(call, CULVERT_ERROR_ARGUMENT);
        PMPI_Comm_call_errhandler(ompi_comm_invalid(comm) ? MPI_COMM_SELF : comm, code);
    }
    return code;
}

/* The bytes of the handle in their order in memory, as MPIX_Info_set_hex writes them. */
static bool read_handle(const char *text, CUstream *handle)
{
    unsigned char bytes[sizeof(CUstream)];
    if (strlen(text) != 2 * sizeof bytes || text[strspn(text, "0123456789abcdefABCDEF")] != '\0') {
        return false;
    }
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] =
            (unsigned char)strtoul((const char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    }
    memcpy(handle, bytes, sizeof bytes);
    return true;
}

static bool read_key(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    int found = 0;
    return info != MPI_INFO_NULL &&
           PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found) == MPI_SUCCESS && found;
}

static int read_stream(MPI_Info info, culvert_user_stream_t *stream)
{
    char text[MPI_MAX_INFO_VAL + 1];
    if (!read_key(info, "type", text)) {
        return MPI_SUCCESS;
    }
    if (strcmp(text, "cudaStream_t") != 0 && strcmp(text, "CUstream") != 0) {
        return CULVERT_FAIL(MPI_ERR_INFO_VALUE, "its type is \"%.64s\", and not cudaStream_t",
                            text);
    }
    if (!read_key(info, "value", text) || !read_handle(text, &stream->handle)) {
        return CULVERT_FAIL(MPI_ERR_INFO_VALUE,
                            "its value is not a cudaStream_t from MPIX_Info_set_hex");
    }
    if (!culvert_driver.loaded) {
        return CULVERT_FAIL(MPI_ERR_UNSUPPORTED_OPERATION, "this node has no CUDA driver");
    }
    CUcontext context = NULL;
    culvert_status_t status = CULVERT_CUDA(cuStreamGetCtx, stream->handle, &context);
    if (status == CULVERT_OK) {
        culvert_ompi_lock();
        status = culvert_gpus_find(&culvert_ompi_runtime.core.gpus, context, &stream->gpu);
        culvert_ompi_unlock();
    }
    return culvert_ompi_error(status);
}

int culvert_ompi_Stream_create(MPI_Info info, MPIX_Stream *stream)
{
    struct culvert_mpix_stream made = {0};
    int code = stream != NULL ? read_stream(info, &made.stream)
                              : CULVERT_FAIL(MPI_ERR_ARG, "the place for the stream is NULL");
    if (code == MPI_SUCCESS) {
        *stream = malloc(sizeof made);
        if (*stream != NULL) {
            **stream = made;
        } else {
            code = culvert_ompi_error(CULVERT_OUT_OF_MEMORY("a stream"));
        }
    }
    return culvert_stream_raise("MPIX_Stream_create", MPI_COMM_SELF, code);
}

static void collect(void)
{
    culvert_ompi_lock();
    culvert_stream_comms_collect(&culvert_ompi_runtime.stream_comms);
    culvert_ompi_unlock();
}

int culvert_ompi_Stream_free(MPIX_Stream *stream)
{
    if (stream == NULL || *stream == NULL) {
        return culvert_stream_raise("MPIX_Stream_free", MPI_COMM_SELF,
                                    CULVERT_FAIL(MPI_ERR_ARG, "the stream is null"));
    }
    free(*stream);
    *stream = NULL;
    collect();
    return MPI_SUCCESS;
}

stream_comm_t *culvert_stream_comm_of(MPI_Comm comm)
{
    const int key = __atomic_load_n(&keyval, __ATOMIC_RELAXED);
    stream_comm_t *found = NULL;
    int has = 0;
    if (ompi_comm_invalid(comm) || key == MPI_KEYVAL_INVALID ||
        PMPI_Comm_get_attr(comm, key, &found, &has) != MPI_SUCCESS || !has) {
        culvert_record_cause("the communicator was not made by MPIX_Stream_comm_create");
        return NULL;
    }
    if (found->core.stream.gpu == NULL) {
        culvert_record_cause("this rank's stream for the communicator is no CUDA stream");
        return NULL;
    }
    return found;
}

static void on_released(culvert_callback_t *callback)
{
    stream_comm_t *made = CULVERT_CONTAINER(callback, stream_comm_t, core.released);
    PMPI_Comm_free(&made->hidden);
    OBJ_RELEASE(made->comm);
    free(made);
}

static int on_freed(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)state;
    stream_comm_t *made = value;
    culvert_ompi_lock();
    made->core.freed = true;
    culvert_ompi_unlock();
    collect();
    return MPI_SUCCESS;
}

static int find_keyval(int *key)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    int code = MPI_SUCCESS;
    pthread_mutex_lock(&mutex);
    *key = keyval;
    if (*key == MPI_KEYVAL_INVALID) {
        code = PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_freed, key, NULL);
        __atomic_store_n(&keyval, *key, __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&mutex);
    return code;
}

static uint64_t name_of(const culvert_group_t *group, int peer)
{
    return culvert_ompi_peer(CULVERT_CONTAINER(group, stream_comm_t, core.group)->hidden, peer);
}

static culvert_status_t load_kernels(culvert_user_stream_t *stream)
{
    const uint64_t deadline = culvert_now() + KERNELS_TIMEOUT;
    for (;;) {
        culvert_ompi_lock();
        const culvert_status_t status =
            culvert_user_stream_load_kernels(&culvert_ompi_runtime.core.engine, stream);
        culvert_ompi_unlock();
        if (status != CULVERT_BUSY || culvert_now() > deadline) {
            return status;
        }
        culvert_ompi_idle();
    }
}

/* All ranks get the largest refusal, and an error if any has one. */
static int agree(stream_comm_t *made, int code)
{
    int votes[] = {(int)made->core.scratch_refusal, code};
    const int result = PMPI_Allreduce(MPI_IN_PLACE, votes, 2, MPI_INT, MPI_MAX, made->comm);
    made->core.scratch_refusal = (culvert_reason_t)votes[0];
    if (code != MPI_SUCCESS || (result == MPI_SUCCESS && votes[1] == MPI_SUCCESS)) {
        return code;
    }
    return CULVERT_FAIL(result != MPI_SUCCESS ? result : votes[1],
                        "another rank has failed, and has said why");
}

/* `offers` has room for each rank. */
static int share_scratch(stream_comm_t *made, culvert_scratch_offer_t *offers)
{
    culvert_stream_comm_t *core = &made->core;
    culvert_scratch_offer_t *own = &offers[core->group.rank];
    const bool busy = core->stream.gpu != NULL && load_kernels(&core->stream) == CULVERT_BUSY;
    culvert_ompi_lock();
    culvert_team_scratch_offer(&core->scratch, &core->group, &core->stream, own);
    culvert_ompi_unlock();
    if (busy && own->refusal == CULVERT_REASON_KERNEL_FAILED) {
        own->refusal = CULVERT_REASON_GPU_BUSY;
    }
    int code = PMPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, offers, sizeof *own, MPI_BYTE, made->comm);
    if (code == MPI_SUCCESS) {
        culvert_ompi_lock();
        core->scratch_refusal = culvert_team_scratch_map(&core->scratch, core->stream.gpu, offers);
        culvert_ompi_unlock();
    }
    code = agree(made, code);
    if (core->scratch_refusal != CULVERT_REASON_NONE) {
        culvert_ompi_lock();
        culvert_team_scratch_close(&core->scratch);
        culvert_ompi_unlock();
    }
    return code;
}

static int set_up(stream_comm_t *made)
{
    culvert_stream_comm_t *core = &made->core;
    core->group = culvert_coll_group_of(made->hidden);
    core->group.name_of = name_of;
    core->released.call = on_released;
    OBJ_RETAIN(made->comm);
    culvert_ompi_lock();
    culvert_status_t status = culvert_stream_comm_open(core, &culvert_ompi_runtime.stream_comms);
    culvert_ompi_unlock();
    culvert_scratch_offer_t *offers = calloc(core->group.size, sizeof *offers);
    if (offers == NULL) {
        status = CULVERT_OUT_OF_MEMORY("a communicator");
    }
    int code = agree(made, culvert_ompi_error(status));
    if (code == MPI_SUCCESS && offers != NULL &&
        (code = share_scratch(made, offers)) == MPI_SUCCESS) {
        status = core->stream.gpu != NULL ? culvert_enqueue_first(core) : CULVERT_OK;
        code = agree(made, culvert_ompi_error(status));
    }
    free(offers);
    if (code == MPI_SUCCESS && core->group.size > 1 && culvert_ompi_runtime.core.parameters.nccl) {
        code = culvert_ompi_start_nccl(made->comm, core->stream.gpu, false, &core->nccl);
    }
    return code;
}

/* Open MPI's own calls give their errors to the handler themselves. */
int culvert_ompi_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm)
{
    static const char name[] = "MPIX_Stream_comm_create";
    if (ompi_comm_invalid(comm) || OMPI_COMM_IS_INTER(comm) || newcomm == NULL) {
        return culvert_stream_raise(
            name, comm,
            newcomm != NULL ? CULVERT_FAIL(MPI_ERR_COMM, "it needs an intra-communicator")
                            : CULVERT_FAIL(MPI_ERR_ARG, "the place for the communicator is NULL"));
    }
    collect();
    *newcomm = MPI_COMM_NULL;
    stream_comm_t *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return culvert_stream_raise(name, comm,
                                    culvert_ompi_error(CULVERT_OUT_OF_MEMORY("a communicator")));
    }
    int key = 0;
    int code = find_keyval(&key);
    if (code != MPI_SUCCESS || (code = PMPI_Comm_dup(comm, &made->comm)) != MPI_SUCCESS) {
        free(made);
        return code;
    }
    MPI_Comm handle = made->comm;
    /* Unlike a second copy, this runs none of the application's attribute functions. */
    if ((code = PMPI_Comm_split(comm, 0, 0, &made->hidden)) != MPI_SUCCESS) {
        PMPI_Comm_free(&handle);
        free(made);
        return code;
    }
    made->core.stream = stream != NULL ? stream->stream : (culvert_user_stream_t){0};
    code = culvert_stream_raise(name, comm, set_up(made));
    if (code != MPI_SUCCESS || (code = PMPI_Comm_set_attr(handle, key, made)) != MPI_SUCCESS) {
        on_freed(handle, key, made, NULL);
        PMPI_Comm_free(&handle);
        return code;
    }
    *newcomm = handle;
    return MPI_SUCCESS;
}
