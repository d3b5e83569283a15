"""The third stage: measuring the camera and the scene on a few patches."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.spectrum import likeliest_width
from fastsr.estimation.changes import lingering_things
from fastsr.estimation.noise import ModelError
from fastsr.estimation.patches import cut_out, probe_patches, survey_patches
from fastsr.estimation.scene import Statistics, ceiling, colours, inspect
from fastsr.estimation.survey import survey
from fastsr.estimation.warping import with_flow
from fastsr.model.burst import Burst
from fastsr.model.camera import EVERYWHERE, Camera
from fastsr.model.lighting import Lighting
from fastsr.model.noise import Noise
from fastsr.psf import Gaussian, with_fill
from fastsr.registration.alignment import Alignment
from fastsr.request import Request
from fastsr.solve.region import Patches, Region, margin_for

USUAL_PSF = Gaussian(0.38)
"""That of a sharp camera. The search for the PSF starts here."""

_FAINT_SHADING = 0.3  # of the noise


@dataclass(frozen=True, eq=False)
class Probe:
    """A first reconstruction of a few small patches, on which many settings can be tried."""

    patches: Patches
    image: Array


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the frames tell of the camera and the scene. One frame tells too little for all but the first three."""

    camera: Camera
    """Its PSF is still the one given, or `USUAL_PSF`."""
    statistics: Statistics
    patches: Patches
    """Those that were surveyed."""
    model_error: ModelError = ModelError()  # noqa: RUF009
    blur: float | None = None
    """The sigma, in frame pixels, of the camera's and the scene's blur together, if the PSF is open."""
    probe: Probe | None = None


def measure(burst: Burst, alignment: Alignment, request: Request) -> Measurement:
    """Refine the motion and the lighting against a reconstruction of a few patches, and measure what is left."""
    grid, memory, patches = request.grid, request.memory, survey_patches(request.grid, alignment.thumbnail)
    camera = _first_camera(alignment, request)
    region = Region(burst, grid, patches, camera, memory)
    camera = replace(camera, ceiling=ceiling(region, camera, request.saturation))
    statistics = inspect(region, camera)
    camera = replace(camera, noise=request.noise or Noise(np.full(burst.count, statistics.noise)))
    if request.lighting or _shading_matters(alignment, statistics, camera.sigma):
        camera = replace(camera, lighting=alignment.lighting)
        region = Region(burst, grid, patches, camera, memory)
    if len(camera.frames) == 1:
        return Measurement(camera, statistics, patches)

    found = survey(region, camera, statistics, request, keep_model=alignment.model_settled)
    if flowing := with_flow(burst, alignment, found.estimate.camera, found.warping, memory):
        found = survey(Region(burst, grid, patches, flowing, memory), flowing, statistics, request)

    estimate, image, small = found.estimate, found.estimate.image(), probe_patches(grid, alignment.thumbnail, patches)
    return Measurement(
        camera=replace(estimate.camera, moment=camera.moment or lingering_things(burst, estimate.camera)),
        # The image may depend on nothing but the final camera, or passing that back in would not repeat the run.
        statistics=replace(statistics, colours=colours(estimate.region, estimate.camera)),
        patches=patches,
        model_error=found.model_error,
        blur=None if request.psfs else likeliest_width(estimate, found.folds),
        probe=Probe(small, cut_out(image, estimate.region, small, margin_for(estimate.camera.psfs, grid))),
    )


def _first_camera(alignment: Alignment, request: Request) -> Camera:
    count = len(alignment.motion)
    return Camera(
        motion=alignment.motion,
        lighting=Lighting(alignment.lighting.gains, alignment.lighting.offsets),
        psfs=with_fill(request.psfs or (USUAL_PSF,) * count, 1.0),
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
