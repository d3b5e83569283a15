"""Fast multi-frame super-resolution: a burst of frames in, one sharper image out."""

import importlib
from typing import TYPE_CHECKING, Any

from fastsr import losses, priors, psf, scenes, solvers
from fastsr.api import register, super_resolve, warm_up
from fastsr.core.version import __version__
from fastsr.metrics import psnr, ssim
from fastsr.model.gamma import Gamma
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.motion.models import Blocks
from fastsr.model.noise import Noise
from fastsr.result import Result
from fastsr.simulation import Flaws, simulate
from fastsr.tiling.delivery import Cancelled, State
from fastsr.video import super_resolve_video
from fastsr.volume import super_resolve_volume

if TYPE_CHECKING:
    from fastsr import io
    from fastsr.model.operator import ImagingOperator

__all__ = [
    "Blocks",
    "Cancelled",
    "Flaws",
    "Gamma",
    "ImagingOperator",
    "Lighting",
    "Motion",
    "Noise",
    "Result",
    "State",
    "__version__",
    "io",
    "losses",
    "priors",
    "psf",
    "psnr",
    "register",
    "scenes",
    "simulate",
    "solvers",
    "ssim",
    "super_resolve",
    "super_resolve_video",
    "super_resolve_volume",
    "warm_up",
]


def __getattr__(name: str) -> Any:
    # These take a good part of a second to import, and most programs need only some of them.
    if name == "ImagingOperator":
        return importlib.import_module("fastsr.model.operator").ImagingOperator
    if name in ("io", "plot"):
        return importlib.import_module(f"fastsr.{name}")
    raise AttributeError(f"module 'fastsr' has no attribute {name!r}")
