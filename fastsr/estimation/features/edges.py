"""The shape of edges. A soft scene and a soft lens have the same spectrum, but no edge is sharper than the lens."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.features.seen import Seen
from fastsr.model.blur import Blur

_SIGMAS = 0.0, 0.7, 1.5  # frame pixels of smoothing at which slopes are compared
_QUANTILES = np.array([0.5, 0.9, 0.99, 0.999])
_DISTANCES = np.array([0.35, 0.7, 1.1, 1.6, 2.25])  # frame pixels from an edge at which its profile is taken
_SHARPEST, _STRONG = 0.005, 0.08  # the shares of the pixels that stand for each kind of edge
_DARKEST = 0.1  # normalised: the least that a level is taken to lie above black
_MOST = 1500  # pixels of each kind that are looked at
_SAMPLES = 30_000  # pixels from which quantiles are taken
_STEEPEST = 1.5  # the most that the slope beside an edge counts for, over that on it


def slopes_of(seen: Seen) -> list[Array]:
    """Return the (2, box, row, col) change over a frame pixel, under each smoothing."""
    boxes, area = seen.blurred, float(seen.scale.prod())
    smoothed = (Blur.gaussian(sigma**2 * area, boxes.dtype)(boxes) if sigma else boxes for sigma in _SIGMAS)
    return [_slopes(each, seen.scale) for each in smoothed]


def bleeding(seen: Seen, slopes: list[Array], black: float) -> Array:
    """Return the squared slope over the level, to which the excess of `fastsr.model.gamma` is proportional."""
    return np.asarray(np.einsum("a...,a...->...", slopes[0], slopes[0]) / np.maximum(seen.blurred - black, _DARKEST))


def edge_features(slopes: list[Array], scale: Array, noise: float) -> dict[str, float]:
    """Describe the edges of the blurred scene."""
    fine, middle, coarse = slopes
    sizes = [np.sqrt(np.einsum("a...,a...->...", each, each)) + 1e-6 for each in (fine, middle, coarse)]
    samples = (_sorted_sample(each) for each in sizes)
    sharp, usual, soft = (np.log(each[(_QUANTILES * len(each)).astype(int)]) for each in samples)
    sharpest = _profile(fine, middle, sizes[0] ** 2 / (sizes[2] + noise), _SHARPEST, scale)
    strong = _profile(fine, middle, sizes[0], _STRONG, scale)
    return {
        **_numbered("fine slope", sharp - usual),
        **_numbered("coarse slope", usual - soft),
        **_numbered("sparsity", np.diff(usual)),
        **_numbered("sharpest edges", sharpest),
        **_numbered("strong edges", strong),
        "slope over noise": usual[2] - np.log(noise),
    }


def _sorted_sample(values: Array) -> Array:
    return np.sort(values.ravel()[:: values.size // _SAMPLES | 1])


def _numbered(name: str, values: Array) -> dict[str, float]:
    return {f"{name} {number}": value for number, value in enumerate(values.tolist())}


def _slopes(boxes: Array, scale: Array) -> Array:
    slopes, difference, same = np.empty((2, *boxes.shape), boxes.dtype), np.array([-0.5, 0, 0.5]), np.ones(1)
    Blur([(difference * scale[0], same)], boxes.dtype)(boxes, out=slopes[0])
    Blur([(same, difference * scale[1])], boxes.dtype)(boxes, out=slopes[1])
    return slopes


def _profile(slopes: Array, directions: Array, scores: Array, share: float, scale: Array) -> Array:
    """Return the slope beside the best-scoring edges as a share of that on them: on the steeper side, then the other.

    A blur widens both sides, and a halo turns both over, while a thin line turns over only one.
    """
    from scipy.ndimage import map_coordinates

    ordered = _sorted_sample(scores)
    chosen = np.flatnonzero(scores >= ordered[int((1 - share) * len(ordered))])
    chosen = chosen[:: len(chosen) // _MOST + 1]
    boxes, rows, columns = np.unravel_index(chosen, scores.shape)
    normals = directions[:, boxes, rows, columns]
    normals = normals / (np.hypot(*normals) + 1e-12)
    steps = np.r_[0, _DISTANCES, -_DISTANCES][:, None] * normals[:, None] * scale[:, None, None]
    height, width = scores.shape[1:]
    places = (rows + steps[0]).clip(0, height - 1) + boxes * height, columns + steps[1]
    parts = (map_coordinates(each.reshape(-1, width), places, order=1, mode="nearest") for each in slopes)
    along = np.einsum("adn,an->dn", np.array(list(parts)), normals)
    sides = np.reshape(along[1:] / (np.abs(along[0]) + 1e-12), (2, len(_DISTANCES), -1))
    crests = sides[:, 0].max(axis=0) < 1
    sides = sides[..., crests] if crests.any() else sides
    return np.median(np.concatenate([sides.max(axis=0), sides.min(axis=0)]), axis=1).clip(-_STEEPEST, _STEEPEST)
