"""Reduces and exchanges PyTorch tensors with mpi4py, whichever allocator made them.

mpirun -np 4 python3 torch_tensors.py
"""

import sys

import torch
from mpi4py import MPI

# From one float to 64 MiB. Each size is used several times, as in a training loop.
COUNTS = (1, 1 << 10, 1 << 18, 1 << 24)
REPEATS = 3


def values(count: int, shift: int) -> torch.Tensor:
    """Small whole numbers, so that their sum is exact in any order."""
    return (
        torch.arange(count, dtype=torch.int32, device="cuda") % 1009 + shift
    ).float()


def count_wrong(comm: MPI.Intracomm, count: int, turn: int) -> int:
    """Sums in place, as for gradients, while a tensor passes round a ring."""
    rank, ranks = comm.Get_rank(), comm.Get_size()
    before, after = (rank - 1) % ranks, (rank + 1) % ranks
    own = values(count, rank + turn)
    total = own.clone()
    passed = torch.full_like(own, -1)

    # MPI knows no streams, so the kernels that write the tensors must have ended.
    torch.cuda.current_stream().synchronize()
    requests = [comm.Irecv(passed, source=before), comm.Isend(own, dest=after)]
    comm.Allreduce(MPI.IN_PLACE, total, op=MPI.SUM)
    MPI.Request.Waitall(requests)

    expected = ranks * values(count, turn) + ranks * (ranks - 1) // 2
    wrong = (total != expected).sum() + (passed != values(count, before + turn)).sum()
    return int(wrong)


def allocator() -> str:
    """What PYTORCH_CUDA_ALLOC_CONF has brought about."""
    backend: str = torch.cuda.get_allocator_backend()
    segments = torch.cuda.memory_snapshot() if backend == "native" else []
    expandable = any(segment.get("is_expandable") for segment in segments)
    return "expandable_segments" if expandable else backend


def main() -> int:
    comm = MPI.COMM_WORLD
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    torch.cuda.set_device(comm.Get_rank() % torch.cuda.device_count())
    failed = False
    for count in COUNTS:
        own = sum(count_wrong(comm, count, turn) for turn in range(REPEATS))
        wrong = comm.allreduce(own)
        failed |= wrong != 0
        if comm.Get_rank() == 0:
            print(f"{4 * count:10} bytes on {comm.Get_size()} ranks: {wrong} wrong")
    if comm.Get_rank() == 0:
        print(f"allocator: {allocator()}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
