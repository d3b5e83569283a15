"""The main command: files in, an image or a video out."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from tqdm import tqdm

import fastsr
from fastsr import io
from fastsr.cli import outputs
from fastsr.cli.balance import balanced, exposed
from fastsr.cli.inputs import open_footage, staged
from fastsr.cli.keywords import keywords_of
from fastsr.cli.options import parser
from fastsr.cli.summary import announce
from fastsr.core.grid import Box, Grid
from fastsr.tiling.delivery import MEMORY

__all__ = ["parser", "run"]


def run(options: Namespace) -> None:
    """Check all that can be checked, then restore, write and sum up."""
    outputs.check(options)
    keywords = keywords_of(options)
    footage = balanced(open_footage(options), options.white_balance)
    outputs.check(options, footage.metadata)
    footage = exposed(footage, options.exposure, options.dtype)
    box = options.roi and Box(options.roi[:2], options.roi[2:])
    grid = Grid.of(footage.frames.shape[1:3], options.scale, box)
    shape = (*grid.image_shape, *((3,) if footage.bayer else footage.frames.shape[3:]))
    io.check_output(options.output, overwrite=options.overwrite, shape=shape)

    if footage.bayer:
        keywords["bayer"] = footage.bayer
    if footage.metadata.saturation:
        keywords.setdefault("saturation", footage.metadata.saturation)
    with ExitStack() as stack:
        if options.scheduler:
            keywords["client"] = stack.enter_context(_client(options.scheduler))
        if io.is_video(options.output):
            written, result = _video(options, footage, keywords), None
        else:
            written, result = _image(options, footage, keywords, grid, shape)
    announce(options, footage, written, result)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ImportError("--scheduler needs Dask: pip install distributed") from error
    return Client(address)  # type: ignore[no-untyped-call]


def _video(options: Namespace, footage: io.Footage, keywords: dict[str, Any]) -> io.Written:
    if options.window is not None:
        keywords = keywords | {"window": options.window}
    images = fastsr.super_resolve_video(footage.frames, options.scale, masks=footage.masks, **keywords)
    with tqdm(images, total=len(footage.frames), unit="frame", leave=False, disable=options.quiet or None) as shown:
        return io.write_video(
            options.output,
            shown,
            metadata=footage.metadata,
            scale=options.scale,
            dtype=options.dtype,
            overwrite=options.overwrite,
        )


def _image(
    options: Namespace, footage: io.Footage, keywords: dict[str, Any], grid: Grid, shape: tuple[int, ...]
) -> tuple[io.Written, fastsr.Result]:
    memory, store, figure = options.memory or MEMORY, None, None
    placement: dict[str, Any] = {"metadata": footage.metadata, "scale": tuple(grid.scale), "origin": grid.box.corner}
    storage = {"dtype": options.dtype, "overwrite": options.overwrite}
    if options.std:
        keywords["uncertainty"] = True
    # The report can do without the weights, which take as much room as the frames do in float32.
    if options.save_weights or (options.report and 4 * math.prod(footage.frames.shape[:3]) <= memory):
        keywords["return_weights"] = True

    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(quiet=options.quiet))
        frames, masks = (
            stack.enter_context(staged(each, memory, math.prod(grid.image_shape), options.output.parent))
            for each in (footage.frames, footage.masks)
        )
        if 4 * math.prod(shape) > memory / 2:
            store = stack.enter_context(_resumable(options, shape, placement | storage))
        result = fastsr.super_resolve(frames, options.scale, masks=masks, out=store, progress=progress, **keywords)
        placement["metadata"] = metadata = footage.frame_metadata[result.reference or 0]
        if metadata.raw:
            raw = metadata.raw.bracketed(result.lighting.gains[result.used])
            placement["metadata"] = metadata = replace(metadata, raw=raw)
        if store:
            store.metadata = metadata
        if options.report:  # drawn here, since a store is gone after the block
            develop = metadata.raw.develop if metadata.raw and shape[2:] == (3,) else None
            figure = fastsr.plot.report(result, frames, bayer=footage.bayer, develop=develop)
    written = (store and store.written) or io.write(options.output, result.image, **placement | storage)
    outputs.write_extras(options, result, figure, placement)
    return written, result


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
