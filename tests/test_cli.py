import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import fastsr
from fastsr import io, losses, priors, solvers
from fastsr.cli import demo, inputs, main, restore
from fastsr.cli.keywords import keywords_of


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch, burst):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    frames = np.rint(burst.frames[:6].clip(0, 255)).astype(np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"in/{number}.png")
    return frames


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        assert main([*line.split(), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


def test_the_module_gives_what_the_library_gives(frames):
    Path("in/notes.txt").touch()
    command = [sys.executable, "-m", "fastsr", "in", "--scale", "2", "-o", "out.tif"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    result = fastsr.super_resolve(frames, 2)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), np.rint(result.image).clip(0, 255))
    assert done.stdout.startswith(f"{result}\nNot taken for frames: notes.txt.")
    assert not done.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("--start bilinear", {"x0": "bilinear"}),
        ("--reference -1 --no-lighting --memory 2GB", {"reference": -1, "lighting": False, "memory": 2e9}),
        ("--psf 0.3,0.5 --prior tv", {"psf": fastsr.psf.Gaussian((0.3, 0.5)), "prior": "tv"}),
        ("--prior huber --weight 2 --threshold 3", {"prior": priors.Huber(2, 3)}),
        ("--prior btv --prior-setting radius=3", {"prior": priors.BilateralTV(radius=3)}),
        ("--prior huber-laplacian --paper 8,1,4", {"prior": priors.HuberLaplacian(0.5, 1)}),
        ("--tolerance 0.5 --steps 7", {"loss": losses.Robust(0.5), "solver": solvers.ConjugateGradient(7)}),
        ("--solver steepest --rounds 2 --rtol 0", {"solver": solvers.SteepestDescent(rounds=2, rtol=0)}),
    ],
)
def test_only_given_options_become_keywords(line, expected):
    assert keywords_of(restore.parser().parse_args(f"in -o out.tif {line}".split())) == expected


@pytest.mark.parametrize(
    ("line", "code", "reason"),
    [
        ("missing -o out.tif", 3, "missing: no such file"),
        ("in -o missing/out.tif", 3, "does not exist"),
        ("in -o out.xyz", 3, "extension"),
        ("in -o taken.png", 3, "--overwrite"),
        ("in -o in/0.png --overwrite", 3, "is an input"),
        ("in -o out.tif --report in/0.png --overwrite", 3, "is an input"),
        ("in -o taken.png --masks taken.png --overwrite", 3, "is an input"),
        ("in -o out.png --dtype float32", 3, "--dtype"),
        ("in -o out.png --std std.png", 3, "cannot hold float32"),
        ("in -o out.png --save-motion missing/motion.npz", 3, "does not exist"),
        ("in -o out.png --load-motion taken.png", 3, "not a motion file"),
        ("in -o out.png --report out.png", 2, "path of its own"),
        ("in -o out.png --window 5", 2, "video output"),
        ("in -o out.mp4 --report report.png", 2, "--report"),
        ("in -o out.mp4 --start bilinear", 2, "--start is for one image"),
        ("in -o out.mp4 --scheduler 127.0.0.1:1", 2, "--scheduler is for one image"),
        ("in -o out.png --scale 0.5", 2, "scale"),
        ("in -o out.png --prior gaussian --threshold 1", 2, "has no threshold"),
        ("in -o out.png --prior huber --paper 0,1,1", 2, "positive"),
        ("in -o out.png --white-balance auto", 2, "RGB"),
    ],
)
def test_mistakes_are_explained_before_any_work(line, code, reason, run, monkeypatch):
    Image.new("L", (80, 64), 255).save("taken.png")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    monkeypatch.setattr(fastsr, "super_resolve", lambda *_, **__: pytest.fail("the work began"))
    monkeypatch.setattr(restore, "_client", lambda _: pytest.fail("it connected"))
    assert reason in run(line, code)["error"]
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("output", ["-o link.npy", "-o out.png --std link.npy", "-o out.png --save-weights link.npy"])
@pytest.mark.parametrize("option", ["", "--masks", "--psf", "--load-motion", "--prior-file"])
def test_no_named_file_is_replaced(option, output, link, run, frames):
    saves = {"--load-motion": fastsr.Motion.from_shifts([(0, 0)] * 6).save, "--prior-file": priors.Learned().save}
    saves.get(option, lambda path: io.write(path, frames[0]))("named.npy")
    link(Path("link.npy"), "named.npy")
    assert "link.npy: is an input" in run(f"in {option} named.npy {output} --overwrite", 3)["error"]


@pytest.mark.parametrize(
    ("line", "code"), [("--help", 0), ("", 2), ("in -o a.png --frames 5", 2), ("in -o a.png --roi 0,0,0,9", 2)]
)
def test_usage(line, code, capsys):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == code
    assert "usage: fastsr" in "".join(capsys.readouterr())


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "fastsr.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    assert "pip install matplotlib" in run("in -o out.png --report report.png", 4)["error"]


def test_files_left_among_the_frames_are_not_read_as_frames(run):
    run("in -o in/out.png --report in/report.png --save-weights in/weights.npy --save-motion in/motion.npz")
    assert np.load("in/weights.npy").shape == (6, 64, 80)
    again = run("in -o in/out.png --overwrite --load-motion in/motion.npz --save-motion again.npz")
    assert again["frames"] == [f"{number}.png" for number in range(6)]
    assert sorted(Path(path).name for path in again["skipped"]) == ["out.png", "report.png", "weights.npy"]
    np.testing.assert_array_equal(*(fastsr.Motion.load(name).matrices for name in ("again.npz", "in/motion.npz")))


def test_masks_kernel_and_range_reach_the_library(run, frames):
    masks, kernel = np.random.default_rng(0).random(frames.shape) > 0.1, np.outer([1, 2, 1], [1, 3, 1])
    np.save("masks.npy", masks)
    np.save("psf.npy", kernel)
    run("in -o out.npy --dtype float32 --frames 1:5 --masks masks.npy --psf psf.npy -s 2,1.5")
    expected = fastsr.super_resolve(frames[1:5], (2, 1.5), masks=masks[1:5], psf=kernel)
    np.testing.assert_array_equal(np.load("out.npy"), expected.image)


def test_the_deviation_is_saved(run, frames):
    run("in -o out.png --std std.tif")
    expected = fastsr.super_resolve(frames, 2, uncertainty=True).std
    np.testing.assert_array_equal(tifffile.imread("std.tif"), expected, strict=True)


def test_the_deviation_gets_the_white_balance(run, frames):
    from astropy.io import fits

    colour = np.float32(frames[:4, :24, :24, None].repeat(3, axis=3))
    np.save("colour.npy", colour)
    run("colour.npy -o out.fits --std std.npy --white-balance 2,1,3")
    expected = fastsr.super_resolve(colour, 2, uncertainty=True).std * (2, 1, 3)
    np.testing.assert_allclose(np.load("std.npy"), expected, rtol=1e-5)
    np.testing.assert_allclose(np.moveaxis(fits.getdata("out.fits", "ERR"), 0, 2), expected, rtol=1e-5)


def test_an_excluded_name_holds_in_every_folder_but_that_of_a_dark_does_not(frames):
    Image.fromarray(frames[0]).save("0.png")
    line = "in -o out.tif --exclude 1.png --exclude [45]* --dark 0.png"
    assert inputs.open_footage(restore.parser().parse_args(line.split())).names == ("0.png", "2.png", "3.png")


def test_a_volume_takes_no_start(run, frames):
    np.save("volumes.npy", np.stack([frames, frames], axis=1))
    assert "--start is for one image" in run("volumes.npy --axes TZYX -o out.npy --start bilinear", 2)["error"]


@pytest.mark.parametrize("memory", [1e9, 1e3], ids=["in memory", "on disk"])
def test_coordinates_follow_the_reference_and_the_region(memory, run, frames, monkeypatch):
    from astropy.io import fits

    monkeypatch.setattr(restore, "MEMORY", memory)
    for number, frame in enumerate(frames):
        cards = {"CRPIX1": 20.0 + number, "CRPIX2": 30.0, "CDELT1": 1.0, "CDELT2": 1.0, "CTYPE1": "X", "CTYPE2": "Y"}
        fits.writeto(f"{number}.fits", frame, fits.Header(cards))
    assert run("?.fits -o out.fits --reference 3 --roi 8,10,40,48 --report report.png")["shape"] == [80, 96]
    header = fits.getheader("out.fits")
    assert (header["CRPIX1"], header["CRPIX2"]) == (2 * (23 - 10 - 0.5) + 0.5, 2 * (30 - 8 - 0.5) + 0.5)


def test_white_balance_makes_a_grey_scene_grey(run, frames):
    np.save("mosaics.npy", frames * np.tile([[0.5, 1], [1, 0.8]], (32, 40)))
    run("mosaics.npy -o out.npy -s 1 --bayer rggb --white-balance auto")
    np.testing.assert_allclose(np.load("out.npy").mean(axis=(0, 1)), frames.mean(), rtol=0.04)


def test_an_interrupted_run_resumes(run, monkeypatch):
    monkeypatch.setattr(restore, "MEMORY", 1e3)
    options, solve, seen = "in -s 5 --tile 256 --workers 1 --dtype float32", fastsr.super_resolve, []
    run(f"{options} -o whole.npy")
    run(f"{options} -o out.npy --reference 99", 2)
    assert not list(Path().glob("out*"))

    def interrupt_once(state):
        seen.append(state.iteration)
        if seen == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(fastsr, "super_resolve", lambda *a, **k: solve(*a, **k | {"progress": interrupt_once}))
    assert "out.npy.partial is kept" in run(f"{options} -o out.npy", 130)["error"]
    assert not Path("out.npy").exists()
    run(f"{options} -o out.npy")
    assert seen == [1, 2, 3, 4]
    np.testing.assert_array_equal(np.load("out.npy"), np.load("whole.npy"))
    assert [path.name for path in Path().glob("out*")] == ["out.npy"]


def test_frames_that_exceed_the_memory_stay_on_disk(frames):
    lazy = io.read("in", lazy=True).frames
    assert inputs.held(lazy, 1e3) is lazy
    assert type(inputs.held(lazy, 1e8)) is np.ndarray


def test_a_video_is_restored_frame_by_frame(run, frames):
    run("in -o out.mkv --window 3 --frames :4")
    expected = np.rint(list(fastsr.super_resolve_video(frames[:4], 2, window=3))).clip(0, 255)
    np.testing.assert_array_equal(io.read("out.mkv").frames, expected)


def test_the_scheduler_does_the_work(run, frames):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        run(f"in -o out.npy --dtype float32 --scheduler {cluster.scheduler_address}")
        assert cluster.workers[0].state.executed_count >= 2
    np.testing.assert_allclose(np.load("out.npy"), fastsr.super_resolve(frames, 2).image, atol=1e-3)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_gets_a_progress_bar(monkeypatch):
    import termios

    screen, line = os.openpty()
    termios.tcsetwinsize(line, (24, 80))
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(line, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        assert main(["in", "-o", "out.png"]) == 0
        print("end", file=terminal, flush=True)
        assert b"%|" in shown.readline()


def test_warm_up(monkeypatch):
    calls = []
    monkeypatch.setattr(fastsr, "warm_up", lambda: calls.append("compiled"))
    assert (main(["warm-up"]), calls) == (0, ["compiled"])


def test_the_demo_beats_bicubic_and_replaces_only_its_own_picture(capsys, monkeypatch):
    monkeypatch.setattr(demo, "_FRAMES", 8)
    Path("fastsr-demo.png").write_text("mine")
    assert main(["demo", "-o", "fastsr-demo.png"]) == 3
    assert main(["demo"]) == main(["demo"]) == 0
    assert Path("fastsr-demo.png").read_text() == "mine"
    assert sorted(path.name for path in Path().glob("*.png")) == ["fastsr-demo-2.png", "fastsr-demo.png"]
    bicubic, restored = (float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()[-3:-1])
    assert restored > bicubic + 1
