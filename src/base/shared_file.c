#include "base/shared_file.h"

#include "base/util.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define ADDRESS_SPACE_SHARE 128

/* A file beyond RLIMIT_FSIZE kills the process, and the address space is mostly the program's. */
uint64_t culvert_shared_file_limit(void)
{
    struct rlimit file = {0};
    struct rlimit addresses = {0};
    getrlimit(RLIMIT_FSIZE, &file);
    getrlimit(RLIMIT_AS, &addresses);
    return culvert_min(file.rlim_cur, addresses.rlim_cur / ADDRESS_SPACE_SHARE);
}

bool culvert_shared_file_create(culvert_shared_file_t *file, const char *name, uint64_t bytes)
{
    struct stat status;
    const int descriptor = memfd_create(name, MFD_CLOEXEC);
    if (descriptor < 0) {
        return false;
    }
    if (bytes == 0 || fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 ||
        ftruncate(descriptor, (off_t)bytes) != 0 || fstat(descriptor, &status) != 0) {
        close(descriptor);
        return false;
    }
    *file = (culvert_shared_file_t){bytes, status.st_ino, getpid(), descriptor};
    return true;
}

void culvert_shared_file_close(culvert_shared_file_t *file)
{
    if (file->bytes > 0) {
        close(file->descriptor);
    }
    *file = (culvert_shared_file_t){0};
}

/* In another PID namespace the path may lead to any file, so it is looked at before it is opened.
 */
static int open_by_path(const culvert_shared_file_t *file)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", file->process, file->descriptor);
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
                   status.st_ino == file->inode && (uint64_t)status.st_size == file->bytes
               ? open(path, O_RDWR | O_CLOEXEC)
               : -1;
}

static bool is_own(const culvert_shared_file_t *file)
{
    struct stat status;
    return file->process == getpid() && fstat(file->descriptor, &status) == 0 &&
           status.st_ino == file->inode;
}

void *culvert_shared_file_map(const culvert_shared_file_t *file, uint64_t offset, uint64_t bytes)
{
    if (offset >= file->bytes || bytes > file->bytes - offset) {
        return NULL;
    }
    const bool own = is_own(file);
    const int descriptor = own ? file->descriptor : open_by_path(file);
    if (descriptor < 0) {
        return NULL;
    }
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, (off_t)offset);
    if (!own) {
        close(descriptor);
    }
    return memory != MAP_FAILED ? memory : NULL;
}
