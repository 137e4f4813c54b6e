"""Seconds from the last image of a simulated 4 x 72 x 320 x 260 study to its complete result in Orthanc.

python -m tests.benchmarks.latency
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from dicom_node.cli.commands.demo import DEMO_LESIONS
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import ScanProtocol, simulate_exam
from processing.offline.simulation.phantom import generate_phantom
from tests.benchmarks.programs import create_default_node, find_system_program, send_directories
from tests.support.peers import wait_until
from tests.support.servers import run_orthanc

LAST_PHASE_DELAYS_SECONDS = (0, 0, 30)


def count_delivered_results(node):
    # The SR is the last object of a result.
    return sum(event["object"] == "sr.dcm" for event in node.read_log_events("delivered"))


def measure_latency(node, study_directory, last_phase_delay_seconds):
    previous_result_count = count_delivered_results(node)
    directories = [study_directory / name for name in ("early", "last")]
    if last_phase_delay_seconds:
        send_directories(node.port, [directories.pop(0)])
        time.sleep(last_phase_delay_seconds)
    send_directories(node.port, directories)
    sent_time = time.monotonic()
    wait_until(lambda: count_delivered_results(node) > previous_result_count)
    print(
        f"last phase {last_phase_delay_seconds} s after the others: result {time.monotonic() - sent_time:.1f} s later"
    )


def write_study(seed, study_directory):
    """Write the last phase to the subdirectory "last", and the others to "early"."""
    rng = np.random.default_rng(seed)
    exam = simulate_exam(rng, generate_phantom(rng), DEMO_LESIONS, ScanProtocol())
    *_, last_paths = DicomStudyWriter(study_directory / "early").write_exam(exam).values()
    (study_directory / "last").mkdir()
    for path in last_paths:
        path.move_into(study_directory / "last")


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        study_directories = [working_directory / str(index) for index in range(len(LAST_PHASE_DELAYS_SECONDS))]
        for seed, study_directory in enumerate(study_directories, start=100):
            write_study(seed, study_directory)
        with (
            run_orthanc(find_system_program("Orthanc"), working_directory) as pacs,
            create_default_node(working_directory, pacs.port) as node,
        ):
            for study_directory, delay_seconds in zip(study_directories, LAST_PHASE_DELAYS_SECONDS, strict=True):
                measure_latency(node, study_directory, delay_seconds)


if __name__ == "__main__":
    main()
