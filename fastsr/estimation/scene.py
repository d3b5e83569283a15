"""What a frame or two tell of the scene, before there is any reconstruction."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid
from fastsr.estimation.noise import noise_floor, smooth_area_noise
from fastsr.model.burst import Burst, Views
from fastsr.model.camera import Camera
from fastsr.model.coverage import STILL, phase_spread, phases
from fastsr.model.levels import greatest_value, is_clipped
from fastsr.model.motion import Motion
from fastsr.priors.base import Scene
from fastsr.psf import unsmeared
from fastsr.solve.basis import colour_basis
from fastsr.solve.cells import spread_in_time
from fastsr.solve.interpolation import first_image
from fastsr.solve.region import STEP, Region

_INSPECTED = 3  # frames
_ROUNDING = 1e-4  # of normalised values
_NOISE_DETAIL = 1.27  # about 4 / pi: the squared mean size of a difference of two samples of noise, over its variance
_LEAST_CLEAN = 0.3  # the share of the detail that is taken to be the scene's, however strong the noise
_LEAST_DETAIL = 1e-3  # normalised
_WILD = 8  # times their mean, at which differences are cut off, since wild pixels are no detail
_GROUND_SAMPLES = 20_000
_GROUND_QUANTILES = 0.01, 0.5, 0.998  # the darkest of the ground, its middle, and the bright things
_OUTSHINING = 12  # times the ground's own variation, by which things on a dark ground exceed it


@dataclass(frozen=True, eq=False)
class Statistics:
    """Values are normalised."""

    noise: float
    """That of the smoothest areas."""
    noise_floor: float
    """The least that the noise can be, whatever the residuals say."""
    detail: float
    """The mean absolute difference between neighbouring frame pixels."""
    colours: Array
    """The matrix that makes channels from equally rough planes."""
    dark_ground: bool
    """Whether the scene is a few bright things on a ground that hardly varies."""
    still: bool
    """Whether all frames sample the same points."""

    def clean_detail(self, noise: float) -> float:
        """Return the detail less what the noise adds."""
        return float(np.sqrt(max(self.detail**2 - _NOISE_DETAIL * noise**2, (_LEAST_CLEAN * self.detail) ** 2)))


def scene_for_priors(burst: Burst, grid: Grid, camera: Camera, statistics: Statistics) -> Scene:
    """Return what priors need to suggest their settings, if the model has no error."""
    unit = burst.levels.unit
    return Scene(
        noise=camera.sigma * unit,
        detail=statistics.clean_detail(camera.sigma) * unit,
        contrast=unit,
        scale=float(np.sqrt(grid.scale.prod())),
        blur=unsmeared(camera.psfs[camera.frames[0]]).width(grid.scale),
        model_error=0.0,
    )


def inspect(region: Region, camera: Camera) -> Statistics:
    """Look at a few frames, and go by the middle one, so that no single frame's shake or noise decides."""
    pitch, measures = region.burst.pitch, []
    still = phase_spread(phases(camera.motion.select(camera.frames), region.grid, pitch)) < STILL
    for frame in spread_in_time(camera.frames, _INSPECTED):
        views = next(region.batches(np.array([frame]))).views
        smooth = smooth_area_noise(views, pitch)
        floor = noise_floor(views, smooth, still=still)
        noise, detail = max(smooth, floor), _detail(views, pitch) / camera.lighting.gains[frame]
        measures.append((noise, floor, detail, _has_dark_ground(views, pitch, noise)))
    noise, floor, detail, dark_ground = np.median(measures, axis=0).tolist()
    return Statistics(noise, floor, detail, colours(region, camera), dark_ground > 0.5, still)


def colours(region: Region, camera: Camera) -> Array:
    """Return the colour basis of a region."""
    if region.burst.planes == 1:
        return np.eye(1)
    step = int(region.grid.scale.max() * region.burst.pitch + 0.5)
    rigid = replace(camera, motion=Motion(camera.motion.matrices))  # a flow is still to be settled
    image = first_image(region, rigid, camera.frames)
    return colour_basis(region.boxes(image)[..., step // 2 :: step, step // 2 :: step].swapaxes(0, 1))


def ceiling(region: Region, camera: Camera, saturation: float | None) -> float:
    """Return the normalised value at which frames are clipped: where samples pile up, or at a known `saturation`."""
    return min(_piled_up(region, camera), _known_ceiling(region.burst, saturation)) - _ROUNDING


def _piled_up(region: Region, camera: Camera) -> float:
    """Return the value that many samples of a region have and none exceeds, or infinity."""
    top, count, total = -np.inf, 0, 0
    for batch in region.batches(camera.frames, STEP):
        values = batch.views.values
        if (highest := float(values.max())) > top:
            top, count = highest, 0
        count += int(np.count_nonzero(values == top))
        total += values.size
    return top if is_clipped(count, total) else np.inf


def _known_ceiling(burst: Burst, saturation: float | None) -> float:
    """Return the normalised saturation of the calibration, the user or the frames' type; or infinity."""
    if burst.stack.calibration is not None:
        saturation = burst.stack.calibration.saturation
    elif saturation is None:
        saturation = greatest_value(burst.stack)
    if np.ptp(burst.levels.units):  # channels in units of their own share no ceiling
        return np.inf
    return (saturation - burst.levels.centre) / burst.levels.unit


def _has_dark_ground(views: Views, pitch: int, noise: float) -> bool:
    grey = views.values[..., ::pitch, ::pitch].mean(axis=1)
    grey = grey.ravel() if views.weights is None else grey[views.weights[:, ::pitch, ::pitch] > 0]
    if not len(grey):
        return False
    low, middle, high = np.quantile(grey[:: len(grey) // _GROUND_SAMPLES | 1], _GROUND_QUANTILES)
    return bool(high - middle > _OUTSHINING * (middle - low + noise))


def _detail(views: Views, pitch: int) -> float:
    values, known = views.values, None if views.weights is None else views.weights > 0
    # The fields of a video that was turned have neighbours only down their columns.
    if known is not None and not (known[..., pitch:] & known[..., :-pitch]).any():
        values, known = values.swapaxes(-1, -2), known.swapaxes(-1, -2)
    steps = np.abs(values[..., pitch:] - values[..., :-pitch])
    steps = np.minimum(steps, _WILD * steps.mean())
    usable = np.ones(steps.shape, bool)
    if known is not None:
        usable &= (known[..., pitch:] & known[..., :-pitch])[:, None]
    return float(np.sum(steps, where=usable) / (usable.sum() + 1) / np.sqrt(pitch)) + _LEAST_DETAIL
