"""The main command: files in, an image or a video out."""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

import fastsr
from fastsr import io
from fastsr.cli import outputs
from fastsr.cli.balance import balanced, exposed
from fastsr.cli.calibration import calibrated, dtype_for
from fastsr.cli.inputs import held, open_footage
from fastsr.cli.keywords import keywords_of
from fastsr.cli.options import parser
from fastsr.cli.summary import announce
from fastsr.core.grid import Box, Grid
from fastsr.io.formats import format_of
from fastsr.tiling.delivery import MEMORY

__all__ = ["parser", "run"]

_OF_FILES_FOR_ONE_IMAGE = ("pointing", "exposure_times", "weight_map")  # which a video does not take
_SAMPLE_BYTES = 4  # of float32


def run(options: Namespace) -> None:
    """Check all that can be checked, then restore, write and sum up."""
    outputs.check(options)
    keywords = keywords_of(options)
    footage = balanced(open_footage(options), options.white_balance)
    footage, calibration = calibrated(options, footage)
    outputs.check(options, footage.metadata)
    if footage.planes:
        outputs.check_volume(options)
    footage = exposed(footage, options.exposure, options.dtype)
    options.dtype = dtype_for(options, footage)
    box = options.roi and Box(options.roi[:2], options.roi[2:])
    _checked_shape(options, footage, Grid.of(footage.frames.shape[1:3], options.scale, box))

    weight_map = format_of(options.output, writing=True).name == "FITS"
    keywords = io.keywords_for(footage) | {"weight_map": weight_map} | calibration | keywords
    with ExitStack() as stack:
        if options.scheduler:
            keywords["client"] = stack.enter_context(_client(options.scheduler))
        if io.is_video(options.output):
            written, result = _video(options, footage, keywords), None
        elif footage.planes:
            written, result = _volume(options, footage, keywords)
        else:
            written, result = _image(options, footage, keywords)
    announce(options, footage, written, result)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ImportError("--scheduler needs Dask: pip install distributed") from error
    return Client(address)  # type: ignore[no-untyped-call]


def _video(options: Namespace, footage: io.Footage, keywords: dict[str, Any]) -> io.Written:
    keywords = {name: value for name, value in keywords.items() if name not in _OF_FILES_FOR_ONE_IMAGE}
    if options.window is not None:
        keywords = keywords | {"window": options.window}
    images = fastsr.super_resolve_video(footage.frames, options.scale, **keywords)
    with tqdm(images, total=len(footage.frames), unit="frame", leave=False, disable=options.quiet or None) as shown:
        return io.write_video(
            options.output,
            shown,
            metadata=footage.metadata,
            scale=options.scale,
            dtype=options.dtype,
            overwrite=options.overwrite,
        )


def _volume(options: Namespace, footage: io.Footage, keywords: dict[str, Any]) -> tuple[io.Written, fastsr.Result]:
    """Restore and write a plane at a time, and return the result of the middle one."""
    depth, results = len(footage.planes), fastsr.super_resolve_volume(footage.planes, options.scale, **keywords)
    middle = first = next(results)
    placement = io.placement_for(first, footage)

    def images() -> Iterator[Any]:
        nonlocal middle
        for index, result in enumerate(itertools.chain([first], results)):
            middle = result if index == depth // 2 else middle
            yield result.image

    with tqdm(images(), total=depth, unit="plane", leave=False, disable=options.quiet or None) as shown:
        written = io.write_volume(options.output, shown, depth=depth, **placement, **_storage(options))
    outputs.write_extras(options, first, None, placement)
    return written, middle


def _image(options: Namespace, footage: io.Footage, keywords: dict[str, Any]) -> tuple[io.Written, fastsr.Result]:
    memory, figure, masks = options.memory or MEMORY, None, keywords.pop("masks", None)
    if options.std:
        keywords["uncertainty"] = True
    # The report can do without the weights, which take as much room as the frames do in float32.
    if options.save_weights or (options.report and _SAMPLE_BYTES * math.prod(footage.frames.shape[:3]) <= memory):
        keywords["return_weights"] = True

    def room(grid: Grid) -> io.Store | None:
        """Return a store if the image is too large for the memory. Its shape is only known now, for a union."""
        shape = _checked_shape(options, footage, grid)
        if _SAMPLE_BYTES * math.prod(shape) <= memory / 2:
            return None
        placement = {"metadata": footage.metadata, "scale": tuple(grid.scale), "origin": grid.box.corner}
        return stack.enter_context(_resumable(options, shape, placement | _storage(options)))

    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(quiet=options.quiet))
        frames, masks = held(footage.frames, memory), held(masks, memory)
        result = fastsr.super_resolve(frames, options.scale, masks=masks, out=room, progress=progress, **keywords)
        placement = io.placement_for(result, footage)
        if store := result.image if isinstance(result.image, io.Store) else None:
            store.metadata = placement["metadata"]
        if options.report:  # drawn here, since a store is gone after the block
            raw = placement["metadata"].raw
            develop = raw.develop if raw and result.image.shape[2:] == (3,) else None
            figure = fastsr.plot.report(result, frames, bayer=footage.bayer, develop=develop)
    written = (store and store.written) or io.write(options.output, result.image, **placement, **_storage(options))
    outputs.write_extras(options, result, figure, placement)
    return written, result


def _checked_shape(options: Namespace, footage: io.Footage, grid: Grid) -> tuple[int, ...]:
    """Return the shape of the image, if the output's format holds it."""
    shape = (*grid.image_shape, *((3,) if footage.bayer else footage.frames.shape[3:]))
    io.check_output(options.output, overwrite=options.overwrite, shape=shape)
    return shape


def _storage(options: Namespace) -> dict[str, Any]:
    return {"dtype": options.dtype, "overwrite": options.overwrite}


@contextmanager
def _resumable(options: Namespace, shape: tuple[int, ...], keywords: dict[str, Any]) -> Iterator[io.Store]:
    """Yield a store for the output, which outlives a failure only if there is something to resume."""
    with io.create(options.output, shape, **keywords) as store:
        try:
            yield store
        except BaseException as error:
            if not store.journal.exists():
                store.path.unlink()
            else:
                error.add_note(f"{store.path} is kept: rerun the command that made it, or delete it to start afresh")
            raise


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[fastsr.State], None]]:
    """Yield a `progress` callback that draws a bar if standard error is a terminal."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc="Measuring the frames", total=100, bar_format=layout, leave=False, disable=quiet or None) as bar:

        def advance(state: fastsr.State) -> None:
            bar.set_description_str("Restoring", refresh=False)
            bar.update(min(int(100 * state.fraction), 100) - bar.n)

        yield advance
