"""What real cameras do besides blurring and adding white noise."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, fields

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_WAVES = 3  # that make up a wobble
_WAVES_DOWN, _WAVES_ACROSS = (2, 9), (-4, 4)  # the ranges of their frequencies, in radians over the whole frame
_FINE = 8  # points a side that measure how much of a pixel a disc covers


@dataclass(frozen=True)
class Flaws:
    """Departures from the textbook camera. The default has none. Lengths are in frame pixels.

    Attributes
    ----------
    defocus : float
        The radius of the disc that a point is spread over, on top of the PSF.
    shake : float
        Each frame is smeared along a line of its own, up to this long.
    wobble : float
        The RMS of a smooth warp of each frame but the first, as a rolling shutter or the air gives.
    stops : float
        Each frame but the first is exposed more or less, by up to this many stops.
    photons : float
        The number that a pixel collects at `white`. Zero means no photon noise.
    pattern : float
        The standard deviation of offsets that stay with the sensor's pixels, and of those of its columns.
    white : float
        The value of full exposure, in the scene's units.
    clipped : bool
        Whether values are clipped to the range from zero to `white`, as compression does too.
    gamma : float
        The light is the scene's values to this power, such as 2.2 for sRGB. The camera blurs the light, and encodes
        its frames as the scene is.
    enlargement : int
        The frames were interpolated from a sensor with this many times fewer pixels a side.
    sharpening, sharpening_radius : float
        The amount of an unsharp mask, and its sigma.
    jpeg : int
        The quality, from 1 to 100, at which each frame is compressed. Zero means not at all.
    h264 : int
        The constant rate factor, from 1 to 51, at which the frames are compressed as a video. Zero means not at all.
    """

    defocus: float = 0.0
    shake: float = 0.0
    wobble: float = 0.0
    stops: float = 0.0
    photons: float = 0.0
    pattern: float = 0.0
    white: float = 255.0
    clipped: bool = False
    gamma: float = 1.0
    enlargement: int = 1
    sharpening: float = 0.0
    sharpening_radius: float = 1.0
    jpeg: int = 0
    h264: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            if not 0 <= (value := getattr(self, field.name)) < math.inf:
                raise ValueError(f"{field.name} must be finite and not negative, not {value!r}")
        if not (self.white and self.gamma and self.enlargement in range(1, 17)):
            raise ValueError("white and gamma must be positive, and enlargement a whole number from 1 to 16")
        if self.jpeg not in range(101) or self.h264 not in range(52):
            raise ValueError("jpeg must be a whole number up to 100, and h264 one up to 51")

    def light(self, scene: Floats, scales: Floats) -> Floats:
        """Return the light that a (plane, row, col) scene sends through the defocused lens."""
        light = self._power(scene, self.gamma)
        if not self.defocus:
            return light
        sides = 2 * np.ceil(self.defocus * scales).astype(int) + 1
        down, right = (
            ((np.arange(side * _FINE) + 0.5) / _FINE - side / 2) / scale
            for side, scale in zip(sides, scales, strict=True)
        )
        inside = np.hypot(down[:, None], right) <= max(self.defocus, 1 / _FINE)
        disc = inside.reshape(sides[0], _FINE, sides[1], _FINE).sum(axis=(1, 3))
        return np.asarray(scipy.ndimage.convolve(light, disc[None] / disc.sum(), mode="mirror"))

    def shake_path(self, random: np.random.Generator) -> Floats:
        """Return the (n, 2) shifts that a frame goes through while it is exposed."""
        if not self.shake:
            return np.zeros((1, 2))
        length, angle = random.uniform(0, (self.shake, np.pi))
        count = math.ceil(2 * length)
        return np.outer(((np.arange(count) + 0.5) / count - 0.5) * length, [np.sin(angle), np.cos(angle)])

    def wobble_waves(self, random: np.random.Generator) -> Floats:
        """Return the waves of a frame's wobble: for each axis and wave, its amplitude, phase and two frequencies.

        A shutter rolls down the frame, so most of them point that way.
        """
        if not self.wobble:
            return np.zeros((2, 0, 4))
        amplitude = self.wobble * math.sqrt(2 / _WAVES)
        low, high = np.transpose([(amplitude, amplitude), (0, 2 * np.pi), _WAVES_DOWN, _WAVES_ACROSS])
        return random.uniform(low, high, (2, _WAVES, 4))

    def recorded(self, light: Floats, noise: float, random: np.random.Generator) -> Floats:
        """Return the frames that come out when (K, h, w, C) light falls on the sensor."""
        if self.photons:
            light = random.poisson(light.clip(0) * self.photons / self.white) * (self.white / self.photons)
        frames = light + random.normal(0, noise, light.shape)
        if self.pattern:
            frames += random.normal(0, self.pattern, light.shape[1:]) + random.normal(0, self.pattern, light.shape[2:])
        frames = self._power(self._limited(frames), 1 / self.gamma)
        if self.enlargement > 1:
            factors = self.enlargement, self.enlargement, 1
            frames = np.stack([scipy.ndimage.zoom(each, factors, mode="reflect", grid_mode=True) for each in frames])
        if self.sharpening:
            smooth = scipy.ndimage.gaussian_filter(frames, self.sharpening_radius, axes=(1, 2))
            frames = self._limited(frames + self.sharpening * (frames - smooth))
        if not (self.jpeg or self.h264):
            return frames
        if frames.shape[3] not in (1, 3):
            raise ValueError("only grey and RGB frames can be compressed")
        stored = np.rint(frames * (255 / self.white)).clip(0, 255).astype(np.uint8)
        stored = stored[..., 0] if frames.shape[3] == 1 else stored
        stored = np.stack([_through_jpeg(frame, self.jpeg) for frame in stored]) if self.jpeg else stored
        stored = _through_h264(stored, self.h264) if self.h264 else stored
        return np.asarray(stored.reshape(frames.shape) * (self.white / 255))

    def _limited(self, values: Floats) -> Floats:
        return values.clip(0, self.white) if self.clipped else values

    def _power(self, values: Floats, exponent: float) -> Floats:
        return values if exponent == 1 else np.asarray(self.white * (values.clip(0) / self.white) ** exponent)


def _through_jpeg(frame: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    from PIL import Image

    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return np.asarray(Image.open(file))


def _through_h264(frames: NDArray[np.uint8], rate_factor: int) -> NDArray[np.uint8]:
    import av

    (rows, columns), layout = frames.shape[1:3], "gray" if frames.ndim == 3 else "rgb24"
    even = np.pad(frames, [(0, 0), (0, rows % 2), (0, columns % 2), (0, 0)][: frames.ndim], "edge")
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        stream = container.add_stream("h264", 30, {"crf": str(rate_factor), "threads": "1"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *even.shape[1:3], "yuv420p"
        for frame in even:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, layout)))
        container.mux(stream.encode())
    file.seek(0)
    with av.open(file, "r") as source:
        decoded = [frame.to_ndarray(format=layout)[:rows, :columns] for frame in source.decode(video=0)]
    return np.array(decoded, np.uint8)
