"""Second segmentation stage: lesions and a refined liver, from the available phases."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from processing.core.concurrency import map_in_threads
from processing.core.intensity import CT_WINDOW_HU, compute_log_ratio, is_hounsfield
from processing.core.masks import FOREGROUND_THRESHOLD, threshold_volume
from processing.core.phases import Modality, Phase, select_reference_phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, Grid, Volume
from processing.inference.model_package import ModelPackage
from processing.pipeline.multiphase.segmentation.coil_shading import estimate_excess_shading
from processing.pipeline.multiphase.segmentation.structures import STRUCTURE_NAMES

MARGIN_MM = 15
COARSE_SCALE_FACTOR = 2
"""A second pass multiplies the spacing by this, so that a large, faint mass fits into the receptive field."""
COARSE_INSET_MM = 3
MIN_MASS_ML = 20
"""Smaller components of the coarse pass are ignored."""
MIN_FINE_OVERLAP = 0.25
SUFFICIENT_FINE_OVERLAP = 0.75
MIN_FINE_CONFIDENCE = 0.85
DEFAULT_MIN_CONFIDENCE = 0.6
LONE_MR_MIN_CONFIDENCE = 0.55
"""In one MR volume, vessels and artifacts resemble faint lesions. Chosen on the validation split."""


@dataclass(frozen=True, eq=False)
class LesionProbabilities:
    """Probability maps on one grid."""

    liver: Volume
    lesions: Volume
    structures: Mapping[str, Volume] = field(default_factory=dict)
    """The entries of STRUCTURE_NAMES that the model predicts."""
    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    """A candidate with a lower confidence is at most a suggestion."""


@dataclass(frozen=True, eq=False)
class LesionModel:
    model: ModelPackage

    @property
    def min_confidence(self) -> float:
        return self.model.manifest.min_confidence or DEFAULT_MIN_CONFIDENCE

    def predict_lesions(
        self,
        phases: Mapping[Phase, RegisteredVolume],
        liver: Volume,
        modality: Modality | None,
        other_arterial: Sequence[RegisteredVolume] = (),
    ) -> LesionProbabilities:
        """Run the network at two scales around `liver`, the probability map of the first stage.

        Each volume of `other_arterial` replaces the arterial phase in one more pass, whose lesions are added.
        """
        liver_mask = threshold_volume(liver)
        grid = Grid.create_covering(liver_mask.compute_foreground_corners(), self.model.spacing, MARGIN_MM)
        liver = liver.resample(grid)
        reference = phases[select_reference_phase(phases)]
        shading = estimate_excess_shading(reference, liver) if modality is Modality.MR else None
        inputs = build_lesion_inputs(phases, liver, shading)
        refined_liver, fine_lesions, *structures = self.model.predict(inputs)
        coarse_lesions = self._predict_coarse_lesions(inputs, grid)
        for volume in other_arterial:
            inputs[_get_channel_index(Phase.ARTERIAL, phases)] = _normalize_phase(volume, liver, shading)
            fine_lesions = np.maximum(fine_lesions, self.model.predict(inputs)[1])
        self.model.release_memory()
        # The two stages make different errors at the liver's boundary, and their mean is more accurate than either.
        mean_liver = (refined_liver + inputs[-1]) / 2
        if structures:
            mean_liver = np.minimum(mean_liver, 1 - structures[STRUCTURE_NAMES.index("gallbladder")])
        is_lone_mr = modality is Modality.MR and len(phases) == 1
        return LesionProbabilities(
            liver=Volume(mean_liver, grid),
            lesions=_merge_scales(Volume(fine_lesions, grid), coarse_lesions),
            structures={name: Volume(voxels, grid) for name, voxels in zip(STRUCTURE_NAMES, structures, strict=False)},
            min_confidence=max(self.min_confidence, LONE_MR_MIN_CONFIDENCE) if is_lone_mr else self.min_confidence,
        )

    def _predict_coarse_lesions(self, inputs: Array, grid: Grid) -> Volume:
        spacing_mm = (grid.spacing * COARSE_SCALE_FACTOR).tolist()
        coarse_grid = Grid.create_covering(grid.corners, spacing_mm, margin_mm=-COARSE_INSET_MM)
        coarse_inputs = np.stack([Volume(channel, grid).resample(coarse_grid).voxels for channel in inputs])
        _, lesions, *_ = self.model.predict(coarse_inputs)
        return Volume(lesions, coarse_grid)


def build_lesion_inputs(phases: Mapping[Phase, RegisteredVolume], liver: Volume, shading: Array | None = None) -> Array:
    """Return one channel per Phase, relative to its liver median and 0 if absent, then the probability map `liver`.

    Every phase is divided by `shading`.
    """
    inputs = np.zeros((len(Phase) + 1, *liver.grid.shape), np.float32)

    def fill_channel(phase: Phase) -> None:
        inputs[_get_channel_index(phase, phases)] = _normalize_phase(phases[phase], liver, shading)

    map_in_threads(fill_channel, list(phases))
    inputs[-1] = liver.voxels
    return inputs


def _get_channel_index(phase: Phase, phases: Collection[Phase]) -> int:
    """A lone image of any phase uses the portal channel, through which the network saw every real single volume."""
    return list(Phase).index(phase if len(phases) > 1 else Phase.PORTAL)


def _normalize_phase(volume: RegisteredVolume, liver: Volume, shading: Array | None) -> Array:
    voxels = resample_intensities(volume, liver.grid)
    if shading is not None:
        voxels = voxels / shading
    liver_median = float(np.nanmedian(voxels[liver.voxels > FOREGROUND_THRESHOLD]))
    return np.nan_to_num(compute_log_ratio(voxels, max(liver_median, 1e-6)))


def resample_intensities(volume: RegisteredVolume, grid: Grid) -> Array:
    """Return `volume` on `grid`, with CT windowed to start at 0, and NaN where it has no image."""
    voxels = volume.resample_to(grid).voxels
    if is_hounsfield(volume.source):
        return voxels.clip(*CT_WINDOW_HU) - CT_WINDOW_HU[0]
    return voxels


def _merge_scales(fine: Volume, coarse: Volume) -> Volume:
    """Return `fine` with the masses of `coarse` that it does not segment."""
    merged = fine.voxels
    component_labels, _ = ndimage.label(coarse.voxels > FOREGROUND_THRESHOLD)
    volumes_ml = np.bincount(component_labels.ravel())[1:] * coarse.grid.voxel_ml
    for label in np.flatnonzero(volumes_ml >= MIN_MASS_ML) + 1:
        dilated_component = ndimage.maximum_filter(component_labels == label, 3)
        mass = coarse.with_voxels(coarse.voxels * dilated_component).resample(fine.grid).voxels
        if _is_mass_missed(merged[mass > FOREGROUND_THRESHOLD]):
            merged = np.maximum(merged, mass)
    return fine.with_voxels(merged)


def _is_mass_missed(fine_probabilities: Array) -> bool:
    """Return True if the fine pass covers little of a mass, or only part of it and with low confidence."""
    is_foreground = fine_probabilities > FOREGROUND_THRESHOLD
    overlap = is_foreground.mean()
    if overlap < MIN_FINE_OVERLAP:
        return True
    return bool(overlap < SUFFICIENT_FINE_OVERLAP and fine_probabilities[is_foreground].mean() < MIN_FINE_CONFIDENCE)
