"""From paths, folders and globs to the files that hold the frames, in order."""

import glob
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from fastsr.io.clip import Clip, Hints
from fastsr.io.errors import FileError, blame
from fastsr.io.formats import BY_SUFFIX, format_of, handler, known_format

PathLike = str | os.PathLike[str]
Sources = PathLike | Iterable[PathLike]


def as_paths(sources: Sources) -> list[Path]:
    """Return one source or several as a list of paths."""
    return [Path(source).expanduser() for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def is_single(path: Path) -> bool:
    """Tell whether a path is one input, as a file or a Zarr store is, and not a folder of inputs."""
    return path.is_file() or (path.is_dir() and path.suffix.lower() == ".zarr")


def expand(source: Path) -> list[Path]:
    """Return the inputs that a path, folder or glob may mean, sorted as people number them."""
    if is_single(source):
        return [source]
    from natsort import natsorted, ns

    matches = source.iterdir() if source.is_dir() else map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
    found = [path for path in matches if is_single(path) and not path.name.startswith(".")]
    return natsorted(found, alg=ns.PATH | ns.IGNORECASE)


def find(sources: Sources, exclude: Sources, hints: Hints) -> tuple[list[Clip], list[Path]]:
    """Return the clips to read, and the files of folders and globs that were passed over."""
    patterns, groups = as_paths(exclude), []
    excluded = {path.resolve() for pattern in patterns for path in expand(pattern)}

    def is_wanted(path: Path) -> bool:
        return path.resolve() not in excluded and not any(fnmatchcase(path.name, str(each)) for each in patterns)

    for source in as_paths(sources):
        found = expand(source)
        if not found and not source.exists():
            raise FileNotFoundError(f"{source}: no such file or folder, and no file matches it")
        groups.append((source, list(filter(is_wanted, found))))
    hints = replace(hints, alone=len(groups) == 1)
    clips, skipped, named = [], [], set()
    for source, found in groups:
        if is_single(source):
            clips += [_describe(path, hints) for path in found]
            named.add(source.absolute())
        else:
            chosen = _choose(source, found, hints)
            taken = {clip.path for clip in chosen}
            clips += chosen
            skipped += [path for path in found if path.absolute() not in taken]
    # A folder or glob of nothing but earlier output counts only if all the other sources are such too.
    if not all(clip.marked for clip in clips):
        skipped += [clip.path for clip in clips if clip.marked and clip.path not in named]
        clips = [clip for clip in clips if not clip.marked or clip.path in named]
    if not clips:
        raise FileError("no input files are given, or all are excluded")
    return _without_companions(clips), [path for path in skipped if path.absolute() not in named]


def _describe(path: Path, hints: Hints) -> Clip:
    describe = handler(path).describe
    with blame(path):
        clip: Clip = describe(path.absolute(), hints)
    return clip


def _choose(source: Path, found: list[Path], hints: Hints) -> list[Clip]:
    """Take the files of the commonest format; a file of another format is a stray, even if it cannot be read."""
    outcomes: dict[Path, Clip | Exception] = {}
    for path in found:
        if known_format(path):
            try:
                outcomes[path] = _describe(path, replace(hints, alone=False))
            except (FileError, OSError, ImportError) as error:
                outcomes[path] = error
    # Extensions that only imageio knows are also those of other files, such as saved motion.
    readable = {path.suffix.lower() for path, outcome in outcomes.items() if isinstance(outcome, Clip)}
    outcomes = {
        path: each for path, each in outcomes.items() if path.suffix.lower() in {*BY_SUFFIX, *readable}
    } or outcomes
    if not outcomes:
        raise FileError(f"{source}: no image or video files found; the known extensions are {' '.join(BY_SUFFIX)}")
    fresh = [path for path, outcome in outcomes.items() if not (isinstance(outcome, Clip) and outcome.marked)]
    candidates = fresh or list(outcomes)
    formats = Counter(map(format_of, candidates))
    # A phone keeps a short video beside each live photo.
    ranks = {entry: (count, entry.reader != "plugins", entry.reader != "video") for entry, count in formats.items()}
    commonest, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    if others and ranks[others[0]] == ranks[commonest]:
        example = next(path.suffix for path in candidates if format_of(path) == commonest)
        raise FileError(
            f"{source}: holds as many {commonest.name} as {others[0].name} files; "
            f"name the frames, or give a glob such as '*{example}'"
        )
    chosen = [path for path in candidates if format_of(path) == commonest]
    if len(chosen) == 1 and hints.alone:
        return [_describe(chosen[0], hints)]
    clips = []
    for path in chosen:
        outcome = outcomes[path]
        if isinstance(outcome, Exception):
            raise outcome
        clips.append(outcome)
    return clips


def _without_companions(clips: list[Clip]) -> list[Clip]:
    """Read an OME set that spans several files once, not once for each file."""
    covered: set[Path] = set()
    for clip in clips:
        if clip.companions and clip.path.resolve() not in covered:
            covered |= clip.companions
    return [clip for clip in clips if clip.path.resolve() not in covered]
