"""``--dark`` and ``--flat``: from their files to one frame of each."""

import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fastsr import io
from fastsr.cli.gaps import Filled
from fastsr.core.arrays import Array
from fastsr.io.formats import format_of
from fastsr.io.reading import read_turned_like
from fastsr.model.calibration import Calibration

_AXES = ("TYX", "YXC", "CYX", "TYXC", "TCYX")  # that are tried on a file that leaves its own in doubt
_SAME_EXPOSURE = 0.05  # the share by which a dark's exposure may differ without a warning


class _Lowered:
    """A lazy stack of raw frames, less some counts."""

    def __init__(self, frames: Any, counts: float) -> None:
        self._frames, self._counts, self.shape, self.dtype = frames, counts, frames.shape, np.dtype(np.float32)

    def __getitem__(self, key: Any) -> Array:
        return np.asarray(self._frames[key] - np.float32(self._counts))


def calibrated(options: Namespace, footage: io.Footage) -> tuple[io.Footage, dict[str, Array]]:
    """Return the footage that counts these files among its inputs, and the keywords `dark` and `flat`."""
    opened = {name: _open(source, footage) for name in ("dark", "flat") if (source := getattr(options, name))}
    stacks: dict[str, Any] = {name: Filled(each, np.float32(np.nan)) for name, each in opened.items()}
    shape, black = footage.frames.shape[1:], footage.metadata.black_level
    if "flat" in opened and (own := opened["flat"].metadata.black_level):
        stacks["flat"] = _Lowered(stacks["flat"], own)
    if "dark" in opened:
        _compare_exposures(opened["dark"], footage)
        # Some cameras measure their black anew for each shot.
        if black and (own := opened["dark"].metadata.black_level):
            stacks["dark"] = _Lowered(stacks["dark"], own - black)
    dark, flat, *_ = Calibration.of(stacks.get("dark"), stacks.get("flat"), shape, 2 if footage.bayer else 1)
    if opened and black:  # raw counts keep their black level, which developing expects
        dark = np.asarray((black if dark is None else dark) - black * (1 if flat is None else flat), np.float32)
    inputs = footage.metadata.inputs + tuple(path for each in opened.values() for path in each.metadata.inputs)
    frames = {"dark": dark, "flat": flat}
    keywords = {name: each[..., 0] if each.shape[2] == 1 else each for name, each in frames.items() if each is not None}
    return replace(footage, metadata=replace(footage.metadata, inputs=inputs)), keywords


def dtype_for(options: Namespace, footage: io.Footage) -> str | None:
    """Return the type to store. Less a dark, half of an empty ground is below zero, and integers would clip it."""
    photograph = footage.metadata.saturation or footage.metadata.exif or footage.metadata.signal
    clips = options.dark and not photograph and footage.frames.dtype.kind == "u"
    held = "float32" in format_of(options.output, writing=True).dtypes
    return options.dtype or ("float32" if clips and held else None)


def _open(source: str, footage: io.Footage) -> io.Footage:
    """Open frames like those of the footage, whose shape settles any axes that the file leaves in doubt."""
    shape, problem = footage.frames.shape[1:], None
    try:
        found = read_turned_like(source, footage)
        if found.frames.shape[1:] in (shape, shape[:2]):
            return found
        problem = io.FileError(f"{source}: its frames are {found.frames.shape[1:]}, but those to restore are {shape}")
    except io.FileError as error:
        problem = error
    for axes in _AXES:
        with suppress(io.FileError):
            if (found := read_turned_like(source, footage, axes)).frames.shape[1:] in (shape, shape[:2]):
                return found
    raise problem


def _compare_exposures(dark: io.Footage, footage: io.Footage) -> None:
    own, times = dark.metadata.exposure_time, {each.exposure_time for each in footage.frame_metadata}
    if own and (other := next((time for time in times if time and abs(time / own - 1) > _SAME_EXPOSURE), None)):
        message = "the dark was exposed for %g s and a frame for %g s; it is subtracted as it is"
        logging.getLogger("fastsr").warning(message, own, other)
