"""The motion file: an npz archive of plain arrays, whose checksums reveal damage."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.files import replacing
from fastsr.io.errors import FileError, blame

VERSION = 1
_DAMAGED = "is damaged, or is not a motion file of fastsr"
# The kinds of value, and the axes, of each array.
_LAYOUT = {
    "matrices": ("fiu", 3),
    "spacing": ("iu", 0),
    "model": ("U", 0),
    "failed_frames": ("iu", 1),
    "failure_reasons": ("U", 1),
}


def save(
    path: str | os.PathLike[str],
    matrices: Array,
    nodes: Array | None,
    spacing: int,
    model: str,
    failures: dict[int, str],
    *,
    overwrite: bool,
) -> None:
    """Write the fields of a `Motion` under exactly the given name."""
    arrays: dict[str, Any] = {
        "fastsr_motion_version": VERSION,
        "matrices": matrices,
        "spacing": spacing,
        "model": model,
        "failed_frames": np.array(list(failures), np.int64),
        "failure_reasons": np.array(list(failures.values()), str),
    }
    with replacing(path, overwrite=overwrite) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays, **({} if nodes is None else {"nodes": nodes}))


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the fields of a `Motion`."""
    with (
        Path(path).expanduser().open("rb") as file,
        blame(path, _DAMAGED),
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        arrays = {name: np.asarray(values) for name, values in archive.items()}
    if problem := _problem(arrays):
        raise FileError(f"{path}: {problem}")
    return {
        "matrices": arrays["matrices"],
        "nodes": arrays.get("nodes"),
        "spacing": int(arrays["spacing"]),
        "model": str(arrays["model"]),
        "failures": dict(zip(arrays["failed_frames"].tolist(), arrays["failure_reasons"].tolist(), strict=True)),
    }


def _problem(arrays: dict[str, Array]) -> str | None:
    def holds(name: str, kinds: str, axes: int) -> bool:
        return name in arrays and arrays[name].dtype.kind in kinds and arrays[name].ndim == axes

    if not holds("fastsr_motion_version", "iu", 0):
        return f"{_DAMAGED} (it has no version)"
    if (version := arrays["fastsr_motion_version"]) > VERSION:
        return f"is a motion file of version {version}; upgrade fastsr, which reads up to {VERSION}"
    if wrong := [name for name, layout in _LAYOUT.items() if not holds(name, *layout)]:
        return f"{_DAMAGED} (its array {wrong[0]!r} is missing or of another kind)"
    matrices, nodes, failed = arrays["matrices"], arrays.get("nodes"), arrays["failed_frames"]
    if matrices.shape[1:] != (3, 3) or not np.isfinite(matrices).all() or not np.linalg.det(matrices).all():
        return f"{_DAMAGED} (its matrices are not finite, regular and 3 by 3)"
    if nodes is not None and not (
        holds("nodes", "fiu", 4) and nodes.shape[:2] == (len(matrices), 2) and np.isfinite(nodes).all()
    ):
        return f"{_DAMAGED} (its nodes do not fit its matrices)"
    known = len(failed) == len(arrays["failure_reasons"]) and set(failed.tolist()) <= set(range(len(matrices)))
    if arrays["spacing"] < 1 or not known:
        return f"{_DAMAGED} (its spacing or its failed frames are out of range)"
    return None
