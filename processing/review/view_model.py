"""Builds the stored JSON view from which the review page renders a CT or MRI draft.

Points in the view are (row, column) pixel coordinates on the case's grid.
"""

from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
from skimage.measure import find_contours

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.volume import Array, Grid, Volume
from processing.lirads.diagnostic_table import TableCell
from processing.lirads.features import Feature, FeatureName, MeasuredRegions
from processing.lirads.prior_exam import PriorObservation
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.features.diameter import Diameter, measure_longest_diameter
from processing.pipeline.multiphase.features.treatment_response import TreatmentResponse
from processing.pipeline.multiphase.findings import Observation, format_image_location
from processing.pipeline.multiphase.vein_finding import VeinFinding
from processing.reporting.dictation import format_report_text
from processing.reporting.exam_summary import ExamSummary
from processing.reporting.images.canvas import CATEGORY_COLOURS
from processing.reporting.text import (
    format_segments,
    format_size_change,
    list_missing_observations,
)
from processing.review.case_files import CaseView
from processing.review.case_store import MultiphaseCase
from processing.review.draft_masks import count_overlapping_voxels
from processing.review.edits import Draft, DraftLesion
from processing.review.overlays import save_overlays

GAUGE_SPAN_MARGINS = 12
"""A score gauge extends this many borderline margins, or at least MIN_GAUGE_SPAN, to each side of the threshold."""
MIN_GAUGE_SPAN = 0.3

type SerializationCache = MutableMapping[Observation, dict[str, Any]]


def build_multiphase_view(
    case: MultiphaseCase,
    context: AnalysisContext,
    liver_mask: Volume,
    observations: Sequence[Observation],
    draft: Draft,
    cache: SerializationCache,
) -> CaseView:
    """Return the view of `draft`, and write the label maps that it refers to into the case directory.

    `cache` holds the entries of observations from earlier views of `case`, and receives the new ones.
    """
    for observation in observations:
        if observation not in cache:
            cache[observation] = _serialize_observation(observation, case.grid)
    missing_observations = list_missing_observations(context, observations)
    suggestions = _find_open_suggestions(case, observations)
    summary = ExamSummary(
        context=context,
        liver_mask=liver_mask,
        observations=observations,
        limitations=case.manifest.limitations,
        notes=case.manifest.notes,
        locations={observation.number: _format_location(case, observation) for observation in observations},
        impression=draft.impression,
        afp_ng_ml=draft.afp_ng_ml,
        is_final=True,
    )
    return {
        "overlays": save_overlays(case, liver_mask, observations, suggestions),
        "liver_ml": summary.liver_ml,
        "observations": [
            cache[observation] | _serialize_lesion(draft.get_lesion(observation.number)) for observation in observations
        ],
        "suggestions": [_serialize_suggestion(index, outline, case.grid) for index, outline in suggestions.items()],
        "not_found": [_serialize_missing_observation(observation, case.grid) for observation in missing_observations],
        "afp_ng_ml": draft.afp_ng_ml,
        "text": format_report_text(summary),
    }


def _format_location(case: MultiphaseCase, observation: Observation) -> str:
    """Return what `MultiphaseFindings.format_location` does, from the manifest instead of the source headers."""
    manifest = case.manifest
    slice_index = round(case.grid.map_patient_to_indices(observation.diameter.endpoints_mm[0])[0])
    image_number = manifest.image_numbers[slice_index]
    if manifest.multiframe_instance_numbers:
        instance_number = manifest.multiframe_instance_numbers[slice_index]
        return format_image_location(manifest.reference_series_name, instance_number, frame_number=image_number)
    return format_image_location(manifest.reference_series_name, image_number)


def _find_open_suggestions(case: MultiphaseCase, observations: Sequence[Observation]) -> dict[int, Volume]:
    """Return the outlines of the suggestions that overlap no observation, by their index in the manifest."""
    outlines = [case.load_mask(suggestion.outline) for suggestion in case.manifest.suggestions]
    return {
        index: outline
        for index, outline in enumerate(outlines)
        if not any(count_overlapping_voxels(outline, observation.lesion.outline) for observation in observations)
    }


def _serialize_suggestion(index: int, outline: Volume, case_grid: Grid) -> dict[str, Any]:
    return {"index": index, **_serialize_diameter(measure_longest_diameter(outline), case_grid)}


def _serialize_diameter(diameter: Diameter, case_grid: Grid) -> dict[str, Any]:
    endpoint_indices = case_grid.map_patient_to_indices(diameter.endpoints_mm)
    return {
        "measured_mm": diameter.rounded_mm,
        "slice": round(endpoint_indices[0, 0]),
        "ends": endpoint_indices[:, 1:].round(2).tolist(),
    }


def _count_empty_slices(mask: Volume) -> int:
    occupied_slices = np.flatnonzero(mask.voxels.any(axis=(1, 2)))
    return int(np.ptp(occupied_slices)) + 1 - len(occupied_slices)


def _serialize_lesion(lesion: DraftLesion) -> dict[str, Any]:
    return lesion.model_dump(mode="json", include={"outline", "clicks", "is_accepted", "is_moved"})


def _serialize_response(response: TreatmentResponse, case_grid: Grid) -> dict[str, Any]:
    viable_tumour = response.viable_tumour
    return {
        "treatment": response.treatment.model_dump(mode="json"),
        "source": response.source,
        "signs": [sign.label for sign in response.signs],
        "viable_size_mm": response.viable_size_mm,
        "viable_diameter": _serialize_diameter(viable_tumour.diameter, case_grid) if viable_tumour else None,
    }


def _serialize_vein_finding(finding: VeinFinding, case_grid: Grid) -> dict[str, Any]:
    return {
        "is_tumour_suspected": finding.is_tumour_suspected,
        "position": case_grid.map_patient_to_indices(finding.centre_mm).round(1).tolist(),
    }


def _serialize_missing_observation(observation: PriorObservation, case_grid: Grid) -> dict[str, Any]:
    return {
        "number": observation.number,
        "was": f"{observation.category}, {observation.size_mm} mm",
        "place": case_grid.map_patient_to_indices(observation.centre_mm).tolist(),
    }


def _serialize_observation(observation: Observation, case_grid: Grid) -> dict[str, Any]:
    assessment = observation.assessment
    vein_finding = observation.vein_finding
    return {
        "number": observation.number,
        "category": assessment.category,
        "could_be": assessment.highest_possible_category,
        "colour": CATEGORY_COLOURS[assessment.category],
        "reason": assessment.reason,
        "cell": _serialize_cell(assessment.cell) if assessment.cell else None,
        "notes": observation.notes,
        "segment": format_segments(observation),
        "change": format_size_change(observation),
        "size_mm": observation.size_mm,
        "centre_mm": observation.centre_mm.round(1).tolist(),
        **_serialize_diameter(observation.diameter, case_grid),
        "empty_slice_count": _count_empty_slices(observation.mask),
        "clearest_phase": observation.clearest_phase,
        "alternative": assessment.alternative_label,
        "alternative_category": assessment.alternative.category if assessment.alternative else None,
        "response": _serialize_response(observation.response, case_grid) if observation.response else None,
        "vein_finding": _serialize_vein_finding(vein_finding, case_grid) if vein_finding else None,
        "is_tumour_in_vein_suspected": observation.is_tumour_in_vein_suspected,
        "curve": observation.roi.enhancement_curve,
        "features": {
            name: _serialize_feature(observation, name, feature, case_grid)
            for name, feature in observation.features.items()
        },
        "overrides": observation.overrides.model_dump(mode="json"),
    }


def _serialize_cell(cell: TableCell) -> dict[str, Any]:
    return {"row": cell.row, "column": cell.column, "category": cell.category}


def _serialize_feature(
    observation: Observation, name: FeatureName, feature: Feature, case_grid: Grid
) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "score": feature.score,
        "threshold": feature.threshold,
        "note": feature.note,
        "borderline": feature.borderline,
        "present": None if feature.present is None else bool(feature.present),
    }
    if feature.score is not None:
        modality = observation.roi.modality
        entry["text"] = name.format_score(feature, modality)
        entry["span"] = max(GAUGE_SPAN_MARGINS * name.get_unit(modality).value.borderline_margin, MIN_GAUGE_SPAN)
    if feature.regions:
        entry["regions"] = _serialize_regions(feature.regions, observation.roi.grid, case_grid)
    return entry


def _serialize_regions(regions: MeasuredRegions, roi_grid: Grid, case_grid: Grid) -> dict[str, Any]:
    def map_to_case(roi_indices: Array) -> Array:
        return case_grid.map_patient_to_indices(roi_grid.map_indices_to_patient(roi_indices))

    def trace_contours(mask: Array) -> list[list[list[float]]]:
        # Padding closes the contours that touch the border.
        contours = [contour - 1 for contour in find_contours(np.pad(mask, 1), FOREGROUND_THRESHOLD)]
        contours = [map_to_case(np.insert(contour, 0, regions.slice_index, axis=1)) for contour in contours]
        return [contour[:, 1:].round(1).tolist() for contour in contours]

    return {
        "phase": regions.phase,
        "slice": round(map_to_case(np.array([regions.slice_index, 0, 0]))[0]),
        "lesion": trace_contours(regions.lesion_mask),
        "liver": [] if regions.liver_mask is None else trace_contours(regions.liver_mask),
    }
