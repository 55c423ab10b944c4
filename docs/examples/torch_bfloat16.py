"""Trains a small network in bfloat16, with each rank on data of its own.

The gradients are summed in the stream's order, so the host never waits inside the loop.

culvert-run -np 4 -x PYTHONPATH=PREFIX/lib/culvert/python python3 -m mpi4py torch_bfloat16.py
"""

import sys

import culvert_mpix
import torch
from mpi4py import MPI

WIDTH = 512
BATCH = 256
STEPS = 200
RATE = 2.0


def flatten_gradients(model: torch.nn.Module) -> torch.Tensor:
    """Makes every gradient a part of one tensor, so that one call sums them all."""
    sizes = [parameter.numel() for parameter in model.parameters()]
    flat = torch.zeros(sum(sizes), dtype=torch.bfloat16, device="cuda")
    for parameter, part in zip(model.parameters(), flat.split(sizes), strict=True):
        parameter.grad = part.view_as(parameter)
    return flat


def from_all(ordered: culvert_mpix.StreamComm, own: torch.Tensor) -> torch.Tensor:
    """A row for each rank."""
    rows = own.new_empty((ordered.comm.size, own.numel()))
    ordered.Allgather(own, rows)
    return rows


def train(
    ordered: culvert_mpix.StreamComm, on_one_node: bool
) -> tuple[int, float, float]:
    """Returns the number of wrong values, and the first and last loss."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, WIDTH)
    ).to("cuda", torch.bfloat16)
    gradients = flatten_gradients(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE / ordered.comm.size)
    torch.manual_seed(1 + ordered.comm.rank)
    losses = []
    for step in range(STEPS):
        inputs = torch.randn(BATCH, WIDTH, dtype=torch.bfloat16, device="cuda")
        gradients.zero_()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.flip(1))
        loss.backward()
        if step == STEPS - 1:
            # Within a node, Culvert adds in float, in rank order, and rounds once.
            first, *others = from_all(ordered, gradients).float()
            expected = sum(others, first)
        ordered.Allreduce(MPI.IN_PLACE, gradients)
        optimizer.step()
        losses.append(loss.detach())

    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    wrong = (from_all(ordered, weights) != weights).sum()
    if on_one_node:
        wrong += (gradients != expected.bfloat16()).sum()
    return int(wrong), float(losses[0]), float(losses[-1])


def main() -> int:
    comm = MPI.COMM_WORLD
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    torch.cuda.set_device(comm.rank % torch.cuda.device_count())
    on_one_node = len(set(comm.allgather(MPI.Get_processor_name()))) == 1
    with torch.cuda.stream(torch.cuda.Stream()):
        ordered = culvert_mpix.StreamComm(comm, torch.cuda.current_stream())
        wrong, first, last = train(ordered, on_one_node)
        ordered.Free()
    wrong = comm.allreduce(wrong)
    if comm.rank == 0:
        print(f"loss {first:.3f} to {last:.3f} on {comm.size} ranks: {wrong} wrong")
    return int(wrong != 0 or last >= first)


if __name__ == "__main__":
    sys.exit(main())
