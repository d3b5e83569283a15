"""Block motion by three-step search, as in He and Kondi's experiment."""

import itertools
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.model.burst import Views
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler


@dataclass(frozen=True)
class Blocks:
    """Give each macroblock of each frame the shift, in whole output pixels, with the least squared error.

    The error is taken against the present estimate of the image, before each round of the solver. The search is
    centred on the frame's overall shift. Shifts are interpolated between the centres of the blocks.

    Parameters
    ----------
    size : int
        The side of a block, in frame pixels.
    window : int
        The search starts with steps of half this many output pixels, rounded up, and halves them down to one.
    """

    size: int = 16
    window: int = 7

    def __post_init__(self) -> None:
        if not all(
            isinstance(value, Integral) and least <= value <= 1024
            for value, least in ((self.size, 2), (self.window, 1))
        ):
            raise ValueError("the size and the window of Blocks must be whole numbers from 2 and from 1, up to 1024")

    def search(self, image: Array, sampler: Sampler, views: Views, lighting: Array) -> None:
        """Set the flow that `sampler` was made from, in place, wherever it has views; `image` is already blurred."""
        geometry, shape = sampler.geometry, np.array(sampler.shape[1:])
        block = np.minimum(self.size + self.size % 2, shape - shape % 2)
        for view, frame in enumerate(geometry.frames):
            step, origin, scale = geometry.lattice[view]
            first, last = np.floor(origin).astype(int), np.ceil(origin + step * (shape - 1)).astype(int)
            nodes = np.mgrid[first[0] : last[0] + 1, first[1] : last[1] + 1].reshape(2, -1).T
            corners = np.clip((nodes - origin) / step - block / 2, 0, shape - block).astype(int) // 2 * 2
            places = np.s_[..., corners[:, 0], corners[:, 1], :, :]
            values = sliding_window_view(views.values[view], tuple(block), axis=(1, 2))[places].swapaxes(0, 1)
            weights = (
                1 if views.weights is None else sliding_window_view(views.weights[view], tuple(block))[places][:, None]
            )
            gain, offset = lighting[view].astype(image.dtype)
            matrices = geometry.matrices[view] @ affine(shift=corners)

            best, reach = np.zeros((len(nodes), 2)), self.window
            while reach:
                stride = (reach + 1) // 2
                moves = stride * np.array(list(itertools.product((0, -1, 1), repeat=2)))
                errors = []
                for move in moves:
                    trial = Motion(affine(shift=best + move) @ matrices)
                    blocks = Sampler(
                        trial,
                        (block[0], block[1]),
                        sampler.image_shape,
                        np.eye(3),
                        bounds=geometry.bounds[view],
                        mosaic=geometry.mosaic,
                    )
                    squares = np.square(values - blocks.sample(image, np.nan) * gain - offset)
                    counted = np.isfinite(squares) * weights
                    # Blocks at the edge overlap the image by different amounts, so it is the mean that is compared.
                    totals = counted.sum(axis=(1, 2, 3))
                    enough = totals > squares[0].size / 8
                    errors.append(
                        np.where(enough, np.nansum(squares * counted, axis=(1, 2, 3)) / (totals + 1e-9), np.inf)
                    )
                best, reach = best + moves[np.argmin(errors, axis=0)], reach - stride
            geometry.flow[frame, :, nodes[:, 0], nodes[:, 1]] = best / scale
