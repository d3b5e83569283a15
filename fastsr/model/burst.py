"""A burst as the solver sees it: windows of frames as normalised floats."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import MOST_RATIO, Array, Shape, choose, finite, working_type
from fastsr.core.devices import for_threads, module_for, module_of, to_module
from fastsr.kernels import unpacking
from fastsr.model.blur import Blur
from fastsr.model.calibration import Calibration
from fastsr.model.defects import Defects, find_fills
from fastsr.model.levels import Levels, saturation_of, telling_sample
from fastsr.model.lighting import Lighting
from fastsr.model.pointing import Pointing
from fastsr.model.sampler import enlarged
from fastsr.model.sensor_frames import SensorFrames, sensor_shape
from fastsr.model.stack import STRIP, Stack

MOSAICS = {"RGGB": [[0, 1], [1, 2]], "BGGR": [[2, 1], [1, 0]], "GRBG": [[1, 0], [2, 1]], "GBRG": [[1, 2], [0, 1]]}

_CHUNK = 1 << 17  # values that are converted at once, so that they stay in the cache
_HEAVIEST = 30.0  # the most that a mask counts, in full weights; a few heavier samples would stall the solver
_THINNED = 0.75  # the density below which a burst is thinned
_THINNEST = 0.05  # the share of the pixels around a place below which it counts as a gap
_MOST_FILLING = 2  # frame pixels: the greatest sigma that a thumbnail is given to bridge the gaps of a thinned burst
_SMALL_WINDOW = 50_000  # pixels up to which windows are read on one thread
_BATCH = STRIP // 16  # pixels of small frames that are made into thumbnails together
_FAINT = 0.1  # the weight up to which a pixel of a thumbnail is left out of its statistics


class Views(NamedTuple):
    """Windows of frames."""

    values: Array
    """(view, channel, row, col), and zero where the weight is."""
    weights: Array | None
    """(view, row, col); None stands for all ones."""

    def select(self, chosen: Array) -> "Views":
        """Return some of the views."""
        chosen = to_module(chosen, module_of(self.values))
        return Views(self.values[chosen], None if self.weights is None else self.weights[chosen])

    def grey(self) -> Array:
        """Return the (view, row, col) mean of the channels. That of one channel is no copy."""
        return self.values[:, 0] if self.values.shape[1] == 1 else np.asarray(self.values.mean(axis=1))

    def usable(self) -> Array:
        """Return which (view, row, col) pixels of thumbnails have enough weight to count in their statistics."""
        return np.ones(self.values[:, 0].shape, bool) if self.weights is None else self.weights > _FAINT

    def below(self, ceiling: float) -> "Views":
        """Return the views with the samples masked that reach a ceiling in any channel."""
        if ceiling == np.inf or self.values.max() < ceiling:
            return self
        unclipped = self.values.max(axis=1) < ceiling
        return Views(self.values, unclipped.astype(self.values.dtype) * (1 if self.weights is None else self.weights))


@dataclass(frozen=True, eq=False)
class Burst:
    """Frames with their masks. Windows come out normalised, so that no step depends on units."""

    stack: Stack
    levels: Levels
    weight_unit: float
    """The value of the masks that counts as a weight of one."""
    mosaic: Array | None
    """The plane that a pixel sees, by the parity of its row and column."""
    dtype: np.dtype[Any]
    density: float
    """That of the `Sample` which gave the levels."""
    device: str = "cpu"
    """Where windows come out."""
    pointing: Pointing | None = None
    exposure_times: Array | None = None
    pattern: Array | None = None
    """The normalised (channel, row, col) offsets of the sensor, which are taken off every window."""
    grey: bool = False
    """Whether windows come out as the mean of their channels."""
    enlargement: float = 1.0
    """The side of a pixel, in those that the user gave."""

    @classmethod
    def of(cls, frames: Any, masks: Any = None, bayer: str | None = None, dtype: DTypeLike = np.float32) -> "Burst":
        """Check the frames, and measure their levels."""
        stack, dtype = Stack(frames, masks), working_type(dtype)
        if bayer is not None and len(stack.shape) == 4:
            raise ValueError("Bayer frames are a mosaic of shape (frame, row, col), without channels")
        mosaic = None if bayer is None else np.array(choose(MOSAICS, bayer, "bayer"))
        sample = telling_sample(stack)
        fills, valid = find_fills(sample.values)
        stack = stack.without(Defects(fills=fills), valid)
        sample = telling_sample(stack) if fills else sample
        return cls(stack, Levels.of(sample), stack.full_weight(), mosaic, dtype, sample.density)

    def calibrated(self, dark: Any, flat: Any, saturation: Any = None) -> "Burst":
        """Return the burst less a dark frame and over a flat field. Each may be a stack, or None."""
        if dark is None and flat is None:
            return self
        # Once frames are corrected, each pixel clips at a value of its own.
        saturation = saturation_of(self.stack) if saturation is None else saturation
        calibration = Calibration.of(dark, flat, self.stack.shape[1:], self.pitch)
        stack = self.stack.calibrated(calibration._replace(saturation=saturation))
        return replace(self, stack=stack, levels=Levels.of(telling_sample(stack)))

    def reduced(self, enlargement: float) -> "Burst":
        """Return the burst of the sensor's own pixels, for frames that were enlarged."""
        if enlargement == 1:
            return self
        stack = Stack(SensorFrames(self.stack, sensor_shape(self.shape, enlargement), self.dtype))
        # The values are no longer whole, but they are still those of a picture if they were.
        levels = Levels.of(telling_sample(stack))._replace(step=self.levels.step)
        return replace(self, stack=stack, levels=levels, weight_unit=1.0, enlargement=enlargement)

    @property
    def stored_shape(self) -> Shape:
        """The rows and columns of the frames that the user gave."""
        stack = self.stack if self.enlargement == 1 else self.stack.frames.stack
        return stack.shape[1], stack.shape[2]

    def described(self, pointing: Any, exposure_times: Any) -> "Burst":
        """Return the burst with what headers say of its frames. Either may be None."""
        times = None if exposure_times is None else finite(exposure_times, "exposure_times")
        if times is not None and not (times.shape == (self.count,) and times.min() * MOST_RATIO > times.max() > 0):
            raise ValueError(f"exposure_times must be {self.count} positive numbers within a factor of a million")
        placed = None if pointing is None else Pointing(pointing, self.count, self.shape)
        return replace(self, pointing=placed, exposure_times=times)

    def without(self, defects: Defects) -> "Burst":
        """Return the burst in which defects are masked, and do not count for the levels."""
        stack = self.stack.without(defects, self.stack.valid)
        return replace(self, stack=stack, levels=Levels.of(telling_sample(stack)))

    def in_grey(self) -> "Burst":
        """Return the burst whose windows are the mean of their channels. A mosaic stays one."""
        return replace(self, grey=True)

    def less(self, pattern: Array) -> "Burst":
        """Return the burst whose windows have a pattern taken off."""
        return replace(self, pattern=pattern)

    @property
    def count(self) -> int:
        """The number of frames."""
        return int(self.stack.shape[0])

    @property
    def shape(self) -> Shape:
        """The rows and columns of a frame."""
        return self.stack.shape[1], self.stack.shape[2]

    @property
    def shapes(self) -> Array:
        """The (K, 2) rows and columns of each frame without the padding that gives all one shape."""
        return np.tile(self.shape, (self.count, 1)) if self.pointing is None else self.pointing.shapes

    @property
    def channels(self) -> int:
        """The values of each pixel of a frame."""
        return int(self.stack.shape[3]) if len(self.stack.shape) == 4 and not self.grey else 1

    @property
    def planes(self) -> int:
        """The values of each pixel of the image."""
        return self.channels if self.mosaic is None else 3

    @property
    def pitch(self) -> int:
        """How far apart the pixels of one colour lie."""
        return 1 if self.mosaic is None else 2

    @property
    def has_channels(self) -> bool:
        """Whether the image has an axis for them."""
        return len(self.stack.shape) == 4 or self.mosaic is not None

    @property
    def thinned(self) -> bool:
        """Whether masks leave the samples so far apart that they alias much more than pixels do."""
        return self.density < _THINNED

    def on(self, device: str) -> "Burst":
        """Return the burst whose windows come out on a device."""
        return replace(self, device=device)

    @property
    def module(self) -> Any:
        """NumPy or CuPy, whichever makes arrays on the burst's device."""
        return module_for(self.device)

    @property
    def any_module(self) -> Any:
        """CuPy if the frames lie on a GPU or their windows come out on one, else NumPy."""
        return module_for("cuda") if self.stack.on_device else self.module

    def each(self, read: Callable[[int], None], count: int, work: float) -> None:
        """Do as `fastsr.core.parallel.each`, for an action that reads frames."""
        # Threads that took turns at one video would make its decoder seek for every frame.
        work = 0 if getattr(self.stack.frames, "sequential", False) else work
        parallel.each(for_threads(read, self.any_module), count, work)

    def views(self, frames: Array, origins: Array, shape: Shape, lighting: Lighting | None = None) -> Views:
        """Return the windows whose first pixels are at the (view, 2) `origins`, less the shading of `lighting`."""
        module, exact = self.module, self.dtype if np.can_cast(self.stack.frames.dtype, self.dtype) else np.float64
        values = module.empty((len(frames), self.channels, *shape), self.dtype)
        stored = len(self.levels.centres)
        levels = np.array([self.levels.centres, self.channels / stored / self.levels.units], exact)
        masks: dict[int, Array] = {}

        def read(view: int) -> None:
            (top, left), frame = origins[view].tolist(), int(frames[view])
            raw, mask = self.stack.window(frame, slice(top, top + shape[0]), slice(left, left + shape[1]))
            out, rows = values[view], max(_CHUNK // raw[0].size, 1)
            for first in range(0, len(raw), rows):
                chunk = to_module(raw[first : first + rows], module).astype(exact, order="C")
                parallel.run(unpacking.unpack, len(chunk), 0, chunk.reshape(len(chunk), -1), levels, first, out)
            if self.pattern is not None:
                pattern = to_module(self.pattern[:, top : top + shape[0], left : left + shape[1]], module)
                out -= pattern if len(pattern) == len(out) else pattern.mean(axis=0)
            if lighting is not None and lighting.shading is not None:
                nodes = module.asarray(lighting.shading[frame][None], self.dtype)
                out -= enlarged(nodes, shape, 1 / lighting.spacing, origins[view] / lighting.spacing)
            if mask is not None:
                masks[view] = to_module(mask, module)
                module.copyto(out, 0, where=masks[view] == 0)

        self.each(read, len(frames), values.size * 2 if shape[0] * shape[1] > _SMALL_WINDOW else 0)
        if not masks:
            return Views(values, None)
        weights = module.ones((len(frames), *shape), self.dtype)
        for view, mask in masks.items():
            weights[view] = self.weights_of(mask)
        return Views(values, weights)

    def weights_of(self, mask: Array) -> Array:
        """Return the weights that a window of the masks stands for."""
        return mask if mask.dtype.kind == "b" else np.minimum(mask, _HEAVIEST * self.weight_unit) / self.weight_unit

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        """Return the shape of an image in the layout of the frames."""
        return (*shape, self.planes) if self.has_channels else shape

    def restored(self, image: Array) -> Array:
        """Return a normalised (plane, row, col) image in the units and the layout of the frames."""
        module = module_of(image)
        result: Array = module.empty(self.output_shape((image.shape[1], image.shape[2])), self.dtype)
        units = np.broadcast_to(self.levels.units, len(image)).tolist()
        centres = np.broadcast_to(self.levels.centres, len(image)).tolist()
        for plane, values in enumerate(image):  # all at once, NumPy's inner loop would run along the few channels
            np.add(values * units[plane], centres[plane], out=result[..., plane] if self.has_channels else result)
        return result

    def thumbnails(self, frames: Array, step: int, sigma: float) -> Views:
        """Return every `step`-th pixel of whole frames, grey and blurred, in float32 on the host."""
        sigma = max(sigma, min(_THINNED / self.density, _MOST_FILLING)) if self.thinned else sigma
        blur, (height, width) = Blur.gaussian(sigma**2), self.shape
        shape = len(frames), 1, -(-height // step), -(-width // step)
        sums, totals = np.empty(shape, np.float32), np.ones(shape, np.float32)
        rows, together = max(STRIP // width // step, 1) * step, max(_BATCH // (height * width), 1)
        source = self.on("cuda" if self.stack.on_device else "cpu").in_grey()

        def shrink(piece: int) -> None:
            chosen = slice(piece * together, (piece + 1) * together)
            for top in range(0, height, rows):
                first, last = max(top - blur.radius, 0), min(top + rows + blur.radius, height)
                grey, weights = source.views(frames[chosen], np.tile((first, 0), (together, 1)), (last - first, width))
                self.levels.tame(grey[:, 0], weights)
                grey = grey.astype(np.float32, copy=False)
                sampled = range(top - first, min(top + rows, height) - first, step)
                place = np.s_[chosen, :, top // step : top // step + len(sampled)]
                if weights is not None:
                    usable = (weights[:, None] > 0).astype(np.float32)
                    totals[place] = to_module(blur(usable, rows=sampled)[..., ::step])
                sums[place] = to_module(blur(grey, rows=sampled)[..., ::step])

        self.each(shrink, -(-len(frames) // together), len(frames) * height * width * 3)
        if totals.min() > 0.999:
            return Views(sums, None)
        # The mean is lopsided at the rim of a gap, but not under a mask that thins the pixels evenly.
        medians = [np.median(each[each > _THINNEST]) if each.max() > _THINNEST else 1 for each in totals]
        usual = np.array([each if each < _THINNED else 1 for each in medians], np.float32)
        return Views(sums / np.maximum(totals, 1e-3), np.clip(2 * totals[:, 0] / usual[:, None, None] - 1, 0, 1) ** 2)
