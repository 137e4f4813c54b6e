"""What the worklist and the history say about a CEUS draft."""

from dicom_node.storage.result_summary import format_status_detail
from dicom_node.storage.tables import Study, StudyState
from processing.pipeline.ceus.annotations import CeusAnnotations
from processing.pipeline.results import AnalysisStatus
from processing.review.case_files import CaseView

POSITION_LABELS = {"box": "box", "clip_boxes": "box of one clip", "since_injection": "time of injection"}
VALUE_LABELS = {
    "no_lesion": "no lesion",
    "size_mm": "size in mm",
    "aphe": "APHE",
    "pattern": "pattern",
    "washout": "washout",
    "is_washout_early": "early washout",
    "is_washout_marked": "marked washout",
    "tumour_in_vein": "tumour in vein",
    "category": "category",
    "cirrhosis": "cirrhosis",
    "diagnosis": "diagnosis",
}


def update_ceus_status(study: Study, view: CaseView) -> None:
    """Make the worklist row follow `view`. A box or an injection time changes whether the read is partial."""
    if view["choices"].get("no_lesion"):
        study.highest_possible_category = None
    if study.state is StudyState.DONE and "limitations" in view:
        reason = "; ".join(view["limitations"])
        study.detail = format_status_detail(AnalysisStatus.PARTIAL if reason else AnalysisStatus.COMPLETE, reason)


def format_annotation_difference(old: CeusAnnotations, choices: CeusAnnotations) -> str:
    """Describe the fields that `choices` sets to another value than `old` has."""
    names = {name for name in choices.model_fields_set if getattr(choices, name) != getattr(old, name)}
    clauses = [label for name, label in POSITION_LABELS.items() if name in names]
    clauses += [
        f"{label}: {_format_value(getattr(choices, name))}" for name, label in VALUE_LABELS.items() if name in names
    ]
    return "; ".join(clauses)


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "not set" if value is None else str(value)
