"""lirads-node export"""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.progress import track
from sqlalchemy import select

from dicom_node.cli.operator import get_operator_name, open_store
from dicom_node.cli.output import console
from dicom_node.review.case_repository import CaseRepository
from dicom_node.settings.schema import Settings
from dicom_node.storage.run_requests import SignatureRequest
from dicom_node.storage.store import Store
from dicom_node.storage.tables import AuditAction, Installation, Run, SignedRead, Study
from processing.core.errors import InputError
from processing.review.dataset_export import SignedCase, export_cases

PSEUDONYM_LENGTH = 12


@dataclass(frozen=True)
class _SignedStudy:
    study: Study
    signed_read: SignedRead
    request: SignatureRequest


def export_signed_cases(settings: Settings, output_directory: Path) -> None:
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not empty")
    with open_store(settings) as store:
        signed_studies = _query_signed_studies(store)
        exportable = [
            signed for signed in signed_studies if store.get_result_directory(signed.request.case_id).exists()
        ]
        if not exportable:
            raise InputError("no signed case has its images on this node")
        output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        case_count = export_cases(_iterate_pseudonymous_cases(store, exportable), output_directory)
    console.print(f"Signed cases written to {output_directory}: {case_count}.")
    expired_count = len(signed_studies) - len(exportable)
    if expired_count:
        console.print(f"Left out, as their images have expired: {expired_count}.")


def _query_signed_studies(store: Store) -> list[_SignedStudy]:
    query = select(Study, SignedRead, Run.request).where(Run.id == SignedRead.run_id, Study.key == SignedRead.study_key)
    with store.open_read_session() as session:
        return [
            _SignedStudy(study, signed_read, request)
            for study, signed_read, request in session.execute(query)
            if isinstance(request, SignatureRequest)
        ]


def _iterate_pseudonymous_cases(store: Store, signed_studies: list[_SignedStudy]) -> Iterator[SignedCase]:
    """Yield each case, after recording its export in the audit trail."""
    with store.open_read_session() as session:
        secret = session.scalars(select(Installation.id)).one().encode()
    for signed in track(signed_studies, "Exporting", console=console):
        with store.open_transaction() as session:
            store.add_audit_entry(session, AuditAction.EXPORTED, signed.study.key, get_operator_name())
        yield SignedCase(
            _compute_pseudonym(secret, "case", signed.study.key),
            _compute_pseudonym(secret, "patient", signed.study.patient_id or signed.study.key),
            _compute_pseudonym(secret, "reader", signed.signed_read.user),
            CaseRepository(store).get_case_directory(signed.request.case_id),
            signed.request.draft,
            [pair.model_dump(mode="json") for pair in signed.signed_read.pairs],
        )


def _compute_pseudonym(secret: bytes, kind: str, identifier: str) -> str:
    digest = hmac.new(secret, f"{kind} {identifier}".encode(), "sha256").hexdigest()
    return f"{kind}-{digest[:PSEUDONYM_LENGTH]}"
