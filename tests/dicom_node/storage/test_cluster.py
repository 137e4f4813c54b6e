"""Tests several nodes that share a database and a data directory."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pydicom
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dicom_node.settings.schema import NodeRole, Settings
from dicom_node.storage.cluster import ClusterMember, join_cluster, list_local_hosts
from dicom_node.storage.store import Store, compute_study_key
from dicom_node.storage.tables import Base
from processing.core.errors import InputError
from tests.support.corrections import copy_as_new_study
from tests.support.peers import MockPacs, NodeProcess, send_files, wait_until
from tests.support.servers import POSTGRESQL_BIN_DIRECTORY, PostgresServer
from tests.support.studies import RESULT_OBJECT_COUNT, write_study


def read_instance_uids(paths):
    return sorted(pydicom.dcmread(path).SOPInstanceUID for path in paths)


def test_second_node_on_the_same_sqlite_database_is_rejected(harness):
    with (
        join_cluster(harness.store, NodeRole.ALL),
        pytest.raises(InputError, match="another node"),
        join_cluster(harness.store, NodeRole.ALL),
    ):
        pass


def test_local_hosts_exclude_a_machine_whose_name_only_starts_alike(harness):
    local_member, other_member = (ClusterMember(harness.store, NodeRole.WORKER) for _ in range(2))
    other_member.id = f"{socket.gethostname()}0-12345678"
    for member in (local_member, other_member):
        member.send_heartbeat()
    assert [host.id for host in list_local_hosts(harness.store)] == [local_member.id]


@pytest.mark.skipif(not POSTGRESQL_BIN_DIRECTORY, reason="postgresql is not installed")
def test_receiver_processes_store_concurrent_studies_in_postgresql(study, tmp_path):
    studies = [copy_as_new_study(study.paths[:30], tmp_path / str(index))[1] for index in range(4)]
    with (
        PostgresServer() as database,
        NodeProcess(tmp_path, role="receiver", database_url=database.url, receiver_processes=2) as node,
        ThreadPoolExecutor(len(studies)) as executor,
    ):
        wait_until(lambda: len(node.read_log_events("receiver_started")) == 2)
        list(executor.map(node.send_files, studies))
        settings = Settings(data_dir=tmp_path / "data", database_url=database.url)
        with contextlib.closing(Store(settings)) as store:
            for paths in studies:
                study_key = compute_study_key(pydicom.dcmread(paths[0]).StudyInstanceUID)
                assert read_instance_uids(store.list_instance_paths(study_key)) == read_instance_uids(paths)


@pytest.mark.skipif(not POSTGRESQL_BIN_DIRECTORY, reason="postgresql is not installed")
def test_results_are_delivered_after_host_failure_and_database_outage(study, tmp_path):
    with PostgresServer() as database, MockPacs() as pacs, contextlib.ExitStack() as stack:
        overrides = {"database_url": database.url, "quiet_seconds": 0.5}
        nodes = [NodeProcess(tmp_path, pacs.port, role=role, **overrides) for role in ("worker", "worker", "receiver")]
        *workers, receiver = map(stack.enter_context, nodes)
        assert sorted(node["role"] for node in receiver.get_status()["nodes"]) == ["receiver", "worker", "worker"]

        receiver.send_files(study.paths)
        (killed_worker,) = wait_until(lambda: [node for node in workers if node.read_log_events("read_started")])
        killed_worker.process.kill()
        (remaining_worker,) = set(workers) - {killed_worker}
        wait_until(lambda: remaining_worker.read_log_events("read_started"), 60)
        assert remaining_worker.read_log_events("work_taken_over")
        wait_until(lambda: len(pacs.stored_datasets) >= RESULT_OBJECT_COUNT)

        _, second_study_paths = write_study(study.exam, tmp_path / "second")
        receiver.send_files(second_study_paths)
        wait_until(lambda: len(remaining_worker.read_log_events("read_started")) == 2)
        database.crash()
        assert send_files(receiver.port, second_study_paths[:1]) == ["C-STORE failed with status 0xA700"]
        readiness = httpx.get(f"{receiver.url}/readyz", trust_env=False).json()
        (problem,) = readiness["problems"]
        assert problem.startswith("the database is unavailable; check its server")
        time.sleep(4)  # the duration of the outage
        database.start()
        wait_until(lambda: len(set(pacs.attempted_uids)) == 2 * RESULT_OBJECT_COUNT)
        wait_until(lambda: not receiver.get_status()["undelivered"])
        assert receiver.get_status()["counts"]["done"] == 2
        assert remaining_worker.read_log_events("read_attempt_failed") == []
        receiver.run_command("resend", study.uid)
        assert "sent" in receiver.run_command("audit", study.uid)

        with (
            contextlib.closing(Store(Settings(data_dir=tmp_path / "data", **overrides))) as store,
            store.engine.connect() as connection,
        ):
            assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        with pytest.raises(InputError, match="belong to different installations"):
            Store(Settings(data_dir=tmp_path / "not-mounted", **overrides))
