"""Filters, ranks and serializes the studies on the worklist."""

import datetime
from collections import defaultdict
from collections.abc import Collection
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, UnaryExpression, case, func, or_, select
from sqlalchemy.orm import Session

from dicom_node.accounts.person_names import format_signer_name
from dicom_node.review.search import build_search_condition
from dicom_node.settings.routing import Route
from dicom_node.storage.problems import HAS_OPEN_PROBLEM, list_open_problems
from dicom_node.storage.result_summary import extract_detail_note
from dicom_node.storage.status_queries import HAS_FAILING_DELIVERY, IS_DELIVERY_FAILING
from dicom_node.storage.tables import (
    Delivery,
    ReceivedSegmentation,
    SegmentationState,
    Study,
    StudyState,
)
from processing.core.errors import InputError
from processing.dicom.patient import format_person_name
from processing.lirads.diagnostic_table import Category

DEFAULT_PAGE_SIZE = 100
UNFINISHED_STATES = (StudyState.WAITING, StudyState.READING, StudyState.FAILED)
DECLINED_STATES = (StudyState.DECLINED, StudyState.DISMISSED)
KEYS_WITH_PENDING_SEGMENTATION = select(ReceivedSegmentation.study_key).filter_by(state=SegmentationState.OFFERED)


class WorklistGroup(StrEnum):
    TO_READ = "to read"
    PROBLEMS = "problems"
    SIGNED = "signed"
    DECLINED = "declined"
    ALL = "all"


def query_worklist(
    session: Session, group: WorklistGroup, search_text: str, today: datetime.date, limit: int = DEFAULT_PAGE_SIZE
) -> dict[str, Any]:
    """Return up to `limit` "studies" of `group` that match every word of `search_text`, and all groups' "counts"."""
    matching_studies = select(Study).filter_by(expired=False).where(build_search_condition(session, search_text, today))
    count_query = matching_studies.with_only_columns(func.count(Study.key))
    counts = {name: session.scalar(count_query.where(_build_group_condition(name))) for name in WorklistGroup}

    page_query = matching_studies.where(_build_group_condition(group)).order_by(*_build_ordering(group)).limit(limit)
    studies = session.scalars(page_query).all()
    delivery_errors = _find_delivery_errors(session, [study.key for study in studies])
    problems = list_open_problems(session, [study.key for study in studies])
    keys_with_pending_segmentation = set(session.scalars(KEYS_WITH_PENDING_SEGMENTATION))
    rows = [
        {
            **serialize_study(study),
            "undelivered": delivery_errors.get(study.key, []),
            "problems": [problem.detail for problem in problems[study.key]],
            "has_mask_offer": study.key in keys_with_pending_segmentation,
        }
        for study in studies
    ]
    return {"counts": counts, "studies": rows}


def find_case_by_accession(session: Session, accession: str, patient_id: str | None) -> Study:
    """Return the one study with `accession` and, if given, `patient_id`. Raise InputError unless it has a case."""
    query = select(Study).filter_by(expired=False).where(func.upper(Study.accession) == func.upper(accession.strip()))
    studies = [study for study in session.scalars(query) if not patient_id or study.patient_id == patient_id]
    cases = [study for study in studies if study.case_id]
    if not studies:
        raise InputError("the node has no study with this accession number" + (" and patient ID" if patient_id else ""))
    if len(cases) > 1 or len({study.patient_id for study in studies}) > 1:
        raise InputError("several studies have this accession number; choose one on the worklist")
    if not cases:
        raise InputError(f"this study has no read to review; its state is {studies[0].state}")
    return cases[0]


def serialize_study(study: Study) -> dict[str, Any]:
    return {
        "key": study.key,
        "accession": study.accession,
        "patient_id": study.patient_id,
        "patient_name": format_person_name(study.patient_name),
        "modality": study.modality,
        "date": study.date,
        "state": study.state,
        "detail": study.detail,
        "note": extract_detail_note(study.detail),
        "phases": study.phases,
        "last_arrival": study.last_arrival,
        "category": study.category,
        "worst": study.highest_possible_category,
        "suspects_tumour_in_vein": study.has_suspected_tumour_in_vein,
        "awaits_reader": study.awaits_reader,
        "signed_by": format_signer_name(study.signed_by or ""),
        "has_case": bool(study.case_id),
    }


def _build_group_condition(group: WorklistGroup) -> ColumnElement[bool]:
    match group:
        case WorklistGroup.TO_READ:
            needs_reader = or_(
                Study.state.in_(UNFINISHED_STATES),
                (Study.state == StudyState.DONE) & Study.signed_by.is_(None),
                Study.awaits_reader,
                Study.key.in_(KEYS_WITH_PENDING_SEGMENTATION) & Study.case_id.is_not(None),
            )
            # A study whose later images were declined still needs a reader for its case.
            is_declined = Study.state.in_(DECLINED_STATES) & ~(Study.awaits_reader & Study.case_id.is_not(None))
            return (Study.route == Route.READ) & ~is_declined & needs_reader
        case WorklistGroup.PROBLEMS:
            return (Study.state == StudyState.FAILED) | HAS_FAILING_DELIVERY | HAS_OPEN_PROBLEM
        case WorklistGroup.SIGNED:
            return Study.signed_by.is_not(None)
        case WorklistGroup.DECLINED:
            return Study.state.in_(DECLINED_STATES)
        case WorklistGroup.ALL:
            return Study.key.is_not(None)


def _build_ordering(group: WorklistGroup) -> list[UnaryExpression[Any]]:
    """Order TO_READ by suspected tumour in vein, possible and assigned category, and age; others by recency."""
    if group is not WorklistGroup.TO_READ:
        return [Study.last_arrival.desc()]
    ranks = {category.value: category.rank for category in Category}
    assigned_rank = case(ranks, value=Study.category, else_=-1)
    highest_possible_rank = case(ranks, value=Study.highest_possible_category, else_=-1)
    # A liver exam without a result ranks as LR-5, because no category has been excluded.
    is_unanalysed = Study.case_id.is_(None) & Study.phases.is_not(None)
    urgency = case((is_unanalysed, Category.LR_5.rank), else_=highest_possible_rank)
    return [Study.has_suspected_tumour_in_vein.desc(), urgency.desc(), assigned_rank.desc(), Study.last_arrival.asc()]


def _find_delivery_errors(session: Session, study_keys: Collection[str]) -> dict[str, list[str]]:
    """Return, by study key, one "destination: error" text for each destination with a failing delivery."""
    query = (
        select(Delivery.study_key, Delivery.destination, func.max(Delivery.error))
        .where(Delivery.study_key.in_(study_keys), IS_DELIVERY_FAILING)
        .group_by(Delivery.study_key, Delivery.destination)
    )
    errors_by_key = defaultdict(list)
    for study_key, destination, error in session.execute(query):
        errors_by_key[study_key].append(f"{destination}: {error}")
    return errors_by_key
