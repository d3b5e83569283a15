"""Every writer on a disk that fills, which a limit on the size of files stands for."""

import os
import shutil
import stat
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import fastsr
from fastsr import io
from fastsr.cli import demo, main
from fastsr.core.files import replacing

resource = pytest.importorskip("resource")

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 70, 90, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))  # Python ignores the signal that goes with it
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def image(path):
    io.write(path, FRAMES[0], overwrite=True)


def small_image(path):
    io.write(path, FRAMES[0, :30, :32], overwrite=True)  # it fits in a C buffer, and needs no padding in FITS


def geotiff(path, cloud=False):
    geo = io.Georeference(None, (10, 0, 5e5, 0, -10, 5e6), cloud_optimized=cloud)
    io.write(path, FRAMES[0], metadata=io.Metadata(geo=geo), overwrite=True)


def cog(path):
    geotiff(path, cloud=True)


def volume(path):
    io.write_volume(path, FRAMES, overwrite=True)


def video(path):
    io.write_video(path, FRAMES, overwrite=True)


def motion(path):
    fastsr.Motion.from_shifts(FRAMES[0, 0, :, :2]).save(path, overwrite=True)


def prior(path):
    fastsr.priors.Learned().save(path, overwrite=True)


@pytest.mark.parametrize(
    ("save", "suffix"),
    [
        *((save, suffix) for save in (image, small_image) for suffix in "png jpg webp tif npy fits zarr".split()),  # noqa: SIM905
        *((save, "tif") for save in (geotiff, cog, volume)),
        (volume, "zarr"),
        (video, "mp4"),
        (video, "mkv"),
        (motion, "npz"),
        (prior, "json"),
    ],
)
def test_a_short_write_fails_and_keeps_the_old_file(save, suffix):
    save(f"out.{suffix}")
    before = contents()
    size = max(len(content or b"") for content in before.values())
    for room in (0, 100, size // 2, size - 100, size - 1):
        with pytest.raises(OSError, match=f"out.{suffix} was not written"), room_for(room):
            save(f"out.{suffix}")
        assert contents() == before


@pytest.mark.parametrize("suffix", ["tif", "npy", "zarr"])
def test_a_store_outlives_a_full_disk_only_if_it_holds_work(suffix):
    name, pixels = f"out.{suffix}", np.random.default_rng(0).random((300, 300), np.float32)
    image(name)
    before = contents()
    with pytest.raises(OSError, match="not written"), room_for(5000), io.create(name, (300, 300), overwrite=True):
        pass
    assert contents() == before

    with pytest.raises(OSError, match="not written"), ExitStack() as limit:  # noqa: SIM117
        with io.create(name, (300, 300), overwrite=True) as out:
            out[:, :] = pixels
            limit.enter_context(room_for(5000))
    assert contents() == before | {Path(f"{name}.partial"): out.path.read_bytes()}
    with io.create(name, (300, 300), overwrite=True):
        pass
    np.testing.assert_array_equal(io.read(name).frames[0], pixels)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("in.npy -o out.jpg", "out.jpg"),
        ("in.npy -o out.jpg --report report.png", "report.png"),
        ("in.npy -o out.jpg --save-weights weights.npy", "weights.npy"),
        ("in.npy -o out.jpg --std std.tif", "std.tif"),
        ("demo -o demo.png", "demo.png"),
    ],
)
def test_the_command_says_so(line, name, burst, monkeypatch, capsys):
    monkeypatch.setattr(demo, "_FRAMES", 3)
    np.save("in.npy", burst.frames[:4].clip(0, 255).astype(np.uint8))
    assert main(line.split()) == 0
    before = contents()
    with room_for(len(before[Path(name)]) - 1):
        code = main([*line.split(), "--overwrite"])
    assert code == 3
    assert f"{name} was not written" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
def test_an_error_that_only_flushing_reveals(suffix, monkeypatch):
    def fail_for_files(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("over quota")

    small_image(f"out.{suffix}")
    before = contents()
    monkeypatch.setattr(os, "fsync", fail_for_files)
    with pytest.raises(OSError, match="over quota"):
        image(f"out.{suffix}")
    assert contents() == before


def test_an_old_folder_comes_back_if_the_new_one_cannot_be_moved(monkeypatch):
    def rename(source, target):
        if source.name.startswith("draft"):
            raise KeyboardInterrupt
        return Path(shutil.move(source, target))

    small_image("out.zarr")
    before = contents()
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        image("out.zarr")
    assert contents() == before


def test_a_file_never_replaces_a_folder():
    Path("photos").mkdir()
    Path("photos/mine.txt").write_text("mine")
    before = contents()
    with pytest.raises(IsADirectoryError), replacing("photos", overwrite=True) as draft:
        draft.write_text("new")
    assert contents() == before


def test_a_file_that_appears_during_the_writing_is_kept():
    with pytest.raises(FileExistsError), replacing("out.txt", overwrite=False) as draft:
        draft.write_text("new")
        Path("out.txt").write_text("mine")
    assert contents() == {Path("out.txt"): b"mine"}


def test_a_private_file_stays_private_when_it_is_replaced():
    Path("out.png").touch(0o600)
    image("out.png")
    assert stat.S_IMODE(Path("out.png").stat().st_mode) == 0o600
