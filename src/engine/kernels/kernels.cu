/* The one module that the engine loads. */
#include "engine/kernels/copy.cuh"
#include "engine/kernels/exchange.cuh"
#include "engine/kernels/grid.cuh"
#include "engine/kernels/reduce.cuh"
#include "engine/kernels/scatter.cuh"
#include "engine/kernels/total.cuh"
