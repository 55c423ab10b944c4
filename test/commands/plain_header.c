/* Tests for the extensions as PyTorch and NVIDIA's samples do. It is valid C and C++. */
#include <mpi.h>

#include <mpi-ext.h>
#include <stdio.h>

#if defined MPIX_C_FLOAT16 && defined MPIX_BFLOAT16 && MPIX_CUDA_AWARE_SUPPORT

static const MPI_Datatype types[] = {MPIX_C_FLOAT16, MPIX_C_BF16};

int main(void)
{
    unsigned short values[] = {0x3e00, 0x3fc0}; /* 1.5 in each */
    MPI_Init(NULL, NULL);
    for (int i = 0; i < 2; i++) {
        MPI_Allreduce(MPI_IN_PLACE, &values[i], 1, types[i], MPI_SUM, MPI_COMM_WORLD);
    }
    puts(values[0] == 0x4200 && values[1] == 0x4040 ? "3 and 3, with CUDA" : "wrong");
    return MPI_Finalize();
}

#endif
