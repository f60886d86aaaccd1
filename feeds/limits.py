"""The sizes past which input is refused."""

LINE_BYTES = 1 << 22
COLUMNS = 10_000
NESTING = 32  # of JSON objects and arrays
IDS_PER_SLOT = 100_000
LARGEST_VALUE = 1e19  # its square still fits a float32
