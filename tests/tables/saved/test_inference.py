"""Served tables take in deltas without changing the rows that a reader already holds."""

import numpy as np

from rayps.tables.files.chain import read_chain
from rayps.tables.saved import export_tables, open_served
from rayps.tables.saved.inference import Snapshot
from rayps.tables.saved.layered_rows import LayeredRows, new_layer

KEYS = np.arange(1200, dtype=np.uint64)


def test_every_snapshot_of_a_run_of_deltas_keeps_its_own_rows(tables, tmp_path):
    rng = np.random.default_rng(0)
    ours = tables(2).create(dim=1, rule="sum")
    rows, history = {}, []
    last = served = snapshot = None
    for number, count in enumerate([1000, 60, 2, 0, 1, 5, 40, 3, 700, 1]):
        removed = rng.choice(KEYS, count // 2, replace=False).tolist() if rows else []
        pushed = rng.choice(KEYS, count, replace=False).tolist()
        ours.remove(removed)
        rows = {key: value for key, value in rows.items() if key not in removed}
        if pushed:
            ours.push(pushed, number)  # 0 at first: such rows count as keys, though they read as absent ones do
        rows |= {key: rows.get(key, 0) + number for key in pushed}
        folder = str(tmp_path / str(number))
        export_tables(ours.save(tmp_path / "saved"), folder, base=last)
        last = folder
        if served is None:
            served, snapshot = open_served(folder), Snapshot(read_chain(folder))
        else:
            served.update(folder)
            snapshot = snapshot.updated(folder)
        expected = [rows.get(key, 0) for key in KEYS.tolist()], len(rows)
        assert (served.pull("t", KEYS).ravel().tolist(), served.size("t")) == expected
        history.append((snapshot, expected))
    for snapshot, expected in history:
        assert (snapshot.pull("t", KEYS).ravel().tolist(), snapshot.size("t")) == expected


def test_small_changes_share_the_base_and_deleted_rows_leave_it_in_the_end():
    def layer(keys, value):
        return new_layer(1, len(keys), [(keys, np.full((len(keys), 1), value, np.float32))])

    base = layer(KEYS, 1)
    rows = LayeredRows([base])
    for start in range(0, 60, 3):
        rows = rows.with_changes(layer(KEYS[start : start + 3], 0))
        assert rows.layers[0] is base
        assert len(rows.layers) <= 3
    (merged,) = rows.with_changes(layer(KEYS[60:1000], 0)).layers
    assert merged.count() == 200
