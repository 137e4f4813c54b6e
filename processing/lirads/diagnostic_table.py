"""The LI-RADS categories and the CT/MRI diagnostic table, which is loaded from a versioned TOML file."""

import tomllib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

CEUS_CATEGORY_PREFIX = "CEUS "
TREATMENT_RESPONSE_PREFIX = "LR-TR"


class Category(StrEnum):
    """Categories in ascending order of urgency. LR-NC does not exclude malignancy, so it ranks above LR-3."""

    LR_1 = "LR-1"
    LR_2 = "LR-2"
    TR_NONVIABLE = "LR-TR Nonviable"
    LR_3 = "LR-3"
    LR_NC = "LR-NC"
    TR_NONEVALUABLE = "LR-TR Nonevaluable"
    TR_NONPROGRESSING = "LR-TR Nonprogressing"
    TR_EQUIVOCAL = "LR-TR Equivocal"
    LR_4 = "LR-4"
    TR_VIABLE = "LR-TR Viable"
    LR_M = "LR-M"
    LR_5 = "LR-5"
    LR_TIV = "LR-TIV"

    @classmethod
    def _missing_(cls, value: object) -> Category | None:
        """Map a CEUS category, such as "CEUS LR-5", to the member of the same name."""
        if isinstance(value, str) and value.startswith(CEUS_CATEGORY_PREFIX):
            return cls(value.removeprefix(CEUS_CATEGORY_PREFIX))
        return None

    @property
    def is_treatment_response(self) -> bool:
        """True for the categories of a treated observation, to which the diagnostic table does not apply."""
        return self.value.startswith(TREATMENT_RESPONSE_PREFIX)

    @property
    def rank(self) -> int:
        return list(Category).index(self)


BENIGN_CATEGORIES = (Category.LR_1, Category.LR_2)


@dataclass(frozen=True)
class TableCell:
    row: int
    column: int
    category: Category


class TableColumn(BaseModel, frozen=True):
    aphe: bool
    from_mm: int
    """The minimum size, inclusive."""
    label: str
    cells: tuple[Category, ...]
    """Indexed by the number of additional major features."""
    capsule_alone: Category | None = None
    """The category in the diagonally split cell, if a capsule is the only additional major feature."""


class DiagnosticTable(BaseModel, frozen=True):
    version: str
    rows: tuple[str, ...]
    columns: tuple[TableColumn, ...]

    def look_up_cell(
        self, size_mm: int, *, aphe: bool, washout: bool, capsule: bool, growth: bool = False
    ) -> TableCell:
        column_index = max(
            index for index, column in enumerate(self.columns) if column.aphe == aphe and column.from_mm <= size_mm
        )
        column = self.columns[column_index]
        additional_feature_count = sum(map(bool, (washout, capsule, growth)))
        row_index = min(additional_feature_count, len(self.rows) - 1)
        if capsule and row_index == 1 and column.capsule_alone:
            return TableCell(row_index, column_index, column.capsule_alone)
        return TableCell(row_index, column_index, column.cells[row_index])


_TABLE_PATH = Path(__file__).with_name("lirads-v2018.toml")
DIAGNOSTIC_TABLE = DiagnosticTable.model_validate(tomllib.loads(_TABLE_PATH.read_text("utf-8")))
