/* A knob is a parameter that culvert-tune turns, with the works that feel it. */
#ifndef CULVERT_TUNE_KNOBS_H
#define CULVERT_TUNE_KNOBS_H

#include "tools/bench/bench.h"

#define MOST_PROBES 6
#define MOST_SIZES 4
#define MOST_ROWS (MOST_PROBES * MOST_SIZES)

/* In the order of tuning: those that are quick to measure leave their time to the others. */
typedef enum {
    KNOB_ONE_EXECUTOR,
    KNOB_COPY_ENGINE_UPLOADS,
    KNOB_EAGER_LIMIT,
    KNOB_STAGING_LIMIT,
    KNOB_FIRST_USE_LIMIT,
    KNOB_TREE_LIMIT,
    KNOB_PIPELINE_SIZE,
    KNOB_PIPELINE_DEPTH,
    KNOB_SEGMENT_SIZE,
    KNOB_PEER_KERNEL_LIMIT,
    KNOB_NCCL,
    KNOB_COUNT
} knob_id_t;

/* Who takes part in a work. Those before PARTY_ALL are rank 0 and one other. */
typedef enum {
    PARTY_SAME_GPU,
    PARTY_SAME_NODE,
    PARTY_OTHER_NODE,
    PARTY_STAGED,    /* a rank to which large device messages are staged */
    PARTY_OTHER_GPU, /* a rank on another GPU of the node */
    PARTY_ALL,
    PARTY_TEAMS, /* all, if they are more than one team */
    PARTY_NCCL,  /* all, if each has NCCL and a GPU of its own */
    PARTY_COUNT
} party_t;

typedef struct {
    int partners[PARTY_ALL]; /* 0: there is none */
    int teams;
    bool nccl;
    bool host; /* whether host buffers count */
} job_shape_t;

/* One of culvert-bench's works. */
typedef struct {
    const char *work;
    party_t party;
    memory_kind_t memory;
    culvert_form_t form;
    unsigned scale; /* of a limit, for this work; 0 means 1 */
} probe_t;

typedef struct {
    uint64_t lowest;
    uint64_t highest;
} range_t;

typedef struct {
    const char *framework;
    const char *name;
    const char *needs; /* what a job lacks if no probe can run */
    range_t values;    /* to try: these two, and the powers of two between */
    range_t sizes; /* that feel it. A limit has none: it is felt between its old and new value */
    probe_t probes[MOST_PROBES];
} knob_t;

typedef struct {
    uint64_t values[KNOB_COUNT];
} settings_t;

typedef struct {
    const probe_t *probe;
    uint64_t bytes;
} task_t;

extern const knob_t knobs[KNOB_COUNT];

bool knob_matters(knob_id_t knob, const job_shape_t *shape);
/* The next value to try. False if there is none that way. */
bool knob_step(knob_id_t knob, uint64_t value, bool upwards, uint64_t *next);
/* What has to be timed to tell two values apart. Returns how many, up to MOST_ROWS. */
int knob_tasks(knob_id_t knob, uint64_t one, uint64_t other, const job_shape_t *shape,
               task_t *tasks);

#endif
