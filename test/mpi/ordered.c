#include "ordered.h"

ordered_t ordered_create(void)
{
    ordered_t ordered = {0};
    MPI_Info info;
    MPIX_Stream stream;
    CUDA(cuStreamCreate, &ordered.stream, CU_STREAM_NON_BLOCKING);
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    SUCCEEDS(MPIX_Info_set_hex(info, "value", &ordered.stream, sizeof(CUstream)));
    SUCCEEDS(MPIX_Stream_create(info, &stream));
    SUCCEEDS(MPIX_Stream_comm_create(WORLD, stream, &ordered.comm));
    SUCCEEDS(MPIX_Stream_free(&stream));
    CHECK(stream == MPIX_STREAM_NULL);
    MPI_Info_free(&info);
    MPI_Comm_set_errhandler(ordered.comm, MPI_ERRORS_RETURN);
    return ordered;
}

static void drop_graph(ordered_t *ordered)
{
    if (ordered->graph != NULL) {
        CUDA(cuGraphExecDestroy, ordered->graph);
    }
    ordered->graph = NULL;
}

void ordered_free(ordered_t *ordered)
{
    drop_graph(ordered);
    CUDA(cuStreamDestroy, ordered->stream);
    SUCCEEDS(MPI_Comm_free(&ordered->comm));
}

void ordered_begin(ordered_t *ordered)
{
    static int captures;
    drop_graph(ordered);
    if (ordered->captures) {
        CUDA(cuStreamBeginCapture, ordered->stream, (CUstreamCaptureMode)(captures++ % 3));
    }
}

void ordered_end(ordered_t *ordered)
{
    CUgraph graph = NULL;
    if (ordered->captures) {
        CUDA(cuStreamEndCapture, ordered->stream, &graph);
        CUDA(cuGraphInstantiateWithFlags, &ordered->graph, graph, 0);
        CUDA(cuGraphDestroy, graph);
    }
}

void ordered_run(const ordered_t *ordered)
{
    if (ordered->graph != NULL) {
        CUDA(cuGraphLaunch, ordered->graph, ordered->stream);
    }
    CUDA(cuStreamSynchronize, ordered->stream);
}

mirrored_t mirrored_create(memory_kind_t kind, size_t bytes, size_t offset)
{
    mirrored_t mirrored = {.buffer = buffer_create(kind, bytes, offset),
                           .images = allocation_create(MEMORY_PINNED, 2 * bytes)};
    mirrored.before = mirrored.images.data;
    mirrored.after = mirrored.before + bytes;
    return mirrored;
}

void mirrored_free(mirrored_t *mirrored)
{
    allocation_free(&mirrored->images);
    buffer_free(&mirrored->buffer);
}

static void upload_on_host(void *argument)
{
    const mirrored_t *mirrored = argument;
    memcpy(mirrored->buffer.data, mirrored->before, mirrored->buffer.bytes);
}

static void download_on_host(void *argument)
{
    const mirrored_t *mirrored = argument;
    memcpy(mirrored->after, mirrored->buffer.data, mirrored->buffer.bytes);
}

void mirrored_upload(const mirrored_t *mirrored, const ordered_t *ordered)
{
    if (mirrored->buffer.kind == MEMORY_HOST) {
        CUDA(cuLaunchHostFunc, ordered->stream, upload_on_host, (void *)mirrored);
    } else {
        CUDA(cuMemcpyAsync, (uintptr_t)mirrored->buffer.data, (uintptr_t)mirrored->before,
             mirrored->buffer.bytes, ordered->stream);
    }
}

void mirrored_download(const mirrored_t *mirrored, const ordered_t *ordered)
{
    if (mirrored->buffer.kind == MEMORY_HOST) {
        CUDA(cuLaunchHostFunc, ordered->stream, download_on_host, (void *)mirrored);
    } else {
        CUDA(cuMemcpyAsync, (uintptr_t)mirrored->after, (uintptr_t)mirrored->buffer.data,
             mirrored->buffer.bytes, ordered->stream);
    }
}

void mirrored_fill(const mirrored_t *mirrored, uint64_t seed)
{
    int *values = (int *)(void *)mirrored->before;
    for (size_t i = 0; i < mirrored->buffer.bytes / sizeof(int); i++) {
        values[i] = below(&seed, 1000);
    }
}
