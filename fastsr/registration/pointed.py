"""Placing frames by their world coordinates where the pixels say too little, or not all.

A few faint stars hold a shift at best, no matrix holds a distortion, and the frames of a mosaic need not touch the
reference. The motion is then that of the coordinates, followed by what correction the pixels prove.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.model.motion import Motion
from fastsr.model.motion.models import richest
from fastsr.model.pointing import Pointing, overlaps
from fastsr.registration.checking import ONE_SOURCE, Checked, check
from fastsr.registration.corrections import followed_by
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.links import chained_lighting
from fastsr.registration.matches import SURE
from fastsr.registration.pyramid import Pyramid

NEAR = 0.4
"""The share of a frame that must lie within another for the two to be registered as they come."""
NEGLIGIBLE = 0.02
"""Frame pixels of error that cost the image nothing."""

_SEVERAL = 3  # sources, from which a change of brightness can be told from one of blur
_PRECISE = 0.04  # of a thumbnail's pixel: the standard error up to which pixels are as good as any coordinates
_OFTEN = 0.25  # the share of the frames whose coordinates must be disproved for all to count as rough
_CERTAIN = 3  # standard errors by which a correction must move a frame


class Pointed(NamedTuple):
    """Frames that were placed by their coordinates, or through each other, and that need only corrections."""

    motion: Motion
    lighting: Array
    """The (K, 2) gains and offsets."""
    floor: float
    """The frame pixels below which no reconstruction can prove the motion wrong."""
    faint: bool
    """Whether the frames show too little for a reconstruction to improve on their gains."""


def near(pointing: Pointing, reference: int, frames: Array, shape: Shape) -> Array:
    """Return which frames lie mostly within a reference, or nobody knows where."""
    return np.asarray(overlaps(pointing.motion(reference, frames).matrices[frames], shape) >= NEAR)


def pointed(pyramid: Pyramid, frames: Array, found: Registered, model: str, *, everywhere: bool) -> Pointed | None:
    """Return the frames as their coordinates place them, or None if what was `found` from the pixels is as good.

    Frames that lie outside the reference are left out, unless the output reaches `everywhere`.
    """
    burst, pointing, reference = pyramid.burst, pyramid.burst.pointing, pyramid.reference
    assert pointing is not None and reference is not None
    stated = pointing.motion(reference, frames)
    if not len(others := frames[(frames != reference) & ~stated.failed(frames)]):
        return None
    close = ~found.motion.failed(others) | near(pointing, reference, others, burst.shape)
    group, waiting = others[close], others[~close]
    first = check(pyramid, group, stated, found, model)
    failures = {frame: reason for frame, reason in found.motion.failures.items() if frame not in others}
    failures |= _foreign(pyramid, group, first, found)
    # What is done on pixels alone knows more of clouds, poor references and flow.
    by_pixels = _pixels_decide(pyramid, group, first) and not (pyramid.sources or stated.dense)
    if by_pixels and failures.keys() == found.motion.failures.keys():
        return None
    if not everywhere:
        outside = waiting[overlaps(stated.matrices[waiting], burst.shape) == 0]
        failures |= dict.fromkeys(outside.tolist(), "it lies outside the reference")
        waiting = np.setdiff1d(waiting, outside)

    corrections, lighting = np.tile(np.eye(3), (burst.count, 1, 1)), found.lighting.copy()
    corrections[group], lighting[group] = first.corrections, first.lighting
    taken = np.setdiff1d(frames if by_pixels else list(stated.failures), list(found.motion.failures)).astype(int)
    corrections[taken] = found.motion.matrices[taken] @ np.linalg.inv(stated.matrices[taken])
    lighting[taken] = found.lighting[taken]
    models = [*first.models.tolist(), found.motion.model if len(taken) else "translation"]
    chain, anchor = _Chain(stated.matrices, burst.shape, waiting), reference
    while following := chain.next([anchor, *np.setdiff1d(group, list(failures)).tolist()]):
        anchor, group = following
        base = Pyramid.of(burst, anchor, pyramid.memory)
        linked = register_parametric(base, group, model, "direct")
        step = check(base, group, pointing.motion(anchor, group), linked, model)
        into = corrections[anchor] @ stated.matrices[anchor]
        corrections[group] = into @ step.corrections @ np.linalg.inv(stated.matrices[anchor])
        lighting[group] = chained_lighting(step.lighting, lighting[anchor])
        failures, models = failures | _foreign(base, group, step, linked), [*models, *step.models.tolist()]

    motion = replace(followed_by(stated, corrections, richest(*models)), failures=failures)
    motion.matrices[list(failures)], lighting[list(failures)] = np.eye(3), (1, 0)
    sources, uncertain = _sources(pyramid), 0 if by_pixels else _CERTAIN * _usual_error(first) / pyramid.factor
    floor = max(ONE_SOURCE / np.sqrt(sources), min(uncertain, max(burst.shape)), NEGLIGIBLE)
    return Pointed(motion, lighting, floor, faint=sources < _SEVERAL or not first.telling.any())


def _usual_error(checked: Checked) -> float:
    return float(np.median(checked.errors[checked.shown])) if checked.shown.any() else np.inf


def _pixels_decide(pyramid: Pyramid, frames: Array, checked: Checked) -> bool:
    """Return whether the pixels place the frames precisely, or better than their coordinates, which are rough."""
    assert pyramid.burst.pointing is not None and pyramid.reference is not None
    # Frames on one grid, as the dates of a map are, have coordinates that say nothing of fractions of a pixel.
    stated = pyramid.burst.pointing.motion(pyramid.reference, frames).matrices
    gridded = np.abs(stated - np.rint(stated)).max() < 1e-4
    rough = (checked.shown if gridded else checked.moved).sum() > _OFTEN * max(checked.shown.sum(), len(frames) / 2)
    return bool(rough or _usual_error(checked) < _PRECISE * pyramid.factor)


def _foreign(pyramid: Pyramid, frames: Array, checked: Checked, found: Registered) -> dict[int, str]:
    """Return the frames that fail to show what others do: they are under a cloud, or their coordinates are wrong."""
    assert pyramid.burst.pointing is not None and pyramid.reference is not None
    covering = near(pyramid.burst.pointing, pyramid.reference, frames, pyramid.burst.shape)
    plain = covering.any() and _pixels_decide(pyramid, frames, checked)
    if plain and pyramid.sources:  # a few faint ones come and go with the noise
        plain = _sources(pyramid) >= _SEVERAL and np.median(found.scores[frames[covering]]) >= SURE
    foreign = frames[bool(plain) & covering & ~checked.shown]
    return {frame: reason for frame, reason in found.motion.failures.items() if frame in foreign}


def _sources(pyramid: Pyramid) -> float:
    """Return how many sources a reference shows, or infinity if it is a picture."""
    if pyramid.sources is None:
        return np.inf
    from scipy.ndimage import label

    return max(label(np.abs(pyramid.sources.marks[0]) > 0.5)[1], 1)


class _Chain:
    """Hands out the frames that are still waiting, each with the placed frame that it overlaps most."""

    def __init__(self, matrices: Array, shape: Shape, waiting: Array) -> None:
        self._matrices, self._shape, self._waiting = matrices, shape, waiting
        self._shares, self._anchors = np.full(len(waiting), -1.0), np.zeros(len(waiting), int)

    def next(self, placed: list[int]) -> tuple[int, Array] | None:
        """Return a placed frame and a group to register against it, given the frames that were placed since."""
        if not len(self._waiting):
            return None
        for frame in placed:
            shares = overlaps(np.linalg.inv(self._matrices[frame]) @ self._matrices[self._waiting], self._shape)
            self._anchors[shares > self._shares] = frame
            self._shares = np.maximum(shares, self._shares)
        best = np.argmax(self._shares)
        anchor = int(self._anchors[best])
        chosen = (self._anchors == anchor) & (self._shares >= NEAR)
        chosen[best] = True
        group, rest = self._waiting[chosen], ~chosen
        self._waiting, self._shares, self._anchors = self._waiting[rest], self._shares[rest], self._anchors[rest]
        return anchor, group
