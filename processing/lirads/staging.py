"""Transplant staging of HCC: OPTN class, T stage, and the Milan, UCSF, up-to-seven and downstaging criteria."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from processing.lirads.diagnostic_table import BENIGN_CATEGORIES, Category

OPTN_POLICY = "OPTN policy of December 2017"
"""The classes of October 2013 (Wald, Radiology 2013;266:376), with the downstaging and AFP rules of 2017."""
OPTN_MIN_SIZE_MM = 10
OPTN_MIN_5B_SIZE_MM = 20
OPTN_MAX_5B_SIZE_MM = 50
OPTN_MAX_AFP_NG_ML = 1000
OPTN_TREATED_AFP_LIMIT_NG_ML = 500
"""An AFP that has exceeded OPTN_MAX_AFP_NG_ML must stay below this value after treatment."""

MIN_T2_SIZE_MM = 20
MILAN_MAX_SINGLE_SIZE_MM = 50
MILAN_MAX_MULTIPLE_SIZE_MM = 30
MILAN_MAX_COUNT = 3
UCSF_MAX_SINGLE_SIZE_MM = 65
UCSF_MAX_MULTIPLE_SIZE_MM = 45
UCSF_MAX_SUM_MM = 80
UCSF_MAX_COUNT = 3
UP_TO_SEVEN_MAX_SCORE = 7
MM_PER_CM = 10
DOWNSTAGING_MAX_SUM_MM = 80
DOWNSTAGING_MAX_FEW_SIZE_MM = 50
"""Applies to two or three tumours."""
DOWNSTAGING_MANY_SIZE_LIMIT_MM = 30
"""Applies to four or five tumours, each of which must be smaller."""
DOWNSTAGING_MAX_COUNT = 5

HCC_CATEGORIES = (Category.LR_5, Category.LR_TIV, Category.TR_VIABLE)
UNLIKELY_HCC_CATEGORIES = (Category.LR_3, Category.TR_NONVIABLE)


class OptnClass(StrEnum):
    CLASS_5A = "5A"
    CLASS_5A_GROWTH = "5A-g"
    CLASS_5B = "5B"
    CLASS_5B_GROWTH = "5B-g"
    CLASS_5X = "5X"
    CLASS_5T = "5T"


class TStage(StrEnum):
    """The American Liver Tumor Study Group's modified T stage, which OPTN uses. It differs from the AJCC's."""

    TX = "TX"
    T0 = "T0"
    T1 = "T1"
    T2 = "T2"
    T3 = "T3"
    T4A = "T4a"
    T4B = "T4b"


class CriteriaStatus(StrEnum):
    WITHIN = "within"
    BEYOND = "beyond"
    UNDETERMINED = "undetermined"


@dataclass(frozen=True, kw_only=True)
class StagedObservation:
    """The facts about one observation that staging and management advice depend on."""

    number: int
    category: Category | None
    size_mm: int
    is_treated: bool = False
    viable_size_mm: int | None = None
    pretreatment_category: Category | None = None
    has_tumour_in_vein: bool = False
    is_tumour_in_vein_suspected: bool = False
    has_aphe: bool = False
    has_washout: bool = False
    has_capsule: bool = False
    has_threshold_growth: bool = False

    @property
    def staged_size_mm(self) -> int:
        """The viable size of a treated observation. Without one, the whole size, which is its upper limit."""
        return self.viable_size_mm if self.is_treated and self.viable_size_mm else self.size_mm

    @property
    def optn_class(self) -> OptnClass | None:
        """None if the observation is not class 5. 5T presumes class 5 before treatment, unless a record refutes it."""
        if self.is_treated:
            return OptnClass.CLASS_5T if self.pretreatment_category in (None, Category.LR_5) else None
        if self.category is not Category.LR_5 or not self.has_aphe or self.size_mm < OPTN_MIN_SIZE_MM:
            return None
        if self.size_mm < OPTN_MIN_5B_SIZE_MM:
            if self.has_washout and self.has_capsule:
                return OptnClass.CLASS_5A
            return OptnClass.CLASS_5A_GROWTH if self.has_threshold_growth else None
        is_large = self.size_mm > OPTN_MAX_5B_SIZE_MM
        if self.has_washout or self.has_capsule:
            return OptnClass.CLASS_5X if is_large else OptnClass.CLASS_5B
        return OptnClass.CLASS_5B_GROWTH if self.has_threshold_growth and not is_large else None


@dataclass(frozen=True, kw_only=True)
class TransplantStaging:
    counted: tuple[StagedObservation, ...]
    uncounted: tuple[StagedObservation, ...]
    """Every other observation, except LR-1 and LR-2."""
    has_tumour_in_vein: bool
    unresolved: tuple[StagedObservation, ...]
    """Observations with suspected tumour in vein or LR-TR Nonevaluable, which prevent the status WITHIN."""
    t_stage: TStage
    milan: CriteriaStatus
    ucsf: CriteriaStatus
    up_to_seven: CriteriaStatus
    downstaging: CriteriaStatus
    """WITHIN includes a tumour burden that needs no downstaging."""
    can_uncounted_exceed_milan: bool
    """True if `milan` is WITHIN, and would not be if the indeterminate observations were viable HCC."""

    @property
    def sizes_mm(self) -> list[int]:
        return [observation.staged_size_mm for observation in self.counted]


def stage_observations(observations: Sequence[StagedObservation]) -> TransplantStaging | None:
    """Return None if LI-RADS does not apply, or if there is no HCC, treated tumour or tumour in vein."""
    if any(observation.category is None for observation in observations):
        return None
    counted = [observation for observation in observations if observation.category in HCC_CATEGORIES]
    has_tumour_in_vein = any(item.has_tumour_in_vein or item.category is Category.LR_TIV for item in observations)
    if not (counted or has_tumour_in_vein or any(observation.is_treated for observation in observations)):
        return None
    uncounted = [item for item in observations if item.category not in (*HCC_CATEGORIES, *BENIGN_CATEGORIES)]
    unresolved = [
        item for item in observations if item.is_tumour_in_vein_suspected or item.category is Category.TR_NONEVALUABLE
    ]

    def resolve_status(is_within_limits: bool) -> CriteriaStatus:
        if has_tumour_in_vein or not is_within_limits:
            return CriteriaStatus.BEYOND
        return CriteriaStatus.UNDETERMINED if unresolved else CriteriaStatus.WITHIN

    sizes_mm = [observation.staged_size_mm for observation in counted]
    indeterminate_sizes_mm = [item.staged_size_mm for item in uncounted if item.category not in UNLIKELY_HCC_CATEGORIES]
    milan = resolve_status(is_within_milan(sizes_mm))
    t_stage = TStage.T4B if has_tumour_in_vein else compute_t_stage(sizes_mm)
    return TransplantStaging(
        counted=tuple(counted),
        uncounted=tuple(uncounted),
        has_tumour_in_vein=has_tumour_in_vein,
        unresolved=tuple(unresolved),
        t_stage=TStage.TX if milan is CriteriaStatus.UNDETERMINED else t_stage,
        milan=milan,
        ucsf=resolve_status(is_within_ucsf(sizes_mm)),
        up_to_seven=resolve_status(is_within_up_to_seven(sizes_mm)),
        downstaging=resolve_status(is_within_downstaging_limits(sizes_mm)),
        can_uncounted_exceed_milan=(
            milan is CriteriaStatus.WITHIN and not is_within_milan([*sizes_mm, *indeterminate_sizes_mm])
        ),
    )


def compute_t_stage(sizes_mm: Sequence[int]) -> TStage:
    """Return the stage by size and number, without regard to tumour in vein."""
    if not sizes_mm:
        return TStage.T0
    if len(sizes_mm) > MILAN_MAX_COUNT:
        return TStage.T4A
    if not is_within_milan(sizes_mm):
        return TStage.T3
    return TStage.T1 if len(sizes_mm) == 1 and sizes_mm[0] < MIN_T2_SIZE_MM else TStage.T2


def is_within_milan(sizes_mm: Sequence[int]) -> bool:
    """Apply the limits of Mazzaferro, N Engl J Med 1996;334:693."""
    if len(sizes_mm) <= 1:
        return sum(sizes_mm) <= MILAN_MAX_SINGLE_SIZE_MM
    return len(sizes_mm) <= MILAN_MAX_COUNT and max(sizes_mm) <= MILAN_MAX_MULTIPLE_SIZE_MM


def is_within_ucsf(sizes_mm: Sequence[int]) -> bool:
    """Apply the limits of Yao, Hepatology 2001;33:1394."""
    if len(sizes_mm) <= 1:
        return sum(sizes_mm) <= UCSF_MAX_SINGLE_SIZE_MM
    return (
        len(sizes_mm) <= UCSF_MAX_COUNT
        and max(sizes_mm) <= UCSF_MAX_MULTIPLE_SIZE_MM
        and sum(sizes_mm) <= UCSF_MAX_SUM_MM
    )


def is_within_up_to_seven(sizes_mm: Sequence[int]) -> bool:
    """Add the tumour count to the largest size in cm (Mazzaferro, Lancet Oncol 2009;10:35)."""
    return MM_PER_CM * len(sizes_mm) + max(sizes_mm, default=0) <= MM_PER_CM * UP_TO_SEVEN_MAX_SCORE


def is_within_downstaging_limits(sizes_mm: Sequence[int]) -> bool:
    """Return True if the tumours are eligible for downstaging under OPTN_POLICY, or do not need it."""
    if is_within_milan(sizes_mm):
        return True
    if sum(sizes_mm) > DOWNSTAGING_MAX_SUM_MM or len(sizes_mm) > DOWNSTAGING_MAX_COUNT:
        return False
    if len(sizes_mm) > MILAN_MAX_COUNT:
        return max(sizes_mm) < DOWNSTAGING_MANY_SIZE_LIMIT_MM
    return len(sizes_mm) == 1 or max(sizes_mm) <= DOWNSTAGING_MAX_FEW_SIZE_MM
