"""Time and accuracy of registration beside SimpleITK and elastix, on a simulated MRI and on real multiphase CT.

python -m tests.benchmarks.registration DATA [--exams HCC_007/baseline ... | --every-exam]

It needs the extra `benchmark`. Every method gets the node's previews of the phases, and elastix also the liver mask.
The simulated phases have a known displacement. Real phases have none, so each is registered twice, as it is and with a
known displacement added: the consistency error is the distance between the two answers, after subtracting it.
"""

import argparse
import logging
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import itk
import numpy as np
import SimpleITK as sitk
from skimage.metrics import normalized_mutual_information

from dicom_node.logs import configure_logging
from processing.core.masks import FOREGROUND_THRESHOLD, compute_dice
from processing.core.volume import Volume, apply_gaussian_blur
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.pipeline.multiphase.phases.series_selection import select_series
from processing.pipeline.multiphase.registration import CONTROL_POINT_SPACING_MM, FixedImage
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from tests.benchmarks.speed import register_with_bspline, write_scenario
from tests.support.breathing import (
    LIVER_POINT_STRIDE,
    apply_breathing_motion,
    compute_breathing_displacement,
    measure_misalignment_mm,
)

REAL_EXAMS_DIRECTORY = "hcc-ct-multiphase"
DEFAULT_EXAMS = ("HCC_002/baseline", "HCC_005/follow-up", "HCC_007/baseline", "HCC_015/baseline")
HISTOGRAM_BIN_COUNT = 64
MASK_BLUR_MM = 5
MASK_THRESHOLD = 0.1
"""With MASK_BLUR_MM, it dilates the liver by 6 mm, so that elastix also samples the liver's surface."""
ELASTIX_RESOLUTION_COUNT = 2
ELASTIX_COMMON_OVERRIDES = {
    "AutomaticTransformInitialization": "false",
    "ErodeMask": "false",
    "ImageSampler": "RandomSparseMask",
    "WriteResultImage": "false",
}
ELASTIX_OVERRIDES_BY_STAGE = {
    "rigid": {},
    "bspline": {
        "Transform": "RecursiveBSplineTransform",
        "Metric": "AdvancedMattesMutualInformation",
        "Registration": "MultiResolutionRegistration",
    },
}
"""Tuned on one simulated phase. The default stages are several times slower, and diverge with a liver mask."""


@dataclass(frozen=True)
class PhaseImage:
    image: Volume
    liver: Volume
    """Probabilities."""

    @property
    def liver_mask(self):
        return self.liver.with_voxels(self.liver.voxels > FOREGROUND_THRESHOLD)


class Stopwatch:
    """Records the elapsed and the CPU seconds of its context."""

    def __enter__(self):
        self._start_seconds = np.array([time.perf_counter(), time.process_time()])

    def __exit__(self, *_):
        self.seconds, self.cpu_seconds = np.array([time.perf_counter(), time.process_time()]) - self._start_seconds


def create_identity_transform(_fixed, _moving, stopwatch):
    with stopwatch:
        return sitk.Transform()


def register_with_node(fixed, moving, stopwatch):
    """The time includes the preparation of `fixed`, which the node does once for all phases."""
    with stopwatch:
        return FixedImage(fixed.image, fixed.liver).register(moving.image, moving.liver).transform


def register_with_simpleitk(fixed, moving, stopwatch):
    images = [sitk.Cast(phase.image.to_sitk(), sitk.sitkFloat32) for phase in (fixed, moving)]
    with stopwatch:
        return register_with_bspline(*images)


def convert_to_itk(volume, dtype):
    sitk_image = volume.to_sitk()
    image = itk.image_from_array(np.ascontiguousarray(volume.voxels, dtype))
    image.SetOrigin(sitk_image.GetOrigin())
    image.SetSpacing(sitk_image.GetSpacing())
    image.SetDirection(np.reshape(sitk_image.GetDirection(), (3, 3)))
    return image


def create_elastix_parameters():
    parameters = itk.ParameterObject.New()
    for stage_name, overrides in ELASTIX_OVERRIDES_BY_STAGE.items():
        stage = parameters.GetDefaultParameterMap(stage_name, ELASTIX_RESOLUTION_COUNT, CONTROL_POINT_SPACING_MM)
        for name, value in (ELASTIX_COMMON_OVERRIDES | overrides).items():
            stage[name] = [value]
        parameters.AddParameterMap(stage)
    return parameters


def register_with_elastix(fixed, moving, stopwatch):
    """The time excludes the loading of ITK's modules and the conversion to a displacement field."""
    grid = fixed.image.grid
    blurred_liver = apply_gaussian_blur(fixed.liver.resample(grid).voxels, grid, MASK_BLUR_MM)
    moving_image = convert_to_itk(moving.image, np.float32)
    method = itk.ElastixRegistrationMethod.New(convert_to_itk(fixed.image, np.float32), moving_image)
    method.SetFixedMask(convert_to_itk(Volume(blurred_liver > MASK_THRESHOLD, grid), np.uint8))
    method.SetParameterObject(create_elastix_parameters())
    with stopwatch:
        method.Update()
    with tempfile.TemporaryDirectory() as output_directory:
        field = itk.transformix_deformation_field(
            moving_image, method.GetTransformParameterObject(), output_directory=output_directory
        )
    field_image = sitk.GetImageFromArray(itk.array_from_image(field).astype(np.float64), isVector=True)
    field_image.CopyInformation(fixed.image.to_sitk())
    return sitk.DisplacementFieldTransform(field_image)


METHODS = {
    "unregistered": create_identity_transform,
    "lirads-node": register_with_node,
    "SimpleITK": register_with_simpleitk,
    "elastix": register_with_elastix,
}


def load_phases(study_path, organ_model):
    """Return the reference phase, and the list of the other phases."""
    with open_studies(study_path) as (study,):
        selection = select_series(study, organ_model)
    phases = {phase: PhaseImage(item.preview, item.organs.liver) for phase, item in selection.phases.items()}
    return phases.pop(selection.reference_phase), list(phases.values())


def transform_points(transform, points_mm):
    return np.array([transform.TransformPoint(point) for point in points_mm.tolist()])


def measure_simulated_pair(register, fixed, moving, liver):
    stopwatch = Stopwatch()
    errors_mm = measure_misalignment_mm(register(fixed, moving, stopwatch), liver)
    return {
        "seconds": stopwatch.seconds,
        "CPU seconds": stopwatch.cpu_seconds,
        "mean error in mm": errors_mm.mean(),
        "95th percentile": np.percentile(errors_mm, 95),
    }


def measure_real_pair(register, fixed, moving):
    stopwatch = Stopwatch()
    transform = register(fixed, moving, stopwatch)
    grid = fixed.image.grid
    liver_mask = fixed.liver_mask.resample(grid)
    is_imaged = Volume(np.ones(moving.image.grid.shape, bool), moving.image.grid).resample(grid, transform).voxels
    is_compared = liver_mask.voxels & is_imaged
    registered_liver = moving.liver_mask.resample(grid, transform).voxels
    registered_values = moving.image.resample(grid, transform).voxels[is_compared]

    displaced = PhaseImage(apply_breathing_motion(moving.image), apply_breathing_motion(moving.liver))
    points_mm = liver_mask.with_voxels(is_compared).get_foreground_points()[::LIVER_POINT_STRIDE]
    displaced_points_mm = transform_points(register(fixed, displaced, Stopwatch()), points_mm)
    restored_points_mm = displaced_points_mm + compute_breathing_displacement(displaced_points_mm)
    errors_mm = np.linalg.norm(restored_points_mm - transform_points(transform, points_mm), axis=1)
    return {
        "seconds": stopwatch.seconds,
        "CPU seconds": stopwatch.cpu_seconds,
        "mean consistency error in mm": errors_mm.mean(),
        "95th percentile": np.percentile(errors_mm, 95),
        "liver Dice": compute_dice(is_compared, registered_liver & is_imaged),
        "normalised mutual information": normalized_mutual_information(
            fixed.image.voxels[is_compared], registered_values, bins=HISTOGRAM_BIN_COUNT
        ),
    }


def print_means(title, measurements_by_method):
    print(title)
    for method_name, measurements in measurements_by_method.items():
        means = [f"{name} {np.mean([item[name] for item in measurements]):.3f}" for name in measurements[0]]
        print(f"  {method_name}, {len(measurements)} pairs: {', '.join(means)}", flush=True)


def compare_on_simulated_exam(organ_model):
    with tempfile.TemporaryDirectory() as study_directory:
        exam = write_scenario("usual", Path(study_directory), np.random.default_rng(77))
        fixed, moving_phases = load_phases(Path(study_directory), organ_model)
    measurements = {
        name: [measure_simulated_pair(register, fixed, moving, exam.liver) for moving in moving_phases]
        for name, register in METHODS.items()
    }
    print_means("Simulated MRI", measurements)


def compare_on_real_exams(exam_directories, organ_model):
    all_measurements = defaultdict(list)
    for directory in exam_directories:
        fixed, moving_phases = load_phases(directory, organ_model)
        if not moving_phases:
            continue
        measurements = {}
        for name, register in METHODS.items():
            measurements[name] = [measure_real_pair(register, fixed, moving) for moving in moving_phases]
            all_measurements[name] += measurements[name]
        print_means(f"{directory.parent.name}/{directory.name}", measurements)
    print_means("All real exams", all_measurements)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--exams", nargs="+", default=DEFAULT_EXAMS)
    parser.add_argument("--every-exam", action="store_true")
    arguments = parser.parse_args()
    configure_logging(logging.WARNING)
    exams_directory = arguments.data_directory / REAL_EXAMS_DIRECTORY
    exam_directories = [exams_directory / name for name in arguments.exams]
    if arguments.every_exam:
        exam_directories = sorted(exams_directory.glob("*/*/"))
    organ_model = load_segmenter(ModelSetConfig()).organ_model
    compare_on_simulated_exam(organ_model)
    compare_on_real_exams(exam_directories, organ_model)


if __name__ == "__main__":
    main()
