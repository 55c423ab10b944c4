#include "wire/ucx_setup.h"

#include "base/quantity.h"
#include "base/util.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <ucs/config/global_opts.h>
#include <uct/api/uct.h>
#include <unistd.h>

/* UCX's own queues and buffers take about half of it. */
#define LEAST_LOCKED_BYTES (UINT64_C(32) << 20)
/* UCX starts with 4.3 MB for each rank in /dev/shm, and may take more. Open MPI needs room too. */
#define POSIX_BYTES_PER_RANK (UINT64_C(16) << 20)

/* UCT_MD_FLAG_REG_DMABUF, which the headers have from 1.14 on. */
#define REGISTERS_DMABUF UCS_BIT(10)

unsigned culvert_ucx_version(void)
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    ucp_get_version(&major, &minor, &release);
    return 100 * (major - 1) + minor;
}

static void find_setting(const char *printed, const char *name, char *value, size_t capacity)
{
    const char *found = printed != NULL ? strstr(printed, name) : NULL;
    found = found != NULL ? found + strlen(name) : CULVERT_UCX_UNLIMITED;
    snprintf(value, capacity, "%.*s", (int)strcspn(found, "\n"), found);
}

/* UCP has no call that gets one setting. */
culvert_ucx_limits_t culvert_ucx_limits(void)
{
    culvert_ucx_limits_t limits;
    ucp_config_t *configuration = NULL;
    char *printed = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&printed, &bytes);
    if (stream != NULL && ucp_config_read("MPI", NULL, &configuration) == UCS_OK) {
        ucp_config_print(configuration, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        ucp_config_release(configuration);
    }
    if (stream != NULL) {
        fclose(stream);
    }
    find_setting(printed, "UCX_TLS=", limits.transports, sizeof limits.transports);
    find_setting(printed, "UCX_NET_DEVICES=", limits.devices, sizeof limits.devices);
    free(printed);
    return limits;
}

culvert_ucx_transports_t culvert_ucx_rdma_transports(void)
{
    /* Each with the names that allow or exclude it. */
    static const char *const known[][2] = {{"rc_v", "ib,rc,rc_v,rc_verbs"},
                                           {"rc_x", "ib,rc,rc_x,rc_mlx5"},
                                           {"dc", "ib,dc,dc_x,dc_mlx5"},
                                           {"srd", "ib,srd"}};
    /* The last is for Amazon's EFA, and can read from UCX 1.20 on. */
    const size_t count = CULVERT_COUNT_OF(known) - (culvert_ucx_version() < 20);
    const culvert_ucx_limits_t limits = culvert_ucx_limits();
    culvert_ucx_transports_t allowed = {""};
    for (size_t i = 0; i < count; i++) {
        const size_t used = strlen(allowed.list);
        if (culvert_list_allows(limits.transports, known[i][1])) {
            snprintf(allowed.list + used, sizeof allowed.list - used, "%s%s", used > 0 ? "," : "",
                     known[i][0]);
        }
    }
    return allowed;
}

culvert_status_t culvert_ucx_refuse_rdma(const culvert_nics_t *nics)
{
    if (nics->count == 0) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the node has no RDMA device%s",
                            culvert_ucx_is_limited(culvert_ucx_limits().devices)
                                ? " that UCX_NET_DEVICES allows"
                                : "");
    }
    if (culvert_ucx_rdma_transports().list[0] == '\0') {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "UCX_TLS allows neither rc nor dc");
    }
    /* A card's second port is often unused. */
    const char *usable = culvert_nics_first_usable(nics);
    if (usable == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_WIRE, "%s", nics->nics->problem);
    }
    struct rlimit locked;
    if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
        locked.rlim_cur < LEAST_LOCKED_BYTES) {
        return CULVERT_FAIL(CULVERT_ERROR_WIRE,
                            "the locked-memory limit is %s, too low for %s. Set memlock to "
                            "unlimited in /etc/security/limits.conf, or in the batch system",
                            culvert_format_bytes(locked.rlim_cur).text, usable);
    }
    return CULVERT_OK;
}

void culvert_ucx_adapt(ucp_config_t *configuration, const char *devices)
{
    /* Otherwise UCX drops all that comes over Soft-RoCE while it connects. */
    if (culvert_ucx_version() <= 18 && strstr(devices, "rxe") != NULL) {
        ucp_config_modify(configuration, "UD_ETH_DGID_CHECK", "n");
    }
}

void culvert_ucx_start_small(ucp_config_t *configuration)
{
    /* Each lot is a segment of its own, so the first has to fill UCX's queue. */
    if (getenv("UCX_MM_RX_BUFS_GROW") == NULL && getenv("UCX_MM_FIFO_SIZE") == NULL) {
        ucp_config_modify(configuration, "MM_FIFO_SIZE", "64");
        ucp_config_modify(configuration, "MM_RX_BUFS_GROW", "128");
    }
}

void culvert_ucx_load_less(void)
{
    glob_t devices;
    /* An older UCX refuses the setting, and loads them. */
    if (glob("/dev/infiniband/uverbs*", 0, NULL, &devices) == GLOB_NOMATCH &&
        getenv("UCX_MODULES") == NULL) {
        ucs_global_opts_set_value("MODULES", "^ib,rdmacm");
    }
    globfree(&devices);
}

static bool posix_has_room(size_t node_size)
{
    struct statvfs folder;
    struct rlimit file;
    return statvfs("/dev/shm", &folder) == 0 &&
           folder.f_bavail * folder.f_frsize >= node_size * POSIX_BYTES_PER_RANK &&
           getrlimit(RLIMIT_FSIZE, &file) == 0 && file.rlim_cur >= POSIX_BYTES_PER_RANK;
}

bool culvert_ucx_avoid_posix(char *list, size_t capacity, size_t node_size)
{
    if (!culvert_list_allows(list, "sm,shm,mm,posix") ||
        (culvert_ucx_is_limited(list) && posix_has_room(node_size))) {
        return false;
    }
    if (*list == '^' || culvert_list_allows(list, "")) {
        const size_t used = *list == '^' ? strlen(list) : 0;
        snprintf(list + used, capacity - used, used > 0 ? ",posix" : "^posix");
        return true;
    }
    char *words = strdup(list);
    for (char *rest = words, *word; (word = strsep(&rest, ",")) != NULL;) {
        const size_t used = word != words ? strlen(list) : 0;
        snprintf(list + used, capacity - used, "%s%s", used > 0 ? "," : "",
                 culvert_list_allows(word, "sm,shm")     ? "sysv,cma,knem,xpmem"
                 : culvert_list_allows(word, "mm,posix") ? "sysv"
                                                         : word);
    }
    free(words);
    return true;
}

culvert_status_t culvert_ucx_blame_settings(culvert_status_t status)
{
    if (status == CULVERT_OK) {
        return status;
    }
    const culvert_ucx_limits_t limits = culvert_ucx_limits();
    const char *const settings[][2] = {{"UCX_TLS", limits.transports},
                                       {"UCX_NET_DEVICES", limits.devices}};
    bool any = false;
    for (size_t i = 0; i < CULVERT_COUNT_OF(settings); i++) {
        if (culvert_ucx_is_limited(settings[i][1])) {
            culvert_record_cause("%s, %s %s=%.48s", culvert_cause(), any ? "and" : "with",
                                 settings[i][0], settings[i][1]);
            any = true;
        }
    }
    return any ? CULVERT_FAIL(status, "%s. Unset that, or add what this node has (ucx_info -d)",
                              culvert_cause())
               : status;
}

culvert_status_t culvert_ucx_create_worker(ucp_context_h context, ucp_worker_h *worker)
{
    const ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                            .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    return culvert_ucx_check(ucp_worker_create(context, &parameters, worker), "ucp_worker_create");
}

void culvert_ucx_close_endpoint(ucp_ep_h endpoint, unsigned flags)
{
    const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                            .flags = flags};
    void *request = ucp_ep_close_nbx(endpoint, &parameters);
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
}

static void ask_domain(uct_component_h component, const char *device, culvert_ucx_claims_t *claims)
{
    uct_md_config_t *configuration = NULL;
    uct_md_h domain = NULL;
    uct_md_attr_t attributes;
    if (uct_md_config_read(component, NULL, NULL, &configuration) != UCS_OK) {
        return;
    }
    if (uct_md_open(component, device, configuration, &domain) == UCS_OK) {
        claims->opens = uct_md_query(domain, &attributes) == UCS_OK;
        claims->takes_dmabuf = claims->opens && culvert_ucx_version() >= 14 &&
                               (attributes.cap.flags & REGISTERS_DMABUF);
        claims->takes_peer_memory =
            claims->opens && (attributes.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA));
        uct_md_close(domain);
    }
    uct_config_release(configuration);
}

static bool dmabuf_is_off(uct_component_h cuda)
{
    uct_md_config_t *configuration = NULL;
    char value[16] = "";
    if (uct_md_config_read(cuda, NULL, NULL, &configuration) == UCS_OK) {
        uct_config_get(configuration, "DMABUF", value, sizeof value);
        uct_config_release(configuration);
    }
    return value[0] == 'n';
}

culvert_ucx_claims_t culvert_ucx_claims(const char *device)
{
    culvert_ucx_claims_t claims = {0};
    uct_component_h *components = NULL;
    unsigned count = 0;
    if (uct_query_components(&components, &count) != UCS_OK) {
        return claims;
    }
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attributes = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        if (uct_component_query(components[i], &attributes) != UCS_OK) {
            continue;
        }
        if (strcmp(attributes.name, "cuda_cpy") == 0) {
            claims.has_cuda = true;
            claims.dmabuf_is_off = dmabuf_is_off(components[i]);
        }
        if (device != NULL && strcmp(attributes.name, "ib") == 0) {
            ask_domain(components[i], device, &claims);
        }
    }
    uct_release_component_list(components);
    return claims;
}
