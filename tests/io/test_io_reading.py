import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import zarr
from PIL import Image, ImageOps

from fastsr import io


def save_each(pattern, frames, **options):
    for number, frame in enumerate(frames, 1):
        Path(pattern).parent.mkdir(exist_ok=True)
        Image.fromarray(frame).save(pattern.format(number), **options)


@pytest.mark.parametrize("suffix", ["png", "BMP", "webp", "tif"])
def test_folders_sort_as_people_number(suffix, colour, assert_reads):
    save_each("Größe [写真]/frame{}." + suffix, colour, lossless=True)
    footage = assert_reads("Größe [写真]", colour)
    assert footage.names[9] == f"frame10.{suffix}"
    assert footage.masks is None
    assert footage.bayer is None


def test_globs_lists_selection_and_exclusion(grey, assert_reads):
    save_each("{}.png", grey)
    assert_reads("1*.png", grey[[0, 9, 10]])
    assert_reads(["3.png", Path("2.png")], grey[[2, 1]])
    assert assert_reads(".", grey[2:9:3], select=slice(2, 9, 3)).names == ("3.png", "6.png", "9.png")
    assert_reads(".", grey[1:9], exclude=["1*.png"])
    with pytest.raises(io.FileError, match="none of the 11 frames"):
        io.read(".", select=slice(20, 30))
    with pytest.raises(FileNotFoundError, match="nothing"):
        io.read("nothing*.png")


def test_strays_and_earlier_output_are_passed_over(grey, assert_reads):
    save_each("{}.npy.png", grey[:2])
    for name in ("Thumbs.db", "._1.png", "notes.txt", "broken.jpg"):
        Path(name).write_text("not an image")
    outputs = [f"out.{suffix}" for suffix in ("png", "jpg", "webp", "tif", "npy", "fits", "zarr")]
    for name in outputs:
        io.write(name, grey[5])
    io.write_video("out.mp4", grey)
    io.write_video("out.mkv", grey)
    assert {path.name for path in assert_reads(".", grey[:2]).skipped} >= {"broken.jpg", *outputs}
    for name in [*outputs, "out.mp4", "out.mkv"]:
        assert assert_reads(["1.npy.png", f"{name}*", "2.npy.png"], grey[:2]).skipped == (Path(name).absolute(),)


def test_earlier_output_is_read_if_it_is_named(grey, assert_reads):
    save_each("in/{}.png", grey[:2])
    io.write("in/out.png", grey[2])
    assert assert_reads(["in/1.png", "in/2.png", "in/out.png"], grey[:3]).skipped == ()
    assert assert_reads(["in", "in/out.png"], grey[:3]).skipped == ()


def test_mixed_folders_are_refused(grey):
    with pytest.raises(io.FileError, match="no image or video files"):
        io.read(".")
    save_each("{}.png", grey[:2])
    save_each("{}.jpg", grey[:2])
    with pytest.raises(io.FileError, match="as many JPEG as PNG"):
        io.read(".")
    save_each("thumbnail.png", grey[:1, :8, :8])
    with pytest.raises(io.FileError, match=r"thumbnail.png: its frames are \(8, 8\) uint8, but those of 1.png"):
        io.read(".")


@pytest.mark.parametrize("channels", [0, slice(None)])
def test_sixteen_bit_png(channels, colour, assert_reads):
    deep = colour[:1, ..., channels].astype(np.uint16) * 4
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep[0]))
    assert_reads("deep.png", deep)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_orientation(orientation, suffix, colour, assert_reads):
    image = Image.fromarray(colour[0])
    image.getexif()[0x0112] = orientation
    image.save(f"turned.{suffix}", exif=image.getexif(), dpi=(254, 508))
    footage = assert_reads(f"turned.{suffix}", np.asarray(ImageOps.exif_transpose(image))[None])
    assert footage.metadata.pixel_size == pytest.approx((100, 50) if orientation > 4 else (50, 100))


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_palettes(suffix, colour, assert_reads):
    image = Image.fromarray(colour[0]).quantize(16)
    image.save(f"palette.{suffix}")
    assert_reads(f"palette.{suffix}", np.asarray(image.convert("RGB"))[None])


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_animations(suffix, grey, assert_reads):
    first, *rest = map(Image.fromarray, grey[:3])
    first.save(f"moving.{suffix}", save_all=True, append_images=rest)
    assert_reads(f"moving.{suffix}", grey[:3])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_alpha_is_a_mask(suffix, channels, colour, assert_reads):
    frames = colour[:2, ..., channels]
    alpha = np.full(frames.shape[:3], 255, np.uint8)
    save_each("{}." + suffix, map(np.dstack, zip(frames, alpha, strict=True)))
    assert assert_reads(".", frames).masks is None
    alpha[1, 20:30, 4:9] = 0
    save_each("{}." + suffix, map(np.dstack, zip(frames, alpha, strict=True)))
    np.testing.assert_array_equal(assert_reads(".", frames).masks, alpha > 0, strict=True)
    np.testing.assert_array_equal(io.read(".", lazy=True).masks[1, 18:25, 0:6], alpha[1, 18:25, :6] > 0)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "tif", "npy", "h5"])
def test_truncated_files_are_named(suffix, colour):
    path = Path(f"cut.{suffix}")
    if suffix == "npy":
        np.save(path, colour)
    elif suffix == "h5":
        with h5py.File(path, "w") as file:
            file["frames"] = colour
    else:
        Image.fromarray(colour[0]).save(path)
    assert io.read(path).frames.shape[1:] == colour.shape[1:]
    whole = path.read_bytes()
    for length in (len(whole) * 2 // 3, 0):
        path.write_bytes(whole[:length])
        with pytest.raises(io.FileError, match=f"cut.{suffix}: .*truncated"):
            io.read(path)


def test_npy_layouts(colour, grey, assert_reads):
    for stored, expected in [(colour, colour), (np.asfortranarray(grey), grey), (grey[..., None], grey)]:
        np.save("stack.npy", stored)
        assert_reads("stack.npy", expected)
    np.save("stack.npy", grey.astype(">f4"))
    assert_reads("stack.npy", grey.astype(np.float32))
    np.save("stack.npy", grey.astype(complex))
    with pytest.raises(io.FileError, match="not real numbers"):
        io.read("stack.npy")


def test_ambiguous_axes(colour, assert_reads):
    for stored, axes, expected in [
        (colour.transpose(0, 3, 1, 2), "TCYX", colour),
        (colour.transpose(0, 3, 1, 2), "t,1,y,x", colour[..., 1]),
        (colour[0], "YXT", colour[0].transpose(2, 0, 1)),
    ]:
        np.save("stack.npy", stored)
        with pytest.raises(io.FileError, match=r"stack.npy: the axes .* are ambiguous"):
            io.read("stack.npy")
        assert_reads("stack.npy", expected, axes=axes)
    for axes in ("TY", "YYX", "YX3", "YXQ"):
        with pytest.raises(io.FileError, match="do not fit"):
            io.read("stack.npy", axes=axes)


def test_zarr_and_hdf5(colour, grey, assert_reads):
    zarr.create_array("planes.zarr", data=colour.transpose(0, 3, 1, 2), dimension_names=("time", "c", "y", "x"))
    assert_reads("planes.zarr", colour)
    group = zarr.open_group("both.zarr", mode="w")
    with h5py.File("both.h5", "w") as file:
        for name, frames in [("run/grey", grey), ("colour", colour)]:
            file[name] = frames
            group.create_array(name, data=frames)
    for path in ("both.zarr", "both.h5"):
        with pytest.raises(io.FileError, match=r"several images.*'run/grey' \(11, 40, 52\)"):
            io.read(path)
        assert_reads(path, grey, dataset="/run/grey")


def test_lazy_frames_index_like_numpy(colour):
    save_each("{}.png", colour)
    lazy = io.read(".", lazy=True, cache_bytes=0).frames
    for key in [-1, np.int64(2), np.s_[2:5], np.s_[1, 30:2:-3, ::5], np.s_[:, 3, 4, 1], np.s_[0, 5:5], np.s_[3, ...]]:
        np.testing.assert_array_equal(lazy[key], colour[key], strict=True)
    lazy[0][:] = 0
    np.testing.assert_array_equal(np.asarray(lazy), colour)
    with pytest.raises(IndexError):
        lazy[11]


def test_lazy_frames_in_threads_and_another_process(grey):
    io.write_video("clip.mkv", grey)
    lazy = io.read("clip.mkv", lazy=True, cache_bytes=0).frames
    order = np.random.default_rng(0).integers(0, 11, 60)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lazy.__getitem__, order)), grey[order])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(np.asarray, (lazy,)), grey)


def test_missing_library_is_named(monkeypatch):
    for module in ("hdf5", "fits"):
        monkeypatch.delitem(sys.modules, f"fastsr.io.formats.{module}", raising=False)
    for library in ("h5py", "astropy.io"):
        monkeypatch.setitem(sys.modules, library, None)
    Path("in.h5").touch()
    with pytest.raises(ImportError, match=r"in.h5: .*pip install h5py"):
        io.read("in.h5")
    with pytest.raises(ImportError, match=r"out.fits: .*pip install astropy"):
        io.check_output("out.fits")


def test_import_loads_no_decoder():
    decoders = "{'av', 'PIL', 'imageio', 'tifffile', 'imagecodecs', 'astropy', 'zarr', 'h5py', 'rawpy', 'natsort'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, fastsr.io; assert not {decoders} & set(sys.modules)"], check=True
    )
