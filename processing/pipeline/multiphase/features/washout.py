"""Nonperipheral washout: equations 4 and 5 of the Evi-LIRADS supplement, and the LI-RADS conditions for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from skimage.filters import threshold_otsu

from processing.core.phases import ContrastAgent, Modality, Phase
from processing.core.volume import Array
from processing.lirads.features import Feature, FeatureReason, MeasuredRegions, apply_threshold, build_unassessable
from processing.lirads.thresholds import ModalityThresholds
from processing.pipeline.multiphase.features.filters import blur_plane, compute_plane_distances
from processing.pipeline.multiphase.features.lesion_roi import NOISE_CORRELATION_AREA_MM2, LesionRoi, LesionSlice

MIN_INTERIOR_CORE_FRACTION = 0.5
"""Slices with less of their core away from the liver surface are scored only if there are no others."""
MIN_LARGE_MASS_RADIUS_MM = 20
"""In a larger mass, washout of a part counts whatever the rest does."""
MIN_PART_FRACTION = 0.2
MAX_NECROSIS_HU = 55
"""In every postcontrast phase. It decides if there is no precontrast phase."""
NECROSIS_GAP_MM = 5
"""Smoothing makes the edge of a necrosis seem to enhance over this distance."""
FLUID_SIGMA_MM = 1
FLUID_GAP_MM = 3
"""Partial volume with fat or fluid darkens tissue over this distance."""
MAX_THIN_FAT_HU = 20
"""In any postcontrast phase. Partial volume with enhanced liver lifts a thin fissure above MAX_FLUID_HU later."""
MIN_SOLID_CORE_FRACTION = 0.4
"""Slices with less of their core away from fat and fluid are scored only if there are no others."""
MAX_REMNANT_FRACTION = 0.6
MAX_REMNANT_AREA_MM2 = 50
"""A remnant of the core that is below both limits is partial volume with what surrounds it."""
MIN_STANDARD_ERRORS = 2
"""The lesion-to-liver difference, in standard errors, above which a single slice shows washout."""

# Without a precontrast phase, a lesion that exceeds one of these limits is solid tissue and not fluid.
MAX_FLUID_HU = 30
MAX_FLUID_TO_ARTERIAL_LIVER_RATIO = 0.9
MAX_FLUID_TO_LATE_LIVER_RATIO = 0.55


@dataclass(frozen=True, eq=False)
class _SliceScore:
    score: float
    """The liver-to-lesion contrast."""
    has_decreased: bool
    """Equation 4: the lesion-to-liver contrast is lower than in the earlier phase."""
    is_significant: bool
    """The hypointensity exceeds the noise of this slice, or the whole lesion reaches the threshold."""
    regions: MeasuredRegions


def get_washout_phases(roi: LesionRoi) -> tuple[Phase, ...]:
    """Return the phases in which hypointensity counts as washout.

    With gadoxetate the liver continues to enhance, so only the portal venous phase counts. An unknown MRI agent may
    be gadoxetate.
    """
    if roi.modality is Modality.CT or roi.context.agent is ContrastAgent.EXTRACELLULAR:
        return Phase.PORTAL, Phase.DELAYED
    return (Phase.PORTAL,)


def measure_washout(roi: LesionRoi, thresholds: ModalityThresholds) -> Feature:
    """Measure washout. It is not assessable if only the delayed phase may show it, and the MRI agent is unknown."""
    phases = get_washout_phases(roi)
    feature = _measure_in_phases(roi, phases, thresholds)
    if feature.present is not False or Phase.DELAYED in phases or roi.context.agent is not ContrastAgent.UNKNOWN:
        return feature
    extracellular_feature = _measure_in_phases(roi, (*phases, Phase.DELAYED), thresholds)
    if extracellular_feature.present:
        note = "it is dark in the delayed phase, which counts as washout only if the unknown agent is extracellular"
        return extracellular_feature.apply_rule(None, note, FeatureReason.UNKNOWN_AGENT)
    return feature if extracellular_feature.present is False else extracellular_feature


def _measure_in_phases(roi: LesionRoi, phases: Sequence[Phase], thresholds: ModalityThresholds) -> Feature:
    """Score the highest liver-to-lesion contrast, preferring slices that meet every condition for washout."""
    missing_reason = roi.describe_missing_phases(*phases)
    solid_masks = {lesion_slice.index: _segment_solid_tissue(roi, lesion_slice) for lesion_slice in roi.slices}
    slices = _restrict_cores(roi.slices, roi.interior, MIN_INTERIOR_CORE_FRACTION)
    slices = _restrict_cores(slices, solid_masks, MIN_SOLID_CORE_FRACTION)
    slice_scores = [
        _score_slice(roi, phase, lesion_slice, thresholds)
        for phase in phases
        if phase in roi.images
        for lesion_slice in slices
    ]
    if not slice_scores:
        return build_unassessable(missing_reason)

    def get_sort_key(slice_score: _SliceScore) -> tuple[bool, float]:
        meets_conditions = slice_score.has_decreased and slice_score.is_significant
        return meets_conditions and slice_score.score >= thresholds.washout, slice_score.score

    feature = _decide_presence(roi, max(slice_scores, key=get_sort_key), thresholds, missing_reason)
    if feature.present and _is_remnant(roi, solid_masks):
        note = "too little of it lies clear of vessels, fat and fluid"
        return feature.apply_rule(None, note, FeatureReason.TOO_SMALL)
    return feature


def _decide_presence(roi: LesionRoi, best: _SliceScore, thresholds: ModalityThresholds, missing_reason: str) -> Feature:
    feature = apply_threshold(best.score, thresholds.washout, best.regions)
    if not feature.present:
        return feature.account_for_missing_phases(missing_reason)
    if not best.is_significant:
        note = "only one slice is darker, and by no more than its noise"
        return feature.apply_rule(False, note, FeatureReason.WITHIN_NOISE).account_for_missing_phases(missing_reason)
    is_enhancing = _is_enhancing(roi, thresholds)
    if is_enhancing is False:
        return feature.apply_rule(False, "it does not enhance, so it cannot wash out", FeatureReason.NOT_ENHANCING)
    if not best.has_decreased and Phase.ARTERIAL not in roi.images:
        return feature.apply_rule(None, roi.unavailable[Phase.ARTERIAL], FeatureReason.PHASE_UNAVAILABLE)
    if not best.has_decreased:
        note = "it was as dark in the arterial phase"
        return feature.apply_rule(False, note, FeatureReason.NO_DECREASE).account_for_missing_phases(missing_reason)
    if is_enhancing is None:
        return feature.apply_rule(None, roi.unavailable[Phase.PRE], FeatureReason.PHASE_UNAVAILABLE)
    return feature


def _segment_solid_tissue(roi: LesionRoi, lesion_slice: LesionSlice) -> Array:
    """Return the pixels of the slice that are not beside fat or fluid, such as a fissure. On MRI, return all pixels.

    The contrast of fat and fluid to the enhancing liver decreases, which is not washout.
    """
    late_phases = [phase for phase in (Phase.PORTAL, Phase.DELAYED) if phase in roi.images]
    if roi.modality is not Modality.CT or not late_phases:
        return np.ones_like(lesion_slice.core)
    contrast_phases: list[Phase] = [phase for phase in roi.images if phase is not Phase.PRE]
    sigma_pixels = FLUID_SIGMA_MM / roi.pixel_spacing_mm

    def segment_fluid(index: int) -> Array:
        planes = {phase: blur_plane(roi.images[phase][index], sigma_pixels) for phase in contrast_phases}
        is_fluid = np.max([planes[phase] for phase in late_phases], axis=0) < MAX_FLUID_HU
        return is_fluid | (np.min(list(planes.values()), axis=0) < MAX_THIN_FAT_HU)

    indices = range(max(lesion_slice.index - 1, 0), min(lesion_slice.index + 2, roi.grid.shape[0]))
    is_fluid = np.any([segment_fluid(index) for index in indices], axis=0)
    return compute_plane_distances(~is_fluid, roi.pixel_spacing_mm) > FLUID_GAP_MM


def _restrict_cores(
    slices: Sequence[LesionSlice], masks: Mapping[int, Array] | Array, min_fraction: float
) -> Sequence[LesionSlice]:
    """Intersect each core with `masks` at its slice index, and drop the slices that keep less than `min_fraction`.

    Return `slices` unchanged if that drops them all.
    """
    restricted_slices = []
    for lesion_slice in slices:
        core = lesion_slice.core & masks[lesion_slice.index]
        if core.sum() >= min_fraction * lesion_slice.core.sum():
            restricted_slices.append(replace(lesion_slice, core=core))
    return restricted_slices or slices


def _is_remnant(roi: LesionRoi, solid_masks: Mapping[int, Array]) -> bool:
    """Return whether vessels, dense material, fat and fluid leave only a small remnant of the cores."""
    clear_counts = [(lesion_slice.core & solid_masks[lesion_slice.index]).sum() for lesion_slice in roi.slices]
    is_small = max(clear_counts) * roi.pixel_spacing_mm.prod() < MAX_REMNANT_AREA_MM2
    return bool(
        is_small
        and sum(clear_counts) < MAX_REMNANT_FRACTION * sum(lesion_slice.whole_core.sum() for lesion_slice in roi.slices)
    )


def _score_slice(
    roi: LesionRoi, phase: Phase, lesion_slice: LesionSlice, thresholds: ModalityThresholds
) -> _SliceScore:
    image = roi.images[phase]
    plane = image[lesion_slice.index]
    mask = _select_measured_region(roi, image, lesion_slice, thresholds)
    liver_level = roi.measure_liver_level(image, lesion_slice)
    lesion_level = plane[mask].mean()

    sample_count = max(mask.sum() * roi.pixel_spacing_mm.prod() / NOISE_CORRELATION_AREA_MM2, 1)
    standard_error = lesion_slice.estimate_noise(plane) / sample_count**0.5
    means = roi.enhancement_curve[phase]
    is_lesion_hypointense = roi.compute_contrast(means.liver, means.lesion) >= thresholds.washout
    return _SliceScore(
        score=roi.compute_contrast(liver_level, lesion_level),
        has_decreased=_has_contrast_decreased(roi, phase, lesion_slice, mask, thresholds),
        is_significant=bool(is_lesion_hypointense or liver_level - lesion_level > MIN_STANDARD_ERRORS * standard_error),
        regions=MeasuredRegions(phase, lesion_slice.index, plane, mask, lesion_slice.parenchyma),
    )


def _select_measured_region(
    roi: LesionRoi, image: Array, lesion_slice: LesionSlice, thresholds: ModalityThresholds
) -> Array:
    """Return the core, or only its darker part in `image` if the mass is large or the slice has strong APHE."""
    core = lesion_slice.core
    if Phase.ARTERIAL not in roi.images:
        return core
    is_large = roi.radius_mm >= MIN_LARGE_MASS_RADIUS_MM
    if not is_large and roi.measure_lesion_contrast(roi.images[Phase.ARTERIAL], lesion_slice) < thresholds.strong_aphe:
        return core
    tissue = _exclude_necrosis(roi, lesion_slice, thresholds) if is_large else core
    denoised = roi.smooth_within(image[lesion_slice.index], tissue)
    dark_part = tissue & (denoised <= max(threshold_otsu(denoised[tissue]), denoised[tissue].min()))
    if is_large and dark_part.sum() < MIN_PART_FRACTION * tissue.sum():
        return tissue & (denoised <= np.quantile(denoised[tissue], MIN_PART_FRACTION))
    return dark_part


def _exclude_necrosis(roi: LesionRoi, lesion_slice: LesionSlice, thresholds: ModalityThresholds) -> Array:
    """Return the part of the core that enhances, or the whole core if that part is small.

    Necrosis darkens relative to the enhancing liver, which is not washout.
    """
    planes = [
        roi.denoise_core(image, lesion_slice) / roi.context.receiver_gains.get(phase, 1)
        for phase, image in roi.images.items()
    ]
    peak = np.max(planes, axis=0)
    if roi.modality is Modality.MR:
        is_necrotic = peak < thresholds.enhancement * np.min(planes, axis=0)
    elif Phase.PRE in roi.images:
        is_necrotic = peak < thresholds.enhancement + np.min(planes, axis=0)
    else:
        is_necrotic = peak < MAX_NECROSIS_HU
    is_necrotic &= lesion_slice.core
    if not is_necrotic.any():
        return lesion_slice.core
    tissue = lesion_slice.core & (compute_plane_distances(~is_necrotic, roi.pixel_spacing_mm) > NECROSIS_GAP_MM)
    return tissue if tissue.sum() >= MIN_PART_FRACTION * lesion_slice.core.sum() else lesion_slice.core


def _has_contrast_decreased(
    roi: LesionRoi, phase: Phase, lesion_slice: LesionSlice, mask: Array, thresholds: ModalityThresholds
) -> bool:
    """Compare `phase` with the first available earlier postcontrast phase. Return False if there is none."""
    earlier_phases = [other for other in (Phase.ARTERIAL, Phase.PORTAL) if other in roi.images and other is not phase]
    if not earlier_phases:
        return False
    earlier_phase = earlier_phases[0]
    slice_decrease = roi.compute_contrast(
        roi.measure_lesion_contrast(roi.images[earlier_phase], lesion_slice, mask),
        roi.measure_lesion_contrast(roi.images[phase], lesion_slice, mask),
    )
    if roi.radius_mm >= MIN_LARGE_MASS_RADIUS_MM:
        return slice_decrease >= thresholds.washout_fall
    # The whole lesion must decrease too, or one noisy slice of a constantly hypointense lesion would pass.
    lesion_decrease = roi.compute_contrast(
        roi.compute_contrast(*roi.enhancement_curve[earlier_phase]), roi.compute_contrast(*roi.enhancement_curve[phase])
    )
    return min(slice_decrease, lesion_decrease) >= thresholds.washout_fall


def _is_enhancing(roi: LesionRoi, thresholds: ModalityThresholds) -> bool | None:
    """Return whether the lesion takes up contrast, or None if that needs the missing precontrast phase.

    The contrast of a cyst to the enhancing liver also decreases, which is not washout.
    """
    curve = roi.enhancement_curve
    postcontrast = {phase: means for phase, means in curve.items() if phase is not Phase.PRE}
    if Phase.PRE in curve:
        peak = max(means.lesion / roi.context.receiver_gains.get(phase, 1) for phase, means in postcontrast.items())
        return roi.compute_contrast(peak, curve[Phase.PRE].lesion) >= thresholds.enhancement
    if roi.modality is Modality.CT:
        return max(means.lesion for means in postcontrast.values()) > MAX_FLUID_HU
    if Phase.ARTERIAL in curve and roi.compute_contrast(*curve[Phase.ARTERIAL]) >= MAX_FLUID_TO_ARTERIAL_LIVER_RATIO:
        return True
    late_ratios = [means.lesion / means.liver for phase, means in postcontrast.items() if phase is not Phase.ARTERIAL]
    return True if max(late_ratios) > MAX_FLUID_TO_LATE_LIVER_RATIO else None
