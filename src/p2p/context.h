/*
 * All that Culvert holds in one process. One lock guards it. The functions here and in p2p.h take
 * that lock themselves, and call the caller back only after they have dropped it.
 */
#ifndef CULVERT_P2P_CONTEXT_H
#define CULVERT_P2P_CONTEXT_H

#include "base/free_list.h"
#include "base/trace.h"
#include "engine/engine.h"
#include "memory/bounce.h"
#include "memory/exports.h"
#include "memory/mappings.h"
#include "memory/staging_pool.h"
#include "route/tally.h"
#include "wire/registrations.h"
#include "wire/wire.h"

typedef struct culvert_peer culvert_peer_t;

/* What each process publishes. Its wire address follows. */
typedef struct {
    uint32_t version;
    uint32_t report;
    uint64_t node;
    uint64_t eager_credit;
} culvert_peer_address_t;

/* What the process's launcher tells it, and does for it. */
typedef struct {
    uint64_t name;
    uint64_t node; /* equal for processes on one node */
    uint32_t job_size;
    uint32_t node_size; /* the job's ranks on this node */
    bool first_on_node;
    bool threaded;
    bool other_nodes; /* some of the job is on them */
    /* Another process's peer address, which the caller frees. */
    culvert_status_t (*look_up)(uint64_t name, void **peer_address, size_t *bytes);
    /* Called while waiting. It makes progress, ours included, and yields if it should. */
    void (*idle)(void);
} culvert_launcher_t;

typedef struct {
    unsigned long long control_messages; /* sent: all but EAGER and RTS */
    unsigned long long held_bytes;       /* payload of eager messages that wait for a receive */
    unsigned long long held_bytes_peak;
    unsigned long long backlog_bytes;
    unsigned long long collectives[CULVERT_ALGORITHM_COUNT];
} culvert_counters_t;

/* What this rank knows of its GPU's executor, and has asked of it. */
typedef struct {
    const culvert_gpu_t *gpu;
    uint64_t executor;
    unsigned sends_left; /* in which it is named, unless it is heard of again */
    uint64_t last_id;
    culvert_link_t parts; /* in the order of asking */
    uint64_t deadline;    /* for the first of them to be taken on */
    uint64_t pause;       /* after the last that was not */
    uint64_t paused_until;
} culvert_delegated_copies_asked_t;

/* And what it does as the executor. */
typedef struct {
    culvert_gpu_t *gpu;      /* on which it has offered to */
    culvert_link_t attended; /* progress stays for these, until `deadline` */
    culvert_link_t unattended;
    uint64_t deadline;
    unsigned for_others; /* of all those, the ones whose message is not its own */
    culvert_free_list_t spares;
} culvert_delegated_copies_running_t;

typedef struct {
    culvert_launcher_t launcher;
    pthread_mutex_t lock;
    culvert_wire_t *wire;
    culvert_link_t finished; /* requests whose callback is due */

    culvert_peer_t **job_peers;
    culvert_table_t other_peers;
    culvert_link_t peers;
    culvert_link_t
        disconnected; /* peers of other jobs on this node, until their process has ended */
    uint64_t next_release;
    bool peers_need_attention;
    size_t failed_peers;
    struct culvert_channel *last_channel;
    culvert_table_t channels_by_id;
    culvert_link_t channels;
    culvert_table_t transfers;
    uint64_t last_transfer_id;
    culvert_free_list_t spare_transfers;
    culvert_free_list_t spare_parts;
    culvert_link_t starved; /* sends that wait for room in a bounce buffer */
    culvert_link_t fetches; /* and parts that wait for room to land */
    uint64_t last_bounce_release;
    culvert_table_t notes_by_key;
    culvert_link_t notes;
    culvert_link_t responders;
    bool closing;
    unsigned device_requests;       /* that have begun, and not completed */
    unsigned large_device_requests; /* those beyond the eager limit */
    culvert_link_t timed;           /* transfers with an offer that may be taken back */
    uint64_t first_deadline;
    culvert_delegated_copies_asked_t asked;
    culvert_delegated_copies_running_t running;

    culvert_parameters_t parameters;
    culvert_log_t log;
    culvert_gpus_t gpus;
    culvert_exports_t exports;
    culvert_mappings_t mappings;
    culvert_bounces_t bounces;
    culvert_bounces_t departures; /* the two ends of rdma-bounce */
    culvert_bounces_t landings;
    culvert_topology_t topology;
    culvert_gpudirects_t gpudirects;
    culvert_staging_pool_t staging_pool;
    culvert_engine_t engine;
    culvert_counters_t counters;
    culvert_tally_t tally;
    culvert_volume_t delivered_to_self[CULVERT_PATH_COUNT];
    uint64_t warned;           /* a bit for each culvert_reason_t */
    culvert_table_t decisions; /* that have been logged */
    culvert_link_t all_decisions;
    culvert_tracer_t *tracer;
} culvert_context_t;

/* The context takes over the wire, also when this fails. */
culvert_status_t culvert_context_open(culvert_context_t *context,
                                      const culvert_parameters_t *parameters,
                                      const culvert_launcher_t *launcher, culvert_wire_t *wire);
/* After connections.h's exchange, once no peer will send any more. */
void culvert_context_close(culvert_context_t *context);
/* This process's peer address, which the caller frees. */
culvert_status_t culvert_context_peer_address(const culvert_context_t *context, void **peer_address,
                                              size_t *bytes);

/* Returns how much happened. If another thread holds the lock, that is nothing. */
unsigned culvert_context_progress(culvert_context_t *context);

/* The same for a caller that holds the lock. */
unsigned culvert_context_poll(culvert_context_t *context);
/* Makes the streams, and loads the kernels if the GPU is idle, for a CUDA context that is current
 * already. Later, the GPU may be busy or full. */
void culvert_context_prepare_gpu(culvert_context_t *context);
void culvert_context_run_callbacks(culvert_context_t *context);

static inline void culvert_context_lock(culvert_context_t *context)
{
    if (context->launcher.threaded) {
        pthread_mutex_lock(&context->lock);
    }
}

static inline void culvert_context_unlock(culvert_context_t *context)
{
    if (!culvert_list_is_empty(&context->finished)) {
        culvert_context_run_callbacks(context);
    } else if (context->launcher.threaded) {
        pthread_mutex_unlock(&context->lock);
    }
}

#endif
