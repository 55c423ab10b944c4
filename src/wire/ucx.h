/* The wire, on UCP active messages. UCX sees host memory only. */
#ifndef CULVERT_WIRE_UCX_H
#define CULVERT_WIRE_UCX_H

#include "wire/wire.h"

culvert_status_t culvert_ucx_create(bool threaded, size_t job_size, culvert_wire_t **wire);

#endif
