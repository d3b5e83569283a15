from dataclasses import replace

import numpy as np
import pytest
from dense import gain, interpolated, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import fastsr
from fastsr.model.stack import Stack


def restore(frames, **options):
    return fastsr.super_resolve(frames, 2, psf=0.4, **options)


@pytest.fixture(scope="module")
def clean(burst):
    return gain(restore(burst.frames).image, burst)


def test_aliased_detail_keeps_its_weight():
    burst = fastsr.simulate(fastsr.scenes.chart((192, 240)), 3, 16, psf=0.3, noise=1)
    robust, squared = (fastsr.super_resolve(burst.frames, 3, psf=0.3, loss=loss) for loss in ("robust", "squared"))
    assert gain(robust.image, burst, 3) > gain(squared.image, burst, 3) - 0.5


@pytest.mark.parametrize("contrast", [255, 30])
def test_a_passing_object_leaves_no_ghost(burst, contrast):
    frames, track = burst.frames.copy(), np.s_[44:76]
    for k in range(1, 10):
        frames[k, 24:36, 7 * k : 7 * k + 12] += contrast
    result = restore(frames, return_weights=True)
    assert gain(result.image, burst, part=track) > gain(restore(burst.frames).image, burst, part=track) - 1
    assert result.weights.shape == frames.shape
    assert result.weights[5, 26:34, 37:45].mean() < 0.1
    assert np.median(result.weights[5]) == pytest.approx(1, abs=0.25)
    assert gain(restore(frames, loss="squared").image, burst, part=track) < gain(result.image, burst, part=track)


@pytest.mark.parametrize("speed", [1.7, 9, 200], ids=["slow", "fast", "only in the reference"])
@pytest.mark.parametrize("motion", ["auto", "affine"])
def test_a_moving_object_stays_where_the_reference_has_it(burst, speed, motion):
    def scene(time):
        canvas = np.pad(fastsr.scenes.dead_leaves((144, 176)), ((0, 0), (0, 2000)))
        canvas[56:88, round(40 + speed * time) :][:, :32] = 255 - fastsr.scenes.dead_leaves((32, 32), rng=3)
        return canvas[:, :176]

    shots = [fastsr.simulate(scene(k), 2, motion=burst.matrices[k : k + 1], margin=8, rng=k) for k in range(10)]
    moving = replace(shots[0], frames=np.concatenate([shot.frames for shot in shots]))
    image = restore(moving.frames, motion=motion, reference=0).image
    assert gain(image, moving, part=np.s_[48:80, 32:64]) > -0.3
    assert gain(image, moving, part=np.s_[48:80, 64:]) > 0
    assert gain(image, moving, part=np.s_[:40]) > 2


def test_a_named_reference_wins_where_all_other_frames_agree_on_something_else(burst):
    frames = burst.frames.copy()
    frames[1:, 20:44, 28:52] = 250
    assert gain(restore(frames, reference=0).image, burst, part=np.s_[44:84, 60:100]) > -0.3


@pytest.mark.parametrize(("loss", "slack"), [("robust", 0.7), ("l1", 1.5)])  # under L1 they still pull a little
@pytest.mark.parametrize("fixed", [False, True], ids=["cosmic rays", "hot pixels"])
def test_wild_pixels_lose_their_weight_even_in_the_reference(burst, clean, loss, slack, fixed):
    wild = np.random.default_rng(0).random((1 if fixed else 10, 64, 80)) < 0.004
    assert gain(restore(np.where(wild, 600, burst.frames), loss=loss).image, burst) > clean - slack


def test_one_enormous_value_does_no_harm(burst, clean):
    frames = burst.frames.copy()
    frames[0, 30, 30] = frames[3, 10, 50] = 65535
    assert gain(restore(frames).image, burst) > clean - 1


def test_blurred_frames_do_little_harm(burst):
    frames = burst.frames.copy()
    frames[7:] = ndimage.gaussian_filter(frames[7:], (0, 1.5, 1.5))
    assert gain(restore(frames).image, burst) > gain(restore(frames[:7]).image, burst) - 0.7


def test_saturated_frames_do_little_harm(burst):
    frames = burst.frames.copy()
    frames[7:] = np.minimum(1.6 * frames[7:], 255)
    assert gain(restore(frames).image, burst) > gain(restore(frames[:7]).image, burst) - 0.7


def test_smooth_differences_of_brightness_are_taken_off(burst, clean):
    rows, columns = np.indices((64, 80))
    phases = np.arange(1, 10)[:, None, None]
    frames = burst.frames.copy()
    frames[1:] += 12 * np.sin(rows / 25 + phases) * np.cos(columns / 30 - 2 * phases)
    result = restore(frames)
    assert gain(result.image, burst) > clean - 1
    again = fastsr.super_resolve(frames, 2, motion=result.motion, lighting=result.lighting, **result.settings)
    assert rms(again.image - result.image) < 0.5
    assert rms(restore(frames, tile=64).image - result.image) < 0.5


@pytest.fixture(scope="module")
def usable():
    mask = np.random.default_rng(0).random((10, 64, 80)) > 0.05
    mask[0, 10:22, 10:22] = mask[3, :, 50:] = False
    return mask


def test_what_lies_under_a_mask_does_not_matter(burst, clean, usable):
    expected = restore(burst.frames, masks=usable, return_weights=True)
    assert gain(expected.image, burst) > clean - 1
    assert not expected.weights[~usable].any()
    for frames, masks in [
        (np.where(usable, burst.frames, 1e30), usable),
        (burst.frames, list(255 * usable.astype(np.uint8))),
        (np.ma.array(burst.frames, mask=~usable), None),
        *((np.where(usable, burst.frames, value), None) for value in (np.nan, np.inf, -np.inf)),
    ]:
        assert_allclose(restore(frames, masks=masks).image, expected.image, atol=1e-3)


def test_one_mask_serves_all_frames(burst, usable):
    expected = restore(burst.frames, masks=usable[1]).image
    for masks in ([usable[1]] * 10, usable[1].tolist()):
        assert_array_equal(restore(burst.frames, masks=masks).image, expected)


def test_the_full_weight_of_a_large_mask_is_found_beside_a_gap():
    mask = np.full((1000, 2000), 255, np.uint8)
    mask[300:700] = 0
    assert Stack(np.zeros((1, *mask.shape), np.uint8), mask).full_weight() == 255


@pytest.mark.parametrize("as_nan", [False, True], ids=["mask", "nan"])
def test_a_hole_in_the_first_frames_is_filled_from_the_others(burst, as_nan):
    mask = np.ones(burst.frames.shape, bool)
    mask[:5, 16:48, 20:60] = False
    result = restore(np.where(mask, burst.frames, np.nan)) if as_nan else restore(burst.frames, masks=mask)
    assert gain(result.image, burst, part=np.s_[40:88, 48:112]) > 1


def test_a_hole_in_every_frame_is_filled_with_plausible_values(burst):
    frames = burst.frames.copy()
    frames[:, 20:44, 20:50] = np.nan
    image = restore(frames).image
    assert burst.truth.min() - 40 < image.min() < image.max() < burst.truth.max() + 40
    assert gain(image, burst, part=np.s_[:30]) > 2


@pytest.mark.parametrize("scale", [2, 3])
def test_stars_keep_their_flux_and_get_no_dark_rings(scale):
    scene, places = np.full((64 * scale, 64 * scale), 100.0), np.mgrid[10:60:14, 10:60:14].reshape(2, -1).T * scale
    fluxes = np.geomspace(4e4, 8e5, len(places)) * scale**2  # the reference frame knows the faintest to 0.6%
    scene[*places.T] += fluxes
    burst = fastsr.simulate(ndimage.gaussian_filter(scene, 0.6 * scale), scale, 12, motion="translation", noise=0)
    frames = np.random.default_rng(0).poisson(burst.frames)
    image, reach = fastsr.super_resolve(frames, scale).image - 100, 5 * scale
    boxes = [image[row - reach : row + reach + 1, column - reach : column + reach + 1] for row, column in places]
    assert_allclose([box.sum() for box in boxes], fluxes, rtol=0.02)
    assert all(box.min() > -30 - 0.005 * box.max() for box in boxes)


def test_a_drawn_star_field_beats_interpolation():
    burst = fastsr.simulate(fastsr.scenes.stars((160, 160)), 2, 12, motion="translation")
    image = fastsr.super_resolve(burst.frames, 2).image
    assert gain(image, burst) > 1
    assert image.sum() == pytest.approx(interpolated(burst.frames[0], 2).sum(), rel=0.02)
