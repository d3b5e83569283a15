import struct
import sys
import zlib
from io import BytesIO
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from fastsr import io
from fastsr.cli import main
from fastsr.io import exif

pillow_heif.register_heif_opener()

TAGS = Image.Exif()
TAGS.update({Base.Model: "Drawn 1", Base.Orientation: 6, Base.Copyright: "© Müller".encode()})
TAGS[IFD.Exif] = {
    Base.ExposureTime: 0.02,
    Base.ExifImageWidth: 52,
    Base.ExifImageHeight: 40,
    Base.FocalPlaneXResolution: 100,
    Base.FocalPlaneYResolution: 200,
    Base.MakerNote: b"secret",
}
TAGS[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 8.0, 30.0)}
SMOOTH = np.rint(128 + 100 * np.sin(np.indices((40, 52, 3)).T @ (0.1, 0.07, 1)).T).astype(np.uint8)


def heic(path, deep, **options):
    picture = pillow_heif.from_bytes("RGB;16", deep.shape[1::-1], deep.tobytes())
    picture.save(path, quality=-1, chroma=444, matrix_coefficients=0, **options)


DEEP = {
    "png": lambda path, deep: path.write_bytes(imagecodecs.png_encode(deep)),
    "heic": heic,
    "avif": lambda path, deep: path.write_bytes(imagecodecs.avif_encode(deep >> 6, 100, bitspersample=10)),
    "jp2": lambda path, deep: path.write_bytes(imagecodecs.jpeg2k_encode(deep)),
    "ppm": lambda path, deep: path.write_bytes(b"P6 52 40 65535\n" + deep.astype(">u2").tobytes()),
}


@pytest.mark.parametrize("suffix", DEEP)
def test_the_bits_that_imageio_loses_are_kept(suffix, colour, assert_reads):
    deep, path = colour[0].astype(np.uint16) * 192, Path(f"deep.{suffix}")
    DEEP[suffix](path, deep)
    assert iio.imread(path, plugin="pillow").dtype == np.uint8
    assert_reads(path, deep[None])


@pytest.mark.parametrize("channels", [0, slice(None)])
def test_sixteen_bit_animations(channels, colour, assert_reads):
    deep = colour[:3, ..., channels].astype(np.uint16) * 201
    Path("moving.png").write_bytes(imagecodecs.apng_encode(deep))
    assert_reads("moving.png", deep)


def test_sixteen_bit_pgm(grey, assert_reads):
    deep = grey[:1].astype(np.uint16) * 201
    Path("deep.pgm").write_bytes(b"P5 52 40 65535\n" + deep.astype(">u2").tobytes())
    assert_reads("deep.pgm", deep)


def png(width, height, bits, rows, **more):
    chunks = {"IHDR": struct.pack(">IIB4x", width, height, bits), **more, "IDAT": zlib.compress(rows, 1), "IEND": b""}
    named = (name.encode() + body for name, body in chunks.items())
    parts = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in named)
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def test_the_transparent_grey_that_imageio_loses_is_kept():
    Path("four.png").write_bytes(png(2, 1, 4, b"\0\x3f", tRNS=b"\0\x0f"))
    assert io.read("four.png").masks.tolist() == [[[True, False]]]


def test_a_picture_past_pillows_limit_is_read(monkeypatch):
    Path("large.png").write_bytes(png(16_320, 12_240, 1, bytes(2041 * 12_240)))
    assert io.read("large.png", lazy=True).frames.shape == (1, 12_240, 16_320)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    Image.fromarray(SMOOTH).save("small.jpg")
    assert io.read("small.jpg").frames.shape == (1, 40, 52, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("suffix", ["bmp", "ppm", "tga", "qoi", "jp2", "gif", "avif", "heic", "jfif", "pcx", "sgi"])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_other_formats_go_out_and_in(suffix, channels):
    image = SMOOTH[..., channels]
    io.write(f"out.{suffix}", image)
    footage = io.read(f"out.{suffix}")
    assert footage.metadata.pixel_size is None
    assert np.abs(footage.frames[0] - image.astype(float)).mean() <= (2 if suffix[-2:] in ("if", "ic") else 0)


@pytest.mark.parametrize("suffix", ["ico", "pdf", "pbm", "psd"])
def test_formats_that_would_change_the_image_are_not_written(suffix):
    with pytest.raises(io.FileError, match="cannot write the extension"):
        io.write(f"out.{suffix}", SMOOTH)


def test_an_hdr_png_is_known_by_its_tags():
    Path("pq.png").write_bytes(png(1, 1, 16, b"\0\x80\0", cICP=bytes([9, 16, 0, 1])))
    assert io.read("pq.png").metadata.signal == io.Signal(9, 16, bits=16)


@pytest.mark.parametrize("suffix", ["pcx", "sgi", "npz", "ptif"])
def test_whatever_imageio_knows_is_read(suffix, colour, assert_reads):
    for number in range(2):
        iio.imwrite(
            f"{number}.{suffix}", colour[number], plugin={"npz": "NPZ", "ptif": "tifffile"}.get(suffix, "pillow")
        )
    assert_reads(".", colour[:2])


def test_other_files_of_imageios_extensions_are_strays(grey, assert_reads):
    np.save("stack.npy", grey)
    np.savez("motion.npz", matrices=np.ones((11, 3, 3)))
    for name in ("1.raw", "2.raw", "1.pdf", "2.pdf", "1.hdr", "2.hdr", "1.psd", "2.psd"):
        Path(name).write_text("not an image")
    assert_reads(".", grey)


def test_live_photos_are_read_without_their_videos(colour):
    for number in range(2):
        Image.fromarray(SMOOTH).save(f"IMG_{number}.HEIC", exif=TAGS.tobytes())
        io.write_video("made.mov", colour)
        Path(f"IMG_{number}.MOV").write_bytes(Path("made.mov").read_bytes().replace(b"fastsr", b"camera"))
        Path("made.mov").unlink()
    footage = io.read(".")
    assert footage.names == ("IMG_0.HEIC", "IMG_1.HEIC")
    assert np.abs(footage.frames - np.rot90(SMOOTH, -1).astype(float)).mean() < 4


def test_heic_names_its_library(monkeypatch):
    Image.fromarray(SMOOTH).save("a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match="pip install pillow-heif"):
        io.read("a.heic")


def test_wide_colours_get_a_profile_and_ten_bits_go_to_jpeg():
    heic("p3.heic", np.tile(np.uint16([180, 100, 60]) * 257, (40, 52, 1)), color_primaries=12)
    footage = io.read("p3.heic")
    io.write("out.jpg", footage.frames[0], metadata=footage.metadata)
    with Image.open("out.jpg") as image:
        shown = ImageCms.profileToProfile(image, BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB"))
    assert shown.getpixel((9, 9)) == pytest.approx((193, 95, 49), abs=3)


def test_no_pixel_size_is_invented():
    Image.fromarray(SMOOTH).save("a.jpg", exif=TAGS)
    assert io.read("a.jpg").metadata.pixel_size is None
    tags = Image.Exif()
    tags.update({Base.XResolution: 100, Base.YResolution: 200, Base.ResolutionUnit: 3})
    Image.fromarray(SMOOTH).save("b.jpg", exif=tags)
    assert io.read("b.jpg").metadata.pixel_size == (50, 100)


@pytest.mark.parametrize("source", ["jpg", "heic", "tif"])
@pytest.mark.parametrize("name", ["out.jpg", "out.png", "deep.png", "out.webp", "out.tif", "large.tif", "out.avif"])
def test_exif_carries_over_without_the_location(source, name):
    Image.fromarray(SMOOTH).save(f"in.{source}", exif=TAGS.tobytes())
    content = Path(f"in.{source}").read_bytes()  # Pillow writes the text of a TIFF as ASCII
    Path(f"in.{source}").write_bytes(content.replace(b"?? M??ller", "© Müller".encode()))
    for location in (False, True):
        footage = io.read(f"in.{source}", keep_location=location)
        image = np.kron(footage.frames[0], np.ones((2, 3, 1)))
        options = {"metadata": footage.metadata, "scale": (2, 3), "overwrite": True}
        with io.create(name, image.shape, **options, dtype="uint16" if name == "deep.png" else None) as out:
            out[:, :] = image
        written = io.write(name, image, **options) if name.startswith("out") else out.written
        assert written.dropped == (() if location else ("location",))
        assert b"secret" not in Path(name).read_bytes()
        with Image.open(name) as saved:
            tags = saved.getexif()
            details, place = tags.get_ifd(IFD.Exif), tags.get_ifd(IFD.GPSInfo)
            assert (tags[Base.Model], tags[Base.Copyright].encode("latin-1").decode()) == ("Drawn 1", "© Müller")
            assert ImageOps.exif_transpose(saved).size == (120, 104)
        assert (details[Base.ExifImageWidth], details[Base.ExifImageHeight]) == (120, 104)
        assert (details[Base.FocalPlaneXResolution], details[Base.FocalPlaneYResolution]) == (600, 200)
        assert float(details[Base.ExposureTime]) == 0.02
        assert place.get(GPS.GPSLatitude) == ((48, 8, 30) if location else None)


@pytest.mark.parametrize("maker", ["Olympus", "Canon", "Fujifilm"])
def test_the_exif_of_raw_files_that_are_no_tiff(maker):
    whole, inner = TAGS.tobytes()[6:], Image.Exif()
    inner[Base.ExposureTime] = 0.02
    first = Image.Exif()
    first[Base.Model] = "Drawn 1"
    layouts = {
        "Olympus": b"MMOR" + whole[4:],
        "Canon": b"\0\0\0\x18ftypcrx ...CMT1" + first.tobytes()[6:] + b"CMT2" + inner.tobytes()[6:],
        "Fujifilm": b"FUJIFILMCCD-RAW ...Exif\0\0" + whole,
    }
    Path("shot").write_bytes(layouts[maker])
    tags = Image.Exif()
    tags.load(exif.portable(exif.of_file(Path("shot")), 1, location=False)["exif"])
    assert (tags[Base.Model], float(tags.get_ifd(IFD.Exif)[Base.ExposureTime])) == ("Drawn 1", 0.02)


@pytest.mark.parametrize("name", ["out.jpg", "out.tif"])
def test_text_in_any_directory_keeps_its_bytes(name):
    tags = Image.Exif()
    tags[IFD.Exif] = {Base.LensModel: "Gr____e"}
    Image.fromarray(SMOOTH).save("in.jpg", exif=tags)
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes().replace(b"Gr____e", "Größe".encode()))
    io.write(name, SMOOTH, metadata=io.read("in.jpg").metadata)
    with Image.open(name) as saved:
        assert saved.getexif().get_ifd(IFD.Exif)[Base.LensModel].encode("latin-1").decode() == "Größe"


def test_a_description_of_the_layout_is_no_caption():
    for description, kept in [("A lake", True), ('{"shape": [40, 52, 3]}', False)]:
        Image.fromarray(SMOOTH).save("in.tif", exif=TAGS.tobytes(), description=description)
        io.write("out.tif", SMOOTH[:9], metadata=io.read("in.tif").metadata, overwrite=True)
        assert (description.encode() in Path("out.tif").read_bytes()) == kept


def test_a_mistyped_tag_costs_only_itself():
    Image.fromarray(SMOOTH).save("in.jpg", exif=TAGS)
    content = Path("in.jpg").read_bytes()
    Path("in.jpg").write_bytes(content.replace(b"\xa2\x0e\0\3", b"\xa2\x0e\0\2").replace(b"\1\x10\0\2", b"\1\x10\0\3"))
    assert Path("in.jpg").read_bytes() != content
    io.write("out.jpg", SMOOTH, metadata=io.read("in.jpg").metadata, scale=2.0)
    with Image.open("out.jpg") as saved:
        assert float(saved.getexif().get_ifd(IFD.Exif)[Base.ExposureTime]) == 0.02


def test_the_command_says_in_one_line_what_is_not_kept(capsys):
    Image.fromarray(SMOOTH).save("in.jpg", exif=TAGS, dpi=(300, 300))
    assert main(["in.jpg", "-o", "out.npy"]) == 0
    assert "\nNot kept in out.npy: EXIF, pixel size, location" in capsys.readouterr().out
    assert main(["in.jpg", "-o", "out.jpg", "--keep-location"]) == 0
    assert "Not kept" not in capsys.readouterr().out
