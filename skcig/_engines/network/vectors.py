"""Operations on lanes that only the networks need."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic


@intrinsic
def only(_: Any, bits: Any, lanes: Any) -> Any:
    """The lanes whose bit is set, with zeros in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[1].type
        mask = builder.trunc(args[0], ir.IntType(kind.count))
        mask = builder.bitcast(mask, ir.VectorType(ir.IntType(1), kind.count))
        return builder.select(mask, args[1], kind(None))

    return lanes(bits, lanes), generate


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    """One set of lanes over another."""
    return a(a, b), lambda _, builder, __, args: builder.fdiv(*args)
