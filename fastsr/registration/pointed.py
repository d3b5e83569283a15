"""Placing frames by their world coordinates where the pixels say too little, or not all.

A few faint stars hold a shift at best, no matrix holds a distortion, and the frames of a mosaic need not touch the
reference. The motion is then that of the coordinates, followed by what correction the pixels prove.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import corners, transform
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, plausible
from fastsr.model.pointing import Pointing, overlaps
from fastsr.registration.corrections import PROOF, followed_by, proven
from fastsr.registration.correlation import agreement, significance
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.gauss_newton import Equations, gather
from fastsr.registration.matches import SURE, judging
from fastsr.registration.photometry import relit
from fastsr.registration.pyramid import Level, Pyramid
from fastsr.registration.reference import PLAIN, structure

NEAR = 0.4
"""The share of a frame that must lie within another for the two to be registered as they come."""
NEGLIGIBLE = 0.02
"""Frame pixels of error that cost the image nothing."""

_WRONG = 0.15  # how much better a frame must agree elsewhere for its coordinates to be no start
_UNMISTAKABLE = 6.5  # deviations of correlation; the best of all shifts of a foreign frame has about 4.5
_FOREIGN = 0.3  # the agreement below which a frame shows something else, if most frames agree well
_BIAS = 0.05  # of a thumbnail's pixel: what aliasing does to a shift
_GAIN_BIAS = 0.12  # what it does to a gain, at most
_ONE_SOURCE = 0.25  # frame pixels by which it can displace a single source; the errors of several average out
_SEVERAL = 3  # sources, from which a change of brightness can be told from one of blur
_GOOD_GAIN = 0.02  # the standard error up to which a fitted gain is better than the exposure time's
_ALIKE = np.pi  # samples of a thumbnail that share their noise: 4 pi times its blur's variance
_SOME = 0.25  # the share of the frames that must match a picture for it to be plain; clouds may hide the rest
_FEW = 20  # samples, below which an overlap tells nothing of the lighting
_STEPS = 8


class Pointed(NamedTuple):
    """Frames that were placed by their coordinates, or through each other, and that need only corrections."""

    motion: Motion
    lighting: Array
    """The (K, 2) gains and offsets."""
    floor: float
    """The frame pixels below which no reconstruction can prove the motion wrong."""
    faint: bool
    """Whether the frames show too little for a reconstruction to improve on their gains."""


def near(pointing: Pointing, reference: int, frames: Array, shape: tuple[int, int]) -> Array:
    """Return which frames lie mostly within a reference, or nobody knows where."""
    return np.asarray(overlaps(pointing.motion(reference, frames).matrices[frames], shape) >= NEAR)


def pointed(pyramid: Pyramid, frames: Array, found: Registered, model: str, *, everywhere: bool) -> Pointed | None:
    """Return the frames as their coordinates place them, or None if what was `found` from the pixels is as good.

    Frames that lie outside the reference are left out, unless the output reaches `everywhere`.
    """
    burst, pointing, reference = pyramid.burst, pyramid.burst.pointing, pyramid.reference
    assert pointing is not None and reference is not None
    stated, count = pointing.motion(reference, frames), burst.count
    others = frames[(frames != reference) & ~np.isin(frames, list(stated.failures))]
    matched = ~np.isin(others, list(found.motion.failures))
    close = matched | near(pointing, reference, others, burst.shape)
    if not len(others):
        return None
    first = _against(pyramid, others[close], found, model)
    if close.all() and not (pyramid.sources or stated.dense) and first.failures.keys() >= {*others[~matched].tolist()}:
        return None

    corrections, lighting = np.tile(np.eye(3), (count, 1, 1)), found.lighting.copy()
    lost = [frame for frame in stated.failures if frame not in found.motion.failures]
    corrections[lost] = found.motion.matrices[lost]
    failures = {frame: reason for frame, reason in found.motion.failures.items() if frame not in others}
    richest, waiting = found.motion.model if lost else "translation", others[~close]
    if not everywhere:
        outside = waiting[overlaps(stated.matrices[waiting], burst.shape) == 0]
        failures |= dict.fromkeys(outside.tolist(), "it lies outside the reference")
        waiting = np.setdiff1d(waiting, outside)
    chain = _Chain(stated.matrices, burst.shape, waiting)
    anchor, group, step = reference, others[close], first
    while True:
        into = corrections[anchor] @ stated.matrices[anchor]
        corrections[group] = into @ step.corrections @ np.linalg.inv(stated.matrices[anchor])
        lighting[group] = step.lighting[:, :1] * lighting[anchor] + step.lighting * (0, 1)
        failures |= step.failures
        richest = max(richest, step.model, key=list(GENERATORS).index)
        if not (following := chain.next([anchor, *np.setdiff1d(group, list(failures)).tolist()])):
            break
        anchor, group = following
        base = Pyramid.of(burst, anchor, pyramid.memory)
        step = _against(base, group, register_parametric(base, group, model, "direct"), model)
    motion = replace(followed_by(stated, corrections, richest), failures=failures)
    motion.matrices[list(failures)], lighting[list(failures)] = np.eye(3), (1, 0)
    floor = max(_ONE_SOURCE / np.sqrt(_sources(pyramid)), NEGLIGIBLE)
    return Pointed(motion, lighting, floor, not first.telling.any())


def _sources(pyramid: Pyramid) -> float:
    """Return how many sources a reference shows, or infinity if it is a picture."""
    if pyramid.sources is None:
        return np.inf
    from scipy.ndimage import label

    return max(label(np.abs(pyramid.sources.marks[0]) > 0.5)[1], 1)


class _Chain:
    """Hands out the frames that are still waiting, each with the placed frame that it overlaps most."""

    def __init__(self, matrices: Array, shape: tuple[int, int], waiting: Array) -> None:
        self._matrices, self._shape, self._waiting = matrices, shape, waiting
        self._shares, self._anchors = np.full(len(waiting), -1.0), np.zeros(len(waiting), int)

    def next(self, placed: list[int]) -> tuple[int, Array] | None:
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
        group = self._waiting[chosen]
        self._waiting, self._shares, self._anchors = (
            self._waiting[~chosen],
            self._shares[~chosen],
            self._anchors[~chosen],
        )
        return anchor, group


class _Step(NamedTuple):
    """Some frames against one other: the matrices that follow those of their coordinates, and the rest."""

    corrections: Array
    lighting: Array
    telling: Array
    """Whether each shows enough for its gain to be measured well."""
    model: str
    failures: dict[int, str]


def _against(pyramid: Pyramid, frames: Array, found: Registered, model: str) -> _Step:
    burst, shape = pyramid.burst, pyramid.burst.shape
    assert burst.pointing is not None and pyramid.reference is not None
    if not len(frames):
        return _Step(np.zeros((0, 3, 3)), np.zeros((0, 2)), np.zeros(0, bool), "translation", {})
    stated, parts, models = burst.pointing.motion(pyramid.reference, frames), [], []
    for batch in pyramid.batches(frames):
        levels = pyramid.levels(batch)
        levels = [levels[0].flattened(pyramid.sources), *levels[1:]] if pyramid.sources else levels
        said, seen = stated.matrices[batch], found.motion.matrices[batch]
        scores = agreement(judging(levels), said)
        matched = ~np.isin(batch, list(found.motion.failures))
        wrong = matched & (agreement(judging(levels), seen) > scores + _WRONG)
        wrong &= significance(levels[0], seen)[0] > _UNMISTAKABLE
        start = np.where(wrong[:, None, None], seen @ np.linalg.inv(said), np.eye(3))
        moving = wrong | (scores > _FOREIGN) | bool(pyramid.sources)
        equations, fitted, lighting = _fit(levels[0], stated.select(batch), start, moving, model, shape)
        floor = max(_BIAS * pyramid.factor, _ONE_SOURCE)  # a reconstruction measures what is smaller
        moved = wrong | proven(
            equations.matrices, fitted, equations.products, _ALIKE * equations.variances, shape, floor
        )
        corrections = np.where(moved[:, None, None], equations.matrices, np.eye(3))
        shown = agreement(judging(levels), corrections @ said) > _FOREIGN
        parts.append((corrections, *_lighting(pyramid, batch, equations, lighting, shown), shown, wrong))
        models.append(fitted if moved.any() else "translation")
    corrections, lighting, telling, shown, wrong = map(np.concatenate, zip(*parts, strict=True))
    # Where the frames plainly show the scene, one that does not is under a cloud, or its coordinates are wrong.
    # The same goes where most coordinates have proved wrong.
    covering = overlaps(stated.matrices[frames], shape) >= NEAR
    scores = found.scores[frames[covering]]
    if pyramid.sources:
        plain = len(scores) and np.median(scores) >= SURE and telling.any()
    else:
        plain = len(scores) and np.mean(scores > 0) >= _SOME and structure(pyramid.references[0]) > PLAIN
    foreign = frames[bool(plain or wrong.sum() > shown.sum() / 2) & covering & ~shown].tolist()
    failures = {frame: reason for frame, reason in found.motion.failures.items() if frame in foreign}
    return _Step(corrections, lighting, telling, max(models, key=list(GENERATORS).index), failures)


def _fit(
    level: Level, stated: Motion, start: Array, moving: Array, model: str, shape: tuple[int, int]
) -> tuple[Equations, str, Array]:
    """Return the equations at the best corrections of the views that may move, their model, and the lighting."""
    camera, corrections = np.column_stack([level.lighting, np.full(len(start), 2.0), np.ones(len(start))]), start
    fitted, points = "translation" if model == "auto" else model, corners(shape)
    for step in range(_STEPS):
        sampler = level.sampler(followed_by(stated, corrections))
        products = gather(level.scene, sampler, level.seen(sampler), camera, shape)
        equations = Equations(products, corrections, shape)
        voting = moving & (equations.counts > _FEW)
        # Until a shift has settled, its error would pass for a richer model. A start may need one at once.
        if model == "auto" and voting.any() and (step > 1 or np.ptp(transform(start, points) - points, 1).max() > 1):
            fitted = Equations(products[voting], corrections[voting], shape).simplest_model(PROOF)
        stepped, change, _ = equations.solve(fitted)
        corrections = np.where((voting & plausible(stepped, shape))[:, None, None], stepped, corrections)
        camera[:, :2] = relit(camera[:, :2], change)
        camera[:, 2] = 4 * np.sqrt(equations.variances) + 1e-4
    return replace(equations, matrices=corrections), fitted, camera[:, :2]


def _lighting(
    pyramid: Pyramid, frames: Array, equations: Equations, fitted: Array, shown: Array
) -> tuple[Array, Array]:
    """Return the gains and offsets, and which frames are `telling`. A gain is the exposure time's unless disproved."""
    levels, counts = pyramid.burst.levels, np.maximum(equations.counts, 1e-6)
    expected, mean = pyramid.gains(frames), equations.products[:, 8, 9] / counts
    contrast = np.maximum(equations.products[:, 8, 8] - counts * mean**2, 1e-12)
    errors, touching = np.sqrt(equations.variances / contrast), counts > _FEW
    disproved = np.square(fitted[:, 0] - expected) > 2 * PROOF * _ALIKE * errors**2 + np.square(_GAIN_BIAS * expected)
    gains = np.where(shown & touching & disproved, fitted[:, 0], expected)
    telling = shown & touching & (errors < _GOOD_GAIN * gains) & (_sources(pyramid) >= _SEVERAL)
    # Without an overlap, all that is known is that no light gives zero.
    offsets = np.where(
        touching, fitted[:, 1] + (fitted[:, 0] - gains) * mean, (gains - 1) * levels.centre / levels.unit
    )
    return np.column_stack([gains, offsets]), telling
