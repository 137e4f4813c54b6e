"""Indexes stored instances in the database. Concurrent entries share one transaction (group commit)."""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom.uid import KeyObjectSelectionDocumentStorage, SegmentationStorage
from sqlalchemy import Connection
from sqlalchemy.engine.interfaces import DBAPICursor

from dicom_node.storage.store import Store
from dicom_node.storage.tables import AuditAction, StudyState
from processing.dicom.transfer_syntaxes import SUPPORTED_SOP_CLASSES

MAX_ACCESSION_LENGTH = 64

# Plain SQL that is valid in SQLite and PostgreSQL. The ORM would double the time to store an image.
# A new study starts at input revision 1 (column `arrivals`), so that even one without images gets a run and an outcome.
UPSERT_AND_LOCK_STUDY_SQL = """
    INSERT INTO studies (key, uid, accession, sender, state, arrivals, version, last_arrival)
    SELECT :key, :uid, :accession, :sender, 'waiting', deleted.counter + 1, deleted.counter, :now
    FROM (SELECT coalesce(max(last_counter), 0) AS counter FROM deleted_studies WHERE key = :key) AS deleted WHERE true
    ON CONFLICT (key) DO UPDATE SET expired = studies.expired AND NOT :is_image
    RETURNING CASE WHEN expired THEN 'expired' ELSE state END"""
UPSERT_INSTANCE_SQL = """
    INSERT INTO instances (study_key, uid, file) VALUES (:key, :uid, :file)
    ON CONFLICT (study_key, uid) DO UPDATE SET file = :file WHERE instances.file != :file RETURNING 1"""
INCREMENT_INPUT_REVISION_SQL = """
    UPDATE studies SET arrivals = arrivals + 1, last_arrival = :now,
    state = CASE state WHEN 'reading' THEN state ELSE 'waiting' END WHERE key = :key"""
INSERT_SEGMENTATION_SQL = """
    INSERT INTO masks (study_key, file, uid, arrived, state) VALUES (:key, :file, :uid, :now, 'new')
    ON CONFLICT DO NOTHING"""
INSERT_AUDIT_ENTRY_SQL = """
    INSERT INTO audit (time, action, study_key, party, detail) VALUES (:now, :action, :key, :sender, '')"""
INSERT_KEY_OBJECT_SQL = """
    INSERT INTO key_objects (study_key, file, sender) VALUES (:key, :file, :sender) ON CONFLICT DO NOTHING"""


@dataclass
class IndexEntry:
    study_key: str
    study_uid: str
    accession: str
    instance_uid: str
    path: Path
    class_uid: str
    sender: str
    is_first_of_study: bool
    """Whether it is the study's first instance in this association, which gets an audit entry."""
    is_file_new: bool = False
    """Whether no file was at `path` before. If the instance is already indexed, its file had been lost."""
    is_processed: bool = False
    error: BaseException | None = None


class InstanceIndex:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Unlike a lock, a condition does not make the threads of a committed batch wait for the next batch.
        self._condition = threading.Condition()
        self._is_committing = False
        self._pending_entries: list[IndexEntry] = []

    def add_entry(self, entry: IndexEntry) -> None:
        """Block until this or another thread has committed `entry`. Raise the transaction's error if it failed."""
        batch: list[IndexEntry] = []
        with self._condition:
            self._pending_entries.append(entry)
            self._condition.wait_for(lambda: entry.is_processed or not self._is_committing)
            if not entry.is_processed:
                batch, self._pending_entries = self._pending_entries, []
                self._is_committing = True
        if batch:
            self._commit_batch(batch)
        if entry.error:
            raise entry.error

    def insert_entries(self, connection: Connection, entries: Iterable[IndexEntry]) -> None:
        """Index `entries` in the caller's transaction."""
        self._insert_sorted_entries(connection.connection.cursor(), entries)

    def _insert_sorted_entries(self, cursor: DBAPICursor, entries: Iterable[IndexEntry]) -> None:
        # Every host locks studies in the same order, which prevents deadlocks.
        for entry in sorted(entries, key=lambda entry: entry.study_uid):
            self._insert_entry(cursor, entry)

    def _commit_batch(self, batch: list[IndexEntry]) -> None:
        batch_error = None
        try:
            with self.store.open_write_cursor() as cursor:
                self._insert_sorted_entries(cursor, batch)
        except BaseException as error:  # `add_entry` raises it again, in each thread of the batch
            batch_error = error
        with self._condition:
            for entry in batch:
                entry.error = batch_error
                entry.is_processed = True
            self._is_committing = False
            self._condition.notify_all()

    def _insert_entry(self, cursor: DBAPICursor, entry: IndexEntry) -> None:
        # The node's results have other SOP classes, so they trigger no run when a router sends them back.
        is_image = entry.class_uid in SUPPORTED_SOP_CLASSES
        values = {
            "key": entry.study_key,
            "uid": entry.instance_uid,
            "file": entry.path.name,
            "sender": entry.sender,
            "now": self.store.get_time(),
        }
        accession = entry.accession[:MAX_ACCESSION_LENGTH]
        study_values = values | {"uid": entry.study_uid, "accession": accession, "is_image": is_image}
        study_state = self._execute_scalar(cursor, UPSERT_AND_LOCK_STUDY_SQL, study_values)
        entry.path.stat()  # raises if retention deleted the directory before the row was locked
        if entry.is_first_of_study:
            self._execute_scalar(cursor, INSERT_AUDIT_ENTRY_SQL, values | {"action": AuditAction.RECEIVED.value})
        if entry.class_uid == KeyObjectSelectionDocumentStorage:
            self._execute_scalar(cursor, INSERT_KEY_OBJECT_SQL, values)
        if study_state == "expired":  # the file is deleted as an orphan
            return

        is_new = self._execute_scalar(cursor, UPSERT_INSTANCE_SQL, values)
        if entry.class_uid == SegmentationStorage:
            self._execute_scalar(cursor, INSERT_SEGMENTATION_SQL, values)
        is_retry = study_state in (StudyState.FAILED, StudyState.DISMISSED)
        if is_image and (is_new or entry.is_file_new or is_retry):
            self._execute_scalar(cursor, INCREMENT_INPUT_REVISION_SQL, values)

    def _execute_scalar(self, cursor: DBAPICursor, statement: str, values: dict[str, Any]) -> Any:
        """Run `statement`, and return the first column of the first row, or None."""
        if self.store.database_url:
            statement = re.sub(r":(\w+)", r"%(\1)s", statement)  # psycopg's placeholder syntax
        cursor.execute(statement, values)
        rows = cursor.fetchall() if cursor.description else []
        return rows[0][0] if rows else None
