"""Kills a node at random times, while a scanner retries its transfers and a PACS injects faults.

Meanwhile the clock steps, the disk fills, and studies arrive that are damaged, corrected, rejected or of another organ.
"""

import collections
import contextlib
import os
import random
import socket
import threading
import time
from pathlib import Path
from unittest import mock

import psutil
import pydicom

from dicom_node.sending.association import PeerUnavailableError
from tests.support.corrections import CORRECTED_IDENTITY, copy_as_new_study, copy_with_attributes, write_rejection_note
from tests.support.peers import LOOPBACK, MockPacs, NodeProcess, find_free_ports, send_files, wait_until
from tests.support.studies import RESULT_OBJECT_COUNT, simulate_small_exam, write_study

MAX_KILL_DELAY_SECONDS_BY_STAGE = {"starting": 1.5, "receiving": 0.3, "refusing": 0.3, "reading": 2.5, "sending": 0.3}
"""Each kill occurs at most this long after the node enters the stage."""
STATUS_BY_FAULT = {"abort": 0xA700, "busy": 0xA700, "reject": 0xC000}
FAKETIME_LIBRARY_PATH = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
SITE_CUSTOMIZATION = """
import importlib.machinery, os, pathlib, select, sys, time
# libfaketime 0.9.10 makes the clock_nanosleep call of time.sleep fail with EINVAL.
time.sleep = lambda seconds: select.select([], [], [], seconds)
# The worker process keeps the real clock, because libfaketime serialises the clock calls of torch's threads.
os.environ.pop("LD_PRELOAD", None)
# It also gets the test run's own PYTHONPATH, which enables the prediction cache.
os.environ["PYTHONPATH"] = {python_path!r}

# libfaketime also shifts modification times, so every module would be compiled again at each start.
def get_unshifted_stats(loader, path):
    status = os.stat(path)
    offset_seconds = int(pathlib.Path(os.environ["FAKETIME_TIMESTAMP_FILE"]).read_text())
    return dict(mtime=status.st_mtime - offset_seconds, size=status.st_size)

importlib.machinery.SourceFileLoader.path_stats = get_unshifted_stats
sys.dont_write_bytecode = True
"""
HOUR_SECONDS = 3600
YEAR_SECONDS = 365 * 24 * HOUR_SECONDS
UNREACHABLE_FREE_GB = 1e9


class SteppingClock:
    """Steps the wall clock of the processes that are started with `environment`, by libfaketime."""

    def __init__(self, directory):
        directory.mkdir()
        python_path = os.environ.get("PYTHONPATH", "")
        (directory / "sitecustomize.py").write_text(SITE_CUSTOMIZATION.format(python_path=python_path))
        self.path = directory / "offset"
        self.offset_seconds = 0
        self.environment = {
            "PYTHONPATH": str(directory),
            "LD_PRELOAD": str(FAKETIME_LIBRARY_PATH),
            "FAKETIME_TIMESTAMP_FILE": str(self.path),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.step_by(0)

    def step_by(self, seconds):
        self.offset_seconds += seconds
        temporary_path = self.path.with_suffix(".new")
        temporary_path.write_text(f"{self.offset_seconds:+d}\n")
        temporary_path.replace(self.path)


class RetryingScanner(threading.Thread):
    """Resends each image until it is acknowledged, and never after that."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self.port = port
        self.unsent_paths = collections.deque()
        self.acknowledged_count = 0
        self.is_stopped = False

    def run(self):
        while not self.is_stopped:
            if batch := list(self.unsent_paths)[:20]:
                # The idle connection makes the node pass the association to a receiver process, if it has one.
                with (
                    contextlib.suppress(PeerUnavailableError, OSError),
                    socket.create_connection((LOOPBACK, self.port)),
                ):
                    for path, failure in zip(batch, send_files(self.port, batch), strict=False):
                        if not failure:
                            self.unsent_paths.remove(path)
                            self.acknowledged_count += 1
                    continue
            time.sleep(0.1)


class ChaosScenario:
    def __init__(self, directory, pacs, seed):
        self.directory = directory
        self.pacs = pacs
        self.kill_rng = random.Random(seed)
        self.fault_rng = random.Random(seed + 1)
        self.exam = simulate_small_exam()
        self.valid_study_uids = []
        (port,) = find_free_ports(1)
        self.scanner = RetryingScanner(port)
        self.clock = SteppingClock(directory / "clock")
        self.corrupt_study_uid = self._queue_corrupt_study()
        self.corrected_study_uid, self.uncorrected_paths = write_study(self.exam, directory / "uncorrected")
        self.scanner.unsent_paths.extend(self.uncorrected_paths)
        self.declined_study_uids = self._queue_declined_studies()
        destination = {"ae_title": "PACS", "host": LOOPBACK, "port": pacs.port, "max_pause_seconds": 0.2}
        self.settings = {"port": port, "quiet_seconds": 0.5, "send_to": [destination]}

    def inject_pacs_fault(self, event):
        fault = self.fault_rng.choice(["stall", "abort", "busy", "reject", None, None, None])
        if fault == "stall":
            time.sleep(self.fault_rng.uniform(0.5, 3))
        elif fault == "abort":
            event.assoc.abort()
        return STATUS_BY_FAULT.get(fault, 0)

    def sample_stages(self, kill_count):
        """Return `kill_count` stages from consecutive random permutations, so that all occur equally often."""
        stages = list(MAX_KILL_DELAY_SECONDS_BY_STAGE)
        return [stage for _ in range(kill_count) for stage in self.kill_rng.sample(stages, len(stages))][:kill_count]

    def queue_correction(self):
        output_directory = self.directory / "corrected"
        self.scanner.unsent_paths.extend(
            copy_with_attributes(self.uncorrected_paths, output_directory, **CORRECTED_IDENTITY)
        )

    def start_and_kill_node(self, stage):
        if stage in ("receiving", "refusing") or (stage != "starting" and self._is_idle()):
            self._queue_valid_study()
        node = self._start_node(
            min_free_gb=UNREACHABLE_FREE_GB if stage == "refusing" else 0,
            receiver_processes=1 if stage == "receiving" else 0,
        )
        self._wait_for_stage(node, stage)
        self.clock.step_by(self.kill_rng.choice([0, -HOUR_SECONDS, YEAR_SECONDS]))
        time.sleep(self.kill_rng.uniform(0, MAX_KILL_DELAY_SECONDS_BY_STAGE[stage]))
        if self.kill_rng.random() < 0.5:  # as when an operator kills all of the service's processes
            for worker in psutil.Process(node.process.pid).children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
        node.process.kill()
        node.process.wait()
        assert not node.read_log_events("read_attempt_failed"), "a restart was counted as a run failure"

    def drain_queues(self):
        """Run the node until every study has its final state and every result is delivered."""
        with self._start_node() as node:
            self._step_running_clock(node, YEAR_SECONDS)
            self._step_running_clock(node, -HOUR_SECONDS)
            self._queue_valid_study()
            wait_until(lambda: self._is_idle() and self._has_corrected_report(), 180 + 30 * len(self.valid_study_uids))
            self.scanner.is_stopped = True
            node.run_command("retry", self.corrupt_study_uid)
            wait_until(lambda: node.get_status(self.corrupt_study_uid)["state"] in ("declined", "failed"))
            wait_until(lambda: not node.get_status()["undelivered"])
            assert node.get_status(self.corrupt_study_uid)["detail"]
            self._assert_final_status(node.get_status("--limit", "1000"))

    def assert_one_result_per_study(self):
        other_uids = (self.corrupt_study_uid, self.corrected_study_uid)
        uid_counts = collections.Counter(
            study_uid for study_uid, _ in set(self.pacs.attempted_uids) if study_uid not in other_uids
        )
        assert uid_counts == dict.fromkeys(self.valid_study_uids, RESULT_OBJECT_COUNT)
        reported_study_uids = {report.StudyInstanceUID for report in self.pacs.filter_by_modality("SR")}
        assert reported_study_uids == {*self.valid_study_uids, self.corrected_study_uid}
        assert not any("partial" in dataset.SeriesDescription for dataset in self.pacs.stored_datasets)

    def _start_node(self, **overrides):
        with mock.patch.dict(os.environ, self.clock.environment):
            return NodeProcess(self.directory, **self.settings, **overrides)

    def _step_running_clock(self, node, seconds):
        step_count = len(node.read_log_events("clock_stepped"))
        self.clock.step_by(seconds)
        wait_until(lambda: len(node.read_log_events("clock_stepped")) > step_count)

    def _list_corrected_study_objects(self):
        return [
            dataset
            for dataset in list(self.pacs.stored_datasets)
            if dataset.StudyInstanceUID == self.corrected_study_uid
        ]

    def _has_corrected_report(self):
        datasets = self._list_corrected_study_objects()
        return any(
            dataset.Modality == "SR" and dataset.PatientID == CORRECTED_IDENTITY["PatientID"] for dataset in datasets
        )

    def _assert_final_status(self, status):
        studies = {study["uid"]: study for study in status["studies"]}
        assert status["counts"]["done"] == len(self.valid_study_uids) + 1
        assert {studies[study_uid]["state"] for study_uid in self.declined_study_uids} == {"declined"}
        assert not any(studies[study_uid]["expired"] for study_uid in self.valid_study_uids)
        assert not any(studies[study_uid]["problems"] for study_uid in self.valid_study_uids)
        assert studies[self.corrected_study_uid]["accession"] == CORRECTED_IDENTITY["AccessionNumber"]
        is_corrected = [dataset.PatientID != "SIMULATED" for dataset in self._list_corrected_study_objects()]
        assert is_corrected == sorted(is_corrected), "an object with the old identity followed one with the new"

    def _queue_declined_studies(self):
        """Queue a study of the kidneys, and one that a rejection note withdraws. Return their UIDs."""
        renal_uid, renal_paths = copy_as_new_study(
            self.uncorrected_paths[:5], self.directory / "renal", StudyDescription="MR kidneys", BodyPartExamined=None
        )
        rejected_uid, rejected_paths = copy_as_new_study(self.uncorrected_paths[:5], self.directory / "rejected")
        note_path = write_rejection_note(rejected_paths, self.directory / "note.dcm")
        self.scanner.unsent_paths.extend([*renal_paths, *rejected_paths, note_path])
        return [renal_uid, rejected_uid]

    def _queue_valid_study(self):
        study_uid, paths = write_study(self.exam, self.directory / f"study-{len(self.valid_study_uids)}")
        self.valid_study_uids.append(study_uid)
        self.scanner.unsent_paths.extend(paths)

    def _queue_corrupt_study(self):
        study_uid, paths = write_study(self.exam, self.directory / "corrupt")
        for path in paths[::9]:
            dataset = pydicom.dcmread(path)
            dataset.PixelData = dataset.PixelData[:100]
            dataset.save_as(path)
            self.scanner.unsent_paths.append(path)
        return study_uid

    def _wait_for_stage(self, node, stage):
        initial_acknowledged_count = self.scanner.acknowledged_count
        initial_attempt_count = len(self.pacs.attempted_uids)
        has_entered_stage = {
            "starting": lambda: True,
            "receiving": lambda: self.scanner.acknowledged_count > initial_acknowledged_count,
            "refusing": lambda: node.read_log_events("object_refused"),
            "reading": lambda: node.read_log_events("read_started"),
            "sending": lambda: len(self.pacs.attempted_uids) > initial_attempt_count,
        }[stage]
        while not has_entered_stage():
            assert node.process.poll() is None, node.log_path.read_text()
            if self._is_idle():
                self._queue_valid_study()
            time.sleep(0.02)

    def _is_idle(self):
        """Return whether the scanner has sent every image and the PACS has stored every valid study's result."""
        if self.scanner.unsent_paths:
            return False
        datasets = list(self.pacs.stored_datasets)  # a copy, because the PACS's threads append to the list
        stored_uids = {(dataset.StudyInstanceUID, dataset.SOPInstanceUID) for dataset in datasets}
        object_counts = collections.Counter(study_uid for study_uid, _ in stored_uids)
        return all(object_counts[study_uid] >= RESULT_OBJECT_COUNT for study_uid in self.valid_study_uids)


def run_chaos_test(directory, kill_count, seed):
    """Return the number of kills in each stage, and the number of valid studies."""
    with MockPacs() as pacs:
        scenario = ChaosScenario(directory, pacs, seed)
        pacs.store_handler = scenario.inject_pacs_fault
        scenario.scanner.start()
        stages = scenario.sample_stages(kill_count)
        for index, stage in enumerate(stages):
            if index == kill_count // 2:
                scenario.queue_correction()
            scenario.start_and_kill_node(stage)
        pacs.store_handler = lambda event: 0
        scenario.drain_queues()
        scenario.assert_one_result_per_study()
    assert not list((directory / "data" / "scratch").iterdir())
    return collections.Counter(stages), len(scenario.valid_study_uids)
