"""What a finished run prints, for people or for scripts."""

import json
from argparse import Namespace
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from fastsr import Result, io
from fastsr.cli.outputs import extras

_MOST_NAMES = 3  # of skipped files
_FACTS = ("reference", "used", "rejected", "trust", "coverage", "holdout_gain", "verdict", "status", "tiles")


def announce(options: Namespace, footage: io.Footage, written: io.Written, result: Result | None) -> None:
    """Print the summary. A video has no `result`."""
    if options.json:
        print(json.dumps(_plain(_facts(options, footage, written, result)), allow_nan=False))
    elif not options.quiet:
        print(result or f"Restored {len(footage.frames)} frames.")
        print(*_lines(options, footage, written, result), sep="\n")


def _lines(options: Namespace, footage: io.Footage, written: io.Written, result: Result | None) -> list[str]:
    lines = []
    if footage.fields:
        lines.append(f"The frames are interlaced, {footage.fields} field first: each field counts as one.")
    if footage.planes:
        lines.append(f"{len(footage.planes)} planes were restored with one motion. The figures are the middle one's.")
    if skipped := [path.name for path in footage.skipped]:
        more = f" and {len(skipped) - _MOST_NAMES} more" if len(skipped) > _MOST_NAMES else ""
        lines.append(f"Not taken for frames: {', '.join(skipped[:_MOST_NAMES])}{more}.")
    if written.clipped:
        advice = "" if io.is_video(written.path) else "; a .tif with --dtype float32 keeps them"
        lines.append(f"{written.clipped} pixels were clipped to the range of {written.dtype}{advice}.")
    if written.missing:
        lines.append(f"{written.missing} pixels had no value, and were stored as {written.missing_as}.")
    if written.gain != 1:
        lines.append(f"Values were multiplied by {written.gain:.6g} for the range of {written.dtype}.")
    if written.dropped:
        advice = " (--keep-location keeps the location)" if "location" in written.dropped else ""
        lines.append(f"Not kept in {written.path.name}: {', '.join(written.dropped)}{advice}.")
    kind, raw = str(written.dtype), footage.frame_metadata[(result and result.reference) or 0].raw
    if written.developed and raw:
        stops = "" if written.dtype.kind == "f" else f" at {np.log2(raw.exposure):+.1f} stops"
        kind += f", developed from raw{stops}"
    elif written.developed:
        kind += ", tone-mapped from HDR"
    return [*lines, f"Wrote {', '.join([f'{options.output} ({kind})', *map(str, extras(options).values())])}."]


def _facts(options: Namespace, footage: io.Footage, written: io.Written, result: Result | None) -> dict[str, Any]:
    facts = {"output": written.path, "frames": footage.names, "skipped": footage.skipped, "fields": footage.fields}
    facts["planes"] = len(footage.planes) or 1
    facts |= {name: getattr(written, name) for name in ("dtype", "clipped", "missing", "gain", "developed", "dropped")}
    if result is None:
        return facts
    described = {
        "shape": result.image.shape,
        "scale": result.grid.scale,
        "origin": result.grid.box.corner,
        "motion": result.motion.model,
        "settings": result.settings | {"pattern": np.std(result.settings["pattern"])},
        "files": {name: path.absolute() for name, path in extras(options).items()},
    }
    return facts | described | {name: getattr(result, name) for name in _FACTS}


def _plain(value: Any) -> Any:
    """Return a value in the types that JSON has, which has no infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if is_dataclass(value):
        return _plain({"type": type(value).__name__} | {each.name: getattr(value, each.name) for each in fields(value)})
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
