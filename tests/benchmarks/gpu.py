"""Time, memory and categories on a CUDA device: of a warm read, and of the node as a service.

python -m tests.benchmarks.gpu [STUDY ...] [--parts read service workers out-of-memory]

Every part reads simulated MRI exams of 4 x 72 x 320 x 260, and `read` also reads each STUDY. Every result is
compared with the CPU's. The exit status is 1 if a check fails; a missed aim is only printed. No other program may use
the GPU, because memory is measured for the whole device, and `out-of-memory` allocates all of it. `workers` needs
PostgreSQL.
"""

import argparse
import contextlib
import itertools
import json
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_node.cli.commands.demo import DEMO_LESIONS
from dicom_node.logs import configure_logging
from processing.core.concurrency import get_thread_count
from processing.core.filenames import REPORT_FILENAME
from processing.core.runtime import configure_runtime
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.inference.device import get_device_selection
from processing.lirads.thresholds import Thresholds
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import ScanProtocol, simulate_exam
from processing.offline.simulation.phantom import generate_phantom
from processing.pipeline.multiphase.analysis import analyze_multiphase_study
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from sr_templates.writer import write_result
from tests.benchmarks.gpu_memory import GpuMemoryMonitor, hold_free_memory
from tests.benchmarks.process_memory import run_in_new_process
from tests.support.peers import MockPacs, NodeProcess, wait_until
from tests.support.servers import POSTGRESQL_BIN_DIRECTORY, PostgresServer

READ_AIM_SECONDS = 1.5
MEMORY_AIM_GB = 4
FIRST_SEED = 100
WORKER_COUNT = 3
SIMULATED_STUDY_COUNT = 2 * WORKER_COUNT
REPEAT_COUNT = 3
DELIVERY_TIMEOUT_SECONDS = 90
CORES_PER_PROCESS = 2


@dataclass(frozen=True)
class ReadResult:
    series_uid: str
    """Of the reference phase. It identifies the study, whose UID is not in `report.json`."""
    categories: list[str]
    sizes_mm: list[int]


@dataclass(frozen=True)
class Workload:
    simulated_studies: list[Path]
    cpu_results: dict[Path, ReadResult]
    """For every study, simulated or not."""


def write_simulated_study(study_directory, seed):
    rng = np.random.default_rng(seed)
    exam = simulate_exam(rng, generate_phantom(rng), DEMO_LESIONS, ScanProtocol())
    DicomStudyWriter(study_directory).write_exam(exam, PatientID=str(seed))


def load_read_result(result_directory):
    report = json.loads((result_directory / REPORT_FILENAME).read_text())
    assert report["reference"], f"the study was declined: {report['reason']}"
    observations = report["observations"]
    return ReadResult(
        report["reference"]["series_uid"],
        [observation["category"] for observation in observations],
        [observation["size_mm"] for observation in observations],
    )


def load_warm_segmenter():
    configure_logging(logging.WARNING)
    configure_runtime()
    segmenter = load_segmenter(ModelSetConfig())
    segmenter.warm_up()
    return segmenter


def read_study(study_path, segmenter):
    """Return the result of one read from DICOM files to result files, and the seconds of each stage."""
    start_times = []

    def start_stage(stage_name):
        start_times.append((stage_name, time.perf_counter()))

    with tempfile.TemporaryDirectory() as output_directory:
        start_stage("Reading headers")
        with open_studies(study_path) as (study,):
            findings = analyze_multiphase_study(study, segmenter, Thresholds(), report_progress=start_stage)
            start_stage("Writing the result")
            write_result(findings, Path(output_directory))
        start_stage("End")
        stage_seconds = {name: end - start for (name, start), (_, end) in itertools.pairwise(start_times)}
        return load_read_result(Path(output_directory)), stage_seconds


def read_on_cpu(study_path):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert get_device_selection().device_type == "cpu"
    return read_study(study_path, load_warm_segmenter())[0]


def prepare_workload(other_studies, working_directory):
    simulated_studies = [working_directory / f"simulated-{index}" for index in range(SIMULATED_STUDY_COUNT)]
    all_studies = [*simulated_studies, *other_studies]
    process_count = max(get_thread_count() // CORES_PER_PROCESS, 1)
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as executor:
        list(executor.map(write_simulated_study, simulated_studies, itertools.count(FIRST_SEED)))
        cpu_results = dict(zip(all_studies, executor.map(read_on_cpu, all_studies), strict=True))
    return Workload(simulated_studies, cpu_results)


def check_categories(results, workload):
    """Assert that each of `results` has the categories of the same study on the CPU."""
    expected_by_uid = {result.series_uid: result for result in workload.cpu_results.values()}
    pairs = [(result, expected_by_uid[result.series_uid]) for result in results]
    differing_pairs = [(actual, expected) for actual, expected in pairs if actual.categories != expected.categories]
    print(f"categories equal the CPU's in {len(pairs) - len(differing_pairs)} of {len(pairs)} studies")
    assert not differing_pairs, f"(GPU, CPU) results differ: {differing_pairs}"
    size_differences_mm = [
        abs(actual_mm - expected_mm)
        for actual, expected in pairs
        for actual_mm, expected_mm in zip(actual.sizes_mm, expected.sizes_mm, strict=True)
    ]
    print(f"{len(size_differences_mm)} observations, sizes within {max(size_differences_mm, default=0)} mm")


def format_against_aim(value, aim, unit):
    return f"{value:.2f} {unit} (aim: {aim} {unit}, {'met' if value <= aim else 'missed'})"


def format_median_stages(timings):
    medians = {name: statistics.median(stage_seconds[name] for stage_seconds in timings) for name in timings[0]}
    return ", ".join(f"{name} {seconds:.2f} s" for name, seconds in medians.items())


def compute_median_seconds(timings):
    return statistics.median(sum(stage_seconds.values()) for stage_seconds in timings)


def time_gpu_reads(workload):
    """Return each study's result. A study's first read is the realistic one, because cuDNN plans each new shape."""
    assert get_device_selection().device_type == "cuda", get_device_selection()
    segmenter = load_warm_segmenter()
    results = []
    first_timings = {}
    for study_path in workload.cpu_results:
        result, first_timings[study_path] = read_study(study_path, segmenter)
        results.append(result)
        print(f"{study_path.name}: {sum(first_timings[study_path].values()):.2f} s, {result.categories}")
    warm_timings = [first_timings[study_path] for study_path in workload.simulated_studies[1:]]
    warm_seconds = compute_median_seconds(warm_timings)
    print("warm read of a new simulated study, median:", format_against_aim(warm_seconds, READ_AIM_SECONDS, "s"))
    print(" ", format_median_stages(warm_timings))
    repeat_timings = [read_study(workload.simulated_studies[0], segmenter)[1] for _ in range(REPEAT_COUNT)]
    print(f"repeated read of one study, median: {compute_median_seconds(repeat_timings):.2f} s")
    print(" ", format_median_stages(repeat_timings), flush=True)
    return results


def run_read_part(workload, _node_directory):
    with GpuMemoryMonitor() as monitor:
        results = run_in_new_process(time_gpu_reads, workload)
    print("peak GPU memory, with the CUDA context:", format_against_aim(monitor.peak_gb, MEMORY_AIM_GB, "GB"))
    check_categories(results, workload)


def deliver_studies(node, pacs, study_directories):
    """Send all of `study_directories` at once. Return the seconds from the last image to the last SR in `pacs`."""
    expected_count = len(pacs.filter_by_modality("SR")) + len(study_directories)
    with ThreadPoolExecutor(len(study_directories)) as executor:
        list(executor.map(node.send_files, [sorted(directory.iterdir()) for directory in study_directories]))
    sent_time = time.monotonic()
    wait_until(lambda: len(pacs.filter_by_modality("SR")) >= expected_count, DELIVERY_TIMEOUT_SECONDS)
    return time.monotonic() - sent_time


def check_node_results(node_directory, workload):
    check_categories([load_read_result(path) for path in node_directory.glob("data/results/*")], workload)


def check_gpu_is_used(node):
    devices = [event["device"] for event in node.read_log_events("worker_started")]
    assert devices == [get_device_selection().name], f"the worker started with the devices {devices}"
    assert not node.read_log_events("gpu_inference_failed")


def run_service_part(workload, node_directory):
    with GpuMemoryMonitor() as monitor, MockPacs() as pacs, NodeProcess(node_directory, pacs.port) as node:
        for study_directory in workload.simulated_studies[:REPEAT_COUNT]:
            seconds = deliver_studies(node, pacs, [study_directory])
            print(f"result in the PACS {seconds:.2f} s after the last image, including the quiet period")
        check_gpu_is_used(node)
    print("peak GPU memory:", format_against_aim(monitor.peak_gb, MEMORY_AIM_GB, "GB"))
    check_node_results(node_directory, workload)


def run_workers_part(workload, node_directory):
    assert POSTGRESQL_BIN_DIRECTORY, "postgresql is not installed"
    roles = ["receiver"] + ["worker"] * WORKER_COUNT
    with GpuMemoryMonitor() as monitor, PostgresServer() as database, MockPacs() as pacs:
        nodes = [NodeProcess(node_directory, pacs.port, role=role, database_url=database.url) for role in roles]
        with contextlib.ExitStack() as stack:
            for node in nodes:
                stack.callback(node.process.kill)  # if one node fails to start, the later ones are never entered
            receiver, *workers = map(stack.enter_context, nodes)
            seconds = deliver_studies(receiver, pacs, workload.simulated_studies)
    study_counts = [len(worker.read_log_events("read_started")) for worker in workers]
    print(f"{SIMULATED_STUDY_COUNT} studies at once: all results in the PACS {seconds:.2f} s after the last image")
    print(f"studies per worker: {study_counts}; peak GPU memory of all workers: {monitor.peak_gb:.2f} GB")
    for worker in workers:
        check_gpu_is_used(worker)
    assert np.count_nonzero(study_counts) > 1, "one worker read all studies"
    check_node_results(node_directory, workload)


def run_out_of_memory_part(workload, node_directory):
    """Fill the GPU while a worker runs, free it, and then fill it before a worker starts."""
    first_study, second_study, third_study = workload.simulated_studies[:3]
    with MockPacs() as pacs:
        with NodeProcess(node_directory, pacs.port) as node:
            check_gpu_is_used(node)
            with hold_free_memory():
                seconds = deliver_studies(node, pacs, [first_study])
            failures = node.read_log_events("gpu_inference_failed")
            assert failures, "the worker logged no GPU error"
            print(f"GPU full during a read: result after {seconds:.2f} s")
            print(f"  {len(failures)} errors, the first: {failures[0]['cause']}")

            with GpuMemoryMonitor() as monitor:
                seconds = deliver_studies(node, pacs, [second_study])
            print(f"GPU free again: result after {seconds:.2f} s, with {monitor.peak_gb:.2f} GB more GPU memory")
            assert node.read_log_events("gpu_inference_failed") == failures, "the GPU failed although it was free"

        with hold_free_memory(), NodeProcess(node_directory, pacs.port) as node:
            seconds = deliver_studies(node, pacs, [third_study])
            (start_event,) = node.read_log_events("worker_started")
            print(f"GPU full at start-up: result after {seconds:.2f} s, on {start_event['device']}")
    check_node_results(node_directory, workload)


PARTS = {
    "read": run_read_part,
    "service": run_service_part,
    "workers": run_workers_part,
    "out-of-memory": run_out_of_memory_part,
}


def try_part(part_name, workload, working_directory):
    """Return whether the part passes its checks. Print its error instead of raising it, so that the others run."""
    print(f"\n{part_name}", flush=True)
    node_directory = working_directory / part_name
    node_directory.mkdir()
    try:
        PARTS[part_name](workload, node_directory)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="*", metavar="STUDY")
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    arguments = parser.parse_args()
    device = get_device_selection()
    if device.device_type != "cuda":
        raise SystemExit(f"this benchmark needs a CUDA device, but the models would run on the {device}")
    print(f"{device}, {get_thread_count()} cores", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        workload = prepare_workload(arguments.studies, working_directory)
        failed_parts = [name for name in arguments.parts if not try_part(name, workload, working_directory)]
    if failed_parts:
        raise SystemExit(f"failed: {', '.join(failed_parts)}")


if __name__ == "__main__":
    main()
