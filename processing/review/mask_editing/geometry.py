"""Edits that depend on shape alone. Outlines are above 0.5 inside, on crops of the case's grid."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.segmentation import watershed

from processing.core.errors import InputError
from processing.core.masks import FOREGROUND_THRESHOLD, threshold_volume
from processing.core.volume import Array, Grid, Volume, is_empty_box
from processing.review.mask_editing.crops import build_outline, compute_working_grid, pad_or_crop

EDGE_WIDTH_PIXELS = 2
PATH_STEP_FRACTION = 0.2
"""A stroke is sampled in steps of this fraction of the brush radius."""
MAX_PATH_SAMPLES = 20_000
WORKING_MARGIN_MM = 4
MAX_MERGE_GAP_MM = 10
MAX_DISTANCE_SAMPLES = 96
"""Distance maps for a split are computed on at most about this many samples per axis."""


def rasterize_spherical_stroke(point_indices: Array, radius_mm: float, grid: Grid) -> Volume | None:
    """Return the coverage in [0, 1] of a ball moved through `point_indices`, or None if it misses `grid`.

    `point_indices` has shape (n, 3). Coverage falls linearly through 0.5 at `radius_mm` from the path.
    """
    points_mm = grid.map_indices_to_patient(point_indices)
    edge_width_mm = EDGE_WIDTH_PIXELS * grid.spacing[1:].mean()
    reach_mm = radius_mm + edge_width_mm
    box = grid.compute_bounding_box(points_mm, reach_mm)
    if is_empty_box(box):
        return None
    arc_lengths_mm = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points_mm, axis=0), axis=1))])
    sample_count = min(int(arc_lengths_mm[-1] / (PATH_STEP_FRACTION * radius_mm)) + 2, MAX_PATH_SAMPLES)
    positions_mm = np.linspace(0, arc_lengths_mm[-1], sample_count)
    path_mm = np.column_stack([np.interp(positions_mm, arc_lengths_mm, coordinates) for coordinates in points_mm.T])
    stroke_grid = grid.crop(box)
    voxel_centres_mm = stroke_grid.map_indices_to_patient(np.moveaxis(np.indices(stroke_grid.shape), 0, -1))
    distances_mm, _ = KDTree(path_mm).query(voxel_centres_mm, distance_upper_bound=reach_mm)
    coverage = np.clip(FOREGROUND_THRESHOLD + (radius_mm - distances_mm) / edge_width_mm, 0, 1)
    return Volume(coverage.astype(np.float32), stroke_grid)


def interpolate_slices(outline: Volume, grid: Grid, slice_range: tuple[int, int] | None = None) -> Volume:
    """Fill the empty slices between the drawn ones, or replace all slices strictly inside `slice_range`.

    `slice_range` holds two slice indices of `grid`. Shapes are blended by signed distance about a moving centroid.
    """
    mask = threshold_volume(outline)
    working_grid = compute_working_grid(mask.grid.corners, grid, WORKING_MARGIN_MM)
    voxels = pad_or_crop(mask, working_grid)
    drawn_slices = np.flatnonzero(voxels.any(axis=(1, 2))).tolist()
    if slice_range:
        slice_offset = round(float(grid.map_patient_to_indices(working_grid.origin)[0]))
        key_slices = sorted(index - slice_offset for index in slice_range)
        if not set(key_slices) <= set(drawn_slices):
            raise InputError("the observation must be drawn on both slices")
    else:
        key_slices = drawn_slices
    gaps = [(first, last) for first, last in itertools.pairwise(key_slices) if last - first > 1]
    if not gaps:
        raise InputError("there is no slice to fill; draw the observation on two slices with others between them")
    for first, last in gaps:
        voxels[first + 1 : last] = _blend_sections(voxels[first], voxels[last], last - first, grid.spacing[1:])
    return build_outline(Volume(voxels, working_grid))


def split_outline(outline: Volume, grid: Grid, point_indices: Array | None = None) -> list[Volume]:
    """Return the connected components, largest first, or one part for each of `point_indices` (shape (n, 3)).

    Parts meet at the narrowest neck between the points, or halfway where there is none.
    """
    mask = threshold_volume(outline)
    if point_indices is None or len(point_indices) == 0:
        part_labels, part_count = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
        labels = (np.argsort(-np.bincount(part_labels.ravel())[1:], kind="stable") + 1).tolist()
    else:
        part_count = len(point_indices)
        part_labels = _partition_at_necks(mask, grid.map_indices_to_patient(point_indices))
        labels = list(range(1, part_count + 1))
    if part_count < 2:
        raise InputError("the observation is in one piece; click once in each part to split it")
    return [build_outline(mask.with_voxels(part_labels == label)) for label in labels]


def merge_outlines(outlines: Sequence[Volume], grid: Grid) -> Volume:
    """Return the union of `outlines`. Raise InputError if they form groups more than MAX_MERGE_GAP_MM apart."""
    masks = [threshold_volume(outline) for outline in outlines]
    surfaces = [mask.with_voxels(mask.voxels & ~ndimage.binary_erosion(mask.voxels)) for mask in masks]
    joined_points_mm, *remaining = (surface.get_foreground_points() for surface in surfaces)
    while remaining:
        tree = KDTree(joined_points_mm)
        gaps_mm = [tree.query(points_mm)[0].min() for points_mm in remaining]
        if min(gaps_mm) > MAX_MERGE_GAP_MM:
            raise InputError(f"the observations are {min(gaps_mm):.0f} mm apart; the limit is {MAX_MERGE_GAP_MM} mm")
        joined_points_mm = np.concatenate([joined_points_mm, remaining.pop(int(np.argmin(gaps_mm)))])
    working_grid = compute_working_grid(np.concatenate([mask.grid.corners for mask in masks]), grid, WORKING_MARGIN_MM)
    return build_outline(Volume(np.any([pad_or_crop(mask, working_grid) for mask in masks], axis=0), working_grid))


def _blend_sections(first: Array, last: Array, step_count: int, spacing_mm: Array) -> Array:
    """Return the `step_count` - 1 boolean sections between the 2D masks `first` and `last`."""
    displacement = np.subtract(ndimage.center_of_mass(last), ndimage.center_of_mass(first))
    first_distances = _compute_signed_distances(first, spacing_mm)
    last_distances = _compute_signed_distances(last, spacing_mm)
    sections = []
    for fraction in np.arange(1, step_count) / step_count:
        from_first = ndimage.shift(first_distances, fraction * displacement, order=1, cval=first_distances.min())
        from_last = ndimage.shift(last_distances, (fraction - 1) * displacement, order=1, cval=last_distances.min())
        sections.append((1 - fraction) * from_first + fraction * from_last > 0)
    return np.array(sections)


def _compute_signed_distances(mask: Array, spacing_mm: Array) -> Array:
    """Return the distance in mm to the boundary of `mask`, positive inside."""
    return ndimage.distance_transform_edt(mask, spacing_mm) - ndimage.distance_transform_edt(~mask, spacing_mm)


def _partition_at_necks(mask: Volume, points_mm: Array) -> Array:
    """Label each voxel of `mask` with the number, from 1, of the point that it belongs to."""
    if not mask.grid.contains(points_mm).all():
        raise InputError("each click must lie inside the observation")
    indices = np.rint(mask.grid.map_patient_to_indices(points_mm)).astype(int).clip(0, np.array(mask.grid.shape) - 1)
    if not mask.voxels[tuple(indices.T)].all():
        raise InputError("each click must lie inside the observation")
    strides = np.ceil(np.array(mask.grid.shape) / MAX_DISTANCE_SAMPLES).astype(int)
    coarse_mask = mask.voxels[:: strides[0], :: strides[1], :: strides[2]].copy()
    coarse_indices = indices // strides
    if len(np.unique(coarse_indices, axis=0)) < len(indices):
        raise InputError("two clicks are too close together")
    markers = np.zeros(coarse_mask.shape, np.int32)
    markers[tuple(coarse_indices.T)] = np.arange(1, len(indices) + 1)
    coarse_mask |= markers > 0
    spacing_mm = mask.grid.spacing * strides
    depths_mm = ndimage.distance_transform_edt(np.pad(coarse_mask, 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    marker_distances_mm = ndimage.distance_transform_edt(markers == 0, spacing_mm)
    coarse_labels = watershed(marker_distances_mm - depths_mm, markers, mask=coarse_mask)
    # Components without a click, and voxels between the coarse samples, take the nearest label.
    nearest = ndimage.distance_transform_edt(
        coarse_labels == 0, spacing_mm, return_distances=False, return_indices=True
    )
    fine_indices = np.ix_(*(np.arange(size) // stride for size, stride in zip(mask.grid.shape, strides, strict=True)))
    return coarse_labels[tuple(nearest)][fine_indices] * mask.voxels
