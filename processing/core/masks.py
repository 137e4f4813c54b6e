"""Operations on masks and label maps."""

import numpy as np
from scipy import ndimage

from processing.core.volume import Array, Volume, find_foreground_box

LIVER_LABEL = 1
LESION_LABEL = 2
FOREGROUND_THRESHOLD = 0.5
MIN_LIVER_COVERAGE = 0.75
"""A segment without a meaningful name is the liver if it covers more than this fraction of the predicted liver."""
BOUNDARY_SIGMA_PIXELS = 0.8


def threshold_volume(probabilities: Volume) -> Volume:
    """Return the boolean mask of the voxels above FOREGROUND_THRESHOLD."""
    return probabilities.with_voxels(probabilities.voxels > FOREGROUND_THRESHOLD)


def covers_liver(mask: Array, liver_mask: Array) -> bool:
    """Return whether `mask` covers more than MIN_LIVER_COVERAGE of a non-empty `liver_mask`. Both are boolean."""
    return bool((mask & liver_mask).sum() > MIN_LIVER_COVERAGE * liver_mask.sum())


def compute_dice(first_mask: Array, second_mask: Array) -> float:
    """Return the Dice coefficient of two boolean masks, or 0 if both are empty."""
    return 2 * int((first_mask & second_mask).sum()) / max(int(first_mask.sum() + second_mask.sum()), 1)


def keep_largest_component(probabilities: Array) -> Array:
    """Return 3D `probabilities` with every connected component but the largest set to 0, and its holes set to 1.

    Components are 6-connected voxels above FOREGROUND_THRESHOLD. A border of one voxel keeps its probabilities.
    """
    result = np.zeros_like(probabilities)
    is_foreground = probabilities > FOREGROUND_THRESHOLD
    if not is_foreground.any():
        return result
    box = find_foreground_box(is_foreground, margin_voxels=1)
    component_labels, _ = ndimage.label(is_foreground[box])
    component_mask = component_labels == np.bincount(component_labels[is_foreground[box]]).argmax()
    result[box] = probabilities[box] * ndimage.maximum_filter(component_mask, size=3)
    # The padding joins the exterior into label 1. One labelling pass is faster than the iterative binary_fill_holes.
    background_labels, _ = ndimage.label(np.pad(~component_mask, 1, constant_values=True))
    result[box][(background_labels > 1)[1:-1, 1:-1, 1:-1]] = 1
    return result


def smooth_mask_boundary(mask: Array) -> Array:
    """Return in-plane smoothed probabilities that exceed FOREGROUND_THRESHOLD exactly where the 3D `mask` is true.

    Their contour lacks the staircase of a binary mask, whose corners would add to a measured diameter.
    """
    smoothed = ndimage.gaussian_filter(mask.astype(np.float32), (0, BOUNDARY_SIGMA_PIXELS, BOUNDARY_SIGMA_PIXELS))
    return np.where(mask, smoothed.clip(0.51), smoothed.clip(None, 0.49))


def compute_sector_indices(region_mask: Array, centre_mask: Array, sector_count: int) -> Array:
    """Return the angular sector around the centroid of `centre_mask` for each true pixel of the 2D `region_mask`."""
    rows, columns = (np.argwhere(region_mask) - np.argwhere(centre_mask).mean(axis=0)).T
    return np.floor((np.arctan2(rows, columns) / np.pi + 1) * sector_count / 2).astype(int) % sector_count
