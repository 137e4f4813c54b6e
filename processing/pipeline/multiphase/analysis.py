"""The stages of the CT and MRI analysis: select series, register, segment, compare with a prior, measure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from processing.core.concurrency import map_in_threads
from processing.core.masks import LIVER_LABEL
from processing.core.phases import ContrastAgent, Modality, PhaseOverrides
from processing.core.volume import Grid, Volume
from processing.dicom.study_loader import StudyFiles
from processing.lirads.thresholds import Thresholds
from processing.pipeline.multiphase.alignment import RegistrationCache, StudyAlignment
from processing.pipeline.multiphase.context import HEPATIC_VEIN_LABEL, PORTAL_VEIN_LABEL, AnalysisContext
from processing.pipeline.multiphase.external_masks import ExternalMask
from processing.pipeline.multiphase.features.boundary_refinement import refine_boundaries
from processing.pipeline.multiphase.features.image_quality import measure_blood_pool
from processing.pipeline.multiphase.features.portal_occlusion import find_portal_occlusion
from processing.pipeline.multiphase.findings import MultiphaseFindings, Observation, SegmentedImages
from processing.pipeline.multiphase.observations import build_observations, measure_lesion
from processing.pipeline.multiphase.phases.description_rules import NO_DESCRIPTION_RULES, SeriesDescriptionRules
from processing.pipeline.multiphase.phases.phase_candidates import PhaseCandidateCache
from processing.pipeline.multiphase.phases.selection_notes import list_selection_notes
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection, select_series
from processing.pipeline.multiphase.prior_matching import (
    PriorExam,
    PriorInput,
    PriorNotComparableError,
    UnavailablePrior,
    register_prior,
)
from processing.pipeline.multiphase.segmentation.plausibility import find_implausibility
from processing.pipeline.multiphase.segmentation.segmenter import Segmenter
from processing.pipeline.multiphase.segmentation.spleen import measure_spleen_ml
from processing.pipeline.multiphase.segmentation.structures import StructureMasks
from processing.pipeline.results import AlgorithmInfo

MAX_LISTED_DAMAGED_SERIES = 4
PORTAL_OCCLUSION_NOTE = "soft tissue interrupts the main portal vein: check for thrombus or tumour in vein"
WASHOUT_NOTE_BY_AGENT = {
    ContrastAgent.GADOXETATE: "with gadoxetate, only the portal venous phase counts for washout",
    ContrastAgent.UNKNOWN: "with an unknown contrast agent, only the portal venous phase can establish washout",
}


def analyze_multiphase_study(
    study: StudyFiles,
    segmenter: Segmenter,
    thresholds: Thresholds,
    report_progress: Callable[[str], object] = lambda stage: None,
    description_rules: SeriesDescriptionRules = NO_DESCRIPTION_RULES,
    *,
    phase_overrides: PhaseOverrides | None = None,
    mask: ExternalMask | None = None,
    prior: PriorInput | None = None,
    candidate_cache: PhaseCandidateCache | None = None,
    registration_cache: RegistrationCache | None = None,
) -> MultiphaseFindings:
    """Analyse a CT or MRI `study`. `phase_overrides` and `mask` replace the automatic phases and segmentation."""
    report_progress("Identifying the phases")
    candidate_cache = candidate_cache or PhaseCandidateCache()
    selection = select_series(study, segmenter.organ_model, description_rules, phase_overrides, candidate_cache)
    modality = selection.modality
    modality_thresholds = thresholds.get_for_modality(modality)
    if selection.decline_reason:
        algorithm = AlgorithmInfo(segmenter.model_names, modality_thresholds)
        return MultiphaseFindings(selection=selection, algorithm=algorithm)

    report_progress("Registering")
    segmenter.organ_model.model.release_memory()  # Its buffers would add to the lesion network's peak memory.
    alignment = StudyAlignment(selection, registration_cache, candidate_cache.decoded_volumes)
    reference = alignment.reference
    context = alignment.build_context(thresholds)

    report_progress("Segmenting")
    segmentation = segmenter.segment(
        context.phases, context.reference, reference.organs.liver, modality, context.other_arterial
    )
    if mask:
        masks, mask_notes = mask.convert_to_masks(selection, context, segmentation.masks.liver)
    elif segmentation.masks.liver.voxels.any():
        masks = refine_boundaries(segmentation.masks, context.phases)
        mask_notes = segmentation.notes
    else:
        selection = replace(
            selection,
            decline_reason=f"{segmentation.model_names[0]} found no liver",
            unreadable_stack=reference.stack if selection.is_dynamic else None,
        )
        algorithm = AlgorithmInfo(segmentation.model_names, modality_thresholds)
        return MultiphaseFindings(selection=selection, algorithm=algorithm)
    label_map = masks.to_label_map()
    segments, couinaud_model_name = segmenter.predict_couinaud_segments(
        context.phases, context.reference, masks.liver, modality
    )
    implausibility_reason = find_implausibility(masks, reference.organs, is_liver_covered=not reference.coverage.defect)
    context = replace(
        context,
        segments=segments,
        spleen_ml=measure_spleen_ml(reference.organs, reference.stack.grid),
        veins=_build_vein_labels(segmentation.structures, context.grid),
        implausibility_reason=implausibility_reason,
    )
    context = measure_blood_pool(context, label_map.with_voxels(label_map.voxels == LIVER_LABEL))
    context = alignment.add_ancillary_series(context, segmenter.organ_model)

    if isinstance(prior, PriorExam):
        report_progress("Comparing with the prior exam")
        try:
            context = _add_prior(context, prior, alignment, masks.liver)
        except PriorNotComparableError as error:
            prior = UnavailablePrior(str(error))

    report_progress("Measuring")
    notes = [*_list_exam_notes(selection, context), *list_selection_notes(selection), *mask_notes]
    if isinstance(prior, UnavailablePrior):
        notes.append(f"no prior exam was compared: {prior.reason}")
    measured_lesions = map_in_threads(lambda lesion: measure_lesion(context, lesion, label_map), masks.lesions)
    observations = build_observations(measured_lesions, context)
    notes += list_vein_notes(context, label_map, observations)
    return MultiphaseFindings(
        selection=selection,
        algorithm=AlgorithmInfo((*segmentation.model_names, couinaud_model_name), modality_thresholds),
        limitations=_list_limitations(selection, context),
        notes=tuple(notes),
        registrations=alignment.registrations,
        segmented=SegmentedImages(context, masks.liver),
        observations=observations,
        is_corrected=mask is not None,
        suggestions=() if mask else segmentation.suggestions,
        candidates=() if mask else segmentation.candidates,
        lesion_probabilities=segmentation.lesion_probabilities,
    )


def list_vein_notes(context: AnalysisContext, label_map: Volume, observations: Sequence[Observation]) -> list[str]:
    """Name an occlusion of the main portal vein if none of `observations` reports a vein."""
    is_reported = any(observation.vein_finding for observation in observations)
    return [PORTAL_OCCLUSION_NOTE] if not is_reported and find_portal_occlusion(context, label_map) else []


def _build_vein_labels(structures: StructureMasks, reference_grid: Grid) -> Volume | None:
    """Merge the vein masks into one label map. Return None if the model found no vein, or segments none."""
    masks = {HEPATIC_VEIN_LABEL: structures.hepatic_veins, PORTAL_VEIN_LABEL: structures.portal_vein}
    nonempty_masks = {label: mask for label, mask in masks.items() if mask and mask.voxels.any()}
    if not nonempty_masks:
        return None
    corners_mm = np.concatenate([mask.grid.corners for mask in nonempty_masks.values()])
    grid = reference_grid.crop(reference_grid.compute_bounding_box(corners_mm))
    labels = np.zeros(grid.shape, np.uint8)
    for label, mask in nonempty_masks.items():
        labels[mask.resample(grid).voxels] = label
    return Volume(labels, grid)


def _add_prior(context: AnalysisContext, prior: PriorExam, alignment: StudyAlignment, liver: Volume) -> AnalysisContext:
    study = alignment.reference.stack.first_image.study
    registered_prior, prior_images = register_prior(prior, study, alignment.fixed_image, liver)
    return replace(context, prior=registered_prior, ancillary_series={**context.ancillary_series, **prior_images})


def _list_limitations(selection: SeriesSelection, context: AnalysisContext) -> tuple[str, ...]:
    """Return the reasons why the analysis is partial."""
    required_phases = selection.modality.required_phases
    limitations = [context.unavailable[phase] for phase in required_phases if phase in context.unavailable]
    for phase in required_phases:
        if phase in context.phases and selection.phases[phase].coverage.defect:
            limitations.append(f"the {phase.label} phase {selection.phases[phase].coverage.defect}")
    if selection.missing_phases:
        damaged_series = [excluded for excluded in selection.excluded_series if excluded.is_damaged]
        for excluded in damaged_series[:MAX_LISTED_DAMAGED_SERIES]:
            limitations.append(f"series {excluded.series.number} is unusable ({excluded.reason})")
    if context.implausibility_reason:
        limitations.append(context.implausibility_reason)
    return tuple(limitations)


def _list_exam_notes(selection: SeriesSelection, context: AnalysisContext) -> list[str]:
    """Return the caveats about the exam that do not make the analysis partial."""
    notes = []
    if context.is_arterial_too_early:
        notes.append("the arterial phase is too early, so APHE may be missed")

    optional_phases = selection.phases.keys() - selection.modality.required_phases
    optional_sources = {*optional_phases, *selection.ancillary_series}
    notes += dict.fromkeys(reason for source, reason in context.unavailable.items() if source in optional_sources)

    coverage = selection.phases[selection.reference_phase].coverage
    if coverage.is_tip_clipped and not coverage.defect:
        notes.append("a tip of the liver lies outside the images")
    if any(image.instance.is_lossy for candidate in selection.phases.values() for image in candidate.stack.images):
        notes.append("the images were compressed with loss, which can hide a faint feature")
    if selection.modality is Modality.MR and selection.agent in WASHOUT_NOTE_BY_AGENT:
        notes.append(WASHOUT_NOTE_BY_AGENT[selection.agent])
    return notes
