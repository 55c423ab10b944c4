/* culvert-info --check: every rank sends to every rank, from and to each kind of memory. */
#ifndef CULVERT_INFO_CHECK_H
#define CULVERT_INFO_CHECK_H

#include "base/path.h"
#include "tools/common/allocation.h"
#include "tools/info/finding.h"

#include <stdio.h>

/* Several pieces of a pipeline, and several chunks of virtual memory, by default. */
#define CHECK_BYTES ((size_t)3 << 20)

typedef struct {
    bool sent; /* both ranks have the kind of memory */
    bool correct;
    uint8_t path; /* CULVERT_PATH_COUNT if the counters name no single one */
} delivery_t;

typedef struct {
    char node[MPI_MAX_PROCESSOR_NAME];
    char gpu[24];                                       /* its bus id, or empty */
    char lacks[MEMORY_KIND_COUNT][CULVERT_CAUSE_BYTES]; /* why; empty if it has the kind */
} member_t;

#define LINK_BYTES ((size_t)32 << 20)

/* From one rank's GPU to another's, in memory from cudaMalloc. */
typedef struct {
    double bytes_per_second; /* 0: it was not measured */
    uint8_t path;
} link_t;

/* Only rank 0 has the arrays. */
typedef struct {
    int ranks;
    member_t *members;
    delivery_t *deliveries; /* by receiver, kind and sender */
    link_t *links;          /* by receiver and sender */
    int sent;
    int wrong;
} check_t;

static inline const delivery_t *check_delivery(const check_t *check, memory_kind_t kind, int sender,
                                               int receiver)
{
    return &check
                ->deliveries[((size_t)receiver * MEMORY_KIND_COUNT + kind) * check->ranks + sender];
}

/* From MPI_Init to MPI_Finalize. Returns the exit status. */
int check_run(bool json, FILE *stream);

void check_print_text(const check_t *check, FILE *stream);
void check_print_json(const check_t *check, FILE *stream);

#endif
