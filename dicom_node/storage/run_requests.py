"""The values of `Run.request` and `Study.corrections`. Aliases are the keys in the stored JSON."""

import operator
from typing import Annotated, Any

from pydantic import BaseModel, Field

from processing.core.phases import Phase


def _is_none(value: object) -> bool:
    return value is None


class _StoredModel(BaseModel, frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True):
    pass


class Corrections(_StoredModel):
    """User inputs that apply to every later analysis of a study."""

    phase_overrides: Annotated[dict[Phase, str | None] | None, Field(alias="pins", exclude_if=_is_none)] = None
    """The stack to use for each phase. A value of None marks the phase as missing."""
    mask_filename: Annotated[str | None, Field(alias="mask", exclude_if=_is_none)] = None
    """A SEG in the study directory that replaces the automatic segmentation."""
    is_mask_foreign: Annotated[bool, Field(alias="foreign_mask", exclude_if=operator.not_)] = False
    """True if that SEG does not derive from one that the node issued."""


class AutomaticRequest(Corrections):
    """An analysis that the node started itself, with the study's existing corrections."""


class CorrectionRequest(Corrections):
    """An analysis that a user or a received SEG started by changing the corrections."""

    requested_by: Annotated[str, Field(alias="by")]
    replaces_draft: bool
    """Whether the resulting case replaces the one under review, even if that has edits."""


class SignatureRequest(_StoredModel):
    """A request to sign `draft`, which is version `draft_version` of the case that run `case_id` produced."""

    signer_name: Annotated[str, Field(alias="signature")]
    """In DICOM PN format: Family^Given."""
    requested_by: Annotated[str, Field(alias="by")]
    signed_at: Annotated[float, Field(alias="time")]
    """In seconds since the epoch."""
    draft_version: Annotated[int, Field(alias="version")]
    case_id: str
    draft: dict[str, Any]


UserRequest = CorrectionRequest | SignatureRequest
RunRequest = AutomaticRequest | UserRequest
"""The members' required keys differ and unknown keys are forbidden, so stored JSON matches exactly one of them."""


def extract_corrections(request: RunRequest | None) -> Corrections | None:
    """Return the corrections in `request`, or None if it has none."""
    if not isinstance(request, Corrections):
        return None
    corrections = Corrections(**request.model_dump(include=set(Corrections.model_fields)))
    return None if corrections == Corrections() else corrections


def build_correction_request(
    corrections: Corrections | None, *, requested_by: str, replaces_draft: bool, **changed_fields: Any
) -> CorrectionRequest:
    """Return a request for `corrections` with the values of `changed_fields`, which are fields of `Corrections`."""
    fields = dict(corrections or Corrections()) | changed_fields
    return CorrectionRequest(**fields, requested_by=requested_by, replaces_draft=replaces_draft)
