"""Reads the stored values of CT and MR frames one at a time, so that a large file is never held in memory."""

import contextlib
import io
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from pydicom.datadict import keyword_dict
from pydicom.uid import UID

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.dicom.codestreams import FRAME_SIGNATURES, decode_grayscale_frame
from processing.dicom.part10 import (
    ELEMENT_HEADER_BYTES,
    ITEM_TAG,
    MAX_INFLATED_BYTES,
    UNDEFINED_LENGTH,
    get_byte_order,
    open_dataset,
    read_top_level_values,
)
from processing.dicom.transfer_syntaxes import CODECS

PIXEL_DATA_TAG = keyword_dict["PixelData"]
PADDING_KEYWORDS = ("PixelPaddingValue", "PixelPaddingRangeLimit")
PIXEL_MODULE_KEYWORDS = (
    "PhotometricInterpretation",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
    *PADDING_KEYWORDS,
)
KEYWORD_BY_TAG = {keyword_dict[keyword]: keyword for keyword in PIXEL_MODULE_KEYWORDS}
MAX_CAUSE_LENGTH = 160


class _Fragment(NamedTuple):
    offset: int
    length: int
    has_frame_signature: bool


class PixelData:
    """Random access to the frames in `stream`, which must be positioned at the start of the data set."""

    def __init__(self, stream: BinaryIO, syntax: UID) -> None:
        self._stream = stream
        self._codec = CODECS[syntax]
        self._byte_order = get_byte_order(syntax)
        values_by_tag = read_top_level_values(stream, KEYWORD_BY_TAG, PIXEL_DATA_TAG - 1, self._byte_order)
        raw_values = {KEYWORD_BY_TAG[tag]: value for tag, value in values_by_tag.items()}
        uint16_values = {
            keyword: struct.unpack(f"{self._byte_order}H", value)[0]
            for keyword, value in raw_values.items()
            if len(value) == 2
        }
        self.shape = uint16_values["Rows"], uint16_values["Columns"]
        self.frame_count = int(raw_values.get("NumberOfFrames", b"").strip(b"\0 ") or 1) or 1
        self.bits_allocated = uint16_values.get("BitsAllocated", 16)
        self.bits_stored = min(uint16_values.get("BitsStored") or self.bits_allocated, self.bits_allocated)
        supported_bits = (16,) if self._byte_order == ">" else (8, 16, 32)
        if self.bits_allocated not in supported_bits:
            raise InputError(f"Bits Allocated is {self.bits_allocated}; expected one of {supported_bits}")
        self.is_signed = uint16_values.get("PixelRepresentation") == 1
        self.is_monochrome1 = raw_values.get("PhotometricInterpretation", b"").startswith(b"MONOCHROME1")
        padding_limits = [uint16_values[keyword] for keyword in PADDING_KEYWORDS if keyword in uint16_values]
        self._padding_limits = self._convert_samples(np.array(padding_limits, int), min(self.bits_stored, 16))
        self._value_length = self._read_value_length()
        self._value_offset = stream.tell()

    def read_frame(self, index: int) -> Array:
        """Return the stored values of the zero-based frame `index` as signed integers."""
        if self._value_length != UNDEFINED_LENGTH:
            return self._convert_samples(self._read_native_frame(index), self.bits_stored)
        if self._codec is None:
            raise InputError("its Pixel Data is encapsulated, but its transfer syntax is uncompressed")
        fragments = self._fragments_by_frame[index]
        max_compressed_bytes = 4 * self._frame_bytes + 2**20
        if sum(fragment.length for fragment in fragments) > max_compressed_bytes:
            raise InputError(f"the compressed frame exceeds {max_compressed_bytes:,} bytes")
        codestream = b"".join(self._read_bytes(fragment.offset, fragment.length) for fragment in fragments)
        samples, significant_bits = decode_grayscale_frame(
            self._codec, codestream, self.shape, self.bits_allocated, self.bits_stored
        )
        return self._convert_samples(samples, significant_bits)

    def get_padding_mask(self, frame: Array) -> Array | None:
        """Return the padded pixels of `frame`, or None if no valid padding is declared.

        A padding range strictly inside the value range of `frame` would mark tissue, so it is ignored.
        """
        if self._padding_limits.size == 0:
            return None
        lower, upper = self._padding_limits.min(), self._padding_limits.max()
        if frame.min() < lower and upper < frame.max():
            return None
        return (frame >= lower) & (frame <= upper)

    @property
    def _frame_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.bits_allocated // 8

    def _read_value_length(self) -> int:
        """Consume the element header of Pixel Data, in explicit or implicit VR."""
        header = self._stream.read(ELEMENT_HEADER_BYTES)
        if header[:4] != struct.pack(f"{self._byte_order}HH", *divmod(PIXEL_DATA_TAG, 0x10000)):
            raise InputError("it has no Pixel Data")
        length_bytes = self._stream.read(4) if header[4:6] in (b"OB", b"OW") else header[4:]
        return struct.unpack(f"{self._byte_order}L", length_bytes)[0]

    def _convert_samples(self, samples: Array, significant_bits: int) -> Array:
        """Clear the undefined high bits, and sign-extend, since codecs return signed samples as unsigned."""
        values: Array = samples.astype(np.int32 if significant_bits <= 16 else np.int64)
        values &= (1 << significant_bits) - 1
        if not self.is_signed:
            return values
        sign_bit = 1 << (significant_bits - 1)
        return (values ^ sign_bit) - sign_bit

    def _read_native_frame(self, index: int) -> Array:
        expected_length = self.frame_count * self._frame_bytes
        max_excess_bytes = max(self._frame_bytes // 100, 2)
        if not 0 <= self._value_length - expected_length <= max_excess_bytes:
            raise InputError(f"its Pixel Data has {self._value_length:,} bytes; expected {expected_length:,}")
        data = self._read_bytes(self._value_offset + index * self._frame_bytes, self._frame_bytes)
        return np.frombuffer(data, f"{self._byte_order}u{self.bits_allocated // 8}").reshape(self.shape)

    @cached_property
    def _fragments_by_frame(self) -> list[list[_Fragment]]:
        """The fragments of each frame. The Basic Offset Table is ignored, because it is often empty or wrong."""
        fragments = list(self._iter_items())[1:]
        has_one_fragment_per_frame = len(fragments) == self.frame_count
        frames: list[list[_Fragment]] = []
        for fragment in fragments:
            if not frames or has_one_fragment_per_frame or (fragment.has_frame_signature and self.frame_count > 1):
                frames.append([])
            frames[-1].append(fragment)
        if len(frames) != self.frame_count:
            raise InputError(f"its Pixel Data contains {len(frames)} of {self.frame_count} frames")
        return frames

    def _iter_items(self) -> Iterator[_Fragment]:
        """Yield the items of encapsulated Pixel Data, starting with the Basic Offset Table."""
        offset = self._value_offset
        while True:
            self._stream.seek(offset, io.SEEK_SET)
            data = self._stream.read(2 * ELEMENT_HEADER_BYTES)
            if len(data) < ELEMENT_HEADER_BYTES:
                return
            group, element, length = struct.unpack_from("<HHL", data)
            if group << 16 | element != ITEM_TAG:
                return
            offset += ELEMENT_HEADER_BYTES
            yield _Fragment(offset, length, data[ELEMENT_HEADER_BYTES:].startswith(FRAME_SIGNATURES))
            offset += length

    def _read_bytes(self, offset: int, length: int) -> bytes:
        self._stream.seek(offset)
        data = self._stream.read(length)
        if len(data) < length:
            raise InputError("the file is truncated")
        return data


@contextlib.contextmanager
def open_pixel_data(path: Path, name: str) -> Iterator[PixelData]:
    """Open `path`. Any exception in the block, except MemoryError, becomes an InputError that contains `name`."""
    try:
        with open_dataset(path, MAX_INFLATED_BYTES) as (stream, syntax):
            yield PixelData(stream, syntax)
    except MemoryError:
        raise
    except Exception as error:  # each codec raises its own exception types
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        cause = " ".join(cause.split())[:MAX_CAUSE_LENGTH]
        raise InputError(f"the pixels of {name} cannot be decoded: {cause}") from error
