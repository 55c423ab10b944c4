/*
 * Makes Soft-RoCE look like a NIC that does GPUDirect, to be preloaded beside the simulated driver.
 * It registers the hidden alias of device memory under the device address. This is emulation: it
 * says nothing of the kernel's import, PCIe, ordering or speed.
 *
 * CULVERT_SHIM holds words:
 *   dmabuf, peermem   the kinds of registration that it claims
 *   broken-dmabuf, broken-peermem   that kind then fails
 *   unwanted-peermem   using that kind ends the process
 *   unreadable        other nodes cannot read what it registers
 *   small-bar         both fail above 4 MiB
 */
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_reg_mr

#define BAR_BYTES ((size_t)4 << 20)

static bool has(const char *word)
{
    const char *words = getenv("CULVERT_SHIM");
    return words != NULL && strstr(words, word) != NULL;
}

/* UCX opens the verbs library privately, so it is not simply the next one. */
static void *real(const char *library, const char *name)
{
    return dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), name);
}

/* NULL unless it is device memory. */
static void *alias_of(uintptr_t address, size_t bytes)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *(*find)(uintptr_t, size_t) = driver != NULL ? dlsym(driver, "culvert_sim_alias") : NULL;
    return find != NULL ? find(address, bytes) : NULL;
}

static struct ibv_mr *register_at(struct ibv_pd *domain, void *memory, size_t bytes,
                                  uint64_t address, unsigned access)
{
    __typeof__(ibv_reg_mr_iova2) *next = real("libibverbs.so.1", "ibv_reg_mr_iova2");
    return next(domain, memory, bytes, address, access);
}

static struct ibv_mr *register_device(struct ibv_pd *domain, uint64_t address, size_t bytes,
                                      unsigned access, bool works)
{
    void *alias = alias_of(address, bytes);
    if (alias == NULL || !works || (has("small-bar") && bytes > BAR_BYTES)) {
        errno = works ? ENOMEM : EFAULT;
        return NULL;
    }
    return register_at(domain, alias, bytes, address,
                       has("unreadable") ? IBV_ACCESS_LOCAL_WRITE : access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *memory, size_t bytes, uint64_t address,
                                unsigned access)
{
    if (has("unwanted-peermem") && alias_of((uintptr_t)memory, 1) != NULL) {
        abort();
    }
    return alias_of((uintptr_t)memory, 1) == NULL
               ? register_at(domain, memory, bytes, address, access)
               : register_device(domain, address, bytes, access,
                                 has("peermem") && !has("broken-peermem"));
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *memory, size_t bytes, int access)
{
    return ibv_reg_mr_iova2(domain, memory, bytes, (uintptr_t)memory, (unsigned)access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t bytes,
                                 uint64_t address, int file, int access)
{
    (void)offset;
    if (!has("dmabuf") || fcntl(file, F_GETFD) < 0) {
        errno = has("dmabuf") ? EBADF : EOPNOTSUPP;
        return NULL;
    }
    return register_device(domain, address, bytes, (unsigned)access, !has("broken-dmabuf"));
}

/* This is how UCX looks for the peer-memory module. */
int access(const char *path, int mode)
{
    return has("peermem") && strcmp(path, "/sys/kernel/mm/memory_peers/nv_mem/version") == 0
               ? 0
               : faccessat(AT_FDCWD, path, mode, 0);
}
