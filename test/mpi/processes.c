/* Threads, other jobs, very large messages, and a rank that dies. */
#include "harness.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREAD_COUNT 4

typedef struct {
    int index;
    MPI_Comm comm;
    MPI_Datatype shared_type;
    buffer_t send;
    buffer_t receive;
} worker_t;

static void *work(void *argument)
{
    const worker_t *worker = argument;
    const int other = 1 - rank;
    CHECK(cuda_start(rank));
    for (int round = 0; round < 40; round++) {
        const int bytes = round % 2 ? 8 + 4 * round : (int)worker->send.bytes;
        const int seed = 1000 * worker->index + 2 * round;
        MPI_Request request;
        MPI_Message message;
        buffer_fill(&worker->send, bytes, seed + rank);
        buffer_write(&worker->receive, NULL, 0);
        MPI_Isend(worker->send.data, bytes / 4, worker->shared_type, other, worker->index, WORLD,
                  &request);
        if (round % 3 == 0) {
            MPI_Mprobe(MPI_ANY_SOURCE, worker->index, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(worker->receive.data, bytes / 4, worker->shared_type, &message,
                      MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(worker->receive.data, bytes / 4, worker->shared_type, other, worker->index,
                     WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_check(&worker->receive, bytes, seed + other);
        /* Own data, combined with the two ranks' together, is the other's. */
        MPI_Allreduce(worker->send.data, worker->receive.data, bytes, MPI_BYTE, MPI_BXOR,
                      worker->comm);
        MPI_Reduce_local(worker->send.data, worker->receive.data, bytes, MPI_BYTE, MPI_BXOR);
        buffer_check(&worker->receive, bytes, seed + other);
    }
    return NULL;
}

static void threads_communicate_at_once(void)
{
    const memory_kind_t kinds[THREAD_COUNT] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_POOL,
                                               MEMORY_VMM_FD};
    worker_t workers[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    MPI_Datatype swapped;
    MPI_Type_create_hindexed(2, (const int[]){2, 2}, (const MPI_Aint[]){2, 0}, MPI_BYTE, &swapped);
    MPI_Type_commit(&swapped);
    for (int i = 0; i < THREAD_COUNT; i++) {
        workers[i] = (worker_t){.index = i,
                                .shared_type = swapped,
                                .send = local_buffer(kinds[i], 40 * KIB),
                                .receive = local_buffer(kinds[i], 40 * KIB)};
        MPI_Comm_dup(WORLD, &workers[i].comm);
    }
    for (int i = 0; i < THREAD_COUNT; i++) {
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < THREAD_COUNT; i++) {
        MPI_Comm_free(&workers[i].comm);
        buffer_free(&workers[i].send);
        buffer_free(&workers[i].receive);
    }
    MPI_Type_free(&swapped);
}

/* Each rank swaps data with its namesake in the other job. */
static void talk(MPI_Comm inter, bool is_parent)
{
    for (memory_kind_t kind = MEMORY_HOST; kind <= MEMORY_DEVICE; kind += MEMORY_DEVICE) {
        for (size_t bytes = 8; bytes <= 2 * MIB; bytes *= 512) {
            buffer_t send = local_buffer(kind, bytes);
            buffer_t receive = local_buffer(kind, bytes);
            buffer_fill(&send, bytes, 2 * rank + is_parent);
            buffer_write(&receive, NULL, 0);
            MPI_Sendrecv(send.data, (int)bytes, MPI_BYTE, rank, 0, receive.data, (int)bytes,
                         MPI_BYTE, rank, 0, inter, MPI_STATUS_IGNORE);
            buffer_check(&receive, bytes, 2 * rank + !is_parent);
            buffer_free(&receive);
            buffer_free(&send);
        }
    }
}

/* Of UCX's shared memory and the rings. */
static size_t transport_bytes(void)
{
    char line[512];
    size_t bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        if (strstr(line, "ucx_shm") || strstr(line, "SYSV") || strstr(line, "memfd:culvert-ring")) {
            char *rest = NULL;
            const size_t start = strtoull(line, &rest, 16);
            bytes += strtoull(rest + 1, NULL, 16) - start;
        }
    }
    fclose(maps);
    return bytes;
}

static void await_unmapping(size_t bytes_before)
{
    /* UCX may have grown a pool of its own. What is mapped for one peer is larger. */
    const size_t allowed = bytes_before + 2 * MIB;
    const double deadline = MPI_Wtime() + 30;
    for (int found = 0; transport_bytes() > allowed; usleep(1000)) {
        CHECK(MPI_Wtime() < deadline);
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    }
}

static void spawn_disconnect_and_connect_again(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    MPI_Comm_get_parent(&inter);
    const bool is_parent = inter == MPI_COMM_NULL;
    size_t bytes_before = 0;
    if (is_parent) {
        /* This connects the parents to each other. */
        static char data[MIB];
        MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, 1 - rank, 0, 1 - rank, 0, WORLD,
                             MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        bytes_before = transport_bytes();
        MPI_Comm_spawn(test_arguments[0], test_arguments + 1, ranks, MPI_INFO_NULL, 0, WORLD,
                       &inter, MPI_ERRCODES_IGNORE);
        MPI_Open_port(MPI_INFO_NULL, port);
    }
    talk(inter, is_parent);
    MPI_Bcast(port, sizeof port, MPI_CHAR,
              !is_parent  ? 0
              : rank == 0 ? MPI_ROOT
                          : MPI_PROC_NULL,
              inter);
    MPI_Comm_disconnect(&inter);
    if (is_parent) {
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &inter);
        MPI_Close_port(port);
    } else {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &inter);
    }
    talk(inter, is_parent);
    MPI_Comm_disconnect(&inter);
    if (is_parent) {
        await_unmapping(bytes_before);
    }
}

/* On the host, one small file is mapped over and over, so the buffers take little memory. Only the
 * last page of each is its own, and it lies beyond 4 GiB. */
static char *sparse_buffer(size_t bytes, size_t tile)
{
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    FILE *file = tmpfile();
    CHECK(data != MAP_FAILED && file != NULL && fseek(file, (long)tile, SEEK_SET) == 0 &&
          fputc(0, file) == 0 && fflush(file) == 0);
    for (size_t offset = 0; offset + tile < bytes; offset += tile) {
        CHECK(mmap(data + offset, tile, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                   fileno(file), 0) != MAP_FAILED);
    }
    fclose(file);
    return data;
}

/* The argument is the kind of memory: host, or else a device's. */
static void a_message_over_4_gib(void)
{
    const size_t tail = 4096;
    const size_t bytes = 4096 * MIB + tail;
    const memory_kind_t kind = strcmp(test_arguments[2], "host") == 0     ? MEMORY_HOST
                               : strcmp(test_arguments[2], "device") == 0 ? MEMORY_DEVICE
                                                                          : MEMORY_POOL;
    allocation_t device = kind != MEMORY_HOST ? allocation_create(kind, bytes) : (allocation_t){0};
    char *data = kind != MEMORY_HOST ? device.data : sparse_buffer(bytes, 16 * MIB);
    unsigned char *own = pattern(2 * tail, rank);
    unsigned char *expected = pattern(2 * tail, 0);
    MPI_Status status;
    MPI_Count received = 0;
    memory_copy(data + bytes - 2 * tail, own, 2 * tail, kind);
    if (rank == 0) {
        MPI_Send(data, (int)(bytes / 8), MPI_DOUBLE, 1, 0, WORLD);
    } else {
        MPI_Recv(data, (int)(bytes / 8), MPI_DOUBLE, 0, 0, WORLD, &status);
        MPI_Get_elements_x(&status, MPI_BYTE, &received);
        CHECK_EQUAL(received, bytes);
    }
    memory_copy(own, data + bytes - 2 * tail, 2 * tail, kind);
    CHECK(memcmp(own, expected, 2 * tail) == 0);
    free(expected);
    free(own);
    allocation_free(&device);
}

/* test/commands/tools.sh checks what is left behind. */
static void a_rank_is_killed(void)
{
    buffer_t own = buffer_create(MEMORY_POOL, MIB, 0);
    for (int round = 0;; round++) {
        if (round == 3 && rank == 1) {
            raise(SIGKILL);
        }
        MPI_Allreduce(MPI_IN_PLACE, own.data, MIB, MPI_BYTE, MPI_BOR, WORLD);
    }
}

static void a_rank_aborts(void)
{
    buffer_t own = buffer_create(MEMORY_DEVICE, MIB, 0);
    for (int round = 0; round < 3; round++) {
        MPI_Allreduce(MPI_IN_PLACE, own.data, MIB, MPI_BYTE, MPI_BOR, WORLD);
    }
    if (rank == 1) {
        MPI_Abort(WORLD, 7);
    }
    MPI_Barrier(WORLD);
}

TEST_MAIN(CASE(threads_communicate_at_once, THREADS), CASE(spawn_disconnect_and_connect_again, 0),
          CASE(a_message_over_4_gib, 0), CASE(a_rank_is_killed, 0), CASE(a_rank_aborts, 0))
