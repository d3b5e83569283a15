"""Reading and adding to an array at lanes of flat indices.

The indices come with a pitch. If it is not 0 they are a *run*: each lies that far past the one before. A run moves
whole vectors and shuffles them, where other indices take one load or store for each lane.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types

from fastsr.kernels.simd.lanes import WIDTH, Lanes, LanesType, constant, primitive
from fastsr.kernels.simd.memory import address

Indices: TypeAlias = tuple[Lanes, int]
"""Lanes of indices and their pitch. A run touches up to `pitch` numbers past its last index."""

MOST_PITCH = 4
"""Past this, shuffling whole vectors costs more than fetching each lane."""

_INTEGER = ir.IntType(32)


def _by_pitch(builder: Any, indices: Any, run: Callable[[Any, int], Any], scattered: Callable[[Any], Any]) -> Any:
    """Emit ``run(first index, pitch)`` or ``scattered(indices)``, and return the list of values that it gives."""
    lanes, pitch = cgutils.unpack_tuple(builder, indices)
    first = builder.zext(builder.extract_element(lanes, _INTEGER(0)), pitch.type)
    blocks, end = [builder.append_basic_block() for _ in range(MOST_PITCH + 1)], builder.append_basic_block()
    switch, outcomes = builder.switch(pitch, blocks[0]), []
    for case, block in enumerate(blocks):
        builder.position_at_end(block)
        if case:
            switch.add_case(case, block)
        outcomes.append(run(first, case) if case else scattered(_scalars(builder, lanes, pitch.type)))
        builder.branch(end)
    builder.position_at_end(end)
    results = [builder.phi(value.type) for value in outcomes[0]]
    for block, outcome in zip(blocks, outcomes, strict=True):
        for result, value in zip(results, outcome, strict=True):
            result.add_incoming(value, block)
    return results


def _scalars(builder: Any, lanes: Any, kind: Any) -> list[Any]:
    """Emit the lanes as scalars."""
    return [builder.zext(builder.extract_element(lanes, _INTEGER(lane)), kind) for lane in range(WIDTH)]


def _picked(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, constant(lanes))


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [_picked(builder, a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _parted(builder: Any, pairs: list[Any]) -> list[Any]:
    """Emit the first and the second numbers of some pairs, in a way that moves none out of its four lanes."""
    quads = [_joined(builder, pairs[at : at + 2]) for at in range(0, WIDTH, 2)]
    first, second = _joined(builder, quads[::2]), _joined(builder, quads[1::2])
    lanes = [quad + at for quad in range(0, WIDTH, 4) for at in (0, 2, WIDTH, WIDTH + 2)]
    return [_picked(builder, first, second, [lane + side for lane in lanes]) for side in (0, 1)]


@primitive
def gather_corners(typing: Any, array: Any, start: Any, stride: Any, indices: Any) -> Any:
    """Return ``array[start + indices]``, the numbers that follow them, and the same a `stride` further."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = values[1], builder.add(values[1], values[2])

        def read(row: Any, index: Any, count: int) -> Any:
            return builder.load(address(context, builder, array, values[0], builder.add(row, index), count), align=1)

        def run(first: Any, pitch: int) -> list[Any]:
            if pitch == 1:
                return [read(row, builder.add(first, first.type(side)), WIDTH) for row in rows for side in (0, 1)]
            if pitch == MOST_PITCH:  # half of each vector would be dropped
                return scattered([builder.add(first, first.type(lane * pitch)) for lane in range(WIDTH)])
            lines = [read(row, first, pitch * WIDTH) for row in rows]
            return [
                _picked(builder, line, line, range(side, pitch * WIDTH, pitch)) for line in lines for side in (0, 1)
            ]

        def scattered(each: list[Any]) -> list[Any]:
            return [corner for row in rows for corner in _parted(builder, [read(row, index, 2) for index in each])]

        return context.make_tuple(builder, signature.return_type, _by_pitch(builder, values[3], run, scattered))

    return types.UniTuple(LanesType(array.dtype, WIDTH), 4)(array, types.intp, types.intp, indices), emit


@primitive
def scatter_add(typing: Any, array: Any, start: Any, indices: Any, amounts: Any) -> Any:
    """Add a tuple of one or two lanes to ``array[start + indices]`` and the numbers that follow, in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        size = amounts.count
        near, far = (builder.extract_value(values[3], at) for at in (0, size - 1))

        def add(index: Any, amount: Any) -> None:
            target = address(context, builder, array, values[0], builder.add(values[1], index), amount.type.count)
            builder.store(builder.fadd(builder.load(target, align=1), amount), target, align=1)

        def run(first: Any, pitch: int) -> list[Any]:
            if pitch < size:  # each pixel collects the shares of two samples
                add(first, builder.fadd(near, _picked(builder, far, far.type(None), [WIDTH, *range(WIDTH - 1)])))
                add(builder.add(first, first.type(WIDTH)), _picked(builder, far, far, [WIDTH - 1]))
                return []
            both, zero = _picked(builder, near, far, range(2 * WIDTH)), 2 * WIDTH
            spaced = [lane + side * WIDTH if side < size else zero for lane in range(WIDTH) for side in range(pitch)]
            add(first, _picked(builder, both, both.type(None), spaced))
            return []

        def scattered(each: list[Any]) -> list[Any]:
            # Neighbours may overlap by one number, and such a load waits long for the store before it.
            for lane in (*range(0, WIDTH, 2), *range(1, WIDTH, 2)):
                add(each[lane], _picked(builder, near, far, [lane, lane + WIDTH][:size]))
            return []

        _by_pitch(builder, values[2], run, scattered)

    return (types.void(array, types.intp, indices, amounts), emit) if amounts.dtype.dtype == array.dtype else None
