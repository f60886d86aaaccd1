"""The recipes in docs/streams.md, each with the real library. `make test-all` installs those that `make test` lacks."""

import json
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import rayps

from .jobs.stream_kit import numbered
from .waiting import wait_for

PAGE = Path(__file__).parents[1] / "docs/streams.md"


def recipe(heading):
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {"__name__": "__main__", "rayps": rayps, "stream": (numbered(500 * n, 500) for n in range(4))}


def test_tensorboard_gets_the_progressive_metrics(names, tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    exec(recipe("TensorBoard"), names)
    records = next(tmp_path.glob("boards/clicks/*")).read_bytes()
    scalars = {}
    while records:  # each is a length and its checksum, then an event and its checksum
        (size,) = struct.unpack_from("<Q", records)
        event = Event.FromString(records[12 : 12 + size])
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
        records = records[16 + size :]
    assert scalars["logloss", 2000] == pytest.approx(names["result"].progressive["logloss"])


@pytest.mark.slow
def test_mlflow_gets_the_progressive_metrics(names, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    mlflow = pytest.importorskip("mlflow")
    exec(recipe("MLflow"), names)
    assert mlflow.get_run(names["run"].info.run_id).data.metrics == pytest.approx(names["result"].progressive)


@pytest.mark.slow
def test_tune_ends_trials_that_would_run_for_ever(names, ray_cluster, tmp_path):
    (tmp_path / "logs").mkdir()
    numbered(0, 2000).to_csv(tmp_path / "logs/a.csv", index=False)
    exec(recipe("Ray Tune").replace("/data", str(tmp_path)).replace("1_000_000", "2000"), names)
    assert [(trial.error, trial.metrics["trained"]) for trial in names["results"]] == [(None, 2000)] * 2


@pytest.mark.slow
def test_a_kafka_consumer_commits_what_a_checkpoint_holds(tmp_path):
    kafka = pytest.importorskip("confluent_kafka")
    producer = kafka.Producer({"test.mock.num.brokers": 1})  # librdkafka's own broker, on loopback
    for row in numbered(0, 3000).to_dict("records"):
        producer.produce("clicks", json.dumps(row), partition=row["row_id"] % 2)
    producer.flush()
    (broker,) = producer.list_topics().brokers.values()
    address = f"{broker.host}:{broker.port}"
    code = recipe("Any iterable").replace("kafka:9092", address).replace("resume=True", "resume=True, local=True")
    watcher = kafka.Consumer({"bootstrap.servers": address, "group.id": "rayps"})

    def committed():
        return [each.offset for each in watcher.committed([kafka.TopicPartition("clicks", n) for n in (0, 1)])]

    with subprocess.Popen([sys.executable, "-c", code[:-2] + ", checkpoint_every=0.1)"], cwd=tmp_path) as job:
        try:
            wait_for(lambda: committed() == [1500, 1500])
        finally:
            job.send_signal(signal.SIGKILL)
    watcher.close()
    assert rayps.load(tmp_path / "run").vectors("row_id", range(3000)).any(1).all()
