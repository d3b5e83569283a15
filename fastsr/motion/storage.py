"""The motion file: an npz archive of plain arrays, whose checksums reveal damage."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.arrays import Array
from fastsr.core.files import replacing

VERSION = 1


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
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if (version := int(archive["fastsr_motion_version"])) <= VERSION:
                    return _fields(dict(archive))
        except Exception as error:  # what zipfile, zlib and NumPy raise for bad bytes has no common base
            raise ValueError(f"{path}: is damaged, or is not a motion file of fastsr ({error})") from error
    raise ValueError(f"{path}: is a motion file of version {version}; upgrade fastsr, which reads up to {VERSION}")


def _fields(arrays: dict[str, Array]) -> dict[str, Any]:
    matrices, nodes, spacing = arrays["matrices"], arrays.get("nodes"), int(arrays["spacing"])
    failures = dict(zip(arrays["failed_frames"].tolist(), arrays["failure_reasons"].tolist(), strict=True))
    if matrices.shape[1:] != (3, 3) or not np.isfinite(matrices).all() or not np.linalg.det(matrices).all():
        raise ValueError("its matrices are not finite, regular and 3 by 3")
    if nodes is not None and (nodes.ndim != 4 or nodes.shape[:2] != (len(matrices), 2) or not np.isfinite(nodes).all()):
        raise ValueError("its nodes do not fit its matrices")
    if spacing < 1 or not set(failures) <= set(range(len(matrices))):
        raise ValueError("its spacing or its failed frames are out of range")
    model = str(arrays["model"])
    return {"matrices": matrices, "nodes": nodes, "spacing": spacing, "model": model, "failures": failures}
