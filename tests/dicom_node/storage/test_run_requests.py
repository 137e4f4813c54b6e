import pytest
from pydantic import TypeAdapter

from dicom_node.storage.run_requests import (
    AutomaticRequest,
    CorrectionRequest,
    Corrections,
    RunRequest,
    SignatureRequest,
    build_correction_request,
    extract_corrections,
)
from processing.core.phases import Phase

SIGNATURE_VALUES = {"signature": "A^B", "by": "a", "time": 1.5, "version": 2, "case_id": "k-1", "draft": {"box": None}}


@pytest.mark.parametrize(
    ("stored_values", "expected_type"),
    [
        ({"pins": {"pre": None, "arterial": "stack"}}, AutomaticRequest),
        ({"mask": "a.dcm"}, AutomaticRequest),
        ({"mask": "a.dcm", "by": "a derived SEG", "replaces_draft": False}, CorrectionRequest),
        ({"pins": {"portal": "stack"}, "mask": "a.dcm", "by": "a", "replaces_draft": True}, CorrectionRequest),
        (SIGNATURE_VALUES, SignatureRequest),
    ],
)
def test_stored_request_round_trips_through_its_type(stored_values, expected_type):
    adapter = TypeAdapter(RunRequest)
    request = adapter.validate_python(stored_values)
    assert type(request) is expected_type
    assert adapter.dump_python(request, mode="json") == stored_values


def test_correction_request_keeps_the_corrections_that_it_does_not_change():
    corrections = Corrections(phase_overrides={Phase.PRE: None}, mask_filename="a.dcm", is_mask_foreign=True)
    request = build_correction_request(corrections, requested_by="a", replaces_draft=True, mask_filename="b.dcm")
    assert extract_corrections(request) == corrections.model_copy(update={"mask_filename": "b.dcm"})


def test_request_without_corrections_has_none():
    assert extract_corrections(build_correction_request(None, requested_by="a", replaces_draft=True)) is None
