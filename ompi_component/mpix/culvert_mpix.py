"""Culvert's 16-bit float datatypes, for mpi4py 4.

mpi4py takes a bfloat16 array for bytes, and MPI.SUM then adds those bytes. So name the type:

    comm.Allreduce(MPI.IN_PLACE, [tensor, culvert_mpix.BFLOAT16], op=MPI.SUM)
"""

import ctypes
from pathlib import Path

from mpi4py import MPI

__all__ = ["BFLOAT16", "FLOAT16"]

_library = ctypes.CDLL(str(Path(__file__).parents[2] / "libculvert_mpix.so.0"))
_handles = (ctypes.c_size_t * 2).in_dll(_library, "culvert_mpix_datatypes")

FLOAT16: MPI.Datatype = MPI.Datatype.fromhandle(_handles[0])
BFLOAT16: MPI.Datatype = MPI.Datatype.fromhandle(_handles[1])

if MPI.Is_initialized() and BFLOAT16.Get_size() == 0:
    raise ImportError("this job does not run on Culvert; start it with culvert-run")
