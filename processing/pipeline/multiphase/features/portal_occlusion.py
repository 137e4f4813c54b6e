"""Finds a thrombus that interrupts the main portal vein, at any distance from a mass.

The vein masks usually omit such a thrombus. It shows as soft tissue between two wide parts of the opacified vein.
"""

import threading
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from processing.core.phases import Modality, Phase
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.context import PORTAL_VEIN_LABEL, AnalysisContext
from processing.pipeline.multiphase.features.filters import (
    blur_volume,
    compute_inscribed_radii,
    dilate_with_ball,
    dilate_with_box,
)
from processing.pipeline.multiphase.features.vein_search import (
    GRID_SPACING_MM,
    MAX_VEIN_RADIUS_MM,
    SMOOTHING_SIGMA_MM,
    UnfilledVein,
)

GRID_MARGIN_MM = 6
LIVER_SHELL_RADII_VOXELS = (1, 3)
BLOOD_PERCENTILE = 75
"""Of the portal vein mask, which includes partial volume."""
MIN_PATENT_RADIUS_MM = 3.4
"""A thinner lumen is a collateral or an artery, and does not connect two parts of the vein."""
MIN_PART_RADIUS_MM = 4.4
MAX_GAP_MM = 70
CORRIDOR_RADIUS_MM = 20
"""The thrombus is searched within this distance of the shortest line between two parts."""
MIN_THROMBUS_RADIUS_MM = 5
MAX_CONTACT_DISTANCE_MM = 14
"""From the thrombus to the axis of each part."""
SHELL_WIDTH_MM = 6
MIN_EXTRAHEPATIC_SHELL_FRACTION = 0.15
MIN_THROMBUS_HU = 25
MIN_THROMBUS_TO_LIVER_RATIO = 0.4
"""Darker voxels are fat or bile, on CT and on MRI."""

_CANDIDATES_BY_CONTEXT: WeakKeyDictionary[AnalysisContext, list[UnfilledVein]] = WeakKeyDictionary()
"""The candidates depend on no mask that a reader edits, so they are computed once per exam."""
_CANDIDATES_LOCK = threading.Lock()


def find_portal_occlusion(context: AnalysisContext, label_map: Volume) -> UnfilledVein | None:
    """Return the widest thrombus, or None. `label_map` is nonzero in the liver and its lesions."""
    with _CANDIDATES_LOCK:
        if context not in _CANDIDATES_BY_CONTEXT:
            _CANDIDATES_BY_CONTEXT[context] = _list_candidates(context)
    occlusions = [item for item in _CANDIDATES_BY_CONTEXT[context] if _is_at_hilum(item.mask, label_map)]
    return max(occlusions, key=lambda occlusion: occlusion.calibre_mm, default=None)


def _list_candidates(context: AnalysisContext) -> list[UnfilledVein]:
    if not context.veins or Phase.PORTAL not in context.phases:
        return []
    portal_vein = context.veins.with_voxels(context.veins.voxels == PORTAL_VEIN_LABEL)
    if not portal_vein.voxels.any():
        return []
    grid = Grid.create_covering(portal_vein.compute_foreground_corners(), [GRID_SPACING_MM] * 3, GRID_MARGIN_MM)
    voxels = blur_volume(context.phases[Phase.PORTAL].resample_to(grid).voxels, grid, SMOOTHING_SIGMA_MM)
    vein_mask = portal_vein.resample(grid).voxels & np.isfinite(voxels)
    # Most of the tissue around the veins is liver.
    all_veins = context.veins.resample(grid).voxels > 0
    inner_mask, outer_mask = (dilate_with_box(all_veins, [radius] * 3) for radius in LIVER_SHELL_RADII_VOXELS)
    liver_mask = outer_mask & ~inner_mask & np.isfinite(voxels)
    if not vein_mask.any() or not liver_mask.any():
        return []
    liver_level = float(np.median(voxels[liver_mask]))
    is_ct = context.modality is Modality.CT
    isointense = context.thresholds.isointense
    max_thrombus_level = liver_level - isointense if is_ct else liver_level / isointense
    min_thrombus_level = MIN_THROMBUS_HU if is_ct else MIN_THROMBUS_TO_LIVER_RATIO * liver_level
    is_dark_tissue = Volume((voxels > min_thrombus_level) & (voxels < max_thrombus_level), grid)
    is_lumen = voxels > (liver_level + np.percentile(voxels[vein_mask], BLOOD_PERCENTILE)) / 2
    parts_mm = _list_patent_parts(Volume(is_lumen, grid), vein_mask & (voxels > liver_level))
    candidates = [_find_thrombus(is_dark_tissue, parts_mm[0], branch_mm) for branch_mm in parts_mm[1:]]
    return [candidate for candidate in candidates if candidate]


def _is_at_hilum(thrombus: Volume, label_map: Volume) -> bool:
    """Return False for tissue that the liver surrounds, which is a lesion between two branches."""
    grid = Grid.create_covering(thrombus.grid.corners, [GRID_SPACING_MM] * 3, SHELL_WIDTH_MM)
    mask = thrombus.resample(grid).voxels
    shell = dilate_with_ball(mask, GRID_SPACING_MM, SHELL_WIDTH_MM) & ~mask
    return bool((label_map.resample(grid).voxels[shell] == 0).mean() >= MIN_EXTRAHEPATIC_SHELL_FRACTION)


def _list_patent_parts(lumen: Volume, vein_mask: Array) -> list[Array]:
    """Return the axis points of each wide, connected part of the vein. The trunk, which is most caudal, is first.

    `vein_mask` connects parts of `lumen` where partial volume dims the open vein between them.
    """
    radii_mm, connecting_radii_mm = (
        compute_inscribed_radii(mask, GRID_SPACING_MM, MIN_PART_RADIUS_MM + GRID_SPACING_MM)
        for mask in (lumen.voxels, lumen.voxels | vein_mask)
    )
    component_labels, _ = ndimage.label(connecting_radii_mm >= MIN_PATENT_RADIUS_MM, np.ones((3, 3, 3)))
    wide_labels = np.unique(component_labels[vein_mask & (radii_mm >= MIN_PART_RADIUS_MM)])
    parts_mm = [
        lumen.with_voxels(vein_mask & (component_labels == label)).get_foreground_points() for label in wide_labels
    ]
    return sorted(parts_mm, key=lambda points_mm: points_mm[:, 2].min())


def _find_thrombus(dark_tissue: Volume, trunk_mm: Array, branch_mm: Array) -> UnfilledVein | None:
    """Return the thick part of `dark_tissue` that joins the points of `trunk_mm` to those of `branch_mm`."""
    distances_mm, trunk_indices = KDTree(trunk_mm).query(branch_mm)
    if not 2 * MIN_THROMBUS_RADIUS_MM < distances_mm.min() <= MAX_GAP_MM:
        return None
    ends_mm = np.array([trunk_mm[trunk_indices[distances_mm.argmin()]], branch_mm[distances_mm.argmin()]])
    region = dark_tissue.crop(dark_tissue.grid.compute_bounding_box(ends_mm, CORRIDOR_RADIUS_MM))
    line_tree = KDTree(np.linspace(ends_mm[0], ends_mm[1], round(distances_mm.min() / GRID_SPACING_MM) + 1))
    mask = region.voxels.copy()
    mask[region.voxels] = line_tree.query(region.get_foreground_points())[0] <= CORRIDOR_RADIUS_MM
    radii_mm = compute_inscribed_radii(mask, GRID_SPACING_MM, MAX_VEIN_RADIUS_MM)
    opened = mask & dilate_with_ball(radii_mm >= MIN_THROMBUS_RADIUS_MM, GRID_SPACING_MM, MIN_THROMBUS_RADIUS_MM)
    component_labels, component_count = ndimage.label(opened)
    for label in range(1, component_count + 1):
        thrombus = region.with_voxels(component_labels == label)
        tree = KDTree(thrombus.get_foreground_points())
        if all(tree.query(part_mm)[0].min() <= MAX_CONTACT_DISTANCE_MM for part_mm in (trunk_mm, branch_mm)):
            return UnfilledVein(thrombus, 2 * float(radii_mm[thrombus.voxels].max()), ends_mm[0])
    return None
