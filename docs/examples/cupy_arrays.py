"""Reduces and exchanges CuPy arrays with mpi4py.

mpirun -np 4 python3 cupy_arrays.py
"""

import sys

import cupy
from mpi4py import MPI

# From one float to 64 MiB. Each size is used several times, as in a solver's loop.
COUNTS = (1, 1 << 10, 1 << 18, 1 << 24)
REPEATS = 3


def values(count: int, shift: int) -> cupy.ndarray:
    """Small whole numbers, so that their sum is exact in any order."""
    return (cupy.arange(count, dtype=cupy.int32) % 1009 + shift).astype(cupy.float32)


def count_wrong(comm: MPI.Intracomm, count: int, turn: int) -> int:
    """Does one allreduce and one exchange round a ring."""
    rank, ranks = comm.Get_rank(), comm.Get_size()
    before, after = (rank - 1) % ranks, (rank + 1) % ranks
    own = values(count, rank + turn)
    total = cupy.full_like(own, -1)
    passed = cupy.full_like(own, -1)

    # MPI knows no streams, so the kernels that write the arrays must have ended.
    cupy.cuda.get_current_stream().synchronize()
    comm.Allreduce(own, total, op=MPI.SUM)
    comm.Sendrecv(own, dest=after, recvbuf=passed, source=before)

    expected = ranks * values(count, turn) + ranks * (ranks - 1) // 2
    wrong = (total != expected).sum() + (passed != values(count, before + turn)).sum()
    return int(wrong)


def main() -> int:
    comm = MPI.COMM_WORLD
    cupy.cuda.Device(comm.Get_rank() % cupy.cuda.runtime.getDeviceCount()).use()
    failed = False
    for count in COUNTS:
        own = sum(count_wrong(comm, count, turn) for turn in range(REPEATS))
        wrong = comm.allreduce(own)
        failed |= wrong != 0
        if comm.Get_rank() == 0:
            print(f"{4 * count:10} bytes on {comm.Get_size()} ranks: {wrong} wrong")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
