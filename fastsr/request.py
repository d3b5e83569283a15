"""The keywords of `fastsr.super_resolve` that describe the problem, checked and turned into objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastsr import losses, priors, solvers
from fastsr.core.arrays import MOST_RATIO, Array, choose, finite
from fastsr.core.grid import Box, Grid, Scale
from fastsr.model.burst import Burst
from fastsr.model.gamma import Gamma
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, Blocks
from fastsr.model.noise import Noise
from fastsr.model.sharpening import Sharpening
from fastsr.psf import PSF, in_output_pixels, per_frame, split_sharpening

MODELS = ("auto", *GENERATORS, "dense")
EXTENTS = ("reference", "union")
TUNINGS = ("fitted", "holdout", "evidence", "variational")
MOST_SCALE = 64
_SMALLEST_ROI = 8  # frame pixels a side

FINE_ENOUGH = 1.5
"""The scale below which bilinear sampling errs more than the noise does, on sharp scenes."""


class Guess(NamedTuple):
    """As the `motion` keyword: a model, and matrices from an earlier window of a video for all but their `failures`."""

    model: str
    motion: Motion


class Correction(NamedTuple):
    """A motion that may be followed by matrices of a model, where they move it by more than `floor` frame pixels."""

    motion: Motion
    model: str
    floor: float


@dataclass(frozen=True, eq=False)
class Request:
    """What the user asked for. Whatever is None is to be estimated. Lighting, noise and start are normalised."""

    grid: Grid
    """That which the image is solved on."""
    reference: int | str
    """A frame's index, ``"auto"``, ``"mean"`` or ``"sharpest"``."""
    sharpest: int | None
    """How many frames to keep."""
    motion: Motion | str
    guess: Motion | None
    registration: Blocks | str | None
    lighting: Lighting | None
    psfs: tuple[PSF, ...] | None
    """Without the `sharpening`."""
    sharpening: Sharpening | None
    gamma: Gamma | None
    pattern: Array | bool
    """The (channel, row, col) offsets of the sensor, or whether to look for any."""
    noise: Noise | None
    saturation: float | None
    """In the units of the frames."""
    prior: priors.Prior
    loss: losses.Loss
    solver: solvers.Solver
    start: Array | str | None
    """A (plane, row, col) image, or ``"bilinear"``."""
    tuning: str
    marginalize: bool | float
    memory: float
    """The bytes that views of the frames may take."""
    extent: str = "reference"
    """What the output covers in the end. All is measured on `grid`, which is within the reference."""
    correction: Correction | None = None
    """If the motion counts as given because it came from the frames' coordinates, how it may still change."""

    @classmethod
    def of(cls, burst: Burst, scale: Scale, keywords: Mapping[str, Any], memory: float) -> "Request":
        """Check the keywords against a burst."""
        grid = _grid(burst, scale, keywords["roi"])
        motion, guess = keywords["motion"] if isinstance(keywords["motion"], Guess) else (keywords["motion"], None)
        motion, guess = _motion(burst, motion), guess and guess.resized(burst.stored_shape, burst.shape)
        psfs, sharpening = _psfs(burst, grid, keywords["psf"])
        prior = _part(keywords["prior"], priors.Prior, priors.NAMED, "prior")
        start = _start(burst, grid, keywords["x0"])
        factor = _oversampling(grid, keywords["oversampling"], psfs, prior)
        return cls(
            grid=grid.oversampled(factor),
            reference=_reference(burst, keywords["reference"]),
            sharpest=_sharpest(burst, keywords["sharpest"]),
            motion=motion,
            guess=guess,
            registration=_registration(keywords["registration"], motion),
            lighting=_lighting(burst, keywords["lighting"]),
            psfs=psfs,
            sharpening=sharpening,
            gamma=_gamma(keywords["gamma"]),
            pattern=_pattern(burst, keywords["pattern"]),
            noise=_noise(burst, keywords["noise"]),
            saturation=checked_saturation(keywords["saturation"]),
            prior=prior,
            loss=_part(keywords["loss"], losses.Loss, losses.NAMED, "loss"),
            solver=_part(keywords["solver"], solvers.Solver, solvers.NAMED, "solver"),
            start=start.repeat(factor, axis=1).repeat(factor, axis=2) if isinstance(start, np.ndarray) else start,
            tuning=_one_of(TUNINGS, keywords["tuning"], "tuning"),
            marginalize=_marginalize(keywords["marginalize"]),
            memory=memory,
            extent=_extent(burst, keywords),
        )

    @property
    def blocks(self) -> Blocks | None:
        """The settings of block matching, if it was asked for."""
        return self.registration if isinstance(self.registration, Blocks) else None


def _one_of(names: Sequence[str], given: object, keyword: str) -> str:
    return choose({name: name for name in names}, given, keyword)


def _part(given: Any, kind: Any, named: dict[str, Any], keyword: str) -> Any:
    """Return an object of some kind, or the default one of the class that is named."""
    return given if isinstance(given, kind) and not isinstance(given, type) else choose(named, given, keyword)()


def _grid(burst: Burst, scale: Scale, roi: Sequence[int] | None) -> Grid:
    grid = Grid.of(burst.stored_shape, scale, None if roi is None else _box(burst, roi))
    grid = grid if burst.enlargement == 1 else grid.of_frames(burst.shape)
    if grid.scale.max() > MOST_SCALE:
        raise ValueError(f"scale may be at most {MOST_SCALE / burst.enlargement:g}, not {scale!r}")
    return grid


def _box(burst: Burst, roi: Sequence[int]) -> Box:
    if np.shape(roi) != (4,) or np.asarray(roi).dtype.kind not in "ui":
        raise ValueError(f"roi must be four whole numbers, (top, left, rows, cols), not {roi!r}")
    box = Box.between(roi[:2], np.add(roi[:2], roi[2:], dtype=int))
    if min(box.corner) < 0 or min(box.shape) < _SMALLEST_ROI or (box.stop > burst.shape).any():
        raise ValueError(
            f"roi {tuple(roi)} must be at least {_SMALLEST_ROI} pixels a side "
            f"and lie within frames of shape {burst.shape}"
        )
    return box


def _extent(burst: Burst, keywords: Mapping[str, Any]) -> str:
    extent = _one_of(EXTENTS, keywords["extent"], "extent")
    if extent == "union" and keywords["roi"] is not None:
        raise ValueError('extent="union" covers every frame, so it does not go with an roi')
    if (extent == "union" or (burst.shapes != burst.shape).any()) and not isinstance(keywords["x0"], str | None):
        raise ValueError("x0 cannot be an image when the output's shape is only known after registration")
    return extent


def _reference(burst: Burst, reference: Any) -> int | str:
    if isinstance(reference, str):
        return _one_of(("auto", "mean", "sharpest"), reference, "reference, unless it is a frame's index,")
    if not isinstance(reference, Integral) or not -burst.count <= int(reference) < burst.count:
        raise ValueError(f"reference must be the index of one of the {burst.count} frames, not {reference!r}")
    return int(reference) % burst.count


def _sharpest(burst: Burst, sharpest: Any) -> int | None:
    if sharpest is None:
        return None
    positive = isinstance(sharpest, float | int | np.number) and 0 < sharpest < np.inf
    if not (positive and (sharpest < 1 or sharpest == np.floor(sharpest))):
        raise ValueError(f"sharpest must be a number of frames, or a share of them below 1, not {sharpest!r}")
    return int(sharpest) if sharpest >= 1 else max(round(float(sharpest) * burst.count), 1)


def _motion(burst: Burst, motion: Any) -> Motion | str:
    if isinstance(motion, str):
        return _one_of(MODELS, motion, "motion")
    given = motion if isinstance(motion, Motion) else Motion.from_matrices(motion)
    given.check(burst.stored_shape, burst.count)
    return given.resized(burst.stored_shape, burst.shape)


def _registration(method: Any, motion: Motion | str) -> Blocks | str | None:
    if method is None:
        return None
    if isinstance(motion, Motion):
        raise ValueError("registration has nothing to do when the motion is given")
    methods: dict[str, Blocks | str] = {"direct": "direct", "landmarks": "landmarks", "blocks": Blocks()}
    return method if isinstance(method, Blocks) else choose(methods, method, "registration")


def _lighting(burst: Burst, lighting: Any) -> Lighting | None:
    if isinstance(lighting, bool):
        return None if lighting else Lighting(np.ones(burst.count), np.zeros(burst.count))
    if not isinstance(lighting, Lighting) or len(lighting.gains) != burst.count:
        raise ValueError(f"lighting must be True, False, or the Lighting of {burst.count} frames")
    normalised: Lighting = lighting.converted(burst.levels.centre, burst.levels.unit)
    if normalised.gains.min() < 1 / MOST_RATIO or np.abs(normalised.table).max() > MOST_RATIO:
        raise ValueError("the gains or the offsets of lighting are out of all proportion to the frames")
    return normalised


def _psfs(burst: Burst, grid: Grid, psf: Any) -> tuple[tuple[PSF, ...] | None, Sharpening | None]:
    if psf is None:
        return None, None
    psfs = per_frame(psf, burst.count)
    if (width := max(each.reach(grid.scale) for each in set(psfs))) > max(burst.shape):
        raise ValueError(f"the PSF reaches {width:.0f} frame pixels, which is further than frames of {burst.shape} do")
    # A mosaic's neighbours have other colours.
    return split_sharpening(psfs) if burst.mosaic is None else (psfs, None)


def _oversampling(grid: Grid, factor: Any, psfs: tuple[PSF, ...] | None, prior: priors.Prior) -> int:
    """Return the factor. A kernel in output pixels, or a prior that the user chose, is meant for the output's grid."""
    tied = any(map(in_output_pixels, psfs or ()))
    if factor is None:
        return 2 if grid.scale.min() < FINE_ENOUGH and prior == priors.HuberBlend() and not tied else 1
    if not (isinstance(factor, Integral) and int(factor) in (1, 2)):
        raise ValueError(f"oversampling must be 1 or 2, not {factor!r}")
    if tied and factor != 1:
        raise ValueError("with oversampling, a PSF kernel needs its own: use fastsr.psf.Kernel(values, oversampling)")
    return int(factor)


def _gamma(gamma: Any) -> Gamma | None:
    return gamma if isinstance(gamma, Gamma | None) else Gamma(gamma)


def _pattern(burst: Burst, pattern: Any) -> Array | bool:
    if isinstance(pattern, bool):
        return pattern
    if (offsets := finite(pattern, "pattern")).shape != (shape := tuple(burst.stack.shape[1:])):
        raise ValueError(f"pattern must be True, False, or offsets in a frame's shape {shape}, not {offsets.shape}")
    offsets = np.atleast_3d(offsets) / burst.levels.units
    if np.abs(offsets).max() > MOST_RATIO:
        raise ValueError("pattern is out of all proportion to the frames; give it in their units")
    return np.array(np.moveaxis(offsets, 2, 0), burst.dtype, order="C")


def _noise(burst: Burst, noise: Any) -> Noise | None:
    if noise is None:
        return None
    if not isinstance(noise, Noise):
        noise = Noise(np.array(np.tile(noise, burst.count) if np.ndim(noise) == 0 else noise))
    if len(noise.sigmas) != burst.count:
        raise ValueError(f"there are {len(noise.sigmas)} noise levels for {burst.count} frames")
    if noise.shares is not None and len(noise.shares) != burst.count:
        raise ValueError(f"the noise has {len(noise.shares)} shares for {burst.count} frames")
    if noise.channels is not None and len(noise.channels) != burst.channels:
        raise ValueError(f"the noise has {len(noise.channels)} channels, but the frames have {burst.channels}")
    normalised: Noise = noise.converted(burst.levels.centre, burst.levels.unit)
    if np.median(normalised.sigmas) > np.sqrt(MOST_RATIO):
        raise ValueError(
            f"a noise of {np.median(noise.sigmas):g} is out of all proportion to frames that vary by "
            f"{burst.levels.unit:.3g}; give it in their units"
        )
    if max(abs(normalised.slope), abs(normalised.level), normalised.misalignment) > MOST_RATIO:
        raise ValueError("the slope, the level or the misalignment of the noise is out of all proportion to the frames")
    return replace(normalised, sigmas=np.clip(normalised.sigmas, 1 / MOST_RATIO, MOST_RATIO))


def checked_saturation(saturation: Any) -> float | None:
    """Return the keyword `saturation` as a number, or None."""
    if not (saturation is None or (isinstance(saturation, Real) and np.isfinite(float(saturation)))):
        raise ValueError(f"saturation must be a finite number, in the units of the frames, not {saturation!r}")
    return None if saturation is None else float(saturation)


def _start(burst: Burst, grid: Grid, x0: Any) -> Array | str | None:
    if x0 is None:
        return None
    if isinstance(x0, str):
        return _one_of(("bilinear",), x0, "x0, unless it is an image,")
    if (start := finite(x0, "x0")).shape != (shape := burst.output_shape(grid.image_shape)):
        raise ValueError(f"x0 must have the output's shape {shape}, not {start.shape}")
    start = (np.atleast_3d(start) - burst.levels.centres) / burst.levels.units
    if np.abs(start).max() > MOST_RATIO:
        raise ValueError("x0 is out of all proportion to the frames; give it in their units")
    return np.array(np.moveaxis(start, 2, 0), burst.dtype, order="C")


def _marginalize(marginalize: Any) -> bool | float:
    if not (isinstance(marginalize, Real) and 0 <= float(marginalize) <= 1):
        raise ValueError(f"marginalize must be True, False or up to 1 frame pixel, not {marginalize!r}")
    return marginalize if isinstance(marginalize, bool) else float(marginalize)
