"""Runs a network on the GPU, and repeats on the CPU any pass that fails there."""

import functools
import textwrap
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import structlog

from processing.core.volume import Array

log = structlog.get_logger()

MAX_CAUSE_LENGTH = 120
_GPU_EXECUTOR = ThreadPoolExecutor(1, thread_name_prefix="gpu")
"""torch caches cuDNN's execution plans per thread, and one pass at a time bounds the GPU memory."""


class ArrayEngine(Protocol):
    def compute_logits(self, inputs: Array) -> Array: ...

    def release_memory(self) -> None: ...


class GpuEngineWithFallback:
    """Tries the GPU first on every call, because another process may hold its memory only briefly."""

    def __init__(
        self, create_gpu_engine: Callable[[], ArrayEngine], create_cpu_engine: Callable[[], ArrayEngine]
    ) -> None:
        self._create_gpu_engine = create_gpu_engine
        self._gpu_engine: ArrayEngine | None = None
        self._get_cpu_engine = functools.cache(create_cpu_engine)

    def compute_logits(self, inputs: Array) -> Array:
        logits = try_on_gpu(lambda: self._compute_on_gpu(inputs))
        if logits is not None:
            return logits
        self.release_memory()
        return self._get_cpu_engine().compute_logits(inputs)

    def release_memory(self) -> None:
        if self._gpu_engine:
            self._gpu_engine.release_memory()

    def _compute_on_gpu(self, inputs: Array) -> Array:
        self._gpu_engine = self._gpu_engine or self._create_gpu_engine()
        return self._gpu_engine.compute_logits(inputs)


def try_on_gpu(compute: Callable[[], Array]) -> Array | None:
    """Call `compute` in the GPU thread. Return None if the GPU fails; the caller must then compute on the CPU."""
    try:
        return _GPU_EXECUTOR.submit(compute).result()
    except RuntimeError as error:  # only torch's allocator raises OutOfMemoryError; CUDA and cuDNN do not
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", MAX_CAUSE_LENGTH)
        log.warning("gpu_inference_failed", cause=cause, effect="this pass runs on the CPU")
        traceback.clear_frames(error.__traceback__)  # they reference the tensors of the failed pass
        return None
