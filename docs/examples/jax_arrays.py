"""Sends JAX arrays with mpi4py. They cannot be written to, so CuPy arrays receive them.

mpirun -np 4 python3 jax_arrays.py
"""

import os
import sys

import cupy
import jax
import jax.numpy as jnp
from mpi4py import MPI

# From one float to 64 MiB.
COUNTS = (1, 1 << 10, 1 << 18, 1 << 24)
REPEATS = 3


def values(count: int, shift: int) -> jax.Array:
    """Small whole numbers, so that their sum is exact in any order."""
    return (jnp.arange(count, dtype=jnp.int32) % 1009 + shift).astype(jnp.float32)


def memory_of(array: jax.Array) -> MPI.buffer:
    """Waits until the array is computed. It must outlive the result.

    The array itself would go by DLPack, where mpi4py asks for stream -1, meaning none,
    and some releases of JAX take that for a stream's handle.
    """
    address = array.block_until_ready().unsafe_buffer_pointer()
    return MPI.buffer.fromaddress(address, array.nbytes, readonly=True)


def count_wrong(comm: MPI.Intracomm, count: int, turn: int) -> int:
    """Does one allreduce and one exchange round a ring."""
    rank, ranks = comm.Get_rank(), comm.Get_size()
    before, after = (rank - 1) % ranks, (rank + 1) % ranks
    own = values(count, rank + turn)
    total = cupy.full(count, -1, dtype=cupy.float32)
    passed = cupy.full(count, -1, dtype=cupy.float32)

    cupy.cuda.get_current_stream().synchronize()
    message = (memory_of(own), MPI.FLOAT)
    comm.Allreduce(message, (total, MPI.FLOAT), op=MPI.SUM)
    comm.Sendrecv(message, dest=after, recvbuf=(passed, MPI.FLOAT), source=before)

    # Back in JAX, without a copy.
    expected = ranks * values(count, turn) + ranks * (ranks - 1) // 2
    wrong = jnp.sum(jnp.from_dlpack(total) != expected)
    wrong += jnp.sum(jnp.from_dlpack(passed) != values(count, before + turn))
    return int(wrong)


def main() -> int:
    # Or the first rank to use a GPU would take most of its memory. JAX reads this when
    # it first looks for devices.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    comm = MPI.COMM_WORLD
    gpus = jax.devices("gpu")
    gpu = comm.Get_rank() % len(gpus)
    failed = False
    with jax.default_device(gpus[gpu]), cupy.cuda.Device(gpu):
        for count in COUNTS:
            own = sum(count_wrong(comm, count, turn) for turn in range(REPEATS))
            wrong = comm.allreduce(own)
            failed |= wrong != 0
            if comm.Get_rank() == 0:
                print(f"{4 * count:10} bytes on {comm.Get_size()} ranks: {wrong} wrong")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
