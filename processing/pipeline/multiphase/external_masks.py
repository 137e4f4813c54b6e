"""Masks from other software, registered to the reference series of a study."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from scipy import ndimage

from processing.core.masks import covers_liver, smooth_mask_boundary
from processing.core.phases import Phase
from processing.core.volume import TRANSFORM_MARGIN_MM, Array, Grid, Volume, is_empty_box
from processing.dicom.mask_files.reader import read_mask_file
from processing.dicom.mask_files.segments import InvalidMaskError, MaskFile, SegmentRole, crop_to_foreground
from processing.dicom.patient import is_same_patient
from processing.dicom.stacks import Stack
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentationMasks, SegmentedLesion

MAX_LESIONS = 250
LIVER_MARGIN_MM = 10
MIN_FRACTION_NEAR_LIVER = 0.5
"""A mask is a lesion only if more than this fraction of it is within LIVER_MARGIN_MM of the liver."""
MIN_FRACTION_IN_LIVER = {SegmentRole.LESION: 0, SegmentRole.UNNAMED: 0.3, SegmentRole.UNRECOGNISED: 0.8}
"""The less is known of a segment, the more of it must lie in the liver itself, which no adjacent organ does."""
MIN_ASSUMED_LIVER_COVERAGE = 0.5
"""Label 1 is the liver only if it lies mostly in the predicted liver, and all labels cover this much of it."""
LESION_CROP_MARGIN_MM = (0, 4, 4)
GRID_TOLERANCE_MM = 0.1
INVERSION_STEP_COUNT = 4
UNREGISTERED_NOTE = "the masks were drawn on a series that is not a registered phase, so they may be displaced"


@dataclass(frozen=True, eq=False)
class RegisteredSegment:
    mask: Volume
    """On a crop of the reference grid."""
    role: SegmentRole
    source_mask: Volume
    """On the grid of its file."""


@dataclass(frozen=True, eq=False)
class RegisteredMask:
    liver: Array | None
    """On the reference grid. None if no liver was supplied."""
    candidates: Sequence[RegisteredSegment]
    transform: sitk.Transform | None
    """Maps reference points to points of the file."""
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ExternalMask:
    name: str
    liver_masks: tuple[Volume, ...]
    candidate_masks: tuple[Volume, ...]
    """The masks that are labelled neither as the liver nor as another organ."""
    roles: Mapping[Volume, SegmentRole] = field(default_factory=dict)
    """The role of each of `candidate_masks`. The default is LESION."""
    source: MaskFile | None = None
    phase: Phase | None = None
    """The phase on which the masks were drawn, if the user gave it."""
    series_number: int | None = None
    """The series on which the masks were drawn, if the layout of a data set says so."""
    additional_masks: Sequence[ExternalMask] = ()
    """The masks of further files, which may have been drawn on other phases."""
    is_lesion_free: bool = False
    """True if a reference or a reader allows the exam to have no lesion. Otherwise that is an error."""

    def convert_to_masks(
        self, selection: SeriesSelection, context: AnalysisContext, automatic_liver: Volume
    ) -> tuple[SegmentationMasks, tuple[str, ...]]:
        """Return the masks on the reference grid, and notes for the report.

        `automatic_liver` validates their position, and is used if no liver mask was supplied.
        """
        registered_masks = [
            mask.register_to_reference(selection, context, automatic_liver) for mask in (self, *self.additional_masks)
        ]
        candidates = [candidate for registered in registered_masks for candidate in registered.candidates]
        supplied_livers = [registered.liver for registered in registered_masks if registered.liver is not None]
        liver_mask = np.logical_or.reduce(supplied_livers or [automatic_liver.voxels])
        lesion_segments = select_segments_in_liver(
            candidates, automatic_liver.with_voxels(automatic_liver.voxels | liver_mask)
        )
        if not (liver_mask & automatic_liver.voxels).any() or not (supplied_livers or lesion_segments):
            raise InvalidMaskError(
                f"{self.name} does not lie on this study's liver; draw it on the {context.reference.label} phase"
            )
        if candidates and not lesion_segments:
            raise InvalidMaskError(f"{self.name} has {len(candidates)} labels beside the liver, but none lies in it")
        if not lesion_segments and not self.is_lesion_free:
            raise InvalidMaskError(
                f"{self.name} marks the liver but no lesion; add the lesions to it, or read the study without a mask"
            )

        lesions = tuple(lesion for segment in lesion_segments for lesion in _split_into_lesions(segment.mask))
        for segment in lesion_segments:
            liver_mask[context.grid.compute_bounding_box(segment.mask.grid.corners)] |= segment.mask.voxels
        notes = _list_mask_notes(len(lesion_segments), len(candidates), has_liver_mask=bool(supplied_livers))
        notes += dict.fromkeys(note for registered in registered_masks for note in registered.notes)
        return SegmentationMasks(Volume(liver_mask, context.grid), lesions), tuple(notes)

    def register_to_reference(
        self, selection: SeriesSelection, context: AnalysisContext, automatic_liver: Volume
    ) -> RegisteredMask:
        """Register the masks, without `additional_masks`, to the reference series, and tell the liver from the rest."""
        self._require_same_study(selection)
        transform, notes = self._find_transform(selection, context)
        grid = automatic_liver.grid
        livers = [
            RegisteredSegment(resample_and_crop(mask, grid, transform), SegmentRole.LIVER, mask)
            for mask in self.liver_masks
        ]
        candidates = [
            RegisteredSegment(resample_and_crop(mask, grid, transform), self.roles.get(mask, SegmentRole.LESION), mask)
            for mask in self.candidate_masks
        ]
        if self.source and self.source.is_liver_assumed and not _is_assumed_liver(livers, candidates, automatic_liver):
            candidates = [replace(segment, role=SegmentRole.UNNAMED) for segment in (*livers, *candidates)]
            livers = []
        if self.source and not livers:  # A single label, or a viewer's default "Segment 1", can be the liver.
            livers = [
                candidate
                for candidate in candidates
                if covers_liver(_merge_segments([candidate], grid), automatic_liver.voxels)
            ]
            candidates = [candidate for candidate in candidates if candidate not in livers]
        return RegisteredMask(_merge_segments(livers, grid) if livers else None, candidates, transform, notes)

    def _require_same_study(self, selection: SeriesSelection) -> None:
        if not self.source or not self.source.patient:
            return
        studies = [stack.first_image.study for stack in selection.candidate_stacks]
        is_same_study = any(study.uid == self.source.study_uid for study in studies)
        if not is_same_study or not is_same_patient([self.source.patient, studies[0].patient]):
            raise InvalidMaskError(f"{self.name} belongs to another study or patient")

    def _find_transform(
        self, selection: SeriesSelection, context: AnalysisContext
    ) -> tuple[sitk.Transform | None, tuple[str, ...]]:
        """Return the transform of the volume on which the masks were drawn, and a note if it has none."""
        if self.phase:
            if self.phase not in context.phases:
                raise InvalidMaskError(f"{self.name} was drawn on the {self.phase.label} phase, which is not available")
            return context.phases[self.phase].transform, ()
        volumes = (context.phases[context.reference], *context.phases.values(), *context.other_arterial)
        stack_by_id = {
            candidate.stack.id: candidate.stack
            for candidate in (*selection.phases.values(), *selection.additional_arterial)
        }
        stacks = [stack_by_id[volume.stack_id or ""] for volume in volumes]
        if self.series_number is None:
            scores = [_score_reference(self.source, stack) for stack in stacks]
        else:
            scores = [float(stack.series.number == self.series_number) for stack in stacks]
        if max(scores) > 0:
            return volumes[scores.index(max(scores))].transform, ()
        has_references = self.series_number or (self.source and (self.source.image_keys or self.source.series_uid))
        return None, (UNREGISTERED_NOTE,) if has_references else ()


def read_mask(path: Path, phase: Phase | None = None) -> ExternalMask:
    """Read a SEG, an RTSTRUCT or a label image. Raise InvalidMaskError if it has neither a liver nor a lesion."""
    mask_file = read_mask_file(path)
    liver_masks = tuple(segment.mask for segment in mask_file.segments if segment.role is SegmentRole.LIVER)
    roles = {segment.mask: segment.role for segment in mask_file.segments if segment.role in MIN_FRACTION_IN_LIVER}
    if not liver_masks and not roles:
        raise InvalidMaskError(
            f"{mask_file.name} has no liver and no lesion: its segments are empty or other structures"
        )
    return ExternalMask(mask_file.name, liver_masks, tuple(roles), roles, mask_file, phase)


def is_derived_from(path: Path, source_paths: Iterable[Path]) -> bool:
    """Return whether the SEG at `path` contains an instance, series or tracking UID of a SEG in `source_paths`."""
    dataset = pydicom.dcmread(path, stop_before_pixels=True)
    contained_uids = {str(element.value) for element in dataset.iterall() if element.VR == "UI"}
    for source_path in source_paths:
        source = pydicom.dcmread(source_path, stop_before_pixels=True)
        tracking_uids = [segment.TrackingUID for segment in source.SegmentSequence if "TrackingUID" in segment]
        if contained_uids & {source.SOPInstanceUID, source.SeriesInstanceUID, *tracking_uids}:
            return True
    return False


def _score_reference(mask_file: MaskFile | None, stack: Stack) -> float:
    """Return how strongly `mask_file` refers to `stack`: by its images, or else by its series or its grid."""
    if mask_file is None:
        return 0
    if mask_file.image_keys:
        # A reference without a frame number applies to all frames, and therefore tells no time points apart.
        keys = mask_file.image_keys
        return sum((image.key in keys) + ((image.uid, None) in keys) / len(stack.images) for image in stack.images)
    if mask_file.grid:
        distances_mm = np.linalg.norm(mask_file.grid.corners[:, None] - stack.grid.corners, axis=-1)
        return float(distances_mm.min(axis=1).max() < GRID_TOLERANCE_MM)
    return float(mask_file.series_uid == stack.series.uid)


def resample_and_crop(mask: Volume, grid: Grid, transform: sitk.Transform | None) -> Volume:
    """Return `mask` on a crop of `grid` with a margin, or one false voxel if it lies outside `grid`."""
    margin_mm = mask.grid.spacing.max() + TRANSFORM_MARGIN_MM
    box = grid.compute_bounding_box(_invert_points(mask.grid.corners, transform), margin_mm)
    if is_empty_box(box) or not (resampled := mask.resample(grid.crop(box), transform)).voxels.any():
        return Volume(np.zeros((1, 1, 1), bool), grid.crop((slice(0, 1),) * 3))
    return crop_to_foreground(resampled, LESION_CROP_MARGIN_MM)


def _invert_points(points_mm: Array, transform: sitk.Transform | None) -> Array:
    """Approximate the points that `transform` maps to `points_mm` by fixed-point iteration, which needs no inverse."""
    estimates_mm = points_mm
    if transform:
        for _ in range(INVERSION_STEP_COUNT):
            estimates_mm = (
                estimates_mm + points_mm - [transform.TransformPoint(point) for point in estimates_mm.tolist()]
            )
    return estimates_mm


def _merge_segments(segments: Iterable[RegisteredSegment], grid: Grid) -> Array:
    """Return the union of `segments`, which lie on crops of `grid`."""
    voxels = np.zeros(grid.shape, bool)
    for segment in segments:
        voxels[grid.compute_bounding_box(segment.mask.grid.corners)] |= segment.mask.voxels
    return voxels


def _is_assumed_liver(
    livers: Sequence[RegisteredSegment], other_segments: Sequence[RegisteredSegment], automatic_liver: Volume
) -> bool:
    supplied_liver = _merge_segments(livers, automatic_liver.grid)
    if (supplied_liver & automatic_liver.voxels).sum() <= MIN_FRACTION_NEAR_LIVER * supplied_liver.sum():
        return False
    covered = _merge_segments((*livers, *other_segments), automatic_liver.grid) & automatic_liver.voxels
    return bool(covered.sum() > MIN_ASSUMED_LIVER_COVERAGE * automatic_liver.voxels.sum())


def select_segments_in_liver(candidates: Sequence[RegisteredSegment], liver: Volume) -> list[RegisteredSegment]:
    """Return the `candidates` that lie far enough in `liver`, for their role, to be lesions."""
    odd_filter_size = np.rint(2 * LIVER_MARGIN_MM / liver.grid.spacing).astype(int) | 1
    dilated_liver = ndimage.maximum_filter(liver.voxels, odd_filter_size)
    segments = []
    for candidate in candidates:
        voxels = candidate.mask.voxels
        box = liver.grid.compute_bounding_box(candidate.mask.grid.corners)
        is_near_liver = (voxels & dilated_liver[box]).sum() > MIN_FRACTION_NEAR_LIVER * voxels.sum()
        if is_near_liver and (voxels & liver.voxels[box]).sum() >= MIN_FRACTION_IN_LIVER[candidate.role] * voxels.sum():
            segments.append(candidate)
    return segments


def _list_mask_notes(lesion_count: int, candidate_count: int, *, has_liver_mask: bool) -> list[str]:
    if has_liver_mask:
        notes = ["the masks were supplied, and not drawn by the software"]
    else:
        notes = ["the lesion masks were supplied"]
    if lesion_count == 0:
        notes.append("the supplied masks mark no lesion, so the software looked for none")
    if candidate_count > lesion_count:
        notes.append(f"{candidate_count - lesion_count} supplied labels outside the liver were left out")
    return notes


def _split_into_lesions(mask: Volume) -> Iterator[SegmentedLesion]:
    """Yield one lesion per 26-connected component of `mask`."""
    component_labels, component_count = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    if component_count > MAX_LESIONS:
        raise InvalidMaskError(
            f"a label has {component_count:,} connected components; at most {MAX_LESIONS} are scored"
        )
    for label, component_box in enumerate(ndimage.find_objects(component_labels), start=1):
        box = mask.grid.compute_bounding_box(mask.grid.crop(component_box).corners, LESION_CROP_MARGIN_MM)
        outline = Volume(smooth_mask_boundary(component_labels[box] == label), mask.grid.crop(box))
        yield SegmentedLesion(outline, is_from_arterial=False)
