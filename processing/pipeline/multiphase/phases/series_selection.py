"""Selection of a study's series: the stack of each phase, the excluded series, and what is still missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from processing.core.concurrency import map_in_threads
from processing.core.phases import (
    AncillarySeries,
    ContrastAgent,
    Modality,
    Phase,
    PhaseOverrides,
    select_reference_phase,
)
from processing.core.volume import Volume
from processing.dicom.headers import Image, NonVolumeInstance
from processing.dicom.screening import check_identity
from processing.dicom.series_descriptions import (
    indicates_dynamic_protocol,
    indicates_liver_exam,
    names_gadolinium,
    parse_contrast_agent,
    parse_contrast_stage,
)
from processing.dicom.stacks import Stack, build_stacks
from processing.dicom.study_loader import StudyFiles
from processing.pipeline.multiphase.phases.acquisition_order import get_start_seconds
from processing.pipeline.multiphase.phases.ancillary_series import select_ancillary_series
from processing.pipeline.multiphase.phases.aorta import find_aorta
from processing.pipeline.multiphase.phases.candidate_collection import collect_candidates
from processing.pipeline.multiphase.phases.description_rules import NO_DESCRIPTION_RULES, SeriesDescriptionRules
from processing.pipeline.multiphase.phases.organ_enhancement import OrganEnhancement
from processing.pipeline.multiphase.phases.phase_candidates import PhaseCandidate, PhaseCandidateCache
from processing.pipeline.multiphase.phases.phase_classifier import StageEstimate
from processing.pipeline.multiphase.phases.phase_selection import PhaseOption, select_phases
from processing.pipeline.multiphase.phases.series_filter import ExcludedSeries, filter_stacks
from processing.pipeline.multiphase.segmentation.organs import OrganModel

MIN_DYNAMIC_PHASE_COUNT = 3
"""An exam with this many phases is dynamic, whichever they are."""
MAX_LISTED_CAUSES = 4


@dataclass(frozen=True, eq=False)
class VolumeMeasurement:
    """The evidence from which the phase of a stack was estimated."""

    stack: Stack
    enhancement: OrganEnhancement
    start_seconds: float | None
    estimate: StageEstimate


@dataclass(frozen=True, eq=False)
class SeriesSelection:
    excluded_series: tuple[ExcludedSeries, ...]
    decline_reason: str | None = None
    modality: Modality = Modality.MR
    phases: Mapping[Phase, PhaseCandidate] = field(default_factory=dict)
    additional_arterial: tuple[PhaseCandidate, ...] = ()
    agent: ContrastAgent = ContrastAgent.UNKNOWN
    description_rules: SeriesDescriptionRules = NO_DESCRIPTION_RULES
    candidate_stacks: tuple[Stack, ...] = ()
    """Every stack that a reader can assign to a phase."""
    unreadable_stack: Stack | None = None
    """Set for a declined study that was acquired as a dynamic liver exam, and therefore needs a result."""
    ancillary_series: Mapping[AncillarySeries, Stack] = field(default_factory=dict)
    measurements: tuple[VolumeMeasurement, ...] = ()
    """One entry per stack of `candidate_stacks`."""
    uncertain_phases: Mapping[Phase, Phase] = field(default_factory=dict)
    """For each phase whose assignment is uncertain, the phase that its volume could be instead."""

    @property
    def uncertainty(self) -> str | None:
        """The statement of `uncertain_phases` for the reader, or None."""
        doubts = [
            f"{self.phases[phase].stack.name} is read as {phase.label}, but could be {alternative.label}"
            for phase, alternative in self.uncertain_phases.items()
        ]
        return f"the phase assignment is uncertain: {'; '.join(doubts)}" if doubts else None

    @property
    def reference_phase(self) -> Phase:
        return select_reference_phase(self.phases)

    @property
    def missing_phases(self) -> list[Phase]:
        return [phase for phase in self.modality.required_phases if phase not in self.phases]

    @property
    def is_dynamic(self) -> bool:
        """True if the phases or descriptions indicate a dynamic liver exam rather than a routine scan."""
        if all(phase is Phase.PRE for phase in self.phases):
            return self.unreadable_stack is not None
        descriptions = [candidate.stack.series.description for candidate in self.phases.values()]
        if len(self.phases) >= MIN_DYNAMIC_PHASE_COUNT or any(map(indicates_dynamic_protocol, descriptions)):
            return True
        has_several_phases = len(self.phases) > 1
        if self.modality is Modality.CT:
            return has_several_phases and Phase.ARTERIAL in (*self.phases, *self.uncertain_phases.values())
        if has_several_phases or Phase.ARTERIAL in self.phases:
            return True
        (description,) = descriptions
        stages = (parse_contrast_stage(description), self.description_rules.get_stage(description))
        return any(stage is not None for stage in stages)

    @property
    def incomplete_reasons(self) -> list[str]:
        """The missing or incomplete required phases, or the decline reason. Empty for a complete exam."""
        if self.decline_reason:
            return [self.decline_reason]
        reasons = [f"no {phase.label} phase" for phase in self.missing_phases]
        for phase in self.modality.required_phases:
            if phase in self.phases and (defect := self._find_defect(self.phases[phase])):
                reasons.append(f"the {phase.label} phase {defect}")
        return reasons

    def _find_defect(self, candidate: PhaseCandidate) -> str | None:
        if candidate.coverage.defect:
            return candidate.coverage.defect
        if candidate.stack.may_be_undersampled:
            return "may lack every second slice"
        # If all phases have the same length, the scan range clipped the liver, and no more slices will arrive.
        lengths_mm = [other.stack.grid.shape[0] * other.stack.grid.spacing[0] for other in self.phases.values()]
        if candidate.coverage.is_tip_clipped and np.ptp(lengths_mm) > candidate.stack.grid.spacing[0] / 2:
            return "does not reach the end of the liver"
        return None


def select_series(
    study: StudyFiles,
    organ_model: OrganModel,
    description_rules: SeriesDescriptionRules = NO_DESCRIPTION_RULES,
    phase_overrides: PhaseOverrides | None = None,
    candidate_cache: PhaseCandidateCache | None = None,
) -> SeriesSelection:
    """Assign the stacks of `study` to phases. A study that cannot be analysed gets a `decline_reason`."""
    if not study.objects:
        return _build_declined_selection("no DICOM study was found", study, [])
    images = [instance for instance in study.objects if isinstance(instance, Image)]
    if decline := check_identity(study):
        return SeriesSelection((), decline.reason)

    if study.is_from_nifti:
        description_rules = description_rules.with_phase_names()
    all_stacks = build_stacks(images)
    assigned_ids = set((phase_overrides or {}).values())
    stacks, excluded_by_headers = filter_stacks(all_stacks, description_rules, assigned_ids)
    excluded = _list_non_volume_series(study) + excluded_by_headers
    if not stacks:
        reason = "not a dynamic liver exam: it has no CT or T1-weighted MR volume that could be a phase"
        return _build_declined_selection(reason, study, excluded)
    modality = Modality(stacks[0].series.modality)

    get_candidate = partial((candidate_cache or PhaseCandidateCache()).get_candidate, organ_model=organ_model)
    candidates, excluded_by_pixels = collect_candidates(stacks, get_candidate, assigned_ids)
    excluded += excluded_by_pixels
    if not candidates:
        declined = _build_declined_selection("not a readable liver exam: no volume shows a liver", study, excluded)
        descriptions = [stack.series.description for stack in stacks]
        is_liver_exam = indicates_liver_exam(images[0].study.description, descriptions, stacks[0].series.body_part)
        return replace(declined, modality=modality, unreadable_stack=stacks[0] if is_liver_exam else None)

    options = measure_candidates(candidates)
    selection = select_phases(options, modality, description_rules, phase_overrides)
    agent = _identify_agent(images, description_rules, has_late_phase=bool(selection.late_options))
    ancillary_series = select_ancillary_series(all_stacks, description_rules)
    if agent is ContrastAgent.GADOXETATE and selection.late_options:
        ancillary_series[AncillarySeries.HEPATOBILIARY] = selection.late_options[-1].stack
    hepatobiliary_stack = ancillary_series.get(AncillarySeries.HEPATOBILIARY)
    for option, reason in selection.excluded:
        is_unused = option.stack is not hepatobiliary_stack
        excluded.append(ExcludedSeries.from_stack(option.stack, reason, resembles_phase=is_unused))
    if not selection.phases:
        return _build_declined_selection("not a dynamic liver exam: it has only late images", study, excluded)

    candidate_by_option = dict(zip(options, candidates, strict=True))
    return SeriesSelection(
        excluded_series=tuple(excluded),
        modality=modality,
        phases={phase: candidate_by_option[selection.phases[phase]] for phase in Phase if phase in selection.phases},
        additional_arterial=tuple(candidate_by_option[option] for option in selection.additional_arterial),
        agent=agent,
        ancillary_series=ancillary_series if modality is Modality.MR else {},
        description_rules=description_rules,
        candidate_stacks=tuple(candidate.stack for candidate in candidates),
        measurements=tuple(
            VolumeMeasurement(option.stack, option.enhancement, get_start_seconds(option.stack, stacks), estimate)
            for option, estimate in selection.estimates.items()
        ),
        uncertain_phases=selection.uncertain_phases,
    )


def _identify_agent(
    images: Sequence[Image], description_rules: SeriesDescriptionRules, *, has_late_phase: bool
) -> ContrastAgent:
    """Prefer a product name in the headers, then the site's usual agent, then a generic name such as "gadolinium"."""
    if all(image.series.modality != Modality.MR for image in images):
        return ContrastAgent.UNKNOWN
    agent_texts = {image.contrast_agent for image in images}
    descriptions = {text for image in images for text in (image.series.description, image.study.description)}
    for texts in (agent_texts | descriptions, [description_rules.usual_agent]):
        if (agent := parse_contrast_agent(texts)) is not ContrastAgent.UNKNOWN:
            return agent
    # A very late phase suggests that the unspecified gadolinium compound is gadoxetate.
    if any(map(names_gadolinium, agent_texts)) and not has_late_phase:
        return ContrastAgent.EXTRACELLULAR
    return ContrastAgent.UNKNOWN


def _build_declined_selection(reason: str, study: StudyFiles, excluded: Sequence[ExcludedSeries]) -> SeriesSelection:
    causes = list(dict.fromkeys(entry.reason for entry in excluded)) or study.skip_reasons
    if causes:
        reason += f" ({'; '.join(causes[:MAX_LISTED_CAUSES])})"
    return SeriesSelection(tuple(excluded), reason)


def _list_non_volume_series(study: StudyFiles) -> list[ExcludedSeries]:
    entries = (
        ExcludedSeries(instance.series, None, instance.reason, instance.is_damaged)
        for instance in study.objects
        if isinstance(instance, NonVolumeInstance)
    )
    return list(dict.fromkeys(entries))


def measure_candidates(candidates: Sequence[PhaseCandidate]) -> list[PhaseOption]:
    """Measure the organ enhancement of each candidate. Where the model finds no aorta, it is located by its shape."""
    enhancements = map_in_threads(lambda candidate: candidate.enhancement, candidates)
    indices_without_aorta = [index for index, enhancement in enumerate(enhancements) if np.isnan(enhancement.aorta)]
    if indices_without_aorta:
        largest_liver = max((candidate.organs.liver_mask for candidate in candidates), key=lambda mask: mask.volume_ml)
        aorta = find_aorta([_normalize_preview(candidate) for candidate in candidates], largest_liver)
        for index in indices_without_aorta:
            enhancements[index] = replace(enhancements[index], aorta=aorta.measure_intensity(candidates[index].preview))
    return [
        PhaseOption(candidate.stack, enhancement, covers_liver=not candidate.coverage.defect)
        for candidate, enhancement in zip(candidates, enhancements, strict=True)
    ]


def _normalize_preview(candidate: PhaseCandidate) -> Volume:
    """Divide an MR preview by its liver median. CT previews already share a unit."""
    preview = candidate.preview
    if candidate.stack.series.modality != Modality.MR:
        return preview
    liver_mask = candidate.organs.liver_mask.resample(preview.grid).voxels
    return preview.with_voxels(preview.voxels / max(float(np.median(preview.voxels[liver_mask])), 1e-6))
