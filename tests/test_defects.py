import logging

import numpy as np
import pytest
from dense import gain, mosaic, motion_error, rms
from scipy import ndimage

import fastsr


@pytest.mark.parametrize("bayer", [None, "RGGB"])
def test_bad_pixels_and_lines_are_masked_and_reported(bayer, caplog):
    scene = fastsr.scenes.dead_leaves((176, 208), colour=True)
    shifts = fastsr.Motion.from_shifts(np.r_[[(0, 0)], np.random.default_rng(0).uniform(-5, 5, (7, 2))])
    burst = fastsr.simulate(scene, 2, motion=shifts.matrices, margin=16)
    frames = mosaic(burst.frames, bayer) if bayer else burst.frames.copy()
    frames[:, 10, 11], frames[:, 40, 50:52] = 3000, -2000
    frames[:, :, 30] += 1500
    frames[:, 55] -= 900
    with caplog.at_level(logging.INFO, "fastsr"):
        result = fastsr.super_resolve(frames, 2, bayer=bayer)
    assert result.defects.pixels.tolist() == [[10, 11], [40, 50], [40, 51]]
    assert (result.defects.rows.tolist(), result.defects.columns.tolist()) == ([55], [30])
    assert "3 bad pixels" in str(result)
    assert "3 bad pixels" in caplog.text
    assert motion_error(result.motion.matrices, burst.matrices, frames.shape[1:3]).max() < 0.1
    assert np.abs(result.image - 128).max() < 250
    tiled = fastsr.super_resolve(
        frames, 2, bayer=bayer, motion=result.motion, lighting=result.lighting, tile=80, **result.settings
    )
    assert rms(tiled.image - result.image) < 0.5


def test_a_sound_sensor_has_no_defects(burst):
    assert not fastsr.super_resolve(burst.frames, 2).defects


@pytest.mark.parametrize("fill", [9.97e36, -3.4e38, 1e20, -9999])
def test_a_fill_is_no_data(burst, fill):
    filled, missing = (np.where(np.arange(80) < 12, np.float32(value), burst.frames) for value in (fill, np.nan))
    result = fastsr.super_resolve(filled, 2)
    assert result.defects.fills == pytest.approx([fill])
    assert rms(result.image - fastsr.super_resolve(missing, 2).image) < 1e-3


def test_frames_with_every_other_row_masked_are_registered(burst):
    result = fastsr.super_resolve(burst.frames, 2, masks=np.indices((64, 80))[0] % 2 == 1)
    assert not result.rejected
    assert gain(result.image, burst) > 1


def test_the_sharpest_frames_are_found_under_photon_noise_among_empty_and_cut_ones():
    rng, (rows, columns) = np.random.default_rng(0), np.indices((80, 80)) - 40
    planet = (np.hypot(rows, columns) < 25) * (60 + 15 * np.sin(rows / 2))
    blurs = [3, 0.7, 2, 0.8, 2.5, 1.6, 0.7, 3, 2.2]
    frames = np.array([rng.poisson(ndimage.gaussian_filter(planet, blur)) for blur in blurs]) + rng.normal(
        0, 3, (9, 80, 80)
    )
    frames[6, :, 45:], frames[7] = 0, rng.normal(0, 3, (80, 80))
    result = fastsr.super_resolve(frames, 2, sharpest=2)
    assert (result.used.tolist(), result.reference) == ([1, 3], 1)
