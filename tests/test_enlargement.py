"""Frames that were enlarged from a sensor with fewer pixels."""

import numpy as np
import pytest
from dense import gain, rms
from PIL import Image

import fastsr
from fastsr import Motion, cli
from fastsr.estimation.enlargement import find_enlargement
from fastsr.model.burst import Burst

SCENE = fastsr.scenes.dead_leaves((176, 208), rng=5)


@pytest.fixture(scope="module")
def enlarged():
    burst = fastsr.simulate(SCENE, 2, 16, psf=0.35, noise=1.5, margin=8, flaws=fastsr.Flaws(enlargement=2, jpeg=90))
    return burst, fastsr.super_resolve(burst.frames, 2, return_weights=True)


def test_the_sensor_s_own_pixels_give_a_better_image(enlarged):
    burst, result = enlarged
    assert result.settings["enlargement"] == 2
    assert gain(result.image, burst) > gain(fastsr.super_resolve(burst.frames, 2, enlargement=1).image, burst) + 1


def test_the_result_describes_the_frames_that_were_given(enlarged):
    burst, result = enlarged
    assert result.grid.frame_shape == burst.frames.shape[1:]
    assert result.weights.shape == burst.frames.shape
    assert np.median(result.density) == pytest.approx(16 / 4**2, rel=0.1)
    assert rms(result.motion.flow((80, 96)) - Motion(burst.matrices).flow((80, 96))) < 0.1


def test_its_settings_repeat_the_run_in_tiles_too(enlarged):
    burst, result = enlarged
    again = fastsr.super_resolve(
        burst.frames, 2, motion=result.motion, lighting=result.lighting, tile=96, **result.settings
    )
    assert rms(again.image - result.image) < 0.3


def test_what_is_masked_stays_out(enlarged):
    burst, result = enlarged
    frames, masks = burst.frames.copy(), np.ones(burst.frames.shape, bool)
    frames[3, 20:40, 30:50], masks[3, 20:40, 30:50] = 1e6, False
    assert rms(fastsr.super_resolve(frames, 2, masks=masks, enlargement=2, loss="squared").image - result.image) < 3


def test_a_video_and_the_command_find_it_too(enlarged, tmp_path):
    frames = enlarged[0].frames[:5]
    found, plain = (list(fastsr.super_resolve_video(frames, 2, window=5, enlargement=each)) for each in (None, 2))
    assert np.array_equal(found, plain)
    np.save(tmp_path / "in.npy", frames)
    assert cli.main([str(tmp_path / "in.npy"), "-o", str(tmp_path / "out.npy"), "--enlargement", "2", "-q"]) == 0
    assert np.load(tmp_path / "out.npy") == pytest.approx(fastsr.super_resolve(frames, 2).image, abs=1e-3)


@pytest.mark.parametrize("kernel", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
@pytest.mark.parametrize("factor", [1, 1.5, 2, 2.25, 3, 4])
def test_any_factor_and_kernel_is_found(burst, factor, kernel):
    size = round(80 * factor), round(64 * factor)
    frames = [np.rint(Image.fromarray(frame).resize(size, kernel)) for frame in burst.frames]
    assert find_enlargement(Burst.of(frames)) == factor


@pytest.mark.parametrize(
    "scene",
    [
        lambda y, x, size: np.exp(-(y**2 + x**2) / size),
        lambda y, x, size: np.tanh(2 * size - np.abs(y)) * np.tanh(2 * size - np.abs(x)),
        lambda y, x, size: np.sin(2 * np.pi * y / size) * np.sin(2 * np.pi * x / size),
        lambda y, x, size: np.cos((y**2 + x**2) / 10 / size),
    ],
    ids=["star", "square", "grid", "rings"],
)
def test_a_regular_scene_does_not_pass_for_a_sensor(scene):
    random = np.random.default_rng(0)
    for side in random.integers(40, 140, 30):
        size, shifts = random.uniform(3, 14), random.normal(0, 10 ** random.uniform(-2, 0.3), (6, 2, 1, 1))
        frames = np.array([scene(*(np.indices((side, side)) - side / 2 + shift), size) for shift in shifts])
        assert find_enlargement(Burst.of(frames + random.normal(0, random.choice([0, 0.01]), frames.shape))) == 1


def test_a_flow_is_resized_with_its_frames():
    flow = np.stack([0.5 * np.sin(np.indices((60, 80)) / 15), np.indices((60, 80)) / 40])
    resized = Motion.from_flow(flow).resized((60, 80), (30, 40)).flow((30, 40))
    assert resized == pytest.approx(flow.reshape(2, 2, 30, 2, 40, 2).mean(axis=(3, 5)) / 2, abs=1e-4)
