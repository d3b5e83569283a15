"""The third stage: measuring the camera and the scene on a few patches."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import corners, transform
from fastsr.estimation.brackets import bracket_lighting
from fastsr.estimation.changes import lingering_things
from fastsr.estimation.features import features_of
from fastsr.estimation.fitted import Choice, choice_for, width_of
from fastsr.estimation.noise import ModelError
from fastsr.estimation.patches import cut_out, probe_patches, survey_patches
from fastsr.estimation.scene import Statistics, ceiling, colours, inspect, scene_for_priors
from fastsr.estimation.survey import Survey, survey
from fastsr.estimation.warping import with_flow
from fastsr.estimation.widest import widest_sigma
from fastsr.model.burst import Burst
from fastsr.model.camera import EVERYWHERE, Camera
from fastsr.model.lighting import Lighting
from fastsr.model.noise import Noise
from fastsr.model.sharpening import Sharpening
from fastsr.priors.base import Scene
from fastsr.psf import Gaussian, unsmeared, with_fill
from fastsr.registration.alignment import Alignment
from fastsr.request import FINE_ENOUGH, Request
from fastsr.solve.flow_trust import hidden_error, shared_error
from fastsr.solve.region import Patches, Region, margin_for

USUAL_SIGMA = 0.38
"""That of a sharp camera, in frame pixels. Patches are surveyed under it, unless a PSF is given."""

_FAINT_SHADING = 0.3  # of the noise
_PATTERNED = 0.25  # the correlation of residuals at the same pixel of the sensor, from which there is a pattern
# The logarithm of a band's mean power over its usual one, beyond which the scene is a few waves. Those tell nothing of
# the blur, which is then taken to be that of a bare pixel.
_PERIODIC, _SHARPEST = 4.5, 0.29
_LEAST_SHARPENING = 0.3  # less is within the error of its estimate
_STRONG = 0.6  # the amount beyond which a cautious estimate leaves enough for a second one
_ALIKE = 1.5  # channels that share their residuals through errors of the model alone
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
    choice = _choice(features, found, request)
    # Only cameras that develop pictures for the eye sharpen them.
    developed = burst.mosaic is None and not statistics.dark_ground
    if request.psfs is None and developed and (amount := choice.sharpening) >= _LEAST_SHARPENING:
        found, choice = _unsharpened(found, amount, statistics, request)
        if amount > _STRONG and choice.sharpening:
            found, choice = _unsharpened(found, amount + choice.sharpening * (1 + amount), statistics, request)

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
    if flowing := with_flow(burst, alignment, found.estimate.camera, found.warping, memory):
        found = survey(Region(burst, grid, patches, flowing, memory), flowing, statistics, request)
    return found, statistics


def _unsharpened(found: Survey, amount: float, statistics: Statistics, request: Request) -> tuple[Survey, Choice]:
    """Survey the same patches with some sharpening undone, and choose again."""
    region, camera = (
        found.estimate.region,
        replace(found.estimate.camera, sharpening=Sharpening(round(min(amount, 4), 2))),
    )
    region = Region(region.burst, region.grid, region.patches, camera, request.memory)
    found = survey(region, camera, statistics, request, keep_model=True)
    return found, _choice(features_of(found, statistics), found, request)


def _choice(features: dict[str, float], found: Survey, request: Request) -> Choice:
    """Return the fitted model's choice, within what holds for reasons that its simulated bursts do not teach."""
    camera = found.estimate.camera
    told = None if request.psfs is None else unsmeared(camera.psfs[camera.frames[0]]).width(request.grid.scale)
    choice = choice_for(features, told)
    # Channels that share their noise, as those of a grey picture in RGB do, tell less than their number says.
    shared = shared_error(camera.motion, len(camera.frames)) + np.log2(
        np.clip(features["alike channels"] / _ALIKE, 1, 2)
    )
    choice = choice._replace(strength=choice.strength + float(shared))
    if max(value for name, value in features.items() if name.startswith("peaks")) > _PERIODIC:
        choice = choice._replace(width=min(choice.width, width_of(_SHARPEST)), sharpening=0.0)
    if told is None and choice.sigma > USUAL_SIGMA:
        choice = choice._replace(width=min(choice.width, width_of(max(widest_sigma(found), USUAL_SIGMA))))
    # Near a scale of one the image is close to the scene as it is, so a wrong width would be most of its error.
    return choice.spared(USUAL_SIGMA) if request.grid.output.scale.max() < FINE_ENOUGH else choice


def scene_of(found: Survey, statistics: Statistics) -> Scene:
    """Return what priors need to suggest their settings, with the errors of the model."""
    estimate, camera = found.estimate, found.estimate.camera
    scene = scene_for_priors(estimate.burst, estimate.region.grid, camera, statistics)
    return scene._replace(noise=scene.noise * hidden_error(camera.motion), model_error=found.model_error.displacement)


def _ceiling(region: Region, camera: Camera, request: Request) -> float:
    """Return the least value that a clipped sample can have, once any pattern is taken off."""
    if (pattern := region.burst.pattern) is None:
        return ceiling(region, camera, request.saturation)
    raw = Region(replace(region.burst, pattern=None), region.grid, region.patches, camera, request.memory)
    return ceiling(raw, camera, request.saturation) - float(pattern.max())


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
