"""Small simulated studies for tests."""

import functools
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pydicom

from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import LesionSpec, ScanProtocol, simulate_exam
from processing.offline.simulation.lesions import LesionKind, MajorFeatureFlags
from processing.offline.simulation.phantom import generate_phantom
from processing.offline.simulation.ultrasound import CeusLesionSpec, ScreenConfig, SimulatedCeusScan
from processing.offline.simulation.ultrasound_dicom import write_ceus_study

CEUS_CLIPS = ((2, 30, 2), (32, 120, 0.7), (122, 260, 0.3))
"""The start and end in seconds and the frame rate of each clip."""
SMALL_SCREEN_SHAPE = (240, 432)
CEUS_HCC_SPEC = CeusLesionSpec(28, 0.5, washout_onset_seconds=85, washout_depth=0.35)
RESULT_OBJECT_COUNT = 6
"""The SEG, the SR, and the summary, observation, tumour-board and registration pages."""


@dataclass(frozen=True)
class CeusExam:
    scan: SimulatedCeusScan
    directory: Path
    paths: list[Path]


@functools.cache
def simulate_small_exam(size_mm=34):
    protocol = ScanProtocol(shape=(40, 112, 148), spacing=(5.8, 2.4, 2.4), noise=0.02)
    lesion_specs = [LesionSpec(size_mm, MajorFeatureFlags(aphe=True, washout=True, capsule=True), seed=4)]
    return simulate_phantom_exam(lesion_specs, protocol)


def write_study(exam, output_directory):
    """Write `exam` with new UIDs. Return its Study Instance UID and its file paths in acquisition order."""
    paths_by_phase = DicomStudyWriter(output_directory).write_exam(exam)
    paths = [path for phase_paths in paths_by_phase.values() for path in phase_paths]
    return pydicom.dcmread(paths[0]).StudyInstanceUID, paths


def write_follow_up_studies(output_directory):
    """Write two studies four months apart, and return the file paths of each.

    One lesion doubles in size, one is unchanged, and one is new.
    """
    lesion_specs = [
        LesionSpec(30, MajorFeatureFlags(aphe=True, washout=False, capsule=False), seed=4, growth_factor=2),
        LesionSpec(40, kind=LesionKind.CYST, seed=4),
        LesionSpec(24, kind=LesionKind.METASTASIS, seed=4, growth_factor=np.inf),
    ]
    protocol = ScanProtocol(shape=(58, 176, 232), spacing=(4.0, 1.5, 1.5), noise=0.03, has_prior=True)
    exam = simulate_phantom_exam(lesion_specs, protocol)
    prior_directory = output_directory / "before"
    current_directory = output_directory / "now"
    DicomStudyWriter(prior_directory, start_time=datetime(2026, 1, 9, 10)).write_exam(exam.prior)
    DicomStudyWriter(current_directory, start_time=datetime(2026, 5, 9, 10)).write_exam(exam)
    return [sorted(prior_directory.iterdir()), sorted(current_directory.iterdir())]


def write_ceus_exam(output_directory, lesion_spec=CEUS_HCC_SPEC, seed=4, clips=CEUS_CLIPS, **attributes):
    scan = SimulatedCeusScan(np.random.default_rng(seed), lesion_spec, ScreenConfig(SMALL_SCREEN_SHAPE))
    return CeusExam(scan, output_directory, write_ceus_study(scan, output_directory, clips, **attributes))


def simulate_phantom_exam(lesion_specs, protocol):
    return simulate_exam(np.random.default_rng(12), _generate_anatomy(), lesion_specs, protocol)


@functools.cache
def _generate_anatomy():
    return generate_phantom(np.random.default_rng(11))
