"""Judging settings by how well a reconstruction from some frames predicts the others."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.losses import Loss
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.model.vectors import dot
from fastsr.priors import Markov
from fastsr.psf import PSF
from fastsr.solve.interpolation import first_image
from fastsr.solve.objective import Basis, Objective
from fastsr.solve.reconstruct import Reconstruction
from fastsr.solvers import ConjugateGradient, Solver


class Trial(NamedTuple):
    """Some settings, the held frames' mean squared error under them, and the image with its blur."""

    prior: Markov
    psfs: tuple[PSF, ...]
    error: float
    image: Array
    blur: Blur

    def ringing(self) -> float:
        """Return how many times rougher the image is than the camera saw it."""
        sharp, seen = (
            sum(np.abs(np.diff(image, axis=axis)).sum() for axis in (1, 2))
            for image in (self.image, self.blur(self.image))
        )
        return float(sharp / (seen + 1e-9))

    def overshoot(self) -> float:
        """Return how many times wider the image's range is than the camera saw it."""
        sharp, seen = (
            np.ptp(np.quantile(image[:, ::2, ::2], (0.002, 0.998))) for image in (self.image, self.blur(self.image))
        )
        return float(sharp / (seen + 1e-9))


class Validation:
    """The frames of a small region, folded in two sets. Trying a setting then needs no pass over them."""

    def __init__(self, estimate: Reconstruction, loss: Loss) -> None:
        self.estimate, camera = estimate, estimate.camera
        others = camera.frames[camera.frames != camera.reference]
        # Neighbours in time share their errors, so a run of frames is held out: the end further from the reference.
        sound = camera.noise.sigmas[others] <= max(1.5 * camera.sigma, camera.noise.sigmas[others].min())
        others, count = others[sound], max(round((sound.sum() + 1) / 3), 1)
        held = others[:count] if (camera.reference or 0) > camera.frames.mean() else others[-count:]
        self.share = 1 - count / len(camera.frames)
        self.training, self.held = estimate.empty_folds(), estimate.empty_folds()
        self.constant = self.samples = 0.0
        for group, batch, _, weights, constants in estimate.weighed(loss):
            out = np.isin(batch.frames, held)
            for folds, chosen in ((self.training, ~out), (self.held, out)):
                if chosen.any():
                    part = batch.select(chosen)
                    folds[group].add(
                        estimate.region.sampler(part, camera.motion),
                        part.views.values,
                        weights[chosen],
                        camera.lighting[part.frames],
                    )
            self.constant += 2 * constants[out].sum()
            self.samples += float(weights[out].sum()) * estimate.burst.channels
        # No start may have seen the held frames.
        self.kept = np.setdiff1d(camera.frames, held)
        self.interpolation = self.start = first_image(estimate.region, camera, self.kept)

    def _objective(self, prior: Markov, psfs: tuple[PSF, ...]) -> tuple[Objective, list[Fold]]:
        """Return the cost of the training frames, and the held folds as they see its mixed variable."""
        estimate = self.estimate
        estimate.camera, estimate.prior = replace(estimate.camera, psfs=psfs), prior
        estimate.basis = Basis(estimate.basis.colours, prior, estimate.burst)
        training = [replace(fold, blur=blur) for fold, blur in zip(self.training, estimate.blurs(), strict=True)]
        objective = estimate.objective(training, self.share)
        return objective, [replace(fold, blur=like.blur) for fold, like in zip(self.held, objective.folds, strict=True)]

    def _error(self, folds: list[Fold], image: Array) -> float:
        fit = sum(dot(image, fold.normal(image)) - 2 * dot(image, fold.right_side()) for fold in folds)
        return float(max(fit + self.constant, 0) / max(self.samples, 1e-9) + 1e-12)

    def errors(self, prior: Markov, psfs: tuple[PSF, ...], solver: Solver, steps: int) -> list[float]:
        """Return the held frames' mean squared error after each step from an interpolation."""
        objective, held = self._objective(prior, psfs)
        variable = objective.basis.variable(self.interpolation).copy()
        taken = itertools.islice(solver.steps(objective.problem(), variable), steps)
        return [self._error(held, objective.basis.mixed(variable)) for _ in taken]

    def trial(self, prior: Markov, psfs: tuple[PSF, ...], steps: int) -> Trial:
        """Take a few steps from `start` with some settings."""
        objective, held = self._objective(prior, psfs)
        variable = objective.basis.variable(self.start).copy()
        for _ in itertools.islice(ConjugateGradient(line_tolerance=0.3).steps(objective.problem(), variable), steps):
            pass
        return Trial(
            prior,
            psfs,
            self._error(held, objective.basis.mixed(variable)),
            objective.basis.image(variable),
            self.estimate.blurs()[0],
        )

    def interpolation_error(self) -> float:
        """Return the held frames' mean squared error when one frame is interpolated to predict them."""
        camera, region, dtype = self.estimate.camera, self.estimate.region, self.estimate.burst.dtype
        bilinear = first_image(
            region, camera, self.kept[:1] if camera.reference is None else np.array([camera.reference])
        )
        # Undoing the blur of bilinear interpolation makes it about as good as bicubic.
        sharpened = 2 * bilinear - Blur.gaussian(region.grid.scale.prod() / 6, dtype)(bilinear)
        return self._error([replace(fold, blur=Blur.gaussian(0, dtype)) for fold in self.held], sharpened)
