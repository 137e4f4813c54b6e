"""The LI-RADS v2018 algorithm: the category that the features support, and the range that missing ones allow."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from processing.lirads.diagnostic_table import DIAGNOSTIC_TABLE, Category, TableCell
from processing.lirads.features import (
    ENHANCEMENT_FEATURES,
    Feature,
    FeatureGroup,
    FeatureMap,
    FeatureName,
    FeatureReason,
    build_unassessable,
    list_present_features,
)
from processing.lirads.overrides import NO_OVERRIDES, ReaderOverrides

MIN_AGE_YEARS = 18
"""LI-RADS v2018 applies to adults only."""
MIN_DEFINITELY_BENIGN_MM = 10
"""A smaller cyst or haemangioma is LR-2 instead of LR-1, unless the reader confirms it."""
ORDINAL_CATEGORIES = (Category.LR_1, Category.LR_2, Category.LR_3, Category.LR_4, Category.LR_5)
SOLID_MASS_FEATURES = {FeatureName.GROWTH, FeatureName.DIFFUSION}
SUSPICIOUS_FEATURES = {
    name for name in FeatureName if name.group in (FeatureGroup.MAJOR, FeatureGroup.TARGETOID, FeatureGroup.MALIGNANCY)
}
CONTRADICTING_FEATURES = {
    FeatureName.CYST: {
        *SOLID_MASS_FEATURES,
        *ENHANCEMENT_FEATURES,
        FeatureName.RIM_APHE,
        FeatureName.CENTRAL_ENHANCEMENT,
    },
    FeatureName.HAEMANGIOMA: {*SOLID_MASS_FEATURES, FeatureName.PERIPHERAL_WASHOUT, FeatureName.T2_MILD},
    FeatureName.PERFUSION: SUSPICIOUS_FEATURES - {FeatureName.APHE},
}
"""For each benign pattern, the features that exclude it."""


@dataclass(frozen=True)
class Assessment:
    category: Category | None
    """None if LI-RADS does not apply."""
    cell: TableCell | None = None
    highest_possible_category: Category | None = None
    """Set if missing evidence allows a category above `category`."""
    reason: str | None = None
    is_provisional: bool = True
    alternative: Assessment | None = None
    """The other reading where only the images suggest treatment: LR-TR if `category` is diagnostic, and vice versa."""

    @property
    def label(self) -> str:
        return self.format_label(provisional=self.is_provisional)

    @property
    def rank(self) -> int:
        """The urgency of `category`, or -1 without one."""
        return self.category.rank if self.category else -1

    def format_label(self, *, provisional: bool) -> str:
        """Return the category as text, followed by "provisional" if `provisional`."""
        if not self.category:
            return "no category"
        return f"{self.category} provisional" if provisional else str(self.category)

    @property
    def alternative_label(self) -> str | None:
        """Text such as "if untreated: LR-5", or None without an `alternative`."""
        if not self.alternative or not self.alternative.category:
            return None
        text = format_alternative_category(self.alternative.category)
        if self.alternative.highest_possible_category:
            text += f", could be {self.alternative.highest_possible_category}"
        return text

    def __str__(self) -> str:
        text = self.label
        if self.highest_possible_category:
            text += f"; could be {self.highest_possible_category}"
        if self.reason:
            text += f": {self.reason}"
        if self.alternative_label:
            text += f" ({self.alternative_label})"
        return text


def format_alternative_category(category: Category) -> str:
    """Return `category` with the condition under which it applies, such as "if untreated: LR-5"."""
    return f"{'if treated' if category.is_treatment_response else 'if untreated'}: {category}"


def assess_observation(
    size_mm: int,
    features: FeatureMap,
    age_years: float | None = None,
    implausibility_reason: str | None = None,
    overrides: ReaderOverrides = NO_OVERRIDES,
    *,
    apply_ancillary: bool = False,
) -> Assessment:
    """Assign the CT/MRI category of one observation, as if it were untreated.

    `features` must already include `overrides.features`. With an `implausibility_reason`, only the features that the
    reader set are used. Measured ancillary features adjust the category only if `apply_ancillary`.
    """
    if exclusion_reason := get_age_exclusion_reason(age_years):
        return Assessment(None, reason=exclusion_reason)
    if implausibility_reason:
        features = _discard_measured_features(features, implausibility_reason)

    assessment = _assess_benign_patterns(size_mm, features)
    if assessment is None:
        assessment = _apply_targetoid_features(_assess_major_features(size_mm, features), features)
        assessment = _apply_nontargetoid_features(assessment, features)
    if overrides.tumour_in_vein:
        aetiology = _format_tumour_in_vein_aetiology(assessment.category)
        assessment = Assessment(Category.LR_TIV, reason=f"the reader saw tumour in vein; {aetiology}")

    ancillary_names = _list_definite(features, FeatureGroup.MALIGNANCY, FeatureGroup.BENIGNITY)
    is_ancillary_set_by_reader = any(features[name].is_set_by_reader for name in ancillary_names)
    if (apply_ancillary and assessment.cell) or is_ancillary_set_by_reader:
        favoured_groups = {name.group for name in ancillary_names}
        assessment = _apply_ancillary_features(assessment, favoured_groups)
        if not favoured_groups:
            assessment = _apply_borderline_ancillary_features(assessment, features)
    if overrides.category:
        return override_category(assessment, overrides.category)
    return assessment


def get_age_exclusion_reason(age_years: float | None) -> str | None:
    """Return why LI-RADS does not apply at `age_years`, or None for an adult or an unknown age."""
    if age_years is not None and age_years < MIN_AGE_YEARS:
        return f"LI-RADS does not apply under {MIN_AGE_YEARS} years of age"
    return None


def override_category(assessment: Assessment, category: Category) -> Assessment:
    """Return an assessment with the reader's `category`, whose reason records the category of `assessment`."""
    return Assessment(category, reason=f"set by the reader; the rules give {assessment.category}")


def assess_category_range(
    possible_categories: Sequence[Category], missing_evidence: Iterable[str | None], *, is_categorizable: bool
) -> Assessment:
    """Return the lowest of `possible_categories`, and the highest as `highest_possible_category` if it differs.

    The category is LR-NC if not `is_categorizable`, which means that a benign entity cannot be excluded. The distinct
    nonempty notes in `missing_evidence` form the reason.
    """
    lowest = min(possible_categories, key=lambda category: category.rank)
    highest = max(possible_categories, key=lambda category: category.rank)
    reason = "; ".join(dict.fromkeys(clause for note in missing_evidence if note for clause in note.split("; ")))
    if not is_categorizable:
        return Assessment(Category.LR_NC, reason=reason)
    if lowest is highest:
        return Assessment(lowest)
    return Assessment(lowest, highest_possible_category=highest, reason=reason)


def _discard_measured_features(features: FeatureMap, reason: str) -> FeatureMap:
    unassessable_features = dict.fromkeys(
        ENHANCEMENT_FEATURES, build_unassessable(reason, FeatureReason.UNRELIABLE_MASKS)
    )
    reader_features = {name: feature for name, feature in features.items() if feature.is_set_by_reader}
    return unassessable_features | reader_features


def _assess_benign_patterns(size_mm: int, features: FeatureMap) -> Assessment | None:
    """Return LR-1 or LR-2 for the first accepted benign pattern, or None. Patterns set by the reader come first."""
    names = list_present_features(features, FeatureGroup.BENIGN)
    for name in sorted(names, key=lambda name: not features[name].is_set_by_reader):
        pattern = features[name]
        is_contradicted = any(features[other].present for other in CONTRADICTING_FEATURES[name] if other in features)
        if not pattern.is_set_by_reader and (is_contradicted or pattern.borderline):
            continue
        is_small_and_unconfirmed = size_mm < MIN_DEFINITELY_BENIGN_MM and not pattern.is_set_by_reader
        if name is FeatureName.PERFUSION or is_small_and_unconfirmed:
            return Assessment(Category.LR_2, reason=name.inline_label)
        return Assessment(Category.LR_1, reason=name.inline_label)
    return None


def _assess_major_features(size_mm: int, features: FeatureMap) -> Assessment:
    """Look up the diagnostic table for every combination of values of the unassessable and borderline features."""
    # The lack of a prior exam is not missing evidence, so unknown growth counts as absent.
    growth_feature = features.get(FeatureName.GROWTH)
    if growth_feature is None or growth_feature.present is None:
        growth_feature = Feature(False)
    major_features = [*(features[name] for name in ENHANCEMENT_FEATURES), growth_feature]
    combinations = itertools.product(*(feature.possible_values for feature in major_features))
    cells = [
        DIAGNOSTIC_TABLE.look_up_cell(size_mm, aphe=aphe, washout=washout, capsule=capsule, growth=growth)
        for aphe, washout, capsule, growth in combinations
    ]
    # With unknown APHE and no major feature, a cyst or a haemangioma cannot be excluded.
    has_major_feature = any(feature.is_definite for feature in major_features)
    assessment = assess_category_range(
        [cell.category for cell in cells],
        [feature.missing_phases_note or feature.note for feature in major_features if len(feature.possible_values) > 1],
        is_categorizable=features[FeatureName.APHE].present is not None or has_major_feature,
    )
    if assessment.category is Category.LR_NC:
        return assessment

    supported_cell = cells[0]  # Every unknown feature is absent in the first combination.
    benign_names = _list_present_or_borderline(features, FeatureGroup.BENIGN)
    if assessment.category is Category.LR_5 and benign_names:
        reason = f"it also looks like a {benign_names[0].inline_label}"
        return Assessment(Category.LR_4, supported_cell, Category.LR_5, reason)
    return replace(assessment, cell=supported_cell)


def _apply_targetoid_features(assessment: Assessment, features: FeatureMap) -> Assessment:
    """Return LR-M if a targetoid feature is present, otherwise `assessment`.

    A borderline feature resolves to the less certain category: it changes LR-5 to LR-M, and leaves LR-3 unchanged.
    """
    names = list_present_features(features, FeatureGroup.TARGETOID)
    if assessment.category is Category.LR_5:
        names = _list_present_or_borderline(features, FeatureGroup.TARGETOID)
    elif assessment.category is not Category.LR_4 and all(features[name].borderline for name in names):
        return assessment
    if not names:
        return assessment
    reason = ", ".join(features[name].mark_borderline(name.inline_label) for name in names)
    return Assessment(Category.LR_M, reason=reason)


def _apply_nontargetoid_features(assessment: Assessment, features: FeatureMap) -> Assessment:
    """Return LR-M if a nontargetoid LR-M feature is present, unless the observation meets the criteria of LR-5."""
    names = _list_definite(features, FeatureGroup.NONTARGETOID)
    if not names or assessment.category in (Category.LR_5, Category.LR_M):
        return assessment
    return Assessment(Category.LR_M, reason=", ".join(name.inline_label for name in names))


def _list_definite(features: FeatureMap, *groups: FeatureGroup) -> list[FeatureName]:
    return [name for name, feature in features.items() if name.group in groups and feature.is_definite]


def _list_present_or_borderline(features: FeatureMap, group: FeatureGroup) -> list[FeatureName]:
    return [
        name for name, feature in features.items() if name.group is group and (feature.present or feature.borderline)
    ]


def _format_tumour_in_vein_aetiology(mass_category: Category | None) -> str:
    if mass_category is Category.LR_5:
        return "definitely due to HCC"
    if mass_category is Category.LR_M:
        return "it may be due to a malignancy other than HCC"
    return "probably due to HCC"


def _apply_borderline_ancillary_features(assessment: Assessment, features: FeatureMap) -> Assessment:
    """Keep the category, and state that LR-3 could be LR-4 if a borderline feature favours malignancy."""
    names = _list_present_or_borderline(features, FeatureGroup.MALIGNANCY)
    if not names or assessment.category is not Category.LR_3 or assessment.highest_possible_category:
        return assessment
    return replace(assessment, highest_possible_category=Category.LR_4, reason=f"borderline {names[0].inline_label}")


def _apply_ancillary_features(assessment: Assessment, favoured_groups: set[FeatureGroup]) -> Assessment:
    """Move the category by one step, but never up to LR-5. Conflicting `favoured_groups` leave it unchanged."""
    if assessment.category not in ORDINAL_CATEGORIES or len(favoured_groups) != 1:
        return assessment
    index = ORDINAL_CATEGORIES.index(assessment.category)
    if FeatureGroup.BENIGNITY in favoured_groups:
        category = ORDINAL_CATEGORIES[max(index - 1, 0)]
    elif index < ORDINAL_CATEGORIES.index(Category.LR_4):
        category = ORDINAL_CATEGORIES[index + 1]
    else:
        category = assessment.category
    if category is assessment.category:
        return assessment

    highest_category = assessment.highest_possible_category
    if highest_category is category:
        highest_category = None
    reason = f"ancillary features move it from {assessment.category}"
    if highest_category and assessment.reason:
        reason += f"; {assessment.reason}"
    return replace(assessment, category=category, highest_possible_category=highest_category, reason=reason)
