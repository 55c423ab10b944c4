#include "wire/tcp_notice.h"

#include "wire/ucx_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLINGSHOT_NIC "/sys/class/cxi/cxi0"

/* UCP has no call that lists a context's devices, but it prints each as TRANSPORT/DEVICE. */
static bool drives_any(ucp_context_h context, const culvert_nics_t *nics)
{
    char *printed = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&printed, &bytes);
    if (stream == NULL) {
        return true;
    }
    ucp_context_print_info(context, stream);
    bool drives = fclose(stream) != 0;
    for (int i = 0; !drives && i < nics->count; i++) {
        drives = strstr(printed, nics->nics[i].name) != NULL;
    }
    free(printed);
    return drives;
}

static void notice_unused_port(const char *port, const culvert_ucx_limits_t *limits,
                               const culvert_log_t *log)
{
    culvert_nics_t allowed;
    culvert_nics_find(&allowed, CULVERT_NIC_FOLDER, limits->devices);
    const bool by_devices = culvert_nics_first_usable(&allowed) == NULL;
    if (by_devices || culvert_ucx_rdma_transports().list[0] == '\0') {
        culvert_log(log, CULVERT_LOG_ALWAYS,
                    "%s=%s leaves out the RDMA port %s. Using TCP between nodes. Unset it to use "
                    "that port.",
                    by_devices ? "UCX_NET_DEVICES" : "UCX_TLS",
                    by_devices ? limits->devices : limits->transports, port);
    } else {
        culvert_log(log, CULVERT_LOG_ALWAYS,
                    "UCX %s has no transport for the RDMA port %s. Using TCP between nodes. "
                    "ucx_info -d must list rc or dc for it, or srd for Amazon's EFA.",
                    ucp_get_version_string(), culvert_nics_first_usable(&allowed));
    }
}

void culvert_tcp_notice(ucp_context_h context, const culvert_log_t *log)
{
    culvert_nics_t nics;
    culvert_nics_find(&nics, CULVERT_NIC_FOLDER, NULL);
    if (drives_any(context, &nics)) {
        return;
    }
    const culvert_ucx_limits_t limits = culvert_ucx_limits();
    if (access(SLINGSHOT_NIC, F_OK) == 0) {
        culvert_log(log, CULVERT_LOG_ALWAYS,
                    "UCX has no transport for this node's Slingshot NIC. Using TCP between nodes. "
                    "Open MPI's own --mca pml cm reaches Slingshot through libfabric.");
    } else if (culvert_nics_first_usable(&nics) != NULL) {
        notice_unused_port(culvert_nics_first_usable(&nics), &limits, log);
    } else if (nics.count == 0 && !culvert_ucx_is_limited(limits.transports) &&
               !culvert_ucx_is_limited(limits.devices)) {
        culvert_log(log, CULVERT_LOG_ALWAYS,
                    "the node has no RDMA device that UCX drives. Using TCP between nodes. If that "
                    "is meant, name the interface in UCX_NET_DEVICES.");
    }
}
