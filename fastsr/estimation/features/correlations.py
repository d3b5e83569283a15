"""How alike the residuals are: side by side in a frame, and at the same pixel of the sensor in different frames."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.solve.cells import spread_in_time
from fastsr.solve.estimate import Estimate
from fastsr.solve.residuals import plain_residuals

_FRAMES = 8
_PAIRS = 2000  # of samples, below which their correlation is mostly chance and counts for less
_WILD = 2.5  # times the noise, at which residuals are cut off so that edges and outliers do not rule
_SLACK = 0.1  # frame pixels: a residual that such a displacement could explain says little of the noise
_EDGES = np.array([0.1, 0.5, 0.9, 1.4, 2.0, 2.8])  # radians a frame pixel; the last band has all beyond


def correlation_features(estimate: Estimate) -> dict[str, float]:
    """Return the spectrum of the residuals, which sharpening tilts up and compression down, and their correlation."""
    from scipy.fft import dctn

    origins, patches, channels = _residuals(estimate)
    residuals = channels.mean(axis=1).clip(-_WILD, _WILD)
    down, right = (np.pi * np.arange(size) / size for size in residuals.shape[1:])
    bands = np.searchsorted(_EDGES, np.hypot(down[:, None], right).ravel())
    waves = np.square(dctn(residuals, axes=(1, 2), norm="ortho")).mean(axis=0).ravel() + 1e-12
    sums, counts = (np.bincount(bands, each, len(_EDGES) + 1)[1:] for each in (waves / waves.mean(), None))
    # Errors of the model are alike over several pixels, and so in frames that have hardly moved. A pattern is rough.
    rough = (residuals[:, 1:, 1:] - residuals[:, :-1, :-1]) * (residuals[:, 1:, 1:] * residuals[:, :-1, :-1] != 0)
    products, pairs = np.sum([_shared(origins[patches == each], rough[patches == each]) for each in set(patches)], 0)
    return {
        **{f"residual band {band}": float(np.log(each)) for band, each in enumerate((sums + 1) / (counts + 1))},
        "alike channels": _variance(residuals) / _variance(channels.clip(-_WILD, _WILD)) * channels.shape[1],
        "residual": _variance(residuals) ** 0.5,
        "residual of the sensor": products / max(pairs, _PAIRS) / _variance(rough),
    }


def _variance(residuals: Array) -> float:
    return float(np.square(residuals).sum(dtype=float) / max(np.count_nonzero(residuals), 1) + 1e-12)


def _residuals(estimate: Estimate) -> tuple[Array, Array, Array]:
    """Return the origin, the patch and the residuals, over the noise, of the views of a few frames."""
    camera, parts = estimate.camera, []
    frames = spread_in_time(camera.frames, _FRAMES)
    for scene, group in zip(estimate.scenes(), estimate.groups, strict=True):
        for batch in estimate.region.batches(np.intersect1d(frames, group.frames)):
            residuals = np.nan_to_num(plain_residuals(estimate, scene, batch))
            steepness = np.square(np.gradient(batch.views.grey(), axis=(1, 2))).sum(axis=0)
            variances = camera.sigma**2 + _SLACK**2 * Blur.gaussian(1.0, steepness.dtype)(steepness)
            parts.append((batch.origins, batch.patches, residuals * (camera.sigma / variances[:, None])))
    origins, patches, residuals = map(np.concatenate, zip(*parts, strict=True))
    return origins, patches, residuals


def _shared(origins: Array, residuals: Array) -> tuple[float, float]:
    """Return the sum of the products of different views' residuals at the same pixel, and their number."""
    origins, (rows, columns) = origins - origins.min(axis=0), residuals.shape[1:]
    first, stop = origins.max(axis=0), (origins + np.array([rows, columns])).min(axis=0)
    if (first >= stop).any():
        return 0.0, 0.0
    starts, stops = first - origins, stop - origins
    common = np.stack([each[a[0] : b[0], a[1] : b[1]] for each, a, b in zip(residuals, starts, stops, strict=True)])
    counts = np.count_nonzero(common, axis=0)
    products = np.square(common.sum(axis=0)).sum(dtype=float) - np.square(common).sum(dtype=float)
    return float(products), float(np.sum(counts * (counts - 1)))
