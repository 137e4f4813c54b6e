"""lirads-node status"""

import json
from typing import Any

from rich.table import Table
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dicom_node.cli.operator import get_operator_name, open_store
from dicom_node.cli.output import console, format_local_time
from dicom_node.jobs.prior_selection import explain_missing_prior
from dicom_node.sending.syslog import count_unsent_entries
from dicom_node.settings.schema import Settings
from dicom_node.storage.cluster import list_running_hosts
from dicom_node.storage.patient_studies import find_prior_study
from dicom_node.storage.problems import HAS_OPEN_PROBLEM, count_studies_with_problems, list_open_problems
from dicom_node.storage.runs import find_last_issued_run
from dicom_node.storage.status_queries import HAS_FAILING_DELIVERY, count_studies_by_state, list_delivery_backlogs
from dicom_node.storage.study_operations import resolve_study_key
from dicom_node.storage.tables import UNDELIVERED_STATES, AuditAction, Delivery, Instance, Study, StudyState
from processing.core.errors import InputError
from processing.core.phases import ULTRASOUND_MODALITY

KEY_PREFIX_LENGTH = 10


def print_status(settings: Settings, state_name: str | None, limit: int, *, as_json: bool) -> None:
    if state_name and state_name.lower() not in StudyState:
        raise InputError(f"there is no state {state_name}; choose from {', '.join(StudyState)}")
    state = StudyState(state_name.lower()) if state_name else None
    with open_store(settings) as store, store.open_read_session() as session:
        status = {
            "nodes": [{"id": host.id, "role": host.role, "device": host.device} for host in list_running_hosts(store)],
            "free_gb": round(store.free_gb, 1),
            "counts": count_studies_by_state(session),
            "problems": count_studies_with_problems(session),
            "audit_entries_not_forwarded": count_unsent_entries(session) if settings.syslog else None,
            "undelivered": [vars(backlog) for backlog in list_delivery_backlogs(session)],
            "studies": [_serialize_study(session, study) for study in _query_studies(session, state, limit)],
        }
    if as_json:
        print(json.dumps(status))
    else:
        _print_overview(status, {destination.name for destination in settings.send_to})


def print_study(settings: Settings, identifier: str, *, as_json: bool) -> None:
    with open_store(settings) as store:
        study_key = resolve_study_key(store, identifier)
        with store.open_transaction() as session:
            store.add_audit_entry(session, AuditAction.VIEWED, study_key, get_operator_name(), "status")
            run = find_last_issued_run(session, study_key)
            summary = run.result_summary if run else None
            study = session.get_one(Study, study_key)
            details = _serialize_study(session, study) | {
                "withdrawn": run.withdrawal_reason if run else None,
                "prior": _describe_prior(session, study),
                "objects": session.scalar(select(func.count()).where(Instance.study_key == study_key)),
                "version": run.revision if run else None,
                "result": summary.model_dump(mode="json") if summary else None,
                "folder": str(store.get_result_directory(run.id)) if run else None,
                "deliveries": _serialize_deliveries(session, study_key),
            }
    if as_json:
        print(json.dumps(details))
    else:
        _print_study_details(details, run.id if run else None)


def _query_studies(session: Session, state: StudyState | None, limit: int) -> list[Study]:
    """Return the latest studies in `state`; without one, those that failed or have a problem first."""
    latest = select(Study).order_by(Study.last_arrival.desc()).limit(limit)
    if state:
        return list(session.scalars(latest.filter_by(state=state)))
    conditions = [Study.state == StudyState.FAILED, HAS_OPEN_PROBLEM, HAS_FAILING_DELIVERY]
    queries = [*map(latest.where, conditions), latest]
    studies_by_key = {study.key: study for query in queries for study in session.scalars(query)}
    return list(studies_by_key.values())[:limit]


def _serialize_study(session: Session, study: Study) -> dict[str, Any]:
    delivery_states = session.scalars(select(Delivery.state).filter_by(study_key=study.key))
    return {
        "key": study.key,
        "uid": study.uid,
        "accession": study.accession,
        "state": study.state,
        "detail": study.detail,
        "route": study.route,
        "problems": [vars(problem) for problem in list_open_problems(session, [study.key])[study.key]],
        "held": study.held,
        "expired": study.expired,
        "signed_by": study.signed_by,
        "awaits_reader": study.awaits_reader,
        "last_arrival": format_local_time(study.last_arrival),
        "undelivered": sum(state in UNDELIVERED_STATES for state in delivery_states),
    }


def _describe_prior(session: Session, study: Study) -> str | None:
    """Return the study's prior, or why it has none. Return None if it is not a CT or MRI liver exam."""
    if not study.phases or study.modality == ULTRASOUND_MODALITY:
        return None
    if prior := find_prior_study(session, study):
        return f"study {prior.key} of {prior.date}"
    return f"none, because {explain_missing_prior(session, study)}"


def _serialize_deliveries(session: Session, study_key: str) -> list[dict[str, Any]]:
    query = select(Delivery).filter_by(study_key=study_key)
    return [
        {
            "run_id": delivery.run_id,
            "file": delivery.file,
            "destination": delivery.destination,
            "state": delivery.state,
            "attempts": delivery.attempts,
            "error": delivery.error,
        }
        for delivery in session.scalars(query.order_by(Delivery.run_id, Delivery.destination, Delivery.file))
    ]


def _print_overview(status: dict[str, Any], destination_names: set[str]) -> None:
    nodes = ", ".join(map(_format_node, status["nodes"]))
    console.print(f"Running: {nodes}." if nodes else "No node is running.", f"{status['free_gb']} GB free.")
    counts = ", ".join(f"{count:,} {state}" for state, count in status["counts"].items() if count)
    console.print(f"Studies: {counts or 0}")
    if status["problems"]:
        console.print(f"Studies with a problem to resolve or `acknowledge`: {status['problems']:,}", style="bold")
    if status["audit_entries_not_forwarded"]:
        console.print(f"Audit entries not yet sent to syslog: {status['audit_entries_not_forwarded']:,}")
    for backlog in status["undelivered"]:
        line = f"{backlog['destination']}: {backlog['objects']:,} {backlog['state']}"
        if destination_names and backlog["destination"] not in destination_names:
            line += "; it is no longer in the settings"
        elif backlog["error"]:
            line += f"; {backlog['error']}"
        console.print(line, style="bold")
    if status["studies"]:
        _print_study_table(status["studies"])


def _format_node(node: dict[str, Any]) -> str:
    device_suffix = f", on {node['device']}" if node["device"] else ""
    return f"{node['id']} ({node['role']}{device_suffix})"


def _print_study_table(studies: list[dict[str, Any]]) -> None:
    table = Table("Study", "Accession", "Last image", "State", "Detail", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    table.columns[2].no_wrap = True
    for study in studies:
        details = [study["detail"]] if study["detail"] else []
        details += [f"problem: {problem['detail']}" for problem in study["problems"]]
        if study["undelivered"]:
            details.append(f"{study['undelivered']} undelivered")
        if study["held"]:
            details.append("held")
        last_arrival = study["last_arrival"][: len("YYYY-MM-DD HH:MM")].replace("T", " ")
        key_prefix = study["key"][:KEY_PREFIX_LENGTH]
        table.add_row(key_prefix, study["accession"], last_arrival, study["state"], "; ".join(details))
    console.print(table)


def _print_study_details(study: dict[str, Any], latest_run_id: str | None) -> None:
    console.print(f"Study {study['key']}, accession {study['accession'] or 'none'}, UID {study['uid']}", soft_wrap=True)
    state = study["state"].capitalize()
    if study["held"]:
        state += ", held"
    console.print(f"{state}: {study['detail']}", style="bold")
    for problem in study["problems"]:
        console.print(f"Problem: {problem['detail']}.", style="bold")
    if study["prior"]:
        console.print(f"Prior: {study['prior']}.")
    stored_files = "Its files have expired" if study["expired"] else f"{study['objects']} objects"
    console.print(f"{stored_files}; the last image arrived at {study['last_arrival']}.")
    if latest_run_id:
        observations = ", ".join(
            f"{observation['category']} {observation['size_mm']} mm" for observation in study["result"]["observations"]
        )
        signature_state = "signed" if study["signed_by"] else "provisional"
        if study["withdrawn"]:
            signature_state = f"withdrawn because {study['withdrawn']}"
        console.print(f"Version {study['version']}, {signature_state}: {observations or 'no observation found'}.")
        if not study["expired"]:
            console.print(f"Files: {study['folder']}", soft_wrap=True)
    if study["deliveries"]:
        table = Table("Object", "Destination", "State", "Cause", box=None, pad_edge=False)
        for delivery in study["deliveries"]:
            name = delivery["file"] if delivery["run_id"] == latest_run_id else f"{delivery['file']} (replaced)"
            table.add_row(name, delivery["destination"], delivery["state"], delivery["error"])
        console.print(table)
