"""A labelled exam at its original resolution, and its conversion to a TrainingCase."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from processing.core.intensity import estimate_tissue_level, is_hounsfield, prepare_intensities
from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.phases import Phase, select_reference_phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, Grid, Volume
from processing.offline.training.cases import LIVER_LEVEL, NOT_IMAGED, CaseInfo, Structure, TrainingCase
from processing.pipeline.multiphase.segmentation.lesions import resample_intensities

MIN_NATIVE_SPACING_RATIO = 0.8
"""An axis keeps its voxels, and so its noise, unless its spacing is below this fraction of the network's."""
BODY_SPACING_MM = (5, 3, 3)
BODY_MIN_HU = -400
BODY_MIN_TISSUE_FRACTION = 0.15


@dataclass(frozen=True, eq=False)
class LabelledExam:
    info: CaseInfo
    phases: Mapping[Phase, RegisteredVolume]
    masks: Mapping[Structure, Volume]
    """Boolean masks, which may have different grids."""

    @property
    def reference_phase(self) -> Phase:
        return select_reference_phase(self.phases)

    @property
    def reference_image(self) -> Volume:
        return self.phases[self.reference_phase].source

    def get_mask(self, structure: Structure) -> Array:
        """Return the mask on the grid of `reference_image`; empty if the exam has none."""
        grid = self.reference_image.grid
        if structure not in self.masks:
            return np.zeros(grid.shape, bool)
        return self.masks[structure].resample(grid).voxels

    def add_masks(self, masks: Mapping[Structure, Volume], complete: Collection[Structure]) -> LabelledExam:
        """Return a copy with `masks`, in which the structures of `complete` count as labelled."""
        info = self.info.model_copy(update={"labelled": self.info.labelled | set(complete)})
        return replace(self, info=info, masks={**self.masks, **masks})


def build_training_case(
    exam: LabelledExam, spacing_mm: tuple[float, float, float], liver_margin_mm: float | None
) -> TrainingCase:
    """Resample `exam` for a network with `spacing_mm`, cropped to the liver unless `liver_margin_mm` is None."""
    body = _segment_body(exam.reference_image)
    if liver_margin_mm is None:
        grid = _build_case_grid(exam.reference_image.grid, spacing_mm, body, 10)
    else:
        grid = _build_case_grid(exam.reference_image.grid, spacing_mm, exam.masks[Structure.LIVER], liver_margin_mm)
    masks = np.zeros(grid.shape, np.int16)
    for structure, mask in {**exam.masks, Structure.BODY: body}.items():
        fraction = mask.with_voxels(mask.voxels.astype(np.float32)).resample(grid).voxels
        masks[fraction >= FOREGROUND_THRESHOLD] |= 1 << structure
    liver = (masks & (1 << Structure.LIVER)).astype(bool)
    masks[liver] |= 1 << Structure.BODY
    images = np.stack([_quantize(volume, grid, liver) for volume in exam.phases.values()])
    slice_mm, row_mm, column_mm = grid.spacing.tolist()
    return TrainingCase(
        exam.info, tuple(exam.phases), (slice_mm, row_mm, column_mm), torch.from_numpy(images), torch.from_numpy(masks)
    )


def _build_case_grid(native: Grid, spacing_mm: tuple[float, float, float], mask: Volume, margin_mm: float) -> Grid:
    """Return an axial grid around `mask` within `native`, on the voxel centres of `native` where possible."""
    native_spacing_mm = np.abs(native.axes).max(axis=1)[::-1]
    is_too_fine = native_spacing_mm < MIN_NATIVE_SPACING_RATIO * np.array(spacing_mm)
    region = native.crop(native.compute_bounding_box(mask.compute_foreground_corners(), margin_mm))
    grid = Grid.create_covering(region.corners, np.where(is_too_fine, spacing_mm, native_spacing_mm).tolist())
    # Rounding up would put the outermost voxels of a resampled axis outside the image.
    shape = np.array(grid.shape) - is_too_fine
    return Grid.create_axial(grid.corners.mean(0), shape.tolist(), grid.spacing.tolist())


def _segment_body(image: Volume) -> Volume:
    grid = Grid.create_covering(image.grid.corners, BODY_SPACING_MM)
    if is_hounsfield(image):
        return Volume(image.resample(grid, fill_value=BODY_MIN_HU).voxels > BODY_MIN_HU, grid)
    voxels = prepare_intensities(image).resample(grid).voxels
    tissue = voxels > BODY_MIN_TISSUE_FRACTION * estimate_tissue_level(voxels)
    filled = ndimage.binary_fill_holes(ndimage.maximum_filter(tissue, (3, 5, 5)), axes=(1, 2))
    return Volume(ndimage.minimum_filter(filled, (1, 5, 5)), grid)


def _quantize(volume: RegisteredVolume, grid: Grid, liver: Array) -> Array:
    voxels = resample_intensities(volume, grid)
    level = float(np.nanmedian(voxels[liver])) if liver.any() else estimate_tissue_level(np.nan_to_num(voxels))
    values = np.rint(voxels * (LIVER_LEVEL / max(level, 1e-6))).clip(0, NOT_IMAGED - 1)
    return np.nan_to_num(values, nan=NOT_IMAGED).astype(np.uint8)
