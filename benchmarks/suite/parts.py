"""The time of the parts: the operator, registration, and files. Each `setup` compiles by running once."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastsr

from . import bursts


class Operator:
    params = (["20x128x4", "16x512x3", "12x1024x2"], ["blur-first", "warp-first"])
    param_names = ("frames x side x scale", "order")

    def setup(self, size: str, order: str) -> None:
        count, side, scale = map(int, size.split("x"))
        self.operator = fastsr.ImagingOperator((side, side), scale, bursts.affine_motion(side, count), order=order)
        self.image = np.random.default_rng(0).random(self.operator.shape[1], np.float32)
        self.frames, self.normal = self.operator @ self.image, self.operator.normal()
        self.time_adjoint()
        self.time_normal()

    def time_forward(self, *_: str) -> None:
        self.operator @ self.image

    def time_adjoint(self, *_: str) -> None:
        self.operator.T @ self.frames

    def time_normal(self, *_: str) -> None:
        self.normal @ self.image


class Fold:
    params = Operator.params[0]
    param_names = Operator.param_names[:1]

    def setup(self, size: str) -> None:
        count, side, scale = map(int, size.split("x"))
        motion = bursts.affine_motion(side, count)
        self.operator = fastsr.ImagingOperator((side, side), scale, motion, order="blur-first")
        self.time_fold(size)

    def time_fold(self, size: str) -> None:
        self.operator.normal()


class RegisterModel:
    params = ([*bursts.MODELS, "dense", "auto"], [False, True])
    param_names = ("motion", "refine")

    def setup(self, model: str, refine: bool) -> None:
        self.burst = bursts.burst(256, motion=model if model in bursts.MODELS else "affine")
        self.motion = fastsr.register(self.burst.frames, model, refine=refine)

    def time_register(self, model: str, refine: bool) -> None:
        fastsr.register(self.burst.frames, model, refine=refine)

    def track_error(self, model: str, refine: bool) -> float:
        return bursts.motion_error(self.motion.flow((256, 256)), self.burst)

    track_error.unit = "frame pixels"  # type: ignore[attr-defined]


class RegisterMovingThing:
    def setup(self) -> None:
        self.frames = bursts.burst(256).frames.copy()
        thing = self.frames[0, :64, :64].T.copy()
        for index, frame in enumerate(self.frames):
            frame[96:160, 32 + 3 * index : 96 + 3 * index] = thing
        fastsr.register(self.frames)

    def time_register(self) -> None:
        fastsr.register(self.frames)


class RegisterMethod:
    params = (["direct", "landmarks", "blocks"],)
    param_names = ("registration",)

    def setup(self, method: str) -> None:
        self.burst = bursts.burst(256)
        self.motion = fastsr.register(self.burst.frames, registration=method)

    def time_register(self, method: str) -> None:
        fastsr.register(self.burst.frames, registration=method)

    def track_error(self, method: str) -> float:
        return bursts.motion_error(self.motion.flow((256, 256)), self.burst)

    track_error.unit = "frame pixels"  # type: ignore[attr-defined]


class Files:
    """Twelve frames of 512², as one video or as a file each."""

    params = (["png", "jpg", "tif", "npy", "mp4", "mkv"],)
    param_names = ("format",)

    def setup(self, suffix: str) -> None:
        self.temporary = TemporaryDirectory()
        self.folder, self.frames = Path(self.temporary.name), bursts.frames_of(512, 12)
        self.time_write(suffix)
        self.time_read(suffix)

    def teardown(self, suffix: str) -> None:
        self.temporary.cleanup()

    def time_write(self, suffix: str) -> None:
        if suffix in ("mp4", "mkv"):
            fastsr.io.write_video(self.folder / f"frames.{suffix}", self.frames, overwrite=True)
        else:
            for index, frame in enumerate(self.frames):
                fastsr.io.write(self.folder / f"{index}.{suffix}", frame, overwrite=True)

    def time_read(self, suffix: str) -> None:
        # They are named one by one, since reading a folder skips what fastsr wrote.
        fastsr.io.read(sorted(self.folder.iterdir()))
