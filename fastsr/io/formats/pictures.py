"""PNG, JPEG, BMP, WebP and GIF. Pillow handles all but PNG pixels, whose 16-bit colour it would cut to 8 bits."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from fastsr.core.files import checked_file
from fastsr.io.clip import Clip, Reader, Request
from fastsr.io.conversion import Converted
from fastsr.io.errors import FileError
from fastsr.io.formats import format_of
from fastsr.io.metadata import MARKER, MICROMETRES_PER_INCH, Array, Metadata, Placement

_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
# Pillow goes by content, not by name, and hands some of its other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF")


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileError(f"{path}: is past Pillow's limit on pixels; convert it to TIFF ({error})") from error


def describe(path: Path, request: Request) -> Clip:
    """Describe a picture, or an animation, from its header."""
    with _open(path) as image:
        # The PNG plugin's own getexif decodes the whole image to look for tags behind it.
        exif = Image.Image.getexif(image)
        # A phone's JPEG may carry a depth or gain map as a second frame.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        still_png = image.format == "PNG" and count == 1
        stored_mode = str(image.tile[0].args) if still_png else image.mode
        dtype = np.dtype(np.uint16 if still_png and ";16" in stored_mode else np.uint8)
        grey = stored_mode.startswith(("1", "L", "I"))
        alpha = image.has_transparency_data
        mode = ("L" if grey else "RGB") + ("A" if alpha else "")
        across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
        pixel_size = (MICROMETRES_PER_INCH / down, MICROMETRES_PER_INCH / across) if across > 0 and down > 0 else None
        return Clip(
            path,
            count,
            (image.height, image.width) if grey else (image.height, image.width, 3),
            Metadata(dtype, pixel_size, image.info.get("icc_profile")),
            partial(_reader, path, None if still_png else mode),
            orientation=exif.get(ExifTags.Base.Orientation, 1),
            opaque_from=256**dtype.itemsize / 2 if alpha else None,
            may_be_grey=image.mode == "P" or image.format == "WEBP",
            marked=MARKER in (image.info.get("Software"), exif.get(ExifTags.Base.Software)),
        )


def _reader(path: Path, mode: str | None) -> Reader:
    def read(index: int, rows: slice, cols: slice) -> Array:
        if mode is None:
            return imagecodecs.png_decode(path.read_bytes())[rows, cols]
        with _open(path) as image:
            image.seek(index)
            return np.asarray(image.convert(mode))[rows, cols]

    return read


def save(path: Path, image: Converted, placement: Placement) -> None:
    """Write a PNG, a JPEG of high quality or a lossless WebP."""
    if path.suffix.lower() == ".png":
        _save_png(path, image[:, :], placement)
        return
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = MARKER
    density = placement.density(MICROMETRES_PER_INCH)
    with checked_file(path) as file:
        Image.fromarray(image[:, :]).save(
            file,
            format_of(path).name,
            exif=exif,
            icc_profile=placement.profile(image.shape),
            dpi=density if density and max(density) < 2**16 else (0, 0),  # JPEG has 16 bits for it
            quality=95,
            subsampling=0,
            lossless=True,
        )


def _save_png(path: Path, pixels: Array, placement: Placement) -> None:
    encoded = memoryview(imagecodecs.png_encode(pixels, level=3))
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", b"Software\0" + MARKER.encode())
        if profile := placement.profile(pixels.shape):
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
        if (density := placement.density(1e6)) and max(density) < 2**31:
            PngImagePlugin.putchunk(file, b"pHYs", struct.pack(">IIB", round(density[0]), round(density[1]), 1))
        file.write(encoded[_PNG_HEADER_BYTES:])
