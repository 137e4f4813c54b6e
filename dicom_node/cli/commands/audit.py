"""lirads-node audit"""

import json
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select

from dicom_node.cli.operator import open_store
from dicom_node.cli.output import format_local_time
from dicom_node.settings.schema import Settings
from dicom_node.storage.study_operations import resolve_study_key
from dicom_node.storage.tables import AuditEntry, Study

FETCH_BATCH_SIZE = 1000
FIELD_NAMES = ("time", "action", "study", "party", "detail", "study_uid")


def print_audit_trail(settings: Settings, identifier: str | None, since: datetime | None, *, as_json: bool) -> None:
    with open_store(settings) as store, store.open_read_session() as session:
        # Loading columns is several times as fast as loading ORM objects.
        columns = (AuditEntry.time, AuditEntry.action, AuditEntry.study_key, AuditEntry.party, AuditEntry.detail)
        query = select(*columns, Study.uid).outerjoin(Study, Study.key == AuditEntry.study_key).order_by(AuditEntry.id)
        if identifier:
            query = query.where(AuditEntry.study_key == resolve_study_key(store, identifier, includes_deleted=True))
        if since:
            query = query.where(AuditEntry.time >= since.timestamp())
        format_entry = _format_as_json if as_json else _format_as_text
        for rows in session.execute(query.execution_options(yield_per=FETCH_BATCH_SIZE)).partitions():
            print("\n".join(format_entry([format_local_time(timestamp), *values]) for timestamp, *values in rows))


def _format_as_json(values: Sequence[str | None]) -> str:
    return json.dumps(dict(zip(FIELD_NAMES, values, strict=True)))


def _format_as_text(values: Sequence[str | None]) -> str:
    """Omit the Study Instance UID."""
    return "  ".join(value or "-" for value in values[:-1])
