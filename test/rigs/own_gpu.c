/*
 * For LD_AUDIT: makes one GPU pose as a GPU for each process, so that the code for several runs on
 * a machine with one. Ranks tell GPUs apart by UUID alone. The rig shows launches, mappings and
 * signalling, and nothing of links or their speed.
 */
#include <cuda.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

static CUresult (*real_uuid)(CUuuid *, CUdevice);
static CUresult (*real_attribute)(int *, CUdevice_attribute, CUdevice);

static CUresult own_uuid(CUuuid *uuid, CUdevice device)
{
    const CUresult result = real_uuid(uuid, device);
    const pid_t process = getpid();
    memcpy(uuid->bytes, &process, sizeof process);
    return result;
}

/* A node with a GPU for each rank seldom runs MPS. If this one does, the ranks still run at once.
 */
static CUresult own_attribute(int *value, CUdevice_attribute name, CUdevice device)
{
    const CUresult result = real_attribute(value, name, device);
    *value = name == CU_DEVICE_ATTRIBUTE_MPS_ENABLED ? 0 : *value;
    return result;
}

unsigned la_version(unsigned version)
{
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

/* NOLINTBEGIN(readability-non-const-parameter): link.h declares these two. */
unsigned la_objopen(struct link_map *map, Lmid_t list, uintptr_t *cookie)
{
    (void)list, (void)cookie;
    return strstr(map->l_name, "/libcuda.so") != NULL ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                       unsigned *flags, const char *name)
{
    (void)index, (void)from, (void)to, (void)flags;
    if (strcmp(name, "cuDeviceGetUuid_v2") == 0) {
        real_uuid = (__typeof__(real_uuid))symbol->st_value;
        return (uintptr_t)own_uuid;
    }
    if (strcmp(name, "cuDeviceGetAttribute") == 0) {
        real_attribute = (__typeof__(real_attribute))symbol->st_value;
        return (uintptr_t)own_attribute;
    }
    return symbol->st_value;
}
/* NOLINTEND(readability-non-const-parameter) */
