"""Choosing the PSF, the prior's settings and when to stop, on a few patches of a survey."""

from dataclasses import replace

import numpy as np

from fastsr.estimation.bayes.evidence import Evidence, is_quadratic
from fastsr.estimation.bayes.spectrum import likeliest_width, peak
from fastsr.estimation.survey import Survey
from fastsr.estimation.tuning import Tuner
from fastsr.estimation.validation import Validation
from fastsr.losses import Robust
from fastsr.model.motion import Motion
from fastsr.priors import Flat, Gaussian, HuberBlend, Markov, Prior
from fastsr.priors.base import Scene
from fastsr.psf import PSF
from fastsr.psf import Gaussian as GaussianPSF
from fastsr.solvers import ConjugateGradient, Solver

_SOFTNESS = 0.55  # output pixels of blur that a sharp picture has itself, and that no frame tells from the camera's
_LEAN, _NARROWEST = 0.93, 0.3
_SOUND = 0.035  # frame pixels of model error, beyond which that error would pass for blur
_WIDER = 1.2


class Choice:
    """The settings of a surveyed burst. Making one settles the camera's PSF and noise too.

    Attributes
    ----------
    prior : Prior
    solver : Solver
    gain : float
        The decibels by which held-out frames are predicted better than by interpolation.
    """

    def __init__(self, survey: Survey) -> None:
        self.survey, self.request, self.camera, error = survey, survey.request, survey.camera, survey.model_error
        probe, by_holdout = survey.probe(), self.request.tuning == "holdout"
        self.validation = Validation(probe, Robust())
        # Errors of a given motion would call for a strong prior, which is not needed if they are marginalised.
        self.allowed_for = bool(self.request.marginalize) and isinstance(self.request.motion, Motion)
        self.tunable = not (survey.still or self.allowed_for)
        noise = self.camera.sigma if self.request.noise else None
        evidence = None if by_holdout else Evidence(probe, Robust(), noise)

        sound = self.camera.motion.nodes is None and (
            error.displacement < _SOUND or error.size < 0.3 * self.camera.sigma
        )
        measured = self.request.psfs is None and sound and not (survey.still or self.camera.dark_ground)
        if measured:
            sigma = self._narrowed(self._width(evidence))
            self.camera.psfs, survey.open_psfs = self._psfs(sigma), self._psfs(sigma, None)
        self.scene = self._scene()
        # The camera is judged under the default prior, so that it does not depend on the user's.
        tuner = self._pilot(walk=self.request.psfs is None and not measured)
        self.camera.psfs = tuner.best.psfs

        self.prior, held_error = self._held_out(tuner) if evidence is None else self._inferred(evidence, tuner)
        self.solver = self._solver()
        self.gain = float(10 * np.log10(self.validation.interpolation_error() / held_error))

    def _psfs(self, sigma: float, fill: float | None = 1.0) -> tuple[PSF, ...]:
        return (GaussianPSF(round(sigma, 3), fill=fill),) * len(self.camera.psfs)

    def _width(self, evidence: Evidence | None) -> float:
        """Return the sigma of the greatest evidence: from the spectrum, and if asked with the true sampling."""
        assert self.survey.estimate is not None
        sigma = likeliest_width(self.survey.estimate)
        if evidence is None:
            return sigma
        prior = Gaussian().guessed(self.survey.scene())
        found = (evidence.infer(prior, self._psfs(sigma * _WIDER**step)) for step in (-1, 0, 1))
        return float(sigma * _WIDER ** (peak(np.array(list(map(evidence.logarithm, found)))) - 1))

    def _narrowed(self, sigma: float) -> float:
        """Return the camera's share of a blur. Too wide a PSF does far more harm than too narrow a one."""
        variance = sigma**2 - _SOFTNESS**2 / self.request.grid.scale.prod()
        return max(_LEAN * float(np.sqrt(max(variance, 0))), _NARROWEST)

    def _scene(self) -> Scene:
        camera = self.camera
        # Errors of the model do not average out as noise does, so they count for more among many frames.
        share = 0 if self.allowed_for else np.sqrt(min(len(camera.frames) / 50, 1))
        scene = self.survey.scene(*np.multiply(self.survey.model_error, share))
        if camera.motion.nodes is not None:
            # A flow has errors of its own, which frames share with their neighbours and so do not reveal.
            scene = scene._replace(noise=scene.noise * 1.9)
        return scene._replace(doubt=max(scene.doubt, 0.03)) if camera.dark_ground else scene

    def _pilot(self, walk: bool) -> Tuner:
        """Tune the default prior and the PSF on held-out frames; the PSF's width only if it is to `walk`."""
        survey, camera, guess = self.survey, self.camera, HuberBlend().guessed(self.scene)
        # PSFs can only be compared near convergence, and there is no need to if the one at hand leaves just noise.
        doubtful = survey.model_error.size > 0.7 * camera.sigma
        tuner = Tuner(self.validation, guess, camera.psfs, 10 if doubtful or walk else 3)
        if not self.tunable:
            return tuner
        if not camera.dark_ground:  # a larger weight would shave the flux off faint stars
            tuner.setting("weight", ["weight"])
        if guess.stiffness:
            tuner.setting("stiffness", [])
        if doubtful:
            tuner.shape(survey.open_psfs)
        if walk:
            tuner.width()
        tuner.calm(narrow=self.request.psfs is None, bounded=walk and not camera.dark_ground)
        return tuner

    def _held_out(self, tuner: Tuner) -> tuple[Prior, float]:
        """Return the prior as held-out frames ask for it, and their error."""
        prior, pilot, guess = self.request.prior, tuner.best.prior, HuberBlend().guessed(self.scene)
        if not (isinstance(prior, Markov) and (free := prior.open_settings())):
            return prior, tuner.best.error
        assert pilot.weight and guess.weight
        if prior == HuberBlend():
            free_now = ["mix"]
        else:
            # What the default prior's weight learned holds for any other.
            steps = np.log2(pilot.weight / guess.weight) * ("weight" in free)
            tuner = Tuner(self.validation, prior.guessed(self.scene).moved("weight", steps, []), self.camera.psfs, 5)
            free_now = free
        for name in free_now if self.tunable else []:
            tuner.setting(name, free)
        return tuner.best.prior, tuner.best.error

    def _inferred(self, evidence: Evidence, tuner: Tuner) -> tuple[Prior, float]:
        """Infer the noise and the prior's weight. Return the prior, and the held-out frames' error."""
        prior, camera = self.request.prior, self.camera
        weighing = isinstance(prior, Markov) and "weight" in prior.open_settings()
        prior = prior.guessed(self.scene) if isinstance(prior, Markov) else prior
        model = prior if weighing and isinstance(prior, Markov) else tuner.best.prior
        if self.request.tuning == "evidence" and not is_quadratic(model):
            model = Gaussian().guessed(self.scene)
        found = evidence.infer(model, camera.psfs)
        if self.request.noise is None:
            factor = max(found.noise, self.survey.floor) / camera.sigma
            camera.noise = replace(camera.noise, sigmas=camera.noise.sigmas * factor)
        if not (weighing and isinstance(prior, Markov)):
            return prior, tuner.best.error
        prior = evidence.matched(prior, found)
        return prior, Tuner(self.validation, prior, camera.psfs, 5).best.error

    def _solver(self) -> Solver:
        """Return the solver, which without a prior must stop before the noise takes over."""
        solver = self.request.solver
        if not (isinstance(self.prior, Flat) and solver.maxiter is None):
            return solver
        stepping = solver if isinstance(solver, ConjugateGradient) else ConjugateGradient()
        errors = self.validation.errors(self.prior, self.camera.psfs, stepping, 30)
        # Held frames do not show the finest noise, so stop once they have little left to gain.
        return replace(solver, maxiter=int(np.argmax(np.less_equal(errors, 1.03 * min(errors)))) + 1 if errors else 1)
