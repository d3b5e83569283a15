"""Pairing landmarks by their descriptors, and finding the pairs that agree on one motion.

This is Fischler and Bolles's "Random Sample Consensus" with samples of two pairs. As each pair already implies a
rotation and zoom, nearly all false samples are discarded before they are scored.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastsr.registration.landmarks.detection import Landmarks, reflected
from fastsr.registration.landmarks.fitting import PAIRS_NEEDED, LandmarkError, fit, mapped, pairs

_BEST_PAIRS = 150  # samples are drawn from these and compared on these
_SAMPLES = 100  # of two pairs each
_CHANCE = 5  # so many pairs can agree by accident
_MIRRORED = 1.25  # times the support that a frame has as it is, from which it counts as a mirror image
_ROUNDS = 6  # the most in which the agreeing region grows
_SPARE = 6  # times the pairs that a model needs, from which it is not bent by their errors
_FOR_AFFINE = 10  # pairs from which affine motion stands in for a model that they cannot afford
_TURN_TOLERANCE = 0.45  # relative difference between two estimates of rotation and zoom
_TOLERANCE = 2.0  # pixels of a landmark's level


def rough_motion(frame: Landmarks, reference: Landmarks, model: str) -> NDArray[np.float64]:
    """Return the motion that most pairs of like landmarks agree on, to about a pixel."""
    source, target, reach, agree = _consensus(frame, reference)
    # Windows, faces and letters resemble their mirror images, so a mirrored frame can win some support as it is.
    if _consensus(reflected(frame), reference)[-1].sum() > _MIRRORED * agree.sum() + _CHANCE:
        raise LandmarkError("too few consistent matches: the frame is a mirror image of the reference")
    if agree.sum() < 3:
        raise LandmarkError("too few consistent matches: no three agree, so the frame may show another scene")

    # A similarity holds only locally under shear or perspective: refit and let the agreeing region grow.
    for _ in range(_ROUNDS):
        matrix = fit(pairs(source[agree]), pairs(target[agree]), affordable(model, agree.sum()), reach[agree] ** -2)
        grown = abs(mapped(matrix, source) - target) < reach
        if grown.sum() <= agree.sum():
            break
        agree = grown
    return matrix


def affordable(model: str, count: int) -> str:
    """Return `model`, or a simpler one if so few points would let it bend to their errors."""
    if PAIRS_NEEDED[model] <= 2 or count >= _SPARE * PAIRS_NEEDED[model]:
        return model
    return "affine" if count >= _FOR_AFFINE else "similarity"


def _consensus(
    frame: Landmarks, reference: Landmarks
) -> tuple[NDArray[np.complex128], NDArray[np.complex128], NDArray[np.floating], NDArray[np.bool_]]:
    """Return the paired points, how far each may stray, and which agree on the best supported similarity."""
    ours, theirs = _likely_pairs(frame, reference)
    source, target = frame.points[ours], reference.points[theirs]
    turns, reach = reference.axes[theirs] / frame.axes[ours], _TOLERANCE * abs(reference.axes[theirs])

    first, second = np.nonzero(np.triu(_alike(turns[:_BEST_PAIRS, None], turns[:_BEST_PAIRS])))
    before, after = source[first] - source[second], target[first] - target[second]
    sound = (abs(after) > 2 * (reach[first] + reach[second])) & _alike(turns[first] * before, after)
    samples = np.random.default_rng(0).permutation(np.flatnonzero(sound))[:_SAMPLES]
    if not len(samples):
        return source, target, reach, np.zeros(len(source), np.bool_)
    turn = after[samples] / before[samples]
    shift = target[first[samples]] - turn * source[first[samples]]

    def support(chosen: slice, among: slice) -> NDArray[np.float64]:
        errors = abs(turn[chosen, None] * source[among] + shift[chosen, None] - target[among]) / reach[among]
        return np.asarray(np.maximum(1 - errors**2 / 2, 0) * _alike(turn[chosen, None], turns[among]))

    best = support(np.s_[:], np.s_[:_BEST_PAIRS]).sum(axis=1).argmax()
    return source, target, reach, support(np.s_[best : best + 1], np.s_[:])[0] > 0


def _likely_pairs(frame: Landmarks, reference: Landmarks) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the pairs in which each landmark is the other's nearest, the most alike first."""
    likeness = frame.descriptors @ reference.descriptors.T
    nearest, best = likeness.argmax(axis=1), likeness.max(axis=1)
    mutual = np.flatnonzero(best == likeness.max(axis=0)[nearest])
    chosen = mutual[np.argsort(-best[mutual], kind="stable")]
    return chosen, nearest[chosen]


def _alike(first: NDArray[np.complex128], second: NDArray[np.complex128]) -> NDArray[np.bool_]:
    return np.asarray(abs(first - second) < _TURN_TOLERANCE * abs(second))
