"""The CUDA tests run on a GPU, or on numba's simulator if NUMBA_ENABLE_CUDASIM=1; otherwise they are skipped."""

import sys

import numba
import pytest

from fastsr.core.devices import module_for


@pytest.fixture(scope="module")
def cupy():
    cuda = pytest.importorskip("numba.cuda")
    with pytest.MonkeyPatch.context() as patch:
        if numba.config.ENABLE_CUDASIM:
            import strict_cupy

            patch.setitem(sys.modules, "cupy", strict_cupy)
            patch.setattr(cuda, "as_cuda_array", lambda array, sync: array.data, raising=False)
            # Each simulated thread is a thread of Python.
            patch.setattr("fastsr.kernels.cuda.compiling.THREADS", 2)
            patch.setattr("fastsr.kernels.cuda.compiling.MOST_BLOCKS", 1)
        try:
            module = module_for("cuda")
        except (ImportError, ValueError) as error:
            pytest.skip(str(error))
        yield module
