"""Ranking frames by sharpness, for lucky imaging."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst

_LARGEST = 1024  # frame pixels: the side of the central window that is judged
_VARIANCES = 1.0, 3.0, 12.0  # pixels squared, of the blurs between which the fine and the coarse detail lie
_CURVATURE = np.array([1.0, -2.0, 1.0]) / 6**0.5  # along both axes it passes white noise whole, and little of a scene
_DIM = 0.25  # the share of the usual coarse detail below which a frame is not excused for its gain
_ABRUPT = 0.25  # of the greatest range of a row or column: what one beside padding has, and one beside black sky not
_WHOLE = 0.85  # the share of the usual extent of the scene that blur and drift may leave
_STRICTNESS = 8  # the power of its completeness by which a frame's score is lowered
_IMPULSE = 41  # pixels a side of an image that holds the widest blur of a point
_BRIDGED = 0.1  # the share of usable pixels near a gap from which it is filled in
_SKY = 0.1  # the quantile of a frame that stands for its empty ground
_STRIDE = 7  # pixels between those on which the extent of the scene is measured


def sharpness(burst: Burst) -> Array:
    """Return each frame's fine detail over its coarse detail, both without their noise.

    It depends on neither a frame's gain nor its position, but is low for one that is nearly empty or cut off.
    """
    rows, columns = shape = (np.minimum(burst.shape, _LARGEST) // burst.pitch * burst.pitch).tolist()
    origin, table = (np.subtract(burst.shape, shape) // 2)[None], np.zeros((burst.count, 4))
    # How much of white noise's energy each band passes.
    impulse = np.zeros((1, _IMPULSE, _IMPULSE), np.float32)
    impulse[0, _IMPULSE // 2, _IMPULSE // 2] = 1
    passed = np.square(_bands(impulse)[:2]).sum(axis=(1, 2, 3))
    for frame in range(burst.count):
        values, weights = burst.views(np.array([frame]), origin, (rows, columns))
        grey = values.mean(axis=1, dtype=np.float32)
        usable = _unpadded(grey[0])[None] & (True if weights is None else weights > 0)
        table[frame] = _measured(_binned(grey, burst.pitch), _binned(usable, burst.pitch) > 0.999, passed)
    fine, coarse, extent, share = table.T
    usual_coarse, usual_extent, usual_share = np.median(table[:, 1:], axis=0).clip(1e-12)
    complete = np.minimum(extent / (_WHOLE * usual_extent), 1) * np.minimum(share / usual_share, 1)
    return np.asarray(fine.clip(0) / np.maximum(coarse, _DIM * usual_coarse) * complete**_STRICTNESS)


def _binned(image: Array, pitch: int) -> Array:
    parts = [image[:, down::pitch, right::pitch] for down, right in np.ndindex(pitch, pitch)]
    return np.asarray(np.mean(parts, axis=0, dtype=np.float32))


def _bands(image: Array) -> tuple[Array, Array, Array]:
    """Return the fine detail, the coarse detail and the smooth rest."""
    fine, middle, coarse = (Blur.gaussian(variance)(image) for variance in _VARIANCES)
    return fine - middle, middle - coarse, coarse


def _unpadded(image: Array) -> Array:
    """Return where an image is not padding: constant rows or columns along an edge, which cut the scene off."""
    axes = []
    for ranges in (np.ptp(image, axis=1), np.ptp(image, axis=0)):
        inside, varying = np.ones(len(ranges), bool), np.flatnonzero(ranges)
        if len(varying):
            inside[: varying[0]] = ranges[varying[0]] < _ABRUPT * ranges.max()
            inside[varying[-1] + 1 :] = ranges[varying[-1]] < _ABRUPT * ranges.max()
        axes.append(inside)
    return np.outer(*axes)


def _measured(image: Array, usable: Array, passed: Array) -> tuple[float, float, float, float]:
    """Return the energies of fine and coarse detail, the area that the scene fills, and the share that is usable."""
    share, inner = float(usable.mean()), np.ones(image.shape, bool)
    if share < 1:
        # Small gaps are filled in, and the surroundings of large ones left out.
        near, weights = Blur.gaussian(_VARIANCES[0]), usable.astype(np.float32)
        around = near(weights)
        image = np.where(usable, image, near(image * weights) / (around + 1e-6))
        inner = Blur.gaussian(_VARIANCES[-1])((around > _BRIDGED).astype(np.float32)) > 0.999
    if not inner.any():
        return 0, 0, 0, 0
    fine, coarse, smooth = _bands(image)
    bands = fine, coarse, Blur([(_CURVATURE, _CURVATURE)])(image)
    energies = np.array([np.square(band).mean(where=inner, dtype=float) for band in bands])
    detail, light = energies[:2] - passed * energies[2], smooth[inner][::_STRIDE]
    light = np.abs(light - np.quantile(light, _SKY))
    return detail[0], detail[1], float(light.mean() ** 2 / (np.square(light).mean() + 1e-12)), share
