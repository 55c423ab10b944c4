/*
 * A stand-in for libnccl.so.2, on any driver. A call downloads its input to a file that all ranks
 * map, meets the others in a host function, and uploads its result. It reduces only 32-bit ints and
 * floats, and the maximum of bfloat16. CULVERT_SIM_NCCL_FAIL names a rank on which it does not
 * start.
 */
#include "base/shared_file.h"
#include "cuda/nccl_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROOM ((size_t)80 << 20) /* for a rank's input, and again for its result */
#define HEAD 4096
#define INVALID_ARGUMENT 4
#define EXPORTED __attribute__((visibility("default")))

#define DECLARE(name, parameters) EXPORTED culvert_##name##_t name;
CULVERT_NCCL_FUNCTIONS(DECLARE)
EXPORTED const char *ncclGetErrorString(int error);

struct culvert_nccl_handle {
    char *memory;
    int rank;
    int size;
    uint64_t meetings;
};

/* The result is made of `bytes` at `offset` of the inputs of the ranks `first` to before `end`. */
typedef struct {
    culvert_nccl_handle_t comm;
    size_t bytes;
    size_t offset;
    int first;
    int end;
    bool reduces;
    culvert_nccl_type_t type;
    culvert_nccl_op_t op;
} call_t;

#define DRIVER(name) ((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), NAME_OF(name)))
#define NAME_OF(name) #name

static char *room_of(culvert_nccl_handle_t comm, int rank, bool result)
{
    return comm->memory + HEAD + (2 * (size_t)rank + result) * ROOM;
}

static void meet(culvert_nccl_handle_t comm)
{
    uint64_t *arrivals = (uint64_t *)(void *)comm->memory;
    comm->meetings++;
    __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL);
    while (__atomic_load_n(arrivals, __ATOMIC_ACQUIRE) < comm->meetings * comm->size) {
        usleep(20);
    }
}

#define COMBINE(type, result, input)                                                               \
    for (size_t i = 0; i < call->bytes / sizeof(type); i++) {                                      \
        const type a = ((type *)(void *)(result))[i];                                              \
        const type b = ((const type *)(const void *)(input))[i];                                   \
        ((type *)(void *)(result))[i] = call->op == CULVERT_NCCL_SUM ? a + b : a > b ? a : b;      \
    }

static void combine(const call_t *call, char *result, const char *input)
{
    if (call->type == CULVERT_NCCL_FLOAT32) {
        COMBINE(float, result, input)
    } else if (call->type == CULVERT_NCCL_BFLOAT16) {
        COMBINE(int16_t, result, input)
    } else {
        COMBINE(uint32_t, result, input)
    }
}

static void compute(void *argument)
{
    const call_t *call = argument;
    char *result = room_of(call->comm, call->comm->rank, true);
    meet(call->comm);
    for (int rank = call->first; rank < call->end; rank++) {
        const char *input = room_of(call->comm, rank, false) + call->offset;
        if (call->reduces && rank > 0) {
            combine(call, result, input);
        } else {
            memcpy(result + (rank - call->first) * call->bytes, input, call->bytes);
        }
    }
    meet(call->comm);
}

/* A graph may run it again, so the call is never freed. */
static int launch(call_t call, const void *input, size_t input_bytes, void *output, CUstream stream)
{
    const size_t output_bytes =
        output == NULL ? 0 : call.bytes * (call.reduces ? 1 : call.end - call.first);
    call_t *kept = input_bytes <= ROOM && output_bytes <= ROOM ? malloc(sizeof *kept) : NULL;
    if (kept == NULL) {
        return INVALID_ARGUMENT;
    }
    *kept = call;
    const uintptr_t own = (uintptr_t)room_of(call.comm, call.comm->rank, false);
    if (DRIVER(cuMemcpyAsync)(own, (uintptr_t)input, input_bytes, stream) != CUDA_SUCCESS ||
        DRIVER(cuLaunchHostFunc)(stream, compute, kept) != CUDA_SUCCESS) {
        free(kept);
        return 1;
    }
    return DRIVER(cuMemcpyAsync)((uintptr_t)output, own + ROOM, output_bytes, stream) !=
           CUDA_SUCCESS;
}

static int reduce(CULVERT_NCCL_DATA, culvert_nccl_op_t op, bool scatters, CULVERT_NCCL_WHERE)
{
    const size_t bytes = count * (type == CULVERT_NCCL_BFLOAT16 ? 2 : 4);
    const size_t offset = scatters ? handle->rank * bytes : 0;
    const size_t input_bytes = scatters ? handle->size * bytes : bytes;
    const bool overlaps = (uintptr_t)output - (uintptr_t)input < input_bytes;
    return overlaps && (const char *)input + offset != output
               ? INVALID_ARGUMENT
               : launch((call_t){handle, bytes, offset, 0, handle->size, true, type, op}, input,
                        input_bytes, output, stream);
}

int ncclAllReduce(CULVERT_NCCL_DATA, culvert_nccl_op_t op, CULVERT_NCCL_WHERE)
{
    return reduce(input, output, count, type, op, false, handle, stream);
}

int ncclReduce(CULVERT_NCCL_DATA, culvert_nccl_op_t op, int root, CULVERT_NCCL_WHERE)
{
    return reduce(input, handle->rank == root ? output : NULL, count, type, op, false, handle,
                  stream);
}

int ncclReduceScatter(CULVERT_NCCL_DATA, culvert_nccl_op_t op, CULVERT_NCCL_WHERE)
{
    return reduce(input, output, count, type, op, true, handle, stream);
}

int ncclBroadcast(CULVERT_NCCL_DATA, int root, CULVERT_NCCL_WHERE)
{
    return launch((call_t){handle, count, 0, root, root + 1, .type = type}, input,
                  handle->rank == root ? count : 0, output, stream);
}

int ncclAllGather(CULVERT_NCCL_DATA, CULVERT_NCCL_WHERE)
{
    return launch((call_t){handle, count, 0, 0, handle->size, .type = type}, input, count, output,
                  stream);
}

/* A group has to be an alltoall, with its peers in order. */
static _Thread_local const void *first_input;

int ncclGroupStart(void)
{
    return 0;
}

int ncclSend(const void *input, size_t count, culvert_nccl_type_t type, int peer,
             CULVERT_NCCL_WHERE)
{
    (void)type, (void)handle, (void)stream;
    first_input = peer == 0 ? input : first_input;
    return input == (const char *)first_input + peer * count ? 0 : INVALID_ARGUMENT;
}

int ncclRecv(void *output, size_t count, culvert_nccl_type_t type, int peer, CULVERT_NCCL_WHERE)
{
    char *first_output = (char *)output - peer * count;
    if (first_output == first_input) {
        return INVALID_ARGUMENT;
    }
    return peer < handle->size - 1
               ? 0
               : launch(
                     (call_t){handle, count, handle->rank * count, 0, handle->size, .type = type},
                     first_input, handle->size * count, first_output, stream);
}

int ncclGroupEnd(void)
{
    return 0;
}

int ncclGetUniqueId(culvert_nccl_id_t *id)
{
    culvert_shared_file_t file;
    if (!culvert_shared_file_create(&file, "simulated-nccl", HEAD + 2 * ROOM * 16)) {
        return 1;
    }
    memcpy(id, &file, sizeof file);
    return 0;
}

int ncclCommInitRank(culvert_nccl_handle_t *handle, int size, culvert_nccl_id_t id, int rank)
{
    culvert_shared_file_t file;
    const char *failing = getenv("CULVERT_SIM_NCCL_FAIL");
    memcpy(&file, &id, sizeof file);
    if ((failing != NULL && strtol(failing, NULL, 10) == rank) ||
        (*handle = malloc(sizeof **handle)) == NULL) {
        return 1;
    }
    **handle = (struct culvert_nccl_handle){
        .memory = culvert_shared_file_map(&file, 0, HEAD + 2 * ROOM * size),
        .rank = rank,
        .size = size};
    return (*handle)->memory == NULL ||
           DRIVER(cuMemHostRegister)(room_of(*handle, rank, false), 2 * ROOM, 0) != CUDA_SUCCESS;
}

int ncclCommDestroy(culvert_nccl_handle_t handle)
{
    const CUresult result = DRIVER(cuMemHostUnregister)(room_of(handle, handle->rank, false));
    free(handle);
    return result != CUDA_SUCCESS;
}

int ncclCommAbort(culvert_nccl_handle_t handle)
{
    return ncclCommDestroy(handle);
}

int ncclCommGetAsyncError(culvert_nccl_handle_t handle, int *error)
{
    (void)handle;
    *error = 0;
    return 0;
}

const char *ncclGetErrorString(int error)
{
    return error == INVALID_ARGUMENT ? "invalid argument" : "simulated failure";
}
