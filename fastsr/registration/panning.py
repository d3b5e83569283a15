"""Following frames that have no coordinates away from the reference, for an output that covers them all."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.motion.models import richest
from fastsr.model.pointing import overlaps
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.links import chained_lighting
from fastsr.registration.matches import GOOD
from fastsr.registration.pointed import NEAR, NEGLIGIBLE, Pointed
from fastsr.registration.pyramid import Pyramid

_AT_ONCE = 12  # frames that are tried against one link; those further in time are unlikely to overlap it


def panned(pyramid: Pyramid, frames: Array, found: Registered, model: str) -> Pointed | None:
    """Return the motion with each far frame placed through one nearer in time, or None if there are none."""
    burst, motion, reference = pyramid.burst, found.motion, pyramid.reference
    matrices, lighting, models = motion.matrices.copy(), found.lighting.copy(), list[str]()
    assert reference is not None
    # A sliver in common with the reference holds a frame less well than half of a neighbour does.
    held = (overlaps(matrices, burst.shape) >= NEAR) & ~motion.failed(np.arange(burst.count))
    for waiting in (frames[frames > reference], frames[frames < reference][::-1]):
        link = reference
        while len(waiting):
            if held[waiting[0]]:
                link, waiting = int(waiting[0]), waiting[1:]
                continue
            ahead = waiting[:_AT_ONCE]
            tried = np.sort(ahead[~held[ahead]])
            step = register_parametric(Pyramid.of(burst, link, pyramid.memory), tried, model, "direct")
            reached = matrices[link] @ step.motion.matrices
            # What lies on the reference and did not match it shows another scene, which a dissolve may link.
            good = (step.scores[tried] >= GOOD) & (overlaps(reached[tried], burst.shape) < 2 * NEAR)
            near_link = overlaps(step.motion.matrices[tried], burst.shape) >= NEAR
            placed = tried[good & (near_link | (tried == waiting[0]))]
            matrices[placed] = reached[placed] / reached[placed, 2:, 2:]
            lighting[placed] = chained_lighting(step.lighting[placed], lighting[link])
            held[placed] = True
            models += [step.motion.model] * len(placed)
            # Frames that did not match are given up, as far as the next that can be a link.
            hopeful = held[ahead] | np.isin(ahead, tried[good])
            waiting = waiting[hopeful.argmax() if hopeful.any() else len(ahead) :]
    if not models:
        return None
    failures = {frame: reason for frame, reason in motion.failures.items() if not held[frame]}
    motion = replace(motion, matrices=matrices, model=richest(motion.model, *models), failures=failures)
    return Pointed(motion, lighting, NEGLIGIBLE, faint=False)
