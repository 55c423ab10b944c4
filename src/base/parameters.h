/*
 * Every parameter, declared once. MCA registration and the manual's table come from this list.
 * The values do not change after MPI_Init, so any thread may read them.
 */
#ifndef CULVERT_BASE_PARAMETERS_H
#define CULVERT_BASE_PARAMETERS_H

#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* X(framework, name, unit, default, minimum, maximum, help). A CHOICE has its words as its minimum.
 */
#define CULVERT_PARAMETERS(X)                                                                      \
    X(pml, paths, PATHS, "all", "", "",                                                            \
      "The paths that device data may take: a list to allow, such as ipc,eager, or after ^ a "     \
      "list to exclude, such as ^ipc. The last resort is always staged")                           \
    X(pml, report, REPORT, "0", "", "",                                                            \
      "At MPI_Finalize, print the job's operations and bytes per path, with the reason for each "  \
      "fallback. With peers, also for each pair of ranks")                                         \
    X(pml, report_file, TEXT, "", "", "",                                                          \
      "Write the report to this file, on rank 0's node, and not to standard error")                \
    X(pml, verbose, NUMBER, "0", "0", "100",                                                       \
      "From 1, print the driver's own error whenever a fast path fails. From 2, also each new "    \
      "routing decision, once")                                                                    \
    X(pml, warn_size, BYTES, "1m", "0", "1024t",                                                   \
      "Warn when a transfer of this size or more falls to a slower path, once for each cause. "    \
      "With 0, never")                                                                             \
    X(pml, eager_limit, BYTES, "8k", "0", "1m",                                                    \
      "The largest message that travels with its header")                                          \
    X(pml, eager_uses, NUMBER, "16", "0", "1000000000000",                                         \
      "After so many small sends from one device allocation, it is mapped and they take ipc too, " \
      "where that needs no context switch")                                                        \
    X(pml, ring_eager_limit, BYTES, "32k", "0", "32k",                                             \
      "Contiguous host messages up to this size are eager too, whenever a ring has room for them") \
    X(pml, eager_credit, BYTES, "1m", "0", "1g",                                                   \
      "The most unmatched eager data that a rank holds for each sender. A message counts as its "  \
      "size plus 64")                                                                              \
    X(pml, send_backlog, BYTES, "64m", "0", "1t",                                                  \
      "The most data of small sends that a rank keeps for receivers that have no credit left. "    \
      "Beyond it, a send waits for its receive")                                                   \
    X(pml, pipeline_size, BYTES, "1m", "4k", "1g",                                                 \
      "The size of the fragments in which a message is staged or packed")                          \
    X(pml, pipeline_depth, NUMBER, "4", "1", "64",                                                 \
      "The fragments of one message in flight at once")                                            \
    X(pml, pinned_limit, BYTES, "60m", "0", "1t",                                                  \
      "The most pinned host memory for staging, per rank. It is allocated as needed")              \
    X(pml, bounce_size, BYTES, "64m", "4k", "1t",                                                  \
      "The device memory for ipc-bounce, rdma-bounce and scratch together, per rank and GPU. It "  \
      "is allocated on first use")                                                                 \
    X(pml, mapping_cache_entries, NUMBER, "4096", "0", "1000000",                                  \
      "The most allocations of other ranks that stay mapped, and of its own that stay "            \
      "registered. With 0, each is closed after use")                                              \
    X(pml, mapping_cache_size, BYTES, "1024t", "0", "1024t",                                       \
      "The most bytes of either. A live allocation takes no more memory for being mapped")         \
    X(pml, first_use_limit, BYTES, "512k", "0", "1g",                                              \
      "Up to this size, a buffer's first blocking send is copied and not mapped. For cuMemCreate " \
      "and pool memory, which is slower to map, the limit is 16 times this")                       \
    X(pml, owner_search, NUMBER, "4", "0", "1000000000000",                                        \
      "At this use of a buffer opened with cudaIpcOpenMemHandle, start to look for the rank that " \
      "owns it, so that it can take ipc. With 0, never")                                           \
    X(pml, peer_kernel_limit, BYTES, "4m", "0", "1t",                                              \
      "Up to this size, a kernel copies a contiguous message between two GPUs. Larger ones take "  \
      "the copy engines, which leave the SMs to the program. The default is unmeasured")           \
    X(pml, one_executor, SWITCH, "1", "", "",                                                      \
      "Of the ranks on one GPU, let the same one do the copies whenever it is in MPI, which "      \
      "avoids context switches")                                                                   \
    X(pml, executor_patience, NUMBER, "100", "0", "100000000",                                     \
      "How many microseconds a receiver waits for that rank to take a copy on, before it does "    \
      "the copy itself")                                                                           \
    X(pml, copy_engine_uploads, SWITCH, "1", "", "",                                               \
      "Without MPS, shape small uploads so that the GPU's copy engine does them, which avoids a "  \
      "context switch")                                                                            \
    X(pml, sync_memops, SWITCH, "1", "", "",                                                       \
      "Make a blocking cudaMemcpy or cudaMemset end before MPI touches its buffer. With 0, those " \
      "calls stay asynchronous, and the program must synchronise before it calls MPI")             \
    X(pml, progress_thread, SWITCH, "1", "", "",                                                   \
      "Let a thread advance non-blocking calls, and give back freed memory, while the rank is "    \
      "outside MPI")                                                                               \
    X(pml, spin_timeout, SECONDS, "600", "0", "1000000",                                           \
      "How long the kernel of an enqueued collective waits for another rank before the call "      \
      "fails. With 0, no kernel waits, and such calls are slower")                                 \
    X(pml, rings, NUMBER, "32", "0", "1024",                                                       \
      "How many ranks of its node may send to a rank through rings of 512 KiB in shared memory. "  \
      "The others, and all with 0, use UCX")                                                       \
    X(pml, rdma_distance, CHOICE, "socket", "switch, bridge, socket, any", "",                     \
      "The longest PCIe route from a GPU to its NIC for which GPUDirect is used: within a "        \
      "switch, a host bridge or a processor, or any. Beyond it, data is staged")                   \
    X(pml, rdma_rails, NUMBER, "2", "1", "8",                                                      \
      "The most NICs that a GPU uses, of those that are equally near")                             \
    X(pml, close_timeout, SECONDS, "10", "0", "86400",                                             \
      "How long MPI_Finalize waits for the last messages of a silent peer")                        \
    X(coll, priority, NUMBER, "95", "1", "100",                                                    \
      "Accepted, and without effect. The collective component is always above the others, which "  \
      "serve its calls on host buffers in the order of their own priorities")                      \
    X(coll, algorithm, CHOICE, "auto", "auto, tree, ring", "",                                     \
      "How teams work together: along trees, or in pipelines that send the least. With auto, "     \
      "the size decides")                                                                          \
    X(coll, tree_limit, BYTES, "32k", "0", "1t",                                                   \
      "The largest size for which auto chooses a tree: in an allreduce, and otherwise for every "  \
      "8 "                                                                                         \
      "teams")                                                                                     \
    X(coll, segment_size, BYTES, "4m", "256", "1g",                                                \
      "The most data that a rank sends in one message of a pipeline")                              \
    X(coll, staging_limit, BYTES, "32k", "0", "1t",                                                \
      "Up to this size of block, the ranks seldom ask each other who has device buffers, which "   \
      "spares host programs that time. Until they know, device data passes through the host")      \
    X(coll, memory_alloc_kinds, ALLOC_KINDS, "system,mpi,cuda", "", "",                            \
      "The kinds of memory that this rank gives to collectives, as in MPI 4.1's "                  \
      "mpi_assert_memory_alloc_kinds. If no rank lists device memory, they never ask each other "  \
      "about it")                                                                                  \
    X(coll, small_page_limit, BYTES, "12g", "0", "1024t",                                          \
      "If an alltoall's buffers add up to more than this, and their cudaMalloc sizes are not "     \
      "multiples of 64k, each rank copies what it receives")                                       \
    X(coll, nccl, SWITCH, "0", "", "",                                                             \
      "Give large blocking and enqueued collectives to NCCL, where each rank has a GPU of its "    \
      "own")                                                                                       \
    X(coll, nccl_limit, BYTES, "1m", "1k", "1t",                                                   \
      "The least that a rank's larger buffer must hold for that")                                  \
    X(coll, team_size, NUMBER, "64", "1", "64",                                                    \
      "The most ranks of a node that form a team. Further ranks form others, as on another node")

typedef enum {
    CULVERT_UNIT_BYTES,
    CULVERT_UNIT_NUMBER,
    CULVERT_UNIT_SECONDS,
    CULVERT_UNIT_SWITCH,
    CULVERT_UNIT_CHOICE,      /* the index of a word */
    CULVERT_UNIT_PATHS,       /* a bit for each culvert_path_t */
    CULVERT_UNIT_REPORT,      /* the bits below */
    CULVERT_UNIT_ALLOC_KINDS, /* the bits below those */
    CULVERT_UNIT_TEXT /* the address of the text, which the caller keeps; 0 if it is empty */
} culvert_unit_t;

enum {
    CULVERT_REPORT_WANTED = 1,
    CULVERT_REPORT_JSON = 2,
    CULVERT_REPORT_PEERS = 4
};

enum {
    CULVERT_ALLOC_HOST = 1,
    CULVERT_ALLOC_DEVICE = 2
};

/* The words of coll_culvert_algorithm. */
enum {
    CULVERT_SHAPE_AUTO,
    CULVERT_SHAPE_TREE,
    CULVERT_SHAPE_RING
};

typedef struct {
#define CULVERT_PARAMETER_FIELD(framework, name, ...) uint64_t name;
    CULVERT_PARAMETERS(CULVERT_PARAMETER_FIELD)
} culvert_parameters_t;

#define CULVERT_PARAMETER_COUNT (sizeof(culvert_parameters_t) / sizeof(uint64_t))

typedef struct {
    const char *framework;
    const char *name;
    culvert_unit_t unit;
    const char *default_value;
    const char *minimum;
    const char *maximum;
    const char *help;
    size_t offset;
} culvert_parameter_t;

extern const culvert_parameter_t culvert_parameter_table[CULVERT_PARAMETER_COUNT];

void culvert_parameters_init(culvert_parameters_t *values);
/* On failure the value is unchanged, and the cause names the parameter and what it accepts. */
culvert_status_t culvert_parameters_set(culvert_parameters_t *values,
                                        const culvert_parameter_t *parameter, const char *text);
/* The parameter with the name most like this one, which is whole, as in "pml_culvert_paths".
 * `exact` says whether the two are the same. */
const culvert_parameter_t *culvert_parameter_nearest(const char *name, size_t length, bool *exact);
/* The bits for a list of MPI's memory allocation kinds, or 0 if one of them is unknown. */
uint64_t culvert_alloc_kinds_named(const char *list);
/* Words for the values that a parameter accepts. */
void culvert_parameter_choices(const culvert_parameter_t *parameter, char *text, size_t capacity);

#endif
