"""Opening the frames and masks, and deciding where their pixels wait."""

import math
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastsr import io
from fastsr.cli.gaps import Filled
from fastsr.io.finding import as_paths, expand
from fastsr.model.stack import depth_is_not_time


class _Product:
    """The files' own masks, times one mask for all or one for each stored frame, which may hold several fields."""

    def __init__(self, own: Any, given: Any, fields: int) -> None:
        self._own, self._given, self._fields = own, given, fields
        self.shape, self.dtype, count = own.shape, np.result_type(own.dtype, given.dtype), len(own) // fields
        if given.shape not in (self.shape[1:], (count, *self.shape[1:])):
            raise ValueError(f"masks of shape {given.shape} do not fit {count} frames of {self.shape[1:]}")

    def __getitem__(self, key: Any) -> Any:
        field, *window = key if isinstance(key, tuple) else (key,)
        frame = (field // self._fields,) if self._given.ndim == 3 else ()
        return self._own[key] * self._given[(*frame, *window)]


def open_footage(options: Namespace) -> io.Footage:
    """Open the frames lazily, with the masks of ``--masks``; the metadata lists every file that is read."""
    others = tuple(path for path in (options.psf, options.load_motion, options.prior_file) if isinstance(path, Path))
    masks = io.read(options.masks, lazy=True) if options.masks else None
    others += masks.metadata.inputs if masks else ()
    calibration = (path for source in as_paths(filter(None, (options.dark, options.flat))) for path in expand(source))
    not_frames = [path.absolute() for path in (*others, *calibration)]  # a bare name would hold in every folder
    footage = io.read(
        options.inputs,
        select=options.frames,
        exclude=[*(options.exclude or ()), *not_frames],
        lazy=True,
        axes=options.axes,
        dataset=options.dataset,
        volumes=True,
        fields=options.fields,
        keep_location=options.keep_location,
        cache_folder=options.output.parent,
    )
    if footage.planes and len(footage.frames) == 1 and not (options.axes or options.frames):
        raise io.FileError(f"{footage.metadata.inputs[0]}: {depth_is_not_time(len(footage.planes))}")
    if masks and masks.frames.ndim != 3:
        raise io.FileError(f"{options.masks}: masks must be grey images")
    if masks:
        single = len(masks.frames) == 1
        filled = Filled(masks if single else io.read(options.masks, select=options.frames, lazy=True), np.False_)
        given: Any = filled[0] if single else filled
        # They replace alpha, but what is flagged or absent stays so.
        if footage.masks is not None and (footage.fields or footage.metadata.geo or footage.metadata.fits_header):
            given = _Product(footage.masks, given, 2 if footage.fields else 1)
        footage = replace(footage, masks=given)
    return replace(
        footage,
        bayer=options.bayer or footage.bayer,
        metadata=replace(footage.metadata, inputs=footage.metadata.inputs + others),
    )


def held(stack: Any, memory: float) -> Any:
    """Return a lazy stack as an array if it takes at most `memory` bytes, since that is quicker to read."""
    fits = isinstance(stack, io.LazyFrames | Filled) and math.prod(stack.shape) * stack.dtype.itemsize <= memory
    return stack.loaded() if fits else stack
