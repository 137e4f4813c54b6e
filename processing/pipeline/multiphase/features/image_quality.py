"""Measurements of the phases themselves: blood pool contrast, arterial timing, and motion artefacts near a lesion."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from processing.core.concurrency import map_in_threads
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.robust_statistics import compute_robust_std
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.context import PORTAL_VEIN_LABEL, AnalysisContext
from processing.pipeline.multiphase.features.filters import blur_slices, compute_local_mean, erode_with_box

LIVER_EROSION_RADII_VOXELS = (0, 3, 3)

# Blood pool and arterial timing.
VEIN_GRID_SPACING_MM = (6, 2, 2)
MIN_VEIN_SEARCH_VOXELS = 2000
VEIN_SIGMA_MM = 1.2
SHADING_SIGMA_MM = 12
VEIN_PERCENTILE = 99.5
"""Liver voxels above this percentile of portal venous enhancement are veins."""
SEGMENTED_VEIN_PERCENTILE = 95
"""Voxels of the portal vein mask below this percentile are partial volume or thrombus."""
MIN_PORTAL_BRANCH_VOXELS = 30
MIN_ARTERIAL_VEIN_ENHANCEMENT = 0.45
"""As a fraction of the portal venous enhancement of the veins. Below it, the arterial phase is too early."""

# Motion artefacts.
MIN_MOTION_SEARCH_VOXELS = 300
MAX_MOTION_SEARCH_SLICES = 12
MAX_MOTION_SAMPLE_COUNT = 20_000
FINE_SIGMA_MM = 1.5
COARSE_SIGMA_MM = 10
MAX_HETEROGENEITY = {Modality.MR: 0.05, Modality.CT: 0.1}
"""The standard deviation of the band-pass filtered liver, as a fraction of its intensity. Vessels and uneven
perfusion reach 0.06 in real CT without motion."""
MAX_HETEROGENEITY_RATIO = 2.0
"""Relative to the most homogeneous phase. A phase must exceed both limits to be degraded."""
CT_INTENSITY_OFFSET_HU = 100
"""Added to the liver intensity on CT, so that the same relative limits apply as on MRI."""


def measure_blood_pool(context: AnalysisContext, parenchyma: Volume) -> AnalysisContext:
    """Return `context` with `blood_pool_contrast` and `is_arterial_too_early`, or unchanged if they are not measurable.

    The intrahepatic veins are used, because their contrast to the adjacent liver is independent of coil shading.
    """
    grid = Grid.create_covering(parenchyma.compute_foreground_corners(), VEIN_GRID_SPACING_MM)
    liver_mask = erode_with_box(parenchyma.resample(grid).voxels, LIVER_EROSION_RADII_VOXELS)
    if Phase.PORTAL not in context.phases or liver_mask.sum() < MIN_VEIN_SEARCH_VOXELS:
        return context

    def measure_excess_contrast(volume: RegisteredVolume) -> Array:
        """Return the contrast of each liver voxel to its neighbourhood, with 0 for isointense."""
        voxels = blur_slices(volume.resample_to(grid).voxels, grid, VEIN_SIGMA_MM)
        local_means = compute_local_mean(voxels, liver_mask & np.isfinite(voxels), grid, SHADING_SIGMA_MM)
        if context.modality is Modality.CT:
            return (voxels - local_means)[liver_mask]
        return (voxels / local_means.clip(1e-6) - 1)[liver_mask]

    excess = dict(zip(context.phases, map_in_threads(measure_excess_contrast, context.phases.values()), strict=True))
    # Structures that are bright before contrast are not veins.
    precontrast_excess = excess.get(Phase.PRE, 0)
    portal_enhancement = excess[Phase.PORTAL] - precontrast_excess
    vein_scores = np.minimum(portal_enhancement, excess[Phase.PORTAL])
    is_vein = vein_scores >= np.nanpercentile(vein_scores, VEIN_PERCENTILE)
    neutral_contrast = 1 if context.modality is Modality.MR else 0
    blood_pool_contrast: dict[Phase, float] = {
        phase: float(np.nanmedian(excess[phase][is_vein])) + neutral_contrast
        for phase in (Phase.PORTAL, Phase.DELAYED)
        if phase in excess
    }
    context = replace(context, blood_pool_contrast=blood_pool_contrast)
    are_veins_visible = blood_pool_contrast[Phase.PORTAL] >= context.thresholds.aphe
    if Phase.ARTERIAL not in excess or not are_veins_visible:
        return context

    arterial_excesses = (excess[Phase.ARTERIAL], *map(measure_excess_contrast, context.other_arterial))
    is_branch = _select_portal_branches(context, vein_scores, Volume(liver_mask, grid))
    # The median ignores the arteries that run beside the portal branches.
    arterial_enhancement = np.nanmax(
        [np.nanmedian((values - precontrast_excess)[is_branch]) for values in arterial_excesses]
    )
    enhancement_fraction = arterial_enhancement / np.nanmedian(portal_enhancement[is_branch])
    return replace(context, is_arterial_too_early=bool(enhancement_fraction < MIN_ARTERIAL_VEIN_ENHANCEMENT))


def _select_portal_branches(context: AnalysisContext, vein_scores: Array, liver: Volume) -> Array:
    """Return which voxels of `liver` are opacified portal branches. `vein_scores` has one value per voxel.

    Without a portal vein mask they are the veins of the caudal half, because the hepatic veins converge cranially.
    """
    if context.veins:
        is_branch = context.veins.resample(liver.grid).voxels[liver.voxels] == PORTAL_VEIN_LABEL
        is_branch &= vein_scores >= np.nanpercentile(vein_scores, SEGMENTED_VEIN_PERCENTILE)
        if is_branch.sum() >= MIN_PORTAL_BRANCH_VOXELS:
            return is_branch
    is_caudal = np.arange(len(vein_scores)) < len(vein_scores) / 2
    return is_caudal & (vein_scores >= np.nanpercentile(vein_scores[is_caudal], VEIN_PERCENTILE))


def find_motion_degraded_phases(
    images: Mapping[Phase, Array], liver_mask: Array, grid: Grid, modality: Modality
) -> list[Phase]:
    """Return the phases in which ghosting makes the liver much more heterogeneous than in another phase."""
    interior_mask = erode_with_box(liver_mask, LIVER_EROSION_RADII_VOXELS)
    if interior_mask.sum() < MIN_MOTION_SEARCH_VOXELS or len(images) < 2:
        return []
    slice_indices = np.flatnonzero(interior_mask.any(axis=(1, 2)))
    slice_indices = slice_indices[:: math.ceil(len(slice_indices) / MAX_MOTION_SEARCH_SLICES)]
    images = {phase: image[slice_indices] for phase, image in images.items()}
    liver_mask = liver_mask[slice_indices]
    interior_mask = interior_mask[slice_indices]
    sample_stride = math.ceil(np.count_nonzero(interior_mask) / MAX_MOTION_SAMPLE_COUNT)
    liver_level = max(np.median(image[interior_mask][::sample_stride]) for image in images.values())
    if modality is Modality.CT:
        liver_level += CT_INTENSITY_OFFSET_HU
    heterogeneity_by_phase = {}
    for phase, image in images.items():
        fine_means = compute_local_mean(image, liver_mask, grid, FINE_SIGMA_MM)
        band_pass = fine_means - compute_local_mean(image, liver_mask, grid, COARSE_SIGMA_MM)
        heterogeneity_by_phase[phase] = (
            float(compute_robust_std(band_pass[interior_mask][::sample_stride])) / liver_level
        )
    limit = max(MAX_HETEROGENEITY[modality], MAX_HETEROGENEITY_RATIO * min(heterogeneity_by_phase.values()))
    return [phase for phase, heterogeneity in heterogeneity_by_phase.items() if heterogeneity > limit]
