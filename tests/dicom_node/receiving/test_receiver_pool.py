"""Tests the receiver processes over real sockets."""

import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys

import psutil
import pydicom
import pytest
from prometheus_client import REGISTRY
from pynetdicom import AE, build_role
from structlog.testing import capture_logs

from dicom_node.receiving import dicom_server, receiver_pool
from dicom_node.sending.association import STORAGE_COMMITMENT_SOP_CLASS
from dicom_node.sending.storage_commitment import STORAGE_COMMITMENT_INSTANCE_UID
from dicom_node.storage.ingestion import InstanceWriter
from dicom_node.storage.store import compute_study_key
from dicom_node.storage.tables import Delivery, DeliveryState, Instance, Run
from tests.support.corrections import copy_as_new_study
from tests.support.peers import LOOPBACK, count_started_receivers, send_files, wait_until

PROCESSING_FAILURE_STATUS = 0x0110
SERVER_SCRIPT = """
import sys
from dicom_node.logs import configure_logging
from dicom_node.receiving.dicom_server import DicomServer, Settings, Store
configure_logging()
settings = Settings(data_dir=sys.argv[1], port=0, receiver_processes=2)
print(DicomServer(settings, Store(settings)).port, flush=True)
sys.stdin.read()
"""


def list_receivers(parent_pid=None):
    children = psutil.Process(parent_pid).children()
    running_children = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in running_children if "dicom_node.receiving.receiver_main" in child.cmdline()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_metric(name):
    return REGISTRY.get_sample_value(name)


class StorescuSender:
    """Sends `paths` in the background, and keeps its association open until it is done or disconnected."""

    def __init__(self, program_path, port, paths):
        self.paths = paths
        command = [program_path, "-v", "-R", LOOPBACK, str(port), *paths]
        environment = os.environ | {"TCP_NODELAY": "1"}
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        )

    def list_acknowledged_paths(self):
        output, _ = self.process.communicate(timeout=60)
        return self.paths[: len(re.findall(r"Received Store Response \(Success\)", output))]


def assert_stored(harness, paths):
    """Assert that each of `paths` is indexed in its own study with its own content."""
    for expected in map(pydicom.dcmread, paths):
        study_key = compute_study_key(expected.StudyInstanceUID)
        (instance,) = harness.query_rows(Instance, study_key=study_key, uid=expected.SOPInstanceUID)
        assert pydicom.dcmread(harness.store.get_study_directory(study_key) / instance.file) == expected


@pytest.fixture(scope="module")
def concurrent_studies(study, tmp_path_factory):
    """The paths of three studies."""
    return [copy_as_new_study(study.paths[:40], tmp_path_factory.mktemp("study"))[1] for _ in range(3)]


@pytest.fixture
def remote_harness(harness, monkeypatch):
    """A harness whose DICOM server passes every connection to its one receiver process."""
    monkeypatch.setattr(receiver_pool, "MAX_LOCAL_CONNECTIONS", 0)
    harness.receiver_process_count = 1
    return harness


def test_connections_are_spread_over_the_processes_which_exit_with_the_server(harness):
    with harness.run_dicom_server(receiver_processes=2) as port, contextlib.ExitStack() as stack:
        receivers = list_receivers()
        for _ in range(5):
            stack.enter_context(socket.create_connection((LOOPBACK, port)))
        wait_until(lambda: [len(receiver.net_connections("tcp")) for receiver in receivers] == [2, 2], 10)
    assert all(map(has_exited, receivers))


def test_killed_receiver_loses_no_acknowledged_image_and_is_replaced(
    remote_harness, concurrent_studies, find_program, monkeypatch
):
    harness = remote_harness
    monkeypatch.setattr(receiver_pool, "RESTART_DELAY_SECONDS", 0)
    original_store_instance = InstanceWriter.store_instance
    call_numbers = itertools.count(1)

    def kill_receiver_and_store(writer, instance):
        if next(call_numbers) == 30:
            receiver.kill()
        return original_store_instance(writer, instance)

    monkeypatch.setattr(InstanceWriter, "store_instance", kill_receiver_and_store)
    restart_count = get_metric("lirads_receiver_restarts_total")
    with harness.run_dicom_server() as port, capture_logs() as log_events:
        (receiver,) = list_receivers()
        senders = [StorescuSender(find_program("storescu"), port, paths) for paths in concurrent_studies]
        acknowledged_paths = [path for sender in senders for path in sender.list_acknowledged_paths()]
        all_paths = [path for paths in concurrent_studies for path in paths]
        assert 0 < len(acknowledged_paths) < len(all_paths)
        assert_stored(harness, acknowledged_paths)
        wait_until(lambda: get_metric("lirads_associations") == 0, 10)
        assert list(harness.store.scratch_directory.iterdir()) == []

        wait_until(lambda: count_started_receivers(log_events), 60)
        assert get_metric("lirads_receiver_restarts_total") == restart_count + 1
        received_count = get_metric("lirads_objects_received_total")
        assert StorescuSender(find_program("storescu"), port, all_paths).list_acknowledged_paths() == all_paths
        assert get_metric("lirads_objects_received_total") == received_count + len(all_paths)
    assert len(harness.query_rows(Instance)) == len(all_paths)


def test_killed_service_loses_no_acknowledged_image_and_leaves_no_process(harness, concurrent_studies, find_program):
    command = [sys.executable, "-c", SERVER_SCRIPT, harness.data_directory]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as service:
        port = int(service.stdout.readline())
        assert count_started_receivers(json.loads(service.stderr.readline()) for _ in range(2)) == 2
        receivers = list_receivers(service.pid)
        senders = [StorescuSender(find_program("storescu"), port, paths) for paths in concurrent_studies]
        wait_until(lambda: len(harness.query_rows(Instance)) > len(senders), 60)
        service.kill()
    acknowledged_paths = [path for sender in senders for path in sender.list_acknowledged_paths()]
    assert acknowledged_paths
    assert_stored(harness, acknowledged_paths)
    assert len(receivers) == 2
    wait_until(lambda: all(map(has_exited, receivers)), 10)


def test_service_process_receives_while_no_receiver_can_start(harness, study, monkeypatch):
    monkeypatch.setattr(receiver_pool, "MAX_LOCAL_CONNECTIONS", 0)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with capture_logs() as log_events:
        server = dicom_server.DicomServer(harness.create_settings(receiver_processes=1), harness.store)
        try:
            wait_until(lambda: log_events, 10)
            assert send_files(server.port, study.paths[:1]) == [None]
        finally:
            server.stop()
    assert [event["event"] for event in log_events] == ["receiver_failed"]


def test_commitment_report_reaches_the_service_from_a_receiver(issued_harness, monkeypatch):
    monkeypatch.setattr(receiver_pool, "MAX_LOCAL_CONNECTIONS", 0)
    issued_harness.update_rows(Delivery, state=DeliveryState.UNCOMMITTED, transaction_uid="1.2.3")
    (run,) = issued_harness.query_rows(Run)
    report = pydicom.Dataset()
    report.ReferencedSOPSequence = [pydicom.Dataset()]
    report.ReferencedSOPSequence[0].ReferencedSOPInstanceUID = run.objects[0].instance_uid
    ae = AE("PACS")
    ae.add_requested_context(STORAGE_COMMITMENT_SOP_CLASS)
    arguments = (report, 1, STORAGE_COMMITMENT_SOP_CLASS, STORAGE_COMMITMENT_INSTANCE_UID)
    with issued_harness.run_dicom_server(receiver_processes=1) as port:
        association = ae.associate(LOOPBACK, port, ext_neg=[build_role(STORAGE_COMMITMENT_SOP_CLASS, scp_role=True)])
        status_without_transaction_uid, _ = association.send_n_event_report(*arguments)
        report.TransactionUID = "1.2.3"
        status, _ = association.send_n_event_report(*arguments)
        association.release()
    assert status_without_transaction_uid.Status == PROCESSING_FAILURE_STATUS
    assert status.Status == 0
    (delivery,) = issued_harness.query_rows(Delivery, state=DeliveryState.DELIVERED)
    assert delivery.file == run.objects[0].file


def test_receiver_imports_neither_the_database_nor_the_settings():
    script = "import sys, dicom_node.receiving.receiver_main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"sqlalchemy", "pydantic", "scipy"}.isdisjoint(modules)
