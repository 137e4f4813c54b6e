"""The veins, the gallbladder and the aorta."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from processing.core.concurrency import map_in_threads
from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.volume import Array, Grid, Volume, find_foreground_box, is_empty_box

STRUCTURE_NAMES = ("portal_vein", "hepatic_veins", "gallbladder", "aorta")
"""The optional outputs of the organ network and the lesion network, in order, after their other outputs."""
MIN_COMPONENT_ML = {"portal_vein": 0.15, "hepatic_veins": 0.15, "gallbladder": 2.0, "aorta": 5.0}
CROP_MARGIN_MM = 3


@dataclass(frozen=True, eq=False)
class StructureMasks:
    """Boolean masks, each on its own crop of the reference grid. They cover the liver's bounding box at most.

    A field is None if the model has no such output, and an empty mask if the structure was not found.
    """

    portal_vein: Volume | None = None
    hepatic_veins: Volume | None = None
    gallbladder: Volume | None = None
    aorta: Volume | None = None


def build_structure_masks(probabilities: Mapping[str, Volume], reference_grid: Grid) -> StructureMasks:
    """Threshold `probabilities`, whose keys are among STRUCTURE_NAMES, and drop small components."""
    masks = map_in_threads(
        lambda name: _build_mask(probabilities[name], MIN_COMPONENT_ML[name], reference_grid), probabilities
    )
    return StructureMasks(**dict(zip(probabilities, masks, strict=True)))


def _build_mask(probabilities: Volume, min_component_ml: float, reference_grid: Grid) -> Volume:
    is_foreground = probabilities.voxels > FOREGROUND_THRESHOLD
    is_dropped = _select_small_components(is_foreground, min_component_ml / probabilities.grid.voxel_ml)
    selected_mask = probabilities.with_voxels(is_foreground & ~is_dropped)
    if selected_mask.voxels.any():
        box = reference_grid.compute_bounding_box(selected_mask.compute_foreground_corners(), CROP_MARGIN_MM)
        if not is_empty_box(box):
            cleaned = probabilities.with_voxels(probabilities.voxels * ~is_dropped)
            resampled = cleaned.resample(reference_grid.crop(box), antialias=False)
            return resampled.with_voxels(resampled.voxels > FOREGROUND_THRESHOLD)
    return Volume(np.zeros((1, 1, 1), bool), reference_grid.crop((slice(0, 1),) * 3))


def _select_small_components(mask: Array, min_voxel_count: float) -> Array:
    is_small = np.zeros_like(mask)
    if mask.any():
        box = find_foreground_box(mask)
        voxel_labels = ndimage.label(mask[box], np.ones((3, 3, 3)))[0][mask[box]]
        is_small[box][mask[box]] = (np.bincount(voxel_labels) < min_voxel_count)[voxel_labels]
    return is_small
