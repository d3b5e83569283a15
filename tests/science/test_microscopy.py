import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import fastsr
from fastsr import io

CORNERS = [(20, 20), (21.5, 19), (19, 21.5), (20.5, 22.5), (22, 20.5)]
NAMES = ["DAPI", "GFP <488> & más", "RFP"]
OME = {"PhysicalSizeX": 0.4, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0, "Channel": {"Name": NAMES}}


@pytest.fixture
def volumes(expose):
    """TZCYX. The first plane shows nothing, and the others show different things."""
    planes = np.array([[expose(np.add(corner, 40 * plane), (32, 40)) for plane in range(3)] for corner in CORNERS])
    planes[:, 0] = np.random.default_rng(1).normal(20, 1, planes[:, 0].shape)
    return np.uint16(100 + planes[:, :, None] * np.reshape([8, 4, 2], (3, 1, 1)))


def assert_restored(volume, scene):
    assert volume.shape == (3, 3, 64, 80) and np.abs(volume[0, 0].mean() - 260) < 2
    for plane in (1, 2):
        true = scene[40 + 80 * plane :, 40 + 80 * plane :][:64, :80]
        restored = (volume[plane] - 100.0) / np.reshape([8, 4, 2], (3, 1, 1))
        assert np.sqrt(np.square(restored - true).mean(axis=(1, 2))).max() < true.std() / 3


def test_ome_volumes(run, volumes, scene):
    described = OME | {"axes": "TZCYX", "Channel": {"Name": NAMES, "Color": [65535, 16711935, -16776961]}}
    tifffile.imwrite("in.ome.tif", volumes, photometric="minisblack", metadata=described)
    assert "3 planes were restored" in run("in.ome.tif -o out.ome.tif --save-motion motion.npz")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert file.series[0].axes == "ZCYX" and file.series[0].dtype == np.uint16
        assert_restored(file.asarray(), scene)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [2, 0.25, 0.2]
    assert [(each["Name"], each["Color"]) for each in pixels["Channel"]] == list(
        zip(*described["Channel"].values(), strict=True)
    )
    shifts = fastsr.Motion.load("motion.npz").matrices[:, 1::-1, 2]
    np.testing.assert_allclose(shifts, np.subtract(CORNERS, 20), atol=0.06)
    assert "cannot hold a volume" in run("in.ome.tif -o out.png", 3)
    assert "--std is for one image" in run("in.ome.tif -o out.tif --std std.tif", 2)


def test_imagej_volumes_in_a_file_for_each_moment(run, volumes, scene):
    described = {"axes": "ZCYX", "unit": "um", "yunit": "nm", "spacing": 2, "Labels": NAMES * 3, "xorigin": 10}
    for moment, volume in enumerate(volumes):
        tifffile.imwrite(f"in/t{moment}.tif", volume, imagej=True, resolution=(2.5, 0.002), metadata=described)
    run("in -o in/out.tif")
    with tifffile.TiffFile("in/out.tif") as file:
        found = file.imagej_metadata
        assert_restored(file.asarray(), scene)
        assert file.series[0].axes == "ZCYX" and file.pages[0].resolution == (5, 4)
    assert (found["unit"], found["spacing"], found["xorigin"], found["Labels"]) == ("micron", 2, 20, NAMES * 3)
    assert io.read("in", volumes=True).skipped == (Path("in/out.tif"),)


def test_the_function_takes_an_array(volumes):
    results = list(fastsr.super_resolve_volume(volumes[:, :, 0].swapaxes(0, 1), 2, extent="union", sharpest=4))
    assert len({result.grid for result in results}) == 1 and [len(result.used) for result in results] == [4] * 3
    io.write_volume("out.npy", [result.image for result in results])
    assert np.load("out.npy").shape == (3, *results[0].image.shape)
    with pytest.raises(io.FileError, match="planes must be 2"):
        io.write_volume("two.tif", iter([result.image for result in results]), depth=2)
    assert not Path("two.tif").exists()


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {}])
def test_depth_is_not_time(options, run, volumes):
    tifffile.imwrite("z.tif", volumes[:, 1, 0], metadata={"axes": "ZYX"}, **options)
    assert "5 planes in depth" in run("z.tif -o out.tif", 3)
    for lazy in (False, True):
        planes = io.read("z.tif", lazy=lazy).frames
        np.testing.assert_array_equal(planes, volumes[:, 1, 0])
        for restore in (fastsr.super_resolve, lambda *given: list(fastsr.super_resolve_video(*given))):
            with pytest.raises(ValueError, match="5 planes in depth"):
                restore(planes if lazy else planes / 2, 2)
    assert len(io.read("z.tif", volumes=True).planes) == 5
    assert io.read("z.tif", axes="TYX").frames.shape == (5, 32, 40)


def test_an_imagej_stack_that_says_nothing_of_depth_is_frames(volumes):
    tifffile.imwrite(
        "t.tif", volumes[:, 1, 0], description="ImageJ=1.54f\nimages=5\nslices=5\nloop=false\n", metadata=None
    )
    assert io.read("t.tif").frames.shape == (5, 32, 40)


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {}])
def test_three_channels_are_not_rgb(options, volumes):
    tifffile.imwrite("in.tif", volumes[:, 1], photometric="minisblack", metadata={"axes": "TCYX"}, **options)
    footage = io.read("in.tif")
    io.write("out.tif", footage.frames[0], metadata=footage.metadata)
    with io.create("large.tif", footage.frames.shape[1:], metadata=footage.metadata) as store:
        store[:, :] = footage.frames[0]
    for name in ("out.tif", "large.tif"):
        with tifffile.TiffFile(name) as file:
            assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISBLACK
            assert (file.is_ome, file.is_imagej) == ("ome" in options, "imagej" in options)
        np.testing.assert_array_equal(io.read(name).frames, footage.frames[:1])


def test_each_series_and_channel_has_its_own_calibration(volumes):
    with tifffile.TiffWriter("in.ome.tif") as file:
        file.write(volumes[:, 0, 0], metadata={"axes": "TYX", "PhysicalSizeX": 9, "PhysicalSizeY": 9})
        file.write(volumes[:, 1], photometric="minisblack", metadata=OME | {"axes": "TCYX"})
    assert io.read("in.ome.tif", dataset=0).metadata.pixel_size == (9, 9)
    metadata = io.read("in.ome.tif", dataset=1, axes="T2YX").metadata
    assert (metadata.pixel_size, metadata.channel_names) == ((0.5, 0.4), ("RFP",))


@pytest.mark.parametrize(("offset", "slope", "dtype"), [(-32768, 1, np.int16), (-10, 0.5, np.float32)])
def test_imagej_calibration(offset, slope, dtype, volumes):
    stored = volumes[:, 1, 0] + np.uint16(32000)
    tifffile.imwrite("in.tif", stored, imagej=True, metadata={"axes": "TYX", "cf": 0, "c0": offset, "c1": slope})
    footage = io.read("in.tif")
    np.testing.assert_array_equal(footage.frames, dtype(stored * float(slope) + offset), strict=True)
    io.write("out.tif", footage.frames[0], metadata=footage.metadata)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), footage.frames[0], strict=True)


@pytest.mark.parametrize("count", [2, 4])
def test_calibrated_channels_that_are_equal_stay_channels(count):
    stored = np.zeros((5, count, 8, 8), np.uint16)
    stored[:, 3:] = 7
    tifffile.imwrite("in.tif", stored, imagej=True, metadata={"axes": "TCYX", "cf": 0, "c0": -32768, "c1": 1})
    np.testing.assert_array_equal(io.read("in.tif").frames, np.moveaxis(stored, 1, 3) - 32768.0)


def test_a_large_imagej_file_is_written_in_bands(monkeypatch):
    monkeypatch.setattr("fastsr.io.output._BAND_SAMPLES", 2**14)
    image = np.random.default_rng(0).random((1024, 512, 2), np.float32)
    with io.create("out.tif", image.shape, metadata=io.Metadata(image.dtype, convention="ImageJ")) as store:
        store[:, :] = image
        tracemalloc.start()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image[..., 0].nbytes
    np.testing.assert_array_equal(tifffile.imread("out.tif"), np.moveaxis(image, 2, 0))


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(version, run, volumes, scene):
    group, stored = zarr.create_group("in.zarr", zarr_format=version), volumes.swapaxes(1, 2)
    group["0"], group["1"], group["labels/cells/0"] = stored, stored[..., ::2, ::2], stored[:, :1]
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    datasets = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2000, size, size]}]}
        for level, size in enumerate((400, 800))
    ]
    image = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": name} for name in NAMES]},
    }
    group.attrs.update(image if version == 2 else {"ome": image})
    assert io.read("in.zarr", dataset=1, axes="TC0YX").metadata.pixel_size == (0.8, 0.8)
    run("in.zarr -o out.zarr")
    written = zarr.open_group("out.zarr")
    assert_restored(written["0"][:].swapaxes(0, 1), scene)
    (pyramid,), channels = written.attrs["ome"]["multiscales"], written.attrs["ome"]["omero"]["channels"]
    assert [axis["name"] for axis in pyramid["axes"]] == list("czyx") and [each["label"] for each in channels] == NAMES
    scale, shift = pyramid["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == [1, 2, 0.2, 0.2] and shift["translation"] == pytest.approx([0, 0, -0.1, -0.1])


def test_hdf5_external_links(run, volumes):
    with h5py.File("in/data.h5", "w") as file:
        file["raw/frames"] = volumes[:, 1, 0]
        file["raw/frames"].attrs["element_size_um"] = (1, 0.5, 0.4)
    with h5py.File("in/master.h5", "w") as file:
        file["entry/data"], file["entry/loop"] = h5py.ExternalLink("data.h5", "/raw"), h5py.SoftLink("/entry")
    for footage in (io.read("in/master.h5"), io.read("in/master.h5", dataset="/entry/data/frames")):
        np.testing.assert_array_equal(footage.frames, volumes[:, 1, 0])
        assert footage.metadata.pixel_size == (0.5, 0.4)
    Path("in/data.h5").unlink()
    assert "link to /raw in data.h5, which cannot be opened" in run("in/master.h5 -o out.tif", 3)
