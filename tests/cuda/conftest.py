"""The CUDA tests run on a GPU, or on numba's simulator if NUMBA_ENABLE_CUDASIM=1; otherwise they are skipped."""

import sys

import numba
import numpy as np
import pytest

from fastsr.core import parallel
from fastsr.core.devices import module_for, on_device


@pytest.fixture(scope="module")
def cupy():
    cuda = pytest.importorskip("numba.cuda")
    with pytest.MonkeyPatch.context() as patch:
        if numba.config.ENABLE_CUDASIM:
            import strict_cupy

            patch.setitem(sys.modules, "cupy", strict_cupy)
            patch.setattr(cuda, "as_cuda_array", lambda array, sync: array.data, raising=False)
            patch.setattr(cuda, "external_stream", lambda address: address)
            # Each simulated thread is a thread of Python.
            patch.setattr("fastsr.kernels.cuda.compiling.THREADS", 2)
            patch.setattr("fastsr.kernels.cuda.compiling.MOST_BLOCKS", 1)
        try:
            module = module_for("cuda")
        except (ImportError, ValueError) as error:
            pytest.skip(str(error))
        yield module


@pytest.fixture
def quick_kernels(cupy, monkeypatch):
    """Under the simulator, which takes a millisecond a pixel, let the CPU's kernels stand in for their CUDA twins."""
    if not numba.config.ENABLE_CUDASIM:
        return
    from fastsr.kernels.cuda import KERNELS, upload

    run = parallel.run

    def unwrapped(value):
        if isinstance(value, tuple):
            return type(value)(*map(unwrapped, value))
        return value.data if on_device(value) else value

    def on_the_host(kernel, count, work, *arguments):
        if any(map(on_device, arguments)):
            assert kernel.__name__ in KERNELS
            sums = kernel.__name__ in ("dot", "advance", "gradient", "weigh", "accumulate", "evidence")
            assert isinstance(arguments[-1], np.ndarray) == sums
            arguments = map(unwrapped, (*map(upload, arguments[:-1]), arguments[-1]))
        run(kernel, count, work, *arguments)

    monkeypatch.setattr(parallel, "run", on_the_host)
