import sys
from types import SimpleNamespace

import numpy as np
import pytest
from dense import gain

import fastsr
from fastsr import ImagingOperator, Lighting, Motion, losses, priors, solvers
from fastsr.psf import Gaussian, Kernel

FRAMES = np.random.default_rng(0).random((3, 16, 20), np.float32)
STILL = Motion.from_shifts(np.zeros((3, 2)))
BEHIND = [np.eye(3), np.eye(3), [[1, 0, 0], [0, 1, 0], [-0.2, 0, 1]]]

# Each case has the keywords that differ from a good call, and a word that the message must hold.
CALLS = [
    *(({"frames": frames}, "frames") for frames in ([], np.zeros((0, 9, 9)), np.zeros((3, 0, 9)), None, 5, "in.png")),
    ({"frames": [FRAMES[0], FRAMES[1, 1:]]}, "size"),
    ({"frames": FRAMES[0]}, "shape"),
    ({"frames": np.zeros((2, 9, 9, 3, 2))}, "shape"),
    ({"frames": np.zeros((30, 40, 3))}, "colour"),
    ({"frames": np.zeros((6, 3, 30, 40))}, "channels"),
    ({"frames": FRAMES.astype(complex)}, "real"),
    ({"frames": ["a.png", "b.png"]}, "frames"),
    ({"frames": [np.zeros((9, 9), np.uint8), np.zeros((9, 9), np.uint16)]}, "units"),
    ({"frames": FRAMES * np.nan}, "NaN"),
    *(({"scale": scale}, "scale") for scale in (0.5, 0, -2, np.nan, np.inf, "2", None, (2, 2, 2), (2, 0), 1e6, 1e300)),
    ({"frames": np.broadcast_to(np.uint8(1), (2, 200_000, 200_000)), "scale": 60}, "GB"),
    *(({"reference": reference}, "reference") for reference in (3, -4, 1.5, "median", None)),
    ({"reference": 0, "masks": np.arange(3)[:, None, None] * np.ones(FRAMES.shape)}, "reference"),
    ({"motion": "wobbly"}, "motion"),
    ({"motion": None}, "motion"),
    ({"motion": np.zeros((3, 3, 3))}, "singular"),
    ({"motion": BEHIND}, "infinity"),
    ({"motion": Motion.from_shifts([(0, 0)])}, "frames"),
    ({"motion": Motion.from_flow(np.zeros((3, 2, 8, 8)))}, "flow"),
    ({"motion": Motion.from_shifts(np.full((3, 2), 1000))}, "motion"),
    ({"motion": Motion.from_shifts([(0, 0), (1e19, 0), (0, 0)])}, "frame 1 .* away"),
    ({"motion": Motion.from_flow(np.random.default_rng(0).normal(0, 1e19, (3, 2, 16, 20)))}, "away"),
    ({"motion": [np.eye(3), np.eye(3), np.diag([1e3, 1e3, 1])]}, "zooms frame 2"),
    *(({"noise": noise}, "proportion") for noise in (1e30, fastsr.Noise(np.ones(3), 1e30))),
    ({"lighting": Lighting([1, 1e30, 1], np.zeros(3))}, "proportion"),
    ({"x0": np.full((32, 40), 1e30)}, "proportion"),
    ({"prior": priors.Huber(1e300)}, "proportion"),
    ({"psf": np.ones((301, 301))}, "reaches"),
    ({"registration": "guess"}, "registration"),
    ({"registration": "direct", "motion": STILL}, "registration"),
    *(({"roi": roi}, "roi") for roi in ((0, 0, 8), (0, 0, 4, 4), (-1, 0, 8, 8), (10, 0, 8, 8), (0.5, 0, 8, 8))),
    *(({"sharpest": sharpest}, "sharpest") for sharpest in (0, -1, 2.5, np.nan, "all")),
    *(({"masks": masks}, "mask") for masks in (np.ones((16, 19)), -FRAMES, FRAMES * np.nan, FRAMES < 0, "mask.png")),
    ({"bayer": "RGB"}, "bayer"),
    ({"bayer": "RGGB", "frames": np.zeros((3, 8, 8, 3))}, "Bayer"),
    *(({"lighting": each}, "lighting") for each in ("auto", Lighting(np.ones(2), np.zeros(2)))),
    *(({"psf": psf}, "PSF|psf") for psf in (-1, np.nan, 1e3, "airy", [], [0.4] * 4, np.zeros((3, 3)))),
    *(({"noise": noise}, "noise") for noise in (0, -1, np.nan, [1, 2], "low")),
    *(({"prior": prior}, "prior") for prior in ("hubert", None, 0.1, priors.Huber)),
    ({"loss": "l3"}, "loss"),
    ({"solver": "newton"}, "solver"),
    *(({"x0": x0}, "x0") for x0 in ("cubic", "", FRAMES[0], np.full((32, 40), np.nan))),
    *(({"dtype": dtype}, "dtype") for dtype in (np.uint8, np.float16)),
    *(({"out": out}, "out") for out in (np.zeros((32, 41)), np.zeros((32, 40), int), "out.tif")),
    ({"out": np.broadcast_to(0.0, (32, 40))}, "writable"),
    ({"scale": 1, "out": FRAMES[0]}, "memory"),
    *(({"workers": workers}, "workers") for workers in (0, -2, 1.5, "all")),
    *(({"memory": memory}, "memory") for memory in (2, np.nan, "2GB")),
    *(({"tile": tile}, "tile") for tile in (0, 3, 64.5)),
    ({"callback": 5}, "callback"),
    ({"client": "cluster"}, "client"),
]


@pytest.mark.parametrize(("keywords", "word"), CALLS, ids=["-".join(keywords) for keywords, _ in CALLS])
def test_super_resolve_names_the_fault(keywords, word):
    with pytest.raises((ValueError, TypeError), match=word):
        fastsr.super_resolve(**{"frames": FRAMES, "scale": 2} | keywords)


@pytest.mark.parametrize(
    ("function", "arguments", "word"),
    [
        (fastsr.register, ([],), "frames"),
        (fastsr.register, (FRAMES, "wobbly"), "motion"),
        (ImagingOperator, ((16,), 2, STILL), "shape"),
        (ImagingOperator, ((16, 1), 2, STILL), "shape"),
        (ImagingOperator, ((16, 20), 0.5, STILL), "scale"),
        (ImagingOperator, ((16, 20), 1e6, STILL), "GB"),
        (ImagingOperator, ((16, 20), 2, BEHIND), "infinity"),
        (ImagingOperator, ((16, 20), 2, STILL, None), "psf"),
        (ImagingOperator, ((16, 20), 2, STILL.select(np.arange(2)), (0.3, 0.5)), "Gaussian"),
        (lambda: ImagingOperator((16, 20), 2, STILL, order="any"), (), "order"),
        (lambda: ImagingOperator((16, 20), 2, STILL, [0.3, 0.4, 0.5], order="blur-first"), (), "one PSF"),
        (lambda: ImagingOperator((16, 20), 2, STILL).normal(np.ones(7)), (), "weights"),
        (lambda: ImagingOperator((16, 20), 2, STILL).normal(np.nan), (), "weights"),
        (Motion.from_matrices, (np.eye(3),), "shape"),
        (Motion.from_matrices, ([np.eye(3), np.ones((3, 3))],), "frame 1 is singular"),
        (Motion.from_matrices, (np.full((1, 3, 3), np.nan),), "finite"),
        (Motion.from_shifts, ([1, 2],), "shape"),
        (Motion.from_flow, (np.zeros((3, 3, 8, 8)),), "shape"),
        (Motion.from_flow, (np.full((3, 2, 8, 8), np.inf),), "finite"),
        (Gaussian, (0.4, 0, 2), "fill"),
        (Kernel, (np.ones(3),), "2-D"),
        (Kernel, (np.ones((3, 3)), 0), "oversampling"),
        (priors.Huber, (-1,), "weight"),
        (priors.Huber, (1, np.nan), "threshold"),
        (priors.HuberBlend, (1, 1, 2), "mix"),
        (priors.BilateralTV, (1, 1, 0.5, 0), "radius"),
        (priors.Huber().evaluate, (FRAMES[0],), "weight and threshold"),
        (priors.Gaussian(1).evaluate, (np.zeros(5),), "shape"),
        (priors.GaussianProcess, (1, 1e5), "radius"),
        (Kernel, ([[1, -0.999999]],), "sum"),
        (losses.Robust, (1e30,), "tolerance"),
        (losses.Robust, (0,), "tolerance"),
        (solvers.ConjugateGradient, (0,), "maxiter"),
        (solvers.ConjugateGradient, (5, -1), "rtol"),
        (fastsr.Blocks, (1,), "size"),
        (Lighting, ([1, 0], [0, 0]), "gain"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_part_names_the_fault(function, arguments, word):
    with pytest.raises(ValueError, match=word):
        function(*arguments)


@pytest.mark.parametrize("gradient", [lambda image: image.ravel(), lambda image: image * np.nan])
def test_a_broken_prior_is_named(gradient):
    class Broken:
        def evaluate(self, image):
            return 0.0, gradient(image)

    with pytest.raises(ValueError, match="prior"):
        fastsr.super_resolve(FRAMES, 2, motion=STILL, prior=Broken())


@pytest.mark.parametrize("missing", ["libraries", "GPU"])
def test_cuda_never_falls_back(burst, monkeypatch, missing):
    monkeypatch.setitem(sys.modules, "cupy", None if missing == "libraries" else SimpleNamespace())
    monkeypatch.setitem(sys.modules, "numba.cuda", SimpleNamespace(is_available=lambda: False))
    with pytest.raises((ImportError, ValueError), match=missing):
        fastsr.super_resolve(burst.frames, 2, device="cuda")
    with pytest.raises((ImportError, ValueError), match=missing):
        fastsr.ImagingOperator((8, 8), 2, np.eye(3)[None], device="cuda")


@pytest.mark.parametrize("psf", [0, 1e-9, 0.01, 0.08])
def test_a_vanishing_psf_gives_a_sound_image(burst, psf):
    assert gain(fastsr.super_resolve(burst.frames, 2, psf=psf, motion="affine").image, burst) > 0.5


@pytest.mark.parametrize("weight", [1e-30, 1e12, 1e30])
@pytest.mark.parametrize("where", [(0, 5, 5), (4, 5, 5), np.s_[2, :20], np.s_[3], np.s_[:]], ids=str)
def test_wild_weights_in_the_masks_give_a_sound_image(burst, weight, where):
    masks = np.ones(burst.frames.shape)
    masks[where] = weight
    assert gain(fastsr.super_resolve(burst.frames, 2, masks=masks).image, burst) > 0.5


def test_a_frame_with_an_enormous_noise_does_not_count(burst):
    assert gain(fastsr.super_resolve(burst.frames, 2, noise=[2] * 9 + [1e30]).image, burst) > 3
