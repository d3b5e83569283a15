from dataclasses import replace

import numpy as np
import pytest

import fastsr
from fastsr import plot


@pytest.fixture(scope="module")
def result(burst):
    return fastsr.super_resolve(burst.frames, 2, roi=(6, 11, 48, 60), reference=3, return_weights=True)


def pictures(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def test_interpolation_lines_up_with_the_result(result, burst):
    shown = pictures(plot.report(result, list(burst.frames), develop=lambda pixels: pixels / 255))
    np.testing.assert_allclose(shown[3], (result.image / 255).clip(0, 1))
    for before, after in zip(shown[:3], shown[3:6], strict=True):
        errors = [np.std(np.roll(before, shift, (0, 1)) - after) for shift in [0, (0, 1), (1, 0), (0, -1), (-1, 0)]]
        assert np.argmin(errors) == 0


def test_rejections_are_drawn_where_they_lie_in_the_reference(result, burst):
    weights = np.ones_like(result.weights)
    weights[:, 20:30, 40:50] = 0
    moved = replace(result, weights=weights, motion=fastsr.Motion.from_shifts([(2, -3)] * len(weights)))
    expected = np.ones((48, 60))
    expected[22 - 6 : 32 - 6, 37 - 11 : 47 - 11] = 0
    np.testing.assert_array_equal(pictures(plot.report(moved, burst.frames))[6], expected)


def test_the_charts_hold_the_result(result, burst):
    coverage, trust, convergence = plot.report(replace(result, weights=None), burst.frames).axes[6:]
    np.testing.assert_array_equal(coverage.collections[0].get_offsets(), result.phases.reshape(-1, 2)[:, ::-1])
    np.testing.assert_array_equal(trust.patches[0].get_data().values, result.trust)
    np.testing.assert_array_equal(convergence.lines[0].get_ydata(), result.costs)


def test_a_mosaic_is_shown_in_its_colours(result):
    mosaics = np.tile([[0.5, 0.9], [0.1, 0.5]], (10, 32, 40))
    coloured = replace(result, image=np.dstack([result.image] * 3))
    whole, first, second, *_ = pictures(plot.report(coloured, mosaics, bayer="GRBG", develop=lambda pixels: pixels))
    for before in whole, first, second:
        np.testing.assert_allclose(before, np.broadcast_to([0.9, 0.5, 0.1], before.shape), atol=1e-5)
