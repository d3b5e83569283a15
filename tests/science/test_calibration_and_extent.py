from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image

import fastsr
from fastsr.model.calibration import Calibration

CORNERS = np.array([(20, 20), (20.5, 29), (29, 20.5), (21.5, 21.5), (16, 23.5), (22.5, 24)])


@pytest.fixture
def frames(expose):
    return np.stack([expose(corner) for corner in CORNERS])


@pytest.fixture
def sensor(frames):
    rng = np.random.default_rng(1)
    flat = rng.normal(1, 0.08, frames.shape[1:]) * np.linspace(0.7, 1.3, frames.shape[2])
    return np.float32(rng.exponential(20, flat.shape)), np.float32(flat / flat.mean())


def test_stacks_of_darks_and_flats_give_the_clean_result(run, frames, sensor):
    dark, flat = sensor
    darks, flats = np.stack([dark] * 3), flat * np.float32([900, 2000, 1400, 700])[:, None, None]
    darks[1, 5, 5], flats[2, 9, 9] = 5000, 60000  # cosmic rays
    for number, frame in enumerate(frames * flat + dark):
        fits.writeto(f"in/{number}.fits", frame)
    for number, frame in enumerate(flats):
        fits.writeto(f"in/flat{number}.fits", frame)
    fits.writeto("in/darks.fits", darks)
    run("in -o out.npy --dark in/darks.fits --flat 'in/flat*'")
    clean = fastsr.super_resolve(frames, 2).image
    np.testing.assert_allclose(np.load("out.npy"), clean, atol=0.3)
    np.testing.assert_allclose(
        fastsr.super_resolve(frames * flat + dark, 2, dark=list(darks), flat=flat).image, clean, atol=0.3
    )
    assert "is an input" in run("in/0.fits -o in/darks.fits --overwrite --dark in/darks.fits", 3)
    np.save("small.npy", dark[1:])
    assert "small.npy: its frames are (47, 56)" in run("in/0.fits -o x.npy --dark small.npy", 3)


def test_what_a_dark_leaves_below_zero_is_kept(run, frames):
    np.save("in.npy", np.uint16(frames + 100))
    np.save("dark.npy", np.full(frames.shape[1:], 200, np.uint16))
    run("in.npy --dark dark.npy -o out.tif")
    assert tifffile.imread("out.tif").mean() == pytest.approx(frames[0].mean() - 100, abs=1)


@pytest.mark.parametrize("keyword", ["dark", "flat"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("rough", [False, True])
def test_calibration_does_not_hide_the_clipping_of_a_bracket(frames, scene, keyword, dtype, rough):
    dark = np.random.default_rng(1).uniform(10, 30, frames.shape[1:])
    flat = np.broadcast_to(np.linspace(0.7, 1.3, frames.shape[2]), dark.shape)
    flat = flat * (1 + (dark - 20) / 400) if rough else flat
    light = frames * np.array([0.5, 1.5, 1.5, 1.5, 0.5, 1.5])[:, None, None]
    raw, given = (light + dark, dark) if keyword == "dark" else (light * flat, flat)
    image = fastsr.super_resolve(dtype(np.rint(raw).clip(0, 255)), 2, **{keyword: given}).image
    assert np.std((image - scene[40:136, 40:152] / 2)[8:-8, 8:-8]) < 2


def test_a_pixel_that_its_dark_current_clips_is_masked(frames):
    raw, dark = np.uint16(frames[:1] + 100), np.full(frames.shape[1:], 100, np.uint16)
    raw[:, 9, 9] = dark[9, 9] = 65535
    result = fastsr.super_resolve(raw, 2, dark=dark, return_weights=True)
    assert not result.weights[0, 9, 9] and result.image.max() < 300


def test_dead_pixels_and_fills_are_masked(frames, sensor):
    dark, flat = sensor
    flat[7, 7], raw = 0, frames * flat + dark
    raw[:, :3] = -9999
    result = fastsr.super_resolve(raw, 2, dark=dark, flat=flat, return_weights=True)
    assert result.defects.fills == (-9999,) and not result.weights[:, 7, 7].any() and np.isfinite(result.image).all()


def test_a_flat_changes_no_colour():
    for flat, pitch in ((np.tile([[1.0, 5], [5, 2]], (4, 4)), 2), (np.ones((8, 8, 3)) * (1, 5, 2), 1)):
        np.testing.assert_allclose(Calibration.of(None, flat, flat.shape, pitch).flat, 1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dark": np.zeros((5, 5))}, "dark must be a frame of shape"),
        ({"flat": np.zeros((48, 56))}, "not above zero"),
        ({"dark": "dark.fits"}, "fastsr.io.read opens files"),
        ({"extent": "all"}, "extent must be one of"),
        ({"extent": "union", "roi": (0, 0, 9, 9)}, "does not go with an roi"),
        ({"extent": "union", "x0": np.zeros((96, 112))}, "x0 cannot be an image"),
        ({"exposure_times": [1, 2, 3, 4, 5, 0]}, "6 positive numbers"),
        ({"pointing": np.tile(np.eye(3), (2, 1, 1))}, "does not describe 6 frames"),
    ],
)
def test_bad_input(keywords, message, frames):
    with pytest.raises((ValueError, TypeError), match=message):
        fastsr.super_resolve(frames, 2, **keywords)


def test_the_union_is_what_the_frames_saw(frames, scene):
    result = fastsr.super_resolve(frames, 2, extent="union", weight_map=True, motion="translation")
    assert (result.grid.box.corner, result.image.shape) == ((-4, 0), (122, 130))
    counts = np.zeros(scene.shape)
    for top, left in (2 * CORNERS).astype(int):
        counts[top : top + 96, left : left + 112] += 1
    counts, true = counts[32:154, 40:170], scene[32:154, 40:170]
    np.testing.assert_array_equal(np.isnan(result.image), counts == 0)
    np.testing.assert_allclose(result.weight_map, counts, rtol=0.35)
    assert np.std((result.image - true)[counts == 6]) < 5 and np.std((result.image - true)[counts == 1]) < 12
    tiled = fastsr.super_resolve(
        frames, 2, extent="union", motion="translation", tile=16, out=lambda grid: np.empty(grid.image_shape)
    )
    np.testing.assert_allclose(tiled.image, result.image, atol=1)


@pytest.mark.parametrize("blank", [[], [1], [8]], ids=str)
def test_the_union_follows_a_pan_past_the_reference(expose, blank):
    corners = np.array([(20 + number % 2 / 2, 7.5 * number) for number in range(14)])
    frames = np.stack([expose(corner) for corner in corners])
    frames[blank] = np.random.default_rng(0).normal(128, 1, frames[blank].shape)
    result = fastsr.super_resolve(frames, 2, extent="union")
    assert list(result.rejected) == blank and result.grid.box.shape[1] in (154, 155)
    reached = result.motion.apply(np.array([[24.0, 28]]))[:, 0] - (4, 28)
    np.testing.assert_allclose(reached[result.used], corners[result.used], atol=0.3)


def test_without_inpainting_what_every_frame_masks_is_missing(frames):
    mask = np.ones(frames.shape[1:], bool)
    mask[10:20, 10:30] = False
    image = fastsr.super_resolve([frames[0]] * 2, 2, masks=mask, inpaint=False).image
    assert np.isnan(image[21:39, 21:59]).all() and np.isnan(image).sum() <= 20 * 40


def test_each_format_marks_the_unseen(run, frames):
    np.save("grey.npy", grey := frames.clip(0, 255).astype(np.uint8))
    np.save("rgb.npy", np.stack([grey] * 3, axis=3))
    for line in ("grey.npy -o grey.tif", "grey.npy -o grey.png", "rgb.npy -o rgb.tif"):
        run(f"{line} --extent union --motion translation")
    missing = np.isnan(tifffile.imread("grey.tif"))
    assert missing[0, 0] and not missing[60, 60]
    for name in ("grey.png", "rgb.tif"):
        with Image.open(name) as picture:
            np.testing.assert_array_equal(np.asarray(picture.getchannel("A")) == 0, missing)
    assert "--extent is for one image" in run("grey.npy -o out.mp4 --extent union", 2) and not Path("out.mp4").exists()
