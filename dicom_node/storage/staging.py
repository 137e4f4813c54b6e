"""Stores a set of instances atomically: all of them are indexed in one transaction, or none is."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import override

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.settings.routing import Route
from dicom_node.settings.schema import Settings
from dicom_node.storage.ingestion import InstanceWriter, move_instance_file, remove_unindexed_file
from dicom_node.storage.instance_headers import read_instance_header
from dicom_node.storage.instance_index import IndexEntry, InstanceIndex
from dicom_node.storage.store import Store, compute_study_key, fsync_path
from dicom_node.storage.tables import DeletedStudy, Instance, RoutingOverride, Study, StudyState


@dataclass(frozen=True)
class ImportedStudy:
    key: str
    is_already_present: bool
    """Whether the node already had every instance, with the same identity."""


class StagingWriter(InstanceWriter):
    """Keeps committed instances in `directory`, which must be in the scratch directory, until they are published."""

    def __init__(self, store: Store, settings: Settings, sender: str, directory: Path) -> None:
        super().__init__(InstanceIndex(store), settings, sender)
        self._directory = directory
        self._staged_files: dict[Path, IndexEntry] = {}

    def publish(self) -> list[ImportedStudy]:
        """Store the staged instances as a user's import, and make their studies due for analysis."""
        imported_studies = []
        with self.place_staged_files() as entries, self.store.open_transaction() as session:
            present_keys = {key for key in self.study_keys if self._is_study_present(session, key, entries)}
            session.expire_all()  # the index writes past the session
            self.index.insert_entries(session.connection(), entries)
            for study_key in sorted(self.study_keys):
                study = session.get_one(Study, study_key)
                is_requeued = mark_as_imported(study)
                study.forced_input_revision = study.input_revision
                imported_studies.append(ImportedStudy(study_key, study_key in present_keys and not is_requeued))
        return imported_studies

    @contextlib.contextmanager
    def place_staged_files(self) -> Iterator[list[IndexEntry]]:
        """Move the files to their studies, and yield their entries to be indexed. An error removes the files again."""
        with contextlib.ExitStack() as cleanup:
            for staged_path, entry in self._staged_files.items():
                cleanup.callback(remove_unindexed_file, entry)
                move_instance_file(staged_path, entry)
            for directory in {entry.path.parent for entry in self._staged_files.values()}:
                fsync_path(directory)
            yield list(self._staged_files.values())
            cleanup.pop_all()

    def _is_study_present(self, session: Session, study_key: str, entries: Sequence[IndexEntry]) -> bool:
        """Compare UIDs and not files, because each transfer has its own file meta information."""
        study = session.get(Study, study_key)
        if not study or study.state in (StudyState.FAILED, StudyState.DISMISSED):
            return False
        study_entries = [entry for entry in entries if entry.study_uid == study.uid]
        stored_uids = set(session.scalars(select(Instance.uid).filter_by(study_key=study_key)))
        header = read_instance_header(study_entries[0].path)
        digest = header.identity.compute_digest(self.store.patient_hasher) if header else None
        return study.identity_digest in (None, digest) and all(
            entry.instance_uid in stored_uids for entry in study_entries
        )

    @override
    def _store_file(self, path: Path, entry: IndexEntry) -> None:
        staged_path = self._directory / f"staged-{len(self._staged_files)}"
        path.replace(staged_path)
        self._staged_files[staged_path] = entry

    @override
    def _record_refused_image(self, instance_uid: str) -> None:
        """Do nothing, as the study is not stored without the refused image."""


def add_study(store: Store, session: Session, study_uid: str) -> Study:
    """Add the row of a study that is about to be retrieved."""
    study_key = compute_study_key(study_uid)
    deleted_study = session.get(DeletedStudy, study_key)
    last_counter = deleted_study.last_counter if deleted_study else 0
    study = Study(
        key=study_key,
        uid=study_uid,
        accession="",
        state=StudyState.WAITING,
        route=Route.READ,
        input_revision=last_counter + 1,
        version=last_counter,
        last_arrival=store.get_time(),
    )
    session.add(study)
    return study


def mark_as_imported(study: Study) -> bool:
    """Exempt `study` from the rules for forwarded studies. Return whether this queues a prior or a discarded study."""
    if study.routing_override:
        return False
    study.routing_override = RoutingOverride.IMPORTED
    study.priority = 0
    study.fetched_for = None
    if study.route is Route.READ or study.expired:
        return False
    study.request_analysis("a user has imported it")
    return True
