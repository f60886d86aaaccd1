"""A Ray Serve application that scores rows. A Serve config names it as `rayps.jobs.serving:application`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...protos.errors import InputError
from ...tables.filesystem.path import StoragePath
from ...tables.saved import read_manifest
from ...tables.saved.sharded_rows import RowShard
from ..config.own_module import module_layer
from ..option_parsers import integer
from ..saves import folder_named, job_in, version_in
from .service import ScoringService

_NUMBERS = {"num_replicas": (1, 4096), "shards": (0, 256), "version": (1, 2**62)}
_INDEX_BYTES = 32  # a key's share of a table's index and stamps, at most


def application(args: Mapping[str, Any]) -> Any:
    """Build the application. Raises InputError for a bad argument, or a folder that holds no model.

    `args` has `folder`, and perhaps `num_replicas`, `shards` and `version`, as `rayps serve` does. For your own
    module, `model` is what makes it, or where to import that from, as in "models:Net".
    """
    from ...actors import serving

    if unknown := args.keys() - {"folder", "model", *_NUMBERS}:
        raise InputError(f"there is no argument {min(unknown)!r}; there are folder, model, {', '.join(_NUMBERS)}")
    numbers = {}
    for name, bounds in _NUMBERS.items():
        try:
            if args.get(name) is not None:
                numbers[name] = integer(*bounds)(args[name])
        except ValueError as error:
            raise InputError(f"{name} must be {error}, not {args[name]!r}") from None
    folder = StoragePath(folder_named(args.get("folder"))).address
    manifest = read_manifest(version_in(folder, numbers.get("version")))
    if (layer := module_layer(job_in(manifest, folder).neuralnet)) and not args.get("model"):
        name = layer.module_conf.name
        raise InputError(f"a save holds no code; say where {name} is, as in --model models:{name}")
    shards = numbers.get("shards", 0)
    size = sum(
        sum(table.rows_by_shard) * (4 * table.description.dim + _INDEX_BYTES)
        for table in manifest.sparse_tables.values()
    )
    return serving.bind(
        partial(ScoringService, folder, numbers.get("version"), args.get("model")),
        [partial(RowShard, shard, shards) for shard in range(shards)],
        replicas=numbers.get("num_replicas", 1),
        shard_bytes=2 * size // max(shards, 1),  # while it swaps one base for the next
    )
