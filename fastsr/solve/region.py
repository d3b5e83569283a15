"""The part of the output that is being solved, and the windows of the frames that see it."""

import copy
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import Box, Grid, affine, transform
from fastsr.model.burst import Burst, Views
from fastsr.model.camera import Camera
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.psf import PSF

STEP = 3
"""Frame pixels between those that stand for all where a sample will do. It is odd, which keeps a mosaic."""

# Frame pixels around a window, for the motion to be refined in. Patches are only a sample, and can spare their rim.
_SPARE, _SPARE_OF_PATCHES = 3, 1
_FLOW_GROWTH = 1.5  # times its present reach, that a flow may have once it is refined
_MARGIN = 0.8  # of a PSF's reach: 2.4 sigmas of a Gaussian, beyond which lies under a hundredth of it on each side
_TEMPORARIES = 8  # arrays of a batch's size that measuring on patches makes
_BATCHES, _LARGEST_BATCH = 4, 3e7  # views that are read in each pass: batches that fit in the memory, and bytes of one


class Batch(NamedTuple):
    """Views that are read and folded together."""

    frames: Array
    patches: Array
    origins: Array
    views: Views
    step: int = 1
    """Frame pixels between two pixels of a view."""

    def select(self, chosen: Array) -> "Batch":
        """Return some of the views."""
        views = self.views.select(chosen)
        return Batch(self.frames[chosen], self.patches[chosen], self.origins[chosen], views, self.step)

    def cropped(self, box: Box) -> "Batch":
        """Return a box of each view."""
        (values, weights), part = self.views, (..., *box.slices())
        views = Views(values[part], None if weights is None else weights[part])
        return self._replace(views=views, origins=self.origins + np.multiply(box.corner, self.step))

    def every(self, step: int) -> "Batch":
        """Return every `step`-th pixel of the views, without a copy."""
        values, weights = self.views
        views = Views(values[..., ::step, ::step], None if weights is None else weights[..., ::step, ::step])
        return self._replace(views=views, step=self.step * step)


class Patches(NamedTuple):
    """Boxes of the output that have one shape."""

    corners: Array
    """(patch, 2): the first output pixel of each."""
    shape: Shape

    @classmethod
    def of(cls, box: Box) -> "Patches":
        """Return one box."""
        return cls(np.array([box.corner]), box.shape)


def margin_for(psfs: tuple[PSF, ...], grid: Grid) -> int:
    """Return the pixels outside a box that its samples depend on."""
    return int(_MARGIN * max(psf.reach(grid.scale) for psf in set(psfs)) * grid.scale.max()) + 1


class Region:
    """Boxes of the output, each with a margin, side by side in one image.

    One box is the whole output, or a tile of it. Several are a sample from which settings are estimated.
    Only samples that fall within a box count; the margin is there for the blur to reach into.

    Parameters
    ----------
    camera : Camera
        Its PSFs set the margin, and its shading and sharpening are taken off the views.
    memory : float
        The bytes that views may take. If they need more, they are read again in each pass.
    """

    def __init__(self, burst: Burst, grid: Grid, patches: Patches, camera: Camera, memory: float) -> None:
        self.burst, self.grid, self.memory, self._camera = burst, grid, memory, camera
        self._whole: Batch | None = None
        self.patches = self.corners, self.box = corners, box = patches
        self.margin = margin = margin_for(camera.psfs, grid)
        pitch = box[1] + 2 * margin
        self.shape = box[0] + 2 * margin, pitch * len(corners)
        self.starts = np.stack([np.full(len(corners), margin), margin + pitch * np.arange(len(corners))], axis=1)
        self.placements = affine(shift=self.starts - corners) @ grid.placement
        self.bounds = np.repeat(self.starts - 0.5, 2, axis=1) + np.array([0, box[0], 0, box[1]])

    def crop(self, image: Array, patch: int = 0) -> Array:
        """Return one box of a (..., row, col) image of the region."""
        top, left = self.starts[patch]
        return image[..., top : top + self.box[0], left : left + self.box[1]]

    def cropped(self, box: Box) -> "Region":
        """Return a stand-in whose `sampler` places views on just a box of the image."""
        part, (top, left) = copy.copy(self), box.corner
        part.shape, part.placements = box.shape, affine(shift=(-top, -left)) @ self.placements
        part.bounds = np.clip(self.bounds - (top, top, left, left), 0, np.repeat(box.shape, 2) - 1)
        return part

    def boxes(self, image: Array) -> Array:
        """Return all boxes of a (..., row, col) image of the region, along a new first axis."""
        return np.stack([self.crop(image, patch) for patch in range(len(self.corners))])

    def delivered(self, image: Array) -> Array:
        """Return the first box of a (plane, row, col) image of the region, on the grid of the output."""
        box, factor = self.crop(image), self.grid.oversampling
        if factor == 1:
            return box
        parts = (box[:, top::factor, left::factor] for top, left in np.ndindex(factor, factor))
        return reduce(np.add, parts) / factor**2

    def extended(self, image: Array) -> Array:
        """Fill the margins of a (plane, row, col) image of the region with the edges of the boxes, in place."""
        slots, margin = image.reshape(*image.shape[:2], len(self.corners), -1), self.margin
        slots[..., :margin], slots[..., -margin:] = slots[..., margin, None], slots[..., -margin - 1, None]
        image[:, :margin], image[:, -margin:] = image[:, margin, None], image[:, -margin - 1, None]
        return image

    def sampler(self, batch: Batch, motion: Motion) -> Sampler:
        """Return where the views of a batch fall on the region's image."""
        rows, columns = batch.views.values.shape[2:]
        return Sampler(
            motion,
            (rows, columns),
            self.shape,
            self.placements[batch.patches],
            frames=batch.frames,
            origins=batch.origins,
            step=batch.step,
            bounds=self.bounds[batch.patches],
            mosaic=self.burst.mosaic,
        )

    def passes(self, frames: Array, motion: Motion) -> Iterator[tuple[Batch, Sampler]]:
        """Yield the views of some frames, with where they fall."""
        for batch in self.batches(frames):
            yield batch, self.sampler(batch, motion)

    def _windows(self, frames: Array, motion: Motion) -> tuple[Array, Shape]:
        """Return the (frame * patch, 2) origins and the one shape of windows that hold all that sees each box."""
        outline = self.corners[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]] * np.array(self.box)
        outline = outline / self.grid.scale - 0.5 + self.grid.box.corner
        points = transform(np.linalg.inv(motion.matrices[frames])[:, None], outline)
        # Only the flow near a box can bring samples into it, so a fast thing widens no window elsewhere.
        furthest = _FLOW_GROWTH * motion.flow_reach(frames)[..., None]
        near = np.stack([points.min(axis=2) - furthest, points.max(axis=2) + furthest], axis=2)
        # Origins keep the phase of a mosaic, and give all tiles the same pixels at every `STEP`.
        rim, period = (_SPARE, 2 * STEP) if len(self.corners) == 1 else (_SPARE_OF_PATCHES, self.burst.pitch)
        spare = rim + _FLOW_GROWTH * motion.flow_reach(frames, near)[..., None]
        limit = np.array(self.burst.shape)
        first = np.clip(points.min(axis=2) - spare, 0, limit).astype(int).reshape(-1, 2)
        last = np.clip(points.max(axis=2) + spare + 1, 0, limit).astype(int).reshape(-1, 2)
        first -= first % period
        shape = np.clip((last - first).max(axis=0), 2, limit)
        shape += (limit - shape) % period
        return np.minimum(first, limit - shape), (int(shape[0]), int(shape[1]))

    def _read(self, frames: Array) -> Batch:
        origins, shape = self._layout
        patches, places = len(self.corners), np.searchsorted(self._camera.frames, frames)
        origins, owners = origins.reshape(-1, patches, 2)[places].reshape(-1, 2), np.repeat(frames, patches)
        views = self.burst.views(owners, origins, shape, self._camera.lighting)
        if sharpening := self._camera.sharpening:
            views = Views(sharpening.undone(*views, self._camera.ceiling), views.weights)
        return Batch(owners, np.tile(np.arange(patches), len(frames)), origins, views)

    @cached_property
    def _layout(self) -> tuple[Array, Shape]:
        return self._windows(self._camera.frames, self._camera.motion)

    def batches(self, frames: Array, step: int = 1) -> Iterator[Batch]:
        """Yield every `step`-th pixel of the views of some of the camera's frames, a batch at a time."""
        rows, columns = self._layout[1]
        # Besides the values there are their masks and their weights.
        size = len(self.corners) * rows * columns * (self.burst.channels + 2) * self.burst.dtype.itemsize
        if size * len(self._camera.frames) > self.memory:
            count = min(int(np.ceil(size * len(frames) / min(self.memory / _BATCHES, _LARGEST_BATCH))), len(frames))
            for part in np.array_split(frames, count) if count else ():
                yield self._read(part).every(step)
        elif len(frames):
            # Before Python 3.12 a cached property has one lock for all regions, and tiles would read in turn.
            self._whole = self._whole or self._read(self._camera.frames)
            whole, everything = self._whole.every(step), len(frames) == len(self._camera.frames)
            # Measuring on patches makes many arrays of a batch's size, and solving a tile hardly any.
            count = int(np.ceil(size * len(frames) * _TEMPORARIES / self.memory)) if len(self.corners) > 1 else 1
            if everything and count == 1:
                yield whole
                return
            for part in np.array_split(frames, min(count, len(frames))):
                yield whole.select((whole.frames[:, None] == part).any(axis=1))
