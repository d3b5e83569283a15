import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

import fastsr
from fastsr import io

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rasterio")

# The corner of each date on the scene, in frame pixels. Its transform is only good to a pixel.
CORNERS = [(20, 20), (23.5, 16), (17, 24.5), (21.5, 22.5), (14.5, 19), (24, 25.5)]


def where(corner, size=10):
    return rasterio.Affine(size, 0, 5e5 + 10 * int(corner[1]), 0, -size, 5e6 - 10 * int(corner[0]))


def save(path, bands, corner=(0, 0), crs="EPSG:32633", mask=None, **options):
    bands = np.reshape(bands, (-1, *np.shape(bands)[-2:]))
    options = {"transform": where(corner)} | options
    with rasterio.open(path, "w", "GTiff", *bands.shape[:0:-1], len(bands), crs, dtype=bands.dtype, **options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)


def error(file, scene, gain=1):
    """Return the RMS difference of a file's first band from the scene, at the place that its transform gives."""
    left, top = np.rint(np.subtract((file.transform.c, -file.transform.f), (5e5, -5e6)) / 5).astype(int)
    true = scene[top : top + file.height, left : left + file.width]
    return np.sqrt(np.square(file.read(1, masked=True) / gain - true).mean())


@pytest.mark.parametrize("options", ["", "--extent union --tile 96"])
def test_dates_of_any_corner_and_size(options, run, expose, scene):
    for number, corner in enumerate(CORNERS):
        frame = np.int16(10 * expose(corner, (48 + 5 * number, 56 - 3 * number)))
        frame[number * 5 : number * 5 + 4] = -9999
        frame[30 - int(corner[0]) + 20, 40 - int(corner[1]) - 4 : 40 - int(corner[1]) + 4] = -9999
        frame[50 - int(corner[0]) : 56 - int(corner[0]), 36 - int(corner[1]) : 44 - int(corner[1])] = -9999
        save(f"in/{number}.tif", [frame] * 3, corner, nodata=-9999, compress="lzw")
        with rasterio.open(f"in/{number}.tif", "r+") as file:
            file.descriptions, file.scales, file.units = ("B8", "B11", "B12"), (1e-4,) * 3, ("1",) * 3
            file.update_tags(SENSOR="MSI")
            file.update_tags(1, STATISTICS_MEAN="5", WAVELENGTH="842")
    assert "stored as nodata" in run(f"in -o out.tif {options}")
    with rasterio.open("out.tif") as file:
        assert (file.crs, file.nodata, file.dtypes[0]) == ("EPSG:32633", -9999, "int16")
        assert (file.descriptions, file.scales, file.units[0]) == (("B8", "B11", "B12"), (1e-4,) * 3, "1")
        assert file.tags()["SENSOR"] == "MSI" and file.tags(1) == {"WAVELENGTH": "842"}
        assert file.colorinterp[0] != ColorInterp.red
        assert (file.transform, file.shape) == (
            (where((14, 16), 5), (166, 120)) if options else (where(CORNERS[0], 5), (96, 112))
        )
        assert error(file, scene, 10) < 9
        assert not file.read_masks(1)[file.index(5e5 + 400, 5e6 - 530)]  # no date shows it
        assert file.read_masks(1)[file.index(5e5 + 400, 5e6 - 220)]  # only the first lacks it


def test_the_mean_lies_where_its_transform_says(run, expose, scene):
    for number, corner in enumerate(CORNERS):
        save(f"in/{number}.tif", expose(corner), corner)
    run("in -o out.tif --reference mean --motion translation")
    top, left = np.mean(CORNERS, axis=0)
    with rasterio.open("out.tif") as file:
        assert file.transform.almost_equals(rasterio.Affine(5, 0, 5e5 + 10 * left, 0, -5, 5e6 - 10 * top), 0.3)


def test_a_date_that_is_stored_south_up(expose):
    for number, corner in enumerate(CORNERS[:3]):
        save(f"in/{number}.tif", expose(corner), corner)
    save("in/3.tif", expose((21.5, 22))[::-1], transform=rasterio.Affine(10, 0, 5e5 + 220, 0, 10, 5e6 - 690))
    footage = io.read("in")
    motion = fastsr.register(footage.frames, pointing=io.keywords_for(footage)["pointing"])
    np.testing.assert_allclose(motion.apply(np.array([[20.0, 20]]))[3], [(28.5, 22)], atol=0.1)


def test_a_strip_of_scenes_that_do_not_all_touch(expose, scene):
    corners = [
        (10 + down, left + right) for left in (0, 45, 90) for down, right in ((0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5))
    ]
    for number, corner in enumerate(corners):
        save(f"in/{number}.tif", expose(corner), corner)
    footage = io.read("in")
    result = fastsr.super_resolve(footage.frames, 2, extent="union", tile=96, **io.keywords_for(footage))
    io.write("out.tif", result.image, **io.placement_for(result, footage))
    np.testing.assert_allclose(result.motion.matrices[:, 1::-1, 2], np.subtract(corners, corners[0]), atol=0.2)
    with rasterio.open("out.tif") as file:
        assert file.shape == (98, 294) and np.isnan(file.nodata) and error(file, scene) < 7.5
    assert list(fastsr.super_resolve(footage.frames, 2, **io.keywords_for(footage)).rejected) == [8, 9, 10, 11]


@pytest.mark.parametrize("kind", ["nodata", "NaN", "mask", "sidecar", "alpha", "both"])
def test_every_way_to_say_no_data(kind):
    usable, values = np.tri(20, 24, dtype=bool), np.full((3, 20, 24), 9, np.uint8)
    if kind in ("nodata", "NaN"):
        fill = np.uint8(0) if kind == "nodata" else np.float32("nan")
        save("in.tif", np.where(usable | (np.arange(3) != 1)[:, None, None], values, fill), nodata=fill)
    elif kind == "alpha":
        save("in.tif", np.uint8([*values, 255 * usable]), photometric="rgb", alpha="yes")
    else:
        values[:, -1, 0], usable[-1, 0] = 0, True
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind != "sidecar"):
            save("in.tif", values, mask=usable, nodata=0 if kind == "both" else None)
        usable[-1, 0] = kind != "both"
    footage = io.read("in.tif", lazy=True)
    assert footage.frames.shape == (1, 20, 24, 3)
    np.testing.assert_array_equal(footage.masks[0, 3:, :17], usable[3:, :17])


@pytest.mark.parametrize("nodata", [0, None])
def test_only_what_is_missing_is_written_as_missing(nodata):
    save("in.tif", np.ones((8, 8), np.uint8), nodata=nodata)
    image = np.full((16, 16), -0.3)
    image[0] = np.nan
    written = io.write("out.tif", image, metadata=io.read("in.tif").metadata, scale=2)
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.read_masks(1) == 0, np.isnan(image))
    assert written.missing == 16 and sorted(map(str, Path().glob("out*"))) == ["out.tif"]


def test_a_cog_gives_a_cog_also_from_disk():
    values = np.random.default_rng(0).integers(1, 4000, (600, 520), np.uint16)
    save("plain.tif", values, nodata=0)
    rasterio.shutil.copy("plain.tif", "in.tif", driver="COG")
    footage = io.read("in.tif")
    np.testing.assert_array_equal(footage.frames[0], values)
    with io.create("out.tif", values.shape, metadata=footage.metadata, scale=2, origin=(3, 5)) as store:
        store[:, :] = values
    with rasterio.open("out.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1) == [2]
        assert file.transform == where((3, 5), 5)
        np.testing.assert_array_equal(file.read(1), values)


def test_bands_may_be_dates():
    save("in.tif", np.arange(5 * 64, dtype=np.int16).reshape(5, 8, 8), nodata=70)
    for axes in ("TYX", "YXT"):
        footage = io.read("in.tif", axes=axes)
        assert footage.frames.shape == (5, 8, 8) and np.argwhere(~footage.masks).tolist() == [[1, 0, 6]]


def test_pixels_that_are_points_and_control_points():
    save("point.tif", np.ones((8, 8), np.uint8))
    with rasterio.open("point.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    points = [GroundControlPoint(row, col, 5e5 + col, 5e6 - row) for row, col in ((0, 0), (8, 0), (2, 6))]
    save("control.tif", np.ones((8, 8), np.uint8), transform=None, gcps=points)
    for name in ("point", "control"):
        io.write(f"{name}2.tif", np.ones((16, 16)), metadata=io.read(f"{name}.tif").metadata, scale=2, origin=(1, 0))
    with rasterio.open("point.tif") as before, rasterio.open("point2.tif") as after:
        assert after.transform.almost_equals(rasterio.Affine(5, 0, before.transform.c, 0, -5, before.transform.f - 10))
    with rasterio.open("control2.tif") as file:
        assert [(point.row, point.col) for point in file.gcps[0]] == [(-2, 0), (14, 0), (2, 12)]


def test_what_cannot_be_done_is_said(run, expose, monkeypatch):
    for number, crs in enumerate(("EPSG:32633", "EPSG:32633", "EPSG:32634")):
        save(f"in/{number}.tif", expose(CORNERS[number]), CORNERS[number], crs)
    assert "2.tif: its CRS is EPSG:32634, but that of 0.tif is EPSG:32633" in run("in -o out.tif", 3)
    assert "Not kept in out.npy: georeferencing" in run("in -o out.npy --frames :2")
    Path("in/0.tif.msk").write_text("<VRTDataset/>")
    assert "0.tif.msk: GDAL would open it" in run("in/0.tif -o out.tif", 3)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    monkeypatch.delitem(sys.modules, "fastsr.io.formats.geotiff")
    assert "pip install rasterio" in run("in/1.tif -o out.tif", 4)
