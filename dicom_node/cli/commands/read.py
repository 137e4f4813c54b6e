"""lirads-node read"""

import re
from pathlib import Path

from dicom_node.cli.output import console, print_report
from dicom_node.error_messages import describe_exception
from dicom_node.local_analysis import ReadArguments, analyze_local_study, open_analysis_options, open_input_studies
from dicom_node.settings.schema import Settings
from processing.core.errors import InputError
from processing.core.runtime import configure_runtime
from processing.dicom.screening import check_organ
from processing.pipeline.analysis import Findings, OptionError, build_failed_findings, load_models
from processing.pipeline.multiphase.external_masks import InvalidMaskError
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.pipeline.multiphase.phases.phase_arguments import PhaseArgumentError
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentationMasks
from processing.pipeline.results import AnalysisStatus
from processing.reporting.builder import build_report
from sr_templates.writer import clear_result, write_result

MAX_UID_LENGTH = 64
LABEL_FILENAME = "lirads-labels.nii.gz"


def analyze_to_directory(
    source_path: Path, output_directory: Path, settings: Settings, arguments: ReadArguments
) -> bool:
    """Analyse each study in `source_path`, and return whether any was not declined.

    Several studies get a subdirectory each. A study whose analysis fails is reported as declined.
    """
    configure_runtime()
    has_result = False
    with (
        open_input_studies(source_path, is_one_study=arguments.is_one_study) as studies,
        open_analysis_options(arguments) as options,
        console.status("Loading the models") as spinner,
    ):
        if (arguments.mask_path or arguments.phases) and len(studies) > 1:
            flag = "--mask" if arguments.mask_path else "--phase"
            raise InputError(f"{source_path} holds {len(studies)} studies, but {flag} applies to one; see --one-study")
        models = load_models(settings.models)
        clear_result(output_directory)
        for study_number, study in enumerate(studies, 1):
            result_directory = output_directory
            if len(studies) > 1:
                result_directory /= _build_directory_name(study_number, study.uid)
            try:
                findings = analyze_local_study(study, models, settings, options, arguments.phases, spinner.update)
                spinner.update("Writing the result")
                write_result(findings, result_directory)
            except OSError, InvalidMaskError, OptionError, PhaseArgumentError:
                raise  # Caused by the host or the arguments, not by this study.
            except Exception as error:
                cause = describe_exception(error)
                findings = build_failed_findings(f"the read failed: {cause}", models, settings.thresholds)
                write_result(findings, result_directory)
            if study.is_from_nifti:
                _write_label_file(findings, result_directory / LABEL_FILENAME)
            print_report(build_report(findings))
            if options.declines_other_organs and check_organ(study):
                console.print("To read it anyway, add --any-organ")
            console.print(f"Written to {result_directory}")
            has_result |= findings.status is not AnalysisStatus.DECLINED
        skip_reasons = studies[0].skip_reasons
        if skip_reasons:
            console.print(f"Skipped files: {len(skip_reasons)}, such as {skip_reasons[0]}", style="dim")
    return has_result


def _write_label_file(findings: Findings, path: Path) -> None:
    """Write the masks of a NIfTI study, whose SEG refers to DICOM images that exist only during the analysis."""
    path.unlink(missing_ok=True)
    if isinstance(findings, MultiphaseFindings) and findings.segmented:
        lesions = tuple(observation.lesion for observation in findings.observations)
        SegmentationMasks(findings.images.liver, lesions).to_label_map().save(path, keep_shear=True)


def _build_directory_name(study_number: int, study_uid: str | None) -> str:
    safe_uid = re.sub(r"[^0-9.]", "_", study_uid or "")[:MAX_UID_LENGTH]
    return f"{study_number}-{safe_uid}"
