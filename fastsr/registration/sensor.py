"""Telling a sensor's defects from the scene: they stay where they are while it moves."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.core.grid import transform
from fastsr.model.burst import Burst
from fastsr.model.defects import Defects
from fastsr.registration.direct import register_parametric
from fastsr.registration.pyramid import Pyramid
from fastsr.registration.suspects import Suspects, find_suspects

_WITNESSES = 6  # frames that are looked at
_LEAVES = 1.5  # pixels of motion after which no detail of the scene can still stand out at the same pixel
_SPILLS = 0.5  # pixels of motion over which the sharpest detail changes its value, and lights a neighbour
_SEVERAL = 3  # frames that show a suspect, beyond which the one that moved furthest does not count


def find_defects(burst: Burst) -> Defects:
    """Return the bad pixels, rows and columns. Frames that do not move have none that could be told from detail."""
    frames, none = spread(np.arange(burst.count), _WITNESSES), burst.stack.defects
    if len(frames) < 2:
        return none
    pixels, rows, columns = find_suspects(burst, frames)
    suspected = _listed(none, pixels.places, rows.places, columns.places)
    if not (len(pixels.places) or len(rows.places) or len(columns.places)):
        return none
    pyramid = Pyramid.of(burst.without(suspected), int(frames[len(frames) // 2]))
    motion = register_parametric(pyramid, frames, "auto", "direct").motion
    registered = ~motion.failed(frames)
    confirmed = (
        _left_behind(suspects, motion.matrices[frames], registered, axes, burst.pitch)
        for suspects, axes in ((pixels, [0, 1]), (rows, [0]), (columns, [1]))
    )
    return _listed(none, *confirmed)


def _listed(defects: Defects, pixels: Array, rows: Array, columns: Array) -> Defects:
    rows, columns = np.unique(rows[:, 0]), np.unique(columns[:, 1])
    alone = ~np.isin(pixels[:, 0], rows) & ~np.isin(pixels[:, 1], columns)
    return replace(defects, pixels=np.unique(pixels[alone], axis=0), rows=rows, columns=columns)


def _left_behind(suspects: Suspects, matrices: Array, registered: Array, axes: list[int], pitch: int) -> Array:
    """Return the places that the scene moved past, along some `axes`, in the frames in which they stand out."""
    reached, seen = transform(matrices, suspects.places.astype(float))[..., axes], (suspects.seen & registered).T
    lows, highs = (np.sort(np.where(seen[..., None], sign * reached, np.inf), axis=0)[:2] for sign in (1, -1))
    travel = -(lows[0] + highs[0]).min(axis=1) / pitch
    # Detail that several frames show at one place needs just one coincidence in a frame that has moved.
    confirmed = -np.maximum(lows[1] + highs[0], lows[0] + highs[1]).min(axis=1) / pitch
    left = np.where(seen.sum(axis=0) > _SEVERAL, confirmed, travel) > _LEAVES
    return np.asarray(suspects.places[left | (suspects.unnatural & (travel > _SPILLS))])
