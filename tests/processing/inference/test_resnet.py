from unittest import mock

import numpy as np
import torch

from processing.inference.resnet import ResNetBackbone
from tests.support.ceus_training import write_random_backbone


def test_features_are_extracted_on_the_cpu_if_the_gpu_runs_out_of_memory(tmp_path):
    weights_path = tmp_path / "backbone.safetensors"
    write_random_backbone(weights_path)
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32), np.uint8)
    backbone = ResNetBackbone(weights_path, torch.device("cpu"))
    expected = backbone.extract_features(images)
    backbone.device = torch.device("cuda")
    with mock.patch.object(backbone, "_run_batch", side_effect=torch.OutOfMemoryError()) as run_batch:
        np.testing.assert_allclose(backbone.extract_features(images), expected)
    run_batch.assert_called_once()
