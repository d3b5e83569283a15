from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile

from fastsr import io


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"ome": True},
        {"metadata": None},
        {"byteorder": ">"},
        {"truncate": True},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"compression": "zlib", "tile": (16, 32), "bigtiff": True},
    ],
    ids=str,
)
def test_stacks(options, grey, colour, assert_reads):
    for frames in (grey.astype(np.uint16) * 9, grey.astype(np.float32) / 7, colour):
        tifffile.imwrite("stack.tif", frames, **options)
        assert_reads("stack.tif", frames)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"compression": "lzw", "rowsperstrip": 9}], ids=str)
def test_planar(options, colour, assert_reads):
    tifffile.imwrite("stack.tif", colour.transpose(0, 3, 1, 2), photometric="rgb", planarconfig="separate", **options)
    assert_reads("stack.tif", colour)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    "options",
    [{"photometric": "minisblack"}, {"imagej": True}, {"imagej": True, "metadata": {"mode": "composite"}}],
    ids=str,
)
def test_a_few_grey_frames_are_not_colour(options, count, grey, assert_reads):
    tifffile.imwrite("stack.tif", grey[:count], **options)
    assert_reads("stack.tif", grey[:count])


@pytest.mark.parametrize(
    "chosen", [{"mode": "color"}, {"ImageJ": "1.54f"}, {"LUTs": [np.zeros((3, 256), np.uint8)] * 3}]
)
def test_channels_that_were_given_colours_are_one_frame(chosen, colour, assert_reads):
    tifffile.imwrite("cell.tif", colour[0].transpose(2, 0, 1), imagej=True, metadata={"mode": "composite"} | chosen)
    assert_reads("cell.tif", colour[:1])


def test_compressed_pages_take_any_axes(grey, assert_reads):
    tifffile.imwrite("stack.tif", grey.transpose(1, 2, 0), compression="zlib", metadata={"axes": "ABT"})
    assert_reads("stack.tif", grey, axes="YXT")


def test_appended_pages(grey, assert_reads):
    for frame in grey:
        tifffile.imwrite("stack.tif", frame, append=True)
    assert_reads("stack.tif", grey)
    tifffile.imwrite("stack.tif", grey[0, :20], append=True)
    with pytest.raises(io.FileError, match="several images"):
        io.read("stack.tif")
    assert_reads("stack.tif", grey[:1, :20], dataset=11)


def test_hyperstacks(colour, assert_reads):
    planes = colour.transpose(0, 3, 1, 2)
    tifffile.imwrite("stack.tif", planes, imagej=True, resolution=(4, 2), metadata={"axes": "TCYX", "unit": "um"})
    assert assert_reads("stack.tif", colour).metadata.pixel_size == (0.5, 0.25)
    described = {"axes": "TZYX", "PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.3}
    tifffile.imwrite("stack.ome.tif", planes, photometric="minisblack", metadata=described)
    with pytest.raises(io.FileError, match=r"stack.ome.tif: holds volumes of 3 planes"):
        io.read("stack.ome.tif")
    assert assert_reads("stack.ome.tif", colour[..., 2], axes="T2YX").metadata.pixel_size == (0.3, 0.2)


def test_ome_set_is_read_once(grey, assert_reads):
    planes = "".join(
        f'<TiffData FirstT="{k}" IFD="0" PlaneCount="1"><UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(3)
    )
    for k in range(3):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{k}"><Image><Pixels DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="52" SizeY="40" SizeC="1" SizeZ="1" SizeT="3">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{k}.ome.tif", grey[k], description=description, metadata=None, ome=False)
    assert_reads(".", grey[:3])
    assert_reads("1.ome.tif", grey[:3])


def test_photometric_kinds(grey, assert_reads):
    tifffile.imwrite("image.tif", grey[0], photometric="miniswhite")
    assert_reads("image.tif", 255 - grey[:1])
    tifffile.imwrite("image.tif", grey[0] > 99, photometric="minisblack")
    assert_reads("image.tif", (grey[:1] > 99) * np.uint8(255))
    tifffile.imwrite("image.tif", np.dstack(grey[:4]), photometric="separated")
    with pytest.raises(io.FileError, match="SEPARATED"):
        io.read("image.tif")


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None, "compression": "zlib"}], ids=str)
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.97])
def test_truncated_stacks_never_lose_frames_silently(options, fraction, grey):
    tifffile.imwrite("cut.tif", grey, **options)
    assert io.read("cut.tif").frames.shape == grey.shape
    whole = Path("cut.tif").read_bytes()
    Path("cut.tif").write_bytes(whole[: int(len(whole) * fraction)])
    with pytest.raises(io.FileError, match=r"cut.tif: .*truncated"):
        io.read("cut.tif")


def test_a_window_decodes_only_its_tiles(grey):
    tifffile.imwrite("tiled.tif", grey, tile=(16, 16), compression="zlib")
    with tifffile.TiffFile("tiled.tif") as file:
        first_tile = file.pages[2].dataoffsets[0]
    with Path("tiled.tif").open("r+b") as file:
        file.seek(first_tile)
        file.write(bytes(20))
    lazy = io.read("tiled.tif", lazy=True).frames
    with pytest.raises(io.FileError, match=r"tiled\.tif"):
        lazy[2]
    np.testing.assert_array_equal(lazy[2, 16:40, 0:52], grey[2, 16:])
    with pytest.raises(RuntimeError, match=r"(?i)deflate"):  # the least that imageio decodes is a page
        iio.imread("tiled.tif", plugin="tifffile", index=0, page=2)


def test_a_lone_volume_is_read_in_any_order(grey, assert_reads):
    tifffile.imwrite("z.ome.tif", grey, metadata={"axes": "ZYX"}, compression="zlib")
    assert assert_reads("z.ome.tif", grey[8:2:-2], select=slice(8, 2, -2)).names[0] == "z.ome.tif[8]"
