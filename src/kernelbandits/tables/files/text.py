"""Reading a text file, which may be gzipped, as UTF-8 with Unix line endings."""

import codecs
import gzip
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

MAX_LINE_BYTES = 2**20

_CHUNK_BYTES = MAX_LINE_BYTES // 2  # so that a line over the limit spans a whole chunk
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by priority: almost any bytes are valid Windows-1252
_ENCODING_SAMPLE_BYTES = 2**14
# charset-normalizer's score, above which the text is probably in another single-byte encoding.
_MAX_PLAUSIBLE_CHAOS = 0.2


def read_lines(path: Path, max_line_bytes: float = MAX_LINE_BYTES) -> Iterator[bytes]:
    """Chunks of whole lines. Each but the last ends with a line feed."""
    remainder = b""
    for chunk in _read_utf8_chunks(path):
        data = remainder + chunk
        carriage_return = b"\r" if data.endswith(b"\r") else b""  # a line feed may follow it
        if b"\r" in data:
            data = data.removesuffix(b"\r").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if (data.find(b"\n") if end else len(data)) > max_line_bytes:
            raise ValueError(f"a line may have {max_line_bytes:,} bytes, and one has more")
        if end:
            yield data[:end]
        remainder = data[end:] + carriage_return
    if remainder:
        yield remainder.replace(b"\r", b"\n")


def count_byte(data: bytes, character: bytes) -> int:
    """`data.count(character)`, vectorised."""
    if character not in data:
        return 0
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _read_utf8_chunks(path: Path) -> Iterator[bytes]:
    decoder = None
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            if decoder or not chunk.isascii():
                if not decoder:
                    chunk += stream.read(_ENCODING_SAMPLE_BYTES)
                    decoder = codecs.getincrementaldecoder(_detect_encoding(chunk))()
                chunk = decoder.decode(chunk).removeprefix("\ufeff").encode()
            if 10 * count_byte(chunk, b"\0") > len(chunk):  # a stray NUL is text
                raise ValueError("the file is binary, or UTF-16 without a byte-order mark")
            yield chunk
        if decoder:
            decoder.decode(b"", final=True)


def _detect_encoding(chunk: bytes) -> str:
    """The encoding of a file, from the first chunk of it that is not ASCII."""
    from charset_normalizer import from_bytes

    start = int(np.argmax(np.frombuffer(chunk, np.uint8) > 127))
    # End the sample at an ASCII byte, so that it splits no UTF-8 sequence.
    ascii_byte = re.compile(rb"[\x00-\x7f]").search(chunk, start + _ENCODING_SAMPLE_BYTES - 256)
    end = ascii_byte.start() if ascii_byte else len(chunk)
    if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        end = len(codecs.BOM_UTF16)
    matches = from_bytes(chunk[start:end], cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise ValueError("the file is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding))
    if match.encoding == "cp1252" and match.chaos > _MAX_PLAUSIBLE_CHAOS:
        example = str(match).splitlines()[0]
        warnings.warn(
            f"the file is read as Windows-1252, which gives {example!r:.40}", stacklevel=2
        )
    return match.encoding
