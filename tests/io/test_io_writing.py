import multiprocessing
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageCms

from fastsr import io

EIGHT, SIXTEEN = io.Metadata(np.dtype(np.uint8)), io.Metadata(np.dtype(np.uint16))


def names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("suffix", ["png", "tif", "npy", "zarr", "fits"])
@pytest.mark.parametrize("unit", [np.uint8(1), np.uint16(251)])
def test_the_input_depth_is_kept(suffix, unit, grey, colour, assert_reads):
    for frames in (grey[:1] * unit, colour[:1] * unit):
        written = io.write(f"out.{suffix}", frames[0] + 0.3, metadata=io.Metadata(frames.dtype), overwrite=True)
        assert (written.dtype, written.clipped, written.gain) == (frames.dtype, 0, 1)
        assert_reads(f"out.{suffix}", frames)
    assert names() == [f"out.{suffix}"]


@pytest.mark.parametrize("suffix", ["tif", "npy", "zarr"])
def test_float_keeps_everything(suffix, grey, assert_reads):
    image = np.dstack(grey[:7]).astype(np.float32) * 3 - 99.5
    image[3, 4] = np.nan
    io.write(f"out.{suffix}", image, metadata=EIGHT, dtype="float32")
    assert_reads(f"out.{suffix}", image[None])


def test_losses_are_counted():
    image = np.array([[[-9, 300, 5], [255.4, -0.4, 7], [np.nan, 1, 2], [3, np.inf, 4]]])
    written = io.write("out.npy", image, metadata=EIGHT)
    assert (written.clipped, written.missing) == (2, 1)
    assert np.load("out.npy").tolist() == [[[0, 255, 5], [255, 0, 7], [0, 1, 2], [3, 255, 4]]]


def test_depth_changes_only_on_request():
    image = np.array([[0, 25700, 65535.0]])
    with pytest.raises(io.FileError, match=r"out.jpg: JPEG cannot hold uint16"):
        io.check_output("out.jpg", metadata=SIXTEEN)
    assert io.write("out.png", image, metadata=SIXTEEN, dtype="uint8").gain == pytest.approx(1 / 257)
    assert io.read("out.png").frames.tolist() == [[[0, 100, 255]]]


@pytest.mark.parametrize("peak", [0.9, 4000])
def test_values_in_other_units_are_refused(peak):
    with pytest.raises(io.FileError, match="would not survive as uint8"):
        io.write("out.png", np.linspace(0, peak, 12).reshape(3, 4))
    assert names() == []


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "zarr", "fits"])
def test_pixel_size_follows_the_scale(suffix, colour):
    io.write(f"out.{suffix}", colour[0], metadata=io.Metadata(pixel_size=(100, 75)), scale=(2, 3))
    assert io.read(f"out.{suffix}").metadata.pixel_size == pytest.approx((50, 25))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
def test_the_profile_is_carried_over(suffix, colour):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(colour[0]).save("in.jpg", icc_profile=profile)
    io.write(f"out.{suffix}", colour[0], metadata=io.read("in.jpg").metadata)
    with Image.open(f"out.{suffix}") as image:
        assert image.info["icc_profile"] == profile


def test_inputs_are_never_overwritten(grey):
    Path("burst").mkdir()
    for k in range(2):
        Image.fromarray(grey[k]).save(f"burst/{k}.png")
    Path("link.png").hardlink_to("burst/1.png")
    for path, inputs in [("burst/0.png", "burst"), ("burst/../burst/1.png", ["burst/*.png"]), ("link.png", "burst")]:
        with pytest.raises(io.FileError, match="is an input"):
            io.check_output(path, inputs=inputs, overwrite=True)
    metadata = io.read("burst", select=slice(1)).metadata
    with pytest.raises(io.FileError, match="is an input"):
        io.write("burst/1.png", grey[0], metadata=metadata, overwrite=True)
    io.write("burst/out.png", grey[0], metadata=metadata)
    with pytest.raises(FileExistsError):
        io.check_output("burst/out.png", inputs="burst")
    io.check_output("burst/out.png", inputs="burst", overwrite=True)
    with pytest.raises(io.FileError, match="is an input"):
        io.check_output("burst/out.png", inputs="burst/out.png", overwrite=True)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_earlier_output_is_safe_under_any_name_once_it_is_named(link, grey):
    Image.fromarray(grey[0]).save("0.png")
    io.write("1.png", grey[1])
    link(Path("link.png"), "1.png")
    for named, output in [("1.png", "1.png"), ("1.png", "link.png"), ("link.png", "1.png")]:
        with pytest.raises(io.FileError, match="is an input"):
            io.check_output(output, inputs=["0.png", named], overwrite=True)
        with pytest.raises(io.FileError, match="is an input"):
            io.write(output, grey[2], metadata=io.read(["0.png", named]).metadata, overwrite=True)


def test_no_part_of_an_input_store_is_replaced(grey):
    zarr.open_group("in.zarr", mode="w").create_array("frames.zarr", data=grey)
    for named, output in [("in.zarr", "in.zarr/frames.zarr"), ("in.zarr/frames.zarr", "in.zarr")]:
        with pytest.raises(io.FileError, match="is an input"):
            io.check_output(output, inputs=named, overwrite=True)


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("out.xyz", {}, io.FileError, "cannot write the extension"),
        ("out", {}, io.FileError, "cannot write the extension"),
        ("nowhere/out.tif", {}, FileNotFoundError, "does not exist"),
        ("photos.zarr", {"overwrite": True}, IsADirectoryError, "is a folder"),
        ("out.png", {"shape": (9, 9, 5)}, io.FileError, "not 5 channels"),
        ("out.webp", {"shape": (20000, 9)}, io.FileError, "at most 16383"),
        ("out.png", {"dtype": "float32"}, io.FileError, "cannot hold float32"),
        ("out.tif", {"dtype": "deep"}, io.FileError, "not a dtype"),
    ],
)
def test_bad_outputs_fail_early(path, options, error, message):
    Path("photos.zarr").mkdir()
    with pytest.raises(error, match=message):
        io.check_output(path, **options)


def test_a_failed_write_keeps_the_old_file(grey, monkeypatch):
    def interrupted(file, *arguments, **options):
        file.write(b"half")
        raise KeyboardInterrupt

    io.write("out.tif", grey[0])
    monkeypatch.setattr(tifffile, "imwrite", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.write("out.tif", grey[1], overwrite=True)
    assert names() == ["out.tif"]
    np.testing.assert_array_equal(tifffile.imread("out.tif"), grey[0])


@pytest.mark.parametrize("suffix", ["tif", "npy", "zarr", "png"])
@pytest.mark.parametrize("shape", [(300, 1100), (270, 300, 3)])
def test_a_store_becomes_the_output(suffix, shape, assert_reads):
    image = np.random.default_rng(0).uniform(0, 66000, shape).astype(np.float32)
    with io.create(f"out.{suffix}", shape, metadata=SIXTEEN) as out:
        for window in (np.s_[:100, :], np.s_[100:, 270:], np.s_[100:, :270]):
            out[window] = image[window]
        np.testing.assert_array_equal(out[90:280, 250:290], image[90:280, 250:290], strict=True)
        out.journal.write_text("all")
        assert names() == [f"out.{suffix}.partial", f"out.{suffix}.partial.journal"]
    assert names() == [f"out.{suffix}"]
    assert out.written.clipped == (np.atleast_3d(np.rint(image)) > 65535).any(axis=2).sum()
    assert_reads(f"out.{suffix}", np.rint(image).clip(0, 65535).astype(np.uint16)[None])


def test_a_store_resumes_only_with_its_shape():
    def interrupt(shape):
        with pytest.raises(KeyboardInterrupt), io.create("out.tif", shape) as out:
            found = out.resumed, out.journal.exists(), out[0:1, 0:1].item()
            out[0:256, 0:256] = 7
            out.journal.write_text("one tile")
            raise KeyboardInterrupt
        assert not Path("out.tif").exists()
        return found

    assert interrupt((300, 300)) == (False, False, 0)
    assert interrupt((300, 300)) == (True, True, 7)
    assert interrupt((300, 301)) == (False, False, 0)
    Path("out.tif.partial").write_text("someone's download")
    with pytest.raises(io.FileError, match="in the way"), io.create("out.tif", (9, 9)):
        pass


def test_processes_fill_a_store():
    corners = [(row, col) for row in (0, 256) for col in (0, 256)]
    with io.create("out.tif", (512, 400)) as out, multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(out.__setitem__, [(np.s_[r : r + 256, c : c + 256], r + 2 * c) for r, c in corners], 1)
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_bigtiff
        assert file.pages[0].is_tiled
        np.testing.assert_array_equal(file.asarray(), np.kron([[0, 512], [256, 768]], np.ones((256, 256)))[:, :400])


def test_a_store_is_finished_in_bounded_memory():
    io.check_output("out.tif")
    with io.create("out.tif", (3000, 3000), metadata=EIGHT) as out:
        out[-1:, -1:] = 7
        tracemalloc.start()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert tifffile.imread("out.tif")[-1, -2:].tolist() == [0, 7]
