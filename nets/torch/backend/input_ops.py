"""The ops by which a batch reaches the device. Each mirrors the layer of the same name."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...layer import PassContext
from .op import DevicePass, Op, Staged, random_counter, uniform


class Input(Op):
    """Stages the output of the layer's own forward pass, which checks the batch and costs next to nothing."""

    def stage(self, run: PassContext) -> Staged:
        self.layer.forward(run)
        return {"data": self.layer.output.data}

    def __call__(self, state: DevicePass) -> Tensor:
        return self.staged(state, "data")


class Label(Op):
    def stage(self, run: PassContext) -> Staged:
        return {"labels": self.layer.sources[0].labels}

    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        labels = self.staged(state, "labels")
        return x.new_full((len(x), 1), torch.nan) if labels is None else labels[:, None]


class Dummy(Op):
    def stage(self, run: PassContext) -> Staged:
        return {draw: random_counter(self.layer, run, self.layer.output.size, draw) for draw in (0, 1)}

    def __call__(self, state: DevicePass, x: Tensor | None = None) -> Tensor:
        conf = self.layer.proto.dummy_conf
        if x is None:
            x = uniform(self.staged(state, 0), (conf.shape[0], *self.layer.shape))
        if conf.output and state.training:
            state.start_backward(x, uniform(self.staged(state, 1), x.shape))
        return x


class Mnist(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        conf = self.layer.proto.mnist_conf
        return x / conf.norm_a - conf.norm_b


class ImagePreprocess(Op):
    def stage(self, run: PassContext) -> Staged:
        return {"first": random_counter(self.layer, run, 3)} if run.training else {}

    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        conf = self.layer.proto.rgbimage_conf
        channels, height, width = self.layer.shape
        images = x.reshape(len(x), *self.layer.image_shape())
        slack_y = images.shape[2] - height
        slack_x = images.shape[3] - width
        if not state.training:
            return images.narrow(2, slack_y // 2, height).narrow(3, slack_x // 2, width) * conf.scale
        draws = uniform(self.staged(state, "first"), (len(x), 3)).double()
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
        self._conf = self.layer.proto.sparse_embedding_conf
        self._features = self.layer.context.tables[self._conf.table]
        positions = np.searchsorted(self._features.slots, self.layer.slots)
        in_order = np.array_equal(positions, range(len(self._features.slots)))
        self._positions = None if in_order else self.device.upload(positions)

    def stage(self, run: PassContext) -> Staged:
        batch = self._features.select(run.batches[self.layer.source_layers[0].name])
        table = self._conf.table
        if table not in run.lookups or len(run.lookups[table].inverse) != len(batch.keys):
            raise self.layer.error(f"it needs a lookup of {len(batch.keys)} keys in table {table!r}")
        if run.lookups[table].values.shape[1:] != (self._features.width,):
            raise self.layer.error(f"table {table!r} must give rows of {self._features.width} float32s")
        return {"counts": None if batch.offsets is None else batch.counts().ravel(), "values": batch.values}

    def __call__(self, state: DevicePass, numbers: Tensor) -> Tensor:
        conf = self._conf
        rows = state.rows[self._conf.table]
        counts = self.staged(state, "counts")
        values = self.staged(state, "values")
        cells = None if counts is None else torch.repeat_interleave(counts, output_size=len(rows))

        def pooled(by_key: Tensor) -> Tensor:
            by_cell = by_key
            if cells is not None:
                by_cell = by_key.new_zeros(len(counts), by_key.shape[1]).index_add(0, cells, by_key)
            by_slot = by_cell.reshape(len(numbers), len(self._features.slots), by_key.shape[1])
            chosen = by_slot if self._positions is None else by_slot.index_select(1, self._positions)
            return chosen.sum(1, keepdim=True) if conf.join_slots else chosen

        vectors = rows
        if conf.dim != rows.shape[1]:
            vectors = rows.narrow(1, self._features.counters + conf.first_column, conf.dim)
        if values is not None:
            vectors = vectors * values[:, None]
        if conf.pooling == conf.PAIRS:
            return (pooled(vectors).square() - pooled(vectors.square())) / 2
        keys: Any = pooled(rows.new_ones(len(rows), 1)).clamp(min=1) if conf.pooling == conf.MEAN else None
        out = pooled(vectors) if keys is None else pooled(vectors) / keys
        if not conf.cvm:
            return out
        counters = pooled(rows[:, : self._features.counters].detach())
        show, click = (counters if keys is None else counters / keys).log1p().split(1, 2)
        return torch.cat([show, click - show, out], 2)
