"""The width of the PSF that has the greatest evidence, with the image integrated out."""

import numpy as np

from fastsr import priors
from fastsr.estimation.bayes.evidence import Evidence
from fastsr.priors.base import Scene
from fastsr.psf import Gaussian, rebased

_SOFTNESS = 0.55  # output pixels of blur that a sharp picture has itself, and that no frame tells from the camera's
_LEAN = 0.93  # of the likeliest width, since too wide a PSF does far more harm than too narrow a one
_WIDER = 1.2  # times, between the widths that are tried


def likeliest_near(evidence: Evidence, scene: Scene) -> Gaussian:
    """Return the camera's share of the likeliest blur within a step of that of `scene`."""
    softness, prior = _SOFTNESS / scene.scale, priors.Gaussian().guessed(scene)
    start = float(np.hypot(scene.blur / _LEAN, softness))

    def logarithm(step: int) -> float:
        psf = Gaussian(round(start * _WIDER**step, 3), fill=1.0)
        return evidence.logarithm(evidence.infer(prior, rebased(evidence.estimate.camera.psfs, lambda _: psf)))

    before, middle, after = map(logarithm, (-1, 0, 1))
    # The peak of the parabola through those three.
    whole = start * _WIDER ** np.clip((after - before) / max(2 * (2 * middle - before - after), 1e-12), -1, 1)
    return Gaussian(round(_LEAN * float(np.sqrt(max(whole**2 - softness**2, 0))), 3), fill=1.0)
