"""The exams for training the CEUS classifier, and their split by patient."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import structlog

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.lirads.ceus_features import Diagnosis
from processing.lirads.ceus_phases import CLASSIFIER_BRANCHES
from processing.lirads.thresholds import CeusThresholds
from processing.offline.evaluation.table_reader import read_table
from processing.offline.training.b_mode_dataset import BModeImage, DataSplit, find_dataset_directory, load_b_mode_images
from processing.pipeline.ceus.analysis import UNKNOWN_INJECTION_TIME_MESSAGE, analyze_ceus
from processing.pipeline.ceus.findings import CeusFindings
from processing.pipeline.ceus.key_frames import CROP_SIDE, select_classifier_frames
from processing.pipeline.ceus.models import load_ceus_models
from processing.pipeline.ceus.options import CeusOptions, parse_diagnosis, parse_injection, parse_roi

log = structlog.get_logger()
VALIDATION_FRACTION = 0.2
MIN_PATIENTS_PER_DIAGNOSIS = 5
CROP_MARGIN_FRACTION = 0.1
"""The margin around a lesion in an uncalibrated image, as a fraction of the image height: about 15 mm."""


@dataclass(frozen=True, eq=False)
class TrainingExam:
    patient_id: str
    is_malignant: bool
    frames_by_branch: Mapping[str, Array]
    is_test: bool = False
    image_size: str = ""
    """A possible confounder, since it can identify the scanner."""


@dataclass(frozen=True)
class CeusDataset:
    exams: Sequence[TrainingExam]
    exclusion_reasons: Sequence[str] = ()
    """One line for each table row that has no usable exam."""


def load_ceus_dataset(data_path: Path) -> CeusDataset:
    """Load a table of CEUS studies, or a directory of B-mode images for the unenhanced branch alone."""
    if not data_path.is_dir():
        return _load_study_table(data_path)
    samples = load_b_mode_images(find_dataset_directory(data_path))
    return CeusDataset([_convert_b_mode_image(sample) for sample in samples])


def _load_study_table(table_path: Path) -> CeusDataset:
    models = load_ceus_models(ModelSetConfig())
    exams = []
    exclusion_reasons = []
    for row in read_table(table_path, ["study"]):
        diagnosis = row.parse_cell("diagnosis", parse_diagnosis) or row.parse_cell("truth", parse_diagnosis)
        options = CeusOptions(row.parse_cell("roi", parse_roi), row.parse_cell("injection_time", parse_injection))
        study_path = row.get_path("study")
        if diagnosis is None or study_path is None:
            raise InputError(f"{row.location} needs a study and a diagnosis")
        try:
            with open_studies(study_path) as studies:
                if len(studies) > 1:
                    raise InputError(f"its path holds {len(studies)} studies; use one directory per study")
                findings = analyze_ceus(studies[0], models, CeusThresholds(), options)
            frames_by_branch = _select_frames(findings)
        except InputError as error:
            log.warning("exam_left_out", row=row.number, cause=str(error))
            exclusion_reasons.append(f"Row {row.number}: {error}")
            continue
        patient_id = row.get_text("patient") or findings.selection.clips[0].study.patient.id or str(study_path)
        is_test = row.get_text("split").lower() == DataSplit.TEST
        exams.append(TrainingExam(patient_id, diagnosis is Diagnosis.MALIGNANT, frames_by_branch, is_test))
    return CeusDataset(exams, exclusion_reasons)


def _select_frames(findings: CeusFindings) -> Mapping[str, Array]:
    """Return the lesion crops by branch. Raise InputError unless the exam has crops for every branch."""
    seconds_since_injection = findings.annotations.since_injection
    if not findings.cine or not findings.lesion or seconds_since_injection is None:
        raise InputError(findings.reason or UNKNOWN_INJECTION_TIME_MESSAGE)
    frames_by_branch = select_classifier_frames(
        findings.cine, findings.lesion.track, findings.lesion.curves, seconds_since_injection
    )
    missing_branches = [branch for branch in CLASSIFIER_BRANCHES if branch not in frames_by_branch]
    if missing_branches:
        raise InputError(f"the exam has no {' and no '.join(missing_branches)} frames")
    return frames_by_branch


def _convert_b_mode_image(sample: BModeImage) -> TrainingExam:
    left, top, width, height = cv2.boundingRect(sample.lesion_mask.astype(np.uint8))
    side_pixels = round(max(width, height) + 2 * CROP_MARGIN_FRACTION * len(sample.image))
    crop = cv2.getRectSubPix(sample.image, (side_pixels, side_pixels), (left + width / 2, top + height / 2))
    frame = cv2.resize(crop, (CROP_SIDE, CROP_SIDE), interpolation=cv2.INTER_AREA)
    return TrainingExam(
        patient_id=sample.group_id,
        is_malignant=sample.is_malignant,
        frames_by_branch={"plain": frame[None]},
        is_test=sample.split is DataSplit.TEST,
        image_size=sample.original_size,
    )


def split_by_patient(dataset: CeusDataset) -> dict[DataSplit, list[TrainingExam]]:
    """Assign VALIDATION_FRACTION of each diagnosis to validation. A patient with one test exam is a test patient."""
    split_by_patient_id = {exam.patient_id: DataSplit.TEST for exam in dataset.exams if exam.is_test}
    test_patient_ids = set(split_by_patient_id)
    for is_malignant in (False, True):
        patient_ids = {exam.patient_id for exam in dataset.exams if exam.is_malignant == is_malignant}
        candidate_ids = sorted(patient_ids - test_patient_ids, key=_hash_patient_id)
        _require_patient_count(len(candidate_ids), dataset.exclusion_reasons)
        for patient_id in candidate_ids[: round(VALIDATION_FRACTION * len(candidate_ids))]:
            split_by_patient_id[patient_id] = DataSplit.VALIDATION
    exams_by_split: dict[DataSplit, list[TrainingExam]] = {split: [] for split in DataSplit}
    for exam in dataset.exams:
        exams_by_split[split_by_patient_id.get(exam.patient_id, DataSplit.TRAINING)].append(exam)
    return exams_by_split


def _hash_patient_id(patient_id: str) -> bytes:
    # Changing the salt "tuning" changes every split.
    return hashlib.sha256(f"tuning {patient_id}".encode()).digest()


def _require_patient_count(patient_count: int, exclusion_reasons: Sequence[str]) -> None:
    if patient_count >= MIN_PATIENTS_PER_DIAGNOSIS:
        return
    message = f"training needs {MIN_PATIENTS_PER_DIAGNOSIS} patients of each diagnosis, and one has {patient_count}."
    if exclusion_reasons:
        message += f" {len(exclusion_reasons)} exams were left out, such as: {exclusion_reasons[0]}"
    raise InputError(message)
