"""The third stage: measuring the camera and the scene on a few patches."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import corners, transform
from fastsr.estimation.brackets import bracket_lighting
from fastsr.estimation.changes import lingering_things
from fastsr.estimation.choosing import USUAL_SIGMA, chosen
from fastsr.estimation.features import features_of
from fastsr.estimation.fitted import Choice
from fastsr.estimation.noise import ModelError
from fastsr.estimation.patches import cut_out, probe_patches, survey_patches
from fastsr.estimation.scene import Statistics, ceiling, colours, inspect, scene_for_priors
from fastsr.estimation.survey import Survey, survey
from fastsr.estimation.warping import with_flow
from fastsr.model.burst import Burst
from fastsr.model.camera import EVERYWHERE, Camera
from fastsr.model.lighting import Lighting
from fastsr.model.noise import Noise
from fastsr.priors.base import Scene
from fastsr.psf import Gaussian, with_fill
from fastsr.registration.alignment import Alignment
from fastsr.request import Request
from fastsr.solve.flow_trust import hidden_error
from fastsr.solve.region import Patches, Region, margin_for

_FAINT_SHADING = 0.3  # of the noise
_PATTERNED = 0.25  # the correlation of residuals at the same pixel of the sensor, from which there is a pattern
_COLLAPSED = 0.4  # of the gain that registration found; no error of a right match comes near it
_MANY = 50  # frames, from which errors of the model count in full
_TRAVEL = 0.7  # frame pixels RMS that frames must move for a pattern to be told from the scene


@dataclass(frozen=True, eq=False)
class Probe:
    """A first reconstruction of a few small patches, on which many settings can be tried."""

    patches: Patches
    image: Array


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the frames tell of the camera and the scene."""

    camera: Camera
    """Its PSF is still the one given, or has `USUAL_SIGMA`."""
    statistics: Statistics
    patches: Patches
    """Those that were surveyed."""
    model_error: ModelError
    choice: Choice
    """That of the fitted model."""
    scene: Scene
    """What the choice is relative to."""
    patterned: bool
    """Whether offsets stay with the sensor while the scene moves."""
    probe: Probe | None
    """One frame has none."""


def measure(burst: Burst, alignment: Alignment, request: Request) -> Measurement:
    """Refine the motion and the lighting against a reconstruction of a few patches, and measure what is left."""
    found, statistics = surveyed(burst, alignment, request)
    features = features_of(found, statistics)
    found, choice = chosen(found, features, statistics, request)
    region, grid = found.estimate.region, request.grid
    estimate, small = found.estimate, probe_patches(grid, alignment.thumbnail, region.patches)
    camera, several = estimate.camera, len(estimate.camera.frames) > 1
    image = cut_out(estimate.image(), region, small, margin_for(camera.psfs, grid))
    return Measurement(
        camera=replace(camera, moment=camera.moment or lingering_things(burst, camera)) if several else camera,
        # The image may depend on nothing but the final camera, or passing that back in would not repeat the run.
        statistics=replace(statistics, colours=colours(region, camera)),
        patches=region.patches,
        model_error=found.model_error,
        choice=choice,
        scene=scene_of(found, statistics),
        patterned=features["residual of the sensor"] > _PATTERNED and _travel(camera, burst) > _TRAVEL,
        probe=Probe(small, image) if several else None,
    )


def surveyed(burst: Burst, alignment: Alignment, request: Request) -> tuple[Survey, Statistics]:
    """Return the survey of a few patches, with a flow if they need one, and what single frames tell."""
    grid, memory = request.grid, request.memory
    patches = survey_patches(burst, grid, alignment.thumbnail, memory)
    camera = _first_camera(alignment, request)
    region = Region(burst, grid, patches, camera, memory)
    camera = replace(camera, ceiling=_ceiling(region, camera, request), sharpening=request.sharpening)
    statistics = inspect(region, camera)
    camera = replace(camera, noise=request.noise or Noise(np.full(burst.count, statistics.noise)))
    if request.lighting is None and (brackets := bracket_lighting(region, camera)):
        camera = replace(camera, lighting=brackets)
    elif request.lighting or _shading_matters(alignment, statistics, camera.sigma):
        camera = replace(camera, lighting=alignment.lighting)
    if camera.lighting.shading is not None or camera.sharpening:
        region = Region(burst, grid, patches, camera, memory)

    found = survey(region, camera, statistics, request, keep_model=alignment.model_settled)
    if isinstance(request.motion, str) and (fewer := _without_strays(camera, found.estimate.camera)):
        found = survey(Region(burst, grid, patches, fewer, memory), fewer, statistics, request)
    if flowing := with_flow(burst, alignment, found.estimate.camera, found.warping, memory):
        found = survey(Region(burst, grid, patches, flowing, memory), flowing, statistics, request)
    return found, statistics


def scene_of(found: Survey, statistics: Statistics) -> Scene:
    """Return what priors need to suggest their settings, with the errors of the model."""
    estimate, camera = found.estimate, found.estimate.camera
    scene = scene_for_priors(estimate.burst, estimate.region.grid, camera, statistics)
    # Errors of the model do not average out as noise does, so they count for more among many frames.
    displacement = found.model_error.displacement * min(len(camera.frames) / _MANY, 1) ** 0.5
    return scene._replace(noise=scene.noise * hidden_error(camera.motion), model_error=displacement)


def _ceiling(region: Region, camera: Camera, request: Request) -> float:
    """Return the least value that a clipped sample can have, once any pattern is taken off."""
    if (pattern := region.burst.pattern) is None:
        return ceiling(region, camera, request.saturation)
    raw = Region(replace(region.burst, pattern=None), region.grid, region.patches, camera, request.memory)
    return ceiling(raw, camera, request.saturation) - float(pattern.max())


def _without_strays(first: Camera, refined: Camera) -> Camera | None:
    """Return the first camera without the frames whose gain has collapsed, or None if there are none.

    In strong noise a frame can match the reference at a wrong place. The far cleaner image then finds little of itself
    in it, and it would pass for the darkest of a bracket.
    """
    ratios = (refined.lighting.gains / first.lighting.gains)[first.frames]
    strays = first.frames[(ratios < _COLLAPSED * np.median(ratios)) & (first.frames != first.reference)]
    if not len(strays):
        return None
    failures = first.motion.failures | dict.fromkeys(strays.tolist(), "it does not match the other frames")
    motion = replace(first.motion, failures=dict(sorted(failures.items())))
    return replace(first, motion=motion, frames=np.setdiff1d(first.frames, strays))


def _travel(camera: Camera, burst: Burst) -> float:
    """Return the RMS distance, in frame pixels, of the frames from their mean position."""
    places = transform(camera.motion.matrices[camera.frames], corners(burst.shape))
    return float(np.sqrt(places.var(axis=0).sum(axis=1).mean()))


def _first_camera(alignment: Alignment, request: Request) -> Camera:
    count = len(alignment.motion)
    return Camera(
        motion=alignment.motion,
        lighting=Lighting(alignment.lighting.gains, alignment.lighting.offsets),
        psfs=with_fill(request.psfs or (Gaussian(USUAL_SIGMA),) * count, 1.0),
        noise=request.noise or Noise(np.ones(count)),
        frames=alignment.frames,
        reference=alignment.reference,
        moment=EVERYWHERE if isinstance(request.reference, int) else None,
    )


def _shading_matters(alignment: Alignment, statistics: Statistics, noise: float) -> bool:
    """Return whether the shading is a fair part of the noise. The wings of bright stars would pass for some."""
    shading, others = alignment.lighting.shading, alignment.frames[alignment.frames != alignment.reference]
    if shading is None or statistics.dark_ground:
        return False
    return bool(np.median(np.abs(shading[others])) > _FAINT_SHADING * noise)
