"""Photographing a scene with a moving camera."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fastsr.simulation.flaws import Flaws

_MODELS = ("translation", "rigid", "similarity", "affine", "homography")
# The standard deviations of the terms of random motion, in the pixels by which they move an edge of the frame.
_TURN, _ZOOM, _SHEAR, _TILT = 0.7, 0.2, 0.2, 0.3
# Steps of the fine grid to a sigma of the whole blur and to one of the optics, and the most to a pixel for their sake.
_STEPS_TO_PSF, _STEPS_TO_OPTICS, _MOST_STEPS = 0.75, 0.55, 8
_MOST_ZOOM = 4  # out, up to which that grid also resolves the scene


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated burst, with everything that a reconstruction should find.

    Attributes
    ----------
    frames : ndarray of float32, (K, h, w[, C])
        What the camera recorded, neither rounded nor clipped unless its flaws say so.
    truth : ndarray of float32, (H, W[, C])
        The part of the scene that the reference frame covers, ``round(n * scale)`` pixels an axis.
    matrices : ndarray, (K, 3, 3)
        Each takes ``(x, y, 1)`` of its frame to the reference, in frame pixels.
    gains, offsets : ndarray, (K,)
        Frame ``k`` is ``gains[k] * view + offsets[k] + noise``. Frame 0 has gain 1 and offset 0.
    psf : float
        Sigma of the blur of optics and pixel, without the flaws, in frame pixels.
    """

    frames: NDArray[np.float32]
    truth: NDArray[np.float32]
    matrices: NDArray[np.float64]
    gains: NDArray[np.float64]
    offsets: NDArray[np.float64]
    psf: float


def simulate(
    scene: ArrayLike,
    scale: float | tuple[float, float],
    count: int = 12,
    *,
    motion: str | ArrayLike = "affine",
    psf: float = 0.4,
    fill: float = 1.0,
    noise: float = 2.0,
    shift: float = 2.0,
    lighting: float = 0.0,
    margin: int = 0,
    flaws: Flaws = Flaws(),  # noqa: B008
    rng: int | np.random.Generator | None = 0,
) -> Simulation:
    """Photograph a scene with a moving camera of lower resolution.

    Parameters
    ----------
    scene : array_like, (rows, cols[, C])
        The sharp image, such as one from `fastsr.scenes`. Beyond its edges it is mirrored.
    scale : float or (float, float)
        Scene pixels to a frame pixel, at least 1; a pair is (row, col).
    count : int
        Number of frames.
    motion : str or array_like, (K, 3, 3)
        "translation", "rigid", "similarity", "affine" or "homography" draws random motion in which frame 0 is the
        reference and each term besides the shift moves a corner by up to about a pixel. Matrices, which take
        ``(x, y, 1)`` of each frame to the reference, are used as they are and set the count.
    psf : float
        Sigma of the blur of optics and pixel together, in frame pixels; under ``flaws.enlargement``, in the sensor's.
    fill : float
        The side of a pixel's sensitive square, from 0 to 1. The rest of `psf` is Gaussian optics, so 0 gives a pure
        Gaussian. The square shrinks to ``3 * psf`` where that is less.
    noise : float
        Standard deviation of the Gaussian noise, in the scene's units.
    shift : float
        The largest random shift along each axis, in frame pixels.
    lighting : float
        Standard deviation of the gains, and of the offsets as a share of the scene's standard deviation.
    margin : int
        Scene pixels on each side that lie outside the reference frame, so that moved frames see real content.
    flaws : Flaws
        What else the camera does, such as defocus, photon noise, sharpening and compression.
    rng : int, Generator or None
        Seed or source of randomness.

    Returns
    -------
    Simulation

    Examples
    --------
    >>> burst = simulate(np.zeros((40, 60)), 2, count=5, margin=4)
    >>> burst.frames.shape, burst.truth.shape
    ((5, 16, 26), (32, 52))
    """
    image, scales = np.asarray(scene), np.asarray(scale, dtype=np.float64)
    if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "biuf" or not np.isfinite(image).all():
        raise ValueError("scene must be a (row, col) or (row, col, channel) array of finite real numbers")
    if scales.shape not in ((), (2,)) or not np.all((scales >= 1) & np.isfinite(scales)):
        raise ValueError(f"scale must be a number of at least 1 or a (row, col) pair of them, not {scale!r}")
    for name, value in {"psf": psf, "noise": noise, "shift": shift, "lighting": lighting}.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    if not 0 <= fill <= 1:
        raise ValueError(f"fill must be from 0 to 1, not {fill!r}")
    for name, value, least in ("count", count, 1), ("margin", margin, 0):
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    pitch = int(flaws.enlargement)  # frame pixels to one of the sensor
    shape = np.floor((np.array(image.shape[:2]) - 2 * margin) / scales / pitch + 1e-9).astype(np.intp) * pitch
    if shape.min() < 1:
        raise ValueError(f"a scene of shape {image.shape} is too small for scale {scale} and margin {margin}")

    random = np.random.default_rng(rng)
    matrices = _random_motion(motion, count, shape, shift, random) if isinstance(motion, str) else _checked(motion)
    count = len(matrices)
    gains = np.r_[1, random.normal(1, lighting, count - 1)]
    offsets = np.r_[0, random.normal(0, lighting * image.std(dtype=np.float64), count - 1)]
    if flaws.stops:
        gains[1:] *= 2 ** random.uniform(-flaws.stops, flaws.stops, count - 1)

    size = np.rint(shape * scales).astype(np.intp)
    scales = size / shape  # rounding changes a fractional scale a little: the truth still spans the frame exactly
    planes = flaws.light(np.moveaxis(np.atleast_3d(image).astype(np.float64), -1, 0), scales)
    camera = _Camera(
        splines=[scipy.ndimage.spline_filter(plane, 5, mode="mirror") for plane in planes],
        shape=shape,
        scales=scales,
        margin=margin,
        pitch=pitch,
    )
    light = np.empty((count, *shape // pitch, len(planes)))
    for number, matrix in enumerate(matrices):
        wobble = flaws.wobble_waves(random)
        wobble = wobble if number else wobble[:, :0]  # the reference does not wobble
        views = [camera.view(matrix, shake, wobble, psf, min(fill, 3 * psf)) for shake in flaws.shake_path(random)]
        light[number] = gains[number] * np.mean(views, axis=0) + offsets[number]
    frames = flaws.recorded(light, noise, random).reshape(count, *shape, *image.shape[2:]).astype(np.float32)
    truth = image[margin : margin + size[0], margin : margin + size[1]].astype(np.float32)
    return Simulation(frames, truth, matrices, gains, offsets, float(psf * pitch))


def _checked(motion: ArrayLike) -> NDArray[np.float64]:
    matrices = np.array(motion, dtype=np.float64)
    if matrices.shape[1:] != (3, 3) or not len(matrices):
        raise ValueError(f"motion must be a model's name or (K, 3, 3) matrices, not an array of shape {matrices.shape}")
    if not np.isfinite(matrices).all() or np.any(np.linalg.matrix_rank(matrices) < 3):
        raise ValueError("motion matrices must be finite and not singular")
    return matrices


def _random_motion(
    model: str, count: int, shape: NDArray[np.intp], shift: float, random: np.random.Generator
) -> NDArray[np.float64]:
    if model not in _MODELS:
        raise ValueError(f"motion must be (K, 3, 3) matrices or one of {', '.join(_MODELS)}, not {model!r}")
    level, reach = _MODELS.index(model), 2 / max(*shape, 16)  # a term of size `reach` moves an edge by one pixel
    centre = np.eye(3)
    centre[:2, 2] = (shape[::-1] - 1) / 2
    matrices = np.tile(np.eye(3), (count, 1, 1))
    for matrix in matrices[1:]:
        matrix[:2, 2] = random.uniform(-shift, shift, 2)
        # Each term belongs to the models from some level up.
        angle, zoom, stretch, shear, *tilt = random.normal(0, reach, 6) * (level >= np.array([1, 2, 3, 3, 4, 4]))
        cosine, sine = (1 + _ZOOM * zoom) * np.array([np.cos(_TURN * angle), np.sin(_TURN * angle)])
        strain = _SHEAR * np.array([[stretch, shear], [shear, -stretch]])
        matrix[:2, :2] = np.array([[cosine, -sine], [sine, cosine]]) + strain
        matrix[2, :2] = _TILT * reach * np.array(tilt)
    matrices = centre @ matrices @ np.linalg.inv(centre)
    return np.asarray(matrices / matrices[:, 2:, 2:])


@dataclass(frozen=True, eq=False)
class _Camera:
    """The scene's planes as splines, and the frames' shape and scale. `pitch` frame pixels make one of the sensor."""

    splines: list[NDArray[np.float64]]
    shape: NDArray[np.intp]
    scales: NDArray[np.float64]
    margin: int
    pitch: int

    def view(
        self,
        matrix: NDArray[np.float64],
        shake: NDArray[np.float64],
        wobble: NDArray[np.float64],
        psf: float,
        side: float,
    ) -> NDArray[np.float64]:
        """Return the (h, w, C) light on the sensor: warp onto a fine grid that holds its pixels, blur there, sample."""
        # The grid must resolve both the scene, even when the camera zooms out, and the blur.
        optics = math.sqrt(psf**2 - side**2 / 12)
        zoom = np.clip(np.linalg.norm(matrix[:2, :2], 2) / (abs(matrix[2, 2]) or 1), 1, _MOST_ZOOM)
        fine = min(math.ceil(max(_STEPS_TO_PSF / psf, _STEPS_TO_OPTICS / optics)), _MOST_STEPS) if optics else 1
        steps = np.maximum(np.ceil(self.scales * self.pitch * zoom - 0.25), fine) if optics else np.ones(2)
        pads = np.ceil(4 * psf * steps)
        axes = [
            (int(n), int(step), int(pad)) for n, step, pad in zip(self.shape // self.pitch, steps, pads, strict=True)
        ]
        rows, cols = (
            (np.arange(-pad, (n - 1) * step + pad + 1) / step + 0.5) * self.pitch - 0.5 for n, step, pad in axes
        )
        points = self._seen(matrix, rows[:, None] + shake[0], cols + shake[1], wobble)
        view = np.dstack(
            [scipy.ndimage.map_coordinates(s, points, order=5, mode="mirror", prefilter=False) for s in self.splines]
        )
        for axis, (n, step, pad) in enumerate(axes if optics else ()):
            taps = _taps(np.arange(-pad, pad + 1) / step, optics, side)
            view = scipy.ndimage.correlate1d(view, taps, axis).take(pad + step * np.arange(n), axis)
        return view

    def _seen(
        self,
        matrix: NDArray[np.float64],
        rows: NDArray[np.float64],
        cols: NDArray[np.float64],
        wobble: NDArray[np.float64],
    ) -> NDArray[np.float64]:
        """Return the (2, ...) places in the scene that some points of a frame show."""
        x, y, depth = (a * cols + b * rows + c for a, b, c in matrix)
        if depth.min() <= 0 <= depth.max():
            raise ValueError("a motion matrix sends part of its frame to infinity")
        points = np.stack([y, x]) / depth
        for along, waves in zip(points, wobble, strict=True):
            for amplitude, phase, down, right in waves:
                along += amplitude * np.sin(phase + down * rows / self.shape[0] + right * cols / self.shape[1])
        return np.asarray((points + 0.5) * self.scales[:, None, None] - 0.5 + self.margin)


def _taps(places: NDArray[np.float64], optics: float, side: float) -> NDArray[np.float64]:
    """Return a Gaussian averaged over a pixel's square, at the given distances from its centre."""
    nodes, weights = np.polynomial.legendre.leggauss(9)
    taps = np.exp(-(((places[:, None] - nodes * side / 2) / optics) ** 2) / 2) @ weights
    return np.asarray(taps / taps.sum())
