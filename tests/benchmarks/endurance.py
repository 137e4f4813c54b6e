"""The node's memory, threads and file descriptors over repeated batches of studies from 30 concurrent senders.

python -m tests.benchmarks.endurance [STUDIES]
"""

import argparse
import collections
import shutil
import tempfile
from pathlib import Path

import pydicom

from processing.offline.simulation.dicom_writer import DicomStudyWriter
from tests.benchmarks.programs import create_default_node, group_processes, send_directories
from tests.support.peers import MockPacs, wait_until
from tests.support.studies import RESULT_OBJECT_COUNT, simulate_small_exam

SCANNER_COUNT = 30
LESION_SIZES_MM = (34, 46)
"""For even and odd patient numbers, so that a result from another patient's images is detected."""
TIMEOUT_SECONDS_PER_STUDY = 60


def format_resource_usage(processes):
    memory_mb = sum(process.memory_info().rss for process in processes) / 1e6
    thread_count = sum(process.num_threads() for process in processes)
    descriptor_count = sum(process.num_fds() for process in processes)
    return f"{memory_mb:.0f} MB, {thread_count} threads, {descriptor_count} descriptors"


def send_and_verify_studies(node, pacs: MockPacs, exams, patient_numbers, input_directory):
    """Send one study per patient concurrently, and assert that each result belongs to its own study."""
    patient_number_by_study_uid = {}
    instance_uids_by_study_uid = {}
    for patient_number in patient_numbers:
        writer = DicomStudyWriter(input_directory / str(patient_number))
        paths_by_phase = writer.write_exam(exams[patient_number % 2], PatientID=str(patient_number))
        patient_number_by_study_uid[writer.study_uid] = patient_number
        instance_uids_by_study_uid[writer.study_uid] = {
            pydicom.dcmread(path).SOPInstanceUID for paths in paths_by_phase.values() for path in paths
        }
    send_directories(node.port, [input_directory / str(patient_number) for patient_number in patient_numbers])
    wait_until(
        lambda: len(pacs.stored_datasets) >= RESULT_OBJECT_COUNT * len(patient_numbers),
        TIMEOUT_SECONDS_PER_STUDY * len(patient_numbers),
    )

    object_counts = collections.Counter(dataset.StudyInstanceUID for dataset in pacs.stored_datasets)
    assert object_counts == dict.fromkeys(patient_number_by_study_uid, RESULT_OBJECT_COUNT)
    for segmentation in pacs.filter_by_modality("SEG"):
        patient_number = patient_number_by_study_uid[segmentation.StudyInstanceUID]
        assert segmentation.PatientID == str(patient_number)
        referenced_uids = {item.ReferencedSOPInstanceUID for item in segmentation.SourceImageSequence}
        assert referenced_uids <= instance_uids_by_study_uid[segmentation.StudyInstanceUID]
        size_mm = int(segmentation.SegmentSequence[1].SegmentLabel.split()[-2])
        assert (size_mm > sum(LESION_SIZES_MM) / 2) == (patient_number % 2 == 1)
    pacs.stored_datasets.clear()
    shutil.rmtree(input_directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study_count", type=int, nargs="?", default=500)
    study_count = parser.parse_args().study_count
    exams = [simulate_small_exam(size_mm) for size_mm in LESION_SIZES_MM]
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        MockPacs() as pacs,
        create_default_node(Path(temporary_directory), pacs.port, retention_days=0.001) as node,
    ):
        for start in range(0, study_count, SCANNER_COUNT):
            patient_numbers = range(start, min(start + SCANNER_COUNT, study_count))
            send_and_verify_studies(node, pacs, exams, patient_numbers, Path(temporary_directory, "input"))
            usages = [
                f"{role}: {format_resource_usage(processes)}" for role, processes in group_processes(node).items()
            ]
            print(f"{patient_numbers.stop} studies correct. {'; '.join(usages)}", flush=True)
        print(f"Workers started: {len(node.read_log_events('worker_started'))}")
        print(f"Studies expired: {len(node.read_log_events('study_expired'))}")


if __name__ == "__main__":
    main()
