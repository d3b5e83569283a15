"""The flow from one picture to another, coarse to fine. Each motion here is that of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import affine
from fastsr.model.blur import Blur
from fastsr.model.burst import Views
from fastsr.model.motion import Motion
from fastsr.model.motion.models import plausible
from fastsr.model.sampler import Sampler, enlarged
from fastsr.registration.flow_step import Smoothness, flow_step, respaced
from fastsr.registration.gauss_newton import Equations, gather, with_slopes
from fastsr.registration.pyramid import halved

FINE = 2
"""The fewest pixels of a picture between two nodes."""
SMOOTH = 8
"""Those between the nodes of a flow that has no edges."""

# Lengths are in pixels of a picture. tools/check_flow.py shows what halving or doubling these numbers costs.
_ROUGHNESS, _SMOOTH_ROUGHNESS, _JUMP = 0.14, 0.05, 0.1  # the `Smoothness` of a fine flow, and of any other
_ALIASING = 0.03  # of the scene's contrast: the residuals that are left without any noise
_PATCH = 1.4  # the sigma over which a proposal for a node is judged
_INERTIA = 0.1  # the share by which it must fit better

_QUARTILE_TO_SIGMA = 3.14  # for the sizes of normal residuals; more than half of a picture may have moved
_STEPS = 3  # of Gauss-Newton
_TOLERATED, _TOLERATED_MOVE = 3, 0.5  # usual residuals, and pixels, from which a sample loses much of its weight
_UNMATCHED, _WRONG = 2, 6  # usual sizes of a residual: what a pixel without a match costs, and what any does at most
_LOOSENING = 0.5  # that of `Smoothness`: a jump costs by its height
_SAMPLED = 3  # pixels between those on which the size of the residuals is measured
_HALVING = 1.2  # the sigma that brings a blur of 0.7 to 1.4
_SMALLEST = 16  # pixels on the short side of the coarsest picture
_LEAPS = (1, 3)  # nodes by which the edge of a moving thing may have to move at one level


@dataclass(frozen=True, eq=False)
class Picture:
    """Every `step`-th pixel of a grey frame, or window of one, that was blurred by nearly as much."""

    views: Views
    step: int
    frame_shape: Shape

    @property
    def shape(self) -> Shape:
        """Its rows and columns."""
        return self.views.values.shape[2], self.views.values.shape[3]

    @cached_property
    def scene(self) -> Array:
        """Its values and their slopes."""
        return with_slopes(self.views.values[0])

    @cached_property
    def halved(self) -> "Picture":
        """The picture at half the resolution."""
        return Picture(halved(self.views, _HALVING), 2 * self.step, self.frame_shape)


@dataclass(frozen=True, eq=False)
class Pair:
    """A picture, and the one of the same step that its flow leads to."""

    source: Picture
    target: Picture
    lighting: tuple[float, float]
    """The gain and the offset that make the target as bright as the source."""

    def _sampler(self, motion: Motion) -> Sampler:
        step = self.source.step
        return Sampler(motion, self.source.shape, self.target.shape, affine(1 / step), step=step)

    def _camera(self, sigma: float) -> Array:
        """Return the `camera` of `fastsr.kernels.alignment`."""
        return np.array([[*self.lighting, _TOLERATED * sigma, _TOLERATED_MOVE]])

    def _weights(self, sampler: Sampler, every: int = 1) -> Array | None:
        mine, theirs = self.source.views.weights, self.target.views.weights
        mine = None if mine is None else mine[:, ::every, ::every]
        return mine if theirs is None else sampler.sample(theirs)[:, 0] * (1 if mine is None else mine)

    def residuals(self, motion: Motion, every: int = 1) -> Array:
        """Return the (motion, row, col) residual of `every` few pixels, which is NaN where one picture has a gap."""
        sampler, (gain, offset) = self._sampler(motion).every(every), self.lighting
        errors = sampler.sample(self.target.views.values[0], np.nan)[:, 0]
        errors *= gain
        errors += offset - self.source.views.values[:, 0, ::every, ::every]
        if (weights := self._weights(sampler, every)) is not None:
            errors[np.broadcast_to(weights < 0.5, errors.shape)] = np.nan
        return errors

    def on_target(self, planes: Array, motion: Motion) -> Array:
        """Return the sums of (plane, row, col) values of the source at the pixels of the target that they lead to."""
        sums = np.zeros((len(planes), *self.target.shape), np.float32)
        self._sampler(motion).fold(planes[None], sums)
        return sums

    def sigma(self, motion: Motion) -> float:
        """Return the usual size of a residual: what noise gives, and what aliasing and interpolation do."""
        errors = np.abs(self.residuals(motion, _SAMPLED))
        errors = errors[np.isfinite(errors)]
        return float(np.hypot(_QUARTILE_TO_SIGMA * np.quantile(errors, 0.25) if len(errors) else 0, _ALIASING))

    def improved(self, motion: Motion, sigma: float, steps: int = _STEPS) -> Motion:
        """Return the motion after a few Gauss-Newton steps."""
        step, camera = self.source.step, self._camera(sigma)
        roughness = _ROUGHNESS if motion.spacing <= FINE * step else _SMOOTH_ROUGHNESS
        prior = Smoothness(roughness * step, _JUMP * step, _LOOSENING, float(step))
        for _ in range(steps):
            sampler, nodes = self._sampler(motion), np.array(motion.nodes)
            views = Views(self.source.views.values, self._weights(sampler))
            flow_step(self.target.scene, sampler, views, camera, sigma, prior).write(nodes)
            motion = replace(motion, nodes=nodes)
        return motion

    def best_matrix(self, motion: Motion, sigma: float) -> Motion:
        """Return the homography after a few Gauss-Newton steps."""
        camera, shape = self._camera(sigma), self.source.frame_shape
        for _ in range(_STEPS):
            sampler = self._sampler(motion)
            views = Views(self.source.views.values, self._weights(sampler))
            equations = Equations(gather(self.target.scene, sampler, views, camera, shape), motion.matrices, shape)
            stepped = equations.solve("homography")[0]
            motion = Motion(stepped) if plausible(stepped, shape).all() else motion
        return motion

    def fused(self, motion: Motion, proposals: Sequence[Array], sigma: float) -> Motion:
        """Return the motion in which each node takes the proposed flow that fits around it plainly best, if any."""
        flows = np.concatenate([np.asarray(motion.nodes), *proposals])
        errors = np.abs(self.residuals(Motion(np.repeat(motion.matrices, len(flows), axis=0), flows, motion.spacing)))
        # A pixel without a match is as likely as a poor one, and a very poor one says no more than that it is wrong.
        np.copyto(errors, _UNMATCHED * sigma, where=np.isnan(errors))
        pooled = Blur.gaussian(_PATCH**2)(np.minimum(errors, _WRONG * sigma, out=errors))
        costs = enlarged(pooled, (flows.shape[2], flows.shape[3]), motion.spacing / self.source.step)
        costs[0] = (1 - _INERTIA) * costs[0] - _INERTIA / 2 * sigma
        return replace(motion, nodes=np.take_along_axis(flows, costs.argmin(axis=0)[None, None], axis=0))

    @property
    def halved(self) -> "Pair":
        """The pair at half the resolution."""
        return Pair(self.source.halved, self.target.halved, self.lighting)

    def levels(self, coarsest: float = np.inf) -> list["Pair"]:
        """Return ever finer pairs that end with this one, from a step of at most `coarsest` on."""
        last = min(*self.source.shape, *self.target.shape) < 2 * _SMALLEST or 2 * self.source.step > coarsest
        return [self] if last else [*self.halved.levels(coarsest), self]

    def smoothly_followed(self, motion: Motion, spacing: int) -> Motion:
        """Return the motion with a flow on nodes `spacing` frame pixels apart."""
        for level in self.levels():
            motion = respaced(motion, self.source.frame_shape, spacing * level.source.step // self.source.step)
            motion = level.improved(motion, level.sigma(motion))
        return motion

    def followed(self, motion: Motion, guess: Motion | None = None, coarsest: float = np.inf) -> Motion:
        """Return the motion with a flow on nodes `FINE` pixels apart, starting at a step of at most `coarsest`.

        Steps only find flow within a pixel or so, and blur its edges. So at each level a node may also take the flow
        of a neighbour, of the `guess`, or none.
        """
        shape = self.source.frame_shape
        for level in self.levels(coarsest):
            motion = respaced(motion, shape, FINE * level.source.step)
            nodes, sigma = np.asarray(motion.nodes), level.sigma(motion)
            guesses = [] if guess is None else [np.asarray(respaced(guess, shape, motion.spacing).nodes)]
            motion = level.improved(level.fused(motion, [0 * nodes, *guesses, *_neighbours(nodes)], sigma), sigma)
        return motion


def _neighbours(nodes: Array) -> list[Array]:
    """Return a (1, 2, row, col) flow, moved by each of `_LEAPS` in each of four directions."""
    far, (rows, columns) = max(_LEAPS), nodes.shape[2:]
    padded = np.pad(nodes, ((0, 0), (0, 0), (far, far), (far, far)), "edge")
    moves = [far + leap * np.array(way) for leap in _LEAPS for way in ((0, 1), (0, -1), (1, 0), (-1, 0))]
    return [padded[..., top : top + rows, left : left + columns] for top, left in moves]
