#include "tools/info/check.h"

#include "culvert/culvert.h"
#include "memory/import.h"
#include "tools/info/partner.h"

#include <stdlib.h>
#include <string.h>

#define WORDS (CHECK_BYTES / sizeof(uint64_t))
#define DATA_TAG 1
#define LOAN_TAG 2
#define MOST_USES 200
#define LINK_RUNS 3

/* MPI's errors end the job, with Culvert's account of them. Only MPI_T has no error handler. */
#define TOOL_CALL(call)                                                                            \
    ((call) == MPI_SUCCESS ? (void)0 : tool_abort("Culvert's counters cannot be read: %s", #call))

typedef struct {
    int rank;
    int ranks;
    MPI_Comm node;
    bool has_gpu;
    member_t self;
    delivery_t *deliveries; /* by kind and sender */
    link_t *links;          /* by sender */
    uint64_t *words;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle counters[CULVERT_PATH_COUNT];
    MPI_T_pvar_handle owners_found;
    unsigned long long counts[CULVERT_PATH_COUNT];
    culvert_gpus_t gpus;
    culvert_exports_t exports;
} checker_t;

/* One buffer's two halves, to send from and to receive into. */
typedef struct {
    memory_kind_t kind;
    char *data;              /* NULL if this rank cannot have the kind */
    allocation_t allocation; /* for the imported kinds, what a neighbour has mapped */
    culvert_handle_t borrowed;
} area_t;

static MPI_T_pvar_handle open_counter(const checker_t *checker, const char *name)
{
    MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
    int index = 0;
    int count = 0;
    TOOL_CALL(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index));
    TOOL_CALL(MPI_T_pvar_handle_alloc(checker->session, index, NULL, &handle, &count));
    return handle;
}

static void open_counters(checker_t *checker)
{
    int provided = 0;
    TOOL_CALL(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    TOOL_CALL(MPI_T_pvar_session_create(&checker->session));
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        char name[64];
        snprintf(name, sizeof name, "pml_culvert_%s_operations", culvert_path_name(path));
        for (char *dash = name; (dash = strchr(dash, '-')) != NULL;) {
            *dash = '_';
        }
        checker->counters[path] = open_counter(checker, name);
    }
    checker->owners_found = open_counter(checker, "pml_culvert_owners_found");
}

/* The one path that has been counted since the last call, or CULVERT_PATH_COUNT. */
static culvert_path_t path_counted(checker_t *checker)
{
    culvert_path_t counted = CULVERT_PATH_COUNT;
    int changes = 0;
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        const unsigned long long before = checker->counts[path];
        TOOL_CALL(
            MPI_T_pvar_read(checker->session, checker->counters[path], &checker->counts[path]));
        if (checker->counts[path] != before) {
            counted = path;
            changes++;
        }
    }
    return changes == 1 ? counted : CULVERT_PATH_COUNT;
}

static culvert_status_t allocate(const checker_t *checker, memory_kind_t kind,
                                 allocation_t *allocation)
{
    if (kind != MEMORY_HOST && !checker->has_gpu) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "no GPU");
    }
    return allocation_try(kind, 2 * CHECK_BYTES, allocation) ? CULVERT_OK : CULVERT_ERROR_NO_MEMORY;
}

/* A handle of no bytes stands for a failure. */
static culvert_status_t lend(checker_t *checker, area_t *area, culvert_handle_t *handle)
{
    culvert_buffer_t buffer;
    culvert_export_t *export = NULL;
    culvert_status_t status = allocate(
        checker, area->kind == MEMORY_IMPORTED ? MEMORY_DEVICE : MEMORY_VMM_FD, &area->allocation);
    if (status == CULVERT_OK &&
        (status = culvert_buffer_classify(&checker->gpus, culvert_view_of(area->allocation.data),
                                          area->allocation.bytes, &buffer)) == CULVERT_OK &&
        (status = culvert_exports_find(&checker->exports, &buffer, &export)) == CULVERT_OK) {
        *handle = *culvert_export_handle(export);
    }
    return status;
}

/* Each rank maps the memory of the next on its node. */
static culvert_status_t borrow(checker_t *checker, area_t *area)
{
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(checker->node, &rank);
    MPI_Comm_size(checker->node, &ranks);
    if (ranks == 1) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "no other rank of the node could lend it");
    }
    culvert_status_t status = lend(checker, area, &area->borrowed);
    MPI_Sendrecv_replace(&area->borrowed, sizeof area->borrowed, MPI_BYTE,
                         (rank + ranks - 1) % ranks, LOAN_TAG, (rank + 1) % ranks, LOAN_TAG,
                         checker->node, MPI_STATUS_IGNORE);
    uintptr_t address = 0;
    if (status == CULVERT_OK) {
        status = area->borrowed.bytes > 0
                     ? culvert_import_open(&area->borrowed, cuda_device(), &address)
                     : CULVERT_FAIL(CULVERT_ERROR_PEER, "the next rank could not lend it");
    }
    area->data = (char *)address;
    return status;
}

static void open_area(checker_t *checker, area_t *area)
{
    culvert_status_t status = CULVERT_OK;
    if (area->kind == MEMORY_IMPORTED || area->kind == MEMORY_VMM_IMPORTED) {
        status = borrow(checker, area);
    } else {
        status = allocate(checker, area->kind, &area->allocation);
        area->data = area->allocation.data;
    }
    if (status != CULVERT_OK) {
        snprintf(checker->self.lacks[area->kind], CULVERT_CAUSE_BYTES, "%s",
                 checker->has_gpu ? culvert_cause() : "no GPU");
    }
}

static void close_area(area_t *area)
{
    if (area->data != NULL && area->borrowed.bytes > 0 &&
        culvert_import_close(&area->borrowed, (uintptr_t)area->data) != CULVERT_OK) {
        tool_abort("%s", culvert_cause());
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (area->allocation.data != NULL) {
        allocation_free(&area->allocation);
    }
}

/* No two words of the whole check are the same, so stale or misplaced data shows. */
static uint64_t word_of(const checker_t *checker, memory_kind_t kind, int sender, int receiver,
                        size_t index)
{
    const uint64_t message = ((uint64_t)kind * checker->ranks + sender) * checker->ranks + receiver;
    return (message * WORDS + index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void send_to(checker_t *checker, const area_t *area, int receiver, MPI_Request *request)
{
    for (size_t i = 0; i < WORDS; i++) {
        checker->words[i] = word_of(checker, area->kind, checker->rank, receiver, i);
    }
    memory_copy(area->data, checker->words, CHECK_BYTES, area->kind);
    /* A blocking send would copy a buffer that is new to it, and not show its usual path. */
    MPI_Isend(area->data, CHECK_BYTES, MPI_BYTE, receiver, DATA_TAG, MPI_COMM_WORLD, request);
}

static delivery_t receive_from(checker_t *checker, const area_t *area, int sender)
{
    char *target = area->data + CHECK_BYTES;
    /* No byte of the buffer is right beforehand, even by chance. */
    for (size_t i = 0; i < WORDS; i++) {
        checker->words[i] = ~word_of(checker, area->kind, sender, checker->rank, i);
    }
    memory_copy(target, checker->words, CHECK_BYTES, area->kind);
    path_counted(checker);
    MPI_Recv(target, CHECK_BYTES, MPI_BYTE, sender, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    delivery_t delivery = {.sent = true, .correct = true, .path = path_counted(checker)};
    memory_copy(checker->words, target, CHECK_BYTES, area->kind);
    for (size_t i = 0; i < WORDS; i++) {
        delivery.correct &=
            checker->words[i] == word_of(checker, area->kind, sender, checker->rank, i);
    }
    return delivery;
}

/* Uses an imported buffer until its owner is found, so that it shows the path that lasts. */
static void let_owner_be_found(const checker_t *checker, const area_t *area)
{
    for (int use = 0, waiting = 1; waiting && use < MOST_USES; use++) {
        unsigned long long found = 0;
        char byte = 0;
        if (area->data != NULL) {
            MPI_Sendrecv(area->data, 1, MPI_CHAR, 0, 0, &byte, 1, MPI_CHAR, 0, 0, MPI_COMM_SELF,
                         MPI_STATUS_IGNORE);
        }
        TOOL_CALL(MPI_T_pvar_read(checker->session, checker->owners_found, &found));
        waiting = area->data != NULL && found == 0;
        MPI_Allreduce(MPI_IN_PLACE, &waiting, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
}

/* In each round a rank receives one message, so its counters tell that message's path. */
static void check_kind(checker_t *checker, memory_kind_t kind)
{
    area_t area = {.kind = kind};
    open_area(checker, &area);
    if (kind == MEMORY_IMPORTED) {
        let_owner_be_found(checker, &area);
    }
    const bool has_kind = area.data != NULL;
    bool *have_kind = tool_allocate(checker->ranks * sizeof(bool));
    MPI_Allgather(&has_kind, 1, MPI_C_BOOL, have_kind, 1, MPI_C_BOOL, MPI_COMM_WORLD);
    for (int step = 0; has_kind && step < checker->ranks; step++) {
        const int receiver = (checker->rank + step) % checker->ranks;
        const int sender = (checker->rank + checker->ranks - step) % checker->ranks;
        MPI_Request request = MPI_REQUEST_NULL;
        if (have_kind[receiver]) {
            send_to(checker, &area, receiver, &request);
        }
        if (have_kind[sender]) {
            checker->deliveries[kind * checker->ranks + sender] =
                receive_from(checker, &area, sender);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    free(have_kind);
    close_area(&area);
}

/* The best of a few runs, of which the first maps the buffers. Each rank sends to one and receives
 * from another, all at once. */
static void measure_link(checker_t *checker, char *data, int receiver, int sender)
{
    for (int run = 0; run < LINK_RUNS; run++) {
        MPI_Request request = MPI_REQUEST_NULL;
        path_counted(checker);
        MPI_Barrier(MPI_COMM_WORLD);
        const uint64_t start = culvert_now();
        MPI_Isend(data, receiver != MPI_PROC_NULL ? LINK_BYTES : 0, MPI_BYTE, receiver, DATA_TAG,
                  MPI_COMM_WORLD, &request);
        if (sender != MPI_PROC_NULL) {
            MPI_Recv(data + LINK_BYTES, LINK_BYTES, MPI_BYTE, sender, DATA_TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            const double speed =
                (double)LINK_BYTES * CULVERT_SECOND / (double)(culvert_now() - start);
            if (speed > checker->links[sender].bytes_per_second) {
                checker->links[sender] = (link_t){speed, path_counted(checker)};
            }
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void measure_links(checker_t *checker)
{
    allocation_t memory = {0};
    const bool has = checker->has_gpu && checker->ranks > 1 &&
                     allocation_try(MEMORY_DEVICE, 2 * LINK_BYTES, &memory);
    bool *have = tool_allocate(checker->ranks * sizeof(bool));
    MPI_Allgather(&has, 1, MPI_C_BOOL, have, 1, MPI_C_BOOL, MPI_COMM_WORLD);
    for (int step = 1; step < checker->ranks; step++) {
        const int receiver = (checker->rank + step) % checker->ranks;
        const int sender = (checker->rank + checker->ranks - step) % checker->ranks;
        measure_link(checker, memory.data, has && have[receiver] ? receiver : MPI_PROC_NULL,
                     has && have[sender] ? sender : MPI_PROC_NULL);
    }
    free(have);
    if (has) {
        allocation_free(&memory);
    }
}

static void revoke_nothing(void *owner, uint64_t holder, uint64_t id)
{
    (void)owner, (void)holder, (void)id;
}

static void open_checker(checker_t *checker)
{
    int local_rank = 0;
    int length = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &checker->node);
    MPI_Comm_rank(checker->node, &local_rank);
    MPI_Get_processor_name(checker->self.node, &length);
    if (culvert_driver_load() != CULVERT_OK) {
        tool_abort("%s", culvert_cause());
    }
    if ((checker->has_gpu = cuda_start(local_rank))) {
        CUDA(cuDeviceGetPCIBusId, checker->self.gpu, sizeof checker->self.gpu, cuda_device());
    }
    culvert_gpus_init(&checker->gpus);
    culvert_exports_init(&checker->exports, false, revoke_nothing, NULL);
    checker->deliveries = tool_allocate(checker->ranks * MEMORY_KIND_COUNT * sizeof(delivery_t));
    checker->links = tool_allocate(checker->ranks * sizeof(link_t));
    checker->words = tool_allocate(WORDS * sizeof(uint64_t));
    open_counters(checker);
}

static void close_checker(checker_t *checker)
{
    TOOL_CALL(MPI_T_pvar_session_free(&checker->session));
    TOOL_CALL(MPI_T_finalize());
    free(checker->words);
    free(checker->links);
    free(checker->deliveries);
    culvert_exports_close(&checker->exports);
    culvert_gpus_close(&checker->gpus);
    MPI_Comm_free(&checker->node);
}

/* Returns, on rank 0, whether all data was right. */
static bool report(const checker_t *checker, bool json, FILE *stream)
{
    const int count = checker->ranks * MEMORY_KIND_COUNT;
    const int bytes = count * (int)sizeof(delivery_t);
    const int link_bytes = checker->ranks * (int)sizeof(link_t);
    const size_t gathered = checker->rank == 0 ? checker->ranks : 0;
    check_t check = {.ranks = checker->ranks,
                     .members = tool_allocate(gathered * sizeof(member_t)),
                     .deliveries = tool_allocate(gathered * bytes),
                     .links = tool_allocate(gathered * link_bytes)};
    MPI_Gather(checker->links, link_bytes, MPI_BYTE, check.links, link_bytes, MPI_BYTE, 0,
               MPI_COMM_WORLD);
    MPI_Gather(&checker->self, sizeof(member_t), MPI_BYTE, check.members, sizeof(member_t),
               MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Gather(checker->deliveries, bytes, MPI_BYTE, check.deliveries, bytes, MPI_BYTE, 0,
               MPI_COMM_WORLD);
    for (size_t i = 0; i < gathered * count; i++) {
        check.sent += check.deliveries[i].sent;
        check.wrong += check.deliveries[i].sent && !check.deliveries[i].correct;
    }
    if (checker->rank == 0) {
        (json ? check_print_json : check_print_text)(&check, stream);
    }
    free(check.members);
    free(check.links);
    free(check.deliveries);
    return check.wrong == 0;
}

int check_run(bool json, FILE *stream)
{
    checker_t checker = {0};
    culvert_answer_t answer;
    int status = EXIT_SUCCESS;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &checker.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &checker.ranks);
    if (culvert_query_path(NULL, 0, checker.rank, MPI_COMM_WORLD, &answer) == MPI_SUCCESS) {
        open_checker(&checker);
        for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
            check_kind(&checker, kind);
        }
        measure_links(&checker);
        status = report(&checker, json, stream) ? EXIT_SUCCESS : EXIT_FAILURE;
        close_checker(&checker);
    } else if (checker.rank == 0) {
        fputs("culvert-info: this job does not run on Culvert. Start it as: culvert-run -np 2 "
              "culvert-info --check\n",
              stderr);
        status = EXIT_FAILURE;
    }
    MPI_Finalize();
    return status;
}
