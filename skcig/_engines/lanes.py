"""Short vectors of floats that compiled code keeps in registers.

Numba vectorises only innermost loops, so a loop over events that updates every unit
would store and reload each unit at each event. ``Lanes`` lets the loop over events be
the inner one. LLVM maps it to whichever vector instructions the host has.

Lanes take ``+``, ``-`` and ``*`` with lanes or floats. ``a > b`` is an integer whose
bit i holds the result for lane i.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .._jit import jit
from .._types import Array

WIDTH = 32

#: Compiles a loop that allocates nothing, and so need not count references to arrays.
#: Sums may be reordered to fill vector lanes; NaN and infinity keep their meaning.
hot_loop = jit(fastmath={"reassoc", "contract", "nsz"}, _nrt=False)

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class Lanes(types.Type):
    """The Numba type of ``WIDTH`` floats."""


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


_LANES = Lanes("Lanes")


def aligned_zeros(*shape: int) -> Array:
    """Zeros whose rows are widened to whole lanes, and start on cache lines."""
    shape = (*shape[:-1], -(-shape[-1] // WIDTH) * WIDTH)
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(shape)


def padded(matrix: Array) -> Array:
    """A copy of ``matrix`` in aligned zeros."""
    copy = aligned_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at ``array[index]``, a tuple. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _LANES(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write lanes from ``array[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, index, lanes), generate


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """The number of bits that are set."""
    return bits(bits), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda _, builder, __, args: builder.cttz(
        args[0], cgutils.true_bit
    )


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = _VECTOR.element
        kind = ir.FunctionType(double, [double, _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f64"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [double(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(lanes), generate


def _spread(builder: Any, value: Any) -> Any:
    """Lanes as they are; a float copied to every lane."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, first, ir.VectorType(ir.IntType(32), WIDTH)(None)
    )


def _operation(emit: Callable[[Any, Any, Any], Any], result: Any = _LANES) -> Any:
    """A compiled function of two lanes or floats, from its LLVM instructions."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_spread(builder, value) for value in args))

    return intrinsic(lambda _, a, b: (result(a, b), generate))


def _define(symbol: Callable[[Any, Any], Any], operation: Any) -> None:
    @overload(symbol)
    def on_lanes(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if _LANES in (a, b) else None


def _greater(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


_FUSE = ("contract",)
_define(operator.add, _operation(lambda emit, a, b: emit.fadd(a, b, flags=_FUSE)))
_define(operator.sub, _operation(lambda emit, a, b: emit.fsub(a, b, flags=_FUSE)))
_define(operator.mul, _operation(lambda emit, a, b: emit.fmul(a, b, flags=_FUSE)))
_define(operator.gt, _operation(_greater, types.int64))
maximum = _operation(_maximum)
