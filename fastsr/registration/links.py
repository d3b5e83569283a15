"""Registering frames through other frames, where they have too little in common with the reference itself.

A link is a frame that another is registered against, in place of the reference. The hub is the clearest frame.
"""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.model.motion import Motion
from fastsr.model.motion.models import anchored, richest
from fastsr.model.pointing import overlaps
from fastsr.registration.correlation import significance
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.matches import FOREIGN, GOOD, SURE
from fastsr.registration.photometry import anchored_lighting
from fastsr.registration.pyramid import Pyramid
from fastsr.registration.reference import structure
from fastsr.registration.selection import clearest

_RELATED = 3.0  # deviations of correlation with the reference at a place that is known, so no search inflates them
_BETTER = 0.2  # how much more frames must agree with another than with the reference to be registered against it
_PROBES = 3  # frames on which that is tried
_WEAK = 0.4  # the share of the usual agreement below which a frame that may be foreign is left out
_MAJORITY = 2  # how many times as many frames must show something else for the first frame to be left out
_LEAST_OVERLAP = 0.1  # of a frame


def with_the_majority(pyramid: Pyramid, frames: Array, model: str, method: str | None) -> tuple[Pyramid, Registered]:
    """Do as `register_linked`, but from a later frame if the first has little of what most frames agree on."""
    burst, found = pyramid.burst, register_linked(pyramid, frames, model, method)
    # A frame that only a link has reached lies far off, or is from another season. It counts for neither side.
    linked = (found.scores[frames] == 0) & ~found.motion.failed(frames)
    friends = (found.scores[frames] >= FOREIGN).sum()
    strangers = frames[(found.scores[frames] < FOREIGN) & (~linked | (friends == 1))]
    if len(strangers) < _MAJORITY * friends:
        return pyramid, found
    rival = Pyramid.of(burst, clearest(burst, strangers), pyramid.memory)
    group = strangers[register_parametric(rival, strangers, model, method).scores[strangers] >= GOOD]
    if len(group) < _MAJORITY * friends or structure(rival.references[0]) == 0:
        return pyramid, found
    pyramid = Pyramid.of(burst, int(group[0]), pyramid.memory)
    found = register_linked(pyramid, frames[frames >= group[0]], model, method)
    passed = dict.fromkeys(frames[frames < group[0]].tolist(), "it has too little in common with the other frames")
    return pyramid, found._replace(motion=replace(found.motion, failures=passed | found.motion.failures))


def register_linked(pyramid: Pyramid, frames: Array, model: str, method: str | None) -> Registered:
    """Do as `register_parametric`, then try the rest against the clearest frame, and against their nearest in time.

    The scores stay those against the reference.
    """
    found = register_parametric(pyramid, frames, model, method)
    motion, lighting, scores = _against_the_clearest(pyramid, frames, found, model) or without_the_weak(found, frames)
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
    return Registered(motion, lighting, scores)


def without_the_weak(found: Registered, frames: Array) -> Registered:
    """Leave out frames that match, but far less than most do. They are mostly cloud, and would bring in more of it."""
    scores = found.scores[frames]
    weak = frames[(scores > 0) & (scores < min(FOREIGN, _WEAK * np.median(scores)))]
    matrices, lighting = found.motion.matrices.copy(), found.lighting.copy()
    matrices[weak], lighting[weak] = np.eye(3), (1, 0)
    failures = found.motion.failures | dict.fromkeys(weak.tolist(), "it matches the reference far less than others do")
    return Registered(replace(found.motion, matrices=matrices, failures=failures), lighting, found.scores)


def chained_lighting(lighting: Array, link: Array) -> Array:
    """Turn (K, 2) gains and offsets against a link into those against the reference, given the link's own."""
    return np.asarray(lighting[:, :1] * link + lighting * (0, 1))


def _against_the_clearest(pyramid: Pyramid, frames: Array, found: Registered, model: str) -> Registered | None:
    """Register anew if the frames agree much better with another one. A poor reference then misplaces only itself."""
    burst, reference = pyramid.burst, pyramid.reference
    others = frames[frames != reference]
    if len(others) < 2 or np.median(found.scores[others]) >= SURE or not found.scores[others].any():
        return None
    hub = Pyramid.of(burst, clearest(burst, others), pyramid.memory)
    few = spread(others[others != hub.reference], _PROBES)
    if np.median(register_parametric(hub, few, model, "direct").scores[few] - found.scores[few]) < _BETTER:
        return None
    motion, lighting, _ = without_the_weak(register_parametric(hub, frames, model, "direct"), others)
    if reference in motion.failures:
        return None
    matrices = anchored(motion.matrices, np.array([reference]), motion.model, burst.shape)
    outside = frames[overlaps(matrices[frames], burst.shape) <= _LEAST_OVERLAP].tolist()
    failures = dict.fromkeys(outside, "it lies outside the reference") | motion.failures
    lighting = anchored_lighting(lighting, np.array([reference]))
    matrices[list(failures)], lighting[list(failures)] = np.eye(3), (1, 0)
    return Registered(replace(motion, matrices=matrices, failures=failures), lighting, found.scores)


def _through(
    pyramid: Pyramid, link: int, frames: Array, motion: Motion, lighting: Array, model: str
) -> tuple[Motion, Array]:
    """Return the motion and lighting with those of some frames that match a frame which is registered already."""
    burst = pyramid.burst
    step, relit, scores = register_parametric(Pyramid.of(burst, link, pyramid.memory), frames, model, "direct")
    # The brightness of a frame that agrees less could not be carried over.
    frames, matrices = frames[scores[frames] >= FOREIGN], motion.matrices[link] @ step.matrices
    frames = frames[overlaps(matrices[frames], burst.shape) > _LEAST_OVERLAP]
    # A dissolve links two scenes, so each frame must still have something in common with the reference.
    related = [
        batch[significance(pyramid.levels(batch)[0], matrices[batch])[0] > _RELATED]
        for batch in pyramid.batches(frames)
    ]
    if not related or not len(frames := np.concatenate(related)):
        return motion, lighting
    reached = np.isin(np.arange(burst.count), frames)
    linked = replace(
        motion,
        matrices=np.where(reached[:, None, None], matrices / matrices[:, 2:, 2:], motion.matrices),
        model=richest(motion.model, step.model),
        failures={frame: reason for frame, reason in motion.failures.items() if not reached[frame]},
    )
    return linked, np.where(reached[:, None], chained_lighting(relit, lighting[link]), lighting)
