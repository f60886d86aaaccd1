"""The sizes past which input is refused."""

LINE_BYTES = 1 << 22
COLUMNS = 10_000
IDS_PER_SLOT = 100_000
LARGEST_VALUE = 1e15  # of a number that reaches a net unscaled; its square still fits a float32
