"""The single entry point that analyses a study of any modality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from processing.core.errors import InputError
from processing.core.phases import REFERENCE_ORDER, Modality, PhaseOverrides
from processing.dicom.screening import check_organ
from processing.dicom.study_loader import StudyFiles
from processing.inference.config import ModelSetConfig
from processing.lirads.thresholds import Thresholds
from processing.pipeline.ceus.analysis import analyze_ceus
from processing.pipeline.ceus.clip_selection import ClipSelection, select_clips
from processing.pipeline.ceus.findings import CeusFindings
from processing.pipeline.ceus.models import CeusModels, load_ceus_models
from processing.pipeline.ceus.options import CeusOptions
from processing.pipeline.multiphase.alignment import RegistrationCache, register_phases
from processing.pipeline.multiphase.analysis import analyze_multiphase_study
from processing.pipeline.multiphase.external_masks import ExternalMask
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.pipeline.multiphase.phases.description_rules import NO_DESCRIPTION_RULES, SeriesDescriptionRules
from processing.pipeline.multiphase.phases.phase_candidates import PhaseCandidateCache
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection, select_series
from processing.pipeline.multiphase.prior_analysis import analyze_prior_studies
from processing.pipeline.multiphase.prior_matching import PriorInput
from processing.pipeline.multiphase.segmentation.segmenter import Segmenter, load_segmenter
from processing.pipeline.results import AlgorithmInfo

Findings = MultiphaseFindings | CeusFindings


class OptionError(InputError):
    """Raised when an option does not apply to the modality of the study."""


@dataclass(frozen=True)
class ModelSet:
    segmenter: Segmenter
    ceus: CeusModels


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """Inputs beside the images. `ceus` applies only to ultrasound; phases, mask and priors only to MRI and CT."""

    phase_overrides: PhaseOverrides | None = None
    mask: ExternalMask | None = None
    prior: PriorInput | None = None
    prior_studies: Sequence[StudyFiles] | None = None
    """Earlier studies of the patient. They are analysed first, and the result replaces `prior`."""
    ceus: CeusOptions | None = None
    declines_other_organs: bool = False
    """Whether an exam of any modality is declined if its headers name another organ. The node routes exams earlier."""


@dataclass(frozen=True, eq=False)
class AnalysisCache:
    """Intermediate results that successive calls share. It holds patient images for as long as its owner keeps it."""

    candidates: PhaseCandidateCache = field(default_factory=PhaseCandidateCache)
    registrations: RegistrationCache = field(default_factory=RegistrationCache)


def load_models(config: ModelSetConfig) -> ModelSet:
    return ModelSet(load_segmenter(config), load_ceus_models(config))


def select_images(
    study: StudyFiles,
    segmenter: Segmenter,
    *,
    description_rules: SeriesDescriptionRules = NO_DESCRIPTION_RULES,
    cache: AnalysisCache | None = None,
) -> SeriesSelection | ClipSelection:
    """Select the series or clips of `study` that `analyze_study` would use, without analysing them."""
    if study.is_ultrasound:
        return select_clips(study)
    cache = cache or AnalysisCache()
    return select_series(study, segmenter.organ_model, description_rules, candidate_cache=cache.candidates)


def precompute_registrations(selection: SeriesSelection, cache: AnalysisCache) -> None:
    """Register the phases of `selection` into `cache`, so that a later `analyze_study` call can skip that stage.

    Do nothing while the preferred reference phase is incomplete or missing, since a later image would change it.
    """
    reference = selection.phases.get(REFERENCE_ORDER[0])
    if reference and not reference.coverage.defect:
        register_phases(selection, cache.registrations)


def analyze_study(
    study: StudyFiles,
    models: ModelSet,
    thresholds: Thresholds,
    options: AnalysisOptions | None = None,
    *,
    description_rules: SeriesDescriptionRules = NO_DESCRIPTION_RULES,
    report_progress: Callable[[str], object] = lambda stage: None,
    cache: AnalysisCache | None = None,
) -> Findings:
    """Analyse an MRI, CT or CEUS `study`. Raise OptionError if `options` has a value for another modality."""
    options = options or AnalysisOptions()
    _require_applicable_options(study, options)
    if options.declines_other_organs and (decline := check_organ(study)):
        return _build_declined_findings(study, decline.reason, models, thresholds)
    if study.is_ultrasound:
        return analyze_ceus(study, models.ceus, thresholds.ceus, options.ceus)

    analyze = partial(
        analyze_multiphase_study,
        segmenter=models.segmenter,
        thresholds=thresholds,
        report_progress=report_progress,
        description_rules=description_rules,
        candidate_cache=cache.candidates if cache else None,
        registration_cache=cache.registrations if cache else None,
    )
    prior = options.prior
    if options.prior_studies is not None:
        prior = analyze_prior_studies(options.prior_studies, study, analyze)
    return analyze(study, phase_overrides=options.phase_overrides, mask=options.mask, prior=prior)


def build_failed_findings(
    reason: str, models: ModelSet, thresholds: Thresholds, modality: Modality = Modality.MR
) -> MultiphaseFindings:
    """Return the declined result that is reported for a study whose analysis raised an exception."""
    selection = SeriesSelection(excluded_series=(), decline_reason=reason, modality=modality)
    algorithm = AlgorithmInfo(models.segmenter.model_names, thresholds.get_for_modality(modality))
    return MultiphaseFindings(selection=selection, algorithm=algorithm)


def _build_declined_findings(study: StudyFiles, reason: str, models: ModelSet, thresholds: Thresholds) -> Findings:
    if study.is_ultrasound:
        algorithm = AlgorithmInfo(models.ceus.names, thresholds.ceus)
        return CeusFindings(selection=ClipSelection(decline_reason=reason), algorithm=algorithm)
    is_ct = any(header.series.modality == Modality.CT for header in study.objects)
    return build_failed_findings(reason, models, thresholds, Modality.CT if is_ct else Modality.MR)


def _require_applicable_options(study: StudyFiles, options: AnalysisOptions) -> None:
    if not study.is_ultrasound:
        if options.ceus is not None:
            raise OptionError("the ROI and injection time options apply only to ultrasound, but the study has none")
        return
    is_set_by_option_name = {
        "phase": bool(options.phase_overrides),
        "mask": options.mask is not None,
        "prior": options.prior is not None or options.prior_studies is not None,
    }
    for name, is_set in is_set_by_option_name.items():
        if is_set:
            raise OptionError(f"the {name} option applies only to MRI and CT, but the study is ultrasound")
