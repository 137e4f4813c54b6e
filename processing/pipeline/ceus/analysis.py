"""Analysis of a CEUS exam. Both the automatic analysis and every correction use `assess_lesion`."""

from dataclasses import dataclass

from processing.core.errors import InputError
from processing.core.sizes import round_size_mm
from processing.dicom.study_loader import StudyFiles
from processing.inference.model_package import ModelPackage
from processing.lirads.assessment import Assessment, get_age_exclusion_reason, override_category
from processing.lirads.ceus_assessment import assess_ceus_observation, diagnose_by_guideline
from processing.lirads.ceus_features import CeusFeatures
from processing.lirads.diagnostic_table import Category
from processing.lirads.thresholds import CeusThresholds
from processing.pipeline.ceus.annotations import CeusAnnotations
from processing.pipeline.ceus.cine import Cine, load_cine
from processing.pipeline.ceus.classifier import CeusClassifier
from processing.pipeline.ceus.clip_selection import ClipSelection, select_clips
from processing.pipeline.ceus.detector import propose_roi
from processing.pipeline.ceus.enhancement import measure_enhancement
from processing.pipeline.ceus.feature_overrides import apply_feature_overrides
from processing.pipeline.ceus.findings import MISSING_ROI_MESSAGE, CeusFindings, CeusObservation
from processing.pipeline.ceus.key_frames import select_classifier_frames
from processing.pipeline.ceus.models import CeusModels
from processing.pipeline.ceus.options import CeusOptions
from processing.pipeline.ceus.phase_windows import list_missing_phases
from processing.pipeline.ceus.time_intensity import TimeIntensityCurves, measure_curves
from processing.pipeline.ceus.tracking import LesionTrack, track_lesion
from processing.pipeline.results import AlgorithmInfo

NO_MODEL_MESSAGE = "this site has not trained a model"
UNKNOWN_INJECTION_TIME_MESSAGE = "the time of injection is unknown"


@dataclass(frozen=True)
class CeusExamContext:
    """The header information that `assess_lesion` needs."""

    has_clip_times: bool
    """True if the headers give the time between the clips."""
    no_category_reason: str | None
    """Why LI-RADS does not apply to the exam, or None."""

    @classmethod
    def from_selection(cls, selection: ClipSelection) -> CeusExamContext:
        exclusion_reason = get_age_exclusion_reason(selection.clips[0].study.age_years)
        if exclusion_reason is None and selection.is_sonazoid:
            exclusion_reason = "CEUS LI-RADS v2017 does not cover Sonazoid"
        return cls(selection.has_clip_times, exclusion_reason)


def analyze_ceus(
    study: StudyFiles, models: CeusModels, thresholds: CeusThresholds, options: CeusOptions | None = None
) -> CeusFindings:
    """Analyse the lesion in `options.roi`, or else the detector's proposal. Without either, the result is partial."""
    options = options or CeusOptions()
    selection = select_clips(study)
    algorithm = AlgorithmInfo(models.names, thresholds)
    if selection.decline_reason:
        return CeusFindings(selection=selection, algorithm=algorithm)
    if options.injection is not None:
        selection = selection.with_injection_time(options.injection)
    cine = load_cine(selection)
    annotations = _build_annotations(selection, cine, models.detector, options)
    context = CeusExamContext.from_selection(selection)
    observation = None
    if annotations.box:
        try:
            observation = assess_lesion(cine, context, annotations, thresholds, models.classifier)
        except InputError:
            if not annotations.by_detector:
                raise
            annotations = annotations.model_copy(update={"box": None, "by_detector": False})
    return CeusFindings(
        selection=selection,
        algorithm=algorithm,
        cine=cine,
        annotations=annotations,
        lesion=observation,
        limitations=list_limitations(cine, context, annotations, observation),
    )


def list_limitations(
    cine: Cine, context: CeusExamContext, annotations: CeusAnnotations, observation: CeusObservation | None
) -> tuple[str, ...]:
    """Return the reasons why the analysis is partial. The review page and every result state the same ones."""
    limitations = []
    if annotations.is_box_needed:
        limitations.append(MISSING_ROI_MESSAGE)
    limitations += list_missing_phases(cine.seconds + (annotations.since_injection or 0))
    if observation:
        lost_clip_indices = observation.list_lost_clips(cine)
        limitations += [f"the lesion was not found in clip {index + 1}" for index in lost_clip_indices]
    if annotations.since_injection is None:
        limitations.append(UNKNOWN_INJECTION_TIME_MESSAGE)
    elif not context.has_clip_times:
        limitations.append("the clips have no times")
    return tuple(limitations)


def assess_lesion(
    cine: Cine,
    context: CeusExamContext,
    annotations: CeusAnnotations,
    thresholds: CeusThresholds,
    classifier: CeusClassifier | None,
    track: LesionTrack | None = None,
) -> CeusObservation:
    """Measure and categorise the lesion in `annotations.box`. Pass `track` to reuse the tracking of the same box."""
    assert annotations.box
    _, _, width, height = annotations.box
    row_count, column_count = cine.sector_mask.shape
    if annotations.frame >= len(cine.seconds) or width > column_count or height > row_count:
        raise InputError("the box lies outside the image")
    track = track or track_lesion(cine, annotations.box, annotations.frame, annotations.clip_boxes)
    curves = measure_curves(cine, track)
    seconds_since_injection = annotations.since_injection if context.has_clip_times else None
    measured = measure_enhancement(curves, seconds_since_injection, thresholds)
    enhancement = apply_feature_overrides(measured, annotations)

    size_mm = annotations.size_mm
    if size_mm is None and cine.screen_mm:
        size_mm = round_size_mm(max(width, height) * cine.pixel_mm)

    probability, no_probability_reason = _predict_malignancy(classifier, cine, track, curves, seconds_since_injection)
    return CeusObservation(
        annotations=annotations,
        track=track,
        curves=curves,
        enhancement=enhancement,
        size_mm=size_mm,
        assessment=_assess_category(size_mm, enhancement, context, annotations),
        guideline_diagnosis=diagnose_by_guideline(enhancement, annotations.cirrhosis),
        probability=probability,
        no_probability_reason=no_probability_reason,
    )


def _assess_category(
    size_mm: int | None, enhancement: CeusFeatures, context: CeusExamContext, annotations: CeusAnnotations
) -> Assessment:
    if context.no_category_reason:
        return Assessment(None, reason=context.no_category_reason)
    assessment = assess_ceus_observation(size_mm, enhancement)
    if annotations.category:
        assessment = override_category(assessment, annotations.category)
    if annotations.tumour_in_vein and assessment.category is not Category.LR_TIV:
        return Assessment(Category.LR_TIV, reason=f"the reader saw tumour in vein; the mass is {assessment.category}")
    return assessment


def _build_annotations(
    selection: ClipSelection, cine: Cine, detector: ModelPackage, options: CeusOptions
) -> CeusAnnotations:
    update: dict[str, object] = {"since_injection": selection.seconds_since_injection}
    if options.roi:
        update["box"] = cine.map_screen_to_cine(options.roi)
    elif cine.b_mode_image is not None:
        proposal = propose_roi(detector, cine.b_mode_image)
        if proposal and proposal.is_confident:
            update |= {"box": proposal.box, "by_detector": True}
    return options.annotations.model_copy(update=update)


def _predict_malignancy(
    classifier: CeusClassifier | None,
    cine: Cine,
    track: LesionTrack,
    curves: TimeIntensityCurves,
    seconds_since_injection: float | None,
) -> tuple[float, None] | tuple[None, str]:
    """Return the probability of malignancy, or the reason why there is none."""
    if classifier is None:
        return None, NO_MODEL_MESSAGE
    if seconds_since_injection is None:
        return None, UNKNOWN_INJECTION_TIME_MESSAGE
    try:
        crops = select_classifier_frames(cine, track, curves, seconds_since_injection)
        return classifier.predict_probability(crops), None
    except InputError as error:
        return None, str(error)
