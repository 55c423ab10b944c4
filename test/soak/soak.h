/*
 * The soak: random operations, all verified, for as long as it is asked. docs/soak.md is its
 * manual.
 *
 * A run is a series of rounds. In each, every thread's worker makes memory and communicators, takes
 * its steps, and frees them all. So between rounds, whatever is left is MPI's own.
 *
 * The same worker of every rank draws the same plan, and no draw depends on timing. MPI's errors
 * are fatal, as they are by default.
 */
#ifndef CULVERT_SOAK_H
#define CULVERT_SOAK_H

#include "../mpi/calls.h"

#include <pthread.h>

#define MOST_THREADS 8
#define ARENAS 6
#define MOST_FRESH 512
#define CIRCLE_KINDS 6
#define WHOLE_CIRCLES 2 /* in the first of them, every rank reaches every other */

/* A fault of the soak's own making, to show that its checks can fail. */
typedef enum {
    PLANT_NOTHING,
    PLANT_BYTE,
    PLANT_LEAKS,
    PLANT_HANG
} plant_t;

typedef struct {
    uint64_t seed;
    uint64_t seconds;
    uint64_t rounds; /* 0: as many as fit in the seconds */
    uint64_t first_round;
    uint64_t threads;
    uint64_t largest;
    uint64_t patience;
    uint64_t spare; /* the device memory that is left free; 0: it is not filled */
    bool faults;
    plant_t plant;
} options_t;

extern options_t options;

/* A communicator, and each world rank's place in it as a peer, or MPI_UNDEFINED. */
typedef struct {
    MPI_Comm comm;
    const char *name;
    int peers[MOST_RANKS];
    int roots;
} circle_t;

/* Memory that is used again and again, and memory that lasts for one step. */
typedef struct {
    shared_allocation_t arenas[ARENAS];
    size_t used[ARENAS];
    allocation_t fresh[MOST_FRESH];
    size_t fresh_count;
} shelf_t;

typedef struct {
    int index;
    MPI_Comm home; /* a duplicate of the world, for this thread alone */
    uint64_t round;
    int step;
    uint64_t plan; /* the random numbers that all ranks draw alike */
    uint64_t whim; /* and this rank's own */
    int next_tag;
    shelf_t shelf;
    circle_t circles[CIRCLE_KINDS];
    uint64_t digest; /* of all that it has announced */
    uint64_t operations;
    uint64_t bytes;
} worker_t;

void options_parse(int count, char **arguments);

void worker_prepare(worker_t *worker, uint64_t round);
void worker_run(worker_t *worker);
void worker_clear(worker_t *worker);
/* Says what is about to be done, to the watchdog and for the message of a failed check. */
__attribute__((format(printf, 2, 3))) void remark(worker_t *worker, const char *format, ...);
void add_remark_to_digest(worker_t *worker);
/* For what does not depend on timing. */
#define ANNOUNCE(worker, ...) (remark(worker, __VA_ARGS__), add_remark_to_digest(worker))
/* Now and then, holds this rank back. */
void dawdle(worker_t *worker);
/* From 1 to `largest`, with every power of two as likely, and often one or just beside one. */
size_t random_size(uint64_t *state, size_t largest);

/* Every rank calls it first. It finds out whether memory can be opened from the next rank. */
void shelf_survey(void);
/* These three are collective over the worker's home. */
void shelf_stock(worker_t *worker);
void shelf_replace_arena(worker_t *worker);
void shelf_clear(worker_t *worker);
/* A buffer of any kind of memory, which lasts until shelf_end_step. */
buffer_t shelf_take(worker_t *worker, size_t bytes, size_t alignment);
void shelf_end_step(worker_t *worker);

void circles_create(worker_t *worker);
void circles_replace_one(worker_t *worker);
void circles_free(worker_t *worker);
const circle_t *random_circle(worker_t *worker);

void step_exchange(worker_t *worker);
void step_window(worker_t *worker);
void step_shift(worker_t *worker);
void step_funnel(worker_t *worker);
void step_cancel(worker_t *worker);
void step_collectives(worker_t *worker);

/* Makes some driver calls of this process fail soon, in place of those chosen before. */
void faults_choose(worker_t *worker);
/* Between these, none fails: the soak's own allocations need the same calls. */
void faults_pause(void);
void faults_resume(void);
/* Ends them, and returns how many calls have failed in all. */
uint64_t faults_end(void);

/* Every rank calls the first. */
void ballast_load(size_t spare);
void ballast_drop(void);
size_t free_device_memory(void);

/* Every rank calls these, between rounds. The second says whether nothing has grown since. */
void footprint_mark(void);
bool footprint_check(void);

/* The slot after the workers' is that of the main thread between rounds. */
#define MAIN_SLOT MOST_THREADS
void watchdog_start(void);
void watchdog_stop(void);
/* The calling thread is doing this. NULL: it is not to be watched. */
void watchdog_note(int slot, const char *activity);

#endif
