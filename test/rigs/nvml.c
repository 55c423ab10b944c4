/* UCX's CUDA module is linked with NVIDIA's management library, and loads with this much of it. */
const char *nvmlErrorString(int error)
{
    (void)error;
    return "there is no NVML";
}
