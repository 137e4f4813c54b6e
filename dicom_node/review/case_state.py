"""Tracks which run of a study is the case under review, and the categories that rank it on the worklist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.review.draft_versions import SENDER_AUTHOR, append_version, copy_current_version, find_edited_version
from dicom_node.storage.result_summary import ObservationSummary, ResultSummary, get_highest_category
from dicom_node.storage.run_requests import CorrectionRequest, UserRequest, extract_corrections
from dicom_node.storage.tables import Run, Study, StudyState
from processing.core.phases import ULTRASOUND_MODALITY, Modality, Phase
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import FeatureName
from processing.pipeline.results import AnalysisStatus


@dataclass(frozen=True)
class ObservationRisk:
    """The properties of an observation that determine its study's rank on the worklist."""

    category: str | None
    highest_possible_category: str | None
    alternative_category: str | None
    has_vein_contact: bool
    is_tumour_in_vein_suspected: bool

    @classmethod
    def from_summary(cls, observation: ObservationSummary) -> Self:
        return cls(
            observation.category,
            observation.could_be,
            observation.alternative_category,
            bool(observation.features.get(FeatureName.VEIN_CONTACT)),
            observation.is_tumour_in_vein_suspected,
        )

    @classmethod
    def from_view(cls, observation: dict[str, Any]) -> Self:
        vein_contact = observation["features"].get(FeatureName.VEIN_CONTACT, {})
        return cls(
            observation["category"],
            observation["could_be"],
            observation.get("alternative_category"),
            bool(vein_contact.get("present")),
            observation.get("is_tumour_in_vein_suspected", False),
        )


def register_case(session: Session, study: Study, run: Run) -> None:
    """Make `run` the case under review, or only offer it if that would discard a reader's edits or signature."""
    study.corrections = extract_corrections(run.request)
    has_reader_changes = study.signed_by or find_edited_version(session, study)
    replaces_draft = isinstance(run.request, CorrectionRequest) and run.request.replaces_draft
    if study.case_id and has_reader_changes and not replaces_draft:
        study.newer_case_id = run.id
        # The newer result must raise the study's rank even before a reader opens it.
        newer_category = _compute_highest_possible_category(study, run, _list_risks(run))
        study.highest_possible_category = get_highest_category([study.highest_possible_category, newer_category])
        study.has_suspected_tumour_in_vein |= any(risk.is_tumour_in_vein_suspected for risk in _list_risks(run))
    elif isinstance(run.request, CorrectionRequest):
        replace_case(session, study, run, run.request.requested_by, run.opened)
    else:
        open_case(study, run)


def replace_case(session: Session, study: Study, run: Run, author: str, now: float) -> None:
    """Open the case of `run`, and mark the draft for carry-over unless the masks of `run` come from a new SEG."""
    edited_version = find_edited_version(session, study)
    if not edited_version or _get_mask_filename(run) != _get_mask_filename(
        session.get_one(Run, edited_version.case_id)
    ):
        open_case(study, run)
        return
    row = copy_current_version(session, study, {"kind": "replace"})
    open_case(study, run)
    append_version(session, study, row, author, now)


def record_identity_change(session: Session, study: Study, now: float) -> None:
    """Repeat the draft as a new version, so that a signature made on a page with the old identity is refused."""
    append_version(session, study, copy_current_version(session, study, {"kind": "identity"}), SENDER_AUTHOR, now)


def open_case(study: Study, run: Run) -> None:
    """Make the automatic result of `run` the current draft of `study`."""
    study.case_id = run.id
    study.newer_case_id = None
    study.version += 1
    update_study_categories(study, run, _list_risks(run))


def update_study_categories(study: Study, case_run: Run, risks: Sequence[ObservationRisk]) -> None:
    study.category = get_highest_category(risk.category for risk in risks)
    study.highest_possible_category = _compute_highest_possible_category(study, case_run, risks)
    study.has_suspected_tumour_in_vein = any(risk.is_tumour_in_vein_suspected for risk in risks)


def mark_reviewed(study: Study, signed_observations: Iterable[ObservationSummary]) -> None:
    """Clear the study's pending review, and set its categories from `signed_observations`."""
    study.awaits_reader = False
    study.has_suspected_tumour_in_vein = False
    study.newer_case_id = None
    study.category = get_highest_category(observation.category for observation in signed_observations)
    study.highest_possible_category = study.category


def get_result_summary(run: Run) -> ResultSummary:
    """Return the summary of a run that has produced a result."""
    assert run.result_summary, f"run {run.id} has no result summary"
    return run.result_summary


def get_active_request(session: Session, study: Study) -> UserRequest | None:
    """Return the request of the study's unfinished run, if a user or a received SEG started that run."""
    if study.state is not StudyState.READING:
        return None
    request = session.scalar(select(Run.request).filter_by(study_key=study.key, finished=False))
    return request if isinstance(request, UserRequest) else None


def _get_mask_filename(run: Run) -> str | None:
    corrections = extract_corrections(run.request)
    return corrections.mask_filename if corrections else None


def _list_risks(run: Run) -> list[ObservationRisk]:
    return [ObservationRisk.from_summary(observation) for observation in get_result_summary(run).observations]


def _compute_highest_possible_category(
    study: Study, case_run: Run, risks: Sequence[ObservationRisk]
) -> Category | None:
    """Return the most urgent category that the evidence does not exclude. LR-NC counts as LR-5."""
    names = [risk.highest_possible_category or risk.category for risk in risks]
    names += [risk.alternative_category for risk in risks]
    categories = [Category(name) for name in names if name]
    if any(risk.has_vein_contact for risk in risks):
        categories.append(Category.LR_TIV)
    summary = get_result_summary(case_run)
    if study.modality == ULTRASOUND_MODALITY:
        if not risks:
            categories.append(Category.LR_5)
    elif summary.status == AnalysisStatus.PARTIAL:
        categories.append(_estimate_undetected_category(Modality(study.modality or Modality.MR), summary))
    return get_highest_category(Category.LR_5 if category is Category.LR_NC else category for category in categories)


def _estimate_undetected_category(modality: Modality, summary: ResultSummary) -> Category:
    """Return the category assumed for a lesion that a partial analysis has missed.

    Lesions remain detectable without either the precontrast or the delayed phase. Any other limitation may hide one.
    """
    missing_phases = set(modality.required_phases) - set(summary.phases)
    return Category.LR_3 if missing_phases in ({Phase.PRE}, {Phase.DELAYED}) else Category.LR_5
