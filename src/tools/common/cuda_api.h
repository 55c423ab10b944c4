/* The CUDA driver, for programs that also have to start without one. A failure ends the job. */
#ifndef CULVERT_TOOLS_CUDA_API_H
#define CULVERT_TOOLS_CUDA_API_H

#include <cuda.h>
#include <stdbool.h>

void *cuda_symbol(const char *name);
void cuda_check(CUresult result, const char *function);

#define CUDA_NAME(function) #function
/* The driver's function of this name, in the version that cuda.h chooses. It is looked up once. */
#define CUDA_FUNCTION(function)                                                                    \
    __extension__({                                                                                \
        static _Thread_local __typeof__(function) *found;                                          \
        found != NULL ? found : (found = cuda_symbol(CUDA_NAME(function)));                        \
    })
#define CUDA(function, ...) cuda_check(CUDA_FUNCTION(function)(__VA_ARGS__), #function)

/* Makes a GPU current: number `turn`, modulo those that are visible. False if there is none. */
bool cuda_start(int turn);
CUdevice cuda_device(void);
bool cuda_has_mps(void);
/* Whether some of so many ranks, spread over the visible GPUs, take turns on one. */
bool cuda_takes_turns(int ranks);

/* What mpirun or srun says, even before MPI_Init. Without them, the rank is 0. */
int tool_rank(void);
int tool_local_rank(int otherwise);

/* Zeroed host memory, which the caller frees. */
void *tool_allocate(size_t bytes);
__attribute__((noreturn, format(printf, 1, 2))) void tool_abort(const char *format, ...);

#endif
