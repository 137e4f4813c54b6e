"""CPU inference of a U-Net, from the tensors of `unet.UNet` and without torch."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from processing.core.concurrency import get_thread_count
from processing.core.volume import Array
from processing.inference.architecture import ONES, Architecture, Triple
from processing.inference.convolution import Convolution
from processing.inference.numpy_layers import Block, ResidualBlock, Upsampling
from processing.inference.workspace import Workspace

IDENTITY_SLOPE = 1.0
"""The slope at which a leaky ReLU changes nothing."""
MAX_THREADS = 8
"""More threads would mostly wait for the GIL and for memory."""
_INFERENCE_LOCK = threading.Lock()
"""One pass at a time bounds the memory, and the limit on BLAS threads is global."""


class NumpyUNet:
    """Computes the same function as `unet.UNet` in evaluation mode, in float32."""

    def __init__(
        self, architecture: Architecture, tensors: Mapping[str, Array], *, retains_memory: bool = False
    ) -> None:
        """With `retains_memory`, each pass reuses the memory of the previous one, until `release_memory`."""
        self._retains_memory = retains_memory
        self._workspace: Workspace | None = None
        loader = _LayerLoader(architecture, tensors)
        self._encoder = [loader.load_encoder_stage(level) for level in range(len(architecture.encoder_convs))]
        self._decoder = [
            (loader.load_upsampling(f"up.{index}"), loader.load_stage(f"decoder.{index}", block_count, ONES))
            for index, block_count in enumerate(architecture.decoder_convs)
        ]
        head_name = f"heads.{len(self._decoder) - 1}"
        self._head_kernel = loader.get_tensor(f"{head_name}.weight").reshape(architecture.outputs, -1)
        self._head_bias = loader.get_tensor(f"{head_name}.bias")
        self._thread_pools = ThreadpoolController()

    @staticmethod
    def supports_architecture(architecture: Architecture) -> bool:
        return 0 <= architecture.slope <= 1

    def compute_logits(self, inputs: Array) -> Array:
        """Both arrays are (channels, slices, rows, columns). Each size must be a multiple of the total stride."""
        with _INFERENCE_LOCK, self._thread_pools.limit(limits=1, user_api="blas"):
            workspace = self._workspace or Workspace(min(get_thread_count(), MAX_THREADS))
            if self._retains_memory:
                self._workspace = workspace
            return self._apply_head(self._compute_features(inputs, workspace), workspace)

    def release_memory(self) -> None:
        self._workspace = None

    def _compute_features(self, inputs: Array, workspace: Workspace) -> Array:
        parts = [np.ascontiguousarray(inputs.transpose(2, 3, 1, 0), np.float32)]
        skip_connections = []
        for stage in self._encoder:
            for block in stage:
                parts = [block(parts, workspace)]
            skip_connections.append(parts[0])
        skip_connections.pop()
        for upsampling, stage in self._decoder:
            parts = [upsampling(parts[0], workspace), skip_connections.pop()]
            for block in stage:
                parts = [block(parts, workspace)]
        return parts[0]

    def _apply_head(self, features: Array, workspace: Workspace) -> Array:
        row_count, column_count, slice_count, channel_count = features.shape
        logits = np.empty((len(self._head_bias), slice_count, row_count, column_count), np.float32)

        def fill_row(row: int) -> None:
            values = self._head_kernel @ features[row].reshape(-1, channel_count).T + self._head_bias[:, None]
            logits[:, :, row] = values.reshape(-1, column_count, slice_count).transpose(0, 2, 1)

        workspace.run_in_threads(fill_row, range(row_count))
        return logits


@dataclass(frozen=True, eq=False)
class _LayerLoader:
    architecture: Architecture
    tensors: Mapping[str, Array]

    def get_tensor(self, name: str) -> Array:
        return self.tensors[name].astype(np.float32)

    def load_encoder_stage(self, level: int) -> list[Block]:
        block_count = self.architecture.encoder_convs[level]
        stride = self.architecture.strides[level]
        if not self.architecture.residual:
            return self.load_stage(f"encoder.{level}", block_count, stride)
        blocks = self.load_stage("stem", 1, ONES) if level == 0 else []
        for index in range(block_count):
            blocks.append(self._load_residual_block(f"encoder.{level}.{index}", ONES if index else stride))
        return blocks

    def load_stage(self, name: str, block_count: int, stride: Triple) -> list[Block]:
        slope = self.architecture.slope
        return [self._load_block(f"{name}.{index}", ONES if index else stride, slope) for index in range(block_count)]

    def load_upsampling(self, name: str) -> Upsampling:
        kernel = self.get_tensor(f"{name}.weight").transpose(3, 4, 2, 0, 1)
        bias = self.get_tensor(f"{name}.bias") if self.architecture.bias else np.zeros(kernel.shape[-1], np.float32)
        return Upsampling(kernel, bias)

    def _load_residual_block(self, name: str, stride: Triple) -> ResidualBlock:
        projection_name = f"{name}.skip.{0 if stride == ONES else 1}"
        has_projection = f"{projection_name}.conv.weight" in self.tensors
        return ResidualBlock(
            first_block=self._load_block(f"{name}.conv1", stride, self.architecture.slope),
            second_block=self._load_block(f"{name}.conv2", ONES, IDENTITY_SLOPE),
            stride=_move_slice_axis_last(stride),
            projection=self._load_block(projection_name, ONES, IDENTITY_SLOPE) if has_projection else None,
            slope=self.architecture.slope,
        )

    def _load_block(self, name: str, stride: Triple, slope: float) -> Block:
        """Batch normalisation is folded into the kernel and the bias."""
        kernel = self.get_tensor(f"{name}.conv.weight").transpose(3, 4, 2, 1, 0)
        weight = self.get_tensor(f"{name}.norm.weight")
        bias = self.get_tensor(f"{name}.norm.bias")
        eps = self.architecture.norm_eps
        if self.architecture.norm == "instance":
            from processing.inference.instance_norm import InstanceNormBlock  # compiles loops, which takes seconds

            return InstanceNormBlock(kernel, _move_slice_axis_last(stride), weight, bias, eps=eps, slope=slope)
        scale = weight / np.sqrt(self.get_tensor(f"{name}.norm.running_var") + eps)
        bias -= scale * self.get_tensor(f"{name}.norm.running_mean")
        if f"{name}.conv.bias" in self.tensors:
            bias += scale * self.get_tensor(f"{name}.conv.bias")
        return Convolution(kernel * scale, _move_slice_axis_last(stride), bias, slope)


def _move_slice_axis_last(stride: Triple) -> Triple:
    slice_stride, row_stride, column_stride = stride
    return row_stride, column_stride, slice_stride
