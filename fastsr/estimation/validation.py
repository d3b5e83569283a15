"""Judging settings by how well a reconstruction from some frames predicts the others."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.stepping import rough_solver
from fastsr.losses import Loss
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.fold import Fold
from fastsr.model.vectors import dot
from fastsr.priors import Markov
from fastsr.psf import PSF
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import first_image, interpolated, sharpened
from fastsr.solve.objective import Objective
from fastsr.solve.weights import empty_folds, weigh
from fastsr.solvers import Solver
from fastsr.solvers.minimize import minimize

_HELD = 3  # one frame in so many is held out
_NOISIEST = 1.5  # times the usual noise, beyond which a frame is not held out


class Trial(NamedTuple):
    """Some settings, the held frames' mean squared error under them, and the image."""

    prior: Markov
    psfs: tuple[PSF, ...]
    error: float
    image: Array


@dataclass(frozen=True, eq=False)
class Validation:
    """The frames of a small region, folded in two sets. Trying a setting then needs no pass over them."""

    estimate: Estimate
    training_frames: Array
    """Those that are not held out."""
    training: list[Fold]
    held: list[Fold]
    constant: float
    """The weighted squares of the held samples."""
    samples: float
    """Their total weight."""
    interpolation: Array
    start: Array
    """The image that trials start from. Neither it nor the interpolation has seen the held frames."""
    steps: int = 5
    """Of each trial."""

    def _objective(self, prior: Markov, psfs: tuple[PSF, ...]) -> tuple[Estimate, Objective, list[Fold]]:
        """Return the cost of the training frames, and the held folds as they see its mixed variable."""
        estimate = self.estimate.under(prior, psfs)
        share = len(self.training_frames) / len(estimate.camera.frames)
        objective = Objective(estimate, self.training, prior, share)
        held = [replace(fold, blur=like.blur) for fold, like in zip(self.held, objective.folds, strict=True)]
        return estimate, objective, held

    def _error(self, folds: list[Fold], image: Array) -> float:
        precisions = self.estimate.camera.noise.precisions(self.estimate.burst.channels).astype(image.dtype)
        weighted = image * precisions[:, None, None]
        fit = sum(dot(weighted, fold.normal(image)) - 2 * dot(weighted, fold.right_side()) for fold in folds)
        return float(max(fit + self.constant, 0) / max(self.samples, 1e-9) + 1e-12)

    def errors(self, prior: Markov, psfs: tuple[PSF, ...], solver: Solver) -> list[float]:
        """Return the held frames' mean squared error after each step from the interpolation."""
        estimate, objective, held = self._objective(prior, psfs)
        errors, basis = list[float](), estimate.basis
        start = basis.variable(self.interpolation)
        minimize(objective.problem(), start, solver, lambda x, _: errors.append(self._error(held, basis.mixed(x))))
        return errors

    def trial(self, prior: Markov, psfs: tuple[PSF, ...]) -> Trial:
        """Take a few steps from `start` with some settings."""
        estimate, objective, held = self._objective(prior, psfs)
        basis, solver = estimate.basis, rough_solver(self.steps)
        variable = minimize(objective.problem(), basis.variable(self.start), solver).x
        return Trial(prior, psfs, self._error(held, basis.mixed(variable)), basis.image(variable))

    def warmed(self, prior: Markov, psfs: tuple[PSF, ...], steps: int) -> "Validation":
        """Return the validation whose trials take so many steps, from where as many with some settings lead."""
        ready = replace(self, steps=steps)
        return replace(ready, start=ready.trial(prior, psfs).image)

    def interpolation_error(self) -> float:
        """Return the held frames' mean squared error under plain interpolation: of one frame, or of the aligned mean.

        Compression repeats its errors from frame to frame. The mean predicts those too, so they are no gain.
        """
        camera, region, dtype = self.estimate.camera, self.estimate.region, self.estimate.burst.dtype
        many = self.training_frames
        one = many[:1] if camera.reference is None else np.array([camera.reference])
        folds = [replace(fold, blur=Blur.gaussian(0, dtype)) for fold in self.held]
        variance = region.grid.scale.prod() / 6  # that of a tent as wide as bilinear interpolation's
        images = (sharpened(interpolated(region, camera, frames), float(variance)) for frames in (one, many))
        return min(self._error(folds, image) for image in images)


def hold_out(estimate: Estimate, loss: Loss) -> Validation:
    """Weigh the samples against an estimate, and fold a third of the frames apart from the rest."""
    camera, region = estimate.camera, estimate.region
    frames, training, held = _held_frames(camera, estimate.scale), empty_folds(estimate), empty_folds(estimate)
    constant = samples = 0.0
    for group, batch, _, weights, constants in weigh(estimate, loss):
        out = np.isin(batch.frames, frames)
        for folds, chosen in ((training, ~out), (held, out)):
            if chosen.any():
                part = batch.select(chosen)
                sampler, lighting = region.sampler(part, camera.motion), camera.lighting.table[part.frames]
                folds[group].add(sampler, part.views.values, weights[chosen], lighting)
        constant += 2 * constants[out].sum()
        samples += float(weights[out].sum()) * estimate.burst.channels
    training_frames = np.setdiff1d(camera.frames, frames)
    interpolation = first_image(region, camera, training_frames)
    return Validation(estimate, training_frames, training, held, constant, samples, interpolation, interpolation)


def _held_frames(camera: Camera, scale: Array) -> Array:
    """Return a run of frames, since neighbours in time share their errors: the end further from the reference."""
    others = camera.frames[camera.frames != camera.reference]
    sigmas = camera.noise.sigmas[others]
    others = others[sigmas <= max(_NOISIEST * camera.sigma, sigmas.min())]
    # Soft frames would ask for a soft image.
    widths = {psf: psf.width(scale) for psf in set(camera.psfs)}
    blurs = np.array([widths[camera.psfs[frame]] for frame in others])
    sound = others[blurs <= np.quantile(blurs, 0.5, method="lower")]
    count = min(max(round((len(others) + 1) / _HELD), 1), max(len(sound) // 2, 1))
    return np.asarray(sound[:count] if (camera.reference or 0) > camera.frames.mean() else sound[-count:])
