"""The second stage: a first estimate of motion and lighting, from thumbnails of the frames."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine, corners
from fastsr.model.burst import Burst, Views
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.motion.models import anchored, nearest_in_frame
from fastsr.registration.corrections import followed_by
from fastsr.registration.dense import Thumbnails, register_dense
from fastsr.registration.direct import Registered, register_parametric
from fastsr.registration.flow_choice import needed_spacing
from fastsr.registration.flow_pairs import SMOOTH
from fastsr.registration.flow_step import respaced
from fastsr.registration.links import register_linked, with_the_majority, without_the_weak
from fastsr.registration.panning import panned
from fastsr.registration.photometry import anchored_lighting, fit_lighting, fit_shading
from fastsr.registration.pointed import Pointed, near, pointed
from fastsr.registration.pyramid import Pyramid
from fastsr.registration.reference import PLAIN, BlankReferenceError, fault, first_usable, structure
from fastsr.registration.selection import clearest, select
from fastsr.registration.tracking import track
from fastsr.request import Correction, Request

_LEAST_SHADED = 24  # frame pixels a side, below which shading cannot be told from the scene


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where the frames lie and how bright they are, to a few hundredths of a thumbnail's pixel."""

    frames: Array
    """Those that were selected and could be registered."""
    reference: int | None
    """None stands for the mean of the frames."""
    motion: Motion
    lighting: Lighting
    """Normalised. Its shading may be too faint to matter."""
    thumbnail: Views
    """The reference, as a `Pyramid` takes it."""
    model_settled: bool = False
    """Whether patches would tell less of the model than the whole frames did: they are thinned, or mostly empty."""
    pointed: Pointed | None = None
    """If the motion is that of the frames' coordinates with corrections, how far it can still be improved."""

    def settle(self, request: Request) -> Request:
        """Return the request in which what the frames cannot improve on counts as given."""
        if not self.pointed:
            return request
        lighting = request.lighting or (self.lighting if self.pointed.faint else None)
        correction = Correction(self.motion, str(request.motion), self.pointed.floor)
        return replace(request, motion=self.motion, correction=correction, lighting=lighting)


def align(burst: Burst, request: Request) -> Alignment:
    """Select the frames, and align them to the reference."""
    frames, named = select(burst, request)
    pyramid, faults = _first_pyramid(burst, frames, named, request)
    frames = frames[~np.isin(frames, list(faults))]
    if _may_change_reference(pyramid, frames, request):
        method = request.registration if isinstance(request.registration, str) else None
        pyramid, found = with_the_majority(pyramid, frames, _matrix_model(request), method)
    else:
        found = _against_one_frame(pyramid, frames, request)
    placed = _placed(pyramid, frames, found, request)
    motion, lighting = (placed or found)[:2]
    motion = replace(motion, failures=dict(sorted((faults | motion.failures).items())))
    reference = None if request.reference == "mean" else pyramid.reference
    if not len(_registered(frames, motion)) or reference in motion.failures:
        raise ValueError("the motion leaves out the reference frame")
    if reference is None:
        pyramid, motion, lighting = _against_the_mean(pyramid, frames, motion, lighting, request, bool(placed))

    frames = _registered(frames, motion)
    if request.blocks:
        shifts = np.rint(motion.matrices[:, 1::-1, 2] * request.grid.scale) / request.grid.scale
        motion = replace(motion, matrices=affine(shift=shifts), model="blocks")
        motion = respaced(motion, burst.shape, request.blocks.size)
    elif request.motion == "dense":
        thumbnails = Thumbnails(pyramid, frames, motion, lighting)
        motion = register_dense(thumbnails, needed_spacing(thumbnails) or SMOOTH)
    shaded = request.lighting or _with_shading(pyramid, frames, motion, lighting, request)
    settled = burst.thinned or pyramid.sources is not None
    return Alignment(frames, reference, motion, shaded, pyramid.references[0], settled, placed)


def _may_change_reference(pyramid: Pyramid, frames: Array, request: Request) -> bool:
    """Return whether the first frame is left out if the others have little of it. Not so in a mosaic or faint field."""
    burst, pointing = pyramid.burst, pyramid.burst.pointing
    if request.reference != "auto" or not isinstance(request.motion, str) or request.grid.box.shape != burst.shape:
        return False
    assert pyramid.reference is not None
    if not pointing:
        return True
    picture = not pyramid.sources and structure(pyramid.references[0]) > PLAIN
    return picture and bool(near(pointing, pyramid.reference, frames, burst.shape).all())


def _placed(pyramid: Pyramid, frames: Array, found: Registered, request: Request) -> Pointed | None:
    """Place the frames by their coordinates or their neighbours, unless a flow is asked for or a region followed."""
    if not isinstance(request.motion, str) or request.motion == "dense" or request.blocks:
        return None
    if not pyramid.burst.pointing:
        return panned(pyramid, frames, found, request.motion) if request.extent == "union" else None
    if request.grid.box.shape != pyramid.burst.shape and not (found.motion.failures or pyramid.sources):
        return None
    return pointed(pyramid, frames, found, request.motion, everywhere=request.extent == "union")


def _first_pyramid(burst: Burst, frames: Array, named: int | None, request: Request) -> tuple[Pyramid, dict[int, str]]:
    """Return the pyramid of the frame to register against, and the faults of the frames that were passed over."""
    # The mean keeps the directions and the distortion of one frame, and the first's coordinates will describe it.
    turned = burst.pointing and burst.pointing.motion(int(frames[0]), frames).model != "translation"
    if request.reference == "mean" and not turned:
        return Pyramid.of(burst, clearest(burst, frames), request.memory), {}
    if named is None:
        known = _registered(frames, request.motion) if isinstance(request.motion, Motion) else frames
        reference, thumbnail, faults = first_usable(burst, known if len(known) else frames)
        pyramid = Pyramid(burst, reference, thumbnail, request.memory)
    else:
        pyramid, faults = Pyramid.of(burst, named, request.memory), {}
    if isinstance(request.motion, str):
        others = frames[:0] if named is None else frames[frames != named]
        if reason := fault(burst, pyramid.references[0], others):
            raise BlankReferenceError(f"frame {pyramid.reference} cannot be the reference: {reason}; choose another")
    return pyramid, faults


def _registered(frames: Array, motion: Motion) -> Array:
    return frames[~motion.failed(frames)]


def _matrix_model(request: Request) -> str:
    """Return the model of the matrices, on top of which blocks and flow lie."""
    return "translation" if request.blocks else "auto" if request.motion == "dense" else str(request.motion)


def _against_one_frame(pyramid: Pyramid, frames: Array, request: Request) -> Registered:
    """Return the matrices to the pyramid's frame, and the (K, 2) gains and offsets."""
    burst, box = pyramid.burst, request.grid.box
    method = request.registration if isinstance(request.registration, str) else None
    unjudged = np.ones(burst.count)
    assert pyramid.reference is not None
    if isinstance(request.motion, Motion):
        reached = request.motion.select(frames).apply(corners(burst.shape)) - box.corner
        if ((reached.max(axis=1) < 0) | (reached.min(axis=1) > box.shape)).any(axis=1).all():
            raise ValueError("the motion puts every frame outside the image")
        return Registered(request.motion, _lighting_under(request.motion, pyramid, frames), unjudged)
    if box.shape != burst.shape:
        return Registered(*track(burst, frames, pyramid.reference, box, _matrix_model(request), method), unjudged)
    if request.guess is None:
        return register_linked(pyramid, frames, _matrix_model(request), method)
    new, matrices = frames[request.guess.failed(frames)], request.guess.matrices.copy()
    found = register_parametric(pyramid, new, request.guess.model, method).motion
    matrices[new] = found.matrices[new]
    motion = replace(found, matrices=matrices)
    return Registered(motion, _lighting_under(motion, pyramid, frames), unjudged)


def _against_the_mean(
    pyramid: Pyramid, frames: Array, motion: Motion, lighting: Array, request: Request, placed: bool
) -> tuple[Pyramid, Motion, Array]:
    """Carry motion and lighting over from one frame to the mean of the frames."""
    used, shape, estimated = _registered(frames, motion), pyramid.burst.shape, isinstance(request.motion, str)
    if placed:
        # A shift keeps the grid's directions, which the mean of frames that are turned would not.
        middle = nearest_in_frame(motion.matrices[used], "translation", shape).mean(axis=0)
        motion, estimated = followed_by(motion, np.linalg.inv(middle)), False
    if estimated:
        motion = replace(motion, matrices=anchored(motion.matrices, used, motion.model, shape))
    lighting = anchored_lighting(lighting, used)
    pyramid = pyramid.averaged(used, motion, lighting)
    if estimated and request.grid.box.shape == shape and request.registration != "landmarks":
        # The mean has fewer gaps and less noise than any frame.
        found = register_parametric(pyramid, frames, _matrix_model(request), "direct", motion.matrices)
        again, relit, _ = without_the_weak(found, frames)
        if len(_registered(frames, again)):
            return pyramid, again, relit
    return pyramid, motion, lighting


def _lighting_under(motion: Motion, pyramid: Pyramid, frames: Array) -> Array:
    """Return the gains and offsets under known motion, in which the pyramid's frame may move too."""
    relative = replace(motion, matrices=np.linalg.inv(motion.matrices[pyramid.reference]) @ motion.matrices)
    lighting = np.tile((1.0, 0.0), (len(motion), 1))
    for batch in pyramid.batches(frames[frames != pyramid.reference]):
        lighting[batch] = fit_lighting(pyramid.levels(batch)[0], relative.select(batch), pyramid.burst.shape)[0]
    return lighting


def _with_shading(pyramid: Pyramid, frames: Array, motion: Motion, lighting: Array, request: Request) -> Lighting:
    shape, (gains, offsets) = pyramid.burst.shape, lighting.T
    if len(frames) > 1 and request.grid.box.shape == shape and min(shape) >= _LEAST_SHADED:
        return Lighting(gains, offsets, *fit_shading(pyramid, frames, motion, lighting))
    return Lighting(gains, offsets)
