"""The formats that imageio knows by plugins other than Pillow, such as DICOM."""

from functools import partial
from pathlib import Path

import imageio.v3 as iio

from fastsr.core.arrays import Array
from fastsr.io.axes import Axes, guess
from fastsr.io.clip import Clip, Hints
from fastsr.io.formats import plugin_for
from fastsr.io.metadata import Metadata


def _decoded(path: Path) -> Array:
    return iio.imread(path, plugin=str(plugin_for(path)))


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a file by decoding it, which is all that every plugin offers."""
    pixels = _decoded(path)
    axes = Axes.resolve(path, pixels.shape, hints.axes or guess(pixels.shape, alone=hints.alone))
    return axes.clip(path, Metadata(pixels.dtype), partial(_decoded, path), windowed=False)
