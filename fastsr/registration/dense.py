"""Dense motion: a flow on a grid of nodes, on top of each frame's matrix, as fine as the scene needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.burst import Burst
from fastsr.model.motion.motion import Motion, node_points, node_shape
from fastsr.registration.flow_pairs import FINE, SMOOTH, Pair, Picture
from fastsr.registration.flow_regions import simplified
from fastsr.registration.flow_step import respaced
from fastsr.registration.flow_windows import sharpened
from fastsr.registration.pyramid import Pyramid

Value = TypeVar("Value")

_WIDEST = 24  # frame pixels between two nodes; the halo of a tile grows with it
_MOST_NODES = 4_000_000  # of all frames together, unless they are about `_WIDEST` apart
_NODE_BYTES = 40  # with the copies that refining them makes
_SHARP = 0.6  # the sigma, in thumbnail pixels, of the blur under which a flow is found


@dataclass(frozen=True, eq=False)
class Thumbnails:
    """The frames of a burst as pictures, with their matrices."""

    pyramid: Pyramid
    frames: Array
    motion: Motion
    lighting: Array
    """The (K, 2) gains and offsets."""
    blur: float | None = None
    """In frame pixels; by default as little as hides a mosaic."""

    @property
    def burst(self) -> Burst:
        """The frames."""
        return self.pyramid.burst

    @property
    def step(self) -> int:
        """The frame pixels between two of a picture."""
        return self.pyramid.factor

    @property
    def others(self) -> Array:
        """The frames that count, except the reference."""
        return np.asarray(self.frames[self.frames != self.pyramid.reference])

    def _picture(self, frame: int) -> Picture:
        blur = self.blur or _SHARP * max(self.step, self.burst.pitch)
        # The mean of the frames is at hand under one blur only.
        blur = self.step if self.pyramid.reference is None else blur
        return Picture(self.burst.thumbnails(np.array([frame]), self.step, blur), self.step, self.burst.shape)

    @cached_property
    def _target(self) -> Picture:
        reference, mean = self.pyramid.reference, self.pyramid.references[0]
        return Picture(mean, self.step, self.burst.shape) if reference is None else self._picture(reference)

    def pair(self, frame: int) -> Pair:
        """Return a frame beside the reference."""
        gain, offset = self.lighting[frame].tolist()
        return Pair(self._picture(frame), self._target, (gain, offset))

    def matrix(self, frame: int) -> Motion:
        """Return a frame's motion without any flow."""
        return Motion(self.motion.matrices[[frame]])

    def map(self, action: Callable[[int], Value], frames: Array) -> list[Value]:
        """Return ``action(frame)`` for some frames, several at a time."""
        results, work = dict[int, Value](), 100.0 * len(frames) * np.prod(self._target.shape)
        self.burst.each(lambda index: results.update({index: action(int(frames[index]))}), len(frames), work)
        return [results[index] for index in range(len(frames))]


def register_dense(thumbnails: Thumbnails, spacing: int) -> Motion:
    """Return the motion with a flow added, which is found on nodes `FINE` or `SMOOTH` thumbnail pixels apart."""
    burst, step, reference = thumbnails.burst, thumbnails.step, thumbnails.pyramid.reference
    # What needs the finest flow of a thumbnail may need a finer one still.
    final = min(FINE * step, 2 * FINE) if spacing == FINE else min(SMOOTH * step, _WIDEST)
    most = min(_MOST_NODES, thumbnails.pyramid.memory / _NODE_BYTES)
    while 2 * final <= _WIDEST and burst.count * np.prod(node_shape(burst.shape, final)) > most:
        final *= 2

    nodes = np.zeros((burst.count, 2, *node_shape(burst.shape, final)), np.float32)

    def keep(frame: int, pair: Pair, flow: Motion) -> None:
        motion = respaced(flow, burst.shape, final)
        motion = motion if reference is None else sharpened(burst, frame, reference, motion, pair, fine=spacing == FINE)
        nodes[frame] = np.asarray(motion.nodes)[0]

    def follow_smoothly(frame: int) -> None:
        pair = thumbnails.pair(frame).halved
        keep(frame, pair, pair.smoothly_followed(thumbnails.matrix(frame), SMOOTH * step))

    if spacing == FINE:
        for each in _fine_flows(thumbnails):
            keep(*each)
    else:
        thumbnails.map(follow_smoothly, thumbnails.others)
    return replace(thumbnails.motion, nodes=nodes, spacing=final, model="dense")


def _fine_flows(thumbnails: Thumbnails) -> Iterator[tuple[int, Pair, Motion]]:
    """Yield each frame with its flow, going outwards from the reference so that each can build on the one before."""
    others, reference = thumbnails.others, thumbnails.pyramid.reference
    later = others > (-1 if reference is None else reference)
    for outwards in (others[later], others[~later][::-1]):
        before = None
        for frame in outwards.tolist():
            pair, matrix = thumbnails.pair(frame), thumbnails.matrix(frame)
            motion = pair.followed(matrix, before and _carried(pair, matrix, *before))
            before = pair, motion
            yield frame, pair, simplified(pair, motion)


def _carried(pair: Pair, matrix: Motion, neighbour: Pair, known: Motion) -> Motion:
    """Return a frame's flow by way of its neighbour's, which is `known`. Things move little between the two."""
    gain = pair.lighting[0] / neighbour.lighting[0]
    between = Pair(pair.source.halved, neighbour.source.halved, (gain, pair.lighting[1] - gain * neighbour.lighting[1]))
    hop = between.followed(Motion(np.linalg.inv(known.matrices) @ matrix.matrices))
    shape = node_shape(pair.source.frame_shape, known.spacing)
    points = node_points(shape, known.spacing)
    flow = known.apply(hop.apply(points)) - matrix.apply(points)
    return replace(known, matrices=matrix.matrices, nodes=flow[0].T.reshape(1, 2, *shape).astype(np.float32, order="C"))
