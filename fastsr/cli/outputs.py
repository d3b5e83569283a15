"""The files that a run writes: checked before the work, and written after it."""

import importlib
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastsr import Result, io
from fastsr.core.files import replacing
from fastsr.io.destination import check_place, require_volume_format
from fastsr.io.formats import format_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXTRAS = ("report", "std", "save_weights", "save_motion")
_SUFFIXES = {"report": ".png", "save_weights": ".npy", "save_motion": ".npz"}
_ONE_IMAGE_ONLY = (*_EXTRAS, "load_motion", "reference", "sharpest", "extent", "start", "scheduler")
_NOT_OF_A_VOLUME = ("report", "std", "save_weights", "start")


def extras(options: Namespace) -> dict[str, Path]:
    """Return the files that were asked for besides the output, by the name of their option."""
    return {name: path for name in _EXTRAS if (path := getattr(options, name))}


def check(options: Namespace, metadata: io.Metadata | None = None) -> None:
    """Fail if a file could not be written. With the input's metadata, also check its depth and all that was read."""
    paths = [options.output, *(path for name, path in extras(options).items() if name != "std" or _std_apart(options))]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("each output needs a path of its own")
    if io.is_video(options.output):
        for name in _ONE_IMAGE_ONLY:
            if getattr(options, name) is not None:
                raise ValueError(f"{_flag(name)} is for one image, and does not go with a video output")
    elif options.window is not None:
        raise ValueError("--window is for a video output, such as out.mp4; --frames chooses the frames of one image")

    inputs, overwrite = options.inputs, options.overwrite
    io.check_output(options.output, inputs=inputs, overwrite=overwrite, metadata=metadata, dtype=options.dtype)
    for name, path in extras(options).items():
        if name == "std":
            io.check_output(path, inputs=inputs, overwrite=overwrite, dtype="float32")
        elif path.suffix.lower() != _SUFFIXES[name]:
            raise io.FileError(f"{path}: the file of {_flag(name)} must end in {_SUFFIXES[name]}")
        check_place(path, inputs, metadata.inputs if metadata else (), overwrite=overwrite)
    if options.report:
        importlib.import_module("fastsr.plot")


def check_volume(options: Namespace) -> None:
    """Fail if something that was asked for is not made of a volume."""
    require_volume_format(options.output)
    for name in _NOT_OF_A_VOLUME:
        if getattr(options, name):
            raise ValueError(f"{_flag(name)} is for one image; choose a plane of the volume with --axes")


def _std_apart(options: Namespace) -> bool:
    """Tell whether the deviations get a file of their own. A FITS output holds them too, and may be named for them."""
    return options.std.resolve() != options.output.resolve() or format_of(options.output, writing=True).name != "FITS"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def write_extras(options: Namespace, result: Result, figure: "Figure | None", placement: dict[str, Any]) -> None:
    """Write the files that were asked for besides the output; `placement` holds keywords of `io.write`."""
    if options.save_motion:
        result.motion.save(options.save_motion, overwrite=options.overwrite)
    if options.save_weights and result.weights is not None:
        io.write(options.save_weights, result.weights, dtype="float32", overwrite=options.overwrite)
    if options.std and result.std is not None and _std_apart(options):
        placement = placement | {"metadata": _of_deviations(placement["metadata"])}
        io.write(options.std, result.std, dtype="float32", overwrite=options.overwrite, **placement)
    if figure:
        with replacing(options.report, overwrite=options.overwrite) as draft:
            figure.savefig(draft, metadata={"Software": io.MARKER})


def _of_deviations(metadata: io.Metadata) -> io.Metadata:
    """Return the metadata of a deviation, which has no black level or offset, and is not a colour."""
    geo, restoration = metadata.geo, metadata.restoration
    return replace(
        metadata,
        raw=None,
        icc_profile=None,
        signal=None,
        geo=geo and replace(geo, bands=tuple(band._replace(offset=0.0) for band in geo.bands)),
        restoration=restoration and replace(restoration, weights=None, errors=None),
    )
