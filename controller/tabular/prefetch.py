"""A hint to the processor, for kernels that know where they will read next."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading `array[row]` into the cache. Any row is safe, even one out of range."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], row, types.intp)
        offset = builder.mul(index, builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])  # to read, keep close, data

    return types.void(array, row), emit


prefetch: Any = intrinsic(_prefetch)
