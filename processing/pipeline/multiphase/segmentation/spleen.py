"""The volume of the spleen, from the organ model's low-resolution output."""

from processing.core.masks import keep_largest_component, threshold_volume
from processing.core.volume import Grid
from processing.pipeline.multiphase.segmentation.coverage import MAX_UNCLIPPED_EDGE_CM2, measure_edge_area_cm2
from processing.pipeline.multiphase.segmentation.organs import OrganProbabilities

MIN_SPLEEN_ML = 30
"""A smaller mask is more likely a segmentation error, for example after splenectomy."""


def measure_spleen_ml(organs: OrganProbabilities, image_grid: Grid) -> float | None:
    """Return None if no spleen was found, or if it extends beyond `image_grid`."""
    spleen = organs.spleen.with_voxels(keep_largest_component(organs.spleen.voxels))
    volume_ml = threshold_volume(spleen).volume_ml
    if volume_ml < MIN_SPLEEN_ML or measure_edge_area_cm2(image_grid, spleen) > MAX_UNCLIPPED_EDGE_CM2:
        return None
    return volume_ml
