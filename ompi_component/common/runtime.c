#include "common/runtime.h"

#include "common/datatype.h"
#include "common/halves.h"
#include "common/refusal.h"
#include "ompi/attribute/attribute.h"
#include "ompi/runtime/params.h"
#include "opal/runtime/opal_progress.h"

#include "runtime/progress.h"
#include "wire/rings.h"
#include "wire/ucx.h"

#include <limits.h>
#include <unistd.h>

#define ADDRESS_KEY "culvert.card"
#define BOOT_ID_BYTES 36
#define POLLS_PER_TURN 32
#define BACKLOG_TIMEOUT (100 * CULVERT_MILLISECOND)

_Static_assert(MPI_ANY_SOURCE + MPI_ANY_TAG == 2 * CULVERT_ANY, "wildcards pass through unchanged");

culvert_runtime_t culvert_ompi_runtime;

static bool has_world;

bool culvert_ompi_is_running(void)
{
    return culvert_ompi_runtime.peers.wire != NULL;
}

CULVERT_HOT int culvert_ompi_progress(void)
{
    return culvert_ompi_is_running() ? (int)culvert_progress(&culvert_ompi_runtime) : 0;
}

void culvert_ompi_idle(void)
{
    /* Open MPI's loop also serves every other component, and yields when ranks outnumber cores. */
    for (int i = 0; i < POLLS_PER_TURN && !opal_progress_yield_when_idle; i++) {
        if (culvert_progress(&culvert_ompi_runtime) > 0) {
            return;
        }
    }
    opal_progress();
}

int culvert_ompi_error(culvert_status_t status)
{
    switch (status) {
    case CULVERT_OK:
        return MPI_SUCCESS;
    case CULVERT_ERROR_NO_MEMORY:
        return MPI_ERR_NO_MEM;
    case CULVERT_ERROR_ARGUMENT:
        return MPI_ERR_ARG;
    case CULVERT_ERROR_BUFFER:
        return MPI_ERR_BUFFER;
    case CULVERT_ERROR_TRUNCATED:
        return MPI_ERR_TRUNCATE;
    case CULVERT_ERROR_OPERATION:
        return MPI_ERR_OP;
    case CULVERT_ERROR_RANGE:
        return MPI_ERR_RMA_RANGE;
    case CULVERT_ERROR_EPOCH:
        return MPI_ERR_RMA_SYNC;
    case CULVERT_ERROR_REGION:
        return MPI_ERR_RMA_ATTACH;
    default:
        return MPI_ERR_OTHER;
    }
}

int culvert_ompi_fail(const char *call, culvert_status_t status)
{
    if (status != CULVERT_OK) {
        culvert_log(&culvert_ompi_runtime.core.log, CULVERT_LOG_ALWAYS, "%s failed: %s.", call,
                    culvert_cause());
    }
    return culvert_ompi_error(status);
}

culvert_status_t culvert_ompi_copy(culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    culvert_ompi_lock();
    const culvert_status_t status =
        culvert_core_copy(&culvert_ompi_runtime.core, target, source, bytes);
    culvert_ompi_unlock();
    return status;
}

culvert_status_t culvert_ompi_classify(culvert_view_t view, uint64_t bytes,
                                       culvert_buffer_t *buffer)
{
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    culvert_ompi_lock();
    const culvert_status_t status =
        culvert_buffer_classify(&runtime->core.gpus, view, bytes, buffer);
    culvert_ompi_unlock();
    return status;
}

static culvert_status_t look_up(uint64_t name, void **address, size_t *bytes)
{
    opal_process_name_t process = {culvert_name_job(name), culvert_name_rank(name)};
    int result = OPAL_ERROR;
    uint8_t *data = NULL;
    int32_t length = 0;
    OPAL_MODEX_RECV_STRING(result, ADDRESS_KEY, &process, &data, &length);
    if (result != OPAL_SUCCESS) {
        return CULVERT_FAIL(CULVERT_ERROR_WIRE,
                            "it published no address. Every process needs --mca pml culvert");
    }
    *address = data;
    *bytes = (size_t)length;
    return CULVERT_OK;
}

static culvert_status_t publish(void)
{
    void *address = NULL;
    size_t bytes = 0;
    const culvert_status_t status =
        culvert_peers_own_address(&culvert_ompi_runtime.peers, &address, &bytes);
    if (status != CULVERT_OK) {
        return status;
    }
    int result = OPAL_ERROR;
    OPAL_MODEX_SEND_STRING(result, CULVERT_PMIX_GLOBAL, ADDRESS_KEY, address, (int32_t)bytes);
    free(address);
    return result == OPAL_SUCCESS
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_WIRE, "PMIx refused its address (error %d)", result);
}

/* Processes are on one node if they share a host name and a running kernel. Containers on two
 * machines may have one name, and a container with a name of its own seldom shares memory. This is
 * the FNV-1a hash of the two. */
static uint64_t own_node(void)
{
    char name[HOST_NAME_MAX + BOOT_ID_BYTES + 1] = "";
    gethostname(name, HOST_NAME_MAX);
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (boot != NULL) {
        char *end = name + strlen(name);
        end[fread(end, 1, BOOT_ID_BYTES, boot)] = '\0';
        fclose(boot);
    }
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (const char *next = name; *next != '\0'; next++) {
        hash = (hash ^ (unsigned char)*next) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static culvert_status_t start(bool threaded)
{
    culvert_parameters_t parameters;
    culvert_status_t status = culvert_ompi_check_features();
    if (status != CULVERT_OK ||
        (status = culvert_ompi_read_parameters(&parameters)) != CULVERT_OK ||
        (status = culvert_driver_load()) != CULVERT_OK ||
        (status = culvert_ompi_transports_open(threaded)) != CULVERT_OK) {
        return status;
    }

    const culvert_launcher_t launcher = {
        .name = culvert_ompi_name(OPAL_PROC_MY_NAME),
        .node = own_node(),
        .job_size = ompi_process_info.num_procs,
        .node_size = (uint32_t)ompi_process_info.num_local_peers + 1,
        .first_on_node = ompi_process_info.my_local_rank == 0,
        .threaded = threaded,
        .other_nodes =
            (uint32_t)ompi_process_info.num_local_peers + 1 < ompi_process_info.num_procs,
        .has_all_addresses = opal_pmix_collect_all_data,
        .look_up = look_up,
        .idle = culvert_ompi_idle};
    culvert_wire_t *wire = NULL;
    culvert_log_t log;
    culvert_log_init(&log, culvert_name_rank(launcher.name), 0);
    /* One rank speaks for its node, and only if the network matters. */
    const bool speaks = launcher.other_nodes && launcher.first_on_node;
    culvert_ompi_unmap_events_open();
    status = culvert_ucx_create(launcher.job_size, launcher.node_size, speaks ? &log : NULL, &wire);
    if (status == CULVERT_OK) {
        status = culvert_rings_create(parameters.rings, &wire);
    }
    if (status == CULVERT_OK) {
        status = culvert_runtime_open(&culvert_ompi_runtime, &parameters, &launcher, wire);
    }
    if (status == CULVERT_OK && (status = publish()) != CULVERT_OK) {
        culvert_runtime_close(&culvert_ompi_runtime);
    }
    if (status == CULVERT_OK) {
        culvert_ompi_halves_open();
        culvert_core_prepare_gpu(&culvert_ompi_runtime.core);
    }
    return status;
}

int culvert_ompi_start(bool threaded)
{
    if (start(threaded) != CULVERT_OK) {
        culvert_ompi_explain_refusal(culvert_cause());
        return OMPI_ERR_NOT_AVAILABLE;
    }
    return OMPI_SUCCESS;
}

static bool has_backlog(void)
{
    culvert_ompi_lock();
    const bool has = culvert_ompi_runtime.transfers.backlog_bytes > 0;
    culvert_ompi_unlock();
    return has;
}

/* Open MPI sleeps between polls while it waits for the other ranks to finalize, which would serve
 * the backlog one message at a time. */
static void serve_backlog(void)
{
    uint64_t last_event = culvert_now();
    while (has_backlog() && culvert_now() - last_event < BACKLOG_TIMEOUT) {
        if (culvert_ompi_progress() > 0) {
            last_event = culvert_now();
        } else {
            opal_progress();
        }
    }
}

static uint64_t enqueued_calls_left(void)
{
    culvert_ompi_lock();
    culvert_stream_comms_collect(&culvert_ompi_runtime.stream_comms);
    const uint64_t left = culvert_stream_comms_pending(&culvert_ompi_runtime.stream_comms);
    culvert_ompi_unlock();
    return left;
}

/* Other ranks may need this one's part of the calls that its streams have not got to. */
static void serve_streams(void)
{
    const culvert_core_t *core = &culvert_ompi_runtime.core;
    uint64_t last_event = culvert_now();
    for (uint64_t before = 0, left; (left = enqueued_calls_left()) > 0; before = left) {
        last_event = left != before ? culvert_now() : last_event;
        if (culvert_now() - last_event > core->parameters.close_timeout * CULVERT_SECOND) {
            culvert_log(
                &core->log, CULVERT_LOG_ALWAYS,
                "MPI_Finalize gives up on calls that are still on a stream. Synchronise the "
                "stream first, or raise pml_culvert_close_timeout.");
            return;
        }
        culvert_ompi_idle();
    }
}

/* MPI_Finalize begins by deleting MPI_COMM_SELF's attributes, while all of MPI still works. */
static int on_finalize(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)value, (void)state;
    culvert_runtime_stop_thread(&culvert_ompi_runtime);
    serve_streams();
    serve_backlog();
    culvert_ompi_report();
    return MPI_SUCCESS;
}

int culvert_ompi_await_finalize(void)
{
    has_world = true;
    const ompi_attribute_fn_ptr_union_t copy = {.attr_communicator_copy_fn =
                                                    (void *)MPI_COMM_NULL_COPY_FN};
    const ompi_attribute_fn_ptr_union_t delete = {.attr_communicator_delete_fn = on_finalize};
    ompi_communicator_t *self = MPI_COMM_SELF;
    int key = 0;
    int result = ompi_attr_create_keyval(COMM_ATTR, copy, delete, &key, NULL, 0, NULL);
    if (result == OMPI_SUCCESS) {
        result = ompi_attr_set_c(COMM_ATTR, self, &self->c_keyhash, key, NULL, false);
        ompi_attr_free_keyval(COMM_ATTR, &key, false);
    }
    return result;
}

static void on_fence(int result, void *passed)
{
    (void)result;
    __atomic_store_n((bool *)passed, true, __ATOMIC_RELEASE);
}

/* A rank cannot know of a first message that is still on its way to it, so it stays to answer until
 * every rank has closed. Nor may it free memory that another still has mapped. */
static void wait_for_all_to_close(void)
{
    bool passed = false;
    if (ompi_async_mpi_finalize || !culvert_ompi_start_fence(on_fence, &passed)) {
        return;
    }
    while (!__atomic_load_n(&passed, __ATOMIC_ACQUIRE)) {
        opal_progress();
        usleep(100);
    }
}

void culvert_ompi_stop(void)
{
    if (culvert_ompi_is_running()) {
        if (!has_world && culvert_ompi_runtime.core.parameters.report &&
            OPAL_PROC_MY_NAME.vpid == 0) {
            fputs("culvert: there is no report, since the program never called MPI_Init.\n",
                  stderr);
        }
        culvert_runtime_drain(&culvert_ompi_runtime);
        wait_for_all_to_close();
        culvert_runtime_close(&culvert_ompi_runtime);
        culvert_ompi_unmap_events_close();
        culvert_ompi_datatypes_close();
        culvert_ompi_halves_close();
        culvert_ompi_transports_close();
    }
}
