import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from PIL import Image

import fastsr
from fastsr import io
from fastsr.core import limits
from fastsr.model.stack import Stack

TOO_LARGE = {
    "1,000,000,000 frames": (10**9, 8, 8, 1),
    "1,000,000,000,000 pixels": (2, 10**6, 10**6, 1),
    "1,000,000 channels": (2, 8, 8, 10**6),
}


def declare(name, shape):
    """Write a small file that stands for an array of zeros."""
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("frames", shape, np.uint8, chunks=(1, 8, 8, 1))
    else:
        zarr.create_array(name, shape=shape, dtype=np.uint8, chunks=(1, 8, 8, 1))


@pytest.mark.parametrize("name", ["huge.h5", "huge.zarr"])
@pytest.mark.parametrize("problem", TOO_LARGE)
def test_a_declared_size_is_refused(name, problem):
    declare(name, TOO_LARGE[problem])
    for options in ({}, {"lazy": True}, {"select": slice(2)}):
        with pytest.raises(io.FileError, match=f"{name}: {problem} .*limit"):
            io.read(name, axes="TYXC", **options)


@pytest.mark.parametrize("problem", TOO_LARGE)
def test_an_array_is_refused(problem):
    with pytest.raises(ValueError, match=f"{problem} .*limit"):
        fastsr.super_resolve(np.broadcast_to(np.uint8(0), TOO_LARGE[problem]), 2)


def test_a_long_sequence_is_refused_unseen():
    with pytest.raises(ValueError, match="1,000,000,000 frames"):
        fastsr.super_resolve(range(10**9), 2)


@pytest.mark.parametrize("shape", [(500_000, 8, 8, 1), (4, 100_000, 100_000, 3), (4, 8, 8, 5000)], ids=str)
def test_what_users_bring_is_taken(shape):
    declare("large.h5", shape)
    frames = io.read("large.h5", axes="TYXC", lazy=True).frames
    assert Stack(frames).shape[:3] == shape[:3]
    assert frames[-1, -2:, -3:].size == 6 * shape[3]


def test_planes_that_ome_declares():
    description = (
        '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="8" SizeY="8" SizeC="1" '
        'SizeZ="1000" SizeT="1000000"><TiffData/></Pixels></Image></OME>'
    )
    tifffile.imwrite("huge.tif", np.zeros((8, 8), np.uint8), description=description, metadata=None)
    with pytest.raises(io.FileError, match="1,000,000,000 frames"):
        io.read("huge.tif")


@pytest.mark.parametrize(
    ("chunk", "numbers", "problem"),
    [(b"acTL", [10**9], "1,000,000,000 frames"), (b"IHDR", [10**5, 10**5], "picture's limit")],
)
def test_sizes_that_a_png_declares(chunk, numbers, problem, grey):
    Image.fromarray(grey[0]).save("huge.png", save_all=True, append_images=[Image.fromarray(grey[1])])
    content = bytearray(Path("huge.png").read_bytes())
    start = content.index(chunk)
    end = start + 4 + int.from_bytes(content[start - 4 : start])
    struct.pack_into(f">{len(numbers)}I", content, start + 4, *numbers)
    struct.pack_into(">I", content, end, zlib.crc32(content[start:end]))
    Path("huge.png").write_bytes(content)
    with pytest.raises(io.FileError, match=problem):
        io.read("huge.png")


@pytest.mark.parametrize("suffix", ["mkv", "tif", "npy", "fits"])
def test_the_limit_holds_for_each_file_and_for_those_selected(suffix, grey, monkeypatch, assert_reads):
    names = [f"1.{suffix}", f"2.{suffix}"]
    for name, frames in zip(names, (grey[:6], grey[6:]), strict=True):
        {"mkv": io.write_video, "tif": tifffile.imwrite, "npy": np.save, "fits": fits.writeto}[suffix](name, frames)
    monkeypatch.setattr(limits, "MOST_FRAMES", 6)
    assert_reads(names, grey[::-2], select=slice(None, None, -2), axes="TYX")
    with pytest.raises(io.FileError, match="11 frames"):
        io.read(names, axes="TYX")
    monkeypatch.setattr(limits, "MOST_FRAMES", 5)
    with pytest.raises(io.FileError, match=f"1.{suffix}: 6 frames"):
        io.read(names, axes="TYX")


def test_frames_beyond_the_memory_are_read_only_lazily():
    declare("large.h5", (10_000, 100_000, 100_000, 1))
    with pytest.raises(ValueError, match=r"large.h5: .* needs 100,000.0 GB.*lazy=True"):
        io.read("large.h5")
    assert len(io.read("large.h5", lazy=True).frames) == 10_000


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    for most in (limits.MOST_FRAMES, limits.MOST_FRAME_PIXELS, limits.MOST_CHANNELS, limits.MOST_PICTURE_PIXELS):
        assert f"| {most:,} |" in page
