"""Segments a lesion in 3D from a first click, and refines an outline with each further positive or negative one.

The refinement is a weighted sum of the distance to the outline, the click and the evidence of the images.
The weights are near those of a logistic regression on simulated clicks in real CT of training and validation patients.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from processing.core.errors import InputError
from processing.core.masks import FOREGROUND_THRESHOLD, threshold_volume
from processing.core.phases import Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.context import AnalysisContext
from processing.review.mask_editing.crops import (
    build_outline,
    compute_working_grid,
    find_nearest_voxel,
    pad_or_crop,
)
from processing.review.mask_editing.patches import RING_WIDTH, compute_evidence, compute_radius_mm, sample_patch
from processing.review.mask_editing.region_competition import find_best_region

SAMPLES_PER_RADIUS = 9
MARGIN_RADII = 0.9
MIN_CLICK_SIGMA_RADII = 0.8
CLICK_SIGMA_PER_DISTANCE = 1.5
CLICK_SIGMA_OFFSET_MM = 1.5
CLICK_OVERSHOOT = 1.8
"""A reader clicks in the middle of an error, so the boundary lies about this multiple of the click's distance away."""
MIN_INFLUENCE = 0.03
"""A click changes nothing where its Gaussian falls below this."""
SATURATION_SCALE_MM = 6.75
"""Distances saturate at the geometric mean of this length and the lesion's radius."""

DISTANCE_WEIGHT = 8.6
WIDE_CLICK_WEIGHT = 7.0
NARROW_CLICK_WEIGHT = 2.8
IMAGE_WEIGHT = 2.0


@dataclass(frozen=True)
class Click:
    indices: tuple[float, float, float]
    """(slice, row, column) on the grid of the case."""
    is_positive: bool


def segment_from_clicks(
    context: AnalysisContext,
    liver_mask: Volume,
    clicks: Sequence[Click],
    outline: Volume | None = None,
) -> Volume:
    """Return the outline of a new lesion at the first click, or `outline` refined by the last click.

    The result contains every positive click and no negative one. `liver_mask` includes the lesions.
    """
    grid = context.grid
    points_mm = grid.map_indices_to_patient([np.rint(click.indices) for click in clicks])
    if not grid.contains(points_mm).all():
        raise InputError("the click is outside the images")
    if outline is None:
        if not clicks[0].is_positive:
            raise InputError("the first click must be inside the lesion")
        levels = find_best_region(context.phases, liver_mask, points_mm[0])
        working_grid = compute_working_grid(np.concatenate([levels.grid.corners, points_mm]), grid, 0)
        mask = _resample_region(levels, working_grid)
    else:
        sign = 1 if clicks[-1].is_positive else -1
        distances, levels = _deform_region(context.phases, liver_mask, outline, points_mm[-1], sign)
        working_grid = compute_working_grid(np.concatenate([levels.grid.corners, points_mm]), grid, 0)
        mask = _apply_change(threshold_volume(outline), distances, levels, working_grid)
    for click, point_mm in zip(clicks, points_mm, strict=True):
        _enforce_click(mask, working_grid, point_mm, is_positive=click.is_positive)
    if not mask.any():
        raise InputError("the click would remove the whole observation; delete it instead")
    return build_outline(Volume(mask, working_grid))


def _resample_region(levels: Volume, grid: Grid) -> Array:
    return levels.resample(grid, fill_value=-1, antialias=False).voxels > 0


def _apply_change(mask: Volume, old_levels: Volume, new_levels: Volume, grid: Grid) -> Array:
    """Return `mask` on `grid`, changed only where the coarse level functions differ, so that its details remain."""
    region = _resample_region(new_levels, grid)
    return np.where(region == _resample_region(old_levels, grid), pad_or_crop(mask, grid), region)


def _deform_region(
    phases: Mapping[Phase, RegisteredVolume],
    liver_mask: Volume,
    outline: Volume,
    click_mm: Array,
    sign: int,
) -> tuple[Volume, Volume]:
    """Return level functions that are positive inside `outline`, before and after a click with `sign` 1 or -1."""
    mask = threshold_volume(outline)
    corners_mm = np.concatenate([mask.compute_foreground_corners(), click_mm[None]])
    radius_mm = max(compute_radius_mm(mask), np.ptp(corners_mm, axis=0).max() / 3)
    spacing_mm = radius_mm / SAMPLES_PER_RADIUS
    grid = Grid.create_covering(corners_mm, [spacing_mm] * 3, MARGIN_RADII * radius_mm)
    patch = sample_patch(phases, liver_mask, grid, radius_mm)
    region = outline.resample(grid, antialias=False).voxels > FOREGROUND_THRESHOLD
    distances_mm = _compute_signed_distances(region, spacing_mm)

    voxel = find_nearest_voxel(grid, click_mm)
    error_mm = max(-sign * distances_mm[voxel], spacing_mm / 2)
    squared_distances = patch.compute_squared_distances(click_mm)
    wide_sigma_mm = max(CLICK_SIGMA_PER_DISTANCE * error_mm, MIN_CLICK_SIGMA_RADII * radius_mm)
    wide_influence = np.exp(-squared_distances / (2 * wide_sigma_mm**2))
    narrow_influence = np.exp(-squared_distances / (2 * (error_mm + CLICK_SIGMA_OFFSET_MM) ** 2))
    expected_mm = distances_mm + sign * CLICK_OVERSHOOT * error_mm * wide_influence
    evidence = compute_evidence(patch, expected_mm > 0, expected_mm > -RING_WIDTH * radius_mm, radius_mm)

    saturation_mm = np.sqrt(SATURATION_SCALE_MM * radius_mm)
    old_levels = DISTANCE_WEIGHT * np.tanh(distances_mm / saturation_mm)
    levels = old_levels + IMAGE_WEIGHT * evidence * np.sqrt(wide_influence)
    levels += sign * WIDE_CLICK_WEIGHT * np.tanh(error_mm / saturation_mm) * wide_influence
    levels += sign * NARROW_CLICK_WEIGHT * narrow_influence
    levels = _remove_islands(old_levels, np.where(wide_influence > MIN_INFLUENCE, levels, old_levels), voxel)
    return Volume(old_levels.astype(np.float32), grid), Volume(levels.astype(np.float32), grid)


def _compute_signed_distances(region: Array, spacing_mm: float) -> Array:
    """Return the distance in mm to the faces of the boundary voxels of `region`, positive inside."""
    inner_distances, outer_distances = (ndimage.distance_transform_edt(side) - 0.5 for side in (region, ~region))
    return np.where(region, inner_distances, -outer_distances) * spacing_mm


def _remove_islands(old_levels: Array, levels: Array, click_voxel: tuple[int, ...]) -> Array:
    """Return `levels` without new components that touch neither the old region nor the click."""
    labels, _ = ndimage.label(levels > 0)
    kept_labels = [0, labels[click_voxel], *np.unique(labels[old_levels > 0])]
    return np.where(np.isin(labels, kept_labels), levels, old_levels)


def _enforce_click(mask: Array, grid: Grid, point_mm: Array, *, is_positive: bool) -> None:
    """Set the neighbourhood of `point_mm` in `mask` to `is_positive`, unless its own voxel already has that value."""
    if mask[grid.compute_bounding_box(point_mm[None])].item() != is_positive:
        mask[grid.compute_bounding_box(point_mm[None], (0, *grid.spacing[1:]))] = is_positive
