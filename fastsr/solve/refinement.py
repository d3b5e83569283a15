"""Refining each frame's motion and lighting against the reconstruction."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.motion.models import anchored, plausible
from fastsr.model.sampler import Sampler
from fastsr.registration.blocks import Blocks
from fastsr.registration.dense import improve_flow
from fastsr.registration.gauss_newton import Equations, gather, with_slopes
from fastsr.registration.photometry import anchored_lighting, relit
from fastsr.solve.reconstruct import Reconstruction
from fastsr.solve.region import Batch

_SLACK = 0.3  # frame pixels of misalignment at which a sample starts to lose its say
_PENALTY = 8  # variances that each parameter of a motion model must explain


class Comparison(NamedTuple):
    """A batch of views, and the blurred image with its slopes that they should show."""

    scene: Array
    batch: Batch
    sampler: Sampler
    table: Array
    """The `camera` of `fastsr.kernels.alignment`."""


class Comparisons:
    """Every batch of a reconstruction beside its present image; it can be gone through more than once."""

    def __init__(self, estimate: Reconstruction) -> None:
        self.estimate, image = estimate, estimate.image()
        self.scenes = [with_slopes(blur(image)) for blur in estimate.blurs()]

    def __iter__(self) -> Iterator[Comparison]:
        estimate, camera = self.estimate, self.estimate.camera
        slack = np.full(len(camera.lighting), _SLACK * np.sqrt(estimate.scale.prod()))
        table = np.column_stack([camera.lighting, 5 * camera.noise.sigmas, slack])
        for scene, (frames, _) in zip(self.scenes, estimate.groups, strict=True):
            for batch, sampler in estimate.passes(frames):
                yield Comparison(scene, batch, sampler, table[batch.frames])


def refine_matrices(seen: Comparisons, model: str | None, lighting: bool, leverage: float) -> None:
    """Take a Gauss-Newton step on every frame's matrix, unless `model` is None, and on its lighting if asked.

    The image follows each frame by the share `leverage`, which hides as much of its error, so the step is that much
    longer. The reference moves too, and all frames are then carried back by its step: an image that is slightly out
    of place misleads none of them.
    """
    camera, shape = seen.estimate.camera, seen.estimate.burst.shape
    used, products = camera.frames, np.zeros((len(camera.lighting), 11, 11))
    for scene, batch, sampler, table in seen:
        np.add.at(products, batch.frames, gather(scene, sampler, batch.views, table, shape))
    matrices, brightness = camera.motion.matrices[used], camera.lighting[used]
    equations = Equations(products[used], matrices, shape)
    model = equations.simplest_model(_PENALTY) if model == "auto" else model
    moved, change, _ = equations.solve(model, 1 / (1 - leverage))
    anchors = np.flatnonzero((used == camera.reference) | (camera.reference is None))
    if model and plausible(moved, shape).all():
        camera.motion = replace(camera.motion, matrices=camera.motion.matrices.copy(), model=model)
        camera.motion.matrices[used] = anchored(moved, anchors, model, shape)
    if lighting:
        camera.lighting = camera.lighting.copy()
        camera.lighting[used] = anchored_lighting(relit(brightness, change), anchors)


def refine_flow(seen: Comparisons, blocks: Blocks | None) -> None:
    """Improve the flow of every frame but the reference, in place: by a block search, or a Gauss-Newton step."""
    estimate, camera = seen.estimate, seen.estimate.camera
    for scene, batch, _, table in seen:
        if (moving := batch.frames != camera.reference).any():
            others = batch.select(moving)
            sampler = estimate.region.sampler(others, camera.motion)
            if blocks:
                blocks.search(scene[0], sampler, others.views, table[moving, :2])
            else:
                variances = (2 * camera.noise.sigmas[others.frames]) ** 2
                improve_flow(scene, sampler, others.views, table[moving], variances, 1.0)
