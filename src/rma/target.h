/* A window's target: it receives commands, grants locks, and puts atomic accesses in order. */
#ifndef CULVERT_RMA_TARGET_H
#define CULVERT_RMA_TARGET_H

#include "rma/window.h"

void culvert_target_open(culvert_window_t *window);
/* Once no origin has an operation left. It drops the lock while its last replies leave. */
void culvert_target_close(culvert_window_t *window);

#endif
