/* A program with a kernel, linked to the shared CUDA runtime. With an argument, it makes a stream.
 */
static __global__ void nothing() {}

int main(int count, char **)
{
    cudaStream_t stream = nullptr;
    if (count > 1 && cudaStreamCreate(&stream) != cudaSuccess) {
        return 2;
    }
    nothing<<<1, 1, 0, stream>>>();
    return cudaDeviceSynchronize() == cudaSuccess ? 0 : 2;
}
