"""Read frames from files and write results to them. Decoders are imported when first used."""

from fastsr.io.colour import RawColour, Signal
from fastsr.io.conversion import Written
from fastsr.io.destination import check_output
from fastsr.io.errors import FileError
from fastsr.io.lazy import LazyFrames
from fastsr.io.metadata import MARKER, Metadata
from fastsr.io.reading import Footage, read
from fastsr.io.recording import Recording
from fastsr.io.store import Store, create
from fastsr.io.writing import is_video, write, write_video

__all__ = [
    "MARKER",
    "FileError",
    "Footage",
    "LazyFrames",
    "Metadata",
    "RawColour",
    "Recording",
    "Signal",
    "Store",
    "Written",
    "check_output",
    "create",
    "is_video",
    "read",
    "write",
    "write_video",
]
