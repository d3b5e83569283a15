"""Parametric registration against the reference frame, coarse to fine."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.core.grid import corners, transform
from fastsr.kernels.alignment import TERMS
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.motion.models import nearest_in_frame, plausible
from fastsr.registration import starts
from fastsr.registration.corrections import PROOF
from fastsr.registration.correlation import agreement, best_shifts
from fastsr.registration.descent import descend, up_to
from fastsr.registration.gauss_newton import Equations
from fastsr.registration.matches import SURE, judging, unmatched
from fastsr.registration.photometry import fit_lighting
from fastsr.registration.pyramid import Level, Pyramid, coarse

# The starts in their order, each with the agreement from which it is not tried.
_FOR_PICTURES = {"coarse": SURE, "still": SURE, "turned": SURE, "points": 0.6, "landmarks": 0.6}
_FOR_SOURCES = {"fine": 0.8, "points": 0.8, "coarse": 0.6, "turned": 0.5, "landmarks": 0.4}
_MOSTLY = 0.6  # the share of its sources that a usual frame must show for a doubtful ground to count as noise
_CLEARLY_BETTER = 0.02  # of agreement
_ALIASING = 0.06  # frame pixels by which photographs seem to be warped when every other row is masked
_VOTERS = 100  # frames at most
_VOTING = 0.15  # how much less than usual a frame may agree and have a say in the model; clouds would ask for bends
_SHIFTING_SIDE, _TURNING_SIDE = 56, 72  # pixels of the largest square level on which shifts, and turns, are tried
_STRAYED = 2  # thumbnail pixels between two models, from which one step does not lead from one to the other


class Fit(NamedTuple):
    """The registration of some frames."""

    matrices: Array
    lighting: Array
    products: Array
    """The normal equations at the finest level."""
    gathered_at: Array
    scores: Array


class Registered(NamedTuple):
    """The registration of a burst."""

    motion: Motion
    lighting: Array
    """The (K, 2) gains and offsets."""
    scores: Array
    """Each frame's `agreement` with the reference; 0 if it was not registered, and 1 if it was not judged."""


def _direct(
    pyramid: Pyramid, frames: Array, model: str, fall_back: bool, start: Array | None
) -> tuple[Fit, dict[int, str]]:
    """Register frames as pictures, or by their sources if they have little else in common."""
    levels = pyramid.levels(frames)
    if sources := pyramid.sources:
        return _best_fit(pyramid, [levels[0].flattened(sources), *levels[1:]], frames, model, fall_back, start)
    fit, failures = _best_fit(pyramid, levels, frames, model, fall_back, start)
    if np.median(fit.scores) < SURE and (sources := pyramid.possible_sources):
        flat = [levels[0].flattened(sources), *levels[1:]]
        other, other_failures = _best_fit(pyramid, flat, frames, model, False, start)
        if np.median(other.scores) > _MOSTLY and len(other_failures) <= len(failures):
            return other, other_failures
    return fit, failures


def _best_fit(
    pyramid: Pyramid, levels: list[Level], frames: Array, model: str, fall_back: bool, start: Array | None
) -> tuple[Fit, dict[int, str]]:
    """Register from one start after another while the frames agree poorly, and keep the best of each."""
    shape, count, sources = pyramid.burst.shape, len(frames), levels[0].marks is not None
    attempts = _FOR_SOURCES if sources else _FOR_PICTURES
    still, reasons = np.tile(np.eye(3), (count, 1, 1)), dict[int, str]()
    products = np.zeros((count, TERMS, TERMS))
    best = Fit(still.copy(), np.ones((count, 2)), products, still.copy(), np.full(count, -np.inf))
    for attempt, enough in (({} if start is None else {"given": 1.0}) | attempts).items():
        poor = np.flatnonzero(best.scores < enough)
        if not len(poor) or (attempt == "landmarks" and not fall_back):
            continue
        retried = levels if len(poor) == count else [level.select(poor) for level in levels]
        if attempt == "landmarks":
            matrices, reasons = starts.by_landmarks(pyramid, frames[poor], up_to(model, "affine"))
        elif attempt == "points":
            matrices = starts.by_points(pyramid, retried[0])
            if not (matched := np.isfinite(matrices[:, 0, 0])).any():
                continue
            poor, matrices, retried = poor[matched], matrices[matched], [retried[0].select(matched)]
        elif attempt == "turned":
            matrices = starts.by_turning(coarse(retried, _TURNING_SIDE), shape, turning=model != "translation")
        elif attempt in ("coarse", "fine"):
            matrices = best_shifts(coarse(retried, _SHIFTING_SIDE) if attempt == "coarse" else retried[0], np.eye(3))
        else:
            matrices = start[frames] if start is not None and attempt == "given" else still[poor]
        fine = attempt in ("fine", "points") or (sources and attempt == "given")
        fit = descend(retried[:1] if fine else retried, matrices, model, shape)
        scores = agreement(judging(levels).select(poor), fit[0])
        better = ~(scores <= best.scores[poor] + _CLEARLY_BETTER)
        for field, new in zip(best, (*fit, scores), strict=True):
            field[poor[better]] = new[better]
    if len(failed := unmatched(levels, best.matrices, best.scores, shape)) and not sources:
        # What little a cloudy or noisy frame has in common with the reference may still hold a shift.
        finest = levels[0].select(failed)
        fit = descend([finest], best_shifts(finest, np.eye(3)), "translation", shape)
        for field, new in zip(best, fit, strict=False):
            field[failed] = new
        failed = failed[unmatched([finest], fit[0], np.zeros(len(failed)), shape)]
    hints = {frame: f", and by landmarks: {reason}" for frame, reason in reasons.items()}
    return best, {frame: f"it does not match the reference{hints.get(frame, '')}" for frame in frames[failed].tolist()}


def _by_landmarks(pyramid: Pyramid, frames: Array, model: str) -> tuple[Fit, dict[int, str]]:
    """Take the motion from landmarks alone, and the lighting from the pixels."""
    matrices, reasons = starts.by_landmarks(pyramid, frames, model)
    lighting, products = fit_lighting(pyramid.levels(frames)[0], Motion(matrices), pyramid.burst.shape)
    return Fit(matrices, lighting, products, matrices, np.ones(len(frames))), reasons


def register_parametric(
    pyramid: Pyramid, frames: Array, model: str, method: str | None, start: Array | None = None
) -> Registered:
    """Register a burst, of which only `frames` are looked at.

    `model` may be ``"auto"``. `method` is ``"direct"``, ``"landmarks"``, or None for one and then the other.
    """
    burst: Burst = pyramid.burst
    matrices, lighting = np.tile(np.eye(3), (burst.count, 1, 1)), np.tile((1.0, 0.0), (burst.count, 1))
    others, richest = frames[frames != pyramid.reference], "homography" if model == "auto" else model
    scores = np.ones(burst.count)
    if not len(others):
        return Registered(Motion(matrices, model="translation" if model == "auto" else model), lighting, scores)
    if start is None and burst.pointing and pyramid.reference is not None:
        start = burst.pointing.motion(pyramid.reference, others).matrices
        start[~plausible(start, burst.shape)] = np.eye(3)  # no model here holds a mirror
    parts = [
        _by_landmarks(pyramid, batch, richest)
        if method == "landmarks"
        else _direct(pyramid, batch, richest, method is None, start)
        for batch in pyramid.batches(others)
    ]
    fit = Fit(*map(np.concatenate, zip(*(part[0] for part in parts), strict=True)))
    failures = {frame: reason for _, reasons in parts for frame, reason in reasons.items()}
    del parts  # with many frames their equations are most of the memory
    good = ~np.isin(others, list(failures))
    matrices[others[good]], lighting[others[good]] = fit.matrices[good], fit.lighting[good]
    scores[others] = np.where(good, np.nan_to_num(fit.scores, nan=1), 0)
    if model == "auto":
        fit = Fit(*(part[good] for part in fit))
        model = _simplest_model(fit, scores[others[good]], burst) if good.any() else "translation"
        if method == "landmarks":
            matrices = nearest_in_frame(matrices, model, burst.shape)
        elif good.any():
            matrices[others[good]] = _simplified(pyramid, others[good], fit, model)
    return Registered(Motion(matrices, model=model, failures=failures), lighting, scores)


def _simplest_model(fit: Fit, scores: Array, burst: Burst) -> str:
    voting = spread(np.flatnonzero(scores >= np.median(scores) - _VOTING), _VOTERS)
    # Blurring and aliasing make neighbouring residuals alike, so a parameter must earn more than usual.
    equations = Equations(fit.products[voting], fit.gathered_at[voting], burst.shape)
    return equations.simplest_model(PROOF, _ALIASING * burst.thinned)


def _simplified(pyramid: Pyramid, frames: Array, fit: Fit, model: str) -> Array:
    """Return the matrices of a simpler model: by one step or, where the richer one had strayed, by a new descent."""
    shape, points = pyramid.burst.shape, corners(pyramid.burst.shape)
    matrices = Equations(fit.products, fit.gathered_at, shape).solve(model)[0]
    distances = np.abs(transform(matrices, points) - transform(fit.matrices, points)).max(axis=(1, 2))
    strayed = distances > _STRAYED * pyramid.factor
    for batch in pyramid.batches(np.flatnonzero(strayed & (pyramid.sources is None))):
        matrices[batch] = descend(pyramid.levels(frames[batch])[:2], matrices[batch], model, shape)[0]
    return matrices
