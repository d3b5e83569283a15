"""The imaging model W as a scipy LinearOperator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse.linalg import LinearOperator

from fastsr.core import parallel
from fastsr.core.arrays import Array, choose, finite, require_memory, working_type
from fastsr.core.devices import memory_of, module_for, module_of, to_module
from fastsr.core.grid import Grid, Scale, corners
from fastsr.model.fold import Fold
from fastsr.model.linear import ImageOperator, Map
from fastsr.model.motion import Motion
from fastsr.model.sampler import ANYWHERE, Sampler
from fastsr.psf import PSF, PSFLike, per_frame

COMMUTING = 0.02
"""Blurring first is chosen while it changes the PSF's transfer function by no more than this, anywhere."""

_SHORTFALL = 0.1  # pixels to a frame pixel that a fine grid may have fewer than the output, to spare a whole step


class _BlurFirst:
    """Blur once, then sample at each frame's pixels."""

    def __init__(self, grid: Grid, motion: Motion, psfs: Sequence[PSF], dtype: np.dtype[Any], module: Any) -> None:
        self.blur = psfs[0].blur(grid.scale, dtype)
        self.sampler = Sampler(motion, grid.frame_shape, grid.image_shape, grid.placement)

    def forward(self, image: Array) -> Array:
        return self.sampler.sample(self.blur(image))

    def adjoint(self, frames: Array) -> Array:
        sums = module_of(frames).zeros((1, *self.sampler.image_shape), frames.dtype)
        self.sampler.fold(frames, sums)
        return self.blur(sums, adjoint=True)

    def normal(self, weights: Array | None, module: Any) -> Callable[[Array], Array]:
        fold = Fold.empty(self.blur, self.sampler.image_shape, module=module)
        fold.add(self.sampler, module.zeros(self.sampler.shape, self.blur.dtype)[:, None], weights)
        return fold.normal


class _WarpFirst:
    """For each frame: warp to a fine grid that is aligned with its pixels, blur, and decimate."""

    def __init__(self, grid: Grid, motion: Motion, psfs: Sequence[PSF], dtype: np.dtype[Any], module: Any) -> None:
        self.grid, placement = grid, grid.placement
        whole = Sampler(motion, grid.frame_shape, grid.image_shape, placement)
        self.inside = whole.sample(module.ones((1, *grid.image_shape), dtype)) > 0
        self.stages = []
        for frame, jacobian in enumerate(motion.jacobians(np.array([grid.frame_shape]) / 2)[:, 0]):
            # Output pixels to a frame pixel, along each axis of the frame; the fine grid has about as many.
            density = np.linalg.norm(grid.scale[:, None] * jacobian, axis=0)
            steps = np.ceil(np.clip(density, 1, 2 * grid.scale.max()) - _SHORTFALL).astype(np.int64)
            blur = psfs[frame].blur(grid.scale, dtype, np.diag(steps), np.mean((steps / density) ** 2) / 6)
            rows, columns = ((np.array(grid.frame_shape) - 1) * steps + 1 + 2 * blur.radius).tolist()
            options = {"origins": -blur.radius / steps, "step": 1 / steps, "bounds": ANYWHERE}
            sampler = Sampler(motion, (rows, columns), grid.image_shape, placement, frames=np.array([frame]), **options)
            self.stages.append((sampler, blur, steps))

    def forward(self, image: Array) -> Array:
        frames: Array = module_of(image).empty(self.inside.shape, image.dtype)
        for frame, (sampler, blur, steps) in zip(frames, self.stages, strict=True):
            blur.decimate(sampler.sample(image)[0, 0], steps, frame[0])
        frames *= self.inside
        return frames

    def adjoint(self, frames: Array) -> Array:
        module = module_of(frames)
        image: Array = module.zeros((1, *self.grid.image_shape), frames.dtype)
        for frame, (sampler, blur, steps) in zip(frames * self.inside, self.stages, strict=True):
            fine = module.empty(sampler.shape, frames.dtype)
            blur.expand(frame[0], steps, fine[0])
            sampler.fold(fine[None], image)
        return image

    def normal(self, weights: Array | None, module: Any) -> Callable[[Array], Array]:
        return partial(self._there_and_back, 1 if weights is None else weights[:, None])

    def _there_and_back(self, weights: Array | int, image: Array) -> Array:
        return self.adjoint(self.forward(image) * weights)


class ImagingOperator(ImageOperator):
    """The camera as a matrix that is never built: ``W_k = decimate . blur . warp_k``, stacked over the frames.

    ``W @ image.ravel()`` gives the frames, raveled, and ``W.T`` is its exact adjoint. The warp is bilinear, the blur
    mirrors the image about its edges, and the rows of samples that fall outside the image are zero.

    Parameters
    ----------
    frame_shape : (int, int)
    scale : float or (float, float)
        At least 1. The image has ``round(n * scale)`` pixels an axis, and covers exactly the reference frame.
    motion : Motion or (K, 3, 3) array_like
    psf : float, array_like, `fastsr.psf.PSF`, or one for each frame
        A number is the sigma of a Gaussian in frame pixels, and a 2-D array a kernel in output pixels.
    order : {"auto", "blur-first", "warp-first"}
        Blurring first, once for all frames, is many times faster, and exact where the blur commutes with the
        motion. ``"auto"`` takes it if the frames share a PSF whose transfer function the matrices change by at most
        0.02, which for an isotropic Gaussian is any shift and rotation, and a zoom of up to 2.7%.
    dtype : float32 or float64
    workers : int, optional
        Threads; by default one for each core. The result does not depend on it.
    device : {"cpu", "cuda"}
        On a GPU, ``W @ x`` of a vector that lies there gives a CuPy array, and of any other a NumPy array.

    Attributes
    ----------
    frames_shape, image_shape : tuple of int
        The shapes of ``W @ x`` and of ``x`` before they are raveled.
    order : {"blur-first", "warp-first"}

    Examples
    --------
    >>> W = ImagingOperator((8, 8), 2, Motion.from_shifts([(0, 0), (0.2, -0.1)]))
    >>> W.shape, W.order
    ((128, 256), 'blur-first')
    >>> bool(np.allclose(W @ np.ones(256), 1))
    True
    """

    def __init__(
        self,
        frame_shape: Sequence[int],
        scale: Scale,
        motion: Motion | ArrayLike,
        psf: PSFLike = 0.4,
        *,
        order: str = "auto",
        dtype: DTypeLike = np.float32,
        workers: int | None = None,
        device: str = "cpu",
    ) -> None:
        module, grid, dtype = module_for(device), Grid.of(frame_shape, scale), working_type(dtype)
        motion = motion if isinstance(motion, Motion) else Motion.from_matrices(motion)
        motion.check(grid.frame_shape)
        psfs = per_frame(psf, len(motion))
        pixels = grid.image_shape[0] * grid.image_shape[1]
        require_memory(
            2 * pixels * dtype.itemsize,
            f"an image of shape {grid.image_shape}",
            "Use a smaller scale.",
            memory_of(module),
        )
        shared = len(set(psfs)) == 1
        if order == "auto":
            error = psfs[0].mismatch(grid.scale, motion.jacobians(corners(grid.frame_shape))).max()
            order = "blur-first" if shared and error <= COMMUTING else "warp-first"
        elif order == "blur-first" and not shared:
            raise ValueError("order='blur-first' needs one PSF for all frames")
        kinds: dict[str, type[_BlurFirst | _WarpFirst]] = {"blur-first": _BlurFirst, "warp-first": _WarpFirst}
        kind = choose(kinds, order, "order")
        self.order = order
        self.frames_shape, self.image_shape = (len(motion), *grid.frame_shape), grid.image_shape
        with parallel.using(workers):
            self._model = kind(grid, motion, psfs, dtype, module)
        forward = Map(self._model.forward, (1, *grid.image_shape))
        backward = Map(self._model.adjoint, (len(motion), 1, *grid.frame_shape))
        super().__init__(forward, backward, dtype, workers, device)

    def normal(self, weights: ArrayLike | None = None) -> LinearOperator:
        """Return ``W.T @ diag(weights) @ W``.

        When the blur comes first this folds the frames once, and its cost then does not depend on their number.

        Parameters
        ----------
        weights : array_like, optional
            One for each sample, raveled or broadcastable to `frames_shape`.
        """
        module, samples = module_for(self.device), None
        if weights is not None:
            array = finite(to_module(weights), "weights", self.dtype)
            array = array.reshape(self.frames_shape) if array.shape == self.shape[:1] else array
            lengths = zip(array.shape[::-1], self.frames_shape[::-1], strict=False)
            if array.ndim > 3 or any(given not in (1, needed) for given, needed in lengths):
                raise ValueError(f"weights of shape {array.shape} do not fit frames of shape {self.frames_shape}")
            samples = to_module(np.array(np.broadcast_to(array, self.frames_shape), order="C"), module)
        with parallel.using(self.workers):
            product = Map(self._model.normal(samples, module), (1, *self.image_shape))
        return ImageOperator(product, product, self.dtype, self.workers, self.device)
