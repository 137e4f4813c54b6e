"""The contrast phases, ancillary series and modalities of a dynamic liver exam."""

from collections.abc import Container, Mapping
from enum import IntEnum, StrEnum
from typing import Final

ULTRASOUND_MODALITY: Final = "US"
"""The DICOM Modality of a CEUS exam. `Modality` lists only the modalities that have volumes."""


class Phase(StrEnum):
    """The dynamic phases, in order of acquisition. DELAYED includes the transitional phase."""

    PRE = "pre"
    ARTERIAL = "arterial"
    PORTAL = "portal"
    DELAYED = "delayed"

    @property
    def label(self) -> str:
        """The display text."""
        return _PHASE_LABELS[self]


_PHASE_LABELS = {
    Phase.PRE: "precontrast",
    Phase.ARTERIAL: "arterial",
    Phase.PORTAL: "portal venous",
    Phase.DELAYED: "delayed",
}

PhaseOverrides = Mapping[Phase, str | None]
"""A reader's phase assignment: the `Stack.id` of each phase, or None for a phase that the exam lacks."""

REFERENCE_ORDER = (Phase.PORTAL, Phase.DELAYED, Phase.ARTERIAL, Phase.PRE)
"""The reference series is the first of these phases that the exam has."""


class Modality(StrEnum):
    MR = "MR"
    CT = "CT"

    @property
    def required_phases(self) -> tuple[Phase, ...]:
        """The phases of a complete exam. The precontrast phase is optional in CT."""
        return tuple(phase for phase in Phase if self is Modality.MR or phase is not Phase.PRE)


class AncillarySeries(StrEnum):
    """The series that are analysed in addition to the dynamic phases.

    The values are keys in `report.json` and in stored cases, and must not change. Use `label` for display.
    """

    HEPATOBILIARY = "hepatobiliary"
    T2 = "T2"
    DIFFUSION = "diffusion"
    LOW_B = "low b-value"
    ADC = "ADC"
    IN_PHASE = "in-phase"
    OPPOSED_PHASE = "opposed-phase"
    PRIOR = "prior exam"
    PRIOR_ARTERIAL = "prior exam, arterial"

    @property
    def label(self) -> str:
        """The display text."""
        return _ANCILLARY_SERIES_LABELS[self]


_ANCILLARY_SERIES_LABELS = {
    AncillarySeries.HEPATOBILIARY: "hepatobiliary",
    AncillarySeries.T2: "T2",
    AncillarySeries.DIFFUSION: "diffusion",
    AncillarySeries.LOW_B: "low b-value",
    AncillarySeries.ADC: "ADC",
    AncillarySeries.IN_PHASE: "in-phase",
    AncillarySeries.OPPOSED_PHASE: "opposed-phase",
    AncillarySeries.PRIOR: "prior exam",
    AncillarySeries.PRIOR_ARTERIAL: "prior exam, arterial",
}


class ContrastStage(IntEnum):
    """The classes of the phase classifier, in time order: the four dynamic phases, then any later acquisition."""

    PRE = 0
    ARTERIAL = 1
    PORTAL = 2
    DELAYED = 3
    HEPATOBILIARY = 4


class ContrastAgent(StrEnum):
    EXTRACELLULAR = "extracellular"
    GADOXETATE = "gadoxetate"
    UNKNOWN = "unknown"


def select_reference_phase(phases: Container[Phase]) -> Phase:
    """Return the first entry of REFERENCE_ORDER that is in `phases`."""
    return next(phase for phase in REFERENCE_ORDER if phase in phases)
