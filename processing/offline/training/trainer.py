"""The optimisation loop, which resumes from its checkpoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog
import torch
from numpy.random import Generator
from torch import Tensor, nn

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.inference.device import select_device, supports_bfloat16
from processing.inference.unet import UNet
from processing.offline.training.losses import SegmentationLoss
from processing.offline.training.muon import Muon

log = structlog.get_logger()
CHECKPOINT_INTERVAL_SECONDS = 60
WARM_UP_STEPS = 60
DECAY_FRACTION = 0.45
"""The learning rate falls linearly to 0 over this final fraction of the steps."""
MAX_GRADIENT_NORM = 2.0
WEIGHT_DECAY = 0.03
MAX_NON_FINITE_STEPS = 20
SUPERVISED_LEVEL_COUNT = 3
MIN_MUON_CHANNELS = 16


class Sample(NamedTuple):
    inputs: Array
    targets: Array
    weights: Array
    """Per target and voxel; 0 where the target is unknown."""


class Batch(NamedTuple):
    """The fields of Sample, with a leading batch axis."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Schedule:
    step_count: int
    batch_size: int
    learning_rate: float = 2.5e-3
    seed: int = 0
    freezes_normalization: bool = True
    """Whether the decay phase uses fixed batch statistics, as inference does. Small batches need this."""

    def compute_progress(self, completed_steps: int) -> float:
        return completed_steps / self.step_count


def train_on_samples(
    network: UNet, draw_sample: Callable[[Generator], Sample], schedule: Schedule, checkpoint_path: Path
) -> None:
    """Train `network` on samples that are drawn on the CPU."""

    def draw_batch(rng: Generator) -> Batch:
        samples = [draw_sample(rng) for _ in range(schedule.batch_size)]
        return Batch(*(torch.from_numpy(np.stack(field, dtype=np.float32)) for field in zip(*samples, strict=True)))

    Trainer(network, schedule, checkpoint_path, SegmentationLoss()).run(draw_batch)


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=supports_bfloat16(device))


class Trainer:
    def __init__(self, network: UNet, schedule: Schedule, checkpoint_path: Path, loss: SegmentationLoss) -> None:
        self.device = select_device()
        self.network = network.to(self.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.schedule = schedule
        self.checkpoint_path = checkpoint_path
        self.loss = loss
        self.completed_steps = 0
        self._kernels = [
            layer.weight
            for layer in network.modules()
            if isinstance(layer, nn.Conv3d) and min(layer.weight.shape[:2]) >= MIN_MUON_CHANNELS
        ]
        other_parameters = [p for p in network.parameters() if not any(p is kernel for kernel in self._kernels)]
        # Muon needs far fewer steps than Adam, but accepts only matrices, so it gets views of the kernels.
        self._matrices = [_view_as_matrix(kernel.detach()) for kernel in self._kernels]
        self._optimizers: list[torch.optim.Optimizer] = [
            Muon(self._matrices, WEIGHT_DECAY, torch.bfloat16 if supports_bfloat16(self.device) else torch.float32),
            torch.optim.AdamW(other_parameters, weight_decay=0.0, betas=(0.9, 0.99)),
        ]

    def run(self, draw_batch: Callable[[Generator], Batch]) -> None:
        """Train to the end of the schedule. `draw_batch` gets a generator that is seeded with the step number."""
        if self.checkpoint_path.exists():
            self._load_checkpoint()
        losses: list[Tensor] = []
        saved_at = time.monotonic()
        while (progress := self.schedule.compute_progress(self.completed_steps)) < 1:
            batch = draw_batch(np.random.default_rng([self.schedule.seed, self.completed_steps + 1]))
            losses.append(self._run_step(batch, progress))
            if time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS:
                self._save_checkpoint(losses)
                losses, saved_at = [], time.monotonic()
        if losses:
            self._save_checkpoint(losses)
        self.network.eval().cpu()

    def compute_loss(self, batch: Batch) -> Tensor:
        with enable_mixed_precision(self.device):
            levels = self.network.compute_decoder_features(
                batch.inputs.contiguous(memory_format=torch.channels_last_3d)
            )
            heads = self.network.heads[-SUPERVISED_LEVEL_COUNT:]
            outputs = [head(level) for head, level in zip(heads, levels[-SUPERVISED_LEVEL_COUNT:], strict=True)]
        return self.loss(outputs[::-1], batch.targets, batch.weights)

    def _run_step(self, batch: Batch, progress: float) -> Tensor:
        """Return the loss, or NaN if the gradient was not finite. Reading neither on the host keeps a GPU busy."""
        is_decaying = 1 - progress <= DECAY_FRACTION
        self.network.train(not (is_decaying and self.schedule.freezes_normalization))
        loss = self.compute_loss(Batch(*(field.to(self.device) for field in batch)))
        self.network.zero_grad()
        loss.backward()
        gradient_norm = nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        for parameter in self.network.parameters():
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _view_as_matrix(kernel.grad)
        self.completed_steps += 1
        factor = min(self.completed_steps / WARM_UP_STEPS, 1, (1 - progress) / DECAY_FRACTION)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self.schedule.learning_rate * factor
            optimizer.step()
        return torch.where(gradient_norm.isfinite(), loss.detach(), torch.nan)

    def _load_checkpoint(self) -> None:
        checkpoint = torch.load(self.checkpoint_path, self.device, weights_only=True)
        self.network.load_state_dict(checkpoint["network"])
        for optimizer, state in zip(self._optimizers, checkpoint["optimisers"], strict=True):
            optimizer.load_state_dict(state)
        self.completed_steps = checkpoint["step"]
        log.info("training_resumed", step=self.completed_steps)

    def _save_checkpoint(self, losses: list[Tensor]) -> None:
        """Raise InputError instead if training has diverged since the last checkpoint, which then stays intact."""
        values = torch.stack(losses)
        state = self.network.state_dict()
        is_state_finite = all(tensor.isfinite().all() for tensor in state.values())
        if values.isnan().sum() > MAX_NON_FINITE_STEPS or not is_state_finite:
            raise InputError(f"training diverged before step {self.completed_steps}; check the images for NaN values")
        optimizer_states = [optimizer.state_dict() for optimizer in self._optimizers]
        partial_path = self.checkpoint_path.with_suffix(".partial")
        torch.save({"network": state, "optimisers": optimizer_states, "step": self.completed_steps}, partial_path)
        partial_path.replace(self.checkpoint_path)
        log.info(
            "training", step=self.completed_steps, of=self.schedule.step_count, loss=round(values.nanmean().item(), 4)
        )


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
