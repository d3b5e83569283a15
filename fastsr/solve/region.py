"""The part of the output that is being solved, and the windows of the frames that see it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import Box, Grid, affine, transform
from fastsr.model.burst import Burst, Views
from fastsr.model.camera import Camera
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.psf import PSF

_SPARE = 3  # frame pixels around a window, for the motion to be refined in


class Batch(NamedTuple):
    """Views that are read and folded together."""

    frames: Array
    patches: Array
    origins: Array
    views: Views

    def select(self, chosen: Array) -> "Batch":
        """Return some of the views."""
        return Batch(self.frames[chosen], self.patches[chosen], self.origins[chosen], self.views.select(chosen))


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
    return int(0.8 * max(psf.reach(grid.scale) for psf in set(psfs)) * grid.scale.max()) + 1


class Region:
    """Boxes of the output, each with a margin, side by side in one image.

    One box is the whole output, or a tile of it. Several are a sample from which settings are estimated.
    Only samples that fall within a box count; the margin is there for the blur to reach into.

    Parameters
    ----------
    camera : Camera
        Its PSFs set the margin, and its shading is taken off the views.
    memory : float
        The bytes that views may take. If they need more, they are read again in each pass.
    """

    def __init__(self, burst: Burst, grid: Grid, patches: Patches, camera: Camera, memory: float) -> None:
        self.burst, self.grid, self.memory, self._lighting = burst, grid, memory, camera.lighting
        self.corners, self.box = corners, box = patches
        self.margin = margin = margin_for(camera.psfs, grid)
        pitch = box[1] + 2 * margin
        self.shape = box[0] + 2 * margin, pitch * len(corners)
        self.starts = np.stack([np.full(len(corners), margin), margin + pitch * np.arange(len(corners))], axis=1)
        self.placements = affine(shift=self.starts - corners) @ grid.placement
        self.bounds = np.repeat(self.starts - 0.5, 2, axis=1) + np.array([0, box[0], 0, box[1]])
        self._kept: dict[bytes, list[Batch]] = {}
        self._held = 0.0

    def crop(self, image: Array, patch: int = 0) -> Array:
        """Return one box of a (..., row, col) image of the region."""
        top, left = self.starts[patch]
        return image[..., top : top + self.box[0], left : left + self.box[1]]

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
            bounds=self.bounds[batch.patches],
            mosaic=self.burst.mosaic,
        )

    def passes(self, frames: Array, motion: Motion) -> Iterator[tuple[Batch, Sampler]]:
        """Yield the views of some frames, with where they fall."""
        for batch in self.batches(frames, motion):
            yield batch, self.sampler(batch, motion)

    def _windows(self, frames: Array, motion: Motion) -> tuple[Array, Shape]:
        """Return the (frame * patch, 2) origins and the one shape of windows that hold all that sees each box."""
        outline = (
            (self.corners[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]] * np.array(self.box)) / self.grid.scale
            - 0.5
            + self.grid.box.corner
        )
        points = transform(np.linalg.inv(motion.matrices[frames])[:, None], outline)
        # Only the flow near a box can bring samples into it, so a fast thing widens no window elsewhere.
        furthest = 1.5 * motion.flow_reach(frames)[..., None]
        near = np.stack([points.min(axis=2) - furthest, points.max(axis=2) + furthest], axis=2)
        spare = _SPARE + 1.5 * motion.flow_reach(frames, near)[..., None]
        limit = np.array(self.burst.shape)
        first = np.clip(points.min(axis=2) - spare, 0, limit).astype(int).reshape(-1, 2)
        last = np.clip(points.max(axis=2) + spare + 1, 0, limit).astype(int).reshape(-1, 2)
        # Even origins keep the phase of a mosaic.
        first -= first % 2
        shape = np.clip((last - first).max(axis=0), 2, limit)
        shape += (limit - shape) % 2
        return np.minimum(first, limit - shape), (int(shape[0]), int(shape[1]))

    def batches(self, frames: Array, motion: Motion) -> Iterator[Batch]:
        """Yield the views of some frames, a batch at a time."""
        if (key := frames.tobytes()) in self._kept:
            yield from self._kept[key]
            return
        origins, shape = self._windows(frames, motion)
        patches = len(self.corners)
        # Besides the values there are their masks and their weights.
        size = len(origins) * shape[0] * shape[1] * (self.burst.channels + 2) * self.burst.dtype.itemsize
        keep, batches = self._held + size <= self.memory, []
        count = 1 if keep else min(int(np.ceil(size / min(self.memory / 4, 3e7))), len(frames))
        for chosen in np.array_split(np.arange(len(origins)).reshape(-1, patches), count):
            views = chosen.ravel()
            owners = frames[views // patches]
            windows = self.burst.views(owners, origins[views], shape, self._lighting)
            batch = Batch(owners, views % patches, origins[views], windows)
            batches += [batch] if keep else []
            yield batch
        if keep:
            self._kept[key], self._held = batches, self._held + size
