"""The image with each frame's motion and lighting integrated out.

This follows Lyndsey Pickup, David Capel, Stephen Roberts and Andrew Zisserman, "Overcoming Registration Uncertainty in
Image Super-Resolution: Maximize or Marginalize?". To first order, errors of a frame's parameters add ``J t`` to it,
with t standard normal. That is correlated noise, which turns the frame's weights w into

    w - w J inverse(J' w J + sigma**2) J' w

So the normal equations lose a term of rank eight for each frame: whatever a small warp or a change of brightness
could explain no longer pulls on the image.
"""

from collections.abc import Iterator

import numpy as np

from fastsr.core.arrays import Array
from fastsr.losses import Loss
from fastsr.model.sampler import Sampler
from fastsr.model.vectors import combine
from fastsr.priors import Prior
from fastsr.solve.estimate import Estimate
from fastsr.solve.objective import Objective
from fastsr.solve.region import Batch
from fastsr.solve.weights import fold_frames, weigh
from fastsr.solvers import ConjugateGradient, Problem
from fastsr.solvers.minimize import minimize

_LIGHTING = 0.02  # the standard deviation of a gain, and of an offset as a share of the frames' standard deviation
_SOLVER = ConjugateGradient(maxiter=12, rtol=0)


class Nuisance:
    """The low-rank correction at an estimate's present image. It keeps nothing, so each product reads the frames.

    `motion_error` is the standard deviation, in frame pixels, of each of the six affine terms at the edge of a frame.
    """

    def __init__(self, estimate: Estimate, loss: Loss, prior: Prior, motion_error: float) -> None:
        self.estimate, self.loss, self.motion_error = estimate, loss, motion_error
        self.objective = Objective(estimate, fold_frames(estimate, loss).folds, prior)
        self._scenes = [(scene, *np.gradient(scene, axis=(1, 2))) for scene in estimate.scenes()]

    def jacobian(self, group: int, view: Batch, sampler: Sampler) -> Array:
        """Return J of one view, as (parameter, channel, row, col), without its gain."""
        level, down, right = (sampler.sample(scene)[0] for scene in self._scenes[group])
        shape, scale = np.array(self.estimate.burst.shape), self.estimate.scale
        places = np.indices(level.shape[1:]) + (view.origins[0] - (shape - 1) / 2)[:, None, None]
        rows, columns = (places / (shape.max() / 2)).astype(level.dtype)
        slopes = down * float(self.motion_error * scale[0]), right * float(self.motion_error * scale[1])
        warps = [slope * factor for slope in slopes for factor in (1, rows, columns)]
        return np.stack([*warps, _LIGHTING * level, np.full_like(level, _LIGHTING)])

    def views(self) -> Iterator[tuple[int, Batch, Sampler, Array]]:
        """Yield each view's group, the view, its sampler and its weights. The reference has no error, by definition."""
        region, camera = self.estimate.region, self.estimate.camera
        for group, batch, _, weights, _ in weigh(self.estimate, self.loss):
            for index in np.flatnonzero(batch.frames != camera.reference):
                view = batch.select(np.array([index]))
                yield group, view, region.sampler(view, camera.motion), weights[index]

    def correction(self, variable: Array | None) -> Array:
        """Return what the normal matrix times `variable` loses or, given None, what the right side does."""
        camera, folds, basis = self.estimate.camera, self.objective.folds, self.objective.basis
        scenes = [] if variable is None else [fold.blur(basis.mixed(variable)) for fold in folds]
        precisions = camera.noise.precisions(self.estimate.burst.channels)
        whitening = np.sqrt(precisions).astype(folds[0].sums.dtype)[:, None, None]
        sums = [np.zeros_like(fold.sums) for fold in folds]
        for group, view, sampler, weights in self.views():
            gain, offset = camera.lighting.table[view.frames[0]].tolist()
            seen = sampler.sample(scenes[group]) if scenes else (view.views.values - offset) / gain
            roots = np.sqrt(weights) * gain
            jacobian = (self.jacobian(group, view, sampler) * (roots * whitening)).reshape(-1, seen.size)
            information = np.einsum("pn,qn->pq", jacobian, jacobian, dtype=float)
            information += camera.sigma**2 * np.eye(len(jacobian))
            pull = np.einsum("pn,n->p", jacobian, (seen * roots * whitening).ravel(), dtype=float)
            errors = np.linalg.solve(information, pull)
            explained = np.einsum("p,pn->n", errors.astype(seen.dtype), jacobian).reshape(seen.shape)
            sampler.fold(explained * whitening, sums[group], None, roots[None])
        right_sides = [fold.blur(each, adjoint=True) for fold, each in zip(folds, sums, strict=True)]
        return basis.mixed(np.sum(right_sides, axis=0), adjoint=True)

    def problem(self) -> Problem:
        """Return the corrected cost."""
        plain = self.objective.problem()

        def normal(variable: Array, out: Array) -> Array:
            return combine(1, plain.normal(variable, out), -1, self.correction(variable), out)

        return plain._replace(normal=normal, right_side=plain.right_side - self.correction(None))


def marginalized(estimate: Estimate, loss: Loss, prior: Prior, motion_error: float) -> Estimate:
    """Return the estimate that allows for errors of motion and lighting. The weights and J are those of this one."""
    problem = Nuisance(estimate, loss, prior, motion_error).problem()
    return estimate.solved(minimize(problem, estimate.variable, _SOLVER).x)
