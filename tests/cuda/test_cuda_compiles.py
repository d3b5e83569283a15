"""The simulator checks no types, so each kernel is also compiled to PTX, which needs no GPU."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

import fastsr
from fastsr.kernels.simd.compiling import digest_of_sources
from fastsr.model.blur import Blur
from fastsr.model.sampler import Sampler

pytestmark = pytest.mark.ptx


def signatures(dtype):
    from fastsr.kernels.cuda import frames, images

    def array(dimensions, kind=dtype):
        return np.zeros((2,) * dimensions, kind)

    where = Sampler(fastsr.Motion(np.eye(3)[None]), (2, 2), (2, 2), np.eye(3)).geometry
    bank, terms = fastsr.priors.Huber(1, 1).field(dtype=dtype).bank, Blur.gaussian(1.0, dtype).forward
    image, views, table, exact = array(3), array(4), array(2), np.float64
    return {
        frames._sample: (image, where, 0.0, image, array(5), views),
        frames._fold: (views, image, table, where, image, array(1), array(1)),
        frames._residuals: (image, where, views, image, table, array(1), image, views),
        frames._weigh: (views, views, table, 1.0, image, image),
        frames._accumulate: (views, where, views, image, table, array(2, exact), array(3, exact)),
        frames._evidence_of_flow: (views, where, views, image, table, array(2, np.int64), array(4, np.float32)),
        images._correlate: (image, terms, 0, 0, 0, 1, image),
        images._decimate: (table, terms, array(1, np.int64), table),
        images._expand: (table, terms, array(1, np.int64), table),
        images._mix: (table, image, image),
        images._stencil: (views, image, image),
        images._slopes: (image, image, bank, array(1, np.int64), views, image),
        images._gradient: (views, bank, image, image),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kernel_compiles(dtype, monkeypatch):
    pytest.importorskip("numba_cuda")
    if numba.config.ENABLE_CUDASIM:
        pytest.skip("the simulator compiles nothing")
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from fastsr.kernels.cuda import frames, images

    # Functions that kernels call would ask the driver what to compile for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))
    examples = signatures(dtype)
    everything = {
        each for module in (frames, images) for each in vars(module).values() if hasattr(each, "targetoptions")
    }
    assert {each for each in everything if not each.targetoptions.get("device")} == examples.keys()
    for kernel, arguments in examples.items():
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(map(typeof, arguments)), cc=(8, 0))
        assert ".entry" in ptx
        if dtype is np.float32 and kernel in vars(images).values():
            assert ".f64" not in ptx, f"{kernel.py_func.__name__} widens float32"
        assert digest_of_sources() in kernel._cache._impl.filename_base
