"""The labels that a reader or the pipeline assigns to a lesion, and parsers for their spellings in tables."""

import bisect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from processing.core.sizes import round_size_mm
from processing.lirads.ceus_features import Diagnosis
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import FeatureName
from processing.offline.evaluation.pathology import DIAGNOSIS_BY_PATHOLOGY, find_pathology
from processing.pipeline.ceus.options import parse_diagnosis

MALIGNANT_CATEGORIES = (Category.LR_4, Category.LR_5, Category.LR_M, Category.LR_TIV)
NONMALIGNANT_CATEGORIES = (Category.LR_1, Category.LR_2, Category.LR_3)
MALIGNANCY_THRESHOLD = 0.5
"""The lowest probability that is classified as malignant."""
MIN_SIZE_MM = 10
"""Smaller lesions are left out of the detection figures."""
SIZE_TOLERANCE = 0.2
SIZE_CLASS_BOUNDARIES_MM = (10, 20)
"""The size limits of the LI-RADS diagnostic table."""
SIZE_CLASS_NAMES = ("below 10 mm", "10-19 mm", "20 mm and more")


class MissingLabel(StrEnum):
    """The reason why a row has no category or diagnosis."""

    FAILED = "failed"
    MISSED = "missed"
    NO_LESION = "none"
    UNRATED = "unrated"
    """A reference lesion that has only a mask or a pathology. No table spells it."""


Label = Category | Diagnosis | MissingLabel
LABEL_ORDER: tuple[Label, ...] = (*MissingLabel, *Diagnosis, *Category)
"""In ascending order of clinical urgency."""


@dataclass(frozen=True)
class LesionRating:
    """One assessment of a lesion: by the reference, a reader or the pipeline."""

    label: Label
    size_mm: float | None = None
    features: Mapping[FeatureName, bool | None] = field(default_factory=dict)
    scores: Mapping[FeatureName, float | None] = field(default_factory=dict)
    probability: float | None = None
    """The probability of malignancy."""


def _normalize_label(text: str) -> str:
    """Remove case, prefixes, separators and trailing decimal zeros: "LR-5", "lr 5" and "5.0" all become "5"."""
    without_decimals = re.sub(r"[.,]0+$", "", text.lower())
    return re.sub(r"ceus|provisional|li-?rads|lr|[\s_\-\u2010-\u2015]", "", without_decimals)


_LABEL_BY_SPELLING: dict[str, Label] = {
    **{_normalize_label(category): category for category in Category},
    "5v": Category.LR_TIV,
    **{label.value: label for label in MissingLabel if label is not MissingLabel.UNRATED},
    "notfound": MissingLabel.MISSED,
    "notdetected": MissingLabel.MISSED,
    "declined": MissingLabel.FAILED,
    "error": MissingLabel.FAILED,
    "nolesion": MissingLabel.NO_LESION,
}


def parse_category(text: str) -> Label:
    """Parse a LI-RADS category or a MissingLabel."""
    label = _LABEL_BY_SPELLING.get(_normalize_label(text))
    if label is None:
        raise ValueError(f"{text!r} is not a LI-RADS category, such as LR-5, lr5, 5 or M")
    return label


def parse_diagnosis_label(text: str) -> Label:
    """Parse a diagnosis or a MissingLabel. Convert a pathology, or a category other than an ambiguous bare number."""
    if (pathology := find_pathology(text)) and pathology in DIAGNOSIS_BY_PATHOLOGY:
        return DIAGNOSIS_BY_PATHOLOGY[pathology]
    try:
        return parse_diagnosis(text)
    except ValueError:
        if not re.search("[a-z]", text.lower()) or _normalize_label(text) not in _LABEL_BY_SPELLING:
            raise
        return convert_to_diagnosis(parse_category(text))


def convert_to_diagnosis(label: Label) -> Label:
    """Map a category to benign or malignant, or to FAILED if it implies neither. Return other labels unchanged."""
    if not isinstance(label, Category):
        return label
    if label in MALIGNANT_CATEGORIES:
        return Diagnosis.MALIGNANT
    if label in NONMALIGNANT_CATEGORIES:
        return Diagnosis.BENIGN
    return MissingLabel.FAILED


def classify_probability(probability: float) -> Diagnosis:
    return Diagnosis.MALIGNANT if probability >= MALIGNANCY_THRESHOLD else Diagnosis.BENIGN


def is_within_size_tolerance(reference_mm: float, measured_mm: float) -> bool:
    return abs(measured_mm - reference_mm) <= SIZE_TOLERANCE * reference_mm


def get_size_class(size_mm: float) -> str:
    return SIZE_CLASS_NAMES[bisect.bisect_right(SIZE_CLASS_BOUNDARIES_MM, round_size_mm(size_mm))]
