"""Compare the ways of choosing settings, and check error bars, marginalising, the blind PSF and the learned prior."""

from typing import Any

import numpy as np

import fastsr
from benchmarks.tables import Rows, main, timed
from fastsr.request import TUNINGS
from fastsr.simulation import Simulation

_SCENES = {"leaves": fastsr.scenes.dead_leaves, "chart": fastsr.scenes.chart}
_CAMERAS = (2, 8, 2.0), (3, 12, 6.0), (4, 20, 1.0), (2, 4, 10.0)  # scale, frames, noise


def _burst(scene: str, scale: int, count: int, quick: bool, **camera: Any) -> Simulation:
    side = 112 if quick else 328
    return fastsr.simulate(_SCENES[scene]((side, side)), scale, count, margin=8, **camera)


def _psnr(image: Any, burst: Simulation) -> float:
    return float(10 * np.log10(255**2 / np.mean((image - burst.truth)[8:-8, 8:-8] ** 2)))


def tuning(quick: bool) -> Rows:
    """PSNR in dB, the noise that was found, and the seconds of a run, with the true PSF."""
    yield "Scene", "Scale, frames, noise", *TUNINGS
    scores = []
    for scene in _SCENES:
        for scale, count, noise in _CAMERAS[: 1 if quick else None]:
            burst, cells = _burst(scene, scale, count, quick, noise=noise), []
            for way in TUNINGS:
                seconds, result = timed(lambda: fastsr.super_resolve(burst.frames, scale, psf=burst.psf, tuning=way), 0)  # noqa: B023
                scores.append(_psnr(result.image, burst))
                cells.append(f"{scores[-1]:.2f}, {np.median(result.settings['noise'].sigmas):.2f}, {seconds:.2f} s")
            yield scene, f"{scale}, {count}, {noise:g}", *cells
    yield "mean", "", *(f"{mean:.2f}" for mean in np.reshape(scores, (-1, len(TUNINGS))).mean(axis=0))


def uncertainty(quick: bool) -> Rows:
    """The share of pixels whose error is within one and two standard deviations; a Gaussian has 68% and 95%."""
    yield "Scene", "Scale, frames, noise", "Within one", "Within two", "RMS error", "RMS deviation"
    for scene in _SCENES:
        for scale, count, noise in _CAMERAS[: 1 if quick else None]:
            burst = _burst(scene, scale, count, quick, noise=noise)
            result = fastsr.super_resolve(burst.frames, scale, psf=burst.psf, uncertainty=True)
            assert result.std is not None
            error = np.abs(result.image - burst.truth)
            shares = (f"{np.mean(error <= times * result.std):.0%}" for times in (1, 2))
            sizes = (f"{np.sqrt(np.mean(each**2)):.1f}" for each in (error, result.std))
            yield scene, f"{scale}, {count}, {noise:g}", *shares, *sizes


def marginalizing(quick: bool) -> Rows:
    """PSNR in dB of 12 frames of dead leaves at x3, when the motion is given with random errors, or estimated."""
    yield "Error in frame pixels", "Plain", "`marginalize=True`"
    burst = _burst("leaves", 3, 12, quick)
    for error in (0.1,) if quick else (0.0, 0.05, 0.1, 0.2, None):
        matrices = burst.matrices.copy()
        matrices[1:, :2, 2] += np.random.default_rng(0).normal(0, error or 0, (11, 2))
        motion = "auto" if error is None else fastsr.Motion.from_matrices(matrices)
        runs = (fastsr.super_resolve(burst.frames, 3, psf=0.4, motion=motion, marginalize=on) for on in (False, True))
        yield "estimated" if error is None else error, *(f"{_psnr(run.image, burst):.2f}" for run in runs)


def blind(quick: bool) -> Rows:
    """The sigma that is found from 12 frames at x2, and the dB gained over a run that is told the true one."""
    yield "True sigma", *_SCENES
    for sigma in (0.45,) if quick else (0.3, 0.45, 0.7, 1.2):
        cells = []
        for scene in _SCENES:
            burst = _burst(scene, 2, 12, quick, psf=sigma)
            found, told = (fastsr.super_resolve(burst.frames, 2, psf=psf) for psf in (None, sigma))
            gain = _psnr(found.image, burst) - _psnr(told.image, burst)
            cells.append(f"{found.settings['psf'].width(found.grid.scale):.2f}, {gain:+.1f} dB")
        yield sigma, *cells


def learned(quick: bool) -> Rows:
    """The dB by which the learned prior beats the default one, on 12 frames with a noise of 3 and the true PSF."""
    shape, scales = ((96, 96), [2]) if quick else ((300, 420), [1, 2, 3, 4])
    scenes = {
        "Chart": fastsr.scenes.chart(shape),
        "Dead leaves": fastsr.scenes.dead_leaves(shape, rng=5),
        "The same in colour": fastsr.scenes.dead_leaves(shape, colour=True, rng=5),
        "Stars": fastsr.scenes.stars(shape, rng=5),
    }
    yield "Scene", *(f"x{scale}" for scale in scales)
    for name, scene in scenes.items():
        gains = []
        for scale in scales:
            burst = fastsr.simulate(scene, scale, 12, noise=3, margin=6)
            usual, fitted = (
                _psnr(fastsr.super_resolve(burst.frames, scale, psf=burst.psf, prior=prior).image, burst)
                for prior in ("huber-blend", "learned")
            )
            gains.append(f"{fitted - usual:.1f}")
        yield name, *gains


if __name__ == "__main__":
    main(__doc__, {section.__name__: section for section in (tuning, uncertainty, marginalizing, blind, learned)})
