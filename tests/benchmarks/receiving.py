"""Images per second from DCMTK's storescu into the node and into Orthanc, alternately, both syncing each file to disk.

python -m tests.benchmarks.receiving [ROUNDS]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from processing.core.volume import Grid, Volume
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from tests.benchmarks.programs import create_default_node, find_system_program, send_directories
from tests.support.peers import wait_until
from tests.support.servers import run_orthanc

IMAGE_COUNT_BY_SENDER_COUNT = {1: 288, 8: 144, 30: 144}
ORTHANC_OPTIONS = {"SyncStorageArea": True, "DicomThreadsCount": max(IMAGE_COUNT_BY_SENDER_COUNT)}


def measure_images_per_second(port, study_directories):
    paths = [path for directory in study_directories for path in directory.iterdir()]
    for path in paths:
        path.read_bytes()  # the senders must not wait for the disk
    os.sync()
    start_time = time.monotonic()
    send_directories(port, study_directories)
    return len(paths) / (time.monotonic() - start_time)


def write_studies(output_directory, study_count, image_count):
    """Write studies of one series each, which differ only in their Study Instance UID. Return their directories."""
    voxels = np.random.default_rng(0).integers(0, 1000, (image_count, 260, 320)).astype(np.float32)
    volume = Volume(voxels, Grid.create_axial((0, 0, 0), voxels.shape, (3, 1.2, 1.2)))
    writer = DicomStudyWriter(output_directory / "template")
    writer.write_series(volume, 1, 0)
    directories = [output_directory / str(index) for index in range(study_count)]
    for index, directory in enumerate(directories):
        directory.mkdir()
        study_uid = f"{writer.study_uid[:-3]}{index:03}"
        for path in (output_directory / "template").iterdir():
            (directory / path.name).write_bytes(
                path.read_bytes().replace(writer.study_uid.encode(), study_uid.encode())
            )
    return directories


def list_checked_studies(node):
    return {event["study"] for event in node.read_log_events("study_checked")}


def measure_round(node, orthanc, study_directories):
    """Return the images per second of the node and of Orthanc."""
    expected_study_count = len(list_checked_studies(node)) + len(study_directories)
    orthanc_rate = measure_images_per_second(orthanc.port, study_directories)
    node_rate = measure_images_per_second(node.port, study_directories)
    # The node's completeness checks must not slow Orthanc in the next round.
    wait_until(lambda: len(list_checked_studies(node)) == expected_study_count)
    return node_rate, orthanc_rate


def format_rates(rates):
    return f"{statistics.median(rates):.0f}/s ({min(rates):.0f}-{max(rates):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("round_count", type=int, nargs="?", default=3)
    round_count = parser.parse_args().round_count
    # No file is deleted before the end, because ext4 creates files more slowly after deletions.
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_orthanc(find_system_program("Orthanc"), temporary_directory, **ORTHANC_OPTIONS) as orthanc,
        create_default_node(Path(temporary_directory)) as node,
    ):
        for sender_count, image_count in IMAGE_COUNT_BY_SENDER_COUNT.items():
            directories = [Path(temporary_directory, f"{sender_count}-{index}") for index in range(round_count)]
            rounds = [
                measure_round(node, orthanc, write_studies(directory, sender_count, image_count))
                for directory in directories
            ]
            node_rates, orthanc_rates = zip(*rounds, strict=True)
            print(
                f"{sender_count} x {image_count} images: node {format_rates(node_rates)}, "
                f"Orthanc {format_rates(orthanc_rates)}, "
                f"{statistics.median(node_rates) / statistics.median(orthanc_rates):.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
