/* What a process can learn of another on its node, and do to it. That one may be in other
 * namespaces. */
#ifndef CULVERT_WIRE_PROCESS_H
#define CULVERT_WIRE_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It crosses the wire. */
typedef struct {
    uint64_t id;
    uint64_t pid_namespace;
    uint64_t user_namespace;
    uint64_t readable; /* an address in the process */
} culvert_process_t;

culvert_process_t culvert_process_self(void);
/* Whether cross-memory attach works between the two, in both directions. */
bool culvert_process_can_attach(const culvert_process_t *own, const culvert_process_t *other);
/* For a process that can be attached. False if not all was written. */
bool culvert_process_write(const culvert_process_t *other, uint64_t address, const void *data,
                           size_t bytes);
/* False if that cannot be told. */
bool culvert_process_has_ended(const culvert_process_t *own, const culvert_process_t *other);

#endif
