"""Read a text file in blocks of whole lines, within limits on line length and decompression."""

import codecs
from collections.abc import Callable, Generator
from compression import bz2, gzip, lzma, zlib, zstd
from pathlib import Path
from typing import Any

from testbed.errors import InputError

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError)

MAX_LINE_BYTES = 2**20
MAX_EXPANSION = 200  # flow logs compress 3 to 40 times
_UNCHECKED_BYTES = 2**26
_BLOCK_BYTES = 2**23


def validate_expansion(expanded_bytes: int, stored_bytes: int) -> None:
    if expanded_bytes > max(_UNCHECKED_BYTES, MAX_EXPANSION * stored_bytes):
        raise InputError(
            f"{stored_bytes:,} stored bytes expand to {expanded_bytes:,}, and the limit is "
            f"{MAX_EXPANSION} times as many. If the file is valid, save it uncompressed."
        )


def read_blocks(path: Path, encoding: str | None) -> Generator[bytes]:
    """Yield the file as UTF-8, in blocks that end at a line end outside of quotes."""
    with path.open("rb") as file:
        decompress = DECOMPRESSORS.get(path.suffix.lower())
        stream = decompress(file) if decompress else file
        if encoding:
            stream = codecs.EncodedFile(stream, "utf-8", encoding)
        remainder, byte_count = b"", 0
        while data := stream.read(_BLOCK_BYTES):
            block, byte_count = remainder + data, byte_count + len(data)
            _validate_line_lengths(block)
            if decompress:
                validate_expansion(byte_count, file.tell())
            if end := _find_block_end(block):
                yield block[:end]
            remainder = block[end:]
        if remainder:
            yield remainder


def find_line_end(block: bytes, start: int, stop: int) -> int:
    """Return the index after the last line end in `block[start:stop]`, or 0 if there is none."""
    return block.rfind(b"\n", start, stop) + 1 or block.rfind(b"\r", start, stop) + 1


def _validate_line_lengths(block: bytes) -> None:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        if not (start := find_line_end(block, start, start + MAX_LINE_BYTES)):
            raise InputError(
                f"a line is longer than {MAX_LINE_BYTES:,} bytes, the limit. "
                "Expected a text table with one row on each line."
            )


def _find_block_end(block: bytes) -> int:
    last_line_end = end = find_line_end(block, 0, len(block))
    quote_count = block.count(b'"', 0, end) if b'"' in block else 0
    while quote_count % 2:
        if last_line_end - end > MAX_LINE_BYTES:  # no cell is so long, so the quote is a literal
            return last_line_end
        previous_end = find_line_end(block, 0, end - 1)
        quote_count -= block.count(b'"', previous_end, end)
        end = previous_end
    return end
