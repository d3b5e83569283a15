import pickle

import dense
import numpy as np
import pytest
from dense import gain, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import fastsr
from fastsr import Motion, super_resolve


@pytest.fixture(scope="module")
def result(burst):
    return super_resolve(burst.frames, 2)


def test_the_defaults_beat_interpolation_and_say_so(burst, result):
    assert (result.image.shape, result.image.dtype) == (burst.truth.shape, np.float32)
    assert gain(result.image, burst) > 3
    assert (result.reference, result.used.tolist(), result.rejected) == (0, list(range(10)), {})
    assert result.trust.min() > 0.9
    assert result.coverage > 0.7
    assert result.holdout_gain > 1
    assert "better than by interpolation" in str(result)
    assert_array_equal(pickle.loads(pickle.dumps(result)).image, result.image)


@pytest.mark.parametrize("scale", [1, 1.5, 2.7, 4, (2, 3), (3, 1)], ids=str)
def test_any_scale_covers_exactly_the_reference(scale):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((150, 170)), scale, 12, margin=8, psf=0.45)
    image = super_resolve(burst.frames, scale, psf=burst.psf).image
    assert image.shape == dense.output_shape(burst.frames.shape[1:], scale)
    assert gain(image, burst, scale) > 1


def test_the_borders_have_no_artefacts(burst, result):
    for edge in np.s_[:2], np.s_[-2:], np.s_[:, :2], np.s_[:, -2:]:
        assert gain(result.image, burst, part=edge) > 0, edge


@pytest.mark.parametrize("prior", fastsr.priors.NAMED)
def test_borders_that_only_the_reference_sees_do_not_blow_up(prior):
    shifts = Motion.from_shifts([(0, 0), *np.random.default_rng(0).uniform(3, 6, (7, 2))])
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((140, 140)), 2, motion=shifts.matrices, margin=16)
    image = super_resolve(burst.frames, 2, psf=burst.psf, prior=prior).image
    assert min(gain(image, burst, part=edge) for edge in (np.s_[:4], np.s_[:, :4])) > -3


@pytest.mark.parametrize(("noise", "count"), [(2, 10), (10, 10), (2, 2), (0, 6)])
def test_no_part_is_worse_than_interpolation(noise, count):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((144, 176), rng=2), 2, count, noise=noise, margin=8)
    image = super_resolve(burst.frames, 2).image
    parts = [np.s_[top : top + 32, left : left + 32] for top in range(0, 128, 32) for left in range(0, 160, 32)]
    assert min(gain(image, burst, part=part) for part in parts) > 0


@pytest.mark.parametrize("sigma", [2, 5, 15])
def test_the_noise_is_estimated(sigma):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((144, 176)), 2, 10, noise=sigma, margin=8)
    assert_allclose(super_resolve(burst.frames, 2).settings["noise"].sigmas, sigma, rtol=0.3)


def test_a_noisy_frame_is_noticed(burst):
    frames = burst.frames.copy()
    frames[6] += np.random.default_rng(0).normal(0, 10, (64, 80))
    sigmas = super_resolve(frames, 2).settings["noise"].sigmas
    assert sigmas[6] == pytest.approx(10, rel=0.3)
    assert np.delete(sigmas, 6).max() < 3


def test_photon_noise_is_noticed():
    clean = fastsr.simulate(fastsr.scenes.dead_leaves((176, 176)), 2, 10, noise=0).frames.clip(0)
    noise = super_resolve(np.random.default_rng(0).poisson(clean), 2).settings["noise"]
    for level in 60, 180:
        assert np.median(noise.sigmas) ** 2 * (1 + noise.slope * (level - noise.level)) == pytest.approx(
            level, rel=0.35
        )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        *((options, {}) for options in ({}, {"prior": "none"}, {"prior": "btv", "loss": "l1"}, {"tuning": "evidence"})),
        *((options, {}) for options in ({"motion": "dense"}, {"registration": "blocks"})),
        *(({}, kept) for kept in ({"reference": "mean"}, {"reference": 4, "sharpest": 6}, {"bayer": "RGGB"})),
        ({"motion": "dense"}, {"tile": 64}),
    ],
    ids=str,
)
def test_what_was_chosen_repeats_the_run(colour_burst, options, kept):
    frames = dense.mosaic(colour_burst.frames, kept["bayer"]) if "bayer" in kept else colour_burst.frames
    first = super_resolve(frames, 2, **options, **kept)
    again = super_resolve(frames, 2, motion=first.motion, lighting=first.lighting, **first.settings, **kept)
    assert_allclose(again.image, first.image, atol=0.02)  # the settings are rounded on their way out and in
    assert_array_equal(again.motion.matrices, first.motion.matrices)
    assert_allclose(again.lighting.offsets, first.lighting.offsets, atol=1e-9)
    assert (again.settings["psf"], again.settings["prior"]) == (first.settings["psf"], first.settings["prior"])


@pytest.mark.parametrize(("unit", "offset"), [(1 / 255, 0), (257, 0), (1, -1000), (1, 3e4), (1e-20, 0), (1e20, 1e22)])
@pytest.mark.parametrize("prior", ["huber-blend", "tikhonov", "tv"])
def test_the_image_follows_the_units_and_the_offset(burst, prior, unit, offset):
    plain = super_resolve(burst.frames, 2, prior=prior).image
    changed = super_resolve(burst.frames.astype(float) * unit + offset, 2, prior=prior).image
    assert_allclose((changed.astype(float) - offset) / unit, plain, atol=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, ">u2", np.uint32, np.int64, np.float16, ">f4", np.float64])
def test_the_type_of_the_frames_does_not_matter(burst, dtype):
    frames = burst.frames.round().clip(0, 255)
    image = super_resolve(frames.astype(dtype), 2).image
    assert image.dtype == np.float32
    assert_allclose(image, super_resolve(frames, 2).image, atol=0.05)


def test_float64_keeps_what_float32_cannot(burst, result):
    image = super_resolve(burst.frames.astype(float) + 1e10, 2, dtype=np.float64).image
    assert image.dtype == np.float64
    assert_allclose(image - 1e10, result.image, atol=0.05)


@pytest.mark.parametrize(
    "layout",
    [list, tuple, iter, np.asfortranarray, np.ma.asarray, lambda frames: frames[:, ::-1].copy()[:, ::-1]],
    ids=["list", "tuple", "iterator", "fortran", "masked", "reversed"],
)
def test_the_layout_of_the_frames_does_not_matter(burst, result, layout):
    assert_array_equal(super_resolve(layout(burst.frames), 2).image, result.image)


def test_nothing_is_clipped():
    scene = np.where(fastsr.scenes.chart((96, 96)) > 128, 255, 0)
    image = super_resolve(fastsr.simulate(scene, 2, 8).frames.clip(0, 255).astype(np.uint8), 2).image
    assert image.min() < 0
    assert image.max() > 255


@pytest.mark.parametrize("noise", [0, 3])
def test_frames_that_do_not_move_get_a_plain_statement(burst, noise):
    frames = burst.frames[0] + np.random.default_rng(0).normal(0, noise, (6, 64, 80))
    result = super_resolve(frames, 2)
    assert "no new detail" in result.verdict
    assert result.coverage <= 0.5
    assert gain(result.image, burst) > -0.2


def test_one_frame_is_enough(burst):
    result = super_resolve(burst.frames[:1], 2)
    assert "no new detail" in result.verdict
    assert gain(result.image, burst) > -0.2


@pytest.mark.parametrize("value", [0, 7.5])
@pytest.mark.parametrize("motion", ["auto", "dense"])
def test_flat_frames_give_a_flat_image(value, motion):
    assert_allclose(super_resolve(np.full((4, 20, 24), value), 2, motion=motion).image, value, atol=1e-4)


@pytest.mark.parametrize("shape", [(5, 5), (5, 80), (64, 5), (7, 9), (17, 33)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"motion": "dense"}, {"registration": "blocks"}, {"bayer": "RGGB"}, {"reference": "mean"}], ids=str
)
def test_tiny_frames_give_a_sane_image(burst, shape, options):
    frames = burst.frames[:4, : shape[0], : shape[1]]
    image = super_resolve(frames, 2, **options).image
    assert image.shape[:2] == (2 * shape[0], 2 * shape[1])
    assert np.abs(image - frames.mean()).max() < 2 * np.ptp(frames)
    grey = np.atleast_3d(image).mean(axis=2).reshape(shape[0], 2, shape[1], 2).mean(axis=(1, 3))
    assert min(rms(grey - frame) for frame in (*frames, frames.mean(axis=0))) < 0.9 * frames.std()


KEYWORDS = {
    "scale": [1.5, 2, (1.5, 2.5)],
    "reference": [0, 2, "mean", "sharpest"],
    "motion": ["auto", "rigid", "homography", "dense"],
    "registration": [None, "landmarks", "blocks"],
    "roi": [None, (7, 9, 41, 50)],
    "sharpest": [None, 4],
    "masks": [None, np.tri(64, 80, 60, bool)],
    "bayer": [None, "BGGR"],
    "lighting": [True, False],
    "psf": [None, (0.3, 0.45), np.ones((2, 2))],
    "prior": list(fastsr.priors.NAMED),
    "loss": ["robust", "squared", "l1"],
    "solver": ["cg", "steepest", "stochastic"],
    "x0": [None, "bilinear"],
    "tile": [None, 100],
    "return_weights": [True, False],
}


@pytest.mark.parametrize("seed", range(30))
def test_keywords_combine_freely(burst, seed):
    rng = np.random.default_rng(seed)
    options = {name: choices[rng.integers(len(choices))] for name, choices in KEYWORDS.items()}
    result = super_resolve(burst.frames[:6], **options)
    assert result.image.shape[:2] == result.covered.shape == result.density.shape
    assert result.verdict in str(result)

    # The truth, and an interpolation of one colour of one frame, are laid on the output's grid through that frame.
    frame, image = result.reference or result.used[0], np.atleast_3d(result.image).mean(axis=2)
    points = dense.moved(np.linalg.inv(result.grid.placement @ result.motion.matrices[frame]), np.indices(image.shape))
    pitch = 2 if options["bayer"] else 1
    plain = ndimage.map_coordinates(burst.frames[frame, ::pitch, ::pitch], points / pitch, order=1, mode="nearest")
    in_truth = (dense.moved(burst.matrices[frame], points) + 0.5) * 2 - 0.5
    truth, unmasked = ndimage.map_coordinates(burst.truth, in_truth, mode="nearest"), np.s_[30:-8, 8:-8]
    assert rms((image - truth)[unmasked]) < rms((plain - truth)[unmasked]), options


def test_density_and_the_region_that_all_frames_cover(burst):
    result = super_resolve(burst.frames[:3], 2, motion=Motion.from_shifts([(0, 0), (4, 0), (0, -6)]))
    assert result.covered[9:-1, 1:-13].all()
    assert not result.covered[:7].any()
    assert not result.covered[:, -11:].any()
    assert result.density[20:-20, 20:-20].mean() == pytest.approx(3 / 4, rel=0.02)
    assert result.density[2:6, 20:-20].mean() == pytest.approx(2 / 4, rel=0.1)


def test_the_mean_reference_has_the_mean_position_and_brightness():
    shifts = np.random.default_rng(0).uniform(-2, 2, (10, 2))
    motion = Motion.from_shifts(shifts - shifts.mean(axis=0))
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((144, 176)), 2, motion=motion.matrices, margin=8)
    frames = burst.frames * np.linspace(0.8, 1.2, 10)[:, None, None] + np.linspace(-20, 20, 10)[:, None, None]
    result, backwards = (super_resolve(each, 2, reference="mean", psf=burst.psf) for each in (frames, frames[::-1]))
    assert result.reference is None
    assert dense.motion_error(result.motion.matrices, burst.matrices, (64, 80)).max() < 0.04
    assert fastsr.psnr(result.image, burst.truth, border=4) > 33
    assert rms(result.image - backwards.image) < 1


def test_a_region_of_a_still_scene_is_that_part_of_the_image(burst):
    image = super_resolve(burst.frames, 2, roi=(11, 20, 36, 45), psf=burst.psf).image
    assert (
        fastsr.psnr(image, burst.truth[22:94, 40:130])
        > fastsr.psnr(dense.interpolated(burst.frames[0], 2)[22:94, 40:130], burst.truth[22:94, 40:130]) + 2
    )


def test_a_region_follows_an_object_that_moves_and_grows():
    shape, sign = (96, 128), fastsr.scenes.dead_leaves((192, 256), rng=4)
    motion = [np.linalg.inv(dense.about_centre(shape, (0.7 * k, 2.3 * k), zoom=1 + 0.025 * k)) for k in range(14)]
    outline = np.zeros_like(sign)
    outline[56:136, 80:176] = 1
    subject = fastsr.simulate(sign, 2, motion=motion)
    cover = fastsr.simulate(outline, 2, motion=motion, noise=0).frames
    frames = cover * subject.frames + (1 - cover) * fastsr.scenes.dead_leaves(shape, rng=5)
    result, part = super_resolve(frames, 2, roi=(32, 44, 32, 40), psf=0.4), np.s_[64:128, 88:168]
    assert len(result.used) == 14
    assert rms(result.image - sign[part]) < 0.7 * rms((dense.interpolated(frames[0], 2) - sign)[part])


@pytest.fixture(scope="module")
def seeing(burst):
    frames = fastsr.simulate(fastsr.scenes.dead_leaves((144, 176)), 2, 10, psf=1.0, margin=8).frames
    frames[[2, 5, 6, 9]] = burst.frames[[2, 5, 6, 9]]
    return frames


@pytest.mark.parametrize("sharpest", [4, 0.4])
@pytest.mark.parametrize("reference", ["sharpest", "mean", 5])
def test_the_sharpest_frames_are_picked(seeing, sharpest, reference):
    assert super_resolve(seeing, 2, reference=reference, sharpest=sharpest).used.tolist() == [2, 5, 6, 9]
