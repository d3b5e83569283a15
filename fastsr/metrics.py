"""Scores of an image against the truth."""

from __future__ import annotations

import math

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

__all__ = ["psnr", "ssim"]

# SSIM's Gaussian window in pixels, and its K1 and K2 as shares of the data range, from Wang and others.
_SIGMA, _RADIUS = 1.5, 5
_LUMINANCE_FLOOR, _CONTRAST_FLOOR = 0.01, 0.03
_USUAL_RANGES = 1.0, 255.0, 65535.0
_OVERSHOOT = 1.5  # times a range: a little of it, as from resampling, must not move the score by 48 dB


def psnr(image: ArrayLike, truth: ArrayLike, *, data_range: float | None = None, border: int = 0) -> float:
    """Return the peak signal-to-noise ratio in decibels, which is infinite for equal images.

    Parameters
    ----------
    image, truth : array_like, (rows, cols[, C])
        Images of one shape and in the same units. Neither is clipped.
    data_range : float, optional
        The distance from black to white. By default it is the range of the truth's dtype if that is an 8-bit or
        16-bit integer; otherwise the first of 1, 255 and 65535 that roughly spans the truth, or else its span.
        Pass it for any other units, such as 12-bit data.
    border : int
        Pixels to leave out on each side.

    Returns
    -------
    float

    Examples
    --------
    >>> round(psnr(np.full((4, 4), 101.0), np.full((4, 4), 100.0)), 2)
    48.13
    """
    first, second = _prepared(image, truth, data_range, border)
    error = float(np.mean((first - second) ** 2))
    return -10 * math.log10(error) if error else math.inf


def ssim(image: ArrayLike, truth: ArrayLike, *, data_range: float | None = None, border: int = 0) -> float:
    """Return the mean structural similarity, which is 1 for equal images.

    This is the index of Wang, Bovik, Sheikh and Simoncelli, "Image Quality Assessment: From Error Visibility to
    Structural Similarity", with their 11x11 Gaussian window of sigma 1.5, averaged over channels.

    Parameters
    ----------
    image, truth : array_like, (rows, cols[, C])
        Images of one shape and in the same units, at least 11 pixels a side within the border.
    data_range : float, optional
        The distance from black to white, with the same default as in `psnr`.
    border : int
        Pixels to leave out on each side.

    Returns
    -------
    float

    Examples
    --------
    >>> ssim(np.eye(16), np.eye(16))
    1.0
    """
    first, second = _prepared(image, truth, data_range, border)
    if min(first.shape[:2]) < (side := 2 * _RADIUS + 1):
        raise ValueError(f"SSIM needs at least {side} pixels a side within the border, not {first.shape[:2]}")

    def local_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
        smooth = scipy.ndimage.gaussian_filter(values, _SIGMA, radius=_RADIUS, axes=(0, 1))
        return smooth[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]

    mean_first, mean_second = local_mean(first), local_mean(second)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance, variances = local_mean(first * second) - product, local_mean(first**2 + second**2) - squares
    luminance = (2 * product + _LUMINANCE_FLOOR**2) / (squares + _LUMINANCE_FLOOR**2)
    structure = (2 * covariance + _CONTRAST_FLOOR**2) / (variances + _CONTRAST_FLOOR**2)
    return float(np.mean(luminance * structure))


def _prepared(
    image: ArrayLike, truth: ArrayLike, data_range: float | None, border: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return both images without the border, in units of the data range."""
    first, second = np.asarray(image), np.asarray(truth)
    if first.shape != second.shape or first.ndim not in (2, 3):
        raise ValueError(f"image and truth must share a (row, col[, channel]) shape, not {first.shape}, {second.shape}")
    if not isinstance(border, int | np.integer) or not 0 <= 2 * border < min(first.shape[:2]) or not first.size:
        raise ValueError(f"border must be a whole number that leaves some of {first.shape} pixels, not {border!r}")
    inner = np.s_[border : first.shape[0] - border, border : first.shape[1] - border]
    if not all(each.dtype.kind in "biuf" and np.isfinite(each[inner]).all() for each in (first, second)):
        raise ValueError("image and truth must hold finite real numbers")
    if data_range is None:
        data_range = _usual_range(second)
    if not 0 < data_range < math.inf:
        raise ValueError(f"data_range must be positive and finite, not {data_range!r}")
    return first[inner].astype(np.float64) / data_range, second[inner].astype(np.float64) / data_range


def _usual_range(truth: NDArray[np.generic]) -> float:
    if truth.dtype.kind in "iu" and truth.itemsize <= 2:
        return float(256**truth.itemsize - 1)
    values = truth[np.isfinite(truth)].astype(np.float64)
    span = float(values.max(initial=0) - values.min(initial=0))
    return next((usual for usual in _USUAL_RANGES if span <= _OVERSHOOT * usual), span)
