"""The layers by which a batch reaches the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...layer import Pass
from .op import Op, Staged, Trace, first_draw, uniform


class Input(Op):
    """The layer's own forward pass checks the batch, and costs next to nothing."""

    def stage(self, run: Pass) -> Staged:
        self.layer.forward(run)
        return {"data": self.layer.output.data}

    def __call__(self, trace: Trace) -> Tensor:
        return self.given(trace, "data")


class Label(Op):
    def stage(self, run: Pass) -> Staged:
        return {"labels": self.layer.sources[0].labels}

    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        labels = self.given(trace, "labels")
        return x.new_full((len(x), 1), torch.nan) if labels is None else labels[:, None]


class Dummy(Op):
    def stage(self, run: Pass) -> Staged:
        return {draw: first_draw(self.layer, run, self.layer.output.size, draw) for draw in (0, 1)}

    def __call__(self, trace: Trace, x: Tensor | None = None) -> Tensor:
        conf = self.layer.proto.dummy_conf
        if x is None:
            x = uniform(self.given(trace, 0), (conf.shape[0], *self.layer.shape))
        if conf.output and trace.training:
            trace.start_backward(x, uniform(self.given(trace, 1), x.shape))
        return x


class Mnist(Op):
    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        conf = self.layer.proto.mnist_conf
        return x / conf.norm_a - conf.norm_b


class ImagePreprocess(Op):
    def stage(self, run: Pass) -> Staged:
        return {"first": first_draw(self.layer, run, 3)} if run.training else {}

    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        conf = self.layer.proto.rgbimage_conf
        (channels, height, width) = self.layer.shape
        images = x.reshape(len(x), *self.layer.image_shape())
        slack_y = images.shape[2] - height
        slack_x = images.shape[3] - width
        if not trace.training:
            return images.narrow(2, slack_y // 2, height).narrow(3, slack_x // 2, width) * conf.scale
        draws = uniform(self.given(trace, "first"), (len(x), 3)).double()
        top, left, mirrored = (
            (draws[:, i, None] * (n + 1)).long() for i, n in enumerate((slack_y, slack_x, conf.mirror))
        )
        across = torch.arange(width, device=x.device)
        lines = top + torch.arange(height, device=x.device)
        columns = left + across + mirrored * (width - 1 - 2 * across)
        cells = (lines[:, :, None] * images.shape[3] + columns[:, None]).flatten(1)
        return images.flatten(2).gather(2, cells[:, None].expand(-1, channels, -1)) * conf.scale


class SparseEmbedding(Op):
    """Pools the keys of each slot, and then the slots of each vector."""

    def setup(self) -> None:
        layer = self.layer
        self._conf = layer.proto.sparse_embedding_conf
        self._use = layer.context.tables[self._conf.table]
        slots = layer.source_layers[0].schema.slots
        places = np.searchsorted(self._use.slots, [slots.index(name) for name in self._conf.slots] or range(len(slots)))
        in_order = np.array_equal(places, range(len(self._use.slots)))
        self._places = None if in_order else self.device.upload(places)

    def stage(self, run: Pass) -> Staged:
        batch = self._use.select(run.batches[self.layer.source_layers[0].name])
        table = self._conf.table
        if table not in run.lookups or len(run.lookups[table].inverse) != len(batch.keys):
            raise self.layer.error(f"it needs a lookup of {len(batch.keys)} keys in table {table!r}")
        if run.lookups[table].values.shape[1:] != (self._use.width,):
            raise self.layer.error(f"table {table!r} must give rows of {self._use.width} float32s")
        return {"counts": None if batch.offsets is None else batch.counts().ravel(), "values": batch.values}

    def __call__(self, trace: Trace, numbers: Tensor) -> Tensor:
        conf = self._conf
        rows = trace.rows[self._conf.table]
        counts = self.given(trace, "counts")
        values = self.given(trace, "values")
        cells = None if counts is None else torch.repeat_interleave(counts, output_size=len(rows))

        def pooled(by_key: Tensor) -> Tensor:
            by_cell = (
                by_key if cells is None else by_key.new_zeros(len(counts), by_key.shape[1]).index_add(0, cells, by_key)
            )
            by_slot = by_cell.reshape(len(numbers), len(self._use.slots), by_key.shape[1])
            chosen = by_slot if self._places is None else by_slot.index_select(1, self._places)
            return chosen.sum(1, keepdim=True) if conf.join_slots else chosen

        vectors = (
            rows if conf.dim == rows.shape[1] else rows.narrow(1, self._use.counters + conf.first_column, conf.dim)
        )
        if values is not None:
            vectors = vectors * values[:, None]
        if conf.pooling == conf.PAIRS:
            return (pooled(vectors).square() - pooled(vectors.square())) / 2
        keys: Any = pooled(rows.new_ones(len(rows), 1)).clamp(min=1) if conf.pooling == conf.MEAN else None
        out = pooled(vectors) if keys is None else pooled(vectors) / keys
        if not conf.cvm:
            return out
        counters = pooled(rows[:, : self._use.counters].detach())
        show, click = (counters if keys is None else counters / keys).log1p().split(1, 2)
        return torch.cat([show, click - show, out], 2)
