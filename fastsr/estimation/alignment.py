"""The first estimate of motion and lighting, from the frames alone."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine, corners
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.motion.models import anchored
from fastsr.registration.blocks import Blocks
from fastsr.registration.dense import register_dense, respaced
from fastsr.registration.direct import register_parametric
from fastsr.registration.photometry import anchored_lighting, fit_lighting
from fastsr.registration.pyramid import Pyramid
from fastsr.registration.tracking import track
from fastsr.request import Request


def usable_frames(frames: Array, motion: Motion) -> Array:
    """Return the frames that were registered."""
    return frames[~np.isin(frames, list(motion.failures))]


def _pyramid(burst: Burst, request: Request, memory: float) -> Pyramid:
    """Return the pyramid of the reference; for the mean, that of the clearest of a few frames."""
    if request.reference is not None:
        pyramid = Pyramid(burst, request.reference, memory)
        if (
            (weights := pyramid.references[0].weights) is not None
            and not weights.any()
            and isinstance(request.motion, str)
        ):
            raise ValueError(
                f"too little of frame {request.reference} is usable for it to be the reference; choose another"
            )
        return pyramid
    few = request.frames[np.unique(np.linspace(0, len(request.frames) - 1, 9).astype(int))]
    values, weights = burst.thumbnails(few, step := max(min(burst.shape) // 32, 1), step / 2)
    # A frame with clouds, or of another scene, is far from the median.
    errors = np.abs(values - np.median(values, axis=0))[:, 0]
    errors = errors if weights is None else np.where(weights > 0.5, errors, 2)
    return Pyramid(burst, int(few[np.argmin(errors.mean(axis=(1, 2)))]), memory)


def align(burst: Burst, request: Request, memory: float) -> tuple[Pyramid, Motion, Array]:
    """Return the pyramid of the reference, the motion to it, and the (K, 2) gain and offset."""
    pyramid, frames, grid = _pyramid(burst, request, memory), request.frames, request.grid
    blocks = request.registration if isinstance(request.registration, Blocks) else None
    method = request.registration if isinstance(request.registration, str) else None
    model = "translation" if blocks else "auto" if request.motion == "dense" else request.motion
    assert pyramid.reference is not None
    if isinstance(model, Motion):
        reached = model.select(frames).apply(corners(burst.shape)) - grid.box.corner
        if ((reached.max(axis=1) < 0) | (reached.min(axis=1) > grid.box.shape)).any(axis=1).all():
            raise ValueError("the motion puts every frame outside the image")
        motion, lighting = model, _lighting_under(model, pyramid, frames)
    elif grid.box.shape != burst.shape:
        motion, lighting = track(burst, frames, pyramid.reference, grid.box, model, method)
    elif request.guess is not None:
        new = frames[np.isin(frames, list(request.guess.failures))]
        found = register_parametric(pyramid, new, request.guess.model, method)[0]
        motion = replace(
            found,
            matrices=np.where(
                np.isin(np.arange(burst.count), new)[:, None, None], found.matrices, request.guess.matrices
            ),
        )
        lighting = _lighting_under(motion, pyramid, frames)
    else:
        motion, lighting = register_parametric(pyramid, frames, model, method)
    if not len(used := usable_frames(frames, motion)) or request.reference in motion.failures:
        raise ValueError("the motion leaves out the reference frame")

    if request.reference is None:
        if not isinstance(model, Motion):
            motion = replace(motion, matrices=anchored(motion.matrices, used, motion.model, burst.shape))
        pyramid.average(used, motion, lighting := anchored_lighting(lighting, used))
        if not isinstance(model, Motion) and grid.box.shape == burst.shape and method != "landmarks":
            # The mean has fewer gaps and less noise than any frame.
            again, relit = register_parametric(pyramid, frames, model, "direct", motion.matrices)
            if len(usable_frames(frames, again)):
                motion, lighting = again, relit
    if blocks:
        shifts = np.rint(motion.matrices[:, 1::-1, 2] * grid.scale) / grid.scale
        motion = respaced(replace(motion, matrices=affine(shift=shifts), model="blocks"), burst.shape, blocks.size)
    elif request.motion == "dense":
        motion = register_dense(pyramid, used, motion, lighting)
    return pyramid, motion, lighting


def _lighting_under(motion: Motion, pyramid: Pyramid, frames: Array) -> Array:
    """Return the gains and offsets under motion that the user gave, in which the reference frame may move too."""
    assert pyramid.reference is not None
    relative = replace(motion, matrices=np.linalg.inv(motion.matrices[pyramid.reference]) @ motion.matrices)
    lighting = np.tile((1.0, 0.0), (len(motion), 1))
    for batch in pyramid.batches(frames[frames != pyramid.reference]):
        lighting[batch] = fit_lighting(pyramid.levels(batch)[0], relative.select(batch), pyramid.burst.shape)[0]
    return lighting
