"""When the frames of a video are shown, and what else its file holds for a video that is made from it."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path


@dataclass(frozen=True)
class Recording:
    """The timing and the sound of the frames that were read.

    Attributes
    ----------
    path : pathlib.Path
        The file, from which a video output takes the sound.
    tick : fractions.Fraction
        The seconds in a unit of `times`.
    times : tuple of int
        When each frame starts, and then when the last ends. Empty if the frames are no part of one timeline.
    from_start, to_end : bool
        Whether they include the file's first frame, and its last.
    has_sound : bool
    tags : tuple of (str, str)
        Those of the file that stay true of the output, such as its date.
    left_behind : tuple of str
        What no video output keeps.
    """

    path: Path
    tick: Fraction
    times: tuple[int, ...] = field(repr=False)
    from_start: bool = True
    to_end: bool = True
    has_sound: bool = False
    tags: tuple[tuple[str, str], ...] = ()
    left_behind: tuple[str, ...] = ()

    def selected(self, frames: range | None) -> "Recording":
        """Return that of some of the frames; None stands for frames that come from several files."""
        if frames is None or frames.step < 0:
            lost = ("sound",) * self.has_sound + ("timestamps",)
            return replace(self, times=(), has_sound=False, left_behind=lost + self.left_behind)
        count = len(self.times) - 1
        end = min(frames[-1] + frames.step, count)
        times = (*self.times[frames[0] : end : frames.step], self.times[end])
        return replace(self, times=times, from_start=frames[0] == 0, to_end=end == count)

    def of_fields(self) -> "Recording":
        """Return that in which each frame is two, of half the duration."""
        halves = [time for start, end in pairwise(self.times) for time in (2 * start, start + end)]
        return replace(self, tick=self.tick / 2, times=(*halves, *(2 * end for end in self.times[-1:])))
