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

from ...tables.kernels.jit import inline
from ...tables.kernels.routines import Routine, call, int32_at, int64_at, set_int64
from ...tables.kernels.simd import Span, clear_row, operation, spans

PANEL = 64
GROUP_VECTORS = 640


@operation(types.void, types.int64, types.int64, types.int64)
def _add_panel(builder: Any, target: Any, source: Any, width: Any) -> None:
    with builder.if_else(builder.icmp_signed("==", width, width.type(PANEL))) as (whole, partial):
        with whole:
            panel = Span(builder, width.type(0), PANEL)
            panel[target] += panel[source]
        with partial:
            for span in spans(builder, width):
                span[target] += span[source]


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
        if held and held + count > GROUP_VECTORS:
            return slot, held
        set_int64(bases, slot, products + (held - start) * step)
        held += count
    return slots, held


@inline
def _add_by_places(rows: int, slots: int, group: Any, places: int, bases: int, matrix: Any, back: bool) -> None:
    """Add each row's products to its row of the matrix or, going `back`, that row to each of them."""
    start, row_step, columns = matrix
    for row in range(rows):
        own = start + row * row_step
        for slot in range(*group):
            if int64_at(bases, slot):
                shared = int64_at(bases, slot) + 4 * columns * int32_at(places, row * slots + slot)
                _add_panel(shared if back else own, own if back else shared, columns)


@Routine
def add_slot_product(
    rows: int, slots: int, dim: int, starts: int, places: int, vectors: int,
    weight: int, input_step: int, output_step: int, width: int, out: int,
    product: int, scratch: int, products: int, bases: int,
) -> None:  # fmt: skip
    """Add the product to `out`, [rows, width]."""
    for column in range(0, width, PANEL):
        columns = min(PANEL, width - column)
        first = 0
        while first < slots:
            stop, _ = _lay_out_group(first, slots, rows, starts, products, 4 * columns, bases)
            for slot in range(first, stop):
                start = int64_at(starts, slot)
                base = int64_at(bases, slot)
                target, target_step = (
                    (base + 4 * columns * start, 4 * columns) if base else (out + 4 * column, 4 * width)
                )
                call(
                    product, int64_at(starts, slot + 1) - start, columns, dim,
                    vectors + 4 * dim * start, 4 * dim, 4,
                    weight + slot * dim * input_step + column * output_step, input_step, output_step,
                    target, target_step, 4, base == 0, 0, 0, 0, scratch,
                )  # fmt: skip
            _add_by_places(rows, slots, (first, stop), places, bases, (out + 4 * column, 4 * width, columns), False)
            first = stop


@Routine
def slot_product_back(
    rows: int, slots: int, dim: int, starts: int, places: int, vectors: int,
    weight: int, input_step: int, output_step: int, width: int, grad: int,
    product: int, scratch: int, products: int, bases: int, weight_grad: int, vector_grads: int, add: int,
) -> None:  # fmt: skip
    """From the product's `grad`, overwrite `weight_grad`, and fill or `add` to the vectors' gradients."""
    for column in range(0, width, PANEL):
        columns = min(PANEL, width - column)
        first = 0
        while first < slots:
            stop, held = _lay_out_group(first, slots, rows, starts, products, 4 * columns, bases)
            clear_row(products, held * columns)
            _add_by_places(rows, slots, (first, stop), places, bases, (grad + 4 * column, 4 * width, columns), True)
            for slot in range(first, stop):
                start = int64_at(starts, slot)
                count = int64_at(starts, slot + 1) - start
                base = int64_at(bases, slot)
                summed, summed_step = (
                    (base + 4 * columns * start, 4 * columns) if base else (grad + 4 * column, 4 * width)
                )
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
