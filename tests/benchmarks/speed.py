"""Each stage's time and peak memory, against a stock pipeline, on a simulated 4 x 72 x 320 x 260 MRI.

python -m tests.benchmarks.speed [usual | whole-exam | many-lesions | large-mass]

The stock pipeline is pydicom, SimpleITK's B-spline registration, nnunetv2 with one network of its usual size and random
weights, without mirroring, and scikit-image's Frangi filter on whole slices. It runs only in the scenario `usual`.
"""

import argparse
import contextlib
import io
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from skimage.filters import frangi

from dicom_node.cli.commands.demo import DEMO_LESIONS
from dicom_node.logs import configure_logging
from processing.core.phases import Phase
from processing.core.runtime import configure_runtime
from processing.core.volume import Volume
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.lirads.thresholds import Thresholds
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import LesionSpec, ScanProtocol, simulate_exam
from processing.offline.simulation.lesions import MajorFeatureFlags
from processing.offline.simulation.phantom import generate_phantom
from processing.pipeline.multiphase.analysis import analyze_multiphase_study
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from sr_templates.writer import write_result
from tests.benchmarks.process_memory import read_peak_memory_bytes, reset_peak_memory, run_in_new_process
from tests.benchmarks.programs import time_node_command
from tests.support.breathing import apply_breathing_motion, measure_misalignment_mm

HCC_FEATURES = MajorFeatureFlags(True, True, True)
SCENARIOS = {
    "usual": (DEMO_LESIONS, ScanProtocol()),
    "whole-exam": (DEMO_LESIONS, ScanProtocol(shape=(120, 512, 512), spacing=(1.8, 0.74, 0.74))),
    "many-lesions": ([LesionSpec(size_mm, HCC_FEATURES) for size_mm in np.linspace(20, 11, 30)], ScanProtocol()),
    "large-mass": ([LesionSpec(130, HCC_FEATURES)], ScanProtocol()),
}
UNUSED_SERIES_DESCRIPTIONS = ("t1_fs_tra_SUB", "t1_dixon_tra_F", "t1_fs_tra_MIP")


class StageProfiler:
    """Prints the duration and peak memory of consecutive stages."""

    def __init__(self, pipeline_name):
        self.pipeline_name = pipeline_name
        self.stage_name = None
        self.start_time = 0.0

    def start_stage(self, stage_name):
        if self.stage_name:
            self.finish_stage()
        reset_peak_memory()
        self.stage_name = stage_name
        self.start_time = time.perf_counter()

    def finish_stage(self):
        elapsed_seconds = time.perf_counter() - self.start_time
        peak_gb = read_peak_memory_bytes() / 1e9
        print(f"{self.pipeline_name}, {self.stage_name}: {elapsed_seconds:.2f} s, {peak_gb:.2f} GB", flush=True)


def run_node_pipeline(study_directory):
    """Return the registration transform of each phase."""
    configure_logging(logging.WARNING)
    configure_runtime()
    profiler = StageProfiler("lirads-node")
    profiler.start_stage("Loading the models")
    segmenter = load_segmenter(ModelSetConfig())
    segmenter.warm_up()
    profiler.start_stage("Reading headers")
    with open_studies(study_directory) as (study,):
        findings = analyze_multiphase_study(study, segmenter, Thresholds(), report_progress=profiler.start_stage)
        profiler.start_stage("Writing the result")
        write_result(findings, study_directory.parent / "result")
    profiler.finish_stage()
    print(findings.headline)
    return [registration.transform for registration in findings.registrations.values()]


def read_series(study_directory, series_number):
    datasets = [pydicom.dcmread(path) for path in sorted(study_directory.glob(f"{series_number:03}-*"))]
    image = sitk.GetImageFromArray(np.array([dataset.pixel_array for dataset in datasets], np.float32))
    image.SetSpacing([*datasets[0].PixelSpacing, datasets[0].SliceThickness])
    image.SetOrigin(datasets[0].ImagePositionPatient)
    return image


def register_with_bspline(fixed_image, moving_image):
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.01, 1)
    method.SetOptimizerAsLBFGSB(numberOfIterations=30)
    method.SetShrinkFactorsPerLevel([4, 2])
    method.SetSmoothingSigmasPerLevel([2, 1])
    method.SetInitialTransform(sitk.BSplineTransformInitializer(fixed_image, [6, 6, 6]))
    return method.Execute(fixed_image, moving_image)


def run_stock_pipeline(study_directory, model_directory):
    """Return the registration transform of each moving phase."""
    # A module-level import would add nnunetv2 to the memory of the node's pipeline.
    from tests.support.nnunet import load_reference_predictor

    profiler = StageProfiler("stock")
    profiler.start_stage("Decoding")
    images = {phase: read_series(study_directory, series_number) for series_number, phase in enumerate(Phase, start=7)}
    profiler.start_stage("Registering")
    fixed_image = images[Phase.PORTAL]
    transforms = []
    for phase in images.keys() - {Phase.PORTAL}:
        transform = register_with_bspline(fixed_image, images[phase])
        images[phase] = sitk.Resample(images[phase], fixed_image, transform)
        transforms.append(transform)
    profiler.start_stage("Segmenting")
    with contextlib.redirect_stdout(io.StringIO()):
        load_reference_predictor(model_directory, mirror=False, device="cpu")([Volume.from_sitk(fixed_image)])
    profiler.start_stage("Measuring")
    lesion_slice_count = round(sum(spec.size_mm for spec in DEMO_LESIONS) / fixed_image.GetSpacing()[2])
    for phase in (Phase.PORTAL, Phase.DELAYED):
        for image_slice in sitk.GetArrayFromImage(images[phase])[:lesion_slice_count]:
            frangi(image_slice, black_ridges=False)
    profiler.finish_stage()
    return transforms


def format_misalignment(exam, transforms):
    errors_mm = [measure_misalignment_mm(transform, exam.liver) for transform in transforms]
    return f"mean {np.mean(errors_mm):.2f} mm, 95th percentile {np.percentile(errors_mm, 95):.2f} mm"


def write_scenario(scenario, study_directory, rng):
    """Write and return an exam with a known breathing displacement in every phase but the portal venous one."""
    lesion_specs, protocol = SCENARIOS[scenario]
    exam = simulate_exam(rng, generate_phantom(rng), lesion_specs, replace(protocol, breathing_mm=0))
    phases = {
        phase: volume if phase is Phase.PORTAL else apply_breathing_motion(volume)
        for phase, volume in exam.phases.items()
    }
    exam = replace(exam, phases=phases)
    writer = DicomStudyWriter(study_directory)
    writer.write_exam(exam)
    if scenario == "whole-exam":
        for series_number in range(20, 41):
            description = UNUSED_SERIES_DESCRIPTIONS[series_number % len(UNUSED_SERIES_DESCRIPTIONS)]
            writer.write_series(exam.phases[Phase.PRE], series_number, 400, SeriesDescription=description)
    return exam


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS, nargs="?", default="usual")
    scenario = parser.parse_args().scenario
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        study_directory = working_directory / "study"
        rng = np.random.default_rng(77)
        exam = write_scenario(scenario, study_directory, rng)
        print(f"{len(list(study_directory.iterdir()))} images, {len(exam.lesions)} lesions")
        transforms = run_in_new_process(run_node_pipeline, study_directory)
        print("lirads-node, misalignment:", format_misalignment(exam, transforms))
        seconds = time_node_command("read", study_directory, "--out", working_directory / "result", capture_output=True)
        print(f"lirads-node read, start-up included: {seconds:.1f} s")
        if scenario == "usual":
            from tests.benchmarks.nnunet import write_untrained_model

            model_directory = write_untrained_model(working_directory, rng)
            transforms = run_in_new_process(run_stock_pipeline, study_directory, model_directory)
            print("stock, misalignment:", format_misalignment(exam, transforms))


if __name__ == "__main__":
    main()
