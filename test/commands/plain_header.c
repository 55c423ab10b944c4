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
    /* Open MPI 4 sometimes loses the fatal handler's text on its way to mpirun. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++) {
        const int result =
            MPI_Allreduce(MPI_IN_PLACE, &values[i], 1, types[i], MPI_SUM, MPI_COMM_WORLD);
        if (result != MPI_SUCCESS) {
            char text[MPI_MAX_ERROR_STRING];
            int length = 0;
            MPI_Error_string(result, text, &length);
            puts(text);
            MPI_Finalize();
            return 1;
        }
    }
    puts(values[0] == 0x4200 && values[1] == 0x4040 ? "3 and 3, with CUDA" : "wrong");
    return MPI_Finalize();
}

#endif
