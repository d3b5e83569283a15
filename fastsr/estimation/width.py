"""The width of the PSF, from the blur that the frames show."""

import numpy as np

from fastsr import priors
from fastsr.estimation.bayes.evidence import Evidence
from fastsr.estimation.bayes.spectrum import peak
from fastsr.estimation.measurement import Measurement
from fastsr.estimation.scene import scene_for_priors
from fastsr.psf import Gaussian
from fastsr.request import Request

_SOFTNESS = 0.55  # output pixels of blur that a sharp picture has itself, and that no frame tells from the camera's
_LEAN, _NARROWEST = 0.93, 0.3
_SOUND = 0.035  # frame pixels of model error, beyond which that error would pass for blur
_WIDER = 1.2


def measured_width(measurement: Measurement, request: Request, evidence: Evidence | None) -> Gaussian | None:
    """Return the camera's share of the measured blur, or None if that cannot be trusted.

    Too wide a PSF does far more harm than too narrow a one.
    """
    camera, statistics, error = measurement.camera, measurement.statistics, measurement.model_error
    sound = error.displacement < _SOUND or error.size < 0.3 * camera.sigma
    if measurement.blur is None or camera.motion.dense or not sound or statistics.still or statistics.dark_ground:
        return None
    sigma = measurement.blur if evidence is None else _likeliest_near(measurement.blur, measurement, evidence)
    variance = sigma**2 - _SOFTNESS**2 / request.grid.scale.prod()
    return Gaussian(round(max(_LEAN * float(np.sqrt(max(variance, 0))), _NARROWEST), 3))


def _likeliest_near(sigma: float, measurement: Measurement, evidence: Evidence) -> float:
    """Return the sigma of the greatest evidence under the true sampling."""
    region = evidence.estimate.region
    scene = scene_for_priors(region.burst, region.grid, measurement.camera, measurement.statistics)
    psfs = (Gaussian(round(sigma * _WIDER**step, 3), fill=1.0) for step in (-1, 0, 1))
    found = (evidence.infer(priors.Gaussian().guessed(scene), (psf,) * region.burst.count) for psf in psfs)
    return float(sigma * _WIDER ** (peak(np.array(list(map(evidence.logarithm, found)))) - 1))
