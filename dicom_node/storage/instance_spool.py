"""Streams a received instance to a temporary file. This needs neither the database nor the settings."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dicom_node.storage.data_directory import BYTES_PER_GB, DataDirectory
from dicom_node.storage.store_rejection import (
    STATUS_CANNOT_UNDERSTAND,
    DiskFullError,
    StoreRejectedError,
    translate_store_error,
)
from dicom_node.storage.writeback import start_writeback
from processing.dicom.character_sets import sanitize_text
from processing.dicom.transfer_syntaxes import read_study_identifiers

REFUSED_HEADER_BYTES = 2**18
"""This much of an instance is written even below `min_free_gb`, to identify the study that loses it."""
BYTES_PER_MB = 1e6
FLUSH_THRESHOLD_BYTES = 2**19
"""Chunks are buffered up to this size, so that most images take one write and one check of the free space."""


@dataclass(frozen=True)
class SizeLimits:
    max_object_mb: float
    min_free_gb: float


@dataclass(frozen=True)
class SpooledContent:
    """Describes a temporary file that is complete and closed, but not yet synced."""

    study_uid: str
    accession: str
    digest: str
    """The file's SHA-256, in hexadecimal."""


@dataclass(frozen=True)
class SpooledInstance:
    class_uid: str
    uid: str
    size_bytes: int
    content: SpooledContent | StoreRejectedError


class InstanceSpool:
    """Writes one instance after another to `path`: `write` each chunk, then `finish_instance`."""

    def __init__(self, directory: DataDirectory, limits: SizeLimits, path: Path) -> None:
        self.path = path
        self.limits = limits
        self._data_directory = directory
        self._file: BinaryIO | None = None
        self._reset_instance()

    def _reset_instance(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        self._file = None
        self._buffer = bytearray()
        self._size_bytes = 0
        self._digest = hashlib.sha256()
        self._write_error: StoreRejectedError | None = None

    def open_temporary_file(self) -> BinaryIO:
        """Create the next instance's file unless it is open. An early call overlaps this with the sender's work."""
        if not self._file:
            self._file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        return self._file

    def write(self, chunk: bytes | memoryview) -> None:
        """Append `chunk`. Errors are deferred to `finish_instance`, as a sender reads no response until it is done."""
        self._buffer += chunk
        if len(self._buffer) >= FLUSH_THRESHOLD_BYTES:
            self.flush_buffer()

    def flush_buffer(self) -> None:
        """Write the buffered chunks to `path`."""
        data, self._buffer = self._buffer, bytearray()
        offset = self._size_bytes
        self._size_bytes += len(data)
        try:
            self._write_error = self._write_error or self._find_exceeded_limit(len(data))
            if self._write_error:
                data = data[: max(REFUSED_HEADER_BYTES - offset, 0)]
            file = self.open_temporary_file()
            file.write(data)
            file.flush()
            start_writeback(file.fileno())
            self._digest.update(data)
        except OSError as error:
            self._write_error = self._write_error or translate_store_error(error)

    def finish_instance(self, class_uid: str, instance_uid: str) -> SpooledInstance:
        """Close the file. The caller must move or delete it before the next instance is written."""
        self.flush_buffer()
        instance_uid = sanitize_text(instance_uid)
        content: SpooledContent | StoreRejectedError
        try:
            content = self._write_error or self._identify_content(instance_uid)
        except Exception as error:  # every error needs a failure status, so that the sender retains the instance
            content = translate_store_error(error)
        instance = SpooledInstance(class_uid, instance_uid, self._size_bytes, content)
        self._reset_instance()
        return instance

    def discard_instance(self) -> None:
        """Delete the temporary file, if there is one."""
        self._reset_instance()
        with contextlib.suppress(OSError):  # retention deletes what remains in the scratch directory
            self.path.unlink()

    def _find_exceeded_limit(self, chunk_bytes: int) -> StoreRejectedError | None:
        max_object_mb = self.limits.max_object_mb
        if self._size_bytes > max_object_mb * BYTES_PER_MB:
            return StoreRejectedError(STATUS_CANNOT_UNDERSTAND, f"the object is larger than {max_object_mb:g} MB")
        if self._data_directory.free_gb - chunk_bytes / BYTES_PER_GB < self.limits.min_free_gb:
            return DiskFullError()
        return None

    def _identify_content(self, instance_uid: str) -> SpooledContent:
        if not self._file or not self._size_bytes or not instance_uid:
            raise StoreRejectedError(STATUS_CANNOT_UNDERSTAND, "the object is empty, or has no SOP Instance UID")
        self._file.close()  # a network file system may report a failed write only now
        study_uid, accession = read_study_identifiers(self.path)
        if not study_uid:
            raise StoreRejectedError(STATUS_CANNOT_UNDERSTAND, "the object has no Study Instance UID")
        return SpooledContent(study_uid, accession, self._digest.hexdigest())
