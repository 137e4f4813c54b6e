"""Streaming access to the data set of a DICOM Part 10 file.

pydicom inflates a deflated file into memory and builds every sequence that it passes. This parser skips what it does
not need and enforces size limits, so its memory use is constant.
"""

import contextlib
import io
import struct
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from processing.core.errors import InputError

MAX_INFLATED_HEADER_BYTES = 64 * 2**20
MAX_INFLATED_BYTES = 4 * 2**30
MAX_VALUE_BYTES = 1024
INFLATE_CHUNK_BYTES = 2**16
READ_BUFFER_BYTES = 2**13
"""Holds most headers. Python's default of 128 kB would also copy the pixel data."""
PREAMBLE_BYTES = 128
ELEMENT_HEADER_BYTES = 8
UNDEFINED_LENGTH = 0xFFFFFFFF

TRANSFER_SYNTAX_TAG = 0x00020010
LAST_FILE_META_TAG = 0x0002FFFF
CHARACTER_SET_TAG = 0x00080005
ITEM_GROUP = 0xFFFE
ITEM_TAG = 0xFFFEE000
ITEM_DELIMITER_TAG = 0xFFFEE00D
SEQUENCE_DELIMITER_TAG = 0xFFFEE0DD
VRS_WITH_32_BIT_LENGTH = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)


@contextlib.contextmanager
def open_dataset(path: Path, max_inflated_bytes: int = MAX_INFLATED_HEADER_BYTES) -> Iterator[tuple[BinaryIO, UID]]:
    """Yield a stream positioned at the first element after the file meta information, and the transfer syntax.

    Reading more than `max_inflated_bytes` from a deflated file raises InputError.
    """
    with path.open("rb", buffering=READ_BUFFER_BYTES) as file:
        if file.read(PREAMBLE_BYTES + 4)[PREAMBLE_BYTES:] != b"DICM":
            file.seek(0)
        file_meta = read_top_level_values(file, {TRANSFER_SYNTAX_TAG}, LAST_FILE_META_TAG)
        declared_syntax = file_meta.get(TRANSFER_SYNTAX_TAG, b"").strip(b"\0 ")
        syntax = UID(declared_syntax.decode("ascii")) if declared_syntax else _detect_transfer_syntax(file)
        if syntax == DeflatedExplicitVRLittleEndian:
            yield io.BufferedReader(_InflatingReader(file, max_inflated_bytes)), syntax
        else:
            yield file, syntax


def _detect_transfer_syntax(file: BinaryIO) -> UID:
    """Detect the encoding of a data set without file meta information, which begins with group 0008."""
    position = file.tell()
    first_bytes = file.read(6)
    file.seek(position)
    if first_bytes[:2] == b"\x08\x00":
        return ExplicitVRLittleEndian if _is_vr(first_bytes[4:]) else ImplicitVRLittleEndian
    if first_bytes[:2] == b"\x00\x08":
        return ExplicitVRBigEndian
    raise InputError("it has neither a transfer syntax nor an element of group 0008 at its start")


def get_byte_order(syntax: UID) -> str:
    """Return the byte order character of `struct` for `syntax`."""
    return ">" if syntax == ExplicitVRBigEndian else "<"


def read_top_level_values(
    stream: BinaryIO, tags: Container[int], last_tag: int, byte_order: str = "<"
) -> dict[int, bytes]:
    """Return the raw values of the top-level elements in `tags`.

    `stream` is left in front of the first top-level element after `last_tag`.
    """
    values = {}
    for tag, length in _iter_top_level_elements(stream, last_tag, byte_order):
        if tag in tags:
            values[tag] = _read_value(stream, tag, length)
        else:
            stream.seek(length, io.SEEK_CUR)
    return values


def _iter_top_level_elements(stream: BinaryIO, last_tag: int, byte_order: str) -> Iterator[tuple[int, int]]:
    """Yield the tag and length of each top-level element of defined length. The caller must consume its value."""
    unpack_header = struct.Struct(f"{byte_order}HH2sH").unpack
    unpack_length = struct.Struct(f"{byte_order}L").unpack
    is_implicit_by_depth: list[bool] = []
    while header := stream.read(ELEMENT_HEADER_BYTES):
        group, element, vr, length = unpack_header(header)
        tag = group << 16 | element
        # The first element decides, because senders mislabel the two little endian syntaxes.
        is_implicit_by_depth = is_implicit_by_depth or [not _is_vr(vr)]
        is_top_level = len(is_implicit_by_depth) == 1
        if is_top_level and tag > last_tag:
            stream.seek(-ELEMENT_HEADER_BYTES, io.SEEK_CUR)
            return
        if group == ITEM_GROUP or is_implicit_by_depth[-1] or not _is_vr(vr):
            (length,) = unpack_length(header[4:])
            vr = b""
        elif vr in VRS_WITH_32_BIT_LENGTH:
            (length,) = unpack_length(stream.read(4))
        if (group == ITEM_GROUP or length == UNDEFINED_LENGTH) and _update_nesting(
            is_implicit_by_depth, tag, vr, length
        ):
            continue
        if tag == 0 and length == 0:
            raise InputError("it contains zeros instead of data elements")
        if is_top_level:
            yield tag, length
        else:
            stream.seek(length, io.SEEK_CUR)
    if len(is_implicit_by_depth) > 1:
        raise InputError("it ends inside a sequence")


def _update_nesting(is_implicit_by_depth: list[bool], tag: int, vr: bytes, length: int) -> bool:
    """Push or pop a level if the element opens or closes an item or sequence, and return whether it did."""
    if tag in (ITEM_DELIMITER_TAG, SEQUENCE_DELIMITER_TAG):
        is_implicit_by_depth.pop()
        return True
    if length == UNDEFINED_LENGTH:
        is_implicit_by_depth.append(is_implicit_by_depth[-1] or vr == b"UN")  # PS3.5 6.2.2: UN contains implicit VR
        return True
    return False


def _read_value(stream: BinaryIO, tag: int, length: int) -> bytes:
    if length <= MAX_VALUE_BYTES:
        value = stream.read(length)
        if len(value) == length:
            return value
    raise InputError(f"the length of ({tag >> 16:04X},{tag & 0xFFFF:04X}) is invalid")


def _is_vr(code: bytes) -> bool:
    return code.isalpha() and code.isupper()


class _InflatingReader(io.RawIOBase):
    """Inflates a raw deflate stream on demand. Seeking to before the buffered window restarts from the beginning."""

    def __init__(self, file: BinaryIO, max_inflated_bytes: int) -> None:
        self._file = file
        self._start_offset = file.tell()
        self._max_inflated_bytes = max_inflated_bytes
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(self._start_offset)
        self._decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        self._position = 0
        self._inflated_bytes = 0
        self._window = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = {io.SEEK_SET: 0, io.SEEK_CUR: self._position}[whence] + offset
        if position < self._inflated_bytes - len(self._window):
            self._rewind()
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        while self._inflated_bytes <= self._position and not self._decompressor.eof:
            self._inflate_chunk()
        start = self._position - self._inflated_bytes + len(self._window)
        data = self._window[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _inflate_chunk(self) -> None:
        if self._inflated_bytes > self._max_inflated_bytes:
            raise InputError(f"it inflates to more than {self._max_inflated_bytes >> 20:,} MiB")
        compressed = self._decompressor.unconsumed_tail or self._file.read(INFLATE_CHUNK_BYTES)
        chunk = self._decompressor.decompress(compressed, INFLATE_CHUNK_BYTES)
        if not compressed and not chunk:
            raise InputError("its deflated stream is truncated")
        self._window = self._window[-INFLATE_CHUNK_BYTES:] + chunk
        self._inflated_bytes += len(chunk)
