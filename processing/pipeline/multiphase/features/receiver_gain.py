"""The intensity scale of each MRI phase relative to the precontrast phase, and its uncertainty."""

from collections.abc import Mapping

import numpy as np

from processing.core.intensity import estimate_tissue_level
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid

GAIN_GRID_SPACING_MM = (10, 8, 8)
GAIN_GRID_INSET_MM = 10
MIN_BODY_INTENSITY_FRACTION = 0.3
"""Voxels below this fraction of the tissue level are air."""
UNENHANCED_TISSUE_PERCENTILE = 15
"""The percentile of the postcontrast-to-precontrast ratio that represents fat and fluid, which do not enhance."""
UNSCALED_GAIN_RANGE = (0.85, 1.4)
"""The estimated receiver gains of simulated exams whose true gain is 1. The tissue that gives them enhances too."""


def estimate_receiver_gains(phases: Mapping[Phase, RegisteredVolume], modality: Modality) -> dict[Phase, float]:
    """Return each phase's intensity scale relative to the precontrast phase. Empty for CT or without that phase."""
    if modality is Modality.CT or Phase.PRE not in phases:
        return {}
    corners_mm = phases[Phase.PRE].source.grid.corners
    grid = Grid.create_covering(corners_mm, GAIN_GRID_SPACING_MM, margin_mm=-GAIN_GRID_INSET_MM)
    images = {phase: volume.source.resample(grid).voxels for phase, volume in phases.items()}
    pre_image = images[Phase.PRE]
    body_mask = pre_image > MIN_BODY_INTENSITY_FRACTION * estimate_tissue_level(pre_image)
    gains = {}
    for phase, image in images.items():
        valid_mask = body_mask & (image > 0)
        ratios = image[valid_mask] / pre_image[valid_mask]
        gains[phase] = float(np.percentile(ratios, UNENHANCED_TISSUE_PERCENTILE)) if ratios.size else 1.0
    return gains


def compute_lowest_gains(estimated_gains: Mapping[Phase, float]) -> dict[Phase, float]:
    """Return the lowest receiver gains that can give `estimated_gains`. An overestimate cancels true enhancement."""
    min_unscaled_gain, max_unscaled_gain = UNSCALED_GAIN_RANGE
    return {
        phase: min(gain, 1) if min_unscaled_gain <= gain <= max_unscaled_gain else gain / max_unscaled_gain
        for phase, gain in estimated_gains.items()
    }
