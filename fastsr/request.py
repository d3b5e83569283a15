"""The keywords of `fastsr.super_resolve` that describe the problem, checked and turned into objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastsr import losses, priors, solvers
from fastsr.core.arrays import Array, choose, finite
from fastsr.core.grid import Box, Grid, Scale
from fastsr.model.burst import Burst
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS
from fastsr.model.noise import Noise
from fastsr.psf import PSF, PSFLike, per_frame
from fastsr.registration.blocks import Blocks
from fastsr.registration.sharpness import sharpness

MODELS = ("auto", *GENERATORS, "dense")
TUNINGS = ("holdout", "evidence", "variational")
MOST_SCALE = 64


@dataclass(frozen=True)
class Request:
    """What the user asked for. Whatever is None is to be estimated; values are in the units of the frames."""

    grid: Grid
    frames: Array
    """The frames to look at."""
    reference: int | None
    """None stands for the mean of the frames."""
    motion: Motion | str
    registration: Blocks | str | None
    lighting: Lighting | None
    psfs: tuple[PSF, ...] | None
    noise: Noise | None
    prior: priors.Prior
    loss: losses.Loss
    solver: solvers.Solver
    start: Array | str | None
    """An image is normalised already, as (plane, row, col)."""
    tuning: str
    marginalize: bool | float
    guess: Motion | None = None
    """Matrices from an earlier window of a video, for all frames but its `failures`."""

    @classmethod
    def of(
        cls,
        burst: Burst,
        scale: Scale,
        *,
        reference: int | str = 0,
        motion: Motion | str = "auto",
        registration: Blocks | str | None = None,
        roi: Sequence[int] | None = None,
        sharpest: float | None = None,
        lighting: Lighting | bool = True,
        psf: PSFLike | None = None,
        noise: Noise | float | Sequence[float] | None = None,
        prior: priors.Prior | str = "huber-blend",
        loss: losses.Loss | str = "robust",
        solver: solvers.Solver | str = "cg",
        x0: Any = None,
        tuning: str = "holdout",
        marginalize: bool | float = False,
    ) -> "Request":
        """Check the keywords against a burst."""
        grid = Grid.of(burst.shape, scale, _box(roi, burst))
        if grid.scale.max() > MOST_SCALE:
            raise ValueError(f"scale may be at most {MOST_SCALE}, not {scale!r}")
        if not isinstance(motion, str):
            motion = motion if isinstance(motion, Motion) else Motion.from_matrices(motion)
            motion.check(burst.shape, burst.count)
        else:
            choose(dict.fromkeys(MODELS), motion, "motion")
        if registration is not None:
            methods: dict[str, Blocks | str] = {"direct": "direct", "landmarks": "landmarks", "blocks": Blocks()}
            registration = (
                registration if isinstance(registration, Blocks) else choose(methods, registration, "registration")
            )
            if isinstance(motion, Motion):
                raise ValueError("registration has nothing to do when the motion is given")
        if isinstance(lighting, bool):
            known = None if lighting else Lighting(np.ones(burst.count), np.zeros(burst.count))
        elif not isinstance(known := lighting, Lighting) or len(known.gains) != burst.count:
            raise ValueError(f"lighting must be True, False, or the Lighting of {burst.count} frames")
        if noise is not None:
            noise = (
                noise
                if isinstance(noise, Noise)
                else Noise(np.array(np.tile(noise, burst.count) if np.ndim(noise) == 0 else noise))
            )
            if len(noise.sigmas) != burst.count:
                raise ValueError(f"there are {len(noise.sigmas)} noise levels for {burst.count} frames")
        choose(dict.fromkeys(TUNINGS), tuning, "tuning")
        if not (isinstance(marginalize, Real) and 0 <= float(marginalize) <= 1):
            raise ValueError(f"marginalize must be True, False or up to 1 frame pixel, not {marginalize!r}")
        psfs = None if psf is None else per_frame(psf, burst.count)
        parts = (
            _part(prior, priors.Prior, priors.NAMED, "prior"),
            _part(loss, losses.Loss, losses.NAMED, "loss"),
            _part(solver, solvers.Solver, solvers.NAMED, "solver"),
        )
        start = _start(x0, burst, grid)
        frames, index = _frames(burst, reference, sharpest)
        return cls(grid, frames, index, motion, registration, known, psfs, noise, *parts, start, tuning, marginalize)


def _part(given: Any, kind: Any, named: dict[str, Any], keyword: str) -> Any:
    """Return an object of some kind, or the default one of the class that is named."""
    return given if isinstance(given, kind) and not isinstance(given, type) else choose(named, given, keyword)()


def _box(roi: Sequence[int] | None, burst: Burst) -> Box | None:
    if roi is None:
        return None
    if np.shape(roi) != (4,) or np.asarray(roi).dtype.kind not in "ui":
        raise ValueError(f"roi must be four whole numbers, (top, left, rows, cols), not {roi!r}")
    box = Box.between(roi[:2], np.add(roi[:2], roi[2:], dtype=int))
    if min(box.corner) < 0 or min(box.shape) < 8 or (box.stop > burst.shape).any():
        raise ValueError(
            f"roi {tuple(roi)} must be at least 8 pixels a side and lie within frames of shape {burst.shape}"
        )
    return box


def _start(x0: Any, burst: Burst, grid: Grid) -> Array | str | None:
    if x0 is None or isinstance(x0, str):
        return None if x0 is None else choose({"bilinear": "bilinear"}, x0, "x0, unless it is an image,")
    if (start := finite(x0, "x0")).shape != (shape := burst.output_shape(grid.image_shape)):
        raise ValueError(f"x0 must have the output's shape {shape}, not {start.shape}")
    return np.array(np.moveaxis((np.atleast_3d(start) - burst.centres) / burst.units, 2, 0), burst.dtype, order="C")


def _frames(burst: Burst, reference: int | str, sharpest: float | None) -> tuple[Array, int | None]:
    """Return the frames to look at and the reference, which is always one of them."""
    count, index = burst.count, None
    if isinstance(reference, str):
        choose({"mean": None, "sharpest": None}, reference, "reference, unless it is a frame's index,")
    elif not isinstance(reference, Integral) or not -count <= reference < count:
        raise ValueError(f"reference must be the index of one of the {count} frames, not {reference!r}")
    else:
        index = reference % count
    if sharpest is not None and not (
        isinstance(sharpest, (float, Integral)) and sharpest > 0 and (sharpest < 1 or sharpest % 1 == 0)
    ):
        raise ValueError(f"sharpest must be a number of frames, or a share of them below 1, not {sharpest!r}")
    if sharpest is None and reference != "sharpest":
        return np.arange(count), index
    order = np.argsort(-sharpness(burst), kind="stable")
    index = int(order[0]) if reference == "sharpest" else index
    order = order if index is None else np.r_[index, order[order != index]]
    return np.sort(order[: sharpest and int(sharpest if sharpest >= 1 else max(round(sharpest * count), 1))]), index
