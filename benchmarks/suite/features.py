"""One run for each feature, to be made through the function or through the command."""

import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastsr

from . import bursts

_WINDOW = 9


class Feature(NamedTuple):
    """The kind of frames, and the keywords that differ from the defaults."""

    keywords: dict[str, Any]
    kind: str = "grey"

    def frames(self, side: int) -> bursts.Array:
        if self.kind == "bayer":
            return bursts.bayer(side).frames
        if self.kind == "phone":
            return bursts.phone(side).frames
        if self.kind in bursts.FLAWS:
            return bursts.burst(side, flaws=bursts.FLAWS[self.kind]).frames
        frames = (bursts.burst(side, colour=True) if self.kind == "colour" else bursts.burst(side)).frames
        if self.kind == "masked":
            return np.where(np.random.default_rng(0).random(frames.shape) < 0.05, np.float32("nan"), frames)
        if self.kind == "hot":
            return frames + np.float32(1000) * (np.random.default_rng(0).random(frames.shape[1:]) < 0.003)
        return frames

    def call(self, frames: bursts.Array) -> object:
        if self.kind == "video":
            return list(fastsr.super_resolve_video(frames, 2, **self.keywords))
        return fastsr.super_resolve(frames, 2, **self.keywords)

    def save(self, frames: bursts.Array, folder: Path) -> None:
        """Write the frames for `command`."""
        np.save(folder / "frames.npy", frames.clip(0, 255).astype(np.uint8) if self.kind == "video" else frames)

    def command(self, folder: Path) -> None:
        """Run the command, in a new process, on the frames that were saved."""
        output = "out.mkv" if self.kind == "video" else "out.tif"
        options = [
            "--std=std.tif" if name == "uncertainty" else f"--{name}={value}" for name, value in self.keywords.items()
        ]
        arguments = ["frames.npy", "--scale=2", "--overwrite", "-o", output, *options]
        subprocess.run([sys.executable, "-m", "fastsr", *arguments], cwd=folder, check=True, capture_output=True)


def _choices(keyword: str, values: list[str]) -> dict[str, Feature]:
    return {f"{keyword}={value}": Feature({keyword: value}) for value in values}


FEATURES = {
    "default": Feature({}),
    "colour": Feature({}, "colour"),
    "phone": Feature({}, "phone"),
    "bayer": Feature({"bayer": "RGGB"}, "bayer"),
    "masks": Feature({}, "masked"),
    "hot pixels": Feature({}, "hot"),
    **{name: Feature({}, name) for name in bursts.FLAWS},
    "gamma=2.2": Feature({"gamma": 2.2}),
    "oversampling=2": Feature({"oversampling": 2}),
    "tiles": Feature({"tile": 256}),
    "uncertainty": Feature({"uncertainty": True}),
    "video out": Feature({"window": _WINDOW}, "video"),
    **_choices("reference", ["mean"]),
    **_choices("motion", [*bursts.MODELS, "dense"]),
    **_choices("registration", ["landmarks", "blocks"]),
    **_choices("prior", list(fastsr.priors.NAMED)),
    **_choices("loss", ["squared", "l1"]),
    **_choices("solver", ["steepest", "stochastic"]),
}
