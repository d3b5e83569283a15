import numpy as np
import pytest
from dense import rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import fastsr
from fastsr.estimation.bayes.normals import normals


def textured(shape, channels=()):
    """A scene with the spectrum of photographs, whose contrast changes from place to place."""
    rng = np.random.default_rng(0)
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")) + 0.02
    planes = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, *shape))) / frequency).real
    contrast = ndimage.gaussian_filter(rng.normal(size=shape), 6)
    planes *= 3 * np.exp(0.7 * contrast / contrast.std())
    return 120 + (np.moveaxis(planes[0] + 0.3 * planes[1:], 0, 2) if channels else planes[0])


def inside(result, truth):
    return np.mean(np.abs(result.image - truth) <= 2 * result.std)


@pytest.mark.parametrize(("scale", "count", "noise"), [(2, 10, 2), (2, 4, 8), (3, 16, 0.5), (4, 8, 3), (2, 1, 2)])
def test_about_95_in_100_errors_are_within_two_deviations(scale, count, noise):
    burst = fastsr.simulate(textured((160, 160)), scale, count, noise=noise, margin=8)
    result = fastsr.super_resolve(burst.frames, scale, psf=burst.psf, uncertainty=True)
    assert 0.88 < inside(result, burst.truth) < 0.99


@pytest.mark.parametrize("bayer", [None, "RGGB"])
def test_colour_is_calibrated_too(bayer):
    burst = fastsr.simulate(textured((128, 128), 3), 2, 16, margin=8)
    rows, columns = np.indices(burst.frames.shape[1:3])
    frames = burst.frames[:, rows, columns, rows % 2 + columns % 2] if bayer else burst.frames
    result = fastsr.super_resolve(frames, 2, psf=burst.psf, bayer=bayer, uncertainty=True, samples=1)
    assert result.std.shape == result.samples.shape[1:] == burst.truth.shape
    assert 0.88 < inside(result, burst.truth) < 0.99


@pytest.mark.parametrize("prior", ["huber-blend", "gaussian-process", "none"])
def test_the_image_is_the_same_and_edges_are_less_sure(burst, prior):
    plain, result = (
        fastsr.super_resolve(burst.frames, 2, psf=0.4, prior=prior, uncertainty=asked) for asked in (False, True)
    )
    assert plain.std is None and result.samples is None
    assert_array_equal(result.image, plain.image, strict=True)
    slopes = ndimage.gaussian_gradient_magnitude(burst.truth, 1)
    low, high = np.quantile(slopes, (0.2, 0.8))
    assert result.std[slopes > high].mean() > 1.5 * result.std[slopes < low].mean()
    assert inside(result, burst.truth) > 0.93
    assert rms(result.std) < 3 * rms(result.image - burst.truth)


def test_it_grows_where_frames_are_masked_or_rejected(burst):
    masks, spoiled, place = np.ones(burst.frames.shape, bool), burst.frames.copy(), np.s_[50:80, 60:100]
    masks[1:, 20:45, 25:55] = False
    spoiled[2:, 20:45, 25:55] += 150
    whole, masked, rejected = (
        fastsr.super_resolve(frames, 2, psf=burst.psf, masks=masks, uncertainty=True).std[place].mean()
        for frames, masks in ((burst.frames, None), (burst.frames, masks), (spoiled, None))
    )
    assert min(masked, rejected) > 1.2 * whole


def test_a_hole_in_every_frame_is_far_less_sure(burst):
    mask = np.ones(burst.frames.shape[1:], bool)
    mask[20:40, 30:50] = False
    std = fastsr.super_resolve(burst.frames, 2, masks=mask, uncertainty=True).std
    assert std[55:65, 75:85].mean() > 2 * np.median(std)


def test_samples_differ_and_scatter_about_the_image_by_the_deviation(burst):
    result = fastsr.super_resolve(burst.frames, 2, uncertainty=True, samples=6)
    assert rms((result.samples - result.image) / result.std) == pytest.approx(1, abs=0.1)
    assert rms(result.samples[0] - result.samples[1]) > rms(result.std)


def test_tiles_agree(burst):
    whole, tiled = (fastsr.super_resolve(burst.frames, 2, uncertainty=True, samples=1, tile=tile) for tile in (999, 64))
    assert tiled.tiles > 1
    assert rms(tiled.std / whole.std - 1) < 0.03
    assert rms(tiled.samples - whole.samples) < 0.1 * rms(whole.std)


def test_it_is_in_the_units_of_the_frames(burst):
    first, second = (fastsr.super_resolve(f, 2, uncertainty=True).std for f in (burst.frames, burst.frames * 64 + 999))
    assert_allclose(second, 64 * first, rtol=0.05)


def test_noise_is_white_and_depends_only_on_its_seed_and_place():
    large, small = normals((1, 2), (-100, -7), (2, 300, 200)), normals((1, 2), (20, 90), (2, 100, 50))
    assert_array_equal(small, large[:, 120:220, 97:147])
    assert (large.mean(), large.std()) == pytest.approx((0, 1), abs=0.01)
    others = normals((1, 3), (-100, -7), large.shape), large[::-1], np.roll(large, 1, 1), np.roll(large, 1, 2)
    assert max(abs(np.mean(large * other)) for other in others) < 0.015


@pytest.mark.parametrize("samples", [-1, 1.5, "3"])
def test_a_bad_number_of_samples_is_refused(burst, samples):
    with pytest.raises(ValueError, match="samples"):
        fastsr.super_resolve(burst.frames, 2, samples=samples)
