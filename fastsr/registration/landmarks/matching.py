"""From two sets of landmarks to the motion between them, or to the reason why there is none."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastsr.registration.landmarks.consensus import affordable, rough_motion
from fastsr.registration.landmarks.detection import Landmarks
from fastsr.registration.landmarks.fitting import PAIRS_NEEDED, LandmarkError, check_model, fit, mapped, pairs
from fastsr.registration.landmarks.patches import Located, Patches

_FEWEST = 14  # up to about ten patches of unrelated images can agree by chance
_MANY = 50  # so many do not, and may be a minority in a scene that changes
_MAJORITY, _MINORITY = 0.5, 0.25  # the shares of the votes that fewer patches, and that many, must have
_WEAKER = 0.4  # the share of the corners that have no vote
_ROUNDS, _SETTLED = 8, 0.05  # the most rounds of locating and fitting, and the pixels of change at which they end
_THINNEST = 1.0  # pixels; the spread across their line below which landmarks count as collinear


def match(frame: Landmarks, reference: Landmarks, model: str) -> NDArray[np.float64]:
    """Return the motion that takes a frame to the reference.

    Any rotation and a zoom from 0.7 to 1.4 are found, whatever the gain and offset. The same landmarks always give
    the same matrix.

    Parameters
    ----------
    frame, reference : Landmarks
        What `detect` found in the two images.
    model : {"translation", "rigid", "similarity", "affine", "homography"}
        The kind of motion.

    Returns
    -------
    ndarray, (3, 3)
        The matrix that takes ``(x, y, 1)`` of the frame to the reference.

    Raises
    ------
    LandmarkError
        If the landmarks are too few or collinear, or too few of them agree on a motion of this kind.

    Examples
    --------
    >>> from fastsr.registration.landmarks import detect
    >>> from fastsr.scenes import dead_leaves
    >>> scene = dead_leaves((96, 96))
    >>> match(detect(scene[5:, 20:]), detect(scene), "translation")[:2, 2].round(1)
    array([20.,  5.])
    """
    check_model(model)
    for name, landmarks in ("frame", frame), ("reference", reference):
        if len(landmarks) < _FEWEST:
            raise LandmarkError(f"too few landmarks: the {name} has {len(landmarks)} corners and needs {_FEWEST}")
    matrix = rough_motion(frame, reference, model)
    patches = Patches(frame, reference.pyramid, matrix)
    for _ in range(_ROUNDS):
        located = patches.locate(matrix)
        source = located.source[located.found]
        previous, matrix = matrix, _refit(located, affordable(model, len(source)))
        if abs(mapped(matrix, source) - mapped(previous, source)).max() < _SETTLED:
            break
    _check_support(located, model)
    return matrix if affordable(model, len(source)) == model else _refit(located, model)


def _refit(located: Located, model: str) -> NDArray[np.float64]:
    """Fit to the patches that were found, then again with less weight on those that stray, as on moving things."""
    found = located.found
    source, target, weights = located.source[found], located.target[found], located.weights[found]
    if len(source) < PAIRS_NEEDED[model] + 1:
        raise _disagreement(located, model)
    errors = weights * abs(mapped(fit(pairs(source), pairs(target), model, weights), source) - target) ** 2
    return fit(pairs(source), pairs(target), model, weights / (1 + errors / (4 * np.median(errors) + 1e-12)))


def _check_support(located: Located, model: str) -> None:
    """Refuse a motion that leaves much of the overlap unexplained, or that the landmarks cannot pin down."""
    # The weaker corners may be noise, which no motion explains, so they get no vote.
    votes = np.maximum(located.contrasts - np.quantile(located.contrasts, _WEAKER), 1e-12)
    count, share = located.found.sum(), votes[located.found].sum() / votes.sum()
    if count < _FEWEST or share < (_MAJORITY if count < _MANY else _MINORITY):
        raise _disagreement(located, model)
    spread = np.linalg.eigvalsh(np.cov(pairs(located.source[located.found]).T))
    if PAIRS_NEEDED[model] > 2 and spread[0] < _THINNEST**2:
        raise LandmarkError(f"the landmarks are collinear, so they do not determine {model} motion")


def _disagreement(located: Located, model: str) -> LandmarkError:
    return LandmarkError(
        f"too few consistent matches: {located.found.sum()} of {len(located.found)} landmarks agree on one "
        f"{model} motion, so the frame may show another scene, be mirrored or move in another way"
    )
