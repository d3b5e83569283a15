"""From stored values to light: dark frames and flat fields."""

from typing import Any, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import module_of, to_module

_DEAD = 0.05  # of the usual response. Dividing by less would leave twenty times the noise
_WILD = 2.0  # times the usual response, from which a pixel has no say in the level of a flat
_USUAL = 0.75  # the quantile that stands for the usual response, even if half of a flat is dark
_HOT = 0.5  # of the saturation. A pixel that less light clips is hot, and is masked where it is clipped
_STRIP = 1 << 22  # samples of all frames of a stack that are combined at once
_SAMPLE = 200  # rows and columns on which the level of a flat is measured, about


class Calibration(NamedTuple):
    """A dark frame and a flat field. Both are (row, col, channel or 1), and NaN where the sensor is dead."""

    dark: Array | None
    flat: Array | None
    """Its mean is 1 in each colour, so that it keeps the frames' units."""
    saturation: float = np.inf
    """The stored value from which samples are clipped."""

    @classmethod
    def of(cls, dark: Any, flat: Any, shape: tuple[int, ...], pitch: int) -> "Calibration":
        """Combine one frame or a stack of each, for frames of a `shape` whose colours repeat every `pitch` pixels."""
        return cls(
            None if dark is None else _combined(_frames(dark, shape, "dark")),
            None if flat is None else _response(_frames(flat, shape, "flat"), pitch),
        )

    def applied(self, values: Array, rows: slice, columns: slice) -> Array:
        """Return a (row, col, channel) window as an ideal sensor would have given it."""
        module, saturation = module_of(values), self.saturation
        with np.errstate(over="ignore", invalid="ignore"):  # masked pixels may hold anything
            light = values if self.dark is None else values - to_module(self.dark[rows, columns], module)
            light = light if self.flat is None else light / to_module(self.flat[rows, columns], module)
            # No correction makes a clipped sample known, so it stays high enough to be recognised.
            if saturation < np.inf and (clipped := values >= saturation).any():
                least = light[clipped]
                light[clipped] = np.where(least > _HOT * saturation, np.maximum(least, saturation), np.nan)
        return light


def _frames(given: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return a stack that is read in strips. One grey frame serves all channels."""
    if isinstance(given, str | bytes) or not (hasattr(given, "shape") or hasattr(given, "__iter__")):
        raise TypeError(f"{name} must be an array, not {type(given).__name__}; fastsr.io.read opens files")
    stack = given if hasattr(given, "shape") else np.asarray(list(given))
    if np.dtype(stack.dtype).kind not in "uif":
        raise TypeError(f"{name} must hold real numbers, not {stack.dtype}")
    if (actual := tuple(stack.shape)) in (shape, shape[:2]):
        return to_module(stack[:])[None]
    if actual[1:] not in (shape, shape[:2]) or not actual[0]:
        raise ValueError(f"{name} must be a frame of shape {shape} or a stack of them, not {actual}")
    return stack


def _combined(stack: Any, levels: Array | None = None) -> Array:
    """Return the mean of the middle half of each pixel's values. It has no cosmic rays, nor the steps of a median."""
    count, height, width, *channels = stack.shape
    combined = np.empty((height, width, *(channels or [1])), np.result_type(stack.dtype, np.float32))
    rows, spare = max(_STRIP // (count * combined[0].size), 1), (count + 1) // 4
    for top in range(0, height, rows):
        strip = combined[top : top + rows]
        values = np.array(to_module(stack[:, top : top + rows]), combined.dtype).reshape(count, *strip.shape)
        values[~np.isfinite(values)] = np.nan
        values /= 1 if levels is None else levels[:, None, None, None]
        values.sort(axis=0)
        strip[:] = values[spare : count - spare].mean(axis=0)
    return combined


def _response(flats: Any, pitch: int) -> Array:
    """Return the flat field. The lamp or the twilight may have had any colour, and another brightness in each frame."""
    step = max(min(flats.shape[1:3]) // _SAMPLE, 1) | 1
    levels = np.array([_level(to_module(flats[frame, ::step, ::step])) for frame in range(flats.shape[0])])
    flat = _combined(flats, levels)
    for row, column, channel in np.ndindex(pitch, pitch, flat.shape[2]):
        colour = flat[row::pitch, column::pitch, channel]
        colour /= _level(colour[::step, ::step])
    flat[flat < _DEAD] = np.nan
    return flat


def _level(values: Array) -> float:
    """Return the mean of those values that are neither dead nor wild."""
    values = values[np.isfinite(values)].astype(float)
    if not values.size or not (usual := np.quantile(values, _USUAL)) > 0:
        raise ValueError("flat must be an image of even light, but most of it is not above zero")
    return float(values[(values > _DEAD * usual) & (values < _WILD * usual)].mean())
