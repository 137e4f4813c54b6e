import numpy as np
import pytest

from processing.core.phases import ContrastAgent, Modality, Phase
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import FeatureName, FeatureReason
from processing.offline.simulation.lesions import LesionAppearance
from tests.support.lesion_phantom import (
    GRID,
    POINTS_MM,
    analyze_lesion,
    list_present_major_features,
)


@pytest.mark.parametrize(
    ("modality", "appearance", "missing_phases"),
    [
        (Modality.MR, LesionAppearance((0.5, 0.5 * 200 / 240, 0.5 * 200 / 360, 0.5 * 200 / 320)), []),
        (Modality.CT, LesionAppearance((0.05,) * 4), []),
        (Modality.CT, LesionAppearance((0.05,) * 4), [Phase.PRE]),
    ],
)
def test_cyst_has_no_washout(modality, appearance, missing_phases):
    observation = analyze_lesion(appearance, modality, missing_phases=missing_phases)
    washout = observation.features[FeatureName.WASHOUT]
    assert list_present_major_features(observation) == []
    assert "cyst" in washout.note or "does not enhance" in washout.note
    assert abs(washout.score) < 120


def test_partial_volume_at_the_liver_surface_is_not_washout():
    x_mm = GRID.map_indices_to_patient(np.moveaxis(np.indices(GRID.shape), 0, -1))[..., 0]
    attenuation = np.clip((13 - x_mm) / 9, 0.1, 1).astype(np.float32)
    observation = analyze_lesion(
        LesionAppearance((1, 1.9, 1, 1)), edit_image=lambda phase, image: image * attenuation, liver_mask=x_mm < 10
    )
    assert observation.features[FeatureName.WASHOUT].score < 1.1


def test_fading_to_isointensity_is_not_washout():
    assert list_present_major_features(analyze_lesion(LesionAppearance((1, 1.6, 1.2, 1)))) == [FeatureName.APHE]


def test_constant_hypointensity_is_not_washout():
    assert analyze_lesion(LesionAppearance((0.75,) * 4)).features[FeatureName.WASHOUT].present is False


@pytest.mark.parametrize(
    ("modality", "agent", "expected_with_delayed", "expected_without_delayed"),
    [
        (Modality.MR, ContrastAgent.EXTRACELLULAR, True, None),
        (Modality.MR, ContrastAgent.GADOXETATE, False, False),
        (Modality.MR, ContrastAgent.UNKNOWN, None, None),
        (Modality.CT, ContrastAgent.UNKNOWN, True, None),
    ],
)
def test_delayed_hypointensity_is_washout_only_on_ct_or_with_an_extracellular_agent(
    modality, agent, expected_with_delayed, expected_without_delayed
):
    appearance = LesionAppearance((1, 1.5, 1, 0.7))
    with_delayed = analyze_lesion(appearance, modality, agent)
    without_delayed = analyze_lesion(appearance, modality, agent, missing_phases=[Phase.DELAYED])
    assert with_delayed.features[FeatureName.WASHOUT].present is expected_with_delayed
    assert without_delayed.features[FeatureName.WASHOUT].present is expected_without_delayed


def test_delayed_washout_with_an_unknown_agent_could_be_lr5():
    observation = analyze_lesion(LesionAppearance((1, 1.5, 1, 0.7)), agent=ContrastAgent.UNKNOWN)
    assert observation.features[FeatureName.WASHOUT].reason is FeatureReason.UNKNOWN_AGENT
    assert observation.assessment.category is Category.LR_4
    assert observation.assessment.highest_possible_category is Category.LR_5


def test_washout_is_absent_with_an_unknown_agent_if_no_phase_is_dark():
    observation = analyze_lesion(LesionAppearance((1, 1.5, 1, 1)), agent=ContrastAgent.UNKNOWN)
    assert observation.features[FeatureName.WASHOUT].present is False


@pytest.mark.parametrize(("portal_hu", "is_present"), [(85, True), (40, False)])
def test_washout_in_a_part_of_a_large_mass_counts_unless_that_part_is_necrotic(portal_hu, is_present):
    levels_hu = dict(zip(Phase, (40, 40 if portal_hu == 40 else 95, portal_hu, min(portal_hu, 70)), strict=True))

    def paint_part(phase, image):
        image[(np.linalg.norm(POINTS_MM, axis=-1) < 25) & (POINTS_MM[..., 0] > 4)] = levels_hu[phase]
        return image

    appearance = LesionAppearance((0.9, 1.35, 1.1, 1.1), lobulation=0)
    observation = analyze_lesion(appearance, Modality.CT, size_mm=54, edit_image=paint_part)
    assert observation.features[FeatureName.WASHOUT].present is is_present


def test_note_explains_a_score_above_the_threshold_when_a_phase_is_missing():
    observation = analyze_lesion(LesionAppearance((0.75,) * 4), missing_phases=[Phase.DELAYED])
    washout = observation.features[FeatureName.WASHOUT]
    assert washout.score > washout.threshold
    assert washout.note == "it was as dark in the arterial phase; no delayed phase"


def test_fat_of_a_fissure_is_not_washout():
    is_fissure = (np.abs(POINTS_MM[..., 0]) < 1.5) & (np.abs(POINTS_MM[..., 1]) < 6)
    observation = analyze_lesion(
        LesionAppearance((1, 1, 1, 1)),
        Modality.CT,
        size_mm=32,
        edit_image=lambda phase, image: np.where(is_fissure, np.float32(-100), image),
    )
    assert observation.features[FeatureName.WASHOUT].score < 5


def test_thin_fissure_that_partial_volume_brightens_is_not_washout():
    is_fissure = (np.abs(POINTS_MM[..., 0]) < 3) & (np.abs(POINTS_MM[..., 1]) < 7)
    fissure_hu = {Phase.PRE: -5, Phase.ARTERIAL: 10, Phase.PORTAL: 35, Phase.DELAYED: 35}
    observation = analyze_lesion(
        LesionAppearance((1, 1, 1, 1)),
        Modality.CT,
        size_mm=32,
        edit_image=lambda phase, image: np.where(is_fissure, np.float32(fissure_hu[phase]), image),
    )
    assert observation.features[FeatureName.WASHOUT].score < 5


def test_remnant_of_a_small_core_beside_fat_cannot_show_washout():
    observation = analyze_lesion(
        LesionAppearance((0.9, 0.9, 0.65, 0.65), lobulation=0),
        Modality.CT,
        size_mm=11,
        edit_image=lambda phase, image: np.where(np.abs(POINTS_MM[..., 0] - 4) < 1.5, np.float32(-60), image),
    )
    washout = observation.features[FeatureName.WASHOUT]
    assert washout.present is None
    assert washout.reason is FeatureReason.TOO_SMALL
