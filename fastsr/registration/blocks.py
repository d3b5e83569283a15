"""Block motion by three-step search, as in He and Kondi's experiment."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.model.burst import Views
from fastsr.model.motion import Motion
from fastsr.model.motion.models import Blocks
from fastsr.model.sampler import Sampler

_LEAST_OVERLAP = 1 / 8  # of a block


def search_blocks(blocks: Blocks, image: Array, sampler: Sampler, views: Views, lighting: Array, out: Array) -> None:
    """Write the flow's nodes to `out`, wherever `sampler` has views. `image` is already blurred."""
    geometry, shape = sampler.geometry, np.array(sampler.shape[1:])
    block = np.minimum(blocks.size + blocks.size % 2, shape - shape % 2)
    for view, frame in enumerate(geometry.frames):
        step, origin, scale = geometry.lattice[view]
        first, last = np.floor(origin).astype(int), np.ceil(origin + step * (shape - 1)).astype(int)
        nodes = np.mgrid[first[0] : last[0] + 1, first[1] : last[1] + 1].reshape(2, -1).T
        corners = np.clip((nodes - origin) / step - block / 2, 0, shape - block).astype(int) // 2 * 2
        places = np.s_[..., corners[:, 0], corners[:, 1], :, :]
        values = sliding_window_view(views.values[view], tuple(block), axis=(1, 2))[places].swapaxes(0, 1)
        weights = None if views.weights is None else sliding_window_view(views.weights[view], tuple(block))[places]
        matrices = geometry.matrices[view] @ affine(shift=corners)

        best, reach = np.zeros((len(nodes), 2)), blocks.window
        while reach:
            distance = (reach + 1) // 2
            moves = distance * np.array(list(itertools.product((0, -1, 1), repeat=2)))
            errors = []
            for move in moves:
                trial = Sampler(
                    Motion(affine(shift=best + move) @ matrices),
                    (block[0], block[1]),
                    sampler.image_shape,
                    np.eye(3),
                    bounds=geometry.bounds[view],
                    mosaic=geometry.mosaic,
                )
                gain, offset = lighting[view].astype(image.dtype)
                errors.append(_mean_squares(values - trial.sample(image, np.nan) * gain - offset, weights))
            best, reach = best + moves[np.argmin(errors, axis=0)], reach - distance
        out[frame, :, nodes[:, 0], nodes[:, 1]] = best / scale


def _mean_squares(residuals: Array, weights: Array | None) -> Array:
    """Return each block's mean squared residual. Sums would favour the moves that take it off the image."""
    counted = np.isfinite(residuals) * (1 if weights is None else weights[:, None])
    totals = counted.sum(axis=(1, 2, 3))
    means = np.nansum(np.square(residuals) * counted, axis=(1, 2, 3)) / (totals + 1e-9)
    return np.where(totals > _LEAST_OVERLAP * residuals[0].size, means, np.inf)
