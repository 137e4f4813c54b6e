import threading
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from processing.core.concurrency import map_in_threads
from processing.inference import engines, model_package
from processing.inference.device import DeviceSelection
from processing.inference.gpu_fallback import GpuEngineWithFallback
from processing.inference.model_package import BUNDLED_WEIGHTS_DIRECTORY, ModelPackage
from processing.inference.numpy_unet import NumpyUNet

INPUTS = np.zeros(1)


def create_mock_engine(*outcomes):
    return Mock(compute_logits=Mock(side_effect=outcomes))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDNN_STATUS_INTERNAL_ERROR")])
def test_only_the_failed_pass_runs_on_the_cpu(error):
    gpu_engine = create_mock_engine("GPU", error, "GPU")
    engine = GpuEngineWithFallback(lambda: gpu_engine, lambda: create_mock_engine("CPU"))
    assert [engine.compute_logits(INPUTS) for _ in range(3)] == ["GPU", "CPU", "GPU"]
    gpu_engine.release_memory.assert_called_once()


def test_gpu_engine_is_created_again_after_its_creation_failed():
    create_gpu_engine = Mock(side_effect=[torch.OutOfMemoryError(), create_mock_engine("GPU")])
    engine = GpuEngineWithFallback(create_gpu_engine, lambda: create_mock_engine("CPU"))
    assert [engine.compute_logits(INPUTS) for _ in range(2)] == ["CPU", "GPU"]


def test_all_gpu_passes_run_in_one_thread():
    gpu_engine = Mock(compute_logits=lambda _: threading.current_thread())
    engine = GpuEngineWithFallback(lambda: gpu_engine, Mock())
    assert len({engine.compute_logits(INPUTS), *map_in_threads(engine.compute_logits, [INPUTS] * 4)}) == 1


def test_bundled_model_predicts_on_the_cpu_if_the_gpu_is_full(monkeypatch):
    create_engine = Mock(side_effect=torch.OutOfMemoryError())
    monkeypatch.setattr(model_package, "get_device_selection", lambda: DeviceSelection("cuda", "Tesla V100"))
    monkeypatch.setattr(engines, "create_engine", create_engine)
    model = ModelPackage.load(BUNDLED_WEIGHTS_DIRECTORY / "segments", "segments")
    inputs = np.random.default_rng(0).random((model.manifest.architecture.inputs, 16, 16, 16), np.float32)
    logits = NumpyUNet(model.manifest.architecture, model.tensors).compute_logits(inputs)
    assert np.allclose(model.predict(inputs), torch.from_numpy(logits).sigmoid(), atol=1e-5)
    create_engine.assert_called_once()
