"""Runs mpi4py's tests, from their folder, with CuPy arrays alone. It takes main.py's arguments."""

import runpy
import sys
from collections.abc import Callable
from typing import Any

import cupy
import numpy

sys.modules["numba"] = None  # type: ignore[assignment]
sys.path.insert(0, "")
arrayimpl = __import__("arrayimpl")


def upload(
    self: Any, value: Any, typecode: str, shape: Any = None, readonly: bool = False
) -> None:
    """The tests fill unsigned arrays with -1, which CuPy refuses with NumPy 2."""
    self.array = cupy.asarray(arrayimpl.ArrayNumPy(value, typecode, shape).array)


def download(self: Any, index: Any) -> Any:
    """Comparing on the GPU would compile and launch a kernel for each element."""
    return numpy.asarray(self.array.get())[index]


def synchronised(call: Callable[..., Any]) -> Callable[..., Any]:
    """test_msgspec passes arrays to MPI while CuPy is still writing them."""

    def wait_and_call(*arguments: Any, **keywords: Any) -> Any:
        cupy.cuda.get_current_stream().synchronize()
        return call(*arguments, **keywords)

    return wait_and_call


msgspec = __import__("test_msgspec")
for name in ("Sendrecv", "Alltoallv", "Alltoallw", "Reduce", "ReduceScatter"):
    setattr(msgspec, name, synchronised(getattr(msgspec, name)))
arrayimpl.GPUArrayCuPy.__init__ = upload
arrayimpl.GPUArrayCuPy.__getitem__ = download
arrayimpl.ArrayBackends[:] = [arrayimpl.GPUArrayCuPy]
sys.argv[1:1] = ["--cupy"]
runpy.run_path("main.py", run_name="__main__")
