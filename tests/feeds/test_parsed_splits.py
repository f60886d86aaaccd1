from dataclasses import replace

import numpy as np

from rayps.feeds.batch import Batch
from rayps.feeds.detection.file_format import FileFormat
from rayps.feeds.parsed_splits import Parsed, ParsedSplits
from rayps.feeds.splitting.splits import Split, Subset
from rayps.feeds.splitting.text_blocks import Block


def test_a_split_is_parsed_again_only_if_its_bytes_differ_or_the_input_is_too_large():
    parsed = []

    def parse(split):
        parsed.append(split)
        return Parsed(Batch(np.zeros((25, 1), np.float32), np.zeros(0, np.uint64), 0), len(parsed))

    first = Block(FileFormat("a.gz", "csv"), 0, 3, b"1,2")
    blocks = [first, replace(first, data=b"1,3"), replace(first, data=None), replace(first, start=1, data=None)]
    kept = ParsedSplits(most_bytes=350)
    for subset in Subset:
        assert [kept.get(Split((block,), subset), parse).skipped_rows for block in blocks[:3]] == [1, 2, 3]
    assert [kept.get(Split((block,)), parse).skipped_rows for block in blocks[::-1]] == [4, 5, 6, 7]
