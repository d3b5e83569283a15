"""Parametric registration against the reference frame, coarse to fine."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import affine, corners, transform
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, centring, nearest_in_frame, plausible
from fastsr.registration.correlation import agreement, best_shifts
from fastsr.registration.gauss_newton import Equations, gather
from fastsr.registration.photometry import fit_lighting, relit
from fastsr.registration.pyramid import Level, Pyramid

_SURE = 0.75  # the agreement above which no other start is tried
_CHANCE = 18.0
_TURNS = (-5, 5, -10, 10)  # degrees
_STEPS = 12


class Fit(NamedTuple):
    """The registration of some frames."""

    matrices: Array
    lighting: Array
    products: Array
    """The normal equations at the finest level."""
    gathered_at: Array
    scores: Array


def _up_to(model: str, most: str) -> str:
    return min(model, most, key=list(GENERATORS).index)


def _descend(levels: list[Level], matrices: Array, model: str, shape: Shape) -> Fit:
    """Take Gauss-Newton steps from the coarsest level to the finest."""
    camera = np.tile((1.0, 0.0, 1.0, 1.0), (len(matrices), 1))
    stages = [
        (levels[-1], _up_to(model, "similarity")),
        *((level, _up_to(model, "affine")) for level in levels[-2:0:-1]),
    ]
    points, products, gathered_at = corners(shape), np.zeros((len(matrices), 11, 11)), matrices.copy()
    matrices = matrices.copy()
    for level, stage_model in [*stages, (levels[0], model)]:
        moving = np.arange(len(matrices))
        enough = 0.02 if level is levels[0] and stage_model == model else 0.1
        for _ in range(_STEPS):
            sampler = level.sampler(Motion(matrices[moving]))
            views = (level if len(moving) == len(matrices) else level.select(moving)).seen(sampler)
            products[moving], gathered_at[moving] = (
                gather(level.scene, sampler, views, camera[moving], shape),
                matrices[moving],
            )
            equations = Equations(products[moving], gathered_at[moving], shape)
            stepped, lighting, _ = equations.solve(stage_model)
            sound = plausible(stepped, shape)
            distance = np.abs(transform(stepped, points) - transform(matrices[moving], points)).max(axis=(1, 2))
            matrices[moving[sound]] = stepped[sound]
            camera[moving, :2] = relit(camera[moving, :2], lighting)
            camera[moving, 2] = 4 * np.sqrt(equations.variances) + 1e-4
            if not len(moving := moving[sound & (distance > enough * level.step)]):
                break
    return Fit(matrices, camera[:, :2], products, gathered_at, agreement(_coarse(levels, 72), matrices))


def _coarse(levels: list[Level], side: int) -> Level:
    """Return the finest level with no more pixels than a square of the given side."""
    return next((level for level in levels if np.prod(level.shape) <= side**2), levels[-1])


def _landmark_starts(pyramid: Pyramid, frames: Array, model: str) -> tuple[Array, dict[int, str]]:
    """Return each frame's motion by landmarks, and for those that have none the identity and the reason."""
    from fastsr.registration import landmarks

    def found(frame: int) -> landmarks.Landmarks:
        blur = 1.0 if step == 1 and pyramid.burst.mosaic is not None else 0.5 * np.sqrt(step**2 - 1)
        values, weights = pyramid.burst.thumbnails(np.array([frame]), step, blur)
        return landmarks.detect(values[0, 0], None if weights is None else weights[0] > 0.5)

    step = int(np.ceil(np.sqrt(np.prod(pyramid.burst.shape) / 500_000)))
    assert pyramid.reference is not None
    reference, matrices, reasons = found(pyramid.reference), np.tile(np.eye(3), (len(frames), 1, 1)), {}
    for index, frame in enumerate(frames.tolist()):
        try:
            matrices[index] = affine(step) @ landmarks.match(found(frame), reference, model) @ affine(1 / step)
        except landmarks.LandmarkError as error:
            reasons[frame] = str(error)
    return matrices, reasons


def _direct(
    pyramid: Pyramid, frames: Array, model: str, fall_back: bool, start: Array | None
) -> tuple[Fit, dict[int, str]]:
    """Register from `start` or the best shift; where that agrees poorly, try other starts and keep the best."""
    levels, shape = pyramid.levels(frames), pyramid.burst.shape
    best = _descend(
        levels, best_shifts(_coarse(levels, 56), np.eye(3)) if start is None else start[frames], model, shape
    )
    centred = centring(shape)
    reasons: dict[int, str] = {}
    turns = () if model == "translation" else np.radians(_TURNS)
    turned = [
        np.linalg.inv(centred) @ [[np.cos(a), -np.sin(a), 0], [np.sin(a), np.cos(a), 0], [0, 0, 1]] @ centred
        for a in turns
    ]
    for attempt in ["still", "turned", "landmarks"][: 2 + fall_back]:
        if not len(poor := np.flatnonzero(best.scores < (0.5 if attempt == "landmarks" else _SURE))):
            break
        some = [level.select(poor) for level in levels]
        if attempt == "landmarks":
            matrices, reasons = _landmark_starts(pyramid, frames[poor], _up_to(model, "affine"))
        elif attempt == "turned":
            shifted = np.array([best_shifts(_coarse(some, 72), each) for each in [np.eye(3), *turned]])
            scores = np.array([agreement(_coarse(some, 72), each) for each in shifted])
            matrices = shifted[scores.argmax(axis=0), np.arange(len(poor))]
        else:
            matrices = np.tile(np.eye(3), (len(poor), 1, 1))
        fit = _descend(some, matrices, model, shape)
        better = fit.scores > best.scores[poor] + 0.02
        for kept, new in zip(best, fit, strict=True):
            kept[poor[better]] = new[better]
    # The fewer the pixels, the better a foreign frame can be made to agree.
    doubtful = np.clip(_CHANCE / np.sqrt(np.prod(_coarse(levels, 72).shape)), 0.27, 0.55)
    failed = frames[best.scores < doubtful].tolist()
    hints = {frame: f", and by landmarks: {reason}" for frame, reason in reasons.items()}
    return best, {frame: f"it does not match the reference{hints.get(frame, '')}" for frame in failed}


def _by_landmarks(pyramid: Pyramid, frames: Array, model: str) -> tuple[Fit, dict[int, str]]:
    """Take the motion from landmarks alone, and the lighting from the pixels."""
    matrices, reasons = _landmark_starts(pyramid, frames, model)
    lighting, products = fit_lighting(pyramid.levels(frames)[0], Motion(matrices), pyramid.burst.shape)
    return Fit(matrices, lighting, products, matrices, np.ones(len(frames))), reasons


def register_parametric(
    pyramid: Pyramid, frames: Array, model: str, method: str | None, start: Array | None = None
) -> tuple[Motion, Array]:
    """Return the motion and the (K, 2) gain and offset of a burst, of which only `frames` are looked at.

    `model` may be ``"auto"``. `method` is ``"direct"``, ``"landmarks"``, or None for one and then the other.
    """
    burst: Burst = pyramid.burst
    matrices, lighting = np.tile(np.eye(3), (burst.count, 1, 1)), np.tile((1.0, 0.0), (burst.count, 1))
    others, richest = frames[frames != pyramid.reference], "homography" if model == "auto" else model
    if not len(others):
        return Motion(matrices, model="translation" if model == "auto" else model), lighting
    parts = [
        _by_landmarks(pyramid, batch, richest)
        if method == "landmarks"
        else _direct(pyramid, batch, richest, method is None, start)
        for batch in pyramid.batches(others)
    ]
    fit = Fit(*map(np.concatenate, zip(*(part[0] for part in parts), strict=True)))
    failures = {frame: reason for _, reasons in parts for frame, reason in reasons.items()}
    good = ~np.isin(others, list(failures))
    matrices[others[good]], lighting[others[good]] = fit.matrices[good], fit.lighting[good]
    if model == "auto":
        equations = Equations(fit.products[good], fit.gathered_at[good], burst.shape)
        # Blurring and aliasing make neighbouring residuals alike, so a parameter must earn more than usual.
        model = equations.simplest_model(12) if good.any() else "translation"
        simple = nearest_in_frame(matrices, model, burst.shape) if method == "landmarks" else None
        matrices[others[good]] = equations.solve(model)[0] if simple is None else simple[others[good]]
    return Motion(matrices, model=model, failures=failures), lighting
