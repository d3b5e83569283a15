"""A burst as the solver sees it: windows of frames as normalised floats."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape, choose, working_type
from fastsr.core.devices import module_for, module_of, moved
from fastsr.model.blur import Blur
from fastsr.model.lighting import Lighting
from fastsr.model.sampler import enlarged
from fastsr.model.stack import STRIP, Stack

MOSAICS = {"RGGB": [[0, 1], [1, 2]], "BGGR": [[2, 1], [1, 0]], "GRBG": [[1, 0], [2, 1]], "GBRG": [[1, 2], [0, 1]]}


class Views(NamedTuple):
    """Windows of frames."""

    values: Array
    """(view, channel, row, col), and zero where the weight is."""
    weights: Array | None
    """(view, row, col); None stands for all ones."""

    def select(self, chosen: Array) -> "Views":
        """Return some of the views."""
        chosen = moved(chosen, module_of(self.values))
        return Views(self.values[chosen], None if self.weights is None else self.weights[chosen])


class Burst:
    """Frames with their masks. Windows come out as ``(value - centre) / unit``, so that no step depends on units."""

    def __init__(self, frames: Any, masks: Any = None, bayer: str | None = None, dtype: DTypeLike = np.float32) -> None:
        self.stack, self.dtype, self.device = Stack(frames, masks), working_type(dtype), "cpu"
        shape = self.stack.shape
        if bayer is not None and len(shape) == 4:
            raise ValueError("Bayer frames are a mosaic of shape (frame, row, col), without channels")
        self.count, self.shape = shape[0], (shape[1], shape[2])
        self.mosaic = None if bayer is None else np.array(choose(MOSAICS, bayer, "bayer"))
        self.channels = shape[3] if len(shape) == 4 else 1
        self.planes = self.channels if bayer is None else 3
        self.pitch = 1 if bayer is None else 2
        """How far apart the pixels of one colour lie."""
        self.has_channels = len(shape) == 4 or bayer is not None
        self.shaded: Lighting | None = None
        """Normalised lighting whose shading is taken off whatever is read."""
        self._measure()

    def _measure(self) -> None:
        """Find the levels by which values are normalised."""
        sample, beside, self.weight_unit = self.stack.sample(8000)
        # A few wild pixels must not set the levels, nor rule the registration.
        low, high = np.quantile(sample, (0.002, 0.998), axis=0)
        low, high = (2 * low - high, 2 * high - low) if (high > low).all() else (sample.min(axis=0), sample.max(axis=0))
        sample = np.clip(sample, low, high)
        centres, scales = np.full(self.channels, sample.mean()), np.ones(self.channels)
        # One noise level serves all channels, so bands in units of their own are brought to like ones.
        steps = np.abs(sample - np.clip(beside, low, high)).sum(axis=0)
        ratios = np.where(steps > 0, steps / (steps.max() or 1), 1)
        if ratios.min() < 0.3 or np.ptp(sample.mean(axis=0)) > 20 * sample.std(axis=0).max():
            centres, scales = sample.mean(axis=0), ratios
        self.centre = float(centres[np.argmax(scales)])
        self.unit = float(np.abs((sample - centres) / scales).mean() * 1.25) or abs(self.centre) or 1.0
        self.centres, self.units = centres, self.unit * scales
        self.limits = float(np.min((low - centres) / self.units)) - 1, float(np.max((high - centres) / self.units)) + 1

    def on(self, device: str) -> "Burst":
        """Return the burst whose windows come out on a device."""
        other = copy.copy(self)
        other.device = device
        return other

    @property
    def module(self) -> Any:
        """NumPy or CuPy, whichever makes arrays on the burst's device."""
        return module_for(self.device)

    def _each(self, read: Callable[[int], None], count: int, work: float) -> None:
        # Threads that took turns at one video would make its decoder seek for every frame.
        parallel.each(read, count, 0 if getattr(self.stack.frames, "sequential", False) else work)

    def views(self, frames: Array, origins: Array, shape: Shape) -> Views:
        """Return the windows of the given shape whose first pixels are at the (view, 2) `origins`."""
        module, shaded, exact = self.module, self.shaded, np.result_type(self.stack.frames.dtype, self.dtype)
        values = module.empty((len(frames), self.channels, *shape), self.dtype)
        centres, factors = (module.asarray(levels[:, None, None], exact) for levels in (self.centres, 1 / self.units))
        masks: dict[int, Array] = {}

        def read(view: int) -> None:
            (top, left), frame, out = origins[view].tolist(), int(frames[view]), values[view]
            raw, mask = self.stack.window(frame, slice(top, top + shape[0]), slice(left, left + shape[1]))
            with np.errstate(over="ignore", invalid="ignore"):  # masked pixels may hold anything
                shifted = np.subtract(
                    moved(raw, module).transpose(2, 0, 1), centres, out=out if exact == self.dtype else None
                )
                np.multiply(shifted, factors, out=out)
            if shaded is not None and shaded.shading is not None:
                nodes = module.asarray(shaded.shading[frame][None], self.dtype)
                out -= enlarged(nodes, shape, 1 / shaded.spacing, origins[view] / shaded.spacing)
            if mask is not None:
                masks[view] = moved(mask, module)
                module.copyto(out, 0, where=masks[view] == 0)

        self._each(read, len(frames), values.size * 2 if shape[0] * shape[1] > 50_000 else 0)
        weights = module.ones((len(frames), *shape), self.dtype) if masks else None
        for view, mask in masks.items() if weights is not None else ():
            weights[view] = mask / self.weight_unit  # type: ignore[index]
        return Views(values, weights)

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        """Return the shape of an image in the layout of the frames."""
        return (*shape, self.planes) if self.has_channels else shape

    def restored(self, image: Array) -> Array:
        """Return a normalised (plane, row, col) image in the units and the layout of the frames."""
        module = module_of(image)
        result: Array = module.empty(self.output_shape((image.shape[1], image.shape[2])), self.dtype)
        np.multiply(
            np.moveaxis(image, 0, 2) if self.has_channels else image[0],
            module.asarray(self.units, self.dtype),
            out=result,
        )
        result += module.asarray(self.centres, self.dtype)
        return result

    def thumbnails(self, frames: Array, step: int, sigma: float) -> Views:
        """Return every `step`-th pixel of whole frames, grey and blurred, in float32 on the host."""
        blur, (height, width) = Blur.gaussian(sigma**2), self.shape
        shape = len(frames), 1, -(-height // step), -(-width // step)
        sums, totals = np.empty(shape, np.float32), np.ones(shape, np.float32)
        rows, together = max(STRIP // width // step, 1) * step, max(STRIP // 16 // (height * width), 1)
        source = self.on("cuda" if self.stack.on_device else "cpu")

        def shrink(piece: int) -> None:
            chosen = slice(piece * together, (piece + 1) * together)
            for top in range(0, height, rows):
                first, last = max(top - blur.radius, 0), min(top + rows + blur.radius, height)
                values, weights = source.views(
                    frames[chosen], np.tile((first, 0), (together, 1)), (last - first, width)
                )
                grey = values if self.channels == 1 else values.mean(axis=1, keepdims=True)
                grey = np.clip(grey, *self.limits, out=grey).astype(np.float32, copy=False)
                kept = range(top - first, min(top + rows, height) - first, step)
                place = np.s_[chosen, :, top // step : top // step + len(kept)]
                if weights is not None:
                    totals[place] = moved(blur((weights[:, None] > 0).astype(np.float32), rows=kept)[..., ::step])
                sums[place] = moved(blur(grey, rows=kept)[..., ::step])

        self._each(shrink, -(-len(frames) // together), len(frames) * height * width * 3)
        if totals.min() > 0.999:
            return Views(sums, None)
        return Views(sums / np.maximum(totals, 1e-3), np.clip(2 * totals[:, 0] - 1, 0, 1) ** 2)
