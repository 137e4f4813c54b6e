"""Fixtures that run the node's components in the test process, with a clock that the test controls."""

import contextlib
import json
import re
import shutil
from types import SimpleNamespace

import pytest
import trustme
from fastapi.testclient import TestClient
from sqlalchemy import select, update
from structlog.testing import capture_logs

from dicom_node.accounts.service import AccountService
from dicom_node.jobs.run_steps import RunExecutor
from dicom_node.jobs.screening import StudyScreener
from dicom_node.jobs.trigger import RunTrigger
from dicom_node.receiving import receiver_pool
from dicom_node.receiving.dicom_server import DicomServer
from dicom_node.review.service import ReviewService
from dicom_node.settings.schema import Settings
from dicom_node.storage.clock import NodeClock
from dicom_node.storage.problems import list_open_problems
from dicom_node.storage.store import Store, compute_study_key
from dicom_node.storage.tables import Run, Study
from dicom_node.web.server import create_app
from dicom_node.workers.clients import AnalysisWorker, EditWorker
from tests.support.browser import PASSWORD
from tests.support.corrections import copy_as_new_study
from tests.support.peers import LOOPBACK, count_started_receivers, send_files, wait_until
from tests.support.studies import simulate_small_exam, write_study

DEFAULT_DEADLINE_SECONDS = Settings().deadline_minutes * 60


class NodeHarness:
    """A store and the components that use it. Keyword arguments named `overrides` are settings."""

    def __init__(self, data_directory, worker=None):
        self.data_directory = data_directory
        self.worker = worker
        self.now = 1e6
        """Tests advance it to let time elapse."""
        self.clock_step_seconds = 0
        self.receiver_process_count = 0
        clock = NodeClock(lambda: self.now + self.clock_step_seconds, lambda: self.now)
        self.store = Store(self.create_settings(), clock)

    def create_settings(self, **overrides):
        return Settings(data_dir=self.data_directory, port=0, **overrides)

    def create_app(self, settings, edit_worker=None):
        """Return the web application, with no readiness problems."""
        return create_app(self.store, settings, ReviewService(self.store, settings, edit_worker), list)

    def query_rows(self, table, **conditions):
        with self.store.open_read_session() as session:
            return session.scalars(select(table).filter_by(**conditions)).all()

    def get_study(self, study_uid):
        (study,) = self.query_rows(Study, uid=study_uid)
        return study

    def list_problems(self, study_uid):
        study_key = compute_study_key(study_uid)
        with self.store.open_read_session() as session:
            return list_open_problems(session, [study_key])[study_key]

    def read_report(self, run):
        return json.loads((self.store.get_result_directory(run.id) / "report.json").read_text())

    def update_rows(self, table, **values):
        with self.store.open_transaction() as session:
            session.execute(update(table).values(**values))

    @contextlib.contextmanager
    def run_dicom_server(self, **overrides):
        """Yield the port of a running DICOM server."""
        settings = self.create_settings(**{"receiver_processes": self.receiver_process_count} | overrides)
        with capture_logs() as log_events:
            server = DicomServer(settings, self.store)
            wait_until(lambda: count_started_receivers(log_events) == settings.receiver_processes, 60)
        try:
            yield server.port
        finally:
            server.stop()

    def receive_files(self, paths, **overrides):
        """Send `paths` to a temporary DICOM server, and return the result of `send_files`."""
        with self.run_dicom_server(**overrides) as port:
            return send_files(port, paths)

    def screen_studies(self, **overrides):
        StudyScreener(self.store, self.create_settings(**overrides)).screen_due_studies()

    def receive_and_screen(self, paths, **overrides):
        assert set(self.receive_files(paths)) == {None}
        self.now += 2
        self.screen_studies(**overrides)

    def open_runs_after(self, seconds, started_at=0, **overrides):
        """Advance the clock by `seconds`, run the trigger once, and return the open runs."""
        self.now += seconds
        self.screen_studies(**overrides)
        trigger = RunTrigger(self.store, self.create_settings(**overrides), self.worker, started_at)
        trigger.check_next_study()
        trigger.open_due_runs()
        return self.query_rows(Run, finished=False)

    def analyze_at_deadline(self, **overrides):
        routing = {"routing": overrides["routing"]} if "routing" in overrides else {}
        self.open_runs_after(DEFAULT_DEADLINE_SECONDS + 1, **routing)
        return self.finish_run(**overrides)

    def finish_run(self, **overrides):
        """Execute the only open run, and return its row."""
        (run,) = self.query_rows(Run, finished=False)
        executor = RunExecutor(self.store, self.create_settings(**overrides), self.worker)
        for _ in range(2):  # the steps must be idempotent
            executor.compute_result(run.id)
            executor.issue_result(run.id)
        return self.query_rows(Run, id=run.id)[0]


class ReviewClient(TestClient):
    def log_in(self, login, password=PASSWORD):
        response = self.post("/api/login", json={"login": login, "password": password})
        if response.is_success:
            self.headers["x-csrf-token"] = re.search(r'csrf-token" content="(\w+)', self.get("/").text)[1]
        return response

    def get_worklist(self, **query):
        return self.post("/api/worklist", json=query).raise_for_status().json()["studies"]

    def open_case(self, study_key=None):
        """Load the case of `study_key`, or of the first study on the worklist."""
        study_key = study_key or self.get_worklist(group="all")[0]["key"]
        self.case_url = f"/api/studies/{study_key}"
        self.case = self.get(self.case_url).raise_for_status().json()
        return self.case

    def post_action(self, action, **body):
        """Post `action` for the open case. Return the error detail, or None if it succeeded."""
        response = self.post(f"{self.case_url}/{action}", json={"version": self.case["version"]} | body)
        if response.is_success:
            self.case |= response.json()
        return response.json().get("detail") if response.is_error else None

    @property
    def observations(self):
        return self.case["view"]["observations"]


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A simulated MRI study. `early` has its paths without the delayed phase."""
    exam = simulate_small_exam()
    uid, paths = write_study(exam, tmp_path_factory.mktemp("study"))
    return SimpleNamespace(exam=exam, uid=uid, paths=paths, early=paths[: len(paths) * 3 // 4])


@pytest.fixture(scope="session")
def worker():
    analysis_worker = AnalysisWorker(Settings())
    yield analysis_worker
    analysis_worker.stop()


@pytest.fixture(scope="session")
def edit_worker():
    worker = EditWorker(Settings())
    yield worker
    worker.stop()


@pytest.fixture
def create_review_client(edit_worker):
    """A factory for clients of a harness's review application. With `login`, it adds that user and logs in."""

    def create_client(harness, login=None, roles=("reader",), address=LOOPBACK, scheme="http", **overrides):
        app = harness.create_app(harness.create_settings(**overrides), edit_worker)
        client = ReviewClient(app, f"{scheme}://{LOOPBACK}", client=(address, 1))
        if login:
            AccountService(harness.store, 60).add_user("test", login, f"Röntgen, {login}", roles, PASSWORD)
            client.log_in(login)
        return client

    return create_client


@pytest.fixture
def harness(tmp_path, worker):
    harness = NodeHarness(tmp_path / "data", worker)
    yield harness
    harness.store.close()


@pytest.fixture(params=["service", "receiver"])
def serving_process(request, harness, monkeypatch):
    """Runs a test twice: with every connection served by the service process, and by a receiver process."""
    if request.param == "receiver":
        harness.receiver_process_count = 1
        monkeypatch.setattr(receiver_pool, "MAX_LOCAL_CONNECTIONS", 0)


@pytest.fixture(scope="session")
def _snapshots_directory(tmp_path_factory, worker, study):
    """Copies of a data directory: "first" after a partial result, and "revised" after the delayed phase."""
    directory = tmp_path_factory.mktemp("snapshots")
    send_to = [{"ae_title": "PACS", "host": LOOPBACK, "port": 1, "reject_replaced": True}]
    for name, paths in (("first", study.early), ("revised", study.paths)):
        harness = NodeHarness(directory / "data", worker)
        harness.receive_files(paths)
        harness.analyze_at_deadline(send_to=send_to)
        harness.store.close()
        shutil.copytree(directory / "data", directory / name)
    return directory


def _restore_snapshot(snapshot_directory, tmp_path, worker):
    harness = NodeHarness(shutil.copytree(snapshot_directory, tmp_path / "data"), worker)
    harness.now += 2000
    yield harness
    harness.store.close()


@pytest.fixture
def issued_harness(_snapshots_directory, tmp_path, worker):
    """A harness with a partial result queued for the destination PACS."""
    yield from _restore_snapshot(_snapshots_directory / "first", tmp_path, worker)


@pytest.fixture
def revised_harness(_snapshots_directory, tmp_path, worker):
    """A harness with a complete result queued that replaces a partial one."""
    yield from _restore_snapshot(_snapshots_directory / "revised", tmp_path, worker)


@pytest.fixture(scope="session")
def earlier_study(tmp_path_factory, study):
    """The images of `study` as another study of the same patient, on 9 January 2026."""
    uid, paths = copy_as_new_study(study.paths, tmp_path_factory.mktemp("earlier"), StudyDate="20260109")
    return SimpleNamespace(uid=uid, paths=paths)


@pytest.fixture(scope="session")
def _compared_snapshot_directory(_snapshots_directory, worker, earlier_study):
    harness = NodeHarness(shutil.copytree(_snapshots_directory / "revised", _snapshots_directory / "compared"), worker)
    harness.now += 2000
    harness.receive_files(earlier_study.paths)
    for _ in range(2):
        harness.analyze_at_deadline(send_to=[f"PACS@{LOOPBACK}:1"])
    harness.store.close()
    return harness.data_directory


@pytest.fixture
def compared_harness(_compared_snapshot_directory, tmp_path, worker):
    """A harness that received `earlier_study` after `study`, and has compared `study` with it."""
    for harness in _restore_snapshot(_compared_snapshot_directory, tmp_path, worker):
        harness.now += 2000
        yield harness


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """TLS settings by name. "untrusted" has a certificate from another CA, and "anonymous" has none."""
    directory = tmp_path_factory.mktemp("tls")
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    authority_path = directory / "ca.pem"
    authority.cert_pem.write_to_path(authority_path)
    settings_by_name = {"anonymous": {"trusted": authority_path}}
    for name, issuer in (("node", authority), ("peer", authority), ("untrusted", trustme.CA())):
        certificate = issuer.issue_cert(LOOPBACK, key_type=trustme.KeyType.RSA)
        certificate_path = directory / f"{name}.pem"
        key_path = directory / f"{name}.key"
        certificate.cert_chain_pems[0].write_to_path(certificate_path)
        certificate.private_key_pem.write_to_path(key_path)
        settings_by_name[name] = {"certificate": certificate_path, "key": key_path, "trusted": authority_path}
    return settings_by_name
