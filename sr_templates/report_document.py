"""The report as a PDF with the patient's identity, and as an Encapsulated PDF object."""

from collections.abc import Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage
from pydicom.valuerep import DA

from processing.dicom.patient import format_person_name
from processing.reporting.pdf import ReportDocument, Section, render_pdf
from sr_templates import codes
from sr_templates.base_object import build_base_object
from sr_templates.context import PDF_SERIES, ResultContext


def render_report_document(context: ResultContext, sections: Sequence[Section]) -> bytes:
    result = context.result
    status = f"Result {result.format_version_label(context.revision.number)}"
    if result.signature:
        status += f", signed by {result.signature.display_name} on {result.signature.time:%Y-%m-%d %H:%M}"
    else:
        status += ", automatic: no radiologist has checked it"
    if result.limitations:
        status += f". Partial: {result.reason}"
    document = ReportDocument(
        title=f"Liver report, {result.rules}",
        status=f"{status}.",
        headline=result.headline,
        identity=_format_identity(context.study_attributes.dataset),
        notice=result.notice,
        sections=sections,
    )
    return render_pdf(document)


def build_encapsulated_pdf(context: ResultContext, pdf: bytes) -> Dataset:
    dataset = build_base_object(context, PDF_SERIES, EncapsulatedPDFStorage, "DOC")
    dataset.ConversionType = "WSD"
    dataset.ContentDate = dataset.InstanceCreationDate
    dataset.ContentTime = dataset.InstanceCreationTime
    dataset.AcquisitionDateTime = None
    dataset.BurnedInAnnotation = "YES"  # means that the document identifies the patient
    dataset.DocumentTitle = dataset.SeriesDescription
    dataset.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.LN.DiagnosticImagingReport)]
    dataset.VerificationFlag = "VERIFIED" if context.result.signature else "UNVERIFIED"
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocumentLength = len(pdf)
    dataset.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    return dataset


def _format_identity(study: Dataset) -> list[str]:
    values = {
        "ID": study.PatientID,
        "Born": _format_date(study.PatientBirthDate),
        "Sex": study.PatientSex,
        "Exam": f"{study.Modality} {_format_date(study.StudyDate)}",
        "Accession": study.AccessionNumber,
    }
    patient_name = format_person_name(str(study.PatientName)) or "No name"
    return [patient_name, *(f"{label} {value}" for label, value in values.items() if value)]


def _format_date(value: str) -> str:
    return DA(value).isoformat() if value else ""
