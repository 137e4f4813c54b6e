"""Transfers a reader's changes from one CT or MRI case to a later case of the same study."""

from dataclasses import dataclass, replace

import numpy as np

from processing.core.masks import threshold_volume
from processing.core.matching import LesionLocation, match_lesions
from processing.lirads.overrides import NO_OVERRIDES
from processing.pipeline.multiphase.features.diameter import measure_longest_diameter
from processing.review.case_mapping import CaseMapping
from processing.review.case_store import MultiphaseCase
from processing.review.draft_masks import DraftMaskStore
from processing.review.edits import Draft, DraftLesion


@dataclass(frozen=True)
class _CarriedLesion:
    entry: DraftLesion
    match: DraftLesion | None
    """The same lesion in the new automatic draft."""
    is_drawn: bool


def carry_over_draft(source: MultiphaseCase, source_draft: Draft, masks: DraftMaskStore) -> Draft:
    """Return the automatic draft of `masks.case` with the reader's changes in `source_draft`.

    Deletions, overrides and the masks that the reader drew are kept, and so are numbers unless the prior exam differs.
    Other masks come from the new analysis.
    Acceptance is not kept, because every observation is scored anew.
    """
    target = masks.case
    mapping = CaseMapping(source, target)
    current_numbers = {entry.number for entry in source_draft.lesions}
    deleted_entries = [entry for entry in source.automatic_draft.lesions if entry.number not in current_numbers]
    source_entries = [*source_draft.lesions, *deleted_entries]
    target_entries = target.automatic_draft.lesions
    matches = dict(
        match_lesions(
            [_locate_source_lesion(mapping, entry) for entry in source_entries],
            [_locate_lesion(target, entry) for entry in target_entries],
        )
    )
    carried_lesions = []
    for index, entry in enumerate(source_draft.lesions):
        match = target_entries[matches[index]] if index in matches else None
        if carried_entry := _carry_over_lesion(mapping, entry, match):
            carried_lesions.append(_CarriedLesion(carried_entry, match, _is_drawn(source, entry)))
    used_numbers = {entry.number for entry in source_entries}
    if _list_prior_uids(source) != _list_prior_uids(target):
        carried_lesions = _renumber_lesions(carried_lesions, masks)
        used_numbers = {lesion.entry.number for lesion in carried_lesions}

    next_number = max(source_draft.next_number, target.automatic_draft.next_number, max(used_numbers, default=0) + 1)
    changes = {"lesions": tuple(lesion.entry for lesion in carried_lesions), "next_number": next_number}
    draft = source_draft.model_copy(update=changes | {"liver": _carry_over_liver(mapping, source_draft)})
    # Voxels that two lesions share go to the one that the reader drew.
    for lesion in sorted(carried_lesions, key=lambda lesion: lesion.is_drawn):
        number = lesion.entry.number
        outline = masks.subtract_other_lesions(draft, number, target.load_mask(lesion.entry.outline))
        draft = masks.set_outline(draft, number, outline)
    for index, entry in enumerate(target_entries):
        if index not in matches.values():
            draft = _append_new_lesion(draft, masks, entry, is_number_used=entry.number in used_numbers)
    return draft


def _locate_lesion(case: MultiphaseCase, entry: DraftLesion) -> LesionLocation:
    outline = case.load_mask(entry.outline)
    centre_mm = threshold_volume(outline).compute_centroid()
    return LesionLocation(centre_mm, measure_longest_diameter(outline).exact_mm)


def _locate_source_lesion(mapping: CaseMapping, entry: DraftLesion) -> LesionLocation:
    location = _locate_lesion(mapping.source, entry)
    return LesionLocation(mapping.map_point(np.asarray(location.centre_mm)), location.size_mm)


def _is_drawn(case: MultiphaseCase, entry: DraftLesion) -> bool:
    return all(entry.outline != automatic_entry.outline for automatic_entry in case.automatic_draft.lesions)


def _carry_over_liver(mapping: CaseMapping, source_draft: Draft) -> str:
    automatic_mask_id = mapping.target.automatic_draft.liver
    if source_draft.liver == mapping.source.automatic_draft.liver:
        return automatic_mask_id
    return mapping.transfer_liver_mask(source_draft.liver) or automatic_mask_id


def _carry_over_lesion(mapping: CaseMapping, entry: DraftLesion, match: DraftLesion | None) -> DraftLesion | None:
    """Return None for a lesion that the new analysis lacks and the reader has not touched, or that is off the grid."""
    is_drawn = _is_drawn(mapping.source, entry)
    changes: dict[str, object]
    if match and not is_drawn:
        changes = {"outline": match.outline, "from_arterial": match.from_arterial, "is_moved": False}
    elif is_drawn or entry.is_accepted or entry.overrides != NO_OVERRIDES:
        is_moved = entry.is_moved or not mapping.has_same_reference
        changes = {"outline": mapping.transfer_outline(entry.outline), "is_moved": is_moved}
    else:
        return None
    return entry.model_copy(update=changes | {"clicks": (), "is_accepted": False}) if changes["outline"] else None


def _list_prior_uids(case: MultiphaseCase) -> list[str]:
    prior = case.manifest.prior
    return [observation.tracking_uid for observation in prior.observations] if prior else []


def _renumber_lesions(lesions: list[_CarriedLesion], masks: DraftMaskStore) -> list[_CarriedLesion]:
    """Number `lesions` as the new analysis does, because a number links a lesion to the new prior exam."""
    draft = masks.case.automatic_draft
    renumbered_lesions = []
    for lesion in lesions:
        if not lesion.match:
            draft = masks.append_lesion(draft, masks.load_lesion(lesion.entry))
        numbered_entry = lesion.match or draft.lesions[-1]
        changes = {"number": numbered_entry.number, "tracking_uid": numbered_entry.tracking_uid}
        renumbered_lesions.append(replace(lesion, entry=lesion.entry.model_copy(update=changes)))
    return renumbered_lesions


def _append_new_lesion(draft: Draft, masks: DraftMaskStore, entry: DraftLesion, *, is_number_used: bool) -> Draft:
    """Append a lesion that only the new analysis has, unless it lies mostly within a carried one."""
    lesion = masks.keep_unassigned_part(draft, masks.load_lesion(entry))
    if not lesion:
        return draft
    return masks.append_lesion(draft, lesion, None if is_number_used else entry.number)
