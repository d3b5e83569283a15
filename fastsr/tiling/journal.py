"""The record of which tiles of an output on disk are finished, so that an interrupted run can go on.

It is a text file, named as the partial output with one more suffix: a line of JSON that identifies the run, then a line
for each finished tile.
"""

import json
import logging
import zlib
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core.files import flush, replacing
from fastsr.core.grid import Box
from fastsr.core.version import __version__
from fastsr.model.burst import Burst
from fastsr.solve.plan import Plan
from fastsr.tiling.job import Report

_WRITER = {"format": 2, "version": __version__}

_log = logging.getLogger(__name__)


def fingerprint(burst: Burst, plan: Plan) -> dict[str, int]:
    """Return checksums of the frames, and of all in the plan that bears on the image."""
    # The rehearsal depends on the tiles, which may change. A prior of the user's may show only its address.
    bearing = replace(plan, rehearsal=None, holdout_gain=None, decisions=())
    prior = type(plan.prior).__name__, getattr(plan.prior, "__dict__", None)
    settings = vars(bearing) | {"prior": prior}, burst.dtype, burst.mosaic, burst.pattern
    return {"frames": burst.stack.checksum(), "settings": _checksum(settings)}


def _checksum(value: Any) -> int:
    """Return that of arrays, plain values, and records of them. The `repr` of a large array would leave most out."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if is_dataclass(value):
        value = type(value).__name__, *(getattr(value, field.name) for field in fields(value))
    elif isinstance(value, dict):
        value = list(value.items())
    return zlib.crc32(repr(list(map(_checksum, value)) if isinstance(value, tuple | list) else value).encode())


def resume(path: Path, identity: dict[str, int]) -> dict[Box, Report]:
    """Return the tiles that an earlier run with this identity finished, and leave the file ready for more."""
    # A last line without its end was cut short.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    found: dict[str, Any] = json.loads(lines[0]) if lines else _WRITER | identity
    if any(found.get(key) != value for key, value in _WRITER.items()):
        _log.warning("%s was begun by another version of fastsr, so it is started afresh", path.with_suffix(""))
        lines = []
    elif what := [key for key in identity if found.get(key) != identity[key]]:
        raise ValueError(
            f"{path.with_suffix('')} holds an unfinished run that differs in its {what[0]}; delete it to start afresh"
        )
    with replacing(path, overwrite=True) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines or [json.dumps(_WRITER | identity)]))
    return {
        Box.between(corner, stop): Report(costs, status, np.array(trusted))
        for corner, stop, costs, status, trusted in map(json.loads, lines[1:])
    }


def record(path: Path, tile: Box, report: Report) -> None:
    """Note that a tile has been written."""
    flush(path.with_suffix(""))  # or a loss of power could leave the note without the pixels
    entry = [tile.corner, tile.stop.tolist(), list(map(float, report.costs)), report.status, report.trusted.tolist()]
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
