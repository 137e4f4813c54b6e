"""Adapter that runs an nnU-Net model instead of a bundled network."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from processing.core.errors import InputError
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid, Volume
from processing.inference.config import ModelConfig, NnUnetTask
from processing.inference.nnunet.install import load_verified_options
from processing.inference.nnunet.plans import Labels, Plans
from processing.pipeline.multiphase.segmentation.couinaud import SEGMENT_NUMERALS
from processing.pipeline.multiphase.segmentation.nnunet_labels import (
    Channel,
    find_lesion_labels,
    find_liver_labels,
    infer_channel_phases,
)

if TYPE_CHECKING:
    from processing.inference.nnunet.predictor import RegionOfInterest

LIVER_MARGIN_MM = 20
"""Every tile within this distance of the liver's bounding box is predicted."""
SPACING_DECIMALS = 7
"""Spacings are rounded as a file would store them, so that equal spacings compare equal."""


class NnUnetModel:
    def __init__(self, config: ModelConfig, task: NnUnetTask) -> None:
        """Load the model at `config.path`. Values set in `config` override those recorded at installation."""
        from processing.inference.nnunet.predictor import Predictor  # imports torch, which takes seconds

        config = ModelConfig.model_validate(load_verified_options(config.path) | config.model_dump(exclude_unset=True))
        self.config = config
        self.predictor = Predictor(_find_results_directory(config.path), config)
        self.name = f"nnunet-{task}-{self.predictor.checksum[:8]}"
        plans = self.predictor.plans
        if config.linear_resampling:
            resampling = plans.image_resampling.model_copy(update={"order": 1, "force_separate_z": False})
            self.predictor.plans = plans.model_copy(update={"image_resampling": resampling})
        self.orientation = config.orientation or ("RAS" if plans.is_reoriented else None)
        is_ct_model = {name.upper() for name in plans.channel_names} == {"CT"}
        self.modality = config.modality or (Modality.CT if is_ct_model else None)
        try:
            self.channels = _resolve_channels(config, plans)
            self.labels = _resolve_labels(config, plans.labels, task)
            _validate_structure_labels(config, plans.labels)
        except InputError as error:
            raise InputError(f"the nnU-Net model in {config.path} cannot be used: {error}") from error

    def find_incompatibility(self, phases: Collection[Phase], modality: Modality | None) -> str | None:
        """Return why the model cannot run. An empty channel or another modality gives confident but wrong masks."""
        if modality and self.modality not in (None, modality):
            return f"is for {self.modality}"
        missing_phases = [channel for channel in self.channels if isinstance(channel, Phase) and channel not in phases]
        if missing_phases:
            return f"needs the {' and '.join(phase.label for phase in missing_phases)} phase"
        return None

    def predict_mask(
        self,
        phases: Mapping[Phase, RegisteredVolume],
        reference_phase: Phase,
        liver_mask: Volume,
        input_phase: Phase | None = None,
    ) -> Volume:
        """Return the union of `self.labels` on the reference grid. `input_phase` replaces a "reference" channel."""
        return _select_values(self._predict_values(phases, reference_phase, liver_mask, input_phase), self.labels)

    def predict_structures(
        self, phases: Mapping[Phase, RegisteredVolume], reference_phase: Phase, liver_mask: Volume
    ) -> tuple[Volume, dict[str, Volume]]:
        """Return the mask of `predict_mask`, and the mask of each of `config.structures`."""
        label_map = self._predict_values(phases, reference_phase, liver_mask)
        structures = {str(name): _select_values(label_map, values) for name, values in self.config.structures.items()}
        return _select_values(label_map, self.labels), structures

    def predict_labels(
        self, phases: Mapping[Phase, RegisteredVolume], reference_phase: Phase, liver_mask: Volume
    ) -> Volume:
        """Return a label map on the grid of `reference_phase`, in which `self.labels[i]` has the value i + 1."""
        label_map = self._predict_values(phases, reference_phase, liver_mask)
        lookup_table = np.zeros(max(self.predictor.plans.labels.all_values) + 1, np.uint8)
        lookup_table[list(self.labels)] = np.arange(1, len(self.labels) + 1).clip(max=np.iinfo(np.uint8).max)
        return label_map.with_voxels(lookup_table[label_map.voxels])

    def _predict_values(
        self,
        phases: Mapping[Phase, RegisteredVolume],
        reference_phase: Phase,
        liver_mask: Volume,
        input_phase: Phase | None = None,
    ) -> Volume:
        """Return the model's own label values on the grid of `reference_phase`."""
        reference_grid = phases[reference_phase].source.grid
        input_grid = reference_grid
        if self.config.crop_margin_mm is not None and liver_mask.voxels.any():
            liver_corners_mm = liver_mask.compute_foreground_corners()
            box = reference_grid.compute_bounding_box(liver_corners_mm, self.config.crop_margin_mm)
            input_grid = reference_grid.crop(box)
        default_phase = input_phase or reference_phase
        channel_phases = [channel if isinstance(channel, Phase) else default_phase for channel in self.channels]
        images = [self._prepare_channel(phases[phase], reference_grid, input_grid) for phase in channel_phases]
        spacing_mm = images[0].grid.spacing.round(SPACING_DECIMALS)
        roi = self._build_roi(liver_mask, images[0].grid)
        predicted_labels = self.predictor.predict([image.voxels for image in images], spacing_mm, roi)
        label_type = np.min_scalar_type(max(self.predictor.plans.labels.all_values))
        return images[0].with_voxels(predicted_labels.astype(label_type)).resample(reference_grid)

    def _build_roi(self, liver_mask: Volume, image_grid: Grid) -> RegionOfInterest | None:
        from processing.inference.nnunet.predictor import RegionOfInterest

        if not self.config.skip_distant_tiles or not liver_mask.voxels.any():
            return None
        box = image_grid.compute_bounding_box(liver_mask.compute_foreground_corners(), LIVER_MARGIN_MM)
        structure_labels = [value for values in self.config.structures.values() for value in values]
        return RegionOfInterest(box, (*self.labels, *structure_labels))

    def _prepare_channel(self, volume: RegisteredVolume, reference_grid: Grid, input_grid: Grid) -> Volume:
        if volume.transform:
            image = volume.resample_to(input_grid)
        else:
            image = volume.source.crop(reference_grid.compute_bounding_box(input_grid.corners))
        image = image.with_voxels(np.nan_to_num(image.voxels, nan=np.nanmin(image.voxels)))
        if self.orientation:
            return Volume.from_sitk(sitk.DICOMOrient(image.to_sitk(), self.orientation))
        return image


def _select_values(label_map: Volume, values: Sequence[int]) -> Volume:
    return label_map.with_voxels(np.isin(label_map.voxels, values))


def _validate_structure_labels(config: ModelConfig, labels: Labels) -> None:
    for name, values in config.structures.items():
        if not set(values) <= set(labels.all_values):
            raise InputError(f"`structures.{name}` is {list(values)}, but it has the labels {dict(labels.values)}")


def _resolve_channels(config: ModelConfig, plans: Plans) -> tuple[Channel, ...]:
    channels = config.channels or infer_channel_phases(plans.channel_names)
    if len(channels) != len(plans.channel_names):
        raise InputError(f"it has {len(plans.channel_names)} channels, but `channels` lists {len(channels)}")
    return channels


def _resolve_labels(config: ModelConfig, labels: Labels, task: NnUnetTask) -> tuple[int, ...]:
    default_values = {
        "liver": find_liver_labels(labels),
        "lesions": find_lesion_labels(labels),
        "segments": range(1, len(SEGMENT_NUMERALS) + 1),
        "vessels": (),
    }
    values = tuple(config.labels or default_values[task])
    if not values and task == "vessels" and config.structures:
        return ()
    is_binary_model = len(labels.all_values) == 2
    if not values and is_binary_model:
        values = (1,)
    if not values or not set(values) <= set(labels.all_values):
        raise InputError(f"set `labels` to its values for {task}; it has {dict(labels.values)}")
    return values


def _find_results_directory(path: Path) -> Path:
    """Return `path` if it contains plans.json, or else the only directory up to two levels below it that does."""
    if (path / "plans.json").exists():
        return path
    directories = sorted(file.parent for pattern in ("*/plans.json", "*/*/plans.json") for file in path.glob(pattern))
    if not directories:
        raise InputError(f"{path} is not a model directory: it has neither model.json nor nnU-Net's plans.json")
    if len(directories) > 1:
        names = ", ".join(directory.name for directory in directories)
        raise InputError(f"{path} contains several nnU-Net models; name one of {names}")
    return directories[0]
