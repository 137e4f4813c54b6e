"""Studies per hour, and memory over time, for a backlog of simulated 4 x 72 x 320 x 260 studies that arrive at once.

python -m tests.benchmarks.backlog [STUDIES]
"""

import argparse
import collections
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from dicom_node.cli.commands.demo import DEMO_LESIONS
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import ScanProtocol, simulate_exam
from processing.offline.simulation.phantom import generate_phantom
from tests.benchmarks.programs import create_default_node, find_system_program, group_processes, send_directories
from tests.support.servers import run_orthanc

EXAM_COUNT = 2
"""The studies alternate between this many exams. Each has its own patient and UIDs, so no cache applies."""
SAMPLING_INTERVAL_SECONDS = 0.25
TIMEOUT_SECONDS_PER_STUDY = 120
SECONDS_PER_HOUR = 3600


def write_studies(output_directory, study_count):
    """Return the directory of each study."""
    rng = np.random.default_rng(0)
    exams = [simulate_exam(rng, generate_phantom(rng), DEMO_LESIONS, ScanProtocol()) for _ in range(EXAM_COUNT)]
    directories = [output_directory / str(index) for index in range(study_count)]
    for index, directory in enumerate(directories):
        DicomStudyWriter(directory).write_exam(exams[index % EXAM_COUNT], PatientID=str(index))
    os.sync()
    return directories


def count_delivered_results(node):
    # The SR is the last object of a result.
    return sum(event["object"] == "sr.dcm" for event in node.read_log_events("delivered"))


def sample_until_next_result(node, processes_by_role, delivered_count):
    """Wait until more than `delivered_count` results are delivered, and return the peak resident MB by role."""
    peak_mb_by_role = collections.Counter()
    deadline = time.monotonic() + TIMEOUT_SECONDS_PER_STUDY
    while True:
        peak_mb_by_role |= {
            role: round(sum(process.memory_info().rss for process in processes) / 1e6)
            for role, processes in processes_by_role.items()
        }
        if count_delivered_results(node) > delivered_count:
            return peak_mb_by_role
        assert time.monotonic() < deadline, f"no result was delivered within {TIMEOUT_SECONDS_PER_STUDY} s"
        time.sleep(SAMPLING_INTERVAL_SECONDS)


def sum_cpu_seconds(processes_by_role):
    times = [process.cpu_times() for processes in processes_by_role.values() for process in processes]
    return sum(process_times.user + process_times.system for process_times in times)


def measure_backlog(node, study_directories):
    """Print a line per result, and the throughput from the first image sent to the last result delivered."""
    processes_by_role = group_processes(node)
    start_cpu_seconds = sum_cpu_seconds(processes_by_role)
    start_time = time.monotonic()
    send_directories(node.port, study_directories)
    print(f"{time.monotonic() - start_time:5.0f} s: {len(study_directories)} studies received", flush=True)
    for delivered_count in range(len(study_directories)):
        peak_mb_by_role = sample_until_next_result(node, processes_by_role, delivered_count)
        memory = ", ".join(f"{role} {peak_mb} MB" for role, peak_mb in peak_mb_by_role.items())
        print(
            f"{time.monotonic() - start_time:5.0f} s: result {delivered_count + 1}; peak memory: {memory}", flush=True
        )
    studies_per_hour = len(study_directories) * SECONDS_PER_HOUR / (time.monotonic() - start_time)
    cpu_seconds_per_study = (sum_cpu_seconds(processes_by_role) - start_cpu_seconds) / len(study_directories)
    core_count = os.process_cpu_count()
    print(
        f"{studies_per_hour:.0f} studies per hour on {core_count} cores, {studies_per_hour / core_count:.0f} per core; "
        f"the node used {cpu_seconds_per_study:.1f} CPU seconds per study"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study_count", type=int, nargs="?", default=12)
    study_count = parser.parse_args().study_count
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directories = write_studies(Path(temporary_directory, "input"), study_count)
        with (
            run_orthanc(find_system_program("Orthanc"), temporary_directory) as orthanc,
            create_default_node(Path(temporary_directory), orthanc.port) as node,
        ):
            measure_backlog(node, study_directories)
            assert len(orthanc.get("studies")) == study_count


if __name__ == "__main__":
    main()
