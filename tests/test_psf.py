import numpy as np
import pytest
from dense import gain, impulse_response, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import fastsr
from fastsr import ImagingOperator, Motion
from fastsr.psf import Gaussian, Kernel


def kernel_of(psf, scale):
    return impulse_response(psf.blur(np.broadcast_to(scale, 2).astype(float), np.float64))


def moments(kernel):
    places = np.indices(kernel.shape).reshape(2, -1) - len(kernel) // 2
    return places @ kernel.ravel(), (places * kernel.ravel()) @ places.T


@pytest.mark.parametrize(("sigma", "scale"), [(0.4, 2), (0.4, 3), (0.35, 4), (1.0, 2), (0.5, 8)])
def test_the_taps_are_the_textbook_gaussian_less_the_variance_of_sampling(sigma, scale):
    kernel, variance = kernel_of(Gaussian(sigma), scale), (sigma * scale) ** 2 - 1 / 6
    line = np.exp(-((np.arange(len(kernel)) - len(kernel) // 2) ** 2) / (2 * variance))
    assert kernel.sum() == pytest.approx(1)
    assert_allclose(kernel, np.outer(line, line) / line.sum() ** 2, atol=0.1 * kernel.max())
    assert_allclose(moments(kernel)[1], variance * np.eye(2), rtol=0.08, atol=1e-9)


def test_the_angle_turns_from_the_column_axis_towards_the_row_axis():
    _, axes = np.linalg.eigh(moments(kernel_of(Gaussian((0.3, 0.9), angle=30), 4))[1])
    assert np.degrees(np.arctan(axes[0, 1] / axes[1, 1])) == pytest.approx(30, abs=1)


@pytest.mark.parametrize("fill", [0.5, 1])
def test_sigma_is_that_of_the_whole_blur_whatever_the_fill(fill):
    assert_allclose(np.diag(moments(kernel_of(Gaussian(0.5, fill=fill), 4))[1]), 4 - 1 / 6, rtol=0.08)


@pytest.mark.parametrize("shape", [(9, 9), (10, 9), (10, 12)])
def test_a_kernel_is_the_image_of_a_point_about_the_centre_of_its_array(shape):
    rows, columns = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
    values = 5 * np.exp(-((rows - 0.8) ** 2 + (columns + 0.4) ** 2) / 2)
    kernel = kernel_of(Kernel(values), 3)
    assert kernel.sum() == pytest.approx(1)
    assert_allclose(moments(kernel)[0], (0.8, -0.4), atol=0.03)


def test_an_oversampled_kernel_equals_the_gaussian_it_was_drawn_from():
    values = np.exp(-((np.indices((41, 41)) - 20) ** 2).sum(axis=0) / (2 * 4.0**2))
    motion, x = Motion.from_shifts([(0, 0), (0.3, 0.6)]), np.random.default_rng(0).random(32 * 32)
    measured, drawn = (ImagingOperator((16, 16), 2, motion, psf) @ x for psf in (Kernel(values, 8), 0.5))
    assert_allclose(measured, drawn, atol=0.005)


@pytest.mark.parametrize(
    ("short", "explicit"),
    [
        (np.float32(0.5), Gaussian(0.5)),
        (np.array(0.5), Gaussian(0.5)),
        ((0.3, 0.6), Gaussian((0.3, 0.6))),
        ([0.3, 0.4, 0.5], [Gaussian(0.3), Gaussian(0.4), Gaussian(0.5)]),
        ([(0.3, 0.6), (0.4, 0.5), 0.7], [Gaussian((0.3, 0.6)), Gaussian((0.4, 0.5)), Gaussian(0.7)]),
        ([(0.3, 0.6)] * 3, Gaussian((0.3, 0.6))),
        (np.ones((3, 2)), Kernel(np.ones((3, 2)))),
        ([[1, 2], [3, 4]], Kernel(np.array([[1, 2], [3, 4]]))),
        (np.arange(27).reshape(3, 3, 3), [Kernel(each) for each in np.arange(27).reshape(3, 3, 3)]),
    ],
)
def test_short_forms(short, explicit):
    motion, x = Motion.from_shifts(np.full((3, 2), 0.2)), np.random.default_rng(0).random(256)
    assert_array_equal(*(ImagingOperator((8, 8), 2, motion, psf) @ x for psf in (short, explicit)))


@pytest.mark.parametrize("psf", [True, False, (0.3, 0.6), [(0.3, 0.6), (0.4, 0.5)]], ids=str)
def test_a_form_with_no_one_meaning_is_refused(psf):
    with pytest.raises(ValueError, match="psf"):
        ImagingOperator((8, 8), 2, Motion.from_shifts(np.zeros((2, 2))), psf)


@pytest.mark.parametrize("sigma", [0.3, 0.45, 0.7, 1.1])
def test_the_blind_estimate_is_near_and_costs_little(sigma):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((176, 176)), 2, 12, psf=sigma, margin=8)
    blind, told = fastsr.super_resolve(burst.frames, 2), fastsr.super_resolve(burst.frames, 2, psf=sigma)
    assert 0.8 * sigma < blind.settings["psf"].width(blind.grid.scale) < 1.15 * sigma
    assert gain(blind.image, burst) > gain(told.image, burst) - 1.2


def test_a_measured_asymmetric_kernel_is_undone(burst):
    smear = np.array([[0, 0, 0], [0, 0.55, 0.3], [0, 0.15, 0]])
    frames = ndimage.convolve(burst.frames, smear[None])
    values = np.zeros((13, 13))
    values[4:9:2, 4:9:2] = smear
    values = ndimage.gaussian_filter(values, 2 * burst.psf)
    right, mirrored = (fastsr.super_resolve(frames, 2, psf=psf).image for psf in (values, values[::-1, ::-1]))
    assert gain(right, burst) > 1.5
    assert rms(right - burst.truth) < 0.5 * rms(mirrored - burst.truth)


def test_a_psf_for_each_frame_beats_one_for_all(burst):
    sigmas, frames = np.resize([0.4, 0.8], 10), burst.frames.copy()
    frames[1::2] = fastsr.simulate(fastsr.scenes.dead_leaves((144, 176)), 2, 10, psf=0.8, margin=8).frames[1::2]
    each, one = (fastsr.super_resolve(frames, 2, psf=psf, noise=2, loss="squared").image for psf in (sigmas, 0.4))
    assert gain(each, burst) > gain(one, burst) + 1
    measured = fastsr.super_resolve(frames, 2)
    assert gain(measured.image, burst) > gain(each, burst) - 1
    widths = np.array([psf.width(np.full(2, 2.0)) for psf in measured.settings["psf"]])
    assert widths[1::2] ** 2 - widths[::2] ** 2 == pytest.approx(0.8**2 - 0.4**2, abs=0.15)
