"""The time of the pages, commands and network interfaces on a small input, a usual one, and one ten times as large.

python -m tests.benchmarks.width [SCENARIO ...]

All inputs are simulated. Commands run in this process, so their times exclude start-up. The last column is the ratio
of the last two times: above 10, the time grows faster than the input.
"""

import argparse
import contextlib
import functools
import logging
import re
import shutil
import socket
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest import mock

import httpx
import pytest

from dicom_node.accounts.service import AccountService
from dicom_node.alerts.dispatcher import AlertDispatcher
from dicom_node.cli.commands.fetch import fetch_study
from dicom_node.logs import configure_logging
from dicom_node.periodic_tasks import TaskMonitor
from dicom_node.readiness import ReadinessChecker
from dicom_node.review.service import ReviewService
from dicom_node.sending.dispatcher import DeliveryDispatcher
from dicom_node.sending.syslog import AuditForwarder
from dicom_node.settings.schema import Settings
from dicom_node.storage.follow_up import load_prior_record
from dicom_node.storage.retention import apply_retention
from dicom_node.storage.tables import Delivery, DeliveryState, Instance, Study
from dicom_node.web.server import WebServer, create_app
from dicom_node.workers import analysis_tasks
from dicom_node.workers.clients import EditWorker
from tests.benchmarks import width_inputs as inputs
from tests.benchmarks.agreement import populate_statistics
from tests.benchmarks.programs import find_system_program, send_directories
from tests.dicom_node.conftest import DEFAULT_DEADLINE_SECONDS, NodeHarness
from tests.dicom_node.receiving.test_adt_server import build_message, get_acknowledgement_code
from tests.dicom_node.receiving.test_stow_rs import MULTIPART_HEADERS, encode_multipart
from tests.support import datasets
from tests.support.commands import run_command
from tests.support.corrections import write_rejection_note
from tests.support.message_peers import MllpReceiver, MockHttpServer, run_fhir_server
from tests.support.peers import LOOPBACK
from tests.support.servers import DICOMWEB_PLUGIN_PATH, run_orthanc

TIMEOUT_SECONDS = 600
REPETITION_COUNT = 3
USUAL_OBSERVATION_COUNT = 3
DICOM_OBJECT_KINDS = ["evidence", "seg", "sr", "pdf", "presentation"]


class Stopwatch:
    def __init__(self):
        self.seconds_by_operation = defaultdict(list)

    @contextlib.contextmanager
    def measure(self, operation_name):
        start_time = time.perf_counter()
        yield
        self.seconds_by_operation[operation_name].append(time.perf_counter() - start_time)

    def measure_fastest(self, operation_name, function, *args, **kwargs):
        """Record the shortest of REPETITION_COUNT calls."""
        repetitions = Stopwatch()
        for _ in range(REPETITION_COUNT):
            with repetitions.measure(operation_name):
                function(*args, **kwargs)
        self.seconds_by_operation[operation_name].append(min(repetitions.seconds_by_operation[operation_name]))


def require_success(response):
    assert not response.is_error, response.read()


@contextlib.contextmanager
def open_site(harness, edit_worker=None):
    """Serve the harness's web application on a socket, and yield a client that is logged in."""
    settings = harness.create_settings(web_port=0)
    readiness = ReadinessChecker(harness.store, settings, TaskMonitor())
    service = ReviewService(harness.store, settings, edit_worker)
    server = WebServer(create_app(harness.store, settings, service, readiness.find_problems), settings)
    accounts = AccountService(harness.store, TIMEOUT_SECONDS)
    accounts.add_user("benchmark", "ann", "Curie, Ann", ["admin", "reader"] if edit_worker else ["admin"], None)
    options = {"trust_env": False, "timeout": TIMEOUT_SECONDS, "event_hooks": {"response": [require_success]}}
    try:
        with httpx.Client(base_url=f"http://{LOOPBACK}:{server.port}", **options) as client:
            client.get(f"/link/{accounts.create_session('ann', as_link=True)}")
            client.headers["x-csrf-token"] = re.search(r'csrf-token" content="(\w+)', client.get("/").text)[1]
            yield client
    finally:
        server.stop()


def run_successfully(*arguments):
    result = run_command(*arguments)
    assert result.exit_code == 0, result.output


def time_records(stopwatch, directory, study_count):
    harness = NodeHarness(directory / "data")
    inputs.populate_worklist(harness.store, study_count)
    with open_site(harness) as client:
        for name, text in (("Worklist", ""), ("Worklist, by name", "mueller"), ("Worklist, by date", "3 March 2026")):
            stopwatch.measure_fastest(name, client.post, "/api/worklist", json={"search": text})
        for path in ("/login", "/account", f"/open?accession={inputs.ACCESSION}", "/metrics", "/readyz"):
            stopwatch.measure_fastest(path.partition("?")[0], client.get, path)
        check_ready_arguments = ("check-ready", "--web-port", client.base_url.port)
        stopwatch.measure_fastest("check-ready", run_successfully, *check_ready_arguments)
    time_background_tasks(stopwatch, harness)
    for name, *arguments in (
        ("status",),
        ("audit",),
        ("users name", "ann", "Curie, Marie"),
        ("acknowledge", inputs.ACCESSION),
        ("backup", "--out", directory / "backup"),
        ("delete", inputs.ACCESSION),
    ):
        with stopwatch.measure(name):
            run_successfully(*name.split(), *arguments, "--data-dir", harness.data_directory)


def time_background_tasks(stopwatch, harness):
    with MockHttpServer() as webhook, socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind((LOOPBACK, 0))
        syslog = {"host": LOOPBACK, "port": collector.getsockname()[1], "protocol": "udp"}
        settings = harness.create_settings(alerts={"webhook_url": webhook.url}, syslog=syslog)
        stopwatch.measure_fastest("Alert check", AlertDispatcher(harness.store, settings, list).dispatch_due_alerts)
        forwarder = AuditForwarder(harness.store, settings.syslog, settings.tls)
        with stopwatch.measure("Syslog, one batch"):
            forwarder.forward_new_entries()
    stopwatch.measure_fastest("Retention check", apply_retention, harness.store, settings)
    stopwatch.measure_fastest("ADT, unknown patient", send_patient_update, harness)


def send_patient_update(harness):
    assert get_acknowledgement_code(harness, build_message()) == "AA"


def time_agreement(stopwatch, directory, exam_count):
    harness = NodeHarness(directory)
    populate_statistics(harness.store, exam_count)
    with open_site(harness) as client:
        stopwatch.measure_fastest("Agreement and drift page", client.get, "/agreement")


def time_follow_up(stopwatch, directory, exam_count):
    harness = NodeHarness(directory)
    inputs.populate_follow_up(harness.store, exam_count)
    with open_site(harness) as client, harness.store.open_read_session() as session:
        stopwatch.measure_fastest("Follow-up page", client.get, "/studies/0/follow-up")
        exams = sorted(harness.query_rows(Study), key=lambda study: study.date)
        stopwatch.measure_fastest("History for a new read", load_prior_record, session, exams)


def iter_stow_body(paths):
    epilogue = encode_multipart()
    for path in paths:
        yield encode_multipart(path.read_bytes()).removesuffix(epilogue)
    yield epilogue


def time_images(stopwatch, directory, image_count):
    paths = inputs.write_images(directory / "images", image_count)
    # httpx needs quadratic time for one large block of bytes, so the bodies are streams.
    requests = {
        "Upload, files": ("/api/uploads", {"files": [("file", path.read_bytes()) for path in paths]}),
        "Upload, zip": ("/api/uploads", {"files": {"file": inputs.build_zip_archive(paths)}}),
        "STOW-RS, receiving": ("/dicom-web/studies", {"content": iter_stow_body(paths), "headers": MULTIPART_HEADERS}),
    }
    for name, (url, options) in requests.items():
        harness = NodeHarness(directory / name)
        with open_site(harness) as client, stopwatch.measure(name):
            client.post(url, **options)
        assert len(harness.query_rows(Instance)) == image_count
    harness.screen_studies()
    with stopwatch.measure("backup"):
        run_successfully("backup", "--out", directory / "backup", "--data-dir", harness.data_directory)
    with stopwatch.measure("ADT, new name"):
        send_patient_update(harness)
    note_path = write_rejection_note(paths[1:], directory / "note.dcm")
    with stopwatch.measure("Rejection note"):
        harness.receive_and_screen([note_path])
        harness.now += 2
        harness.screen_studies()
    assert len(harness.query_rows(Instance)) == 2  # the first image and the note
    with stopwatch.measure("delete"):
        run_successfully("delete", inputs.ACCESSION, "--data-dir", directory / "Upload, zip")
    time_retrieval(stopwatch, directory, image_count)


def time_retrieval(stopwatch, directory, image_count):
    harnesses = {method: NodeHarness(directory / method) for method in ("get", "move")}
    with harnesses["move"].run_dicom_server() as port:
        options = {"DicomModalities": {"node": ["LIRADS", LOOPBACK, port]}, "SyncStorageArea": False}
        with run_orthanc(find_system_program("Orthanc"), directory, **options) as pacs:
            send_directories(pacs.port, [directory / "images"])
            for method, harness in harnesses.items():
                archive = {"ae_title": "PACS", "host": LOOPBACK, "port": pacs.port, "retrieve": method}
                with stopwatch.measure(f"fetch, C-{method.upper()}"), contextlib.redirect_stdout(None):
                    fetch_study(harness.create_settings(archives=[archive]), inputs.ACCESSION, None)
                assert len(harness.query_rows(Instance)) == image_count


@functools.cache
def create_workers():
    """Return analysis tasks that run in this process, and an edit worker, which exits with this process."""
    return analysis_tasks.AnalysisTasks(Settings()), EditWorker(Settings())


@functools.cache
def prepare_run(directory):
    """Return a data directory with an open run, and the findings of its study."""
    paths, findings = inputs.analyze_many_lesions(directory)
    harness = NodeHarness(directory / "data", create_workers()[0])
    harness.receive_files(paths)
    harness.open_runs_after(DEFAULT_DEADLINE_SECONDS + 1)
    harness.store.close()
    return harness.data_directory, findings


def open_run(directory):
    """Return a harness on a copy of the prepared run, and the findings."""
    data_directory, findings = prepare_run(directory.parent)
    harness = NodeHarness(shutil.copytree(data_directory, directory / "data"), create_workers()[0])
    harness.now += 2 * DEFAULT_DEADLINE_SECONDS
    return harness, findings


def issue_result(harness, findings, observation_count, **overrides):
    """Finish the open run with the first `observation_count` observations of `findings`, instead of an analysis."""
    observations = findings.observations[:observation_count]
    assert len(observations) == observation_count
    with mock.patch.object(analysis_tasks, "analyze_study", return_value=replace(findings, observations=observations)):
        assert harness.finish_run(**overrides).revision == 1


def sign_case(harness, client):
    url = f"/api/studies/{harness.query_rows(Study)[0].key}"
    client.post(f"{url}/sign", json={"version": client.get(f"{url}/state").json()["version"]})
    assert harness.finish_run().revision == 2


@contextlib.contextmanager
def run_destinations(directory):
    """Yield the settings of one destination per protocol."""
    with (
        run_orthanc(find_system_program("Orthanc"), directory, Plugins=[DICOMWEB_PLUGIN_PATH]) as pacs,
        run_fhir_server() as fhir_server,
        MllpReceiver() as receiver,
    ):
        yield [
            {"ae_title": "C-STORE", "host": LOOPBACK, "port": pacs.port, "objects": DICOM_OBJECT_KINDS},
            {"name": "STOW-RS", "url": f"{pacs.url}/dicom-web", "objects": DICOM_OBJECT_KINDS},
            {"name": "FHIR", "protocol": "fhir", "url": fhir_server.url},
            {"name": "HL7", "protocol": "hl7", "host": LOOPBACK, "port": receiver.port},
        ]


def time_deliveries(stopwatch, harness, destinations):
    settings = harness.create_settings(send_to=destinations)
    for destination in settings.send_to:
        dispatcher = DeliveryDispatcher(harness.store, settings, destination)
        with stopwatch.measure(f"{destination.name}, sending"):
            while unsent := harness.query_rows(Delivery, destination=destination.name, state=DeliveryState.PENDING):
                assert not unsent[0].error, unsent[0].error
                dispatcher.dispatch_due_deliveries()
    assert {delivery.state for delivery in harness.query_rows(Delivery)} == {DeliveryState.DELIVERED}


def time_observations(stopwatch, directory, observation_count):
    harness, findings = open_run(directory)
    with run_destinations(directory) as destinations:
        with stopwatch.measure("Result with PDF, FHIR, HL7 and the case"):
            issue_result(harness, findings, observation_count, send_to=destinations)
        time_deliveries(stopwatch, harness, destinations)
    (study,) = harness.query_rows(Study)
    with open_site(harness, create_workers()[1]) as client:
        for name, path in (
            ("Case page", f"/studies/{study.key}"),
            ("Case data", f"/api/studies/{study.key}/state"),
            ("Coronal plane", f"/api/cases/{study.case_id}/planes/1/100"),
            ("Sagittal plane", f"/api/cases/{study.case_id}/planes/2/100"),
            ("PDF download", f"/api/studies/{study.key}/report.pdf"),
        ):
            stopwatch.measure_fastest(name, client.get, path)
        with stopwatch.measure("Signing"):
            sign_case(harness, client)


def time_results(stopwatch, directory, result_count):
    harness, findings = open_run(directory)
    with run_destinations(directory) as destinations:
        issue_result(harness, findings, USUAL_OBSERVATION_COUNT, send_to=destinations)
        inputs.copy_deliveries(harness.store, result_count - 1)
        time_deliveries(stopwatch, harness, destinations)
    with open_site(harness, create_workers()[1]) as client:
        sign_case(harness, client)
    inputs.copy_signed_study(harness.store, result_count - 1)
    with stopwatch.measure("export"):
        run_successfully("export", "--out", directory / "export", "--data-dir", harness.data_directory)


def time_lesions(stopwatch, directory, lesion_count):
    table_path = directory / "table.csv"
    inputs.write_prediction_table(table_path, lesion_count)
    for name in ("evaluate --dry-run", "evaluate", "calibrate"):
        with stopwatch.measure(name):
            run_successfully(*name.split(), table_path, "--out", directory / "out")


def time_data_set(stopwatch, directory, exam_count):
    """The analysis of each exam is a stub, so `evaluate` covers loading, scoring the masks and the statistics."""
    inputs.write_data_set(directory / "data", exam_count)
    with pytest.MonkeyPatch.context() as monkeypatch:
        datasets.stub_analysis(monkeypatch)
        for name in ("evaluate --dry-run", "evaluate", "train --dry-run"):
            with stopwatch.measure(name):
                run_successfully(*name.split(), directory / "data", "--out", directory / "out")


SCENARIOS = {
    "records": (time_records, "studies on record", 50, 5000),
    "agreement": (time_agreement, "analysed exams", 50, 5000),
    "follow-up": (time_follow_up, "exams of one patient", 2, 8),
    "images": (time_images, "images in a study", 10, 288),
    "observations": (time_observations, "observations in a result", 1, USUAL_OBSERVATION_COUNT),
    "results": (time_results, "queued or signed results", 1, 2),
    "lesions": (time_lesions, "lesions in a table", 50, 500),
    "data-set": (time_data_set, "exams in a data set", 2, 20),
}
"""The function, the unit of its size, the small size and the usual size."""


def run_scenario(name, parent_directory):
    time_operations, unit, small_size, usual_size = SCENARIOS[name]
    sizes = (small_size, usual_size, 10 * usual_size)
    stopwatch = Stopwatch()
    for size in (small_size, *sizes):  # the first run loads the modules, and is not reported
        with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
            time_operations(stopwatch, Path(directory), size)
    print(f"\n{unit.capitalize():42}" + "".join(f"{size:>12,}" for size in sizes) + "   Growth")
    for operation_name, (_, *durations) in stopwatch.seconds_by_operation.items():
        cells = "".join(f"{seconds:10.3f} s" for seconds in durations)
        print(f"{operation_name:42}{cells}{durations[-1] / durations[-2]:9.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    configure_logging(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().scenarios or SCENARIOS:
            run_scenario(name, Path(directory))


if __name__ == "__main__":
    main()
