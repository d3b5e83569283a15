"""Files as phones and cameras make them: reading a burst, and writing a result."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

import fastsr
from fastsr import io

from . import bursts

_RAW = io.RawColour((0.0,) * 3, 255.0, (2.0, 1.0, 1.5), ((1.0, 0, 0), (0, 1.0, 0), (0, 0, 1.0)), 4.0, 1.0)
_EIGHT, _SIXTEEN = io.Metadata(np.dtype(np.uint8)), io.Metadata(np.dtype(np.uint16))
_HDR = replace(_SIXTEEN, signal=io.Signal(9, 18, 9, 10))
_PICTURES = {
    "jpg": _EIGHT,
    "png": _EIGHT,
    "heic": _EIGHT,
    "dng": replace(_SIXTEEN, raw=_RAW),
    "developed.tif": replace(_SIXTEEN, raw=_RAW),
    "tone-mapped.jpg": _HDR,
}
_VIDEOS = {"mp4": _EIGHT, "hdr.mp4": _HDR, "mkv": _EIGHT}


class _InFolder:
    timeout = 300

    def setup(self, *parameters: object) -> None:
        self.folder = Path(tempfile.mkdtemp())

    def teardown(self, *parameters: object) -> None:
        shutil.rmtree(self.folder)


class CameraFiles(_InFolder):
    params = ([*_PICTURES, *_VIDEOS], [128, 1024])
    param_names = ("kind", "side")

    def setup(self, kind: str, side: int) -> None:
        super().setup()
        frames = bursts.burst(side, colour=True).frames[:4].clip(0, 255).astype(np.float32)
        self.frames = frames * 257 if (_PICTURES | _VIDEOS)[kind].signal else frames
        self.time_write(kind, side)

    def time_write(self, kind: str, side: int) -> None:
        if kind in _VIDEOS:
            io.write_video(self.folder / f"0.{kind}", self.frames, metadata=_VIDEOS[kind], overwrite=True)
            return
        for number, frame in enumerate(self.frames):
            io.write(self.folder / f"{number}.{kind}", frame, metadata=_PICTURES[kind], overwrite=True)

    def time_read(self, kind: str, side: int) -> None:
        io.read(self.folder)


class Interlaced(_InFolder):
    params = ([128, 512],)
    param_names = ("side",)

    def setup(self, side: int) -> None:
        super().setup()
        io.write_video(self.folder / "in.mkv", bursts.burst(side).frames.clip(0, 255), dtype="uint8")
        self.time_fields(side)

    def time_fields(self, side: int) -> None:
        footage = io.read(self.folder, fields="top")
        fastsr.super_resolve(footage.frames, 2, masks=footage.masks)


class CompressedTiff(_InFolder):
    params = (["rows", "strips", "tiles"], [128, 2048])
    param_names = ("layout", "side")

    def setup(self, layout: str, side: int) -> None:
        super().setup()
        frames = np.random.default_rng(0).integers(1000, 1040, (5, side, side), np.uint16)
        options = {"rows": {"rowsperstrip": 1}, "strips": {}, "tiles": {"tile": (64, 64)}}[layout]
        tifffile.imwrite(self.folder / "in.tif", frames, compression="lzw", **options)
        self.time_window(layout, side)

    def time_whole(self, layout: str, side: int) -> None:
        io.read(self.folder)

    def time_window(self, layout: str, side: int) -> None:
        io.read(self.folder, lazy=True).frames[:, : side // 4, : side // 4]


class LongVideo(_InFolder):
    """The frames are more than the reader keeps in memory."""

    params = ([100, 1000],)
    param_names = ("frames",)

    def setup(self, count: int) -> None:
        super().setup()
        frames = bursts.burst(128).frames.clip(0, 255)
        io.write_video(self.folder / "in.mkv", (frames[k % len(frames)] for k in range(count)), dtype="uint8")
        fastsr.super_resolve(frames, 2)

    def time_lazy(self, count: int) -> None:
        fastsr.super_resolve(io.read(self.folder, lazy=True, cache_bytes=2**20).frames, 2, memory=20e6)
