"""Measurement of the organ and vessel intensities that identify the contrast phase of a volume."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from processing.core.intensity import prepare_intensities
from processing.core.masks import FOREGROUND_THRESHOLD, threshold_volume
from processing.core.volume import Array, Volume, apply_gaussian_blur
from processing.pipeline.multiphase.segmentation.organs import OrganProbabilities

MIN_ORGAN_ML = 30
MIN_ORGAN_PROBABILITY = 0.7
MAX_BACKGROUND_LIVER_PROBABILITY = 0.05

FAT_REFERENCE_SIGMA_MM = 12
MAX_FAT_RATIO = 0.5
"""Voxels below this fraction of their surroundings are fat in a fissure, which would count as dark veins."""
LIVER_EROSION_VOXELS = (3, 5, 5)
PARENCHYMA_SIGMA_MM = 8
VEIN_SIGMA_MM = (0, 1.2, 1.2)
VEIN_PERCENTILES = (1.5, 98.5)

MIN_AORTA_ML = 8
MIN_VEIN_ML = 2
AORTA_PERCENTILE = 60
VEIN_PERCENTILE = 75
"""Above the median, because the coarse masks of the vessels include their surroundings."""


@dataclass(frozen=True)
class OrganEnhancement:
    """Typical intensities in the image's unit. NaN for a tissue that was not found."""

    liver: float
    aorta: float
    spleen: float
    kidneys: float
    background: float
    """Fat and muscle, which enhance little and therefore measure the receiver gain."""
    veins: float
    """The sum of the VEIN_PERCENTILES of the high-pass filtered liver. Positive if the veins are enhanced."""
    portal_vein: float = np.nan
    hepatic_veins: float = np.nan


UNMEASURED_ENHANCEMENT = OrganEnhancement(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan)


def measure_organ_enhancement(image: Volume, organs: OrganProbabilities) -> OrganEnhancement:
    voxels = image.resample(organs.liver.grid, fill_value=np.nan).voxels
    return OrganEnhancement(
        liver=_measure_organ_median(voxels, organs.liver),
        aorta=_measure_vessel(image, organs.aorta, MIN_AORTA_ML, AORTA_PERCENTILE),
        spleen=_measure_organ_median(voxels, organs.spleen),
        kidneys=_measure_organ_median(voxels, organs.kidneys),
        background=_measure_background_median(voxels, organs),
        veins=_measure_vein_contrast(image, organs),
        portal_vein=_measure_vessel(image, organs.portal_vein, MIN_VEIN_ML, VEIN_PERCENTILE),
        hepatic_veins=_measure_vessel(image, organs.hepatic_veins, MIN_VEIN_ML, VEIN_PERCENTILE),
    )


def _measure_vessel(image: Volume, probabilities: Volume | None, min_volume_ml: float, percentile: float) -> float:
    """Sample `image` at its own resolution, since averaging onto the grid of `probabilities` would dilute a vessel."""
    if probabilities is None:
        return np.nan
    mask = threshold_volume(probabilities)
    if not mask.voxels.any():
        return np.nan
    image = image.crop(image.grid.compute_bounding_box(mask.compute_foreground_corners(), mask.grid.spacing.max()))
    if not image.voxels.size:
        return np.nan
    values = image.voxels[probabilities.resample(image.grid).voxels > FOREGROUND_THRESHOLD]
    if values.size * image.grid.voxel_ml < min_volume_ml:
        return np.nan
    return float(np.percentile(values, percentile))


def _measure_organ_median(voxels: Array, probabilities: Volume) -> float:
    values = voxels[(probabilities.voxels > MIN_ORGAN_PROBABILITY) & np.isfinite(voxels)]
    if values.size * probabilities.grid.voxel_ml < MIN_ORGAN_ML:
        return np.nan
    return float(np.median(values))


def _measure_background_median(voxels: Array, organs: OrganProbabilities) -> float:
    """Select the voxels by position rather than by intensity, so that they are the same tissue in every phase."""
    is_in_liver_box = np.zeros(voxels.shape, bool)
    is_in_liver_box[organs.liver.grid.compute_bounding_box(organs.liver_mask.compute_foreground_corners())] = True
    is_outside_liver = organs.liver.voxels < MAX_BACKGROUND_LIVER_PROBABILITY
    values = voxels[is_in_liver_box & is_outside_liver & (voxels > np.nanmin(voxels))]
    return float(np.median(values)) if values.size else np.nan


def _measure_vein_contrast(image: Volume, organs: OrganProbabilities) -> float:
    liver_box = image.grid.compute_bounding_box(organs.liver_mask.compute_foreground_corners())
    cropped = prepare_intensities(image.crop(liver_box))
    voxels = cropped.voxels
    grid = cropped.grid
    mask = organs.liver.resample(grid).voxels > FOREGROUND_THRESHOLD
    mask &= voxels > MAX_FAT_RATIO * apply_gaussian_blur(voxels, grid, FAT_REFERENCE_SIGMA_MM)
    mask = ndimage.minimum_filter(mask, LIVER_EROSION_VOXELS, mode="constant")
    if not mask.any():
        return np.nan
    weighted_sums = apply_gaussian_blur(voxels * mask, grid, PARENCHYMA_SIGMA_MM)[mask]
    weights = apply_gaussian_blur(mask.astype(np.float32), grid, PARENCHYMA_SIGMA_MM)[mask]
    high_pass = apply_gaussian_blur(voxels, grid, VEIN_SIGMA_MM)[mask] - weighted_sums / weights
    return float(np.percentile(high_pass, VEIN_PERCENTILES).sum())
