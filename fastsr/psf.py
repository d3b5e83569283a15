"""Point spread functions: the camera's whole blur, optics and pixel together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.arrays import Array, finite
from fastsr.model.blur import Blur
from fastsr.model.sharpening import MOST_SHARPENING, Sharpening

__all__ = ["PSF", "Defocused", "Gaussian", "Kernel", "Sharpened", "Smeared"]

BILINEAR = 1 / 6
"""The variance that bilinear sampling adds, in pixels squared."""

WIDEST = 16.0
"""The greatest sigma, in frame pixels."""

_PIXEL_REACH = 3 * 0.28  # frame pixels: that of a bare pixel. A narrower PSF differs only at waves that no frame shows.
_SLOW = 0.5  # radians a frame pixel: the wave by which widths are compared
_TAP_REACH = 0.85  # of a PSF's reach; taps that are fitted need not reach as far as taps that are sampled
_NEGLIGIBLE = 1e-3  # of a kernel's peak


@cache
def _fitting(radius: int) -> tuple[Array, Array]:
    """Return angular frequencies, and the matrix that turns a transfer function at them into the nearest taps."""
    count = 2 * radius + 12
    frequencies = np.pi * (np.arange(-count, count) + 0.5) / count
    importance = 1 / np.abs(frequencies)  # as the amplitude spectrum of most scenes
    waves = np.exp(1j * np.outer(frequencies, np.arange(-radius, radius + 1)))
    return frequencies, np.linalg.pinv(waves * importance[:, None]) * importance


class PSF(ABC):
    """A blur that is the same all over a frame. `scale` is always output pixels to a frame pixel, in (row, col)."""

    tolerance: ClassVar[float] = 2e-3
    """The share of the kernel's norm below which a separable term is left out."""

    @abstractmethod
    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:
        """Return what a wave is multiplied by, given its radians a frame pixel along each axis."""

    @abstractmethod
    def reach(self, scale: Array) -> float:
        """Return the radius beyond which the blur is negligible, in frame pixels."""

    def width(self, scale: ArrayLike) -> float:
        """Return the sigma of the Gaussian that damps a slow wave as much, in frame pixels.

        Parameters
        ----------
        scale : float or (float, float)
            That of the output, in whose pixels a `Kernel` may be given.

        Examples
        --------
        >>> round(Gaussian(0.4).width(2), 3)
        0.4
        """
        rows, columns = _SLOW * np.eye(2)
        damping = np.abs(self.transfer(rows, columns, np.full(2, scale, float))).prod()
        return float(np.sqrt(max(-np.log(damping + 1e-300), 0)) / _SLOW)

    def blur(self, scale: Array, dtype: DTypeLike, jacobian: Array | None = None, sampling: float = BILINEAR) -> Blur:
        """Return the blur on a grid that, together with bilinear sampling, makes this PSF.

        `jacobian` takes a (row, col) step in the frame to one on the grid, which is the output's by default.
        `sampling` is the variance that bilinear sampling adds, in the grid's pixels.
        """
        jacobian = np.diag(scale) if jacobian is None else jacobian
        return _fitted(self, tuple(scale), tuple(jacobian.ravel()), sampling, np.dtype(dtype))

    def mismatch(self, scale: Array, jacobians: Array) -> Array:
        """Return the greatest change of the transfer function under each of the (..., 2, 2) distortions."""
        angles = np.arange(8)[:, None] * np.pi / 8
        radii = np.array([2, 3, 4.5, 7]) / max(self.reach(scale), _PIXEL_REACH)
        waves = np.stack([(np.sin(angles) * radii).ravel(), (np.cos(angles) * radii).ravel()])
        bent = jacobians.swapaxes(-1, -2) @ waves
        change = self.transfer(bent[..., 0, :], bent[..., 1, :], scale) - self.transfer(waves[0], waves[1], scale)
        return np.asarray(np.abs(change).max(axis=-1))


@lru_cache(maxsize=64)
def _fitted(
    psf: PSF, factors: tuple[float, ...], entries: tuple[float, ...], sampling: float, dtype: np.dtype[Any]
) -> Blur:
    scale, jacobian = np.array(factors), np.reshape(entries, (2, 2))
    reach = psf.reach(scale) * np.linalg.norm(jacobian, 2)
    frequencies, fit = _fitting(max(int(_TAP_REACH * reach + 0.75), 1))
    down, right = frequencies[:, None], frequencies
    transfer = psf.transfer(
        down * jacobian[0, 0] + right * jacobian[1, 0], down * jacobian[0, 1] + right * jacobian[1, 1], scale
    )
    # A PSF narrower than the sampling itself is not sharpened to make up for it.
    transfer = transfer * np.exp(min(sampling, (reach / 3) ** 2) * (down**2 + right**2) / 2)
    terms = Blur.from_kernel((fit @ transfer @ fit.T).real, tolerance=psf.tolerance).terms
    gain = sum(rows.sum() * columns.sum() for rows, columns in terms)
    return Blur([(rows / gain, columns) for rows, columns in terms], dtype)


@dataclass(frozen=True)
class Gaussian(PSF):
    """Gaussian optics in front of square pixels.

    Parameters
    ----------
    sigma : float or (float, float)
        The standard deviation of the whole blur, optics and pixel, in frame pixels; a pair is (row, col).
    angle : float
        Degrees by which the two axes of `sigma` are turned, from the column axis towards the row axis.
    fill : float, optional
        The side of a pixel's sensitive square, as a share of the pitch: 0 makes the whole blur a Gaussian, and most
        sensors have 1. If it is not given, `fastsr.super_resolve` estimates it and `fastsr.ImagingOperator` takes 0.
    """

    sigma: float | tuple[float, float]
    angle: float = 0.0
    fill: float | None = None

    def __post_init__(self) -> None:
        sigma = finite(self.sigma, "the PSF's sigma")
        if sigma.shape not in ((), (2,)) or (sigma < 0).any() or (sigma > WIDEST).any():
            raise ValueError(f"the PSF's sigma must be one or two numbers from 0 to {WIDEST:g}, not {self.sigma!r}")
        if not 0 <= (self.fill or 0) <= 1 or not np.isfinite(self.angle):
            raise ValueError("the PSF's fill must be from 0 to 1, and its angle finite")
        object.__setattr__(self, "sigma", tuple(sigma.tolist()) if sigma.ndim else float(sigma))

    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:  # noqa: D102
        sigmas = np.broadcast_to(self.sigma, 2)
        sine, cosine = np.sin(np.radians(self.angle)), np.cos(np.radians(self.angle))
        down, right = cosine * rows - sine * columns, sine * rows + cosine * columns
        exponent = (sigmas[0] * down) ** 2 + (sigmas[1] * right) ** 2
        # An output pixel is a small square itself, so the frame's may have that much more variance than sigma.
        sides = np.minimum(self.fill or 0.0, np.sqrt(12 * sigmas.min() ** 2 + scale**-2.0))
        exponent = exponent - ((sides[0] * rows) ** 2 + (sides[1] * columns) ** 2) / 12
        return np.asarray(
            np.exp(-exponent / 2) * np.sinc(sides[0] * rows / (2 * np.pi)) * np.sinc(sides[1] * columns / (2 * np.pi))
        )

    def reach(self, scale: Array) -> float:  # noqa: D102
        return 3 * float(np.max(self.sigma))


@dataclass(frozen=True, eq=False)
class Kernel(PSF):
    """A measured blur: the image of a point, optics and pixel together, centred in its array.

    Parameters
    ----------
    values : (rows, cols) array_like
        They are scaled to sum to one.
    oversampling : float, optional
        Kernel pixels to a frame pixel. By default the kernel is in output pixels.
    """

    values: Array
    oversampling: float | None = None

    def __post_init__(self) -> None:
        values = finite(self.values, "the PSF kernel")
        if values.ndim != 2 or not values.sum() > np.abs(values).sum() / 1e3:
            raise ValueError("a PSF kernel must be a 2-D array with a sum that is well above zero")
        if self.oversampling is not None and not 0 < self.oversampling < np.inf:
            raise ValueError(f"the PSF kernel's oversampling must be positive, not {self.oversampling!r}")
        object.__setattr__(self, "values", values / values.sum())

    def _places(self, scale: Array) -> tuple[list[Array], Array]:
        """Return where the rows and the columns lie, in frame pixels, and how many of each a frame pixel has."""
        density = np.broadcast_to(self.oversampling or scale, 2)
        places = [(np.arange(size) - (size - 1) / 2) / density[axis] for axis, size in enumerate(self.values.shape)]
        return places, density

    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:  # noqa: D102
        (down, right), density = self._places(scale)
        partial = np.exp(-1j * rows[..., None] * down) @ self.values
        # The samples say nothing of waves past their Nyquist limit, so the transfer fades out there.
        known = np.clip(5 - 4 * np.maximum(np.abs(rows) / density[0], np.abs(columns) / density[1]) / np.pi, 0, 1)
        return np.asarray((partial * np.exp(-1j * columns[..., None] * right)).sum(axis=-1) * known)

    def reach(self, scale: Array) -> float:  # noqa: D102
        (down, right), density = self._places(scale)
        distances = np.maximum.outer(np.abs(down), np.abs(right))
        return float(distances[np.abs(self.values) > _NEGLIGIBLE * self.values.max()].max() + 0.5 / density.min())


@dataclass(frozen=True)
class Defocused(PSF):
    """A PSF that is spread over a disc, as by a lens that is out of focus.

    Parameters
    ----------
    psf : PSF
        That of the camera in focus.
    radius : float
        In frame pixels.
    """

    psf: PSF
    radius: float

    tolerance: ClassVar[float] = 0.015  # no real lens is as near a disc, and a slight defocus then takes one term

    def __post_init__(self) -> None:
        if not (isinstance(self.psf, PSF) and 0 < self.radius <= 2 * WIDEST):
            raise ValueError(f"a defocused PSF needs a PSF, and a positive radius of up to {2 * WIDEST:g}")

    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:  # noqa: D102
        from scipy.special import j1

        phase = self.radius * np.hypot(rows, columns) + 1e-9
        return np.asarray(self.psf.transfer(rows, columns, scale) * 2 * j1(phase) / phase)

    def reach(self, scale: Array) -> float:  # noqa: D102
        return min(self.psf.reach(scale) + self.radius, float(np.hypot(self.psf.reach(scale), 1.5 * self.radius)))


@dataclass(frozen=True)
class Sharpened(PSF):
    """The PSF of a camera that sharpens: it adds `amount` times the difference between a frame and a blurred copy.

    Parameters
    ----------
    psf : PSF
        That of optics and pixel.
    amount : float
        From 0 to 4.
    radius : float
        The sigma of that blur, from 0.3 to 4 frame pixels.
    """

    psf: PSF
    amount: float
    radius: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.psf, PSF) and 0 <= self.amount <= MOST_SHARPENING and 0.3 <= self.radius <= 4):
            raise ValueError("a sharpened PSF needs a PSF, an amount from 0 to 4, and a radius from 0.3 to 4")

    @property
    def sharpening(self) -> Sharpening:
        """What the camera does to its frames."""
        return Sharpening(self.amount, self.radius)

    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:  # noqa: D102
        return np.asarray(self.psf.transfer(rows, columns, scale) * self.sharpening.transfer(rows, columns))

    def reach(self, scale: Array) -> float:  # noqa: D102
        return float(np.hypot(self.psf.reach(scale), 3.5 * self.radius))


@dataclass(frozen=True)
class Smeared(PSF):
    """The PSF of a frame that shake, defocus or seeing has blurred more than the others.

    Parameters
    ----------
    psf : PSF
        That of the camera.
    covariance : (float, float, float)
        The row variance, the covariance and the column variance of the Gaussian on top of it, in frame pixels
        squared. Variances are negative for a frame that is sharper.
    """

    psf: PSF
    covariance: tuple[float, float, float]

    def __post_init__(self) -> None:
        covariance = finite(self.covariance, "the PSF's covariance")
        if covariance.shape != (3,) or np.abs(covariance).max() > WIDEST**2 or not isinstance(self.psf, PSF):
            raise ValueError(f"a smeared PSF needs a PSF, and three numbers up to {WIDEST**2:g} as its covariance")
        object.__setattr__(self, "covariance", tuple(covariance.tolist()))

    def transfer(self, rows: Array, columns: Array, scale: Array) -> Array:  # noqa: D102
        yy, yx, xx = self.covariance
        smear = np.exp(-(yy * rows**2 + 2 * yx * rows * columns + xx * columns**2).clip(min=-4) / 2)
        return np.asarray(self.psf.transfer(rows, columns, scale) * smear)

    def reach(self, scale: Array) -> float:  # noqa: D102
        yy, _, xx = self.covariance
        return float(np.sqrt(self.psf.reach(scale) ** 2 + 9 * max(yy, xx, 0)))


def unsmeared(psf: PSF) -> PSF:
    """Return the camera's part of a PSF."""
    return psf.psf if isinstance(psf, Smeared) else psf


def in_output_pixels(psf: PSF) -> bool:
    """Return whether a PSF holds a kernel that is tied to the grid of the output."""
    if isinstance(psf, Defocused | Sharpened | Smeared):
        return in_output_pixels(psf.psf)
    return isinstance(psf, Kernel) and psf.oversampling is None


def rebased(psfs: tuple[PSF, ...], change: Callable[[PSF], PSF]) -> tuple[PSF, ...]:
    """Return the PSFs with a change to the camera's part of each."""
    changed = {psf: replace(psf, psf=change(psf.psf)) if isinstance(psf, Smeared) else change(psf) for psf in set(psfs)}
    return tuple(changed[psf] for psf in psfs)


PSFLike: TypeAlias = float | PSF | Array | Sequence[Any]


def per_frame(psf: PSFLike, count: int) -> tuple[PSF, ...]:
    """Return the PSF of each of `count` frames from any form that the `psf` keyword takes."""
    if isinstance(psf, PSF):
        return (psf,) * count
    if (isinstance(psf, Real) and not isinstance(psf, bool)) or (isinstance(psf, np.ndarray) and not psf.ndim):
        return (Gaussian(float(psf)),) * count
    if not isinstance(psf, (list, tuple, np.ndarray)) or not len(psf):
        raise ValueError(f"psf must be a sigma, a kernel, an object of fastsr.psf or one for each frame, not {psf!r}")
    # A list with a pair for each frame holds sigmas, where an array of that shape is a kernel.
    pairs = not isinstance(psf, np.ndarray) and len(psf) == count and np.shape(psf[0]) == (2,)
    if pairs and count <= 2:
        raise ValueError("psf may be sigmas for each frame or a kernel: use fastsr.psf.Gaussian or Kernel to say which")
    if np.ndim(psf[0]) == 1 and not pairs:
        return (Kernel(np.asarray(psf)),) * count
    if len(psf) == 2 != count and isinstance(psf[0], Real):
        return (Gaussian((float(psf[0]), float(psf[1]))),) * count
    if len(psf) != count:
        raise ValueError(f"there are {len(psf)} PSFs for {count} frames")
    if count == 2 and isinstance(psf[0], Real) and psf[0] != psf[1]:
        raise ValueError(
            "two sigmas for two frames may be one each or (row, col): use fastsr.psf.Gaussian to say which"
        )
    return tuple(per_frame(each, 1)[0] for each in psf)


def with_fill(psfs: tuple[PSF, ...], fill: float) -> tuple[PSF, ...]:
    """Return the PSFs with a fill wherever it was left open."""

    def filled(psf: PSF) -> PSF:
        if isinstance(psf, Defocused | Sharpened):
            return replace(psf, psf=filled(psf.psf))
        return replace(psf, fill=fill) if isinstance(psf, Gaussian) and psf.fill is None else psf

    return rebased(psfs, filled)


def split_sharpening(psfs: tuple[PSF, ...]) -> tuple[tuple[PSF, ...], Sharpening | None]:
    """Return the PSFs without the sharpening that all of them end with, and that sharpening."""
    inner = tuple(psf.psf for psf in psfs if isinstance(psf, Sharpened))
    kinds = {psf.sharpening for psf in psfs if isinstance(psf, Sharpened)}
    return (inner, kinds.pop()) if len(inner) == len(psfs) and len(kinds) == 1 else (psfs, None)
