"""Camera raw files, through rawpy, since imageio gives only a developed picture and none of the sensor's counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
from PIL.ExifTags import Base

from fastsr.core.arrays import Array
from fastsr.io import exif
from fastsr.io.clip import BAYER_PATTERNS, Clip, Hints, Reader, upright
from fastsr.io.colour import RawColour, xyz_from_rgb
from fastsr.io.errors import FileError
from fastsr.io.formats import dng
from fastsr.io.metadata import MARKER, Metadata

_ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's code for each of LibRaw's
_HIGHLIGHTS = 99.9  # the percentile of the light that is brought to white
_MOST_FOR_HIGHLIGHTS = 4.0  # the exposure that may do so: cameras keep up to two stops above them
_LARGEST_EXPOSURE = 64.0  # six stops; beyond that the scene is simply dark
_DIMMEST_MIDTONE = 0.1  # of white, in linear light: nearly a stop below a grey card
_UNLIT = 2**-11  # of white: less is an empty sky, or lost in the error of the black level
_SURELY_LIT = 4  # standard errors by which a block's mean must lie above black
_METERED_SIDE = 500  # the least samples that metering keeps of the shorter side
_METERED_BLOCK = 8  # samples a side, whose mean has little noise


@dataclass(frozen=True)
class _Sensor:
    """Opens a file's counts, with the same black and the same white at every site."""

    path: Path
    black: float
    white: float

    def __call__(self) -> Reader:
        def read(index: int, rows: slice, cols: slice) -> Array:
            with self.path.open("rb") as file, rawpy.imread(file) as raw:
                return self.counts(raw, dng.directions(self.path))[rows, cols]

        return read

    def counts(self, raw: Any, directions: dng.Directions) -> Array:
        active = raw.raw_image[directions.active] if directions.active else raw.raw_image_visible
        stored = np.atleast_3d(active)[..., : min(raw.num_colors, 3)]
        blacks, white = _levels(raw)
        if np.any(blacks != self.black) or directions.gain_maps or directions.colour_gain_maps:
            light, mosaic = stored.astype(np.float32), stored.shape[2] < raw.num_colors
            colours = _site_colours(raw, directions) if mosaic else None
            if mosaic:  # LibRaw lists the levels as if their pattern began at its own corner
                for (row, col), colour in np.ndenumerate(raw.raw_colors_visible[:2, :2]):
                    light[row::2, col::2] -= blacks[colour]
            else:
                light -= blacks[: stored.shape[2]]
            for body in directions.gain_maps:
                dng.apply_gain_map(light, body)
            for body in directions.colour_gain_maps:  # LibRaw's colour 3 is the second green
                dng.apply_gain_map(light, body, None if colours is None else np.where(colours == 3, 1, colours))
            light[stored >= white] = self.white  # no gain makes a clipped sample known
            stored = np.rint(np.nan_to_num(light + self.black).clip(0, self.white)).astype(stored.dtype)
        counts = np.minimum(stored[directions.crop], int(self.white))  # a copy: closing the file frees its memory
        return np.asarray(counts[..., 0] if counts.shape[2] == 1 else counts)


def _site_colours(raw: Any, directions: dng.Directions) -> Array:
    return np.asarray(raw.raw_colors[directions.active] if directions.active else raw.raw_colors_visible)


def _levels(raw: Any) -> tuple[Array, float]:
    """Return the black level of each kind of site, and the count from which the sensor is no longer linear."""
    blacks = np.array(raw.black_level_per_channel, np.float32)
    kinds = 1 if raw.num_colors == 1 else 3 if raw.raw_pattern is None else raw.raw_pattern.max() + 1
    stated = min(raw.camera_white_level_per_channel or [0])
    return blacks[:kinds], float(stated if raw.white_level / 2 < stated < raw.white_level else raw.white_level)


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a Bayer, monochrome or already demosaiced raw file."""
    with path.open("rb") as file, rawpy.imread(file) as raw:
        (blacks, white), directions = _levels(raw), dng.directions(path)
        sensor = _Sensor(path, float(blacks.max()), white)
        counts, orientation = sensor.counts(raw, directions), _ORIENTATION_OF_FLIP[raw.sizes.flip]
        if min(counts.shape[:2]) < 2 or not sensor.black < sensor.white:
            raise FileError(f"{path}: damaged: its crop or its levels leave nothing")
        bayer, colour = None, None
        if counts.ndim == 3:
            colour = _colour(raw, sensor, directions, counts[::2, ::2])
        elif raw.num_colors > 1:
            bayer = _pattern(path, raw, upright(_site_colours(raw, directions)[directions.crop], orientation))
            turned = upright(counts, orientation)
            height, width = (length // 2 * 2 for length in turned.shape)
            sites = [divmod(bayer.index(letter), 2) for letter in "RGB"]
            step = 2 * max(min(height, width) // (2 * _METERED_SIDE), 1)
            sample = np.dstack([turned[row:height:step, col:width:step] for row, col in sites])
            colour = _colour(raw, sensor, directions, sample)
    tags = exif.of_file(path)
    carried = exif.portable(tags, orientation, location=hints.location)
    if directions.other_opcodes:
        carried["left_behind"] += ("lens corrections",)
    return Clip(
        path,
        1,
        counts.shape,
        Metadata(counts.dtype, raw=colour, black_level=sensor.black, saturation=sensor.white, **carried),
        sensor,
        orientation=orientation,
        bayer=bayer,
        marked=tags.get(Base.Software) == MARKER,
    )


def harmonised(clips: Sequence[Clip]) -> list[Clip]:
    """Return clips whose counts share one black and one white level, so that equal light gives equal values."""
    sensors = [clip.open for clip in clips if isinstance(clip.open, _Sensor)]
    black = max(sensor.black for sensor in sensors)
    white = min(black + min(sensor.white - sensor.black for sensor in sensors), 2**16 - 1)

    def changed(clip: Clip) -> Clip:
        raw = clip.metadata.raw and replace(clip.metadata.raw, black_level=(black,) * 3, white_level=white)
        metadata = replace(clip.metadata, raw=raw, black_level=black, saturation=white)
        return replace(clip, open=_Sensor(clip.path, black, white), metadata=metadata)

    return [changed(clip) if isinstance(clip.open, _Sensor) else clip for clip in clips]


def _pattern(path: Path, raw: Any, colours: Array) -> str:
    letters = raw.color_desc.decode()
    pattern = "".join(letters[index] for index in colours[:2, :2].flat)
    if raw.raw_pattern.shape != (2, 2) or pattern not in BAYER_PATTERNS:
        raise FileError(f"{path}: the sensor is not a Bayer mosaic; develop the frames to 16-bit TIFF first")
    return pattern


def _colour(raw: Any, sensor: _Sensor, directions: dng.Directions, sample: Array) -> RawColour:
    """Gather the colour settings; `sample` is a small image of RGB counts from which to judge the exposure."""
    choices = (raw.camera_whitebalance[:3], raw.daylight_whitebalance[:3], [1.0, 1.0, 1.0])
    gains = next(gains for gains in choices if min(gains) > 0)
    # LibRaw fills the first from the file, and the second from its table of cameras.
    matrix, camera_from_xyz = raw.color_matrix[:, :3], raw.rgb_xyz_matrix[:3]
    if not matrix.any():
        camera_from_srgb = camera_from_xyz @ xyz_from_rgb()
        sums = camera_from_srgb.sum(axis=1, keepdims=True)  # rows that sum to 1 keep balanced white white
        matrix = np.linalg.inv(camera_from_srgb / sums) if sums.all() else np.eye(3)
    colour = RawColour(
        (sensor.black,) * 3,
        sensor.white,
        tuple(gain / min(gains) for gain in gains),
        tuple(map(tuple, matrix.tolist())),
        dng_tags=directions.calibration or (dng.calibration(camera_from_xyz) if camera_from_xyz.any() else ()),
    )
    return _metered(colour, colour.linear(sample))


def _metered(colour: RawColour, light: Array) -> RawColour:
    """Expose for the highlights or, if that leaves most of what is lit too dark, for the midtones."""
    highlights = min(float(np.percentile(light.max(axis=2), _HIGHLIGHTS)), 1)
    exposure, for_midtones = 1 / max(highlights, 1 / _MOST_FOR_HIGHLIGHTS), 0.0
    side = min(_METERED_BLOCK, *light.shape[:2])
    rows, cols = (length // side for length in light.shape[:2])
    blocks = light[: rows * side, : cols * side, 1].reshape(rows, side, cols, side)
    means = blocks.mean(axis=(1, 3))
    # The black sky around a moon must not count, however much of the frame it fills.
    if len(lit := means[means > np.maximum(_UNLIT, _SURELY_LIT * blocks.std(axis=(1, 3)) / side)]):
        for_midtones = min(_DIMMEST_MIDTONE / float(np.median(lit)), _LARGEST_EXPOSURE)
    if for_midtones > exposure:
        exposure, highlights = for_midtones, min(float(light.max()), 1)  # a small lamp keeps its shape too
    return replace(colour, exposure=exposure, highlights=highlights)
