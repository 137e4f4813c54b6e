"""Tests what a failed or repeated transfer leaves in the data directory."""

import concurrent.futures
import errno
import os

import pydicom
import pytest
from sqlalchemy.exc import OperationalError

from dicom_node.storage import ingestion
from dicom_node.storage.instance_index import InstanceIndex
from dicom_node.storage.retention import delete_orphans
from dicom_node.storage.tables import Instance, StudyState
from tests.support.peers import send_files


def fail_to_insert(*_):
    raise OperationalError("INSERT", None, ConnectionError())


def test_instance_refused_during_a_database_outage_leaves_no_file(harness, study, monkeypatch):
    harness.receive_files(study.paths[:1])
    stored_paths = list(harness.data_directory.rglob("*.dcm"))
    monkeypatch.setattr(InstanceIndex, "_insert_entry", fail_to_insert)
    assert all(harness.receive_files(study.paths[:2]))
    assert list(harness.data_directory.rglob("*.dcm")) == stored_paths


def test_failed_sync_refuses_the_instance_and_leaves_no_file(harness, study, monkeypatch):
    def fail_to_sync_file(path):
        if path.is_file():
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(ingestion, "fsync_path", fail_to_sync_file)
    assert harness.receive_files(study.paths[:1]) == ["C-STORE failed with status 0xA700"]
    assert list(harness.data_directory.rglob("*.dcm")) == []


def test_resend_does_not_replace_an_acknowledged_file(harness, study):
    harness.receive_files(study.paths[:1])
    (stored_path,) = harness.data_directory.rglob("*.dcm")
    with stored_path.open("rb") as acknowledged_file:
        assert harness.receive_files(study.paths[:1]) == [None]
        assert stored_path.stat().st_ino == os.fstat(acknowledged_file.fileno()).st_ino


def test_failing_transfer_does_not_delete_the_file_of_a_concurrent_resend(harness, study, monkeypatch):
    resends = []
    with harness.run_dicom_server() as port, concurrent.futures.ThreadPoolExecutor(1) as executor:

        def resend_and_fail(*_):
            monkeypatch.undo()
            resends.append(executor.submit(send_files, port, study.paths[:1]))
            concurrent.futures.wait(resends, timeout=0.5)
            fail_to_insert()

        monkeypatch.setattr(InstanceIndex, "add_entry", resend_and_fail)
        assert all(send_files(port, study.paths[:1]))
        assert resends[0].result() == [None]
    (stored_path,) = harness.store.list_instance_paths(harness.get_study(study.uid).key)
    assert stored_path.exists()


def test_each_concurrent_instance_gets_the_outcome_of_its_own_transaction(harness, study, monkeypatch):
    index = InstanceIndex(harness.store)
    insert_entry = index._insert_entry

    def insert_or_fail(cursor, entry):
        insert_entry(cursor, entry)
        if int(entry.instance_uid) % 10 == 0:
            fail_to_insert()

    def commit_instance(number):
        writer = ingestion.InstanceWriter(index, settings, "SCANNER")
        writer.write(study.paths[number].read_bytes())
        return writer.commit_instance(pydicom.uid.MRImageStorage, str(number))

    settings = harness.create_settings()
    monkeypatch.setattr(index, "_insert_entry", insert_or_fail)
    with concurrent.futures.ThreadPoolExecutor(6) as executor:
        rejections = list(executor.map(commit_instance, range(100)))
    acknowledged_uids = {str(number) for number, rejection in enumerate(rejections) if not rejection}
    assert 0 < len(acknowledged_uids) <= 90
    assert {instance.uid for instance in harness.query_rows(Instance)} == acknowledged_uids
    assert len(list(harness.data_directory.rglob("*.dcm"))) == len(acknowledged_uids)


def test_directory_without_a_study_is_deleted_once_it_is_old(harness, study):
    harness.receive_files(study.paths[:1])
    orphan_directory = harness.store.get_study_directory("0" * 20)
    orphan_directory.mkdir()
    delete_orphans(harness.store, 3600)
    assert orphan_directory.exists()
    delete_orphans(harness.store, 0)
    assert not orphan_directory.exists()
    assert len(list(harness.data_directory.rglob("*.dcm"))) == 1


@pytest.mark.parametrize(
    "damage_file", [lambda path: path.write_bytes(path.read_bytes()[:-100]), lambda path: path.unlink()]
)
def test_resent_image_repairs_its_damaged_file_and_starts_a_read(revised_harness, study, damage_file):
    harness = revised_harness
    harness.receive_files(study.paths[:1])
    assert harness.get_study(study.uid).state is StudyState.DONE

    study_key = harness.get_study(study.uid).key
    instance_uid = pydicom.dcmread(study.paths[0]).SOPInstanceUID
    study_directory = harness.store.get_study_directory(study_key)
    path = study_directory / harness.query_rows(Instance, uid=instance_uid)[0].file
    intact_content = path.read_bytes()
    damage_file(path)
    harness.receive_files(study.paths[:1])
    assert harness.get_study(study.uid).state is StudyState.WAITING
    assert (study_directory / harness.query_rows(Instance, uid=instance_uid)[0].file).read_bytes() == intact_content

    input_revision = harness.get_study(study.uid).input_revision
    harness.receive_files(study.paths[:1])
    assert harness.get_study(study.uid).input_revision == input_revision
