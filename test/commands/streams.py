"""StreamComm, on NumPy arrays and on device memory that shows itself as CuPy's does."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import culvert_mpix
import numpy
from mpi4py import MPI

cuda = ctypes.CDLL("libcuda.so.1")


def driver(name: str, *arguments: object) -> None:
    assert getattr(cuda, name)(*arguments) == 0, name


def raises(error: type[Exception], function: Callable[..., None], *arguments: object) -> bool:
    try:
        function(*arguments)
    except error:
        return True
    return False


class DeviceArray:
    def __init__(self, values: Any, dtype: str) -> None:
        self.dtype, self.host, self.address = dtype, values.copy(), ctypes.c_void_p()
        self.ends = (values.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(values.nbytes))
        driver("cuMemAlloc_v2", ctypes.byref(self.address), self.ends[1])
        driver("cuMemcpyHtoD_v2", self.address, *self.ends)
        driver("cuCtxSynchronize")
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address.value, False),
        }

    def get(self) -> Any:
        target = self.host.ctypes.data_as(ctypes.c_void_p)
        driver("cuMemcpyDtoH_v2", target, self.address, self.ends[1])
        return self.host


context, stream = ctypes.c_void_p(), ctypes.c_void_p()
driver("cuInit", 0)
driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
driver("cuCtxSetCurrent", context)
driver("cuStreamCreate", ctypes.byref(stream), 1)
ordered = culvert_mpix.StreamComm(MPI.COMM_WORLD, stream.value)
rank, size = ordered.comm.rank, ordered.comm.size
assert size == 3

# 1.5 in bfloat16, whose sum is 4.5.
halves = DeviceArray(numpy.full(5, 0x3FC0, dtype=numpy.uint16), "torch.bfloat16")
own = numpy.arange(6, dtype=numpy.int64) + 10 * rank
gathered, swapped = numpy.zeros(18, dtype=numpy.int64), own.copy()
share, largest, ring, copy = own[:2].copy(), own.copy(), own.copy(), own.copy()

ordered.Allreduce(MPI.IN_PLACE, halves)
ordered.Allgather(own, gathered)
ordered.Alltoall(MPI.IN_PLACE, swapped)
ordered.Reduce_scatter_block(own, share)
ordered.Reduce(own, largest, MPI.MAX, root=1)
ordered.Bcast([copy, MPI.BYTE], root=2)
request = ordered.Irecv(ring, (rank - 1) % size)
ordered.Send(own, (rank + 1) % size)
request.Wait()
request = ordered.Isend(ring, (rank + 1) % size, tag=1)
twice = numpy.zeros_like(own)
ordered.Recv(twice, tag=1)
request.Wait()
driver("cuStreamSynchronize", stream)

everyone = numpy.arange(6) + 10 * numpy.arange(3)[:, None]
assert (halves.get() == 0x4090).all(), halves.host
assert (gathered == everyone.ravel()).all(), gathered
assert (swapped == everyone[:, 2 * rank : 2 * rank + 2].ravel()).all(), swapped
assert (share == everyone.sum(axis=0)[2 * rank : 2 * rank + 2]).all(), share
assert (largest == (everyone[2] if rank == 1 else own)).all(), largest
assert (copy == everyone[2]).all(), copy
assert (twice == everyone[(rank - 2) % size]).all(), twice

assert raises(ValueError, ordered.Allreduce, own, share)
assert raises(ValueError, ordered.Alltoall, share, share)
assert raises(TypeError, ordered.Send, bytearray(4), 0)
assert raises(MPI.Exception, ordered.Send, own, size)
ordered.Free()
sys.stdout.write("right\n")
