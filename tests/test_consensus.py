"""The image is what the frames agree on, whatever is wrong with the first."""

from dataclasses import replace

import numpy as np
import pytest
from dense import gain, rms
from scipy import fft, ndimage

import fastsr

SCENE = fastsr.scenes.dead_leaves((144, 176))


def restore(frames, **options):
    return fastsr.super_resolve(frames, 2, **options)


@pytest.fixture(scope="module")
def noiseless():
    return fastsr.simulate(SCENE, 2, 16, margin=8, noise=0)


@pytest.mark.parametrize("reference", ["auto", 0])
@pytest.mark.parametrize("shake", [np.ones((1, 5)), np.eye(3)], ids=["level", "diagonal"])
def test_a_shaken_first_frame_costs_little(burst, reference, shake):
    frames = burst.frames.copy()
    frames[0] = ndimage.convolve(frames[0], shake / shake.sum())
    result = restore(frames, reference=reference)
    assert gain(result.image, burst) > gain(restore(burst.frames).image, burst) - 1
    assert result.lighting.gains == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("reference", ["auto", 0])
def test_a_noisy_first_frame_leaves_no_grain(burst, reference):
    frames = burst.frames.copy()
    frames[0] += np.random.default_rng(0).normal(0, 12, frames[0].shape)
    assert gain(restore(frames, reference=reference).image, burst) > gain(restore(burst.frames).image, burst) - 0.7


def test_a_trail_and_cosmic_rays_in_the_first_frame_are_left_out():
    frames = fastsr.simulate(fastsr.scenes.stars((160, 160)), 2, 8, motion="translation").frames
    marks = np.zeros_like(frames)
    marks[0, np.arange(80) // 2 + 20, np.arange(80)] = 100
    marks[0, 10, 10:13] = marks[0, 60:64, 30] = 500
    assert abs((restore(frames + marks).image - restore(frames).image).sum() / 4) < 0.05 * marks.sum()


@pytest.mark.parametrize("speed", [1.7, 9, 30, 200])
def test_a_moving_thing_is_whole_or_absent(burst, speed):
    def scene(time):
        canvas = np.pad(SCENE, ((0, 0), (0, 2000)))
        canvas[56:88, round(40 + speed * time) :][:, :32] = 255 - fastsr.scenes.dead_leaves((32, 32), rng=3)
        return canvas[:, :176]

    shots = [fastsr.simulate(scene(k), 2, motion=burst.matrices[k : k + 1], margin=8, rng=k) for k in range(10)]
    image, track = restore(np.concatenate([shot.frames for shot in shots])).image, np.s_[48:80, 32:]
    whole, absent = (gain(image, each, part=track) for each in (shots[0], burst))
    assert max(whole, absent) > -0.3
    assert whole > absent or speed > 20


def photons(clean, rng):
    return rng.poisson(clean / 40) * 40.0


def blotches(clean, rng):
    return clean + ndimage.gaussian_filter(rng.normal(0, 30, clean.shape), (0, 1.2, 1.2))


def blocks(clean, rng):
    """As JPEG rounds the waves of each block."""
    tiles = (clean + rng.normal(0, 1, clean.shape)).reshape(-1, 8, 8, 10, 8)
    waves = fft.dctn(tiles, axes=(2, 4), norm="ortho")
    return fft.idctn(np.round(waves / 30) * 30, axes=(2, 4), norm="ortho").reshape(clean.shape).round()


@pytest.mark.parametrize("spoil", [photons, blotches, blocks])
def test_being_robust_costs_little_under_any_noise(noiseless, spoil):
    frames = spoil(noiseless.frames.clip(0), np.random.default_rng(0))
    robust, squared = (rms(restore(frames, loss=loss).image - noiseless.truth) for loss in ("robust", "squared"))
    assert robust < 1.035 * squared


def test_the_noise_of_photons_grows_with_the_brightness(noiseless):
    noise = restore(np.random.default_rng(0).poisson(noiseless.frames.clip(0) * 2) / 2).settings["noise"]
    levels = np.array([60.0, 200])
    assert np.median(noise.sigmas) * np.sqrt(noise.growth(levels)) == pytest.approx(np.sqrt(levels / 2), rel=0.2)


def test_correlated_noise_is_told_from_white(noiseless, burst):
    assert restore(blotches(noiseless.frames, np.random.default_rng(0))).settings["noise"].correlation > 5
    assert restore(burst.frames).settings["noise"].correlation < 1.5


def test_each_channel_has_its_own_noise(colour_burst):
    frames = colour_burst.frames.copy()
    frames[..., 2] += np.random.default_rng(0).normal(0, np.sqrt(8**2 - 2**2), frames.shape[:3])
    noise = restore(frames).settings["noise"]
    assert np.median(noise.sigmas) * noise.channels == pytest.approx([2, 2, 8], rel=0.25)


def test_a_repeated_frame_counts_once(burst):
    result = restore(burst.frames[[0, 1, 2, 3, 3, 3, 3, 4, 5, 6, 7, 8, 9]])
    assert result.settings["noise"].shares == pytest.approx([1] * 3 + [0.25] * 4 + [1] * 6, abs=0.1)
    assert gain(result.image, burst) > gain(restore(burst.frames).image, burst) - 0.2


def test_seasons_do_not_pass_for_blur(noiseless):
    """A frame whose fine contrast is higher in places is not sharper than the rest."""
    rng, frames = np.random.default_rng(0), noiseless.frames[:9]
    detail = frames - ndimage.gaussian_filter(frames, (0, 2, 2))
    seasons = ndimage.gaussian_filter(rng.normal(0, 5, frames.shape), (0, 2, 2)) + rng.normal(0, 0.1, (9, 1, 1))
    result = restore(frames + detail * seasons + rng.normal(0, 2, frames.shape), reference="mean")
    assert isinstance(result.settings["psf"], fastsr.psf.Gaussian)


def test_a_smeared_psf_adds_its_covariance():
    point, offsets = np.zeros(41 * 41), np.indices((41, 41)).reshape(2, -1) - 20
    point[len(point) // 2] = 1

    def covariance(psf):
        seen = fastsr.ImagingOperator((41, 41), 1, fastsr.Motion(np.eye(3)[None]), psf=psf) @ point
        return (offsets * seen) @ offsets.T

    base = fastsr.psf.Gaussian(0.8)
    added = covariance(fastsr.psf.Smeared(base, (2.0, 0.8, 1.0))) - covariance(base)
    assert added == pytest.approx(np.array([[2, 0.8], [0.8, 1]]), abs=0.1)


def test_the_noise_can_be_passed_back_in(colour_burst):
    frames = colour_burst.frames[[0, 1, 1, 2, 3, 4]] * [1, 1, 3]
    noise = restore(frames).settings["noise"]
    again = restore(frames, noise=replace(noise, tails=2.0)).settings["noise"]
    assert (again.tails, again.correlation) == (2, noise.correlation)
    assert again.channels == pytest.approx(noise.channels)
    assert again.shares == pytest.approx(noise.shares)
