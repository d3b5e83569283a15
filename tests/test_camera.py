"""Cameras that are not the textbook's, with nothing told."""

import numpy as np
import pytest
from dense import gain, rms
from scipy import ndimage

import fastsr
from fastsr import Flaws, cli
from fastsr.api import DEFAULTS
from fastsr.estimation.measurement import measure
from fastsr.model.sharpening import Sharpening
from fastsr.preparation import prepare
from fastsr.psf import Defocused, Gaussian, Sharpened
from fastsr.registration.alignment import align

SCENE = fastsr.scenes.dead_leaves((176, 176), rng=11)


def shoot(scale=2, count=10, scene=SCENE, psf=0.35, noise=2.0, **flaws):
    return fastsr.simulate(
        scene, scale, count, motion="translation", psf=psf, noise=noise, margin=8, flaws=Flaws(**flaws)
    )


@pytest.fixture(scope="module")
def sharpened():
    return shoot(sharpening=1.2)


@pytest.fixture(scope="module")
def plain():
    burst = shoot()
    return burst, fastsr.super_resolve(burst.frames, 2)


def test_a_plain_camera_is_given_no_flaw(plain):
    settings = plain[1].settings
    assert isinstance(settings["psf"], Gaussian)
    assert settings["pattern"] is False
    assert settings["oversampling"] == 1


@pytest.mark.parametrize(("amount", "radius"), [(0.3, 1.0), (1.5, 1.0), (1.0, 0.6), (2.0, 2.0)])
def test_undoing_an_unsharp_mask_gives_the_frames_back(amount, radius):
    frames = SCENE[None, None]
    crisp = frames + amount * (frames - ndimage.gaussian_filter(frames, radius, axes=(2, 3)))
    assert rms(Sharpening(amount, radius).undone(crisp, None, np.inf) - frames) < 0.03 * rms(crisp - frames)


def test_undoing_it_spreads_nothing_from_masked_samples_and_keeps_clipped_ones():
    weights = (np.random.default_rng(0).random((1, 30, 30)) > 0.3).astype(np.float32)
    values = 5 * weights[:, None]
    assert Sharpening(1.0).undone(values, weights, np.inf) == pytest.approx(values, abs=1e-4)
    values = SCENE[None, None].clip(0, 150)
    assert (Sharpening(1.0).undone(values, None, 150)[values == 150] == 150).all()


@pytest.mark.parametrize(
    ("psf", "flaws"),
    [
        (Sharpened(Gaussian(0.4, fill=1), 1.0), {"sharpening": 1.0}),
        (Defocused(Gaussian(0.4, fill=1), 1.5), {"defocus": 1.5}),
    ],
)
def test_the_operator_predicts_the_simulated_camera(psf, flaws):
    burst = shoot(count=2, psf=0.4, noise=0, **flaws)
    motion, inner = fastsr.Motion(burst.matrices), np.s_[:, 8:-8, 8:-8]

    def error(psf):
        predicted = fastsr.ImagingOperator(burst.frames.shape[1:], 2, motion, psf) @ burst.truth.ravel()
        return rms((predicted.reshape(burst.frames.shape) - burst.frames)[inner])

    assert error(psf) < 0.15 * error(psf.psf)


def test_sharpening_is_found_and_leaves_no_halo(sharpened, plain):
    result = fastsr.super_resolve(sharpened.frames, 2)
    assert 0.7 < result.settings["psf"].amount < 1.6
    assert gain(result.image, plain[0]) > gain(plain[1].image, plain[0]) - 2.3


@pytest.mark.parametrize(("scale", "flaws"), [(2, {"sharpening": 1.2}), (2, {"pattern": 5}), (1, {})])
def test_what_was_found_can_be_passed_back_in(scale, flaws):
    frames = shoot(scale, scene=SCENE[: 88 * scale, : 88 * scale], **flaws).frames
    first = fastsr.super_resolve(frames, scale)
    second = fastsr.super_resolve(frames, scale, motion=first.motion, lighting=first.lighting, **first.settings)
    assert rms(second.image - first.image) < 0.02


def test_a_fixed_pattern_is_taken_off(plain):
    random, (burst, even) = np.random.default_rng(0), plain
    pattern = random.normal(0, 8, burst.frames.shape[1:]) + random.normal(0, 8, burst.frames.shape[2])
    result = fastsr.super_resolve(burst.frames + pattern, 2)
    assert np.std(result.settings["pattern"] - pattern) < 0.3 * pattern.std()
    assert np.std(result.image - burst.truth) < 1.5 * np.std(even.image - burst.truth)
    assert rms(fastsr.super_resolve(burst.frames + pattern, 2, pattern=pattern).image - even.image) < 0.5
    assert fastsr.super_resolve(burst.frames + pattern, 2, pattern=False).settings["pattern"] is False


def test_a_pattern_that_makes_the_frames_noisier_is_not_taken_off(plain, monkeypatch):
    frames = plain[0].frames + np.random.default_rng(0).normal(0, 8, plain[0].frames.shape[1:])
    find = fastsr.estimation.pattern.find_pattern
    monkeypatch.setattr(fastsr.estimation.pattern, "find_pattern", lambda *arguments: -find(*arguments))
    assert rms(fastsr.super_resolve(frames, 2).image - fastsr.super_resolve(frames, 2, pattern=False).image) == 0


def test_brackets_merge_into_their_full_range():
    light, gains = 3000 * (SCENE / 160) ** 4, np.array([1, 0.25, 4] * 3)
    burst = shoot(count=9, scene=light, noise=0)
    frames = np.random.default_rng(0).poisson(burst.frames.clip(0) * gains[:, None, None]).clip(0, 4095)
    result, bright = fastsr.super_resolve(frames.astype(np.uint16), 2), burst.truth > 5000
    assert result.lighting.gains == pytest.approx(gains, rel=0.03)
    assert np.median(result.image[bright] / burst.truth[bright]) == pytest.approx(1, abs=0.03)


def test_a_given_gamma_keeps_bright_things_from_bleeding():
    burst = shoot(scene=fastsr.scenes.chart((176, 176)), noise=0.05, photons=20_000, gamma=2.2)
    frames, last = burst.frames.round().astype(np.uint8), []
    plain = fastsr.super_resolve(frames, 2, psf=0.35, gamma=1)
    linear = fastsr.super_resolve(frames, 2, psf=0.35, gamma=2.2, uncertainty=True, callback=last.append)
    assert gain(linear.image.clip(0, 255), burst) > gain(plain.image.clip(0, 255), burst) + 0.5
    assert np.median(last[-1].image) == pytest.approx(np.median(burst.truth), abs=3)
    assert 0.8 < np.mean(np.abs(linear.image - burst.truth) < 2 * linear.std) < 1


def test_a_scale_of_one_is_solved_on_a_finer_grid():
    burst = shoot(1, scene=SCENE[:96, :96], psf=0.3)
    fine, coarse = (fastsr.super_resolve(burst.frames, 1, psf=0.3, oversampling=each) for each in (None, 1))
    assert fine.image.shape == fine.grid.image_shape == burst.truth.shape
    assert rms(fine.image - burst.truth) < 0.7 * rms(coarse.image - burst.truth)
    tiled = fastsr.super_resolve(burst.frames, 1, psf=0.3, tile=40, uncertainty=True)
    assert tiled.tiles == 4
    assert np.abs(tiled.image - fine.image).max() < 1.5
    assert np.mean(np.abs(tiled.image - burst.truth) < 2 * tiled.std) > 0.9


def test_a_sharp_subject_bounds_the_psf():
    scene, part = ndimage.gaussian_filter(SCENE, 2), np.s_[60:100, 60:100]
    scene[8:, 8:][part] = SCENE[8:, 8:][part]
    burst = shoot(scene=scene)
    assert gain(fastsr.super_resolve(burst.frames, 2).image, burst, part=part) > 1


@pytest.mark.parametrize(
    "camera",
    [
        {"count": 1},
        {"defocus": 1.4},
        {"jpeg": 60, "sharpening": 0.5},
        {"h264": 26, "gamma": 2.2, "noise": 0.3},
        {"scene": fastsr.scenes.dead_leaves((176, 176), rng=2), "h264": 26, "gamma": 2.2, "noise": 0.3},
        {"scale": 4, "enlargement": 2, "jpeg": 80},
        {"scene": 128 + 60 * np.outer(*[np.sin(np.arange(176) / 1.8)] * 2) + ndimage.gaussian_filter(SCENE, 8) / 2},
    ],
    ids=lambda camera: ", ".join(camera),
)
def test_no_camera_ends_plainly_below_interpolation(camera):
    burst, scale = shoot(**camera), camera.get("scale", 2)
    assert gain(fastsr.super_resolve(burst.frames, scale).image, burst, scale) > -0.2


@pytest.mark.parametrize(
    "keywords",
    [
        {"pattern": np.zeros((3, 3))},
        {"pattern": "yes"},
        {"oversampling": 3},
        {"gamma": 0.45},
        {"gamma": "srgb"},
        {"enlargement": 0.5},
        {"enlargement": 30},
        {"enlargement": 2, "roi": (0, 0, 20, 20)},
        {"enlargement": 2, "extent": "union"},
        {"oversampling": 2, "psf": np.ones((3, 3))},
        {"oversampling": 2, "psf": fastsr.psf.Defocused(fastsr.psf.Kernel(np.ones((3, 3))), 1)},
    ],
)
def test_bad_keywords_are_refused(burst, keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        fastsr.super_resolve(burst.frames, 2, **keywords)


@pytest.mark.parametrize(
    "flaws", [{"defocus": -1}, {"gamma": 0}, {"enlargement": 1.5}, {"jpeg": 101}, {"shake": np.nan}]
)
def test_bad_flaws_are_refused(flaws):
    with pytest.raises(ValueError, match=next(iter(flaws))):
        Flaws(**flaws)


def test_saturated_stars_that_twinkle_get_no_flow():
    random, scene = np.random.default_rng(0), 30 * fastsr.scenes.stars((240, 240))
    burst = shoot(scene=scene, psf=0.6, noise=0)
    twinkling = 1 + 4 * ndimage.gaussian_filter(random.normal(size=burst.frames.shape), (0, 2, 2))
    frames = random.poisson(300 + ((burst.frames - 300) * twinkling).clip(0)).clip(0, 2500)
    assert not fastsr.super_resolve(frames, 2).motion.dense


def test_the_command_passes_the_camera_on(sharpened, tmp_path):
    source, output = tmp_path / "in.npy", tmp_path / "out.npy"
    np.save(source, sharpened.frames)
    options = "--psf 0.35 --sharpening 1.2 --gamma 1.5 --no-pattern --oversampling 2 -q"
    assert cli.main([str(source), "-o", str(output), *options.split()]) == 0
    keywords = {"psf": Sharpened(Gaussian(0.35), 1.2), "gamma": 1.5, "pattern": False, "oversampling": 2}
    assert np.load(output) == pytest.approx(fastsr.super_resolve(sharpened.frames, 2, **keywords).image, abs=1e-3)


def test_a_frame_whose_noise_passed_for_a_match_is_left_out():
    frames = shoot(noise=40).frames
    burst, request, _ = prepare(frames, 2, DEFAULTS)
    alignment = align(burst, request)
    frames[4] = np.random.default_rng(0).normal(frames.mean(), 40, frames[4].shape)
    camera = measure(burst, alignment, request).camera
    assert list(camera.motion.failures) == [4]
    assert 4 not in camera.frames


def test_noise_does_not_pass_for_a_change_of_lighting():
    lighting = fastsr.super_resolve(shoot(count=20, noise=25).frames, 2).lighting
    assert np.ptp(lighting.gains) < 0.002


def test_a_gamma_is_found_in_a_camera_s_pictures_and_not_in_linear_frames():
    for seed in range(3):
        scene = fastsr.scenes.dead_leaves((176, 176), rng=seed)
        linear = shoot(3, 16, scene, noise=1, photons=20_000)
        assert fastsr.super_resolve(linear.frames.round(), 3).settings["gamma"] == fastsr.Gamma(1)
    burst = shoot(3, 16, noise=0.05, photons=5000, gamma=2.2, jpeg=80, sharpening=0.6)
    found, plain = (fastsr.super_resolve(burst.frames, 3, gamma=each) for each in (None, 1))
    assert found.settings["gamma"].power == pytest.approx(2.2, abs=0.4)
    assert gain(found.image.clip(0, 255), burst, 3) > gain(plain.image.clip(0, 255), burst, 3) + 0.3


def test_frames_of_more_than_eight_bits_count_as_linear():
    frames = shoot(3, 16, noise=0.05, photons=5000, gamma=2.2, jpeg=80, sharpening=0.6).frames
    frames = 16 * frames + np.random.default_rng(0).integers(8, size=frames.shape)
    assert fastsr.super_resolve(frames, 3).settings["gamma"] == fastsr.Gamma(1)


def test_a_gamma_follows_the_units_and_the_offset_of_colour_frames_with_a_flow():
    scene = fastsr.scenes.dead_leaves((112, 112), colour=True)
    frames = shoot(2, 6, scene, noise=0.05, gamma=2.2, wobble=0.4).frames
    # Rounding could make one run stop a step before the other.
    given = {"motion": "dense", "psf": 0.35, "solver": fastsr.solvers.ConjugateGradient(maxiter=30)}
    usual = fastsr.super_resolve(frames, 2, gamma=2.2, **given)
    other = fastsr.super_resolve(3 * frames + 500, 2, gamma=fastsr.Gamma(2.2, 500), **given)
    assert rms((other.image - 500) / 3 - usual.image) < 0.01
