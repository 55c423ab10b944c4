"""16-bit floats in CuPy's and PyTorch's own arrays, by ordinary and enqueued calls."""

import sys

import culvert_mpix
import cupy
import torch
from mpi4py import MPI

comm = MPI.COMM_WORLD

# In float16, 2048 + 1 is 2048 again, so only a total in float reaches 2050.
own = 2048 if comm.rank == 0 else 1
for count in (5, 1 << 20):
    array = cupy.full(count, own, dtype=cupy.float16)
    tensor = torch.full((count,), own, dtype=torch.float16, device="cuda")
    brain = torch.full((count,), 1.5, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    comm.Allreduce(MPI.IN_PLACE, array, op=MPI.SUM)
    comm.Allreduce(MPI.IN_PLACE, tensor, op=MPI.SUM)
    comm.Allreduce(MPI.IN_PLACE, [brain, culvert_mpix.BFLOAT16], op=MPI.SUM)
    assert (array == 2050).all(), array
    assert (tensor == 2050).all(), tensor
    assert (brain == 4.5).all(), brain

with cupy.cuda.Stream(non_blocking=True) as stream:
    ordered = culvert_mpix.StreamComm(comm, stream)
    array = cupy.full(1000, own, dtype=cupy.float16)
    ordered.Allreduce(MPI.IN_PLACE, array)
    assert (array == 2050).all(), array
    ordered.Free()
sys.stdout.write("right\n")
