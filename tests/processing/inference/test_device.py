from unittest.mock import Mock

import pytest
import torch

from processing.inference import device


@pytest.fixture
def listed_gpu(monkeypatch):
    monkeypatch.setattr(device, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")


def test_gpu_without_kernels_falls_back_to_the_cpu_with_a_remedy(listed_gpu, monkeypatch):
    def raise_missing_kernel(_device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nDetails")

    monkeypatch.setattr(device, "_run_test_convolution", raise_missing_kernel)
    selection = device.get_device_selection.__wrapped__()
    assert selection.device_type == "cpu"
    assert "cannot use Tesla V100: CUDA error: no kernel image" in str(selection)
    assert "install a build of torch" in str(selection)


def create_context_allocation_error():
    error = torch.AcceleratorError("CUDA error: out of memory")
    error.error_code = 2
    return error


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), create_context_allocation_error()])
def test_full_gpu_falls_back_to_the_cpu_with_a_remedy(error, listed_gpu, monkeypatch):
    monkeypatch.setattr(device, "_run_test_convolution", Mock(side_effect=error))
    selection = device.get_device_selection.__wrapped__()
    assert selection.device_type == "cpu"
    assert "Tesla V100 has no free memory; stop other programs" in str(selection)


def test_gpu_that_runs_the_test_convolution_is_selected(listed_gpu, monkeypatch):
    run_test_convolution = device._run_test_convolution
    monkeypatch.setattr(device, "_run_test_convolution", lambda _: run_test_convolution(torch.device("cpu")))
    selection = device.get_device_selection.__wrapped__()
    assert selection.device_type == "cuda"
    assert str(selection) == "Tesla V100"
