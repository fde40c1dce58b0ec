"""Short vectors that compiled code holds in SIMD registers.

A loop over 13 or so subbands is too short for LLVM to vectorise it by itself. Each function here is
written in NumPy, which states what it means, and then in LLVM's portable vector instructions, which
is what compiled code runs. Vectors also take `+`, `-`, `*` and a real `/`, with each other or with
a number.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from csilink.arrays import Array, Real
from csilink.jit import LANES

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127.0
_LOG2_CURVATURE = 0.34375
"""log2(1 + f) - f is about this multiple of f (1 - f), for f from 0 to 1."""


def load(field: Array, index: int) -> Array:
    """Load `LANES` values of `[value]`, or a row of `[row, lane]` or `[row, (re, im), lane]`.

    `field` is C-contiguous. Its rows have `LANES` lanes, or any number in a record's field.
    """
    if field.ndim == 1:
        return field[index : index + LANES].astype(np.float32)
    row: Array = field[index, 0] + 1j * field[index, 1] if field.ndim == 3 else field[index].copy()
    return row


def store(field: Array, index: int, values: Array) -> None:
    """Store `values` where `load(field, index)` reads them."""
    position = slice(index, index + LANES) if field.ndim == 1 else index
    field[position] = (values.real, values.imag) if field.ndim == 3 else values


def conj(values: Array) -> Array:
    """Return the complex conjugate of each lane."""
    return values.conj()


def inner(first: Array, second: Array | complex) -> Real:
    """Return the real inner product Re(conj(first) · second) of each lane."""
    product: Real = (first.conj() * second).real
    return product


def sum_lanes(values: Real) -> float:
    """Return the sum of all lanes."""
    return float(values.sum())


def find_max(values: Real) -> tuple[float, int]:
    """Return the largest value, and the first lane that holds it."""
    return float(values.max()), int(values.argmax())


def select_if_positive(condition: Real, values: Real) -> Real:
    """Return `values` in the lanes where `condition` is above zero, and zero in the others."""
    return np.where(condition > 0, values, 0)


def sqrt_abs(values: Real) -> Real:
    """Return the square root of each lane's magnitude."""
    return np.sqrt(abs(values))


def log2(values: Real) -> Real:
    """Return each lane's base-2 logarithm, to within 0.01 in compiled code."""
    return np.log2(values)


class _VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of `width` float32 lanes, in 1 part if real and 2 parts if complex."""

    def __init__(self, width: int, parts: int) -> None:
        self.width = width
        self.parts = parts
        super().__init__(f"Lanes({width}, {parts})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Represents a `_VectorType` in LLVM as an array of one vector for each part."""

    def __init__(self, manager: Any, value_type: _VectorType) -> None:
        super().__init__(
            manager,
            value_type,
            ir.ArrayType(ir.VectorType(_FLOAT, value_type.width), value_type.parts),
        )


def _register_lowering(
    function: Any, infer_type: Callable[..., Any], *arguments: Any
) -> Callable[[Any], Any]:
    """Return a decorator that registers the LLVM implementation of `function`."""
    type_callable(function)(lambda _: infer_type)
    decorator: Callable[[Any], Any] = lower_builtin(function, *arguments)
    return decorator


def _get_row_type(field: Any) -> _VectorType:
    if field.layout != "C":
        raise TypeError(f"field must be C-contiguous, got {field}")
    has_static_width = field.ndim > 1 and isinstance(field, types.NestedArray)
    return _VectorType(field.shape[-1] if has_static_width else LANES, 2 if field.ndim == 3 else 1)


def _emit_row_pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return a pointer to each part of the row that `load` or `store` addresses."""
    field = signature.args[0]
    value_type = _get_row_type(field)
    data = context.make_array(field)(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.mul(
        index, index.type(1 if field.ndim == 1 else value_type.width * value_type.parts)
    )
    vector = ir.VectorType(context.get_value_type(field.dtype), value_type.width).as_pointer()
    starts = (
        builder.add(start, index.type(part * value_type.width)) for part in range(value_type.parts)
    )
    return [builder.bitcast(builder.gep(data, [each]), vector) for each in starts]


def _emit_shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(list(lanes)))


def _emit_broadcast(builder: Any, number: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, _INT(0))
    return _emit_shuffle(builder, first, [0] * width)


def _unpack_arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[list[Any]]:
    """Return each argument as its real vector, and its imaginary one if it is complex."""
    width = next(
        value_type.width for value_type in signature.args if isinstance(value_type, _VectorType)
    )

    def unpack_argument(value_type: Any, value: Any) -> list[Any]:
        if isinstance(value_type, _VectorType):
            return list(cgutils.unpack_tuple(builder, value, value_type.parts))
        if isinstance(value_type, types.Complex):
            numbers = cgutils.unpack_tuple(
                builder, context.cast(builder, value, value_type, types.complex64), 2
            )
        else:
            numbers = [context.cast(builder, value, value_type, types.float32)]
        return [_emit_broadcast(builder, number, width) for number in numbers]

    return [unpack_argument(*each) for each in zip(signature.args, args, strict=True)]


@_register_lowering(load, lambda field, index: _get_row_type(field), types.Array, types.Integer)
def _lower_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    parts = [
        builder.load(each, align=4)
        for each in _emit_row_pointers(context, builder, signature, args)
    ]
    if isinstance(signature.args[0].dtype, types.Integer):
        parts = [builder.sitofp(parts[0], ir.VectorType(_FLOAT, LANES))]
    return cgutils.pack_array(builder, parts)


@_register_lowering(
    store, lambda field, index, values: types.none, types.Array, types.Integer, _VectorType
)
def _lower_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    for part, pointer in enumerate(_emit_row_pointers(context, builder, signature, args)):
        builder.store(builder.extract_value(args[2], part), pointer, align=4)
    return context.get_dummy_value()


def _register_lanewise(
    function: Any, infer_type: Any, emit: Any, *signatures: tuple[Any, ...]
) -> None:
    """Register the LLVM implementation of a function that acts on each lane separately.

    `emit` takes the builder and each argument's parts, and returns the result's parts.
    """

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = _unpack_arguments(context, builder, signature, args)
        return cgutils.pack_array(builder, emit(builder, *parts))

    type_callable(function)(lambda _: infer_type)
    for arguments in signatures:
        lower_builtin(function, *arguments)(lower_call)


def _infer_result_type(first: Any, second: Any) -> _VectorType | None:
    """Return the type of a binary operation on a vector, which is complex if an operand is."""
    vectors = [operand for operand in (first, second) if isinstance(operand, _VectorType)]
    if not vectors:
        return None
    has_complex_scalar = isinstance(first, types.Complex) or isinstance(second, types.Complex)
    parts = 2 if has_complex_scalar else max(vector.parts for vector in vectors)
    return _VectorType(vectors[0].width, parts)


def _emit_add(builder: Any, a: Any, b: Any) -> list[Any]:
    return [builder.fadd(*pair) for pair in zip(a, b, strict=True)]


def _emit_subtract(builder: Any, a: Any, b: Any) -> list[Any]:
    return [builder.fsub(*pair) for pair in zip(a, b, strict=True)]


def _emit_multiply(builder: Any, a: Any, b: Any) -> list[Any]:
    terms = [builder.fmul(x, y) for x in a for y in b]
    if len(terms) < 4:
        return terms
    return [builder.fsub(terms[0], terms[3]), builder.fadd(terms[1], terms[2])]


def _emit_divide(builder: Any, a: Any, b: Any) -> list[Any]:
    return [builder.fdiv(part, *b) for part in a]


def _emit_conj(builder: Any, a: Any) -> list[Any]:
    return [a[0], builder.fneg(a[1])]


def _emit_inner(builder: Any, a: Any, b: Any) -> list[Any]:
    return [builder.fadd(builder.fmul(a[0], b[0]), builder.fmul(a[1], b[1]))]


def _emit_select_if_positive(builder: Any, condition: Any, values: Any) -> list[Any]:
    zeros = condition[0].type(None)
    return [builder.select(builder.fcmp_ordered(">", condition[0], zeros), values[0], zeros)]


def _emit_sqrt_abs(builder: Any, a: Any) -> list[Any]:
    (value,) = a
    value_type = value.type
    for name in ("fabs", "sqrt"):
        symbol = f"llvm.{name}.v{value_type.count}f32"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(value_type, [value_type]), symbol
        )
        value = builder.call(function, [value])
    return [value]


def _emit_log2(builder: Any, a: Any) -> list[Any]:
    """Read the float's bits as a piecewise linear logarithm, and add a parabola in each octave."""
    floats = a[0].type
    ints = ir.VectorType(_INT, floats.count)
    bits = builder.bitcast(a[0], ints)
    mantissa = builder.and_(bits, ints(2**_MANTISSA_BITS - 1))
    biased_log, fraction = (
        builder.fmul(builder.sitofp(value, floats), floats(2.0**-_MANTISSA_BITS))
        for value in (bits, mantissa)
    )
    parabola = builder.fmul(fraction, builder.fsub(floats(1.0), fraction))
    linear = builder.fsub(biased_log, floats(_EXPONENT_BIAS))
    return [builder.fadd(linear, builder.fmul(parabola, floats(_LOG2_CURVATURE)))]


_BINARY_SIGNATURES = (
    (_VectorType, _VectorType),
    (_VectorType, types.Number),
    (types.Number, _VectorType),
)
for _functions, _emit in (
    ((operator.add, operator.iadd), _emit_add),
    ((operator.sub, operator.isub), _emit_subtract),
    ((operator.mul,), _emit_multiply),
    ((operator.truediv,), _emit_divide),
):
    for _function in _functions:
        _register_lanewise(_function, _infer_result_type, _emit, *_BINARY_SIGNATURES)
_register_lanewise(conj, lambda values: values, _emit_conj, (_VectorType,))
_register_lanewise(
    inner, lambda first, second: _VectorType(first.width, 1), _emit_inner, *_BINARY_SIGNATURES[:2]
)
_register_lanewise(
    select_if_positive,
    lambda condition, values: values,
    _emit_select_if_positive,
    _BINARY_SIGNATURES[0],
)
_register_lanewise(sqrt_abs, lambda values: values, _emit_sqrt_abs, (_VectorType,))
_register_lanewise(log2, lambda values: values, _emit_log2, (_VectorType,))


def _emit_reduction(builder: Any, vector: Any, combine: Any) -> Any:
    """Reduce a vector to a scalar, by applying `combine` to its halves repeatedly."""
    while vector.type.count > 1:
        half = vector.type.count // 2
        vector = combine(
            *(_emit_shuffle(builder, vector, range(start, start + half)) for start in (0, half))
        )
    return builder.extract_element(vector, _INT(0))


@_register_lowering(sum_lanes, lambda values: types.float32, _VectorType)
def _lower_sum_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _emit_reduction(builder, builder.extract_value(args[0], 0), builder.fadd)


@_register_lowering(find_max, lambda values: types.Tuple([types.float32, types.intp]), _VectorType)
def _lower_find_max(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = builder.extract_value(args[0], 0)
    width = signature.args[0].width
    maximum = _emit_reduction(
        builder, vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )
    is_maximum = builder.fcmp_ordered("==", vector, _emit_broadcast(builder, maximum, width))
    mask = builder.bitcast(is_maximum, ir.IntType(width))
    # With a NaN no lane is equal, and the result must still be one of them.
    lane = builder.cttz(builder.or_(mask, mask.type(1 << (width - 1))), cgutils.false_bit)
    index = builder.zext(lane, context.get_value_type(types.intp))
    return context.make_tuple(builder, signature.return_type, [maximum, index])
