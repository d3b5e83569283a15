import os
import shutil
import tracemalloc
from pathlib import Path

import dask.array
import dense
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from dense import gain, rms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.interpolate import CubicSpline

import fastsr
from fastsr import super_resolve
from fastsr.core import parallel
from fastsr.model.burst import Burst
from fastsr.registration.alignment import align
from fastsr.registration.photometry import fit_shading
from fastsr.registration.pyramid import Pyramid


def assert_seamless(tiled, whole, most=1.5):
    """The noise is 2 grey levels, so these differences cannot be seen."""
    assert rms(tiled - whole) < 0.5
    assert np.abs(tiled - whole).max() < most


FEATURES = [
    {},
    *({"prior": name} for name in ("none", "tikhonov", "gaussian-process", "huber-laplacian", "tv", "btv")),
    {"loss": "squared"},
    {"loss": "l1"},
    {"solver": "steepest"},
    {"solver": "stochastic"},
    {"solver": fastsr.solvers.ConjugateGradient(150), "loss": "squared"},
    {"motion": "dense"},
    {"registration": "blocks"},
    {"reference": "mean"},
    {"roi": (5, 9, 55, 67)},
    {"x0": "bilinear"},
    {"psf": 0.8},
    {"psf": [0.35, 0.45] * 5},
    {"scale": (2.5, 1.7)},
    {"bayer": "GBRG"},
    {"dtype": np.float64},
]


@pytest.mark.parametrize("options", FEATURES, ids=str)
def test_tiles_give_the_whole_solve(burst, colour_burst, options):
    frames = dense.mosaic(colour_burst.frames, options["bayer"]) if "bayer" in options else burst.frames
    tiled, whole = (super_resolve(frames, **{"scale": 2, "tile": tile} | options) for tile in (70, None))
    assert tiled.tiles >= 4
    assert whole.tiles == 1
    # These tiles choose their own steps, and so differ a little at strong edges.
    # Stochastic descent also ends wherever its last batch leaves it.
    solver = options.get("solver", "steepest")
    assert_seamless(tiled.image, whole.image, {"steepest": 1.5, "stochastic": 6}.get(solver, 3))


def test_colour_masks_outliers_and_a_start_across_the_seams(colour_burst):
    frames, masks = colour_burst.frames.copy(), np.ones(colour_burst.frames.shape[:3], bool)
    frames[3:6, 24:40, 20:36] += 80
    frames[0, 28:36, 50:58] = np.nan
    masks[7, 20:, 30:] = False
    options = {"masks": masks, "return_weights": True, "x0": dense.interpolated(colour_burst.frames[0], 2)}
    tiled, whole = (super_resolve(frames, 2, tile=tile, **options) for tile in (64, None))
    assert_seamless(tiled.image, whole.image)
    assert rms(tiled.weights - whole.weights) < 0.02
    assert_allclose(tiled.trust, whole.trust, atol=0.03)


def test_tiles_under_large_rotation_and_perspective():
    motion = [dense.about_centre((64, 80), (k, -2.3 * k), 25 * k, tilt=4e-4 * k) for k in range(6)]
    frames = fastsr.simulate(fastsr.scenes.dead_leaves((208, 240)), 2, motion=motion, margin=40).frames
    assert_seamless(*(super_resolve(frames, 2, motion=motion, tile=tile).image for tile in (48, None)))


def test_tiles_stay_put_once_the_frames_are_fitted_exactly(burst):
    image = super_resolve(burst.frames[:1], 1, prior="none", tile=40).image
    assert rms(image - burst.frames[0]) < 20


@pytest.mark.parametrize("kind", ["weights", "masks", "coverage"])
def test_a_flat_corner_with_more_samples_than_the_rest_converges_too(kind):
    scene = fastsr.scenes.dead_leaves((300, 400))
    scene[:50, :50] = 100 + 0.1 * scene[:50, :50]
    shifts = np.random.default_rng(0).uniform(-1, 1, (12, 2)) * np.sign(np.arange(12))[:, None]
    shifts[2:] -= (250, 350) if kind == "coverage" else 0
    burst = fastsr.simulate(scene, 1, motion=fastsr.Motion.from_shifts(shifts).matrices, psf=0.6)
    masks = np.ones(burst.frames.shape, np.float32)
    if kind != "coverage":
        masks[2:] = 0.05 if kind == "weights" else 0
        masks[:, :50, :50] = 1
    result = super_resolve(burst.frames, 1, motion=burst.matrices, masks=masks, psf=0.6, tile=128)
    assert gain(result.image, burst, 1, np.s_[:44, :44]) > 0


def test_a_tile_that_no_frame_sees_is_plausible(burst):
    mask = np.ones((64, 80), bool)
    mask[:, 44:] = False
    image = super_resolve(burst.frames, 2, masks=mask, tile=32).image
    assert -40 < image.min() < image.max() < 300
    assert gain(image, burst, part=np.s_[:, :76]) > 2


@pytest.fixture(scope="module")
def wide():
    """Frames whose output spans several of a store's blocks."""
    return fastsr.simulate(fastsr.scenes.dead_leaves((300, 400)), 1, 4, psf=0.8).frames


def peak_memory(frames, scale=2, **options):
    out = np.empty((*np.multiply(frames.shape[1:3], scale), *frames.shape[3:]), np.float32)
    super_resolve(frames[:4, :64, :64], 2)  # compiling takes memory too
    tracemalloc.start()
    try:
        result = super_resolve(frames, scale, out=out, **options)
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_budget_splits_the_work_and_is_kept(wide):
    result, peak = peak_memory(wide, memory=2e7)
    assert result.tiles > 1
    assert_seamless(result.image, super_resolve(wide, 2).image)
    assert peak < 2e7


@pytest.mark.parametrize(("scale", "bands"), [(8, 1), (2, 16)])
def test_the_budget_holds_for_large_scales_and_many_bands(wide, scale, bands):
    frames = np.stack([wide[:, :120, band : band + 120] for band in range(bands)], axis=3)
    assert peak_memory(frames, scale, memory=5e7)[1] < 5e7


def test_shading_has_fewer_nodes_than_would_exceed_the_budget(burst):
    frames = np.tile(burst.frames, (3, 1, 1)) + np.linspace(0, 1, 30)[:, None, None] * np.linspace(-9, 9, 80)
    motion, lighting = fastsr.Motion.from_matrices(np.tile(burst.matrices, (3, 1, 1))), np.tile((1.0, 0), (30, 1))
    (fine, spacing), (coarse, wider) = (
        fit_shading(Pyramid.of(Burst.of(frames), 0, memory), np.arange(30), motion, lighting) for memory in (1e8, 1e5)
    )
    assert coarse.nbytes < 0.2 * 1e5 < fine.nbytes
    assert_allclose(coarse, fine[:, :: wider // spacing, :: wider // spacing], atol=1e-4)


@pytest.mark.parametrize("noises", [(1, 1, 1), (1, 0.5, 3)])
def test_planes_that_are_solved_apart_reach_the_joint_minimum(colour_burst, noises):
    options = {"noise": fastsr.Noise(np.full(len(colour_burst.frames), 2), channels=noises), "loss": "squared"}
    apart = super_resolve(colour_burst.frames, 2, **options)
    joint = super_resolve(colour_burst.frames, 2, solver=fastsr.solvers.ConjugateGradient(60), **options)
    assert apart.costs[-1] == pytest.approx(joint.costs[-1], rel=0.02)
    assert rms(apart.image - joint.image) < 1.4


def test_memory_does_not_grow_with_the_number_of_frames(burst):
    few, many = (peak_memory(np.tile(burst.frames, (copies, 1, 1)), memory=1e7)[1] for copies in (10, 40))
    assert many < 1.3 * few


@pytest.fixture(scope="module")
def in_memory(burst):
    return super_resolve(burst.frames, 2, masks=burst.frames > 20, tile=80).image


@pytest.mark.parametrize("kind", ["memmap", "zarr", "dask", "hdf5"])
def test_lazy_frames_and_masks(burst, in_memory, kind, tmp_path):
    with h5py.File(tmp_path / "stacks.h5", "w") as file:

        def stored(name, array):
            if kind == "memmap":
                np.save(tmp_path / name, array)
                return np.load(tmp_path / f"{name}.npy", mmap_mode="r")
            if kind == "zarr":
                return zarr.create_array(tmp_path / name, data=array, chunks=(1, 48, 80))
            return (
                dask.array.from_array(array, (1, 48, 80)) if kind == "dask" else file.create_dataset(name, data=array)
            )

        frames, masks = stored("frames", burst.frames), stored("masks", burst.frames > 20)
        assert_array_equal(super_resolve(frames, 2, masks=masks, tile=80).image, in_memory)


def test_the_frames_of_a_file_that_is_read_lazily(burst, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", burst.frames, photometric="minisblack", tile=(32, 32))
    frames = fastsr.io.read(tmp_path / "stack.tif", lazy=True).frames
    assert_array_equal(*(super_resolve(each, 2, tile=80).image for each in (frames, burst.frames)))


@pytest.mark.parametrize("tile", [None, 80])
@pytest.mark.parametrize("kind", ["array", "memmap", "zarr", "hdf5"])
def test_the_image_goes_straight_to_out(burst, in_memory, kind, tile, tmp_path):
    shape = in_memory.shape
    with h5py.File(tmp_path / "out.h5", "w") as file:
        out = {
            "array": np.zeros(shape[::-1]).T,
            "memmap": np.memmap(tmp_path / "out.raw", np.float32, "w+", shape=shape),
            "zarr": zarr.create_array(tmp_path / "out.zarr", shape=shape, dtype="f4", chunks=(40, 40)),
            "hdf5": file.create_dataset("image", shape, "f4"),
        }[kind]
        assert super_resolve(burst.frames, 2, masks=burst.frames > 20, out=out, tile=tile).image is out
        assert_seamless(out[:, :], in_memory)


@pytest.mark.parametrize("layout", [{"chunks": (600, 800)}, {"chunks": (100, 100), "shards": (600, 800)}], ids=str)
def test_large_chunks_of_out_do_not_override_the_memory(wide, layout):
    out = zarr.create_array({}, shape=(600, 800), dtype="f4", **layout)
    result, expected = (super_resolve(wide, 2, out=each, memory=2e7) for each in (out, None))
    assert result.tiles == expected.tiles > 1
    assert_array_equal(out[:], expected.image)


def test_progress_counts_the_tiles(burst):
    states = []
    result = super_resolve(burst.frames, 2, tile=64, progress=states.append)
    assert [state.iteration for state in states] == list(range(1, result.tiles + 1))
    assert states[-1].fraction == 1


def test_cancelling_never_returns_a_partial_image(burst):
    with pytest.raises(fastsr.Cancelled, match="2 of 6 tiles"):
        super_resolve(burst.frames, 2, tile=64, callback=lambda state: state.iteration == 2)


def to_file(path, frames, **options):
    with fastsr.io.create(path, np.multiply(frames.shape[1:], 2), dtype=np.float32) as store:
        return super_resolve(frames, 2, out=store, **{"tile": 256} | options)


def interrupt(path, frames, **options):
    with pytest.raises(fastsr.Cancelled):
        to_file(path, frames, progress=lambda state: state.iteration == 5, **options)
    assert not path.exists()


def test_an_interrupted_run_resumes_from_its_finished_tiles(wide, tmp_path):
    states, expected = [], to_file(tmp_path / "expected.npy", wide)
    interrupt(tmp_path / "resumed.npy", wide)
    result = to_file(tmp_path / "resumed.npy", wide, progress=states.append, workers=2)
    assert [state.iteration for state in states] == list(range(6, expected.tiles + 1))
    assert_array_equal(np.load(tmp_path / "resumed.npy"), np.load(tmp_path / "expected.npy"))
    assert_allclose(result.trust, expected.trust, atol=0.02)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["expected.npy", "resumed.npy"]


def test_a_run_that_died_after_its_last_tile_still_reports_its_result(wide, tmp_path):
    with pytest.raises(ZeroDivisionError):
        to_file(tmp_path / "out.npy", wide, progress=lambda state: 1 / (1 - state.fraction))
    assert to_file(tmp_path / "out.npy", wide).trust.min() > 0.9


@pytest.fixture(scope="module")
def unfinished(wide, tmp_path_factory):
    path = tmp_path_factory.mktemp("unfinished") / "out.npy"
    interrupt(path, wide)
    return path


@pytest.mark.parametrize(
    "options", [{"prior": "tv"}, {"psf": 0.9}, {"loss": "l1"}, {"reference": 1}, {"gamma": 2.6}], ids=str
)
def test_it_refuses_to_resume_with_other_settings(wide, unfinished, options):
    with pytest.raises(ValueError, match="settings"):
        to_file(unfinished, wide, **options)


def test_it_refuses_to_resume_with_other_inpainting(wide, unfinished):
    with pytest.raises(ValueError, match="inpainting"):
        to_file(unfinished, wide, inpaint=False)


def test_it_refuses_to_resume_with_another_middle_of_a_large_kernel(burst, tmp_path):
    kernel = np.pad(np.ones((3, 3)), 15)
    known = {"motion": burst.matrices, "noise": 2, "lighting": False, "prior": fastsr.priors.Huber(0.05, 3)}
    with pytest.raises(fastsr.Cancelled):
        to_file(tmp_path / "out.npy", burst.frames, psf=kernel, progress=lambda state: True, **known)
    kernel[16, 16] = 2
    with pytest.raises(ValueError, match="settings"):
        to_file(tmp_path / "out.npy", burst.frames, psf=kernel, **known)


def test_a_tile_is_on_the_disk_before_the_journal_lists_it(burst, tmp_path, monkeypatch):
    listed, partial = [], tmp_path / "out.npy.partial"

    def fsync(descriptor):
        if partial.exists() and os.path.samestat(os.fstat(descriptor), partial.stat()):
            listed.append(Path(f"{partial}.journal").read_text().count("\n") - 1)

    monkeypatch.setattr(os, "fsync", fsync)
    assert to_file(tmp_path / "out.npy", burst.frames).tiles == 1 and listed == [0]


def test_it_refuses_to_resume_with_one_other_pixel(wide, unfinished):
    frames = wide.copy()
    frames[3, -1, -1] += 1
    with pytest.raises(ValueError, match="frames"):
        to_file(unfinished, frames)


def test_a_partial_run_of_another_version_is_started_afresh(wide, tmp_path, caplog):
    expected = to_file(tmp_path / "expected.npy", wide)
    with pytest.raises(fastsr.Cancelled), fastsr.io.create(tmp_path / "out.npy", (600, 800)) as store:
        store[:, :] = -1000
        shutil.copy(Path(__file__).parent / "stored/journal-1.txt", store.journal)
        raise fastsr.Cancelled
    states = []
    to_file(tmp_path / "out.npy", wide, progress=states.append)
    assert len(states) == expected.tiles
    assert_array_equal(np.load(tmp_path / "out.npy"), np.load(tmp_path / "expected.npy"))
    assert "started afresh" in caplog.text


def test_a_store_that_holds_a_stopped_run_does_not_look_complete(burst, tmp_path):
    with pytest.raises(fastsr.Cancelled):
        to_file(tmp_path / "out.npy", burst.frames, tile=None, progress=lambda state: True)
    assert not (tmp_path / "out.npy").exists()


class TestFiftyThousandPixelsWide:
    SHAPE, SHIFTS = (12, 50_000), np.array([(0, 0), (0, 0.2503), (0, -0.4991), (0, 0.7507)])

    @staticmethod
    def wave(columns):
        return 100 * np.sin(columns * np.pi / 5)

    def test_the_operator(self):
        operator = fastsr.ImagingOperator(self.SHAPE, (1, 2), fastsr.Motion.from_shifts(self.SHIFTS))
        frames = (operator @ np.tile(self.wave(np.arange(100_000) / 2 - 0.25), 12)).reshape(4, *self.SHAPE)
        assert_allclose(frames[..., -120:-20], frames[..., 80:180], atol=1e-3)

    def test_the_tiled_solve(self):
        frames = np.broadcast_to(self.wave(np.arange(50_000) + self.SHIFTS[:, 1:])[:, None], (4, *self.SHAPE))
        options = {"motion": fastsr.Motion.from_shifts(self.SHIFTS), "psf": 0.4, "noise": 1, "lighting": False}
        result = super_resolve(frames, (1, 2), tile=4000, **options)
        assert_allclose(result.image[:, -300:-100], result.image[:, 100:300], atol=0.02)
        assert np.corrcoef(result.image[6], self.wave(np.arange(100_000) / 2 - 0.25))[0, 1] > 0.9999

    def test_registration(self):
        rng, columns = np.random.default_rng(0), np.arange(50_000)
        scene = ndimage.gaussian_filter(rng.normal(0, 200, (24, 50_000)), (1, 1.5))
        scene += ndimage.gaussian_filter(rng.normal(0, 900, 50_000), 40)
        frames = [CubicSpline(columns, scene, axis=1)(columns + shift) for shift in (0, 3.37)]
        corners = np.array([(0.0, 0), (23, 49_999)])
        assert_allclose(fastsr.register(frames).apply(corners)[1] - corners, [(0, 3.37)] * 2, atol=0.03)


def test_the_nodes_of_a_flow_stay_close_on_large_frames():
    # The halo of a tile spans a few nodes, so wider ones would make the work grow faster than the image.
    frame = np.kron(np.random.default_rng(0).random((250, 250), np.float32), np.ones((8, 8), np.float32))
    motion = fastsr.register([frame, np.roll(frame, 3, axis=1)], "dense", refine=False)
    assert motion.spacing <= 24
    assert np.abs(motion.flow(frame.shape)[1, :, 200:-200, 200:-200].T - (0, -3)).mean() < 0.2


def test_a_rough_first_registration_does_not_pass_for_warping(monkeypatch):
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((256, 256)), 2, 8, motion="translation")

    def rough(*arguments):
        alignment = align(*arguments)
        alignment.motion.matrices[1:, :2, 2] += np.random.default_rng(0).normal(0, 0.3, (7, 2))
        return alignment

    monkeypatch.setattr("fastsr.api.align", rough)
    motion = fastsr.register(burst.frames)
    assert motion.nodes is None
    assert np.abs(motion.matrices - burst.matrices)[:, :2, 2].max() < 0.03


def test_a_video_is_read_in_order(tmp_path, monkeypatch):
    fastsr.io.write_video(tmp_path / "clip.mkv", np.random.default_rng(0).integers(256, size=(24, 256, 256), dtype="B"))
    frames, order = fastsr.io.read(tmp_path / "clip.mkv", lazy=True).frames, []
    burst, window = Burst.of(frames), frames.source.pixels
    monkeypatch.setattr(
        frames.source,
        "pixels",
        lambda file, frame, *box, **how: order.append(frame) or window(file, frame, *box, **how),
    )
    with parallel.using(4):
        burst.thumbnails(np.arange(24), 2, 1.0)
        burst.views(np.arange(24), np.zeros((24, 2), int), (256, 256))
    assert order == 2 * list(range(24))
