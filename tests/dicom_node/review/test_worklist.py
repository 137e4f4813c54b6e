"""Ranking and searching the worklist."""

import pytest

from dicom_node.storage.result_summary import format_status_detail
from dicom_node.storage.tables import Study
from tests.support.corrections import copy_with_attributes

CATEGORY_RANGES = [
    ("LR-3", "LR-3"),
    (None, None),
    ("LR-4", "LR-5"),
    ("LR-4", "LR-4"),
    ("LR-5", "LR-5"),
    ("LR-NC", "LR-5"),
]
"""The assigned and the highest possible category of the studies with the keys "0" to "5"."""


@pytest.fixture
def reader(harness, create_review_client):
    with harness.store.open_transaction() as session:
        for index, (category, highest_possible_category) in enumerate(CATEGORY_RANGES):
            study = Study(
                key=str(index),
                uid="1",
                accession=f"A{index}",
                patient_name=f"MÜLLER^ANN{index}",
                date=f"2026-03-0{index + 1}",
                input_revision=1,
                last_arrival=index,
                state="done",
                case_id="1",
                category=category,
                highest_possible_category=highest_possible_category,
            )
            session.add(study)
    return create_review_client(harness, "ann")


def test_studies_rank_by_highest_possible_category_and_then_by_assigned_category(reader):
    assert [study["key"] for study in reader.get_worklist()] == ["4", "2", "5", "3", "0", "1"]


@pytest.mark.parametrize(
    ("search_text", "expected_count"), [("müller, ann2", 1), ("a3", 1), ("%", 0), ("lr-4", 2), ("'", 0)]
)
def test_search_is_literal_and_ignores_case(reader, search_text, expected_count):
    assert len(reader.get_worklist(search=search_text)) == expected_count


@pytest.mark.parametrize("search_text", ["muller ann2", "Mueller ANN2", "MU\u0308LLER ann2"])
def test_search_ignores_accents(reader, search_text):
    assert [study["key"] for study in reader.get_worklist(search=search_text)] == ["2"]


@pytest.mark.parametrize(
    "search_text",
    ["2026-03-04", "20260304", "4.3.2026", "04/03/26", "3/4/2026", "4 March 2026", "Mar 4th, 2026", "müller 4.3."],
)
def test_search_accepts_common_date_formats(reader, search_text):
    assert [study["date"] for study in reader.get_worklist(search=search_text)] == ["2026-03-04"]


def test_suspected_tumour_in_vein_ranks_first(harness, reader):
    with harness.store.open_transaction() as session:
        session.get_one(Study, "0").has_suspected_tumour_in_vein = True
    assert [study["key"] for study in reader.get_worklist()] == ["0", "4", "2", "5", "3", "1"]


def test_only_an_administrator_acknowledges_a_problem_or_deletes_a_study(
    harness, create_review_client, study, tmp_path
):
    other_patient_paths = copy_with_attributes(study.paths[2:4], tmp_path / "other", PatientName="OTHER^PERSON")
    harness.receive_and_screen([*study.paths[:2], *other_patient_paths])
    reader = create_review_client(harness, "ann")
    admin = create_review_client(harness, "bob", ["admin"])
    (row,) = reader.get_worklist(group="problems")
    assert len(row["problems"]) == 1

    for action, group in (("acknowledge", "problems"), ("delete", "all")):
        assert reader.post(f"/api/studies/{row['key']}/{action}").status_code == 403
        assert len(reader.get_worklist(group=group)) == 1
        assert admin.post(f"/api/studies/{row['key']}/{action}").status_code == 200
        assert reader.get_worklist(group=group) == []


def test_link_by_accession_number_opens_only_an_exact_match(reader):
    assert reader.get("/open?accession=a3", follow_redirects=False).headers["location"] == "/studies/3"
    assert "no study with this accession number" in reader.get("/open?accession=A").text
    assert "and patient ID" in reader.get("/open?accession=A3&patient_id=other").text


def test_link_by_a_shared_accession_number_opens_no_case(harness, reader):
    harness.update_rows(Study, accession="A1")
    assert "Several studies have this accession number" in reader.get("/open?accession=A1").text


@pytest.mark.parametrize(
    ("status", "reason", "expected_note"),
    [
        ("complete", None, ""),
        ("partial", "no delayed phase", "partial: no delayed phase"),
        ("declined", "no liver", "no liver"),
    ],
)
def test_note_omits_a_status_that_repeats_the_state(harness, reader, status, reason, expected_note):
    harness.update_rows(Study, detail=format_status_detail(status, reason))
    assert reader.get_worklist()[0]["note"] == expected_note
