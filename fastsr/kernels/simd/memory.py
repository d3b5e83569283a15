"""Moving lanes to and from C-contiguous arrays. Indices are flat, whatever the array's shape."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from fastsr.kernels.simd.compiling import allocating, helper
from fastsr.kernels.simd.lanes import WIDE, WIDTH, LanesType, broadcast, call, constant, primitive

_INTEGER = ir.IntType(32)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, width: int) -> Any:
    """Emit the address of `width` numbers of an array, from `index` on."""
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(LanesType(kind.dtype, width))
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _first_lanes(context: Any, builder: Any, count: Any, width: int) -> Any:
    limit = broadcast(context, builder, count, types.intp, LanesType(types.int32, width))
    return builder.icmp_signed("<", constant(range(width)), limit)


def _if_full(builder: Any, count: Any, width: int) -> Any:
    # Masked access is slow on some processors, so only the end of a row takes it.
    return builder.if_else(builder.icmp_signed(">=", count, count.type(width)), likely=True)


def _loader(width: int) -> Callable[..., Any]:
    def definition(typing: Any, array: Any, index: Any, count: Any) -> Any:
        kind = LanesType(array.dtype, width)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source, vector = (
                address(context, builder, array, values[0], values[1], width),
                context.get_value_type(kind),
            )
            with _if_full(builder, values[2], width) as (full, end):
                with full:
                    whole = builder.load(source, align=1), builder.block
                with end:
                    mask = _first_lanes(context, builder, values[2], width)
                    loaded = call(builder, "llvm.masked.load.{}.p0", vector, source, _INTEGER(1), mask, vector(None))
                    part = loaded, builder.block
            result = builder.phi(vector)
            result.add_incoming(*whole)
            result.add_incoming(*part)
            return result

        return kind(array, types.intp, types.intp), emit

    return primitive(definition)


def _zeros(width: int) -> Callable[..., Any]:
    def definition(typing: Any, array: Any) -> Any:
        kind = LanesType(array.dtype, width)
        return kind(array), lambda context, *_: context.get_value_type(kind)(None)

    return primitive(definition)


load, load_wide = _loader(WIDTH), _loader(WIDE)
"""``load(array, index, count)`` reads at most `count` numbers from `index` on; the other lanes are zero."""

zeros, zeros_wide = _zeros(WIDTH), _zeros(WIDE)
"""``zeros(array)`` gives lanes of zero in the array's type."""


@primitive
def store(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Write at most `count` lanes from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = address(context, builder, array, values[0], values[1], value.width)
        with _if_full(builder, values[2], value.width) as (full, end):
            with full:
                builder.store(values[3], target, align=1)
            with end:
                mask = _first_lanes(context, builder, values[2], value.width)
                call(builder, "llvm.masked.store.{}.p0", ir.VoidType(), values[3], target, _INTEGER(1), mask)

    return (types.void(array, types.intp, types.intp, value), emit) if value.dtype == array.dtype else None


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring `WIDE` numbers into the second-level cache. The index may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for step in range(0, WIDE, 512 // array.dtype.bitwidth):
            target = address(context, builder, array, values[0], builder.add(values[1], values[1].type(step)), 1)
            arguments = builder.bitcast(target, cgutils.voidptr_t), _INTEGER(0), _INTEGER(2), _INTEGER(1)
            kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, types.intp), emit


@primitive
def flat(typing: Any, array: Any) -> Any:
    """Return a view with one axis, so that a long helper is compiled once for arrays of any shape. It owns nothing."""
    kind = array.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, view = (
            context.make_array(array)(context, builder, values[0]),
            context.make_array(kind)(context, builder),
        )
        size = source.itemsize
        context.populate_array(
            view, data=source.data, shape=[source.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return kind(array), emit


@allocating
def scratch(size: int, dtype: Any) -> Any:
    """Return zeros that start on a cache line, since lanes that straddle two take twice as long to move."""
    spare = np.zeros(size + WIDTH, dtype)
    skip = np.int64(-spare.ctypes.data % np.uint64(64)) // spare.itemsize
    return spare[skip : skip + size]


@helper
def padded(size: int) -> int:
    """Return a row length that keeps rows of `scratch` aligned, with room for lanes to overrun `size`."""
    return (size // WIDTH + 1) * WIDTH + WIDE
