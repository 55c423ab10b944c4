/*
 * GPUDirect RDMA on each GPU that sends to or receives from another node: which NICs it uses, and
 * by which kind of registration. Prerequisites are checked so that a missing one can be named, but
 * only a trial registration says yes. The caller holds the lock.
 */
#ifndef CULVERT_WIRE_GPUDIRECT_H
#define CULVERT_WIRE_GPUDIRECT_H

#include "base/log.h"
#include "base/parameters.h"
#include "base/table.h"
#include "memory/buffer.h"
#include "topology/topology.h"
#include "wire/rdma_domain.h"

#define CULVERT_CANNOT_OPEN "UCX cannot open %s. Install rdma-core, and a UCX built with verbs"

typedef struct {
    culvert_link_t link;
    struct culvert_gpudirects *owner;
    const culvert_gpu_t *gpu;
    CUdeviceptr trial_memory;
    culvert_reason_t refusal; /* why it has no RDMA domain */
    culvert_rdma_domain_t *rdma_domain;
    culvert_path_t method; /* the path rdma-dmabuf or rdma-peermem */
    char ports[256];
    char causes[2][CULVERT_CAUSE_BYTES]; /* why not dma-buf or peer memory, with the cure */
    bool needs_flush;
    /* For registrations.h. */
    culvert_table_t by_buffer_id;
    culvert_link_t idle; /* least recently used first */
    uint64_t entries;
    uint64_t bytes;
    uint64_t next_sweep;
    size_t swept;
} culvert_gpudirect_t;

typedef struct culvert_gpudirects {
    const culvert_parameters_t *parameters;
    const culvert_log_t *log;
    culvert_topology_t *topology;
    size_t job_size;
    culvert_link_t all;
    unsigned long long registered; /* how many registrations have been made */
    unsigned long long registered_now;
} culvert_gpudirects_t;

void culvert_gpudirects_close(culvert_gpudirects_t *all);
unsigned culvert_gpudirects_progress(culvert_gpudirects_t *all);
void culvert_gpudirects_abandon(culvert_gpudirects_t *all, uint64_t peer);

/* The first call for a GPU makes its trials. NULL without memory. */
culvert_gpudirect_t *culvert_gpudirect_find(culvert_gpudirects_t *all, const culvert_gpu_t *gpu);

/* The same trial of one method, on one NIC and with memory from cuMemAlloc, whatever the parameters
 * allow. It fails with CULVERT_ERROR_UNSUPPORTED if a prerequisite is missing, and nothing was
 * tried. The GPU's context is current. */
culvert_status_t culvert_gpudirect_try(const culvert_buffer_t *memory, const culvert_nics_t *nics,
                                       int nic, culvert_path_t method);

/* Makes what a NIC has written visible to the kernels and copies of every GPU. */
culvert_status_t culvert_gpudirect_flush(const culvert_gpudirect_t *gpudirect);

/* One line: how it registers, or why it does not. */
void culvert_gpudirect_explain(const culvert_gpudirect_t *gpudirect, char *text, size_t capacity);

#endif
