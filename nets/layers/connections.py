"""Layers that route values: to several readers, into slices, and back together."""

from __future__ import annotations

import numpy as np

from ..blob import NO_FLOATS, Blob, Shape
from ..layer import MAX_SOURCES, Identity, Layer, PassContext


class Split(Identity):
    """An identity that checks how many layers read it. Any layer may have several readers, so it need do no more."""

    confs = ("split_conf",)

    def setup(self) -> Shape:
        conf = self.proto.split_conf
        if conf.HasField("num_splits") and conf.num_splits != len(self.readers):
            raise self.error(f"num_splits is {conf.num_splits}, but {len(self.readers)} layers read it")
        return self.sources[0].shape


class Slice(Layer):
    """Cuts its source into equal slices. The i-th of its readers in the file gets the i-th slice."""

    confs = ("slice_conf",)
    skippable = False

    def setup(self) -> Shape:
        conf = self.proto.slice_conf
        source = self.sources[0]
        self._axis = _axis(self, "slice_dim", conf.slice_dim)
        count = conf.num_slices
        shape = list(source.shape)
        if self.positive("num_slices", count) != len(self.readers):
            raise self.error(f"num_slices is {count}, but {len(self.readers)} layers read it")
        if self._axis:
            shape[self._axis - 1] = self._slice_size(shape[self._axis - 1])
        self._slices = [Blob(tuple(shape), needs_grad=source.needs_grad) for _ in range(count)]
        self._unclaimed: list[Layer | None] = list(self.readers)
        return tuple(shape)

    def changes_rows(self) -> bool:
        return self.proto.slice_conf.slice_dim == 0 and len(self.readers) > 1

    def _slice_size(self, size: int) -> int:
        if size % len(self.readers):
            raise self.error(f"axis {self._axis} has {size} values, which {len(self.readers)} slices do not divide")
        return size // len(self.readers)

    def connect(self, reader: Layer) -> Blob:
        index = self._unclaimed.index(reader)
        self._unclaimed[index] = None
        return self._slices[index]

    def blobs(self) -> list[Blob]:
        return self._slices

    def forward(self, run: PassContext) -> None:
        x = self.sources[0].data
        self._slice_size(x.shape[self._axis])
        for blob, values in zip(self._slices, np.split(x, len(self._slices), self._axis), strict=True):
            blob.allocate(len(values))[...] = values
        self.output.data = self._slices[0].data

    def wants_backward(self, run: PassContext) -> bool:
        return any(blob.grad is not NO_FLOATS for blob in self._slices)

    def backward(self, run: PassContext) -> None:
        grads = [np.zeros_like(blob.data) if blob.grad is NO_FLOATS else blob.grad for blob in self._slices]
        self.sources[0].give(np.concatenate(grads, self._axis))


class Concate(Layer):
    """Joins its sources along one axis. Axis 0 is the rows."""

    confs = ("concate_conf",)
    source_counts = (1, MAX_SOURCES)

    def setup(self) -> Shape:
        conf = self.proto.concate_conf
        shapes = [source.shape for source in self.sources]
        self._axis = axis = _axis(self, "concate_dim", conf.concate_dim)
        if conf.HasField("num_concates") and conf.num_concates != len(shapes):
            raise self.error(f"num_concates is {conf.num_concates}, but it has {len(shapes)} sources")
        if len({tuple(size if i != axis else 0 for i, size in enumerate(shape, 1)) for shape in shapes}) > 1:
            raise self.error(f"its sources may differ only on axis {axis}, and are {[list(s) for s in shapes]}")
        return tuple(sum(sizes) if i == axis else sizes[0] for i, sizes in enumerate(zip(*shapes, strict=True), 1))

    def changes_rows(self) -> bool:
        return self.proto.concate_conf.concate_dim == 0 and len(self.source_layers) > 1

    def forward(self, run: PassContext) -> None:
        arrays = [source.data for source in self.sources]
        rows = self.rows() if self._axis else sum(map(len, arrays))
        np.concatenate(arrays, self._axis, out=self.output.allocate(rows))

    def backward(self, run: PassContext) -> None:
        ends = np.cumsum([source.data.shape[self._axis] for source in self.sources])
        for source, grad in zip(self.sources, np.split(self.output.grad, ends[:-1], self._axis), strict=True):
            if source.needs_grad:
                source.give(np.ascontiguousarray(grad))


def _axis(layer: Layer, name: str, axis: int) -> int:
    last = len(layer.sources[0].shape)
    if not 0 <= axis <= last:
        raise layer.error(f"{name} is {axis}; set it from 0, the rows, to {last}")
    return axis
