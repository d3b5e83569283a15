"""The user's frames and masks as they are stored: checked once, and read in windows."""

import mmap
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.core.devices import module_of, on_device, to_module
from fastsr.core.limits import excess
from fastsr.model.blur import Blur
from fastsr.model.calibration import Calibration
from fastsr.model.defects import Defects

STRIP = 1 << 22
"""How many pixels of a frame are read at once, where all of it is needed."""

_GOLDEN = (5**0.5 - 1) / 2
_MOST_COLOURS = 4  # a last axis this short holds RGB or RGBA, and not the columns of a frame
_WINDOW = 128  # pixels on each side of the centre in which the density is measured
_AROUND = 2.0  # pixels squared: the variance of the blur that tells what lies around a pixel
_WEIGHED_FRAMES = 7  # whose masks tell what a full weight is
_GREATEST = 0.99  # the quantile of a mask that counts as its greatest weight


class Sample(NamedTuple):
    """Usable (pixel, channel) values of a frame, and those on their left."""

    values: Array
    beside: Array
    density: float
    """The share of the pixels around a usable one that are usable. It is near 1 unless masks thin them out."""


def _density(weights: Array | None) -> float:
    """Return the `Sample.density` in the middle of a strip."""
    if weights is None:
        return 1.0
    rows, columns = (slice(max(side // 2 - _WINDOW, 0), side // 2 + _WINDOW) for side in weights.shape)
    if not (usable := to_module(weights[rows, columns]) > 0).any():
        return 1.0
    return float(np.median(Blur.gaussian(_AROUND)(usable[None].astype(np.float32))[0][usable]))


class _Listed:
    """A list of frames, indexed like a stack without being copied into one."""

    def __init__(self, frames: Any, name: str) -> None:
        self.frames = [_indexable(frame) if hasattr(frame, "dtype") else np.asarray(frame) for frame in frames]
        first = self.frames[0].shape if self.frames else (0, 0)
        for index, frame in enumerate(self.frames):
            if frame.shape != first:
                raise ValueError(f"{name} must all have one size, but number {index} is {frame.shape}, not {first}")
        kinds = {np.dtype(frame.dtype) for frame in self.frames} or {np.dtype(float)}
        if len({kind.itemsize for kind in kinds if kind.kind in "ui"}) > 1:
            raise ValueError(f"{name} must share their units, but they mix {' and '.join(sorted(map(str, kinds)))}")
        self.shape, self.dtype = (len(self.frames), *first), np.result_type(*kinds)

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        return self.frames[index[0]][index[1:]]


def _indexable(array: Any) -> Any:
    """Return an array of any library on a GPU as one of CuPy, without a copy, and any other as it is."""
    return to_module(array, module_of(array)) if on_device(array) else array


def _stacked(source: Any, name: str) -> Any:
    """Return something with a shape and a dtype that takes ``[frame, rows, cols]``."""
    source = _indexable(source)
    if isinstance(source, (str, bytes)) or not (hasattr(source, "shape") or hasattr(source, "__iter__")):
        raise TypeError(f"{name} must be arrays, not {type(source).__name__}; fastsr.io.read opens files")
    stack = source if hasattr(source, "shape") and hasattr(source, "dtype") else _Listed(source, name)
    if np.dtype(stack.dtype).kind not in "buif":
        raise TypeError(f"{name} must hold real numbers, not {stack.dtype}")
    # A list of rows is one mask for all frames.
    return np.array(stack.frames) if isinstance(stack, _Listed) and len(stack.shape) == 2 else stack


def depth_is_not_time(planes: int) -> str:
    """Return why a volume that was imaged only once cannot be restored."""
    return (
        f"{planes} planes in depth (Z) of one moment are not frames of one scene; give several time points or, "
        "if Z is really time, read the file with `axes` that have T in its place, such as 'TYX' or 'TCYX'"
    )


def refuse_depth(frames: Any) -> None:
    """Refuse what `fastsr.io.read` has marked as the planes of a volume."""
    if getattr(frames, "in_depth", False):
        raise ValueError(depth_is_not_time(len(frames)))


class Stack:
    """Frames of shape (frame, row, col[, channel]), with masks for each or for all."""

    def __init__(self, frames: Any, masks: Any = None) -> None:
        if isinstance(frames, Sequence) and (problem := excess((len(frames),))):  # before each is looked at
            raise ValueError(problem)
        refuse_depth(frames)
        self.frames, self.masks = _stacked(frames, "frames"), None if masks is None else _stacked(masks, "masks")
        self.shape = shape = tuple(self.frames.shape)
        if 0 in shape:
            raise ValueError(f"there are no frames, or they are empty: the shape is {shape}")
        if len(shape) not in (3, 4):
            raise ValueError(f"frames must have shape (frame, row, col) or (frame, row, col, channel), not {shape}")
        if len(shape) == 3 and shape[2] <= _MOST_COLOURS:
            raise ValueError(f"shape {shape} looks like one colour image; pass a stack of frames, or [image] for one")
        if min(shape[1:3]) <= _MOST_COLOURS:
            hint = f"a side needs at least {_MOST_COLOURS + 1}" + ("; channels go last" if len(shape) == 4 else "")
            raise ValueError(f"frames of {shape[1]} by {shape[2]} pixels are too small: {hint}")
        if problem := excess(shape):
            raise ValueError(f"{problem}: the shape is {shape}")
        if self.masks is not None and tuple(self.masks.shape) not in (shape[:3], shape[1:3]):
            raise ValueError(f"masks must have shape {shape[:3]} or {shape[1:3]}, not {tuple(self.masks.shape)}")
        self.on_device = any(map(on_device, self._arrays()))
        self.defects, self.valid = Defects(), (-np.inf, np.inf)
        self.calibration: Calibration | None = None

    def without(self, defects: Defects, valid: tuple[float, float]) -> "Stack":
        """Return the stack in which defects, and values outside an open range, are masked."""
        return self._changed(defects=defects, valid=valid)

    def calibrated(self, calibration: Calibration) -> "Stack":
        """Return the stack whose windows are corrected by a dark frame and a flat field."""
        return self._changed(calibration=calibration)

    def _changed(self, **attributes: Any) -> "Stack":
        stack = object.__new__(Stack)
        stack.__dict__ = self.__dict__ | attributes
        return stack

    def _arrays(self) -> list[Any]:
        return self.frames.frames if isinstance(self.frames, _Listed) else [self.frames]

    def __getstate__(self) -> dict[str, Any]:
        # A memory map of a whole file goes to another process by name, not by value.
        state, frames = self.__dict__, self.frames
        whole = isinstance(frames, np.memmap) and isinstance(frames.base, mmap.mmap)
        if whole and frames.mode != "c" and frames.filename:
            order = "C" if frames.flags.c_contiguous else "F"
            return state | {"frames": (frames.filename, frames.dtype, "r", frames.offset, frames.shape, order)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | ({"frames": np.memmap(*state["frames"])} if isinstance(state["frames"], tuple) else {})

    def _mask(self, frame: int, rows: slice, columns: slice = slice(None)) -> Any:
        assert self.masks is not None
        return self.masks[frame, rows, columns] if len(self.masks.shape) == 3 else self.masks[rows, columns]

    def window(self, frame: int, rows: slice, columns: slice = slice(None)) -> tuple[Array, Array | None]:
        """Return a (row, col, channel) window where it is stored, and its weights, which are zero without data."""
        window, weights = self.frames[frame, rows, columns], None
        module = module_of(window)
        values = module.atleast_3d(module.asarray(window))
        if self.masks is not None:
            weights = to_module(self._mask(frame, rows, columns), module)
            if weights.dtype.kind != "b" and not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError(f"masks must be finite and not negative, but that of frame {frame} is not")
        usable = ~np.atleast_3d(np.ma.getmaskarray(window)) if np.ma.is_masked(window) else None
        low, high = self.valid
        doubtful = values.dtype.kind == "f" or self.defects.fills
        if doubtful and not low < float(values.min()) <= float(values.max()) < high:  # NaN fails this too
            valid = (values > np.float64(low)) & (values < np.float64(high))
            usable = valid if usable is None else usable & valid
        if self.calibration is not None:  # only now, for it would disguise the values that stand for no data
            values = self.calibration.applied(values, rows, columns)
            if not (finite := np.isfinite(values)).all():
                usable = finite if usable is None else usable & finite
        corner = rows.indices(self.shape[1])[0], columns.indices(self.shape[2])[0]
        if (sound := self.defects.sound(corner, values.shape[:2])) is not None:
            sound = to_module(sound[..., None], module)
            usable = sound if usable is None else usable & sound
        if usable is not None:
            whole = usable[..., 0] if usable.shape[2] == 1 else cast(Array, usable.all(axis=2))
            weights = whole if weights is None else whole * weights
        return values, weights

    def _strip_rows(self) -> list[slice]:
        """Return the rows of each strip of a frame, from its middle outwards."""
        height, rows = self.shape[1], min(max(STRIP // self.shape[2], 2), self.shape[1])
        tops = sorted(range(0, height, rows), key=lambda top: abs(2 * top + rows - height))
        return [slice(top, top + rows) for top in tops]

    def _strips(self, frame: int) -> Iterator[tuple[Array, Array | None]]:
        return (self.window(frame, rows) for rows in self._strip_rows())

    def sample(self, frame: int, count: int) -> Sample | None:
        """Return about `count` usable pixels of a frame, if it has any."""
        for values, weights in self._strips(frame):
            module, columns = module_of(values), values.shape[1]
            if weights is None or weights.any():
                places = module.arange(len(values) * columns) if weights is None else np.flatnonzero(weights > 0)
                if len(places) > count:  # even steps would fall in with a periodic pattern, and golden ones never do
                    places = places[(np.sort(module.arange(count) * _GOLDEN % 1) * len(places)).astype(int)]
                rows, right = places // columns, places % columns
                left = right - (right > 0)
                left = left if weights is None else np.where(weights[rows, left] > 0, left, right)
                here, there = (to_module(values[rows, each]).astype(float) for each in (right, left))
                return Sample(here, there, _density(weights))
        return None

    def full_weight(self) -> float:
        """Return the greatest weight of a usual frame. A few wild weights, or a frame of them, do not count."""
        if self.masks is None or np.dtype(self.masks.dtype).kind == "b":
            return 1.0
        height, greatest = max(STRIP // self.shape[2] // _WEIGHED_FRAMES, 1), []
        top = max(self.shape[1] - height, 0) // 2
        for frame in spread(np.arange(self.shape[0]), _WEIGHED_FRAMES).tolist():
            for rows in (slice(top, top + height), *self._strip_rows()):  # the middle tells, unless it is all masked
                weights = to_module(self._mask(frame, rows))
                if len(usable := weights[np.isfinite(weights) & (weights > 0)]):
                    greatest.append(np.quantile(usable, _GREATEST, method="higher"))
                    break
        return float(np.quantile(greatest, 0.5, method="higher")) if greatest else 1.0

    def checksum(self) -> int:
        """Return a checksum of every pixel and mask."""
        total = zlib.crc32(repr(self.shape).encode())
        for array in (array for frame in range(self.shape[0]) for strip in self._strips(frame) for array in strip):
            total = total if array is None else zlib.crc32(np.ascontiguousarray(to_module(array)).data, total)
        return total

    def overlaps(self, array: Array) -> bool:
        """Return whether an array may share memory with the frames."""
        return any(isinstance(frames, np.ndarray) and np.may_share_memory(frames, array) for frames in self._arrays())
