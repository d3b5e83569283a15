"""Which axis of a stored array is which: T counts frames, Z planes, Y rows, X columns and C channels."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastsr.core.arrays import Array
from fastsr.io.clip import Clip, Hints, Reader, require_within_limits
from fastsr.io.errors import FileError
from fastsr.io.metadata import Metadata

Item = TypeVar("Item")

MOST_COLOURS = 4  # an axis this short is more likely channels than pixels
_NARROW = 4  # so may be a last axis that is this many times shorter than the others
_MOST_LISTED = 12  # images in a message

_LABELS = {
    name: label
    for label, names in {
        "Y": "y row rows height",
        "X": "x col cols column columns width",
        "C": "c ch channel channels band bands",
        "Z": "z depth plane planes",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Axes:
    """The role of each axis of a stored array: a letter, or the one index to take from it."""

    shape: tuple[int, ...]
    roles: tuple[str, ...]

    @classmethod
    def resolve(cls, path: Path, shape: tuple[int, ...], letters: str | None, label: str = "") -> "Axes":
        """Parse `letters`, where None means that the file leaves its axes in doubt."""
        if len(shape) < 2 or not all(isinstance(length, Integral) and length > 0 for length in shape):
            raise FileError(f"{path}: an array of shape {shape} holds no image")
        advice = (
            "give `axes`, with one of T (frames), Z (planes), Y, X, C (channels) or an index to take for each axis, "
            f"such as {_examples(shape)}"
        )
        if letters is None:
            raise FileError(f"{path}: the axes of shape {shape}{label and f' ({label})'} are ambiguous; {advice}")
        roles = tuple(re.findall(r"\d+|[^\s,]", letters.upper()))
        known = len(roles) == len(shape) and all(
            role in "TZYXC" or (role.isdecimal() and int(role) < length)
            for role, length in zip(roles, shape, strict=True)
        )
        if not known or roles.count("Y") != 1 or roles.count("X") != 1 or max(map(roles.count, "ZC")) > 1:
            raise FileError(f"{path}: axes {letters!r} do not fit shape {shape}; {advice}")
        axes = cls(shape, roles)
        # Now, before the format walks its pages or tiles.
        require_within_limits(path, (axes.count * axes.depth, *axes.frame_shape))
        return axes

    def _lengths(self, letter: str) -> list[int]:
        return [length for role, length in zip(self.roles, self.shape, strict=True) if role == letter]

    @property
    def count(self) -> int:
        """The number of frames."""
        return math.prod(self._lengths("T"))

    @property
    def depth(self) -> int:
        """The number of planes."""
        return math.prod(self._lengths("Z"))

    def channels(self, axis: int) -> range:
        """Return which of a stored axis of channels are read as such."""
        if (role := self.roles[axis]).isdecimal():
            return range(int(role), int(role) + 1)
        return range(self.shape[axis] if role == "C" else 0)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one frame; a single channel is grey."""
        return (*self._lengths("Y"), *self._lengths("X"), *(length for length in self._lengths("C") if length > 1))

    def take(self, array: Any, index: int, rows: slice, cols: slice) -> Array:
        """Read a window of one frame from anything that takes a tuple of integers and slices."""
        frame, plane = divmod(index, self.depth)
        position = iter(np.unravel_index(frame, self._lengths("T") or [1]))
        window = {"Z": plane, "Y": rows, "X": cols, "C": slice(None) if len(self.frame_shape) == 3 else 0}
        key = tuple(
            window[role] if role in window else int(next(position) if role == "T" else role) for role in self.roles
        )
        kept = [role for role, part in zip(self.roles, key, strict=True) if isinstance(part, slice)]
        return np.asarray(array[key]).transpose([kept.index(role) for role in "YXC" if role in kept])

    def reader(self, open_array: Callable[[], Any]) -> Reader:
        """Open an array and return the reader of its frames."""
        return partial(self.take, open_array())

    def clip(self, path: Path, metadata: Metadata, open_array: Callable[[], Any], **details: Any) -> Clip:
        """Return the clip of an array. It is `windowed` unless the `details` deny that."""
        opener, details = partial(self.reader, open_array), {"windowed": True} | details
        return Clip(path, self.count, self.frame_shape, metadata, opener, depth=self.depth, **details)


def _examples(shape: tuple[int, ...]) -> str:
    extra = "0" * (len(shape) - 4)
    several = f"'T0{extra}YX' or 'TC{extra}YX'"
    return {2: "'YX'", 3: "'TYX', 'CYX', 'YXC' or 'YXT'"}.get(len(shape), several)


def guess(shape: tuple[int, ...], *, alone: bool) -> str | None:
    """Return the axes of an unlabelled array, or None if its shape has two likely meanings."""
    if len(shape) == 2:
        return "YX"
    if len(shape) == 3 and alone:
        looks_like_channels = shape[2] <= MOST_COLOURS or shape[2] * _NARROW <= min(shape[:2])
        return None if looks_like_channels else "TYX"
    if len(shape) == 3:
        return "YXC" if shape[2] <= MOST_COLOURS else None
    if len(shape) == 4 and (shape[3] <= MOST_COLOURS or shape[3] < min(shape[1:3])):
        return "TYXC"
    return None


def from_labels(shape: tuple[int, ...], labels: str) -> str | None:
    """Return the axes of an array labelled in the manner of OME, or None if two could be frames or channels."""
    roles = [
        label if label in "YX" else "0" if length == 1 else {"C": "C", "S": "C", "Z": "Z"}.get(label, "T")
        for label, length in zip(labels.upper(), shape, strict=True)
    ]
    return "".join(roles) if roles.count("T") <= 1 and roles.count("C") <= 1 else None


def from_names(shape: tuple[int, ...], names: Sequence[str], *, alone: bool) -> str | None:
    """Return the axes of an array whose dimensions may have names, or None if they stay in doubt."""
    labels = "".join(_LABELS.get(name.lower(), "T") for name in names)
    if len(labels) == len(shape) and "Y" in labels and "X" in labels:
        return from_labels(shape, labels)
    return None if "Z" in labels else guess(shape, alone=alone)


def pick(path: Path, images: Mapping[str, Item], hints: Hints, describe: Callable[[Item], object]) -> str:
    """Return the name of the image to read from a file that may hold several."""
    wanted = None if hints.dataset is None else str(hints.dataset).strip("/")
    if wanted is None and len(images) == 1:
        return next(iter(images))
    if wanted is not None and wanted in images:
        return wanted
    if not images:
        raise FileError(f"{path}: holds no image")
    listing = ", ".join(f"{name!r} {describe(image)}" for name, image in list(images.items())[:_MOST_LISTED])
    problem = "holds several images" if wanted is None else f"has no image {wanted!r}"
    raise FileError(f"{path}: {problem}; choose with `dataset` from {listing}")
