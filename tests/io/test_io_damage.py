"""A damaged file is named, and a bug is never taken for one."""

import gc
import pickle
import warnings
from functools import partial
from pathlib import Path

import av
import h5py
import numpy as np
import pillow_heif
import pytest
import tifffile
from astropy.io import fits
from astropy.utils.exceptions import AstropyDeprecationWarning
from PIL import Image
from test_io_pictures import TAGS
from test_io_raw import save_dng
from test_io_video import encode, save_ser

from fastsr import Motion, io
from fastsr.io.formats import hdf5, pictures, tiff, video
from fastsr.model.motion import storage

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 16, 24, 3), dtype=np.uint8)
GREY = COLOUR[..., 0].copy()
PICTURE = Image.fromarray(COLOUR[0])


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("frames", data=GREY, compression="gzip")


SAVES = {
    **dict.fromkeys(["a.png", "a.jpg", "a.bmp", "a.webp", "a.avif", "a.ppm"], PICTURE.save),
    "a.heic": lambda path: pillow_heif.from_pillow(PICTURE).save(path, exif=TAGS.tobytes()),
    "b.jpg": lambda path: PICTURE.save(path, exif=TAGS),
    **dict.fromkeys(["b.png", "a.gif"], partial(PICTURE.save, save_all=True, append_images=[PICTURE.rotate(9)])),
    "a.tif": partial(tifffile.imwrite, data=GREY, imagej=True),
    "b.tif": partial(tifffile.imwrite, data=GREY, ome=True, metadata={"PhysicalSizeX": 1, "PhysicalSizeY": 1}),
    "c.tif": partial(tifffile.imwrite, data=COLOUR[:2], compression="zlib", tile=(16, 16), metadata=None),
    "d.tif": partial(PICTURE.quantize(8).save, compression="tiff_lzw"),
    "a.npy": partial(np.save, arr=GREY),
    "a.h5": save_hdf5,
    "a.fits": partial(fits.writeto, data=GREY, header=fits.Header({"BAYERPAT": "RGGB", "XBAYROFF": 0})),
    "a.dng": save_dng,
    "a.zarr": partial(io.write, image=COLOUR[0]),
    "a.avi": partial(encode, frames=COLOUR, codec="mpeg4"),
    "a.mp4": partial(encode, frames=COLOUR, codec="libx264"),
    "a.mkv": partial(io.write_video, images=GREY),
    "a.ser": partial(save_ser, frames=GREY, colour_id=0),
    "a.npz": Motion.from_shifts([(0, 0), (1, 2)]).save,
}


def read(name):
    return Motion.load(name).matrices if name.endswith(".npz") else io.read(name, lazy=True).frames[:5, :99, :99]


# A decoder that fails may leave its file to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", SAVES)
def test_a_damaged_file_opens_or_is_named(name):
    SAVES[name](name)
    assert read(name).size
    random, messages = np.random.default_rng(0), []
    for path in sorted(filter(Path.is_file, Path().rglob("*"))):
        whole = path.read_bytes()
        cut = [whole[:length] for length in (0, 9, len(whole) // 2, len(whole) - 9)]
        places = random.integers(0, min(len(whole), 400), 40)
        flipped = [whole[:at] + bytes([whole[at] ^ 1 << random.integers(8)]) + whole[at + 1 :] for at in places]
        for content in cut + flipped:
            path.write_bytes(content)
            try:
                read(name)
            except io.FileError as error:
                messages.append(str(error))
        path.write_bytes(whole)
    assert len(messages) >= 3
    assert all(f"{name}: " in message for message in messages)
    gc.collect()


@pytest.mark.parametrize(
    ("name", "library", "function"),
    [("a.avi", av, "open"), ("a.png", Image, "open"), ("a.tif", tifffile, "TiffFile"), ("a.h5", h5py, "File")],
)
def test_a_wrong_keyword_is_a_bug(name, library, function, monkeypatch):
    SAVES[name](name)
    monkeypatch.setattr(library, function, partial(getattr(library, function), removed=True))
    with pytest.raises(TypeError, match="removed"):
        read(name)


@pytest.mark.parametrize("kind", [AttributeError, TypeError, KeyError, IndexError, ValueError, ZeroDivisionError])
@pytest.mark.parametrize(
    ("name", "module", "function"),
    [
        ("a.tif", tiff, "_letters"),
        ("a.png", pictures, "_reader"),
        ("a.h5", hdf5, "_open"),
        ("a.avi", video, "pixels_of"),
        ("a.npz", storage, "_problem"),
    ],
)
def test_an_error_in_our_code_is_a_bug(kind, name, module, function, monkeypatch):
    def slip(*_):
        raise kind("ours")

    SAVES[name](name)
    monkeypatch.setattr(module, function, slip)
    with pytest.raises(kind, match="ours") as caught:
        read(name)
    assert caught.type is kind


def test_an_attribute_that_a_decoder_lacks_is_a_bug(monkeypatch):
    SAVES["a.tif"]("a.tif")
    monkeypatch.setattr(tiff, "_letters", lambda file, *_: file.removed)
    with pytest.raises(AttributeError, match="removed"):
        read("a.tif")


@pytest.mark.parametrize("kind", [DeprecationWarning, FutureWarning, AstropyDeprecationWarning])
def test_a_deprecation_within_a_decoder_is_a_bug(kind, monkeypatch):
    SAVES["a.tif"]("a.tif")
    monkeypatch.setattr(tifffile.FileHandle, "open", lambda _: warnings.warn("old", kind, stacklevel=1))
    with pytest.raises(kind):
        read("a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy", "a.h5", "a.avi"])
def test_a_file_that_has_gone_is_not_damaged(name):
    SAVES[name](name)
    frames = io.read(name, lazy=True, cache_bytes=0).frames
    Path(name).unlink()
    with pytest.raises(FileNotFoundError):
        pickle.loads(pickle.dumps(frames))[0]


def test_pillow_runs_no_outside_program():
    PICTURE.save("script.png", "EPS")
    with pytest.raises(io.FileError, match="holds EPS"):
        io.read("script.png")
    PICTURE.save("misnamed.jpg", "PNG")
    np.testing.assert_array_equal(io.read("misnamed.jpg").frames, COLOUR[:1])
