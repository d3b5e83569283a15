"""Long, nearly level rows are sampled along runs. They must give what a sparse matrix of the same points gives."""

import numpy as np
import pytest
from dense import about_centre, moved
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse

from fastsr import Motion
from fastsr.core.grid import resizing
from fastsr.kernels import sampling
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.model.sampler import Sampler

SHAPE = 12, 300
TERMS = [
    {},
    {"shift": (0.3, -1.6)},
    {"shift": (-0.4, 2.2), "degrees": 0.2, "zoom": 1.002},
    {"degrees": -0.3, "zoom": 0.997},
    {"shift": (0.1, 0.2), "tilt": 1e-5},
]
MATRICES = np.array([about_centre(SHAPE, **terms) for terms in TERMS])


def sampler_and_matrix(scale, flowing, inset=0.0):
    pixels, (height, width) = np.indices(SHAPE), np.multiply(SHAPE, scale)
    points = np.array([moved(each, pixels) for each in MATRICES])
    flow = np.float32(points - pixels + 0.2 * np.sin(pixels[1] / 70))
    motion, points = (Motion.from_flow(flow), pixels + flow.astype(float)) if flowing else (Motion(MATRICES), points)
    y, x = (scale * (points.swapaxes(0, 1).reshape(2, -1) + 0.5) - 0.5).round(11)
    bounds = inset - 0.01, height - 0.99 - inset, inset - 0.01, width - 0.99 - inset
    seen = np.flatnonzero((y >= bounds[0]) & (y <= bounds[1]) & (x >= bounds[2]) & (x <= bounds[3]))
    matrix, y, x = sparse.csr_array((len(y), height * width)), y[seen].clip(0, height - 1), x[seen].clip(0, width - 1)
    for down, right in np.ndindex(2, 2):
        row, column = np.minimum(y.astype(int), height - 2) + down, np.minimum(x.astype(int), width - 2) + right
        shares = (1 - np.abs(y - row)) * (1 - np.abs(x - column))
        matrix += sparse.csr_array((shares, (seen, row * width + column)), matrix.shape)
    return Sampler(motion, SHAPE, (int(height), int(width)), resizing(scale), bounds=bounds), matrix


@pytest.mark.parametrize("inset", [0, 3.3])
@pytest.mark.parametrize("flowing", [False, True])
@pytest.mark.parametrize("scale", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-9)])
def test_sampling_and_the_fold_are_the_sparse_matrix(scale, flowing, inset, dtype, tolerance):
    (sampler, matrix), rng = sampler_and_matrix(scale, flowing, inset), np.random.default_rng(0)
    image, weights = rng.random((1, *sampler.image_shape), dtype), rng.random(sampler.shape, dtype)
    views, fold = sampler.sample(image), Fold.empty(Blur.gaussian(0.0, dtype), sampler.image_shape)
    fold.add(sampler, views, weights)
    expected = matrix.T @ (weights.ravel() * (matrix @ image.ravel()))
    assert_allclose(views.ravel(), matrix @ image.ravel(), atol=tolerance)
    assert_allclose(fold.sums.ravel(), expected, atol=tolerance)
    assert_allclose(fold.normal(image).ravel(), expected, atol=tolerance)


@pytest.mark.parametrize("flowing", [False, True])
@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_a_band_writes_only_its_own_rows_and_the_same_bits(scale, flowing):
    (sampler, _), rng = sampler_and_matrix(scale, flowing), np.random.default_rng(0)
    views, weights = rng.random((5, 1, *SHAPE), np.float32), rng.random((5, *SHAPE), np.float32)

    def folded(start, stop):
        planes, lighting = np.zeros((5, 1, *sampler.image_shape), np.float32), np.float32([[1.1, 0.1]] * 5)
        sampling.fold(
            start, stop, views, weights, lighting, sampler.geometry, 12.0 * flowing, 128, planes[0], planes[1:]
        )
        return planes

    whole = folded(0, sampler.image_shape[0])
    for row in range(sampler.image_shape[0]):
        band = folded(row, row + 1)
        assert_array_equal(band[:, :, row], whole[:, :, row])
        assert not np.delete(band, row, axis=2).any()


@pytest.mark.parametrize("steps", [(1, 1), (2, 3), (3, 2), (4, 4), (7, 6)])
def test_decimating_reads_the_full_blur_and_expanding_is_its_adjoint(steps):
    rng, steps = np.random.default_rng(0), np.array(steps)
    kernel, coarse = rng.normal(size=(5, 5)), rng.normal(size=(7, 70))
    blur, fine = Blur.from_kernel(kernel, np.float64), rng.normal(size=(np.array(coarse.shape) - 1) * steps + 5)
    decimated, expanded, spaced = np.empty_like(coarse), np.empty_like(fine), np.zeros(np.subtract(fine.shape, 4))
    blur.decimate(fine, steps, decimated)
    blur.expand(coarse, steps, expanded)
    spaced[:: steps[0], :: steps[1]] = coarse
    assert_allclose(decimated, signal.correlate2d(fine, kernel, "valid")[:: steps[0], :: steps[1]], atol=1e-12)
    assert_allclose(expanded, signal.convolve2d(spaced, kernel), atol=1e-12)


@pytest.mark.parametrize(
    ("channels", "mosaic", "planes", "stencil_planes", "message"),
    [
        (3, None, 1, 1, "3 planes, but the image has 1"),
        (1, None, 3, 1, "1 planes, but the image has 3"),
        (1, [[0, 1], [1, 2]], 1, 3, "3 planes, but the image has 1"),
        (1, [[0, 1], [1, 2]], 3, 1, "the stencil must have shape"),
    ],
)
def test_the_fold_refuses_planes_that_do_not_fit_the_views(channels, mosaic, planes, stencil_planes, message):
    sampler = Sampler(Motion(MATRICES), SHAPE, SHAPE, np.eye(3), mosaic=mosaic)
    fold = Fold.empty(Blur.gaussian(0.0), SHAPE, planes, stencil_planes)
    with pytest.raises(ValueError, match=message):
        fold.add(sampler, np.ones((len(MATRICES), channels, *SHAPE), np.float32))
    assert not fold.sums.any()
