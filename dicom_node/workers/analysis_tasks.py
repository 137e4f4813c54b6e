"""The tasks of the analysis worker. `AnalysisInterface` documents them."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from dicom_node.settings.schema import Settings
from dicom_node.storage.instance_headers import MAX_LONG_STRING_LENGTH
from dicom_node.storage.run_requests import SignatureRequest
from dicom_node.workers.errors import InvalidRequestError
from dicom_node.workers.interfaces import (
    AnalysisInterface,
    PriorLookupFailure,
    SegmentationInfo,
    StoredMask,
    StoredPrior,
    StudyCheck,
)
from processing.core.errors import InputError
from processing.core.phases import PhaseOverrides
from processing.dicom.attributes import read_attributes
from processing.dicom.headers import read_header
from processing.dicom.study_loader import StudyFiles, find_studies
from processing.inference.device import get_device_selection
from processing.pipeline.analysis import (
    AnalysisCache,
    AnalysisOptions,
    Findings,
    analyze_study,
    load_models,
    precompute_registrations,
    select_images,
)
from processing.pipeline.ceus.clip_selection import ClipSelection
from processing.pipeline.multiphase.external_masks import InvalidMaskError, is_derived_from, read_mask
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection, select_series
from processing.pipeline.multiphase.prior_matching import PriorExam, PriorInput, UnavailablePrior
from processing.pipeline.multiphase.prior_record import build_prior_record
from processing.pipeline.results import Signature
from processing.review.case_files import CASE_DIRECTORY_NAME, PRIOR_RECORD_FILE_NAME
from processing.review.case_store import MultiphaseCase
from processing.review.cases import open_editor, save_case
from sr_templates.revision import InstanceReference, Revision
from sr_templates.writer import write_result

MAX_CACHED_STUDIES = 4
SEGMENTATION_DESCRIPTION_KEYWORDS = ("SeriesDescription", "ContentCreatorName", "Manufacturer")


class AnalysisTasks(AnalysisInterface):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = load_models(settings.models)
        self.model_names = self.models.segmenter.model_names
        self.device = str(get_device_selection())
        self.models.segmenter.warm_up()
        self._analysis_cache = AnalysisCache()
        # One header cache per study directory. Files are content-addressed, so a cached header is never stale.
        self._get_header_reader = functools.lru_cache(MAX_CACHED_STUDIES)(lambda _: functools.cache(read_header))

    def check_study(self, paths: list[Path]) -> StudyCheck:
        study = self._load_study(paths)
        selection = select_images(
            study, self.models.segmenter, description_rules=self.settings.naming, cache=self._analysis_cache
        )
        if isinstance(selection, SeriesSelection):
            precompute_registrations(selection, self._analysis_cache)
        return StudyCheck(selection.incomplete_reasons, _get_phase_coverage(selection))

    def write_analysis_result(
        self,
        paths: list[Path],
        output_directory: Path,
        revision: Revision,
        phase_overrides: PhaseOverrides,
        mask: StoredMask | None,
        prior: StoredPrior | PriorLookupFailure,
        cancellation_path: Path | None = None,
    ) -> tuple[InstanceReference, ...]:
        def raise_if_cancelled(stage: str) -> None:
            if cancellation_path and cancellation_path.exists():
                raise InvalidRequestError(f"the analysis was cancelled before the stage {stage!r}")

        raise_if_cancelled("Loading")
        study = self._load_study(paths)
        try:
            options = None
            if not study.is_ultrasound:
                external_mask = replace(read_mask(mask.path), is_lesion_free=mask.may_lack_lesions) if mask else None
                options = AnalysisOptions(phase_overrides=phase_overrides, mask=external_mask, prior=_load_prior(prior))
            findings = analyze_study(
                study,
                self.models,
                self.settings.thresholds,
                options,
                description_rules=self.settings.naming,
                report_progress=raise_if_cancelled,
                cache=self._analysis_cache,
            )
        except InvalidMaskError as error:
            raise InvalidRequestError(str(error)) from error
        raise_if_cancelled("Writing")
        output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ThreadPoolExecutor(1) as executor:
            case_result = executor.submit(save_case, findings, output_directory / CASE_DIRECTORY_NAME, paths)
            references = _write_result_and_prior_record(findings, output_directory, revision)
            case_result.result()
        return references

    def write_signed_result(
        self,
        paths: list[Path],
        case_directory: Path,
        output_directory: Path,
        revision: Revision,
        request: SignatureRequest,
    ) -> tuple[InstanceReference, ...]:
        signed_at = datetime.fromtimestamp(request.signed_at).astimezone()
        signature = Signature(request.signer_name, self.settings.institution, signed_at)
        try:
            editor = open_editor(case_directory, self.models.ceus.classifier)
            study = self._load_study(paths)
            findings = editor.sign_draft(study, request.draft, signature, functools.partial(self._select_series, study))
        except InputError as error:
            raise InvalidRequestError(str(error)) from error
        return _write_result_and_prior_record(findings, output_directory, revision)

    def inspect_segmentation(self, path: Path, issued_paths: list[Path]) -> SegmentationInfo:
        attributes, _ = read_attributes(path)
        values = [attributes.get_text(keyword) for keyword in SEGMENTATION_DESCRIPTION_KEYWORDS]
        description = ", ".join(value[:MAX_LONG_STRING_LENGTH] for value in values if value)
        return SegmentationInfo(is_derived_from(path, issued_paths), description)

    def _load_study(self, paths: list[Path]) -> StudyFiles:
        for path in paths:
            path.stat()  # a missing file must fail the run, whereas `find_studies` would skip it
        study_directory = paths[0].parent if paths else None
        return find_studies(paths, self._get_header_reader(study_directory))[0]

    def _select_series(self, study: StudyFiles, phase_overrides: PhaseOverrides) -> SeriesSelection:
        organ_model = self.models.segmenter.organ_model
        return select_series(study, organ_model, self.settings.naming, phase_overrides, self._analysis_cache.candidates)


def _get_phase_coverage(selection: SeriesSelection | ClipSelection) -> dict[Any, bool] | None:
    if selection.decline_reason:
        return None
    if isinstance(selection, ClipSelection):
        return selection.get_phase_coverage()
    return {phase: phase in selection.phases for phase in selection.modality.required_phases}


def _load_prior(prior: StoredPrior | PriorLookupFailure) -> PriorInput:
    if isinstance(prior, PriorLookupFailure):
        return UnavailablePrior(prior.reason)
    if not prior.case_directory.exists():
        return PriorExam(prior.record, is_identity_verified=True)
    case = MultiphaseCase(prior.case_directory)
    arterial_image = case.context.resample_arterial_phase()
    return PriorExam(prior.record, case.reference_volume, is_identity_verified=True, arterial_image=arterial_image)


def _write_result_and_prior_record(
    findings: Findings, output_directory: Path, revision: Revision
) -> tuple[InstanceReference, ...]:
    references = write_result(findings, output_directory, revision)
    if isinstance(findings, MultiphaseFindings) and (record := build_prior_record(findings)):
        (output_directory / PRIOR_RECORD_FILE_NAME).write_text(record.model_dump_json())
    return references
