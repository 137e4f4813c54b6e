"""The actions of a reader on a study.

Every action is audited. Each change takes the draft `version` that the reader saw, for optimistic locking.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from dicom_node.review.case_repository import CaseDataNotFoundError, CaseRepository
from dicom_node.review.case_state import (
    get_active_request,
    mark_reviewed,
    replace_case,
)
from dicom_node.review.ceus_status import format_annotation_difference
from dicom_node.review.change_summary import format_change, format_override_difference
from dicom_node.review.draft_scoring import DraftScorer
from dicom_node.review.draft_versions import (
    append_version,
    copy_current_version,
    find_change_to_undo,
    find_signature,
)
from dicom_node.review.received_segmentations import request_segmentation_analysis
from dicom_node.settings.schema import Settings
from dicom_node.storage.problems import find_signing_obstacle
from dicom_node.storage.run_requests import (
    Corrections,
    SignatureRequest,
    build_correction_request,
    extract_corrections,
)
from dicom_node.storage.runs import open_run
from dicom_node.storage.store import Store, fsync_path
from dicom_node.storage.tables import (
    ACTIVE_STUDY_STATES,
    AuditAction,
    DraftVersion,
    ReceivedSegmentation,
    Run,
    SegmentationState,
    SignedRead,
    Study,
    User,
)
from dicom_node.workers.clients import EditWorker
from dicom_node.workers.errors import TaskFailedError, WorkerUnavailableError
from processing.core.errors import InputError
from processing.core.phases import Phase
from processing.pipeline.ceus.annotations import CeusAnnotations
from processing.review.case_manifest import CaseManifest, CeusManifest, MultiphaseManifest
from processing.review.edits import (
    MISSING_BOX_MESSAGE,
    AnnotateEdit,
    Draft,
    Edit,
    OverrideEdit,
    StoredDraft,
)


class ConflictError(InputError):
    """Raised when the study's state has changed since the reader loaded it."""


class ReviewService:
    def __init__(self, store: Store, settings: Settings, edit_worker: EditWorker | None = None) -> None:
        """Create the service. Without `edit_worker`, it starts its own when the first reader needs one."""
        self._store = store
        self._settings = settings
        self._cases = CaseRepository(store)
        self._scorer = DraftScorer(store, self.start_edit_worker)
        self._edit_worker = edit_worker
        self._edit_worker_lock = threading.Lock()

    def start_edit_worker(self) -> EditWorker:
        """Start the edit worker unless it is already running, and return it."""
        with self._edit_worker_lock:
            if self._edit_worker is None:
                self._edit_worker = EditWorker(self._settings)
            return self._edit_worker

    def close(self) -> None:
        if self._edit_worker:
            self._edit_worker.stop()

    def record_case_view(self, study_key: str, user: User) -> Study:
        """Audit that `user` has opened the study's case, and return the study. Raise InputError if it has no case."""
        self._scorer.update_outdated_draft(study_key)
        with self._store.open_transaction() as session:
            study = session.get_one(Study, study_key)
            self._cases.get_case(study)
            self._store.add_audit_entry(session, AuditAction.VIEWED, study_key, user.login, "review page")
        return study

    def record_report_download(self, study_key: str, user: User) -> Path:
        """Audit the download, and return the PDF of the current draft. Raise CaseDataNotFoundError if it has none."""
        with self._store.open_transaction() as session:
            path = self._cases.find_pdf_report(session, session.get_one(Study, study_key))
            if not path:
                raise CaseDataNotFoundError("this state of the case has no PDF; sign it first")
            self._store.add_audit_entry(session, AuditAction.EXPORTED, study_key, user.login, "PDF report")
        return path

    def preload_case(self, study: Study) -> None:
        """Load the current draft in the edit worker. A failure is ignored, because the first edit reports it."""
        with self._store.open_read_session() as session:
            draft = self._cases.get_draft_version(session, study, study.version).draft
        with contextlib.suppress(TaskFailedError, WorkerUnavailableError):
            self.start_edit_worker().preload_case(self._cases.get_case(study).directory, draft)

    def apply_edit(self, study_key: str, version: int, user: User, edit: Edit) -> None:
        """Apply `edit` in the edit worker, and store the result as a new version unless the draft is unchanged."""
        study, current = self._load_draft_for_change(study_key, version)
        case_directory = self._cases.get_case(study).directory
        result = self.start_edit_worker().apply_edit(case_directory, current.draft, edit)
        if self._cases.are_drafts_equal(study, result.draft, current.draft):
            return
        fsync_path(case_directory)
        row = DraftVersion(
            change=_serialize_edit(edit, current.draft),
            draft=result.draft,
            view=result.view_file_name,
            undo_to=version if _is_reversible(edit, current.draft) else None,
        )
        transaction = self._open_audited_transaction(study_key, version, user, AuditAction.EDITED, edit.kind)
        with transaction as (session, study):
            self._scorer.append_version(session, study, user.login, row)
            study.awaits_reader = True

    def undo_edit(self, study_key: str, version: int, user: User, author: str | None = None) -> None:
        """Append a version that reverts the last change, which `author` (by default `user`) must have made."""
        with self._open_audited_transaction(study_key, version, user, AuditAction.EDITED, "undo") as (session, study):
            last_change = find_change_to_undo(
                session, study_key, self._cases.get_draft_version(session, study, version)
            )
            if not last_change:
                raise InputError("there is nothing to undo")
            if last_change.user != (author or user.login):
                raise ConflictError(f"nothing was undone: the last change is by {last_change.user}")
            target = self._cases.get_draft_version(session, study, last_change.version - 1)
            change = {"kind": "undo", "detail": f"{last_change.user} had {format_change(last_change.change)}"}
            row = DraftVersion(change=change, draft=target.draft, view=target.view, undo_to=target.undo_to)
            self._scorer.append_version(session, study, user.login, row)
            study.awaits_reader = True

    def reassign_phases(self, study_key: str, version: int, user: User, stack_ids: Mapping[Phase, str | None]) -> None:
        """Open a run that registers, segments and scores the study again with `stack_ids` as its phases.

        The changes in the draft are carried over to the resulting case.
        """
        with self._open_audited_transaction(study_key, version, user, AuditAction.EDITED, "phases") as (session, study):
            _require_idle_study(study)
            corrections = study.corrections or Corrections()
            new_overrides = _build_phase_overrides(self._cases.load_manifest(study), stack_ids)
            request = build_correction_request(
                corrections,
                phase_overrides=(corrections.phase_overrides or {}) | new_overrides,
                requested_by=user.login,
                replaces_draft=True,
            )
            row = copy_current_version(session, study, {"kind": "phases"})
            append_version(session, study, row, user.login, self._store.get_time())
            open_run(self._store, session, study, request)

    def resolve_segmentation(self, study_key: str, version: int, user: User, file_name: str, *, accept: bool) -> None:
        """Accept or decline the pending SEG in `file_name`. Accepting it replaces the draft."""
        detail = "SEG accepted" if accept else "SEG declined"
        with self._open_audited_transaction(study_key, version, user, AuditAction.EDITED, detail) as (session, study):
            segmentation = session.get(ReceivedSegmentation, (study_key, file_name))
            if not segmentation or segmentation.state is not SegmentationState.OFFERED:
                raise ConflictError("that SEG is no longer pending")
            segmentation.state = SegmentationState.TAKEN if accept else SegmentationState.REFUSED
            if accept:
                _require_idle_study(study)
                request_segmentation_analysis(self._store, session, study, segmentation, user.login, is_foreign=True)

    def open_newer_case(self, study_key: str, version: int, user: User) -> None:
        detail = "opened the newer read"
        with self._open_audited_transaction(study_key, version, user, AuditAction.EDITED, detail) as (session, study):
            if not study.newer_case_id:
                raise ConflictError("there is no newer read")
            replace_case(session, study, session.get_one(Run, study.newer_case_id), user.login, self._store.get_time())
        self._scorer.update_outdated_draft(study_key)

    def confirm_signed_result(self, study_key: str, version: int, user: User) -> None:
        """Restore the signed draft, and remove the study from the worklist without issuing a new result."""
        detail = "the signed read stands"
        with self._open_audited_transaction(study_key, version, user, AuditAction.SIGNED, detail) as (session, study):
            signature = find_signature(session, study)
            if not signature:
                raise InputError("the study has not been signed")
            _require_signable_study(session, study)
            if not self._cases.is_draft_signed(session, study):
                self._restore_signed_draft(session, study, user, signature)
            study.corrections = extract_corrections(session.get_one(Run, signature.case_id).request)
            study.detail = ""
            study.rejection_reason = None
            signed_read = session.get_one(SignedRead, study_key)
            mark_reviewed(study, [pair.reader for pair in signed_read.pairs if pair.reader])

    def sign_study(self, study_key: str, version: int, user: User) -> None:
        """Open a run that issues the draft of `version` as a result signed by `user`."""
        if self._scorer.store_score_if_changed(*self._load_draft_for_change(study_key, version)):
            raise ConflictError("the case was scored again and its report has changed; read it before you sign")
        detail = f"draft {version}"
        with self._open_audited_transaction(study_key, version, user, AuditAction.SIGNED, detail) as (session, study):
            if self._cases.is_draft_signed(session, study) and not study.awaits_reader:
                raise ConflictError(f"{study.signed_by} has signed this already")
            draft = self._cases.get_draft_version(session, study, version).draft
            is_ceus = isinstance(self._cases.load_manifest(study), CeusManifest)
            if is_ceus and CeusAnnotations.model_validate(draft).is_box_needed:
                raise InputError(MISSING_BOX_MESSAGE)
            _require_signable_study(session, study)
            assert study.case_id
            request = SignatureRequest(
                signer_name=user.name,
                requested_by=user.login,
                signed_at=self._store.get_time(),
                draft_version=version,
                case_id=study.case_id,
                draft=draft,
            )
            open_run(self._store, session, study, request)

    def _load_draft_for_change(self, study_key: str, version: int) -> tuple[Study, DraftVersion]:
        """Return the study and its draft. Raise ConflictError unless `version` is current after any carry-over."""
        self._scorer.update_outdated_draft(study_key)
        with self._store.open_read_session() as session:
            study = session.get_one(Study, study_key)
            _require_version(session, study, version)
            return study, self._cases.get_draft_version(session, study, version)

    def _restore_signed_draft(self, session: Session, study: Study, user: User, signature: SignatureRequest) -> None:
        undo_to = study.version if study.case_id == signature.case_id else None
        study.case_id = signature.case_id
        view_file_name = self._cases.get_draft_version(session, study, signature.draft_version).view
        row = DraftVersion(change={"kind": "keep"}, draft=signature.draft, view=view_file_name, undo_to=undo_to)
        self._scorer.append_version(session, study, user.login, row)

    @contextlib.contextmanager
    def _open_audited_transaction(
        self, study_key: str, version: int, user: User, action: AuditAction, detail: str
    ) -> Iterator[tuple[Session, Study]]:
        """Lock the study and check `version`, and add an audit entry if the block succeeds."""
        with self._store.open_transaction() as session:
            study = session.get_one(Study, study_key, with_for_update=True)
            _require_version(session, study, version)
            yield session, study
            study.last_review = self._store.get_time()
            self._store.add_audit_entry(session, action, study_key, user.login, detail)


def _require_version(session: Session, study: Study, version: int) -> None:
    """Raise ConflictError if `version` is stale, or if a run that will supersede it is in progress."""
    if study.version != version:
        latest_version = session.get(DraftVersion, (study.key, study.version))
        author = latest_version.user if latest_version else "a new read"
        raise ConflictError(f"{author} changed this case meanwhile, so your change was not made")
    request = get_active_request(session, study)
    if isinstance(request, SignatureRequest):
        raise ConflictError(f"the study is being signed by {request.requested_by}")
    if request:
        raise ConflictError(f"the study is being read again for {request.requested_by}")


def _require_idle_study(study: Study) -> None:
    if study.state in ACTIVE_STUDY_STATES:
        raise ConflictError("new images have arrived, and must be read first")


def _require_signable_study(session: Session, study: Study) -> None:
    _require_idle_study(study)
    if reason := find_signing_obstacle(session, study):
        raise ConflictError(reason)


def _serialize_edit(edit: Edit, previous_draft: StoredDraft) -> dict[str, Any]:
    change = edit.model_dump(mode="json", exclude_unset=True)
    if isinstance(edit, OverrideEdit):
        previous_overrides = Draft.model_validate(previous_draft).get_lesion(edit.number).overrides
        change["detail"] = format_override_difference(previous_overrides, edit.overrides)
    if isinstance(edit, AnnotateEdit):
        change["detail"] = format_annotation_difference(CeusAnnotations.model_validate(previous_draft), edit.choices)
    return change


def _is_reversible(edit: Edit, previous_draft: StoredDraft) -> bool:
    """Return False for the first CEUS diagnosis, which discloses the model's probability to the reader."""
    if not isinstance(edit, AnnotateEdit) or edit.choices.diagnosis is None:
        return True
    return CeusAnnotations.model_validate(previous_draft).first_diagnosis is not None


def _build_phase_overrides(manifest: CaseManifest, stack_ids: Mapping[Phase, str | None]) -> dict[Phase, str | None]:
    """Validate `stack_ids`, and omit the phases that stay missing, so that they are used if they arrive later."""
    if not isinstance(manifest, MultiphaseManifest):
        raise InputError("phases can be reassigned only for CT and MRI")
    assigned_ids = [stack_id for stack_id in stack_ids.values() if stack_id]
    has_duplicates = len(set(assigned_ids)) < len(assigned_ids)
    if not assigned_ids or has_duplicates or not set(assigned_ids) <= manifest.candidate_labels.keys():
        raise InputError("choose a different one of the study's volumes for each phase")
    return {phase: stack_id for phase, stack_id in stack_ids.items() if stack_id or manifest.phase_stack_ids[phase]}
