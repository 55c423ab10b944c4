/*
 * Where GPUs, NICs and memory are on the node, from hwloc. It is loaded on first use, which takes
 * tens of milliseconds. A GPU is named by its PCI bus id. What hwloc cannot find is taken to be
 * near. The caller holds the lock.
 */
#ifndef CULVERT_TOPOLOGY_TOPOLOGY_H
#define CULVERT_TOPOLOGY_TOPOLOGY_H

#include "topology/nics.h"

#include <stddef.h>
#include <stdint.h>

/* What the PCIe route between two devices passes through. These are the words of
 * pml_culvert_rdma_distance, in order. */
typedef enum {
    CULVERT_DISTANCE_SWITCH,
    CULVERT_DISTANCE_BRIDGE, /* one host bridge */
    CULVERT_DISTANCE_SOCKET, /* two host bridges of one processor */
    CULVERT_DISTANCE_ANY     /* the link between two processors */
} culvert_distance_t;

/* Start from all zeros. */
typedef struct {
    const char *xml; /* a file to load in place of this machine's own */
    bool tried;
    struct hwloc_topology *hwloc;
} culvert_topology_t;

typedef struct {
    uint64_t nics; /* a bit for each; none if no port is usable */
    culvert_distance_t distance;
} culvert_nic_choice_t;

void culvert_topology_close(culvert_topology_t *topology);

/* False if hwloc cannot place one of the two. */
bool culvert_topology_distance(culvert_topology_t *topology, const char *gpu,
                               const culvert_nic_t *nic, culvert_distance_t *distance);

/* Up to `most` of the best usable NICs. InfiniBand comes before Ethernet, so that all nodes choose
 * one fabric. Then come those within `farthest`, the fastest, and the nearest. GPUs that are near
 * the same ones start with different ones. */
culvert_nic_choice_t culvert_topology_choose(culvert_topology_t *topology, const char *gpu,
                                             const culvert_nics_t *nics, int most,
                                             culvert_distance_t farthest);

/* The GPU's NUMA node, or -1 if the machine has only one. */
int culvert_topology_numa_node(culvert_topology_t *topology, const char *gpu);
/* Asks the kernel to put untouched pages on the GPU's NUMA node. A refusal is harmless. */
void culvert_topology_place(culvert_topology_t *topology, const char *gpu, void *memory,
                            size_t bytes);

#endif
