"""Routines: kernels that take only integers, and that other compiled code can therefore call by their address.

An array is passed as its address, and its shape as further integers. So one build serves every shape, and no kernel
takes in a copy of the routines that it calls. Nothing is checked: the caller keeps each array alive and large enough.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import inline, kernel
from .simd import operation

_INT = types.int64
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


class Routine:
    """A function of integers that is compiled, or loaded from the cache, when it is first needed.

    It returns an integer or nothing. The `options` are those of `kernel`.
    """

    def __init__(self, function: Callable[..., Any], *, inlines: Sequence[str] = (), **options: Any) -> None:
        self.operand_count = function.__code__.co_argcount
        self._kernel = kernel(function, inlines=[__file__, *inlines], **options)

    @cached_property
    def compiled(self) -> Callable[..., int]:
        """The routine as Python calls it."""
        return self._kernel.compile((_INT,) * self.operand_count)  # type: ignore[no-any-return]

    @cached_property
    def address(self) -> int:
        """The routine as `call` takes it."""
        assert callable(self.compiled)
        build = self._kernel.overloads[(_INT,) * self.operand_count]
        return int(types.CompileResultWAP(build).__wrapper_address__())


def _call(_: Any, *arguments: Any) -> Any:
    """Call the routine whose address is the first argument, with the others. It ignores any that it does not take."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], strict=True)
        address, *operands = (context.cast(builder, value, kind, _INT) for value, kind in given)
        function = ir.FunctionType(_I64, [_I64] * len(operands))
        return builder.call(builder.inttoptr(address, function.as_pointer()), operands)

    return _INT(types.StarArgTuple.from_types(arguments)), generate


call: Any = intrinsic(_call)


@operation(types.voidptr, _INT)
def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


@inline
def array_at(address: int, shape: Any, dtype: Any) -> Any:
    """View memory as a C-contiguous array."""
    return carray(_pointer(address), shape, dtype)


def _element(builder: Any, address: Any, index: Any, kind: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])


# Unlike an array's, these accesses spend nothing on negative indices.


def emit_int32_at(builder: Any, address: Any, index: Any) -> Any:
    """Do as `int32_at` does, inside another operation."""
    return builder.sext(builder.load(_element(builder, address, index, _I32)), _I64)


@operation(_INT, _INT, _INT)
def int32_at(builder: Any, address: Any, index: Any) -> Any:
    return emit_int32_at(builder, address, index)


@operation(types.void, _INT, _INT, types.int32)
def set_int32(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _element(builder, address, index, _I32))


@operation(_INT, _INT, _INT)
def int64_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_element(builder, address, index, _I64))


@operation(types.void, _INT, _INT, _INT)
def set_int64(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _element(builder, address, index, _I64))


@operation(types.float32, _INT, _INT)
def float_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_element(builder, address, index, ir.FloatType()))


@operation(types.void, _INT, _INT, types.float32)
def set_float(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _element(builder, address, index, ir.FloatType()))
