"""Training of the network that proposes a lesion's ROI on B-mode ultrasound."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.volume import Array
from processing.inference.architecture import Architecture
from processing.inference.model_package import ModelPackage
from processing.inference.unet import UNet
from processing.offline.evaluation.segmentation_metrics import format_proportion
from processing.offline.simulation.ultrasound import CeusLesionSpec, ScreenConfig, SimulatedCeusScan
from processing.offline.training.b_mode_dataset import (
    BModeImage,
    DataSplit,
    compute_crop_slices,
    find_dataset_directory,
    load_b_mode_images,
)
from processing.offline.training.trainer import Sample, Schedule, train_on_samples
from processing.pipeline.ceus.detector import (
    DETECTOR_INPUT_SIDE,
    MIN_DETECTOR_CONFIDENCE,
    propose_roi,
    standardize_image,
)

DEFAULT_STEP_COUNT = 2200
BATCH_SIZE = 8
SIMULATED_IMAGE_COUNT = 150
SIMULATED_SAMPLE_FRACTION = 0.15
MIN_IOU = 0.5
ARCHITECTURE = Architecture(
    inputs=1,
    outputs=1,
    features=(16, 24, 48, 64, 96, 128),
    kernels=((1, 3, 3),) * 6,
    strides=((1, 1, 1), *[(1, 2, 2)] * 5),
    encoder_convs=(1, 2, 2, 2, 2, 2),
    decoder_convs=(1,) * 5,
)
MODEL_CARD_TEMPLATE = """# Lesion detector for ultrasound

{model_name} proposes one box on an unenhanced image.
It was trained on {image_count} real images of `{dataset_name}` and on simulated ones.
Near-duplicates are in the same split. A box is correct if its intersection over union is {min_iou} or more.
A box is used from a confidence of {min_confidence}, which was chosen on the validation images.
Brackets are Wilson's 95% intervals.

| Real images | Correct box | Confident | Correct among the confident |
| --- | --- | --- | --- |
{rows}

Every image in the dataset has a lesion. The false-positive rate on a normal liver is unknown.
"""


class ProposalScore(NamedTuple):
    is_correct: bool
    confidence: float


def train_detector(data_directory: Path, output_directory: Path, step_count: int | None = None) -> None:
    """Train on the B-mode dataset in `data_directory` and on simulated images. Write `output_directory`/detector."""
    dataset_directory = find_dataset_directory(data_directory)
    samples = load_b_mode_images(dataset_directory)
    real_images = [_stack_and_resize(sample) for sample in samples if sample.split is DataSplit.TRAINING]
    simulation_rng = np.random.default_rng(0)
    simulated_images = [_stack_and_resize(_simulate_image(simulation_rng)) for _ in range(SIMULATED_IMAGE_COUNT)]

    def draw_sample(rng: Generator) -> Sample:
        images = simulated_images if rng.random() < SIMULATED_SAMPLE_FRACTION else real_images
        return _augment_image(images[rng.integers(len(images))], rng)

    torch.manual_seed(0)
    network = UNet(ARCHITECTURE)
    step_count = step_count or DEFAULT_STEP_COUNT
    model_directory = output_directory / "detector"
    model_directory.mkdir(parents=True, exist_ok=True)
    train_on_samples(network, draw_sample, Schedule(step_count, BATCH_SIZE), model_directory / "checkpoint.pt")
    training_description = f"{step_count:,} steps of {BATCH_SIZE}, from random weights"
    model = ModelPackage.save(model_directory, "detector", network, (1, 1, 1), training_description)
    model_card = MODEL_CARD_TEMPLATE.format(
        model_name=model.name,
        image_count=len(real_images),
        dataset_name=dataset_directory.name,
        min_iou=MIN_IOU,
        min_confidence=MIN_DETECTOR_CONFIDENCE,
        rows="\n".join(_format_card_row(model, samples, split) for split in (DataSplit.VALIDATION, DataSplit.TEST)),
    )
    (model_directory / "MODEL_CARD.md").write_text(model_card)


def evaluate_proposal(model: ModelPackage, sample: BModeImage) -> ProposalScore:
    """Score the proposed ROI as correct if its IoU with the lesion's bounding rectangle is at least MIN_IOU."""
    proposal = propose_roi(model, sample.image)
    if proposal is None:
        return ProposalScore(is_correct=False, confidence=0)
    proposed_corner, proposed_size = np.reshape(proposal.box, (2, 2))
    reference_corner, reference_size = np.reshape(cv2.boundingRect(sample.lesion_mask.astype(np.uint8)), (2, 2))
    overlap_start = np.maximum(proposed_corner, reference_corner)
    overlap_stop = np.minimum(proposed_corner + proposed_size, reference_corner + reference_size)
    intersection_area = (overlap_stop - overlap_start).clip(0).prod()
    union_area = proposed_size.prod() + reference_size.prod() - intersection_area
    return ProposalScore(bool(intersection_area >= MIN_IOU * union_area), proposal.confidence)


def _format_card_row(model: ModelPackage, samples: Sequence[BModeImage], split: DataSplit) -> str:
    scores = [evaluate_proposal(model, sample) for sample in samples if sample.split is split]
    outcomes_by_column = (
        [score.is_correct for score in scores],
        [score.confidence >= MIN_DETECTOR_CONFIDENCE for score in scores],
        [score.is_correct for score in scores if score.confidence >= MIN_DETECTOR_CONFIDENCE],
    )
    cells = [format_proportion(sum(outcomes), len(outcomes)) if outcomes else "none" for outcomes in outcomes_by_column]
    return f"| {split} | {' | '.join(cells)} |"


def _stack_and_resize(sample: BModeImage) -> Array:
    """Return the image and its lesion mask with shape (row, column, 2), slightly larger than the network input."""
    scale = 1.1 * DETECTOR_INPUT_SIDE / max(sample.image.shape)
    channels = np.dstack([sample.image, sample.lesion_mask]).astype(np.float32)
    return cv2.resize(channels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _augment_image(channels: Array, rng: Generator) -> Sample:
    """Apply a random affine transform, flip, gamma and noise to a result of `_stack_and_resize`."""
    height, width, _ = channels.shape
    longest_side = max(height, width)
    degrees = rng.normal(0, 9)
    scale = rng.lognormal(0, 0.14) * DETECTOR_INPUT_SIDE / longest_side
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, scale)
    transform[:, 2] += rng.normal(0, 9, 2) + np.array([width, height]) / 2 * (DETECTOR_INPUT_SIDE / longest_side - 1)
    warped_channels = cv2.warpAffine(channels, transform, (DETECTOR_INPUT_SIDE, DETECTOR_INPUT_SIDE))
    column_step = rng.choice([-1, 1])
    image, lesion_mask = np.moveaxis(warped_channels[:, ::column_step], -1, 0)
    gamma = rng.lognormal(0, 0.25)
    noise = rng.normal(0, rng.uniform(0, 4), image.shape)
    sector_mask = image > 3
    image = 255 * (image / 255) ** gamma + sector_mask * noise
    # A small lesion gets a higher loss weight.
    loss_weight = np.clip(30 / np.sqrt(lesion_mask.sum() + 1), 0.7, 3)
    loss_weights = np.full((1, 1, DETECTOR_INPUT_SIDE, DETECTOR_INPUT_SIDE), loss_weight)
    return Sample(standardize_image(image)[None, None], lesion_mask[None, None], loss_weights)


def _simulate_image(rng: Generator) -> BModeImage:
    lesion_spec = CeusLesionSpec(rng.uniform(7, 55), echogenicity=rng.choice([-1, 1]) * rng.uniform(0.2, 0.7))
    screen = ScreenConfig(is_dual=rng.random() < 0.7, breathing_mm=0, depth_mm=rng.uniform(110, 170))
    scan = SimulatedCeusScan(rng, lesion_spec, screen)
    crop = compute_crop_slices(scan.sector_mask)
    image = scan.render_pane(0, tissue=True)[crop]
    return BModeImage(image, scan.lesion_fraction[crop] > FOREGROUND_THRESHOLD, is_malignant=False)
