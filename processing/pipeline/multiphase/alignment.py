"""Registers the volumes of an exam to its reference series."""

import functools
from dataclasses import replace

from processing.core.concurrency import map_in_threads
from processing.core.errors import InputError
from processing.core.phases import AncillarySeries, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array
from processing.dicom.decoded_volumes import DecodedVolumeCache
from processing.dicom.stacks import Stack
from processing.lirads.thresholds import Thresholds
from processing.pipeline.multiphase.context import AnalysisContext, promote_arterial_volume
from processing.pipeline.multiphase.features.receiver_gain import estimate_receiver_gains
from processing.pipeline.multiphase.phases.phase_candidates import PhaseCandidate, build_phase_candidate
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection
from processing.pipeline.multiphase.registration import FixedImage, Registration
from processing.pipeline.multiphase.segmentation.organs import OrganModel

SIMULTANEOUS_SERIES_GROUPS = (
    (AncillarySeries.HEPATOBILIARY,),
    (AncillarySeries.T2,),
    (AncillarySeries.LOW_B, AncillarySeries.DIFFUSION, AncillarySeries.ADC),
    (AncillarySeries.OPPOSED_PHASE, AncillarySeries.IN_PHASE),
)
"""The series of a group are acquired together, so they share the transform of the first, which shows the liver best."""


class RegistrationCache:
    """Holds the phase registrations of one exam, so that the node can compute them during its quiet period."""

    def __init__(self) -> None:
        self.get_fixed_image = functools.lru_cache(maxsize=1)(_build_fixed_image)
        self.get_registration = functools.lru_cache(maxsize=len(Phase) - 1)(_register_candidate)


def register_phases(selection: SeriesSelection, cache: RegistrationCache) -> dict[Phase, Registration]:
    """Register every phase of `selection` except the reference phase."""
    reference = selection.phases[selection.reference_phase]
    register = functools.partial(cache.get_registration, cache.get_fixed_image(reference))
    moving_candidates = {
        phase: candidate for phase, candidate in selection.phases.items() if candidate is not reference
    }
    return dict(zip(moving_candidates, map_in_threads(register, moving_candidates.values()), strict=True))


class StudyAlignment:
    """The registered phases of one exam."""

    def __init__(
        self,
        selection: SeriesSelection,
        cache: RegistrationCache | None = None,
        decoded_volumes: DecodedVolumeCache | None = None,
    ) -> None:
        cache = cache or RegistrationCache()
        self._decoded_volumes = decoded_volumes or DecodedVolumeCache()
        self.selection = selection
        self.reference = selection.phases[selection.reference_phase]
        self.fixed_image = cache.get_fixed_image(self.reference)
        self.registrations = register_phases(selection, cache)

    def build_context(self, thresholds: Thresholds) -> AnalysisContext:
        """Load the phases at full resolution. A phase whose registration failed is marked as unavailable."""
        selection = self.selection
        unavailable = self._describe_unavailable_phases()
        phases = {
            phase: self._load_candidate(candidate, self.registrations.get(phase))
            for phase, candidate in selection.phases.items()
            if phase not in unavailable
        }
        phases, other_arterial, unavailable = promote_arterial_volume(phases, self._load_other_arterial(), unavailable)
        study = self.reference.stack.first_image.study
        return AnalysisContext(
            modality=selection.modality,
            agent=selection.agent,
            reference=selection.reference_phase,
            phases=phases,
            thresholds=thresholds.get_for_modality(selection.modality),
            other_arterial=other_arterial,
            unavailable=unavailable,
            receiver_gains=estimate_receiver_gains(phases, selection.modality),
            study_uid=study.uid,
            date=study.study_date,
            age_years=study.age_years,
            apply_ancillary=thresholds.apply_ancillary,
        )

    def add_ancillary_series(self, context: AnalysisContext, organ_model: OrganModel) -> AnalysisContext:
        """Return `context` with the registered ancillary series, and with a reason for each one that failed."""
        stacks = self.selection.ancillary_series
        volumes: dict[AncillarySeries, RegisteredVolume] = {}
        unavailable = dict(context.unavailable)
        for full_group in SIMULTANEOUS_SERIES_GROUPS:
            group = [series for series in full_group if series in stacks]
            if not group:
                continue
            try:
                volumes |= self._load_ancillary_group(group, organ_model)
            except InputError as error:
                unavailable |= dict.fromkeys(group, f"the {group[-1].label} images could not be registered ({error})")
        thickness_mm = {series: float(stacks[series].grid.spacing[0]) for series in volumes}
        return replace(context, ancillary_series=volumes, slice_thickness_mm=thickness_mm, unavailable=unavailable)

    def _describe_unavailable_phases(self) -> dict[Phase | AncillarySeries, str]:
        reasons: dict[Phase | AncillarySeries, str] = {
            phase: f"no {phase.label} phase" for phase in Phase if phase not in self.selection.phases
        }
        for phase, registration in self.registrations.items():
            if registration.failure_reason:
                reasons[phase] = f"the {phase.label} phase could not be registered ({registration.failure_reason})"
        return reasons

    def _load_other_arterial(self) -> list[RegisteredVolume]:
        volumes = []
        for candidate in self.selection.additional_arterial:
            registration = _register_candidate(self.fixed_image, candidate)
            if not registration.failure_reason:
                volumes.append(self._load_candidate(candidate, registration))
        return volumes

    def _load_ancillary_group(
        self, group: list[AncillarySeries], organ_model: OrganModel
    ) -> dict[AncillarySeries, RegisteredVolume]:
        """Raise InputError if the first series of `group` shows no liver or cannot be registered."""
        stacks = self.selection.ancillary_series
        candidate = build_phase_candidate(stacks[group[0]], organ_model, self._decoded_volumes)
        registration = _register_candidate(self.fixed_image, candidate)
        if registration.failure_reason:
            raise InputError(registration.failure_reason)
        return {series: self._load_volume(stacks[series], registration) for series in group}

    def _load_candidate(self, candidate: PhaseCandidate, registration: Registration | None) -> RegisteredVolume:
        liver_corners_mm = candidate.organs.liver_mask.compute_foreground_corners()
        return self._load_volume(candidate.stack, registration, liver_corners_mm)

    def _load_volume(
        self, stack: Stack, registration: Registration | None, region_mm: Array | None = None
    ) -> RegisteredVolume:
        image, missing_slices = self._decoded_volumes.load_for_analysis(stack, region_mm)
        return RegisteredVolume(image, registration.transform if registration else None, missing_slices, stack.id)


def _build_fixed_image(reference: PhaseCandidate) -> FixedImage:
    return FixedImage(reference.preview, reference.organs.liver)


def _register_candidate(fixed_image: FixedImage, candidate: PhaseCandidate) -> Registration:
    return fixed_image.register(candidate.preview, candidate.organs.liver)
