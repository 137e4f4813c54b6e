import numpy as np
import pytest

from processing.core.phases import Modality, Phase
from processing.core.volume import Volume
from processing.lirads.diagnostic_table import Category
from processing.lirads.overrides import ReaderOverrides
from processing.offline.simulation.lesions import LesionAppearance
from processing.pipeline.multiphase.context import HEPATIC_VEIN_LABEL
from processing.pipeline.multiphase.vein_finding import Vein, VeinSign
from tests.support.lesion_phantom import (
    GRID,
    HCC_APPEARANCE,
    LIVER_LEVELS,
    POINTS_MM,
    analyze_lesion,
    compute_distance_mm,
)

BLOOD_RATIOS = (0.8, 1.5, 1.55, 1.25)
TUMOUR_RATIOS = (0.9, 1.35, 0.8, 0.8)
DIAGONAL = np.array([1, 1, 0]) / np.sqrt(2)
AXIAL_MM = POINTS_MM @ DIAGONAL
VEIN_MASK = (np.linalg.norm(np.cross(POINTS_MM, DIAGONAL), axis=-1) < 6) & (AXIAL_MM > 0)
VEIN_MASK &= compute_distance_mm((0, 0, 0)) > 12


def analyze_mass_at_vein(modality, thrombus_ratios, thrombus_end_mm=30, vein_mask=VEIN_MASK, **options):
    def add_vein(phase, image):
        index = list(Phase).index(phase)
        image[vein_mask] *= BLOOD_RATIOS[index]
        image[vein_mask & (thrombus_end_mm > AXIAL_MM)] *= thrombus_ratios[index] / BLOOD_RATIOS[index]
        return image

    return analyze_lesion(HCC_APPEARANCE, modality, edit_image=add_vein, **options)


@pytest.mark.parametrize("modality", Modality)
def test_enhancing_thrombus_is_suspected_and_keeps_the_category(modality):
    observation = analyze_mass_at_vein(modality, TUMOUR_RATIOS)
    assert observation.vein_finding.sign is VeinSign.ENHANCING_TISSUE
    assert 13 < observation.vein_finding.centre_mm @ DIAGONAL < 30
    assert observation.assessment.category is Category.LR_5
    assert observation.notes[0].startswith("suspected tumour in vein")


@pytest.mark.parametrize("modality", Modality)
def test_bland_thrombus_is_not_tumour(modality):
    levels = LIVER_LEVELS[modality]
    observation = analyze_mass_at_vein(modality, [0.8 * levels[Phase.PRE] / level for level in levels.values()])
    assert observation.vein_finding.sign is VeinSign.BLAND_THROMBUS
    assert not observation.is_tumour_in_vein_suspected


def test_overestimated_gain_does_not_make_a_weakly_enhancing_thrombus_bland():
    estimated_gains = dict(zip(Phase, (1, 1.1, 1.25, 1.35), strict=True))
    observation = analyze_mass_at_vein(Modality.MR, (0.9, 0.85, 0.72, 0.72), receiver_gains=estimated_gains)
    assert observation.vein_finding.sign is VeinSign.ENHANCING_TISSUE


def test_main_branch_that_ends_at_the_mass_is_suspected():
    observation = analyze_mass_at_vein(Modality.CT, TUMOUR_RATIOS, thrombus_end_mm=0)
    assert observation.vein_finding.sign is VeinSign.ENDS_AT_MASS


def test_vein_that_passes_the_mass_is_not_suspected():
    vein_mask = np.hypot(POINTS_MM[..., 0] - 19, POINTS_MM[..., 2]) < 6
    assert analyze_mass_at_vein(Modality.CT, BLOOD_RATIOS, vein_mask=vein_mask).vein_finding is None


def test_segmented_vein_without_any_lumen_is_suspected_and_named():
    veins = Volume(VEIN_MASK.astype(np.uint8) * HEPATIC_VEIN_LABEL, GRID)
    observation = analyze_mass_at_vein(Modality.CT, TUMOUR_RATIOS, thrombus_end_mm=np.inf, veins=veins)
    assert observation.is_tumour_in_vein_suspected
    assert observation.vein_finding.vein is Vein.HEPATIC


@pytest.mark.parametrize(
    ("marks", "expected_category"),
    [({"vein_dismissed": True}, Category.LR_5), ({"tumour_in_vein": True}, Category.LR_TIV)],
)
def test_readers_decision_ends_the_suspicion(marks, expected_category):
    observation = analyze_mass_at_vein(Modality.CT, TUMOUR_RATIOS, overrides=ReaderOverrides(**marks))
    assert not observation.is_tumour_in_vein_suspected
    assert observation.assessment.category is expected_category


def test_fat_between_a_vein_and_the_mass_is_no_thrombus():
    fat_ratios = [-60 / level for level in LIVER_LEVELS[Modality.CT].values()]
    assert analyze_mass_at_vein(Modality.CT, fat_ratios).vein_finding is None


def test_band_of_fat_across_a_faint_cord_is_no_thrombus():
    def add_vein_and_band(phase, image):
        is_cord = VEIN_MASK & (AXIAL_MM < 34)
        image[VEIN_MASK & ~is_cord] *= BLOOD_RATIOS[list(Phase).index(phase)]
        image[is_cord] *= 0.88
        image[is_cord & (np.abs(AXIAL_MM - 24) < 3.5)] *= 0.35
        return image

    assert analyze_lesion(HCC_APPEARANCE, Modality.CT, edit_image=add_vein_and_band).vein_finding is None


def test_open_vein_that_is_segmented_as_a_lesion_does_not_end_at_it():
    def add_vein(phase, image):
        image[VEIN_MASK] *= BLOOD_RATIOS[list(Phase).index(phase)]
        return image

    assert analyze_lesion(LesionAppearance(BLOOD_RATIOS), Modality.CT, edit_image=add_vein).vein_finding is None
