"""Inference engines: torch on CUDA, and `NumpyUNet` or OpenVINO on the CPU."""

import contextlib
import copy
import math
import threading
from collections.abc import Sequence
from typing import Protocol

import structlog
import torch
from torch import Tensor, nn

from processing.core.concurrency import get_thread_count
from processing.core.volume import Array
from processing.inference.device import select_device, supports_bfloat16
from processing.inference.numpy_unet import MAX_THREADS, NumpyUNet
from processing.inference.unet import ConvBlock, UNet

log = structlog.get_logger()

MAX_CUDA_BATCH_SIZE = 16
CUDA_BATCH_VOXELS = 2**21
"""Enough voxels to saturate a GPU; a larger batch would only use more memory."""
MAX_NUMPY_ENGINE_CORES = MAX_THREADS
"""OpenVINO needs up to twice the processor time in float32, but uses any number of cores."""
_TRACING_LOCK = threading.Lock()
"""torch.fx patches module classes while it traces, so tracing is not thread-safe."""


class Engine(Protocol):
    device: torch.device
    batch_size: int
    """The preferred number of tiles per call."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return float32 logits on `device` for `inputs` of shape (batch, channels, slices, rows, columns)."""

    def release_memory(self) -> None:
        """Free the working memory. The engine remains usable."""


def create_engine(
    network: UNet,
    tile_shape: Sequence[int] | None = None,
    *,
    full_precision: bool = False,
    device: torch.device | None = None,
) -> Engine:
    """Create an engine on `device`, by default the best one. `tile_shape` is the input shape, or None if it varies."""
    device = device or select_device()
    if device.type == "cuda":
        precision = "float32" if full_precision else "float16"
        log.info("engine_started", device=torch.cuda.get_device_name(device), precision=precision)
        batch_size = min(max(CUDA_BATCH_VOXELS // math.prod(tile_shape), 1), MAX_CUDA_BATCH_SIZE) if tile_shape else 1
        return TorchEngine(network, device, torch.float32 if full_precision else torch.float16, batch_size)
    use_bfloat16 = supports_bfloat16(device) and not full_precision
    is_numpy_faster = not use_bfloat16 and get_thread_count() <= MAX_NUMPY_ENGINE_CORES
    if is_numpy_faster and NumpyUNet.supports_architecture(network.architecture):
        log.info("engine_started", device="CPU with NumPy", precision="float32")
        return NumpyEngine(network)
    log.info("engine_started", device="CPU with OpenVINO", precision="bfloat16" if use_bfloat16 else "float32")
    return OpenVinoEngine(network, tile_shape, bfloat16=use_bfloat16)


class TensorEngineAdapter:
    """Runs `engine` on one NumPy array of shape (channels, slices, rows, columns)."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def compute_logits(self, inputs: Array) -> Array:
        return self._engine(torch.from_numpy(inputs)[None])[0].cpu().numpy()

    def release_memory(self) -> None:
        self._engine.release_memory()


class TorchEngine:
    """Runs a copy of `network` with its convolutions in `dtype`. Halves `batch_size` when GPU memory runs out."""

    def __init__(self, network: UNet, device: torch.device, dtype: torch.dtype, batch_size: int = 1) -> None:
        self.device = device
        self.batch_size = batch_size
        self._dtype = dtype
        network = copy.deepcopy(network)
        for layer in list(network.modules()):
            if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                layer.to(dtype)
            elif isinstance(layer, ConvBlock) and isinstance(layer.norm, nn.InstanceNorm3d):
                layer.norm = _InPlaceInstanceNorm(layer.norm)
        self._network = network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def __call__(self, inputs: Tensor) -> Tensor:
        while True:
            try:
                return torch.cat([self._run_batch(batch) for batch in inputs.split(self.batch_size)])
            except torch.OutOfMemoryError:
                if min(self.batch_size, len(inputs)) == 1:
                    raise
            # Outside the handler, because its traceback references the tensors of the failed batch.
            self.batch_size = min(self.batch_size, len(inputs)) // 2
            self.release_memory()
            log.warning("batch_reduced", batch=self.batch_size, cause="out of GPU memory")

    def _run_batch(self, inputs: Tensor) -> Tensor:
        with contextlib.ExitStack() as stack, torch.no_grad():
            if self._dtype is torch.float32:  # cuDNN would otherwise round float32 to TensorFloat-32
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            inputs = inputs.to(self.device)  # a combined transfer and conversion would convert on the CPU
            return self._network(inputs.to(self._dtype, memory_format=torch.channels_last_3d)).float()

    def release_memory(self) -> None:
        torch.cuda.empty_cache()


class _InPlaceInstanceNorm(nn.Module):
    """Replaces `nn.InstanceNorm3d`, which copies a channels-last input into another memory format."""

    def __init__(self, norm: nn.InstanceNorm3d) -> None:
        super().__init__()
        self.weight = norm.weight
        self.bias = norm.bias
        self.eps = norm.eps

    def forward(self, x: Tensor) -> Tensor:
        std, mean = torch.std_mean(x, (2, 3, 4), correction=0, keepdim=True)
        scale = self.weight.view(-1, 1, 1, 1) * (std.float() ** 2 + self.eps).rsqrt()
        return torch.addcmul(self.bias.view(-1, 1, 1, 1) - mean * scale, x, scale, out=x)


class NumpyEngine:
    """Runs `network` on the CPU in float32, one tile at a time."""

    def __init__(self, network: UNet) -> None:
        self.device = torch.device("cpu")
        self.batch_size = 1
        tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        self._network = NumpyUNet(network.architecture, tensors, retains_memory=True)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _join_batches([torch.from_numpy(self._network.compute_logits(tile.numpy()))[None] for tile in inputs])

    def release_memory(self) -> None:
        self._network.release_memory()


class OpenVinoEngine:
    """Runs `network` on the CPU, one tile at a time. Concurrent calls are serialised."""

    def __init__(self, network: UNet, tile_shape: Sequence[int] | None, *, bfloat16: bool) -> None:
        from processing.inference.openvino_graph import DYNAMIC_SIZE, compile_for_cpu

        self.device = torch.device("cpu")
        self.batch_size = 1
        input_shape = [1, network.architecture.inputs, *(tile_shape or [DYNAMIC_SIZE] * 3)]
        with _TRACING_LOCK:
            self._compiled_model = compile_for_cpu(network, input_shape, bfloat16=bfloat16)
        self._request = self._compiled_model.create_infer_request()
        self._request_lock = threading.Lock()

    def __call__(self, inputs: Tensor) -> Tensor:
        with self._request_lock:
            outputs = [
                torch.from_numpy(self._request.infer(tile.contiguous().numpy(), share_inputs=True)[0])
                for tile in inputs.split(1)
            ]
        return _join_batches(outputs)

    def release_memory(self) -> None:
        with self._request_lock:
            self._compiled_model.release_memory()


def _join_batches(batches: list[Tensor]) -> Tensor:
    return batches[0] if len(batches) == 1 else torch.cat(batches)  # torch.cat would copy a single batch
