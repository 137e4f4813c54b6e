"""Finds the lesion at a click from the images alone.

Regions of several sizes compete with the liver around them (after Chan and Vese, with a prior on the shape), and the
region with the highest contrast across its boundary wins. The constants were chosen on real CT of training patients.
"""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from processing.core.phases import Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, Grid, Volume
from processing.review.mask_editing.crops import find_nearest_voxel
from processing.review.mask_editing.patches import (
    MIN_REGION_VOXELS,
    RING_WIDTH,
    VARIANCE_EPSILON,
    Patch,
    compute_evidence,
    compute_radius_mm,
    sample_patch,
)

CANDIDATE_RADII_MM = (4, 6, 9, 13, 19, 28, 42, 62)
SAMPLES_PER_RADIUS = 6
HALF_EXTENT_RADII = 2.4
ITERATION_COUNT = 4
EDGE_WIDTH_VOXELS = 3
SHAPE_WEIGHT = 2.2
SIZE_PREFERENCE_EXPONENT = 0.25
"""A small region reaches a high contrast by chance, so scores grow with this power of the radius."""
OFFSET_PENALTY = 2.0
"""Per radius between the click and the centroid: readers click near the middle of a lesion."""


def find_best_region(phases: Mapping[Phase, RegisteredVolume], liver_mask: Volume, click_mm: Array) -> Volume:
    """Return a level function that is positive inside the best of the regions around `click_mm`."""
    candidates = []
    for radius_mm in CANDIDATE_RADII_MM:
        grid = Grid.create_covering(click_mm[None], [radius_mm / SAMPLES_PER_RADIUS] * 3, HALF_EXTENT_RADII * radius_mm)
        patch = sample_patch(phases, liver_mask, grid, radius_mm)
        levels = _grow_region(patch, click_mm, radius_mm)
        candidates.append(
            (_score_region(patch, Volume(levels > 0, grid), click_mm), Volume(levels.astype(np.float32), grid))
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _grow_region(patch: Patch, click_mm: Array, radius_mm: float) -> Array:
    """Iterate from a ball at `click_mm`. The shape prior is the ball with the region's centroid and volume."""
    centre_mm = click_mm
    shape_prior = 1 - np.sqrt(patch.compute_squared_distances(centre_mm)) / radius_mm
    levels = shape_prior
    for _ in range(ITERATION_COUNT):
        evidence = compute_evidence(patch, levels > 0, shape_prior > -RING_WIDTH, radius_mm)
        updated = _keep_component(evidence + SHAPE_WEIGHT * shape_prior, find_nearest_voxel(patch.grid, click_mm))
        region = Volume(updated > 0, patch.grid)
        if np.count_nonzero(region.voxels) < MIN_REGION_VOXELS:
            break
        levels = updated
        centre_mm = region.compute_centroid()
        radius_mm = compute_radius_mm(region)
        shape_prior = 1 - np.sqrt(patch.compute_squared_distances(centre_mm)) / radius_mm
    return levels


def _score_region(patch: Patch, region: Volume, click_mm: Array) -> float:
    """Return the contrast across the boundary, weighted by the noise, the size and the closeness to the click."""
    inner_band = region.voxels & ~ndimage.binary_erosion(region.voxels, iterations=EDGE_WIDTH_VOXELS)
    outer_band = (
        ndimage.binary_dilation(region.voxels, iterations=EDGE_WIDTH_VOXELS) & ~region.voxels & patch.is_liver_interior
    )
    if min(np.count_nonzero(inner_band), np.count_nonzero(outer_band)) < MIN_REGION_VOXELS:
        return 0.0
    inner_values = patch.intensities[:, inner_band]
    outer_values = patch.intensities[:, outer_band]
    contrasts = np.median(inner_values, axis=1) - np.median(outer_values, axis=1)
    variances = inner_values.var(axis=1) + outer_values.var(axis=1) + VARIANCE_EPSILON
    radius_mm = compute_radius_mm(region)
    relative_offset = np.linalg.norm(region.compute_centroid() - click_mm) / radius_mm
    weight = radius_mm**SIZE_PREFERENCE_EXPONENT * np.exp(-OFFSET_PENALTY * relative_offset)
    # Coarse patches average the noise away, so the full ratio would favour large regions of almost no contrast.
    return float(np.sqrt((contrasts**2 / np.sqrt(variances)).sum()) * weight)


def _keep_component(levels: Array, voxel: tuple[int, ...]) -> Array:
    """Return `levels`, positive only in the component at `voxel`, whose holes are filled."""
    labels, _ = ndimage.label(levels > 0)
    background_labels, _ = ndimage.label(np.pad(labels == 0, 1, constant_values=True))
    labels, _ = ndimage.label(background_labels[1:-1, 1:-1, 1:-1] != 1)
    is_kept = (labels == labels[voxel]) & (labels > 0)
    return np.where(is_kept, np.abs(levels), -np.abs(levels))
