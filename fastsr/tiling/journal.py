"""The record of which tiles of an output on disk are finished, so that an interrupted run can go on."""

import json
import zlib
from pathlib import Path

import numpy as np

from fastsr.core.grid import Box
from fastsr.tiling.tiles import Job, Solution

_FORMAT = 1


def fingerprint(job: Job) -> dict[str, int]:
    """Return checksums of a job's frames and of its settings."""
    plan, camera = job.plan, job.plan.camera
    settings = repr(
        (
            plan.grid,
            type(plan.prior).__name__,
            getattr(plan.prior, "__dict__", None),
            plan.loss,
            plan.solver,
            plan.refining,
            plan.spread,
        )
    )
    total = zlib.crc32(
        repr((settings, camera.psfs, camera.reference, camera.noise.slope, job.burst.dtype, job.burst.mosaic)).encode()
    )
    shading = job.burst.shaded and job.burst.shaded.shading
    for array in (
        camera.motion.matrices,
        camera.motion.nodes,
        camera.lighting,
        shading,
        camera.noise.sigmas,
        camera.frames,
        plan.start,
    ):
        total = zlib.crc32(np.asarray(0 if array is None else array).tobytes(), total)
    return {"frames": job.burst.stack.checksum(), "settings": total}


class Journal:
    """A text file: a line of JSON that identifies the run, then a line for each finished tile."""

    def __init__(self, path: Path, identity: dict[str, int]) -> None:
        self.path, header = path, {"format": _FORMAT, **identity}
        # A last line without its end was cut short.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        if lines and (found := json.loads(lines[0])) != header:
            what = next(key for key in header if found.get(key) != header[key])
            raise ValueError(
                f"{path.with_suffix('')} holds an unfinished run that differs in its {what}; delete it to start afresh"
            )
        self.finished: dict[Box, Solution] = {}
        for corner, stop, costs, converged, trusted in map(json.loads, lines[1:]):
            self.finished[Box.between(corner, stop)] = Solution(costs, converged, np.array(trusted))
        path.write_text("".join(f"{line}\n" for line in lines or [json.dumps(header)]))

    def record(self, tile: Box, solution: Solution) -> None:
        """Note that a tile has been written."""
        entry = [
            tile.corner,
            tile.stop.tolist(),
            list(map(float, solution.costs)),
            bool(solution.converged),
            solution.trusted.tolist(),
        ]
        with self.path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
