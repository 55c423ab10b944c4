/* Turns a hang into a failure that says what each thread was doing, and where. */
#include "soak.h"

#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#define TICK_MICROSECONDS 50000
#define MOST_FRAMES 32

typedef struct {
    char activity[sizeof situation];
    uint64_t since; /* 0: not watched */
    pthread_t thread;
} slot_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static slot_t slots[MAIN_SLOT + 1];
static pthread_t watchdog;
static bool stopping;

void watchdog_note(int slot, const char *activity)
{
    pthread_mutex_lock(&lock);
    snprintf(slots[slot].activity, sizeof slots[slot].activity, "%s",
             activity != NULL ? activity : "");
    slots[slot].since = activity != NULL ? culvert_now() : 0;
    slots[slot].thread = pthread_self();
    pthread_mutex_unlock(&lock);
}

static void print_stack(int signal)
{
    (void)signal;
    void *frames[MOST_FRAMES];
    backtrace_symbols_fd(frames, backtrace(frames, MOST_FRAMES), STDERR_FILENO);
}

static bool has_hung(void)
{
    bool hung = false;
    for (const slot_t *slot = slots; slot <= &slots[MAIN_SLOT]; slot++) {
        hung |= slot->since != 0 && culvert_now() - slot->since > options.patience * CULVERT_SECOND;
    }
    return hung;
}

__attribute__((noreturn)) static void give_up(void)
{
    const struct sigaction action = {.sa_handler = print_stack, .sa_flags = SA_RESTART};
    const bool has_handler = sigaction(SIGUSR2, &action, NULL) == 0;
    for (const slot_t *slot = slots; slot <= &slots[MAIN_SLOT]; slot++) {
        if (slot->since != 0) {
            fprintf(stderr, "soak: rank %d hangs, for %.0f s now: %s\n", rank,
                    (double)(culvert_now() - slot->since) / CULVERT_SECOND, slot->activity);
            if (has_handler && pthread_kill(slot->thread, SIGUSR2) == 0) {
                usleep(TICK_MICROSECONDS);
            }
        }
    }
    /* The other ranks got stuck a little later, and mpirun would end them before they speak. */
    sleep(1 + options.patience / 4);
    _exit(EXIT_FAILURE);
}

static void *watch(void *unused)
{
    pthread_mutex_lock(&lock);
    while (!stopping) {
        if (has_hung()) {
            give_up();
        }
        pthread_mutex_unlock(&lock);
        usleep(TICK_MICROSECONDS);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

void watchdog_start(void)
{
    /* The first call loads a library, which a signal handler must not do. */
    backtrace(&(void *){NULL}, 1);
    watchdog_note(MAIN_SLOT, "starting");
    CHECK_EQUAL(pthread_create(&watchdog, NULL, watch, NULL), 0);
}

void watchdog_stop(void)
{
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_mutex_unlock(&lock);
    CHECK_EQUAL(pthread_join(watchdog, NULL), 0);
}
