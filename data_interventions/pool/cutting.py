"""Cutting long texts at the most natural break."""

from collections.abc import Iterator

#: Each break, and how many of its bytes stay with the text before it.
_BREAKS = (
    *((b"\n\n", 0), (b"\n", 0), (b". ", 1), (b"? ", 1), (b"! ", 1)),
    *(("。".encode(), 3), (b" ", 0)),
)


def cut(text: bytes, largest: int) -> Iterator[bytes]:
    """Pieces of UTF-8 text of about half to all of `largest` bytes. Only white space is lost."""
    start, smallest = 0, largest // 2
    while len(text) - start > largest:
        low, high = start + smallest, min(start + largest, len(text) - smallest)
        for mark, kept in _BREAKS:
            if (found := text.rfind(mark, low, high)) >= 0:
                end, following = found + kept, found + len(mark)
                break
        else:
            while text[high] & 0xC0 == 0x80:  # inside a character
                high -= 1
            end = following = high
        if text[start:end].strip():
            yield text[start:end]
        start = following
    if text[start:].strip():
        yield text[start:]
