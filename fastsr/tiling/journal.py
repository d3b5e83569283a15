"""The record of which tiles of an output on disk are finished, so that an interrupted run can go on.

It is a text file: a line of JSON that identifies the run, then a line for each finished tile.
"""

import json
import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core.files import replacing
from fastsr.core.grid import Box
from fastsr.core.version import __version__
from fastsr.model.burst import Burst
from fastsr.solve.plan import Plan
from fastsr.tiling.job import Report

_WRITER = {"format": 2, "version": __version__}

_log = logging.getLogger(__name__)


def fingerprint(burst: Burst, plan: Plan) -> dict[str, int]:
    """Return checksums of the frames and of the settings."""
    camera, prior = plan.camera, (type(plan.prior).__name__, getattr(plan.prior, "__dict__", None))
    solving = (
        plan.grid,
        prior,
        plan.loss,
        plan.solver,
        plan.steps,
        plan.ftol,
        plan.faint_steps,
        plan.unaliased,
        plan.flow_rounds,
        plan.joint,
        plan.blocks,
        plan.motion_error,
    )
    imaging = camera.psfs, camera.sharpening, camera.gamma, camera.ceiling, camera.reference, camera.noise
    total = zlib.crc32(repr((solving, imaging, burst.dtype, burst.mosaic)).encode())
    motion, lighting = camera.motion, camera.lighting
    arrays = motion.matrices, motion.nodes, lighting.table, lighting.shading, camera.noise.sigmas, camera.frames
    for array in (*arrays, camera.noise.shares, burst.pattern, camera.moment and camera.moment.mask, plan.start):
        total = zlib.crc32(np.asarray(0 if array is None else array).tobytes(), total)
    return {"frames": burst.stack.checksum(), "settings": total}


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
    entry = [tile.corner, tile.stop.tolist(), list(map(float, report.costs)), report.status, report.trusted.tolist()]
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
