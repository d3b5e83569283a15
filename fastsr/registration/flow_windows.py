"""Carrying the flow of a large frame from its thumbnail down to its own pixels, a window at a time."""

from dataclasses import replace

import numpy as np

from fastsr.core.devices import to_module
from fastsr.core.grid import Box, affine, corners, transform
from fastsr.model.burst import Burst, Views
from fastsr.model.motion.motion import Motion, node_shape
from fastsr.registration.flow_pairs import FINE, Pair, Picture
from fastsr.registration.flow_regions import simplified
from fastsr.registration.pyramid import halved

_SIDE = 768  # frame pixels whose nodes a window settles, along each axis
_OVERLAP = 32  # frame pixels around them that it also sees
# A smooth flow needs no sharp picture, and aliasing is its greatest error. It starts near, so that two steps do.
_SMOOTH_STEP, _SMOOTH_BLUR, _SMOOTH_STEPS = 2, 1.65, 2


def sharpened(burst: Burst, frame: int, reference: int, motion: Motion, thumbnails: Pair, *, fine: bool) -> Motion:
    """Return the motion of one frame, which was found on `thumbnails`, with its flow as fine as its nodes allow."""
    old, spacing = np.asarray(motion.nodes), motion.spacing
    step = spacing // FINE if fine else _SMOOTH_STEP
    if step >= thumbnails.source.step:
        return motion
    side, overlap = _SIDE // spacing, max(_OVERLAP // spacing, 2)
    new, counts = old.copy(), -(-np.array(old.shape[2:]) // side)

    def sharpen(index: int) -> None:
        owned = Box.between(first := side * np.array(divmod(index, counts[1])), first + side)
        corner = np.maximum(first - overlap, 0)
        box = Box.between(corner * spacing, np.minimum((owned.stop + overlap) * spacing + 1, burst.shape))
        nodes = np.ascontiguousarray(old[..., *Box.between(corner, corner + node_shape(box.shape, spacing)).slices()])
        outline = transform(motion.matrices[0], corners(box.shape) + box.corner)
        reach = np.abs(nodes).max() + spacing
        low, high = np.clip([outline.min(axis=0) - reach, outline.max(axis=0) + reach], 0, burst.shape).astype(int)
        if (high - low).min() < _OVERLAP or min(box.shape) < _OVERLAP:
            return
        target = _picture(burst, reference, Box.between(low, high), step, fine=fine)
        source = _picture(burst, frame, box, step, fine=fine)
        local = Motion(affine(shift=-low) @ motion.matrices @ affine(shift=box.corner), nodes, spacing)
        pair, coarsest = Pair(source, target, thumbnails.lighting), thumbnails.source.step
        if fine:
            local = simplified(pair, pair.followed(local, None, coarsest))
        else:
            local = pair.improved(local, pair.sigma(local), _SMOOTH_STEPS)
        new[..., *owned.slices()] = np.asarray(local.nodes)[..., *owned.slices(corner)]

    burst.each(sharpen, int(counts.prod()), 10.0 * burst.shape[0] * burst.shape[1])
    return replace(motion, nodes=new)


def _picture(burst: Burst, frame: int, box: Box, step: int, *, fine: bool) -> Picture:
    """Return a window of a frame, at a step that is a power of two."""
    source = burst.on("cuda" if burst.stack.on_device else "cpu").in_grey()
    values, weights = source.views(np.array([frame]), np.array([box.corner]), box.shape)
    grey = to_module(np.clip(values, *burst.levels.limits, out=values)).astype(np.float32, copy=False)
    usable = None if weights is None else to_module(weights > 0).astype(np.float32)
    picture = Picture(Views(grey, usable), 1, box.shape)
    if not fine:
        return Picture(halved(picture.views, _SMOOTH_BLUR), _SMOOTH_STEP, box.shape)
    while picture.step < step:
        picture = picture.halved
    return picture
