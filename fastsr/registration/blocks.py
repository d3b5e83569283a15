"""Block motion by three-step search, as in He and Kondi's experiment."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.model.burst import Views
from fastsr.model.motion import Motion
from fastsr.model.motion.models import Blocks
from fastsr.model.sampler import Sampler

_LEAST_OVERLAP = 1 / 8  # of a block
_SAMPLES = 1 << 17  # of the blocks that are searched together, which then stay in the cache


class _Blocks(NamedTuple):
    """The blocks around some nodes. The first axis of each array counts them."""

    views: Array
    nodes: Array
    corners: Array
    """The first pixel of each, in its view."""


def search_blocks(blocks: Blocks, image: Array, sampler: Sampler, views: Views, lighting: Array, out: Array) -> None:
    """Write the flow's nodes to `out`, wherever `sampler` has views. `image` is already blurred."""
    geometry, shape = sampler.geometry, np.array(sampler.shape[1:])
    rows, columns = block = np.minimum(blocks.size + blocks.size % 2, shape - shape % 2)
    everywhere = _blocks_of(sampler, block)
    together = max(_SAMPLES // (block.prod() * views.values.shape[1]), 1)
    for first in range(0, len(everywhere.views), together):
        owners, nodes, corners = (each[first : first + together] for each in everywhere)
        top, left = corners.T
        values = sliding_window_view(views.values, (rows, columns), axis=(2, 3))[owners, :, top, left]
        weights = views.weights
        if weights is not None:
            weights = sliding_window_view(weights, (rows, columns), axis=(1, 2))[owners, top, left]
        gains, offsets = lighting[owners].astype(image.dtype).T[..., None, None, None]
        matrices = geometry.matrices[owners] @ affine(shift=corners)
        on_the_image = partial(Sampler, bounds=geometry.bounds[owners], mosaic=geometry.mosaic)

        best, reach = np.zeros((len(nodes), 2)), blocks.window
        while reach:
            distance = (reach + 1) // 2
            moves, errors = distance * np.array(list(itertools.product((0, -1, 1), repeat=2))), []
            for move in moves:
                moved = Motion(affine(shift=best + move) @ matrices)
                trial = on_the_image(moved, (rows, columns), sampler.image_shape, np.eye(3))
                errors.append(_mean_squares(values - trial.sample(image, np.nan) * gains - offsets, weights))
            best, reach = best + moves[np.argmin(errors, axis=0)], reach - distance
        out[geometry.frames[owners], :, nodes[:, 0], nodes[:, 1]] = best / geometry.lattice[owners, 2]


def _blocks_of(sampler: Sampler, block: Array) -> _Blocks:
    """Return a block of some shape for each node that a view sees. Even corners keep a mosaic."""
    shape, parts = np.array(sampler.shape[1:]), []
    for view, (step, origin, _) in enumerate(sampler.geometry.lattice):
        first, last = np.floor(origin).astype(int), np.ceil(origin + step * (shape - 1)).astype(int)
        nodes = np.mgrid[first[0] : last[0] + 1, first[1] : last[1] + 1].reshape(2, -1).T
        corners = np.clip((nodes - origin) / step - block / 2, 0, shape - block).astype(int) // 2 * 2
        parts.append((np.full(len(nodes), view), nodes, corners))
    return _Blocks(*map(np.concatenate, zip(*parts, strict=True)))


def _mean_squares(residuals: Array, weights: Array | None) -> Array:
    """Return each block's mean squared residual. Sums would favour the moves that take it off the image."""
    counted = np.isfinite(residuals) * (1 if weights is None else weights[:, None])
    totals = counted.sum(axis=(1, 2, 3))
    means = np.nansum(np.square(residuals) * counted, axis=(1, 2, 3)) / (totals + 1e-9)
    return np.where(totals > _LEAST_OVERLAP * residuals[0].size, means, np.inf)
