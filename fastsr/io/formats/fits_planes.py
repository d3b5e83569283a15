"""The planes beside a FITS image: its flags become masks, and its errors weights."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastsr.core.arrays import Array
from fastsr.io.clip import WHOLE, Opener, Reader

FLAGS = ("DQ", "MASK", "BPM", "FLAGS", "QUALITY")
POWERS = {"ERR": 2, "ERROR": 2, "SIGMA": 2, "RMS": 2, "UNCERT": 2, "VAR": 1, "VARIANCE": 1} | dict.fromkeys(
    ("WHT", "WEIGHT", "WEIGHTS", "IVAR", "IVM", "INVVAR"), -1
)
"""For the name of each plane, the power of its values that is a variance."""

_UNCERTAINTIES = {"VarianceUncertainty": 1, "InverseVariance": -1}  # the UTYPE of astropy's CCDData
_HEAVIEST = 4.0  # the most that a sample counts, in usual weights
_SAMPLED = 1 << 20  # pixels of a frame from which its noise is modelled
_BRIGHTEST = 25  # of those pixels, which tell how the variance grows with the light
_STRIDE = 7  # between those that tell the sky; it is prime, so that they come from all columns
_BETTER_PART = 0.25  # the quantile of the variances that counts as usual
_LEAST_VARIANCE = 0.25  # of the sky's, below which the model does not go
_MOST_MODELS = 4096  # frames whose noise model is kept


def beside(units: Any, science: Any, names: Any) -> Any:
    """Return the first plane with one of some names that belongs to an image, or None."""
    planes = [unit for unit in units if unit.is_image and unit.shape == science.shape and unit.ver == science.ver]
    return next((unit for name in names for unit in planes if unit.name == name and unit is not science), None)


def harmful_bits(header: Any, flags: Any) -> int:
    """Return the flags that make a pixel unusable: all, but for those that some pipelines set on good ones."""
    if header.get("TELESCOP") == "JWST":
        return 1  # DO_NOT_USE; the others tell of what the pipeline has mended
    harmless = [bit for key, bit in flags.header.items() if re.fullmatch(r"MP_DETECTED\w*", key) and bit in range(63)]
    return ~sum({1 << int(bit) for bit in harmless})


def power_of(errors: Any) -> int:
    """Return the power of a plane's values that is a variance."""
    return _UNCERTAINTIES.get(errors.header.get("UTYPE"), POWERS[errors.name])


@dataclass(frozen=True, eq=False)
class Weights:
    """Opens the weights of a file's frames.

    A weight is the variance that is usual in its frame for a pixel of that brightness, over the pixel's own. The plain
    inverse would favour samples that happen to be low, and let the prior take flux from stars. How noisy a whole
    frame is, the restoration measures by itself.
    """

    values: Opener
    shape: tuple[int, ...]
    flags: Opener | None
    harmful: int
    errors: Opener | None
    power: int
    blank: int | None

    def __call__(self) -> Reader:
        """Open the file."""
        values, flags, errors = self.values(), self.flags and self.flags(), self.errors and self.errors()

        def read(*window: Any) -> Array:
            weights: Any = True
            if flags:
                weights = np.nan_to_num(flags(*window), nan=1).astype(np.int64) & self.harmful == 0
            if self.blank is not None:
                weights = weights & (values(*window) != self.blank)
            if errors:
                weights = weights * self._relative(values, errors, *window)
            return np.asarray(np.atleast_3d(weights).min(axis=2))

        return read

    def _relative(self, values: Reader, errors: Reader, index: int, rows: slice, cols: slice) -> Array:
        variances = _variances(errors(index, rows, cols), self.power)
        if (model := _model_of(self, index)) is None:  # a plane that was never filled in
            return np.ones(variances.shape, np.float32)
        sky, floor, slope = model
        with np.errstate(all="ignore"):
            usual = np.maximum(floor + slope * (values(index, rows, cols) - sky), _LEAST_VARIANCE * floor)
            return np.asarray(np.nan_to_num(np.minimum(usual / variances, _HEAVIEST)), np.float32)


def _variances(plane: Array, power: int) -> Array:
    """Return the variances, which are infinite where a plane has no positive number."""
    with np.errstate(all="ignore"):
        return np.where(plane > 0, plane.astype(float) ** power, np.inf)


@lru_cache(_MOST_MODELS)  # it outlasts the readers, of which only a few stay open
def _model_of(weights: Weights, index: int) -> tuple[float, float, float] | None:
    """Return the noise model of a band across the middle of a frame."""
    assert weights.errors
    height, *rest = weights.shape
    rows = min(max(_SAMPLED // int(np.prod(rest)), 1), height)
    window = index, slice((height - rows) // 2, (height + rows) // 2), WHOLE
    return _noise_model(weights.values()(*window), _variances(weights.errors()(*window), weights.power))


def _noise_model(values: Array, variances: Array) -> tuple[float, float, float] | None:
    """Return the sky's level, the variance there, and its growth with the level, in the better part of a frame."""
    if not (known := np.isfinite(values) & np.isfinite(variances) & (variances > 0)).any():
        return None
    values, variances = values[known].astype(float), variances[known]
    sky, floor, slope = float(np.median(values[::_STRIDE])), float(np.quantile(variances[::_STRIDE], _BETTER_PART)), 0.0
    light = values - sky
    bright = np.argpartition(-light / np.sqrt(variances), min(_BRIGHTEST, len(light) - 1))[:_BRIGHTEST]
    bright = bright[light[bright] > 0]
    for _ in range(2 if len(bright) else 0):
        slope = max(float(np.median((variances[bright] - floor) / light[bright])), 0)
        floor = max(float(np.quantile((variances - slope * light)[::_STRIDE], _BETTER_PART)), _LEAST_VARIANCE * floor)
    return sky, floor, slope
