"""A trained model in this process: scores, metrics and vectors, without Ray."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...nets.user_module import UserModule
from ...protos.errors import InputError
from ...tables.files.chain import read_chain
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.path import StoragePath
from ...tables.memory.process_lock import ProcessLock
from ...tables.saved import read_manifest
from ...tables.saved.inference import Snapshot
from ...tables.saved.published import PublishedFolder
from ..config.own_module import user_module
from ..report.markup import card, table
from ..report.summary import column_table, model_name
from ..saves import folder_named, saved_in, version_in
from .follower import Follower
from .model_version import Code
from .retrieval import RetrievalVersion, open_version

Floats = NDArray[np.float32]


class Model:
    """A trained model, from `rayps.load` or `Result.model`, held in this process.

    Any number of threads may use it at once. Each call works with one version of it, whatever `update` does meanwhile.

    Data is paths, pandas, Polars or Arrow tables, Ray Data datasets, or a list of rows as dictionaries.
    A value that training never saw adds nothing
    to a score. Bad data raises InputError, with the row and the column.

    A pickled Model holds only the address and id of its save, and any module. Unpickling reads that save again, and
    raises InputError if it has been removed or replaced.
    """

    def __init__(self, folder: str, *, allow_pipe_command: bool = False, _module: UserModule | None = None) -> None:
        self._code = Code(allow_pipe_command, _module)
        self._updating = ProcessLock()
        self._follower: Follower | None = None
        self._followed = folder
        # Only `update` replaces the version. Every other method must read this attribute just once.
        self._version = open_version(Snapshot(read_chain(saved_in(folder))), folder, self._code)

    def predict(self, data: Any, *, layer: str | None = None) -> Floats:
        """Score each row of some paths, frames or dictionaries, in order, into a float32 array of shape `(rows,)`.

        A model of several labels gives `(rows, labels)`, in the order in which they were named.
        Columns are matched by name, and no label is needed. With `layer`, return that layer's vectors, `(rows, width)`.
        A net that reads records always gives vectors: by default, those that its last loss or accuracy layer is given.
        """
        return self._version.predict(data, layer)

    def rank(self, context: Mapping[str, Any], candidates: Any) -> Floats:
        """Score each candidate beside one context, as `predict` would rows that have the columns of both.

        `context` maps columns to single values. `candidates` is any table, a list of rows or a mapping of columns.
        The context is read, and its rows are fetched, only once. A column that both have is taken from the candidates.
        """
        return self._version.rank(context, candidates)

    @property
    def version(self) -> int | None:
        """The number of the published version that the model has now, or None if it was not published."""
        return self._version.number

    def close(self) -> None:
        """Stop following a published folder. The model keeps the version that it has."""
        if self._follower:
            self._follower.stop()

    def _catch_up(self) -> int | None:
        self.update(self._followed)
        return self.version

    def stream(self, data: Any, *, layer: str | None = None) -> Iterator[Floats]:
        """Yield what `predict` gives, some rows at a time, so that memory stays flat.

        The whole stream comes from the version that the model has when this is called.
        """
        return self._version.stream(data, layer)

    def evaluate(self, data: Any = None, *, items: Any = None) -> dict[str, Any]:
        """Measure labelled paths or frames, or by default the job's test files. Returns metrics like `Result.test`.

        A retrieval model ranks among the data's own items and those of the table `items`. Without that table, a model
        whose item is a single id takes the items that it was trained on.
        """
        return self._version.evaluate(data) if items is None else self._retrieval("items").evaluate(data, items)

    def recommend(self, queries: Any, items: Any, k: int = 10, *, exclude: str | None = None) -> NDArray[np.int64]:
        """Return the `k` best items for each query, best first, as row numbers of `items`: shape `(queries, k)`.

        Each table needs only its tower's columns. The search is exact. It holds the items' vectors, but only a block of
        scores. `exclude` names a column of `queries` that lists items to leave out. Where fewer than `k` remain, the
        last places hold -1.
        """
        return self._retrieval("recommend").recommend(queries, items, k, exclude)

    def embed(self, data: Any, *, tower: str) -> Floats:
        """Return the vectors of the tower "query" or "item", `(rows, dim)`. The data needs only that tower's columns.

        The dot product of a query's vector and an item's is their score, as `predict` gives it.
        """
        return self._retrieval("embed").embed(data, tower)

    def vectors(self, column: str, ids: Any) -> Floats:
        """Return the embeddings of a category's values, as they are written in the data: shape `(*ids.shape, dim)`.

        A value that the model has no row for gives zeros. First-order weights are left out, except in `lr`.
        """
        return self._version.vectors(column, ids)

    def importance(self, data: Any) -> dict[str, float]:
        """Return, for each column, the mean loss that shuffling it among the rows of labelled data adds; largest first.

        It scores a sample of at most 100,000 rows once for each column. Columns that say the same hide each other.
        """
        return self._version.importance(data)

    def update(self, folder: str | os.PathLike[str]) -> None:
        """Move on to a later export. Of deltas that follow this one, only the changes are read.

        Calls that are under way finish with the old version, and are not waited for. If this fails, nothing changes.
        """
        folder = folder_named(folder)
        with self._updating.here():
            tables = self._version.tables.updated(saved_in(folder))
            self._version = open_version(tables, folder, self._code)

    def _retrieval(self, use: str) -> RetrievalVersion:
        """Return the current version. Raises InputError, which names the `use`, unless it is of a retrieval model."""
        version = self._version
        if not isinstance(version, RetrievalVersion):
            raise InputError(f"{use} is for a model trained with --model two_tower, not for {model_name(version.job)}")
        return version

    def __reduce__(self) -> tuple[Any, ...]:
        tables = self._version.tables
        return _unpickle, (tables.folder.address, tables.manifest.id, *self._code)

    def __repr__(self) -> str:
        version = self._version
        keys = sum(version.tables.size(sparse.name) for sparse in version.job.sparse_table)
        sizes = f"{keys:,} keys, {len(version.weights):,} dense weights"
        return f"<rayps.Model {model_name(version.job)}: {sizes}, from {version.path}>"

    def _repr_html_(self) -> str:
        version = self._version
        job = version.job
        facts = [
            (f"Table {sparse.name}", f"{version.tables.size(sparse.name):,} keys of {sparse.dim}")
            for sparse in job.sparse_table
        ]
        facts += [
            ("Dense weights", f"{len(version.weights):,}"),
            ("Layers", ", ".join(version.layer_names)),
            ("From", str(version.path)),
        ]
        return card(f"rayps.Model: {model_name(job)}", table(facts), column_table(job))


def load(
    folder: str | os.PathLike[str],
    *,
    allow_pipe_command: bool = False,
    model: Callable[..., Any] | None = None,
    follow: bool = False,
    version: int | None = None,
) -> Model:
    """Read a model into this process, from a run, a checkpoint, an export or a published folder. It needs no Ray.

    `folder` is a path or a `pyarrow.fs` address. Raises InputError if it holds no model. Of a published folder, this
    takes the newest version or the one numbered `version`; with `follow`, a thread then takes each new one.

    A save holds no code, so for a run of your own module, give `model` as you gave it to `train`. A model whose job
    reads its files through a shell command runs that only with `allow_pipe_command`.
    """
    folder = folder_named(folder)
    if follow and version is not None:
        raise InputError("a model that is pinned to a version follows no other; give follow or version")
    if not (model is None or callable(model)):
        raise InputError(f"model must be what makes your torch.nn.Module, not {model!r:.80}; a preset needs none")
    module = None if model is None else user_module(model)
    source = folder if version is None else version_in(folder, version)
    loaded = Model(source, allow_pipe_command=allow_pipe_command, _module=module)
    if follow:
        if PublishedFolder(folder).latest() is None:
            raise InputError(f"follow is for the --publish folder of a job, and {StoragePath(folder)} is not one")
        loaded._followed = StoragePath(folder).address
        loaded._follower = Follower(folder, loaded.version, loaded._catch_up)
    return loaded


def load_unchanged(folder: str, save_id: str, allow_pipe_command: bool, module: UserModule | None = None) -> Model:
    """Open the save with this id. Raises InputError if its folder has been removed, resumed or reused."""
    if not StoragePath(folder).has_file(MANIFEST):
        raise InputError(f"this model is no longer in {StoragePath(folder)}; if it was moved, open it with rayps.load")
    if read_manifest(folder).id == save_id:
        model = Model(folder, allow_pipe_command=allow_pipe_command, _module=module)
        if model._version.tables.manifest.id == save_id:  # a run may have saved there since the first look
            return model
    raise InputError(
        f"a later run has replaced this model in {StoragePath(folder)}; rayps.load opens the one that is there now"
    )


def _unpickle(folder: str, save_id: str, allow_pipe_command: bool, module: UserModule | None = None) -> Model:
    try:
        return load_unchanged(folder, save_id, allow_pipe_command, module)
    except InputError as error:
        raise InputError(f"a pickled Model holds only the address of its save, and {error}") from None
