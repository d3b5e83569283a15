"""The coordinate descent on one region: motion and weights, then the image, in turn."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import moved
from fastsr.core.grid import Box
from fastsr.priors import Markov
from fastsr.registration.blocks import Blocks
from fastsr.solve.interpolation import first_image
from fastsr.solve.plan import Plan, Strides
from fastsr.solve.reconstruct import Reconstruction, Weighed
from fastsr.solve.refinement import Comparisons, refine_flow, refine_matrices
from fastsr.solve.region import Region
from fastsr.solve.rings import without_rings

_DENSER = 1.3


class Descent:
    """Carries out a plan on a region.

    Attributes
    ----------
    costs : list of float
        The cost after each step so far, in the squared units of the frames.
    converged : bool
        Whether the solver's tolerance was met.
    strides : list of Strides
        If `recording`, those of each round, as a `Plan` takes them.
    """

    def __init__(self, plan: Plan, region: Region, *, recording: bool = False) -> None:
        self.plan, self.region, self.recording = plan, region, recording
        self.camera = replace(plan.camera, motion=plan.camera.motion.copy() if plan.refining else plan.camera.motion)
        self.costs: list[float] = []
        self.strides: list[Strides] = []
        self.converged = False
        start = None
        if isinstance(plan.start, str):
            frames = self.camera.frames if self.camera.reference is None else np.array([self.camera.reference])
            start = first_image(region, self.camera, frames)
        elif plan.start is not None:
            given = plan.start[:, *Box(region.corners[0], region.box).slices()]
            start = np.pad(moved(given, region.burst.module), [(0, 0), *[(region.margin,) * 2] * 2], "edge")
        self.estimate = Reconstruction(region, self.camera, plan.prior, plan.colours, start)
        self.estimate.fresh = not plan.warm

    def _refine(self) -> None:
        estimate, refining = self.estimate, self.plan.refining
        if isinstance(refining, Blocks):
            if self.plan.start is not None or not estimate.fresh:
                refine_flow(Comparisons(estimate), refining)
        elif refining == "dense" and not estimate.fresh:
            refine_flow(Comparisons(estimate), None)
        elif refining and not estimate.fresh:
            refine_matrices(Comparisons(estimate), refining, False, 0.0)

    def run(
        self, after_step: Callable[[], object] | None = None, watch: Callable[[Weighed], object] | None = None
    ) -> None:
        """Take the plan's steps. `watch` sees the weights of each round, and `after_step` may raise to stop."""
        plan, estimate, unit = self.plan, self.estimate, self.region.burst.unit
        for round_, count in enumerate(plan.steps):
            self._refine()
            estimate.refold(plan.loss, watch)
            strides = self._strides(round_)
            taken, small = 0, True
            for step in itertools.islice(estimate.steps(plan.solver, plan.loss, strides), count):
                self.costs.append((estimate.constant + step.quadratic + step.penalty) * unit**2)
                if step.stride and self.recording:
                    self.strides[-1].steps.append(step.stride)
                taken, small = taken + 1, step.size <= plan.solver.rtol
                if after_step:
                    after_step()
                if small and strides is None:
                    break
            self.converged = small or taken < count
            # Only a first step that is small shows that new weights and motion changed nothing.
            if self.converged and taken <= 1 and round_ and not (plan.strides or self.recording):
                return

    def _strides(self, round_: int) -> list[tuple[float, float]] | None:
        """Return the plan's strides, unless samples lie so much denser here that they would overshoot."""
        if not (self.plan.strides or self.recording):
            return None
        density = sum(fold.densest(4 * self.estimate.scale.prod()) for fold in self.estimate.folds)
        if not self.plan.strides:
            self.strides.append(Strides([], density))
            return None
        return self.plan.strides[round_].steps if density <= _DENSER * self.plan.strides[round_].density else None

    def image(self, part: tuple[slice, slice] = np.s_[:, :]) -> Array:
        """Return the present image of the first box, or of a part of it, in the units and the layout of the frames."""
        image = self.estimate.image()
        if (change := self.estimate.towards_reference(self.plan.loss, denoised=True)) is not None:
            image = np.add(image, change, out=change)
        if self.camera.dark_ground and isinstance(self.plan.prior, Markov) and self.plan.prior.everyday:
            seen = first_image(self.region, self.camera, self.camera.frames)
            image = without_rings(
                image.copy(), seen, self.camera.sigma, float(self.estimate.scale.max()) * self.region.burst.pitch
            )
        return self.region.burst.restored(self.region.crop(image)[:, *part])
