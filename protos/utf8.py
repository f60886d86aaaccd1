"""Turning a file's bytes into text. Text is UTF-8, and no other encoding is guessed."""


def decode_text(data: bytes | memoryview, *, strict: bool = True) -> str:
    """Decode UTF-8, without a leading byte order mark.

    A bad byte raises UnicodeDecodeError, whose `object` and `start` leave the mark out. Unless `strict` it becomes
    U+FFFD, which suits text that is only sampled or quoted, or whose parser will name the bad line.
    """
    return str(data, "utf-8-sig", "strict" if strict else "replace")
