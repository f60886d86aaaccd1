import gzip

import numpy as np
import pytest

from rayps.protos.errors import InputError
from rayps.tables.saved import import_paddle, open_served

META = "# saved\nparam=emb\nshard_id=0\nrow_names=Param,LearningRate\nrow_dims=2,1\ncount={}\n"
ROWS = f"7\t40\t0\t1\t0.5,-1.5,0.25\n8\t1\t0\t0\t0,0,0\n{2**64 - 1}\t3\t2\t1\t1e-3,2,0.25\n"


@pytest.fixture
def imported(tables, tmp_path):
    def load(files, **options):
        for name, text in files.items():
            path = tmp_path / "paddle" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        import_paddle(str(tmp_path / "paddle"), str(tmp_path / "out"), **options)
        return tables(2).load(tmp_path / "out")

    return load


def line(key, *parts):
    return f"{key} 3 0 0.5 {' '.join(f'{number:.8g}' for part in parts for number in np.ravel(part))}\n"


def test_paddle_s_own_sample(shared, tmp_path):
    manifest = import_paddle(str(shared / "compat/paddle/emb_0.block0.txt"), str(tmp_path))
    (table,), served = manifest.sparse, open_served(str(tmp_path))
    assert (table.name, table.dim, table.updater.rule, served.size("emb_0")) == ("emb_0", 3, "adam", 4)
    assert served.pull("emb_0", np.uint64([572112]))[0] == pytest.approx([0.000035, 0.000048, 0.000134])


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace("\n", ",\n"),
        "\ufeff" + ROWS.replace("\n", "\r\n\r\n"),
        ROWS.rstrip(),
        ROWS.replace("\t40\t0\t1", "").replace("\t3\t2\t1", ""),
    ],
)
def test_the_form_of_2_0(imported, text, monkeypatch):
    monkeypatch.setattr("rayps.tables.saved.paddle.text._BLOCK_BYTES", 16)
    files = {"emb.block0.txt": text, "emb.block0.meta": META.format(3), "emb.block1.txt": ""}
    ours = imported(files | {"emb.block1.meta": META.format(0)}, name="t")
    assert ours.size().keys == 2  # key 8 had not been admitted
    ours.push([7], 1)
    np.testing.assert_allclose(ours.pull([7, 2**64 - 1]), [[0.25, -1.75], [1e-3, 2]])


def adam_step(w, m, v, g, power1, power2):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return w - 0.001 * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(v) + 1e-8)


def test_adam_of_2_0_goes_on_where_paddle_stopped(imported):
    meta = "param=t\nrow_names=Param,Moment1,Moment2,Beta1Pow,Beta2Pow,LearningRate\nrow_dims=2,2,2,1,1,1\ncount=1\n"
    ours = imported({"t.block0.meta": meta, "t.block0.txt": f"1\t0,0,0.1,0.2,0.3,0.4,{0.9**50},{0.999**50},0.001\n"})
    ours.push([1], 2)
    expected = adam_step(0, np.array([0.1, 0.2]), np.array([0.3, 0.4]), 2, 0.9**51, 0.999**51)
    np.testing.assert_allclose(ours.pull([1])[0], expected, rtol=1e-4)


def test_the_form_of_2_3_goes_on_where_paddle_stopped(imported):
    embedx = np.arange(8) / 10
    files = {"000/part-000-00000.gz": line(1, 20, 2, 0.5, 1, embedx, 9), "000/part-001-00007": line(2, 1, 0, -0.5, 0)}
    ours = imported(files | {"001/part-000": "0.5\n"}, embedx_dim=8)
    ours.push([1], [1, 0, *[1] * 9], "000")
    expected = [[21, 2, 0.5 - 0.05 * (3 / 4) ** 0.5, *(embedx - 0.05 * 0.5)], [1, 0, -0.5, *[0] * 8]]
    np.testing.assert_allclose(ours.pull([1, 2], "000"), expected, atol=1e-6)


@pytest.mark.parametrize(("rule", "own"), [("SparseAdamSGDRule", 2), ("SparseSharedAdamSGDRule", 1)])
def test_adam_of_2_3_goes_on_where_paddle_stopped(imported, rule, own):
    early, late = (0.9**3, 0.999**3), (0.9**40, 0.999**40)
    text = line(1, 5, 1, 0, 0.1, 0.2, late, [0, 0], [0.3] * own, [0.4] * own, early) + line(2, 5, 1, 0, 0.1, 0.2, late)
    ours = imported({"t/part-000-00000": text}, embedx_dim=2, rule=rule)
    ours.push([1, 2], [1, 0, 2, 2, 2])
    first, old, new = adam_step(0, 0.1, 0.2, 2, *late), adam_step(0, 0.3, 0.4, 2, *early), -0.001
    np.testing.assert_allclose(ours.pull([1, 2])[:, 2:], [[first, old, old], [first, new, new]], rtol=1e-3)


@pytest.mark.parametrize(
    ("numbers", "options"),
    [
        ([1, 2, 3], {"rule": "SparseNaiveSGDRule"}),
        ([1, 9, 2, 3, 9, 9], {"rule": "StdAdaGradSGDRule"}),
        ([1, 2, 3, 9], {"embed_rule": "sparsenaivesgdrule"}),
    ],
)
def test_other_rules_and_no_counters(imported, numbers, options):
    ours = imported({"t/part-000-00000": line(1, 5, 1, numbers)}, embedx_dim=2, counters=False, **options)
    assert ours.pull([1]).tolist() == [[1, 2, 3]]


GOOD = line(1, 5, 1, 0.5, 0)


@pytest.mark.parametrize(
    ("files", "options", "why"),
    [
        ({"notes.txt": ""}, {}, "holds no sparse table"),
        ({"e.block0.txt": ROWS}, {}, r"cannot read .*e\.block0\.meta"),
        ({"e.block0.meta": META.format(3)}, {}, r"cannot read .*e\.block0\.txt"),
        ({"e.block0.txt": ROWS, "e.block0.meta": META.format(4)}, {}, "has 3 rows, but"),
        ({"e.block0.txt": ROWS, "e.block0.meta": "param=e\n"}, {}, "needs param, count"),
        ({"e.block0.txt": ROWS + "9\t1,2\n", "e.block0.meta": META.format(4)}, {}, "line 4: .* 3 values"),
        ({"t/part-000-00000": GOOD}, {}, "give the table's embedx_dim"),
        ({"t/part-000-00000": GOOD}, {"embedx_dim": 8, "rule": "adamw"}, "no sparse rule"),
        ({"t/part-000-00000": GOOD + line(2, np.ones(13))}, {"embedx_dim": 4}, "line 2: it has 17 .* 8 or 13"),
        ({"t/part-000-00000": GOOD + "\n" + GOOD}, {"embedx_dim": 8}, "line 3: its key has come before"),
        ({"t/part-000-00000": GOOD + "-" + GOOD}, {"embedx_dim": 8}, "line 2: expected a key"),
        ({"t/part-000-00000": GOOD * 2 + GOOD.replace("0.5", "x")}, {"embedx_dim": 8}, "line 3: expected a number"),
        ({"t/part-000-00000": GOOD.replace("0.5", "nan")}, {"embedx_dim": 8}, "line 1: a number is not finite"),
        ({"a/000/part-000-00000": GOOD, "b/000/part-000-00000": GOOD}, {"embedx_dim": 8}, "name one save"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(imported, tmp_path, files, options, why):
    with pytest.raises(InputError, match=why):
        imported(files, **options)
    assert not list(tmp_path.glob("out/*"))
