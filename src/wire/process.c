#include "wire/process.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static uint64_t namespace_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

culvert_process_t culvert_process_self(void)
{
    static const char readable = 1;
    return (culvert_process_t){.id = (uint64_t)getpid(),
                               .pid_namespace = namespace_of("/proc/self/ns/pid"),
                               .user_namespace = namespace_of("/proc/self/ns/user"),
                               .readable = (uintptr_t)&readable};
}

bool culvert_process_can_attach(const culvert_process_t *own, const culvert_process_t *other)
{
    /* The trial shows one direction. Across user namespaces, the other may still be refused. */
    char byte = 0;
    return own->pid_namespace == other->pid_namespace &&
           own->user_namespace == other->user_namespace &&
           process_vm_readv((pid_t)other->id, &(struct iovec){&byte, 1}, 1,
                            &(struct iovec){(void *)other->readable, 1}, 1, 0) == 1;
}

bool culvert_process_write(const culvert_process_t *other, uint64_t address, const void *data,
                           size_t bytes)
{
    return process_vm_writev((pid_t)other->id, &(struct iovec){(void *)data, bytes}, 1,
                             &(struct iovec){(void *)address, bytes}, 1, 0) == (ssize_t)bytes;
}

bool culvert_process_has_ended(const culvert_process_t *own, const culvert_process_t *other)
{
    return own->pid_namespace == other->pid_namespace && kill((pid_t)other->id, 0) != 0 &&
           errno == ESRCH;
}
