"""Tests the DICOM server over real sockets."""

import contextlib
import os
import random
import socket
import subprocess
import tracemalloc
from types import SimpleNamespace

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.pdu import P_DATA_TF

from dicom_node.receiving import connection_handler, connection_limits, dicom_server
from dicom_node.sending.association import VERIFICATION_SOP_CLASS, PeerUnavailableError
from dicom_node.storage.tables import AuditAction, AuditEntry, Instance, Study
from tests.support.peers import LOOPBACK, send_files, wait_until

OUT_OF_RESOURCES_FAILURE = "C-STORE failed with status 0xA700"
CANNOT_UNDERSTAND_FAILURE = "C-STORE failed with status 0xC000"


def write_modified_copy(source_path, output_path, **values_by_keyword):
    """Copy a DICOM file with new attribute values. A value of None deletes the attribute."""
    dataset = pydicom.dcmread(source_path)
    for keyword, value in values_by_keyword.items():
        if value is None:
            delattr(dataset, keyword)
        else:
            setattr(dataset, keyword, value)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.save_as(output_path)
    return output_path


def request_association(port, sop_class=VERIFICATION_SOP_CLASS, **options):
    ae = AE("SCANNER")
    ae.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
    return ae.associate(LOOPBACK, port, **options)


def is_closed_by_peer(connection, timeout_seconds=20):
    connection.settimeout(timeout_seconds)
    try:
        with contextlib.suppress(ConnectionError):
            while connection.recv(4096):
                pass
    except TimeoutError:
        return False
    return True


def list_scratch_files(harness):
    return list(harness.store.scratch_directory.iterdir())


def test_stored_instance_is_private_and_resending_it_is_idempotent(harness, study):
    assert harness.receive_files(study.paths[:1]) == [None]
    (study_before,) = harness.query_rows(Study)
    harness.now += 5
    assert harness.receive_files(study.paths[:1]) == [None]

    (stored_path,) = harness.store.list_instance_paths(study_before.key)
    stored_dataset = pydicom.dcmread(stored_path)
    assert stored_dataset == pydicom.dcmread(study.paths[0])
    assert stored_dataset.file_meta.MediaStorageSOPInstanceUID == stored_dataset.SOPInstanceUID
    (study_after,) = harness.query_rows(Study)
    assert study_after.input_revision == study_before.input_revision
    assert study_after.last_arrival == study_before.last_arrival
    all_paths = [harness.data_directory, *harness.data_directory.rglob("*")]
    assert [path for path in all_paths if path.stat().st_mode & 0o077] == []
    audit_entries = [(entry.action, entry.party) for entry in harness.query_rows(AuditEntry)]
    assert audit_entries == [(AuditAction.RECEIVED, f"SCANNER@{LOOPBACK}")] * 2


@pytest.mark.usefixtures("serving_process")
def test_file_and_directories_are_synced_before_the_row_is_committed(harness, study, monkeypatch):
    synced_inodes = set()
    original_fsync = os.fsync

    def record_fsync(descriptor):
        original_fsync(descriptor)
        if not harness.query_rows(Instance):
            synced_inodes.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    harness.receive_files(study.paths[:1])
    (stored_path,) = harness.data_directory.glob("studies/*/*")
    expected_inodes = {path.stat().st_ino for path in (stored_path, stored_path.parent, stored_path.parent.parent)}
    assert expected_inodes <= synced_inodes


@pytest.mark.usefixtures("serving_process")
def test_storage_errors_return_a_transient_status(harness, study):
    assert harness.receive_files(study.paths[:1], min_free_gb=1e9) == [OUT_OF_RESOURCES_FAILURE]
    assert harness.store.required_free_gb > 1e9
    harness.store.scratch_directory.rmdir()
    assert harness.receive_files(study.paths[:1]) == [OUT_OF_RESOURCES_FAILURE]
    assert harness.query_rows(Instance) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("serving_process")
def test_invalid_objects_are_rejected_individually_and_uids_are_not_used_as_paths(
    harness, study, tmp_path, monkeypatch
):
    monkeypatch.setitem(_config.VALIDATORS, "UI", lambda uid: (True, ""))  # allows the sender to use invalid UIDs
    source = study.paths[0]
    paths = [
        write_modified_copy(source, tmp_path / "a", StudyInstanceUID=None),
        write_modified_copy(source, tmp_path / "b", PixelData=bytes(3_000_000)),
        write_modified_copy(source, tmp_path / "c", StudyInstanceUID="../../escape", SOPInstanceUID="../" + "9" * 70),
        write_modified_copy(source, tmp_path / "d", SOPClassUID="1.3.12.2.1107.5.9.1", SOPInstanceUID="1.2.3"),
        source,
    ]
    assert harness.receive_files(paths, max_object_mb=2) == [CANNOT_UNDERSTAND_FAILURE] * 2 + [None] * 3
    assert [path.parent.parent.name for path in tmp_path.rglob("*.dcm")] == ["studies"] * 3
    reasons = [entry.detail.partition(": ")[2] for entry in harness.query_rows(AuditEntry, action=AuditAction.REFUSED)]
    assert reasons == ["the object has no Study Instance UID", "the object is larger than 2 MB"]
    wait_until(lambda: not list_scratch_files(harness), 10)


@pytest.mark.parametrize("max_pdu_bytes", [4096, 131072])
def test_content_is_stored_unchanged_at_any_pdu_size(harness, study, find_program, tmp_path, max_pdu_bytes):
    pixel_data = random.Random(0).randbytes(1_500_000)
    path = write_modified_copy(study.paths[0], tmp_path / "large", PixelData=pixel_data)
    with harness.run_dicom_server() as port:
        options = ["-R", "--max-send-pdu", str(max_pdu_bytes)]
        subprocess.run([find_program("storescu"), *options, LOOPBACK, str(port), path, path], check=True)
    (stored_path,) = harness.data_directory.glob("studies/*/*")
    assert pydicom.dcmread(stored_path).PixelData == pixel_data


def test_large_object_is_streamed_with_bounded_memory(harness, study, find_program, tmp_path):
    large_path = write_modified_copy(study.paths[0], tmp_path / "large", PixelData=bytes(120_000_000))
    with harness.run_dicom_server() as port:
        tracemalloc.start()
        subprocess.run([find_program("storescu"), "-R", LOOPBACK, str(port), large_path], check=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 15e6
    assert next(harness.data_directory.glob("studies/*/*")).stat().st_size > 120e6


@pytest.mark.parametrize("fault", ["disconnect", "stall"])
def test_interrupted_transfer_leaves_no_file_or_row(harness, study, tmp_path, fault):
    large_path = write_modified_copy(study.paths[0], tmp_path / "large", PixelData=bytes(8_000_000))
    partial_paths = []

    def interrupt_transfer(event):
        if isinstance(event.pdu, P_DATA_TF) and len(event.pdu) > 1e6 and not partial_paths:
            partial_paths.extend(wait_until(lambda: list_scratch_files(harness)))
            connection = event.assoc.dul.socket.socket
            if fault == "disconnect":
                connection.shutdown(socket.SHUT_RDWR)
            else:
                connection.send(b"\x04\x00\x00\x01")  # an incomplete P-DATA-TF header
            wait_until(lambda: not partial_paths[0].exists(), 20)

    with harness.run_dicom_server(idle_seconds=1) as port:
        handlers = [(evt.EVT_PDU_SENT, interrupt_transfer)]
        association = request_association(port, uid.MRImageStorage, evt_handlers=handlers)
        assert "Status" not in association.send_c_store(large_path)
        assert len(partial_paths) == 1
        assert list_scratch_files(harness) == []
        assert harness.query_rows(Instance) == []
        assert send_files(port, study.paths[:1]) == [None]


def test_idle_and_malformed_connections_do_not_block_a_sender(harness, study, monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_PENDING_CONNECTIONS", 20)
    monkeypatch.setattr(dicom_server, "ASSOCIATION_REQUEST_TIMEOUT_SECONDS", 2)
    malformed_requests = (b"\x01", b"GET / HTTP/1.1\r\n\r\n", b"\x01\0\xff\xff\xff\xff")
    with harness.run_dicom_server(max_associations=1) as port, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection((LOOPBACK, port))) for _ in range(60)]
        for connection, request in zip(connections[-3:], malformed_requests, strict=True):
            connection.send(request)
        assert send_files(port, study.paths[:2]) == [None, None]
        assert all(is_closed_by_peer(connection) for connection in connections)


@pytest.mark.usefixtures("serving_process")
def test_association_limit_rejects_transiently_and_evicts_an_idle_peer(harness, study, monkeypatch):
    with harness.run_dicom_server(max_associations=1) as port:
        idle_association = request_association(port)
        rejected_association = request_association(port)
        assert idle_association.is_established
        assert rejected_association.acceptor.primitive.result_str == "Rejected Transient"
        monkeypatch.setattr(connection_limits, "EVICTION_IDLE_SECONDS", 0)
        assert send_files(port, study.paths[:1]) == [None]
        wait_until(lambda: not idle_association.is_established)


def test_slow_transfer_is_not_evicted_as_idle(harness, monkeypatch):
    monkeypatch.setattr(connection_handler, "ACTIVITY_REPORT_INTERVAL_SECONDS", 0)
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(connection_limits, "time", clock)
    with harness.run_dicom_server(max_associations=1) as port:
        active_association = request_association(port)
        clock.monotonic = lambda: 10 * connection_limits.EVICTION_IDLE_SECONDS
        active_association.send_c_echo()
        assert request_association(port).is_rejected
        assert active_association.send_c_echo().Status == 0


@pytest.mark.parametrize("items", [b"\0\0\0", b"\0\0\0\x01\x01\x03", b"\0\0\0\x09\x01\x03"])
def test_data_pdu_with_an_invalid_item_length_aborts_the_association(harness, items):
    with harness.run_dicom_server() as port:
        association = request_association(port)
        association.dul.socket.send(b"\x04\0" + len(items).to_bytes(4) + items)
        wait_until(lambda: association.is_aborted, 20)


def test_association_is_aborted_after_idle_seconds(harness):
    with harness.run_dicom_server(idle_seconds=0.5) as port:
        association = request_association(port)
        assert association.send_c_echo().Status == 0
        wait_until(lambda: association.is_aborted, 20)


@pytest.mark.parametrize("sender", [f"scanner@{LOOPBACK}", "SCANNER@127.0.0.0/24", "SCANNER@localhost"])
def test_sender_with_matching_ae_title_and_address_is_accepted(harness, study, sender):
    harness.receive_files(study.paths[:1], senders=[sender], host=LOOPBACK)
    assert len(harness.query_rows(Instance)) == 1


@pytest.mark.parametrize(
    ("senders", "expected_message"),
    [
        ([f"OTHER@{LOOPBACK}", "SCANNER@127.0.0.9"], "Calling AE title not recognised"),
        (["SCANNER@127.0.0.9"], "no association was established"),
    ],
)
def test_sender_with_unlisted_ae_title_or_address_is_rejected(harness, study, senders, expected_message):
    with pytest.raises(PeerUnavailableError, match=expected_message):
        harness.receive_files(study.paths[:1], senders=senders, host=LOOPBACK)
    assert harness.query_rows(Instance) == []


@pytest.mark.usefixtures("serving_process")
def test_tls_requires_a_trusted_client_certificate(harness, study, find_program, certificates):
    peer_tls = certificates["peer"]
    # The extra connection never starts its handshake, which must not block the others.
    with harness.run_dicom_server(tls=certificates["node"]) as port, socket.create_connection((LOOPBACK, port)):
        for tls in (None, certificates["anonymous"], certificates["untrusted"]):
            with pytest.raises(PeerUnavailableError):
                send_files(port, study.paths[:1], tls=tls)
        assert harness.query_rows(Instance) == []
        tls_flags = ["+tls", peer_tls["key"], peer_tls["certificate"], "+cf", peer_tls["trusted"]]
        subprocess.run([find_program("storescu"), *tls_flags, LOOPBACK, str(port), *study.paths[:9]], check=True)
    assert len(harness.query_rows(Instance)) == 9


def test_concurrent_senders_are_stored_in_separate_studies(harness, study, find_program, tmp_path):
    processes = []
    with harness.run_dicom_server() as port:
        command = [find_program("storescu"), "-R", LOOPBACK, str(port)]
        for index in range(6):
            paths = [
                write_modified_copy(path, tmp_path / f"{index}-{path.name}", StudyInstanceUID=f"1.2.{index}")
                for path in study.paths[:5]
            ]
            # Half of the senders use one association per image.
            batches = [paths] if index % 2 else [[path] for path in paths]
            processes += [subprocess.Popen([*command, *batch]) for batch in batches]
        assert {process.wait() for process in processes} == {0}
    stored_studies = harness.query_rows(Study)
    assert len(stored_studies) == 6
    for stored_study in stored_studies:
        paths = harness.store.list_instance_paths(stored_study.key)
        assert [pydicom.dcmread(path).StudyInstanceUID for path in paths] == [stored_study.uid] * 5
