"""Selection of nnU-Net models, the arterial pass and vein labels. A threshold replaces each network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from processing.core.errors import InputError
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid, Volume
from processing.inference.config import ModelSetConfig
from processing.inference.nnunet.catalog import MODEL_CATALOG
from processing.inference.nnunet.install import install_model
from processing.pipeline.multiphase.segmentation.nnunet_set import (
    load_nnunet_models,
    merge_structures,
    predict_lesion_mask,
)
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from processing.pipeline.multiphase.segmentation.structures import StructureMasks
from tests.support import nnunet

GRID = Grid.create_axial((0, 0, 0), (16, 32, 32), (3, 3, 3))


def build_volume(*boxes_and_values):
    voxels = np.zeros(GRID.shape, np.float32)
    for box, value in boxes_and_values:
        voxels[box] = value
    return Volume(voxels, GRID)


def build_mask(box):
    return Volume(build_volume((box, 1)).voxels > 0, GRID)


def label_by_intensity(model):
    model.predictor.predict = lambda images, spacing, roi: np.rint(images[0]).astype(np.int64)


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    """Install every catalogue entry from an archive that holds a small untrained model in its layout."""
    root = tmp_path_factory.mktemp("catalog")
    label_map = Volume((np.arange(np.prod(GRID.shape)) % 26).astype(np.uint8).reshape(GRID.shape), GRID)
    image = Volume(np.random.default_rng(0).random(GRID.shape, np.float32) + 1, GRID)
    labels = {"background": 0} | {f"label_{value}": value for value in range(1, 26)}
    plans, dataset = nnunet.plan_experiment(root, [([image], label_map)], ["MR"], labels=labels)
    for name, entry in MODEL_CATALOG.items():
        plans["configurations"].setdefault(entry.configuration, {"inherits_from": "3d_fullres"})
        nnunet.write_model_directory(root / name / entry.archive, plans, dataset, entry.configuration)
        archive_path = Path(shutil.make_archive(root / name, "zip", root / name))
        install_model(name, archive_path, str(archive_path), root / "installed")
    return root / "installed"


@pytest.mark.parametrize("name", MODEL_CATALOG)
def test_catalog_model_is_bound_to_its_modality(models_directory, name):
    entry = MODEL_CATALOG[name]
    model_set = load_nnunet_models(ModelSetConfig(**{entry.task: {"path": models_directory / name}}))
    (other_modality,) = set(Modality) - {entry.modality}
    assert model_set.select_model(entry.task, [Phase.PORTAL], entry.modality).model is not None
    selection = model_set.select_model(entry.task, [Phase.PORTAL], other_modality)
    assert selection.model is None
    assert f"is for {entry.modality}" in selection.notes[0]


def test_lesion_model_installed_without_a_modality_is_bound_to_mri(models_directory, tmp_path):
    directory = shutil.copytree(models_directory / "totalseg-lesions", tmp_path / "totalseg-lesions")
    record = json.loads((directory / "installed.json").read_text())
    del record["options"]["modality"]
    (directory / "installed.json").write_text(json.dumps(record))
    (model,) = load_nnunet_models(ModelSetConfig(lesions={"path": directory})).models["lesions"]
    assert model.modality is Modality.MR


@pytest.mark.parametrize(
    ("filename", "damage_file"), [("plans.json", Path.unlink), ("installed.json", lambda path: path.write_text("{"))]
)
def test_damaged_installation_raises_an_error_that_names_the_file(models_directory, tmp_path, filename, damage_file):
    directory = shutil.copytree(models_directory / "totalseg-lesions", tmp_path / "totalseg-lesions")
    damage_file(directory / filename)
    with pytest.raises(InputError, match=f"{filename}.*install the model again"):
        load_nnunet_models(ModelSetConfig(lesions={"path": directory}))


def test_each_modality_gets_its_own_model(models_directory):
    config = ModelSetConfig(
        ct={"lesions": {"path": models_directory / "totalseg-ct-lesions"}},
        mr={"lesions": {"path": models_directory / "totalseg-lesions"}},
    )
    model_set = load_nnunet_models(config)
    for modality, expected_modality in ((Modality.CT, Modality.CT), (Modality.MR, Modality.MR), (None, Modality.MR)):
        selection = model_set.select_model("lesions", [Phase.PORTAL], modality)
        assert selection.model.modality is expected_modality
        assert selection.notes == ()


@pytest.fixture(scope="module")
def lesion_model(models_directory):
    model_set = load_nnunet_models(ModelSetConfig(lesions={"path": models_directory / "totalseg-lesions"}))
    (model,) = model_set.models["lesions"]
    label_by_intensity(model)
    return model


def test_single_phase_model_adds_nodules_seen_only_in_the_arterial_phase(lesion_model):
    portal = build_volume((np.s_[4:8, 4:8, 4:8], 1))
    nodule_box = np.s_[9:12, 20:24, 20:24]
    arterial = build_volume((np.s_[3:9, 3:9, 3:9], 1), (nodule_box, 1))
    phases = {Phase.PORTAL: RegisteredVolume(portal), Phase.ARTERIAL: RegisteredVolume(arterial)}
    mask, is_from_arterial = predict_lesion_mask(lesion_model, phases, Phase.PORTAL, build_mask(np.s_[:]))
    assert np.array_equal(mask.voxels, (portal.voxels > 0) | build_mask(nodule_box).voxels)
    assert is_from_arterial


@pytest.mark.parametrize(
    ("nodule_box", "fragment_box"),
    [(np.s_[3:11, 3:11, 3:11], np.s_[4:6, 4:6, 4:6]), (np.s_[4:6, 4:6, 4:7], np.s_[4:5, 4:5, 4:7])],
    ids=["small part of the nodule", "below the smallest lesion volume"],
)
def test_fragment_in_the_reference_phase_does_not_remove_an_arterial_nodule(lesion_model, nodule_box, fragment_box):
    phases = {
        Phase.PORTAL: RegisteredVolume(build_volume((fragment_box, 1))),
        Phase.ARTERIAL: RegisteredVolume(build_volume((nodule_box, 1))),
    }
    mask, _ = predict_lesion_mask(lesion_model, phases, Phase.PORTAL, build_mask(np.s_[:]))
    assert np.array_equal(mask.voxels, build_mask(nodule_box).voxels)


def test_vein_label_of_the_ct_vessel_model_reaches_the_segmentation_without_its_tumour_label(models_directory):
    config = ModelSetConfig(
        ct={
            "liver": {"path": models_directory / "totalseg-ct-liver"},
            "lesions": {"path": models_directory / "totalseg-ct-lesions"},
            "vessels": {"path": models_directory / "totalseg-ct-vessels"},
        }
    )
    segmenter = load_segmenter(config)
    for task in ("liver", "lesions", "vessels"):
        label_by_intensity(segmenter.nnunet_models.models[task][0])
    vein_box = np.s_[6:9, 6:9, 4:28]
    image = build_volume((np.s_[2:14, 2:24, 2:30], 5), (vein_box, 1), (np.s_[6:10, 14:18, 8:12], 2))
    phases = {Phase.PORTAL: RegisteredVolume(image)}
    segmentation = segmenter.segment(phases, Phase.PORTAL, build_volume((np.s_[:], 1)), Modality.CT)
    assert np.array_equal(segmentation.structures.portal_vein.resample(GRID).voxels, build_mask(vein_box).voxels)


def test_vein_label_of_an_organ_model_reaches_the_segmentation(models_directory):
    segmenter = load_segmenter(ModelSetConfig(mr={"liver": {"path": models_directory / "totalseg-liver-v3"}}))
    label_by_intensity(segmenter.nnunet_models.models["liver"][0])
    vein_box = np.s_[6:9, 26:29, 4:28]
    phases = {Phase.PORTAL: RegisteredVolume(build_volume((np.s_[2:14, 2:24, 2:30], 5), (vein_box, 25)))}
    segmentation = segmenter.segment(phases, Phase.PORTAL, build_volume((np.s_[:], 1)), Modality.MR)
    assert segmentation.structures.portal_vein.resample(GRID).voxels[vein_box].all()


def test_unclassified_veins_join_the_nearer_tree():
    bundled = StructureMasks(build_mask(np.s_[2:5, 4:7, 4:12]), build_mask(np.s_[11:14, 24:27, 4:12]))
    portal_branch = np.s_[2:5, 4:7, 12:20]
    hepatic_branch = np.s_[11:14, 24:27, 12:20]
    veins = Volume(build_mask(portal_branch).voxels | build_mask(hepatic_branch).voxels, GRID)
    merged = merge_structures(bundled, {}, veins)
    assert np.array_equal(merged.portal_vein.resample(GRID).voxels, build_mask(np.s_[2:5, 4:7, 4:20]).voxels)
    assert np.array_equal(merged.hepatic_veins.resample(GRID).voxels, build_mask(np.s_[11:14, 24:27, 4:20]).voxels)
