"""Suspected tumour in vein: tells enhancing tissue in a vein near a mass from bland thrombus."""

from collections.abc import Mapping

import numpy as np

from processing.core.phases import Modality, Phase
from processing.core.volume import Volume
from processing.pipeline.multiphase.context import HEPATIC_VEIN_LABEL
from processing.pipeline.multiphase.features.confounders import MIN_DENSE_HU
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi
from processing.pipeline.multiphase.features.portal_occlusion import find_portal_occlusion
from processing.pipeline.multiphase.features.receiver_gain import compute_lowest_gains
from processing.pipeline.multiphase.features.vein_contact import MIN_MASS_RADIUS_MM
from processing.pipeline.multiphase.features.vein_search import UnfilledVein, VeinSearch
from processing.pipeline.multiphase.vein_finding import Vein, VeinFinding, VeinSign

THROMBUS_PERCENTILE = 25
"""Below the median, because partial volume with the liver makes a bland thrombus seem to enhance."""
MIN_THROMBUS_HU = 20
MIN_UNENHANCED_THROMBUS_HU = 20
MIN_THROMBUS_TO_LIVER_RATIO = 0.6
"""On MRI before contrast, with fat suppression."""
FAT_PERCENTILE = 5
"""Darker tissue is fat in a fissure, or bile. Partial volume with the liver makes both seem to enhance."""
MIN_ENHANCEMENT_HU = 20
MIN_ENHANCEMENT_FRACTION_OF_LIVER = 0.4
MAX_BLAND_THROMBUS_HU = 65
"""After contrast. It decides if there is no precontrast phase."""
IDENTIFICATION_RADIUS_MM = 15


def find_vein_filling(roi: LesionRoi, label_map: Volume) -> VeinFinding | None:
    """Return the widest unfilled vein near the mass of `roi`, or None. A small lesion has one only if it lies in it."""
    context = roi.context
    are_veins_visible = context.blood_pool_contrast.get(Phase.PORTAL, 0) >= context.thresholds.isointense
    if not are_veins_visible or Phase.PORTAL not in roi.enhancement_curve:
        return None
    occlusion = find_portal_occlusion(context, label_map)
    if roi.radius_mm < MIN_MASS_RADIUS_MM and not (
        occlusion and occlusion.mask.resample(roi.grid).voxels[roi.lesion].any()
    ):
        return None
    search = VeinSearch(roi, label_map)
    veins = list(search.iter_unfilled_veins())
    if occlusion and search.is_beside_mass(occlusion.mask):
        veins.append(occlusion)
    findings = [finding for vein in veins if (finding := _classify_vein(search, vein))]
    return max(findings, key=lambda finding: (finding.is_tumour_suspected, finding.calibre_mm), default=None)


def _classify_vein(search: VeinSearch, vein: UnfilledVein) -> VeinFinding | None:
    """Return None if the tissue is fat, bile or dense material, or if a phase does not cover it."""
    roi = search.roi
    probe = vein.mask
    levels = {
        phase: float(np.percentile(search.resample_phase(phase, probe.grid)[probe.voxels], THROMBUS_PERCENTILE))
        for phase in roi.images
    }
    if not np.isfinite(list(levels.values())).all():
        return None
    if roi.modality is Modality.CT:
        darkest_hu = np.percentile(search.resample_phase(Phase.PORTAL, probe.grid)[probe.voxels], FAT_PERCENTILE)
        is_fat = darkest_hu < MIN_THROMBUS_HU or min(levels.values()) < MIN_UNENHANCED_THROMBUS_HU
        if is_fat or levels.get(Phase.PRE, 0) > MIN_DENSE_HU:
            return None
    elif (
        Phase.PRE in levels and levels[Phase.PRE] < MIN_THROMBUS_TO_LIVER_RATIO * roi.enhancement_curve[Phase.PRE].liver
    ):
        return None
    sign = VeinSign.ENDS_AT_MASS if vein.is_in_mass else VeinSign.ENHANCING_TISSUE
    if _is_bland(roi, levels):
        sign = VeinSign.BLAND_THROMBUS
    points_mm = probe.get_foreground_points()
    centre_mm = points_mm[np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1).argmin()]
    reference_grid = roi.context.grid
    mask = probe.resample(reference_grid.crop(reference_grid.compute_bounding_box(probe.grid.corners)))
    return VeinFinding(_identify_vein(search, vein), sign, mask, centre_mm, round(vein.calibre_mm, 1))


def _is_bland(roi: LesionRoi, levels: Mapping[Phase, float]) -> bool:
    """Return whether `levels` show no enhancement. False if that cannot be told, so that tumour stays suspected."""
    if Phase.PRE not in levels:
        return roi.modality is Modality.CT and max(levels.values()) <= MAX_BLAND_THROMBUS_HU
    gains = dict.fromkeys(levels, 1.0) | compute_lowest_gains(roi.context.receiver_gains)
    curve = roi.enhancement_curve
    liver_enhancement = max(means.liver / gains[phase] for phase, means in curve.items()) - curve[Phase.PRE].liver
    min_enhancement = MIN_ENHANCEMENT_FRACTION_OF_LIVER * liver_enhancement
    if roi.modality is Modality.CT:
        min_enhancement = MIN_ENHANCEMENT_HU
    return max(level / gains[phase] for phase, level in levels.items()) - levels[Phase.PRE] < min_enhancement


def _identify_vein(search: VeinSearch, vein: UnfilledVein) -> Vein:
    vein_labels = search.roi.context.veins
    if not vein_labels:
        return Vein.UNIDENTIFIED
    points_mm = vein_labels.get_foreground_points()
    is_near = np.linalg.norm(points_mm - vein.lumen_point_mm, axis=1) <= IDENTIFICATION_RADIUS_MM
    labels = vein_labels.voxels[vein_labels.voxels > 0][is_near]
    if not labels.any():
        return Vein.UNIDENTIFIED
    is_hepatic = (labels == HEPATIC_VEIN_LABEL).sum() > np.count_nonzero(labels) / 2
    return Vein.HEPATIC if is_hepatic else Vein.PORTAL
