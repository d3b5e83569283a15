"""Registering frames through other frames, where they have too little in common with the reference itself."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import transform
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS
from fastsr.registration.correlation import significance
from fastsr.registration.direct import register_parametric
from fastsr.registration.pyramid import Pyramid
from fastsr.registration.selection import clearest

_RELATED = 3.0  # deviations of correlation with the reference at a place that is known, so no search inflates them
_LEAST_OVERLAP = 0.1  # of a frame


def register_linked(pyramid: Pyramid, frames: Array, model: str, method: str | None) -> tuple[Motion, Array]:
    """Do as `register_parametric`, then try the rest against the clearest frame, and against their nearest in time."""
    motion, lighting = register_parametric(pyramid, frames, model, method)
    hub = None
    for through_hub in (True, False):
        left = np.array(sorted(motion.failures), int)
        known = np.setdiff1d(frames, [*left, pyramid.reference])
        if not len(left) or not len(known) or method == "landmarks":
            break
        if through_hub:
            links = np.full(len(left), hub := clearest(pyramid.burst, known))
        else:
            links = known[np.searchsorted((known[1:] + known[:-1]) / 2, left)]
            left, links = left[links != hub], links[links != hub]
        for link, first, count in zip(*np.unique(links, return_index=True, return_counts=True), strict=True):
            motion, lighting = _through(pyramid, int(link), left[first : first + count], motion, lighting, model)
    return motion, lighting


def _through(
    pyramid: Pyramid, link: int, frames: Array, motion: Motion, lighting: Array, model: str
) -> tuple[Motion, Array]:
    """Return the motion and lighting with those of some frames that match a frame which is registered already."""
    burst = pyramid.burst
    step, relit = register_parametric(Pyramid.of(burst, link, pyramid.memory), frames, model, "direct")
    frames, matrices = np.setdiff1d(frames, list(step.failures)), motion.matrices[link] @ step.matrices
    frames = frames[_overlaps(matrices[frames], burst.shape) > _LEAST_OVERLAP]
    # A dissolve links two scenes, so each frame must still have something in common with the reference.
    related = [
        batch[significance(pyramid.levels(batch)[0], matrices[batch])[0] > _RELATED]
        for batch in pyramid.batches(frames)
    ]
    if not related or not len(frames := np.concatenate(related)):
        return motion, lighting
    found = np.isin(np.arange(burst.count), frames)
    linked = replace(
        motion,
        matrices=np.where(found[:, None, None], matrices / matrices[:, 2:, 2:], motion.matrices),
        model=max(motion.model, step.model, key=list(GENERATORS).index),
        failures={frame: reason for frame, reason in motion.failures.items() if not found[frame]},
    )
    return linked, np.where(found[:, None], relit[:, :1] * lighting[link] + relit * (0, 1), lighting)


def _overlaps(matrices: Array, shape: Shape) -> Array:
    """Return the share of each frame that lies within the reference."""
    reached = transform(matrices, (np.indices((10, 10)).reshape(2, -1).T + 0.5) / 10 * shape)
    return np.asarray(((reached >= 0) & (reached < shape)).all(axis=2).mean(axis=1))
