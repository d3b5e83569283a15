import itertools

import dense
import numpy as np
import pytest
from dense import gain, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import fastsr
from fastsr import priors
from fastsr.psf import Gaussian
from fastsr.solvers import ConjugateGradient, Problem, SteepestDescent, StochasticDescent

PSF, PAD = Gaussian(0.4, fill=0), 6
THOROUGH = ConjugateGradient(maxiter=800, rtol=1e-10)


def toy_problem(prior):
    """Return a problem on a 5 by 7 image, with its cost in plain numpy."""
    rng = np.random.default_rng(0)
    matrix, data = rng.normal(size=(80, 35)), rng.normal(0, 5, 80)

    def normal(x, out):
        out.flat = matrix.T @ (matrix @ x.ravel())
        return out

    def penalty(x, base, out):
        value, gradient = prior.evaluate(x[0])
        np.add(base, gradient, out=out)
        return value

    def cost(x):
        (value, gradient), residual = prior.evaluate(x.reshape(5, 7)), matrix @ x.ravel() - data
        return (residual @ residual - data @ data) / 2 + value, matrix.T @ residual + gradient.ravel()

    return Problem(normal, (matrix.T @ data).reshape(1, 5, 7), penalty), cost


@pytest.mark.parametrize("solver", [ConjugateGradient(), SteepestDescent()], ids=["cg", "steepest"])
@pytest.mark.parametrize("prior", [priors.Gaussian(5), priors.Huber(20, 0.1), priors.TotalVariation(5, 0.1)], ids=str)
def test_a_solver_reports_its_true_cost_and_finds_the_optimum(solver, prior):
    (problem, cost), x, last = toy_problem(prior), np.zeros((1, 5, 7)), 0
    for step in itertools.islice(solver.steps(problem, x), 300):
        assert step.quadratic + step.penalty == pytest.approx(cost(x)[0])
        assert cost(x)[0] <= last + 1e-9
        last = cost(x)[0]
    assert_allclose(x.ravel(), optimize.minimize(cost, np.zeros(35), jac=True, tol=1e-9).x, atol=1e-5)


def test_steepest_descent_takes_the_exact_step():
    (problem, cost), x = toy_problem(priors.Huber(20, 0.1)), np.zeros((1, 5, 7))
    before = cost(x)[1]
    next(SteepestDescent().steps(problem, x))
    assert_allclose(x.ravel() / np.linalg.norm(x), -before / np.linalg.norm(before))
    assert abs(cost(x)[1] @ before) < 2e-3 * before @ before


@pytest.fixture(scope="module")
def small():
    return fastsr.simulate(fastsr.scenes.dead_leaves((44, 48)), 2, 8, motion="translation", shift=0.5, margin=6)


def solve(burst, frames=None, **options):
    known = {"psf": PSF, "noise": 2.0, "lighting": False, "loss": "squared", "dtype": np.float64, "solver": THOROUGH}
    known["motion"] = fastsr.Motion.from_matrices(burst.matrices)
    return fastsr.super_resolve(burst.frames if frames is None else frames, 2, **known | options)


def closed_form(burst, inverse_covariance=None, covariance=None, weights=1.0):
    """Return the MAP estimate about the reference's mean, solved on a padded grid and cropped."""
    frame_shape, shape = burst.frames.shape[1:], tuple(np.add(burst.truth.shape, 2 * PAD))
    points = np.stack([dense.moved(matrix, np.indices(frame_shape)) for matrix in burst.matrices], 1)
    points = dense.on_output(points, frame_shape, 2)
    weights = (weights * dense.inside(points, burst.truth.shape, slack=0.5)).ravel()
    blur = dense.blur_matrix(dense.impulse_response(PSF.blur(np.full(2, 2.0), np.float64)), shape)
    matrix = sparse.csr_array(dense.bilinear_matrix(points + PAD, shape)) @ blur
    mean = burst.frames[0].mean(dtype=float)
    normal, pull = (matrix.T * weights) @ matrix, matrix.T @ (weights * (burst.frames.ravel() - mean))
    if covariance is None:
        image = np.linalg.solve((normal + inverse_covariance(shape)).toarray(), pull)
    else:
        image = covariance(shape) @ np.linalg.solve(normal @ covariance(shape) + np.eye(len(pull)), pull)
    return mean + image.reshape(shape)[PAD:-PAD, PAD:-PAD]


def smoothness(shape):
    return 0.02 * dense.difference_matrix(shape).T @ dense.difference_matrix(shape)


def assert_same_interior(found, expected, tolerance=0.02):
    # The width of the padding is fastsr's own choice, and it shows near the border.
    assert_allclose(found[8:-8, 8:-8], expected[8:-8, 8:-8], atol=tolerance)


def test_tikhonov_is_the_closed_form(small):
    expected = closed_form(small, lambda shape: 0.05 * sparse.eye_array(shape[0] * shape[1]))
    assert_same_interior(solve(small, prior=priors.Tikhonov(0.05)).image, expected)


def test_the_gaussian_prior_is_the_closed_form(small):
    assert_same_interior(solve(small, prior=priors.Gaussian(0.02)).image, closed_form(small, smoothness))


def test_the_gaussian_process_is_the_closed_form(small):
    def covariance(shape):
        return 900 / 4 * np.kron(*(np.exp(-(np.subtract.outer(*[np.arange(n)] * 2) ** 2) / 2.0**2) for n in shape))

    found = solve(small, prior=priors.GaussianProcess.from_paper(900, 2, noise_variance=4)).image
    assert_same_interior(found, closed_form(small, covariance=covariance), tolerance=1.5)


def test_masks_noise_and_lighting_weigh_as_in_the_closed_form(small):
    masks = np.random.default_rng(0).choice([0, 0.3, 1], small.frames.shape)
    sigmas, gains, offsets = np.array([2, 2, 2, 2, 2, 1, 4, 8]), np.linspace(1, 1.4, 8), np.linspace(0, -30, 8)
    frames = small.frames * gains[:, None, None] + offsets[:, None, None]
    options = {"masks": masks, "noise": sigmas, "lighting": fastsr.Lighting(gains, offsets)}
    expected = closed_form(small, smoothness, weights=masks * ((2 * gains / sigmas) ** 2)[:, None, None])
    assert_same_interior(solve(small, frames, prior=priors.Gaussian(0.02), **options).image, expected, 0.1)


def test_without_a_prior_it_tends_to_the_least_squares_fit(small):
    costs = [solve(small, prior=prior).costs[-1] for prior in ("none", priors.Tikhonov(1e-4), priors.Tikhonov(1e-2))]
    assert costs == sorted(costs)


def test_without_a_prior_it_stops_before_the_noise_takes_over(burst):
    early, late = (solve(burst, prior="none", solver=solver).image for solver in ("cg", ConjugateGradient(200, 0)))
    assert gain(early, burst) > gain(late, burst) + 3


@pytest.mark.parametrize("prior", [priors.Gaussian(0.02), priors.HuberDirectional(0.02, 8)], ids=str)
def test_every_descent_reaches_the_same_optimum(small, prior):
    best = solve(small, prior=prior)
    assert best.status == "converged"
    for solver in SteepestDescent(3000, 1e-9), ConjugateGradient(1000, 1e-9, precondition=False):
        other = solve(small, prior=prior, solver=solver)
        assert other.costs[-1] == pytest.approx(best.costs[-1], rel=1e-6)
        assert rms(other.image - best.image) < 0.02


@pytest.mark.parametrize("solver", [ConjugateGradient(25, 0), SteepestDescent(25, 0)], ids=["cg", "steepest"])
@pytest.mark.parametrize("prior", priors.NAMED)
def test_the_cost_never_rises(small, prior, solver):
    result = solve(small, prior=prior, solver=solver)
    assert (len(result.costs), result.status) == (25, "maxiter")
    assert np.diff(result.costs).max() <= 1e-9 * result.costs[0]
    assert 0 < result.costs[-1] < result.costs[0]


@pytest.mark.parametrize("tile", [None, 64])
def test_the_cost_never_rises_under_the_default_solver(burst, tile):
    costs = solve(burst, solver="cg", tile=tile).costs
    assert np.diff(costs).max() <= 1e-6 * costs[0]


def test_stochastic_descent_is_seeded_and_nears_the_optimum(burst):
    first, again, other = (solve(burst, solver=StochasticDescent(rng=seed)).image for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert gain(first, burst) > gain(solve(burst, solver="cg").image, burst) - 1.5


@pytest.mark.parametrize("registration", ["direct", "blocks"])
def test_the_joint_descent_of_he_and_kondi(burst, registration):
    options = {"prior": priors.HuberDirectional.from_paper(100, 5, 4), "solver": SteepestDescent(20, rounds=20)}
    result = fastsr.super_resolve(
        burst.frames, 2, psf=0.4, registration=registration, loss="squared", x0="bilinear", **options
    )
    assert result.costs[-1] < result.costs[0]
    assert gain(result.image, burst) > 1


class Smoothness:
    def evaluate(self, image):
        differences = dense.difference_matrix(image.shape)
        steps = differences @ image.ravel()
        return 0.01 * steps @ steps, 0.02 * (differences.T @ steps).reshape(image.shape)


def test_a_prior_of_ones_own_gives_what_the_built_in_one_does(small):
    own, built_in = solve(small, prior=Smoothness()), solve(small, prior=priors.Gaussian(0.02))
    assert_allclose(own.image, built_in.image, atol=0.01)
    assert own.costs[-1] == pytest.approx(built_in.costs[-1])


@pytest.mark.parametrize("x0", ["bilinear", np.zeros((32, 36))], ids=["bilinear", "black"])
def test_the_optimum_does_not_depend_on_the_start(small, x0):
    first, second = (solve(small, prior=priors.Gaussian(0.02), x0=each) for each in (None, x0))
    assert first.costs[0] != second.costs[0]
    assert_allclose(first.image, second.image, atol=1e-3)


def test_a_good_start_saves_steps(small):
    best = solve(small, prior=priors.Gaussian(0.02)).image
    warm, cold = (solve(small, prior=priors.Gaussian(0.02), x0=x0, solver=ConjugateGradient(1)) for x0 in (best, None))
    assert rms((warm.image - best)[4:-4, 4:-4]) < 0.3 * rms((cold.image - best)[4:-4, 4:-4])


def test_a_poor_start_is_not_taken_for_outliers(burst):
    assert gain(fastsr.super_resolve(burst.frames, 2, x0=np.zeros_like(burst.truth)).image, burst) > 1


def test_a_callback_watches_every_step_and_changes_nothing(burst):
    seen = []
    result = fastsr.super_resolve(burst.frames, 2, callback=lambda state: seen.append((state, state.image)))
    assert [state.iteration for state, _ in seen] == list(range(1, len(result.costs) + 1))
    assert_array_equal([state.cost for state, _ in seen], result.costs)
    assert all(0 < state.fraction <= 1 for state, _ in seen)
    assert not np.array_equal(seen[0][1], result.image)
    assert_array_equal(seen[-1][1], result.image)
    assert_array_equal(result.image, fastsr.super_resolve(burst.frames, 2).image)


def test_a_callback_that_answers_true_stops_the_run(burst):
    result = fastsr.super_resolve(burst.frames, 2, callback=lambda state: state.iteration == 2)
    assert (result.status, len(result.costs)) == ("stopped", 2)


def test_stop_iteration_stops_the_run_and_other_errors_pass(burst):
    result = fastsr.super_resolve(burst.frames, 2, callback=lambda state: next(iter(())))
    assert (result.status, len(result.costs)) == ("stopped", 1)
    assert "callback" in result.message
    with pytest.raises(ZeroDivisionError):
        fastsr.super_resolve(burst.frames, 2, callback=lambda state: 1 / 0)
