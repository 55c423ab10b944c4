"""mpi4py's own float16, and the bfloat16 of a module that is loaded after MPI_Init."""

import importlib
import sys

import numpy
from mpi4py import MPI

comm = MPI.COMM_WORLD

# In float16, 2048 + 1 is 2048 again, so only a total in float reaches 2050.
halves = numpy.full(5, 2048 if comm.rank == 0 else 1, dtype=numpy.float16)
comm.Allreduce(MPI.IN_PLACE, halves, op=MPI.SUM)
assert (halves == 2050).all(), halves

culvert_mpix = importlib.import_module("culvert_mpix")
assert culvert_mpix.FLOAT16 == MPI.FLOAT16_T
assert culvert_mpix.BFLOAT16.Get_name() == "MPIX_BFLOAT16"

# A bfloat16 is the upper half of a float.
bits = (numpy.full(5, 1.5, dtype=numpy.float32).view(numpy.uint32) >> 16).astype(
    numpy.uint16
)
comm.Allreduce(MPI.IN_PLACE, [bits, culvert_mpix.BFLOAT16], op=MPI.SUM)
assert ((bits.astype(numpy.uint32) << 16).view(numpy.float32) == 4.5).all(), bits
sys.stdout.write("right\n")
