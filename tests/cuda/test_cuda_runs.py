"""Whole runs on the device, of sizes at which each part of the default run comes into play."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsr
from fastsr import Flaws, super_resolve
from fastsr.solve import consensus, density

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("quick_kernels")]

SCENE = fastsr.scenes.dead_leaves((144, 176))


def shoot(scale=2, count=10, scene=SCENE, shift=2.0, **flaws):
    return fastsr.simulate(scene, scale, count, shift=shift, flaws=Flaws(**flaws)).frames


@pytest.fixture
def compare(cupy):
    """Check a run on frames that lie on the device against one on the CPU, and return it."""

    def check(frames, scale=2, **options):
        there = super_resolve(cupy.asarray(frames), scale, device="cuda", **options)
        here, image = super_resolve(frames, scale, **options), cupy.asnumpy(there.image)
        assert np.array_equal(np.isnan(image), np.isnan(here.image))
        assert np.nanmean((image - here.image) ** 2) ** 0.5 < 1e-3 * np.nanstd(here.image)
        assert_allclose(there.motion.matrices, here.motion.matrices, atol=2e-3)
        return there, here

    return check


@pytest.fixture
def seen_on_the_device(monkeypatch):
    """Spy on a function, and return the list of those of its results for which `array_of` lies on the device."""

    def spy(owner, name, array_of):
        function, results = getattr(owner, name), []

        def watched(*arguments):
            result = function(*arguments)
            if hasattr(array_of(result), "__cuda_array_interface__"):
                results.append(result)
            return result

        monkeypatch.setattr(owner, name, watched)
        return results

    return spy


def test_the_default_run(compare):
    there, here = compare(shoot(), return_weights=True)
    assert_allclose(there.weights, here.weights, atol=0.02)
    assert_allclose(there.costs, here.costs, rtol=0.01)


def test_the_image_stays_on_the_device(cupy):
    getattr(cupy, "downloads", []).clear()
    image = super_resolve(cupy.asarray(shoot()), 2.5, device="cuda").image
    assert image.size not in getattr(cupy, "downloads", [])


def test_a_scene_that_changes(compare, seen_on_the_device):
    frames = shoot()
    for index, frame in enumerate(frames):
        frame[20:40, 5 + 6 * index : 25 + 6 * index] = 250
    moved = seen_on_the_device(consensus, "moved_to_the_reference", lambda estimate: estimate.image())
    compare(frames, reference=0, motion="affine")
    assert moved


def test_clipped_brackets(compare):
    light = shoot(count=9, scene=3000 * (SCENE / 160) ** 4) * np.array([1, 0.25, 4] * 3)[:, None, None]
    there, _ = compare(np.random.default_rng(0).poisson(light.clip(0)).clip(0, 4095).astype(np.uint16))
    assert there.image.max() > 5000


def test_sharpening(compare):
    there, _ = compare(shoot(), psf=fastsr.psf.Sharpened(fastsr.psf.Gaussian(0.4), 1.0))
    assert there.settings["psf"].amount == 1


def test_a_fixed_pattern(compare):
    there, _ = compare(shoot(count=12, pattern=8))
    assert np.std(there.settings["pattern"]) > 4


def test_oversampling(compare):
    there, _ = compare(shoot(1, scene=SCENE[:64, :80]), 1)
    assert there.settings["oversampling"] == 2


def test_colour_with_a_hole_takes_the_second_preconditioner(compare, seen_on_the_device):
    frames = shoot(scene=fastsr.scenes.dead_leaves((112, 128), colour=True))
    frames[1:, 15:40, 15:40] = np.nan
    thin = seen_on_the_device(density.Density, "thin", lambda shares: shares)
    compare(frames)
    assert thin


def test_the_union_and_its_weight_map(compare):
    there, here = compare(shoot(shift=6), extent="union", weight_map=True)
    assert np.isnan(here.image).any()
    assert_allclose(there.weight_map, here.weight_map, atol=1e-2)


def test_stars_on_the_host_give_an_image_on_the_host():
    frames = np.random.default_rng(0).normal(0, 1, (3, 32, 32))
    frames += 500 * np.exp(-np.square(np.indices((32, 32)) - 7.5).sum(axis=0) / 1.2)
    there, here = (super_resolve(frames, 1.3, device=device).image for device in ("cuda", "cpu"))
    assert type(there) is np.ndarray
    assert_allclose(there, here, atol=0.05)


@pytest.mark.parametrize(
    ("flaws", "options"),
    [
        ({}, {"bayer": "RGGB", "tile": 96}),
        ({"wobble": 0.5}, {"motion": "dense", "tile": 96}),
        ({"shake": 3}, {}),
        ({}, {"prior": "learned", "dtype": np.float64}),
        ({}, {"dark": np.ones((72, 88)), "flat": np.linspace(0.8, 1, 88) * np.ones((72, 1)), "loss": "l1"}),
    ],
    ids=["mosaic", "dense motion", "shake", "learned", "calibration"],
)
def test_other_options(compare, flaws, options):
    compare(shoot(**flaws), **options)


def test_threads_keep_the_callers_device_and_stream(cupy, monkeypatch):
    if not hasattr(cupy, "queues"):
        pytest.skip("only the stand-in for CuPy tells where work was done")
    monkeypatch.setattr("fastsr.core.parallel._LEAST_WORK", 1)
    frames, stream = shoot(count=3, scene=np.tile(SCENE, (4, 3))), cupy.cuda.Stream()
    cupy.queues.clear()
    with cupy.cuda.Device(1), stream:
        super_resolve(cupy.asarray(frames), 2, device="cuda", motion="dense", tile=500, workers=2)
    assert cupy.queues == {(1, stream.ptr)}


def test_the_memory_of_the_device_is_what_limits_arrays_there(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "Device", type("Small", (cupy.cuda.Device,), {"mem_info": (1000, 1000)}))
    with pytest.raises(ValueError, match="smaller scale"):
        super_resolve(cupy.asarray(shoot()), 2, device="cuda")
    with pytest.raises(ValueError, match="smaller scale"):
        fastsr.ImagingOperator((64, 64), 2, np.eye(3)[None], device="cuda")


@pytest.mark.parametrize(
    "options", [{"device": "cpu"}, {"registration": "blocks"}, {"solver": "stochastic"}, {"uncertainty": True}]
)
def test_what_the_device_cannot_do_is_refused(cupy, options):
    with pytest.raises(ValueError, match="cuda"):
        super_resolve(cupy.asarray(shoot(count=2)), 2, **{"device": "cuda"} | options)
