"""From bytes and Arrow cells to keys and numbers, alike in every format."""
