"""The predicted categories against pathology."""

from collections.abc import Callable, Sequence
from typing import TypedDict

from processing.core.iterables import group_by
from processing.lirads.diagnostic_table import Category
from processing.offline.evaluation.cohort import CohortEntry
from processing.offline.evaluation.confidence_intervals import JsonObject, Proportion, estimate_clustered_proportion
from processing.offline.evaluation.labels import LABEL_ORDER, Label, MissingLabel
from processing.offline.evaluation.pathology import DIAGNOSIS_BY_PATHOLOGY, Pathology

PUBLISHED_FRACTIONS: dict[Label, tuple[float, float]] = {
    Category.LR_1: (0, 0),
    Category.LR_2: (0.13, 0.14),
    Category.LR_3: (0.38, 0.40),
    Category.LR_4: (0.74, 0.80),
    Category.LR_5: (0.94, 0.97),
    Category.LR_M: (0.36, 0.93),
}
"""HCC and any malignancy on CT and MRI: the pooled fractions that the ACR's LI-RADS manual quotes."""
EntryPredicate = Callable[[CohortEntry], bool]


class CategoryPathology(TypedDict):
    lesions: int
    hcc: Proportion
    malignant: Proportion
    """Has a total of 0 if a lesion of the category is only known not to be HCC."""
    published_hcc: float | None
    published_malignant: float | None


def summarize_pathology(entries: Sequence[CohortEntry]) -> JsonObject | None:
    """Return None unless some of `entries` have both a pathology and a predicted category or miss."""
    lesions = [entry for entry in entries if entry.pathology and entry.prediction]
    if not lesions:
        return None
    groups = group_by(lesions, lambda entry: entry.predicted_label)
    groups.sort(key=lambda group: LABEL_ORDER.index(group[0].predicted_label))
    found_lesions = [entry for entry in lesions if not isinstance(entry.predicted_label, MissingLabel)]
    return {
        "lesions": len(lesions),
        "counts": {pathology: sum(entry.pathology is pathology for entry in lesions) for pathology in Pathology},
        "by_category": {group[0].predicted_label: _summarize_category(group) for group in groups},
        "lr5": _summarize_lr5(lesions),
        "lr5_found_only": _summarize_lr5(found_lesions),
    }


def _summarize_category(lesions: Sequence[CohortEntry]) -> CategoryPathology:
    published_hcc, published_malignant = PUBLISHED_FRACTIONS.get(lesions[0].predicted_label, (None, None))
    is_malignancy_known = all(entry.pathology in DIAGNOSIS_BY_PATHOLOGY for entry in lesions)
    return {
        "lesions": len(lesions),
        "hcc": _estimate_fraction(lesions, _is_hcc),
        "malignant": _estimate_fraction(
            lesions if is_malignancy_known else [], lambda entry: entry.pathology is not Pathology.BENIGN
        ),
        "published_hcc": published_hcc,
        "published_malignant": published_malignant,
    }


def _summarize_lr5(lesions: Sequence[CohortEntry]) -> dict[str, Proportion]:
    """Treat LR-5 as a test for HCC. A missed lesion is not LR-5, and a failed one is wrong."""

    def is_lr5(entry: CohortEntry) -> bool:
        return entry.predicted_label is Category.LR_5

    return {
        "sensitivity": _estimate_fraction(list(filter(_is_hcc, lesions)), is_lr5),
        "specificity": _estimate_fraction(
            [entry for entry in lesions if not _is_hcc(entry)],
            lambda entry: entry.predicted_label not in (Category.LR_5, MissingLabel.FAILED),
        ),
        "ppv": _estimate_fraction(list(filter(is_lr5, lesions)), _is_hcc),
    }


def _is_hcc(entry: CohortEntry) -> bool:
    return entry.pathology is Pathology.HCC


def _estimate_fraction(lesions: Sequence[CohortEntry], is_success: EntryPredicate) -> Proportion:
    patients = group_by(lesions, lambda entry: entry.patient_id)
    return estimate_clustered_proportion([list(map(is_success, group)) for group in patients])
