"""Coarse grids on a region, on which frames are compared with each other."""

from dataclasses import dataclass

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import Box, affine
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler, enlarged
from fastsr.solve.region import Batch, Region

_NEARLY_WHOLE = 0.05  # output pixels above a whole number, from which the side of a cell is rounded up


@dataclass(frozen=True, eq=False)
class Cells:
    """Points a whole number of output pixels apart, which are the same in every tile."""

    region: Region
    shape: Shape
    zoom: Array
    """Cells to a pixel of the region's image, in (row, col)."""
    shift: Array
    """The cell at its first pixel."""

    @classmethod
    def of(cls, region: Region, pitch: int) -> "Cells":
        """Return cells of at least `pitch` frame pixels."""
        pixels = np.ceil(pitch * region.grid.scale - _NEARLY_WHOLE)
        shift = (region.corners[0] - region.margin) % pixels / pixels
        rows, columns = (np.array(region.shape) / pixels + shift).astype(int).tolist()
        return cls(region, (rows + 2, columns + 2), 1 / pixels, shift)

    @property
    def origin(self) -> Array:
        """The place of the first cell among those of the whole output."""
        return np.asarray(np.rint((self.region.corners[0] - self.region.margin) * self.zoom - self.shift), int)

    @property
    def inner(self) -> Box:
        """The cells from which every pixel within the region's boxes has at least one neighbour."""
        margin = self.region.margin
        first, last = (place * self.zoom + self.shift for place in (margin, np.subtract(self.region.shape, margin + 1)))
        return Box.between(np.rint(first), np.rint(last) + 1)

    def sampler(self, batch: Batch, motion: Motion, tops: Array | int = 0, mosaic: Array | None = None) -> Sampler:
        """Return where the views of a batch fall on the cells, or on copies of them that start at the rows `tops`."""
        region, (_, _, *view_shape) = self.region, batch.views.values.shape
        shifts = self.shift + np.outer(np.broadcast_to(tops, len(batch.frames)), (1, 0))
        return Sampler(
            motion,
            (view_shape[0], view_shape[1]),
            (int(np.max(tops)) + self.shape[0], self.shape[1]),
            affine(self.zoom, shifts) @ region.placements[batch.patches],
            frames=batch.frames,
            origins=batch.origins,
            step=batch.step,
            bounds=region.bounds[batch.patches] * np.repeat(self.zoom, 2) + np.repeat(shifts, 2, axis=1),
            mosaic=mosaic,
        )

    def sums(self, batch: Batch, motion: Motion, values: Array, mosaic: Array | None = None) -> Array:
        """Share (view, channel, row, col) values among the cells around them, as (plane, frame, row, col)."""
        region, (rows, columns) = self.region, self.shape
        frames, numbers = np.unique(batch.frames, return_inverse=True)
        sampler = self.sampler(batch, motion, numbers * rows, mosaic)  # one fold serves all frames
        sums: Array = region.burst.module.zeros((values.shape[1] * sampler.planes, *sampler.image_shape), values.dtype)
        sampler.fold(region.burst.module.ascontiguousarray(values), sums)
        return sums.reshape(len(sums), len(frames), rows, columns)

    def pixels(self, box: Box) -> Box:
        """Return the part of the region's image that a box of cells covers."""
        first, stop = (np.rint((each - self.shift) / self.zoom) for each in (np.array(box.corner), box.stop))
        return Box.between(np.maximum(first, 0), np.minimum(stop, self.region.shape))

    def enlarged(self, planes: Array, box: Box | None = None) -> Array:
        """Interpolate (plane, row, col) values at each pixel of the region's image, or of a box of it."""
        box = box or Box((0, 0), self.region.shape)
        return enlarged(planes, box.shape, self.zoom, self.shift + self.zoom * box.corner)


def spread_in_time(frames: Array, count: int) -> Array:
    """Return up to `count` of some frames, evenly spaced, so that a passing thing is in few of them."""
    count = min(count, len(frames))
    return frames[len(frames) * (2 * np.arange(count) + 1) // (2 * count)]


def quantile(layers: list[Array], share: float) -> Array:
    """Return at each place the quantile of a few arrays, or the next lower of their values. NaN does not count."""
    ordered, highest = list[Array](), int(share * (len(layers) - 1))
    counts = np.zeros_like(layers[0], np.uint8)
    for layer in layers:  # an insertion sort, in which NaN goes last, as far as the highest rank that can be wanted
        counts += layer == layer
        for place, smaller in enumerate(ordered):
            ordered[place] = np.fmin(smaller, layer)
            layer = np.maximum(smaller, layer) if place < highest else layer
        if len(ordered) <= highest:
            ordered.append(layer)
    chosen = ordered[highest].copy() if len(layers) == 1 else ordered[highest]
    for count in range(len(layers) - 1, 0, -1):
        if (rank := int(share * (count - 1))) < int(share * count):
            np.copyto(chosen, ordered[rank], where=counts <= count)
    return chosen
