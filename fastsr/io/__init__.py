"""Read frames from files and write results to them. Decoders are imported when first used."""

from fastsr.io.bridge import keywords_for, placement_for
from fastsr.io.colour import RawColour, Signal
from fastsr.io.destination import check_output
from fastsr.io.errors import FileError
from fastsr.io.lazy import LazyFrames
from fastsr.io.metadata import MARKER, Georeference, Metadata
from fastsr.io.output import Written
from fastsr.io.reading import Footage, read
from fastsr.io.recording import Recording
from fastsr.io.store import Store, create
from fastsr.io.writing import is_video, write, write_video, write_volume

__all__ = [
    "MARKER",
    "FileError",
    "Footage",
    "Georeference",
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
    "keywords_for",
    "placement_for",
    "read",
    "write",
    "write_video",
    "write_volume",
]
