"""Least-squares motion from pairs of points."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

PAIRS_NEEDED = {"translation": 1, "rigid": 2, "similarity": 2, "affine": 3, "homography": 4}
_DEGENERATE = 1e-6  # a singular value this small beside the largest counts as zero


class LandmarkError(ValueError):
    """The landmarks do not determine the motion; the message says why."""


def fit(source: ArrayLike, target: ArrayLike, model: str, weights: ArrayLike | None = None) -> NDArray[np.float64]:
    """Return the motion that best takes the source points to the target points.

    Up to affine motion, the squared distances are minimised exactly. A homography is the singular vector of the
    linear system in normalised coordinates (Hartley, "In Defense of the Eight-Point Algorithm").

    Parameters
    ----------
    source, target : array_like, (N, 2)
        Corresponding points as (x, y).
    model : {"translation", "rigid", "similarity", "affine", "homography"}
        The kind of motion.
    weights : array_like, (N,), optional
        Positive weights of the squared distances.

    Returns
    -------
    ndarray, (3, 3)
        The matrix that acts on ``(x, y, 1)``.

    Raises
    ------
    LandmarkError
        If the points are too few for the model, coincide or are collinear.

    Examples
    --------
    >>> fit([[0, 0], [4, 0]], [[1, 2], [5, 2]], "translation")[:2, 2]
    array([1., 2.])
    """
    check_model(model)
    first, second = np.asarray(source, dtype=np.float64), np.asarray(target, dtype=np.float64)
    if first.shape != second.shape or first.shape[1:] != (2,) or not np.isfinite([first, second]).all():
        raise ValueError(f"source and target must be finite (N, 2) arrays, not {first.shape} and {second.shape}")
    shares = np.ones(len(first)) if weights is None else np.asarray(weights, dtype=np.float64)
    if shares.shape != (len(first),) or not np.all(np.isfinite(shares) & (shares > 0)):
        raise ValueError("weights must be one positive number for each pair of points")
    if len(first) < PAIRS_NEEDED[model]:
        raise LandmarkError(f"too few landmarks: {model} motion needs {PAIRS_NEEDED[model]} pairs, not {len(first)}")

    shares = shares / shares.sum()
    leave, arrive = np.eye(3), np.eye(3)
    leave[:2, 2], arrive[:2, 2] = -shares @ first, shares @ second
    if model == "translation":
        return arrive @ leave
    if not (np.ptp(first, axis=0).any() and np.ptp(second, axis=0).any()):
        raise LandmarkError(f"the landmarks coincide, so they do not determine {model} motion")
    matrix = (
        arrive @ _fit_centred(first + leave[:2, 2], second - arrive[:2, 2], model, np.sqrt(shares)[:, None]) @ leave
    )
    return np.asarray(matrix / (matrix[2, 2] or 1))


def check_model(model: str) -> None:
    """Raise a ValueError unless `model` names a parametric motion."""
    if model not in PAIRS_NEEDED:
        raise ValueError(f"model must be one of {', '.join(PAIRS_NEEDED)}, not {model!r}")


def pairs(points: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Turn points ``x + iy`` into rows (x, y)."""
    return np.column_stack([points.real, points.imag])


def mapped(matrix: NDArray[np.float64], points: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Apply a matrix to points ``x + iy``."""
    x, y, depth = (a * points.real + b * points.imag + c for a, b, c in matrix)
    return np.asarray(x / depth + 1j * (y / depth))


def _fit_centred(
    source: NDArray[np.float64], target: NDArray[np.float64], model: str, roots: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Fit to points whose weighted means are zero; `roots` are the square roots of weights that sum to one."""
    matrix, first, second = np.eye(3), roots * source, roots * target
    if model in ("rigid", "similarity"):
        turn = np.vdot(first @ [1, 1j], second @ [1, 1j]) / np.sum(first**2)
        turn = np.exp(1j * np.angle(turn)) if model == "rigid" else turn
        matrix[:2, :2] = [[turn.real, -turn.imag], [turn.imag, turn.real]]
        return matrix
    spreads = np.linalg.svd(np.stack([first, second]), compute_uv=False)
    if np.any(spreads[:, 1] < _DEGENERATE * spreads[:, 0]):
        raise LandmarkError(f"the landmarks are collinear, so they do not determine {model} motion")
    if model == "affine":
        matrix[:2, :2] = np.linalg.lstsq(first, second)[0].T
        return matrix

    source_size, target_size = np.sqrt(np.mean(spreads**2, axis=1))
    known, (x, y) = np.hstack([first / source_size, roots]), target.T[..., None] / target_size
    # The row of zeros makes the system of four pairs square, so that the thin SVD holds its null vector.
    system = np.block([[known, 0 * known, -x * known], [0 * known, known, -y * known], [np.zeros((1, 9))]])
    _, values, vectors = np.linalg.svd(system, full_matrices=False)
    matrix = vectors[-1].reshape(3, 3)
    if values[-2] < _DEGENERATE * values[0] or abs(np.linalg.det(matrix)) < _DEGENERATE:
        raise LandmarkError("all the landmarks but one are collinear, so they do not determine a homography")
    return np.asarray(np.diag([target_size, target_size, 1]) @ matrix @ np.diag([1 / source_size, 1 / source_size, 1]))
