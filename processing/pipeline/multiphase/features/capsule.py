"""Enhancing capsule: equations 6 to 14 of the Evi-LIRADS supplement."""

import math
import statistics
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from processing.core.masks import compute_sector_indices
from processing.core.phases import Modality, Phase
from processing.core.volume import Array, BoundingBox
from processing.lirads.features import (
    Feature,
    FeatureReason,
    MeasuredRegions,
    ScoreUnit,
    apply_threshold,
    build_unassessable,
)
from processing.lirads.thresholds import ModalityThresholds
from processing.pipeline.multiphase.features.filters import (
    apply_frangi_filter,
    blur_plane,
    compute_plane_distances,
    expand_box,
)
from processing.pipeline.multiphase.features.lesion_roi import NOISE_CORRELATION_AREA_MM2, LesionRoi, LesionSlice

CAPSULE_PHASES = (Phase.PORTAL, Phase.DELAYED)
CROP_MARGIN_MM = 8

# Ridge detection.
RIDGE_SIGMAS_MM = (1.0, 1.6)
FRANGI_GAMMA = 0.03
CT_INTENSITY_SCALE_HU = 200.0
"""Normalises CT intensities for the Frangi filter, as the liver level does on MRI."""
LOCAL_THRESHOLD_SIGMA_MM = 3
MIN_RIDGE_RESPONSE = 1e-4
MIN_CAPSULE_DEPTH_MM = -1.5
MAX_CAPSULE_DEPTH_MM = 3.5
MAX_CAPSULE_DEPTH_FRACTION = 0.6
"""A capsule lies within these depths inside the lesion boundary. The fraction is of the maximum depth."""

# Division of the ridges into arcs.
MAX_ARC_LENGTH_MM = 14
ARC_COUNT_RANGE = (3, 12)
RADIUS_TO_MIN_ARC_LENGTH_RATIO = 10
MIN_ARC_PIXELS = 3

# Contrast of an arc to its flanks.
SMOOTHING_SIGMA_MM = 0.6
MIN_FLANK_DISTANCE_MM = 1.2
MAX_FLANK_DISTANCE_MM = 4.0
MIN_FLANK_DEPTH_OFFSET_MM = 1
ARC_INTENSITY_PERCENTILE = 75
MIN_CONTRAST_TO_NOISE = 1.5
"""Without this limit, ridges in the noise of a noisy image would pass the contrast threshold."""

# The radial profile, which confirms the ridges. In real CT noise, ridges alone cover the perimeter of plain liver.
PROFILE_SLICE_COUNT = 3
PROFILE_SECTOR_COUNT = 8
BAND_DEPTHS_MM = (-0.5, 0.5, 1.5, 2.5)
BAND_HALF_WIDTH_MM = 1
PROFILE_FLANK_RANGE_MM = (1.5, 4.5)
MIN_BAND_STANDARD_ERRORS = 4.5
"""Set on spheres in real tumour-free liver, whose ridges stay below it."""

PERIMETER_TOLERANCE_PIXELS = 1.3
"""A boundary pixel is covered if the capsule skeleton is within this distance along the perimeter."""


def measure_capsule(roi: LesionRoi, thresholds: ModalityThresholds) -> Feature:
    """Score the largest fraction of the perimeter that a bright rim covers, over all slices and CAPSULE_PHASES."""
    missing_reason = roi.describe_missing_phases(*CAPSULE_PHASES)
    slice_scores = [
        _score_slice(roi, phase, lesion_slice, thresholds)
        for phase in CAPSULE_PHASES
        if phase in roi.images
        for lesion_slice in roi.slices
    ]
    if not slice_scores:
        return build_unassessable(missing_reason)
    slice_scores.sort(key=lambda slice_score: -slice_score[0])
    min_score = thresholds.capsule - ScoreUnit.FRACTION.value.borderline_margin
    candidates = [(score, regions) for score, regions in slice_scores if score > min_score]
    confirmed = next((candidate for candidate in candidates if _is_band_significant(roi, candidate[1])), None)
    score, regions = confirmed or slice_scores[0]
    feature = apply_threshold(score, thresholds.capsule, regions)
    if candidates and not confirmed:
        feature = feature.apply_rule(False, "its bright border is within the noise", FeatureReason.WITHIN_NOISE)
    return feature.account_for_missing_phases(missing_reason)


def _is_band_significant(roi: LesionRoi, regions: MeasuredRegions) -> bool:
    """Return whether a band along the boundary exceeds both flanks on the slices nearest to that of `regions`."""
    image = roi.images[Phase(regions.phase)]
    slices = sorted(roi.slices, key=lambda lesion_slice: abs(lesion_slice.index - regions.slice_index))[
        :PROFILE_SLICE_COUNT
    ]
    differences, areas_mm2 = zip(*(_measure_band(roi, image, lesion_slice) for lesion_slice in slices), strict=True)
    sample_count = max(sum(areas_mm2) / NOISE_CORRELATION_AREA_MM2, 1)
    return bool(np.mean(differences) >= MIN_BAND_STANDARD_ERRORS * roi.estimate_noise(image) / sample_count**0.5)


def _measure_band(roi: LesionRoi, image: Array, lesion_slice: LesionSlice) -> tuple[float, float]:
    """Return the median over sectors of the best band's excess over its brighter flank, and the band's area in mm2."""
    index = lesion_slice.index
    near_mm, far_mm = PROFILE_FLANK_RANGE_MM
    mask = roi.liver_with_lesion[index] & ~roi.obscured[index] & (np.abs(lesion_slice.depth_mm) < 2 * far_mm)
    sector_indices = compute_sector_indices(mask, lesion_slice.depth_mm > 0, PROFILE_SECTOR_COUNT)
    values = image[index][mask]

    def compute_sector_means(is_selected: Array) -> np.ma.MaskedArray:
        counts = np.bincount(sector_indices, is_selected, PROFILE_SECTOR_COUNT)
        return np.bincount(sector_indices, values * is_selected, PROFILE_SECTOR_COUNT) / np.ma.masked_equal(counts, 0)

    bands = [(0.0, 0.0)]
    for band_depth_mm in BAND_DEPTHS_MM:
        offsets_mm = lesion_slice.depth_mm[mask] - band_depth_mm
        is_band = np.abs(offsets_mm) <= BAND_HALF_WIDTH_MM
        differences = [
            (compute_sector_means(is_band) - compute_sector_means((side > near_mm) & (side <= far_mm))).compressed()
            for side in (offsets_mm, -offsets_mm)
        ]
        if all(difference.size for difference in differences):
            excess = min(float(np.median(difference)) for difference in differences)
            bands.append((excess, float(is_band.sum() * roi.pixel_spacing_mm.prod())))
    return max(bands)


def _score_slice(
    roi: LesionRoi, phase: Phase, lesion_slice: LesionSlice, thresholds: ModalityThresholds
) -> tuple[float, MeasuredRegions]:
    plane = roi.images[phase][lesion_slice.index]
    spacing_mm = roi.pixel_spacing_mm
    (box,) = ndimage.find_objects((lesion_slice.depth_mm > -CROP_MARGIN_MM).astype(np.uint8))
    depth_mm = lesion_slice.depth_mm[box]
    liver_level = roi.measure_liver_level(roi.images[phase], lesion_slice)
    # Fat and lung are replaced with the liver level, or the liver surface would be detected as a ridge.
    cropped_plane = np.where(roi.liver[lesion_slice.index][box] | (depth_mm > 0), plane[box], liver_level)
    intensity_scale = liver_level if roi.modality is Modality.MR else CT_INTENSITY_SCALE_HU
    ridge_mask = _detect_ridges((cropped_plane - liver_level) / intensity_scale, depth_mm, spacing_mm)
    ridge_mask &= ~roi.obscured[lesion_slice.index][box]

    sigma_pixels = SMOOTHING_SIGMA_MM / spacing_mm
    smoothed_plane = blur_plane(cropped_plane, sigma_pixels)
    min_difference = MIN_CONTRAST_TO_NOISE * lesion_slice.estimate_noise(blur_plane(plane, sigma_pixels))

    def is_capsule(arc_level: float, flank_level: float) -> bool:
        has_contrast = roi.compute_contrast(arc_level, flank_level) > thresholds.capsule_contrast
        return has_contrast and arc_level - flank_level > min_difference

    capsule_mask = np.zeros(plane.shape, bool)
    for arc_box, arc_mask in _split_into_arcs(ridge_mask, depth_mm, spacing_mm, roi.radius_mm):
        arc_plane = smoothed_plane[arc_box]
        flank_level = _measure_brighter_flank(arc_plane, arc_mask, ridge_mask[arc_box], depth_mm[arc_box], spacing_mm)
        arc_values = arc_plane[arc_mask]
        # The maximum rejects most arcs, and costs a fraction of the percentile.
        if is_capsule(arc_values.max(), flank_level) and is_capsule(
            np.percentile(arc_values, ARC_INTENSITY_PERCENTILE), flank_level
        ):
            capsule_mask[box][arc_box] |= arc_mask
    score = _measure_perimeter_coverage(capsule_mask[box], depth_mm, spacing_mm)
    return score, MeasuredRegions(phase, lesion_slice.index, plane, capsule_mask)


def _detect_ridges(normalized_plane: Array, depth_mm: Array, spacing_mm: Array) -> Array:
    """Return the mask of bright ridges near the lesion boundary."""
    sigmas_pixels = np.array(RIDGE_SIGMAS_MM) / spacing_mm.mean()
    responses = apply_frangi_filter(normalized_plane, sigmas_pixels, FRANGI_GAMMA)
    local_thresholds = blur_plane(responses, LOCAL_THRESHOLD_SIGMA_MM / spacing_mm.mean())
    is_ridge = responses > np.maximum(local_thresholds, MIN_RIDGE_RESPONSE)
    max_depth_mm = min(MAX_CAPSULE_DEPTH_MM, MAX_CAPSULE_DEPTH_FRACTION * depth_mm.max())
    return is_ridge & (depth_mm > MIN_CAPSULE_DEPTH_MM) & (depth_mm < max_depth_mm)


def _split_into_arcs(
    ridge_mask: Array, depth_mm: Array, spacing_mm: Array, radius_mm: float
) -> Iterator[tuple[BoundingBox, Array]]:
    """Split the components of `ridge_mask` by angular sector, so that one bright vessel cannot validate a ring.

    Yield the box that holds each arc and its flanks, and the mask of the arc in that box.
    """
    sector_count = int(np.clip(2 * np.pi * radius_mm / MAX_ARC_LENGTH_MM, *ARC_COUNT_RANGE))
    sector_indices = compute_sector_indices(ridge_mask, depth_mm > 0, sector_count)
    arc_labels, _ = ndimage.label(ridge_mask, np.ones((3, 3)))
    arc_labels[ridge_mask] = arc_labels[ridge_mask] * sector_count + sector_indices
    tight_boxes = ndimage.find_objects(arc_labels)
    margin_pixels = math.ceil(MAX_FLANK_DISTANCE_MM / spacing_mm.min())
    labels, pixel_counts = np.unique(arc_labels[ridge_mask], return_counts=True)
    min_pixel_count = max(radius_mm / RADIUS_TO_MIN_ARC_LENGTH_RATIO / spacing_mm.mean(), MIN_ARC_PIXELS)
    for label in labels[pixel_counts >= min_pixel_count]:
        box = expand_box(tight_boxes[label - 1], margin_pixels)
        yield box, arc_labels[box] == label


def _measure_brighter_flank(
    plane: Array, arc_mask: Array, ridge_mask: Array, depth_mm: Array, spacing_mm: Array
) -> float:
    """Return the higher mean of the inner and outer flank of `arc_mask`, or infinity if either flank is empty."""
    distances_mm = compute_plane_distances(~arc_mask, spacing_mm)
    min_distance_mm = min(MIN_FLANK_DISTANCE_MM, spacing_mm.min())
    adjacent_mask = (distances_mm >= min_distance_mm) & (distances_mm <= MAX_FLANK_DISTANCE_MM) & ~ridge_mask
    arc_depth_mm = statistics.median(depth_mm[arc_mask].tolist())
    inner_flank = adjacent_mask & (depth_mm > arc_depth_mm + MIN_FLANK_DEPTH_OFFSET_MM)
    outer_flank = adjacent_mask & (depth_mm < arc_depth_mm - MIN_FLANK_DEPTH_OFFSET_MM)
    if not inner_flank.any() or not outer_flank.any():
        return np.inf
    return max(plane[inner_flank].mean(), plane[outer_flank].mean())


def _measure_perimeter_coverage(capsule_mask: Array, depth_mm: Array, spacing_mm: Array) -> float:
    """Project the capsule skeleton onto the lesion boundary, so that spurs and double lines add no length."""
    skeleton_indices = np.argwhere(skeletonize(capsule_mask))
    if not len(skeleton_indices):
        return 0.0
    lesion_mask = depth_mm > 0
    boundary_indices = np.argwhere(lesion_mask & ~ndimage.binary_erosion(lesion_mask))
    distances_mm, nearest = KDTree(skeleton_indices * spacing_mm).query(boundary_indices * spacing_mm)
    radial_distances_mm = np.abs(depth_mm[tuple(skeleton_indices[nearest].T)] - depth_mm[tuple(boundary_indices.T)])
    tolerance_mm = PERIMETER_TOLERANCE_PIXELS * spacing_mm.max()
    return float(np.mean(distances_mm**2 - radial_distances_mm**2 <= tolerance_mm**2))
