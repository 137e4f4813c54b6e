"""The nnU-Net models that a site has configured, and their use of phases and vein labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Volume
from processing.inference.config import ModelSetConfig, NnUnetTask
from processing.inference.model_package import find_model_directory
from processing.pipeline.multiphase.segmentation.nnunet_model import NnUnetModel
from processing.pipeline.multiphase.segmentation.postprocessing import MIN_LESION_ML
from processing.pipeline.multiphase.segmentation.structures import StructureMasks, build_structure_masks

TASKS: tuple[NnUnetTask, ...] = ("liver", "lesions", "segments", "vessels")
VEIN_NAMES = ("portal_vein", "hepatic_veins")
MIN_REFERENCE_FRACTION = 1 / 8
"""The part of an arterial lesion's volume, for half its diameter, from which the reference phase outlines it."""


@dataclass(frozen=True)
class ModelSelection:
    model: NnUnetModel | None
    """None if the bundled network is to be used."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class NnUnetModelSet:
    models: Mapping[NnUnetTask, tuple[NnUnetModel, ...]]
    """Per task in order of precedence: those for one modality, then the general one."""

    def select_model(self, task: NnUnetTask, phases: Collection[Phase], modality: Modality | None) -> ModelSelection:
        """Return the first model for `task` that can run, or a note on why none can."""
        # A volume of unknown modality is not in Hounsfield units, so a CT model gives way to any other.
        models = sorted(self.models[task], key=lambda model: modality is None and model.modality is Modality.CT)
        notes = []
        for model in models:
            incompatibility = model.find_incompatibility(phases, modality)
            if not incompatibility:
                return ModelSelection(model)
            notes.append(f"the model {model.name} {incompatibility}, so the bundled model was used")
        return ModelSelection(None, tuple(notes))

    def join_names(self, task: NnUnetTask) -> str:
        return "+".join(model.name for model in self.models[task])


def load_nnunet_models(config: ModelSetConfig) -> NnUnetModelSet:
    models: dict[NnUnetTask, tuple[NnUnetModel, ...]] = {}
    for task in TASKS:
        task_configs = []
        for modality, modality_config in ((Modality.CT, config.ct), (Modality.MR, config.mr)):
            if task_config := getattr(modality_config, task):
                task_configs.append(task_config.model_copy(update={"modality": modality}))
        general_config = getattr(config, task)
        if general_config and (task == "vessels" or not find_model_directory(general_config.path, task)):
            task_configs.append(general_config)
        models[task] = tuple(NnUnetModel(task_config, task) for task_config in task_configs)
    return NnUnetModelSet(models)


def predict_lesion_mask(
    model: NnUnetModel, phases: Mapping[Phase, RegisteredVolume], reference_phase: Phase, liver_mask: Volume
) -> tuple[Volume, bool]:
    """Return the lesion mask on the reference grid, and whether the arterial phase contributed to it.

    A model that takes one volume of any phase also runs on the arterial phase, where alone some nodules are visible.
    """
    mask = model.predict_mask(phases, reference_phase, liver_mask)
    is_from_arterial = reference_phase is Phase.ARTERIAL or Phase.ARTERIAL in model.channels
    if is_from_arterial or model.channels != ("reference",) or Phase.ARTERIAL not in phases:
        return mask, is_from_arterial
    arterial_mask = model.predict_mask(phases, reference_phase, liver_mask, input_phase=Phase.ARTERIAL)
    is_arterial_only = _select_arterial_only_lesions(arterial_mask, mask)
    return mask.with_voxels(mask.voxels | is_arterial_only), bool(is_arterial_only.any())


def _select_arterial_only_lesions(arterial_mask: Volume, reference_mask: Volume) -> np.ndarray:
    """Return the components of `arterial_mask` of which `reference_mask` has at most a fragment.

    A lesion seen in both phases keeps its reference outline, because arterial enhancement overstates the size.
    """
    component_labels, component_count = ndimage.label(arterial_mask.voxels)
    voxel_counts = np.bincount(component_labels[arterial_mask.voxels], minlength=component_count + 1)
    overlap_counts = np.bincount(component_labels[reference_mask.voxels], minlength=component_count + 1)
    min_overlap_counts = np.maximum(MIN_REFERENCE_FRACTION * voxel_counts, MIN_LESION_ML / arterial_mask.grid.voxel_ml)
    return arterial_mask.voxels & (overlap_counts < min_overlap_counts)[component_labels]


def merge_structures(
    bundled: StructureMasks, masks: Mapping[str, Volume], unclassified_veins: Volume | None = None
) -> StructureMasks:
    """Add `masks`, keyed by structure name and on the reference grid, to the bundled network's structures.

    Each voxel of `unclassified_veins` joins the nearer of the two vein trees, or the portal vein if neither was found.
    """
    reference_volume = next(iter(masks.values()), unclassified_veins)
    if reference_volume is None:
        return bundled
    grid = reference_volume.grid
    merged = {}
    for name in {*masks, *VEIN_NAMES}:
        merged[name] = masks[name].voxels.copy() if name in masks else np.zeros(grid.shape, bool)
        if bundled_mask := getattr(bundled, name):
            merged[name] |= bundled_mask.resample(grid).voxels > FOREGROUND_THRESHOLD
    if unclassified_veins is not None and unclassified_veins.voxels.any():
        is_hepatic = _find_nearer_to_hepatic_veins(unclassified_veins, merged["portal_vein"], merged["hepatic_veins"])
        merged["hepatic_veins"] |= is_hepatic
        merged["portal_vein"] |= unclassified_veins.voxels & ~is_hepatic
    structure_probabilities = {
        name: Volume(mask.astype(np.float32), grid) for name, mask in merged.items() if mask.any()
    }
    structures = build_structure_masks(structure_probabilities, grid)
    return replace(bundled, **{name: getattr(structures, name) for name in structure_probabilities})


def _find_nearer_to_hepatic_veins(veins: Volume, portal_mask: np.ndarray, hepatic_mask: np.ndarray) -> np.ndarray:
    is_hepatic = np.zeros_like(veins.voxels)
    box = ndimage.find_objects((veins.voxels | portal_mask | hepatic_mask).view(np.uint8))[0]
    if hepatic_mask.any():
        is_unknown = ~(portal_mask[box] | hepatic_mask[box])
        nearest = ndimage.distance_transform_edt(
            is_unknown, veins.grid.spacing, return_distances=False, return_indices=True
        )
        is_hepatic[box] = veins.voxels[box] & hepatic_mask[box][tuple(nearest)]
    return is_hepatic
