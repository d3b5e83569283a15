"""From raw counts and HDR signals to the sRGB that an ordinary viewer shows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastsr.core.arrays import Array

# Codes of ITU-T H.273. The first three name primaries and matrices alike; PQ and HLG are transfer curves.
BT709, UNSPECIFIED, BT2020 = 1, 2, 9
_DISPLAY_P3, _PQ, _HLG = 12, 16, 18
_D65 = (0.3127, 0.3290)
# The (x, y) of red, green and blue. Other primaries are near enough to sRGB, or are not seen.
_PRIMARIES = {
    BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    _DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_PAPER_WHITE = 203.0  # cd/m² of diffuse white in HDR, by ITU-R BT.2408
_BRIGHTEST = {_PQ: 10_000.0, _HLG: 1000.0}  # cd/m², by ITU-R BT.2100
_BRACKETED = 1.2  # the least ratio of exposures that is meant: cameras bracket by a third of a stop or more
_CLIPPED = 0.99  # of white: highlights above it were clipped, and reach as far as the darker frames show
_KNEE = 0.6  # the share of white up to which tones stay in proportion; it is above skin and most paint


def xyz_from_rgb(primaries: int = BT709) -> Array:
    """Return the matrix from linear RGB, by default sRGB, to XYZ."""
    *colours, white = ((x / y, 1, (1 - x - y) / y) for x, y in (*_PRIMARIES[primaries], _D65))
    columns = np.transpose(colours)
    return np.asarray(columns * np.linalg.solve(columns, white))


def profile(primaries: int = BT709, *, linear: bool = False) -> bytes:
    """Return an ICC profile with sRGB's curve, or with none."""
    import imagecodecs

    if primaries == BT709 and not linear:
        return imagecodecs.cms_profile("srgb")
    curve: dict[str, Any] = {"gamma": 1.0}
    if not linear:
        levels = np.linspace(0, 1, 1024)
        light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)  # IEC 61966-2-1
        curve = {"transferfunction": np.rint(65535 * light).astype(np.uint16)}
    corners = [number for corner in _PRIMARIES[primaries] for number in (*corner, 1.0)]
    return imagecodecs.cms_profile("rgb", whitepoint=(*_D65, 1.0), primaries=corners, **curve)


def _shown(light: Array, peak: float) -> Array:
    """Return the sRGB of linear (..., channel) light, with highlights compressed so that `peak` is white."""
    if peak > 1:  # Reinhard's curve from the knee up, on the strongest channel so that hues stay
        strongest = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
        over, room = (strongest - _KNEE) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
        light = light * (_KNEE + (1 - _KNEE) * over * (1 + over / room**2) / (1 + over)) / strongest
    toe = 0.0031308  # sRGB's curve, by IEC 61966-2-1
    return np.where(light <= toe, 12.92 * light, 1.055 * np.maximum(light, toe) ** (1 / 2.4) - 0.055)


@dataclass(frozen=True)
class Signal:
    """What the values of a video or a HEIC or AVIF picture mean. They span their type from black to white.

    Attributes
    ----------
    primaries, transfer, matrix : int
        The codes of ITU-T H.273, in which 2 is unspecified.
    bits : int
        The depth in the file.
    """

    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    matrix: int = UNSPECIFIED
    bits: int = 8

    @property
    def hdr(self) -> bool:
        """Whether the values are PQ or HLG."""
        return self.transfer in _BRIGHTEST

    @property
    def wide(self) -> bool:
        """Whether the colours are BT.2020 or Display P3, and would look dull if taken for sRGB."""
        return self.primaries != BT709 and self.primaries in _PRIMARIES

    def develop(self, values: Array) -> Array:
        """Tone-map an HDR image to sRGB, by the formulas of ITU-R BT.2100.

        Parameters
        ----------
        values : (row, col) or (row, col, channel) ndarray
            The signal, from 0 to 1.

        Returns
        -------
        ndarray
            Of the same shape, from 0 to 1.
        """
        if values.ndim == 2:
            return self.develop(values[..., None])[..., 0]
        values, primaries = np.clip(values, 0, 1), self.primaries if self.primaries in _PRIMARIES else BT2020
        to_xyz, grey = xyz_from_rgb(primaries).astype(np.float32), values.shape[-1] == 1
        if self.transfer == _PQ:
            power = values ** (1 / 78.84375)
            light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
        else:
            light = np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.559911) / 0.178833) + 0.284669) / 12)
            light *= (light if grey else light @ to_xyz[1:2].T) ** 0.2
        if not grey:
            light = np.maximum(light @ np.linalg.solve(xyz_from_rgb(), to_xyz).T.astype(np.float32), 0)
        peak = _BRIGHTEST[self.transfer] / _PAPER_WHITE
        return np.minimum(_shown(light * peak, peak), 1)


@dataclass(frozen=True)
class RawColour:
    """How a camera's sensor counts become sRGB.

    Attributes
    ----------
    black_level, white_balance : tuple of float
        For red, green and blue. The smallest white balance gain is 1.
    white_level : float
        The count at which the sensor saturates.
    matrix : tuple of tuple of float
        Takes balanced camera RGB to linear sRGB.
    exposure : float
        The gain on the light in a developed picture.
    highlights : float
        The linear level of the frame's highlights. If `exposure` takes them past white, they are compressed.
    headroom : float
        How many times the white level the image is known up to, which is more than 1 if some frames are darker.
    dng_tags : tuple
        The camera's colour calibration for a DNG file, as tifffile's ``extratags``.
    """

    black_level: tuple[float, ...]
    white_level: float
    white_balance: tuple[float, ...]
    matrix: tuple[tuple[float, ...], ...]
    exposure: float = 1.0
    highlights: float = 0.0
    headroom: float = 1.0
    dng_tags: tuple[tuple[Any, ...], ...] = field(default=(), repr=False)

    def bracketed(self, gains: Array) -> "RawColour":
        """Return the settings for an image from frames of these brightnesses, in which the reference's is 1."""
        if (headroom := 1 / float(gains.min())) < _BRACKETED:
            return self
        return replace(self, headroom=headroom, highlights=headroom if self.highlights > _CLIPPED else self.highlights)

    def normalised(self, counts: Array) -> Array:
        """Return the camera's own RGB, from 0 at black to 1 at the brightest that is known."""
        black = np.array(self.black_level, np.float32)
        return np.asarray(((counts - black) / (self.white_level - black) / self.headroom).clip(0, 1))

    def balance(self, counts: Array) -> Array:
        """Return camera RGB in which black is 0 and white is 1."""
        black = np.array(self.black_level, np.float32)
        return np.asarray((counts - black) * (np.array(self.white_balance, np.float32) / (self.white_level - black)))

    def linear(self, counts: Array) -> Array:
        """Return linear sRGB, unclipped."""
        return np.asarray(self.balance(counts) @ np.array(self.matrix, np.float32).T)

    def develop(self, counts: Array) -> Array:
        """Turn the sensor's counts into sRGB for display.

        Parameters
        ----------
        counts : (..., 3) ndarray
            Red, green and blue, as in the image that `fastsr.super_resolve` makes of raw frames.

        Returns
        -------
        (..., 3) ndarray
            Nominally from 0 to 1.
        """
        # Green saturates first, so highlights turn pink unless all channels stop at its limit.
        light = np.minimum(self.balance(counts), self.headroom) @ (self.exposure * np.array(self.matrix, np.float32).T)
        return _shown(light, self.exposure * self.highlights)
