"""Refining each frame's motion and lighting against an estimate of the image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.kernels.alignment import TERMS
from fastsr.model.camera import Camera
from fastsr.model.motion.models import Blocks, anchored, plausible
from fastsr.model.sampler import Sampler
from fastsr.registration.blocks import search_blocks
from fastsr.registration.flow_step import Smoothness, flow_step
from fastsr.registration.gauss_newton import Equations, gather, with_slopes
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import Batch

_SLACK = 0.3  # frame pixels of misalignment at which a sample starts to lose its say
_TOLERANCE = 5  # times the noise: the residual at which it does so where the image is flat
_USUAL_RESIDUAL = 2  # times the noise, in a step on the flow
# The `Smoothness` of a flow; see tools/check_flow.py. An image bends to meet a flow that is wrong in detail, so this
# one is stiff, except across the edges that were found between the frames.
_ROUGHNESS, _JUMP, _LOOSENING = 0.0075, 0.005, 0.75  # the first two in pixels to a pixel
_PENALTY = 8  # variances that each parameter of a motion model must explain
_NEGLIGIBLE = 0.003  # frame pixels RMS, by which aliasing seems to bend frames that a simpler model fits exactly


class Comparison(NamedTuple):
    """A batch of views, and the blurred image with its slopes that they should show."""

    scene: Array
    batch: Batch
    sampler: Sampler
    table: Array
    """The `camera` of `fastsr.kernels.alignment`."""


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Every batch of an estimate beside its image; it can be gone through more than once."""

    estimate: Estimate
    scenes: list[Array]

    def __iter__(self) -> Iterator[Comparison]:
        estimate, camera = self.estimate, self.estimate.camera
        slack = np.full(estimate.burst.count, _SLACK * np.sqrt(estimate.scale.prod()))
        table = np.column_stack([camera.lighting.table, _TOLERANCE * camera.noise.sigmas, slack])
        for scene, group in zip(self.scenes, estimate.groups, strict=True):
            for batch, sampler in estimate.passes(group.frames):
                yield Comparison(scene, batch, sampler, table[batch.frames])

    def products(self) -> Array:
        """Return those of `fastsr.registration.gauss_newton.gather` for every frame, summed over its views."""
        burst = self.estimate.burst
        products = np.zeros((burst.count, TERMS, TERMS))
        for scene, batch, sampler, table in self:
            np.add.at(products, batch.frames, gather(scene, sampler, batch.views, table, burst.shape))
        return products


def compare(estimate: Estimate) -> Comparisons:
    """Set the frames beside what an estimate predicts."""
    return Comparisons(estimate, [with_slopes(scene) for scene in estimate.scenes()])


def refined_matrices(seen: Comparisons, model: str, leverage: float) -> Camera:
    """Take a Gauss-Newton step on every frame's matrix.

    The image follows each frame by the share `leverage`, which hides as much of its error, so the step is that much
    longer. The reference moves too, and all frames are then carried back by its step: an image that is slightly out
    of place misleads none of them.
    """
    camera, shape = seen.estimate.camera, seen.estimate.burst.shape
    used = camera.frames
    equations = Equations(seen.products()[used], camera.motion.matrices[used], shape)
    model = equations.simplest_model(_PENALTY, _NEGLIGIBLE) if model == "auto" else model
    stepped, _, _ = equations.solve(model, 1 / (1 - leverage))
    if plausible(stepped, shape).all():
        matrices = camera.motion.matrices.copy()
        matrices[used] = anchored(stepped, camera.anchors, model, shape)
        camera = replace(camera, motion=replace(camera.motion, matrices=matrices, model=model))
    return camera


def refined_flow(seen: Comparisons, blocks: Blocks | None) -> Camera:
    """Improve the flow of every frame but the reference: by a block search, or a Gauss-Newton step."""
    estimate, camera = seen.estimate, seen.estimate.camera
    nodes, spacing = np.array(camera.motion.nodes), camera.motion.spacing
    prior = Smoothness(_ROUGHNESS * spacing, _JUMP * spacing, _LOOSENING, furthest=1.0)
    for scene, batch, _, table in seen:
        if (moving := batch.frames != camera.reference).any():
            others = batch.select(moving)
            sampler = estimate.region.sampler(others, camera.motion)
            if blocks:
                search_blocks(blocks, scene[0], sampler, others.views, table[moving, :2], nodes)
            else:
                step = flow_step(scene, sampler, others.views, table[moving], _USUAL_RESIDUAL * camera.sigma, prior)
                step.keeping_still(spacing).write(nodes)
    return replace(camera, motion=replace(camera.motion, nodes=nodes))
