"""What each burst teaches: its features, and how the error against the truth depends on the settings."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fastsr.api import DEFAULTS
from fastsr.core.arrays import Array
from fastsr.estimation.choosing import may_have_gamma
from fastsr.estimation.features import features_of
from fastsr.estimation.fitted import LEAST, MOST, Choice, width_of, with_told
from fastsr.estimation.measurement import scene_of, surveyed
from fastsr.estimation.scene import Statistics
from fastsr.estimation.stepping import rough_solver
from fastsr.estimation.survey import Survey
from fastsr.losses import Robust, Squared
from fastsr.model.fold import Fold
from fastsr.model.gamma import Gamma
from fastsr.model.sharpening import Sharpening
from fastsr.preparation import prepare
from fastsr.psf import rebased, with_fill
from fastsr.registration.alignment import align
from fastsr.solve.consensus import judged
from fastsr.solve.interpolation import first_image
from fastsr.solve.objective import Objective
from fastsr.solve.rings import without_rings
from fastsr.solve.weights import DataTerm, empty_folds, weigh, without_excess
from fastsr.solvers.minimize import minimize
from tools.fit_settings.bursts import Shot

STEPS = np.array(Choice(0.15, 0.6, 0.35, 0.8, 1.0, 1.0, 0.35, 2.5))
"""By which each setting is moved to see what it does."""

_SOLVER = rough_solver(12)  # about as far as a run goes
_OUT_OF_FOCUS = 0.45  # frame pixels: the sigma beyond which a defocus is tried
_APERTURE = 1.2  # frame pixels: the sigma of the window in which a star's flux is summed
_SHAPE = 0.1  # the weight of a star's pixels beside that of its flux


class Slopes(NamedTuple):
    """Near `centre`, the mean squared error is ``v' gram v``, where v is 1 and then the change of settings in steps."""

    centre: Array
    gram: Array


@dataclass(frozen=True, eq=False)
class Lesson:
    """A burst as far as fastsr takes it before it chooses settings."""

    shot: Shot
    survey: Survey
    statistics: Statistics

    @classmethod
    def of(cls, shot: Shot) -> "Lesson | None":
        """Return None if the frames could not be registered, which no settings would mend."""
        try:
            burst, request, _ = prepare(shot.frames, shot.scale, {**DEFAULTS, **shot.keywords})
            alignment = align(burst, request)
        except ValueError:
            return None
        if alignment.reference != 0 or 2 * len(alignment.frames) <= burst.count:
            return None
        return cls(shot, *surveyed(burst, alignment, request))

    @property
    def told(self) -> bool:
        """Whether the user gave the PSF."""
        return "psf" in self.shot.keywords

    def inputs(self) -> dict[str, float]:
        """Return those of the network."""
        sigma = scene_of(self.survey, self.statistics).blur if self.told else None
        return with_told(features_of(self.survey, self.statistics), sigma)

    def informed(self) -> Choice:
        """Return a fair guess at the best settings, by someone who knows the camera."""
        shot = self.shot
        sharpening = shot.flaws.sharpening / shot.flaws.enlargement
        camera = width_of(0.97 * shot.sigma), 0.8 * bool(shot.flaws.defocus), sharpening, shot.flaws.gamma
        return Choice(*camera, 0.5, 0.0, 0.45, -4.5)

    def slopes(self, centre: Choice, random: np.random.Generator) -> Slopes:
        """Solve at some settings, and a step away in each."""
        solve, start = Solver(self), np.clip(centre, LEAST, MOST)
        open_ = np.ones(len(STEPS), bool)
        open_[:3] = not self.told
        open_[1:3] &= centre.sigma > _OUT_OF_FOCUS, "bayer" not in self.shot.keywords
        open_[3] = may_have_gamma(self.survey.estimate.burst, self.statistics)
        start[3] = start[3] if open_[3] else 1
        errors = np.zeros((1 + len(STEPS), (first := solve(Choice(*start.tolist()))).size), np.float32)
        errors[0] = first
        for setting in np.flatnonzero(open_):
            way = random.choice([-1, 1])
            way *= 1 if LEAST[setting] <= start[setting] + way * STEPS[setting] <= MOST[setting] else -1
            moved = np.clip(start + way * STEPS * (np.arange(len(STEPS)) == setting), LEAST, MOST)
            errors[1 + setting] = (solve(Choice(*moved.tolist())) - first) * (STEPS[setting] / (moved - start)[setting])
        return Slopes(start, (errors @ errors.T).astype(float) / first.size)


class Solver:
    """Solves a lesson's burst under any settings, with the weights of its survey, and returns the errors."""

    def __init__(self, lesson: Lesson) -> None:
        estimate = lesson.survey.estimate
        loss = Robust() if len(estimate.camera.frames) > 1 else Squared()
        self.lesson, self.estimate = lesson, judged(estimate, loss)
        self.weighed, self.folds = list(weigh(self.estimate, loss)), dict[float, list[Fold]]()
        self.scene = scene_of(lesson.survey, lesson.statistics)

    def _folds(self, amount: float) -> list[Fold]:
        if amount not in self.folds:
            folds, camera = empty_folds(self.estimate), self.estimate.camera
            for group, batch, sampler, weights, _ in self.weighed:
                values = Sharpening(amount).undone(*batch.views, camera.ceiling)
                folds[group].add(sampler, values, weights, camera.lighting.table[batch.frames])
            self.folds[amount] = folds
        return self.folds[amount]

    def __call__(self, choice: Choice) -> Array:
        """Return the errors under some settings."""
        shot, told, camera = self.lesson.shot, self.lesson.told, self.estimate.camera
        psfs = camera.psfs if told else with_fill(rebased(camera.psfs, lambda _: choice.psf()), shot.fill)
        prior = choice.prior(self.scene if told else self.scene._replace(blur=choice.sigma))
        estimate = self.estimate.under(prior, psfs)
        gamma = Gamma(choice.gamma, estimate.burst.levels.black)
        estimate = replace(estimate, camera=replace(estimate.camera, gamma=gamma))
        folds = self._folds(0.0 if told or "bayer" in shot.keywords else choice.sharpening)
        folds = without_excess(DataTerm(folds, 0.0), estimate).folds
        found = minimize(Objective(estimate, folds, prior).problem(), estimate.variable, _SOLVER)
        region, image = estimate.region, estimate.solved(found.x).image()
        if self.lesson.statistics.dark_ground:
            seen = first_image(region, camera, camera.frames, crisp=False)
            image = without_rings(image, seen, camera.sigma, float(estimate.scale.max()) * region.burst.pitch)
        return _errors(region.burst.restored(region.delivered(image)), shot)


def _errors(image: Array, shot: Shot) -> Array:
    """Return the errors that count. For stars those are mostly errors of flux, against what its photons allow."""
    image, truth = image.reshape(shot.truth.shape), shot.truth
    errors = image.clip(0, 255) - truth.clip(0, 255) if shot.flaws.clipped else image - truth
    if shot.kind == "stars":
        flux, level = (ndimage.gaussian_filter(each, _APERTURE * shot.scale, axes=(0, 1)) for each in (errors, truth))
        errors = np.dstack([flux, _SHAPE * errors]) / np.sqrt(level[..., :1])
    border = 2 * shot.scale + 4
    return errors[border:-border, border:-border].ravel()
