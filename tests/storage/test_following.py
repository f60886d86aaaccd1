"""A stream whose logs and published versions are both on an object store."""

import numpy as np

import rayps

from ..jobs.stream_kit import Background, numbered
from ..waiting import wait_for


def test_objects_are_trained_once_across_a_resume_and_a_reader_follows(s3, tmp_path):
    def put(number):
        s3.put(f"logs/{9 - number}.csv", numbered(100 * number, 100).to_csv(index=False).encode())

    options = {"train": s3.address("logs"), "follow": True, "publish": s3.address("live"), "publish_every": 0}
    job = Background(**options, out=tmp_path)
    put(0)
    job.wait_for_rows(100, "publish")
    model = rayps.load(s3.address("live"), follow=True)
    job.ending = True
    put(1)
    assert job.result().rows == 200

    put(2)
    result = rayps.train(
        **options, out=tmp_path, resume=True, local=True, callbacks=[lambda event: event["rows"] > 200]
    )
    assert result.rows == result.keys == 300
    wait_for(lambda: np.array_equal(model.predict(numbered(0, 300)), result.model.predict(numbered(0, 300))))
    model.close()
    assert not any(b"secret" in content for content in s3.objects().values())
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
