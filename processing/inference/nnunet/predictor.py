"""nnU-Net's inference pipeline: cropping, normalisation, resampling, tiled prediction and conversion to labels."""

import functools
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from processing.core.errors import InputError
from processing.core.volume import Array, BoundingBox
from processing.inference.config import ModelConfig
from processing.inference.engines import Engine, create_engine
from processing.inference.gpu_fallback import try_on_gpu
from processing.inference.nnunet.checkpoint import read_checkpoint
from processing.inference.nnunet.install import compute_file_sha256
from processing.inference.nnunet.plans import Normalization, Resampling, read_plans
from processing.inference.nnunet.resampling import ResamplingGeometry, resample
from processing.inference.nnunet.sliding_window import TileSelection, predict_tiles

MIN_INTENSITY_SCALE = 1e-8


@dataclass(frozen=True)
class RegionOfInterest:
    """Allows the predictor to skip tiles that touch neither `box` nor a predicted voxel with one of `labels`."""

    box: BoundingBox
    labels: tuple[int, ...]


class Predictor:
    """An ensemble of the folds in `model_directory`, with the previous stage if it is a cascade."""

    def __init__(self, model_directory: Path, config: ModelConfig, device: torch.device | None = None) -> None:
        self._get_cpu_predictor = functools.cache(lambda: Predictor(model_directory, config, torch.device("cpu")))
        self.tile_step = config.tile_step
        self.fold_engines: list[Engine] = []
        digest = hashlib.sha256()
        error_prefix = f"the nnU-Net model in {model_directory} cannot be used"
        try:
            plans = json.loads((model_directory / "plans.json").read_bytes())
            dataset = json.loads((model_directory / "dataset.json").read_bytes())
            for path in _find_checkpoints(model_directory, config):
                checkpoint = read_checkpoint(path)
                self.plans = read_plans(plans, dataset, checkpoint.configuration, batch_norm=checkpoint.has_batch_norm)
                network = checkpoint.build_network(self.plans.architecture)
                engine = create_engine(
                    network, self.plans.patch_shape, full_precision=config.full_precision, device=device
                )
                self.fold_engines.append(engine)
                digest.update(bytes.fromhex(compute_file_sha256(path)))
        except KeyError as error:
            raise InputError(f"{error_prefix}: the key {error} is missing") from error
        except (InputError, OSError, ValueError, TypeError) as error:
            raise InputError(f"{error_prefix}: {error}") from error
        self.checksum = digest.hexdigest()
        axis_offset = 3 - len(self.plans.spacing)  # 1 for a 2D network
        self.mirror_axes = [axis + axis_offset for axis in checkpoint.mirror_axes] if config.mirror else []
        self.previous_stage_predictor = None
        if self.plans.previous_stage:
            trainer_and_plans = model_directory.name.rsplit("__", 1)[0]
            previous_directory = model_directory.with_name(f"{trainer_and_plans}__{self.plans.previous_stage}")
            self.previous_stage_predictor = Predictor(previous_directory, config, device)

    @property
    def _device(self) -> torch.device:
        return self.fold_engines[0].device

    def predict(self, channels: Sequence[Array], spacing_mm: Array, roi: RegionOfInterest | None = None) -> Array:
        """Return the label map. All arguments have the axis order of the training files, slices first."""
        if self._device.type == "cpu":
            return self._predict_labels(channels, spacing_mm, roi)
        labels = try_on_gpu(lambda: self._predict_labels(channels, spacing_mm, roi))
        if labels is not None:
            return labels
        self.fold_engines[0].release_memory()
        return self._get_cpu_predictor().predict(channels, spacing_mm, roi)

    def _predict_labels(self, channels: Sequence[Array], spacing_mm: Array, roi: RegionOfInterest | None) -> Array:
        transpose = self.plans.transpose
        transposed_channels = [channel.transpose(transpose) for channel in channels]
        source_spacing = np.asarray(spacing_mm)[list(transpose)]
        label_dtype = np.uint8 if max(self.plans.labels.all_values) < 256 else np.uint16
        labels = np.zeros(transposed_channels[0].shape, label_dtype)
        nonzero_mask = np.any([channel != 0 for channel in transposed_channels], axis=0)
        for box in ndimage.find_objects(nonzero_mask.view(np.uint8)):  # no box if all voxels are 0
            cropped_shape = labels[box].shape
            to_network = self._compute_network_geometry(cropped_shape, source_spacing)
            inputs = self._preprocess([channel[box] for channel in transposed_channels], nonzero_mask[box], to_network)
            if self.previous_stage_predictor:
                previous_labels = self.previous_stage_predictor._predict_labels(channels, spacing_mm, None)
                inputs += self._encode_one_hot(previous_labels.transpose(transpose)[box], to_network)
            logits = predict_tiles(
                torch.stack(inputs),
                self.fold_engines,
                self.plans.architecture.outputs,
                self.plans.patch_shape,
                self.tile_step,
                self.mirror_axes,
                self._build_tile_selection(roi, box, to_network) if roi else None,
            )
            to_source = ResamplingGeometry(cropped_shape, to_network.target_spacing, source_spacing)
            labels[box] = self._convert_logits_to_labels(logits, to_source).cpu().numpy()
        return labels.transpose(np.argsort(transpose))

    def _compute_network_geometry(self, shape: Sequence[int], source_spacing: Array) -> ResamplingGeometry:
        target_spacing = np.array([source_spacing[0], *self.plans.spacing][-3:])
        target_shape = tuple(
            max(round(source_mm / target_mm * size), 1)
            for source_mm, target_mm, size in zip(source_spacing, target_spacing, shape, strict=True)
        )
        return ResamplingGeometry(target_shape, source_spacing, target_spacing)

    def _build_tile_selection(
        self, roi: RegionOfInterest, crop_box: BoundingBox, geometry: ResamplingGeometry
    ) -> TileSelection:
        """Map `roi` onto the network's input, which is `crop_box` of the transposed image, resampled by `geometry`."""
        ranges = []
        for axis, crop_range, size in zip(self.plans.transpose, crop_box, geometry.target_shape, strict=True):
            scale = size / (crop_range.stop - crop_range.start)
            start, stop = (scale * (index - crop_range.start) for index in (roi.box[axis].start, roi.box[axis].stop))
            ranges.append(slice(math.floor(start), math.ceil(stop)))

        def has_foreground(logits: Tensor) -> bool:
            identity = ResamplingGeometry(tuple(logits.shape[1:]), geometry.target_spacing, geometry.target_spacing)
            labels = self._convert_logits_to_labels(logits, identity)
            return any(bool((labels == value).any()) for value in roi.labels)

        return TileSelection(tuple(ranges), has_foreground)

    def _preprocess(self, channels: list[Array], nonzero_mask: Array, geometry: ResamplingGeometry) -> list[Tensor]:
        """Normalise and resample each channel."""
        needs_body_mask = any(normalization.uses_mask for normalization in self.plans.normalization)
        body_mask = ndimage.binary_fill_holes(nonzero_mask) if needs_body_mask else None
        return [
            resample(
                _normalize_channel(channel, normalization, body_mask).to(self._device),
                geometry,
                self.plans.image_resampling,
            )
            for channel, normalization in zip(channels, self.plans.normalization, strict=True)
        ]

    def _encode_one_hot(self, labels: Array, geometry: ResamplingGeometry) -> list[Tensor]:
        """Resample the `labels` of the previous cascade stage to one input channel per foreground label."""
        label_tensor = torch.from_numpy(labels).to(self._device)
        values = self.plans.labels.all_values
        fractions = [resample((label_tensor == value).float(), geometry, Resampling(order=1)) for value in values]
        label_indices = torch.stack(fractions).argmax(0)
        return [(label_indices == index).float() for index in range(1, len(values))]

    def _convert_logits_to_labels(self, logits: Tensor, geometry: ResamplingGeometry) -> Tensor:
        """Resample and threshold each region, or take the argmax over classes.

        One channel is resampled at a time, so that memory use does not grow with the number of classes.
        """
        region_order = self.plans.labels.region_order
        shape = geometry.target_shape
        labels = torch.zeros(shape, dtype=torch.int16, device=self._device)
        thresholds = torch.full(shape, 0 if region_order else -torch.inf, dtype=torch.float32, device=self._device)
        for value, channel in zip(region_order or range(len(logits)), logits, strict=True):
            resampled = resample(channel.to(self._device), geometry, self.plans.logit_resampling)
            labels.masked_fill_(resampled > thresholds, value)
            if not region_order:
                torch.maximum(thresholds, resampled, out=thresholds)
        return labels


def _find_checkpoints(model_directory: Path, config: ModelConfig) -> list[Path]:
    """Return the checkpoints of `config.folds`, else of all numbered folds, else of `fold_all`."""
    if config.folds:
        return [model_directory / f"fold_{fold}" / config.checkpoint for fold in config.folds]
    for fold_pattern in ("fold_[0-9]*", "fold_all"):
        if paths := sorted(model_directory.glob(f"{fold_pattern}/{config.checkpoint}")):
            return paths
    raise InputError(f"it has no fold_*/{config.checkpoint}")


def _normalize_channel(channel: Array, normalization: Normalization, body_mask: Array | None) -> Tensor:
    voxels = np.array(channel, np.float32, order="C")
    if normalization.scheme == "CTNormalization":
        statistics = normalization.statistics
        voxels.clip(statistics["percentile_00_5"], statistics["percentile_99_5"], out=voxels)
        voxels = (voxels - statistics["mean"]) / max(statistics["std"], MIN_INTENSITY_SCALE)
    elif normalization.scheme == "ZScoreNormalization":
        region = body_mask if normalization.uses_mask else ...
        values = voxels[region]
        voxels[region] = (values - values.mean()) / max(float(values.std()), MIN_INTENSITY_SCALE)
    elif normalization.scheme == "RescaleTo01Normalization":
        voxels = (voxels - voxels.min()) / max(float(np.ptp(voxels)), MIN_INTENSITY_SCALE)
    return torch.from_numpy(voxels)
