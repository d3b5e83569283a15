"""Choosing the PSF, the prior's settings and when to stop, from a measurement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.estimation.bayes.evidence import Evidence, is_quadratic
from fastsr.estimation.bayes.width import likeliest_near
from fastsr.estimation.measurement import Measurement
from fastsr.estimation.tuning import tune_setting, tune_shape
from fastsr.estimation.validation import Trial, Validation, hold_out
from fastsr.losses import Robust
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.model.motion import Motion
from fastsr.priors import Flat, Gaussian, HuberBlend, Markov, Prior
from fastsr.priors.base import Scene
from fastsr.psf import PSF, rebased, unsmeared, with_fill
from fastsr.request import Request
from fastsr.solve.basis import Basis
from fastsr.solve.consensus import judged
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import Region
from fastsr.solvers import ConjugateGradient, Solver

_UNEXPLAINED = 0.7  # of the noise: the model's error from which the shape of the PSF is worth a trial
_SHAPELESS = 0.6  # frame pixels: from this sigma, square pixels change the transfer function by less than 0.007
# Steps of a trial: of the fitted prior, of another one, and of PSFs, which can only be compared near convergence.
_WARMING, _TUNING, _PATIENT = 3, 5, 10
_MOST_WITHOUT_PRIOR = 30  # steps among which the one to stop at is sought
_NEARLY_BEST = 1.03  # times the held frames' least error


class Settings(NamedTuple):
    """The camera with its PSF settled, the prior and the solver."""

    camera: Camera
    prior: Prior
    solver: Solver
    holdout_gain: float | None
    """See `fastsr.Result`."""


def choose_settings(burst: Burst, measurement: Measurement, request: Request) -> Settings:
    """Settle all that the request leaves open: by the fitted model, and then by frames that are held out."""
    camera, statistics = measurement.camera, measurement.statistics
    open_psfs = request.psfs or (measurement.choice.psf(),) * burst.count
    if len(set(open_psfs)) == 1:
        base = unsmeared(open_psfs[0])
        open_psfs = rebased(camera.psfs, lambda _: base)
    psfs = with_fill(open_psfs, 1.0)
    scene = measurement.scene if request.psfs else measurement.scene._replace(blur=measurement.choice.sigma)
    # Errors of a given motion that are marginalised over would otherwise call for a strong prior.
    allowed_for = bool(request.marginalize) and isinstance(request.motion, Motion)
    fitted = HuberBlend().guessed(scene._replace(model_error=0)) if allowed_for else measurement.choice.prior(scene)
    prior = _like(fitted, request.prior, scene)
    gamma = request.gamma or measurement.choice.encoding(burst.levels.black)
    if measurement.probe is None:
        return Settings(replace(camera, psfs=psfs, gamma=gamma), prior, request.solver, None)

    region = Region(burst, request.grid, measurement.probe.patches, camera, request.memory)
    probe = Estimate.of(region, camera, Basis(statistics.colours), measurement.probe.image, interpolated=False)
    probe, tunable = judged(probe, Robust()), not (statistics.still or allowed_for)
    # The camera is judged under the default prior, so that it does not depend on the user's.
    doubtful = tunable and measurement.model_error.size > _UNEXPLAINED * camera.sigma
    shaping = doubtful and scene.blur < _SHAPELESS
    validation = hold_out(probe, Robust()).warmed(fitted, psfs, _PATIENT if shaping else _WARMING)
    best = validation.trial(fitted, psfs)
    best = tune_shape(validation, best, with_fill(open_psfs, 0.0)) if shaping else best
    camera, error = replace(camera, psfs=best.psfs), best.error

    if request.tuning in ("evidence", "variational"):
        evidence = Evidence(probe, Robust(), camera.sigma if request.noise else None)
        # Errors of the model would pass for blur.
        if request.psfs is None and tunable and not (doubtful or camera.motion.dense or statistics.dark_ground):
            likeliest = likeliest_near(evidence, scene)
            camera = replace(camera, psfs=rebased(camera.psfs, lambda _: likeliest))
            best = validation.trial(fitted, camera.psfs)
        prior, error, inferred = _inferred(evidence, validation, best, scene, request)
        if request.noise is None:
            factor = max(inferred, statistics.noise_floor) / camera.sigma
            camera = replace(camera, noise=replace(camera.noise, sigmas=camera.noise.sigmas * factor))
    elif isinstance(prior, Markov) and tunable and (free := _to_be_tuned(request)):
        validation = validation.warmed(prior, best.psfs, _TUNING)
        best = validation.trial(prior, best.psfs)
        for name in free:
            best = tune_setting(validation, best, name, free)
        prior, error = best.prior, best.error
    solver = _stopping_early(request.solver, prior, validation, camera.psfs)
    gain = float(10 * np.log10(validation.interpolation_error() / error))
    return Settings(replace(camera, gamma=gamma), prior, solver, gain)


def _like(fitted: HuberBlend, prior: Prior, scene: Scene) -> Prior:
    """Return a prior with its open settings filled in, so that it pulls about as hard as the fitted one."""
    if not isinstance(prior, Markov):
        return prior
    if prior == HuberBlend():
        return fitted
    guess = HuberBlend().suggestions(scene)
    steps = np.log2((fitted.weight or 1) * (fitted.threshold or 1) / (guess["weight"] * guess["threshold"]))
    return prior.guessed(scene).adjusted("weight", steps * ("weight" in prior.open_settings()), [])


def _to_be_tuned(request: Request) -> list[str]:
    """Return the prior's settings that held-out frames choose. The fitted model knows only the default prior."""
    if not isinstance(request.prior, Markov) or (request.tuning == "fitted" and request.prior == HuberBlend()):
        return []
    return request.prior.open_settings()


def _inferred(
    evidence: Evidence, validation: Validation, pilot: Trial, scene: Scene, request: Request
) -> tuple[Prior, float, float]:
    """Return the prior with its weight inferred, the held-out frames' error, and the inferred noise."""
    prior = request.prior.guessed(scene) if isinstance(request.prior, Markov) else request.prior
    weighing = isinstance(request.prior, Markov) and "weight" in request.prior.open_settings()
    model = prior if weighing and isinstance(prior, Markov) else pilot.prior
    if request.tuning == "evidence" and not is_quadratic(model):
        model = Gaussian().guessed(scene)
    inference = evidence.infer(model, pilot.psfs)
    if not (weighing and isinstance(prior, Markov)):
        return prior, pilot.error, inference.noise
    prior = evidence.matched(prior, inference)
    return prior, validation.warmed(prior, pilot.psfs, _TUNING).trial(prior, pilot.psfs).error, inference.noise


def _stopping_early(solver: Solver, prior: Prior, validation: Validation, psfs: tuple[PSF, ...]) -> Solver:
    """Return the solver, which without a prior must stop before the noise takes over."""
    if not (isinstance(prior, Flat) and solver.maxiter is None):
        return solver
    stepping = solver if isinstance(solver, ConjugateGradient) else ConjugateGradient()
    errors = validation.errors(prior, psfs, replace(stepping, maxiter=_MOST_WITHOUT_PRIOR, rtol=0))
    # Held frames do not show the finest noise, so stop once they have little left to gain.
    steps = int(np.argmax(np.less_equal(errors, _NEARLY_BEST * min(errors)))) + 1 if errors else 1
    return replace(solver, maxiter=steps)
