"""From what files say to the keywords of `fastsr.super_resolve`, and from its result to those of the writers."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsr.core.version import __version__
from fastsr.io.coordinates import Coordinates
from fastsr.io.metadata import MARKER, Restoration
from fastsr.io.reading import Footage

if TYPE_CHECKING:
    from fastsr.result import Result

_MOST_NAMES = 100  # of frames, in a history


def keywords_for(footage: Footage) -> dict[str, Any]:
    """Return all that the files know, as keywords of `fastsr.super_resolve`.

    Parameters
    ----------
    footage : Footage

    Returns
    -------
    dict
        Those of `masks`, `bayer`, `saturation`, `pointing` and `exposure_times` that the files give. For a map,
        `inpaint` keeps nodata as nodata; for FITS, `weight_map` asks for the weight plane.
    """
    each, first = footage.frame_metadata, footage.metadata
    # The frames of one cube share a header, which says nothing of how they differ.
    several = len({id(metadata) for metadata in each}) == len(each) > 1
    located = sum(metadata.located for metadata in each) > 1
    times = [metadata.exposure_time for metadata in each]
    keywords = {
        "masks": footage.masks,
        "bayer": footage.bayer,
        "saturation": first.saturation,
        "pointing": Coordinates(each, footage.frames.shape[1:3])
        if located and (several or first.unpadded_shape)
        else None,
        "exposure_times": np.array(times) if all(times) and len(set(times)) > 1 else None,
        "inpaint": False if first.geo else None,
        "weight_map": True if first.fits_header else None,
    }
    return {name: value for name, value in keywords.items() if value is not None}


def placement_for(result: "Result", footage: Footage) -> dict[str, Any]:
    """Return the keywords of `write`, `write_volume` and `create` that describe a result truly.

    Parameters
    ----------
    result : fastsr.Result
    footage : Footage
        What it was made from.

    Returns
    -------
    dict
        `scale`, `origin` and the reference frame's `metadata`. If the reference is the mean, that is one frame's,
        with the way from it to the mean. It also holds the history, and the weights and errors for a FITS file.
    """
    frame = _describing_frame(result, footage)
    restoration = Restoration(
        matrix=result.motion.matrices[frame],
        gain=float(result.lighting.gains[frame]),
        count=len(result.used),
        history=_history(result, footage),
        has_gaps=result.may_have_gaps,
        weights=result.weight_map,
        errors=result.std,
    )
    metadata = replace(footage.frame_metadata[frame], restoration=restoration, inputs=footage.metadata.inputs)
    metadata = replace(metadata, raw=metadata.raw and metadata.raw.bracketed(result.lighting.gains[result.used]))
    return {"metadata": metadata, "scale": tuple(result.grid.scale.tolist()), "origin": result.grid.box.corner}


def _describing_frame(result: "Result", footage: Footage) -> int:
    """Return the reference or, for the mean, the first frame with coordinates whose matrix is most of its motion."""
    if result.reference is not None:
        return result.reference
    bent = result.motion.flow_reach(result.used)[:, 0]
    lost = [not footage.frame_metadata[frame].located for frame in result.used]
    return int(result.used[np.lexsort(np.stack([bent, np.array(lost)]))[0]])


def _history(result: "Result", footage: Footage) -> tuple[str, ...]:
    reference = "the mean of the frames" if result.reference is None else footage.names[result.reference]
    rows, columns = result.grid.scale
    return (
        f"{MARKER} {__version__}: {len(result.used)} of {len(footage.names)} frames, at {rows:g} x {columns:g}",
        f"Grid and brightness of {reference}; {result.motion.model} motion",
        f"Prior {type(result.settings['prior']).__name__}, loss {type(result.settings['loss']).__name__}",
        *(f"Used {footage.names[frame]}" for frame in result.used[:_MOST_NAMES]),
        *(f"Left out {footage.names[frame]}: {why}" for frame, why in list(result.rejected.items())[:_MOST_NAMES]),
    )
