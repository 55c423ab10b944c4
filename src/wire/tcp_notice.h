/* Tells the user of a job across nodes why it runs over TCP. */
#ifndef CULVERT_WIRE_TCP_NOTICE_H
#define CULVERT_WIRE_TCP_NOTICE_H

#include "base/log.h"

#include <ucp/api/ucp.h>

/* It logs nothing if the context drives an RDMA port. Nor does it if the node has no faster NIC,
 * and the user has chosen transports or devices. */
void culvert_tcp_notice(ucp_context_h context, const culvert_log_t *log);

#endif
