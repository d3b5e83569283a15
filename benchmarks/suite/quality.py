"""The quality of default runs. asv takes a larger value for a worse one, so only errors can show a regression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fastsr
from fastsr.simulation import Simulation

from . import bursts

_SIDE = 128
_CASES: dict[str, tuple[Callable[[], Simulation], dict[str, Any]]] = {
    "clean": (lambda: bursts.burst(_SIDE, noise=1), {"psf": bursts.PSF}),
    "noisy": (lambda: bursts.burst(_SIDE, noise=12), {"psf": bursts.PSF}),
    "x4": (lambda: bursts.burst(_SIDE, 20, 4), {"psf": bursts.PSF}),
    "blind": (lambda: bursts.burst(_SIDE, psf=0.55, lighting=0.05), {}),
    "moving object": (lambda: bursts.moving_object(_SIDE), {}),
    "parallax": (lambda: bursts.parallax(_SIDE), {}),
    **{name: (partial(bursts.burst, _SIDE, flaws=flaws), {}) for name, flaws in bursts.FLAWS.items()},
    "colour": (lambda: bursts.burst(_SIDE, colour=True), {}),
    "phone": (lambda: bursts.phone(_SIDE), {}),
    "bayer": (lambda: bursts.bayer(_SIDE), {"bayer": "RGGB"}),
}


class Quality:
    params = (list(_CASES),)
    param_names = ("burst",)

    def setup_cache(self) -> dict[str, tuple[float, float]]:
        scores = {}
        for name, (make, keywords) in _CASES.items():
            burst = make()
            scale, frame = len(burst.truth) // _SIDE, burst.frames[0]
            image = fastsr.super_resolve(burst.frames, scale, **keywords).image
            enlarged = bursts.bicubic(bursts.demosaicked(frame) if "bayer" in keywords else frame, scale)
            scores[name] = bursts.psnr(image, burst), bursts.psnr(enlarged, burst)
        return scores

    def track_psnr_gain(self, scores: dict[str, tuple[float, float]], name: str) -> float:
        return scores[name][0] - scores[name][1]

    def track_squared_error(self, scores: dict[str, tuple[float, float]], name: str) -> float:
        return float(255**2 / 10 ** (scores[name][0] / 10))

    track_psnr_gain.unit = "dB over bicubic"  # type: ignore[attr-defined]
    track_squared_error.unit = "squared grey levels"  # type: ignore[attr-defined]
