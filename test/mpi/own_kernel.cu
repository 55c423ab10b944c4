/* A program with a kernel, linked to the shared CUDA runtime. With an argument, it first makes a
 * call that the simulated runtime lacks. */
static __global__ void nothing() {}

int main(int count, char **)
{
    if (count > 1 && cudaDeviceSetLimit(cudaLimitStackSize, 4096) != cudaSuccess) {
        return 2;
    }
    nothing<<<1, 1>>>();
    return cudaDeviceSynchronize() == cudaSuccess ? 0 : 2;
}
