"""Decides whether a run's result is sent to the destinations. The functions have no side effects."""

from dataclasses import dataclass, replace

from dicom_node.settings.routing import Route
from dicom_node.storage.result_summary import ObservationSummary, ResultSummary, format_status_detail
from dicom_node.storage.run_requests import SignatureRequest, UserRequest
from dicom_node.storage.tables import Run, Study, StudyState
from processing.core.matching import LesionLocation, match_lesions
from processing.core.phases import ULTRASOUND_MODALITY
from processing.pipeline.results import AnalysisStatus
from processing.reporting.schema import Report

SIZE_TOLERANCE_MM = 2
"""A size difference up to this value does not justify a revised result."""


@dataclass(frozen=True)
class RunOutcome:
    state: StudyState
    detail: str
    """The value for `Study.detail`."""
    is_sent: bool = False
    needs_reader: bool = False
    """Whether the result is withheld until a reader has reviewed the study."""


@dataclass(frozen=True)
class RunCircumstances:
    hold_until_signed: bool
    is_previous_result_damaged: bool = False
    refusal_detail: str | None = None
    """Set if images of the study were refused for lack of disk space, and have not been received since."""


def decide_outcome(
    study: Study, run: Run, previous_run: Run | None, report: Report, circumstances: RunCircumstances
) -> RunOutcome:
    """Return the outcome of `run`, whose result is `report`. `previous_run` issued the study's latest result."""
    is_declined = report["status"] == AnalysisStatus.DECLINED
    detail = format_status_detail(report["status"], report["reason"])
    outcome = RunOutcome(StudyState.DECLINED if is_declined else StudyState.DONE, detail)
    if report["signed_by"]:
        return replace(outcome, is_sent=True)
    valid_run = previous_run if previous_run and not previous_run.withdrawal_reason else None
    if ineligible_outcome := _find_ineligible_outcome(study, report, valid_run, circumstances):
        return ineligible_outcome
    if report["modality"] == ULTRASOUND_MODALITY and not report["observations"]:
        return replace(outcome, needs_reader=True)  # the reader must draw the ROI
    if circumstances.hold_until_signed or _contradicts_withdrawn_signature(previous_run, run):
        if is_declined:
            return outcome
        return replace(outcome, detail=f"{detail}; held until it is signed", needs_reader=True)
    if valid_run and not circumstances.is_previous_result_damaged and (reason := _get_run_skip_reason(valid_run, run)):
        return RunOutcome(StudyState.DONE, reason)
    return replace(outcome, is_sent=True)


def is_redundant(run: Run, earlier_run: Run) -> bool:
    """Return whether `run` is automatic, and its result need not replace that of `earlier_run`."""
    return not isinstance(run.request, UserRequest) and _get_run_skip_reason(earlier_run, run) is not None


def get_revision_skip_reason(issued: ResultSummary, new: ResultSummary) -> str | None:
    """Return why the automatic result `new` must not replace `issued`, or None if it must."""
    has_become_partial = issued.status is AnalysisStatus.COMPLETE and new.status is AnalysisStatus.PARTIAL
    if len(new.phases) < len(issued.phases) or has_become_partial:
        return "the late images gave a less complete analysis, so the earlier result stands"
    if issued.status != new.status or issued.not_found != new.not_found:
        return None
    if not _are_observations_equivalent(issued.observations, new.observations):
        return None
    return "the late images changed nothing"


def _find_ineligible_outcome(
    study: Study, report: Report, valid_run: Run | None, circumstances: RunCircumstances
) -> RunOutcome | None:
    """Return the outcome of an unsigned result that is never sent, or None if the result is eligible."""
    is_declined = report["status"] == AnalysisStatus.DECLINED
    is_unusable = is_declined or not report["dynamic_protocol"]
    reason = (report["reason"] or "") if is_declined else "no sign of a dynamic liver protocol"
    if study.signed_by:
        is_reopened = study.awaits_reader
        detail = "read again since it was signed; nothing was sent" if is_reopened else "the signed read stands"
        return RunOutcome(StudyState.DONE, detail)
    if is_unusable and valid_run:
        return RunOutcome(StudyState.DONE, f"the earlier result stands, but now: {reason}")
    if is_unusable and circumstances.refusal_detail:
        return RunOutcome(StudyState.FAILED, circumstances.refusal_detail)
    if study.route is not Route.READ:
        if is_declined:
            return RunOutcome(StudyState.DECLINED, reason)
        origin = "fetched" if study.fetched_for else "kept"
        return RunOutcome(StudyState.DONE, f"{origin} as a prior, so nothing was sent")
    # A declined dynamic liver exam stays eligible, so that the PACS receives a "not assessable" page.
    if not report["dynamic_protocol"]:
        return RunOutcome(StudyState.DECLINED, reason)
    return None


def _contradicts_withdrawn_signature(previous_run: Run | None, run: Run) -> bool:
    """Return whether `run` differs from a signed result that was withdrawn, which only a reader may replace."""
    if not previous_run or not isinstance(previous_run.request, SignatureRequest):
        return False
    if not previous_run.withdrawal_reason or not previous_run.result_summary or not run.result_summary:
        return False
    return not _are_observations_equivalent(previous_run.result_summary.observations, run.result_summary.observations)


def _get_run_skip_reason(previous_run: Run, run: Run) -> str | None:
    if not previous_run.result_summary or not run.result_summary:
        return None
    if isinstance(run.request, UserRequest):  # no tolerance applies to a user's correction
        return "the correction changed nothing" if previous_run.result_summary == run.result_summary else None
    return get_revision_skip_reason(previous_run.result_summary, run.result_summary)


def _are_observations_equivalent(issued: list[ObservationSummary], new: list[ObservationSummary]) -> bool:
    """Return whether the lists match one to one, with the same assessment in each pair."""
    index_pairs = match_lesions(
        [LesionLocation(observation.centre_mm, observation.size_mm) for observation in issued],
        [LesionLocation(observation.centre_mm, observation.size_mm) for observation in new],
    )
    if not len(index_pairs) == len(issued) == len(new):
        return False
    return all(_has_same_assessment(issued[issued_index], new[new_index]) for issued_index, new_index in index_pairs)


def _has_same_assessment(issued: ObservationSummary, new: ObservationSummary) -> bool:
    return (
        issued.category == new.category
        and issued.could_be == new.could_be
        and issued.features == new.features
        and issued.change == new.change
        and issued.treatment == new.treatment
        and issued.is_tumour_in_vein_suspected == new.is_tumour_in_vein_suspected
        and abs((issued.viable_size_mm or 0) - (new.viable_size_mm or 0)) <= SIZE_TOLERANCE_MM
        and abs(issued.size_mm - new.size_mm) <= SIZE_TOLERANCE_MM
    )
