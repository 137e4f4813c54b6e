"""The segmentation models of an MRI or CT analysis, and the choice between bundled and nnU-Net models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from processing.core.masks import threshold_volume
from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Volume
from processing.inference.config import ModelConfig, ModelSetConfig
from processing.inference.model_package import BUNDLED_WEIGHTS_DIRECTORY, ModelPackage, ModelTask, find_model_directory
from processing.pipeline.multiphase.segmentation.couinaud import CouinaudModel
from processing.pipeline.multiphase.segmentation.lesions import LesionModel, LesionProbabilities
from processing.pipeline.multiphase.segmentation.nnunet_set import (
    NnUnetModelSet,
    load_nnunet_models,
    merge_structures,
    predict_lesion_mask,
)
from processing.pipeline.multiphase.segmentation.organs import OrganModel
from processing.pipeline.multiphase.segmentation.postprocessing import LesionCandidate, SegmentationMasks, build_masks
from processing.pipeline.multiphase.segmentation.structures import StructureMasks, build_structure_masks

WARM_UP_SHAPE = (16, 32, 32)
MAX_SUGGESTIONS = 5


@dataclass(frozen=True, eq=False)
class Segmentation:
    masks: SegmentationMasks
    model_names: tuple[str, str]
    """The models that segmented the liver and the lesions."""
    notes: tuple[str, ...] = ()
    structures: StructureMasks = field(default_factory=StructureMasks)
    candidates: tuple[LesionCandidate, ...] = ()
    """The lesions of `masks` and the near misses, with their confidence."""
    lesion_probabilities: Volume | None = None
    """The lesion model's output on its own grid, which guides a reader's clicks."""

    @property
    def suggestions(self) -> tuple[LesionCandidate, ...]:
        """The most confident near misses, in descending order. They are not in `masks`."""
        rejected = [candidate for candidate in self.candidates if not candidate.is_accepted]
        return tuple(sorted(rejected, key=lambda candidate: -candidate.confidence)[:MAX_SUGGESTIONS])


@dataclass(frozen=True)
class Segmenter:
    organ_model: OrganModel
    """Runs on every volume before its phase is known, so an nnU-Net model never replaces it."""
    lesion_model: LesionModel
    couinaud_model: CouinaudModel
    nnunet_models: NnUnetModelSet

    @property
    def model_names(self) -> tuple[str, ...]:
        """The configured liver, lesion and Couinaud models."""
        return (
            self.nnunet_models.join_names("liver") or self.organ_model.model.name,
            self.nnunet_models.join_names("lesions") or self.lesion_model.model.name,
            self.nnunet_models.join_names("segments") or self.couinaud_model.model.name,
        )

    def predict_couinaud_segments(
        self, phases: Mapping[Phase, RegisteredVolume], reference_phase: Phase, liver_mask: Volume, modality: Modality
    ) -> tuple[Volume, str]:
        """Return the segment label map and the name of the model that predicted it."""
        nnunet_model = self.nnunet_models.select_model("segments", phases, modality).model
        if nnunet_model:
            return nnunet_model.predict_labels(phases, reference_phase, liver_mask), nnunet_model.name
        return self.couinaud_model.predict_segments(liver_mask), self.couinaud_model.model.name

    def warm_up(self) -> None:
        """Initialise the inference engines, so that the first study does not wait for them."""
        for model in (self.organ_model.model, self.lesion_model.model, self.couinaud_model.model):
            model.predict(np.zeros((model.manifest.architecture.inputs, *WARM_UP_SHAPE), np.float32))

    def segment(
        self,
        phases: Mapping[Phase, RegisteredVolume],
        reference_phase: Phase,
        initial_liver: Volume,
        modality: Modality | None,
        other_arterial: Sequence[RegisteredVolume] = (),
    ) -> Segmentation:
        """Segment the liver and lesions. `initial_liver` is the probability map of `organ_model`.

        `other_arterial` holds further arterial volumes, which `lesion_model` also searches for lesions.
        """
        grid = phases[reference_phase].source.grid
        liver_selection = self.nnunet_models.select_model("liver", phases, modality)
        lesion_selection = self.nnunet_models.select_model("lesions", phases, modality)
        vessel_selection = self.nnunet_models.select_model("vessels", phases, modality)
        liver_model = liver_selection.model
        lesion_model = lesion_selection.model
        model_names = ((liver_model or self.organ_model.model).name, (lesion_model or self.lesion_model.model).name)
        notes = liver_selection.notes + lesion_selection.notes + vessel_selection.notes

        liver = initial_liver
        structure_masks: dict[str, Volume] = {}
        if liver_model:
            predicted_liver, structure_masks = liver_model.predict_structures(
                phases, reference_phase, threshold_volume(initial_liver)
            )
            liver = _to_probabilities(predicted_liver)
        liver_mask = threshold_volume(liver)
        if not liver_mask.voxels.any():
            return Segmentation(SegmentationMasks(Volume(np.zeros(grid.shape, bool), grid), ()), model_names, notes)

        if lesion_model:
            lesion_mask, is_from_arterial = predict_lesion_mask(lesion_model, phases, reference_phase, liver_mask)
            probabilities = LesionProbabilities(liver.resample(grid), _to_probabilities(lesion_mask))
        else:
            probabilities = self.lesion_model.predict_lesions(phases, liver, modality, other_arterial)
            is_from_arterial = Phase.ARTERIAL in phases
        fixed_liver_mask = liver_mask if liver_model else None
        masks, candidates = build_masks(probabilities, grid, fixed_liver_mask, is_from_arterial=is_from_arterial)
        structures = merge_structures(build_structure_masks(probabilities.structures, grid), structure_masks)
        if vessel_selection.model:
            veins, named_veins = vessel_selection.model.predict_structures(phases, reference_phase, liver_mask)
            structures = merge_structures(structures, named_veins, veins)
        return Segmentation(masks, model_names, notes, structures, candidates, probabilities.lesions)


def load_segmenter(config: ModelSetConfig) -> Segmenter:
    return Segmenter(
        organ_model=OrganModel(_load_package(config.liver, "liver")),
        lesion_model=LesionModel(_load_package(config.lesions, "lesions")),
        couinaud_model=CouinaudModel(_load_package(config.segments, "segments")),
        nnunet_models=load_nnunet_models(config),
    )


def _load_package(config: ModelConfig | None, task: ModelTask) -> ModelPackage:
    """Return the package at `config.path`, or the bundled one if `config` is None or names an nnU-Net model."""
    custom_directory = find_model_directory(config.path, task) if config else None
    return ModelPackage.load(custom_directory or BUNDLED_WEIGHTS_DIRECTORY / task, task)


def _to_probabilities(mask: Volume) -> Volume:
    return mask.with_voxels(mask.voxels.astype(np.float32))
