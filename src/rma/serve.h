/* Does an access at its target: first the fetch, and then the update. Private to rma. */
#ifndef CULVERT_RMA_SERVE_H
#define CULVERT_RMA_SERVE_H

#include "rma/service.h"

/* The whole command has arrived, and an atomic one has its turn. This finishes the service, now or
 * later. */
void culvert_serve(culvert_service_t *service);

#endif
