"""Culvert's 16-bit float datatypes and stream calls, for mpi4py 4.

mpi4py takes a bfloat16 array for bytes, and MPI.SUM then adds those bytes. So name the type:

    comm.Allreduce(MPI.IN_PLACE, [tensor, culvert_mpix.BFLOAT16], op=MPI.SUM)

A StreamComm puts calls on a CUDA stream, and knows bfloat16 by itself:

    ordered = culvert_mpix.StreamComm(MPI.COMM_WORLD, torch.cuda.current_stream())
    ordered.Allreduce(MPI.IN_PLACE, tensor)
"""

import ctypes
from pathlib import Path
from typing import Any

from mpi4py import MPI

__all__ = ["BFLOAT16", "FLOAT16", "StreamComm", "StreamRequest"]

_library = ctypes.CDLL(str(Path(__file__).parents[2] / "libculvert_mpix.so.0"))
_handles = (ctypes.c_size_t * 2).in_dll(_library, "culvert_mpix_datatypes")

FLOAT16: MPI.Datatype = MPI.Datatype.fromhandle(_handles[0])
BFLOAT16: MPI.Datatype = MPI.Datatype.fromhandle(_handles[1])

if MPI.Is_initialized() and BFLOAT16.Get_size() == 0:
    raise ImportError("this job does not run on Culvert; start it with culvert-run")

# By the names that NumPy, CuPy and PyTorch share.
_DATATYPES = {
    "bfloat16": BFLOAT16,
    "bool": MPI.C_BOOL,
    "complex64": MPI.C_FLOAT_COMPLEX,
    "complex128": MPI.C_DOUBLE_COMPLEX,
    "float16": FLOAT16,
    "float32": MPI.FLOAT,
    "float64": MPI.DOUBLE,
    **{
        f"{sign}int{bits}": getattr(MPI, f"{sign.upper()}INT{bits}_T")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
_INT_MAX = 2**31 - 1

# An array, a list of an array and its MPI datatype, or MPI.IN_PLACE.
Buffer = Any
_Elements = tuple[ctypes.c_void_p, int, ctypes.c_void_p]


def _call(name: str, *arguments: object) -> None:
    code = getattr(_library, f"MPIX_{name}")(*arguments)
    if code != MPI.SUCCESS:
        raise MPI.Exception(code)


def _pointer(owner: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(owner.handle)


def _elements(buffer: Buffer, *, written: bool, blocks: int = 1) -> _Elements:
    """The address, the count in each of so many blocks, and the datatype."""
    if buffer is MPI.IN_PLACE:
        return ctypes.c_void_p(int(MPI.IN_PLACE)), 0, _pointer(MPI.BYTE)
    if isinstance(buffer, list | tuple):
        array, datatype = buffer
    else:
        array = buffer
        name = str(getattr(array, "dtype", None)).removeprefix("torch.")
        if name not in _DATATYPES:
            raise TypeError(f"dtype {name} has no datatype; pass [array, datatype]")
        datatype = _DATATYPES[name]
    memory = MPI.buffer.frombuffer(array, readonly=not written)
    count, rest = divmod(memory.nbytes, datatype.extent * blocks)
    if rest != 0:
        raise ValueError(f"{memory.nbytes} bytes are not {blocks} whole blocks")
    if count > _INT_MAX:
        raise OverflowError(f"MPI cannot count {count} elements")
    return ctypes.c_void_p(memory.address), count, _pointer(datatype)


def _reduction(
    sendbuf: Buffer, recvbuf: Buffer, blocks: int = 1
) -> tuple[ctypes.c_void_p, ctypes.c_void_p, int, ctypes.c_void_p]:
    """The two addresses, the count of the result, and the datatype."""
    source, count, datatype = _elements(sendbuf, written=False, blocks=blocks)
    if recvbuf is None:
        return source, ctypes.c_void_p(), count, datatype
    in_place = sendbuf is MPI.IN_PLACE
    target, kept, kept_type = _elements(
        recvbuf, written=True, blocks=blocks if in_place else 1
    )
    if not in_place and (kept, kept_type.value) != (count, datatype.value):
        raise ValueError("the two buffers differ in their size or datatype")
    return source, target, kept, kept_type


class StreamRequest:
    """An enqueued Isend or Irecv."""

    def __init__(self, name: str, *arguments: object) -> None:
        self._handle = ctypes.c_void_p()
        _call(name, *arguments, ctypes.byref(self._handle))

    def Wait(self) -> None:
        """Makes the stream's later work wait for the message."""
        _call("Wait_enqueue", ctypes.byref(self._handle), None)


class StreamComm:
    """A copy of a communicator, whose calls run in a CUDA stream's order.

    Every rank makes it. The stream is CuPy's or PyTorch's, or a cudaStream_t as an integer.
    A call returns at once, and its arrays must exist until the stream has done it.
    """

    def __init__(self, parent: MPI.Intracomm, stream: Any) -> None:
        address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        info = MPI.Info.Create(
            {"type": "cudaStream_t", "value": bytes(ctypes.c_void_p(address)).hex()}
        )
        made, handle = ctypes.c_void_p(), ctypes.c_void_p()
        try:
            _call("Stream_create", _pointer(info), ctypes.byref(made))
            _call("Stream_comm_create", _pointer(parent), made, ctypes.byref(handle))
        finally:
            info.Free()
            if made:
                _call("Stream_free", ctypes.byref(made))
        self.comm = MPI.Intracomm.fromhandle(handle.value or 0)
        """The communicator itself, for ordinary calls."""

    def Free(self) -> None:
        self.comm.Free()

    def _enqueue(self, name: str, *arguments: object) -> None:
        _call(f"{name}_enqueue", *arguments, _pointer(self.comm))

    def Send(self, buf: Buffer, dest: int, tag: int = 0) -> None:
        self._enqueue("Send", *_elements(buf, written=False), dest, tag)

    def Recv(
        self, buf: Buffer, source: int = MPI.ANY_SOURCE, tag: int = MPI.ANY_TAG
    ) -> None:
        elements = _elements(buf, written=True)
        _call("Recv_enqueue", *elements, source, tag, _pointer(self.comm), None)

    def Isend(self, buf: Buffer, dest: int, tag: int = 0) -> StreamRequest:
        elements = _elements(buf, written=False)
        return StreamRequest("Isend_enqueue", *elements, dest, tag, _pointer(self.comm))

    def Irecv(
        self, buf: Buffer, source: int = MPI.ANY_SOURCE, tag: int = MPI.ANY_TAG
    ) -> StreamRequest:
        elements = _elements(buf, written=True)
        comm = _pointer(self.comm)
        return StreamRequest("Irecv_enqueue", *elements, source, tag, comm)

    def Bcast(self, buf: Buffer, root: int = 0) -> None:
        self._enqueue("Bcast", *_elements(buf, written=self.comm.rank != root), root)

    def Allgather(self, sendbuf: Buffer, recvbuf: Buffer) -> None:
        self._enqueue(
            "Allgather",
            *_elements(sendbuf, written=False),
            *_elements(recvbuf, written=True, blocks=self.comm.size),
        )

    def Alltoall(self, sendbuf: Buffer, recvbuf: Buffer) -> None:
        self._enqueue(
            "Alltoall",
            *_elements(sendbuf, written=False, blocks=self.comm.size),
            *_elements(recvbuf, written=True, blocks=self.comm.size),
        )

    def Allreduce(self, sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> None:
        self._enqueue("Allreduce", *_reduction(sendbuf, recvbuf), _pointer(op))

    def Reduce(
        self, sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM, root: int = 0
    ) -> None:
        result = recvbuf if self.comm.rank == root else None
        self._enqueue("Reduce", *_reduction(sendbuf, result), _pointer(op), root)

    def Reduce_scatter_block(
        self, sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM
    ) -> None:
        operands = _reduction(sendbuf, recvbuf, self.comm.size)
        self._enqueue("Reduce_scatter_block", *operands, _pointer(op))
