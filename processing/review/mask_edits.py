"""Applies the edits that change the masks of a CT or MRI draft."""

import numpy as np

from processing.core.errors import InputError
from processing.core.masks import threshold_volume
from processing.core.volume import Volume
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentedLesion
from processing.review.brush import combine_masks, rasterize_stroke
from processing.review.draft_masks import DraftMaskStore
from processing.review.edit_guards import require_click_near_lesion, require_seed_in_liver, require_stroke_near_lesion
from processing.review.edits import (
    LIVER_NUMBER,
    AddLesionEdit,
    Draft,
    InterpolateEdit,
    MaskEdit,
    MergeEdit,
    PaintEdit,
    RefineEdit,
    RefinementClick,
    SpherePaintEdit,
    SplitEdit,
    SuggestionEdit,
)
from processing.review.mask_editing.clicks import Click, segment_from_clicks
from processing.review.mask_editing.geometry import (
    interpolate_slices,
    merge_outlines,
    rasterize_spherical_stroke,
    split_outline,
)
from processing.review.new_lesion import segment_new_lesion

OVERLAP_MESSAGE = "an observation is already there; change it with the brush"


class MaskEditor:
    def __init__(self, masks: DraftMaskStore) -> None:
        self._masks = masks
        self._case = masks.case

    def apply_edit(self, draft: Draft, edit: MaskEdit) -> Draft:
        match edit:
            case PaintEdit() | SpherePaintEdit():
                return self._paint(draft, edit)
            case AddLesionEdit():
                return self._add_lesion(draft, edit)
            case SuggestionEdit():
                return self._accept_suggestion(draft, edit)
            case RefineEdit():
                return self._refine_lesion(draft, edit)
            case InterpolateEdit():
                return self._interpolate_lesion(draft, edit)
            case SplitEdit():
                return self._split_lesion(draft, edit)
            case MergeEdit():
                return self._merge_lesions(draft, edit)

    def _load_outline(self, draft: Draft, number: int) -> Volume:
        return self._masks.load_outline(draft.get_lesion(number).outline)

    def _paint(self, draft: Draft, edit: PaintEdit | SpherePaintEdit) -> Draft:
        grid = self._case.grid
        if isinstance(edit, PaintEdit):
            coverage = rasterize_stroke(edit, grid)
        else:
            points = np.clip(edit.points, -1, grid.shape)
            coverage = rasterize_spherical_stroke(points, edit.radius_mm, grid)
        if not coverage:
            raise InputError("the stroke is outside the images")
        if edit.number == LIVER_NUMBER:
            return self._paint_liver(draft, coverage, erase=edit.erase)
        outline = self._load_outline(draft, edit.number)
        if not edit.erase:
            require_stroke_near_lesion(coverage, outline, grid, edit.number)
            draft = self._masks.erase_from_other_lesions(draft, edit.number, coverage)
        return self._masks.set_outline(draft, edit.number, combine_masks(outline, coverage, grid, erase=edit.erase))

    def _paint_liver(self, draft: Draft, coverage: Volume, *, erase: bool) -> Draft:
        liver_mask = combine_masks(self._case.load_mask(draft.liver), coverage, self._case.grid, erase=erase)
        if not liver_mask.voxels.any():
            raise InputError("the stroke would erase the whole liver mask")
        return draft.model_copy(update={"liver": self._case.save_mask(liver_mask)})

    def _replace_outline(self, draft: Draft, number: int, outline: Volume) -> Draft:
        """Give observation `number` the part of `outline` that no other observation has."""
        outline = self._masks.subtract_other_lesions(draft, number, outline)
        if not threshold_volume(outline).voxels.any():
            raise InputError(f"nothing would remain of observation {number}; use Delete to remove it")
        return self._masks.set_outline(draft, number, outline)

    def _refine_lesion(self, draft: Draft, edit: RefineEdit) -> Draft:
        outline = self._load_outline(draft, edit.number)
        require_click_near_lesion(self._case.grid.map_indices_to_patient(edit.click.point), outline, edit.number)
        clicks = (*draft.get_lesion(edit.number).clicks, edit.click)
        refined_outline = segment_from_clicks(
            self._case.context,
            self._masks.load_masks(draft).liver,
            [Click(click.point, click.is_positive) for click in clicks],
            outline,
        )
        return self._replace_outline(draft, edit.number, refined_outline).update_lesion(edit.number, clicks=clicks)

    def _interpolate_lesion(self, draft: Draft, edit: InterpolateEdit) -> Draft:
        outline = interpolate_slices(self._load_outline(draft, edit.number), self._case.grid, edit.slices)
        return self._replace_outline(draft, edit.number, outline)

    def _split_lesion(self, draft: Draft, edit: SplitEdit) -> Draft:
        """Keep the number and the overrides, other than sizes, for the first part."""
        entry = draft.get_lesion(edit.number)
        points = np.array(edit.points) if edit.points else None
        first_outline, *other_outlines = split_outline(self._load_outline(draft, edit.number), self._case.grid, points)
        draft = _clear_size_overrides(self._masks.set_outline(draft, edit.number, first_outline), edit.number)
        for outline in other_outlines:
            if lesion := self._masks.keep_unassigned_part(draft, SegmentedLesion(outline, entry.from_arterial)):
                draft = self._masks.append_lesion(draft, lesion)
        return draft

    def _merge_lesions(self, draft: Draft, edit: MergeEdit) -> Draft:
        """Keep the overrides of `edit.number`, other than sizes, and tumour in vein of either observation."""
        if edit.number == edit.other_number:
            raise InputError("choose another observation to merge with")
        outlines = [self._load_outline(draft, number) for number in (edit.number, edit.other_number)]
        if draft.get_lesion(edit.other_number).overrides.tumour_in_vein:
            overrides = draft.get_lesion(edit.number).overrides.model_copy(update={"tumour_in_vein": True})
            draft = draft.update_lesion(edit.number, overrides=overrides)
        draft = _clear_size_overrides(draft.replace_lesion(edit.other_number, None), edit.number)
        return self._replace_outline(draft, edit.number, merge_outlines(outlines, self._case.grid))

    def _accept_suggestion(self, draft: Draft, edit: SuggestionEdit) -> Draft:
        suggestions = self._case.manifest.suggestions
        if edit.index >= len(suggestions):
            raise InputError(f"there is no suggestion {edit.index}")
        suggestion = suggestions[edit.index]
        lesion = SegmentedLesion(self._case.load_mask(suggestion.outline), suggestion.from_arterial)
        return self._masks.append_lesion(draft, self._require_unassigned_part(draft, lesion))

    def _add_lesion(self, draft: Draft, edit: AddLesionEdit) -> Draft:
        context = self._case.context
        masks = self._masks.load_masks(draft)
        row, column = np.rint(np.mean(edit.points, axis=0)).tolist()
        seed = RefinementClick(point=(edit.slice, row, column), is_positive=True)
        seed_mm = context.grid.map_indices_to_patient(seed.point)
        require_seed_in_liver(seed_mm, context, masks.liver, self._case.manifest.reference_volume.liver_intensity)
        if any(
            lesion.mask.voxels[lesion.outline.grid.compute_bounding_box(seed_mm[None])].any()
            for lesion in masks.lesions
        ):
            raise InputError(OVERLAP_MESSAGE)

        lesion = segment_new_lesion(context, masks, edit, self._case.lesion_probabilities)
        draft = self._masks.append_lesion(draft, self._require_unassigned_part(draft, lesion))
        return draft.update_lesion(draft.lesions[-1].number, clicks=(seed,))

    def _require_unassigned_part(self, draft: Draft, lesion: SegmentedLesion) -> SegmentedLesion:
        remainder = self._masks.keep_unassigned_part(draft, lesion)
        if not remainder:
            raise InputError(OVERLAP_MESSAGE)
        return remainder


def _clear_size_overrides(draft: Draft, number: int) -> Draft:
    overrides = draft.get_lesion(number).overrides.model_copy(update={"size_mm": None, "viable_size_mm": None})
    return draft.update_lesion(number, overrides=overrides)
