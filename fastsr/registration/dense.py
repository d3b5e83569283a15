"""Dense motion: a smooth flow on a grid of nodes, on top of each frame's matrix."""

from dataclasses import replace

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape
from fastsr.kernels import flow
from fastsr.model.burst import Views
from fastsr.model.motion.motion import Motion, node_shape
from fastsr.model.sampler import Sampler, enlarged
from fastsr.registration.pyramid import Pyramid

_SPACING = 8  # pixels of the reference, at each level, between two nodes
_WIDEST = 24  # frame pixels between the nodes of the result; the halo of a tile grows with it
_ROUGHNESS = 0.1  # pixels by which neighbouring nodes usually differ
_STEPS, _SWEEPS = 3, 10


def improve_flow(
    scene: Array, sampler: Sampler, views: Views, camera: Array, variances: Array, step: float, out: Array
) -> None:
    """Take one Gauss-Newton step on the flow of `sampler`, and write the nodes that its views see to `out`.

    `variances` are those of each view's residuals, and `step` the frame pixels between two of its pixels.
    """
    geometry, nodes = sampler.geometry, sampler.geometry.flow
    corners = geometry.lattice[:, 1].astype(np.int64)
    rows, columns = (np.subtract(sampler.shape[1:], 1) * geometry.lattice[0, 0] + 3).astype(int)
    products = np.zeros((len(corners), rows, columns, 5), np.float32)
    weights = views.values[:0, 0] if views.weights is None else views.weights
    arguments = scene, geometry, views.values, weights, camera.astype(scene.dtype), corners, products
    parallel.run(flow.evidence, len(corners), views.values.size * 30, *arguments)
    products /= (variances * len(views.values[0]) ** 0.5).astype(np.float32)[:, None, None, None]

    # The windows of nodes may overhang the flow, which then repeats its edge.
    down = np.minimum(corners[:, :1] + np.arange(rows), nodes.shape[2] - 1)
    right = np.minimum(corners[:, 1:] + np.arange(columns), nodes.shape[3] - 1)
    old = np.array(
        [nodes[frame][:, down[view]][:, :, right[view]] for view, frame in enumerate(geometry.frames)], order="C"
    )
    new = old.copy()
    settings = products, old, (_ROUGHNESS * step) ** -2.0, _ROUGHNESS * step, float(step), _SWEEPS, new
    parallel.run(flow.relax, len(corners), old.size * 300, *settings)
    for frame, (top, left), window in zip(geometry.frames, corners, new, strict=True):
        target = out[frame, :, top : top + rows, left : left + columns]
        target[:] = window[:, : target.shape[1], : target.shape[2]]


def respaced(motion: Motion, frame_shape: Shape, spacing: int) -> Motion:
    """Return the motion with its flow, or a flow of zero, on nodes of another spacing."""
    shape = node_shape(frame_shape, spacing)
    if motion.nodes is None:
        return replace(motion, nodes=np.zeros((len(motion), 2, *shape), np.float32), spacing=spacing)
    nodes = enlarged(motion.nodes.reshape(-1, *motion.nodes.shape[2:]), shape, spacing / motion.spacing).reshape(
        -1, 2, *shape
    )
    return replace(motion, nodes=nodes, spacing=spacing)


def register_dense(pyramid: Pyramid, frames: Array, motion: Motion, lighting: Array) -> Motion:
    """Return parametric motion with a flow added that is found coarse to fine against the reference frame."""
    shape, finest = pyramid.burst.shape, _SPACING * pyramid.factor
    nodes = np.zeros((len(motion), 2, *node_shape(shape, finest)), np.float32)
    others = frames[frames != pyramid.reference]
    for batch in pyramid.batches(others):
        part, camera = motion.select(batch), np.pad(lighting[batch], ((0, 0), (0, 2)), constant_values=0.5)
        for level in reversed(pyramid.levels(batch)):
            part = respaced(part, shape, finest * level.step // (2 * pyramid.factor))
            for _ in range(_STEPS):
                sampler = level.sampler(part)
                views = level.seen(sampler)
                seen = sampler.every(2).sample(level.reference.values[0], np.nan)[:, 0]
                errors = np.abs(views.values[:, 0, ::2, ::2] - seen * camera[:, :1, None] - camera[:, 1:2, None])
                counts = np.maximum(np.isfinite(errors).sum(axis=(1, 2)), 1)
                sigmas = 1.5 * np.nansum(errors, axis=(1, 2)) / counts + 1e-4
                camera[:, 2] = 3 * sigmas
                improved = np.array(part.nodes)
                improve_flow(level.scene, sampler, views, camera, sigmas**2, level.step / 2, improved)
                part = replace(part, nodes=improved)
        nodes[batch] = part.nodes
    whole = replace(motion, nodes=nodes, spacing=finest, model="dense")
    return respaced(whole, shape, _WIDEST) if finest > _WIDEST else whole
