"""When the frames of a video are shown, and what else its files hold for a video that is made from it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple


class Excerpt(NamedTuple):
    """The sound of a file: `shift` seconds take it to the frames' timeline, on which it runs from `start` to `end`."""

    path: Path
    codecs: Hashable  # equal for files whose packets fit into the same tracks
    shift: Fraction = Fraction(0)
    start: Fraction | float = -math.inf
    end: Fraction | float = math.inf

    def within(self, start: Fraction | float, end: Fraction | float) -> "Excerpt":
        """Return the part between two times."""
        return self._replace(start=max(self.start, start), end=min(self.end, end))


@dataclass(frozen=True)
class Recording:
    """The timing and the sound of the frames that were read. Several files follow each other without a pause.

    Attributes
    ----------
    tick : fractions.Fraction
        The seconds in a unit of `times`.
    times : tuple of int
        When each frame starts, and then when the last ends. Empty if the frames are no part of one timeline.
    sound : tuple of Excerpt
        The parts of the files from which a video output takes it.
    tags : tuple of (str, str)
        Those of the first file that stay true of the output, such as its date.
    left_behind : tuple of str
        What no video output keeps.
    """

    tick: Fraction
    times: tuple[int, ...] = field(repr=False)
    sound: tuple[Excerpt, ...] = ()
    tags: tuple[tuple[str, str], ...] = ()
    left_behind: tuple[str, ...] = ()

    @staticmethod
    def joined(parts: Sequence["Recording"]) -> "Recording":
        """Return that of whole files, one after the other."""
        tick = min(part.tick for part in parts)
        times, sound = [math.floor(parts[0].times[0] * parts[0].tick / tick)], list[Excerpt]()
        for number, part in enumerate(parts):
            start = times[-1] * tick
            shift = start - part.times[0] * part.tick
            times += [math.floor((time * part.tick + shift) / tick) for time in part.times[1:]]
            bounds = start if number else -math.inf, times[-1] * tick if number + 1 < len(parts) else math.inf
            sound += [excerpt._replace(shift=shift).within(*bounds) for excerpt in part.sound]
        left_behind = dict.fromkeys(name for part in parts for name in part.left_behind)
        return Recording(tick, tuple(times), tuple(sound), parts[0].tags, tuple(left_behind))

    def selected(self, frames: Sequence[int], step: int) -> "Recording":
        """Return that of some of the frames, of which the last stands for `step` of them."""
        count, stop = len(self.times) - 1, frames[-1] + step
        times = (*(self.times[frame] for frame in frames), self.times[min(stop, count)])
        bounds = times[0] * self.tick if frames[0] else -math.inf, times[-1] * self.tick if stop < count else math.inf
        return replace(self, times=times, sound=tuple(excerpt.within(*bounds) for excerpt in self.sound))

    def untimed(self) -> "Recording":
        """Return that of frames that are out of order, or among pictures."""
        lost = ("sound", "timestamps") if self.sound else ("timestamps",)
        return replace(self, times=(), sound=(), left_behind=lost + self.left_behind)

    def of_fields(self, interlaced: Sequence[bool]) -> "Recording":
        """Return that in which each frame that is `interlaced` is two, of half the duration."""
        starts = []
        for (start, end), split in zip(pairwise(self.times), interlaced, strict=True):
            starts += [2 * start, start + end] if split else [2 * start]
        return replace(self, tick=self.tick / 2, times=(*starts, 2 * self.times[-1]))
