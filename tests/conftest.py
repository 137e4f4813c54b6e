import gc
import logging
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import structlog
from hypothesis import settings

from processing.core.runtime import configure_runtime, release_free_memory
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.lirads.thresholds import Thresholds
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import LesionSpec, ScanProtocol
from processing.offline.simulation.lesions import MajorFeatureFlags
from processing.pipeline.analysis import analyze_study, load_models
from tests.support.ceus_training import write_ceus_training_table, write_random_backbone
from tests.support.commands import run_command
from tests.support.prediction_cache import (
    CACHE_DIRECTORY_VARIABLE,
    WORKER_SITE_DIRECTORY,
    enable_prediction_cache,
    trim_prediction_cache,
)
from tests.support.studies import simulate_phantom_exam, write_ceus_exam, write_follow_up_studies

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
FAST_PROTOCOL = ScanProtocol(shape=(58, 176, 232), spacing=(4.0, 1.5, 1.5), noise=0.03)
DEFAULT_LESION_SPECS = (
    LesionSpec(34, MajorFeatureFlags(aphe=True, washout=True, capsule=True), seed=4),
    LesionSpec(15, MajorFeatureFlags(aphe=True, washout=False, capsule=False), seed=4),
)
SYSTEM_PATH = "/usr/bin:/usr/sbin:/usr/local/bin"
"""Excludes the virtual environment, into which pynetdicom installs its own storescu."""


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the environment
        cache_directory = tempfile.TemporaryDirectory()
        config.add_cleanup(cache_directory.cleanup)
        os.environ[CACHE_DIRECTORY_VARIABLE] = cache_directory.name
        python_paths = [str(WORKER_SITE_DIRECTORY), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, python_paths))
    enable_prediction_cache()


def pytest_collection_finish():
    configure_runtime()
    gc.freeze()  # otherwise every full collection traverses the imported modules' objects


@pytest.fixture(scope="module", autouse=True)
def _release_resources():
    yield
    release_free_memory()
    trim_prediction_cache()


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the real images in ../shared/data are absent")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def find_program():
    """Return a function that returns the path of a system program, or skips the test if it is not installed."""

    def find_program(name):
        return shutil.which(name, path=SYSTEM_PATH) or pytest.skip(f"{name} is not installed")

    return find_program


@pytest.fixture(scope="session")
def model_set():
    return load_models(ModelSetConfig())


@pytest.fixture(scope="session")
def segmenter(model_set):
    return model_set.segmenter


@pytest.fixture(scope="session")
def ceus_models(model_set):
    return model_set.ceus


@pytest.fixture(scope="session")
def make_exam():
    """Return a function that simulates an exam of one phantom. Keyword arguments replace fields of FAST_PROTOCOL."""

    def make_exam(lesion_specs=DEFAULT_LESION_SPECS, **protocol_changes):
        return simulate_phantom_exam(lesion_specs, replace(FAST_PROTOCOL, **protocol_changes))

    return make_exam


@pytest.fixture(scope="session")
def exam(make_exam):
    return make_exam()


@pytest.fixture(scope="session")
def exam_directory(exam, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exam")
    DicomStudyWriter(directory).write_exam(exam)
    return directory


@pytest.fixture(scope="session")
def analyze_directory(model_set):
    def analyze_directory(directory):
        with open_studies(directory) as (study,):
            return analyze_study(study, model_set, Thresholds())

    return analyze_directory


@pytest.fixture(scope="session")
def findings(analyze_directory, exam_directory):
    return analyze_directory(exam_directory)


@pytest.fixture(scope="session")
def follow_up_studies(tmp_path_factory):
    return write_follow_up_studies(tmp_path_factory.mktemp("follow_up"))


@pytest.fixture(scope="session")
def ceus_exam(tmp_path_factory):
    return write_ceus_exam(tmp_path_factory.mktemp("ceus"))


@pytest.fixture(scope="session")
def classifier_directory(tmp_path_factory):
    """Return the directory of a CEUS classifier trained on simulated exams, with a tiny random backbone."""
    directory = tmp_path_factory.mktemp("classifier")
    table_path = write_ceus_training_table(directory)
    write_random_backbone(directory / "model.safetensors")
    assert run_command("train", table_path, "--out", directory / "out", "--backbone", directory).exit_code == 0
    return directory / "out" / "ceus"


@pytest.fixture(autouse=True)
def _reset_log_level():
    """A command that ran in this process may have raised the level, which would hide events from `capture_logs`."""
    if structlog.is_configured():
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
