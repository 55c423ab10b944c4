/* When an owner finds that its exports have been freed. */
#include "device.h"
#include "memory/exports.h"
#include "network.h"
#include "unit.h"

#define BUFFERS 3

static void count_revocation(void *count, uint64_t holder, uint64_t id)
{
    (void)holder, (void)id;
    ++*(int *)count;
}

/* The driver replaces a small allocation too quickly for any pause to be seen. */
static void send_without_pause(culvert_exports_t *exports, const void *data, size_t bytes)
{
    const culvert_buffer_t sent = culvert_host_buffer(data, bytes);
    exports->has_paused = false;
    exports->last_visit = culvert_now();
    culvert_exports_sweep_for(exports, &sent);
}

TEST(a_freed_export_is_revoked_before_a_handle_leaves)
{
    culvert_parameters_t parameters;
    culvert_parameters_init(&parameters);
    device_start(NULL);
    network_open(1, &parameters);
    culvert_core_t *core = &network.nodes[0].runtime.core;
    culvert_exports_t exports;
    int revocations = 0;
    culvert_exports_init(&exports, false, count_revocation, &revocations);
    CUdeviceptr addresses[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) {
        culvert_buffer_t buffer;
        culvert_export_t *export = NULL;
        assert_int_equal(culvert_driver.cuMemAlloc(&addresses[i], 1000), CUDA_SUCCESS);
        assert_int_equal(
            culvert_core_classify(core, (culvert_view_t){.base = addresses[i]}, 1000, &buffer),
            CULVERT_OK);
        assert_int_equal(culvert_exports_find(&exports, &buffer, &export), CULVERT_OK);
        assert_int_equal(culvert_export_add_holder(export, 1), CULVERT_OK);
    }
    CUipcMemHandle handle;
    assert_int_equal(culvert_driver.cuIpcGetMemHandle(&handle, addresses[0]), CUDA_SUCCESS);
    for (int i = 0; i < BUFFERS; i++) {
        assert_int_equal(culvert_driver.cuMemFree(addresses[i]), CUDA_SUCCESS);
    }
    send_without_pause(&exports, &handle, sizeof handle);
    assert_int_equal(revocations, BUFFERS);
    culvert_exports_close(&exports);
    network_close();
}

TEST(a_sequence_is_found_at_any_offset)
{
    static const char sought[8] = {0x39, 0x30};
    for (size_t offset = 0; offset <= 100 - sizeof sought; offset++) {
        char data[100] = {0};
        memcpy(data + offset, sought, sizeof sought);
        assert_true(
            culvert_view_contains(culvert_view_of(data), sizeof data, sought, sizeof sought));
        assert_false(culvert_view_contains(culvert_view_of(data), offset + sizeof sought - 1,
                                           sought, sizeof sought));
        data[offset + sizeof sought - 1] = 1;
        assert_false(
            culvert_view_contains(culvert_view_of(data), sizeof data, sought, sizeof sought));
    }
}

UNIT_MAIN(RUN(a_freed_export_is_revoked_before_a_handle_leaves),
          RUN(a_sequence_is_found_at_any_offset))
