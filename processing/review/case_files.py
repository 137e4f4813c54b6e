"""The layout of a case directory. This module imports no imaging library, so the web server can use it."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CASE_DIRECTORY_NAME = "case"
PRIOR_RECORD_FILE_NAME = "baseline.json"
"""Stored next to the case directory, in the result directory."""
MANIFEST_FILE_NAME = "case.json"
IMAGES_FILE_NAME = "images.i16"
"""Raw values of shape (slice, volume, row, column): scaled little-endian int16 for CT and MRI, uint8 for CEUS."""
CINE_FILE_NAME = "cine.npz"
SCREENS_FILE_NAME = "screens.zip"
"""The whole screen of each CEUS frame as a JPEG, named by the frame index. For the review page only."""
AUTOMATIC_VIEW_FILE_NAME = "view.json"
SOURCES_FILE_NAME = "sources.json"
"""Lists the names of the DICOM files that were analysed."""
MISSING_VOXEL_VALUE = -32768
"""Marks the voxels outside a volume's field of view."""
ADDITIONAL_ARTERIAL_NAME = "further arterial"
CONTENT_HASH_LENGTH = 24
VIEW_FORMAT = 2
"""An unsigned draft whose view has another format is scored again when it is opened."""

type CaseView = dict[str, Any]
"""The JSON document from which the review page renders one draft."""


def compute_content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:CONTENT_HASH_LENGTH]


@dataclass(frozen=True, eq=False)
class StoredCase:
    """The files that cases of every modality have."""

    directory: Path

    def write_file(self, file_name: str, content: bytes | memoryview) -> None:
        """Write `content` atomically and durably, so that no database row can refer to a partial file."""
        with tempfile.NamedTemporaryFile(dir=self.directory, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(self.directory / file_name)

    def save_view(self, view: CaseView, file_name: str | None = None) -> str:
        """Write `view` and return its file name, which defaults to a hash of its content."""
        content = json.dumps(view | {"format": VIEW_FORMAT}).encode()
        file_name = file_name or f"{compute_content_hash(content)}.json"
        self.write_file(file_name, content)
        return file_name

    def load_view(self, file_name: str) -> CaseView:
        return json.loads((self.directory / file_name).read_bytes())

    def save_source_file_names(self, source_paths: Iterable[Path]) -> None:
        self.write_file(SOURCES_FILE_NAME, json.dumps([path.name for path in source_paths]).encode())

    def load_source_file_names(self) -> list[str]:
        return json.loads((self.directory / SOURCES_FILE_NAME).read_bytes())
