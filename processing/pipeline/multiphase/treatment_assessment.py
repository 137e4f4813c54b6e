"""Gives a treated observation its LR-TR category, and keeps the other reading where the treatment is not certain."""

from dataclasses import replace

from processing.lirads.assessment import Assessment, override_category
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import FeatureMap
from processing.lirads.mrecist import fill_last_category
from processing.lirads.overrides import ReaderOverrides
from processing.lirads.prior_exam import PriorObservation, SizeMeasurement
from processing.lirads.treatment import TreatmentSign, TreatmentSource
from processing.lirads.treatment_response import assess_treatment_response
from processing.pipeline.multiphase.features.residual_enhancement import ResidualEnhancement
from processing.pipeline.multiphase.features.treatment_response import TreatmentResponse
from processing.pipeline.multiphase.treatment_recognition import RecognisedTreatment


def assess_treated_observation(
    recognised: RecognisedTreatment,
    enhancement: ResidualEnhancement,
    untreated_assessment: Assessment,
    features: FeatureMap,
    overrides: ReaderOverrides,
    prior_observation: PriorObservation | None,
) -> tuple[Assessment, TreatmentResponse | None]:
    """Return the assessment that replaces `untreated_assessment`, and the response if treatment is probable."""
    history = prior_observation.sizes if prior_observation else ()
    viable_tumour = enhancement.viable_tumour
    viable_size_mm = overrides.viable_size_mm or (viable_tumour.diameter.rounded_mm if viable_tumour else None)
    proposal = assess_treatment_response(
        recognised.treatment, enhancement.presence, enhancement.note, viable_size_mm, history, features
    )
    # A cavity is the only evidence of treatment that an untreated, weakly enhancing nodule can mimic.
    is_cavity_doubtful = enhancement.is_weak and recognised.signs == (TreatmentSign.ABLATION_CAVITY,)
    if not recognised.is_probable or is_cavity_doubtful:
        is_tumour_in_vein = untreated_assessment.category is Category.LR_TIV
        return replace(untreated_assessment, alternative=None if is_tumour_in_vein else proposal), None
    if overrides.viable_size_mm and not viable_tumour:
        proposal = Assessment(Category.TR_VIABLE, reason="the reader measured a viable part")
    if reader_category := _get_reader_category(overrides):
        proposal = override_category(proposal, reader_category)
    if proposal.category in (Category.TR_NONVIABLE, Category.TR_NONEVALUABLE):
        viable_tumour = None
        viable_size_mm = 0 if proposal.category is Category.TR_NONVIABLE else None
    response = TreatmentResponse(
        treatment=recognised.treatment,
        source=recognised.source,
        signs=recognised.signs,
        viable_tumour=viable_tumour,
        viable_size_mm=viable_size_mm,
        subtraction=enhancement.subtraction,
        pretreatment=_find_pretreatment(recognised, prior_observation),
    )
    return _select_assessment(proposal, untreated_assessment, recognised, overrides), response


def _get_reader_category(overrides: ReaderOverrides) -> Category | None:
    if overrides.category and overrides.category.is_treatment_response:
        return overrides.treated or overrides.category
    return overrides.treated


def _select_assessment(
    proposal: Assessment, untreated_assessment: Assessment, recognised: RecognisedTreatment, overrides: ReaderOverrides
) -> Assessment:
    """Apply the precedence of the reader's marks. `untreated_assessment` already includes `overrides.category`."""
    if overrides.category is Category.LR_TIV:
        return untreated_assessment
    if overrides.tumour_in_vein and not _get_reader_category(overrides):
        return Assessment(Category.LR_TIV, reason="the reader saw tumour in vein at a treated observation")
    if recognised.source is TreatmentSource.PRIOR and overrides.category:
        return untreated_assessment
    if recognised.source is TreatmentSource.IMAGES:
        signs = ", ".join(sign.label for sign in recognised.signs)
        reason = f"probably treated ({signs}); {proposal.reason}"
        return replace(proposal, reason=reason, alternative=untreated_assessment)
    return proposal


def _find_pretreatment(
    recognised: RecognisedTreatment, prior_observation: PriorObservation | None
) -> SizeMeasurement | None:
    pretreatment = None
    for entry in fill_last_category(prior_observation) if prior_observation else ():
        is_after_treatment = recognised.treatment.date is not None and entry.date > recognised.treatment.date
        if entry.treatment or is_after_treatment or (entry.category and entry.category.is_treatment_response):
            break
        pretreatment = entry
    return pretreatment
