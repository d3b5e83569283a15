import struct
from dataclasses import replace
from io import BytesIO

import imageio.v3 as iio
import numpy as np
import pytest
import rawpy
import tifffile
from PIL import Image, ImageCms

import fastsr
from fastsr import io
from fastsr.cli import calibration, inputs, main, restore

BLACK, WHITE = 512, 16383
XYZ_FROM_SRGB = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
CAMERA_FROM_SRGB = np.diag([0.5, 1, 0.625]) @ np.array([[0.7, 0.25, 0.05], [0.1, 0.8, 0.1], [0.05, 0.25, 0.7]])
PATCHES = np.array([[0.6, 0.1, 0.1], [0.1, 0.5, 0.2], [0.18, 0.18, 0.18], [0.9, 0.9, 0.9]])
SCENE = np.broadcast_to(PATCHES.repeat(16, axis=0), (48, 64, 3))
COUNTS = BLACK + (WHITE - BLACK) * SCENE @ CAMERA_FROM_SRGB.T


def rationals(values):
    return [number for value in np.ravel(values) for number in (round(value * 10000), 10000)]


def save_dng(path, pattern=((0, 1), (1, 2)), orientation=1, counts=COUNTS, more=()):
    """Write a DNG whose tags `more` adds to or replaces. `counts` are RGB, or the mosaic itself."""
    tags = [
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Drawn camera"),
        (50714, "H", 1, BLACK),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, rationals(CAMERA_FROM_SRGB @ np.linalg.inv(XYZ_FROM_SRGB))),
        (50728, "2I", 3, rationals(CAMERA_FROM_SRGB.sum(axis=1))),
        (50778, "H", 1, 21),
    ]
    tags = list({tag[0]: tag for tag in [*tags, *more]}.values())
    stored = np.rint(counts).astype(np.uint16)
    if pattern is None:
        layout = {"photometric": "linear_raw", "planarconfig": "contig"} if stored.ndim == 3 else {}
        tifffile.imwrite(path, stored, **layout, extratags=tags, metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:  # tifffile writes no monochrome linear raw
            file.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
        return stored
    tags += [(33421, "H", 2, np.shape(pattern)), (33422, "B", np.size(pattern), np.ravel(pattern).tolist())]
    sites = np.tile(pattern, stored.shape[:2])[: len(stored), : stored.shape[1], None]
    mosaic = stored if stored.ndim == 2 else np.take_along_axis(stored, sites, axis=2)[..., 0]
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)
    return mosaic


@pytest.mark.parametrize(
    ("orientation", "turns", "bayer"), [(1, 0, "RGGB"), (3, 2, "BGGR"), (6, -1, "GRBG"), (8, 1, "GBRG")]
)
def test_the_pattern_turns_with_the_mosaic(orientation, turns, bayer, assert_reads):
    mosaic = save_dng("shot.DNG", orientation=orientation)
    assert assert_reads("shot.DNG", np.rot90(mosaic, turns)[None]).bayer == bayer


@pytest.mark.parametrize("pattern", [((1, 2), (0, 1)), None])
def test_results_are_developed(pattern, assert_reads):
    stored = save_dng("shot.dng", pattern)
    metadata = assert_reads("shot.dng", stored[None]).metadata
    assert metadata.raw.exposure == pytest.approx(1 / 0.9, abs=0.01)
    srgb = 1.055 * (SCENE / 0.9) ** (1 / 2.4) - 0.055
    for name, white in [("out.png", 65535), ("out.webp", 255)]:
        assert io.write(name, COUNTS, metadata=metadata).developed
        np.testing.assert_allclose(io.read(name).frames[0] / white, srgb, atol=0.005)
    io.write("linear.tif", COUNTS, metadata=metadata, dtype="float32")
    np.testing.assert_allclose(tifffile.imread("linear.tif"), SCENE, atol=0.002)
    io.write("blown.png", np.full((4, 4, 3), WHITE), metadata=metadata)
    assert io.read("blown.png").frames.min() == 65535


def test_other_mosaics_are_refused():
    rows = ["112110", "110112", "201021", "110112", "112110", "021201"]
    save_dng("x-trans.dng", [[int(site) for site in row] for row in rows])
    with pytest.raises(io.FileError, match=r"x-trans.dng: .*not a Bayer mosaic"):
        io.read("x-trans.dng")


def counts_of(scene):
    return np.minimum(BLACK + (WHITE - BLACK) * scene @ CAMERA_FROM_SRGB.T, WHITE)


def gain_maps(code, *maps):
    """Return the tag for maps that are (top, left, pitch, nodes), whose nodes span the frame."""
    content = struct.pack(">I", len(maps))
    for top, left, pitch, nodes in maps:
        rows, cols, planes = np.atleast_3d(nodes).shape
        area = top, left, 48, 64, 0, planes, pitch, pitch
        body = struct.pack(">10I4dI", *area, rows, cols, 1 / (rows - 1), 1 / (cols - 1), 0, 0, planes)
        body += np.asarray(nodes, ">f4").tobytes()
        content += struct.pack(">4I", 9, 0x01030000, 0, len(body)) + body
    return code, 7, len(content), content


@pytest.mark.parametrize("pattern", [((0, 1), (1, 2)), ((1, 2), (0, 1))])
def test_each_site_of_each_frame_has_its_own_black(pattern):
    light = np.random.default_rng(0).integers(0, 900, (48, 64))
    for name, blacks in {"1.dng": (500, 520, 480, 510), "2.dng": (600, 256, 250, 300)}.items():
        mosaic = light + np.tile(np.reshape(blacks, (2, 2)), (24, 32))
        mosaic[:4, :4] = WHITE + np.arange(4)
        save_dng(name, pattern, counts=mosaic, more=[(50713, "H", 2, (2, 2)), (50714, "H", 4, blacks)])
    footage = io.read(".")
    for frame, metadata in zip(footage.frames, footage.frame_metadata, strict=True):
        np.testing.assert_array_equal(frame[4:] - metadata.raw.black_level[0], light[4:])
        assert (frame[:4, :4] == metadata.raw.white_level).all()
        assert metadata.saturation == footage.frames.max() == WHITE


@pytest.mark.parametrize("stage", ["mosaic", "colour"])
def test_gain_maps_undo_shading(stage):
    tops = np.array([2.0, 1.5, 3.0])
    ramp = np.broadcast_to(((np.arange(64) + 0.5) / 64)[:, None], (48, 64, 3))
    even = save_dng("even.dng", counts=counts_of(SCENE / 2))
    nodes = np.stack([np.ones((2, 3)), np.tile(tops, (2, 1))], axis=1)
    sites = [(row, col, 2, nodes[..., row + col]) for row in (0, 1) for col in (0, 1)]
    tag = gain_maps(51009, *sites) if stage == "mosaic" else gain_maps(51022, (0, 0, 1, nodes))
    save_dng("shaded.dng", counts=BLACK + (counts_of(SCENE / 2) - BLACK) / (1 + ramp * (tops - 1)), more=[tag])
    np.testing.assert_allclose(io.read("shaded.dng").frames[0], even, atol=2.1)


@pytest.mark.parametrize(("kind", "encode"), [("H", tuple), ("2I", rationals)])
def test_the_default_crop(kind, encode, assert_reads):
    mosaic = save_dng("shot.dng", more=[(50719, kind, 2, encode((3, 2))), (50720, kind, 2, encode((56, 40)))])
    assert assert_reads("shot.dng", mosaic[None, 2:42, 3:59]).bayer == "GRBG"


@pytest.mark.parametrize(("top", "left"), [(4, 6), (3, 6), (3, 5)])
def test_levels_maps_and_crop_count_from_the_active_area(top, left):
    light, blacks, gains = np.random.default_rng(0).integers(0, 900, (48, 64)), (500, 520, 480, 510), (1, 2, 3, 4)
    black, gain = (np.tile(np.reshape(each, (2, 2)), (24, 32)) for each in (blacks, gains))
    tags = [
        (50713, "H", 2, (2, 2)),
        (50714, "H", 4, blacks),
        (50829, "I", 4, (top, left, top + 48, left + 64)),
        (50719, "H", 2, (4, 2)),
        (50720, "H", 2, (56, 40)),
        gain_maps(51009, *[(*divmod(site, 2), 2, np.full((2, 2), gains[site])) for site in range(4)]),
    ]
    save_dng("shot.dng", counts=np.pad(light + black, ((top, 8 - top), (left, 8 - left))), more=tags)
    footage = io.read("shot.dng")
    assert footage.bayer == "RGGB"
    np.testing.assert_array_equal(footage.frames[0], 520 + (light * gain)[2:42, 4:60])


def test_imageio_gives_no_counts():
    save_dng("shot.dng")
    assert iio.imread("shot.dng", plugin="rawpy").shape == (48, 64, 3)


def developed(scene):
    save_dng("shot.dng", counts=counts_of(scene))
    io.write("out.png", counts_of(scene), metadata=io.read("shot.dng").metadata, dtype="uint8", overwrite=True)
    return io.read("out.png").frames[0].astype(int)


def test_a_lamp_does_not_leave_the_room_dark():
    scene = SCENE / 100
    scene[4:12, 4:12], scene[4:12, 12:16] = 5, 0.1
    image = developed(scene)
    assert 70 < np.median(image[..., 1]) < 110
    assert image[8, 8].tolist() == [255] * 3
    assert 200 < image[8, 14, 1] < 254  # what it lights keeps its tones


def test_an_empty_sky_does_not_burn_the_moon_out():
    scene = np.random.default_rng(0).normal(0, 0.002, (48, 64, 3))
    scene[8:32, 16:28], scene[8:32, 28:40] = 0.25, 0.5
    assert developed(scene)[20, [20, 34], 1] == pytest.approx([188, 255], abs=2)


@pytest.mark.parametrize(
    ("name", "dtype"), [("out.jpg", None), ("out.png", None), ("out.tif", None), ("out.tif", "f4")]
)
def test_developed_output_has_a_profile_and_the_camera(name, dtype):
    save_dng("shot.dng", orientation=6, more=[(272, "s", 0, "Drawn 1")])
    io.write(name, COUNTS, metadata=io.read("shot.dng").metadata, dtype=dtype)
    metadata, tags = io.read(name).metadata, Image.Exif()
    profile = ImageCms.ImageCmsProfile(BytesIO(metadata.icc_profile))
    grey = ImageCms.profileToProfile(Image.new("RGB", (1, 1), (128, 128, 128)), profile, ImageCms.createProfile("sRGB"))
    assert grey.getpixel((0, 0)) == pytest.approx([188 if dtype else 128] * 3, abs=1)
    tags.load(metadata.exif)
    assert tags[272] == "Drawn 1"


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_linear_dng_develops_like_its_input(calibrated):
    def develop(name):
        with rawpy.imread(name) as raw:
            return raw.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16, adjust_maximum_thr=0) / 65535

    save_dng("shot.dng", more=[(272, "s", 0, "Drawn 1")])
    metadata = io.read("shot.dng").metadata
    metadata = metadata if calibrated else replace(metadata, raw=replace(metadata.raw, dng_tags=()))
    written = io.write("out.dng", np.tile(COUNTS, (3, 1, 1)), metadata=metadata)
    assert (written.developed, written.gain, written.clipped, written.dropped) == (False, 1, 0, ())
    np.testing.assert_allclose(develop("out.dng")[100, 8::16], develop("shot.dng")[24, 8::16], atol=0.003)
    with tifffile.TiffFile("out.dng") as file:
        assert (file.pages[0].photometric.name, file.pages[0].tags["Model"].value) == ("LINEAR_RAW", "Drawn 1")
        assert (file.pages[0].shape, file.pages[0].extrasamples) == ((144, 64, 3), ())
    assert io.read(".").names == ("shot.dng",)
    with pytest.raises(io.FileError, match="only from camera raw"):
        io.write("other.dng", COUNTS)


def test_the_command_exposes_as_told_and_knows_the_white_level(monkeypatch, capsys):
    seen, restore = {}, fastsr.super_resolve
    monkeypatch.setattr(fastsr, "super_resolve", lambda *given, **more: restore(*given, **(seen.update(more) or more)))
    save_dng("shot.dng", counts=counts_of(SCENE / 4))
    for stops in (-1, 1):
        assert main(["shot.dng", f"-o{stops}.png", f"--exposure={stops}"]) == 0
        linear = ((io.read(f"{stops}.png").frames[0, 48, 80] / 65535 + 0.055) / 1.055) ** 2.4
        np.testing.assert_allclose(linear, 0.18 / 4 * 2**stops, rtol=0.03)
    assert "at +1.0 stops" in capsys.readouterr().out
    assert seen["saturation"] == WHITE
    assert main(["1.png", "-o", "out.png", "--exposure=1"]) == 2


def test_highlights_from_darker_frames_are_kept():
    save_dng("shot.dng", counts=counts_of(4 * SCENE))
    metadata = io.read("shot.dng").metadata
    metadata = replace(metadata, raw=metadata.raw.bracketed(np.array([1, 0.25])))
    image = BLACK + (WHITE - BLACK) * np.outer([1.5, 3, 4], CAMERA_FROM_SRGB.sum(axis=1))[None].repeat(32, 0).repeat(
        16, 1
    )
    io.write("out.png", image, metadata=metadata)
    assert (np.diff(io.read("out.png").frames[0, 0, ::16, 1].astype(int)) > 200).all()
    io.write("out.dng", image, metadata=metadata)
    np.testing.assert_allclose(tifffile.imread("out.dng")[0, ::16, 1] / 65535, [0.375, 0.75, 1], atol=0.001)


def test_a_given_white_level_makes_clipped_samples_bounds():
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((160, 160)), 2, 8)
    white = float(np.quantile(burst.truth, 0.8))
    ragged = white + np.random.default_rng(0).uniform(0, 2, burst.frames.shape)  # so it cannot be found
    frames = np.minimum(burst.frames * np.array([1, 0.5] * 4)[:, None, None], ragged)
    found, given = (
        np.std(fastsr.super_resolve(frames, 2, saturation=each).image - burst.truth) for each in (None, white)
    )
    assert given < 0.8 * found


def test_raw_darks_and_flats_keep_the_black_level_and_turn_with_the_frames():
    flat = np.linspace(0.6, 1.4, 64)[:, None] * np.linspace(0.8, 1.2, 48)[:, None, None]
    glow = np.linspace(0, 900, 48)[:, None, None] * np.ones_like(COUNTS)
    save_dng("clean.dng", orientation=3, counts=BLACK + (COUNTS - BLACK) / 2)
    save_dng("light.dng", orientation=3, counts=BLACK + (COUNTS - BLACK) / 2 * flat + glow)
    save_dng("dark.dng", counts=BLACK + 300 + glow, more=[(50714, "H", 1, BLACK + 300)])
    save_dng("flat.dng", orientation=6, counts=BLACK + flat * (2000, 4000, 3000))
    for line in ("clean.dng -o clean.tif", "light.dng --dark dark.dng --flat flat.dng -o light.tif"):
        assert main([*line.split(), "--dtype", "float32", "-q"]) == 0
    clean, light = (tifffile.imread(name)[8:-8, 8::32].mean(axis=0) for name in ("clean.tif", "light.tif"))
    np.testing.assert_allclose(light, clean, atol=0.015)


def calibrated_frame(line):
    options = restore.parser().parse_args([*line.split(), "-o", "out.tif"])
    footage, found = calibration.calibrated(options, inputs.open_footage(options))
    return (footage.frames[0] - found.get("dark", 0)) / found.get("flat", 1)


@pytest.mark.parametrize("dark", ["", "--dark dark.dng"])
def test_monochrome_flats_lose_their_black_level(dark):
    flat = np.linspace(0.6, 1.4, 64) * np.ones((48, 1))
    save_dng("light.dng", None, counts=BLACK + 1000 * flat)
    save_dng("dark.dng", None, counts=0 * flat + 300, more=[(50714, "H", 1, 300)])
    save_dng("flat.dng", None, counts=BLACK + 2000 * flat)
    np.testing.assert_allclose(calibrated_frame(f"light.dng --flat flat.dng {dark}"), BLACK + 1000, atol=2)


def test_raw_darks_may_each_be_turned_another_way():
    glow = BLACK + np.arange(48 * 64).reshape(48, 64)
    for name, orientation in {"light.dng": 8, "dark1.dng": 1, "dark2.dng": 3, "dark3.dng": 6}.items():
        save_dng(name, orientation=orientation, counts=glow)
    np.testing.assert_array_equal(calibrated_frame("light.dng --dark dark*"), BLACK)
