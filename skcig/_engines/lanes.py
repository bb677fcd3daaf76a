"""Short vectors of numbers that compiled code keeps in registers.

Numba vectorises only innermost loops, so a loop over events that updates every unit
would store and reload each unit at each event. ``Lanes`` lets the loop over events be
the inner one. LLVM maps it to whichever vector instructions the host has.

Lanes hold floats or signed integers. They take arithmetic with their kind
or with numbers. A set of lanes, such as ``a > b``, is an integer with a bit for each.

They lean on Numba's internals, so code that uses them first asks :func:`has_lanes`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from .._jit import jit
from .._types import Array

WIDTH = 32
_BIT, _INT32 = ir.IntType(1), ir.IntType(32)

#: Compiles a loop that allocates nothing, and so need not count references to arrays.
#: Sums may be reordered to fill vector lanes; NaN and infinity keep their meaning.
hot_loop = jit(fastmath={"reassoc", "contract", "nsz"}, _nrt=False)


class Lanes(types.Type):
    """The Numba type of ``width`` numbers."""

    def __init__(self, dtype: types.Number, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.width))


@cache
def has_lanes() -> bool:
    """Whether this Numba compiles lanes, and rightly; it cannot if its JIT is off."""
    try:
        return bool(_probe(padded(np.arange(5.0)[None]), 1) == 2 * (2 + 3 + 4))
    except Exception:  # whatever a Numba with other internals may raise
        return False


@hot_loop
def _probe(values: Array, least: int) -> float:
    lanes = load(values, (0, 0))
    store(values, (0, 0), where(lanes > least, 2 * lanes, spread(0.0, WIDTH)))
    return total(load(values, (0, 0)))


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros whose rows are widened to whole lanes, and start on cache lines."""
    shape = (*shape[:-1], -(-shape[-1] // WIDTH) * WIDTH)
    size = math.prod(shape)
    memory = np.zeros(size + 64, dtype)
    skip = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def aligned_records(n: int, dtype: np.dtype[Any]) -> NDArray[np.void]:
    """Records of zeros, from the start of a cache line."""
    return aligned_zeros(n * dtype.itemsize, dtype=np.uint8).view(dtype)


def padded(matrix: Array) -> Array:
    """A copy of ``matrix`` in aligned zeros."""
    copy = aligned_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy


def loader(width: int) -> Any:
    """``load(array, index)``: the lanes that start there. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, signature.return_type)
        return builder.load(address, align=4)

    return intrinsic(
        lambda _, array, index: (Lanes(array.dtype, width)(array, index), generate)
    )


load = loader(WIDTH)


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write lanes from ``array[index]`` on. The index is a tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, lanes)
        builder.store(args[2], address, align=4)

    return types.void(array, index, lanes), generate


def _address(
    context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes
) -> Any:
    from numba.core import cgutils  # late, so that has_lanes can find it gone

    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """The number of bits that are set."""
    return bits(bits), lambda _, builder, __, args: builder.ctpop(args[0])


def lowest_bit(bits: Any) -> Any:
    """The position of the lowest bit that is set. This needs no lanes, nor any JIT."""
    return type(bits)((int(bits) & -int(bits)).bit_length() - 1)


@intrinsic
def _cttz(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], _BIT(1))


# In compiled code, it is one instruction.
overload(lowest_bit)(lambda bits: lambda bits: _cttz(bits))


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """The condition, marked as seldom true, so that other code keeps the registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_BIT, [_BIT, _BIT])
        expect = builder.module.declare_intrinsic("llvm.expect", [_BIT], kind)
        return builder.call(expect, [args[0], _BIT(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of lanes of float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double, args[0].type])
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f64"
        reduce = builder.module.declare_intrinsic(name, fnty=kind)
        return builder.call(reduce, [double(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(lanes), generate


@intrinsic
def narrow(_: Any, lanes: Any) -> Any:
    """The lowest 16 bits of each lane of 32, from the two halves of the lanes in turn.

    To keep them in order would take twice the instructions, without AVX-512.
    """
    half = lanes.width // 2

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = ir.VectorType(_INT32, half)
        words = builder.bitcast(args[0], ir.VectorType(_INT32, 2 * half))
        low, high = (
            builder.shuffle_vector(words, words, order([*range(i, i + half)]))
            for i in (0, half)
        )
        low = builder.and_(low, order([0xFFFF] * half))
        both = builder.or_(low, builder.shl(high, order([16] * half)))
        return builder.bitcast(both, ir.VectorType(ir.IntType(16), 2 * half))

    return Lanes(types.int16, lanes.width)(lanes), generate


@intrinsic(prefer_literal=True)
def spread(_: Any, number: Any, width: Any) -> Any:
    """A number in each of ``width`` lanes, which must be a constant."""
    result = Lanes(number, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operands(context, builder, (number, result), args)[0]

    return result(number, width), generate


@intrinsic
def where(_: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """``chosen`` in the lanes of the set ``bits``, and ``other`` in the rest."""
    lanes = _lanes_among(chosen, other)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.trunc(args[0], ir.IntType(lanes.width))
        mask = builder.bitcast(mask, ir.VectorType(_BIT, lanes.width))
        operands = _operands(context, builder, signature.args[1:], args[1:])
        return builder.select(mask, *operands)

    return lanes(bits, chosen, other), generate


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Lanes as they are; a number converted, and copied to every lane."""
    lanes = _lanes_among(*kinds)
    empty = context.get_value_type(lanes)(None)
    zeros = ir.VectorType(_INT32, lanes.width)(None)

    def spread(value: Any, kind: Any) -> Any:
        number = context.cast(builder, value, kind, lanes.dtype)
        first = builder.insert_element(empty, number, _INT32(0))
        return builder.shuffle_vector(first, first, zeros)

    return [v if kind == lanes else spread(v, kind) for v, kind in zip(values, kinds)]


def _operation(emit: Callable[[Any, Any, Any], Any], result: Any = None) -> Any:
    """A compiled function of two lanes or numbers, from its LLVM instructions."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, args))

    return intrinsic(lambda _, a, b: ((result or _lanes_among(a, b))(a, b), generate))


def _define(symbol: Callable[[Any, Any], Any], operation: Any) -> None:
    @overload(symbol)
    def on_lanes(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if _lanes_among(a, b) else None


def _is_integer(lanes: Any) -> bool:
    return isinstance(lanes.type.element, ir.IntType)


def _arithmetic(name: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if _is_integer(a):
            return getattr(builder, name)(a, b)
        return getattr(builder, f"f{name}")(a, b, flags=("contract",))

    return _operation(emit)


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    compare = builder.icmp_signed if _is_integer(a) else builder.fcmp_ordered
    return compare(symbol, a, b)


def _test(symbol: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        flags = _compare(builder, symbol, a, b)
        bits = builder.bitcast(flags, ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return _operation(emit, types.int64)


def _choice(symbol: str) -> Any:
    return _operation(
        lambda emit, a, b: emit.select(_compare(emit, symbol, a, b), a, b)
    )


_define(operator.add, _arithmetic("add"))
_define(operator.sub, _arithmetic("sub"))
_define(operator.mul, _arithmetic("mul"))
_define(operator.truediv, _arithmetic("div"))
_define(operator.gt, _test(">"))
_define(operator.lt, _test("<"))
_define(operator.le, _test("<="))
_define(operator.ne, _test("!="))
maximum, minimum = _choice(">"), _choice("<")
