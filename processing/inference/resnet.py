"""A frozen ImageNet ResNet that loads the weights published for timm or Transformers, without either dependency."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.inference.device import select_device, supports_bfloat16
from processing.inference.gpu_fallback import try_on_gpu

WEIGHTS_FILENAME = "model.safetensors"
# The ImageNet mean and standard deviation of each colour channel.
MEAN = torch.tensor((0.485, 0.456, 0.406))[:, None, None]
DEVIATION = torch.tensor((0.229, 0.224, 0.225))[:, None, None]
BATCH_SIZE = 16
BATCH_NORM_EPS = 1e-5


@dataclass(frozen=True, eq=False)
class _Convolution:
    """A convolution with its batch normalisation folded in."""

    weight: Tensor
    bias: Tensor
    stride: int

    def __call__(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, self.stride, padding=self.weight.shape[-1] // 2)


@dataclass(frozen=True, eq=False)
class _ResidualBlock:
    convolutions: list[_Convolution]
    shortcut: _Convolution | None

    def __call__(self, x: Tensor) -> Tensor:
        residual = self.convolutions[0](x)
        for convolution in self.convolutions[1:]:
            residual = convolution(residual.relu_())
        identity = self.shortcut(x) if self.shortcut else x
        return (residual + identity).relu_()


class ResNetBackbone:
    def __init__(self, weights_path: Path, device: torch.device | None = None) -> None:
        self._get_cpu_backbone = functools.cache(lambda: ResNetBackbone(weights_path, torch.device("cpu")))
        self.device = device or select_device()
        self.dtype = torch.bfloat16 if supports_bfloat16(self.device) else torch.float32
        try:
            tensors = safetensors.torch.load_file(weights_path)
            state = {_convert_to_timm_name(name): tensor for name, tensor in tensors.items()}
            self._stem = self._load_convolution(state, "conv1", "bn1", stride=2)
            matches = [re.match(r"layer(\d)\.(\d+)", name) for name in state]
            block_indices = sorted({(int(match[1]), int(match[2])) for match in matches if match})
            self._blocks = [self._load_block(state, stage, index) for stage, index in block_indices]
        except (KeyError, OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{weights_path} does not hold a ResNet: {error}") from error

    def _load_convolution(self, state: Mapping[str, Tensor], name: str, norm_name: str, stride: int) -> _Convolution:
        scale = state[f"{norm_name}.weight"] / (state[f"{norm_name}.running_var"] + BATCH_NORM_EPS).sqrt()
        weight = (state[f"{name}.weight"] * scale[:, None, None, None]).contiguous(memory_format=torch.channels_last)
        bias = state[f"{norm_name}.bias"] - scale * state[f"{norm_name}.running_mean"]
        return _Convolution(weight.to(self.device, self.dtype), bias.to(self.device, self.dtype), stride)

    def _load_block(self, state: Mapping[str, Tensor], stage: int, index: int) -> _ResidualBlock:
        """Load a basic block of 2 convolutions or a bottleneck block of 3. The first 3 x 3 one has the stride."""
        prefix = f"layer{stage}.{index}."
        stride = 2 if stage > 1 and index == 0 else 1
        convolution_count = 3 if f"{prefix}conv3.weight" in state else 2
        convolutions = [
            self._load_convolution(
                state, f"{prefix}conv{number}", f"{prefix}bn{number}", stride if number == convolution_count - 1 else 1
            )
            for number in range(1, convolution_count + 1)
        ]
        shortcut = None
        if f"{prefix}downsample.0.weight" in state:
            shortcut = self._load_convolution(state, f"{prefix}downsample.0", f"{prefix}downsample.1", stride)
        return _ResidualBlock(convolutions, shortcut)

    def extract_features(self, images: Array) -> Array:
        """Return pooled features of shape (n, channels) for 8-bit greyscale `images` of shape (n, rows, columns)."""
        if self.device.type == "cpu":
            return self._run_batches(images)
        features = try_on_gpu(lambda: self._run_batches(images))
        return self._get_cpu_backbone().extract_features(images) if features is None else features

    @torch.inference_mode()
    def _run_batches(self, images: Array) -> Array:
        return np.concatenate([self._run_batch(batch) for batch in torch.from_numpy(images).split(BATCH_SIZE)])

    def _run_batch(self, images: Tensor) -> Array:
        x = ((images[:, None] / 255 - MEAN) / DEVIATION).to(self.device, self.dtype, memory_format=torch.channels_last)
        x = functional.max_pool2d(self._stem(x).relu_(), kernel_size=3, stride=2, padding=1)
        for block in self._blocks:
            x = block(x)
        return x.float().mean((2, 3)).cpu().numpy()


def _convert_to_timm_name(name: str) -> str:
    """Convert a Transformers tensor name. A timm name is returned unchanged."""
    name = name.removeprefix("resnet.")
    name = name.replace("embedder.embedder.convolution", "conv1").replace("embedder.embedder.normalization", "bn1")
    name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}", name)
    return name.replace("shortcut.convolution", "downsample.0").replace("shortcut.normalization", "downsample.1")
