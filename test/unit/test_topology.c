#include "topology/topology.h"
#include "unit.h"
#include "wire/ucx_setup.h"

#include <ftw.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOPOLOGY(name)                                                                             \
    {                                                                                              \
        .xml = SOURCE_FOLDER "/test/unit/topologies/" name ".xml"                                  \
    }

static culvert_nics_t nics;

static void have_nics(int count)
{
    nics = (culvert_nics_t){.count = count};
    for (int i = 0; i < count; i++) {
        snprintf(nics.nics[i].device, sizeof nics.nics[i].device, "mlx5_%d", i);
    }
}

static void expect(culvert_topology_t *topology, unsigned bus, int most, uint64_t chosen,
                   culvert_distance_t distance)
{
    char gpu[32];
    snprintf(gpu, sizeof gpu, "0000:%02X:00.0", bus);
    const culvert_nic_choice_t choice =
        culvert_topology_choose(topology, gpu, &nics, most, CULVERT_DISTANCE_SOCKET);
    assert_int_equal(choice.nics, chosen);
    assert_int_equal(choice.distance, distance);
}

TEST(in_a_server_each_gpu_gets_a_nic_of_its_own_switch)
{
    culvert_topology_t server = TOPOLOGY("server");
    have_nics(8);
    for (unsigned gpu = 0; gpu < 8; gpu++) {
        const unsigned bus = 0x13 + gpu / 2 * 0x10 + gpu % 2 * 2;
        expect(&server, bus, 1, 1U << gpu, CULVERT_DISTANCE_SWITCH);
        expect(&server, bus, 4, 3U << (gpu & 6), CULVERT_DISTANCE_SWITCH);
    }
    /* As ports fail, it goes further. */
    const uint64_t next[] = {0x02, 0x0c, 0x08, 0xf0};
    const culvert_distance_t distances[] = {CULVERT_DISTANCE_SWITCH, CULVERT_DISTANCE_SOCKET,
                                            CULVERT_DISTANCE_SOCKET, CULVERT_DISTANCE_ANY};
    for (int down = 0; down < 4; down++) {
        nics.nics[down].problem[0] = '!';
        expect(&server, 0x13, 8, next[down], distances[down]);
    }
    assert_int_equal(culvert_topology_numa_node(&server, "0000:25:00.0"), 0);
    assert_int_equal(culvert_topology_numa_node(&server, "0000:33:00.0"), 1);
    culvert_topology_close(&server);
}

TEST(a_storage_or_management_port_is_passed_over)
{
    culvert_topology_t server = TOPOLOGY("server");
    have_nics(8);
    for (int i = 1; i < 8; i++) {
        nics.nics[i].gigabits = i < 4 ? 200 : 400;
    }
    /* The fastest are at the other processor, and so too far. */
    expect(&server, 0x13, 2, 0x02, CULVERT_DISTANCE_SWITCH);
    strcpy(nics.nics[1].link_layer, "Ethernet");
    expect(&server, 0x13, 2, 0x0c, CULVERT_DISTANCE_SOCKET);
    culvert_topology_close(&server);
}

TEST(in_a_workstation_the_second_socket_is_far)
{
    culvert_topology_t workstation = TOPOLOGY("workstation");
    /* hwloc knows only the first. */
    have_nics(2);
    expect(&workstation, 0x11, 2, 1, CULVERT_DISTANCE_BRIDGE);
    expect(&workstation, 0x21, 2, 1, CULVERT_DISTANCE_SOCKET);
    expect(&workstation, 0x81, 2, 1, CULVERT_DISTANCE_ANY);
    expect(&workstation, 0xee, 2, 3, CULVERT_DISTANCE_SWITCH);
    assert_int_equal(culvert_topology_numa_node(&workstation, "0000:81:00.0"), 1);
    assert_int_equal(culvert_topology_numa_node(&workstation, ""), -1);
    culvert_topology_close(&workstation);
}

static void write_port(const char *folder, const char *device, const char *state, const char *layer,
                       const char *gid)
{
    const char *const files[][2] = {{"state", state}, {"link_layer", layer}, {"gids/3", gid}};
    for (size_t i = 0; i < CULVERT_COUNT_OF(files); i++) {
        char path[256];
        snprintf(path, sizeof path, "%s/%s/ports/1/%s", folder, device, files[i][0]);
        for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fprintf(file, "%s\n", files[i][1]);
        fclose(file);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void expect_refusal(const char *folder, const char *allowed, culvert_status_t status,
                           const char *cause)
{
    culvert_nics_find(&nics, folder, allowed);
    assert_int_equal(culvert_ucx_refuse_rdma(&nics), status);
    assert_non_null(strstr(culvert_cause(), cause));
}

/* Root has no such limit, so a child that is not root asks. */
static void expect_a_low_limit_to_be_named(const char *folder)
{
    culvert_nics_find(&nics, folder, "roce:1");
    const pid_t child = fork();
    if (child == 0) {
        const bool ready = setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, 65536}) == 0 &&
                           (geteuid() != 0 || seteuid(65534) == 0);
        _exit(!ready || culvert_ucx_refuse_rdma(&nics) != CULVERT_ERROR_WIRE ||
              strstr(culvert_cause(), "limit is 64 KiB, too low for roce:1. Set memlock") == NULL);
    }
    int status = 1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

TEST(a_port_that_cannot_work_is_named_with_its_cure)
{
    char folder[] = "/tmp/culvert-ports-XXXXXX";
    assert_non_null(mkdtemp(folder));
    write_port(folder, "down", "1: DOWN", "Ethernet", "fe80:0000:0000:0000:0202:c9ff:fe00:0001");
    write_port(folder, "no_address", "4: ACTIVE", "Ethernet",
               "0000:0000:0000:0000:0000:0000:0000:0000");
    write_port(folder, "no_manager", "2: INIT", "InfiniBand",
               "fe80:0000:0000:0000:0002:c903:0000:0001");
    write_port(folder, "roce", "4: ACTIVE", "Ethernet", "0000:0000:0000:0000:0000:ffff:c612:0001");
    culvert_nics_find(&nics, folder, NULL);
    assert_int_equal(nics.count, 4);
    assert_string_equal(nics.nics[3].problem, "");
    unsetenv("UCX_TLS");
    expect_refusal(folder, "^roce:1", CULVERT_ERROR_WIRE,
                   "the port down:1 is DOWN. Check its cable");
    expect_refusal(folder, "eth0,no_address:1", CULVERT_ERROR_WIRE,
                   "no_address:1 has no usable GID. Give its network interface an IP address");
    expect_refusal(folder, "no_manager", CULVERT_ERROR_WIRE,
                   "is INIT. Check its cable, and that a subnet manager runs");
    expect_refusal(folder, "eth0", CULVERT_ERROR_UNSUPPORTED, "no RDMA device");
    expect_a_low_limit_to_be_named(folder);
    for (int form = 0; form < 2; form++) {
        setenv("UCX_TLS", form ? "tcp,sm,ud" : "^ib", 1);
        expect_refusal(folder, "all", CULVERT_ERROR_UNSUPPORTED, "UCX_TLS");
    }
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

UNIT_MAIN(RUN(in_a_server_each_gpu_gets_a_nic_of_its_own_switch),
          RUN(a_storage_or_management_port_is_passed_over),
          RUN(in_a_workstation_the_second_socket_is_far),
          RUN(a_port_that_cannot_work_is_named_with_its_cure))
