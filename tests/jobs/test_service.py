"""What a replica answers, without Ray Serve."""

import json

import pandas as pd
import pytest

import rayps
from rayps.jobs.serving import application
from rayps.jobs.serving.service import ScoringService

ROW = {"shop": "a", "price": 1.5}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = pd.DataFrame({"click": [0, 1] * 100, "shop": ["a", "b"] * 100, "price": [n / 7 for n in range(200)]})
    return rayps.train(train=rows, passes=1, local=True, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def service(run):
    return ScoringService(str(run.out), None, None, [])


def test_a_context_gives_the_scores_of_whole_rows(service, run):
    status, reply = service.predict(json.dumps({"context": {"price": 2}, "rows": [{"shop": "a"}, {"shop": None}]}))
    assert status == 200
    assert reply["scores"] == pytest.approx(run.model.predict(pd.DataFrame({"price": 2, "shop": ["a", None]})))
    mixed = {"context": {"shop": "b"}, "rows": [{"price": 2}, {"price": 2, "shop": "a"}]}
    expected = run.model.predict(pd.DataFrame({"price": 2, "shop": ["b", "a"]}))
    assert service.predict(json.dumps(mixed))[1]["scores"] == pytest.approx(expected)
    assert service.predict(b'{"rows": []}') == (200, {"scores": [], "version": None})


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"rows=1", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        (b"[" * 100_000, 400, "nested too deeply"),
        ([ROW], 400, "rows must be a list"),
        ({"rows": ["clicks.csv"]}, 400, "rows, row 1"),
        ({"rows": [ROW], "contxt": {}}, 400, "'contxt'"),
        ({"rows": [ROW], "context": [1]}, 400, "context must be"),
        ({"rows": [{"shop": "a"}]}, 400, "price"),
        ({"rows": [{}]}, 400, "shop"),
        ({"rows": [ROW, ROW | {"price": "cheap"}]}, 400, "price"),
        ({"rows": [ROW | {"price": [1, 2]}]}, 400, "price"),
        ({"rows": [ROW | {"price": 10**400}]}, 400, "price"),
        ({"rows": [ROW | {"shop": {"a": 1}}]}, 400, "shop"),
        ({"rows": [ROW | {"shop": "\ud800"}]}, 400, "shop"),
        ({"rows": [{"shop": "a"}], "context": {"price": "cheap"}}, 400, "context"),
        ({"rows": [ROW] * 10_001}, 413, "10,000"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_request_names_its_field(service, body, status, words):
    answer = service.predict(body if isinstance(body, bytes) else json.dumps(body).encode())
    assert answer[0] == status and words in answer[1]["error"]
    json.dumps(answer[1], ensure_ascii=False).encode()


@pytest.mark.parametrize(("args", "words"), [({"replicas": 2}, "no argument 'replicas'"), ({"shards": -1}, "shards")])
def test_a_bad_argument_of_the_application_is_refused(run, args, words):
    with pytest.raises(rayps.InputError, match=words):
        application(args | {"folder": run.out})
