/* The manual's use of a stream and a graph, with the runtime's calls. */
#include <cuda_runtime_api.h>
#include <culvert/mpix.h>
#include <stdio.h>

int main(void)
{
    cudaStream_t cuda_stream = NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t steps = NULL;
    MPI_Info info;
    MPIX_Stream stream = MPIX_STREAM_NULL;
    MPI_Comm comm;
    int *data = NULL;
    int value = 1;
    MPI_Init(NULL, NULL);
    cudaMalloc((void **)&data, sizeof value);
    cudaStreamCreate(&cuda_stream);

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &cuda_stream, sizeof(cudaStream_t));
    MPIX_Stream_create(info, &stream);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);

    cudaMemcpyAsync(data, &value, sizeof value, cudaMemcpyHostToDevice, cuda_stream);
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, comm);
    cudaStreamBeginCapture(cuda_stream, cudaStreamCaptureModeGlobal);
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, comm);
    cudaStreamEndCapture(cuda_stream, &graph);
    cudaGraphInstantiate(&steps, graph, 0);
    for (int i = 0; i < 3; i++) {
        cudaGraphLaunch(steps, cuda_stream);
    }
    cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost);
    printf("four sums give %d\n", value);

    cudaGraphExecDestroy(steps);
    cudaGraphDestroy(graph);
    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    MPI_Info_free(&info);
    return MPI_Finalize();
}
