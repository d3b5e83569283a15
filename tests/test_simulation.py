import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastsr.scenes import chart, dead_leaves, stars
from fastsr.simulation import Flaws, simulate

SCENE = dead_leaves((48, 60))


@pytest.mark.parametrize("draw", [chart, dead_leaves, stars])
@pytest.mark.parametrize("shape", [(1, 1), (7, 90), (65, 40)])
def test_scenes_fit_any_shape_and_repeat(draw, shape):
    scene = draw(shape)
    assert (scene.shape, scene.dtype) == (shape, np.float32)
    assert 0 <= scene.min() <= scene.max() <= 255
    assert np.ptp(scene) > 20 or shape == (1, 1)
    np.testing.assert_array_equal(scene, draw(shape))


@pytest.mark.parametrize("draw", [dead_leaves, stars])
def test_seeds_give_different_scenes(draw):
    assert np.abs(draw((40, 40), rng=1) - draw((40, 40), rng=2)).max() > 20


def test_colour_channels_are_correlated_but_not_equal():
    correlation = np.corrcoef(dead_leaves((96, 96), colour=True).reshape(-1, 3).T)[np.triu_indices(3, 1)]
    assert np.all((correlation > 0.6) & (correlation < 0.99))


@pytest.mark.parametrize("shape", [(0, 4), (4,), (4, 4, 3), (4.5, 4)])
def test_bad_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="shape"):
        chart(shape)


@pytest.mark.parametrize("fill", [0, 0.6, 1])
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.tuples(st.floats(1, 4), st.floats(1, 4)), st.just(0.0) | st.floats(0.15, 0.7), st.floats(-3, 3))
def test_a_wave_is_moved_and_damped_as_theory_says(fill, scale, psf, angle):
    """A blur in the frame's geometry damps a wave by its frequency there, whatever the motion."""
    margin, frequency = 40, np.array([0.31, 0.43])
    rows, cols = np.mgrid[-margin : 17 + margin, -margin : 19 + margin]
    matrix = np.array([[1.2 * np.cos(angle), -np.sin(angle), 0], [1.2 * np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    middle = np.array([19, 17]) / scale[::-1] / 2
    matrix[:2, 2] = middle + 0.3 - matrix[:2, :2] @ middle
    scene = np.sin(frequency[0] * cols + frequency[1] * rows)
    burst = simulate(scene, scale, motion=[matrix], psf=psf, fill=fill, noise=0, margin=margin)

    shape = burst.frames.shape[1:]
    assert burst.truth.shape == tuple(round(n * s) for n, s in zip(shape, scale, strict=True))
    exact = np.divide(burst.truth.shape, shape)[::-1]
    points = np.dstack(np.indices(shape)[::-1]) @ matrix[:2, :2].T + matrix[:2, 2]
    wave, side = (frequency * exact) @ matrix[:2, :2], min(fill, 3 * psf)
    damping = np.exp(-(psf**2 - side**2 / 12) * np.sum(wave**2) / 2) * np.sinc(side * wave / (2 * np.pi)).prod()
    np.testing.assert_allclose(burst.frames[0], damping * np.sin((exact * (points + 0.5) - 0.5) @ frequency), atol=2e-3)


@pytest.mark.parametrize(("fill", "left"), [(1, 0), (0, np.exp(-2 * (np.pi * 0.35) ** 2))])
def test_full_pixels_are_blind_to_a_wave_of_their_own_pitch(fill, left):
    scene = np.tile(np.cos(2 * np.pi * (np.arange(80) - 3.5) / 8), (80, 1))
    burst = simulate(scene, 8, 1, psf=0.35, fill=fill, noise=0, margin=24)
    np.testing.assert_allclose(burst.frames, left, atol=1e-3)


def test_a_perfect_camera_returns_the_truth():
    burst = simulate(SCENE, 1, 1, psf=0, noise=0, margin=3)
    np.testing.assert_array_equal(burst.truth, SCENE[3:-3, 3:-3])
    np.testing.assert_allclose(burst.frames[0], burst.truth, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "freedom"), [("translation", 0), ("rigid", 1), ("similarity", 2), ("affine", 3), ("homography", 4)]
)
def test_random_motion_has_just_the_freedom_of_its_model(model, freedom):
    first, matrix = simulate(SCENE, 3, 2, motion=model).matrices
    np.testing.assert_allclose(first, np.eye(3), atol=1e-12)
    (a, b), (c, d) = matrix[:2, :2]
    departures = np.array([c, a * d - b * c - 1, abs(a - d) + abs(b + c), abs(matrix[2, :2]).sum()])
    assert list(abs(departures) > 1e-9) == [term < freedom for term in range(4)]


def test_lighting_and_noise_are_as_reported():
    clean, burst = simulate(SCENE, 2, 6, noise=0), simulate(SCENE, 2, 6, noise=3, lighting=0.2)
    assert (burst.gains[0], burst.offsets[0]) == (1, 0)
    assert burst.gains.std() > 0.05
    residual = burst.frames - (clean.frames.T * burst.gains + burst.offsets).T
    assert residual.std() == pytest.approx(3, rel=0.05)
    np.testing.assert_array_equal(burst.frames, simulate(SCENE, 2, 6, noise=3, lighting=0.2).frames)


def test_channels_share_the_motion():
    scene = dead_leaves((24, 30), colour=True)
    colour, green = simulate(scene, 2, 3, noise=0), simulate(scene[..., 1], 2, 3, noise=0)
    np.testing.assert_array_equal(colour.frames[..., 1], green.frames)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"scene": np.zeros(9)}, "scene"),
        ({"scene": SCENE * np.nan}, "finite"),
        ({"scale": 0.5}, "scale"),
        ({"scale": (2, 2, 2)}, "scale"),
        ({"count": 0}, "count"),
        ({"psf": -1}, "psf"),
        ({"fill": 1.5}, "fill"),
        ({"margin": 24}, "too small"),
        ({"motion": "wobble"}, "one of"),
        ({"motion": np.eye(3)}, "shape"),
        ({"motion": np.ones((2, 3, 3))}, "singular"),
        ({"motion": [[[1, 0, 0], [0, 1, 0], [-0.1, 0, 1]]]}, "infinity"),
    ],
)
def test_bad_input_is_refused(options, reason):
    with pytest.raises(ValueError, match=reason):
        simulate(**{"scene": SCENE, "scale": 2, **options})


def test_a_whole_enlargement_may_be_a_float():
    bursts = (simulate(SCENE, 2, 2, flaws=Flaws(enlargement=each)) for each in (2, 2.0))
    np.testing.assert_array_equal(*(burst.frames for burst in bursts))
