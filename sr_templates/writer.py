"""Writes the result directory: DICOM objects, evidence pages as PNG, and the report in each format."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
from PIL.Image import Image
from pydicom import Dataset

from processing.core.filenames import (
    FHIR_FILENAME,
    HL7_FILENAME,
    PDF_REPORT_FILENAME,
    REPORT_FILENAME,
    TEXT_REPORT_FILENAME,
)
from processing.pipeline.ceus.findings import CeusFindings
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.reporting.builder import build_report
from sr_templates.exchange import write_exchange_files
from sr_templates.rejection_note import build_rejection_note
from sr_templates.report_document import build_encapsulated_pdf, render_report_document
from sr_templates.result_builders import (
    PRESENTATION_FILENAME,
    SEG_FILENAME,
    SR_FILENAME,
    ResultBuilder,
    create_result_builder,
)
from sr_templates.revision import InstanceReference, Revision
from sr_templates.secondary_capture import build_secondary_captures

REJECTION_NOTE_FILENAME = "rejection.dcm"
ENCAPSULATED_PDF_FILENAME = "pdf.dcm"
FIRST_REVISION = Revision()
RESULT_FILE_PATTERNS = (
    REPORT_FILENAME,
    TEXT_REPORT_FILENAME,
    PDF_REPORT_FILENAME,
    FHIR_FILENAME,
    HL7_FILENAME,
    ENCAPSULATED_PDF_FILENAME,
    PRESENTATION_FILENAME,
    REJECTION_NOTE_FILENAME,
    SEG_FILENAME,
    SR_FILENAME,
    "evidence-[0-9][0-9].dcm",
    "evidence-[0-9][0-9][0-9].dcm",
    "evidence-[0-9][0-9].png",
    "evidence-[0-9][0-9][0-9].png",
)


def clear_result(output_directory: Path) -> None:
    """Delete the files of a previous result, which may belong to another patient. Other files are kept."""
    for pattern in RESULT_FILE_PATTERNS:
        for path in output_directory.glob(pattern):
            path.unlink()


def write_result(
    findings: MultiphaseFindings | CeusFindings, output_directory: Path, revision: Revision = FIRST_REVISION
) -> tuple[InstanceReference, ...]:
    """Replace the result in `output_directory`, and return its DICOM objects except the rejection note.

    `report.json` is written last, so its presence means that the result is complete.
    """
    output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    clear_result(output_directory)
    datasets: dict[str, Dataset] = {}
    report = build_report(findings)
    if builder := create_result_builder(findings, revision):
        datasets = _write_pages_and_documents(builder, output_directory)
        report_text = f"{builder.format_text()}\n\n{findings.notice}\n"
        (output_directory / TEXT_REPORT_FILENAME).write_text(report_text, "utf-8")
        write_exchange_files(builder.context, report, report_text, datasets.get(SR_FILENAME), output_directory)
        if revision.replaces:
            build_rejection_note(builder.context).save_as(output_directory / REJECTION_NOTE_FILENAME)
    report_json = json.dumps(report, indent=2, allow_nan=False)
    (output_directory / REPORT_FILENAME).write_text(report_json + "\n")
    return tuple(
        InstanceReference(str(dataset.SeriesInstanceUID), str(dataset.SOPClassUID), str(dataset.SOPInstanceUID), name)
        for name, dataset in datasets.items()
    )


def _write_pages_and_documents(builder: ResultBuilder, output_directory: Path) -> dict[str, Dataset]:
    """Return the written DICOM objects by file name."""
    with ThreadPoolExecutor() as executor:
        # The SEG and the SR hold the GIL, which drawing, compressing and typesetting release for much of their time.
        documents = executor.submit(lambda: _save_datasets(builder.build_documents(), output_directory))
        pages = builder.render_pages()
        png_paths = [output_directory / f"evidence-{index:02}.png" for index in range(len(pages))]
        png_results = executor.map(_write_png, pages, png_paths)
        pdf_dataset = executor.submit(_write_pdf, builder, pages, output_directory)
        captures = build_secondary_captures(builder.context, pages)
        datasets = _save_datasets(
            {f"evidence-{index:02}.dcm": capture for index, capture in enumerate(captures)}, output_directory
        )
        list(png_results)
        return datasets | documents.result() | pdf_dataset.result()


def _write_pdf(builder: ResultBuilder, pages: Sequence[Image], output_directory: Path) -> dict[str, Dataset]:
    pdf = render_report_document(builder.context, builder.build_sections(pages))
    (output_directory / PDF_REPORT_FILENAME).write_bytes(pdf)
    return _save_datasets({ENCAPSULATED_PDF_FILENAME: build_encapsulated_pdf(builder.context, pdf)}, output_directory)


def _save_datasets(datasets: dict[str, Dataset], output_directory: Path) -> dict[str, Dataset]:
    """Write `datasets`, whose keys are file names, and return them."""
    for filename, dataset in datasets.items():
        dataset.save_as(output_directory / filename)
    return datasets


def _write_png(page: Image, path: Path) -> None:
    """Use one row filter. Pillow tries all of them, which takes three times as long."""
    path.write_bytes(imagecodecs.png_encode(np.asarray(page), level=1, filter=imagecodecs.PNG.FILTER.SUB))
