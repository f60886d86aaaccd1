"""What Numba cannot say by itself: vector arithmetic on short rows, prefetch, and ordered access to shared memory.

Everything here is portable LLVM, which each processor lowers to the instructions it has.
Memory is named by its address, an int64, so one kernel serves arrays and any number of mapped files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FLOAT = ir.FloatType()
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_LANE_COUNTS = (8, 4, 1)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM function `name`, whose return type is `result`."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def splat(builder: Any, scalar: Any, count: int) -> Any:
    """Emit a vector that holds `scalar` in each of `count` lanes."""
    empty = ir.VectorType(scalar.type, count)(None)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _I32(0)), empty, ir.VectorType(_I32, count)(None)
    )


def _arithmetic(instruction: str, *, reflected: bool = False) -> Callable[[Lanes, Lanes | float], Lanes]:
    def method(self: Lanes, other: Lanes | float) -> Lanes:
        operands = self.matched(other)
        return Lanes(self.builder, getattr(self.builder, instruction)(*(operands[::-1] if reflected else operands)))

    return method


@dataclass
class Lanes:
    """Some float32s in a register. Arithmetic on them emits code; a single lane is broadcast, as in NumPy."""

    builder: Any
    value: Any

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__ = _arithmetic("fsub")
    __rsub__ = _arithmetic("fsub", reflected=True)
    __truediv__ = _arithmetic("fdiv")
    __rtruediv__ = _arithmetic("fdiv", reflected=True)

    @classmethod
    def of(cls, builder: Any, scalar: Any) -> Lanes:
        return cls(builder, splat(builder, scalar, 1))

    def widened(self, count: int) -> Any:
        return self.value if self.value.type.count == count else splat(self.builder, self.first(), count)

    def matched(self, *others: Lanes | float) -> list[Any]:
        """Return the LLVM values of this and the others, all widened to the same number of lanes."""
        every = [x if isinstance(x, Lanes) else Lanes.of(self.builder, _FLOAT(x)) for x in (self, *others)]
        count = max(x.value.type.count for x in every)
        return [x.widened(count) for x in every]

    def first(self) -> Any:
        return self.builder.extract_element(self.value, _I32(0))

    def call(self, name: str, *others: Lanes | float) -> Lanes:
        """Apply one of LLVM's elementwise functions, such as `sqrt` or `pow`."""
        values = self.matched(*others)
        kind = values[0].type
        return Lanes(self.builder, call_llvm(self.builder, f"llvm.{name}.v{kind.count}f32", kind, *values))

    def if_above(self, bound: Lanes | float, then: Lanes | float, otherwise: Lanes | float) -> Lanes:
        """Choose `then` in the lanes that are above `bound`, and `otherwise` in the rest. Rules branch with this."""
        value, limit, yes, no = self.matched(bound, then, otherwise)
        return Lanes(self.builder, self.builder.select(self.builder.fcmp_ordered(">", value, limit), yes, no))

    def maximum(self, other: Lanes | float) -> Lanes:
        return self.if_above(other, self, other)

    def minimum(self, other: Lanes | float) -> Lanes:
        return self.if_above(other, other, self)

    def sqrt(self) -> Lanes:
        return self.call("sqrt")

    def __pow__(self, exponent: Lanes | float) -> Lanes:
        return self.call("pow", exponent)

    def __abs__(self) -> Lanes:
        return self.call("fabs")

    def sum(self) -> Lanes:
        """Add the lanes by halves, in an order that is the same on every processor."""
        builder = self.builder
        value = self.value
        while (half := value.type.count // 2) > 0:
            masks = (ir.VectorType(_I32, half)(list(range(start, start + half))) for start in (0, half))
            value = builder.fadd(*[builder.shuffle_vector(value, value, mask) for mask in masks])
        return Lanes(builder, value)


@dataclass
class Span:
    """A position in a row, as wide as one register. Indexing it with a row's address loads or stores there."""

    builder: Any
    offset: Any
    count: int

    @classmethod
    def single(cls, builder: Any, index: int = 0) -> Span:
        return cls(builder, _I64(4 * index), 1)

    def _pointer(self, address: Any) -> Any:
        kind = ir.VectorType(_FLOAT, self.count).as_pointer()
        return self.builder.inttoptr(self.builder.add(address, self.offset), kind)

    def __getitem__(self, address: Any) -> Lanes:
        return Lanes(self.builder, self.builder.load(self._pointer(address), align=4))

    def __setitem__(self, address: Any, lanes: Lanes) -> None:
        self.builder.store(lanes.widened(self.count), self._pointer(address), align=4)


def spans(builder: Any, width: Any) -> Iterator[Span]:
    """Emit loops that cover `width` floats, widest registers first. The caller's loop body is emitted into each."""
    start = _I64(0)
    size = builder.mul(width, _I64(4))
    for count in _LANE_COUNTS:
        stop = builder.and_(size, _I64(-4 * count))
        with cgutils.for_range_slice(builder, start, stop, _I64(4 * count)) as (offset, _):
            # The loop is as wide as it should be; LLVM's own unrolling only adds set-up to every short row.
            call_llvm(builder, "llvm.sideeffect", ir.VoidType())
            yield Span(builder, offset, count)
        start = stop


def sum_over(builder: Any, width: Any, term: Callable[[Span], Lanes]) -> Lanes:
    """Emit loops that add up `term` across `width` floats."""
    totals = {count: cgutils.alloca_once_value(builder, ir.VectorType(_FLOAT, count)(None)) for count in _LANE_COUNTS}
    for span in spans(builder, width):
        total = totals[span.count]
        builder.store((term(span) + Lanes(builder, builder.load(total))).value, total)
    first, *others = (Lanes(builder, builder.load(total)).sum() for total in totals.values())
    return sum(others, first)


def operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels, with these Numba types."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], parameters, strict=True)
            value = emit(builder, *(context.cast(builder, *argument) for argument in given))
            return context.get_dummy_value() if value is None else value

        def typing(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typing.__name__ = emit.__name__
        typing.__doc__ = emit.__doc__
        return intrinsic(typing)

    return decorate


_INT = _ADDRESS = types.int64


@operation(types.void, _ADDRESS, _ADDRESS, _INT)
def copy_row(builder: Any, target: Any, source: Any, width: Any) -> None:
    """Copy `width` floats from one address to another."""
    for span in spans(builder, width):
        span[target] = span[source]


@operation(types.void, _ADDRESS, _INT)
def clear_row(builder: Any, target: Any, width: Any) -> None:
    """Set `width` floats to zero."""
    for span in spans(builder, width):
        span[target] = Lanes.of(builder, _FLOAT(0))


@operation(types.void, _ADDRESS, _ADDRESS, _INT, types.float32)
def add_row(builder: Any, target: Any, source: Any, width: Any, scale: Any) -> None:
    """Add `scale` times the `width` floats at `source` to those at `target`."""
    for span in spans(builder, width):
        span[target] += span[source] * Lanes.of(builder, scale)


@operation(types.float32, _ADDRESS, _ADDRESS, _INT)
def dot_rows(builder: Any, left: Any, right: Any, width: Any) -> Any:
    return sum_over(builder, width, lambda span: span[left] * span[right]).first()


@operation(types.void, _ADDRESS)
def prefetch(builder: Any, address: Any) -> None:
    """Start loading a cache line. Any address is safe."""
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))


@operation(_INT, _ADDRESS)
def load32(builder: Any, address: Any) -> Any:
    """Read a uint32, and see whatever its writer wrote before it."""
    return builder.zext(builder.load_atomic(builder.inttoptr(address, _I32.as_pointer()), "acquire", 4), _I64)


@operation(types.void, _ADDRESS, _INT)
def store32(builder: Any, address: Any, value: Any) -> None:
    """Publish a uint32, after every earlier write."""
    builder.store_atomic(builder.trunc(value, _I32), builder.inttoptr(address, _I32.as_pointer()), "release", 4)


@operation(types.uint64, _ADDRESS)
def load64(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _I64.as_pointer()), align=8)


@operation(types.void, _ADDRESS, types.uint64)
def store64(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, _I64.as_pointer()), align=8)


@operation(types.void)
def finish_reads(builder: Any) -> None:
    """Complete every earlier read before any later one."""
    builder.fence("acquire")


@operation(_INT, _ADDRESS, types.uint64)
def match_line(builder: Any, address: Any, word: Any) -> Any:
    """Return a mask whose bit i is set if the i-th of a cache line's eight uint64s equals `word`."""
    line = builder.load(builder.inttoptr(address, ir.VectorType(_I64, 8).as_pointer()), align=64)
    equal = builder.icmp_unsigned("==", line, splat(builder, word, 8))
    return builder.zext(builder.bitcast(equal, ir.IntType(8)), _I64)


@operation(_INT, _INT)
def lowest_bit(builder: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit. Some bit must be set."""
    return builder.cttz(bits, ir.IntType(1)(1))


def _address_of(_: Any, array: Any) -> Any:
    """Return the address of an array's first element.

    The array must be an argument of the kernel, which keeps it alive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(signature.args[0])(context, builder, arguments[0]).data, _I64)

    return _ADDRESS(array), generate


address_of: Any = intrinsic(_address_of)
