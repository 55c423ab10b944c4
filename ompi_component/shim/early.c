/* What is quicker before main, while the process has one thread. */
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For core/lock.c, which checks the result of the same call. Made first in MPI_Init, beside PMIx's
 * thread, it waits about 20 ms for the kernel. */
__attribute__((constructor)) static void register_for_membarrier(void)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}
