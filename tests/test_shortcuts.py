"""What is done only for speed gives what the plain way does."""

import numpy as np
import pytest
from dense import gain, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

import fastsr
from fastsr import priors
from fastsr.core import parallel
from fastsr.core.grid import resizing
from fastsr.estimation import planning
from fastsr.kernels import cliques
from fastsr.model.burst import Burst
from fastsr.model.sampler import Sampler, enlarged
from fastsr.solve.cells import quantile

SCENE = fastsr.scenes.dead_leaves((144, 176))


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("prior", [priors.Gaussian(0.7), priors.Huber(0.7, 0.9), priors.HuberBlend(0.7, 0.9, 0.3, 0.2)])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 1), (2, 1, 5), (1, 5, 2), (2, 7, 18), (1, 4, 35)])
def test_differences_are_the_cliques_that_they_stand_for(prior, shape):
    field, image, base = prior.field(dtype=float), noise(*shape), noise(*shape) ** 2
    found, expected, energies = np.empty(shape), np.empty(shape), np.zeros(shape[1])
    parallel.run(cliques.gradient, shape[1], 0, image, image[:0], field.bank, base, expected, energies)
    assert field(image, base, found) == pytest.approx(energies.sum() / 2)
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 5, 7])
@pytest.mark.parametrize("share", [0.5, 0.7])
def test_the_quantile_of_layers_with_gaps(count, share):
    layers = np.where(noise(count, 500) > 0.3, np.nan, noise(500, count).T)
    found, seen = quantile(list(layers), share), np.isfinite(layers).any(axis=0)
    assert_array_equal(found[seen], np.nanquantile(layers[:, seen], share, axis=0, method="lower"))
    assert np.isnan(found[~seen]).all()


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("dtype", [np.uint8, ">i4", np.longdouble])
def test_views_are_the_normalised_frames(channels, dtype, monkeypatch):
    monkeypatch.setattr("fastsr.model.burst._CHUNK", 100)
    frames = (100 + 20 * noise(2, 15, 41, channels)).astype(dtype)
    burst, window = Burst.of(frames), (np.array([1]), np.array([(2, 3)]), (11, 37))
    expected = np.moveaxis((frames[1, 2:13, 3:40].astype(float) - burst.levels.centres) / burst.levels.units, 2, 0)
    assert_allclose(burst.views(*window).values[0], expected, atol=1e-5)
    assert_allclose(burst.in_grey().views(*window).values[0, 0], expected.mean(axis=0), atol=1e-5)


def test_enlarging_an_axis_at_a_time_is_bilinear():
    planes, shape, step, origin = noise(2, 50, 70), (330, 410), (0.15, 0.2), (-0.7, 1.3)
    places = np.moveaxis(np.moveaxis(np.indices(shape), 0, 2) * step + origin, 2, 0)
    expected = [map_coordinates(plane, places, order=1, mode="nearest") for plane in planes]
    assert_allclose(enlarged(planes, shape, step, origin), expected, atol=1e-9)


def test_the_slopes_at_samples_are_those_of_the_interpolation():
    image, step = noise(2, 20, 70), 1e-6

    def sampler(shift):
        motion = fastsr.Motion.from_shifts([np.add((0.13, 0.21), shift)])
        return Sampler(motion, (9, 34), (20, 70), resizing(2))

    values, slopes = sampler(0).with_slopes(image)
    for axis, shift in enumerate(np.eye(2) * step / 2):
        assert_allclose(slopes[axis], (sampler(shift).sample(image) - values) / step, atol=1e-5)


@pytest.mark.parametrize("gamma", [1, 2.2])
def test_soft_frames_that_are_weighed_once_do_as_well_as_twice(gamma, monkeypatch):
    burst = fastsr.simulate(SCENE, 2, 10, margin=8, psf=0.65, flaws=fastsr.Flaws(gamma=gamma))
    frames = np.where(noise(*burst.frames.shape) > 2.6, 255, burst.frames)
    for frame in range(1, 10):
        frames[frame, 20:32, 8 * frame : 8 * frame + 8] = 30
    options = {"psf": 0.65, "gamma": gamma, "motion": "affine"}
    once, tiled = (fastsr.super_resolve(frames, 2, **options, tile=tile).image for tile in (None, 64))
    monkeypatch.setattr(planning, "_SOFT", np.inf)
    twice = fastsr.super_resolve(frames, 2, **options).image
    assert not np.array_equal(once, twice)
    assert gain(once, burst) > gain(twice, burst) - 0.2
    assert rms(tiled - once) < 0.5


def test_soft_colour_frames_with_a_gamma_lose_little_by_a_first_round_without_chroma(monkeypatch):
    scene = fastsr.scenes.dead_leaves((144, 176), colour=True)
    burst = fastsr.simulate(scene, 2, 10, margin=8, psf=0.65, flaws=fastsr.Flaws(gamma=2.2))
    once = fastsr.super_resolve(burst.frames, 2, psf=0.65, gamma=2.2)
    monkeypatch.setattr(planning, "_SOFT", np.inf)
    assert gain(once.image, burst) > gain(fastsr.super_resolve(burst.frames, 2, psf=0.65, gamma=2.2).image, burst) - 0.2
    assert (np.diff(once.costs) < 0).all()


def test_a_large_image_takes_fewer_steps_and_loses_little(monkeypatch):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((440, 440), colour=True), 2, 8, margin=8)
    quick = fastsr.super_resolve(burst.frames, 2)
    monkeypatch.setattr(planning, "_LOOSER_TOLERANCES", planning._TOLERANCES)
    thorough = fastsr.super_resolve(burst.frames, 2)
    assert len(quick.costs) < len(thorough.costs)
    assert gain(quick.image, burst) > gain(thorough.image, burst) - 0.3


def test_a_gamma_is_undone_as_well_under_plain_least_squares():
    burst = fastsr.simulate(SCENE, 2, 10, margin=8, flaws=fastsr.Flaws(gamma=2.2))
    plain, robust = (fastsr.super_resolve(burst.frames, 2, gamma=2.2, loss=loss) for loss in ("squared", "robust"))
    assert gain(plain.image, burst) > gain(robust.image, burst) - 0.2
