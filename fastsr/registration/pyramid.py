"""Frames and their reference at ever coarser resolutions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import affine
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst, Views
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.registration.gauss_newton import with_slopes
from fastsr.registration.sources import Relief, Sources, find_sources

_LARGEST = 40_000  # pixels of a view at the finest level, about
_SMALLEST = 16  # pixels on the short side of the coarsest level
_NARROWEST = 64  # pixels that the short side of the finest reference keeps, if the frames have as many
_EDGE = 1.5  # pixels of a reference from its edge, within which its blur saw a mirror
_BEFORE_FOLD = 0.9  # thumbnail pixels of blur for frames that are averaged; the fold's variance of 1/6 makes it about 1
_COVERED = 0.1  # frames that a pixel of their mean needs for its full weight
_PIXEL_BYTES, _BATCH_BYTES = 24, 6e7  # that a frame's levels take for a pixel of the reference, and a batch at most


@dataclass
class Level:
    """Every `step`-th pixel of blurred frames, and the reference, blurred alike, at twice that resolution."""

    step: int
    views: Views
    reference: Views
    lighting: Array
    """The first guess of each view's gain and offset."""
    marks: tuple[Array, Array] | None = None
    """If the reference is a few sources, its `Relief.marks` and those of the views. Only the finest level has them."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a view."""
        return self.views.values.shape[2], self.views.values.shape[3]

    @cached_property
    def scene(self) -> Array:
        """The reference with its slopes."""
        return with_slopes(self.reference.values[0])

    def sampler(self, motion: Motion) -> Sampler:
        """Return where the views fall on the reference. Its edge is left out, where the blur saw a mirror."""
        rows, columns = self.reference.values.shape[2:]
        edge = min(_EDGE, (min(rows, columns) - 1) / 4)
        bounds = edge, rows - 1 - edge, edge, columns - 1 - edge
        return Sampler(motion, self.shape, (rows, columns), affine(2 / self.step), step=self.step, bounds=bounds)

    def seen(self, sampler: Sampler) -> Views:
        """Return the views, weighted by what is usable of the reference too."""
        if self.reference.weights is None:
            return self.views
        usable = sampler.sample(self.reference.weights)[:, 0]
        return Views(self.views.values, usable if self.views.weights is None else usable * self.views.weights)

    def flattened(self, sources: Sources) -> "Level":
        """Return the finest level without its ground, and with just the sources for a reference."""
        relief = Relief.of(self.views, 2)
        views = Views((relief.ground + relief.heights)[:, None], self.views.weights)
        return Level(self.step, views, sources.thumbnail, self.lighting, (sources.marks, relief.marks))

    def select(self, frames: Array) -> "Level":
        """Return the level of some of the views."""
        marks = self.marks and (self.marks[0], self.marks[1][frames])
        level = replace(self, views=self.views.select(frames), lighting=self.lighting[frames], marks=marks)
        level.scene = self.scene
        return level


def coarse(levels: list[Level], side: int) -> Level:
    """Return the finest level with no more pixels than a square of the given side."""
    return next((level for level in levels if np.prod(level.shape) <= side**2), levels[-1])


def halved(views: Views, sigma: float) -> Views:
    """Return every other pixel of views that are blurred by `sigma` of their pixels."""
    blur, rows = Blur.gaussian(sigma**2), range(0, views.values.shape[2], 2)
    if views.weights is None:
        return Views(np.ascontiguousarray(blur(views.values, rows=rows)[..., ::2]), None)
    totals = np.ascontiguousarray(blur(views.weights, rows=rows)[..., ::2])
    sums = blur(views.values * views.weights[:, None], rows=rows)[..., ::2]
    return Views(sums / np.maximum(totals[:, None], 1e-3), totals**2)


def _means(views: Views) -> Array:
    weights = np.ones_like(views.values[:, 0]) if views.weights is None else views.weights
    return np.asarray((views.values[:, 0] * weights).sum(axis=(1, 2)) / (weights.sum(axis=(1, 2)) + 1e-6))


def thumbnail_step(shape: Shape) -> int:
    """Return the frame pixels between two pixels of the finest reference."""
    return int(min(np.ceil(np.sqrt(np.prod(shape) / _LARGEST) / 2), max(min(shape) // _NARROWEST, 1)))


def thumbnail_of(burst: Burst, frame: int) -> Views:
    """Return a frame as the finest reference."""
    step = thumbnail_step(burst.shape)
    return burst.thumbnails(np.array([frame]), step, step)


class Pyramid:
    """Builds the levels of any frames of a burst against one reference.

    Parameters
    ----------
    reference : int or None
        The frame, or None for the mean of the frames.
    thumbnail : Views
        The reference at every `factor`-th pixel.
    memory : float
        The bytes that the levels may take.
    """

    def __init__(self, burst: Burst, reference: int | None, thumbnail: Views, memory: float) -> None:
        self.burst, self.reference, self.memory, self.factor = burst, reference, memory, thumbnail_step(burst.shape)
        self.references = [thumbnail]
        while min(self.references[-1].values.shape[2:]) >= 4 * _SMALLEST:
            self.references.append(halved(self.references[-1], 2.0))
        self._cached: tuple[bytes, list[Level]] = b"", []

    @classmethod
    def of(cls, burst: Burst, reference: int, memory: float = 1e8) -> "Pyramid":
        """Return the pyramid whose reference is one frame."""
        return cls(burst, reference, thumbnail_of(burst, reference), memory)

    @cached_property
    def sources(self) -> Sources | None:
        """Those of the reference, if it shows nothing else but noise."""
        return find_sources(self.references[0], doubtful=False)

    @cached_property
    def possible_sources(self) -> Sources | None:
        """Those of the reference, if the rest may be noise that was smoothed or compressed."""
        return find_sources(self.references[0], doubtful=True)

    def averaged(self, frames: Array, motion: Motion, lighting: Array) -> "Pyramid":
        """Return the pyramid whose reference is the mean of some registered frames."""
        _, _, rows, columns = self.references[0].values.shape
        shape, sums = (rows, columns), np.zeros((2, rows, columns), np.float32)
        for batch in self.batches(frames):
            values, weights = self.burst.thumbnails(batch, self.factor, _BEFORE_FOLD * self.factor)
            gains, offsets = lighting[batch].astype(np.float32).T[..., None, None, None]
            sampler = Sampler(motion, shape, shape, affine(1 / self.factor), frames=batch, step=self.factor)
            planes = np.concatenate([(values - offsets) / gains, np.ones_like(values)], axis=1)
            sampler.fold(planes, sums, None, weights)
        usable = None if sums[1].min() > _COVERED else np.minimum(1 / _COVERED * sums[1:], 1) ** 2
        return Pyramid(self.burst, None, Views((sums[:1] / np.maximum(sums[1], 1e-6))[None], usable), self.memory)

    def gains(self, frames: Array) -> Array:
        """Return how much brighter than the reference some frames should be, by their exposure times."""
        if (times := self.burst.exposure_times) is None:
            return np.ones(len(frames))
        return np.asarray(times[frames] / (times.mean() if self.reference is None else times[self.reference]))

    def levels(self, frames: Array) -> list[Level]:
        """Return the levels from the finest on."""
        if frames.tobytes() != self._cached[0]:
            views, lighting = self.burst.thumbnails(frames, 2 * self.factor, self.factor), np.zeros((len(frames), 2))
            lighting[:, 0] = gains = self.gains(frames)
            if (gains != 1).any():
                lighting[:, 1] = _means(views) - gains * _means(self.references[0])
            levels = [Level(2 * self.factor, views, self.references[0], lighting)]
            for reference in self.references[1:]:
                levels.append(Level(2 * levels[-1].step, halved(levels[-1].views, 1.0), reference, lighting))
            self._cached = frames.tobytes(), levels
        return self._cached[1]

    def batches(self, frames: Array) -> list[Array]:
        """Split frames into batches that can be worked on within the memory."""
        size = len(frames) * self.references[0].values.size * _PIXEL_BYTES
        count = min(int(np.ceil(size / min(self.memory, _BATCH_BYTES))), len(frames))
        return np.array_split(frames, count) if count else []
