"""Pictures, through imageio. Where its Pillow plugin would lose bits, another decoder gives the pixels."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import imageio.v3 as iio
import numpy as np
from imageio.plugins.pillow import PillowPlugin
from PIL import ExifTags, Image, PngImagePlugin

from fastsr.core.arrays import Array
from fastsr.core.limits import MOST_PICTURE_PIXELS
from fastsr.io import exif
from fastsr.io.clip import Clip, Hints, Reader
from fastsr.io.colour import UNSPECIFIED, Signal
from fastsr.io.errors import FileError
from fastsr.io.formats import format_of
from fastsr.io.metadata import MARKER, MICROMETRES_PER_INCH, Metadata, Pair
from fastsr.io.output import Output

Decoder = Callable[[Path], Iterator[Array]]

_IPTC = 0x0404  # among Photoshop's resources in a JPEG
_AV1_DEEP, _AV1_TWELVE_BITS = 0x40, 0x20  # flags in the third byte of an av1C box
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
# Pillow goes by content, not by name. It would hand EPS and WMF to outside programs; the rest have their own readers.
_NO_PICTURES = ("EPS", "WMF", "TIFF", "FITS", "HDF5", "MPEG")
_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 3},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WebP": {"lossless": True},
    # Its default preset takes seconds a megapixel.
    "HEIC": {"quality": 90, "chroma": 444, "enc_params": {"preset": "ultrafast"}},
    "AVIF": {"quality": 95, "subsampling": "4:4:4", "speed": 8},
    "GIF": {"comment": MARKER},
    "JPEG 2000": {"comment": MARKER},
}
_LIFTING_THE_LIMIT = threading.Lock()


class _Picture(PillowPlugin):
    """The plugin with access to its header, since `metadata` decodes a whole PNG and omits most of EXIF."""

    @property
    def header(self) -> Any:
        return self._image

    def metadata(self, index: int | None = None, exclude_applied: bool = True) -> dict[str, Any]:
        return {}  # it is called for each frame, which a damaged tag must not spoil


@contextmanager
def _open(path: Path) -> Iterator[_Picture]:
    with path.open("rb") as source:
        with _LIFTING_THE_LIMIT:  # Pillow's is below the 200 megapixels of phones, and is not an argument
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                file = iio.imopen(source, "r", plugin=_Picture)
            finally:
                Image.MAX_IMAGE_PIXELS = limit
        with file:
            image = file.header
            if image.format in _NO_PICTURES:
                raise FileError(f"{path}: holds {image.format}, which is not read as a picture")
            if (pixels := image.width * image.height) > MOST_PICTURE_PIXELS:
                raise FileError(f"{path}: {pixels:,} pixels are more than a picture's limit of {MOST_PICTURE_PIXELS:,}")
            yield file


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a picture, or an animation, from its header."""
    with _open(path) as file:
        image = file.header
        tags = image.getexif() if image.format == "AVIF" else Image.Image.getexif(image)
        # The further frames of a phone's JPEG are depth and gain maps, and those of Photoshop's files are layers.
        count = 1 if image.format in ("MPO", "PSD") else getattr(image, "n_frames", 1)
        stored = str(image.tile[0].args) if image.format == "PNG" else image.mode
        grey, alpha = stored.startswith(("1", "L", "I", "F")), image.has_transparency_data
        signal = _signal(path, image)
        dtype, decode = _deep_decoder(path, image, signal) or _plain_decoder(file, grey=grey, alpha=alpha)
        applied = image.info.get("original_orientation")  # HEIC comes upright
        carried = exif.portable(tags, applied or tags.get(ExifTags.Base.Orientation), location=hints.location)
        lost = {
            "depth and HDR gain maps": image.format == "MPO" or image.info.get("aux") or image.info.get("depth_images"),
            "XMP": image.info.get("xmp"),
            "IPTC": _IPTC in image.info.get("photoshop", ()),
        }
        carried["left_behind"] = tuple(dict.fromkeys([*carried["left_behind"], *filter(lost.get, lost)]))
        return Clip(
            path,
            count,
            (image.height, image.width) if grey else (image.height, image.width, 3),
            Metadata(dtype, _pixel_size(image, tags), image.info.get("icc_profile"), signal=signal, **carried),
            partial(_reader, path, decode, count),
            orientation=tags.get(ExifTags.Base.Orientation, 1),
            applied_orientation=applied or 1,
            opaque_from=256**dtype.itemsize / 2 if alpha else None,
            may_be_grey=image.mode == "P" or image.format in ("WEBP", "HEIF", "AVIF", "QOI"),
            marked=MARKER in (image.info.get("Software"), tags.get(ExifTags.Base.Software))
            or image.info.get("comment") == MARKER.encode(),
        )


def _pixel_size(image: Any, tags: Image.Exif) -> Pair | None:
    # Without a unit in the JFIF header, Pillow makes a resolution up.
    stated = image.format in ("PNG", "BMP") or image.info.get("jfif_unit") in (1, 2)
    across, down = image.info.get("dpi", (0, 0)) if stated else (0, 0)
    return (MICROMETRES_PER_INCH / down, MICROMETRES_PER_INCH / across) if across and down else exif.pixel_size(tags)


def _after(path: Path, marker: bytes, skip: int, count: int) -> bytes:
    """Return `count` bytes from `skip` after a marker in the file's header, or zeros. Pillow does not tell of them."""
    with path.open("rb") as file:
        return file.read(2**16).partition(marker)[2][skip : skip + count].ljust(count, b"\0")


def _signal(path: Path, image: Any) -> Signal | None:
    if image.format == "HEIF":
        codes = image.info.get("nclx_profile", {})
        primaries, transfer = (codes.get(name, UNSPECIFIED) for name in ("color_primaries", "transfer_characteristics"))
        return Signal(primaries, transfer, bits=image.info["bit_depth"])
    if image.format == "AVIF":
        codes, depth = _after(path, b"colrnclx", 0, 4), _after(path, b"av1C", 2, 1)[0]
        bits = 12 if depth & _AV1_TWELVE_BITS else 10 if depth & _AV1_DEEP else 8
        return Signal(codes[1] or UNSPECIFIED, codes[3] or UNSPECIFIED, bits=bits)
    if image.format == "PNG" and any(codes := _after(path, b"\0\0\0\4cICP", 0, 2)):
        return Signal(codes[0], codes[1], bits=16 if ";16" in image.tile[0].args else 8)
    return None


def _plain_decoder(file: _Picture, *, grey: bool, alpha: bool) -> tuple[np.dtype[Any], Decoder]:
    image, mode = file.header, ("L" if grey else "RGB") + ("A" if alpha else "")
    if not image.mode.startswith(("I", "F")):
        return np.dtype(np.uint8), partial(_by_pillow, mode=mode)
    widened = image.format == "PPM" and image.mode == "I"
    return np.dtype(np.uint16) if widened else file.properties(0).dtype, partial(_by_pillow, mode=image.mode)


def _deep_decoder(path: Path, image: Any, signal: Signal | None) -> tuple[np.dtype[Any], Decoder] | None:
    """Return the type and the decoder of a picture that Pillow would cut to 8 bits, or whose alpha it would lose."""
    sixteen, layout = np.dtype(np.uint16), image.tile[0].args if image.tile else ""
    if image.format == "PNG" and ";16" in layout:
        return sixteen, partial(_by_codec, name="apng" if image.is_animated else "png")
    if image.format == "PNG" and layout.startswith("L;") and image.has_transparency_data and not image.is_animated:
        return np.dtype(np.uint8), partial(_by_codec, name="png")
    if signal and signal.bits > 8:
        return sixteen, _heic if image.format == "HEIF" else partial(_avif, bits=signal.bits, count=image.n_frames)
    # The SIZ segment has the depth less one, and an SGI file's fourth byte the bytes in a sample.
    if image.format == "JPEG2000" and _after(path, b"\xff\x4f\xff\x51", 38, 1)[0] in range(8, 16):
        return sixteen, partial(_by_codec, name="jpeg2k")
    if (image.format == "SGI" and _after(path, b"\x01\xda", 1, 1) == b"\2") or (
        image.format == "PPM" and image.mode == "RGB" and isinstance(layout, tuple) and layout[1] > 255
    ):
        return sixteen, partial(_by_ffmpeg, layout={"L": "gray16le", "RGB": "rgb48le", "RGBA": "rgba64le"}[image.mode])
    return None


def _by_pillow(path: Path, mode: str) -> Iterator[Array]:
    with _open(path) as file:  # `read` would set an option of all Pillow, under which GIFs come out wrong
        same = mode == file.header.mode and not getattr(file.header, "is_animated", False)
        yield from file.iter(mode=None if same else mode, writeable_output=False)  # type: ignore[arg-type]


def _by_ffmpeg(path: Path, layout: str) -> Iterator[Array]:
    with path.open("rb") as source:
        yield iio.imread(source, plugin="pyav", index=0, format=layout)


def _by_codec(path: Path, name: str) -> Iterator[Array]:
    pixels = getattr(imagecodecs, f"{name}_decode")(path.read_bytes())
    yield from pixels if name == "apng" else [pixels]


def _avif(path: Path, bits: int, count: int) -> Iterator[Array]:
    pixels = imagecodecs.avif_decode(path.read_bytes()) << 16 - bits
    yield from pixels if count > 1 else [pixels]


def _heic(path: Path) -> Iterator[Array]:
    import pillow_heif

    yield from map(np.array, pillow_heif.open_heif(path, convert_hdr_to_8bit=False))


def _reader(path: Path, decode: Decoder, count: int) -> Reader:
    """Return a reader that goes on from the last frame, since those of an animation are drawn over each other."""
    frames: Iterator[Array] = iter(())
    position = count

    def read(index: int, rows: slice, cols: slice) -> Array:
        nonlocal frames, position
        if index < position:
            frames, position = decode(path), 0
        pixels, position = next(itertools.islice(frames, index - position, None), None), index + 1
        if position == count:
            frames = iter(())  # closes the file
        if pixels is None:
            raise FileError(f"{path}: truncated before frame {index}")
        return pixels[rows, cols]

    return read


def save(path: Path, image: Output) -> None:
    """Write a picture without loss, or at a high quality if its format is lossy."""
    name, pixels, placement = format_of(path, writing=True).name, image[:, :], image.placement
    density = placement.density(MICROMETRES_PER_INCH)
    options = _OPTIONS.get(name, {}) | {"icc_profile": placement.profile_for(image.shape)}
    options["exif"] = exif.updated(placement, image.shape)
    if density and max(density) < (2**16 if name == "JPEG" else 2**25):  # what their headers hold
        options["dpi"] = density
    elif name == "BMP":
        options["dpi"] = (0, 0)
    if name == "PNG":
        options["pnginfo"] = text = PngImagePlugin.PngInfo()
        text.add_text("Software", MARKER)
    if name == "QOI" and pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    options = {key: value for key, value in options.items() if value is not None}
    # Python's own write notices a full disk, which Pillow's JPEG encoder does not.
    encode = partial(iio.imwrite, "<bytes>", plugin="pillow", extension=path.suffix.lower(), is_batch=False, **options)
    if pixels.itemsize == 1 or pixels.ndim == 2:
        path.write_bytes(encode(pixels))
        return
    # Pillow has no 16-bit colour, so it gives only the chunks of metadata.
    chunks, encoded = encode(np.zeros((1, 1, 3), np.uint8)), memoryview(imagecodecs.png_encode(pixels, level=3))
    with path.open("wb") as file:
        metadata = chunks[_PNG_HEADER_BYTES : chunks.rindex(b"IDAT") - 4]
        file.writelines([encoded[:_PNG_HEADER_BYTES], metadata, encoded[_PNG_HEADER_BYTES:]])
