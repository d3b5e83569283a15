"""The matrix-free Bayesian computations, against dense ones on a tiny problem."""

from dataclasses import replace

import numpy as np
import pytest
from dense import gain, rms
from numpy.testing import assert_allclose
from scipy import optimize

import fastsr
from fastsr import priors
from fastsr.cli import main
from fastsr.core.grid import Box, Grid
from fastsr.estimation.bayes.evidence import Evidence
from fastsr.estimation.bayes.lanczos import log_determinant
from fastsr.estimation.bayes.nuisance import Nuisance
from fastsr.estimation.bayes.posterior import Filter, Posterior, frame_noise
from fastsr.losses import Squared
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.noise import Noise
from fastsr.psf import Gaussian
from fastsr.solve.basis import Basis
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import first_image
from fastsr.solve.region import Patches, Region
from fastsr.solve.weights import fold_frames

COUNT, SIGMA, LOSS = 5, 0.05, Squared()
MARGIN_OF_TWO, PRIOR = (Gaussian(0.4),), priors.Gaussian(0.01)
DIFFERENCES = [Filter([[-1, 1]]), Filter([[-1], [1]])]


def tiny(psf=0.5, matrices=None):
    """Return the estimate of 20 by 20 pixels, margins included, from five frames of 8 by 8."""
    simulation = fastsr.simulate(fastsr.scenes.dead_leaves((24, 24)), 2, COUNT, psf=0.5, shift=0.6, margin=4)
    burst, motion = Burst.of(simulation.frames, dtype=np.float64), Motion(simulation.matrices)
    motion = motion if matrices is None else Motion(matrices(simulation.matrices))
    lighting = Lighting(np.linspace(1, 1.04, COUNT), np.linspace(0, 0.02, COUNT))
    noise = Noise(SIGMA * np.array([1, 1, 1, 1.5, 0.8]))
    camera = Camera(motion, lighting, (Gaussian(psf, fill=1),) * COUNT, noise, np.arange(COUNT), 0)
    region = Region(
        burst, Grid.of(burst.shape, 2), Patches.of(Box((0, 0), (16, 16))), replace(camera, psfs=MARGIN_OF_TWO), 1e8
    )
    return Estimate.of(region, camera, Basis(np.eye(1)), first_image(region, camera, camera.frames), interpolated=True)


def matrix(function, like):
    return np.column_stack([function(unit.reshape(like.shape)).ravel() for unit in np.eye(like.size)])


def dense(estimate):
    """Return W and y, whitened to the noise of a typical frame, each sample's frame, and the Gaussian prior's A."""
    camera, like, operators, values, frames = estimate.camera, estimate.variable, [], [], []
    for blur, (members, _) in zip(estimate.blurs, estimate.groups, strict=True):
        ((batch, sampler),) = estimate.passes(members)
        owners = np.repeat(batch.frames, 64)
        rows, (gains, offsets) = matrix(lambda x: sampler.sample(blur(x)), like), camera.lighting.table[owners].T  # noqa: B023
        roots = rows.any(axis=1) * SIGMA / camera.noise.sigmas[owners]
        operators.append(rows * (gains * roots)[:, None])
        values.append((batch.views.values.ravel() - offsets) * roots)
        frames.append(owners)
    differences = np.vstack([matrix(lambda x: np.diff(x, axis=axis), like) for axis in (1, 2)])  # noqa: B023
    return np.vstack(operators), np.concatenate(values), np.concatenate(frames), differences.T @ differences


def log_evidence(estimate):
    """Return the log density of the frames as a function of noise and weight, from their covariance."""
    operator, y, _, prior = dense(estimate)
    operator, y = operator[operator.any(axis=1)], y[operator.any(axis=1)]
    # The prior says nothing of the mean level, which a wide Gaussian stands in for.
    scene, level = operator @ np.linalg.pinv(prior, 1e-10) @ operator.T, np.outer(*[operator.sum(axis=1)] * 2)

    def density(noise, weight):
        covariance = noise**2 * (np.eye(len(y)) + scene / weight) + 1e3 * level
        return -(np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2

    return density


def test_samples_have_the_dense_covariance():
    operator, _, _, prior = dense(estimate := tiny())
    posterior = Posterior.of(estimate, fold_frames(estimate, LOSS).folds, DIFFERENCES, 1e-3)
    posterior = replace(posterior, weights=[0.01 * each for each in posterior.weights])
    samples = np.array([posterior.deviation(frame_noise(estimate, LOSS, draw), draw).ravel() for draw in range(150)])
    # Whitened by the true precision, they are standard normal: also in the directions that the frames determine.
    precisions, axes = np.linalg.eigh(operator.T @ operator + 0.01 * prior)
    variances = np.mean((samples @ axes) ** 2, axis=0) * precisions
    assert_allclose(variances.reshape(8, -1).mean(axis=1), 1, atol=0.06)


def test_the_log_determinant_is_near_the_dense_one():
    operator, _, _, prior = dense(estimate := tiny())
    precision = operator.T @ operator + 0.01 * prior

    def product(vector, out):
        out[:] = (precision @ vector.ravel()).reshape(out.shape)
        return out

    assert log_determinant(product, estimate.variable, 60) == pytest.approx(np.linalg.slogdet(precision)[1], rel=0.01)


def test_noise_and_weight_are_those_of_the_greatest_dense_evidence():
    density = log_evidence(estimate := tiny())
    best = optimize.minimize(lambda logs: -density(*np.exp(logs)), np.log([SIGMA, 0.01]), method="Nelder-Mead")
    found = Evidence(estimate, LOSS, draws=30, tolerance=1e-3).infer(priors.Gaussian(1.0), estimate.camera.psfs)
    assert_allclose([found.noise, found.weight], np.exp(best.x), rtol=0.06)


def test_the_evidence_ranks_widths_as_the_dense_one_does():
    evidence, mine, exact = Evidence(tiny(), LOSS, draws=5, tolerance=1e-3), [], []
    for sigma in 0.3, 0.5, 0.9:
        found = evidence.infer(priors.Gaussian(0.01), (Gaussian(sigma, fill=1),) * COUNT)
        mine.append(evidence.logarithm(found, 300))
        exact.append(log_evidence(tiny(sigma))(found.noise, found.weight))
    assert np.abs(np.diff(exact)).min() > 5
    assert_allclose(np.diff(mine), np.diff(exact), atol=2)


def test_the_evidence_refines_an_open_psf():
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((144, 144)), 2, 10, psf=0.75, noise=3, margin=8)
    fitted, refined = (
        fastsr.super_resolve(burst.frames, 2, tuning=way).settings["psf"] for way in ("fitted", "evidence")
    )
    assert refined != fitted
    assert refined.sigma == pytest.approx(0.75, rel=0.12)


def test_variational_inference_reaches_the_fixed_point_of_dense_updates():
    operator, y, _, _ = dense(estimate := tiny())
    prior, like, used = priors.Huber(0.01, 5.0), estimate.variable, operator.any(axis=1).sum()
    filters = [matrix(Filter(clique.taps), like) for clique in prior.cliques()]
    mean, covariance, weight = like.ravel(), np.zeros((like.size,) * 2), 0.01
    for _ in range(20):
        sizes = [np.sqrt((each @ mean) ** 2 + np.sum(each @ covariance * each) / len(each) + 1e-20) for each in filters]
        bounds = [np.minimum(5.0 / estimate.burst.levels.unit / size, 1) for size in sizes]
        shape = sum(each.T * bound @ each for each, bound in zip(filters, bounds, strict=True))
        inverse = np.linalg.inv(operator.T @ operator + weight * shape)
        mean, freedom = inverse @ operator.T @ y, np.sum(operator @ inverse * operator)
        variance = np.sum((y - operator @ mean) ** 2) / (used - freedom)
        covariance, weight = variance * inverse, variance * (freedom - 1) / (mean @ shape @ mean)
    found = Evidence(estimate, LOSS, draws=20, tolerance=2e-3).infer(prior, estimate.camera.psfs)
    assert_allclose([found.noise, found.weight], [np.sqrt(variance), weight], rtol=0.08)
    assert rms(found.mean.ravel() - mean) < 0.02 * mean.std()


def test_the_low_rank_correction_equals_the_dense_correlated_noise():
    operator, y, frames, _ = dense(estimate := tiny())
    nuisance, covariance = Nuisance(estimate, LOSS, PRIOR, 0.1), np.eye(len(y))
    for group, view, sampler, weights in nuisance.views():
        jacobian = (
            nuisance.jacobian(group, view, sampler) * np.sqrt(weights) * estimate.camera.lighting.table[view.frames, 0]
        )
        jacobian = jacobian.reshape(8, -1) / SIGMA
        covariance[np.ix_(*[frames == view.frames[0]] * 2)] += jacobian.T @ jacobian
    problem, x = nuisance.problem(), np.random.default_rng(0).normal(size=estimate.variable.shape)
    assert np.abs(covariance - np.eye(len(y))).max() > 1
    assert_allclose(problem.right_side.ravel(), operator.T @ np.linalg.solve(covariance, y), atol=1e-5)
    product = operator.T @ np.linalg.solve(covariance, operator @ x.ravel())
    assert_allclose(problem.normal(x, np.empty_like(x)).ravel(), product, atol=1e-5)


def test_the_jacobian_is_the_change_that_a_shift_makes():
    def seen(shift):
        estimate = tiny(matrices=lambda matrices: np.array([[1, 0, 0], [0, 1, shift], [0, 0, 1]]) @ matrices)
        estimate = estimate.solved(np.sin(np.arange(20.0) / 4)[None, :, None] + np.zeros(20))
        nuisance = Nuisance(estimate, LOSS, PRIOR, 0.1)
        group, view, sampler, _ = next(nuisance.views())
        samples = sampler.sample(estimate.blurs[group](estimate.variable))[0, :, 2:-2, 2:-2]
        return samples, nuisance.jacobian(group, view, sampler)[0, :, 2:-2, 2:-2]

    assert_allclose(seen(0.05)[0] - seen(-0.05)[0], seen(0)[1], atol=0.005)


@pytest.mark.parametrize("tile", [None, 64])
def test_marginalising_makes_up_for_errors_of_a_given_motion(burst, tile):
    matrices = burst.matrices.copy()
    matrices[1:, :2, 2] += np.random.default_rng(0).normal(0, 0.1, (9, 2))
    plain, allowing = (
        fastsr.super_resolve(burst.frames, 2, psf=burst.psf, motion=matrices, marginalize=on, tile=tile).image
        for on in (False, True)
    )
    assert gain(allowing, burst) > gain(plain, burst) + 0.7


def test_marginalising_does_no_harm_in_colour(colour_burst):
    plain, allowing = (fastsr.super_resolve(colour_burst.frames, 2, marginalize=on).image for on in (False, 0.05))
    assert gain(allowing, colour_burst) > gain(plain, colour_burst) - 0.2


@pytest.mark.parametrize("tuning", ["evidence", "variational"])
@pytest.mark.parametrize("prior", ["huber-blend", "gaussian", "gaussian-process", "tv", "btv", "none"])
def test_inferred_settings_find_the_noise_and_gain_detail(burst, tuning, prior):
    result = fastsr.super_resolve(burst.frames, 2, prior=prior, tuning=tuning)
    assert np.median(result.settings["noise"].sigmas) == pytest.approx(2, rel=0.15)
    assert result.settings["psf"].sigma == pytest.approx(burst.psf, rel=0.2)
    assert gain(result.image, burst) > 2


def test_inference_keeps_what_is_given(burst):
    result = fastsr.super_resolve(burst.frames, 2, noise=3, prior=priors.Huber(0.05), tuning="variational")
    assert result.settings["prior"].weight == 0.05
    assert_allclose(result.settings["noise"].sigmas, 3)


def test_the_command_passes_both_on(burst, tmp_path):
    np.save(tmp_path / "in.npy", burst.frames)
    options = "--tuning", "evidence", "--marginalize", "-q"
    assert main([str(tmp_path / "in.npy"), "-o", str(tmp_path / "out.npy"), *options]) == 0
    expected = fastsr.super_resolve(burst.frames, 2, tuning="evidence", marginalize=True).image
    assert_allclose(np.load(tmp_path / "out.npy"), expected)


@pytest.mark.parametrize("keywords", [{"tuning": "guess"}, {"marginalize": -0.1}, {"marginalize": "yes"}])
def test_bad_keywords_are_refused(burst, keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        fastsr.super_resolve(burst.frames, 2, **keywords)
