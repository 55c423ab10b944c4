/* The rest of the simulated libcudart. A program that needs more than runtime.c has can be loaded,
 * and ends with a sentence when it gets there. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ADVICE "Run this program on a GPU, without --sim.\n"

void sim_refuse_call(const char *name)
{
    dprintf(STDERR_FILENO, "culvert: the simulated CUDA runtime has no %s. " ADVICE, name);
    exit(EXIT_FAILURE);
}

/* nvcc puts calls of these into a program that has kernels. */
#define IGNORED(name)                                                                              \
    void *name(void)                                                                               \
    {                                                                                              \
        return NULL;                                                                               \
    }
#define LAUNCHING(name)                                                                            \
    void name(void)                                                                                \
    {                                                                                              \
        fputs("culvert: the simulated driver cannot run a program's own kernels. " ADVICE,         \
              stderr);                                                                             \
        exit(EXIT_FAILURE);                                                                        \
    }

IGNORED(__cudaInitModule)
IGNORED(__cudaRegisterFatBinary)
IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaRegisterFunction)
IGNORED(__cudaRegisterHostVar)
IGNORED(__cudaRegisterManagedVar)
IGNORED(__cudaRegisterVar)
IGNORED(__cudaUnregisterFatBinary)
LAUNCHING(__cudaGetKernel)
LAUNCHING(__cudaLaunchKernel)
LAUNCHING(__cudaLaunchKernel_ptsz)
LAUNCHING(__cudaPopCallConfiguration)
LAUNCHING(__cudaPushCallConfiguration)
