"""Conversion of probability maps to a liver mask and separate lesions on the reference grid."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from processing.core.masks import (
    FOREGROUND_THRESHOLD,
    LESION_LABEL,
    LIVER_LABEL,
    keep_largest_component,
    threshold_volume,
)
from processing.core.volume import Array, BoundingBox, Grid, Volume, is_empty_box
from processing.pipeline.multiphase.segmentation.lesions import LesionProbabilities

MIN_LESION_ML = 0.1
"""The volume of a sphere with a diameter of about 6 mm."""
REGION_THRESHOLD = 0.15
"""Connected voxels above this probability form one region, which is split into lesions at half its maximum."""
REGION_MARGIN_MM = 6
OUTLINE_DILATION_VOXELS = (3, 5, 5)
THIN_LESION_SLICES = 2.5
THIN_LESION_PENALTY = 0.17
"""Lowers the confidence below a diameter of THIN_LESION_SLICES slices, where a crossing vessel can mimic a lesion."""
MIN_SUGGESTION_CONFIDENCE = 0.25


@dataclass(frozen=True, eq=False)
class SegmentedLesion:
    outline: Volume
    """A soft mask on a crop of the reference grid, above FOREGROUND_THRESHOLD inside the lesion."""
    is_from_arterial: bool
    """True if the arterial phase was an input of the segmentation."""

    @property
    def mask(self) -> Volume:
        return threshold_volume(self.outline)


@dataclass(frozen=True, eq=False)
class LesionCandidate:
    lesion: SegmentedLesion
    confidence: float
    """The mean probability of its voxels, less THIN_LESION_PENALTY where that applies. It is not calibrated."""
    is_accepted: bool = False


@dataclass(frozen=True, eq=False)
class SegmentationMasks:
    liver: Volume
    """On the reference grid, including the lesions."""
    lesions: tuple[SegmentedLesion, ...]

    def to_label_map(self) -> Volume:
        """Return a uint8 volume with the values 0, LIVER_LABEL and LESION_LABEL."""
        labels = self.liver.voxels.astype(np.uint8) * LIVER_LABEL
        for lesion in self.lesions:
            box = self.liver.grid.compute_bounding_box(lesion.outline.grid.corners)
            labels[box][lesion.mask.voxels] = LESION_LABEL
        return self.liver.with_voxels(labels)


@dataclass(frozen=True, eq=False)
class _Component:
    box: BoundingBox
    mask: Array
    """Cropped to `box`, like `neighbour_mask`."""
    neighbour_mask: Array
    """The voxels of other components and regions."""
    confidence: float


def build_masks(
    probabilities: LesionProbabilities, reference_grid: Grid, fixed_liver_mask: Volume | None, *, is_from_arterial: bool
) -> tuple[SegmentationMasks, tuple[LesionCandidate, ...]]:
    """Threshold `probabilities` on `reference_grid`. `fixed_liver_mask` replaces the predicted liver if given.

    Return the masks, which hold the accepted lesions, and every candidate from MIN_SUGGESTION_CONFIDENCE up.
    """
    grid = probabilities.lesions.grid
    parenchyma = fixed_liver_mask.resample(grid) if fixed_liver_mask else probabilities.liver
    liver = Volume(keep_largest_component(np.maximum(parenchyma.voxels, probabilities.lesions.voxels)), grid)
    liver_mask = np.zeros(reference_grid.shape, bool)
    liver_box = reference_grid.compute_bounding_box(grid.corners)
    resampled_liver = (fixed_liver_mask or liver).resample(reference_grid.crop(liver_box), antialias=False)
    liver_mask[liver_box] = resampled_liver.voxels > FOREGROUND_THRESHOLD

    dilated_liver = ndimage.maximum_filter(liver.voxels > FOREGROUND_THRESHOLD, 3)
    candidates = []
    for component in _iter_components(probabilities.lesions.voxels * dilated_liver, grid, reference_grid.spacing.max()):
        lesion_box = reference_grid.compute_bounding_box(grid.crop(component.box).corners)
        if is_empty_box(lesion_box):
            continue
        outline = _build_outline(probabilities.lesions, component)
        lesion = SegmentedLesion(outline.resample(reference_grid.crop(lesion_box), antialias=False), is_from_arterial)
        if lesion.mask.volume_ml >= MIN_LESION_ML:
            is_accepted = component.confidence >= probabilities.min_confidence
            candidates.append(LesionCandidate(lesion, component.confidence, is_accepted))
            if is_accepted:
                liver_mask[lesion_box] |= lesion.mask.voxels
    lesions = tuple(candidate.lesion for candidate in candidates if candidate.is_accepted)
    return SegmentationMasks(Volume(liver_mask, reference_grid), lesions), tuple(candidates)


def _build_outline(probabilities: Volume, component: _Component) -> Volume:
    """Scale the component's probabilities to a maximum of 1, so that low confidence does not shrink the lesion."""
    support = ndimage.maximum_filter(component.mask, OUTLINE_DILATION_VOXELS) & ~component.neighbour_mask
    values = probabilities.voxels[component.box] * support
    return Volume(values / values.max(), probabilities.grid.crop(component.box))


def _iter_components(probabilities: Array, grid: Grid, slice_spacing_mm: float) -> Iterator[_Component]:
    region_labels, _ = ndimage.label(probabilities > REGION_THRESHOLD)
    for region_label, tight_box in enumerate(ndimage.find_objects(region_labels), 1):
        box = grid.compute_bounding_box(grid.crop(tight_box).corners, REGION_MARGIN_MM)
        region_mask = region_labels[box] == region_label
        values = probabilities[box] * region_mask
        if values.max() < MIN_SUGGESTION_CONFIDENCE:
            continue
        other_regions = (region_labels[box] > 0) & ~region_mask
        component_labels, component_count = ndimage.label(values > values.max() / 2)
        for component_label in range(1, component_count + 1):
            mask = component_labels == component_label
            confidence = _compute_confidence(values[mask], grid.voxel_ml, slice_spacing_mm)
            if confidence >= MIN_SUGGESTION_CONFIDENCE:
                other_components = (component_labels > 0) & ~mask
                yield _Component(box, mask, other_components | other_regions, confidence)


def _compute_confidence(probabilities: Array, voxel_ml: float, slice_spacing_mm: float) -> float:
    sphere_diameter_mm = np.cbrt(6 / np.pi * 1000 * probabilities.size * voxel_ml)
    if sphere_diameter_mm < THIN_LESION_SLICES * slice_spacing_mm:
        return float(probabilities.mean()) - THIN_LESION_PENALTY
    return float(probabilities.mean())
