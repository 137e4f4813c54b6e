"""Aggregate queries for the `status` command, the worklist and the metrics."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dicom_node.storage.tables import UNDELIVERED_STATES, Delivery, DeliveryState, Study, StudyState

IS_DELIVERY_FAILING = Delivery.state.in_(UNDELIVERED_STATES) & Delivery.error.is_not(None)
HAS_FAILING_DELIVERY = Study.key.in_(select(Delivery.study_key).where(IS_DELIVERY_FAILING))


@dataclass(frozen=True)
class DeliveryBacklog:
    """The undelivered objects of one destination in one state. Field names are keys of `status --json`."""

    destination: str
    state: DeliveryState
    objects: int
    error: str | None


def count_studies_by_state(session: Session) -> dict[StudyState, int]:
    counts = dict.fromkeys(StudyState, 0)
    for state, count in session.execute(select(Study.state, func.count()).group_by(Study.state)):
        counts[state] = count
    return counts


def list_delivery_backlogs(session: Session) -> list[DeliveryBacklog]:
    query = (
        select(Delivery.destination, Delivery.state, func.count(), func.max(Delivery.error))
        .where(Delivery.state.in_(UNDELIVERED_STATES))
        .group_by(Delivery.state, Delivery.destination)
    )
    return [DeliveryBacklog(*row) for row in session.execute(query)]
