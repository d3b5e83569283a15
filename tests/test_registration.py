import dense
import numpy as np
import pytest
from dense import about_centre, gain, motion_error, rms
from numpy.testing import assert_allclose

import fastsr

MODELS = ["translation", "rigid", "similarity", "affine", "homography"]
SHAPE = (80, 96)
ROWS, COLUMNS = np.indices(SHAPE)


@pytest.fixture(scope="module")
def scene():
    return fastsr.scenes.dead_leaves((280, 312), rng=1)


def film(scene, terms, **options):
    matrices = [np.eye(3), *(about_centre(SHAPE, **each) for each in terms)]
    return fastsr.simulate(scene, 2, motion=matrices, margin=60, **options)


@pytest.mark.parametrize("model", MODELS)
def test_each_model_is_found_to_a_small_part_of_a_pixel(scene, model):
    burst = fastsr.simulate(scene, 2, 6, motion=model, margin=60, lighting=0.1)
    motion = fastsr.register(burst.frames, model)
    assert (motion.model, motion.failures) == (model, {})
    assert_allclose(motion.matrices[0], np.eye(3), atol=1e-12)
    assert motion_error(motion.matrices, burst.matrices, SHAPE).max() < 0.03


@pytest.mark.parametrize(
    ("model", "term"),
    list(zip(MODELS, [{}, {"degrees": 1}, {"zoom": 1.02}, {"shear": 0.02}, {"tilt": 3e-4}], strict=True)),
)
def test_auto_picks_the_simplest_model_that_fits(scene, model, term):
    shifts = np.random.default_rng(0).uniform(-2, 2, (6, 2))
    assert fastsr.register(film(scene, [{"shift": shift, **term} for shift in shifts]).frames).model == model


@pytest.mark.parametrize(
    "terms",
    [
        [{"shift": (26.3, 0.4)}, {"shift": (0.2, -31.6)}, {"shift": (-26.5, 31.7)}],
        [{"degrees": 10}, {"degrees": -10, "shift": (3, -5)}, {"degrees": 6, "shift": (12, 15)}],
    ],
    ids=["a third of the frame", "ten degrees"],
)
def test_the_direct_method_finds_large_motion_unaided(scene, terms):
    burst = film(scene, terms)
    motion = fastsr.register(burst.frames, registration="direct")
    assert not motion.failures
    assert motion_error(motion.matrices, burst.matrices, SHAPE).max() < 0.1


@pytest.mark.parametrize("registration", [None, "landmarks"])
def test_landmarks_find_any_rotation_and_zoom(scene, registration):
    burst = film(scene, [{"degrees": 90}, {"degrees": -160, "zoom": 0.75}, {"degrees": 45, "zoom": 1.35}])
    motion = fastsr.register(burst.frames, "similarity", registration=registration)
    assert not motion.failures
    assert motion_error(motion.matrices, burst.matrices, SHAPE).max() < 0.3


def test_turned_and_zoomed_frames_still_add_detail(scene):
    terms = [{"degrees": 50 * k, "zoom": 0.8 + 0.06 * k, "shift": (0.3 * k, 0)} for k in range(1, 9)]
    burst = film(scene, terms)
    assert gain(fastsr.super_resolve(burst.frames, 2, psf=burst.psf).image, burst) > 2


def test_refining_removes_the_errors_of_aliasing():
    burst = fastsr.simulate(fastsr.scenes.chart((256, 320)), 4, 16, motion="translation", psf=0.3, noise=1)
    rough, fine = (
        rms(
            motion_error(fastsr.register(burst.frames, "translation", refine=refine).matrices, burst.matrices, (64, 80))
        )
        for refine in (False, True)
    )
    assert fine < min(rough, 0.04)


@pytest.mark.parametrize("reference", [3, -1])
def test_any_frame_can_be_the_reference(burst, reference):
    expected = np.linalg.inv(burst.matrices[reference]) @ burst.matrices
    assert motion_error(fastsr.register(burst.frames, reference=reference).matrices, expected, (64, 80)).max() < 0.05


def test_gains_and_offsets_are_found(scene):
    burst = fastsr.simulate(scene, 2, 8, margin=60, lighting=0.15)
    result = fastsr.super_resolve(burst.frames, 2, psf=burst.psf)
    assert_allclose(result.lighting.gains, burst.gains, atol=0.01)
    assert_allclose(result.lighting.offsets, burst.offsets, atol=1.5)
    assert gain(result.image, burst) > 3


@pytest.mark.parametrize("kind", ["another scene", "noise", "blank", "missing"])
def test_a_foreign_frame_is_left_out_and_reported(burst, kind):
    frames = burst.frames.copy()
    frames[4] = {
        "another scene": fastsr.scenes.dead_leaves((64, 80), rng=9),
        "noise": np.random.default_rng(0).uniform(0, 255, (64, 80)),
        "blank": 0,
        "missing": np.nan,
    }[kind]
    result = fastsr.super_resolve(frames, 2, psf=burst.psf)
    assert list(result.rejected) == [4]
    assert result.used.tolist() == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert result.trust[4] == 0
    assert f"Frame 4 was left out: {result.rejected[4]}" in str(result)
    assert gain(result.image, burst) > 3


def test_too_few_landmarks_are_reported():
    frames = np.broadcast_to(100 + 50 * np.sin(COLUMNS / 3), (3, *SHAPE))
    failures = fastsr.register(frames, "affine", registration="landmarks").failures
    assert list(failures) == [1, 2]
    assert "landmark" in failures[1]


def test_a_mask_hides_a_fixed_overlay_from_registration(burst):
    frames, mask = burst.frames.copy(), np.ones((64, 80), bool)
    frames[:, :, :30], mask[:, :30] = 4 * fastsr.scenes.dead_leaves((64, 30), rng=5), False
    assert motion_error(fastsr.register(frames, masks=mask).matrices, burst.matrices, (64, 80)).max() < 0.08


def flowing(scene, kind):
    rng, flow = np.random.default_rng(0), np.zeros((10, 2, *SHAPE))
    for each in flow[1:]:
        shift, phase = rng.uniform(-1.5, 1.5, (2, 1, 1)), rng.uniform(0, 6)
        if kind == "parallax":
            each[:] = shift * (1 + 1.2 * np.exp(-((ROWS - 40) ** 2 + (COLUMNS - 50) ** 2) / 600))
        elif kind == "rolling shutter":
            each[:] = shift + np.array([0.3 * np.cos(ROWS / 14 + phase), 0.9 * np.sin(ROWS / 12 + phase)])
        else:
            each[:] = shift + 0.7 * np.array([np.sin(COLUMNS / 9 + phase), np.cos(ROWS / 9 - phase)])
    frames = dense.photograph(scene, flow, margin=60, rng=1)
    return fastsr.simulation.Simulation(frames, scene[60:-60, 60:-60], None, None, None, 0.4), flow


@pytest.mark.parametrize("kind", ["parallax", "rolling shutter", "turbulence"])
class TestDenseMotion:
    def test_auto_chooses_it_and_beats_a_matrix(self, scene, kind):
        burst, flow = flowing(scene, kind)
        result, flat = (fastsr.super_resolve(burst.frames, 2, psf=0.4, motion=each) for each in ("auto", "homography"))
        assert result.motion.model == "dense"
        assert rms((result.motion.flow(SHAPE) - flow)[..., 4:-4, 4:-4]) < 0.12
        assert gain(result.image, burst) > max(gain(flat.image, burst) + 0.3, 1.5)
        assert gain(flat.image, burst) > (-1.5 if kind == "turbulence" else 0)

    def test_tiles_find_the_same_flow(self, scene, kind):
        burst, _ = flowing(scene, kind)
        tiled, whole = (
            fastsr.super_resolve(burst.frames, 2, psf=0.4, motion="dense", tile=tile) for tile in (64, None)
        )
        assert rms(tiled.motion.flow(SHAPE) - whole.motion.flow(SHAPE)) < 0.03
        assert rms(tiled.image - whole.image) < 0.5

    def test_a_flow_of_ones_own_is_used_as_it_is(self, scene, kind):
        burst, flow = flowing(scene, kind)
        result = fastsr.super_resolve(burst.frames, 2, psf=0.4, motion=fastsr.Motion.from_flow(flow))
        assert_allclose(result.motion.flow(SHAPE), flow, atol=1e-5)
        assert gain(result.image, burst) > 3


def test_dense_motion_does_little_harm_where_a_matrix_fits(burst):
    assert gain(fastsr.super_resolve(burst.frames, 2, psf=burst.psf, motion="dense").image, burst) > 2.5


@pytest.mark.parametrize("registration", ["blocks", fastsr.Blocks(size=8, window=3)])
def test_blocks_follow_halves_that_move_apart(scene, registration):
    flow = np.zeros((8, 2, *SHAPE))
    flow[1:, ..., :48], flow[1:, ..., 48:] = np.random.default_rng(0).integers(-1, 2, (2, 7, 2, 1, 1)) / 2
    frames = dense.photograph(scene, flow, margin=60, rng=1)
    result = fastsr.super_resolve(frames, 2, psf=0.4, registration=registration)
    assert np.median(np.abs(result.motion.flow(SHAPE) - flow)[1:]) < 0.15
    assert gain(result.image, fastsr.simulation.Simulation(frames, scene[60:-60, 60:-60], None, None, None, 0.4)) > 1
