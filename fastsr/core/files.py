"""Putting a file in place whole or not at all. Everything that fastsr saves goes through `replacing`."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast


def require_place(path: Path, *, overwrite: bool) -> None:
    """Refuse a path whose folder is missing, or which is taken and may not be replaced."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {path.parent} does not exist")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path}: already exists; set `overwrite` to replace it")


@contextmanager
def replacing(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden path for a file or folder, which takes the place of `path` once it is all on the disk.

    The block must raise if a write falls short. Python's files do; give a library `checked_file`.
    """
    target = Path(path).expanduser()
    require_place(target, overwrite=overwrite)
    with tempfile.TemporaryDirectory(prefix=".fastsr-", dir=target.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "draft" + target.suffix)
        try:
            yield draft
            for part in (*draft.rglob("*"), draft):
                flush(part)
            require_place(target, overwrite=overwrite)  # again, since writing can take hours
            _move(draft, target)
        except OSError as error:
            error.add_note(f"{target} was not written")
            raise
    flush(target.parent)


@contextmanager
def checked_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file for a library to write, and hide its descriptor.

    Given one, Pillow's JPEG encoder and NumPy's `tofile` write past Python, and overlook a short last write.
    """
    with path.open("wb") as file:
        yield cast(BinaryIO, _WithoutDescriptor(file))


class _WithoutDescriptor(io.BufferedIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def flush(path: Path) -> None:
    """Wait until what was written to a file, or the list of a folder, would outlast a loss of power."""
    if path.is_dir():
        with suppress(OSError):  # Windows and some network disks cannot flush a folder
            _synchronise(path, os.O_RDONLY)
    else:
        _synchronise(path, os.O_WRONLY)


def _synchronise(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(draft: Path, target: Path) -> None:
    if draft.is_file() and target.is_file():
        with suppress(OSError):  # some disks have no permissions
            shutil.copymode(target, draft)  # what was private stays so
    if not (draft.is_dir() and target.exists()):
        draft.replace(target)
        return
    old = target.rename(draft.with_name("old"))  # a folder cannot be renamed over another
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
