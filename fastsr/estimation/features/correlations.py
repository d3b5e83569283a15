"""How alike the residuals are: side by side in a frame, and at the same pixel of the sensor in different frames."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.solve.cells import spread_in_time
from fastsr.solve.estimate import Estimate

_FRAMES = 6
_WILD = 2.5  # times the noise, at which residuals are cut off so that edges and outliers do not rule
_LAGS = {"next": [(0, 1), (1, 0)], "diagonal": [(1, 1)], "second": [(0, 2), (2, 0)], "fourth": [(0, 4), (4, 0)]}


def correlation_features(estimate: Estimate) -> dict[str, float]:
    """Return correlations. Sharpening makes those of neighbours negative, and compression positive."""
    origins, patches, residuals = _residuals(estimate)
    energy, (rows, columns) = np.square(residuals).sum(dtype=float) + 1e-30, residuals.shape[1:]

    def lagged(down: int, right: int) -> float:
        behind = residuals[:, : max(rows - down, 0), : max(columns - right, 0)]
        return float((residuals[:, down:, right:] * behind).sum(dtype=float) / energy)

    found = {f"{name} residual": float(np.mean([lagged(*lag) for lag in lags])) for name, lags in _LAGS.items()}
    count = max(np.count_nonzero(residuals), 1)
    products, pairs = np.sum(
        [_shared(origins[patches == each], residuals[patches == each]) for each in set(patches)], 0
    )
    return found | {
        "residual": float(np.sqrt(energy / count)),
        "residual of the sensor": products / max(pairs, 1) / (energy / count),
    }


def _residuals(estimate: Estimate) -> tuple[Array, Array, Array]:
    """Return the origin, the patch and the grey residuals, over the noise, of the views of a few frames."""
    camera, image, parts = estimate.camera, estimate.image(), []
    frames = spread_in_time(camera.frames, _FRAMES)
    for blur, group in zip(estimate.blurs, estimate.groups, strict=True):
        scene = blur(image)
        for batch in estimate.region.batches(np.intersect1d(frames, group.frames)):
            residuals = estimate.residuals(scene, batch).mean(axis=1) / camera.sigma
            parts.append((batch.origins, batch.patches, np.nan_to_num(residuals).clip(-_WILD, _WILD)))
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
