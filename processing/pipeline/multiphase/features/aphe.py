"""Nonrim arterial phase hyperenhancement: equations 1 to 3 of the Evi-LIRADS supplement."""

import itertools

import numpy as np
from skimage.filters import threshold_otsu

from processing.core.phases import Modality, Phase
from processing.core.volume import Array
from processing.lirads.features import Feature, FeatureReason, MeasuredRegions, apply_threshold, build_unassessable
from processing.lirads.thresholds import ModalityThresholds
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi, LesionSlice

ENHANCED_REGION_PERCENTILE = 75
MIN_CONTRAST_TO_TEXTURE = 2
"""APHE that exceeds the liver by fewer standard deviations of the liver's own texture is doubtful."""
ARTERIAL_TOO_EARLY_NOTE = "the arterial phase is too early"


def measure_aphe(roi: LesionRoi, thresholds: ModalityThresholds) -> Feature:
    """Score the highest lesion-to-liver contrast over pairs of neighbouring slices, in all arterial volumes."""
    if Phase.ARTERIAL not in roi.images:
        return build_unassessable(roi.unavailable[Phase.ARTERIAL])
    arterial_images = (roi.images[Phase.ARTERIAL], *roi.other_arterial)
    score, regions, noise_limit = max(
        (_score_volume(roi, image) for image in arterial_images), key=lambda item: item[0]
    )
    feature = apply_threshold(score, thresholds.aphe, regions)
    if score < thresholds.aphe and roi.is_arterial_too_early:
        return feature.apply_rule(None, ARTERIAL_TOO_EARLY_NOTE, FeatureReason.ARTERIAL_TOO_EARLY)
    if feature.present and roi.modality is Modality.MR and Phase.PRE not in roi.images:
        # Without a precontrast phase, intrinsic T1 hyperintensity cannot be excluded.
        return feature.apply_rule(None, roi.unavailable[Phase.PRE], FeatureReason.PHASE_UNAVAILABLE)
    if feature.present and score < noise_limit:
        return feature.mark_doubtful("its APHE is within the unevenness of the liver", FeatureReason.WITHIN_NOISE)
    return feature


def _score_volume(roi: LesionRoi, arterial_image: Array) -> tuple[float, MeasuredRegions, float]:
    """Return the best mean score of two neighbouring slices, the regions of the better one, and the noise limit.

    The maximum of single slices would select a streak or an artery.
    """
    scores, regions = zip(
        *(_score_slice(roi, arterial_image, lesion_slice) for lesion_slice in roi.slices), strict=True
    )
    index_pairs = list(itertools.pairwise(range(len(scores)))) or [(0, 0)]
    first, second = max(index_pairs, key=lambda pair: scores[pair[0]] + scores[pair[1]])
    best_index = first if scores[first] >= scores[second] else second
    lesion_slice = roi.slices[best_index]
    liver_level = roi.measure_liver_level(arterial_image, lesion_slice)
    texture = roi.measure_liver_texture(arterial_image, lesion_slice)
    noise_limit = roi.compute_contrast(liver_level + MIN_CONTRAST_TO_TEXTURE * texture, liver_level)
    return (scores[first] + scores[second]) / 2, regions[best_index], noise_limit


def _score_slice(roi: LesionRoi, arterial_image: Array, lesion_slice: LesionSlice) -> tuple[float, MeasuredRegions]:
    """Return the contrast of the brighter part of the core, corrected for any precontrast hyperintensity."""
    denoised_arterial = roi.denoise_core(arterial_image, lesion_slice)
    core_values = denoised_arterial[lesion_slice.core]
    enhanced_mask = lesion_slice.core & (denoised_arterial >= min(threshold_otsu(core_values), core_values.max()))

    def measure_enhanced_contrast(image: Array, denoised_plane: Array) -> float:
        lesion_level = np.percentile(denoised_plane[enhanced_mask], ENHANCED_REGION_PERCENTILE)
        return roi.compute_contrast(lesion_level, roi.measure_liver_level(image, lesion_slice))

    score = measure_enhanced_contrast(arterial_image, denoised_arterial)
    if Phase.PRE in roi.images:
        pre_image = roi.images[Phase.PRE]
        pre_contrast = measure_enhanced_contrast(pre_image, roi.denoise_core(pre_image, lesion_slice))
        if pre_contrast > roi.neutral_contrast:
            score = roi.compute_contrast(score, pre_contrast)
    plane = arterial_image[lesion_slice.index]
    return score, MeasuredRegions(Phase.ARTERIAL, lesion_slice.index, plane, enhanced_mask, lesion_slice.parenchyma)
