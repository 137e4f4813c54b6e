"""Rejects strokes and clicks that are probably accidental."""

import numpy as np
from scipy import ndimage

from processing.core.errors import InputError
from processing.core.masks import threshold_volume
from processing.core.phases import Modality
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.context import AnalysisContext
from processing.review.mask_editing.crops import pad_or_crop

MAX_SLICE_GAP_MM = 25
"""A stroke may be this far above or below its lesion, so that the slices between can be interpolated."""
MAX_LIVER_DISTANCE_MM = 30
"""The liver mask may lack an exophytic tumour, so a new lesion may start this far outside it."""
TISSUE_SAMPLE_RADIUS_MM = 2
MAX_AIR_HU = -300
MAX_AIR_SIGNAL_FRACTION = 0.1
"""Of the liver's signal, on MRI."""
MAX_CLICK_DISTANCE_MM = 30


def require_stroke_near_lesion(coverage: Volume, outline: Volume, grid: Grid, number: int) -> None:
    """Raise InputError unless the stroke touches the lesion's projection from within MAX_SLICE_GAP_MM."""
    margins_mm = (MAX_SLICE_GAP_MM, *grid.spacing[1:])
    search_grid = grid.crop(grid.compute_bounding_box(coverage.grid.corners, margins_mm))
    lesion_projection = pad_or_crop(threshold_volume(outline), search_grid).any(axis=0)
    stroke_projection = pad_or_crop(threshold_volume(coverage), search_grid).any(axis=0)
    if not (ndimage.binary_dilation(stroke_projection) & lesion_projection).any():
        raise InputError(f"the stroke does not touch observation {number}; use Add lesion for a separate one")


def require_click_near_lesion(point_mm: Array, outline: Volume, number: int) -> None:
    if not _is_near_mask(point_mm, threshold_volume(outline), MAX_CLICK_DISTANCE_MM):
        raise InputError(f"the click is more than {MAX_CLICK_DISTANCE_MM} mm from observation {number}")


def require_seed_in_liver(seed_mm: Array, context: AnalysisContext, liver_mask: Volume, liver_level: float) -> None:
    """Raise InputError if `seed_mm` is far from the liver, or outside it and in air.

    `liver_level` is the liver's intensity in the reference phase.
    """
    if not context.grid.contains(seed_mm) or not _is_near_mask(seed_mm, liver_mask, MAX_LIVER_DISTANCE_MM):
        raise InputError("that point is outside the liver; if the liver's mask is wrong, correct it first")
    if _is_near_mask(seed_mm, liver_mask, context.grid.spacing.max()):
        return
    reference = context.phases[context.reference].source
    intensities = reference.voxels[reference.grid.compute_bounding_box(seed_mm[None], TISSUE_SAMPLE_RADIUS_MM)]
    max_air_intensity = MAX_AIR_HU if context.modality is Modality.CT else MAX_AIR_SIGNAL_FRACTION * liver_level
    if not np.median(intensities) > max_air_intensity:
        raise InputError("that point is outside the liver, and shows no tissue")


def _is_near_mask(point_mm: Array, mask: Volume, max_distance_mm: float) -> bool:
    nearby_mask = mask.crop(mask.grid.compute_bounding_box(point_mm[None], max_distance_mm))
    distances_mm = np.linalg.norm(nearby_mask.get_foreground_points() - point_mm, axis=1)
    return bool((distances_mm <= max_distance_mm).any())
