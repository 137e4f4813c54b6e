"""Tests a disk that fills while a study arrives."""

import pytest

from dicom_node.storage.data_directory import DataDirectory
from dicom_node.storage.disk_space import find_disk_problem
from dicom_node.storage.retention import evict_declined_studies
from dicom_node.storage.tables import ProblemKind, Study, StudyState
from tests.support.corrections import copy_as_new_study

REFUSAL = "C-STORE failed with status 0xA700"


@pytest.fixture
def set_capacity(harness, monkeypatch):
    """A function that gives the harness's disk room for that many bytes of images above `min_free_gb`."""

    def set_capacity(capacity_bytes):
        def get_free_gb(store):
            paths = [*store.data_directory.glob("studies/*/*"), *store.scratch_directory.glob("*")]
            used_bytes = sum(path.stat().st_size for path in paths)
            return harness.create_settings().min_free_gb + (capacity_bytes - used_bytes) / 1e9

        monkeypatch.setattr(DataDirectory, "free_gb", property(get_free_gb))

    return set_capacity


def test_cut_off_exam_fails_visibly_and_the_node_is_unready_until_there_is_room(harness, study, set_capacity):
    settings = harness.create_settings()
    paths = study.paths[:12]
    set_capacity(10.5 * paths[0].stat().st_size)
    assert find_disk_problem(harness.store, settings) is None
    assert harness.receive_files(paths) == [None] * 10 + [REFUSAL] * 2
    assert harness.store.free_gb > settings.min_free_gb
    assert "images are refused" in find_disk_problem(harness.store, settings)
    assert [problem.kind for problem in harness.list_problems(study.uid)] == [ProblemKind.REFUSED_IMAGES]

    harness.analyze_at_deadline()
    assert harness.get_study(study.uid).state is StudyState.FAILED
    assert "the disk was full" in harness.get_study(study.uid).detail

    set_capacity(1e9)
    assert find_disk_problem(harness.store, settings) is None
    harness.receive_and_screen(paths[10:])
    assert harness.list_problems(study.uid) == []
    assert harness.get_study(study.uid).state is StudyState.WAITING


def test_declined_studies_give_way_oldest_first_when_the_disk_fills(harness, study, set_capacity, tmp_path):
    study_uids = []
    for description in ("Liver", "Head", "Head"):
        study_uid, paths = copy_as_new_study(
            study.paths[:1], tmp_path, StudyDescription=description, SeriesDescription="T1", BodyPartExamined=None
        )
        harness.receive_and_screen(paths)
        study_uids.append(study_uid)
    set_capacity(1e9 + 2.5 * paths[0].stat().st_size)
    evict_declined_studies(harness.store, harness.create_settings())
    assert [expired_study.uid for expired_study in harness.query_rows(Study, expired=True)] == [study_uids[1]]
