"""The gains of frames that are clipped to different degrees. A fit to all their pixels would find too little gain."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.camera import Camera
from fastsr.model.lighting import Lighting
from fastsr.registration.photometry import anchored_lighting
from fastsr.solve.region import STEP, Region

_QUANTILES = np.linspace(0.02, 0.98, 49)
_UNEVEN = 0.06  # the difference in their clipped shares from which frames count as brackets
_LEAST = 4  # quantiles that a line is fitted to


def bracket_lighting(region: Region, camera: Camera) -> Lighting | None:
    """Return the lighting that matches the frames' quantiles below the ceiling, or None if all are clipped alike."""
    if camera.ceiling == np.inf or np.ptp((_quantiles(region, camera, STEP) < camera.ceiling).mean(axis=1)) < _UNEVEN:
        return None
    quantiles, table = _quantiles(region, camera, 1), camera.lighting.table.copy()
    below = quantiles < camera.ceiling
    darkest = np.argmax(below.sum(axis=1))
    for frame, own, usable in zip(camera.frames, quantiles, below & below[darkest], strict=True):
        if usable.sum() < _LEAST or not (np.ptp(quantiles[darkest, usable]) and np.ptp(own[usable])):
            return None
        table[frame] = np.polyfit(quantiles[darkest, usable], own[usable], 1)
    table[camera.frames] = anchored_lighting(table[camera.frames], camera.anchors)
    return Lighting(*table.T)


def _quantiles(region: Region, camera: Camera, step: int) -> Array:
    """Return those of every `step`-th pixel of each used frame that falls within the region."""
    quantiles = np.full((len(camera.psfs), len(_QUANTILES)), np.inf)
    for batch in region.batches(camera.frames, step):
        values, masks = batch.views
        inside = region.sampler(batch, camera.motion).within(region.bounds[batch.patches])
        usable = inside if masks is None else inside & (masks > 0)
        for frame in np.unique(batch.frames):
            own = batch.frames == frame
            if len(samples := np.sort(np.moveaxis(values[own], 1, 3)[usable[own]], axis=None)):
                quantiles[frame] = samples[(_QUANTILES * len(samples)).astype(int)]
    return np.asarray(quantiles[camera.frames])
