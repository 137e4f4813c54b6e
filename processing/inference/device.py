"""Selects the compute device and detects its capabilities. Only a host with a GPU driver imports torch for that."""

import ctypes
import functools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import structlog

if TYPE_CHECKING:
    import torch

log = structlog.get_logger()

CPU_NAME = "CPU"
CUDA_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
ROCM_DEVICE_PATH = Path("/dev/kfd")
CUDA_OUT_OF_MEMORY_CODE = 2
"""cudaErrorMemoryAllocation, as when there is no memory for a context."""


@dataclass(frozen=True)
class DeviceSelection:
    device_type: Literal["cpu", "cuda"]
    name: str
    fallback_reason: str | None = None
    """Why a GPU that torch has found is not used, with a remedy."""

    def __str__(self) -> str:
        return f"{self.name} ({self.fallback_reason})" if self.fallback_reason else self.name


def select_device() -> torch.device:
    import torch

    return torch.device(get_device_selection().device_type)


@functools.cache
def get_device_selection() -> DeviceSelection:
    """Select the GPU if it can run a convolution, and otherwise the CPU.

    `torch.cuda.is_available` is also true for a GPU for which the installed build has no kernels.
    """
    if not _has_gpu_driver():
        return DeviceSelection("cpu", CPU_NAME)
    import torch

    if not torch.cuda.is_available():
        return DeviceSelection("cpu", CPU_NAME)
    gpu_name = "the GPU"
    try:
        gpu_name = torch.cuda.get_device_name()
        _run_test_convolution(torch.device("cuda"))
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = _describe_gpu_error(gpu_name, error)
        log.warning("gpu_unusable", cause=reason, effect="the models run on the CPU")
        return DeviceSelection("cpu", CPU_NAME, reason)
    return DeviceSelection("cuda", gpu_name)


def _describe_gpu_error(gpu_name: str, error: Exception) -> str:
    import torch

    if isinstance(error, torch.OutOfMemoryError) or getattr(error, "error_code", None) == CUDA_OUT_OF_MEMORY_CODE:
        return f"{gpu_name} has no free memory; stop other programs that use it, then restart the node"
    cause = str(error).partition("\n")[0]
    return (
        f"torch {torch.__version__} cannot use {gpu_name}: {cause}; "
        "install a build of torch that supports this GPU and its driver"
    )


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL(CUDA_DRIVER_LIBRARY)
    except OSError:
        return ROCM_DEVICE_PATH.exists()
    return True


def _run_test_convolution(device: torch.device) -> None:
    """Run one of torch's own kernels and one of cuDNN's. `item` synchronises, which raises any deferred error."""
    import torch

    values = torch.ones(8, 8, 3, 3, 3, device=device, dtype=torch.float16)
    torch.nn.functional.conv3d(values, values).sum().item()


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has hardware support for bfloat16. Emulated bfloat16 is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and _is_onednn_bfloat16_enabled()


def _is_onednn_bfloat16_enabled() -> bool:
    """Call a private torch operator, the only check that honours ONEDNN_MAX_CPU_ISA. Return False if it is absent."""
    import torch

    is_supported = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
    return is_supported is not None and bool(is_supported())
