/*
 * UCX caches its registrations of host memory, and hooks munmap to drop them. Open MPI's patcher,
 * which any of its components may start later, overwrites those hooks, and a NIC would then use a
 * freed buffer's old pages. So the patcher is started first, and its events are passed to UCX.
 */
#include "common/runtime.h"
#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"

#include <ucm/api/ucm.h>
#include <ucs/config/parser.h>

static bool framework_is_open;

static void on_release(void *address, size_t bytes, void *unused, bool from_allocator)
{
    (void)unused, (void)from_allocator;
    ucm_vm_munmap(address, bytes);
}

/* Users switch these off for tools that no hook works with, such as ThreadSanitizer. */
static bool ucx_wants_events(void)
{
    int wanted = 1;
    const char *setting = getenv("UCX_MEM_EVENTS");
    return setting == NULL || !ucs_config_sscanf_bool(setting, &wanted, NULL) || wanted;
}

/* Without a patcher, UCX's own hooks stay in place. */
void culvert_ompi_unmap_events_open(void)
{
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    framework_is_open = ucx_wants_events() &&
                        mca_base_framework_open(&opal_memory_base_framework, 0) == OPAL_SUCCESS;
    if (framework_is_open && (opal_mem_hooks_support_level() & needed) == needed &&
        opal_mem_hooks_register_release(on_release, NULL) == OPAL_SUCCESS) {
        ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    }
}

void culvert_ompi_unmap_events_close(void)
{
    if (framework_is_open) {
        opal_mem_hooks_unregister_release(on_release);
        mca_base_framework_close(&opal_memory_base_framework);
        framework_is_open = false;
    }
}
