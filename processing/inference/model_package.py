"""The native model format: a directory with `model.json`, `weights.safetensors` and a model card."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import safetensors.numpy
import structlog
from pydantic import BaseModel, ValidationError

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.inference.architecture import Architecture
from processing.inference.device import get_device_selection
from processing.inference.gpu_fallback import ArrayEngine, GpuEngineWithFallback
from processing.inference.numpy_unet import NumpyUNet

if TYPE_CHECKING:
    from processing.inference.unet import UNet

log = structlog.get_logger()

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
MANIFEST_FILENAME = "model.json"
TENSORS_FILENAME = "weights.safetensors"
ModelTask = Literal["liver", "lesions", "segments", "detector"]


class ModelManifest(BaseModel):
    """The content of `model.json`. The field names are its keys, and must not change."""

    format: Literal[1] = 1
    task: ModelTask
    architecture: Architecture
    spacing: tuple[float, float, float]
    training: str
    """A description of the training data."""
    sha256: str
    """The checksum of the weights file."""
    min_confidence: float | None = None
    """For a lesion model: the confidence from which a candidate is a lesion. None selects the default."""


@dataclass(frozen=True, eq=False)
class ModelPackage:
    """Imports torch only for `network`, which inference on the CPU does not need."""

    manifest: ModelManifest
    tensors: Mapping[str, Array]

    @classmethod
    def load(cls, directory: Path, task: ModelTask) -> Self:
        """Load the model in `directory`. Raise InputError unless it is for `task` and matches its checksum."""
        try:
            manifest = ModelManifest.model_validate_json((directory / MANIFEST_FILENAME).read_bytes())
            weights = (directory / TENSORS_FILENAME).read_bytes()
        except (OSError, ValidationError) as error:
            raise InputError(f"{directory} is not a model directory: {error}") from error
        if manifest.task != task:
            raise InputError(f"{directory} holds a model for {manifest.task}, not for {task}")
        if hashlib.sha256(weights).hexdigest() != manifest.sha256:
            raise InputError(f"the weights in {directory} do not match their checksum; copy the model again")
        return cls(manifest, safetensors.numpy.load(weights))

    @classmethod
    def save(
        cls,
        directory: Path,
        task: ModelTask,
        network: UNet,
        spacing: tuple[float, float, float],
        training: str,
        min_confidence: float | None = None,
    ) -> Self:
        """Write `network` to `directory`, and return it reloaded. Kernels are stored as float16 to halve the size."""
        state = {
            name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous().cpu().numpy()
            for name, tensor in network.state_dict().items()
        }
        weights = safetensors.numpy.save(state)
        manifest = ModelManifest(
            task=task,
            architecture=network.architecture,
            spacing=spacing,
            training=training,
            sha256=hashlib.sha256(weights).hexdigest(),
            min_confidence=min_confidence,
        )
        directory.mkdir(parents=True, exist_ok=True)
        (directory / TENSORS_FILENAME).write_bytes(weights)
        (directory / MANIFEST_FILENAME).write_text(manifest.model_dump_json(exclude_none=True) + "\n")
        return cls.load(directory, task)

    @property
    def name(self) -> str:
        return f"{self.manifest.task}-{self.manifest.sha256[:8]}"

    @property
    def spacing(self) -> tuple[float, float, float]:
        """The voxel spacing that the network was trained with."""
        return self.manifest.spacing

    @cached_property
    def network(self) -> UNet:
        import torch

        from processing.inference.unet import UNet

        network = UNet(self.manifest.architecture)
        network.load_state_dict({name: torch.tensor(values) for name, values in self.tensors.items()})
        return network.eval()

    @cached_property
    def _engine(self) -> ArrayEngine:
        if not NumpyUNet.supports_architecture(self.manifest.architecture):
            return self._create_tensor_engine()
        if get_device_selection().device_type == "cpu":
            return self._create_numpy_engine()
        return GpuEngineWithFallback(self._create_tensor_engine, self._create_numpy_engine)

    def _create_numpy_engine(self) -> ArrayEngine:
        log.info("engine_started", device="CPU with NumPy", precision="float32")
        return NumpyUNet(self.manifest.architecture, self.tensors)

    def _create_tensor_engine(self) -> ArrayEngine:
        from processing.inference.engines import TensorEngineAdapter, create_engine

        return TensorEngineAdapter(create_engine(self.network))

    def release_memory(self) -> None:
        self._engine.release_memory()

    def predict(self, inputs: Array) -> Array:
        """Return sigmoid probabilities from one forward pass. Both arrays are (channels, slices, rows, columns)."""
        shape = np.array(inputs.shape[1:])
        padding = -shape % self.manifest.architecture.total_stride
        padding_before = padding // 2
        padded = np.pad(inputs, [(0, 0), *zip(padding_before, padding - padding_before, strict=True)], "edge")
        logits = self._engine.compute_logits(padded)
        crop_box = [slice(start, start + size) for start, size in zip(padding_before, shape, strict=True)]
        return _compute_sigmoid(logits[:, *crop_box])


def _compute_sigmoid(logits: Array) -> Array:
    """Use NumPy's vectorised `exp`, with which this is several times as fast as `scipy.special.expit`."""
    values = np.negative(logits)
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += 1
    return np.reciprocal(values, out=values)


def find_model_directory(path: Path, task: ModelTask) -> Path | None:
    """Return `path` or its `task` subdirectory, whichever contains a `model.json`."""
    for directory in (path, path / task):
        if (directory / MANIFEST_FILENAME).exists():
            return directory
    return None
