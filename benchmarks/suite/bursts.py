"""Simulated bursts, and the scores that compare a result with their truth."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

import fastsr
from fastsr.simulation import Simulation

Array = NDArray[Any]

MODELS = ["translation", "rigid", "similarity", "affine", "homography"]
PSF = 0.4
FLAWS = {
    "shake": fastsr.Flaws(shake=3),
    "defocus": fastsr.Flaws(defocus=1.4),
    "enlarged": fastsr.Flaws(enlargement=2, jpeg=85),
    "sharpened JPEG": fastsr.Flaws(gamma=2.2, photons=5000, sharpening=0.8, jpeg=80),
    "brackets": fastsr.Flaws(stops=2, clipped=True),
    "pattern": fastsr.Flaws(pattern=5),
}
_MARGIN = 6  # frame pixels of scene around the reference
_CELL, _CELLS = 100, 8


@cache
def burst(side: int, count: int = 12, scale: int = 2, *, colour: bool = False, **camera: Any) -> Simulation:
    """Return square frames of a drawn scene; `camera` goes to `fastsr.simulate`."""
    size = (side + 2 * _MARGIN) * scale
    scene = fastsr.scenes.dead_leaves((size, size), colour=colour)
    camera.setdefault("psf", PSF)
    return fastsr.simulate(scene, scale, count, margin=_MARGIN * scale, **camera)


def affine_motion(side: int, count: int) -> fastsr.Motion:
    """Return the motion of a hand-held burst: shifts of up to two pixels, and about one more at the corners."""
    steps = np.random.default_rng(0).uniform(-1, 1, (count, 2, 3)) * (1 / side, 1 / side, 2)
    steps[0] = 0
    return fastsr.Motion.from_matrices(np.eye(2, 3) + steps)


def layered(side: int, share: float, shifts: Array) -> Simulation:
    """Return a translated burst behind a square, a `share` of the side wide, that moves by (K, 2) shifts more."""
    back = burst(side, len(shifts), motion="translation")
    size = len(back.truth)
    inside = abs(np.arange(size) - size / 2) < share * size / 2
    alpha = np.outer(inside, inside)
    layer = np.dstack([alpha * fastsr.scenes.dead_leaves((size, size), rng=1), alpha])
    matrices = back.matrices @ fastsr.Motion.from_shifts(shifts).matrices
    front = fastsr.simulate(layer, 2, motion=matrices, psf=PSF, noise=0)
    noise = np.random.default_rng(1).normal(0, 2, back.frames.shape).astype(np.float32)
    cover = front.frames[..., 1].clip(0, 1)
    frames = back.frames * (1 - cover) + front.frames[..., 0] + noise * np.sqrt(1 - (1 - cover) ** 2)
    return replace(back, frames=frames, truth=np.where(alpha, layer[..., 0], back.truth))


def moving_object(side: int) -> Simulation:
    """Return a burst in which a small object crosses the scene."""
    return layered(side, 0.2, np.outer(np.arange(12), (0.7, 1.9)))


def parallax(side: int) -> Simulation:
    """Return a burst in which a near layer moves twice as far as the rest."""
    return layered(side, 0.55, burst(side, 12, motion="translation").matrices[:, 1::-1, 2])


def bayer(side: int, count: int = 12) -> Simulation:
    """Return a burst of RGGB mosaics."""
    full = burst(side, count, colour=True)
    rows, columns = np.indices((side, side))
    return replace(full, frames=full.frames[:, rows, columns, rows % 2 + columns % 2])


@cache
def phone(side: int, count: int = 10) -> Simulation:
    """Return hand-held colour JPEGs from a soft lens with barrel distortion and a rolling shutter: no matrix fits."""
    straight = burst(side, count, colour=True, psf=0.55, noise=0, shift=_MARGIN - 2, flaws=fastsr.Flaws(wobble=0.3))
    rng, frames = np.random.default_rng(0), []
    for frame in straight.frames:
        noisy = np.rint(_distorted(frame) + rng.normal(0, 4, frame.shape)).clip(0, 255)
        Image.fromarray(noisy.astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=90)
        frames.append(np.asarray(Image.open(file)))
    return replace(straight, frames=np.stack(frames), truth=_distorted(straight.truth))


def _distorted(image: Array) -> Array:
    """Return a square colour image through a lens that enlarges its middle by 4% more than its corners."""
    half = len(image) / 2
    places = (np.indices(image.shape[:2]) + 0.5) / half - 1
    places = (places * (0.96 + 0.02 * np.square(places).sum(axis=0)) + 1) * half - 0.5
    return np.dstack([ndimage.map_coordinates(plane, places, mode="reflect") for plane in np.moveaxis(image, 2, 0)])


@cache
def _cells(count: int) -> Array:
    """Return (frame, cell, row, col) views of patches that fade to one grey, so that any two can be neighbours."""
    side = 2 * _CELL
    ramp = np.clip((np.minimum(np.arange(side), np.arange(side)[::-1]) - 6) / 4, 0, 1)
    patches = fastsr.scenes.dead_leaves((_CELLS * side, side)).reshape(_CELLS, side, side) - 128
    patches = (0.7 * patches + np.linspace(-35, 35, _CELLS)[:, None, None]) * np.outer(ramp, ramp) + 128
    frames = fastsr.simulate(patches.reshape(-1, side), 2, count, motion="translation", psf=PSF).frames
    return np.rint(frames).clip(0, 255).astype(np.uint8).reshape(count, _CELLS, _CELL, _CELL)


def patchwork(side: int, count: int) -> Iterator[Array]:
    """Yield translated uint8 frames of any size at about the speed of a copy, for a scale of 2.

    The patches lie in random order, since a periodic scene would register at any of its periods.
    """
    across = -(-side // _CELL)
    layout = np.random.default_rng(0).integers(_CELLS, size=(across, across))
    for frame in range(count):
        yield _cells(count)[frame].take(layout, axis=0).swapaxes(1, 2).reshape(across * _CELL, -1)[:side, :side]


def frames_of(side: int, count: int) -> Array:
    """Return frames for a scale of 2: with affine motion up to a side of 256, and translated beyond."""
    return burst(side, count).frames if side <= 256 else np.stack(list(patchwork(side, count)))


def bicubic(frame: Array, scale: int) -> Array:
    """Return a grey or colour frame enlarged."""
    if frame.ndim == 3:
        return np.dstack([bicubic(plane, scale) for plane in np.moveaxis(frame, 2, 0)])
    size = frame.shape[1] * scale, frame.shape[0] * scale
    return np.asarray(Image.fromarray(frame.astype(np.float32)).resize(size, Image.Resampling.BICUBIC))


def demosaicked(mosaic: Array) -> Array:
    """Return an RGGB mosaic interpolated bilinearly."""
    rows, columns = np.indices(mosaic.shape)
    sampled = np.atleast_3d(rows % 2 + columns % 2) == np.arange(3)
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    filled = ndimage.convolve(mosaic[..., None] * sampled, tent) / ndimage.convolve(sampled * 1.0, tent)
    return np.where(sampled, mosaic[..., None], filled)


def psnr(image: Array, simulation: Simulation) -> float:
    """Return the PSNR without the border, which not every frame sees."""
    return fastsr.psnr(image, simulation.truth, data_range=255, border=8)


def motion_error(flow: Array, simulation: Simulation) -> float:
    """Return the RMS error in frame pixels of a (K, 2, rows, cols) flow, without the reference and the border."""
    error = flow - fastsr.Motion.from_matrices(simulation.matrices).flow(flow.shape[2:])
    return float(np.sqrt(np.square(error[1:, :, 4:-4, 4:-4]).sum(axis=1).mean()))
