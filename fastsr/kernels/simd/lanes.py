"""A numba type for a short vector of numbers, and its arithmetic.

Written with lanes, a loop is vectorised whatever its shape, and a sum keeps one order on every run.
LLVM maps lanes onto the registers that the processor has. A scalar operand takes the type of the lanes,
so constants never widen float32 arithmetic. `fastsr.kernels.simd.memory` moves lanes to and from arrays.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

Lanes: TypeAlias = Any
"""What a value of `LanesType` is called in annotations; it exists only in compiled code."""

WIDTH = 16
WIDE = 64  # several registers at once, for inner loops whose overhead would otherwise show


class LanesType(types.Type):  # type: ignore[misc]
    """The numba type of `width` numbers of type `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


register_model(LanesType)(_LanesModel)


def constant(values: Any) -> Any:
    """Return an LLVM vector of 32-bit integers."""
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def broadcast(context: Any, builder: Any, value: Any, kind: Any, wanted: LanesType) -> Any:
    """Emit `value` as lanes of the wanted type, repeating it if it is a scalar."""
    if isinstance(kind, LanesType):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, constant([0] * wanted.width))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`; a ``{}`` in it stands for the first vector type involved."""
    vector = next(kind for kind in (result, *(a.type for a in arguments)) if isinstance(kind, ir.VectorType))
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _common(kinds: Any) -> LanesType | None:
    """Return the one type of lanes among `kinds`, if the rest are scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number)}
    only = vectors.pop() if len(vectors) == 1 else None
    return only if isinstance(only, LanesType) else None


def _define(function: Any, emit: Callable[..., Any], *, operands: int = 2, compares: bool = False) -> None:
    """Make a Python operator or builtin work on lanes, through ``emit(builder, *vectors)``."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, kinds: Any, keywords: Any) -> Any:
            if len(kinds) == operands and (kind := _common(kinds)):
                return (LanesType(types.boolean, kind.width) if compares else kind)(*kinds)
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _common(signature.args)
        assert kind is not None
        return emit(
            builder, *(broadcast(context, builder, *pair, kind) for pair in zip(values, signature.args, strict=True))
        )

    infer_global(function)(Typing)
    pairs = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    for kinds in pairs if operands == 2 else [(LanesType,)]:
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if isinstance(left.type.element, ir.IntType):
            return getattr(builder, name)(left, right)
        return getattr(builder, f"f{name}")(left, right, flags=["contract"])

    return emit


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


for _name, _instruction in [("add", "add"), ("sub", "sub"), ("mul", "mul"), ("truediv", "div")]:
    _define(getattr(operator, _name), _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
for _name, _sign in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")]:
    _define(getattr(operator, _name), _comparison(_sign), compares=True)
_define(operator.and_, lambda builder, left, right: builder.and_(left, right))
_define(min, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
_define(max, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
_define(operator.neg, lambda builder, value: builder.fneg(value), operands=1)
_define(abs, lambda builder, value: call(builder, "llvm.fabs.{}", value.type, value), operands=1)


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function that returns a signature and a code generator into one that kernels can call."""
    compiled: Callable[..., Any] = intrinsic(definition)
    return compiled


def _elementwise(name: str) -> Callable[..., Any]:
    def definition(typing: Any, value: Any) -> Any:
        return value(value), lambda context, builder, _, values: call(builder, name, values[0].type, values[0])

    return primitive(definition)


floor = _elementwise("llvm.floor.{}")
sqrt = _elementwise("llvm.sqrt.{}")


@primitive
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Take each lane from `chosen` where `mask` is true, else from `otherwise`; one of them may be a scalar."""
    kind = _common([chosen, otherwise])
    assert kind is not None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *(broadcast(context, builder, values[i], signature.args[i], kind) for i in (1, 2))
        )

    return kind(mask, chosen, otherwise), emit


def _lane(index: int) -> Callable[..., Any]:
    def definition(typing: Any, value: Any) -> Any:
        place = ir.IntType(32)(index % value.width)
        return value.dtype(value), lambda context, builder, _, values: builder.extract_element(values[0], place)

    return primitive(definition)


first_lane, last_lane = _lane(0), _lane(-1)


@primitive
def fractions(typing: Any, first: Any, second: Any) -> Any:
    """Return whether all lanes of both are at least 0 and less than 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # As unsigned integers, the bits of such floats are less than those of 1, and the bits of all others are not.
        bits = ir.VectorType(ir.IntType(first.dtype.bitwidth), first.width)
        a, b, one = (builder.bitcast(each, bits) for each in (*values, values[0].type([1] * first.width)))
        most = call(builder, "llvm.umax.{}", bits, a, b)
        return cgutils.is_null(
            builder, builder.bitcast(builder.icmp_unsigned(">=", most, one), ir.IntType(first.width))
        )

    return types.boolean(first, second), emit


@primitive
def convert(typing: Any, value: Any, dtype: Any) -> Any:
    """Convert floating-point lanes to another float type, or truncate them to integers."""
    kind = LanesType(dtype.dtype, value.width)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if kind == value:
            return values[0]
        narrows = builder.fptrunc if kind.dtype.bitwidth < value.dtype.bitwidth else builder.fpext
        change = builder.fptosi if isinstance(kind.dtype, types.Integer) else narrows
        return change(values[0], context.get_value_type(kind))

    return kind(value, dtype), emit


@primitive
def ramp(typing: Any, dtype: Any) -> Any:
    """Return 0, 1, ... up to `WIDTH` lanes."""
    kind = LanesType(dtype.dtype, WIDTH)
    return kind(dtype), lambda context, *_: ir.Constant(context.get_value_type(kind), list(range(WIDTH)))


@primitive
def total(typing: Any, value: Any) -> Any:
    """Add the lanes up, pairwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while half := vector.type.count // 2:
            parts = (builder.shuffle_vector(vector, vector, constant(range(at, at + half))) for at in (0, half))
            vector = builder.fadd(*parts)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return value.dtype(value), emit
