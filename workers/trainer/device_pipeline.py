"""Windows on a GPU: a thread trains one there, while the trainer's own thread makes the next ready.

It computes what the plain loop does. A window's rows go to the device once, and their gradients come back once.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...nets.torch.backend.net import DeviceNet
from ...tables.kernels.lookup import Lookup
from ...tables.service.clients import Arrays, Pushes, SparseClient
from ..messages import Progress
from ..model.train_step import Step, TrainStep
from ..spec import JobSpec
from ..sync.windowed import CopiedWindow, WindowedAccess, WindowKeys
from .loop import TrainingLoop


class _DeviceWindow(CopiedWindow):
    """A window whose rows have been copied to the device.

    The rows of the tables in `on_host` stay there, where the model scales them and counts shows and clicks.
    """

    training: Future[None]  # set once it has been handed to the thread

    def __init__(self, model: TrainStep, keys: WindowKeys, values: Arrays, on_host: frozenset[str]) -> None:
        super().__init__(model, keys, values)
        self._device = cast(DeviceNet, model.net).device
        self._on_host = on_host

    def step_done(self, index: int) -> None:
        if index == len(self.steps) - 1:
            sums: dict[str, Any] = {name: grads for name, (_, grads) in super().gradients().items()}
            self._sums = sums | self._device.download({name: sums[name] for name in sums.keys() - self._on_host})

    def gradients(self) -> Pushes:
        """Wait until the window has been trained, and return its sums."""
        self.training.result()
        return {name: (self._keys.distinct[name], sums) for name, sums in self._sums.items()}

    def _lookup(self, name: str, values: NDArray[np.float32], inverse: NDArray[np.int32]) -> Lookup:
        if name in self._on_host:
            return super()._lookup(name, values, inverse)
        rows: Any = self._device.upload(values)
        grads = rows.new_zeros(rows.shape) if name in self._model.pushed_tables else None
        return Lookup(rows, cast(Any, self._device.upload(inverse)), grads)


class DeviceAccess(WindowedAccess):
    """Windowed access whose rows go to a GPU.

    Its pulls wait for their rows. What overlaps with them is the thread's work on the window before.
    """

    def __init__(self, spec: JobSpec, model: TrainStep, client: SparseClient, start: Progress) -> None:
        super().__init__(model, client, spec.sync.window_steps, start, overlaps=False)
        self.pushes_late = spec.sync.overlaps  # whether a pull goes out before the window in training has ended
        self._train_step = model
        self._on_host = spec.model.summed_tables | spec.model.counted_tables

    def _window(self, keys: WindowKeys, values: Arrays) -> _DeviceWindow:
        return _DeviceWindow(self._train_step, keys, values, self._on_host)


class DevicePipeline(TrainingLoop):
    """The loop, with each window's steps on a thread of their own."""

    sparse: DeviceAccess
    _in_training: _DeviceWindow | None = None  # and not yet given back to `sparse`
    _thread: ThreadPoolExecutor | None = None

    def _advance(self, steps: Sequence[Step]) -> None:
        window = cast(_DeviceWindow | None, self.sparse.pull(steps))
        self._record_committed()
        if self._in_training:
            self._in_training.training.result()
            self.sparse.push(self._in_training)
            self._in_training = None
        if window:
            self._thread = self._thread or ThreadPoolExecutor(1, "device")
            window.training = self._thread.submit(self._train_window, window)
            if self.sparse.pushes_late:
                self._in_training = window
            else:
                self.sparse.push(window)

    def _is_busy(self) -> bool:
        return self._in_training is not None or self.sparse.is_busy
