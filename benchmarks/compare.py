"""fastsr beside its peers, on simulated bursts of a drawn scene. A time is the least of several, after compiling."""

import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fastsr
from benchmarks import peers
from benchmarks.suite import bursts
from benchmarks.suite.bursts import PSF, Array
from benchmarks.suite.features import FEATURES
from benchmarks.tables import Rows, main, timed
from fastsr.simulation import Simulation

Trials = Sequence[tuple[float, float]]

_MOST_ENTRIES = 1e8  # of an explicit W
# The PSFs and weights among which the Huber solver is tuned. Those of a phone undo less, since it sharpens.
_IDEAL_TRIALS = list(product([PSF], [0.025, 0.05, 0.1, 0.2, 0.4, 0.8]))
_PHONE_TRIALS = list(product([0.25, 0.3, 0.35], [1.6, 3.2, 6.4, 12.8]))
_MOST_STEPS = 40
_PHONE = fastsr.Flaws(shake=1, wobble=0.1, photons=4000, gamma=2.2, clipped=True, sharpening=0.5, jpeg=90)


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:.0f}"


def _operator_rows(count: int, side: int, scale: int, bandwidth: float, budget: float) -> Rows:
    def cell(function: Callable[[Array], Array], vector: Array) -> str:
        return _milliseconds(timed(partial(function, vector), budget)[0])

    motion = bursts.affine_motion(side, count)
    ours, warping = (
        fastsr.ImagingOperator((side, side), scale, motion, PSF, order=order) for order in ("blur-first", "warp-first")
    )
    camera, image = peers.Camera(motion.matrices, side, scale, PSF), np.random.default_rng(0).random(ours.shape[1], "f")
    library = camera.in_pylops()
    methods: dict[str, tuple[Any, Any]] = {
        "fastsr": (ours.matvec, ours.rmatvec),
        "fastsr, warp first": (warping.matvec, warping.rmatvec),
        "OpenCV blur + CSR sampling": (camera.forward, camera.adjoint),
        "PyLops": (library.matvec, library.rmatvec),
    }
    if ours.shape[0] * (len(camera.taps) + 1) ** 2 < _MOST_ENTRIES:
        matrix = camera.explicit()
        methods["Explicit CSR W"] = matrix.dot, matrix.T.dot
    for name, (forward, adjoint) in methods.items():
        samples = forward(image)
        times = timed(partial(forward, image), budget)[0], timed(partial(adjoint, samples), budget)[0]
        normal = cell(ours.normal().matvec, image) if name == "fastsr" else _milliseconds(sum(times))
        yield name, *map(_milliseconds, times), normal
    # W moves the image and the samples once. The folded product reads four planes and the image, and writes one.
    moved = 4 * np.array([sum(ours.shape), sum(ours.shape), 6 * image.size])
    yield f"Memory limit, at {bandwidth / 1e9:.0f} GB/s", *map(_milliseconds, moved / bandwidth)


def operator(quick: bool) -> Rows:
    """Milliseconds for one product, in float32 with affine motion.

    WᵀW is folded for fastsr, and W plus Wᵀ for the rest. An explicit W is built only below 100 million entries.
    The limit is the time to move the least data at the speed of a large copy; work that fits the cache can beat it.
    """
    yield "Frames", "Method", "W", "Wᵀ", "WᵀW"
    bandwidth = peers.bandwidth(2**22 if quick else 2**29)
    for count, side, scale in [(4, 32, 2)] if quick else [(20, 128, 4), (16, 512, 3), (12, 1024, 2)]:
        for row in _operator_rows(count, side, scale, bandwidth, 0 if quick else 0.3):
            yield f"{count} of {side}², x{scale}", *row


def registration(quick: bool) -> Rows:
    """Milliseconds for all frames, and RMS error in frame pixels, on aliased frames.

    The peer is OpenCV's ECC (affine for a similarity), or for dense motion its DIS flow, on a homography.
    """
    yield "Frames", "Motion", *(f"{who}, {what}" for who in ("Peer", "Unrefined", "fastsr") for what in ("ms", "error"))
    for count, side in [(4, 64)] if quick else [(12, 128), (8, 512)]:
        for model in [*bursts.MODELS, "dense"]:
            burst = bursts.burst(side, count, motion="homography" if model == "dense" else model)
            calls: list[Callable[[], Any]] = [
                partial(peers.dis_flow, burst.frames) if model == "dense" else partial(peers.ecc, burst.frames, model),
                *(partial(fastsr.register, burst.frames, model, refine=refine) for refine in (False, True)),
            ]
            cells: list[str] = []
            for call in calls:
                seconds, found = timed(call, 0 if quick else 0.4)
                if isinstance(found, np.ndarray):
                    found = (fastsr.Motion.from_flow if model == "dense" else fastsr.Motion.from_matrices)(found)
                cells += _milliseconds(seconds), f"{bursts.motion_error(found.flow((side, side)), burst):.4f}"
            yield f"{count} of {side}²", model, *cells


def _tuned_huber(burst: Simulation, scale: int, trials: Trials) -> tuple[float, float, int]:
    """Return the PSF and the weight with the best PSNR, and the fewest iterations that come within 0.05 dB of it.

    Colour frames are tuned on their green.
    """
    matrices = peers.ecc(burst.frames, "affine")
    if burst.frames.ndim == 4:
        burst = replace(burst, frames=burst.frames[..., 1], truth=burst.truth[..., 1])
    scores = {
        each: [bursts.psnr(image, burst) for image in peers.huber(burst.frames, matrices, scale, *each, _MOST_STEPS)]
        for each in trials
    }
    best = max(scores, key=lambda each: max(scores[each]))
    return *best, 1 + int(np.argmax(np.array(scores[best]) >= max(scores[best]) - 0.05))


def _methods(burst: Simulation, scale: int, trials: Trials) -> dict[str, Callable[[], Array]]:
    frames, (psf, weight, steps) = burst.frames, _tuned_huber(burst, scale, trials)
    return {
        "Bicubic": lambda: bursts.bicubic(frames[0], scale),
        "ECC + drizzle": lambda: peers.after_ecc(frames, partial(peers.drizzled, scale=scale)),
        f"ECC + Huber L-BFGS (PSF {psf}, weight {weight}, {steps} steps)": lambda: peers.after_ecc(
            frames, lambda plane, matrices: peers.huber(plane, matrices, scale, psf, weight, steps)[-1]
        ),
        "fastsr": lambda: fastsr.super_resolve(frames, scale).image,
    }


def _scored(methods: Mapping[str, Callable[[], Array]], burst: Simulation, quick: bool) -> Rows:
    for name, method in methods.items():
        seconds, image = timed(method, 0 if quick else 1)
        yield name, _milliseconds(seconds), f"{bursts.psnr(image, burst):.2f}"


def headline(quick: bool) -> Rows:
    """The README's figures: from 12 frames to the image at x2, of an ideal grey camera and of a phone in colour.

    The phone has hand shake, a rolling shutter, photon noise, gamma, clipping, sharpening and JPEG compression. The
    Huber solver's weight and steps are tuned against the truth, outside the time. It is given the ideal camera's PSF,
    and for the phone that is tuned too.
    """
    yield "Camera", "Method", "Milliseconds", "PSNR, dB"
    side = 48 if quick else 256
    cameras = {
        f"Ideal, grey, {2 * side}²": (bursts.burst(2 * side), _IDEAL_TRIALS),
        f"Phone, colour, {side}²": (bursts.burst(side, colour=True, noise=0.2, flaws=_PHONE), _PHONE_TRIALS),
    }
    for name, (burst, trials) in cameras.items():
        for row in _scored(_methods(burst, 2, trials), burst, quick):
            yield name, *row


def runs(quick: bool) -> Rows:
    """From frames with affine motion to the image.

    The Huber solver is given the PSF, and its weight and steps are tuned against the truth, outside the time.
    """
    yield "Frames", "Method", "Milliseconds", "PSNR, dB"
    for count, side, scale in [(6, 48, 2)] if quick else [(20, 128, 4), (16, 256, 3), (12, 512, 2)]:
        burst = bursts.burst(side, count, scale)
        told = {"fastsr, PSF given": lambda: fastsr.super_resolve(burst.frames, scale, psf=PSF).image}  # noqa: B023
        for row in _scored(_methods(burst, scale, _IDEAL_TRIALS) | told, burst, quick):
            yield f"{count} of {side}², x{scale}", *row


def features(quick: bool) -> Rows:
    """Milliseconds at x2 with one feature changed. The command's time includes starting Python, and the files."""
    side = 64 if quick else 256
    yield f"Feature, on 12 frames of {side}²", "Function", "Command"
    for name, feature in FEATURES.items():
        frames = feature.frames(side)
        seconds, _ = timed(partial(feature.call, frames), 0 if quick else 0.2)
        with TemporaryDirectory() as folder:
            feature.save(frames, Path(folder))
            # The function has filled the cache of kernels, so one run of the command is enough.
            command = timeit.timeit(partial(feature.command, Path(folder)), number=1)
        yield name, _milliseconds(seconds), _milliseconds(command)


if __name__ == "__main__":
    main(__doc__, {section.__name__: section for section in (headline, operator, registration, runs, features)})
