"""Organ segmentation and preview of each stack that could be a contrast phase."""

import functools
from dataclasses import dataclass, fields

import numpy as np

from processing.core.errors import InputError
from processing.core.volume import Grid, Volume
from processing.dicom.decoded_volumes import DecodedVolumeCache
from processing.dicom.stacks import Stack
from processing.pipeline.multiphase.phases.organ_enhancement import OrganEnhancement, measure_organ_enhancement
from processing.pipeline.multiphase.phases.phase_classifier import MAX_VOLUMES
from processing.pipeline.multiphase.segmentation.coverage import Coverage, measure_coverage
from processing.pipeline.multiphase.segmentation.organs import OrganModel, OrganProbabilities

PREVIEW_SPACING_MM = (3.0, 2.0, 2.0)
PREVIEW_MARGIN_BELOW_LIVER_MM = 60
PREVIEW_MARGIN_ABOVE_LIVER_MM = 30
PREVIEW_INSET_MM = 1.5
ORGAN_MARGIN_MM = 150


@dataclass(frozen=True, eq=False)
class PhaseCandidate:
    stack: Stack
    preview: Volume
    """The liver region at PREVIEW_SPACING_MM, which is sufficient for phase classification and registration."""
    organs: OrganProbabilities
    coverage: Coverage

    @functools.cached_property
    def enhancement(self) -> OrganEnhancement:
        return measure_organ_enhancement(self.preview, self.organs)


class PhaseCandidateCache:
    """A thread-safe LRU cache of the candidates of one study.

    The node selects series each time that a study receives instances, and again to analyse it.
    """

    def __init__(self) -> None:
        self.decoded_volumes = DecodedVolumeCache()
        self._build_cached = functools.lru_cache(MAX_VOLUMES)(build_phase_candidate)

    def get_candidate(self, stack: Stack, organ_model: OrganModel) -> PhaseCandidate:
        """Return the cached result of `build_phase_candidate`. Errors are not cached."""
        return self._build_cached(stack, organ_model, self.decoded_volumes)


def build_phase_candidate(
    stack: Stack, organ_model: OrganModel, decoded_volumes: DecodedVolumeCache | None = None
) -> PhaseCandidate:
    """Load `stack` and segment its organs. Raise InputError if it cannot be decoded or contains no liver."""
    image = (decoded_volumes or DecodedVolumeCache()).load_preview(stack)
    organs = organ_model.predict_organs(image)
    if not organs.is_liver_detected:
        raise InputError("no liver was found in it")
    preview = _build_preview(image, organs.liver_mask)
    return PhaseCandidate(stack, preview, _crop_to_abdomen(organs), measure_coverage(stack, organs.liver))


def _crop_to_abdomen(organs: OrganProbabilities) -> OrganProbabilities:
    """Copy the slices near the liver, so that the cache does not hold the maps of a whole body."""
    margins_mm = (ORGAN_MARGIN_MM, np.inf, np.inf)
    box = organs.liver.grid.compute_bounding_box(organs.liver_mask.compute_foreground_corners(), margins_mm)
    maps = {field.name: getattr(organs, field.name) for field in fields(organs)}
    return OrganProbabilities(
        **{name: Volume(volume.voxels[box].copy(), volume.grid.crop(box)) for name, volume in maps.items() if volume}
    )


def _build_preview(image: Volume, liver_mask: Volume) -> Volume:
    corners_mm = image.grid.corners.copy()
    image_z_mm = corners_mm[:, 2]
    liver_z_mm = np.clip(liver_mask.compute_foreground_corners()[:, 2], image_z_mm.min(), image_z_mm.max())
    corners_mm[:, 2] = image_z_mm.clip(
        liver_z_mm.min() - PREVIEW_MARGIN_BELOW_LIVER_MM, liver_z_mm.max() + PREVIEW_MARGIN_ABOVE_LIVER_MM
    )
    grid = Grid.create_covering(corners_mm, PREVIEW_SPACING_MM, margin_mm=-PREVIEW_INSET_MM)
    return image.resample(grid, fill_value=float(image.voxels[0, 0, 0]))
