"""The brightness of registered frames against the reference: gain, offset and smooth shading."""

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.registration.gauss_newton import Equations, first_camera, gather
from fastsr.registration.pyramid import Level, Pyramid

_SMOOTHING = 2.5  # the sigma of shading, in nodes
_KEPT = 0.15  # the share of a pyramid's memory that shading may keep; many frames get fewer nodes
_LIGHTING_STEPS, _SHADING_STEPS = 4, 3  # of reweighting
_LEAST_GAIN = 0.02
_JUMP = 5  # typical errors at which one counts half for the shading
_PRIOR_WEIGHT = 0.02  # that of no shading at all, against 1 for a place where every pixel is trusted


def fit_lighting(level: Level, motion: Motion, frame_shape: Shape) -> tuple[Array, Array]:
    """Return the (K, 2) gain and offset of a level's views under a given motion, and their normal equations."""
    sampler, camera = level.sampler(motion), first_camera(level.lighting)
    views = level.seen(sampler)
    for _ in range(_LIGHTING_STEPS):
        equations = Equations(gather(level.scene, sampler, views, camera, frame_shape), motion.matrices, frame_shape)
        camera[:, :2] = relit(camera[:, :2], equations.solve(None)[1])
        camera[:, 2] = equations.limits
    return camera[:, :2], equations.products


def relit(lighting: Array, change: Array) -> Array:
    """Return (K, 2) gains and offsets after a change; a gain stays positive."""
    return np.asarray(np.maximum(lighting + change, (_LEAST_GAIN, -np.inf)))


def anchored_lighting(lighting: Array, anchors: Array) -> Array:
    """Return (K, 2) gains and offsets against the mean brightness of the frames `anchors`."""
    gain, offset = lighting[anchors].mean(axis=0)
    gains = lighting[:, 0] / gain
    return np.column_stack([gains, lighting[:, 1] - gains * offset])


def fit_shading(pyramid: Pyramid, frames: Array, motion: Motion, lighting: Array) -> tuple[Array, int]:
    """Return what gain and offset leave of each frame's smooth brightness, on nodes, and the nodes' spacing."""
    shape = np.array(pyramid.references[:2][-1].values.shape[2:]) / 2
    size = len(motion) * shape.prod() * np.float32().itemsize
    stride = int(min(np.ceil(np.sqrt(size / (_KEPT * pyramid.memory))), max(shape.min() // 2, 1)))
    blur, parts = Blur.gaussian(max(_SMOOTHING, stride / 2) ** 2), []
    for batch in pyramid.batches(others := frames[frames != pyramid.reference]):
        level = pyramid.levels(batch)[:2][-1]
        sampler = level.sampler(motion.select(batch))
        values, weights = level.seen(sampler)
        gains, offsets = lighting[batch].astype(np.float32).T[..., None, None]
        errors = values[:, 0] - sampler.sample(level.reference.values[0], np.nan)[:, 0] * gains - offsets
        usable = np.isfinite(errors) * (np.float32(1) if weights is None else weights)
        errors, smooth = np.nan_to_num(errors), np.zeros_like(errors)
        counts = usable.sum(axis=(1, 2), keepdims=True) + 1e-6
        # Things that pass by must not count as shading, so the smoothing starts from zero and distrusts jumps.
        for _ in range(_SHADING_STEPS):
            sizes = np.abs(errors - smooth)
            typical = np.square((np.sqrt(sizes) * usable).sum(axis=(1, 2), keepdims=True) / counts)
            trust = usable / (1 + np.square(sizes / (_JUMP * typical + 1e-6)))
            smooth = blur(errors * trust) / (blur(trust) + _PRIOR_WEIGHT)
        parts.append(smooth[:, ::stride, ::stride].copy())
    shading = np.zeros((len(motion), *parts[0].shape[1:]), np.float32)
    shading[others] = np.concatenate(parts)
    return shading, level.step * stride
