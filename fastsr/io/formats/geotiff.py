"""GeoTIFF and COG, through rasterio."""

import errno
import warnings
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.rpc import RPC
from rasterio.windows import Window

from fastsr.core.arrays import Array
from fastsr.core.grid import affine, corners, transform
from fastsr.io.axes import Axes
from fastsr.io.clip import Clip, Hints, open_through
from fastsr.io.errors import FileError
from fastsr.io.metadata import MARKER, Band, Georeference, Metadata, Placement
from fastsr.io.output import Output

_TILE = 256
_WINDOW = 4 * _TILE
_CACHE_BYTES = 2**26  # GDAL would take a twentieth of the machine's memory
_FROM_CORNER = affine(shift=0.5)  # GDAL counts from the corner of the first pixel, and fastsr from its centre


def _open(path: Path, mode: str = "r", **options: Any) -> Any:
    """Open a file as a TIFF only: another driver would follow what it says to other files and hosts."""
    for sidecar in (path.with_name(path.name + suffix) for suffix in (".msk", ".MSK", ".ovr", ".OVR")):
        if sidecar.is_file() and np.fromfile(sidecar, "S2", 1).tolist() not in ([b"II"], [b"MM"]):
            raise FileError(f"{sidecar}: GDAL would open it with {path.name}, but it is no TIFF; move it away")
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, driver="GTiff", **options)


def metadata_of(path: Path) -> Metadata:
    """Return the map and the bands that a file describes."""
    with _open(path) as file:
        if file.dtypes[0].startswith("complex"):
            raise FileError(f"{path}: its values are complex, not real numbers")
        indices, (points, points_crs) = _bands(file), file.gcps
        crs = file.crs or points_crs
        bands = tuple(
            Band(
                file.colorinterp[index - 1].name,
                file.units[index - 1],
                file.scales[index - 1],
                file.offsets[index - 1],
                _lasting(file.tags(index)),
            )
            for index in indices
        )
        geo = Georeference(
            crs=crs.to_wkt() if crs else None,
            transform=None if file.transform.is_identity else tuple(file.transform)[:6],
            nodata=file.nodata,
            bands=bands,
            tags=_lasting(file.tags()),
            control_points=tuple((point.row, point.col, point.x, point.y, point.z) for point in points),
            rational_polynomials=file.rpcs and file.rpcs.to_dict(),
            cloud_optimized=file.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG",
        )
        names = tuple(file.descriptions[index - 1] or "" for index in indices)
        return Metadata(np.dtype(file.dtypes[0]), geo=geo, located=geo.transform is not None, channel_names=names)


def _lasting(tags: dict[str, str]) -> dict[str, str]:
    stale = ("STATISTICS_", "TIFFTAG_XRES", "TIFFTAG_YRES", "TIFFTAG_RESOL", "TIFFTAG_IMAGEDESC", "OVR_")
    return {key: value for key, value in tags.items() if not key.startswith(stale)}


def _bands(file: Any) -> list[int]:
    return [index for index in file.indexes if file.colorinterp[index - 1] != ColorInterp.alpha] or list(file.indexes)


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a file whose bands are one frame, unless `axes` says otherwise."""
    metadata = metadata_of(path)
    with _open(path) as file:
        indices, shape = _bands(file), file.shape
        masked = len(indices) < file.count or any(flags != [MaskFlags.all_valid] for flags in file.mask_flag_enums)
        marked = file.tags().get("TIFFTAG_SOFTWARE") == MARKER
    # The bands' role is whatever stands before or after YX, however they are interleaved.
    role = "C" if hints.axes is None else hints.axes.upper().replace("YX", "").strip(" ,") or "C"
    axes = Axes.resolve(path, (len(indices), *shape), role + "YX")
    masks = partial(open_through, partial(axes.reader, partial(_Bands, path, usable=True)), _in_all_bands)
    metadata = metadata.of_channels(axes.channels(0))
    return axes.clip(path, metadata, partial(_Bands, path), marked=marked, masks=masks if masked else None)


def _in_all_bands(usable: Array) -> Array:
    return np.asarray(np.atleast_3d(usable).all(axis=2))


class _Bands:
    """The values of a file, or whether each is usable, indexed as (band, row, col)."""

    def __init__(self, path: Path, *, usable: bool = False) -> None:
        self._file, self._usable = _open(path), usable
        weakref.finalize(self, self._file.close)

    def __getitem__(self, key: tuple[Any, slice, slice]) -> Array:
        file, bands = self._file, _bands(self._file)
        window, chosen = Window.from_slices(*key[1:], file.height, file.width), bands[key[0]]
        if not self._usable:
            return np.asarray(file.read(chosen, window=window))
        # GDAL heeds only the first that a file has of a mask band, nodata and alpha.
        with warnings.catch_warnings(action="ignore", category=rasterio.errors.NodataShadowWarning):
            usable: Array = file.read_masks(chosen, window=window) > 0
        if file.nodata is not None and MaskFlags.nodata not in file.mask_flag_enums[0]:
            usable &= file.read(chosen, window=window) != file.nodata
        for alpha in set(file.indexes) - set(bands):
            usable &= file.read(alpha, window=window) > 0
        return usable


def require_one_system(first: Path, first_crs: str, other: Path, other_crs: str) -> None:
    """Refuse two files whose coordinate reference systems differ in more than their wording."""
    ours, theirs = CRS.from_wkt(first_crs), CRS.from_wkt(other_crs)
    if ours != theirs:
        raise FileError(
            f"{other}: its CRS is {theirs.to_string()[:80]}, but that of {first.name} is {ours.to_string()[:80]}; "
            "exclude it, or reproject it first (gdalwarp -t_srs), which costs some of its detail"
        )


def save(path: Path, image: Output) -> None:
    """Write a tiled, compressed GeoTIFF. It is a COG if the input was, or if its name ends in .cog.tif."""
    geo = image.placement.metadata.geo
    assert geo is not None
    cloud = geo.cloud_optimized or ".cog." in image.path.name.lower()
    plain = path.with_name("plain.tif") if cloud else path
    with _reporting_short_writes(), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_CACHEMAX=_CACHE_BYTES):
        written = _write(plain, image)
        if cloud:
            options = {"compress": "deflate", "predictor": "yes", "bigtiff": "if_safer", "resampling": "average"}
            rasterio.shutil.copy(plain, path, driver="COG", **options)
        # GDAL overlooks a write that fails as the file is closed.
        with _open(path) as file:
            found = 0
            for window in image.tiles(_WINDOW):
                part = Window.from_slices(*window)
                found = zlib.crc32(file.read(window=part).data, found)
                file.read_masks(1, window=part)
        if found != written:
            raise RasterioError("the pixels were not all stored")


@contextmanager
def _reporting_short_writes() -> Iterator[None]:
    try:
        yield
    except (RasterioError, rasterio._err.CPLE_BaseError) as error:
        raise OSError(errno.EIO, f"GDAL could not write the file; the disk may be full ({error})") from error


def _write(path: Path, image: Output) -> int:
    """Write the file, and return the checksum of its pixels."""
    metadata, count, total = image.placement.metadata, int(np.prod(image.shape[2:])), 0
    geo, restoration = metadata.geo, metadata.restoration
    assert geo is not None
    bands = geo.bands if len(geo.bands) == count else ()
    rgb = [band.colour for band in bands[:3]] == ["red", "green", "blue"]
    nodata = _nodata(geo.nodata, image.dtype)
    masked = nodata is None and any(image.missing(window).any() for window in image.tiles(_WINDOW))
    image.converter.missing_as = "masked" if masked else "nodata"
    layout = {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "compress": "deflate", "zlevel": 1}
    layout |= {"bigtiff": "if_safer", "photometric": "rgb" if rgb else "minisblack", "alpha": "unspecified"}
    size = {"height": image.shape[0], "width": image.shape[1], "count": count, "dtype": image.dtype.name}
    with _open(path, "w", nodata=nodata, **size, **layout, **_coordinates(geo, image.placement, image.shape)) as file:
        history = {"PROCESSING": "; ".join(restoration.history[:3])} if restoration else {}
        file.update_tags(**_as_keywords(geo.tags) | history | {"TIFFTAG_SOFTWARE": MARKER})
        for index, (band, name) in enumerate(zip(bands, metadata.channel_names or (), strict=False), 1):
            file.set_band_description(index, name)
            file.set_band_unit(index, band.unit or "")
            file.update_tags(index, **_as_keywords(band.tags))
        if bands:
            file.scales = [band.scale / image.converter.gain for band in bands]
            file.offsets = [band.offset for band in bands]
        for window in image.tiles(_WINDOW):
            pixels, part = np.moveaxis(np.atleast_3d(image[window]), 2, 0).copy(), Window.from_slices(*window)
            if masked:
                file.write_mask(~image.missing(window), window=part)
            elif nodata is not None and not np.isnan(nodata):
                pixels[pixels == nodata] = _beside(nodata, image.dtype)
                pixels[:, image.missing(window)] = nodata
            file.write(pixels, window=part)
            total = zlib.crc32(pixels.data, total)
    return total


def _as_keywords(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key not in ("bidx", "ns")}  # rasterio's own parameters


def _nodata(value: float | None, dtype: np.dtype[Any]) -> float | None:
    """Return the input's nodata if the type holds it; otherwise NaN for floats, and for integers none."""
    if dtype.kind == "f":
        return float(dtype.type(value)) if value is not None and abs(value) <= float(np.finfo(dtype).max) else np.nan
    return value if value is not None and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None


def _beside(nodata: float, dtype: np.dtype[Any]) -> Any:
    """Return the nearest value that is not nodata, for pixels that rounding or clipping has brought to it."""
    if dtype.kind == "f":
        return np.nextafter(dtype.type(nodata), dtype.type(1 if nodata <= 0 else 0))
    return int(nodata) + (1 if nodata <= 0 else -1)


def _coordinates(geo: Georeference, placement: Placement, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the keywords that put the output on the map."""
    to_frame = placement.to_frame
    if to_frame[2, :2].any():  # a map's transform is affine
        points = corners(shape[:2])
        rows = np.linalg.lstsq(np.c_[points[:, ::-1], np.ones(4)], transform(to_frame, points)[:, ::-1])[0].T
        to_frame = np.vstack([rows, (0, 0, 1)])
    found: dict[str, Any] = {"crs": geo.crs and CRS.from_wkt(geo.crs)}
    between_corners = _FROM_CORNER @ to_frame @ np.linalg.inv(_FROM_CORNER)
    if geo.transform:
        found["transform"] = rasterio.Affine(*(np.reshape(geo.transform, (2, 3)) @ between_corners).ravel().tolist())
    elif geo.control_points:
        places = transform(np.linalg.inv(between_corners), np.array(geo.control_points, float)[:, :2]).tolist()
        found["gcps"] = [
            GroundControlPoint(*place, *point[2:]) for place, point in zip(places, geo.control_points, strict=True)
        ]
    if (old := geo.rational_polynomials) and not (to_frame[0, 1] or to_frame[1, 0]):
        new = dict(old)
        for axis, name in enumerate(("samp", "line")):
            new[f"{name}_off"] = (old[f"{name}_off"] - to_frame[axis, 2]) / to_frame[axis, axis]
            new[f"{name}_scale"] = old[f"{name}_scale"] / to_frame[axis, axis]
        found["rpcs"] = RPC(**new)
    return found
