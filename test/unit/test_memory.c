/* What guards memory against other processes, and the parts that need no driver. */
#include "memory/fd_server.h"
#include "memory/mappings.h"
#include "unit.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

TEST(a_subarray_flattens_to_one_run)
{
    culvert_layout_builder_t builder = {0};
    culvert_layout_t *layout = NULL;
    for (int64_t block = 0; block < 1200; block++) {
        culvert_layout_add_block(&builder, block / 30 * 10000 - block % 30 * 100, 4);
        culvert_layout_add_block(&builder, block / 30 * 10000 - block % 30 * 100 + 4, 4);
    }
    assert_int_equal(culvert_layout_build(&builder, 400000, &layout), CULVERT_OK);
    assert_int_equal(layout->run_count, 1);
    assert_int_equal(layout->size, 1200 * 8);
    assert_true(layout->low == -2900 && layout->high == 390008);
    culvert_layout_free(layout);
}

static culvert_status_t map(culvert_remote_t remote, uint64_t bytes)
{
    culvert_mappings_t mappings;
    culvert_mapping_t *mapping = NULL;
    culvert_layout_t layout;
    culvert_view_t view;
    remote.handle = (culvert_handle_t){.address = 4096, .bytes = 4096};
    culvert_mappings_init(&mappings, NULL, NULL);
    const culvert_status_t status = culvert_remote_view(&remote, &layout, &view);
    return status != CULVERT_OK ? status
                                : culvert_mappings_acquire(&mappings, 1, &remote.handle, NULL,
                                                           &view, bytes, &mapping);
}

TEST(a_remote_buffer_must_lie_inside_its_export)
{
    const culvert_run_t backwards = {.length = 8, .count = {2, 1}, .stride = {-16, 0}};
    const culvert_run_t overflowing = {
        .length = 8, .count = {UINT64_MAX, 2}, .stride = {INT64_MAX, 1}};
    assert_int_equal(map((culvert_remote_t){.base = 4095}, 1), CULVERT_ERROR_PROTOCOL);
    assert_int_equal(map((culvert_remote_t){.base = 4097}, 4096), CULVERT_ERROR_PROTOCOL);
    assert_int_equal(map((culvert_remote_t){.base = 4096}, UINT64_MAX), CULVERT_ERROR_PROTOCOL);
    assert_int_equal(map((culvert_remote_t){.base = 4100, .run = backwards}, 16),
                     CULVERT_ERROR_PROTOCOL);
    assert_int_equal(
        map((culvert_remote_t){.base = 5000, .extent = INT64_MIN, .run = backwards}, 48),
        CULVERT_ERROR_PROTOCOL);
    assert_int_equal(map((culvert_remote_t){.base = 4096, .run = overflowing}, 8),
                     CULVERT_ERROR_ARGUMENT);
}

static culvert_status_t pack_one(void *owner, uint64_t id, uint64_t index,
                                 culvert_fd_message_t *fd_message)
{
    (void)owner;
    fd_message->bytes = id;
    fd_message->descriptor = index == 0 ? dup(STDOUT_FILENO) : -1;
    return index == 0 ? CULVERT_OK : CULVERT_ERROR_ARGUMENT;
}

TEST(the_fd_server_hands_over_descriptors)
{
    culvert_fd_server_t fd_server = {0};
    culvert_fd_message_t fd_message;
    int connection = -1;
    assert_int_equal(culvert_fd_server_start(&fd_server, pack_one, NULL), CULVERT_OK);
    assert_int_equal(culvert_fd_server_request(fd_server.name, 42, &connection), CULVERT_OK);
    assert_int_equal(culvert_fd_server_receive(connection, &fd_message), CULVERT_OK);
    assert_int_equal(fd_message.bytes, 42);
    assert_int_equal(close(fd_message.descriptor), 0);
    assert_int_not_equal(culvert_fd_server_receive(connection, &fd_message), CULVERT_OK);
    close(connection);
    const uint64_t name = fd_server.name;
    culvert_fd_server_stop(&fd_server);
    assert_int_not_equal(culvert_fd_server_request(name, 42, &connection), CULVERT_OK);
}

/* It asks without the check that Culvert's own client makes. */
static bool is_served_as_another_user(uint64_t name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "culvert-%016" PRIx64, name);
    const int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    culvert_fd_message_t fd_message;
    if (setuid(NOBODY) != 0 ||
        connect(connection, (const struct sockaddr *)&address, sizeof address) != 0) {
        return true;
    }
    send(connection, &name, sizeof name, MSG_NOSIGNAL);
    return culvert_fd_server_receive(connection, &fd_message) == CULVERT_OK;
}

TEST(the_fd_server_refuses_another_user)
{
    if (geteuid() != 0) {
        puts("skipped: only root can become another user");
        skip();
    }
    culvert_fd_server_t fd_server = {0};
    int status = -1;
    assert_int_equal(culvert_fd_server_start(&fd_server, pack_one, NULL), CULVERT_OK);
    const pid_t child = fork();
    if (child == 0) {
        _exit(is_served_as_another_user(fd_server.name));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    culvert_fd_server_stop(&fd_server);
}

static void write_file(const char *name, const char *text)
{
    FILE *file = fopen(name, "w");
    assert_true(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(a_missing_imex_channel_is_explained)
{
    char folder[] = "/tmp/culvert-imex-XXXXXX";
    assert_true(mkdtemp(folder) != NULL && chmod(folder, 0755) == 0 && chdir(folder) == 0);
    write_file("devices", "195 nvidia\n");
    assert_non_null(
        strstr(culvert_fabric_diagnose("devices", "."), "no nvidia-caps-imex-channels device"));
    write_file("devices", "195 nvidia\n234 nvidia-caps-imex-channels\n");
    assert_non_null(strstr(culvert_fabric_diagnose("devices", "."), "no channel file"));
    write_file("channel0", "");
    assert_non_null(strstr(culvert_fabric_diagnose("devices", "."), "is accessible"));
    const bool root = getuid() == 0;
    assert_true(chmod("devices", 0644) == 0 && chmod("channel0", 0) == 0);
    assert_true(!root || setresuid(NOBODY, NOBODY, 0) == 0);
    const char *cause = culvert_fabric_diagnose("devices", ".");
    assert_true(!root || setresuid(0, 0, 0) == 0);
    assert_non_null(strstr(cause, "no permission"));
    assert_true(unlink("channel0") == 0 && unlink("devices") == 0 && chdir("/") == 0 &&
                rmdir(folder) == 0);
}

UNIT_MAIN(RUN(a_subarray_flattens_to_one_run), RUN(a_remote_buffer_must_lie_inside_its_export),
          RUN(the_fd_server_hands_over_descriptors), RUN(the_fd_server_refuses_another_user),
          RUN(a_missing_imex_channel_is_explained))
