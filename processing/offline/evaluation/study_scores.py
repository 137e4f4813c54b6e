"""The scores of one study against each rater's masks, and their file in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from processing.core.masks import compute_dice
from processing.offline.evaluation.cache import get_reference_image_path
from processing.offline.evaluation.detection import (
    Detection,
    DetectionScores,
    LesionScore,
    list_detections,
    score_detections,
)
from processing.offline.evaluation.layouts.records import DatasetExam
from processing.offline.evaluation.reference_image import save_reference_image
from processing.offline.evaluation.reference_masks import (
    DrawnLesion,
    ReferenceMasks,
    read_unregistered_lesions,
    register_reference_masks,
)
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.reporting.images.render import MAX_OBSERVATIONS

SCORES_FILENAME = "scores.json"


@dataclass(frozen=True)
class MaskLesion:
    """A lesion of the reference masks."""

    mask_path: Path
    """Resolved."""
    lesion_id: str
    centre_mm: tuple[float, ...]
    """On the reference series, if it lies there."""
    score: LesionScore
    observation_number: int | None = None


@dataclass(frozen=True)
class StudyScores:
    lesions: tuple[MaskLesion, ...]
    """The first rater's, in descending order of size."""
    scores_by_rater: dict[str, DetectionScores]
    """The first rater's scores come first."""
    interrater_liver_dice: float | None = None
    interrater_lesion_dices: tuple[float, ...] = ()
    """One per lesion that the first two raters both drew."""
    notes: tuple[str, ...] = ()

    def get_rater_scores(self, rater: str | None = None) -> DetectionScores:
        """Without `rater`, return the first rater's."""
        return next(iter(self.scores_by_rater.values())) if rater is None else self.scores_by_rater[rater]


SCORES_ADAPTER = TypeAdapter(StudyScores)


def write_study_scores(findings: MultiphaseFindings, exam: DatasetExam, analysis_directory: Path) -> None:
    """Score `findings` against the masks of `exam`, and write the scores and an image of each reference lesion."""
    images = findings.images
    detections = list_detections([observation.lesion for observation in findings.observations], findings.candidates)
    references = {
        rater: _sort_by_size(
            register_reference_masks(
                exam.get_rater_masks(rater), exam.images, findings.selection, images.context, images.liver
            )
        )
        for rater in exam.raters or [""]
    }
    scores_by_rater = {}
    for rater, reference in references.items():
        scores = DetectionScores()
        if _labels_lesions(exam, rater):
            scores = score_detections([drawn.lesion for drawn in reference.lesions], detections)
        liver_dice = compute_dice(images.liver.voxels, reference.liver.voxels) if reference.liver else None
        scores_by_rater[rater] = replace(scores, liver_dice=liver_dice)

    (first_rater, reference), *other_references = references.items()
    numbers = {index: observation.number for index, observation in enumerate(findings.observations)}
    lesions = tuple(
        _describe_lesion(drawn, score, None if score.detection_index is None else numbers[score.detection_index])
        for drawn, score in zip(reference.lesions, scores_by_rater[first_rater].lesions, strict=True)
    )
    study_scores = StudyScores(lesions, scores_by_rater, notes=reference.notes)
    if other_references:
        study_scores = _add_interrater_dices(study_scores, reference, other_references[0][1])
    for index, drawn in enumerate(reference.lesions[:MAX_OBSERVATIONS]):
        save_reference_image(findings, drawn.lesion.mask, get_reference_image_path(analysis_directory, index))
    (analysis_directory / SCORES_FILENAME).write_bytes(SCORES_ADAPTER.dump_json(study_scores))


def read_study_scores(analysis_directory: Path) -> StudyScores | None:
    path = analysis_directory / SCORES_FILENAME
    return SCORES_ADAPTER.validate_json(path.read_bytes()) if path.exists() else None


def score_failed_study(exam: DatasetExam) -> StudyScores:
    """Count the liver and every lesion of the first rater as missed. Raise InputError for an unreadable mask."""
    drawn_lesions, has_liver = read_unregistered_lesions(exam.reference_masks)
    drawn_lesions.sort(key=lambda drawn: -drawn.lesion.size_mm)
    lesions = tuple(_describe_lesion(drawn, LesionScore(drawn.lesion.size_mm), None) for drawn in drawn_lesions)
    scores = DetectionScores(0 if has_liver else None, tuple(lesion.score for lesion in lesions))
    return StudyScores(lesions, {exam.raters[0]: scores})


def _labels_lesions(exam: DatasetExam, rater: str) -> bool:
    return exam.is_lesion_free or any(mask.marks_lesions for mask in exam.get_rater_masks(rater))


def _sort_by_size(reference: ReferenceMasks) -> ReferenceMasks:
    return replace(reference, lesions=tuple(sorted(reference.lesions, key=lambda drawn: -drawn.lesion.size_mm)))


def _describe_lesion(drawn: DrawnLesion, score: LesionScore, observation_number: int | None) -> MaskLesion:
    mask = drawn.lesion.mask if drawn.lesion.mask.voxels.any() else drawn.drawn_mask
    centre_mm = tuple(np.round(mask.compute_centroid(), 1).tolist())
    return MaskLesion(drawn.source.path.resolve(), drawn.source.lesion_id, centre_mm, score, observation_number)


def _add_interrater_dices(scores: StudyScores, first: ReferenceMasks, second: ReferenceMasks) -> StudyScores:
    lesion_scores: Sequence[LesionScore] = ()
    if second.lesions:
        detections = [Detection(drawn.lesion.mask, 1, drawn.lesion.size_mm) for drawn in second.lesions]
        lesion_scores = score_detections([drawn.lesion for drawn in first.lesions], detections).lesions
    return replace(
        scores,
        interrater_liver_dice=compute_dice(first.liver.voxels, second.liver.voxels)
        if first.liver and second.liver
        else None,
        interrater_lesion_dices=tuple(score.dice for score in lesion_scores if score.is_found),
    )
