"""The description of one input file, which every format gives in the same terms."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.limits import excess
from fastsr.io.errors import FileError
from fastsr.io.metadata import Metadata

Reader = Callable[[int, slice, slice], Array]
"""Takes an index, rows and columns. It may hold its file open, and is used by one thread at a time.

The index counts frames or, in a file of volumes, the planes of one after those of the other.
"""
Opener = Callable[[], Reader]
"""Opens a file. Unlike its reader, it can be pickled."""

WHOLE = slice(None)
BAYER_PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")

# For each EXIF orientation: whether to reverse the stored rows, reverse the stored columns, and then transpose.
_TURNS = {
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}
_UPRIGHT = (False, False, False)


@dataclass(frozen=True)
class Hints:
    """What the caller knows that a file may not say."""

    axes: str | None = None
    dataset: str | int | None = None
    alone: bool = True  # a file that is the only input must hold all the frames
    location: bool = False  # whether to carry over where the frames were taken
    select: slice = field(default_factory=lambda: WHOLE)  # counts within the file only if it is alone


@dataclass(frozen=True)
class Clip:
    """The frames of one file of any format: small, picklable, and holding nothing open."""

    path: Path
    count: int
    stored_shape: tuple[int, ...]  # of one frame before orientation, without alpha
    metadata: Metadata
    open: Opener
    windowed: bool = False  # whether a window costs less than the whole frame
    orientation: int = 1  # as in EXIF
    opaque_from: float | None = None  # if set, the reader's last channel is alpha, usable from this value up
    bayer: str | None = None
    may_be_grey: bool = False  # whether equal channels are the format's way to store grey
    marked: bool = False  # whether fastsr wrote it
    companions: frozenset[Path] = frozenset()  # other files whose frames this one includes
    fields: str | None = None  # which of an interlaced frame's comes first: "top" or "bottom"
    warning: str | None = None  # what is amiss with a file that can still be read
    masks: Opener | None = None  # of the pixels that the file flags, in windows
    weighted: bool = False  # whether those masks are float32 weights
    depth: int = 1  # the planes of each frame
    applied_orientation: int = 1  # by which the decoder has already turned the sensor's pixels

    def __post_init__(self) -> None:
        require_within_limits(self.path, (self.count, *self.stored_shape))

    @property
    def transposed(self) -> bool:
        """Whether stored rows are upright columns."""
        return _TURNS.get(self.orientation, _UPRIGHT)[2]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an upright frame."""
        height, width, *channels = self.stored_shape
        return (width, height, *channels) if self.transposed else self.stored_shape

    @property
    def camera_orientation(self) -> int:
        """The orientation that takes the sensor's pixels upright, whoever applies it."""
        return self.orientation if self.applied_orientation == 1 else self.applied_orientation

    def turned_to(self, camera_orientation: int) -> "Clip":
        """Return the clip as if the camera had been held another way."""
        sensor = np.arange(6).reshape(2, 3)  # no two orientations of it are alike
        stored, wanted = upright(sensor, self.applied_orientation), upright(sensor, camera_orientation)
        orientation = next(each for each in (1, *_TURNS) if np.array_equal(upright(stored, each), wanted))
        return replace(self, orientation=orientation)

    def open_masks(self) -> Reader:
        """Return the reader of the file's masks, or of masks that hide nothing."""
        everything = np.broadcast_to(True, self.stored_shape[:2])
        return self.masks() if self.masks else lambda index, rows, cols: everything[rows, cols]

    def stored_window(self, rows: slice, cols: slice) -> tuple[slice, slice]:
        """Return where an upright window, with explicit bounds, lies in the stored frame."""
        reverse_rows, reverse_cols, transpose = _TURNS.get(self.orientation, _UPRIGHT)
        if transpose:
            rows, cols = cols, rows
        height, width = self.stored_shape[:2]
        return (
            slice(height - rows.stop, height - rows.start) if reverse_rows else rows,
            slice(width - cols.stop, width - cols.start) if reverse_cols else cols,
        )


def open_through(open_reader: Opener, change: Callable[[Array], Array]) -> Reader:
    """Open a reader, and pass each of its windows through a function."""
    read = open_reader()
    return lambda index, rows, cols: change(read(index, rows, cols))


def require_within_limits(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse a file that declares too many frames, pixels or channels."""
    if problem := excess(shape):
        raise FileError(f"{path}: {problem}")


def upright(pixels: Array, orientation: int) -> Array:
    """Return a view of stored pixels turned as their EXIF orientation asks."""
    reverse_rows, reverse_cols, transpose = _TURNS.get(orientation, _UPRIGHT)
    pixels = pixels[:: -1 if reverse_rows else 1, :: -1 if reverse_cols else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels
