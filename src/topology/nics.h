/* The node's RDMA ports, as the kernel lists them, and what is wrong with each. RoCE and InfiniBand
 * are used alike. */
#ifndef CULVERT_TOPOLOGY_NICS_H
#define CULVERT_TOPOLOGY_NICS_H

#include "base/status.h"

#include <stdbool.h>

#define CULVERT_MAX_NICS 64
#define CULVERT_NIC_FOLDER "/sys/class/infiniband"

typedef struct {
    char device[64];
    char name[72]; /* with the port, as UCX names it */
    char link_layer[16];
    char state[32];
    double gigabits;                   /* a second; 0 if the kernel does not tell */
    char problem[CULVERT_CAUSE_BYTES]; /* with its cure; empty if the port is usable */
} culvert_nic_t;

typedef struct {
    int count;
    culvert_nic_t nics[CULVERT_MAX_NICS];
} culvert_nics_t;

typedef struct {
    int index;
    char address[48];
    char type[32]; /* such as "RoCE v2"; empty if the kernel does not tell */
} culvert_gid_t;

/* In the order of their names. `allowed` is the value of UCX_NET_DEVICES, or NULL. */
void culvert_nics_find(culvert_nics_t *nics, const char *folder, const char *allowed);
/* The name of the first port with no problem, or NULL. */
const char *culvert_nics_first_usable(const culvert_nics_t *nics);

/* The port's next GID that is in use, from the index `first` on. */
bool culvert_nic_find_gid(const culvert_nic_t *nic, const char *folder, int first,
                          culvert_gid_t *gid);

/* Whether a list in UCX's syntax, such as "a,b", "^a" or "all", allows any of the names. NULL
 * allows all. `names` has commas between them. */
bool culvert_list_allows(const char *list, const char *names);

#endif
