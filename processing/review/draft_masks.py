"""Loads the masks of a draft, and stores changed ones so that lesions never overlap."""

import functools
from dataclasses import replace

import numpy as np

from processing.core.errors import InputError
from processing.core.masks import FOREGROUND_THRESHOLD, threshold_volume
from processing.core.volume import Volume, is_empty_box
from processing.pipeline.multiphase.external_masks import MAX_LESIONS
from processing.pipeline.multiphase.features.diameter import measure_longest_diameter
from processing.pipeline.multiphase.prior_matching import match_prior_observations
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentationMasks, SegmentedLesion
from processing.review.brush import combine_masks
from processing.review.case_store import MultiphaseCase
from processing.review.edits import Draft, DraftLesion
from processing.review.mask_editing.crops import pad_or_crop

MAX_CACHED_LIVER_MASKS = 2
MAX_CACHED_OUTLINES = 32
MIN_UNASSIGNED_FRACTION = 0.3
"""An added lesion needs more than this fraction of its volume outside the existing lesions."""


class DraftMaskStore:
    def __init__(self, case: MultiphaseCase) -> None:
        self.case = case
        self._load_liver_mask = functools.lru_cache(MAX_CACHED_LIVER_MASKS)(case.load_mask)
        self.load_outline = functools.lru_cache(MAX_CACHED_OUTLINES)(case.load_mask)
        """Return a shared outline, which the caller must not modify."""

    def load_lesion(self, entry: DraftLesion) -> SegmentedLesion:
        return SegmentedLesion(self.load_outline(entry.outline), entry.from_arterial)

    def load_masks(self, draft: Draft) -> SegmentationMasks:
        """Load the masks of `draft`, with the liver mask extended to include every lesion."""
        stored_liver_mask = self._load_liver_mask(draft.liver)
        liver_mask = stored_liver_mask.with_voxels(stored_liver_mask.voxels.copy())
        lesions = tuple(self.load_lesion(entry) for entry in draft.lesions)
        for lesion in lesions:
            liver_mask.voxels[liver_mask.grid.compute_bounding_box(lesion.outline.grid.corners)] |= lesion.mask.voxels
        return SegmentationMasks(liver_mask, lesions)

    def set_outline(self, draft: Draft, number: int, outline: Volume) -> Draft:
        """Return `draft` with `outline` for observation `number`, or without that observation if `outline` is empty."""
        if not (outline.voxels > FOREGROUND_THRESHOLD).any():
            return draft.replace_lesion(number, None)
        mask_id = self.case.save_mask(outline)
        if mask_id == draft.get_lesion(number).outline:
            return draft
        return draft.update_lesion(number, outline=mask_id, clicks=())

    def append_lesion(self, draft: Draft, lesion: SegmentedLesion, number: int | None = None) -> Draft:
        """Return `draft` with `lesion` as its last entry.

        `number` defaults to that of the prior observation that `lesion` matches, or else to the next unused one.
        """
        if len(draft.lesions) >= MAX_LESIONS:
            raise InputError(f"a case can have at most {MAX_LESIONS} observations")
        number = number or self.find_prior_number(draft, lesion) or draft.next_number
        mask_id = self.case.save_mask(lesion.outline)
        entry = DraftLesion(number=number, outline=mask_id, from_arterial=lesion.is_from_arterial)
        next_number = max(draft.next_number, number + 1)
        return draft.model_copy(update={"lesions": (*draft.lesions, entry), "next_number": next_number})

    def find_prior_number(self, draft: Draft, lesion: SegmentedLesion) -> int | None:
        """Return the number of the prior observation that matches `lesion`, among those that `draft` lacks."""
        prior = self.case.manifest.prior
        if not prior:
            return None
        draft_numbers = {entry.number for entry in draft.lesions}
        candidates = [observation for observation in prior.observations if observation.number not in draft_numbers]
        centre_mm = lesion.mask.compute_centroid()
        size_mm = measure_longest_diameter(lesion.outline).exact_mm
        (prior_observation,) = match_prior_observations(candidates, [centre_mm], [size_mm])
        return prior_observation.number if prior_observation else None

    def erase_from_other_lesions(self, draft: Draft, number: int, coverage: Volume) -> Draft:
        for entry in draft.lesions:
            outline = self.load_outline(entry.outline)
            if entry.number != number and count_overlapping_voxels(outline, coverage):
                draft = self.set_outline(
                    draft, entry.number, combine_masks(outline, coverage, self.case.grid, erase=True)
                )
        return draft

    def subtract_other_lesions(self, draft: Draft, number: int | None, outline: Volume) -> Volume:
        """Return `outline` without the voxels of the observations of `draft` other than `number`."""
        for entry in draft.lesions:
            mask = self.load_lesion(entry).mask
            if entry.number != number and count_overlapping_voxels(outline, mask):
                outline = combine_masks(
                    outline, mask.with_voxels(mask.voxels.astype(np.float32)), self.case.grid, erase=True
                )
        return outline

    def keep_unassigned_part(self, draft: Draft, lesion: SegmentedLesion) -> SegmentedLesion | None:
        """Return `lesion` without the lesions of `draft`, or None if at most MIN_UNASSIGNED_FRACTION remains."""
        remainder = replace(lesion, outline=self.subtract_other_lesions(draft, None, lesion.outline))
        return remainder if remainder.mask.volume_ml > MIN_UNASSIGNED_FRACTION * lesion.mask.volume_ml else None


def count_overlapping_voxels(first: Volume, second: Volume) -> int:
    """Count the voxels that are above FOREGROUND_THRESHOLD in two crops of one grid."""
    if is_empty_box(first.grid.compute_bounding_box(second.grid.corners)):
        return 0
    return int(np.count_nonzero(threshold_volume(first).voxels & pad_or_crop(threshold_volume(second), first.grid)))
