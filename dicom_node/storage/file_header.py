"""Encodes the file meta information of a received instance."""

import functools

from pydicom.uid import UID
from pynetdicom.dsutils import create_file_meta, encode_file_meta

MAX_UID_LENGTH = 64
INSTANCE_UID_ELEMENT_PREFIX = b"\x02\x00\x03\x00UI"
"""The tag and VR of Media Storage SOP Instance UID (0002,0003), in explicit VR little endian."""
ELEMENT_HEADER_BYTES = 8


def encode_file_header(class_uid: str, instance_uid: str, transfer_syntax: str) -> bytes:
    """Return the preamble and file meta information that precede a data set in a Part 10 file."""
    encoded_uid = instance_uid.encode("ascii", "replace")[:MAX_UID_LENGTH]
    prefix, suffix = _build_header_template(class_uid, len(encoded_uid), transfer_syntax)
    return prefix + encoded_uid + suffix


@functools.lru_cache(256)
def _build_header_template(class_uid: str, uid_length: int, transfer_syntax: str) -> tuple[bytes, bytes]:
    """Return the header bytes before and after a SOP Instance UID of `uid_length` characters.

    The result is cached because encoding a header would take a quarter of the time to store an image.
    """
    placeholder_uid = UID("9" * max(uid_length, 1))
    file_meta = create_file_meta(
        sop_class_uid=UID(class_uid), sop_instance_uid=placeholder_uid, transfer_syntax=UID(transfer_syntax)
    )
    header = bytes(128) + b"DICM" + encode_file_meta(file_meta)
    uid_offset = header.index(INSTANCE_UID_ELEMENT_PREFIX) + ELEMENT_HEADER_BYTES
    return header[:uid_offset], header[uid_offset + uid_length :]
