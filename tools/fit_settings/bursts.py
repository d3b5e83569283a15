"""Bursts from random cameras. How common each flaw is here is what the model takes as likely before it sees a frame."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fastsr import Flaws, simulate
from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from tools.fit_settings import pictures

_SCALES = {1: 9, 2: 33, 3: 31, 4: 26, 6: 1.5, 8: 0.5}
_MARGIN = 12  # scene pixels


class Shot(NamedTuple):
    """A burst with its truth, the keywords that a user would give, and what the camera did."""

    frames: Array
    truth: Array
    scale: int
    keywords: dict[str, Any]
    kind: str
    sigma: float
    """Of the whole PSF against the truth's pixels, in frame pixels."""
    fill: float
    flaws: Flaws


def _drawn(shares: dict[Any, float], random: np.random.Generator) -> Any:
    return list(shares)[random.choice(len(shares), p=np.array(list(shares.values())) / sum(shares.values()))]


def _between(low: float, high: float, random: np.random.Generator) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _flaws(random: np.random.Generator, *, pictorial: bool, developed: bool, count: int, scale: int) -> Flaws:
    """Draw the flaws of a raw camera, or of one that develops its frames for the eye. Either may have a gamma."""

    def maybe(chance: float, low: float, high: float) -> float:
        return random.uniform(low, high) * (random.random() < chance)

    flaws = Flaws(
        defocus=maybe(0.12, 0.7, 1.8),
        shake=maybe(0.06 * (count > 3), 1.5, 4),
        wobble=maybe(0.06, 0.1, 0.6),
        stops=maybe(0.02, 0.5, 2),
        photons=_between(10, 20_000, random) * (random.random() < 0.2),
        clipped=developed or random.random() < 0.65,
    )
    compression = random.random() if developed else 0.5
    compressed = not 0.36 <= compression <= 0.74
    if flaws.clipped and pictorial and random.random() < (0.8 if compressed else 0.4 if developed else 0.17):
        flaws = replace(flaws, gamma=2.2, photons=_between(500, 30_000, random))
    if not developed:
        return flaws
    return replace(
        flaws,
        enlargement=1 + (scale >= 3 and random.random() < 0.06),
        sharpening=maybe(0.62, 0.15, 1.7),
        sharpening_radius=_between(0.75, 1.35, random),
        jpeg=int(random.uniform(50, 97)) * (compression < 0.36),
        h264=int(random.uniform(16, 30)) * (compression > 0.74 and count > 4),
    )


def _through_the_lens(light: Array, optics: float, pixel: float) -> Array:
    """Blur a scene once for all frames, by Gaussian optics and a square pixel that are given in its own pixels."""
    waves = np.arange(len(light)) / len(light) / 2
    transfer = np.exp(-2 * np.square(np.pi * optics * waves)) * np.sinc(max(pixel, 1) * waves) / np.sinc(waves)
    return fft.idctn(fft.dctn(light, axes=(0, 1)) * np.outer(transfer, transfer)[..., None], axes=(0, 1))


def _times(count: int) -> Array:
    """Return when each frame of a clip was taken. The middle one comes first, at 0."""
    return np.asarray(np.r_[0, np.delete(np.arange(count) - count // 2, count // 2)])


def _steady(count: int, side: float, speed: float, deforming: float, random: np.random.Generator) -> Array:
    """Return the matrices of a motion that goes on through a clip, whose middle frame comes first."""
    step = np.zeros((3, 3))
    step[:2] = np.column_stack([random.normal(0, deforming, (2, 2)), random.normal(0, speed, 2)])
    centre = affine(shift=side / 2)
    matrices = centre @ (np.eye(3) + _times(count)[:, None, None] * step) @ np.linalg.inv(centre)
    matrices[1:, :2, 2] += random.normal(0, 0.1, (count - 1, 2))
    return matrices


def shoot(seed: int) -> Shot:
    """Draw a scene and a camera, and take a burst."""
    random = np.random.default_rng([seed, 1])
    kind, scale = _drawn(pictures.KINDS, random), _drawn(_SCALES, random)
    count = int(np.clip(_between(0.7, 3, random) * scale**2 + random.integers(1, 7), 5, 30))
    count = _drawn({1: 4, random.integers(2, 5): 11, count: 85}, random)
    layout = _drawn({"grey": 87, "colour": 9, "mosaic": 4 * (count > 3 and scale < 4)}, random)
    lively = kind is pictures.photograph and count > 2 and scale > 1 and random.random() < 0.14
    count = min(count, 15) if lively else count
    pictorial = layout != "mosaic" and kind is not pictures.stars
    developed = pictorial and random.random() < (0.2 if lively else 0.38)
    flaws = _flaws(random, pictorial=pictorial, developed=developed, count=count, scale=scale)
    optics = random.uniform(0.45, 1.1) if random.random() < 0.2 and not flaws.defocus else random.uniform(0.0, 0.45)
    fill = 0.0 if random.random() < 0.12 else 1.0
    optics = optics if fill else max(optics, random.uniform(0.28, 0.45))

    # At a scale of one a sharp lens cannot be told from none, and undoing it would be a gamble.
    optics = 0.0 if scale == 1 and optics <= 0.45 else optics
    # There, half of the scenes have detail that aliases.
    finer = 1 + (scale == 1 and random.random() < 0.5)
    pitch = scale * finer * flaws.enlargement  # scene pixels to one of the sensor
    side = pitch * round((36 + 96 / scale if scale > 1 else 84) / flaws.enlargement)

    def picture(draw: Any) -> Array:
        scene = pictures.softened(draw(side + 2 * _MARGIN, random), random)
        return scene.mean(axis=2, keepdims=True) if layout == "grey" else scene

    def light(scene: Array) -> Array:
        return 255 * (scene / 255) ** flaws.gamma

    def views(planes: Array, **motion: Any) -> Array:
        lens = Flaws(flaws.defocus, flaws.shake, flaws.wobble, flaws.stops * (not lively))
        planes = _through_the_lens(planes, optics * pitch, fill * pitch)
        return simulate(planes, pitch, count, psf=0, noise=0, margin=_MARGIN, flaws=lens, rng=random, **motion).frames

    scene = picture(kind) * (random.uniform(1.2, 2) if flaws.clipped and random.random() < 0.12 else 1)
    if lively:
        frames = views(light(scene), motion=_steady(count, side / pitch, 0.4, 0.001, random))
        for _ in range(random.integers(1, 4)):
            field = pictures.smooth_noise(scene.shape[:2], _between(6, 25, random), random)
            cover, thing = ((field - random.uniform(0.6, 1.3)) * 20).clip(0, 1)[..., None], picture(kind)
            motion = _steady(count, side / pitch, _between(0.2, 1, random), _between(0.001, 0.02, random), random)
            seen = views(np.dstack([light(thing) * cover, cover]), motion=motion)
            # Living things change their looks too.
            drift = pictures.smooth_noise(frames.shape[1:3], 2, random)[..., None] * random.uniform(0, 0.015)
            times = _times(count)[:, None, None, None]
            frames = seen[..., :-1] * (1 + drift * times) + (1 - seen[..., -1:]) * frames
            scene = cover * thing + (1 - cover) * scene
    else:
        shift = random.uniform(0, 0.06) if random.random() < 0.08 else random.uniform(0.7, 3)
        model = "translation" if shift < 0.1 else random.choice(["translation", "affine"])
        frames = views(light(scene), motion=str(model), shift=shift, lighting=0.02 * (random.random() < 0.2))

    noise = _between(0.3, 10, random) * (0.05 if flaws.gamma > 1 else 0.3 if lively or kind is pictures.stars else 1)
    frames = flaws.recorded(frames.astype(float), noise, random)
    frames = np.rint(frames) if flaws.clipped and kind is not pictures.stars else frames
    truth = scene[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    truth = truth.reshape(side // finer, finer, side // finer, finer, -1).mean(axis=(1, 3))
    sigma = flaws.enlargement * np.sqrt(optics**2 + flaws.defocus**2 / 4 + fill * (1 - scale**-2.0) / 12)

    # These enlarged frames stand for those that were cropped afterwards, whose sensor cannot be found.
    keywords: dict[str, Any] = {"enlargement": 1} | ({"reference": 0} if lively and random.random() < 0.5 else {})
    if not (flaws.defocus or flaws.sharpening or flaws.shake or flaws.enlargement > 1) and random.random() < 0.33:
        keywords["psf"] = float(sigma)
    if layout == "mosaic":
        rows, columns = np.indices(frames.shape[1:3])
        frames, keywords["bayer"] = frames[:, rows, columns, rows % 2 + columns % 2], "RGGB"
    frames, truth = frames.astype(np.float32), truth.astype(np.float32)
    name = "lively" if lively else kind.__name__
    return Shot(frames, truth, scale, keywords, name, float(sigma), fill, flaws)
