"""The subset of report.json that stays in the database after the result files expire. Field names are stored keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from processing.lirads.diagnostic_table import Category
from processing.lirads.features import ENHANCEMENT_FEATURES
from processing.lirads.treatment import Treatment
from processing.pipeline.results import AnalysisStatus


class ObservationSummary(BaseModel, frozen=True):
    number: int
    volume_ml: int | float | None
    category: str | None
    could_be: str | None
    change: str | None
    diagnoses: dict[str, Any] | None
    centre_mm: list[int | float]
    """In LPS coordinates. The origin for CEUS, whose single lesion has no patient coordinates."""
    size_mm: int | float
    """0 if the size is unknown, which occurs only for CEUS."""
    features: dict[str, bool | None]
    """The presence of each enhancement feature, and every other feature that is present."""
    scores: dict[str, int | float | None]
    treatment: Treatment | None = None
    """None for an untreated observation."""
    viable_size_mm: int | None = None
    alternative_category: str | None = None
    """The other reading, where only the images suggest treatment."""
    is_tumour_in_vein_suspected: bool = False
    """Whether the software suspects it, and no reader has confirmed or dismissed it."""


class ResultSummary(BaseModel, frozen=True):
    status: AnalysisStatus
    phases: list[str]
    not_found: list[int]
    """The numbers of the prior exam's observations that have no match."""
    liver_ml: int | float | None
    observations: list[ObservationSummary]
    not_found_centres_mm: dict[str, list[float]] = {}
    """By tracking UID, the centre of each observation of `not_found` in this exam's coordinates."""


class ObservationPair(BaseModel, frozen=True):
    """One observation in the automatic and in the signed result. A side is None if that result lacks it."""

    machine: ObservationSummary | None
    reader: ObservationSummary | None


def get_highest_category(names: Iterable[str | None]) -> Category | None:
    """Return the most urgent category in `names`, ignoring None, or None if there is none."""
    return max((Category(name) for name in names if name), key=lambda category: category.rank, default=None)


def format_status_detail(status: str, reason: str | None) -> str:
    """Return the `Study.detail` of a result with the AnalysisStatus `status`."""
    return f"{status}: {reason}" if reason else str(status)


def extract_detail_note(detail: str) -> str:
    """Return `detail` without a status from `format_status_detail` that only repeats the study's state."""
    if detail == AnalysisStatus.COMPLETE:
        return ""
    return detail.removeprefix(f"{AnalysisStatus.DECLINED}: ")


def summarize_report(report: Mapping[str, Any]) -> ResultSummary:
    """Return the summary of a parsed report.json of any modality."""
    missing_observations = (report.get("prior") or {}).get("not_found", ())
    return ResultSummary(
        status=report["status"],
        phases=list(report["phases"]),
        not_found=[observation["number"] for observation in missing_observations],
        not_found_centres_mm={entry["tracking_uid"]: entry["centre_mm"] for entry in missing_observations},
        liver_ml=report.get("liver_ml"),
        observations=[_summarize_observation(observation) for observation in report["observations"]],
    )


def _summarize_observation(observation: Mapping[str, Any]) -> ObservationSummary:
    features = observation["features"]
    treatment = observation.get("treatment")
    return ObservationSummary(
        number=observation["number"],
        volume_ml=observation.get("volume_ml"),
        category=observation["category"],
        could_be=observation["could_be"],
        change=observation.get("change"),
        diagnoses=observation.get("diagnoses"),
        centre_mm=observation["centre_mm"] or [0, 0, 0],
        size_mm=observation["size_mm"] or 0,
        features={
            name: feature["present"]
            for name, feature in features.items()
            if feature["present"] or name in ENHANCEMENT_FEATURES
        },
        scores={name: features[name]["score"] for name in ENHANCEMENT_FEATURES},
        treatment=Treatment(kind=treatment["kind"], date=treatment["date"]) if treatment else None,
        viable_size_mm=observation.get("viable_size_mm"),
        alternative_category=observation.get("alternative_category"),
        is_tumour_in_vein_suspected=observation.get("tumour_in_vein_suspected", False),
    )
