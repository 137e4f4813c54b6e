"""Trains the network that divides a liver mask into Couinaud segments."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from processing.core.errors import InputError
from processing.core.volume import Array, Grid, Volume
from processing.inference.architecture import Architecture
from processing.inference.model_package import ModelPackage
from processing.inference.unet import UNet
from processing.offline.evaluation.segmentation_metrics import format_mean
from processing.offline.simulation.acquisition import sample_pose
from processing.offline.simulation.random_fields import sample_stack, stack_channels
from processing.offline.training.model_card import MODEL_CARD_FILENAME
from processing.offline.training.patient_split import HELD_OUT_INTERVAL
from processing.offline.training.trainer import Sample, Schedule, train_on_samples
from processing.pipeline.multiphase.segmentation.couinaud import (
    COUINAUD_INPUT_SHAPE,
    COUINAUD_SPACING_MM,
    SEGMENT_NUMERALS,
    CouinaudModel,
    build_couinaud_inputs,
    find_lesion_segments,
)

STEP_COUNT = 1200
BATCH_SIZE = 2
SPHERE_DIAMETER_MM = 20
SPHERE_COUNT = 40
ARCHITECTURE = Architecture(
    inputs=4,
    outputs=len(SEGMENT_NUMERALS),
    features=(16, 32, 48, 64),
    kernels=((3, 3, 3),) * 4,
    strides=((1, 1, 1), *[(2, 2, 2)] * 3),
    encoder_convs=(1, 2, 2, 2),
    decoder_convs=(1, 1, 1),
)
CARD_TEMPLATE = """# Couinaud segments

{name} divides a liver by its shape alone, and sees no vein. It was trained on {training_count} livers of `{data}`.
On {held_out_count} other livers, with their true outlines (means with 95% bootstrap intervals):

| Measure | Fraction |
| --- | --- |
| Voxels in the right segment | {0} |
| {diameter_mm} mm spheres at random positions whose first named segment is right | {1} |
| The same, with the right one among those named | {2} |
"""


@dataclass(frozen=True, eq=False)
class _SegmentFractions:
    fractions: Volume
    """One channel per segment, along the last axis."""
    centre_mm: Array


class _Accuracy(NamedTuple):
    voxels: float
    first_segment: float
    any_segment: float


def train_segments(data_directory: Path, output_directory: Path, step_count: int | None = None) -> None:
    """`data_directory` holds one label image per patient, with the values 1 to 8."""
    if (data_directory / "couinaud-shapes").is_dir():
        data_directory /= "couinaud-shapes"
    paths = sorted(data_directory.glob("[!.]*.nii*"))
    if len(paths) < HELD_OUT_INTERVAL:
        raise InputError(f"{data_directory} needs at least {HELD_OUT_INTERVAL} NIfTI files of segments")
    held_out_paths = paths[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL]
    livers = [_compute_fractions(_load_labels(path)) for path in paths if path not in held_out_paths]

    torch.manual_seed(0)
    network = UNet(ARCHITECTURE)
    schedule = Schedule(step_count or STEP_COUNT, BATCH_SIZE)
    directory = output_directory / "segments"
    directory.mkdir(parents=True, exist_ok=True)
    train_on_samples(network, lambda rng: _draw_sample(rng, livers), schedule, directory / "checkpoint.pt")
    description = f"{schedule.step_count:,} steps of {BATCH_SIZE}, from scratch"
    model = ModelPackage.save(directory, "segments", network, COUINAUD_SPACING_MM, description)

    accuracies = np.array([_measure_accuracy(CouinaudModel(model), _load_labels(path)) for path in held_out_paths])
    card = CARD_TEMPLATE.format(
        *map(format_mean, accuracies.T),
        name=model.name,
        training_count=len(livers),
        held_out_count=len(held_out_paths),
        data=data_directory.name,
        diameter_mm=SPHERE_DIAMETER_MM,
    )
    (directory / MODEL_CARD_FILENAME).write_text(card)


def _draw_sample(rng: Generator, livers: list[_SegmentFractions]) -> Sample:
    liver = livers[rng.integers(len(livers))]
    grid = Grid.create_axial((0, 0, 0), COUINAUD_INPUT_SHAPE, COUINAUD_SPACING_MM)
    points_mm = sample_pose(rng, grid, liver.centre_mm + rng.normal(0, 3, 3), degrees=7, stretch=0.07, bend_mm=4)
    fractions = sample_stack(liver.fractions.voxels, liver.fractions.grid, points_mm)
    liver_fraction = fractions.sum(0)
    # The targets sum to 1 also just outside the liver, so that they serve a corrected mask.
    targets = fractions / liver_fraction.clip(1e-3)
    weights = np.broadcast_to(8 * liver_fraction**0.5, targets.shape)
    return Sample(build_couinaud_inputs(liver_fraction), targets, weights)


def _load_labels(path: Path) -> Volume:
    labels = Volume.load(path)
    if not 0 < labels.voxels.max() <= len(SEGMENT_NUMERALS):
        raise InputError(f"{path} does not hold the labels 1 to {len(SEGMENT_NUMERALS)}")
    return labels.with_voxels(labels.voxels.astype(np.uint8))


def _compute_fractions(labels: Volume) -> _SegmentFractions:
    grid = Grid.create_covering(labels.compute_foreground_corners(), (5, 5, 5), margin_mm=15)
    channels = [
        labels.with_voxels((labels.voxels == label).astype(np.float32)).resample(grid).voxels
        for label in range(1, len(SEGMENT_NUMERALS) + 1)
    ]
    fractions = ndimage.gaussian_filter(stack_channels(channels), (0.5, 0.5, 0.5, 0))
    return _SegmentFractions(Volume(fractions, grid), labels.get_foreground_points().mean(0))


def _measure_accuracy(model: CouinaudModel, reference: Volume) -> _Accuracy:
    liver_mask = reference.voxels > 0
    predicted = model.predict_segments(reference.with_voxels(liver_mask))
    sphere = np.linalg.norm(np.indices((9, 9, 9)) - 4, axis=0) <= 4
    is_first_correct, is_any_correct = [], []
    for centre_mm in np.random.default_rng(0).choice(reference.get_foreground_points(), SPHERE_COUNT):
        grid = Grid.create_axial(centre_mm, sphere.shape, [SPHERE_DIAMETER_MM / 8] * 3)
        lesion_mask = Volume(sphere & (reference.resample(grid).voxels > 0), grid)
        expected_segment = find_lesion_segments(lesion_mask, reference)[0]
        predicted_segments = find_lesion_segments(lesion_mask, predicted)
        is_first_correct.append(predicted_segments[0] == expected_segment)
        is_any_correct.append(expected_segment in predicted_segments)
    voxel_accuracy = (predicted.resample(reference.grid).voxels == reference.voxels)[liver_mask].mean()
    return _Accuracy(float(voxel_accuracy), float(np.mean(is_first_correct)), float(np.mean(is_any_correct)))
