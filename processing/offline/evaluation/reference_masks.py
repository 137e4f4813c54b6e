"""The reference masks of an exam: reading their files, and registering them to the reference series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from processing.core.volume import Volume, is_empty_box
from processing.dicom.mask_files.segments import InvalidMaskError, SegmentRole, crop_to_foreground
from processing.dicom.nifti_names import PhaseFile
from processing.offline.evaluation.detection import ReferenceLesion, measure_reference_lesion, split_reference_lesions
from processing.offline.evaluation.layouts.records import LabelValues, MaskContent, MaskSource
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.external_masks import (
    ExternalMask,
    read_mask,
    resample_and_crop,
    select_segments_in_liver,
)
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection

MIN_LIVER_VOLUME_FRACTION = 0.2
"""Of the predicted liver. A smaller liver label is another structure."""


@dataclass(frozen=True, eq=False)
class DrawnLesion:
    source: MaskSource
    lesion: ReferenceLesion
    drawn_mask: Volume
    """On the grid of its file."""


@dataclass(frozen=True, eq=False)
class ReferenceMasks:
    liver: Volume | None
    """On the reference grid, including the lesions. None if no file has a liver."""
    lesions: tuple[DrawnLesion, ...]
    notes: tuple[str, ...] = ()


def read_mask_source(source: MaskSource, images: Sequence[PhaseFile] = ()) -> ExternalMask:
    """Read `source` in the coordinates of its file. `images` are the exam's NIfTI files, in series order."""
    if source.content is MaskContent.LABELS and source.label_values is None:
        mask = read_mask(source.path)
    else:
        liver, lesions = _read_liver_and_lesions(source)
        mask = ExternalMask(source.path.name, _crop_if_not_empty(liver), _crop_if_not_empty(lesions))
    series_numbers = (number for number, image in enumerate(images, start=1) if image.path == source.image_path)
    return replace(mask, phase=source.phase, series_number=next(series_numbers, None))


def register_reference_masks(
    sources: Sequence[MaskSource],
    images: Sequence[PhaseFile],
    selection: SeriesSelection,
    context: AnalysisContext,
    automatic_liver: Volume,
) -> ReferenceMasks:
    """Return one rater's masks on `context.grid`, each registered like the phase on which it was drawn.

    `automatic_liver` is a boolean mask on that grid. It decides only what a segment of unknown type is.
    """
    livers, lesions, notes = [], list[DrawnLesion](), list[str]()
    for source in sources:
        registered = read_mask_source(source, images).register_to_reference(selection, context, automatic_liver)
        unknown_segments = [segment for segment in registered.candidates if segment.role is not SegmentRole.LESION]
        segments = [segment for segment in registered.candidates if segment.role is SegmentRole.LESION]
        segments += select_segments_in_liver(unknown_segments, automatic_liver) if unknown_segments else []
        for drawn in _iter_lesions(source, [segment.source_mask for segment in segments]):
            mask = resample_and_crop(drawn.drawn_mask, context.grid, registered.transform)
            lesions.append(replace(drawn, lesion=replace(drawn.lesion, mask=mask)))
        if registered.liver is not None:
            _require_whole_liver(automatic_liver.with_voxels(registered.liver), automatic_liver, source)
            livers.append(registered.liver)
        notes += registered.notes
    _require_lesions_near_liver(lesions, automatic_liver)
    if not livers:
        return ReferenceMasks(None, tuple(lesions), tuple(dict.fromkeys(notes)))
    liver = np.logical_or.reduce(livers)
    for drawn in lesions:
        liver[context.grid.compute_bounding_box(drawn.lesion.mask.grid.corners)] |= drawn.lesion.mask.voxels
    return ReferenceMasks(Volume(liver, context.grid), tuple(lesions), tuple(dict.fromkeys(notes)))


def read_unregistered_lesions(sources: Sequence[MaskSource]) -> tuple[list[DrawnLesion], bool]:
    """Return the lesions on the grids of their files, and whether a file has a liver. It needs no images."""
    masks = {source: read_mask_source(source) for source in sources}
    lesions = [drawn for source, mask in masks.items() for drawn in _iter_lesions(source, mask.candidate_masks)]
    return lesions, any(mask.liver_masks for mask in masks.values())


def _iter_lesions(source: MaskSource, masks: Sequence[Volume]) -> Iterator[DrawnLesion]:
    for mask in masks:
        canonical_mask = mask.reorient_to_canonical()
        if source.content is MaskContent.LESION:
            lesions = [measure_reference_lesion(canonical_mask)]
        else:
            lesions = split_reference_lesions(canonical_mask)
        yield from (DrawnLesion(source, lesion, lesion.mask) for lesion in lesions)


def _read_liver_and_lesions(source: MaskSource) -> tuple[Volume | None, Volume | None]:
    labels = Volume.load(source.path)
    voxels = np.rint(labels.voxels)
    if source.label_values is None:
        mask = labels.with_voxels(voxels > 0)
        return (mask, None) if source.content is MaskContent.LIVER else (None, mask)
    _require_known_values(np.unique(voxels[voxels != 0]).tolist(), source.label_values, source)
    liver, lesions = (
        np.isin(voxels, list(values)) for values in (source.label_values.liver, source.label_values.lesions)
    )
    return labels.with_voxels(liver), labels.with_voxels(lesions)


def _require_known_values(values: Sequence[float], label_values: LabelValues, source: MaskSource) -> None:
    known_values = {0, *label_values.liver, *label_values.lesions, *label_values.others}
    if unknown_values := [value for value in values if value not in known_values]:
        raise InvalidMaskError(
            f"{source.path.name} has the label {unknown_values[0]:g}; expected only {sorted(known_values)}"
        )


def _crop_if_not_empty(mask: Volume | None) -> tuple[Volume, ...]:
    return (crop_to_foreground(mask),) if mask and mask.voxels.any() else ()


def _require_whole_liver(liver: Volume, automatic_liver: Volume, source: MaskSource) -> None:
    if liver.volume_ml < MIN_LIVER_VOLUME_FRACTION * automatic_liver.volume_ml:
        raise InvalidMaskError(
            f"the liver label of {source.path.name} covers {liver.volume_ml:.0f} mL of the images, "
            f"in which the liver has {automatic_liver.volume_ml:.0f} mL"
        )


def _require_lesions_near_liver(lesions: Sequence[DrawnLesion], automatic_liver: Volume) -> None:
    """Raise InvalidMaskError if all `lesions` lie outside the liver's bounding box, as with a wrong geometry."""
    if not lesions or not automatic_liver.voxels.any():
        return
    liver_grid = crop_to_foreground(automatic_liver).grid
    masks = [drawn.lesion.mask for drawn in lesions if drawn.lesion.mask.voxels.any()]
    if all(is_empty_box(liver_grid.compute_bounding_box(mask.grid.corners)) for mask in masks):
        raise InvalidMaskError(f"{lesions[0].source.path.name} does not lie on this study's liver")
