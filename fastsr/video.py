"""Restoring every frame of a clip from a window that slides along it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastsr.api import DEFAULTS, plan_for, super_resolve
from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.grid import Scale
from fastsr.estimation.following import following
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS
from fastsr.model.stack import refuse_depth
from fastsr.preparation import prepare
from fastsr.registration.alignment import align
from fastsr.registration.reference import BlankReferenceError
from fastsr.request import Guess, Request
from fastsr.result import Result, assemble
from fastsr.solve.plan import Plan
from fastsr.tiling.run import solve_tiles

_OF_ONE_IMAGE = {
    "reference",
    "sharpest",
    "extent",
    "pointing",
    "exposure_times",
    "weight_map",
    "x0",
    "uncertainty",
    "samples",
    "return_weights",
    "out",
    "callback",
    "progress",
    "client",
}
_ALIKE = 1.3  # times: the change of the noise, or of the number of frames, up to which settings are kept


class _Lead(NamedTuple):
    """The last window that was measured in full. Its noise and pattern are in the units of the frames."""

    number: int
    plan: Plan
    noise: float
    pattern: Array | None
    enlargement: float


def super_resolve_video(
    frames: Iterable[Any], scale: Scale, *, window: int = 9, masks: Any = None, **keywords: Any
) -> Iterator[Array]:
    """Yield each frame of a clip, restored from the frames around it, in constant memory.

    The PSF and the prior are chosen anew every half window, and at once after a cut or a change of the noise.
    Each window registers just the frame that is new to it, and refines the motion of the rest.

    Parameters
    ----------
    frames : iterable of (h, w) or (h, w, C) arrays
        It is gone through once, and may be endless.
    scale
        As for `super_resolve`.
    window : int
        How many frames make each image. Those at the ends of the clip have as few as half of them.
    masks : (h, w) array or iterable of them, optional
        One for all frames, or one for each, as for `super_resolve`.
    **keywords
        Those of `super_resolve` that describe the camera, the estimate and this machine's resources, in the forms
        that do not describe single frames.

    Yields
    ------
    (H, W) or (H, W, C) ndarray
        The image of each frame, in that frame's position and brightness.

    Examples
    --------
    >>> import fastsr
    >>> clip = fastsr.simulate(fastsr.scenes.dead_leaves((96, 96)), 2, count=5).frames
    >>> [image.shape for image in fastsr.super_resolve_video(clip, 2, window=3)] == [(96, 96)] * 5
    True
    """
    refuse_depth(frames)
    if not (isinstance(window, Integral) and window >= 1):
        raise ValueError(f"window must be a whole number of frames, at least 1, not {window!r}")
    if unknown := keywords.keys() - (DEFAULTS.keys() - _OF_ONE_IMAGE):
        raise TypeError(f"a video takes no {', '.join(sorted(unknown))}")
    if not isinstance(model := keywords.get("motion", DEFAULTS["motion"]), str):
        raise ValueError("the motion of a video must be the name of a model")
    shared = masks is None or len(getattr(masks, "shape", ())) == 2
    pairs = ((frame, None) for frame in frames) if shared else zip(frames, masks, strict=True)

    def images() -> Iterator[Array]:
        last: Result | None = None
        lead: _Lead | None = None
        for number, (present, centre, dropped) in enumerate(_windows(pairs, window)):
            stack, usable = zip(*present, strict=True)
            guess = last and _carried_motion(last, dropped, centre, len(stack))
            known = {"motion": Guess(model, guess)} if guess else {}
            given = {**DEFAULTS, **keywords, **known} | {"masks": masks if shared else usable, "reference": centre}
            lead = lead if guess and lead and number - lead.number <= window // 2 else None
            try:
                last, lead = _restored(stack, scale, given, number, lead)
            except BlankReferenceError:  # as in a fade to black: the frame stands alone, and the next starts afresh
                last = None
                yield super_resolve([np.nan_to_num(stack[centre], posinf=0, neginf=0)], scale, **keywords).image
                continue
            yield last.image

    return images()


def _restored(
    frames: Sequence[Any], scale: Scale, keywords: dict[str, Any], number: int, lead: _Lead | None
) -> tuple[Result, _Lead]:
    """Restore a window with the settings of the `lead`, if they suit it. Otherwise measure it, as the new lead."""
    with parallel.using(keywords["workers"]):
        burst, request, delivery = prepare(
            frames, scale, keywords | ({"enlargement": lead.enlargement} if lead else {})
        )
        if lead and (followed := _followed(burst, request, lead, delivery.executor.call)):
            burst, plan = followed
        else:
            burst, plan = plan_for(burst, request, delivery.executor.call)
            pattern = None if burst.pattern is None else burst.pattern * burst.levels.units[:, None, None]
            lead = _Lead(number, plan, plan.camera.sigma * burst.levels.unit, pattern, burst.enlargement)
        delivery = replace(delivery.with_room(burst, plan.grid.output, keywords), like_tiles=False)
        return assemble(burst, plan, delivery, solve_tiles(burst, plan, delivery)), lead


def _followed(burst: Burst, request: Request, lead: _Lead, call: Callable[..., Any]) -> tuple[Burst, Plan] | None:
    """Return a window without the lead's pattern, and its plan; None if its frames or their noise are unlike it."""
    if lead.pattern is not None:
        burst = burst.less((lead.pattern / burst.levels.units[:, None, None]).astype(burst.dtype))
    if request.motion == "auto" and lead.plan.camera.motion.model == "dense":
        request = replace(request, motion="dense")
    alignment = call(align, burst, request)
    if not _alike(len(alignment.frames), len(lead.plan.camera.frames)):
        return None
    plan = call(following, burst, alignment, alignment.settle(request), lead.plan)
    return (burst, plan) if _alike(plan.camera.sigma * burst.levels.unit, lead.noise) else None


def _alike(one: float, other: float) -> bool:
    return max(one, other) <= _ALIKE * min(one, other)


def _windows(items: Iterable[Any], size: int) -> Iterator[tuple[list[Any], int, int]]:
    """Yield the items around each item, its place among them, and how many were dropped since the last window."""
    present: deque[Any] = deque()
    before, after, centre, dropped, source = size // 2, (size - 1) // 2, 0, 0, iter(items)
    while True:
        present.extend(islice(source, centre + after + 1 - len(present)))
        if centre == len(present):
            return
        yield list(present), centre, dropped
        dropped = int(centre == before)
        centre += 1 - dropped
        if dropped:
            present.popleft()


def _carried_motion(last: Result, dropped: int, centre: int, count: int) -> Motion | None:
    """Return what the last window knows of this one's motion; None after a cut, or if it had just one frame."""
    known = last.used[last.used >= dropped] - dropped
    if centre not in known or len(last.used) < 2:
        return None
    matrices = np.tile(np.eye(3), (count, 1, 1))
    matrices[known] = np.linalg.inv(last.motion.matrices[centre + dropped]) @ last.motion.matrices[known + dropped]
    model = last.motion.model if last.motion.model in GENERATORS else "homography"
    new = dict.fromkeys(np.setdiff1d(np.arange(count), known).tolist(), "it is new")
    return Motion(matrices / matrices[:, 2:, 2:], model=model, failures=new)
