"""The product of `SlotVectors` with a weight, which multiplies each distinct vector once.

A batch repeats its keys, often more than half of them. So a slot's distinct vectors are multiplied by the slot's part
of the weight, and each row then only adds up its slots' products. Going back, the rows' gradients are first summed for
each distinct vector. The work goes by panels of columns and by groups of slots, whose products fit in the cache.

`weight` is [slots * dim, width], with the given strides. `product` is the routine of a matrix product, and `scratch`
its memory. `products` has room for `most_rows` or GROUP_VECTORS of them, whichever is more, of PANEL floats.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils

from ...tables.kernels.jit import inline
from ...tables.kernels.routines import Routine, call, emit_int32_at, int64_at, set_int64
from ...tables.kernels.simd import clear_row, operation
from ..kernels import wide_vectors
from ..kernels.wide_vectors import I64, LANES, VECTOR, VectorBuilder, round_up

PANEL = 64
GROUP_VECTORS = 640


def _emit_rows(code: VectorBuilder, vectors: int, back: bool, arguments: Any) -> None:
    """Emit `_add_by_places` for so many registers of columns. A row of the matrix stays in them for all the slots."""
    builder = code.builder
    rows, slots, first, stop, places, bases, matrix, row_step, columns = arguments
    offsets = [4 * LANES * number for number in range(vectors)]
    masks = [None] * (vectors - 1) + [code.mask(columns, LANES * (vectors - 1))]
    totals = [cgutils.alloca_once(builder, VECTOR) for _ in offsets]
    with cgutils.for_range(builder, rows) as row:
        own = builder.add(matrix, builder.mul(row.index, row_step))
        first_place = builder.mul(row.index, slots)
        for total, offset, mask in zip(totals, offsets, masks, strict=True):
            builder.store(code.load(own, offset, mask), total)
        with cgutils.for_range(builder, stop, start=first) as slot:
            base = builder.load(builder.gep(code.pointer(bases, 0, I64), [slot.index]))
            with code.when(base):
                place = emit_int32_at(builder, places, builder.add(first_place, slot.index))
                shared = builder.add(base, builder.mul(place, I64(4 * LANES * vectors)))
                for total, offset in zip(totals, offsets, strict=True):
                    added = builder.fadd(builder.load(total), code.load(shared, offset))
                    if back:
                        code.store(added, shared, offset)
                    else:
                        builder.store(added, total)
        if not back:
            for total, offset, mask in zip(totals, offsets, masks, strict=True):
                code.store(builder.load(total), own, offset, mask)


def _add_by_places(*, back: bool) -> Any:
    """Return the operation that adds each row's products to its row of a matrix or, going `back`, that row to each."""

    def add_by_places(builder: Any, *arguments: Any) -> None:
        needed = builder.udiv(builder.add(arguments[-1], I64(LANES - 1)), I64(LANES))
        for vectors in range(1, PANEL // LANES + 1):
            with builder.if_then(builder.icmp_signed("==", needed, I64(vectors))):
                _emit_rows(VectorBuilder(builder), vectors, back, arguments)

    return operation(types.void, *[types.int64] * 9)(add_by_places)


_add_products = _add_by_places(back=False)
_add_to_products = _add_by_places(back=True)


@inline
def _step_of(columns: int) -> int:
    """Return the bytes from one product to the next, which are whole registers."""
    return 4 * round_up(columns, LANES)


@inline
def _lay_out_group(first: int, slots: int, rows: int, starts: int, products: int, step: int, bases: int) -> Any:
    """Give products their memory, for as many slots as fit. Returns the slot after them, and how many products.

    The product of vector v lies at `bases[slot] + v * step`. A slot with a vector for each row needs none, and gets 0.
    """
    held = 0
    for slot in range(first, slots):
        start = int64_at(starts, slot)
        count = int64_at(starts, slot + 1) - start
        if count == rows:
            set_int64(bases, slot, 0)
            continue
        if held and (held + count) * step > GROUP_VECTORS * 4 * PANEL:
            return slot, held
        set_int64(bases, slot, products + (held - start) * step)
        held += count
    return slots, held


def _add_slot_product(
    rows: int, slots: int, dim: int, starts: int, places: int, vectors: int,
    weight: int, input_step: int, output_step: int, width: int, out: int,
    product: int, scratch: int, products: int, bases: int,
) -> None:  # fmt: skip
    """Add the product to `out`, [rows, width]."""
    for column in range(0, width, PANEL):
        columns = min(PANEL, width - column)
        step = _step_of(columns)
        first = 0
        while first < slots:
            stop, _ = _lay_out_group(first, slots, rows, starts, products, step, bases)
            for slot in range(first, stop):
                start = int64_at(starts, slot)
                base = int64_at(bases, slot)
                target, target_step = (base + step * start, step) if base else (out + 4 * column, 4 * width)
                call(
                    product, int64_at(starts, slot + 1) - start, columns, dim,
                    vectors + 4 * dim * start, 4 * dim, 4,
                    weight + slot * dim * input_step + column * output_step, input_step, output_step,
                    target, target_step, 4, base == 0, 0, 0, 0, scratch,
                )  # fmt: skip
            _add_products(rows, slots, first, stop, places, bases, out + 4 * column, 4 * width, columns)
            first = stop


def _slot_product_back(
    rows: int, slots: int, dim: int, starts: int, places: int, vectors: int,
    weight: int, input_step: int, output_step: int, width: int, grad: int,
    product: int, scratch: int, products: int, bases: int, weight_grad: int, vector_grads: int, add: int,
) -> None:  # fmt: skip
    """From the product's `grad`, overwrite `weight_grad`, and fill or `add` to the vectors' gradients."""
    for column in range(0, width, PANEL):
        columns = min(PANEL, width - column)
        step = _step_of(columns)
        first = 0
        while first < slots:
            stop, held = _lay_out_group(first, slots, rows, starts, products, step, bases)
            clear_row(products, held * step // 4)
            _add_to_products(rows, slots, first, stop, places, bases, grad + 4 * column, 4 * width, columns)
            for slot in range(first, stop):
                start = int64_at(starts, slot)
                count = int64_at(starts, slot + 1) - start
                base = int64_at(bases, slot)
                summed, summed_step = (base + step * start, step) if base else (grad + 4 * column, 4 * width)
                corner = slot * dim * input_step + column * output_step
                call(
                    product, dim, columns, count,
                    vectors + 4 * dim * start, 4, 4 * dim,
                    summed, summed_step, 4,
                    weight_grad + corner, input_step, output_step, 0, 0, 0, 0, scratch,
                )  # fmt: skip
                call(
                    product, count, dim, columns,
                    summed, summed_step, 4,
                    weight + corner, output_step, input_step,
                    vector_grads + 4 * dim * start, 4 * dim, 4, add != 0 or column > 0, 0, 0, 0, scratch,
                )  # fmt: skip
            first = stop


add_slot_product = Routine(_add_slot_product, inlines=[wide_vectors.__file__])
slot_product_back = Routine(_slot_product_back, inlines=[wide_vectors.__file__])
