import copy
import json
import os
import shutil
from unittest import mock

import numpy as np
import pytest
import torch

from processing.core.errors import InputError
from processing.core.masks import compute_dice
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid, Volume
from processing.inference import engines
from processing.inference.config import ModelConfig, ModelSetConfig
from processing.inference.device import select_device, supports_bfloat16
from processing.inference.nnunet.predictor import Predictor
from processing.pipeline.multiphase.segmentation.nnunet_model import NnUnetModel
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from processing.pipeline.multiphase.segmentation.single_volume import segment_volume
from tests.support import nnunet
from tests.support.volumes import compute_voxel_centres

TWO_PHASES = (Phase.ARTERIAL, Phase.PORTAL)
REGION_ENTRIES = {"labels": {"background": 0, "liver": [1, 2], "tumour": 2}, "regions_class_order": [1, 2]}


class ThresholdEngine:
    """Predicts the label 2 where the first channel exceeds a z-score of 1."""

    device = torch.device("cpu")
    batch_size = 1
    call_count = 0

    def __call__(self, inputs):
        self.call_count += 1
        return (inputs[:, :1] - 1) * torch.tensor([-1, 0, 1]).view(3, 1, 1, 1)

    def release_memory(self):
        pass


def resample_case(case, spacing_mm):
    images, label_map = case
    grid = Grid.create_covering(label_map.grid.corners, spacing_mm, -4)
    return [image.resample(grid) for image in images], label_map.resample(grid)


def mask_outside_cylinder(case, radius_mm=120):
    (image,), label_map = case
    points_mm = compute_voxel_centres(image.grid)
    is_inside = np.hypot(points_mm[..., 0], points_mm[..., 1]) < radius_mm
    return [image.with_voxels(np.float32(image.voxels * is_inside))], label_map


def assert_matches_nnunetv2(model_directory, images, previous_labels=None):
    expected = nnunet.load_reference_predictor(model_directory)(images, previous_labels)
    assert 0.02 < np.mean(expected > 0) < 0.5, "the reference prediction must have a plausible foreground"
    channels = [image.voxels for image in images]
    spacing_mm = images[0].grid.spacing
    config = ModelConfig(path=model_directory, full_precision=True)
    assert np.mean(Predictor(model_directory, config).predict(channels, spacing_mm) == expected) >= 0.999
    with mock.patch.object(engines, "MAX_NUMPY_ENGINE_CORES", 0):  # selects OpenVINO
        assert np.mean(Predictor(model_directory, config).predict(channels, spacing_mm) == expected) >= 0.999
    if supports_bfloat16(select_device()):  # otherwise the default precision is float32 too
        default_predictor = Predictor(model_directory, ModelConfig(path=model_directory))
        assert compute_dice(default_predictor.predict(channels, spacing_mm) > 0, expected > 0) >= 0.99


@pytest.fixture(scope="module")
def training_case(exam):
    return resample_case(nnunet.build_training_case(exam, TWO_PHASES), (8, 8, 8))


@pytest.fixture(scope="module")
def plans_and_dataset(training_case, tmp_path_factory):
    root = tmp_path_factory.mktemp("plan")
    plans, dataset = nnunet.plan_experiment(root, [training_case], ["T1 arterial", "T1 portal venous"])
    return plans, dataset


@pytest.fixture(scope="module")
def two_phase_model_directory(plans_and_dataset, training_case, tmp_path_factory):
    plans, dataset = plans_and_dataset
    root = tmp_path_factory.mktemp("model")
    return nnunet.write_model_directory(root, plans, dataset, "3d_fullres", training_case, folds=(0, 1), mirror=(0, 2))


@pytest.fixture(scope="module")
def nnunet_segmenter(two_phase_model_directory):
    config = ModelConfig(path=two_phase_model_directory.parent, mirror=False)
    return load_segmenter(ModelSetConfig(liver=config, lesions=config))


def test_folds_mirroring_and_tiles_match_nnunetv2(two_phase_model_directory, exam):
    images, _ = resample_case(nnunet.build_training_case(exam, TWO_PHASES), (6, 5, 5))
    larger_grid = Grid.create_axial((0, 30, 0), (44, 60, 84), (6, 5, 5))
    padded_images = [image.with_voxels(image.voxels + 1).resample(larger_grid) for image in images]
    assert_matches_nnunetv2(two_phase_model_directory, padded_images)


def test_volume_is_predicted_on_the_cpu_if_the_gpu_runs_out_of_memory(two_phase_model_directory, training_case):
    images, _ = training_case
    arguments = ([image.voxels for image in images], images[0].grid.spacing)
    predictor = Predictor(two_phase_model_directory, ModelConfig(path=two_phase_model_directory, mirror=False))
    expected = predictor.predict(*arguments)
    predictor.fold_engines = [mock.Mock(device=torch.device("cuda"))]
    with mock.patch.object(predictor, "_preprocess", side_effect=torch.OutOfMemoryError()) as preprocess:
        assert np.mean(predictor.predict(*arguments) == expected) >= 0.999
    preprocess.assert_called_once()


def test_2d_configuration_matches_nnunetv2(plans_and_dataset, training_case, exam, tmp_path):
    plans, dataset = plans_and_dataset
    model_directory = nnunet.write_model_directory(
        tmp_path, plans, dataset, "2d", training_case, mirror=(0, 1), steps=40
    )
    images, _ = resample_case(nnunet.build_training_case(exam, TWO_PHASES), (20, 5, 5))
    assert_matches_nnunetv2(model_directory, images)


def test_residual_encoder_with_regions_on_thick_ct_matches_nnunetv2(make_exam, tmp_path):
    original_case = nnunet.build_training_case(make_exam(modality=Modality.CT))
    case = resample_case(original_case, (20, 6, 6))
    plans, dataset = nnunet.plan_experiment(tmp_path, [case], ["CT"], "nnUNetPlannerResEncM", **REGION_ENTRIES)
    model_directory = nnunet.write_model_directory(tmp_path, plans, dataset, "3d_fullres", case, steps=25)
    images, _ = resample_case(original_case, (16, 4.5, 4.5))
    assert_matches_nnunetv2(model_directory, images)
    model = NnUnetModel(ModelConfig(path=model_directory), "liver")
    assert model.find_incompatibility([Phase.PORTAL], Modality.MR) == "is for CT"


def test_transposition_and_masked_normalization_match_nnunetv2(exam, tmp_path):
    original_case = nnunet.build_training_case(exam)
    case = mask_outside_cylinder(resample_case(original_case, (6, 6, 14)))
    plans, dataset = nnunet.plan_experiment(tmp_path, [case], ["T1"])
    assert plans["transpose_forward"] != [0, 1, 2]
    assert plans["configurations"]["3d_fullres"]["use_mask_for_norm"] == [True]
    model_directory = nnunet.write_model_directory(tmp_path, plans, dataset, "3d_fullres", case)
    images, _ = mask_outside_cylinder(resample_case(original_case, (5, 5, 17)))
    assert_matches_nnunetv2(model_directory, images)


def test_cascade_with_inherited_configuration_matches_nnunetv2(plans_and_dataset, training_case, tmp_path):
    plans, dataset = copy.deepcopy(plans_and_dataset)
    plans["configurations"]["3d_lowres"] = {"inherits_from": "3d_fullres", "spacing": [11, 11, 11]}
    plans["configurations"]["3d_cascade_fullres"] = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    lowres_directory = nnunet.write_model_directory(tmp_path, plans, dataset, "3d_lowres", training_case)
    cascade_directory = nnunet.write_model_directory(tmp_path, plans, dataset, "3d_cascade_fullres", training_case)
    images, _ = training_case
    assert_matches_nnunetv2(cascade_directory, images, nnunet.load_reference_predictor(lowres_directory)(images))


@pytest.mark.filterwarnings("ignore:Detected old nnU-Net plans")
def test_legacy_plans_format_matches_nnunetv2(plans_and_dataset, training_case, tmp_path):
    plans, dataset = copy.deepcopy(plans_and_dataset)
    configuration = plans["configurations"]["3d_fullres"]
    options = configuration.pop("architecture")["arch_kwargs"]
    configuration.update(
        UNet_class_name="PlainConvUNet",
        UNet_base_num_features=8,
        unet_max_num_features=24,
        n_conv_per_stage_encoder=options["n_conv_per_stage"],
        n_conv_per_stage_decoder=options["n_conv_per_stage_decoder"],
        conv_kernel_sizes=options["kernel_sizes"],
        pool_op_kernel_sizes=options["strides"],
        num_pool_per_axis=[3, 3, 3],
    )
    images, _ = training_case
    assert_matches_nnunetv2(nnunet.write_model_directory(tmp_path, plans, dataset, "3d_fullres", training_case), images)


def test_checkpoint_with_pickled_code_is_rejected_without_running_it(two_phase_model_directory, tmp_path):
    marker_path = tmp_path / "executed"

    class CreateMarkerOnLoad:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    model_directory = shutil.copytree(two_phase_model_directory, tmp_path / "model")
    checkpoint = {"network_weights": {}, "logging": CreateMarkerOnLoad()}
    torch.save(checkpoint, model_directory / "fold_0" / "checkpoint_final.pth")
    with pytest.raises(InputError, match=r"checkpoint_final\.pth"):
        Predictor(model_directory, ModelConfig(path=model_directory))
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"channels": ["portal"]}, "has 2 channels"), ({"labels": [7]}, "set `labels`"), ({"folds": [4]}, "fold_4")],
)
def test_invalid_model_config_raises_an_error_with_the_cause(two_phase_model_directory, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        NnUnetModel(ModelConfig(path=two_phase_model_directory, **options), "lesions")


def test_patch_size_that_is_no_multiple_of_the_strides_is_rejected(two_phase_model_directory, tmp_path):
    model_directory = shutil.copytree(two_phase_model_directory, tmp_path / "model")
    plans = json.loads((model_directory / "plans.json").read_text())
    plans["configurations"]["3d_fullres"]["patch_size"][2] += 1
    (model_directory / "plans.json").write_text(json.dumps(plans))
    with pytest.raises(InputError, match="patch_size"):
        Predictor(model_directory, ModelConfig(path=model_directory))


def test_channels_and_labels_are_inferred_from_dataset_json(nnunet_segmenter):
    assert nnunet_segmenter.nnunet_models.models["liver"][0].channels == TWO_PHASES
    assert nnunet_segmenter.nnunet_models.models["liver"][0].labels == (1, 2)
    assert nnunet_segmenter.nnunet_models.models["lesions"][0].labels == (2,)


def test_segmenter_uses_the_configured_nnunet_models(nnunet_segmenter, exam):
    phases = {phase: RegisteredVolume(exam.phases[phase]) for phase in TWO_PHASES}
    coarse_liver = nnunet_segmenter.organ_model.predict_organs(exam.phases[Phase.PORTAL]).liver
    result = nnunet_segmenter.segment(phases, Phase.PORTAL, coarse_liver, Modality.MR)
    expected_liver = nnunet_segmenter.nnunet_models.models["liver"][0].predict_mask(phases, Phase.PORTAL, exam.liver)
    assert result.model_names == nnunet_segmenter.model_names[:2]
    assert compute_dice(result.masks.liver.voxels, expected_liver.voxels) > 0.99


def test_segmenter_falls_back_to_the_bundled_models_if_a_phase_is_missing(nnunet_segmenter, exam):
    result = segment_volume(exam.phases[Phase.PORTAL], nnunet_segmenter)
    assert result.model_names == (nnunet_segmenter.organ_model.model.name, nnunet_segmenter.lesion_model.model.name)
    assert "needs the arterial phase" in result.notes[0]


@pytest.mark.parametrize("transpose", [(0, 1, 2), (2, 0, 1)])
def test_tiles_away_from_the_liver_are_skipped_and_a_mass_that_leaves_it_is_complete(
    two_phase_model_directory, transpose
):
    grid = Grid.create_axial((0, 0, 0), (240, 20, 24), (6, 5, 5))
    liver_mask = Volume(np.zeros(grid.shape, bool), grid)
    liver_mask.voxels[40:50, 5:15, 5:15] = True
    image = Volume(np.ones(grid.shape, np.float32), grid)
    image.voxels[:20] = 0  # nnU-Net crops this
    image.voxels[45:130, 8:12, 8:12] = 2
    phases = dict.fromkeys(TWO_PHASES, RegisteredVolume(image))
    masks, call_counts = [], []
    for skip_distant_tiles in (False, True):
        config = ModelConfig(path=two_phase_model_directory, mirror=False, skip_distant_tiles=skip_distant_tiles)
        model = NnUnetModel(config, "lesions")
        engine = ThresholdEngine()
        model.predictor.fold_engines = [engine]
        plans_changes = {"transpose": transpose, "patch_shape": (16, 16, 16)}
        model.predictor.plans = model.predictor.plans.model_copy(update=plans_changes)
        masks.append(model.predict_mask(phases, Phase.PORTAL, liver_mask).voxels)
        call_counts.append(engine.call_count)
    assert masks[0][50:125, 9:11, 9:11].all()
    assert np.array_equal(masks[1], masks[0])
    assert call_counts[1] < 0.7 * call_counts[0]


def test_images_are_reoriented_to_the_training_orientation(two_phase_model_directory, training_case):
    images, label_map = training_case
    grid = label_map.grid
    flipped_origin = grid.map_indices_to_patient([0, grid.shape[1] - 1, grid.shape[2] - 1])
    flipped_grid = Grid(grid.shape, flipped_origin, grid.axes * [1, -1, -1])
    flipped_images = [Volume(image.voxels[:, ::-1, ::-1].copy(), flipped_grid) for image in images]
    model = NnUnetModel(ModelConfig(path=two_phase_model_directory, orientation="LPS", mirror=False), "liver")

    def predict_liver(volumes):
        phases = dict(zip(TWO_PHASES, map(RegisteredVolume, volumes), strict=True))
        return model.predict_mask(phases, Phase.PORTAL, label_map).voxels

    expected = predict_liver(images)
    assert expected.any()
    assert np.array_equal(predict_liver(flipped_images)[:, ::-1, ::-1], expected)
