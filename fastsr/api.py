"""The entry points. They call the stages and do nothing else."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import expect_temporaries
from fastsr.core.grid import Scale
from fastsr.estimation.pattern import align_and_measure
from fastsr.estimation.planning import choose
from fastsr.losses import Loss
from fastsr.model.burst import Burst
from fastsr.model.gamma import Gamma
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.motion.models import Blocks
from fastsr.model.noise import Noise
from fastsr.model.operator import ImagingOperator
from fastsr.preparation import prepare
from fastsr.priors import HuberLaplacian, Prior
from fastsr.psf import PSFLike
from fastsr.registration.alignment import align
from fastsr.registration.sensor import find_defects
from fastsr.request import Request
from fastsr.result import Result, assemble
from fastsr.solve.plan import Plan
from fastsr.solvers import Solver
from fastsr.tiling.delivery import MEMORY, Callback, memory_for_views
from fastsr.tiling.executors import Local
from fastsr.tiling.extent import with_extent
from fastsr.tiling.run import solve_tiles

_ENOUGH_FOR_THREE = 10  # frames, from which `register` refines at a scale of 3, which has nine unknowns to a pixel


def super_resolve(
    frames: Any,
    scale: Scale,
    *,
    reference: int | str = "auto",
    motion: Motion | str = "auto",
    registration: Blocks | str | None = None,
    roi: Sequence[int] | None = None,
    extent: str = "reference",
    sharpest: float | None = None,
    masks: Any = None,
    inpaint: bool = True,
    bayer: str | None = None,
    dark: Any = None,
    flat: Any = None,
    pointing: Any = None,
    exposure_times: ArrayLike | None = None,
    lighting: Lighting | bool = True,
    psf: PSFLike | None = None,
    noise: Noise | float | Sequence[float] | None = None,
    saturation: float | None = None,
    gamma: Gamma | float | None = None,
    pattern: ArrayLike | bool = True,
    enlargement: float | None = None,
    prior: Prior | str = "huber-blend",
    loss: Loss | str = "robust",
    solver: Solver | str = "cg",
    x0: ArrayLike | str | None = None,
    oversampling: int | None = None,
    tuning: str = "fitted",
    marginalize: bool | float = False,
    uncertainty: bool = False,
    samples: int = 0,
    return_weights: bool = False,
    weight_map: bool = False,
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
    reference : int, "auto", "mean" or "sharpest"
        The frame whose position and brightness the image has, and which is shown where the scene changes.
        ``"auto"`` is the first frame that is not blank, masked or of another scene than the rest. Things that only
        pass through it are left out, while those in a frame that is named are kept.
        ``"mean"`` takes the mean position and brightness, and prefers no frame.
    motion : Motion or str
        Motion to use as it is, or the model to fit: ``"translation"``, ``"rigid"``, ``"similarity"``, ``"affine"``,
        ``"homography"``, ``"dense"``, or ``"auto"`` for the simplest that the data support.
    registration : {"direct", "landmarks", "blocks"} or Blocks, optional
        By default direct, and from landmarks for frames on which that fails.
    roi : (top, left, rows, cols), optional
        A region of the reference frame to follow through the sequence and restore alone.
    extent : {"reference", "union"}
        Whether the image covers the reference frame, or every frame with NaN where none reaches.
        ``result.grid.box`` says where it then lies on the reference.
    sharpest : int or float, optional
        Use only this many of the sharpest frames or, if it is below 1, this share of them.
    masks : (K, h, w) or (h, w) array, optional
        Booleans, where True is usable, or weights. NaN, infinities, no-data fills and the sensor's bad pixels
        are always masked.
    inpaint : bool
        Whether what is masked in every frame is filled in from around it, or is NaN. In a union it is always NaN.
    bayer : {"RGGB", "BGGR", "GRBG", "GBRG"}, optional
        The frames are a mosaic, and the image is RGB.
    dark, flat : array, optional
        One frame or a stack of each. Frames become ``(frame - dark) / flat``, with the flat scaled to a mean of 1 in
        each colour. The flat must be without its own bias or black level.
    pointing : (K, 3, 3) array, Motion, or that of `fastsr.io.keywords_for`, optional
        Where the frames should lie, on any one plane. Registration starts there, and stays where the pixels prove
        no better.
    exposure_times : (K,) array, optional
        Their ratios are the first gains.
    lighting : bool or Lighting
        Whether to estimate each frame's gain, offset and shading, or the ones to use.
    psf : float, array_like, `fastsr.psf.PSF`, or one for each frame, optional
        A number is the sigma of the camera's whole blur in frame pixels, and a 2-D array a kernel in output pixels.
    noise : float, one for each frame, or Noise, optional
        Its standard deviation, in the units of the frames.
    saturation : float, optional
        The value from which samples are clipped, such as a raw file's white level. They count only as lower bounds.
        By default it is the greatest value if many samples have it, and else the greatest of the frames' type.
    gamma : float or Gamma, optional
        The power of the frames' values that is the light, which the lens mixed: 2.2 for sRGB, and 1 for linear frames.
        It is estimated for frames of eight bits, and is otherwise 1. The image is encoded as the frames are.
    pattern : bool or (h, w[, C]) array
        Whether to estimate offsets that stay with the sensor's pixels and columns, or the ones to take off.
    enlargement : float, optional
        By how much the frames were enlarged from their sensor, as by a digital zoom. The image is then made of the
        sensor's pixels, which `psf`, `noise`, `lighting` and `pattern` describe. It is estimated unless one of those,
        or anything else in the frames' own pixels but `motion`, is given.
    prior : str or an object of `fastsr.priors`
        ``"none"``, ``"tikhonov"``, ``"gaussian"``, ``"gaussian-process"``, ``"huber"``, ``"huber-laplacian"``,
        ``"huber-directional"``, ``"huber-blend"``, ``"tv"``, ``"btv"`` or ``"learned"``, or your own
        `fastsr.priors.Prior`.
    loss : {"robust", "squared", "l1"} or an object of `fastsr.losses`
    solver : {"cg", "steepest", "stochastic"} or an object of `fastsr.solvers`
    x0 : array or "bilinear", optional
        The image to start from, or the interpolated reference. By default it is the median of a few frames.
    oversampling : {1, 2}, optional
        How many times finer than the output the image is solved. By default 2 at scales under 1.5, unless `prior`
        or a kernel in output pixels is given.
    tuning : {"fitted", "holdout", "evidence", "variational"}
        What chooses the prior's settings: a model that was fitted on simulated cameras, which frames that are held out
        follow up for any prior but the default; those frames for that one too; or, along with the noise, the evidence
        under a Gaussian prior, or variational inference under `prior` itself.
    marginalize : bool or float
        Whether to allow for errors of each frame's motion and lighting. A number is the motion's error in frame
        pixels, which is otherwise estimated.
    uncertainty : bool
        Whether to fill ``result.std``. The image stays the same.
    samples : int
        How many samples of the posterior to put in ``result.samples``. They are the same in every run.
    return_weights : bool
        Whether to fill ``result.weights``.
    weight_map : bool
        Whether to fill ``result.weight_map``.
    dtype : float32 or float64
    out : array-like or callable, optional
        Where to write the image: anything of its shape that takes ``out[rows, cols] = tile``. A run into a store of
        `fastsr.io.create` resumes from its finished tiles. For a union, give a function that takes the grid and
        returns the array, since ``grid.image_shape`` is only known then.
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
    keywords = dict(locals())
    with parallel.using(workers):
        burst, request, delivery = prepare(frames, scale, keywords)
        burst, plan = plan_for(burst, request, delivery.executor.call)  # here, or on a cluster
        delivery = delivery.with_room(burst, plan.grid.output, keywords)
        outcome = solve_tiles(burst, plan, delivery)
    return assemble(burst, plan, delivery, outcome)


def plan_for(burst: Burst, request: Request, call: Callable[..., Any]) -> tuple[Burst, Plan]:
    """Align, measure and choose. The burst comes back without its sensor's pattern."""
    burst, request, measurement = align_and_measure(burst, request, call)
    return burst, with_extent(burst, call(choose, burst, measurement, request), request.extent)


DEFAULTS: Mapping[str, Any] = MappingProxyType(super_resolve.__kwdefaults__ or {})
"""Every keyword of `super_resolve`, with its default."""


def register(
    frames: Any,
    motion: str = "auto",
    *,
    reference: int | str = "auto",
    registration: Blocks | str | None = None,
    roi: Sequence[int] | None = None,
    masks: Any = None,
    bayer: str | None = None,
    dark: Any = None,
    flat: Any = None,
    pointing: Any = None,
    exposure_times: ArrayLike | None = None,
    refine: bool = True,
    workers: int | None = None,
) -> Motion:
    """Find the motion that takes each frame to the reference.

    Parameters
    ----------
    frames, motion, reference, registration, roi, masks, bayer, dark, flat, pointing, exposure_times, workers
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
    keywords = {**DEFAULTS, **locals()}
    with parallel.using(workers):
        expect_temporaries(MEMORY)
        burst = Burst.of(frames, masks, bayer).calibrated(dark, flat).described(pointing, exposure_times)
        burst = burst.without(defects) if (defects := find_defects(burst)) else burst
        request = Request.of(burst, 2 if burst.count < _ENOUGH_FOR_THREE else 3, keywords, memory_for_views(MEMORY))
        if not (refine or request.blocks):
            return align(burst, request).motion
        return align_and_measure(burst, request, Local().call)[2].camera.motion


def warm_up(dtype: DTypeLike = np.float32) -> None:
    """Compile every kernel for one type and store it in numba's cache, for example while a container is built.

    The cache is specific to the processor's model, and lies beside the package or in ``NUMBA_CACHE_DIR``.
    """
    frames = np.random.default_rng(0).random((40, 40, 3)).cumsum(axis=0).cumsum(axis=1).astype(dtype) % 9
    super_resolve([frames[shift : shift + 36, :36] for shift in range(3)], 2, motion="dense", dtype=dtype)
    HuberLaplacian(1, 1).evaluate(np.ones((4, 4), dtype))
    ImagingOperator((4, 4), 2, np.eye(3)[None], order="warp-first", dtype=dtype).normal() @ np.ones(64)
