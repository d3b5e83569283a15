"""What travels from the input files to the output file, beside the pixels."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.io.colour import RawColour, Signal
from fastsr.io.recording import Recording

MARKER = "fastsr"
"""The Software tag of written files. A folder's files that carry it are not taken for frames."""

Array = NDArray[Any]
Pair = tuple[float, float]

MICROMETRES_PER_INCH = 25_400


@dataclass(frozen=True)
class Metadata:
    """What an input says about its pixels. A field is None where the file is silent.

    Attributes
    ----------
    dtype : numpy.dtype
        The frames' type, and so the output's default type.
    pixel_size : tuple of float
        The (row, col) pitch in micrometres.
    icc_profile : bytes
        The colour profile.
    fits_header : str
        The FITS cards, as `astropy.io.fits.Header.fromstring` takes them.
    frame_rate, pixel_aspect : fractions.Fraction
        A video's frames per second, and its pixels' width over their height.
    raw : RawColour
        The colour settings of a camera raw file.
    white_balance : tuple of float
        Gains for red, green and blue that the writers apply if `raw` is None. No file sets them.
    inputs : tuple of pathlib.Path
        The files that were read. The writers refuse to replace them.
    exif : bytes
        The camera's tags that stay true of a result, as `PIL.Image.Exif.load` takes them.
    signal : Signal
        The colour tags and the depth of a video, or of a HEIC or AVIF picture.
    recording : Recording
        A video's timestamps and sound.
    saturation : float
        The value at which the sensor clips, for the keyword of `fastsr.super_resolve`.
    left_behind : tuple of str
        What the file holds that no output gets, such as its location.
    """

    dtype: np.dtype[Any] | None = None
    pixel_size: Pair | None = None
    icc_profile: bytes | None = field(default=None, repr=False)
    fits_header: str | None = field(default=None, repr=False)
    frame_rate: Fraction | None = None
    pixel_aspect: Fraction | None = None
    raw: RawColour | None = None
    white_balance: tuple[float, ...] | None = None
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    exif: bytes | None = field(default=None, repr=False)
    signal: Signal | None = None
    recording: Recording | None = None
    saturation: float | None = None
    left_behind: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """The input's metadata, and where the output's grid lies on the frames' grid."""

    metadata: Metadata
    scale: Pair = (1.0, 1.0)
    origin: Pair = (0.0, 0.0)

    @property
    def aspect(self) -> Fraction:
        """The width of an output pixel over its height."""
        return ((self.metadata.pixel_aspect or 1) * Fraction(self.scale[0] / self.scale[1])).limit_denominator(10_000)

    def density(self, micrometres: float) -> Pair | None:
        """Return how many output pixels span a length, in the (x, y) order of file headers."""
        size = self.metadata.pixel_size
        return size and (micrometres * self.scale[1] / size[1], micrometres * self.scale[0] / size[0])

    def profile(self, shape: tuple[int, ...]) -> bytes | None:
        """Return the colour profile if it describes this many channels, which a demosaiced input's does not."""
        profile = self.metadata.icc_profile
        space = {(): b"GRAY", (3,): b"RGB "}.get(shape[2:])
        return profile if profile and profile[16:20] == space else None
