"""Following frames that have no coordinates away from the reference, for an output that covers them all."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.motion.models import GENERATORS
from fastsr.model.pointing import overlaps
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.pointed import NEAR, NEGLIGIBLE, Pointed
from fastsr.registration.pyramid import Pyramid

_AT_ONCE = 12  # frames that are tried against one link; those further in time are unlikely to overlap it
_GOOD = 0.5  # the agreement of frames that show the same thing


def panned(pyramid: Pyramid, frames: Array, found: Registered, model: str) -> Pointed | None:
    """Return the motion with each far frame placed through one nearer in time, or None if there are none."""
    burst, motion = pyramid.burst, found.motion
    matrices, lighting, failures = motion.matrices.copy(), found.lighting.copy(), dict(motion.failures)
    models, reference, changed = [motion.model], pyramid.reference, False
    assert reference is not None
    # A sliver in common with the reference holds a frame less well than half of a neighbour does.
    held = (overlaps(matrices, burst.shape) >= NEAR) & ~np.isin(np.arange(burst.count), list(failures))
    for order in (frames[frames > reference], frames[frames < reference][::-1]):
        link, position = reference, 0
        while position < len(order):
            if held[order[position]]:
                link, position = int(order[position]), position + 1
                continue
            some = np.sort(order[position : position + _AT_ONCE])
            some = some[~held[some]]
            step = register_parametric(Pyramid.of(burst, link, pyramid.memory), some, model, "direct")
            reached = matrices[link] @ step.motion.matrices
            # What lies on the reference and did not match it shows another scene, which a dissolve may link.
            good = (step.scores[some] >= _GOOD) & (overlaps(reached[some], burst.shape) < 2 * NEAR)
            close = good & (overlaps(step.motion.matrices[some], burst.shape) >= NEAR)
            placed = some[close | (good & (some == order[position]))]
            matrices[placed] = reached[placed] / reached[placed, 2:, 2:]
            lighting[placed] = step.lighting[placed, :1] * lighting[link] + step.lighting[placed] * (0, 1)
            held[placed], changed = True, changed or bool(len(placed))
            models += [step.motion.model] * len(placed)
            if not held[order[position]]:  # those that were tried with it need not be again, if none matched
                position += 1 if len(placed) else len(some)
    failures = {frame: reason for frame, reason in failures.items() if not held[frame]}
    richest = max(models, key=list(GENERATORS).index)
    motion = replace(motion, matrices=matrices, model=richest, failures=failures)
    return Pointed(motion, lighting, NEGLIGIBLE, faint=False) if changed else None
