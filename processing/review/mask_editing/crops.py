"""Masks that are crops of one grid."""

import numpy as np

from processing.core.masks import smooth_mask_boundary
from processing.core.volume import Array, Grid, Volume, is_empty_box

OUTLINE_MARGIN_VOXELS = 2


def pad_or_crop(volume: Volume, grid: Grid) -> Array:
    """Return the voxels of `volume` on `grid`, which has the same lattice, with zeros outside `volume`."""
    voxels = np.zeros(grid.shape, volume.voxels.dtype)
    overlap = grid.compute_bounding_box(volume.grid.corners)
    if not is_empty_box(overlap):
        voxels[overlap] = volume.voxels[volume.grid.compute_bounding_box(grid.corners)]
    return voxels


def build_outline(mask: Volume) -> Volume:
    """Return a non-empty boolean `mask` as a smooth outline on a tight crop of its grid."""
    margins_mm = OUTLINE_MARGIN_VOXELS * mask.grid.spacing
    cropped = mask.crop(mask.grid.compute_bounding_box(mask.compute_foreground_corners(), margins_mm))
    return cropped.with_voxels(smooth_mask_boundary(cropped.voxels))


def compute_working_grid(points_mm: Array, grid: Grid, margin_mm: float) -> Grid:
    """Return the crop of `grid` that holds `points_mm` with `margin_mm` on every side."""
    return grid.crop(grid.compute_bounding_box(points_mm, margin_mm))


def find_nearest_voxel(grid: Grid, point_mm: Array) -> tuple[int, ...]:
    indices = np.rint(grid.map_patient_to_indices(point_mm)).clip(0, np.array(grid.shape) - 1)
    return tuple(indices.astype(int).tolist())
