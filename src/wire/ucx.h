/* The wire, on UCP active messages. UCX sees host memory only. */
#ifndef CULVERT_WIRE_UCX_H
#define CULVERT_WIRE_UCX_H

#include "base/log.h"
#include "wire/wire.h"

/* With a `log`, it tells the user of an RDMA port that cannot be used. */
culvert_status_t culvert_ucx_create(size_t job_size, size_t node_size, const culvert_log_t *log,
                                    culvert_wire_t **wire);

#endif
