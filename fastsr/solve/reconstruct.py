"""The estimate of one region's image: weigh the samples against it, fold them, and solve."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.kernels import weights as kernels
from fastsr.losses import Loss, Robust
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.fold import Fold
from fastsr.model.sampler import Sampler
from fastsr.priors import Prior
from fastsr.solve.interpolation import first_image
from fastsr.solve.objective import Basis, Objective
from fastsr.solve.reference import Correction
from fastsr.solve.region import Batch, Region
from fastsr.solvers import Solver, Step

# In frame pixels, the SLACK and LENIENCE of `fastsr.kernels.weights`: against an interpolation, and afterwards.
_FRESH, _LENIENCE = (0.35, 5.0), 0.1
_FLOW_DOUBT = 0.01


class Weighed(NamedTuple):
    """A batch of views with the weight of each sample."""

    group: int
    batch: Batch
    sampler: Sampler
    weights: Array
    constants: Array
    """Each view's data term for an image of zero."""


class Reconstruction:
    """The image of a region, and the passes over the frames that improve it."""

    def __init__(
        self, region: Region, camera: Camera, prior: Prior, colours: Array, start: Array | None = None
    ) -> None:
        self.region, self.camera, self.burst, self.scale = region, camera, region.burst, region.grid.scale
        self.prior, self.basis = prior, Basis(colours, prior, region.burst)
        self.groups = camera.groups(self.burst.shape, self.scale)
        self.variable = self.basis.variable(first_image(region, camera, camera.frames) if start is None else start)
        self._correction = Correction(region)
        self.fresh = True
        """Whether the image is still an interpolation, from which aliased detail differs much."""
        self.folds: list[Fold] = []
        self.constant = 0.0
        """The data term of an image of zero."""

    def image(self) -> Array:
        """Return the normalised (plane, row, col) image, which may be the variable itself."""
        return self.basis.image(self.variable)

    def blurs(self) -> list[Blur]:
        """Return the blur of the image for each group of frames."""
        return [
            self.camera.psfs[frames[0]].blur(self.scale, self.burst.dtype, jacobian) for frames, jacobian in self.groups
        ]

    def passes(self, frames: Array) -> Iterator[tuple[Batch, Sampler]]:
        """Yield the views of some frames, with where they fall."""
        return self.region.passes(frames, self.camera.motion)

    def towards_reference(self, loss: Loss, *, denoised: bool, scenes: list[Array] | None = None) -> Array | None:
        """Return the correction of `fastsr.solve.reference`, if under this loss a reference frame wins."""
        if not isinstance(loss, Robust) or self.camera.reference is None:
            return None
        group = next(group for group, (frames, _) in enumerate(self.groups) if self.camera.reference in frames)
        blurred = scenes[group] if scenes else self.blurs()[group](self.image())
        return self._correction(self.camera, blurred, denoised=denoised)

    def _table(self, loss: Loss) -> Array:
        """Return each frame's parameters for `fastsr.kernels.weights`."""
        camera, noise, pixel = self.camera, self.camera.noise, np.sqrt(self.scale.prod())
        table = np.empty((self.burst.count, kernels.ROUNDING + 1), self.burst.dtype)
        table[:, :2], table[:, kernels.VARIANCE] = camera.lighting, noise.sigmas**2
        slack, lenience = _FRESH if self.fresh else (noise.misalignment, _LENIENCE)
        doubt = 0 if camera.motion.nodes is None or not isinstance(loss, Robust) else _FLOW_DOUBT
        table[:, kernels.SLOPE :] = (
            noise.slope,
            noise.level,
            slack * pixel,
            lenience * pixel,
            doubt * pixel,
            *loss.limits(protected=False),
        )
        if camera.reference is not None:
            table[camera.reference, kernels.DOUBT :] = 0, *loss.limits(protected=True)
        return table

    def weighed(self, loss: Loss) -> Iterator[Weighed]:
        """Yield each batch with the weights that it deserves against the present image.

        Under a robust loss that image is first corrected towards the reference, which so wins even against all others.
        """
        image, table, unit = self.image(), self._table(loss), self.camera.sigma**2
        scenes = [blur(image) for blur in self.blurs()]
        change = self.towards_reference(loss, denoised=False, scenes=scenes)
        for group, scene in enumerate(scenes):
            if change is not None:
                scene += change
            for batch, sampler in self.passes(self.groups[group][0]):
                values, masks = batch.views
                weights = self.burst.module.empty(sampler.shape, values.dtype)
                sums = np.empty(sampler.shape[0] * sampler.shape[1])
                arguments = (
                    scene,
                    sampler.geometry,
                    values,
                    weights[:0] if masks is None else masks,
                    table[batch.frames],
                    unit,
                )
                parallel.run(kernels.weigh, len(sums), values.size * 20, *arguments, weights, sums)
                yield Weighed(group, batch, sampler, weights, sums.reshape(len(weights), -1).sum(axis=1) * unit)

    def empty_folds(self) -> list[Fold]:
        """Return a fold of no frames for each group."""
        planes = self.burst.planes
        return [
            Fold.empty(blur, self.region.shape, planes, planes // self.burst.channels, self.burst.module)
            for blur in self.blurs()
        ]

    def refold(self, loss: Loss, watch: Callable[[Weighed], object] | None = None) -> None:
        """Weigh every sample against the present image, and fold them all."""
        self.folds.clear()
        self.folds, self.constant = self.empty_folds(), 0.0
        for each in self.weighed(loss):
            self.folds[each.group].add(
                each.sampler, each.batch.views.values, each.weights, self.camera.lighting[each.batch.frames]
            )
            self.constant += each.constants.sum()
            if watch:
                watch(each)

    def objective(self, folds: list[Fold] | None = None, share: float = 1.0) -> Objective:
        """Return the cost of the present folds, or of others that hold a `share` of the frames."""
        camera = self.camera
        weights = (camera.lighting[:, 0] * camera.sigma / camera.noise.sigmas) ** 2 * share
        densities = [weights[frames].sum() / abs(np.linalg.det(jacobian)) for frames, jacobian in self.groups]
        return Objective(folds or self.folds, densities, self.prior, self.basis, min(int(self.scale.max() + 1.5), 6))

    def leverage(self) -> float:
        """Return the share of a sample's noise that the image follows."""
        pixels = self.scale.prod() * self.burst.planes / self.burst.channels / len(self.camera.frames)
        return float(min(self.objective().leverage() * pixels, 0.7))

    def steps(self, solver: Solver, loss: Loss, strides: Sequence[tuple[float, float]] | None = None) -> Iterator[Step]:
        """Improve the image under the present folds."""
        for step in solver.steps(
            self.objective().problem(partial(self._parts, loss))._replace(strides=strides), self.variable
        ):
            self.fresh = False
            yield step

    def _parts(self, loss: Loss) -> list[Callable[[Array], Array]]:
        """Return the gradient of each frame's share of the data term."""

        def gradient(blur: Blur, batch: Batch, weights: Array, variable: Array) -> Array:
            sampler, lighting = self.region.sampler(batch, self.camera.motion), self.camera.lighting[batch.frames]
            seen, pull = sampler.sample(blur(self.basis.mixed(variable))), np.zeros_like(variable)
            sampler.fold(seen - _unlit(self.camera, batch), pull, None, weights, lighting**2 * (1, 0))
            return self.basis.mixed(blur(pull, adjoint=True), adjoint=True)

        blurs = [self.basis.before(blur) for blur in self.blurs()]
        return [
            partial(gradient, blurs[group], batch.select(batch.frames == frame), weights[batch.frames == frame])
            for group, batch, _, weights, _ in self.weighed(loss)
            for frame in np.unique(batch.frames)
        ]


def _unlit(camera: Camera, batch: Batch) -> Array:
    gains, offsets = camera.lighting[batch.frames].astype(batch.views.values.dtype).T[..., None, None, None]
    return np.asarray((batch.views.values - offsets) / gains)
