"""Finds the places near a mass where a main vein does not fill with contrast.

A network may label a thrombus as vein, as lesion or as liver. So the opacified lumen is taken from the portal venous
phase, and a thrombus is either a part of the vein masks without contrast, or a cord between the lumen and the mass.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from processing.core.masks import LESION_LABEL, LIVER_LABEL
from processing.core.phases import Modality, Phase
from processing.core.robust_statistics import compute_robust_std
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.features.filters import (
    blur_volume,
    compute_inscribed_radii,
    compute_local_mean,
    dilate_with_ball,
    dilate_with_box,
)
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi
from processing.pipeline.multiphase.features.vein_contact import HILUM_SIGMA_MM

SEARCH_MARGIN_MM = 52
HILUM_MARGIN_MM = 10
"""The search ends this far beyond the bounding box of the liver."""
GRID_SPACING_MM = 2.0
SMOOTHING_SIGMA_MM = 1.2
SHADING_SIGMA_MM = 16
MIN_HILUM_FRACTION = 0.6
"""The smoothed liver mask exceeds this around a vein that the liver mask omits."""
LUMEN_BLOOD_POOL_FRACTION = 0.9
"""The lumen exceeds the liver by this fraction of the blood pool contrast, which partial volume about halves."""
MIN_LUMEN_CONTRAST_TO_NOISE = 3
NOISE_SAMPLE_STRIDE = 5

MIN_CALIBRE_MM = 5
"""Calibres are those of the thresholded lumen, which is about 2 mm narrower than the vein."""
MIN_MEAN_CALIBRE_MM = 5.5
MIN_ENDING_CALIBRE_MM = 8.5
"""For a vein that ends at the mass without a visible cord. Thinner branches often do so by compression."""
MIN_DEFECT_CALIBRE_MM = 9
MAX_VEIN_RADIUS_MM = 12
MAX_MASS_DISTANCE_MM = 34
MAX_PROTRUSION_RADIUS_MM = 12
MAX_PROTRUSION_FRACTION = 0.8
"""Of the radius of the largest ball in the mass."""
MAX_THROMBUS_FRACTION_IN_MASS = 0.7
MIN_THROMBUS_FRACTION_OF_MASS = 0.25
"""From this fraction of its volume, the segmented mass is the thrombus itself."""

# Rays from the axis of a vein towards the mass.
MAX_ORIGIN_COUNT = 600
DIRECTION_COUNT = 400
UPSTREAM_DISTANCES_MM = (3, 6, 9, 12)
MIN_UPSTREAM_RADIUS_FRACTION = 0.65
MAX_END_DISTANCE_MM = 5
"""An end is abrupt if the lumen stops within this distance beyond its inscribed ball."""
OUTFLOW_RADIUS_MM = 9
MAX_OUTFLOW_FRACTION = 0.1
MAX_ENDING_OUTFLOW_FRACTION = 0.02
"""More lumen around an end means that the vein bends or divides there."""
PASSING_DISTANCE_MM = 20
MIN_PASSING_RADIUS_FRACTION = 0.6
MAX_PASSING_COSINE = 0.2
"""Two parts of the lumen at PASSING_DISTANCE_MM from an end lie in different directions below this cosine."""
PARTIAL_VOLUME_MM = 3
MIN_CORD_LENGTH_MM = 5
MIN_ABNORMAL_CORD_FRACTION = 0.75
MIN_ABNORMAL_BODY_FRACTION = 0.7
"""At PROBE_RADIUS_MM around the axis. A fissure, or the fat along a vein, is thinner than a thrombus."""
MIN_CORD_CONTRAST_FACTOR = 1.4
"""The contrast of a cord to the tissue around it, as a multiple of the APHE threshold."""
MIN_CORD_QUARTILE_RATIO = 0.45
"""Of that contrast, first to third quartile. A thrombus fills the cord, whereas fat and arteries only cross it."""
SLEEVE_RADIUS_MM = 12
SLEEVE_SAMPLE_COUNT = 12
MAX_ABNORMAL_SLEEVE_FRACTION = 0.4
"""Abnormal tissue all around a cord is tumour or perfusion beside the mass, and has not the shape of a vein."""
MIN_SITE_DISTANCE_MM = 25
PROBE_LENGTH_MM = 8
PROBE_RADIUS_MM = 2.9
MIN_PROBE_FRACTION_IN_MASS = 0.5


@dataclass(frozen=True, eq=False)
class UnfilledVein:
    mask: Volume
    """The tissue in the place of the lumen, on the search grid."""
    calibre_mm: float
    lumen_point_mm: Array
    is_in_mass: bool = False


@dataclass(frozen=True, eq=False)
class _Ray:
    origin_mm: Array
    direction: Array
    radius_mm: float
    """The mean radius of the lumen behind `origin_mm`."""
    end_mm: float
    mass_mm: float
    """The distances from `origin_mm` to the end of the lumen and to the mass."""

    def get_points(self, start_mm: float, stop_mm: float) -> Array:
        return self.origin_mm + np.arange(start_mm, stop_mm)[:, None] * self.direction


class VeinSearch:
    """The phases and masks around one mass, on an isotropic grid."""

    def __init__(self, roi: LesionRoi, label_map: Volume) -> None:
        self.roi = roi
        lesion = Volume(roi.lesion, roi.grid)
        box = label_map.grid.compute_bounding_box(lesion.compute_foreground_corners(), SEARCH_MARGIN_MM)
        region = label_map.crop(box)
        box = region.grid.compute_bounding_box(region.compute_foreground_corners(), HILUM_MARGIN_MM)
        self.grid = grid = Grid.create_covering(region.grid.crop(box).corners, [GRID_SPACING_MM] * 3)
        labels = label_map.resample(grid).voxels
        self.lesion = _remove_protrusions(lesion.resample(grid).voxels)
        self._is_lesion_label = labels == LESION_LABEL
        self.liver = labels == LIVER_LABEL
        self.vein_labels = roi.context.veins.resample(grid).voxels if roi.context.veins else np.zeros_like(labels)
        self._is_enclosed = blur_volume(labels > 0, grid, HILUM_SIGMA_MM) > MIN_HILUM_FRACTION
        self.tissue = (labels > 0) | (self.vein_labels > 0) | self._is_enclosed
        self.portal_excess = self._measure_excess(Phase.PORTAL)
        blood_excess = roi.context.blood_pool_contrast[Phase.PORTAL] - roi.neutral_contrast
        noise = (
            float(compute_robust_std(self.portal_excess[self.liver][::NOISE_SAMPLE_STRIDE]))
            if self.liver.any()
            else np.inf
        )
        min_excess = max(LUMEN_BLOOD_POOL_FRACTION * blood_excess, MIN_LUMEN_CONTRAST_TO_NOISE * noise)
        is_obscured = Volume(roi.obscured, roi.grid).resample(grid).voxels
        self._is_opacified = (self.portal_excess > min_excess) & ~is_obscured
        self.lumen = self._is_opacified & ~self._is_lesion_label

    def resample_phase(self, phase: Phase, grid: Grid) -> Array:
        return blur_volume(self.roi.context.phases[phase].resample_to(grid).voxels, grid, SMOOTHING_SIGMA_MM)

    def build_balls(self, centres_mm: Array, radius_mm: float) -> Volume:
        grid = self.grid.crop(self.grid.compute_bounding_box(centres_mm, radius_mm + 2 * GRID_SPACING_MM))
        points_mm = grid.map_indices_to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
        return Volume(np.linalg.norm(points_mm[..., None, :] - centres_mm, axis=-1).min(axis=-1) <= radius_mm, grid)

    def iter_unfilled_veins(self) -> Iterator[UnfilledVein]:
        yield from self._iter_filling_defects()
        visited_mm: list[Array] = []
        # The darkest ray of a site runs along the axis of the thrombus, and has the least partial volume.
        for ray in sorted(self._cast_rays(), key=self._measure_ray_brightness):
            is_new = all(np.linalg.norm(ray.origin_mm - point_mm) > MIN_SITE_DISTANCE_MM for point_mm in visited_mm)
            if is_new and (unfilled_vein := self._inspect_ray(ray)):
                visited_mm.append(ray.origin_mm)
                yield unfilled_vein

    def is_beside_mass(self, thrombus: Volume) -> bool:
        """Return False if `thrombus` is far from the mass, or is a small part of it, which compresses the vein."""
        points_mm = thrombus.get_foreground_points()
        is_inside = self._sample(self.lesion, points_mm).mean() > MAX_THROMBUS_FRACTION_IN_MASS
        if is_inside:
            return thrombus.volume_ml >= MIN_THROMBUS_FRACTION_OF_MASS * Volume(self.lesion, self.grid).volume_ml
        return bool(self._lesion_surface.query(points_mm)[0].min() <= MAX_MASS_DISTANCE_MM)

    @cached_property
    def _lesion_surface(self) -> KDTree:
        is_surface = self.lesion & dilate_with_box(~self.lesion, (1, 1, 1))
        return KDTree(Volume(is_surface, self.grid).get_foreground_points(), balanced_tree=False)

    @cached_property
    def _lumen_radii_mm(self) -> Array:
        return _measure_radii(self.lumen & self.tissue)

    @cached_property
    def _arterial_excess(self) -> Array:
        has_phase = Phase.ARTERIAL in self.roi.images
        return self._measure_excess(Phase.ARTERIAL) if has_phase else np.zeros_like(self.portal_excess)

    @cached_property
    def _conspicuity(self) -> Array:
        """The arterial hyperenhancement plus the portal venous hypoenhancement."""
        return self._arterial_excess.clip(0) - self.portal_excess

    @cached_property
    def _is_abnormal(self) -> Array:
        """Tissue that is darker than the liver in the portal venous phase, or brighter in the arterial phase."""
        min_excess = self.roi.context.thresholds.isointense - self.roi.neutral_contrast
        is_abnormal = self.portal_excess < -min_excess
        # The edge of an open portal branch is bright in both phases.
        is_abnormal |= (self._arterial_excess > min_excess) & (self.portal_excess < min_excess / 2)
        return (is_abnormal | self._is_lesion_label) & self.tissue & ~self.lumen

    def _measure_excess(self, phase: Phase) -> Array:
        """Return the contrast to the surrounding liver, with 0 for isointense and outside the image."""
        voxels = self.resample_phase(phase, self.grid)
        liver_mask = self.liver & np.isfinite(voxels)
        liver_level = voxels[liver_mask].mean() if liver_mask.any() else np.float32(np.nan)
        # A local mean is 0 far from its mask, so `liver_level` is the reference beside an exophytic mass.
        local_means = liver_level + compute_local_mean(voxels - liver_level, liver_mask, self.grid, SHADING_SIGMA_MM)
        is_ct = self.roi.modality is Modality.CT
        return np.nan_to_num(voxels - local_means if is_ct else voxels / local_means.clip(1e-6) - 1)

    def _measure_mass_distances(self, mask: Array) -> Array:
        """Return the distance in mm to the mass for each true voxel of `mask`."""
        distances_mm, _ = self._lesion_surface.query(Volume(mask, self.grid).get_foreground_points())
        return np.where(self.lesion[mask], 0, distances_mm)

    def _sample(self, values: Array, points_mm: Array, order: int = 0) -> Array:
        indices = np.moveaxis(self.grid.map_patient_to_indices(points_mm), -1, 0)
        return ndimage.map_coordinates(values, indices, order=order)

    def _iter_filling_defects(self) -> Iterator[UnfilledVein]:
        """Yield the wide parts of the vein masks that are no brighter than the liver.

        Lesions are excluded, because the masks can include an ablation cavity.
        """
        radii_mm = _measure_radii((self.vein_labels > 0) & (self.portal_excess < 0) & ~self._is_lesion_label)
        component_labels, component_count = ndimage.label(2 * radii_mm >= MIN_DEFECT_CALIBRE_MM)
        for label in range(1, component_count + 1):
            mask = component_labels == label
            if self._measure_mass_distances(mask).min() <= MAX_MASS_DISTANCE_MM:
                defect = Volume(ndimage.binary_dilation(mask), self.grid)
                defect = defect.crop(self.grid.compute_bounding_box(defect.compute_foreground_corners(), 4))
                yield UnfilledVein(defect, 2 * float(radii_mm[mask].max()), defect.compute_centroid())

    def _cast_rays(self) -> list[_Ray]:
        """Return the rays that run along a wide lumen, leave it abruptly, and then reach the mass."""
        radii_mm = self._lumen_radii_mm
        is_origin = 2 * radii_mm >= MIN_CALIBRE_MM
        if not is_origin.any():
            return []
        mass_distances_mm = self._measure_mass_distances(is_origin)
        (near_indices,) = np.nonzero(mass_distances_mm <= MAX_MASS_DISTANCE_MM + radii_mm[is_origin])
        nearest = near_indices[np.argsort(mass_distances_mm[near_indices])[:MAX_ORIGIN_COUNT]]
        origins_mm = Volume(is_origin, self.grid).get_foreground_points()[nearest]
        origin_radii_mm = radii_mm[is_origin][nearest]

        directions = _list_directions(DIRECTION_COUNT)
        offsets_mm = -directions[:, None] * np.array(UPSTREAM_DISTANCES_MM)[:, None]
        # The farthest upstream point excludes most directions at a fraction of the cost.
        origin_indices, direction_indices = np.nonzero(
            self._sample(self.lumen, origins_mm[:, None] + offsets_mm[:, -1])
        )
        upstream_mm = origins_mm[origin_indices, None] + offsets_mm[direction_indices]
        upstream_radii_mm = self._sample(radii_mm, upstream_mm, order=1)
        is_axial = upstream_radii_mm.min(axis=1) >= MIN_UPSTREAM_RADIUS_FRACTION * origin_radii_mm[origin_indices]
        origin_indices = origin_indices[is_axial]
        direction_indices = direction_indices[is_axial]
        distances_mm = np.arange(MAX_MASS_DISTANCE_MM + 2 * MAX_END_DISTANCE_MM)
        points_mm = origins_mm[origin_indices, None] + distances_mm[:, None] * directions[direction_indices, None]
        ends_mm = self._sample(self.lumen, points_mm).argmin(axis=1)
        masses_mm = self._sample(self.lesion, points_mm).argmax(axis=1)
        is_abrupt = (ends_mm > 0) & (ends_mm <= origin_radii_mm[origin_indices] + MAX_END_DISTANCE_MM)
        mean_radii_mm = upstream_radii_mm.mean(axis=1)[is_axial]
        return [
            _Ray(
                origins_mm[origin_indices[index]],
                directions[direction_indices[index]],
                float(mean_radii_mm[index]),
                float(ends_mm[index]),
                float(masses_mm[index]),
            )
            for index in np.flatnonzero(is_abrupt & (masses_mm > 0) & (2 * mean_radii_mm >= MIN_MEAN_CALIBRE_MM))
        ]

    def _measure_ray_brightness(self, ray: _Ray) -> float:
        points_mm = ray.get_points(ray.end_mm, max(ray.mass_mm, ray.end_mm + PROBE_LENGTH_MM))
        return float(self._sample(self.portal_excess, points_mm).mean())

    def _is_cord(self, axis_points_mm: Array, direction: Array) -> bool:
        if self._sample(self._is_abnormal, axis_points_mm).mean() < MIN_ABNORMAL_CORD_FRACTION:
            return False
        angles = np.linspace(0, 2 * np.pi, SLEEVE_SAMPLE_COUNT, endpoint=False)
        perpendicular_axes = np.linalg.svd(direction[None])[2][1:]
        radial_directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ perpendicular_axes
        body_mm = axis_points_mm[:, None] + PROBE_RADIUS_MM * radial_directions
        if self._sample(self._is_abnormal, body_mm).mean() < MIN_ABNORMAL_BODY_FRACTION:
            return False
        sleeve_mm = axis_points_mm[:, None] + SLEEVE_RADIUS_MM * radial_directions
        sleeve_level = np.median(self._sample(self._conspicuity, sleeve_mm))
        axis_contrast = np.median(self._sample(self._conspicuity, axis_points_mm)) - sleeve_level
        if axis_contrast < MIN_CORD_CONTRAST_FACTOR * (self.roi.context.thresholds.aphe - self.roi.neutral_contrast):
            return False
        body_contrasts = self._sample(self._conspicuity, body_mm, order=1) - sleeve_level
        first_quartile, third_quartile = np.quantile(body_contrasts, (0.25, 0.75))
        if first_quartile < MIN_CORD_QUARTILE_RATIO * third_quartile:
            return False
        return bool(self._sample(self._is_abnormal, sleeve_mm).mean() <= MAX_ABNORMAL_SLEEVE_FRACTION)

    def _is_ending_branch(self, ray: _Ray) -> bool:
        """Outside the liver, the vein masks and the search grid end where the vein does not."""
        is_intrahepatic = self._sample(self._is_enclosed, ray.origin_mm[None]).all()
        return bool(2 * ray.radius_mm >= MIN_ENDING_CALIBRE_MM and is_intrahepatic and not self._is_passing(ray))

    def _is_soft_tissue_of_mass(self, points_mm: Array) -> bool:
        """Return False for points beside the mass, and for an open vein that its outline includes."""
        is_soft_tissue = self._sample(self.lesion, points_mm) & ~self._sample(self._is_opacified, points_mm)
        return bool(is_soft_tissue.mean() > MIN_PROBE_FRACTION_IN_MASS)

    def _is_passing(self, ray: _Ray) -> bool:
        """Return whether the wide lumen leaves the end of `ray` in two directions, as a flat vein along a mass does."""
        directions = _list_directions(DIRECTION_COUNT)
        end_mm = ray.origin_mm + ray.end_mm * ray.direction
        radii_mm = self._sample(self._lumen_radii_mm, end_mm + PASSING_DISTANCE_MM * directions)
        exits = directions[radii_mm >= MIN_PASSING_RADIUS_FRACTION * ray.radius_mm]
        return bool((exits @ exits.T).min(initial=1) < MAX_PASSING_COSINE)

    def _inspect_ray(self, ray: _Ray) -> UnfilledVein | None:
        """Return None if the vein continues in another direction, or if plain liver lies between it and the mass."""
        start_mm = ray.end_mm + PARTIAL_VOLUME_MM
        has_cord = ray.mass_mm - start_mm >= MIN_CORD_LENGTH_MM
        if has_cord:
            cord_mm = ray.get_points(start_mm, ray.mass_mm)
            is_unfilled = self._is_cord(cord_mm, ray.direction)
        else:
            cord_mm = ray.get_points(ray.mass_mm + PARTIAL_VOLUME_MM, ray.mass_mm + PARTIAL_VOLUME_MM + PROBE_LENGTH_MM)
            is_unfilled = self._is_ending_branch(ray) and self._is_soft_tissue_of_mass(cord_mm)
        if not is_unfilled:
            return None
        offsets_mm = _list_directions(DIRECTION_COUNT) * np.array([0.6, 1])[:, None, None] * OUTFLOW_RADIUS_MM
        ahead_mm = ray.origin_mm + ray.end_mm * ray.direction + offsets_mm[offsets_mm @ ray.direction > 0]
        max_fraction = MAX_OUTFLOW_FRACTION if has_cord else MAX_ENDING_OUTFLOW_FRACTION
        if self._sample(self.lumen, ahead_mm).mean() > max_fraction:
            return None
        # `ray` need not follow the axis, so the calibre is the largest near its origin.
        calibre_mm = 2 * float(self._sample(self._lumen_radii_mm, ray.origin_mm + offsets_mm).max())
        return UnfilledVein(self.build_balls(cord_mm, PROBE_RADIUS_MM), calibre_mm, ray.origin_mm, not has_cord)


def _measure_radii(mask: Array, max_radius_mm: float = MAX_VEIN_RADIUS_MM) -> Array:
    """Return the radius in mm of the largest ball inside `mask` around each voxel."""
    return (compute_inscribed_radii(mask, GRID_SPACING_MM, max_radius_mm) - GRID_SPACING_MM / 8).clip(0)


def _remove_protrusions(mask: Array) -> Array:
    """Open `mask` with a ball, because an outline often includes the thrombus that leaves the mass."""
    radii_mm = _measure_radii(mask, MAX_PROTRUSION_RADIUS_MM / MAX_PROTRUSION_FRACTION + GRID_SPACING_MM)
    radius_mm = min(MAX_PROTRUSION_RADIUS_MM, MAX_PROTRUSION_FRACTION * float(radii_mm.max()))
    return mask & dilate_with_ball(radii_mm >= radius_mm, GRID_SPACING_MM, radius_mm + GRID_SPACING_MM / 2)


@cache
def _list_directions(count: int) -> Array:
    """Return `count` evenly spread unit vectors, from a Fibonacci lattice on the sphere."""
    heights = 1 - (2 * np.arange(count) + 1) / count
    angles = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
