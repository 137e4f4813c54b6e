"""Measures every feature of one lesion that needs no prior exam."""

from dataclasses import replace

from processing.core.phases import Modality
from processing.lirads.features import (
    ENHANCEMENT_FEATURES,
    Feature,
    FeatureGroup,
    FeatureName,
    FeatureReason,
    build_unassessable,
)
from processing.lirads.thresholds import ModalityThresholds, MrThresholds
from processing.pipeline.multiphase.features.ancillary import measure_ancillary
from processing.pipeline.multiphase.features.aphe import measure_aphe
from processing.pipeline.multiphase.features.benign import measure_cyst, measure_haemangioma, measure_perfusion
from processing.pipeline.multiphase.features.capsule import measure_capsule
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi
from processing.pipeline.multiphase.features.targetoid import measure_targetoid
from processing.pipeline.multiphase.features.vein_contact import measure_vein_contact
from processing.pipeline.multiphase.features.washout import measure_washout

MAX_OBSCURED_FRACTION = 0.5
DOUBTFUL_IS_ABSENT_GROUPS = (FeatureGroup.MAJOR, FeatureGroup.MALIGNANCY, FeatureGroup.BENIGNITY)
"""A borderline feature of these groups counts as absent. In the others it takes part in tie-breaking."""


def measure_features(roi: LesionRoi, thresholds: ModalityThresholds) -> dict[FeatureName, Feature]:
    """Return the features that apply to `roi`. APHE, washout and capsule are always included."""
    if not roi.slices:
        unassessable = build_unassessable("no liver beside it to compare with", FeatureReason.NO_REFERENCE_TISSUE)
        if roi.obscured[roi.lesion].mean() > MAX_OBSCURED_FRACTION:
            unassessable = build_unassessable("dense material hides its enhancement", FeatureReason.DENSE_MATERIAL)
        return dict.fromkeys(ENHANCEMENT_FEATURES, unassessable)
    features = {
        FeatureName.APHE: measure_aphe(roi, thresholds),
        FeatureName.WASHOUT: measure_washout(roi, thresholds),
        FeatureName.CAPSULE: measure_capsule(roi, thresholds),
        **measure_targetoid(roi, thresholds),
        FeatureName.CYST: measure_cyst(roi, thresholds),
        FeatureName.HAEMANGIOMA: measure_haemangioma(roi, thresholds),
        FeatureName.PERFUSION: measure_perfusion(roi, thresholds),
    }
    if vein_contact := measure_vein_contact(roi, thresholds):
        features[FeatureName.VEIN_CONTACT] = vein_contact
    if isinstance(thresholds, MrThresholds):
        features |= measure_ancillary(roi, thresholds)
    return {name: _flag_borderline(name, feature, roi.modality) for name, feature in features.items()}


def _flag_borderline(name: FeatureName, feature: Feature, modality: Modality) -> Feature:
    """Set `borderline` if the score decided `feature`, and is within its unit's margin of the threshold."""
    if feature.is_rule_based or feature.score is None or feature.threshold is None:
        return feature
    is_borderline = abs(feature.score - feature.threshold) < name.get_unit(modality).value.borderline_margin
    if is_borderline and name.group in DOUBTFUL_IS_ABSENT_GROUPS:
        return feature.mark_doubtful(f"borderline {name.inline_label}")
    return replace(feature, present=bool(feature.present), borderline=bool(is_borderline))
