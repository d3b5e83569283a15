import numpy as np
import pytest
from dense import about_centre, motion_error

import fastsr

SHAPE = (128, 128)
ROWS, COLUMNS = np.indices(SHAPE)


def drifting(rng, degrees=0, count=5):
    terms = [{"shift": rng.uniform(-8, 8, 2), "degrees": rng.uniform(-degrees, degrees)} for _ in range(count - 1)]
    return np.array([np.eye(3), *(about_centre(SHAPE, **each) for each in terms)])


def stars(rng, count, matrices, sigma=0.8):
    places, fluxes = np.c_[rng.uniform(20, 108, (count, 2)), np.ones(count)], rng.uniform(1000, 5000, count)
    frames = np.full((len(matrices), *SHAPE), 100.0)
    for frame, matrix in zip(frames, matrices, strict=True):
        for (x, y, _), flux in zip(places @ np.linalg.inv(matrix).T, fluxes, strict=True):
            frame += flux / (2 * np.pi * sigma**2) * np.exp(-((COLUMNS - x) ** 2 + (ROWS - y) ** 2) / (2 * sigma**2))
    return rng.poisson(frames).astype(np.float32)


@pytest.mark.parametrize(("count", "degrees", "model"), [(3, 0, "translation"), (10, 2, "rigid"), (10, 180, "rigid")])
def test_a_few_stars_are_registered_at_any_rotation(count, degrees, model):
    rng = np.random.default_rng(0)
    motion = fastsr.register(stars(rng, count, matrices := drifting(rng, degrees)))
    assert (motion.model, motion.failures) == (model, {})
    assert motion_error(motion.matrices, matrices, SHAPE).max() < 0.1


def test_glow_and_cosmic_rays_do_not_mislead_and_other_stars_are_left_out():
    rng = np.random.default_rng(1)
    frames = stars(rng, 8, matrices := drifting(rng, count=6)) + COLUMNS
    frames[5] = stars(rng, 8, matrices[:1])[0]
    for frame in frames:
        for row, column in rng.integers(0, 124, (12, 2)):
            frame[row, column : column + 4] += 2000
    motion = fastsr.register(frames)
    assert list(motion.failures) == [5]
    assert motion_error(motion.matrices[:5], matrices[:5], SHAPE).max() < 0.1


def test_a_small_planet_gets_no_model_that_it_cannot_hold():
    scene = 20 + 150 * np.clip(1 - np.square(np.indices((560, 560)) - 280).sum(axis=0) / 16**2, 0, 1) ** 0.3
    burst = fastsr.simulate(scene, 2, 6, motion="translation", margin=24, noise=3)
    motion = fastsr.register(burst.frames)
    assert motion_error(motion.matrices, burst.matrices, burst.frames.shape[1:]).max() < 0.1


def test_hot_pixels_among_stars_are_found_and_still_stars_are_not():
    rng = np.random.default_rng(2)
    hot, matrices = rng.random(SHAPE) < 0.004, drifting(rng)
    result = fastsr.super_resolve(stars(rng, 10, matrices) + 2000 * hot, 2)
    assert result.defects.pixels.tolist() == np.argwhere(hot).tolist()
    assert motion_error(result.motion.matrices, matrices, SHAPE).max() < 0.1
    assert not fastsr.super_resolve(stars(rng, 30, matrices[[0] * 5], sigma=0.35), 2).defects
