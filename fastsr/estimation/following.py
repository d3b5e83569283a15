"""The plan for a window of a video that shares most of its frames with one that was measured in full."""

from dataclasses import replace

from fastsr.estimation.measurement import surveyed
from fastsr.estimation.planning import planned
from fastsr.estimation.settings import Settings
from fastsr.model.burst import Burst
from fastsr.psf import rebased, unsmeared
from fastsr.registration.alignment import Alignment
from fastsr.request import Request
from fastsr.solve.plan import Plan


def following(burst: Burst, alignment: Alignment, request: Request, earlier: Plan) -> Plan:
    """Measure each frame's motion, lighting, noise and blur, but keep the lens and the prior of an `earlier` plan."""
    found, statistics = surveyed(burst, alignment, replace(request, sharpening=earlier.camera.sharpening))
    camera, lens = found.estimate.camera, unsmeared(earlier.camera.psfs[earlier.camera.frames[0]])
    camera = replace(camera, psfs=rebased(camera.psfs, lambda _: lens), gamma=earlier.camera.gamma)
    settings = Settings(camera, earlier.prior, earlier.solver, earlier.holdout_gain)
    return planned(burst, settings, statistics, found.estimate.region.patches, request)
