"""The table of formats. A reader has `describe` and a writer has `save`; each is imported on first use."""

import importlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fastsr.io.errors import FileError

_ALL_TYPES = ("float32", "float64", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
DISPLAY_TYPES = ("uint8", "uint16")  # by convention their full range runs from black to white
_OF_PHOTOS = ("EXIF", "colour profile")
_OF_SCIENCE = ("pixel size", "channel names")
_RAW = ".cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .orf .rw2 .rwl .raf .pef .srw .3fr .fff .iiq .erf .kdc .mef .mos .mrw"
_VIDEO = ".avi .ser .webm .mpg .mpeg .vob .mts .m2ts .ts .wmv .asf .3gp .flv .ogv .mxf .dv .y4m .h264 .hevc"
# Of imageio's plugins, the first three would open any video by its content. Pillow is asked directly.
_BARRED_PLUGINS = ("pyav", "FFMPEG", "SWF", "pillow")
_NOT_RGB = (".pbm", ".pfm")  # Pillow would write a PPM under these names
_DOCUMENTS = (".eps", ".ps", ".pdf", ".wmf", ".emf")  # which an outside program would render


@dataclass(frozen=True)
class Format:
    """A file format: its names, the modules that handle it, and what a written file can hold."""

    name: str
    suffixes: str
    reader: str
    writer: str | None = None
    dtypes: tuple[str, ...] = _ALL_TYPES
    any_channels: bool = True  # otherwise grey or RGB only
    largest_side: int = 2**31 - 1
    keeps: tuple[str, ...] = ()  # in the words of `Written.dropped`
    library: str | None = None  # one that it needs, though its module does not import it

    @property
    def is_video(self) -> bool:
        """Whether a written file is a video."""
        return self.writer == "video_encoder"

    @property
    def is_picture(self) -> bool:
        """Whether a written file is a picture for viewing, as PNG and JPEG are and TIFF need not be."""
        return self.writer == "pictures"


def _picture(name: str, suffixes: str, largest_side: int, *keeps: str, **others: Any) -> Format:
    eight_bits = Format(name, suffixes, "pictures", "pictures", ("uint8",), False, largest_side, keeps)
    return replace(eight_bits, **others)


FORMATS = (
    _picture("PNG", ".png .apng", 1_000_000, *_OF_PHOTOS, "pixel size", dtypes=DISPLAY_TYPES),
    _picture("JPEG", ".jpg .jpeg .jpe .jfif", 65_500, *_OF_PHOTOS, "pixel size"),
    _picture("WebP", ".webp", 16_383, *_OF_PHOTOS),
    _picture("HEIC", ".heic .heif .hif", 16_384, *_OF_PHOTOS, library="pillow_heif"),
    _picture("AVIF", ".avif", 16_384, *_OF_PHOTOS),
    _picture("JPEG 2000", ".jp2 .j2k", 1_000_000),
    _picture("BMP", ".bmp", 32_767, "pixel size"),
    _picture("GIF", ".gif", 65_535),
    _picture("Netpbm", ".ppm .pgm .pnm", 1_000_000),
    _picture("TGA", ".tga", 65_535),
    _picture("QOI", ".qoi", 20_000),
    Format("TIFF", ".tif .tiff .btf", "tiff", "tiff_writing", keeps=(*_OF_PHOTOS, *_OF_SCIENCE, "georeferencing")),
    Format("npy", ".npy", "npy", "npy"),
    Format("Zarr", ".zarr", "zarr_arrays", "zarr_arrays", keeps=_OF_SCIENCE),
    Format("HDF5", ".h5 .hdf5", "hdf5"),
    Format("FITS", ".fits .fit .fts .fz", "fits", "fits", keeps=("pixel size", "FITS header")),
    # A square of this side fills the 4 GB that a DNG can address.
    Format("DNG", ".dng", "raw", "dng", ("uint16",), any_channels=False, largest_side=26_000, keeps=("EXIF",)),
    Format("camera raw", _RAW, "raw"),
    Format("MP4", ".mp4 .mov .m4v", "video", "video_encoder", DISPLAY_TYPES, any_channels=False, largest_side=16_384),
    Format("Matroska", ".mkv", "video", "video_encoder", DISPLAY_TYPES, any_channels=False),
    Format("video", _VIDEO, "video"),
)
BY_SUFFIX = {suffix: entry for entry in FORMATS for suffix in entry.suffixes.split()}


def is_named_ome(path: Path) -> bool:
    """Tell whether a name asks for OME-TIFF or OME-Zarr."""
    return ".ome." in path.name.lower()


def plugin_for(path: Path) -> str | None:
    """Return the first installed plugin of imageio for a path's extension."""
    from imageio.config import known_extensions, known_plugins
    from PIL import Image

    if Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN:
        return "pillow"
    names = [name for kind in known_extensions.get(path.suffix.lower(), ()) for name in kind.priority]
    # FreeImage's plugins go last, since they load without the library that they need.
    for name in sorted(names, key=lambda name: name.endswith("-FI")):
        with suppress(ImportError):
            if name not in _BARRED_PLUGINS and known_plugins[name].plugin_class:
                return name
    return None


def known_format(path: Path) -> Format | None:
    """Return the format in which a path can be read: one of the table, or any other that imageio knows."""
    suffix = path.suffix.lower()
    if suffix in BY_SUFFIX or suffix in _DOCUMENTS or not (plugin := plugin_for(path)):
        return BY_SUFFIX.get(suffix)
    return Format(suffix[1:].upper(), suffix, {"pillow": "pictures", "tifffile": "tiff"}.get(plugin, "plugins"))


@cache
def _written_by_pillow(suffix: str) -> Format | None:
    """Return any other format from which imageio gets back what it wrote. An icon, for one, would be resized."""
    import imageio.v3 as iio

    trial = np.random.default_rng(0).integers(256, size=(3, 301, 3), dtype=np.uint8)
    with suppress(OSError, ValueError, KeyError, TypeError):
        encoded = iio.imwrite("<bytes>", trial, plugin="pillow", extension=suffix, is_batch=False)
        if np.array_equal(iio.imread(encoded, plugin="pillow"), trial):
            return _picture(suffix[1:].upper(), suffix, 65_535)
    return None


def format_of(path: Path, *, writing: bool = False) -> Format:
    """Return the format that a path's extension names."""
    usable = {suffix: entry for suffix, entry in BY_SUFFIX.items() if not writing or (entry.writer and suffix != ".fz")}
    suffix, entry = path.suffix.lower(), known_format(path)
    if writing and suffix not in usable:
        entry = _written_by_pillow(suffix) if entry and entry.reader == "pictures" and suffix not in _NOT_RGB else None
    if not entry:
        verb = "write" if writing else "read"
        raise FileError(f"{path}: cannot {verb} the extension {path.suffix!r}; use one of {' '.join(usable)}")
    return entry


def handler(path: Path, *, writing: bool = False) -> ModuleType:
    """Import the module that reads or writes a path."""
    entry = format_of(path, writing=writing)
    try:
        if entry.library:
            importlib.import_module(entry.library)
        return importlib.import_module(f"{__name__}.{entry.writer if writing else entry.reader}")
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0].replace("PIL", "pillow").replace("_", "-")
        raise ImportError(f"{path}: {entry.name} files need {library}: pip install {library}", name=library) from error
