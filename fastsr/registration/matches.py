"""Telling a frame that matches the reference from one that was merely fitted to it."""

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import corners, transform
from fastsr.registration.correlation import significance
from fastsr.registration.pyramid import Level, coarse

SURE = 0.75
"""The agreement of pictures that leaves no doubt."""
GOOD = 0.5
"""The agreement of frames that show the same thing."""
FOREIGN = 0.3
"""The agreement below which a frame may show something else."""
SIGNIFICANT = 6.5
"""Deviations of correlation that chance does not give. The best of all shifts of a foreign frame has about 4.5."""

_MOST_SOURCES = 0.75  # the share of the reference's sources that no foreign frame shows
_JUDGED_SIDE = 72  # pixels of the largest square level on which pictures are compared
_CHANCE = 18.0  # the agreement that a foreign picture can reach by a shift, times the side of the level
_FAIR = 0.27, 0.55  # the least and the most agreement that is asked for on that account
_BENT = 10.0  # deviations; the best of all homographies has up to 9, and a picture with less is a pixel out of place
_BENDING = 3  # deviations that are asked for, times the logarithm of one more than the pixels by which a fit bends
_LEAD, _BENT_LEAD = 1.6, 2.2  # how many times the best other shift a weak match must be, and one that is bent


def judging(levels: list[Level]) -> Level:
    """Return the level on which fits are compared. Blur leaves pictures their shapes, but drowns sources in noise."""
    return coarse(levels, _JUDGED_SIDE) if levels[0].marks is None else levels[0]


def unmatched(levels: list[Level], matrices: Array, scores: Array, shape: Shape) -> Array:
    """Return the views that neither agree well with the reference, nor far better than chance would have them."""
    finest, judge = levels[0], judging(levels)
    if not len(weak := np.flatnonzero(scores < (SURE if finest.marks is None else _MOST_SOURCES))):
        return weak
    # The further a fit has bent a frame, the more it has tried, and the more chance can give.
    bending = np.ptp(transform(matrices[weak], corners(shape)) - corners(shape), axis=1).max(axis=1) / finest.step
    needed = np.minimum(_BENDING * np.log1p(bending), _BENT)
    fair = (finest.marks is None) & (scores[weak] >= np.clip(_CHANCE / np.sqrt(np.prod(judge.shape)), *_FAIR))
    least = _BENT if finest.marks is None else SIGNIFICANT
    for level in [judge] if judge is finest else [judge, finest]:
        deviations, lead = significance(level.select(weak), matrices[weak])
        unclear = (deviations < least) | (lead < np.where(needed < SIGNIFICANT, _LEAD, _BENT_LEAD))
        left = (deviations < needed) | (unclear & ~fair)
        if not len(weak := weak[left]):
            break
        needed, fair = needed[left], fair[left]
    return weak
