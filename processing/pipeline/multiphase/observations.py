"""Builds categorised observations from lesion masks, for the automatic analysis and for every reader correction."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydicom.uid import generate_uid

from processing.core.volume import Volume
from processing.lirads.assessment import Assessment, assess_observation
from processing.lirads.diagnostic_table import BENIGN_CATEGORIES, Category
from processing.lirads.features import Feature, FeatureMap, FeatureName, FeatureReason
from processing.lirads.growth import measure_growth
from processing.lirads.overrides import NO_OVERRIDES, ReaderOverrides
from processing.lirads.prior_exam import PriorObservation, SizeMeasurement
from processing.lirads.treatment_response import MasslikeEnhancement
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.features.diameter import Diameter, measure_longest_diameter
from processing.pipeline.multiphase.features.extraction import measure_features
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi, extract_lesion_roi
from processing.pipeline.multiphase.features.residual_enhancement import (
    ResidualEnhancement,
    measure_residual_enhancement,
)
from processing.pipeline.multiphase.features.treatment_response import TreatmentResponse
from processing.pipeline.multiphase.features.treatment_signs import TreatmentMeasurements, measure_treatment_signs
from processing.pipeline.multiphase.features.vein_filling import find_vein_filling
from processing.pipeline.multiphase.findings import Observation
from processing.pipeline.multiphase.observation_order import sort_by_urgency
from processing.pipeline.multiphase.prior_matching import match_prior_observations
from processing.pipeline.multiphase.segmentation.couinaud import find_lesion_segments
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentedLesion
from processing.pipeline.multiphase.treatment_assessment import assess_treated_observation
from processing.pipeline.multiphase.treatment_recognition import recognise_treatment
from processing.pipeline.multiphase.vein_finding import VeinFinding

EXCLUDED_FEATURE_BY_FEATURE = {
    FeatureName.RIM_APHE: FeatureName.APHE,
    FeatureName.PERIPHERAL_WASHOUT: FeatureName.WASHOUT,
    FeatureName.CYST: FeatureName.WASHOUT,
}
"""If the key is present and not borderline, the major feature in the value is absent."""
VEIN_CONTACT_CATEGORIES = (Category.LR_NC, Category.LR_4, Category.LR_5, Category.LR_M)
"""The categories for which contact with a vein is reported, because they can invade it."""
UNASSIGNED_NUMBER = 0
MIN_THROMBUS_FRACTION = 0.4
MAX_VIABLE_EXCESS_MM = 3
"""A viable part that exceeds its lesion by less does so by the error of its coarser grid."""


@dataclass(frozen=True, eq=False)
class MeasuredLesion:
    lesion: SegmentedLesion
    roi: LesionRoi
    features: FeatureMap
    diameter: Diameter
    treatment_measurements: TreatmentMeasurements
    vein_finding: VeinFinding | None

    @property
    def is_bland_thrombus(self) -> bool:
        """True if the outline marks mostly a thrombus that does not enhance."""
        if not self.vein_finding or self.vein_finding.is_tumour_suspected:
            return False
        mask = self.lesion.mask
        return bool(self.vein_finding.mask.resample(mask.grid).voxels[mask.voxels].mean() >= MIN_THROMBUS_FRACTION)

    @cached_property
    def residual_enhancement(self) -> ResidualEnhancement:
        """Measured on first use, because only a treated lesion needs it."""
        if reason := _get_unreliability_reason(self.roi.context):
            return ResidualEnhancement(MasslikeEnhancement.NOT_ASSESSABLE, reason)
        enhancement = measure_residual_enhancement(self.roi)
        viable_tumour = enhancement.viable_tumour
        if viable_tumour and 0 < viable_tumour.diameter.exact_mm - self.diameter.exact_mm <= MAX_VIABLE_EXCESS_MM:
            return replace(enhancement, viable_tumour=replace(viable_tumour, diameter=self.diameter))
        return enhancement


def measure_lesion(context: AnalysisContext, lesion: SegmentedLesion, label_map: Volume) -> MeasuredLesion:
    roi = extract_lesion_roi(lesion, label_map, context)
    features = measure_features(roi, context.thresholds)
    vein_finding = measure_vein_finding(roi, label_map)
    diameter = measure_longest_diameter(lesion.outline)
    return MeasuredLesion(lesion, roi, features, diameter, measure_treatment_signs(roi), vein_finding)


def measure_vein_finding(roi: LesionRoi, label_map: Volume) -> VeinFinding | None:
    """Search for an unfilled vein. No other measurement reads `label_map` beyond `roi.grid`."""
    return None if _get_unreliability_reason(roi.context) else find_vein_filling(roi, label_map)


def build_observations(measured_lesions: Sequence[MeasuredLesion], context: AnalysisContext) -> tuple[Observation, ...]:
    """Return observations in the order of `sort_by_urgency`.

    A lesion that matches a prior observation keeps its number. The others get unused numbers in that order.
    """
    prior_matches = match_prior_observations(
        context.prior.observations if context.prior else (),
        [measured.lesion.mask.compute_centroid() for measured in measured_lesions],
        [measured.diameter.exact_mm for measured in measured_lesions],
    )
    observations = sort_by_urgency(
        build_observation(context, measured, match.number if match else UNASSIGNED_NUMBER)
        for measured, match in zip(measured_lesions, prior_matches, strict=True)
    )
    unused_numbers = itertools.count(context.prior.next_number if context.prior else 1)
    for index, observation in enumerate(observations):
        if observation.number == UNASSIGNED_NUMBER:
            observations[index] = replace(observation, number=next(unused_numbers))
    return tuple(observations)


def build_observation(
    context: AnalysisContext,
    measured: MeasuredLesion,
    number: int,
    overrides: ReaderOverrides = NO_OVERRIDES,
    tracking_uid: str | None = None,
) -> Observation:
    """Categorise one lesion. It is compared with the prior observation that has the same `number`, if any."""
    features = dict(measured.features)
    prior_observation = context.prior.find_observation(number) if context.prior else None
    sizes = prior_observation.sizes if prior_observation else ()
    size_change = None
    current_size = _build_size_measurement(context, measured, overrides)
    if current_size and context.prior:
        size_change, growth_features = measure_growth(current_size, context.prior, prior_observation)
        features |= growth_features
    features = _apply_exclusions(_apply_feature_overrides(features, overrides))

    assessment, response = _assess_lesion(context, measured, features, overrides, prior_observation)
    if current_size:
        sizes = (*sizes, _add_outcome(current_size, assessment, response))
    vein_finding = None if assessment.category in BENIGN_CATEGORIES else measured.vein_finding
    if assessment.category not in VEIN_CONTACT_CATEGORIES and FeatureName.VEIN_CONTACT not in overrides.features:
        features.pop(FeatureName.VEIN_CONTACT, None)
    if not tracking_uid and prior_observation:
        tracking_uid = prior_observation.tracking_uid
    return Observation(
        number=number,
        tracking_uid=tracking_uid or _derive_tracking_uid(context.study_uid, measured.lesion),
        lesion=measured.lesion,
        diameter=measured.diameter,
        features={name: features[name] for name in FeatureName if name in features},
        assessment=assessment,
        roi=measured.roi,
        segments=find_lesion_segments(measured.lesion.mask, context.segments) if context.segments else (),
        sizes=sizes,
        change=size_change,
        notes=(
            *_list_observation_notes(context, measured, features, overrides, vein_finding),
            *_list_response_notes(measured.lesion, response),
        ),
        overrides=overrides,
        response=response,
        vein_finding=vein_finding,
    )


def _assess_lesion(
    context: AnalysisContext,
    measured: MeasuredLesion,
    features: FeatureMap,
    overrides: ReaderOverrides,
    prior_observation: PriorObservation | None,
) -> tuple[Assessment, TreatmentResponse | None]:
    size_mm = overrides.size_mm or measured.diameter.rounded_mm
    assessment = assess_observation(
        size_mm,
        features,
        context.age_years,
        _get_unreliability_reason(context),
        overrides,
        apply_ancillary=context.apply_ancillary,
    )
    # A cyst, a haemangioma or a thrombus explains missing enhancement without a treatment.
    was_suspicious = prior_observation is not None and prior_observation.category not in BENIGN_CATEGORIES
    is_explained = (assessment.category in BENIGN_CATEGORIES or measured.is_bland_thrombus) and not was_suspicious
    recognised = recognise_treatment(
        TreatmentMeasurements() if is_explained else measured.treatment_measurements,
        overrides,
        prior_observation,
        is_prior_signed=bool(context.prior and context.prior.signed),
    )
    if not recognised or not assessment.category:
        return assessment, None
    enhancement = measured.residual_enhancement
    return assess_treated_observation(recognised, enhancement, assessment, features, overrides, prior_observation)


def _add_outcome(size: SizeMeasurement, assessment: Assessment, response: TreatmentResponse | None) -> SizeMeasurement:
    outcome: dict[str, object] = {"category": assessment.category}
    if response:
        outcome |= {
            "treatment": response.treatment,
            "treatment_source": response.source,
            "viable_mm": response.viable_size_mm,
        }
    return size.model_copy(update=outcome)


def _build_size_measurement(
    context: AnalysisContext, measured: MeasuredLesion, overrides: ReaderOverrides
) -> SizeMeasurement | None:
    """Return None if the exam has no date."""
    if not context.date:
        return None
    return SizeMeasurement(
        date=context.date,
        mm=overrides.size_mm or round(measured.diameter.exact_mm, 1),
        phase=context.reference,
        plane=context.plane,
        from_arterial=measured.lesion.is_from_arterial and not overrides.size_mm,
        dense_ml=measured.treatment_measurements.dense_ml,
        unenhanced_fraction=measured.treatment_measurements.unenhanced_fraction,
    )


def _apply_feature_overrides(features: FeatureMap, overrides: ReaderOverrides) -> dict[FeatureName, Feature]:
    result = dict(features)
    for name, is_present in overrides.features.items():
        note = "set by the reader"
        if name in features:
            note += f"; the software found it {features[name].presence_label}"
        feature = features.get(name, Feature(None)).apply_rule(is_present, note, FeatureReason.SET_BY_READER)
        result[name] = replace(feature, is_set_by_reader=True)
    return result


def _apply_exclusions(features: FeatureMap) -> dict[FeatureName, Feature]:
    """Apply EXCLUDED_FEATURE_BY_FEATURE to the features that the reader has not set."""
    result = dict(features)
    for name, excluded_name in EXCLUDED_FEATURE_BY_FEATURE.items():
        feature = features.get(name)
        if feature and feature.present and not feature.borderline and not result[excluded_name].is_set_by_reader:
            note = f"ruled out by: {name.inline_label}"
            result[excluded_name] = result[excluded_name].apply_rule(False, note, FeatureReason.EXCLUDED)
    return result


def _get_unreliability_reason(context: AnalysisContext) -> str | None:
    """Return why no measured feature of this exam may decide a category, or None."""
    if context.implausibility_reason:
        return context.implausibility_reason
    if len(context.phases) == 1:
        return "a single phase cannot show how it enhances"
    return None


def _derive_tracking_uid(study_uid: str, lesion: SegmentedLesion) -> str:
    """Derive a UID from the lesion's position, so that analysing the same images again gives the same UID."""
    centre_mm = lesion.mask.compute_centroid().round().astype(int)
    return generate_uid(entropy_srcs=[study_uid, str(centre_mm.tolist())])


def _list_response_notes(lesion: SegmentedLesion, response: TreatmentResponse | None) -> list[str]:
    viable_tumour = response.viable_tumour if response else None
    if viable_tumour and viable_tumour.mask.volume_ml > lesion.mask.volume_ml:
        return ["the enhancing volume includes tissue beyond its outline"]
    return []


def _list_observation_notes(
    context: AnalysisContext,
    measured: MeasuredLesion,
    features: FeatureMap,
    overrides: ReaderOverrides,
    vein_finding: VeinFinding | None,
) -> tuple[str, ...]:
    notes = []
    vein_contact = features.get(FeatureName.VEIN_CONTACT)
    is_vein_decided = overrides.tumour_in_vein or overrides.vein_dismissed or overrides.category is Category.LR_TIV
    if vein_finding and not is_vein_decided:
        notes.append(vein_finding.description)
    elif vein_contact and vein_contact.present and not is_vein_decided:
        notes.append("it reaches a main vein: check for tumour in vein")
    if measured.lesion.is_from_arterial:
        notes.append("its outline needed the arterial phase, which can overstate size")
    corners_mm = measured.lesion.mask.compute_foreground_corners()
    slice_indices = np.rint(context.grid.map_patient_to_indices(corners_mm)[:, 0])
    if slice_indices.min() <= 0 or slice_indices.max() >= context.grid.shape[0] - 1:
        notes.append("it reaches the end of the images, so it may be larger")
    if overrides.size_mm:
        notes.append("the reader set its size")
    if overrides.tumour_in_vein and (overrides.category or overrides.treated):
        notes.append("the reader saw tumour in vein")
    return tuple(notes)
