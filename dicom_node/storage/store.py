"""Access to the data directory and its database."""

import contextlib
import hashlib
import os
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, insert, select, update
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.orm import Session

from dicom_node.settings.schema import Settings
from dicom_node.storage.clock import NodeClock
from dicom_node.storage.data_directory import DataDirectory
from dicom_node.storage.database import (
    create_database_engine,
    get_schema_revision,
    lock_schema,
    translate_database_errors,
    upgrade_schema,
)
from dicom_node.storage.patient_links import SECRET_FILENAME, PatientHasher, create_secret_file
from dicom_node.storage.tables import SCHEMA_REVISION, AuditAction, AuditEntry, Installation, Instance
from processing.core.errors import InputError

INSTALLATION_ID_FILENAME = "site"
STUDY_KEY_LENGTH = 20
CHECKPOINT_TIMEOUT_MS = 500
"""A checkpoint waits for readers, such as a backup, and blocks receiving meanwhile."""
REVISION_WITHOUT_SECRET = "0001"
SQLITE_BEGIN_STATEMENT = "BEGIN IMMEDIATE"


class Store(DataDirectory):
    def __init__(self, settings: Settings, clock: NodeClock | None = None, *, create: bool = True) -> None:
        """Open the store. Unless `create` is true, it must already exist and have the current schema revision."""
        super().__init__(settings.data_dir)
        self.database_url = settings.database_url.get_secret_value() if settings.database_url else None
        self.required_free_gb = 0.0
        """The free disk space that the last instance needed, if it was refused for lack of space."""
        self._clock = clock or NodeClock()
        # Writer threads block on this lock, because SQLite's busy handler would poll.
        self._write_lock = contextlib.nullcontext() if self.database_url else threading.Lock()
        try:
            if create:
                self._create_directories()
            elif not is_store_initialized(settings):
                raise InputError(f"no node has used {self.data_directory}; pass the node's --config or --data-dir")
            self.engine = create_database_engine(self.data_directory, self.database_url)
            with translate_database_errors():
                self._open_database(may_upgrade=create)
        except OSError as error:
            raise InputError(f"the data directory {self.data_directory} cannot be used: {error.strerror}") from error

    def close(self) -> None:
        self.engine.dispose()

    def get_time(self) -> float:
        """Return seconds since the epoch. The value follows a clock step only in `synchronize_clock`."""
        return self._clock.get_time()

    def read_shifted_time(self, session: Session) -> float:
        """Return `get_time` for an irreversible decision about stored times, which a step may just have shifted."""
        return self._clock.read_shifted_time(session)

    def get_monotonic_time(self) -> float:
        """Return the seconds of a clock that never steps, for deadlines that are held in memory."""
        return self._clock.get_monotonic_time()

    def compute_file_age(self, path: Path) -> float:
        """Return the seconds since `path` was modified, but no more than have elapsed since the last clock step."""
        return self._clock.compute_age(path.stat().st_mtime)

    def synchronize_clock(self) -> None:
        """Follow a step of the clock, and shift the stored times with it. Only a running node calls this."""
        self._clock.synchronize(self.open_write_connection)

    def erase_deleted_data(self, *, rebuild: bool = False) -> None:
        """Empty SQLite's write-ahead log, which holds earlier versions of pages. `rebuild` also rewrites the file."""
        if self.database_url:
            return
        with self._write_lock, self.engine.connect() as connection:
            if rebuild:
                connection.exec_driver_sql("VACUUM")
            connection.detach()  # the pool must not reuse a connection with the short timeout
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MS}")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextlib.contextmanager
    def open_write_connection(self) -> Iterator[Connection]:
        """Begin a transaction. SQLite locks the whole database; for PostgreSQL, the caller locks the study's row."""
        with self._write_lock, self.engine.begin() as connection:
            if not self.database_url:
                connection.exec_driver_sql(SQLITE_BEGIN_STATEMENT)
            yield connection

    @contextlib.contextmanager
    def open_write_cursor(self) -> Iterator[DBAPICursor]:
        """Begin a transaction as in `open_write_connection`, on the driver's cursor, without SQLAlchemy's overhead."""
        # The pool rolls back a connection that is returned without a commit.
        with self._write_lock, contextlib.closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            if not self.database_url:
                cursor.execute(SQLITE_BEGIN_STATEMENT)
            yield cursor
            connection.commit()

    @contextlib.contextmanager
    def open_transaction(self) -> Iterator[Session]:
        """Begin a transaction as in `open_write_connection`, with an ORM session."""
        with (
            self.open_write_connection() as connection,
            Session(connection, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def open_read_session(self) -> Session:
        return Session(self.engine)

    def add_audit_entry(
        self,
        transaction: Session | Connection,
        action: AuditAction,
        study_key: str | None,
        party: str,
        detail: str = "",
    ) -> None:
        values = {"time": self.get_time(), "action": action, "study_key": study_key, "party": party, "detail": detail}
        transaction.execute(insert(AuditEntry), values)

    def list_instance_paths(self, study_key: str) -> list[Path]:
        """Return the paths of the study's instances, ordered by SOP Instance UID."""
        query = select(Instance.file).filter_by(study_key=study_key).order_by(Instance.uid)
        with self.open_read_session() as session:
            filenames = session.scalars(query).all()
        return [self.get_study_directory(study_key) / filename for filename in filenames]

    def _create_directories(self) -> None:
        self.data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("scratch", "studies", "results"):
            (self.data_directory / name).mkdir(mode=0o700, exist_ok=True)
        fsync_path(self.data_directory)
        fsync_path(self.data_directory.parent)

    def _open_database(self, *, may_upgrade: bool) -> None:
        with self.open_write_connection() as connection:
            lock_schema(connection)
            revision = get_schema_revision(connection)
            if revision != SCHEMA_REVISION and not may_upgrade:
                raise InputError("the database is from an earlier release; start the node to upgrade it")
            if revision:
                self._ensure_installation_id(connection)
            has_secret = revision not in (None, REVISION_WITHOUT_SECRET)
            self.patient_hasher = self._load_patient_hasher(may_create=not has_secret)
            upgrade_schema(connection, self.patient_hasher)
            self._ensure_installation_id(connection)
            self._ensure_secret_fingerprint(connection)
            self._clock.adopt_reference_time(connection)
        if revision == REVISION_WITHOUT_SECRET:  # its free pages hold names and unkeyed digests
            self.erase_deleted_data(rebuild=True)

    def _load_patient_hasher(self, *, may_create: bool) -> PatientHasher:
        secret_path = self.data_directory / SECRET_FILENAME
        if not secret_path.exists() or not secret_path.stat().st_size:
            if not may_create:
                raise InputError(f"{secret_path} is missing, and links the stored priors; restore it from a backup")
            create_secret_file(secret_path)
            fsync_path(secret_path)
            fsync_path(self.data_directory)
        return PatientHasher(secret_path.read_bytes())

    def _ensure_secret_fingerprint(self, connection: Connection) -> None:
        stored_fingerprint = connection.scalar(select(Installation.secret_fingerprint))
        if not stored_fingerprint:
            connection.execute(update(Installation).values(secret_fingerprint=self.patient_hasher.fingerprint))
        elif stored_fingerprint != self.patient_hasher.fingerprint:
            secret_path = self.data_directory / SECRET_FILENAME
            raise InputError(f"{secret_path} is not the key of this database; restore it from a backup")

    def _ensure_installation_id(self, connection: Connection) -> None:
        """Assign an ID to an empty store, and raise InputError unless the directory and the database have the same ID.

        This detects an unmounted share or a changed `database_url`, which would otherwise orphan studies silently.
        """
        id_path = self.data_directory / INSTALLATION_ID_FILENAME
        installation_id = connection.scalar(select(Installation.id))
        if not installation_id and not any((self.data_directory / "studies").iterdir()):
            installation_id = uuid.uuid4().hex
            id_path.touch(mode=0o600)
            id_path.write_text(installation_id)
            fsync_path(id_path)
            fsync_path(self.data_directory)
            connection.execute(insert(Installation), {"id": installation_id})
        if not id_path.exists() or id_path.read_text() != installation_id:
            raise InputError(
                f"{self.data_directory} and the database belong to different installations; "
                "check data_dir and database_url"
            )


def is_store_initialized(settings: Settings) -> bool:
    return (settings.data_dir / INSTALLATION_ID_FILENAME).exists()


def compute_study_key(study_uid: str) -> str:
    return hashlib.sha256(study_uid.encode()).hexdigest()[:STUDY_KEY_LENGTH]


def fsync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
