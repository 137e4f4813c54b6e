"""Builds model directories with the real nnunetv2, and runs its predictor as the reference."""

import json
import math
import multiprocessing.dummy
import os
import warnings
from unittest import mock

import numpy as np
import torch

from processing.core.masks import LESION_LABEL, LIVER_LABEL
from processing.core.phases import Phase
from processing.core.volume import Volume
from tests.support.volumes import compute_voxel_centres

LABELS = {"background": 0, "liver": LIVER_LABEL, "tumour": LESION_LABEL}
BATCH_SIZE = 2
"""For one small patch, torch selects a convolution that is several times slower."""
INTENSITY_SAMPLE_COUNT = 10**5
"""For the fingerprint's statistics. nnU-Net's default is a thousand times as many."""


def build_label_map(exam):
    labels = exam.liver.voxels.astype(np.uint8)
    points_mm = compute_voxel_centres(exam.liver.grid)
    for lesion in exam.lesions:
        labels[np.linalg.norm(points_mm - lesion.centre_mm, axis=-1) < 0.45 * lesion.size_mm] = LESION_LABEL
    return exam.liver.with_voxels(labels)


def build_training_case(exam, phases=(Phase.PORTAL,)):
    """Return a case: one image per channel, and the label map."""
    return [exam.phases[phase] for phase in phases], build_label_map(exam)


def write_raw_dataset(directory, cases, channels, labels=LABELS, **dataset_entries):
    """Write `cases` in nnU-Net's raw format. `dataset_entries` are added to dataset.json."""
    for name in ("imagesTr", "labelsTr"):
        (directory / name).mkdir(parents=True)
    for case_index, (images, label_map) in enumerate(cases):
        for channel_index, image in enumerate(images):
            image.save(directory / "imagesTr" / f"case{case_index}_{channel_index:04}.nii.gz")
        label_map.save(directory / "labelsTr" / f"case{case_index}.nii.gz")
    dataset = {
        "channel_names": dict(enumerate(channels)),
        "labels": labels,
        "file_ending": ".nii.gz",
        "numTraining": len(cases),
    }
    (directory / "dataset.json").write_text(json.dumps(dataset | dataset_entries))
    return directory


def plan_experiment(root, cases, channels, planner="ExperimentPlanner", is_narrow=True, **dataset_entries):
    """Run nnU-Net's fingerprint extraction and `planner`. Return the content of plans.json and dataset.json.

    With `is_narrow`, the networks get a quarter of the planned features, which makes tests fast.
    """
    os.environ.update({f"nnUNet_{name}": str(root / name) for name in ("raw", "preprocessed", "results")})
    raw_directory = write_raw_dataset(root / "raw" / "Dataset001_Liver", cases, channels, **dataset_entries)
    from nnunetv2.experiment_planning.dataset_fingerprint import fingerprint_extractor
    from nnunetv2.experiment_planning.experiment_planners import default_experiment_planner
    from nnunetv2.experiment_planning.experiment_planners.residual_unets import residual_encoder_unet_planners
    from nnunetv2.utilities import utils

    module = default_experiment_planner if planner == "ExperimentPlanner" else residual_encoder_unet_planners
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(utils, "Pool", multiprocessing.dummy.Pool),  # a process would import torch again
        mock.patch.object(fingerprint_extractor, "multiprocessing", get_context=lambda _: multiprocessing.dummy),
    ):
        extractor = fingerprint_extractor.DatasetFingerprintExtractor(1, num_processes=1)
        extractor.num_foreground_voxels_for_intensitystats = INTENSITY_SAMPLE_COUNT
        extractor.run()
        plans = json.loads(json.dumps(getattr(module, planner)(1).plan_experiment()))
    for configuration in plans["configurations"].values():
        if is_narrow and (options := configuration.get("architecture", {}).get("arch_kwargs")):
            options["features_per_stage"] = [count // 4 for count in options["features_per_stage"]]
    return plans, json.loads((raw_directory / "dataset.json").read_text())


def write_model_directory(root, plans, dataset, configuration, case=None, folds=(0,), mirror=None, steps=20):
    """Write one checkpoint per fold. With a `case`, each network is trained for `steps`, so that it predicts organs."""
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
    from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    directory = root / f"nnUNetTrainer__nnUNetPlans__{configuration}"
    directory.mkdir(parents=True)
    (directory / "plans.json").write_text(json.dumps(plans))
    (directory / "dataset.json").write_text(json.dumps(dataset))
    plans_manager = PlansManager(json.loads(json.dumps(plans)))
    config = plans_manager.get_configuration(configuration)
    class_count = plans_manager.get_label_manager(dataset).num_segmentation_heads
    input_count = determine_num_input_channels(plans_manager, config, dataset)
    for fold in folds:
        torch.manual_seed(fold)
        network = nnUNetTrainer.build_network_architecture(plans_manager, config, input_count, class_count, False)
        if case:
            inputs, targets = _preprocess_case(case, plans_manager, config, dataset, input_count)
            _train_network(network, inputs, targets, [1, *config.patch_size][-3:], steps)
        (directory / f"fold_{fold}").mkdir()
        checkpoint = {
            "network_weights": network.state_dict(),
            "logging": {"train_losses": [np.float32(0.5)], "dice": [np.array([0.9])]},
            "_best_ema": np.float64(0.9),
            "init_args": {"configuration": configuration, "plans": plans, "device": torch.device("cuda")},
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": mirror,
        }
        torch.save(checkpoint, directory / f"fold_{fold}" / "checkpoint_final.pth")
    return directory


def _preprocess_case(case, plans_manager, config, dataset, input_count):
    """Return the network inputs and one binary target per class or region. A cascade gets the true labels as inputs."""
    images, label_map = case
    voxels, labels, _ = config.preprocessor_class(verbose=False).run_case_npy(
        np.stack([image.voxels for image in images]),
        label_map.voxels[None].astype(np.int8),
        {"spacing": label_map.grid.spacing.tolist()},
        plans_manager,
        config,
        dataset,
    )
    labels = torch.from_numpy(labels[0]).long().clamp(min=0)
    cascade_channels = [(labels == label)[None].float() for label in range(1, 1 + input_count - len(voxels))]
    label_manager = plans_manager.get_label_manager(dataset)
    regions = label_manager.foreground_regions if label_manager.has_regions else label_manager.all_labels
    targets = torch.stack([torch.isin(labels, torch.tensor(region)) for region in regions]).float()
    return torch.cat([torch.from_numpy(voxels), *cascade_channels]), targets


def _train_network(network, inputs, targets, patch_shape, step_count):
    """Train at half the resolution, which is 8 times cheaper, and enough for a plausible mask."""
    inputs, targets = inputs[:, ::2, ::2, ::2], targets[:, ::2, ::2, ::2]
    total_strides = [1, *np.prod(network.encoder.strides, axis=0).tolist()][-3:]
    patch_shape = [
        stride * math.ceil(side / 2 / stride) for side, stride in zip(patch_shape, total_strides, strict=True)
    ]
    padding = []
    for patch_size, size in zip(patch_shape[::-1], inputs.shape[:0:-1], strict=True):
        padding += [0, max(patch_size - size, 0)]
    inputs = torch.nn.functional.pad(inputs, padding)
    targets = torch.nn.functional.pad(targets, padding)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(step_count):
        boxes = [_sample_box(inputs.shape[1:], patch_shape) for _ in range(BATCH_SIZE)]
        input_batch, target_batch = (
            torch.stack([values[:, *box] for box in boxes]).squeeze(2) for values in (inputs, targets)
        )
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(input_batch), target_batch).backward()
        optimizer.step()


def _sample_box(shape, patch_shape):
    starts = [int(torch.randint(size - side + 1, ())) for size, side in zip(shape, patch_shape, strict=True)]
    return [slice(start, start + side) for start, side in zip(starts, patch_shape, strict=True)]


def load_reference_predictor(model_directory, step=0.5, mirror=True, device="cpu"):
    """Return a function that predicts a label map with nnunetv2."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    torch_device = torch.device(device)
    predictor = nnUNetPredictor(step, True, mirror, torch_device.type == "cuda", torch_device, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model_directory), None)

    def predict_labels(images: list[Volume], previous_labels=None):
        return predictor.predict_single_npy_array(
            np.stack([image.voxels for image in images]),
            {"spacing": images[0].grid.spacing.tolist()},
            None if previous_labels is None else previous_labels[None].astype(np.int8),
        )

    return predict_labels
