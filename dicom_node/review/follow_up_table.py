"""The table and the growth chart of a patient's observations over all exams on record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dicom_node.storage.follow_up import ExamHistoryEntry, merge_exam_records
from processing.core.sizes import round_size_mm
from processing.lirads.mrecist import MrecistAssessment, assess_mrecist, fill_last_category
from processing.lirads.prior_exam import SizeMeasurement

AXIS_STEP_MM = 10
AXIS_INTERVAL_COUNT = 4


@dataclass(frozen=True)
class ExamColumn:
    entry: ExamHistoryEntry
    mrecist: MrecistAssessment | None
    time_fraction: float
    """The exam's position from 0, the first exam, to 1, the last."""


@dataclass(frozen=True)
class ObservationCell:
    column: ExamColumn
    measurement: SizeMeasurement | None
    """None if the observation was known, but not found in this exam."""

    @property
    def size_mm(self) -> int | None:
        return round_size_mm(self.measurement.mm) if self.measurement else None

    @property
    def viable_mm(self) -> int | None:
        return self.measurement.viable_mm if self.measurement else None


@dataclass(frozen=True)
class ObservationRow:
    number: int
    cells: list[ObservationCell | None]
    """One per exam; None where the exam's read did not know the observation."""

    @property
    def measured_cells(self) -> list[ObservationCell]:
        return [cell for cell in self.cells if cell and cell.measurement]


@dataclass(frozen=True)
class FollowUpTable:
    columns: list[ExamColumn]
    rows: list[ObservationRow]

    @property
    def size_ticks_mm(self) -> list[int]:
        """The labels of the chart's size axis, from 0 to at least the largest size."""
        sizes_mm = [cell.size_mm or 0 for row in self.rows for cell in row.measured_cells]
        step_mm = AXIS_STEP_MM * math.ceil(max([1, *sizes_mm]) / (AXIS_STEP_MM * AXIS_INTERVAL_COUNT))
        return [index * step_mm for index in range(AXIS_INTERVAL_COUNT + 1)]


def build_follow_up_table(entries: Sequence[ExamHistoryEntry]) -> FollowUpTable:
    """Return one column for each of the chronological `entries`, and one row for each tracking UID."""
    columns = []
    rows: dict[str, ObservationRow] = {}
    records = merge_exam_records([entry.record for entry in entries])
    for index, (entry, record) in enumerate(zip(entries, records, strict=True)):
        histories = {observation.number: fill_last_category(observation) for observation in record.observations}
        span_days = (entries[-1].record.date - entries[0].record.date).days
        time_fraction = (record.date - entries[0].record.date).days / span_days if span_days else 0.5
        columns.append(ExamColumn(entry, assess_mrecist(histories, record.date), time_fraction))
        for observation in record.observations:
            row = rows.setdefault(observation.tracking_uid, ObservationRow(observation.number, [None] * len(entries)))
            measurement = histories[observation.number][-1]
            row.cells[index] = ObservationCell(columns[-1], measurement if measurement.date == record.date else None)
    return FollowUpTable(columns, sorted(rows.values(), key=lambda row: row.number))
