"""The region of interest of one lesion: the lesion and the adjacent liver in every phase, on the reference slices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from processing.core.masks import FOREGROUND_THRESHOLD, LIVER_LABEL
from processing.core.phases import AncillarySeries, Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.robust_statistics import compute_robust_std, compute_trimmed_mean
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.context import AnalysisContext, promote_arterial_volume
from processing.pipeline.multiphase.features.confounders import (
    segment_dense_material,
    segment_obscured_tissue,
    segment_vessels,
)
from processing.pipeline.multiphase.features.filters import (
    MIN_BLUR_WEIGHT,
    blur_plane,
    compute_plane_distances,
    erode_with_box,
)
from processing.pipeline.multiphase.features.image_quality import find_motion_degraded_phases
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentedLesion

MIN_PIXEL_SPACING_MM = 0.7
MIN_ROI_MARGIN_MM = 22
ROI_MARGIN_FRACTION = 0.25
"""The in-plane margin around a large lesion, as a fraction of its extent."""
ROI_SLICE_MARGIN_MM = 6
"""Shows whether a bright spot continues through the slices as a vessel."""
NOISE_CORRELATION_AREA_MM2 = 7.0
"""Pixels within about this area have correlated noise, and count as one independent sample."""

MIN_SLICE_AREA_FRACTION = 0.5
"""Slices with less of the largest cross-section are dominated by partial volume and noise, and are not scored."""
MIN_LARGEST_SLICE_AREA_FRACTION = 0.75
MAX_SCORED_SLICES = 9
MIN_EXTENT_IN_ANCILLARY_SLICES = 1.3
"""A lesion that spans fewer slice thicknesses of an ancillary series is dominated by partial volume there."""

MAX_CORE_INSET_MM = 3.5
CORE_INSET_FRACTION = 0.45
"""The core starts at this fraction of the maximum depth, or at MAX_CORE_INSET_MM if that is less."""
MIN_CLEAR_CORE_FRACTION = 0.25
"""A slice is not scored if vessels and dense material leave less of its core."""
LAST_RESORT_CORE_FRACTION = 0.08
CORE_SIGMA_RADIUS_DIVISOR = 3.5
CORE_SIGMA_RANGE_MM = (1.8, 3.0)

RING_WIDTH_FRACTION = 0.25
"""The width of the para-lesion ring as a fraction of the lesion radius, from the Evi-LIRADS paper."""
MIN_RING_WIDTH_MM = 6
RING_LESION_GAP_MM = 2
RING_SURFACE_GAP_MM = 2.5
MIN_RING_AREA_MM2 = 40
VESSEL_TRIM_FRACTION = 0.25
LIVER_SURFACE_MARGIN_MM = 4.5


class MeanIntensities(NamedTuple):
    lesion: float
    liver: float


@dataclass(frozen=True, eq=False)
class LesionSlice:
    """One scored slice of a lesion ROI. The arrays are 2D."""

    index: int
    depth_mm: Array
    """The signed distance to the lesion boundary: positive inside, negative outside."""
    core: Array
    """The mask of the lesion without its capsule, its partial-volume boundary, vessels and dense material."""
    parenchyma: Array
    """The mask of the para-lesion liver, without vessels and dense material."""

    @property
    def whole_core(self) -> Array:
        """`core` with its vessels and dense material."""
        return _select_core(self.depth_mm)

    def estimate_noise(self, plane: Array) -> float:
        """Return the robust standard deviation of the 2D `plane` in the para-lesion liver, without its linear trend."""
        values = plane[self.parenchyma]
        design_matrix = np.insert(np.argwhere(self.parenchyma), 0, 1, axis=1)
        return float(compute_robust_std(values - design_matrix @ np.linalg.lstsq(design_matrix, values)[0]))


@dataclass(frozen=True, eq=False)
class LesionRoi:
    """Every array has the shape of `grid`."""

    context: AnalysisContext
    grid: Grid
    images: Mapping[Phase, Array]
    """The phases that cover the lesion and are not degraded by motion."""
    other_arterial: tuple[Array, ...]
    ancillary_images: Mapping[AncillarySeries, Array]
    unavailable: Mapping[Phase | AncillarySeries, str]
    """The reason for each phase that is not in `images`, and for each unusable ancillary series."""
    lesion: Array
    liver: Array
    """The mask of the liver, excluding all lesions."""
    is_arterial_too_early: bool
    """Also true if the late arterial volume misses the lesion, so that only an earlier one shows it."""
    vessels: Array
    dense_material: Array
    """The mask of the voxels that are dense without contrast, inside and outside the lesion."""

    @property
    def modality(self) -> Modality:
        return self.context.modality

    @property
    def pixel_spacing_mm(self) -> Array:
        return self.grid.spacing[1:]

    @property
    def neutral_contrast(self) -> float:
        """The contrast between equal intensities: 1 on MRI, 0 on CT."""
        return self.compute_contrast(1, 1)

    @cached_property
    def liver_with_lesion(self) -> Array:
        return self.liver | self.lesion

    @cached_property
    def obscured(self) -> Array:
        """The mask of the voxels whose enhancement dense material hides."""
        return segment_obscured_tissue(self.dense_material, self.images, self.grid)

    @cached_property
    def slice_areas(self) -> Array:
        """The number of lesion pixels in each slice."""
        return np.count_nonzero(self.lesion, axis=(1, 2))

    @cached_property
    def radius_mm(self) -> float:
        """The radius of a circle with the area of the largest cross-section."""
        return float(np.sqrt(self.slice_areas.max() * np.prod(self.pixel_spacing_mm) / np.pi))

    @cached_property
    def slices(self) -> tuple[LesionSlice, ...]:
        """Up to MAX_SCORED_SLICES evenly spaced slices. Empty if none has enough adjacent liver and visible tissue."""
        areas = self.slice_areas
        indices = np.flatnonzero(areas >= MIN_SLICE_AREA_FRACTION * areas.max())
        indices = indices[np.unique(np.linspace(0, len(indices) - 1, MAX_SCORED_SLICES).round().astype(int))]
        # If vessels seem to fill every slice, the lesion itself is what they show.
        confounders = self.obscured | self.vessels
        for excluded_mask, min_fraction in (
            (confounders, MIN_CLEAR_CORE_FRACTION),
            (confounders, LAST_RESORT_CORE_FRACTION),
            (self.obscured, MIN_CLEAR_CORE_FRACTION),
        ):
            slices = [self._build_slice(int(index), excluded_mask[index], min_fraction) for index in indices]
            if any(slices):
                return tuple(lesion_slice for lesion_slice in slices if lesion_slice)
        return ()

    @cached_property
    def interior(self) -> Array:
        """The liver and lesion without the surface voxels, which partial volume with fat or lung makes dark."""
        margin_mm = [0, LIVER_SURFACE_MARGIN_MM, LIVER_SURFACE_MARGIN_MM]
        eroded_in_plane = erode_with_box(self.liver_with_lesion, np.rint(margin_mm / self.grid.spacing))
        return eroded_in_plane & erode_with_box(self.liver_with_lesion, (1, 1, 1))

    @cached_property
    def enhancement_curve(self) -> dict[Phase, MeanIntensities]:
        """The mean intensities in each phase, over `slices` weighted by core area. Empty if `slices` is."""
        if not self.slices:
            return {}
        core_areas = [lesion_slice.core.sum() for lesion_slice in self.slices]
        curve = {}
        for phase, image in self.images.items():
            slice_means = [
                (image[lesion_slice.index][lesion_slice.core].mean(), self.measure_liver_level(image, lesion_slice))
                for lesion_slice in self.slices
            ]
            curve[phase] = MeanIntensities(*np.average(slice_means, axis=0, weights=core_areas).tolist())
        return curve

    @cached_property
    def clearest_phase(self) -> Phase:
        """The postcontrast phase with the highest lesion-to-liver contrast-to-noise ratio, or the reference phase."""
        ratios = {
            phase: abs(means.lesion - means.liver) / (self.estimate_noise(self.images[phase]) + 1e-6)
            for phase, means in self.enhancement_curve.items()
            if phase is not Phase.PRE
        }
        return max(ratios, key=lambda phase: ratios[phase], default=self.context.reference)

    def estimate_noise(self, image: Array) -> float:
        """Return the median over `slices` of the pixel noise of the 3D `image` in the para-lesion liver."""
        return float(
            np.median([lesion_slice.estimate_noise(image[lesion_slice.index]) for lesion_slice in self.slices])
        )

    def get_largest_slices(self, max_count: int) -> list[LesionSlice]:
        """Return slices by descending lesion area, down to MIN_LARGEST_SLICE_AREA_FRACTION of the largest."""
        areas = {lesion_slice: self.slice_areas[lesion_slice.index] for lesion_slice in self.slices}
        largest_slices = sorted(areas, key=lambda lesion_slice: -areas[lesion_slice])[:max_count]
        min_area = MIN_LARGEST_SLICE_AREA_FRACTION * max(areas.values(), default=0)
        return [lesion_slice for lesion_slice in largest_slices if areas[lesion_slice] >= min_area]

    def describe_missing_phases(self, *phases: Phase) -> str:
        """Join the reasons for those of `phases` that are unavailable. Return "" if all are available."""
        return "; ".join(self.unavailable[phase] for phase in phases if phase not in self.images)

    def compute_contrast(self, value: float, reference_value: float) -> float:
        """Return the ratio on MRI. Return the difference on CT, because Hounsfield units can be zero or negative."""
        if self.modality is Modality.CT:
            return float(value - reference_value)
        return float(value / max(reference_value, 1e-6))

    def measure_liver_level(self, image: Array, lesion_slice: LesionSlice) -> float:
        """Return the mean of the 3D `image` in the para-lesion liver, trimmed to exclude vessels."""
        return compute_trimmed_mean(image[lesion_slice.index][lesion_slice.parenchyma], VESSEL_TRIM_FRACTION)

    def measure_lesion_contrast(self, image: Array, lesion_slice: LesionSlice, mask: Array | None = None) -> float:
        """Return the contrast of the 2D `mask` (by default the core) to the para-lesion liver in the 3D `image`."""
        mean = image[lesion_slice.index][lesion_slice.core if mask is None else mask].mean()
        return self.compute_contrast(mean, self.measure_liver_level(image, lesion_slice))

    def denoise_core(self, image: Array, lesion_slice: LesionSlice) -> Array:
        """Smooth one slice of `image` using core pixels only, so that noise biases no percentile or Otsu threshold."""
        return self.smooth_within(image[lesion_slice.index], lesion_slice.core)

    def measure_liver_texture(self, image: Array, lesion_slice: LesionSlice) -> float:
        """Return the robust standard deviation of the liver on one slice of `image`, smoothed like the core.

        It covers noise, streaks and uneven perfusion, all of which can mimic a feature. Shading is removed first.
        """
        index = lesion_slice.index
        mask = lesion_slice.parenchyma | (self.liver[index] & self.interior[index] & ~self.vessels[index])
        return replace(lesion_slice, parenchyma=mask).estimate_noise(self.smooth_within(image[index], mask))

    def smooth_within(self, plane: Array, mask: Array) -> Array:
        """Smooth the 2D `plane` using only the pixels of `mask`, the more the larger the lesion is."""
        sigma_pixels = np.clip(self.radius_mm / CORE_SIGMA_RADIUS_DIVISOR, *CORE_SIGMA_RANGE_MM) / self.pixel_spacing_mm
        weights = np.maximum(blur_plane(mask, sigma_pixels), MIN_BLUR_WEIGHT, dtype=float)
        return blur_plane(plane * mask, sigma_pixels) / weights

    def _build_slice(self, index: int, excluded_mask: Array, min_core_fraction: float) -> LesionSlice | None:
        """Return None if too little of the core or of the adjacent liver lies outside the 2D `excluded_mask`."""
        spacing_mm = self.pixel_spacing_mm
        lesion_mask = self.lesion[index]
        half_pixel_mm = spacing_mm.mean() / 2
        depth_mm = np.where(
            lesion_mask,
            compute_plane_distances(lesion_mask, spacing_mm) - half_pixel_mm,
            half_pixel_mm - compute_plane_distances(~lesion_mask, spacing_mm),
        )
        core = _select_core(depth_mm)
        if (core & ~excluded_mask).sum() < min_core_fraction * core.sum():
            return None
        liver_mask = compute_plane_distances(self.liver_with_lesion[index], spacing_mm) > RING_SURFACE_GAP_MM
        liver_mask &= ~excluded_mask
        # If the ring is too small to average, all the liver in the slice of the ROI is used.
        for width_mm in (max(RING_WIDTH_FRACTION * self.radius_mm, MIN_RING_WIDTH_MM), np.inf):
            ring = liver_mask & (depth_mm < -RING_LESION_GAP_MM) & (depth_mm > -RING_LESION_GAP_MM - width_mm)
            if ring.sum() * spacing_mm.prod() >= MIN_RING_AREA_MM2:
                return LesionSlice(index, depth_mm, core & ~excluded_mask, ring)
        return None


def _select_core(depth_mm: Array) -> Array:
    return depth_mm >= min(MAX_CORE_INSET_MM, CORE_INSET_FRACTION * depth_mm.max())


def build_measurement_grid(
    reference_grid: Grid, corners_mm: Array, margin_mm: float, slice_margin_mm: float = 0
) -> Grid:
    """Crop `reference_grid` to `corners_mm` plus an in-plane `margin_mm` and a through-plane `slice_margin_mm`.

    Pixels smaller than MIN_PIXEL_SPACING_MM are merged, because they add noise and no detail.
    """
    grid = reference_grid.crop(reference_grid.compute_bounding_box(corners_mm, (slice_margin_mm, margin_mm, margin_mm)))
    strides = np.array([1, *np.ceil(MIN_PIXEL_SPACING_MM / grid.spacing[1:])])
    return Grid(tuple(np.ceil(grid.shape / strides).astype(int).tolist()), grid.origin, grid.axes * strides)


def extract_lesion_roi(lesion: SegmentedLesion, label_map: Volume, context: AnalysisContext) -> LesionRoi:
    """Resample every phase and ancillary series around `lesion`, and record why any of them is unusable there."""
    corners_mm = lesion.mask.compute_foreground_corners()
    extent_mm = float(np.ptp(corners_mm, axis=0).max())
    margin_mm = max(ROI_MARGIN_FRACTION * extent_mm, MIN_ROI_MARGIN_MM)
    grid = build_measurement_grid(label_map.grid, corners_mm, margin_mm, ROI_SLICE_MARGIN_MM)
    lesion_mask = lesion.outline.resample(grid).voxels > FOREGROUND_THRESHOLD
    areas = lesion_mask.sum(axis=(1, 2))
    scored_mask = lesion_mask & (areas >= MIN_SLICE_AREA_FRACTION * areas.max())[:, None, None]

    unavailable = dict(context.unavailable)
    images = {}
    for phase, volume in context.phases.items():
        image = _resample_if_covered(volume, grid, scored_mask)
        if image is None:
            unavailable[phase] = f"the {phase.label} phase does not cover it"
        else:
            images[phase] = image
    resampled_arterial = [_resample_if_covered(volume, grid, scored_mask) for volume in context.other_arterial]
    other_arterial = [image for image in resampled_arterial if image is not None]

    is_late_arterial_missing = Phase.ARTERIAL in context.phases and Phase.ARTERIAL not in images

    liver_mask = label_map.resample(grid).voxels == LIVER_LABEL
    for image in (*images.values(), *other_arterial):
        is_missing = np.isnan(image)
        if is_missing.any():
            liver_mask[is_missing] = False
            image[is_missing] = np.nanmin(image)

    for phase in find_motion_degraded_phases(images, liver_mask, grid, context.modality):
        unavailable[phase] = f"the {phase.label} phase is degraded by motion here"
        del images[phase]
    other_arterial = [
        image
        for image in other_arterial
        if Phase.ARTERIAL
        not in find_motion_degraded_phases(images | {Phase.ARTERIAL: image}, liver_mask, grid, context.modality)
    ]
    images, other_arterial, unavailable = promote_arterial_volume(images, other_arterial, unavailable)

    ancillary_images, ancillary_reasons = _resample_ancillary_series(context, grid, scored_mask, extent_mm)
    unavailable.update(ancillary_reasons.items())
    vascular_images = [images[phase] for phase in (Phase.ARTERIAL, Phase.PORTAL) if phase in images]
    return LesionRoi(
        context=context,
        grid=grid,
        images=images,
        other_arterial=tuple(other_arterial),
        ancillary_images=ancillary_images,
        unavailable=unavailable,
        lesion=lesion_mask,
        liver=liver_mask,
        is_arterial_too_early=context.is_arterial_too_early or is_late_arterial_missing,
        vessels=segment_vessels([*vascular_images, *other_arterial], lesion_mask, liver_mask, grid, context),
        dense_material=segment_dense_material(images, liver_mask, context),
    )


def _resample_ancillary_series(
    context: AnalysisContext, grid: Grid, scored_mask: Array, lesion_extent_mm: float
) -> tuple[dict[AncillarySeries, Array], dict[AncillarySeries, str]]:
    """Return the usable ancillary images on `grid`, and the reason for each unusable one."""
    images = {}
    reasons = {}
    for series, volume in context.ancillary_series.items():
        is_measured = series not in (AncillarySeries.PRIOR, AncillarySeries.PRIOR_ARTERIAL)
        if is_measured and lesion_extent_mm < MIN_EXTENT_IN_ANCILLARY_SLICES * context.slice_thickness_mm[series]:
            reasons[series] = f"it is too small for the slices of the {series.label} images"
            continue
        image = _resample_if_covered(volume, grid, scored_mask)
        if image is None:
            reasons[series] = f"the {series.label} images do not cover it"
        else:
            images[series] = np.where(np.isnan(image), np.nanmedian(image), image)
    return images, reasons


def _resample_if_covered(volume: RegisteredVolume, grid: Grid, required_mask: Array) -> Array | None:
    """Return a new array on `grid`, with NaN outside the image, or None if `required_mask` includes a NaN."""
    voxels = volume.resample_to(grid).voxels
    return None if np.isnan(voxels[required_mask]).any() else voxels.copy()
