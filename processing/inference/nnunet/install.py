"""Installs TotalSegmentator's Apache-2.0 weights from their archives, and records their source."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from processing.core.errors import InputError
from processing.dicom.study_loader import extract_archive
from processing.inference.nnunet.catalog import MODEL_CATALOG, ModelCatalogEntry

INSTALL_RECORD_FILENAME = "installed.json"


def install_model(
    name: str, archive_path: Path, source: str, models_directory: Path, expected_sha256: str | None = None
) -> str:
    """Install the catalogue entry `name` from `archive_path`, and return the SHA-256 of the archive.

    `source` is the URL or path to record. The model directory is renamed into place only once it is complete.
    """
    from processing.inference.nnunet.checkpoint import read_checkpoint  # imports torch, which takes seconds

    entry = MODEL_CATALOG[name]
    checksum = compute_file_sha256(archive_path)
    if expected_sha256 and checksum != expected_sha256.strip().lower():
        raise InputError(f"{source} has the SHA-256 {checksum}, not the expected {expected_sha256}")
    models_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=models_directory, prefix=".") as temporary_directory:
        extract_archive(archive_path, Path(temporary_directory), source)
        checkpoint_path = _find_checkpoint(Path(temporary_directory), entry)
        if checkpoint_path is None:
            raise InputError(f"{source} is not the archive of {name}, which contains {entry.archive}")
        read_checkpoint(checkpoint_path)  # rejects a damaged or unsafe checkpoint
        model_directory = checkpoint_path.parents[1]
        paths = (checkpoint_path, model_directory / "plans.json", model_directory / "dataset.json")
        record = {
            "source": source,
            "archive_sha256": checksum,
            "files": {path.relative_to(model_directory).as_posix(): compute_file_sha256(path) for path in paths},
            "options": entry.config_values,
        }
        (model_directory / INSTALL_RECORD_FILENAME).write_text(json.dumps(record, indent=2) + "\n")
        shutil.rmtree(models_directory / name, ignore_errors=True)
        model_directory.rename(models_directory / name)
    return checksum


def read_install_record(model_directory: Path) -> dict[str, Any] | None:
    """Return the record written by `install_model`, or None if the model was not installed by it."""
    record_path = model_directory / INSTALL_RECORD_FILENAME
    if not record_path.exists():
        return None
    try:
        return json.loads(record_path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{record_path} cannot be read ({error}); install the model again") from error


def load_verified_options(model_directory: Path) -> dict[str, Any]:
    """Verify the checksums of an installed model, and return its `ModelConfig` options; empty without a record."""
    record = read_install_record(model_directory)
    if not record:
        return {}
    for relative_path, checksum in record["files"].items():
        path = model_directory / relative_path
        if not path.is_file():
            raise InputError(f"{path} is missing; install the model again")
        if compute_file_sha256(path) != checksum:
            raise InputError(f"{path} has changed since it was installed; install the model again")
    # The catalogue supplies options that an earlier release did not record, such as the modality.
    entry = MODEL_CATALOG.get(model_directory.name)
    return (entry.config_values if entry else {}) | record["options"]


def _find_checkpoint(directory: Path, entry: ModelCatalogEntry) -> Path | None:
    """Return the checkpoint of `entry` in an extracted archive. Of several trainers, prefer the plainest plans."""
    dataset_id = entry.archive.split("_")[0]
    paths = directory.glob(f"{dataset_id}_*/*__{entry.configuration}/fold_0/checkpoint_final.pth")
    return min(paths, key=lambda path: ("__nnUNetPlans__" not in path.parents[1].name, path), default=None)


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
