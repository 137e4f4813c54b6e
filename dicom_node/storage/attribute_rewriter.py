"""Streams a stored instance with some top-level text attributes replaced. pydicom would load it into memory."""

import contextlib
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from dicom_node.storage.file_header import encode_file_header
from dicom_node.storage.instance_headers import InstanceHeader
from processing.dicom.part10 import (
    CHARACTER_SET_TAG,
    MAX_INFLATED_BYTES,
    get_byte_order,
    open_dataset,
    read_top_level_values,
)

COPY_CHUNK_BYTES = 2**22
UTF8_CHARACTER_SET = "ISO_IR 192"
VR_OFFSET = 4


def iter_rewritten_chunks(header: InstanceHeader, values_by_keyword: Mapping[str, str]) -> Iterator[bytes]:
    """Yield the Part 10 file of `header` with the new values. A deflated file is inflated."""
    values_by_tag = _encode_values(values_by_keyword, _read_character_set(header.path))
    with open_dataset(header.path, MAX_INFLATED_BYTES) as (stream, syntax):
        is_deflated = syntax == DeflatedExplicitVRLittleEndian
        yield encode_file_header(header.class_uid, header.uid, ExplicitVRLittleEndian if is_deflated else syntax)
        is_explicit = _has_explicit_vr(stream)
        for tag, value in sorted(values_by_tag.items()):
            yield _read_elements_before(stream, tag, syntax)
            read_top_level_values(stream, (), tag, get_byte_order(syntax))  # skips the old element, if there is one
            yield _encode_element(tag, value, syntax, is_explicit=is_explicit)
        while chunk := stream.read(COPY_CHUNK_BYTES):
            yield chunk


def _encode_values(values_by_keyword: Mapping[str, str], character_set: str) -> dict[int, bytes]:
    """Encode the values in the file's single character set if it has their characters, or else declare UTF-8."""
    values = {keyword_dict[keyword]: value for keyword, value in values_by_keyword.items()}
    codec = python_encoding.get(character_set, "ascii") if character_set else "ascii"
    with contextlib.suppress(UnicodeError):
        return {tag: value.encode(codec) for tag, value in values.items()}
    return {tag: value.encode() for tag, value in (values | {CHARACTER_SET_TAG: UTF8_CHARACTER_SET}).items()}


def _read_character_set(path: Path) -> str:
    with open_dataset(path) as (stream, syntax):
        values = read_top_level_values(stream, {CHARACTER_SET_TAG}, CHARACTER_SET_TAG, get_byte_order(syntax))
    return values.get(CHARACTER_SET_TAG, b"").decode("latin_1").strip()


def _has_explicit_vr(stream: BinaryIO) -> bool:
    """Inspect the next element, because senders mislabel the two little endian syntaxes."""
    start = stream.tell()
    code = stream.read(VR_OFFSET + 2)[VR_OFFSET:]
    stream.seek(start)
    return code.isalpha() and code.isupper()


def _read_elements_before(stream: BinaryIO, tag: int, syntax: UID) -> bytes:
    start = stream.tell()
    read_top_level_values(stream, (), tag - 1, get_byte_order(syntax))
    length = stream.tell() - start
    stream.seek(start)
    return stream.read(length)


def _encode_element(tag: int, content: bytes, syntax: UID, *, is_explicit: bool) -> bytes:
    content += b" " * (len(content) % 2)
    group, element = divmod(tag, 0x10000)
    if is_explicit:
        vr = dictionary_VR(tag).encode()
        return struct.pack(f"{get_byte_order(syntax)}HH2sH", group, element, vr, len(content)) + content
    return struct.pack("<HHL", group, element, len(content)) + content
