"""Durable storage of received instances, for every protocol.

An instance is written to a temporary file (`InstanceSpool`), which is renamed into its study's directory. The file and
the directory are then synced, and only after that is its database row committed and the instance acknowledged. A file
without a row is never read, so a crash at any point leaves nothing incomplete in a study.
"""

import contextlib
import filecmp
import hashlib
import threading
import uuid
from pathlib import Path

import structlog
from sqlalchemy.exc import SQLAlchemyError

from dicom_node import metrics
from dicom_node.settings.schema import Settings
from dicom_node.storage.data_directory import BYTES_PER_GB
from dicom_node.storage.disk_space import record_refused_image
from dicom_node.storage.file_header import MAX_UID_LENGTH
from dicom_node.storage.instance_index import IndexEntry, InstanceIndex
from dicom_node.storage.instance_spool import InstanceSpool, SizeLimits, SpooledInstance
from dicom_node.storage.store import compute_study_key, fsync_path
from dicom_node.storage.store_rejection import (
    STATUS_CANNOT_UNDERSTAND,
    DiskFullError,
    StoreRejectedError,
    translate_store_error,
)
from dicom_node.storage.tables import AuditAction
from processing.core.errors import InputError
from processing.dicom.transfer_syntaxes import SUPPORTED_SOP_CLASSES, read_study_identifiers

log = structlog.get_logger()

FILE_STEM_LENGTH = 32
FILE_LOCK_COUNT = 1024
_FILE_LOCKS = tuple(threading.Lock() for _ in range(FILE_LOCK_COUNT))
"""Striped by filename. They keep a failed transfer from deleting the file that a concurrent resend has just indexed."""


class InstanceWriter(InstanceSpool):
    """Stores the instances of one association or request in sequence: `write` each chunk, then `commit_instance`."""

    def __init__(self, index: InstanceIndex, settings: Settings, sender: str) -> None:
        limits = SizeLimits(settings.max_object_mb, settings.min_free_gb)
        super().__init__(index.store, limits, index.store.scratch_directory / uuid.uuid4().hex)
        self.store = index.store
        self.index = index
        self.sender = sender
        self.study_keys: set[str] = set()
        """The studies that this writer has stored an instance of."""

    def commit_instance(
        self, class_uid: str, instance_uid: str, expected_study_uid: str | None = None
    ) -> StoreRejectedError | None:
        """Store and index the current instance. Return None once both are durable, or else the rejection."""
        return self.store_instance(self.finish_instance(class_uid, instance_uid), expected_study_uid)

    def store_instance(
        self, instance: SpooledInstance, expected_study_uid: str | None = None
    ) -> StoreRejectedError | None:
        """Like `commit_instance`, for an instance that any spool has finished at `self.path`."""
        try:
            self._persist_instance(instance, expected_study_uid)
        except Exception as error:  # every error needs a failure status, so that the sender retains the instance
            rejection = translate_store_error(error)
            self._record_rejection(instance.uid, rejection)
            if isinstance(rejection, DiskFullError):
                self._handle_full_disk(instance)
            self.discard_instance()
            return rejection
        self.store.required_free_gb = 0
        metrics.OBJECTS_RECEIVED.inc()
        return None

    def _persist_instance(self, instance: SpooledInstance, expected_study_uid: str | None) -> None:
        content = instance.content
        if isinstance(content, StoreRejectedError):
            raise content
        if expected_study_uid and content.study_uid != expected_study_uid:
            raise StoreRejectedError(STATUS_CANNOT_UNDERSTAND, "the Study Instance UID differs from the request's")

        study_key = compute_study_key(content.study_uid)
        entry = IndexEntry(
            study_key=study_key,
            study_uid=content.study_uid,
            accession=content.accession,
            instance_uid=instance.uid,
            # Files are content-addressed, so a resend is idempotent and a file never changes while it is being read.
            path=self.store.get_study_directory(study_key) / f"{content.digest[:FILE_STEM_LENGTH]}.dcm",
            class_uid=instance.class_uid,
            sender=self.sender,
            is_first_of_study=study_key not in self.study_keys,
        )
        self._store_file(self.path, entry)
        self.study_keys.add(study_key)

    def _store_file(self, path: Path, entry: IndexEntry) -> None:
        with _FILE_LOCKS[hash(entry.path.name) % FILE_LOCK_COUNT]:
            try:
                move_instance_file(path, entry)
                fsync_path(entry.path.parent)
                self.index.add_entry(entry)
            except Exception:
                remove_unindexed_file(entry)
                raise

    def _handle_full_disk(self, instance: SpooledInstance) -> None:
        """Keep the node unready until an instance of this size fits, and record which study is incomplete."""
        if instance.class_uid in SUPPORTED_SOP_CLASSES:
            with contextlib.suppress(InputError, OSError, SQLAlchemyError):
                self._record_refused_image(instance.uid)
        self.discard_instance()
        size_gb = instance.size_bytes / BYTES_PER_GB
        self.store.required_free_gb = max(self.limits.min_free_gb, self.store.free_gb) + size_gb

    def _record_refused_image(self, instance_uid: str) -> None:
        study_uid, _ = read_study_identifiers(self.path)
        with self.store.open_transaction() as session:
            record_refused_image(self.store, session, compute_study_key(study_uid), instance_uid[:MAX_UID_LENGTH])

    def _record_rejection(self, instance_uid: str, rejection: StoreRejectedError) -> None:
        if rejection.unexpected_cause:
            log.error("store_failed", cause=rejection.unexpected_cause)
        log.warning("object_refused", sender=self.sender, reason=rejection.reason)
        metrics.OBJECTS_REJECTED.inc()
        detail = f"{instance_uid[:80]}: {rejection.reason}"
        with contextlib.suppress(SQLAlchemyError), self.store.open_write_connection() as connection:
            self.store.add_audit_entry(connection, AuditAction.REFUSED, None, self.sender, detail)


def move_instance_file(source_path: Path, entry: IndexEntry) -> None:
    """Move `source_path` to `entry.path`, and sync the file. The caller must sync the study's directory.

    An identical file there is kept, since it may be acknowledged and `source_path` is not yet on disk. If the file
    there has been damaged, `entry.path` gets another name, which no cache has.
    """
    study_directory = entry.path.parent
    if entry.is_first_of_study or not study_directory.exists():
        study_directory.mkdir(mode=0o700, exist_ok=True)
        fsync_path(study_directory.parent)
    while (is_present := entry.path.exists()) and not _has_same_content(source_path, entry.path):
        entry.path = entry.path.with_stem(hashlib.sha256(entry.path.stem.encode()).hexdigest()[:FILE_STEM_LENGTH])
    if is_present:
        source_path.unlink()
    else:
        source_path.replace(entry.path)
        entry.is_file_new = True
    # Syncing after the rename lets a journaling file system commit both at once.
    fsync_path(entry.path)


def remove_unindexed_file(entry: IndexEntry) -> None:
    """Undo `move_instance_file`. A file that existed before belongs to an earlier transfer, and is kept."""
    if entry.is_file_new:
        entry.path.unlink(missing_ok=True)


def _has_same_content(first_path: Path, second_path: Path) -> bool:
    """Return False also if a file cannot be read."""
    with contextlib.suppress(OSError):
        return filecmp.cmp(first_path, second_path, shallow=False)
    return False
