import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsr
from fastsr import ImagingOperator, Motion, priors, super_resolve
from fastsr.core import parallel
from fastsr.core.grid import resizing
from fastsr.kernels import flow, unpacking, weights
from fastsr.model.blur import Blur
from fastsr.model.burst import MOSAICS, Views
from fastsr.model.fold import Fold
from fastsr.model.sampler import Sampler
from fastsr.model.vectors import advance, combine, dot
from fastsr.registration.gauss_newton import gather, with_slopes
from fastsr.solve.basis import mix

pytestmark = pytest.mark.cuda

MATRICES = np.eye(3) + np.random.default_rng(0).normal(size=(2, 3, 3)) * [
    [0.02, 0.02, 1],
    [0.02, 0.02, 1],
    [0.002, 0.002, 0],
]
FLOWING = Motion(MATRICES, np.random.default_rng(1).normal(0, 0.3, (2, 2, 3, 3)).astype(np.float32), 4)
SAMPLERS = {
    "homography": (Sampler(Motion(MATRICES), (6, 7), (12, 14), resizing(2)), 2, 2),
    "flow on a mosaic": (Sampler(FLOWING, (6, 7), (12, 14), resizing(2), mosaic=MOSAICS["GRBG"]), 3, 1),
}


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.fixture
def agree(cupy):
    """Check that a function of arrays returns the same arrays on the GPU, and leaves those it changes alike."""

    def check(function, *arrays, tolerance=3e-5):
        ours, theirs = [array.copy() for array in arrays], [cupy.asarray(array) for array in arrays]
        for here, there in zip([function(*ours), *ours], [function(*theirs), *theirs], strict=True):
            if here is not None:
                there = cupy.asnumpy(there) if hasattr(there, "__cuda_array_interface__") else there
                assert_allclose(there, here, rtol=0, atol=tolerance * np.nanmax(np.abs(here)))

    return check


@pytest.mark.parametrize(("sampler", "planes", "channels"), SAMPLERS.values(), ids=SAMPLERS)
class TestPassesOverFrames:
    def test_sample(self, agree, sampler, planes, channels):
        agree(lambda image: sampler.sample(image, np.nan), noise(planes, 12, 14))
        agree(lambda image: sampler.with_slopes(image)[1], noise(planes, 12, 14))

    def test_fold(self, agree, sampler, planes, channels):
        arrays = noise(2, channels, 6, 7), noise(planes, 12, 14), noise(4, planes // channels, 12, 14), noise(2, 6, 7)
        agree(lambda *each: sampler.fold(*each, np.array([[1.2, 0.1], [0.7, -0.3]])), *arrays)
        agree(sampler.fold, *arrays[:2])

    @pytest.mark.parametrize("limits", [(4, 1.2, 3, 0), (np.inf, np.inf, np.inf, 0.5)], ids=["robust", "l1"])
    def test_weigh(self, agree, sampler, planes, channels, limits):
        table = np.float32([[1.1, 0.1, 0.5, 0.2, 0.1, 1.2, 1.3, 1.5, 0.1, 0.8, 0.1, *limits, 2, 1]] * 2)

        def weigh(image, views, masks, verdict, out):
            losses = np.empty(12)
            settings = table, np.float32([1, 0.5]), verdict, 2.0
            parallel.run(weights.weigh, 12, 0, image, sampler.geometry, views, masks, *settings, out, losses)
            return losses

        masks = np.maximum(noise(2, 6, 7) + 1, 0)
        agree(
            weigh,
            noise(planes, 12, 14),
            noise(2, channels, 6, 7),
            masks,
            noise(planes // channels, 12, 14) / 2,
            0 * masks,
            tolerance=2e-4,
        )

    def test_gauss_newton(self, agree, sampler, planes, channels):
        camera = np.float32([[1.1, 0.1, 2, 0.5]] * 2)
        arrays = noise(planes, 12, 14), noise(2, channels, 6, 7), np.abs(noise(2, 6, 7))

        def evidence(image, *views):
            out, corners = np.zeros((2, 8, 9, 5), np.float32), np.zeros((2, 2), np.int64)
            parallel.run(flow.evidence, 2, 0, with_slopes(image), sampler.geometry, *views, camera, corners, out)
            return out

        agree(lambda image, *views: gather(with_slopes(image), sampler, Views(*views), camera, (6, 7)), *arrays)
        agree(evidence, *arrays)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-5), (np.float64, 1e-12)])
def test_blur_and_normal(agree, dtype, tolerance):
    blur, image = Blur.from_kernel(noise(3, 5, dtype=float), dtype), noise(2, 4, 7, dtype=dtype)
    fold = Fold.empty(blur, (4, 7))
    fold.add(Sampler(Motion(MATRICES), (4, 7), (4, 7), np.eye(3)), noise(2, 1, 4, 7, dtype=dtype))
    agree(lambda image: blur(image, adjoint=True, rows=range(1, 4, 2)), image, tolerance=tolerance)
    steps, fine, coarse = np.array([2, 3]), noise(7, 11, dtype=dtype), noise(2, 3, dtype=dtype)
    agree(lambda fine, out: blur.decimate(fine, steps, out), fine, coarse, tolerance=tolerance)
    agree(lambda coarse, out: blur.expand(coarse, steps, out), coarse, fine, tolerance=tolerance)
    agree(lambda image, stencil: Fold(blur, stencil, image).normal(image), image, fold.stencil, tolerance=tolerance)


@pytest.mark.parametrize("name", priors.NAMED)
def test_priors(agree, name):
    field = priors.NAMED[name]().guessed(priors.base.Scene(0.5, 1, 2, 2, 0.4, 0.1)).field()
    agree(field, noise(2, 6, 7), noise(2, 6, 7) + 1, noise(2, 6, 7))
    agree(lambda image, vector: field.subproblem(image)(vector), noise(1, 6, 7), noise(1, 6, 7) ** 2)


def test_vectors(agree):
    agree(lambda x, y: dot(combine(2, x, -3, y, y), mix(noise(3, 3), x)), noise(3, 4, 5), noise(3, 4, 5) ** 2)
    agree(lambda *arrays: np.array(advance(0.7, *arrays)), *(noise(2, 4, 5) + offset for offset in range(4)))


@pytest.mark.parametrize("planes", [1, 3])
def test_unpack(agree, planes):
    levels = noise(2, 3)
    agree(
        lambda pixels, out: parallel.run(unpacking.unpack, 2, 0, pixels, levels, 1, out),
        noise(2, 15),
        noise(planes, 4, 5),
    )


@pytest.mark.parametrize("order", ["blur-first", "warp-first"])
def test_the_operator(cupy, agree, order):
    host, device = (ImagingOperator((5, 6), 2, MATRICES, order=order, device=name) for name in ("cpu", "cuda"))
    for there, here in [(device, host), (device.T, host.T), (device.normal(noise(60)), host.normal(noise(60)))]:
        x = noise(here.shape[1])
        assert_allclose(cupy.asnumpy(there @ cupy.asarray(x)), here @ x, atol=3e-5)
    assert_allclose(device @ noise(120), host @ noise(120), atol=3e-5)
    with pytest.raises(ValueError, match="cuda"):
        host @ cupy.asarray(noise(120))


def test_a_whole_solve(cupy):
    frames = fastsr.simulate(fastsr.scenes.dead_leaves((96, 96))[:15, :18], 1.5, 3, shift=0.7).frames
    options = {"motion": "translation", "solver": fastsr.solvers.ConjugateGradient(2, rounds=2), "psf": 0.3}
    there, here = (super_resolve(frames, 1.5, device=device, **options).image for device in ("cuda", "cpu"))
    assert type(there) is np.ndarray
    assert_allclose(there, here, atol=0.05)


def test_small_inputs_are_uploaded_once_but_follow_a_change(cupy):
    matrix, image = noise(2, 2), noise(2, 2, 3)
    there = cupy.asarray(image)
    mix(matrix, there)
    before = len(getattr(cupy, "uploads", []))
    mix(matrix, there)
    assert len(getattr(cupy, "uploads", [])) == before
    matrix *= 2
    assert_allclose(cupy.asnumpy(mix(matrix, there)), mix(matrix, image), atol=1e-5)


def test_kernels_launch_on_the_current_stream(cupy, monkeypatch):
    from fastsr.kernels.cuda import compiling

    class Kernel:
        def __getitem__(self, configuration):
            streams.append(configuration[2])
            return lambda: None

    streams, stream = [], cupy.cuda.Stream()
    monkeypatch.setattr(compiling, "_stream", lambda device, address: address)
    with stream:
        compiling.launch(Kernel(), 1)
    compiling.launch(Kernel(), 1)
    assert streams == [stream.ptr, 0]
