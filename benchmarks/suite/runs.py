"""The time and peak memory of whole runs, through the function and the command. The peaks include `setup`."""

import subprocess
import sys
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastsr

from . import bursts
from .features import FEATURES

_FIRST_RUN = """
import numpy
import fastsr
fastsr.super_resolve(numpy.load({frames!r}), 2)
"""


class Sizes:
    params = (["3x32", "12x32", "500x64", "3x256", "12x256", "48x256", "12x512", "12x1024"],)
    param_names = ("frames x side",)

    def setup(self, size: str) -> None:
        count, side = map(int, size.split("x"))
        self.frames = bursts.frames_of(side, count)
        self.time_run(size)

    def time_run(self, size: str) -> None:
        fastsr.super_resolve(self.frames, 2)

    def peakmem_run(self, size: str) -> None:
        self.time_run(size)


class Features:
    params = (list(FEATURES),)
    param_names = ("feature",)

    def setup(self, name: str) -> None:
        self.frames = FEATURES[name].frames(256)
        self.time_run(name)

    def time_run(self, name: str) -> None:
        FEATURES[name].call(self.frames)


class Phone:
    """Colour JPEGs with lens distortion, which need dense motion."""

    params = ([512, 1024],)
    param_names = ("side",)
    timeout = 300

    def setup(self, side: int) -> None:
        self.frames = bursts.phone(side).frames
        self.time_run(side)

    def time_run(self, side: int) -> None:
        fastsr.super_resolve(self.frames, 2)

    def peakmem_run(self, side: int) -> None:
        self.time_run(side)


class Budget:
    """What the arrays of a run take at most, besides the frames and the image, as a share of `memory`."""

    params = (["plain", "300 frames", "x8", "32 bands"],)
    param_names = ("burst",)
    timeout = 300

    def track_share(self, name: str) -> float:
        frames, scale = bursts.frames_of(256, 300 if name == "300 frames" else 6), 8 if name == "x8" else 2
        if name == "32 bands":
            frames = np.stack([np.roll(frames, band, axis=2) for band in range(32)], axis=3)
        fastsr.warm_up()
        tracemalloc.start()
        image = fastsr.super_resolve(frames, scale, memory=50e6).image
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return float(peak - image.nbytes) / 50e6

    track_share.unit = "times the budget"  # type: ignore[attr-defined]


class Workers:
    params = ([1, 2],)
    param_names = ("workers",)

    def setup(self, workers: int) -> None:
        self.frames = bursts.frames_of(1024, 12)
        self.time_run(workers)

    def time_run(self, workers: int) -> None:
        fastsr.super_resolve(self.frames, 2, workers=workers)


class Command:
    params = (["default", "colour", "phone", "video out"],)
    param_names = ("feature",)
    number, repeat, warmup_time = 1, 3, 0

    def setup(self, name: str) -> None:
        self.temporary = TemporaryDirectory()
        FEATURES[name].save(FEATURES[name].frames(256), Path(self.temporary.name))
        self.time_run(name)

    def teardown(self, name: str) -> None:
        self.temporary.cleanup()

    def time_run(self, name: str) -> None:
        FEATURES[name].command(Path(self.temporary.name))


class Start:
    """From a new interpreter to the first result."""

    number, repeat, rounds, warmup_time = 1, 2, 1, 0

    def setup_cache(self) -> str:
        # asv runs this once, in a temporary folder that lasts as long as the class's benchmarks.
        FEATURES["default"].save(bursts.burst(64).frames, Path())
        code = _FIRST_RUN.format(frames=str(Path("frames.npy").resolve()))
        subprocess.run([sys.executable, "-c", code], check=True)
        return code

    def timeraw_import(self, code: str) -> str:
        return "import fastsr"

    def timeraw_cached(self, code: str) -> str:
        return code

    def timeraw_cold(self, code: str) -> tuple[str, str]:
        return code, "import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir=os.getcwd())"
