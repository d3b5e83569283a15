"""Errors that name the file and the cause, and telling a damaged file from a bug."""

import errno
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# The modules that parse files. On damaged data they raise any kind of exception, so the kind alone tells nothing.
_DECODERS = re.compile(
    r"(astropy|av|h5py|imagecodecs|imageio|numpy\.lib\.(_?format|_?npyio)\w*|numpy\._core\.memmap|PIL"
    r"|pillow_heif|rasterio|rawpy|tifffile|xml|zarr|zipfile)\."
)
_WRONG_CALL = re.compile(r"(keyword|positional)(-only)? argument|multiple values for|^Argument '")
_SYSTEM_FAULTS = (errno.ENOENT, errno.EACCES, errno.EMFILE, errno.ENFILE)


class FileError(ValueError):
    """A file cannot be read or written as asked; the message names it and the cause."""


@contextmanager
def blame(
    path: str | os.PathLike[str], verdict: str = "cannot be decoded; it may be damaged, truncated or of another format"
) -> Iterator[None]:
    """Turn what a decoder raises over a file's content into a `FileError`, and let everything else through.

    So the block's own code must check the values that a decoder gives it: what it raises counts as a bug.
    """
    try:
        yield
    except Exception as wrapper:
        # imageio reports whatever a plugin raises on opening as an OSError of its own.
        error = wrapper.__cause__ if "initializing plugin" in str(wrapper) and wrapper.__cause__ else wrapper
        calls = [_name(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
        inside = list(filter(_DECODERS.match, calls))
        if not inside or _is_misuse(error, inside) or _is_of_the_system(error):
            raise error from error.__cause__
        raise FileError(f"{path}: {verdict} ({error})") from error


def _name(frame: FrameType) -> str:
    """Return a function's dotted name. Cython may give no module, but then the name includes it."""
    return ".".join(filter(None, [frame.f_globals.get("__name__"), frame.f_code.co_name]))


def _is_misuse(error: BaseException, inside: list[str]) -> bool:
    """Tell whether a decoder objects to how it is called; `inside` are its functions that the error came through."""
    if isinstance(error, TypeError):
        from_the_file = inside[-1].endswith("from_dict")  # Zarr makes keywords of a file's JSON
        return bool(_WRONG_CALL.search(str(error))) and not from_the_file
    if isinstance(error, AttributeError):
        return inside[0].endswith(("__getattr__", "__setattr__"))
    # By name, since the deprecation warnings of astropy and NumPy do not derive from Python's.
    return any(kind.__name__.endswith(("DeprecationWarning", "FutureWarning")) for kind in type(error).__mro__)


def _is_of_the_system(error: BaseException) -> bool:
    return isinstance(error, ImportError | MemoryError) or getattr(error, "errno", None) in _SYSTEM_FAULTS
