"""Masslike enhancement of a treated lesion, apart from dense deposits, a thin rim and perfusion changes.

Shapes are judged on an isotropic grid, because the pole of a thin rim fills a whole slice.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.phases import Modality, Phase
from processing.core.robust_statistics import compute_robust_std
from processing.core.volume import Array, Grid, Volume
from processing.lirads.treatment_response import MasslikeEnhancement
from processing.pipeline.multiphase.features.aphe import ARTERIAL_TOO_EARLY_NOTE
from processing.pipeline.multiphase.features.diameter import measure_longest_internal_diameter
from processing.pipeline.multiphase.features.filters import blur_volume, compute_inscribed_radii, dilate_with_ball
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi
from processing.pipeline.multiphase.features.receiver_gain import compute_lowest_gains
from processing.pipeline.multiphase.features.treatment_response import Subtraction, ViableTumour

SEARCH_MARGIN_MM = 20
GRID_SPACING_RANGE_MM = (1.25, 2.5)
GRID_STEPS_PER_RADIUS = 30
SMOOTHING_SIGMA_MM = (1.0, 1.3, 1.3)

MIN_ENHANCEMENT_HU = 20
MIN_ENHANCEMENT_FRACTION = 0.2
"""On MRI, of the liver's signal before contrast."""
MIN_RELATIVE_ENHANCEMENT = 0.25
"""On MRI, of the tissue's own signal before contrast. An error in the gain makes bright necrosis seem to enhance."""
MIN_LIVER_ENHANCEMENT_FRACTION = 0.3
"""Of the liver's enhancement in the same phase."""
MIN_CONTRAST_TO_NOISE = 2.5
HALF_MAXIMUM_WINDOW_MM = 7
"""An enhancing structure ends where it falls to half of the maximum within a cube of this side."""

FILL_SIGMA_MM = 2.5
MIN_FILL_WEIGHT = 0.15

MIN_MASS_THICKNESS_MM = 6
"""Thinner enhancement is a rim, a vessel, or liver that the outline includes."""
MIN_DEFINITE_THICKNESS_MM = 10
"""From this thickness, enhancing tissue in the lesion is a mass even if it resembles liver in the later phases."""
MIN_HYPERENHANCING_THICKNESS_MM = 8
"""The same limit for tissue with APHE, which cannot be liver that the outline includes."""
MAX_GAP_RADIUS_MM = 4
"""Smaller gaps in a mass are noise or heterogeneity, and belong to it."""
MAX_MARGIN_GAP_MM = 3
VEIN_WALL_MM = 3
MAX_VESSEL_INSIDE_FRACTION = 0.2
MIN_VESSEL_FRACTION = 0.6
"""The fractions of a region that lie in the lesion and in the vessel mask."""
MAX_SURFACE_GAP_MM = 5
MIN_WEDGE_ELONGATION = 1.5
"""The ratio of length to thickness from which a region at the liver's surface is a wedge, and not a nodule."""
MAX_WEDGE_FRACTION = 0.5
MAX_MEASURED_DEPTH_MM = 40
MIN_HIDDEN_THICKNESS_MM = 10
"""Deposits of this thickness can hide a measurable tumour."""
MAX_HIDDEN_FRACTION = 0.75
"""If deposits hide more of a lesion, too little is left to call it nonviable."""

WEAK_ENHANCEMENT_NOTE = "weak enhancement is not excluded"


@dataclass(frozen=True, eq=False)
class ResidualEnhancement:
    presence: MasslikeEnhancement
    note: str
    viable_tumour: ViableTumour | None = None
    subtraction: Subtraction | None = None
    is_weak: bool = False
    """True if `presence` is UNCERTAIN only because the lesion may enhance by less than the limits for a mass."""


class _Region(NamedTuple):
    mask: Array
    is_definite: bool


class _IsotropicRoi:
    """The smoothed phases and the masks of a `LesionRoi`, on an isotropic grid around the lesion."""

    def __init__(self, roi: LesionRoi, gains: Mapping[Phase, float]) -> None:
        self.roi = roi
        self.gains = gains
        corners_mm = Volume(roi.lesion, roi.grid).compute_foreground_corners()
        region = roi.grid.crop(roi.grid.compute_bounding_box(corners_mm, SEARCH_MARGIN_MM))
        self.spacing_mm = float(np.clip(roi.radius_mm / GRID_STEPS_PER_RADIUS, *GRID_SPACING_RANGE_MM))
        self.grid = Grid.create_covering(region.corners, [self.spacing_mm] * 3)
        self.lesion = self.resample_mask(roi.lesion)
        self.visible = self.resample_mask(~roi.obscured)
        self.tissue = self.resample_mask(roi.liver_with_lesion)
        self.vessels = self.resample_mask(roi.vessels)
        self.liver = self.resample_mask(roi.liver) & ~self.vessels & self.visible
        self.images = {phase: self.resample_image(image, phase) for phase, image in roi.images.items()}
        self.other_arterial = [self.resample_image(image, Phase.ARTERIAL) for image in roi.other_arterial]

    @cached_property
    def surface_depth_mm(self) -> Array:
        return self.measure_depth(self.tissue, 2 * MAX_SURFACE_GAP_MM)

    @cached_property
    def outer_veins(self) -> Array:
        """The segmented veins outside the lesion, with their walls. They enhance earlier than the liver."""
        veins = self.roi.context.veins
        if not veins:
            return np.zeros_like(self.lesion)
        return self.dilate(veins.resample(self.grid).voxels > 0, VEIN_WALL_MM) & ~self.lesion

    def resample_mask(self, mask: Array) -> Array:
        values = Volume(mask.astype(np.float32), self.roi.grid).resample(self.grid, antialias=False).voxels
        return values > FOREGROUND_THRESHOLD

    def resample_image(self, image: Array, phase: Phase) -> Array:
        corrected = _correct_gain(image, phase, self.gains)
        smoothed = blur_volume(corrected, self.roi.grid, SMOOTHING_SIGMA_MM)
        return Volume(smoothed, self.roi.grid).resample(self.grid, antialias=False).voxels

    def measure_contrast(self, phase: Phase, mask: Array) -> float:
        image = self.images[phase]
        return self.roi.compute_contrast(np.median(image[mask]), np.median(image[self.liver]))

    def measure_depth(self, mask: Array, max_depth_mm: float) -> Array:
        """Return each voxel's distance in mm to the boundary of `mask`, positive inside, up to `max_depth_mm`."""
        return compute_inscribed_radii(mask, self.spacing_mm, max_depth_mm + self.spacing_mm / 4) - self.spacing_mm / 4

    def dilate(self, mask: Array, distance_mm: float) -> Array:
        return dilate_with_ball(mask, self.spacing_mm, distance_mm)


def measure_residual_enhancement(roi: LesionRoi) -> ResidualEnhancement:
    """Find the enhancement that takes up space in the lesion or along its margin."""
    if len(roi.images) < 2:
        return ResidualEnhancement(MasslikeEnhancement.NOT_ASSESSABLE, "a single phase cannot show how it enhances")
    volume = _IsotropicRoi(roi, roi.context.receiver_gains)
    if not volume.liver.any():
        return ResidualEnhancement(MasslikeEnhancement.NOT_ASSESSABLE, "no liver beside it to compare with")
    is_enhancing = _segment_enhancing_tissue(volume)
    regions = _find_masslike_regions(volume, is_enhancing)
    definite_regions = [region for region in regions if region.is_definite]
    viable_tumour = _build_viable_tumour(volume, definite_regions or regions)
    presence, note = _decide_presence(volume, is_enhancing, bool(definite_regions), viable_tumour is not None)
    subtraction = _build_subtraction(roi, viable_tumour)
    if presence is MasslikeEnhancement.ABSENT and _may_enhance_weakly(roi):
        return ResidualEnhancement(
            MasslikeEnhancement.UNCERTAIN, WEAK_ENHANCEMENT_NOTE, None, subtraction, is_weak=True
        )
    return ResidualEnhancement(presence, note, viable_tumour, subtraction)


def _decide_presence(
    volume: _IsotropicRoi, is_enhancing: Array, is_definite: bool, has_mass: bool
) -> tuple[MasslikeEnhancement, str]:
    roi = volume.roi
    if Phase.PRE not in roi.images and has_mass:
        return MasslikeEnhancement.UNCERTAIN, f"a part probably enhances, but {roi.unavailable[Phase.PRE]}"
    if has_mass and is_definite:
        return MasslikeEnhancement.PRESENT, "masslike enhancement"
    if has_mass:
        return MasslikeEnhancement.UNCERTAIN, "enhancement that may be a mass or a change in perfusion"
    if missing_reason := roi.describe_missing_phases(Phase.PRE, Phase.ARTERIAL, Phase.PORTAL):
        return MasslikeEnhancement.NOT_ASSESSABLE, missing_reason
    possible_tumour = (is_enhancing | ~volume.visible) & volume.lesion
    hidden_fraction = 1 - volume.visible[volume.lesion].mean()
    is_thick = 2 * volume.measure_depth(possible_tumour, MIN_HIDDEN_THICKNESS_MM).max() >= MIN_HIDDEN_THICKNESS_MM
    if hidden_fraction > MAX_HIDDEN_FRACTION or (hidden_fraction > 0 and is_thick):
        return MasslikeEnhancement.UNCERTAIN, "dense deposits could hide enhancement"
    if roi.is_arterial_too_early:
        return MasslikeEnhancement.UNCERTAIN, f"no masslike enhancement, but {ARTERIAL_TOO_EARLY_NOTE}"
    return MasslikeEnhancement.ABSENT, "no masslike enhancement"


def _may_enhance_weakly(roi: LesionRoi) -> bool:
    """Return True if the core enhances like solid tissue, or a part like a mass, at the lowest plausible gains."""
    gains = compute_lowest_gains(roi.context.receiver_gains)
    if roi.slices and _measure_core_enhancement(roi, gains) >= roi.context.thresholds.enhancement:
        return True
    if gains == roi.context.receiver_gains:
        return False
    volume = _IsotropicRoi(roi, gains)
    return bool(_find_masslike_regions(volume, _segment_enhancing_tissue(volume)))


def _measure_core_enhancement(roi: LesionRoi, gains: Mapping[Phase, float]) -> float:
    """Return the highest contrast of the core's median in any phase to its median before contrast."""
    levels = {}
    for phase, image in roi.images.items():
        core_values = np.concatenate([image[lesion_slice.index][lesion_slice.core] for lesion_slice in roi.slices])
        levels[phase] = np.median(core_values) / gains.get(phase, 1)
    return roi.compute_contrast(max(levels.values()), levels[Phase.PRE])


def _correct_gain(image: Array, phase: Phase, gains: Mapping[Phase, float]) -> Array:
    return (image / gains.get(phase, 1)).astype(np.float32)


def _segment_enhancing_tissue(volume: _IsotropicRoi) -> Array:
    return _fill_obscured_voxels(volume, _segment_enhancement(volume) & ~volume.outer_veins)


def _segment_enhancement(volume: _IsotropicRoi) -> Array:
    """Return the voxels that enhance inside the lesion, or that enhance more than the liver outside it."""
    images = volume.images
    arterial_images = [images[Phase.ARTERIAL], *volume.other_arterial] if Phase.ARTERIAL in images else []
    postcontrast = [image for phase, image in images.items() if phase is not Phase.PRE] + volume.other_arterial
    # Without a precontrast phase, the least enhanced phase of each voxel gives a lower bound of its enhancement.
    baseline = images[Phase.PRE] if Phase.PRE in images else np.min(postcontrast, axis=0)
    min_enhancement = float(MIN_ENHANCEMENT_HU)
    gain_error: Array | float = 0
    if volume.roi.modality is Modality.MR:
        gain_error = MIN_RELATIVE_ENHANCEMENT * baseline
        min_enhancement = MIN_ENHANCEMENT_FRACTION * np.median(baseline[volume.liver])

    is_enhancing = np.zeros(volume.grid.shape, bool)
    for image in postcontrast:
        enhancement = image - baseline
        liver_values = enhancement[volume.liver]
        liver_enhancement = np.median(liver_values)
        limit = max(min_enhancement, MIN_CONTRAST_TO_NOISE * float(compute_robust_std(liver_values)))
        inside_limit = np.maximum(max(limit, MIN_LIVER_ENHANCEMENT_FRACTION * liver_enhancement), gain_error)
        is_enhancing |= volume.lesion & _threshold_at_half_maximum(volume, enhancement, inside_limit)
        if any(image is arterial_image for arterial_image in arterial_images):
            is_enhancing |= volume.tissue & _threshold_at_half_maximum(volume, enhancement - liver_enhancement, limit)
            if Phase.PRE not in images:
                is_enhancing |= volume.lesion & volume.visible & (image - np.median(image[volume.liver]) >= limit)
    return is_enhancing


def _threshold_at_half_maximum(volume: _IsotropicRoi, values: Array, min_value: Array | float) -> Array:
    window = 2 * round(HALF_MAXIMUM_WINDOW_MM / 2 / volume.spacing_mm) + 1
    visible_values = values * (volume.visible & volume.tissue)
    local_means = ndimage.uniform_filter(visible_values, 3)
    return visible_values >= np.maximum(min_value, ndimage.maximum_filter(local_means, window) / 2)


def _fill_obscured_voxels(volume: _IsotropicRoi, is_enhancing: Array) -> Array:
    """Add the obscured voxels that enhancing tissue surrounds, so that specks do not break up a nodule."""
    is_obscured = volume.lesion & ~volume.visible
    if not is_obscured.any():
        return is_enhancing
    enhancing_weights, visible_weights = (
        blur_volume(mask, volume.grid, FILL_SIGMA_MM) for mask in (is_enhancing, volume.visible)
    )
    return is_enhancing | is_obscured & (enhancing_weights > np.maximum(visible_weights / 2, MIN_FILL_WEIGHT))


def _find_masslike_regions(volume: _IsotropicRoi, is_enhancing: Array) -> list[_Region]:
    """Open the enhancing voxels with a ball, and classify the components that touch the lesion."""
    depth_mm = volume.measure_depth(is_enhancing, MAX_MEASURED_DEPTH_MM)
    radius_mm = MIN_MASS_THICKNESS_MM / 2
    opened = is_enhancing & volume.dilate(depth_mm >= radius_mm, radius_mm + volume.spacing_mm / 2)
    closed = ~volume.dilate(~volume.dilate(opened, MAX_GAP_RADIUS_MM), MAX_GAP_RADIUS_MM)
    opened |= closed & volume.lesion & volume.visible
    component_labels, _ = ndimage.label(opened)
    touching_labels = np.unique(component_labels[opened & volume.dilate(volume.lesion, MAX_MARGIN_GAP_MM)])
    regions = []
    for label in touching_labels:
        mask = component_labels == label
        if region := _classify_region(volume, mask, 2 * float(depth_mm[mask].max())):
            regions.append(region)
    return regions


def _classify_region(volume: _IsotropicRoi, mask: Array, thickness_mm: float) -> _Region | None:
    """Return None for a vessel beside the lesion, and for a wedge that only the arterial phase tells from liver."""
    roi = volume.roi
    thresholds = roi.context.thresholds
    inside_fraction = volume.lesion[mask].mean()
    contrasts = {phase: volume.measure_contrast(phase, mask) for phase in volume.images}
    if inside_fraction <= MAX_VESSEL_INSIDE_FRACTION and _is_vascular(volume, mask, contrasts):
        return None
    has_aphe = contrasts.pop(Phase.ARTERIAL, roi.neutral_contrast) >= thresholds.aphe
    largest_contrast = max(
        max(value, roi.compute_contrast(roi.neutral_contrast, value)) for value in contrasts.values()
    )
    if largest_contrast > thresholds.isointense:
        return _Region(mask, is_definite=True)
    length_mm = (np.ptp(np.argwhere(mask), axis=0).max() + 1) * volume.spacing_mm
    reaches_surface = volume.surface_depth_mm[mask].min() <= MAX_SURFACE_GAP_MM
    is_wedge = reaches_surface and length_mm >= MIN_WEDGE_ELONGATION * thickness_mm
    if inside_fraction <= FOREGROUND_THRESHOLD:
        return None if is_wedge else _Region(mask, is_definite=False)
    # An outline may include a wedge beside the treated zone. Without every phase, it may also be tumour.
    if is_wedge and mask[volume.lesion].mean() < MAX_WEDGE_FRACTION:
        return None if roi.images.keys() == set(Phase) else _Region(mask, is_definite=False)
    min_thickness_mm = MIN_HYPERENHANCING_THICKNESS_MM if has_aphe else MIN_DEFINITE_THICKNESS_MM
    return _Region(mask, is_definite=thickness_mm >= min_thickness_mm)


def _is_vascular(volume: _IsotropicRoi, mask: Array, contrasts: Mapping[Phase, float]) -> bool:
    """Return True for a vessel that stays bright, and for the tissue along one, which is never brighter than liver."""
    roi = volume.roi
    isointense = roi.context.thresholds.isointense
    if not roi.other_arterial and max(contrasts.values()) <= isointense:
        return True
    is_bright_later = contrasts.get(Phase.PORTAL, roi.neutral_contrast) > isointense
    return bool(is_bright_later and volume.vessels[mask].mean() > MIN_VESSEL_FRACTION)


def _build_viable_tumour(volume: _IsotropicRoi, regions: list[_Region]) -> ViableTumour | None:
    if not regions:
        return None
    largest_mask = max((region.mask for region in regions), key=np.count_nonzero)
    all_parts = Volume(np.any([region.mask for region in regions], axis=0).astype(np.float32), volume.grid)
    reference_grid = volume.roi.context.grid
    grid = reference_grid.crop(reference_grid.compute_bounding_box(all_parts.compute_foreground_corners(), 2))
    outline = Volume(largest_mask.astype(np.float32), volume.grid).resample(grid, antialias=False)
    if not (outline.voxels > FOREGROUND_THRESHOLD).any():
        return None
    mask = Volume(all_parts.resample(grid, antialias=False).voxels > FOREGROUND_THRESHOLD, grid)
    return ViableTumour(mask, measure_longest_internal_diameter(outline), _select_phase(volume, largest_mask))


def _select_phase(volume: _IsotropicRoi, mask: Array) -> Phase:
    """Return the arterial phase if `mask` has APHE, or else the postcontrast phase in which it is brightest."""
    levels = {phase: np.median(image[mask]) for phase, image in volume.images.items() if phase is not Phase.PRE}
    if Phase.ARTERIAL in levels and volume.measure_contrast(Phase.ARTERIAL, mask) >= volume.roi.context.thresholds.aphe:
        return Phase.ARTERIAL
    return max(levels, key=lambda phase: levels[phase])


def _build_subtraction(roi: LesionRoi, viable_tumour: ViableTumour | None) -> Subtraction | None:
    if Phase.PRE not in roi.images:
        return None
    phase: Phase = next(phase for phase in roi.images if phase is not Phase.PRE)
    slice_index = int(roi.lesion.sum(axis=(1, 2)).argmax())
    if viable_tumour:
        phase = viable_tumour.phase
        slice_index = round(float(roi.grid.map_patient_to_indices(viable_tumour.diameter.endpoints_mm[0])[0]))
    voxels = _correct_gain(roi.images[phase], phase, roi.context.receiver_gains) - roi.images[Phase.PRE]
    slice_index = int(np.clip(slice_index, 0, roi.grid.shape[0] - 1))
    return Subtraction(phase, Volume(voxels, roi.grid), slice_index, float(np.median(voxels[roi.liver])))
