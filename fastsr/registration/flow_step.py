"""A Gauss-Newton step on a flow against a scene: a frame, or a reconstruction."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape
from fastsr.kernels import flow, relaxation
from fastsr.model.blur import Blur
from fastsr.model.burst import Views
from fastsr.model.motion.motion import Motion, node_shape
from fastsr.model.sampler import Sampler, enlarged

_SWEEPS = 10  # of relaxation, in one step
_STILL = 0.03  # frame pixels: the displacement that aliasing makes a step find in a still region
_REGION = 8.0  # frame pixels: the sigma over which that is judged


class Smoothness(NamedTuple):
    """What is assumed of a flow before the frames are seen. Lengths are in frame pixels."""

    roughness: float
    """By how much neighbouring nodes usually differ."""
    jump: float
    """The difference beyond which they are taken to lie on different things, and are tied ever less."""
    loosening: float
    """How fast that goes: 0.5 penalises a jump by its height, and 1 by the logarithm of that."""
    furthest: float
    """The most that a node may move in one step."""


class Step(NamedTuple):
    """The nodes that each view sees, as (view, 2, row, col), before and after a step."""

    frames: Array
    corners: Array
    """(view, 2): the node of the frame's flow at which a view's nodes start."""
    products: Array
    """(view, row, col, 5): the normal equations of each node, at `old`."""
    old: Array
    new: Array

    def write(self, nodes: Array) -> None:
        """Put the new nodes into the (frame, 2, row, col) nodes of a flow."""
        rows, columns = self.new.shape[2:]
        for frame, (top, left), window in zip(self.frames, self.corners, self.new, strict=True):
            target = nodes[frame, :, top : top + rows, left : left + columns]
            target[:] = window[:, : target.shape[1], : target.shape[2]]

    def keeping_still(self, spacing: int) -> "Step":
        """Return the step without what it adds to still regions, except where that is more than aliasing would."""
        still = ~self.old.any(axis=1)
        if not still.any():
            return self
        (yy, yx, xx, _, _), (y, x) = np.moveaxis(self.products, 3, 0), self.new.swapaxes(0, 1)
        # A displacement counts by as much as the slopes can show it.
        excess = still * (y * (y * yy + 2 * x * yx) + x * x * xx - _STILL**2 * (yy + xx))
        moved = Blur.gaussian(max(_REGION / spacing, 1) ** 2)(excess) > 0
        return self._replace(new=self.new * (moved | ~still)[:, None])


def flow_step(scene: Array, sampler: Sampler, views: Views, camera: Array, sigma: float, prior: Smoothness) -> Step:
    """Take one step on the flow of `sampler`. `sigma` is the usual size of a residual."""
    geometry, (old, corners) = sampler.geometry, sampler.node_windows()
    products = np.zeros((len(old), *old.shape[2:], 5), np.float32)
    weights = views.values[:0, 0] if views.weights is None else views.weights
    arguments = scene, geometry, views.values, weights, camera.astype(scene.dtype), corners, products
    parallel.run(flow.evidence, len(corners), views.values.size * 30, *arguments)
    products /= np.float32(sigma**2 * len(views.values[0]) ** 0.5)

    new = np.empty_like(old)
    settings = products, old, prior.roughness**-2.0, prior.jump, prior.furthest, _SWEEPS, prior.loosening, new
    parallel.run(relaxation.relax, len(corners), old.size * 100, *settings)
    return Step(geometry.frames, corners, products, old, new)


def respaced(motion: Motion, frame_shape: Shape, spacing: int) -> Motion:
    """Return the motion with its flow, or a flow of zero, on nodes of another spacing."""
    shape = node_shape(frame_shape, spacing)
    if motion.nodes is None:
        return replace(motion, nodes=np.zeros((len(motion), 2, *shape), np.float32), spacing=spacing)
    if spacing == motion.spacing:
        return motion
    planes = enlarged(motion.nodes.reshape(-1, *motion.nodes.shape[2:]), shape, spacing / motion.spacing)
    return replace(motion, nodes=planes.reshape(-1, 2, *shape), spacing=spacing)
