"""The two entry points. They compose the parts and do nothing else."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import Array, expect_temporaries, require_memory
from fastsr.core.devices import moved, on_device
from fastsr.core.grid import Scale
from fastsr.estimation.survey import Survey
from fastsr.losses import Loss
from fastsr.model.burst import Burst
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.noise import Noise
from fastsr.priors import Prior
from fastsr.psf import PSFLike
from fastsr.registration.blocks import Blocks
from fastsr.request import Request
from fastsr.restoration import restore
from fastsr.result import Result
from fastsr.solvers import Solver
from fastsr.tiling.executors import Cluster, Local
from fastsr.tiling.run import MEMORY, Callback, Delivery


def super_resolve(
    frames: Any,
    scale: Scale,
    *,
    reference: int | str = 0,
    motion: Motion | str = "auto",
    registration: Blocks | str | None = None,
    roi: Sequence[int] | None = None,
    sharpest: float | None = None,
    masks: Any = None,
    bayer: str | None = None,
    lighting: Lighting | bool = True,
    psf: PSFLike | None = None,
    noise: Noise | float | Sequence[float] | None = None,
    prior: Prior | str = "huber-blend",
    loss: Loss | str = "robust",
    solver: Solver | str = "cg",
    x0: ArrayLike | str | None = None,
    tuning: str = "holdout",
    marginalize: bool | float = False,
    uncertainty: bool = False,
    samples: int = 0,
    return_weights: bool = False,
    dtype: DTypeLike = np.float32,
    out: Any = None,
    callback: Callback | None = None,
    progress: Callback | None = None,
    workers: int | None = None,
    memory: float = MEMORY,
    tile: int | None = None,
    client: Any = None,
    device: str = "cpu",
) -> Result:
    """Turn a burst of frames into one sharper image. Whatever is not given is estimated from the frames.

    Parameters
    ----------
    frames : (K, h, w) or (K, h, w, C) array, or a list of frames
        Of any real type. Anything with a shape and a dtype that takes ``frames[k, rows, cols]`` is read in windows:
        a memory map, a Zarr, HDF5 or Dask array, or the frames of ``fastsr.io.read(..., lazy=True)``.
    scale : float or (float, float)
        From 1 to 64. The image has ``round(n * scale)`` pixels an axis, and covers exactly the reference frame.
    reference : int, "mean" or "sharpest"
        The frame whose position and brightness the image has, and which wins where frames disagree about the scene.
        ``"mean"`` takes the mean position and brightness, and prefers no frame.
    motion : Motion or str
        Motion to use as it is, or the model to fit: ``"translation"``, ``"rigid"``, ``"similarity"``, ``"affine"``,
        ``"homography"``, ``"dense"``, or ``"auto"`` for the simplest that the data support.
    registration : {"direct", "landmarks", "blocks"} or Blocks, optional
        By default direct, and from landmarks for frames on which that fails.
    roi : (top, left, rows, cols), optional
        A region of the reference frame to follow through the sequence and restore alone.
    sharpest : int or float, optional
        Use only this many of the sharpest frames or, if it is below 1, this share of them.
    masks : (K, h, w) or (h, w) array, optional
        Booleans, where True is usable, or weights. NaN and infinite pixels are always masked.
    bayer : {"RGGB", "BGGR", "GRBG", "GBRG"}, optional
        The frames are a mosaic, and the image is RGB.
    lighting : bool or Lighting
        Whether to estimate each frame's gain, offset and shading, or the ones to use.
    psf : float, array_like, `fastsr.psf.PSF`, or one for each frame, optional
        A number is the sigma of the camera's whole blur in frame pixels, and a 2-D array a kernel in output pixels.
    noise : float, one for each frame, or Noise, optional
        Its standard deviation, in the units of the frames.
    prior : str or an object of `fastsr.priors`
        ``"none"``, ``"tikhonov"``, ``"gaussian"``, ``"gaussian-process"``, ``"huber"``, ``"huber-laplacian"``,
        ``"huber-directional"``, ``"huber-blend"``, ``"tv"``, ``"btv"`` or ``"learned"``, or your own
        `fastsr.priors.Prior`.
    loss : {"robust", "squared", "l1"} or an object of `fastsr.losses`
    solver : {"cg", "steepest", "stochastic"} or an object of `fastsr.solvers`
    x0 : array or "bilinear", optional
        The image to start from, or the interpolated reference. By default it is the mean of a few frames.
    tuning : {"holdout", "evidence", "variational"}
        What chooses the prior's weight: frames that are held out; or, along with the noise, the evidence under a
        Gaussian prior, or variational inference under `prior` itself.
    marginalize : bool or float
        Whether to allow for errors of each frame's motion and lighting. A number is the motion's error in frame
        pixels, which is otherwise estimated.
    uncertainty : bool
        Whether to fill ``result.std``. The image stays the same.
    samples : int
        How many samples of the posterior to put in ``result.samples``. They are the same in every run.
    return_weights : bool
        Whether to fill ``result.weights``.
    dtype : float32 or float64
    out : array-like, optional
        Where to write the image: anything of its shape that takes ``out[rows, cols] = tile``. A run into a store of
        `fastsr.io.create` resumes from its finished tiles.
    callback : callable, optional
        Called with a `State` after each step. If it returns True or raises StopIteration, the image so far is
        returned. If the image needs tiles it is called after each tile instead, and stopping raises `Cancelled`.
    progress : callable, optional
        As `callback`, but a large image is still tiled for speed.
    workers : int, optional
        Threads; by default one for each core, or one for each Dask task. The result does not depend on it.
    memory : float
        The bytes that the work may take, besides the frames and the image.
    tile : int, optional
        The side of a tile in output pixels; by default it follows from `memory`.
    client : dask.distributed.Client, optional
        The cluster to run on.
    device : {"cpu", "cuda"}
        Where to solve. Frames that lie on the GPU give an image there, as a CuPy array.

    Returns
    -------
    Result

    Raises
    ------
    ValueError, TypeError
        For bad input, before any work is done.

    Examples
    --------
    >>> import fastsr
    >>> burst = fastsr.simulate(fastsr.scenes.chart((120, 160)), 2, count=8)
    >>> result = fastsr.super_resolve(burst.frames, 2)
    >>> result.image.shape, result.motion.matrices.shape
    ((120, 160), (8, 3, 3))
    """
    with parallel.using(workers):
        _check(memory, tile, samples, client, callback=callback, progress=progress)
        executor = Local() if client is None else Cluster(client, workers)
        burst = Burst(frames, masks, bayer, dtype).on(device)
        request = Request.of(
            burst,
            scale,
            reference=reference,
            motion=motion,
            registration=registration,
            roi=roi,
            sharpest=sharpest,
            lighting=lighting,
            psf=psf,
            noise=noise,
            prior=prior,
            loss=loss,
            solver=solver,
            x0=x0,
            tuning=tuning,
            marginalize=marginalize,
        )
        outputs = {"image": _output(out, burst, request)}
        if uncertainty:
            outputs["std"] = _images(1, burst, request, "the standard deviation")[0]
        drawn = _images(samples, burst, request, f"{samples} samples") if samples else None
        delivery = Delivery(outputs, executor, memory, tile, return_weights, callback, progress, drawn)
        return restore(burst, request, delivery)


def _check(memory: float, tile: int | None, samples: int, client: Any, **functions: object) -> None:
    if not (isinstance(memory, Real) and memory >= 1e7):
        raise ValueError(f"memory must be a number of bytes, at least 1e7, not {memory!r}")
    if not (tile is None or (isinstance(tile, Integral) and tile >= 16)):
        raise ValueError(f"tile must be a whole number of pixels, at least 16, not {tile!r}")
    if not (isinstance(samples, Integral) and samples >= 0):
        raise ValueError(f"samples must be a whole number, at least 0, not {samples!r}")
    if not (client is None or hasattr(client, "submit")):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    for name, function in functions.items():
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function, not {function!r}")


def _images(count: int, burst: Burst, request: Request, what: str) -> Array:
    shape = count, *burst.output_shape(request.grid.image_shape)
    require_memory(np.prod(shape, dtype=float) * burst.dtype.itemsize, what, "Use a smaller scale, or an roi.")
    return np.empty(shape, burst.dtype)


def _output(out: Any, burst: Burst, request: Request) -> Any:
    shape = burst.output_shape(request.grid.image_shape)
    out = moved(out, burst.module) if on_device(out) else out
    if out is None:
        advice = "Use a smaller scale, or pass a store on disk as out."
        require_memory(np.prod(shape, dtype=float) * burst.dtype.itemsize, f"an image of shape {shape}", advice)
        return (burst.module if burst.stack.on_device else np).empty(shape, burst.dtype)
    if tuple(getattr(out, "shape", ())) != shape or np.dtype(out.dtype).kind != "f":
        raise ValueError(f"out must be an array of floats of shape {shape}")
    if isinstance(out, np.ndarray) and (not out.flags.writeable or burst.stack.overlaps(out)):
        raise ValueError("out must be writable, and may not share memory with the frames")
    return out


def register(
    frames: Any,
    motion: str = "auto",
    *,
    reference: int | str = 0,
    registration: Blocks | str | None = None,
    roi: Sequence[int] | None = None,
    masks: Any = None,
    bayer: str | None = None,
    refine: bool = True,
    workers: int | None = None,
) -> Motion:
    """Find the motion that takes each frame to the reference.

    Parameters
    ----------
    frames, motion, reference, registration, roi, masks, bayer, workers
        As for `super_resolve`.
    refine : bool
        Whether to refine the motion against a reconstruction of some patches, which removes the errors that aliasing
        causes. ``"auto"`` chooses dense motion only then.

    Returns
    -------
    Motion
        Frames that could not be registered have the identity, and are listed in its ``failures``.

    Examples
    --------
    >>> import fastsr
    >>> shifts = fastsr.Motion.from_shifts([(0, 0), (1.5, -2.2)])
    >>> burst = fastsr.simulate(fastsr.scenes.dead_leaves((200, 200)), 2, motion=shifts.matrices)
    >>> fastsr.register(burst.frames, "translation").matrices[1, :2, 2].round(1).tolist()
    [-2.2, 1.5]
    """
    with parallel.using(workers):
        expect_temporaries(MEMORY)
        burst = Burst(frames, masks, bayer)
        survey = Survey(
            burst,
            Request.of(
                burst,
                2 if burst.count < 10 else 3,
                reference=reference,
                motion=motion,
                registration=registration,
                roi=roi,
            ),
            0.4 * MEMORY,
        )
        if len(survey.camera.frames) > 1 and (refine or isinstance(survey.request.registration, Blocks)):
            survey.refine()
        return survey.camera.motion
