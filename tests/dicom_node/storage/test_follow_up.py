import datetime

import pytest

from dicom_node.storage.follow_up import (
    build_comparison_record,
    list_exam_history,
    load_prior_record,
    merge_exam_records,
)
from dicom_node.storage.retention import SECONDS_PER_DAY, expire_studies
from dicom_node.storage.tables import Delivery, DeliveryState
from processing.lirads.prior_exam import PackedMask, PriorExamRecord, PriorObservation, SizeMeasurement
from processing.lirads.treatment import Treatment, TreatmentSource
from tests.support.review import build_override_edit

ABLATION = Treatment(kind="ablation", date=datetime.date(2025, 12, 1))
RECORDED = {"treatment": ABLATION, "treatment_source": TreatmentSource.READER}


def build_size(month, **values):
    return SizeMeasurement(date=datetime.date(2026, month, 1), mm=20, phase="portal", plane="axial", **values)


def build_record(*sizes):
    observation = PriorObservation(number=1, tracking_uid="1.2", centre_mm=(0, 0, 0), category=None, sizes=sizes)
    liver = PackedMask(centre_mm=(0, 0, 0), shape=(1, 1, 1), bits=b"")
    return PriorExamRecord(
        study_uid="1",
        patient_key="",
        date=sizes[-1].date,
        modality="MR",
        signed=True,
        complete=True,
        liver=liver,
        observations=[observation],
        next_number=2,
    )


@pytest.mark.parametrize(
    ("first_values", "copied_values", "expected_treatment"),
    [
        pytest.param(RECORDED, {}, ABLATION, id="recorded after the later exam was signed"),
        pytest.param(RECORDED, RECORDED, None, id="undone on the later exam"),
        pytest.param(RECORDED | {"treatment_source": TreatmentSource.IMAGES}, {}, None, id="only suggested"),
    ],
)
def test_treatment_of_any_earlier_exam_reaches_the_prior_record(first_values, copied_values, expected_treatment):
    records = [build_record(build_size(1, **first_values)), build_record(build_size(1, **copied_values), build_size(2))]
    (observation,) = merge_exam_records(records)[-1].observations
    assert observation.sizes[0].treatment == ABLATION
    assert observation.sizes[-1].treatment == expected_treatment


@pytest.mark.parametrize(("values", "expected_centres"), [(RECORDED, [(1, 2, 3)]), ({}, [])])
def test_only_a_treated_observation_is_kept_through_an_exam_that_did_not_show_it(values, expected_centres):
    empty_record = build_record(build_size(2)).model_copy(update={"observations": ()})
    record = build_comparison_record([build_record(build_size(1, **values)), empty_record], {"1.2": [1, 2, 3]})
    assert [observation.centre_mm for observation in record.observations] == expected_centres


def test_signed_treatment_reaches_the_later_exam_and_outlives_the_images(
    compared_harness, study, earlier_study, create_review_client
):
    harness = compared_harness
    client = create_review_client(harness, "ann")
    client.open_case(harness.get_study(earlier_study.uid).key)
    assert client.post_action("edit", edit=build_override_edit(treatment=ABLATION.model_dump(mode="json"))) is None
    with harness.store.open_read_session() as session:
        unsigned_record = load_prior_record(session, [harness.get_study(earlier_study.uid)])
    assert unsigned_record.observations[0].sizes[-1].treatment == ABLATION
    assert client.post_action("sign") is None
    harness.finish_run()
    (observation,) = harness.analyze_at_deadline().result_summary.observations
    assert observation.treatment == ABLATION
    assert observation.category == "LR-TR Viable"
    assert observation.viable_size_mm > 0

    harness.update_rows(Delivery, state=DeliveryState.DELIVERED)
    harness.now += 31 * SECONDS_PER_DAY
    expire_studies(harness.store, 30)
    with harness.store.open_read_session() as session:
        history = list_exam_history(session, harness.get_study(study.uid))
    assert [entry.record.study_uid for entry in history] == [earlier_study.uid, study.uid]
    assert history[0].is_expired
    assert [entry.record.observations[0].sizes[-1].treatment for entry in history] == [ABLATION] * 2
