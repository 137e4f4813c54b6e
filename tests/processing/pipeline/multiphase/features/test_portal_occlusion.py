import numpy as np
import pytest

from processing.core.phases import Modality, Phase
from processing.core.volume import Volume
from processing.offline.simulation.lesions import LesionAppearance
from processing.pipeline.multiphase.analysis import PORTAL_OCCLUSION_NOTE, list_vein_notes
from processing.pipeline.multiphase.context import PORTAL_VEIN_LABEL
from processing.pipeline.multiphase.features.portal_occlusion import find_portal_occlusion
from processing.pipeline.multiphase.vein_finding import Vein, VeinSign
from tests.support.lesion_phantom import (
    GRID,
    HCC_APPEARANCE,
    LIVER_LEVELS,
    POINTS_MM,
    analyze_lesion,
    compute_distance_mm,
)

BLOOD_HU = (45, 90, 180, 110)
TUMOUR_HU = (38, 65, 70, 62)
BLAND_HU = (40, 42, 44, 44)
NO_LIVER = Volume(np.zeros(GRID.shape, np.uint8), GRID)


def analyze_vein(gap_hu, vein_x_mm=29, appearance=HCC_APPEARANCE, size_mm=26.0):
    """The vein runs along y. `gap_hu` fills its middle, which the vein mask omits."""
    axis_distances_mm = np.hypot(POINTS_MM[..., 0] - vein_x_mm, POINTS_MM[..., 2])
    vein_mask = axis_distances_mm < 10
    gap_mask = vein_mask & (np.abs(POINTS_MM[..., 1]) < 12)

    def add_vein(phase, image):
        index = list(Phase).index(phase)
        image[vein_mask] = BLOOD_HU[index]
        image[gap_mask] = gap_hu[index]
        return image

    return analyze_lesion(
        appearance,
        Modality.CT,
        size_mm=size_mm,
        edit_image=add_vein,
        veins=Volume((vein_mask & ~gap_mask).astype(np.uint8) * PORTAL_VEIN_LABEL, GRID),
        liver_mask=axis_distances_mm >= 14,
    )


@pytest.mark.parametrize(
    ("gap_hu", "expected_sign"), [(TUMOUR_HU, VeinSign.ENHANCING_TISSUE), (BLAND_HU, VeinSign.BLAND_THROMBUS)]
)
def test_thrombus_between_two_open_parts_is_found_and_classified(gap_hu, expected_sign):
    finding = analyze_vein(gap_hu).vein_finding
    assert finding.sign is expected_sign
    assert finding.vein is Vein.PORTAL
    assert np.linalg.norm(finding.centre_mm - (29, 0, 0)) < 5


@pytest.mark.parametrize(
    "gap_hu",
    [BLOOD_HU, (-80,) * 4, (10,) * 4, tuple(LIVER_LEVELS[Modality.CT].values())],
    ids=["blood", "fat", "bile", "liver"],
)
def test_gap_in_the_vein_mask_without_dark_soft_tissue_is_no_occlusion(gap_hu):
    assert find_portal_occlusion(analyze_vein(gap_hu).roi.context, NO_LIVER) is None


@pytest.mark.parametrize(
    ("gap_mm", "gap_hu", "is_gap_segmented"), [(24, 125, True), (2.5, 60, False)], ids=["dim part", "short gap"]
)
def test_soft_tissue_beside_an_open_vein_is_no_occlusion(gap_mm, gap_hu, is_gap_segmented):
    vein_mask = np.hypot(POINTS_MM[..., 0] - 33, POINTS_MM[..., 2]) < 7
    gap_mask = vein_mask & (np.abs(POINTS_MM[..., 1]) < gap_mm / 2)

    def add_vein(phase, image):
        image[compute_distance_mm((25, 0, 0)) < 15] = TUMOUR_HU[list(Phase).index(phase)]
        image[vein_mask] = 180
        image[gap_mask] = gap_hu
        return image

    labels = (vein_mask & (is_gap_segmented | ~gap_mask)).astype(np.uint8) * PORTAL_VEIN_LABEL
    observation = analyze_lesion(
        HCC_APPEARANCE, Modality.CT, size_mm=10, edit_image=add_vein, veins=Volume(labels, GRID)
    )
    assert find_portal_occlusion(observation.roi.context, NO_LIVER) is None


def test_dark_tissue_that_the_liver_surrounds_is_no_occlusion():
    context = analyze_vein(TUMOUR_HU, vein_x_mm=18).roi.context
    assert find_portal_occlusion(context, NO_LIVER) is not None
    assert find_portal_occlusion(context, Volume(np.ones(GRID.shape, np.uint8), GRID)) is None


def test_occlusion_becomes_a_note_only_if_no_observation_reports_it():
    observation = analyze_vein(TUMOUR_HU)
    assert list_vein_notes(observation.roi.context, NO_LIVER, []) == [PORTAL_OCCLUSION_NOTE]
    assert list_vein_notes(observation.roi.context, NO_LIVER, [observation]) == []


def test_bland_thrombus_that_is_segmented_as_a_lesion_is_not_called_treated():
    ratios = tuple(np.divide(BLAND_HU, list(LIVER_LEVELS[Modality.CT].values())))
    observation = analyze_vein(BLAND_HU, vein_x_mm=0, appearance=LesionAppearance(ratios, lobulation=0), size_mm=21)
    assert observation.vein_finding.sign is VeinSign.BLAND_THROMBUS
    assert observation.response is None
