"""A patient's observations over all exams on record. They are read from the baselines, which outlive the images."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from dicom_node.storage.patient_studies import list_patient_studies
from dicom_node.storage.tables import DraftVersion, Run, Study
from processing.lirads.mrecist import fill_last_category
from processing.lirads.prior_exam import PriorExamRecord, PriorObservation, SizeMeasurement
from processing.lirads.treatment import Treatment, TreatmentSource
from processing.review.edits import Draft

RECORDED_SOURCES = (TreatmentSource.READER, TreatmentSource.PRIOR)


@dataclass(frozen=True)
class ExamHistoryEntry:
    study_key: str
    is_expired: bool
    record: PriorExamRecord
    """Its `patient_key` is empty. Observations of different exams match by `tracking_uid`."""


def list_exam_history(session: Session, study: Study) -> list[ExamHistoryEntry]:
    """Return the patient's analysed CT and MRI exams, including `study`, in chronological order."""
    exams = sorted([*list_patient_studies(session, study), study], key=lambda exam: (exam.date, exam.last_arrival))
    return [ExamHistoryEntry(exam.key, exam.expired, _load_record(session, exam)) for exam in exams if exam.baseline_id]


def load_prior_record(session: Session, earlier_exams: Sequence[Study]) -> PriorExamRecord:
    """Return the record of the last of `earlier_exams`, with the treatments that readers recorded on any of them."""
    records = [_add_unsigned_treatments(session, exam, _load_record(session, exam)) for exam in earlier_exams]
    summary = session.get_one(Run, earlier_exams[-1].baseline_id).result_summary
    return build_comparison_record(records, summary.not_found_centres_mm if summary else {})


def build_comparison_record(
    records: Sequence[PriorExamRecord], not_found_centres_mm: Mapping[str, Sequence[float]]
) -> PriorExamRecord:
    """Merge `records`, and add each treated observation that the last exam did not show, so a recurrence matches it."""
    *earlier_records, record = merge_exam_records(records)
    latest_observations = {
        observation.tracking_uid: observation for earlier in earlier_records for observation in earlier.observations
    }
    treated_sites = [
        observation.model_copy(update={"centre_mm": tuple(centre_mm)})
        for tracking_uid, centre_mm in not_found_centres_mm.items()
        if (observation := latest_observations.get(tracking_uid))
        and observation.sizes[-1].treatment_source in RECORDED_SOURCES
    ]
    return record.model_copy(update={"observations": (*record.observations, *treated_sites)})


def merge_exam_records(records: Sequence[PriorExamRecord]) -> list[PriorExamRecord]:
    """Return each of the chronological `records`, with each earlier measurement taken from that exam's own record.

    A record copies the history that was known when it was written, but an earlier exam may be signed later.
    """
    measurements: dict[tuple[str, datetime.date], SizeMeasurement] = {}
    merged_records = []
    for record in records:
        observations = tuple(_update_history(observation, measurements) for observation in record.observations)
        merged_records.append(record.model_copy(update={"observations": observations}))
        measurements |= {
            (observation.tracking_uid, record.date): fill_last_category(observation)[-1]
            for observation in record.observations
            if observation.sizes[-1].date == record.date
        }
    return merged_records


def _load_record(session: Session, study: Study) -> PriorExamRecord:
    return PriorExamRecord.model_validate_json(session.get_one(Run, study.baseline_id).baseline or "")


def _add_unsigned_treatments(session: Session, study: Study, record: PriorExamRecord) -> PriorExamRecord:
    """Add the treatments in the study's draft, if that was edited from the analysis that `record` describes."""
    row = session.get(DraftVersion, (study.key, study.version))
    if not row or not row.draft or row.case_id != study.baseline_id:
        return record
    treatments = {
        lesion.number: lesion.overrides.treatment or Treatment()
        for lesion in Draft.model_validate(row.draft).lesions
        if lesion.overrides.treatment or lesion.overrides.treated
    }
    observations = []
    for observation in record.observations:
        *earlier_sizes, size = observation.sizes
        if treatment := treatments.get(observation.number):
            size = size.model_copy(update={"treatment": treatment, "treatment_source": TreatmentSource.READER})
        observations.append(observation.model_copy(update={"sizes": (*earlier_sizes, size)}))
    return record.model_copy(update={"observations": tuple(observations)})


def _update_history(
    observation: PriorObservation, measurements: dict[tuple[str, datetime.date], SizeMeasurement]
) -> PriorObservation:
    """Replace each copied measurement, and carry a treatment that the copy lacked over to the later exams."""
    sizes = []
    unseen_treatment = None
    for copied_size in observation.sizes:
        size = measurements.get((observation.tracking_uid, copied_size.date), copied_size)
        is_recorded = size.treatment_source in RECORDED_SOURCES
        if size.treatment_source is TreatmentSource.READER or (is_recorded and not unseen_treatment):
            is_unseen = copied_size.treatment_source not in RECORDED_SOURCES or copied_size.treatment != size.treatment
            unseen_treatment = size.treatment if is_unseen else None
        elif unseen_treatment:
            size = size.model_copy(update={"treatment": unseen_treatment, "treatment_source": TreatmentSource.PRIOR})
        sizes.append(size)
    return observation.model_copy(update={"sizes": tuple(sizes)})
