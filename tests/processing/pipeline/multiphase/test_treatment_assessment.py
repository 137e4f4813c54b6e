from datetime import date

import numpy as np
import pytest

from processing.core.phases import Modality, Phase
from processing.core.volume import Volume
from processing.lirads.diagnostic_table import Category
from processing.lirads.overrides import ReaderOverrides
from processing.lirads.prior_exam import RegisteredPrior
from processing.lirads.treatment import Treatment, TreatmentKind, TreatmentSign, TreatmentSource
from processing.offline.simulation.lesions import LesionAppearance
from tests.support.lesion_phantom import (
    GRID,
    HCC_APPEARANCE,
    LIVER_LEVELS,
    POINTS_MM,
    analyze_lesion,
    compute_distance_mm,
)
from tests.support.priors import CURRENT_DATE, build_prior_observation, build_size

ZONE_SIZE_MM = 40
ABLATION = Treatment(kind=TreatmentKind.ABLATION, date=date(2026, 6, 1))
OVERESTIMATED_GAINS = dict(zip(Phase, (1, 1.1, 1.25, 1.35), strict=True))
"""What `estimate_receiver_gains` can return if the true gains are 1."""
NODULE_RATIOS = dict(zip(Phase, (0.9, 1.5, 0.8, 0.8), strict=True))


def analyze_zone(modality=Modality.CT, *, rim=None, nodule_mm=0, deposit_mm=0, level_ratio=0.9, paint=None, **options):
    """Analyse a zone that stays at `level_ratio` of the precontrast liver, with a nodule at its margin.

    `paint` edits the image of each phase last.
    """
    liver_levels = LIVER_LEVELS[modality]
    centre = tuple(level_ratio * liver_levels[Phase.PRE] / level for level in liver_levels.values())

    def add_nodule_and_deposit(phase, image):
        image[compute_distance_mm((14, 0, 0)) < nodule_mm / 2] = NODULE_RATIOS[phase] * liver_levels[phase]
        image[compute_distance_mm((-4, 0, 0)) < deposit_mm / 2] = 600
        return paint(phase, image) if paint else image

    appearance = LesionAppearance(centre, rim, lobulation=0)
    return analyze_lesion(appearance, modality, size_mm=ZONE_SIZE_MM, edit_image=add_nodule_and_deposit, **options)


def analyze_calcified_hcc(calcification_mm, **options):
    def add_calcification(phase, image):
        image[compute_distance_mm((0, 0, 0)) < calcification_mm / 2] = 500
        return image

    return analyze_lesion(HCC_APPEARANCE, Modality.CT, size_mm=ZONE_SIZE_MM, edit_image=add_calcification, **options)


def build_prior_options(category="LR-5", *, signed=True, **size_fields):
    size = build_size(ZONE_SIZE_MM, date(2026, 5, 1)).model_copy(update={"category": Category(category), **size_fields})
    observation = build_prior_observation(size).model_copy(update={"category": Category(category)})
    prior = RegisteredPrior(
        date=size.date, modality="CT", signed=signed, complete=True, observations=(observation,), next_number=2
    )
    return {"prior": prior, "date": CURRENT_DATE}


@pytest.mark.parametrize("modality", Modality)
@pytest.mark.parametrize("rim", [None, (1, 1.4, 1.2, 1.2)])
def test_cavity_with_at_most_a_thin_rim_is_nonviable(modality, rim):
    observation = analyze_zone(modality, rim=rim)
    assert observation.assessment.category is Category.TR_NONVIABLE
    assert observation.response.signs == (TreatmentSign.ABLATION_CAVITY,)
    assert observation.response.viable_size_mm == 0


@pytest.mark.parametrize("modality", Modality)
@pytest.mark.parametrize("nodule_mm", [10, 18])
def test_marginal_nodule_is_viable_and_measured(modality, nodule_mm):
    observation = analyze_zone(modality, nodule_mm=nodule_mm)
    viable_tumour = observation.response.viable_tumour
    assert observation.assessment.category is Category.TR_VIABLE
    assert observation.response.viable_size_mm == pytest.approx(nodule_mm, abs=3)
    assert viable_tumour.mask.volume_ml == pytest.approx(np.pi / 6000 * nodule_mm**3, rel=0.5)
    assert viable_tumour.mask.get_foreground_points().mean(axis=0) == pytest.approx((14, 0, 0), abs=2)
    assert observation.response.subtraction.phase is Phase.ARTERIAL


def test_compact_deposits_give_equivocal_and_say_that_only_the_images_suggest_treatment():
    observation = analyze_zone(deposit_mm=22)
    assert observation.assessment.category is Category.TR_EQUIVOCAL
    assert observation.assessment.reason.startswith("probably treated (dense deposits")
    assert observation.response.source is TreatmentSource.IMAGES


@pytest.mark.parametrize(("nodule_mm", "expected"), [(0, Category.TR_NONEVALUABLE), (16, Category.TR_EQUIVOCAL)])
def test_response_is_not_guessed_without_a_precontrast_phase(nodule_mm, expected):
    overrides = ReaderOverrides(treatment=ABLATION)
    observation = analyze_zone(nodule_mm=nodule_mm, missing_phases=[Phase.PRE], overrides=overrides)
    assert observation.assessment.category is expected


def test_cavity_without_a_precontrast_phase_does_not_enter_the_table():
    observation = analyze_zone(level_ratio=0.7, missing_phases=[Phase.PRE])
    assert observation.assessment.category is Category.TR_NONEVALUABLE


def test_cyst_is_not_a_cavity():
    assert analyze_zone(level_ratio=0.1).assessment.category is Category.LR_1


def test_small_calcification_leaves_lr5_first_and_shows_the_treated_reading():
    observation = analyze_calcified_hcc(8)
    assert observation.assessment.category is Category.LR_5
    assert observation.assessment.alternative_label == "if treated: LR-TR Viable"
    assert observation.response is None


def test_coarse_calcification_shows_lr5_as_the_untreated_reading():
    assessment = analyze_calcified_hcc(18).assessment
    assert assessment.category is Category.TR_VIABLE
    assert assessment.alternative_label == "if untreated: LR-5"


def test_reader_undoes_a_suggested_treatment():
    assessment = analyze_calcified_hcc(18, overrides=ReaderOverrides(untreated=True)).assessment
    assert str(assessment) == "LR-5 provisional"


def test_dense_material_of_an_untreated_prior_exam_is_calcification():
    observation = analyze_calcified_hcc(18, **build_prior_options(dense_ml=3.0))
    assert observation.assessment.category is Category.LR_5


def test_few_deposits_suggest_treatment_if_they_are_new():
    observation = analyze_calcified_hcc(12, **build_prior_options(dense_ml=0.0))
    assert observation.assessment.category is Category.TR_VIABLE
    assert observation.response.pretreatment.category is Category.LR_5


def test_former_lr5_that_has_become_fluid_is_treated():
    observation = analyze_zone(level_ratio=0.1, **build_prior_options())
    assert observation.response.signs == (TreatmentSign.LOST_ENHANCEMENT,)


def test_recorded_treatment_is_carried_from_the_prior_into_the_history():
    options = build_prior_options("LR-TR Viable", treatment=ABLATION, treatment_source=TreatmentSource.READER)
    observation = analyze_lesion(HCC_APPEARANCE, **options)
    assert observation.assessment.category is Category.TR_VIABLE
    assert observation.response.source is TreatmentSource.PRIOR
    assert observation.sizes[-1].treatment == ABLATION
    assert observation.sizes[-1].viable_mm == pytest.approx(26, abs=3)


def test_treatment_that_an_unsigned_prior_only_suggested_stays_a_suggestion():
    options = build_prior_options(
        "LR-TR Viable", signed=False, treatment=Treatment(), treatment_source=TreatmentSource.IMAGES
    )
    assert analyze_lesion(HCC_APPEARANCE, **options).response.source is TreatmentSource.IMAGES


@pytest.mark.parametrize(
    ("marks", "expected_category", "expected_viable_mm"),
    [
        ({"treatment": ABLATION, "category": "LR-4", "viable_size_mm": 12}, Category.TR_VIABLE, 12),
        ({"treated": "LR-TR Nonviable", "category": "LR-4"}, Category.TR_NONVIABLE, 0),
        ({"treatment": ABLATION, "tumour_in_vein": True, "viable_size_mm": 12}, Category.LR_TIV, 12),
        ({"treatment": {"kind": "sbrt"}, "viable_size_mm": 12}, Category.TR_NONPROGRESSING, 12),
    ],
)
def test_readers_treatment_survives_the_other_marks(marks, expected_category, expected_viable_mm):
    observation = analyze_lesion(HCC_APPEARANCE, overrides=ReaderOverrides(**marks))
    assert observation.assessment.category is expected_category
    assert observation.response.viable_size_mm == expected_viable_mm


def test_treated_patient_under_18_gets_no_category():
    observation = analyze_lesion(HCC_APPEARANCE, overrides=ReaderOverrides(treatment=ABLATION), age_years=15)
    assert observation.assessment.category is None


def test_small_lesion_that_deposits_fill_is_equivocal():
    def add_deposit(phase, image):
        image[compute_distance_mm((0, 0, 0)) < 3] = 300
        return image

    overrides = ReaderOverrides(treatment=Treatment(kind=TreatmentKind.EMBOLISATION))
    appearance = LesionAppearance((1, 0.8, 0.5, 0.65), lobulation=0)
    observation = analyze_lesion(appearance, Modality.CT, size_mm=7, edit_image=add_deposit, overrides=overrides)
    assert observation.assessment.category is Category.TR_EQUIVOCAL


def test_viable_size_of_a_wholly_enhancing_lesion_does_not_exceed_its_size():
    observation = analyze_lesion(HCC_APPEARANCE, Modality.CT, overrides=ReaderOverrides(treatment=ABLATION))
    assert observation.size_mm - 3 <= observation.response.viable_size_mm <= observation.size_mm


@pytest.mark.parametrize("modality", Modality)
def test_vein_along_a_cavity_is_not_viable_tumour(modality):
    vein_mask = np.hypot(POINTS_MM[..., 0] - 25, POINTS_MM[..., 2]) < 5
    ratios = dict(zip(Phase, (0.8, 1.5, 1.55, 1.25), strict=True))
    observation = analyze_zone(
        modality,
        paint=lambda phase, image: np.where(vein_mask, ratios[phase] * image, image),
        veins=Volume(vein_mask.astype(np.uint8), GRID),
    )
    assert observation.assessment.category is Category.TR_NONVIABLE


def test_cavity_inside_the_vein_masks_is_no_thrombus():
    observation = analyze_zone(veins=Volume((compute_distance_mm((0, 0, 0)) < 16).astype(np.uint8), GRID))
    assert observation.vein_finding is None
    assert observation.assessment.category is Category.TR_NONVIABLE


@pytest.mark.parametrize(
    ("missing_phases", "expected_category"), [([], Category.TR_NONVIABLE), ([Phase.DELAYED], Category.TR_EQUIVOCAL)]
)
def test_wedge_inside_the_outline_is_perfusion_only_if_every_other_phase_hides_it(missing_phases, expected_category):
    x_mm, y_mm, z_mm = np.moveaxis(POINTS_MM, -1, 0)
    wedge_mask = (np.hypot(y_mm, z_mm) < 0.3 * (x_mm + 8)) & (x_mm < 22)

    def add_wedge(phase, image):
        image[wedge_mask] = LIVER_LEVELS[Modality.CT][phase] + (50 if phase is Phase.ARTERIAL else 0)
        return image

    observation = analyze_zone(paint=add_wedge, liver_mask=x_mm < 22, missing_phases=missing_phases)
    assert observation.assessment.category is expected_category


def test_small_deposit_in_a_lesion_without_enhancement_suggests_embolisation():
    assert TreatmentSign.DENSE_DEPOSITS in analyze_zone(deposit_mm=11).response.signs


def test_narrow_lesion_without_enhancement_is_no_cavity():
    ratios = tuple(50 / level for level in LIVER_LEVELS[Modality.CT].values())
    observation = analyze_lesion(LesionAppearance(ratios, lobulation=0), Modality.CT, size_mm=16)
    assert observation.size_mm >= 15
    assert observation.response is None


@pytest.mark.parametrize(
    ("modality", "liver_ratios", "estimated_gains"),
    [
        pytest.param(Modality.MR, (1.4, 1.25, 1, 1), OVERESTIMATED_GAINS, id="bright before contrast"),
        pytest.param(Modality.MR, (1, 1, 0.7, 0.7), OVERESTIMATED_GAINS, id="washout without APHE"),
        pytest.param(Modality.MR, (1, 0.97, 0.62, 0.62), {}, id="weak enhancement on MRI"),
        pytest.param(Modality.CT, (0.8, 0.7, 0.51, 0.65), {}, id="weak enhancement on CT"),
    ],
)
def test_untreated_nodule_that_may_enhance_is_not_a_nonviable_cavity(modality, liver_ratios, estimated_gains):
    observation = analyze_lesion(LesionAppearance(liver_ratios), modality, receiver_gains=estimated_gains)
    assert observation.response is None
    assert observation.assessment.alternative_label == "if treated: LR-TR Equivocal"


@pytest.mark.parametrize("scale", [0.6, 1.6])
def test_weak_enhancement_is_not_excluded_if_the_scanner_rescaled_a_phase(scale):
    def rescale_image(phase, image):
        return image if phase is Phase.PRE else scale * image

    gains = {phase: gain if phase is Phase.PRE else scale * gain for phase, gain in OVERESTIMATED_GAINS.items()}
    overrides = ReaderOverrides(treatment=ABLATION)
    observation = analyze_lesion(
        LesionAppearance((1, 1, 0.7, 0.7)), edit_image=rescale_image, receiver_gains=gains, overrides=overrides
    )
    assert observation.assessment.category is Category.TR_EQUIVOCAL


def test_part_that_only_an_overestimated_gain_hides_is_equivocal():
    def add_weak_nodule(phase, image):
        image[compute_distance_mm((8, 0, 0)) < 8] = dict(zip(Phase, (180, 210, 255, 240), strict=True))[phase]
        return image

    overrides = ReaderOverrides(treatment=ABLATION)
    observation = analyze_zone(
        Modality.MR, paint=add_weak_nodule, receiver_gains=OVERESTIMATED_GAINS, overrides=overrides
    )
    assert observation.assessment.category is Category.TR_EQUIVOCAL


def test_cavity_is_nonviable_despite_an_overestimated_gain():
    assert analyze_zone(Modality.MR, receiver_gains=OVERESTIMATED_GAINS).assessment.category is Category.TR_NONVIABLE
