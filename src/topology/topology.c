#include "topology/topology.h"

#include <hwloc.h>
#include <limits.h>
#include <string.h>

#define NVIDIA 0x10de
#define DISPLAY_CLASS 0x03
#define MOST_BRIDGES 32

static void load(culvert_topology_t *topology)
{
    topology->tried = true;
    if (hwloc_topology_init(&topology->hwloc) != 0) {
        topology->hwloc = NULL;
        return;
    }
#if HWLOC_API_VERSION >= 0x00020100
    /* These would start CUDA on every GPU, or look for a display. */
    static const char *const unwanted[] = {"cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"};
    for (size_t i = 0; i < sizeof unwanted / sizeof unwanted[0]; i++) {
        hwloc_topology_set_components(topology->hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    }
#endif
    if ((topology->xml != NULL && hwloc_topology_set_xml(topology->hwloc, topology->xml) != 0) ||
        hwloc_topology_set_flags(topology->hwloc, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM) != 0 ||
        hwloc_topology_set_io_types_filter(topology->hwloc, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) !=
            0 ||
        hwloc_topology_load(topology->hwloc) != 0) {
        culvert_topology_close(topology);
    }
}

void culvert_topology_close(culvert_topology_t *topology)
{
    if (topology->hwloc != NULL) {
        hwloc_topology_destroy(topology->hwloc);
        topology->hwloc = NULL;
    }
}

static hwloc_obj_t find_gpu(culvert_topology_t *topology, const char *bus_id)
{
    if (!topology->tried) {
        load(topology);
    }
    return topology->hwloc != NULL ? hwloc_get_pcidev_by_busidstring(topology->hwloc, bus_id)
                                   : NULL;
}

static hwloc_obj_t find_nic(hwloc_topology_t hwloc, const char *device)
{
    hwloc_obj_t found = NULL;
    while ((found = hwloc_get_next_osdev(hwloc, found)) != NULL &&
           (found->name == NULL || strcmp(found->name, device) != 0)) {
    }
    return found != NULL && found->parent->type == HWLOC_OBJ_PCI_DEVICE ? found->parent : NULL;
}

static bool is_below(hwloc_obj_t object, hwloc_obj_t ancestor)
{
    while (object != NULL && object != ancestor) {
        object = object->parent;
    }
    return object != NULL;
}

/* The distance times MOST_BRIDGES, and then how far up from the GPU the route turns. */
static int rate(hwloc_topology_t hwloc, hwloc_obj_t gpu, hwloc_obj_t nic)
{
    int bridges = 0;
    hwloc_obj_t turn = gpu->parent;
    for (; turn->type == HWLOC_OBJ_BRIDGE && bridges < MOST_BRIDGES - 1;
         turn = turn->parent, bridges++) {
        if (is_below(nic, turn)) {
            const bool host = turn->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST;
            return (host ? CULVERT_DISTANCE_BRIDGE : CULVERT_DISTANCE_SWITCH) * MOST_BRIDGES +
                   bridges;
        }
    }
    hwloc_obj_t near_gpu = hwloc_get_non_io_ancestor_obj(hwloc, gpu);
    hwloc_obj_t near_nic = hwloc_get_non_io_ancestor_obj(hwloc, nic);
    if (hwloc_bitmap_intersects(near_gpu->cpuset, near_nic->cpuset)) {
        return CULVERT_DISTANCE_SOCKET * MOST_BRIDGES;
    }
    hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_PACKAGE, near_gpu);
    return package != NULL && is_below(near_nic, package)
               ? CULVERT_DISTANCE_SOCKET * MOST_BRIDGES + 1
               : CULVERT_DISTANCE_ANY * MOST_BRIDGES;
}

bool culvert_topology_distance(culvert_topology_t *topology, const char *gpu,
                               const culvert_nic_t *nic, culvert_distance_t *distance)
{
    hwloc_obj_t from = find_gpu(topology, gpu);
    hwloc_obj_t to = from != NULL ? find_nic(topology->hwloc, nic->device) : NULL;
    if (to != NULL) {
        *distance = rate(topology->hwloc, from, to) / MOST_BRIDGES;
    }
    return to != NULL;
}

/* How many GPUs come before this one on the buses. */
static int gpus_before(hwloc_topology_t hwloc, hwloc_obj_t gpu)
{
    int count = 0;
    for (hwloc_obj_t each = NULL; (each = hwloc_get_next_pcidev(hwloc, each)) != gpu;) {
        count += each->attr->pcidev.vendor_id == NVIDIA &&
                 each->attr->pcidev.class_id >> 8 == DISPLAY_CLASS;
    }
    return count;
}

/* `route` is from rate(), or INT_MAX for a NIC that hwloc cannot place, such as a software device.
 */
static int compare(const culvert_nic_t *a, int a_route, const culvert_nic_t *b, int b_route,
                   culvert_distance_t farthest)
{
    const int beyond = ((int)farthest + 1) * MOST_BRIDGES;
    const int orders[] = {
        (strcmp(a->link_layer, "Ethernet") == 0) - (strcmp(b->link_layer, "Ethernet") == 0),
        (a_route == INT_MAX) - (b_route == INT_MAX), (a_route >= beyond) - (b_route >= beyond),
        (a->gigabits < b->gigabits) - (a->gigabits > b->gigabits)};
    for (size_t i = 0; i < sizeof orders / sizeof orders[0]; i++) {
        if (orders[i] != 0) {
            return orders[i];
        }
    }
    return a_route - b_route;
}

culvert_nic_choice_t culvert_topology_choose(culvert_topology_t *topology, const char *gpu,
                                             const culvert_nics_t *nics, int most,
                                             culvert_distance_t farthest)
{
    hwloc_obj_t found = find_gpu(topology, gpu);
    int chosen[CULVERT_MAX_NICS];
    int count = 0;
    int best = INT_MAX;
    for (int i = 0; i < nics->count; i++) {
        hwloc_obj_t nic = found != NULL ? find_nic(topology->hwloc, nics->nics[i].device) : NULL;
        const int route = nic != NULL ? rate(topology->hwloc, found, nic) : INT_MAX;
        const int order =
            count > 0 ? compare(&nics->nics[i], route, &nics->nics[chosen[0]], best, farthest) : 0;
        if (nics->nics[i].problem[0] == '\0' && order <= 0) {
            count = order < 0 ? 0 : count;
            chosen[count++] = i;
            best = route;
        }
    }
    culvert_nic_choice_t choice = {.distance = best < INT_MAX ? best / MOST_BRIDGES
                                                              : CULVERT_DISTANCE_SWITCH};
    const int first = found != NULL ? gpus_before(topology->hwloc, found) * most : 0;
    for (int i = 0; i < most && i < count; i++) {
        choice.nics |= UINT64_C(1) << chosen[(first + i) % count];
    }
    return choice;
}

int culvert_topology_numa_node(culvert_topology_t *topology, const char *gpu)
{
    hwloc_obj_t found = find_gpu(topology, gpu);
    if (found == NULL) {
        return -1;
    }
    hwloc_const_nodeset_t near = hwloc_get_non_io_ancestor_obj(topology->hwloc, found)->nodeset;
    return hwloc_bitmap_isequal(near, hwloc_get_root_obj(topology->hwloc)->nodeset)
               ? -1
               : hwloc_bitmap_first(near);
}

void culvert_topology_place(culvert_topology_t *topology, const char *gpu, void *memory,
                            size_t bytes)
{
    const int node = culvert_topology_numa_node(topology, gpu);
    hwloc_obj_t near =
        node >= 0 ? hwloc_get_numanode_obj_by_os_index(topology->hwloc, (unsigned)node) : NULL;
    if (near != NULL) {
        hwloc_set_area_membind(topology->hwloc, memory, bytes, near->nodeset, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET);
    }
}
