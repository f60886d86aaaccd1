"""`rayps inspect`: show the tables and the data position of a save."""

from argparse import Namespace
from typing import Any

from ....tables.files.manifest import SavedTable
from ....tables.filesystem.path import StoragePath
from ....tables.saved import read_manifest
from ...run.run_folder import as_json
from ...saves import saved_in
from ..output import print_result


def run(args: Namespace) -> None:
    folder = saved_in(args.folder)
    manifest = read_manifest(folder)
    sparse = [_describe_sparse(name, table) for name, table in manifest.sparse_tables.items()]
    dense = [_describe_dense(name, table) for name, table in manifest.dense_tables.items()]
    extra = manifest.extra
    summary = {
        "folder": str(StoragePath(folder)),
        "version": manifest.version,
        "export": manifest.values_only,
        "base": manifest.base and str(StoragePath(folder).join(manifest.base.path)),
        "keys": sum(table["rows"] for table in sparse),
        "bytes": sum(file.bytes for file in manifest.files),
        "tables": [*sparse, *dense],
        "step": max((step for step, _ in extra.get("marks", ())), default=None),
        "rows_trained": extra.get("totals", {}).get("rows"),
        "position": extra.get("position"),
    }
    print_result(as_json(summary) if args.json else "\n".join(_as_lines(summary)))


def _describe_sparse(name: str, table: SavedTable) -> dict[str, Any]:
    rows = table.rows_by_shard
    return {
        "name": name,
        "kind": "sparse",
        "dim": table.description.dim,
        "rows": sum(rows),
        "bytes": sum(table.bytes_by_shard),
        "rows_by_shard": rows,
        "balance": max(rows) * len(rows) / sum(rows) if sum(rows) else 1.0,  # the fullest shard over the mean
    }


def _describe_dense(name: str, table: SavedTable) -> dict[str, Any]:
    params = {param.name: list(param.shape) for param in table.description.param}
    return {"name": name, "kind": "dense", "params": params, "bytes": sum(table.bytes_by_shard)}


def _as_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"{summary['folder']}: {'an export' if summary['export'] else 'a save'} in format {summary['version']}"]
    if summary["base"]:
        lines.append(f"Holds only the changes since {summary['base']}")
    for table in summary["tables"]:
        if table["kind"] == "sparse":
            shards = ", ".join(f"{rows:,}" for rows in table["rows_by_shard"])
            held = f"{table['rows']:,} rows of {table['dim']}; by shard {shards} (balance {table['balance']:.2f})"
        else:
            held = ", ".join(f"{name} {shape}" for name, shape in table["params"].items()) or "no params"
        lines.append(f"{table['kind'].capitalize()} table {table['name']!r}: {held}; {table['bytes']:,} bytes")
    if summary["step"] is not None:
        lines.append(f"Trained {summary['rows_trained'] or 0:,} rows, to step {summary['step']:,}")
    position = summary["position"] or {}
    if "pass" in position:
        lines.append(f"Position: {position['pass']} whole passes, and {position['dealt']:,} chunks of the next")
    return lines
