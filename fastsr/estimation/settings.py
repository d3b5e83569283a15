"""Choosing the PSF, the prior's settings and when to stop, on the probe of a measurement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.estimation.bayes.evidence import Evidence, is_quadratic
from fastsr.estimation.measurement import USUAL_PSF, Measurement
from fastsr.estimation.scene import scene_for_priors
from fastsr.estimation.tuning import suppress_ringing, tune_setting, tune_shape, tune_width
from fastsr.estimation.validation import Trial, Validation, hold_out
from fastsr.estimation.width import measured_width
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
from fastsr.solve.flow_trust import hidden_error
from fastsr.solve.region import Region
from fastsr.solvers import ConjugateGradient, Solver


class Settings(NamedTuple):
    """The camera with its PSF settled, the prior and the solver."""

    camera: Camera
    prior: Prior
    solver: Solver
    holdout_gain: float | None
    """The decibels by which held-out frames are predicted better than by interpolation."""
    psf_reason: str
    prior_reason: str


def choose_settings(burst: Burst, measurement: Measurement, request: Request) -> Settings:
    """Settle all that the request leaves open."""
    camera, statistics, prior = measurement.camera, measurement.statistics, request.prior
    if measurement.probe is None or request.guess is not None:  # the first window of a video settled it all
        scene = scene_for_priors(burst, request.grid, camera, statistics)
        prior = prior.guessed(scene) if isinstance(prior, Markov) else prior
        return Settings(camera, prior, request.solver, None, "that of a sharp camera", "from the noise and the detail")

    region = Region(burst, request.grid, measurement.probe.patches, camera, request.memory)
    probe = Estimate.of(region, camera, Basis(statistics.colours), measurement.probe.image, interpolated=False)
    probe = judged(probe, Robust())
    noise = camera.sigma if request.noise else None
    evidence = None if request.tuning == "holdout" else Evidence(probe, Robust(), noise)

    measured = measured_width(measurement, request, evidence)
    open_psfs = request.psfs or (measured or USUAL_PSF,) * burst.count
    if len(set(open_psfs)) == 1:
        base = unsmeared(open_psfs[0])
        open_psfs = rebased(camera.psfs, lambda _: base)
    camera = replace(camera, psfs=with_fill(open_psfs, 1.0))
    scene = _scene(burst, replace(measurement, camera=camera), request)
    # The camera is judged under the default prior, so that it does not depend on the user's.
    walk = request.psfs is None and measured is None
    validation, pilot = _pilot(hold_out(probe, Robust()), measurement, request, scene, open_psfs, walk=walk)
    camera = replace(camera, psfs=pilot.psfs)

    if evidence is None:
        prior, error = _held_out(validation, pilot, scene, request.prior, _tunable(measurement, request))
    else:
        prior, error, inferred = _inferred(evidence, validation, pilot, scene, request)
        if request.noise is None:
            factor = max(inferred, statistics.noise_floor) / camera.sigma
            camera = replace(camera, noise=replace(camera.noise, sigmas=camera.noise.sigmas * factor))
    return Settings(
        camera=camera,
        prior=prior,
        solver=_stopping_early(request.solver, prior, validation, camera.psfs),
        holdout_gain=float(10 * np.log10(validation.interpolation_error() / error)),
        psf_reason="from the spectrum of the frames"
        if measured
        else "that of a sharp camera, moved by held-out frames",
        prior_reason=f"from the noise and the detail, then by {request.tuning} tuning",
    )


def _allowed_for(request: Request) -> bool:
    """Return whether errors of a given motion are marginalised. They would otherwise call for a strong prior."""
    return bool(request.marginalize) and isinstance(request.motion, Motion)


def _tunable(measurement: Measurement, request: Request) -> bool:
    return not (measurement.statistics.still or _allowed_for(request))


def _scene(burst: Burst, measurement: Measurement, request: Request) -> Scene:
    """Return what priors need to suggest their settings, with the errors of the model."""
    camera, statistics = measurement.camera, measurement.statistics
    # Errors of the model do not average out as noise does, so they count for more among many frames.
    share = 0 if _allowed_for(request) else np.sqrt(min(len(camera.frames) / 50, 1))
    scene = scene_for_priors(burst, request.grid, camera, statistics, *np.multiply(measurement.model_error, share))
    scene = scene._replace(noise=scene.noise * hidden_error(camera.motion))
    return scene._replace(model_error=max(scene.model_error, 0.03)) if statistics.dark_ground else scene


def _pilot(
    validation: Validation,
    measurement: Measurement,
    request: Request,
    scene: Scene,
    open_psfs: tuple[PSF, ...],
    *,
    walk: bool,
) -> tuple[Validation, Trial]:
    """Tune the default prior and the PSF on held-out frames; the PSF's width only if it is to `walk`."""
    guess, psfs, dark_ground = (
        HuberBlend().guessed(scene),
        with_fill(open_psfs, 1.0),
        measurement.statistics.dark_ground,
    )
    # PSFs can only be compared near convergence, and there is no need to if the one at hand leaves just noise.
    unexplained = measurement.model_error.size > 0.7 * measurement.camera.sigma
    validation = validation.warmed(guess, psfs, 10 if unexplained or walk else 3)
    best = validation.trial(guess, psfs)
    if not _tunable(measurement, request):
        return validation, best
    if not dark_ground:  # a larger weight would shave the flux off faint stars
        best = tune_setting(validation, best, "weight", ["weight"])
    if guess.stiffness and not dark_ground:
        best = tune_setting(validation, best, "stiffness", [])
    if unexplained:
        best = tune_shape(validation, best, with_fill(open_psfs, 0.0))
    if walk:
        best = tune_width(validation, best)
    return validation, suppress_ringing(validation, best, narrow=request.psfs is None, bounded=walk and not dark_ground)


def _held_out(validation: Validation, pilot: Trial, scene: Scene, prior: Prior, tunable: bool) -> tuple[Prior, float]:
    """Return the prior as held-out frames ask for it, and their error."""
    if not (isinstance(prior, Markov) and (free := prior.open_settings())):
        return prior, pilot.error
    if prior == HuberBlend():
        best, names = pilot, ["mix"]
    else:
        # What the default prior's weight learned holds for any other.
        learned = np.log2((pilot.prior.weight or 1) / (HuberBlend().guessed(scene).weight or 1))
        guess = prior.guessed(scene).adjusted("weight", learned * ("weight" in free), [])
        validation = validation.warmed(guess, pilot.psfs, 5)
        best, names = validation.trial(guess, pilot.psfs), free
    for name in names if tunable else []:
        best = tune_setting(validation, best, name, free)
    return best.prior, best.error


def _inferred(
    evidence: Evidence, validation: Validation, pilot: Trial, scene: Scene, request: Request
) -> tuple[Prior, float, float]:
    """Return the prior with its weight inferred, the held-out frames' error, and the inferred noise."""
    prior = request.prior.guessed(scene) if isinstance(request.prior, Markov) else request.prior
    weighing = isinstance(request.prior, Markov) and "weight" in request.prior.open_settings()
    model = prior if weighing and isinstance(prior, Markov) else pilot.prior
    if request.tuning == "evidence" and not is_quadratic(model):
        model = Gaussian().guessed(scene)
    found = evidence.infer(model, pilot.psfs)
    if not (weighing and isinstance(prior, Markov)):
        return prior, pilot.error, found.noise
    prior = evidence.matched(prior, found)
    return prior, validation.warmed(prior, pilot.psfs, 5).trial(prior, pilot.psfs).error, found.noise


def _stopping_early(solver: Solver, prior: Prior, validation: Validation, psfs: tuple[PSF, ...]) -> Solver:
    """Return the solver, which without a prior must stop before the noise takes over."""
    if not (isinstance(prior, Flat) and solver.maxiter is None):
        return solver
    stepping = solver if isinstance(solver, ConjugateGradient) else ConjugateGradient()
    errors = validation.errors(prior, psfs, replace(stepping, maxiter=30, rtol=0))
    # Held frames do not show the finest noise, so stop once they have little left to gain.
    return replace(solver, maxiter=int(np.argmax(np.less_equal(errors, 1.03 * min(errors)))) + 1 if errors else 1)
