import subprocess
import sys

import numpy as np
import pytest
import torch

from processing.inference import convolution
from processing.inference.architecture import Architecture
from processing.inference.model_package import BUNDLED_WEIGHTS_DIRECTORY, ModelPackage
from processing.inference.numpy_unet import NumpyUNet
from processing.inference.unet import UNet


def build_network(**architecture_changes):
    """Return a small network with random weights."""
    architecture = Architecture(
        inputs=2,
        outputs=3,
        features=(8, 20, 12),
        kernels=((1, 3, 3), (3, 3, 3), (3, 1, 5)),
        strides=((1, 1, 1), (1, 2, 2), (2, 1, 2)),
        encoder_convs=(2, 2, 2),
        decoder_convs=(2, 1),
        bias=True,
        **architecture_changes,
    )
    torch.manual_seed(0)
    network = UNet(architecture).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return network


def convert_network(network, **options):
    tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return NumpyUNet(network.architecture, tensors, **options)


def assert_logits_match_torch(network, shape, noise=1, offset=0):
    inputs = offset + noise * torch.randn(network.architecture.inputs, *shape, generator=torch.manual_seed(0))
    with torch.no_grad():
        expected = network(inputs[None])[0].numpy()
    actual = convert_network(network).compute_logits(inputs.numpy())
    assert np.abs(actual - expected).max() < 1e-3 * expected.std()


@pytest.mark.parametrize("task", ["liver", "lesions", "segments", "detector"])
def test_bundled_network_matches_torch(task):
    assert_logits_match_torch(ModelPackage.load(BUNDLED_WEIGHTS_DIRECTORY / task, task).network, (8, 32, 64))


@pytest.mark.parametrize("block_voxels", [1, 2000, 10**6])
def test_network_with_biases_matches_torch_for_any_block_size(block_voxels, monkeypatch):
    monkeypatch.setattr(convolution, "BLOCK_VOXELS_BY_WINOGRAD_AXIS_COUNT", (block_voxels,) * 4)
    monkeypatch.setattr(convolution, "CACHE_VALUE_COUNT", 16 * block_voxels)
    assert_logits_match_torch(build_network(), (14, 26, 20))


@pytest.mark.parametrize("norm", ["batch", "instance"])
@pytest.mark.parametrize("residual", [False, True])
def test_each_normalization_and_encoder_matches_torch(norm, residual):
    assert_logits_match_torch(build_network(norm=norm, residual=residual), (14, 26, 20))


def test_instance_normalization_of_a_constant_image_matches_torch():
    assert_logits_match_torch(build_network(norm="instance"), (14, 26, 20), noise=0, offset=-3)


def test_retained_memory_does_not_change_earlier_or_later_logits():
    network = build_network(norm="instance")
    first_inputs, second_inputs = np.random.default_rng(0).standard_normal((2, 2, 14, 26, 20), np.float32)
    numpy_network = convert_network(network, retains_memory=True)
    actual = [numpy_network.compute_logits(inputs) for inputs in (first_inputs, second_inputs)]
    expected = [convert_network(network).compute_logits(inputs) for inputs in (first_inputs, second_inputs)]
    assert np.array_equal(actual, expected)


def test_bundled_network_does_not_import_numba():
    script = """
import sys
from processing.inference.model_package import BUNDLED_WEIGHTS_DIRECTORY, ModelPackage
from processing.inference.numpy_unet import NumpyUNet
package = ModelPackage.load(BUNDLED_WEIGHTS_DIRECTORY / "lesions", "lesions")
NumpyUNet(package.manifest.architecture, package.tensors)
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
