"""Maps points and masks from one CT or MRI case to another case of the same study."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from processing.core.masks import threshold_volume
from processing.core.volume import Array, Grid, Volume, is_empty_box
from processing.pipeline.multiphase.phases.phase_candidates import PREVIEW_SPACING_MM
from processing.pipeline.multiphase.registration import FixedImage
from processing.review.case_store import MultiphaseCase

REGISTRATION_MARGIN_MM = 20


@dataclass(frozen=True)
class CaseMapping:
    source: MultiphaseCase
    target: MultiphaseCase

    @property
    def has_same_reference(self) -> bool:
        manifests = (self.source.manifest, self.target.manifest)
        return len({manifest.phase_stack_ids[manifest.reference_phase] for manifest in manifests}) == 1

    @cached_property
    def _forward_transform(self) -> sitk.Transform:
        return sitk.Transform() if self.has_same_reference else _register_references(self.source, self.target)

    def map_point(self, point_mm: Array) -> Array:
        return np.array(self._forward_transform.TransformPoint(point_mm.tolist()))

    def transfer_outline(self, mask_id: str) -> str | None:
        """Store a lesion's outline in `target`, shifted with its centre. Return its id, or None if it is off the grid.

        A shift by whole voxels keeps the lesion's size, which interpolation between thick slices would reduce.
        """
        outline = self.source.load_mask(mask_id)
        grid = self.target.grid
        centre_mm = threshold_volume(outline).compute_centroid()
        origin_indices = np.rint(
            grid.map_patient_to_indices(outline.grid.origin + self.map_point(centre_mm) - centre_mm)
        )
        shifted_grid = Grid(outline.grid.shape, grid.map_indices_to_patient(origin_indices), outline.grid.axes)
        box = grid.compute_bounding_box(shifted_grid.corners)
        if is_empty_box(box):
            return None
        return self._save_unless_empty(Volume(outline.voxels, shifted_grid).resample(grid.crop(box), antialias=False))

    def transfer_liver_mask(self, mask_id: str) -> str | None:
        """Store a liver mask in `target`, deformed with the liver. Return its id, or None if it is off the grid."""
        transform = None if self.has_same_reference else _register_references(self.target, self.source)
        return self._save_unless_empty(self.source.load_mask(mask_id).resample(self.target.grid, transform))

    def _save_unless_empty(self, mask: Volume) -> str | None:
        return self.target.save_mask(mask) if threshold_volume(mask).voxels.any() else None


def _register_references(fixed: MultiphaseCase, moving: MultiphaseCase) -> sitk.Transform:
    """Return the transform from points of `fixed` to points of `moving`.

    If the registration fails, it is the translation between the centroids of the two livers.
    """
    fixed_image, fixed_liver = _load_preview(fixed)
    moving_image, moving_liver = _load_preview(moving)
    registration = FixedImage(fixed_image, fixed_liver).register(moving_image, moving_liver)
    if not registration.failure_reason:
        return registration.transform
    fixed_centre_mm, moving_centre_mm = (
        threshold_volume(liver).compute_centroid() for liver in (fixed_liver, moving_liver)
    )
    return sitk.TranslationTransform(3, (moving_centre_mm - fixed_centre_mm).tolist())


def _load_preview(case: MultiphaseCase) -> tuple[Volume, Volume]:
    """Return the reference image and the automatic liver's probabilities around the liver, at PREVIEW_SPACING_MM."""
    liver_mask = case.load_mask(case.automatic_draft.liver)
    box = case.grid.compute_bounding_box(liver_mask.compute_foreground_corners(), REGISTRATION_MARGIN_MM)
    grid = Grid.create_covering(case.grid.crop(box).corners, PREVIEW_SPACING_MM, -max(PREVIEW_SPACING_MM) / 2)
    liver_mask = liver_mask.crop(box)
    liver = liver_mask.with_voxels(liver_mask.voxels.astype(np.float32))
    return case.reference_volume.resample(grid), liver.resample(grid)
