"""A result as coded name-value pairs, from which the FHIR bundle and the HL7 message are both built.

The pairs are copied from the SR, so that the three cannot differ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydicom import Dataset
from pydicom.sr.coding import Code

from processing.core.phases import ULTRASOUND_MODALITY, Modality
from processing.pipeline.results import Signature
from processing.reporting.category_text import format_reported_category
from processing.reporting.schema import Report
from sr_templates import codes
from sr_templates.context import ResultContext

IMAGING_REPORT = Code("18748-4", "LN", "Diagnostic imaging study")
OMITTED_CONCEPTS = frozenset({codes.ASSESSMENT, codes.DCM.Finding, *codes.SCORES.values()})
"""The category has a field of its own, and the feature scores mean nothing outside the node."""


class ReportStatus(StrEnum):
    """The values are FHIR's."""

    PRELIMINARY = "preliminary"
    FINAL = "final"
    AMENDED = "amended"


@dataclass(frozen=True)
class Quantity:
    value: float
    unit: Code


@dataclass(frozen=True)
class CodedItem:
    concept: Code
    value: Code | Quantity


@dataclass(frozen=True)
class CodedObservation:
    number: int
    tracking_uid: str | None
    """None for CEUS."""
    category: Code | None
    """None for a patient under 18."""
    category_text: str
    """The category, with what remains open, and marked as provisional until it is signed."""
    items: tuple[CodedItem, ...]


@dataclass(frozen=True)
class CodedReport:
    study: Dataset
    """The patient and study attributes that the DICOM objects carry."""
    uid: str
    """Unique to this version of the result."""
    version: int
    status: ReportStatus
    issued_at: datetime
    signature: Signature | None
    procedure: Code
    summary: str
    notice: str
    text: str
    observations: tuple[CodedObservation, ...]
    removed_observation_numbers: tuple[int, ...]
    """Those of earlier versions that this version lacks."""


def build_coded_report(context: ResultContext, report: Report, text: str, sr_document: Dataset | None) -> CodedReport:
    """`sr_document` is None for an exam that is not assessable."""
    signature = context.result.signature
    revision = context.revision
    is_ceus = context.modality == ULTRASOUND_MODALITY
    status = ReportStatus.PRELIMINARY
    if signature:
        status = ReportStatus.AMENDED if revision.is_amendment else ReportStatus.FINAL
    observations: tuple[CodedObservation, ...] = ()
    if sr_document:
        observations = tuple(_code_observation(observation, sr_document) for observation in report["observations"])
    current_numbers = {observation.number for observation in observations}
    return CodedReport(
        study=context.study_attributes.dataset,
        uid=context.derive_uid("message"),
        version=revision.number,
        status=status,
        issued_at=(signature.time if signature else datetime.now()).astimezone(),
        signature=signature,
        procedure=codes.CEUS_PROCEDURE if is_ceus else codes.PROCEDURES[Modality(context.modality)],
        summary=report["summary"],
        notice=report["notice"],
        text=text,
        observations=observations,
        removed_observation_numbers=tuple(sorted(revision.earlier_observation_numbers - current_numbers)),
    )


def _code_observation(observation: Mapping[str, Any], sr_document: Dataset) -> CodedObservation:
    tracking_uid = observation.get("tracking_uid")
    items = [item for group in _find_groups(sr_document, tracking_uid) for item in _list_coded_items(group)]
    categories = [item.value for item in items if item.concept == codes.ASSESSMENT and isinstance(item.value, Code)]
    return CodedObservation(
        number=observation["number"],
        tracking_uid=tracking_uid,
        category=categories[0] if categories else None,
        category_text=format_reported_category(observation, marks_provisional=True),
        items=tuple(item for item in items if item.concept not in OMITTED_CONCEPTS),
    )


def _find_groups(sr_document: Dataset, tracking_uid: str | None) -> Iterator[Dataset]:
    """Yield the measurement groups of `tracking_uid`, or all of them for None, except those that only draw a length."""
    for container in sr_document.ContentSequence:
        if _read_code(container.ConceptNameCodeSequence[0]) != codes.DCM.ImagingMeasurements:
            continue
        for group in container.ContentSequence:
            is_length_group = any(item.get("TextValue") == codes.CORNERSTONE_LENGTH for item in group.ContentSequence)
            has_uid = tracking_uid is None or any(item.get("UID") == tracking_uid for item in group.ContentSequence)
            if has_uid and not is_length_group:
                yield group


def _list_coded_items(group: Dataset) -> Iterator[CodedItem]:
    """Yield the numeric items of `group`, and then its coded ones."""
    for item in group.ContentSequence:
        if item.ValueType == "NUM":
            (measured,) = item.MeasuredValueSequence
            number = float(measured.NumericValue)
            unit = _read_code(measured.MeasurementUnitsCodeSequence[0])
            quantity = Quantity(int(number) if number.is_integer() else number, unit)
            yield CodedItem(_read_code(item.ConceptNameCodeSequence[0]), quantity)
    for item in group.ContentSequence:
        if item.ValueType == "CODE":
            yield CodedItem(_read_code(item.ConceptNameCodeSequence[0]), _read_code(item.ConceptCodeSequence[0]))


def _read_code(item: Dataset) -> Code:
    return Code(item.get("CodeValue") or item.LongCodeValue, item.CodingSchemeDesignator, item.CodeMeaning)
