/* Host programs that stock Open MPI runs. test/commands/sites.sh gives them a site's settings. */
#include "harness.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>

static void host_calls_work(void)
{
    const int next = (rank + 1) % ranks;
    const int previous = (rank + ranks - 1) % ranks;
    for (size_t bytes = 8; bytes <= 2 * MIB; bytes *= 8) {
        SITUATION("%zu bytes", bytes);
        buffer_t send = local_buffer(MEMORY_HOST, bytes);
        buffer_t receive = local_buffer(MEMORY_HOST, bytes);
        buffer_fill(&send, bytes, rank);
        buffer_write(&receive, NULL, 0);
        MPI_Sendrecv(send.data, (int)bytes, MPI_BYTE, next, 0, receive.data, (int)bytes, MPI_BYTE,
                     previous, 0, WORLD, MPI_STATUS_IGNORE);
        buffer_check(&receive, bytes, previous);
        /* Only some of these calls ask the other ranks about device buffers. */
        for (int round = 0; round < (bytes == 8 ? 8 : 1); round++) {
            int sum = 1;
            MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
            CHECK_EQUAL(sum, ranks);
            MPI_Bcast(send.data, (int)bytes, MPI_BYTE, 0, WORLD);
            buffer_check(&send, bytes, 0);
        }
        buffer_free(&receive);
        buffer_free(&send);
    }
}

static const int own_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGHUP, SIGUSR1};
static char own_stack[65536];

static void own_handler(int number)
{
    signal(number, SIG_DFL);
}

__attribute__((constructor)) static void set_handlers(void)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(own_signals); i++) {
        signal(own_signals[i], own_handler);
    }
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
}

static void signal_handlers_stay_the_programs(void)
{
    host_calls_work();
    for (size_t i = 0; i < CULVERT_COUNT_OF(own_signals); i++) {
        struct sigaction action;
        SITUATION("%s", strsignal(own_signals[i]));
        CHECK(sigaction(own_signals[i], NULL, &action) == 0 && action.sa_handler == own_handler);
    }
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == own_stack);
}

static void *symbol(const char *name)
{
    void *found = dlsym(RTLD_DEFAULT, name);
    SITUATION("%s", name);
    CHECK(found != NULL);
    return found;
}

static void note_unmap(ucm_event_type_t type, ucm_event_t *event, void *watched)
{
    (void)type;
    if (*(void **)watched == event->vm_unmapped.address) {
        *(void **)watched = NULL;
    }
}

/* It listens as UCX's registration cache does, and then starts the patcher as hcoll would. */
static void ucx_sees_munmap_after_open_mpis_patcher_starts(void)
{
    static void *volatile watched;
    __typeof__(ucm_set_event_handler) *listen = symbol("ucm_set_event_handler");
    int (*open_framework)(void *, int) = symbol("mca_base_framework_open");
    int (*close_framework)(void *) = symbol("mca_base_framework_close");
    void *patcher = symbol("opal_memory_base_framework");
    if (getenv("UCX_MEM_EVENTS") != NULL) {
        skip("UCX's memory events are switched off");
    }
    CHECK_EQUAL(listen(UCM_EVENT_VM_UNMAPPED, 0, note_unmap, (void *)&watched), UCS_OK);
    CHECK_EQUAL(open_framework(patcher, 0), 0);
    watched = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(munmap(watched, MIB) == 0 && watched == NULL);
    close_framework(patcher);
}

TEST_MAIN(CASE(host_calls_work, NO_GPU), CASE(signal_handlers_stay_the_programs, NO_GPU),
          CASE(ucx_sees_munmap_after_open_mpis_patcher_starts, NO_GPU))
