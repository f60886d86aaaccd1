"""What `SparseTableProto.counters` puts before a row's weights."""

COUNTERS = 2  # columns: show, then click
