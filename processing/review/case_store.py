"""Stores a CT or MRI analysis for review: the registered volumes around the liver, the masks and the context."""

import io
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from processing.core.concurrency import map_in_threads
from processing.core.phases import AncillarySeries, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, BoundingBox, Grid, Volume, is_empty_box
from processing.dicom.headers import Image
from processing.dicom.stacks import Stack
from processing.lirads.thresholds import Thresholds
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.findings import MultiphaseFindings
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentedLesion
from processing.review.case_files import (
    ADDITIONAL_ARTERIAL_NAME,
    IMAGES_FILE_NAME,
    MISSING_VOXEL_VALUE,
    StoredCase,
    compute_content_hash,
)
from processing.review.case_manifest import MultiphaseManifest, SuggestionEntry, VolumeEntry, load_manifest
from processing.review.edits import Draft, DraftLesion

SLAB_MARGIN_MM = 30
"""The distance beyond the liver and the lesions up to which slices are stored."""
SEGMENTS_MASK_ID = "segments"
PROBABILITIES_ID = "lesion-probabilities"
PROBABILITY_LEVELS = 255
STORED_DTYPE = "<i2"
MAX_STORED_MAGNITUDE = 32_000
LIVER_SAMPLING_STRIDE = 7


class MultiphaseCase(StoredCase):
    @cached_property
    def manifest(self) -> MultiphaseManifest:
        manifest = load_manifest(self.directory)
        assert isinstance(manifest, MultiphaseManifest)
        return manifest

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.manifest.shape, np.array(self.manifest.origin), np.array(self.manifest.axes))

    @cached_property
    def context(self) -> AnalysisContext:
        manifest = self.manifest
        named_volumes = [
            (entry.name, PreResampledVolume(self._load_volume(index))) for index, entry in enumerate(manifest.volumes)
        ]
        thresholds_type = type(Thresholds().get_for_modality(manifest.modality))
        return AnalysisContext(
            modality=manifest.modality,
            agent=manifest.agent,
            reference=manifest.reference_phase,
            phases={Phase(name): volume for name, volume in named_volumes if name in Phase},
            other_arterial=[volume for name, volume in named_volumes if name == ADDITIONAL_ARTERIAL_NAME],
            ancillary_series={
                AncillarySeries(name): volume for name, volume in named_volumes if name in AncillarySeries
            },
            slice_thickness_mm=manifest.slice_thickness_mm,
            unavailable=manifest.unavailable_reasons,
            receiver_gains=manifest.receiver_gains,
            thresholds=thresholds_type(**manifest.thresholds),
            blood_pool_contrast=manifest.blood_pool_contrast,
            segments=self.load_mask(manifest.segments_mask_id) if manifest.segments_mask_id else None,
            veins=self.load_mask(manifest.veins_mask_id) if manifest.veins_mask_id else None,
            spleen_ml=manifest.spleen_ml,
            prior=manifest.prior,
            study_uid=manifest.study_uid,
            date=manifest.date,
            age_years=manifest.age_years,
            is_arterial_too_early=manifest.is_arterial_too_early,
            apply_ancillary=manifest.apply_ancillary,
            implausibility_reason=manifest.implausibility_reason,
        )

    @property
    def reference_volume(self) -> Volume:
        """The reference phase with NaN replaced by its minimum, for use as the prior image of a later exam."""
        volume_names = [entry.name for entry in self.manifest.volumes]
        volume = self._load_volume(volume_names.index(self.manifest.reference_phase))
        return volume.with_voxels(np.nan_to_num(volume.voxels, nan=np.nanmin(volume.voxels)))

    @cached_property
    def lesion_probabilities(self) -> Volume | None:
        if not self.manifest.lesion_probabilities_id:
            return None
        stored = self.load_mask(self.manifest.lesion_probabilities_id)
        return stored.with_voxels(stored.voxels / np.float32(PROBABILITY_LEVELS))

    @property
    def automatic_draft(self) -> Draft:
        return self.manifest.automatic_draft

    def load_mask(self, mask_id: str) -> Volume:
        with np.load(self.directory / f"{mask_id}.npz") as arrays:
            voxels = arrays["voxels"]
            if "axes" in arrays:
                return Volume(voxels, Grid(voxels.shape, arrays["origin"], arrays["axes"]))
            origin = self.grid.map_indices_to_patient(arrays["start"])
        return Volume(voxels, Grid(voxels.shape, origin, self.grid.axes))

    def save_mask(self, mask: Volume) -> str:
        """Store `mask`, whose grid must be a crop of `self.grid`, and return its id, a hash of its content."""
        return _save_mask(self, self.grid, mask)

    def _load_volume(self, volume_index: int) -> Volume:
        slice_count, row_count, column_count = self.grid.shape
        all_volumes = np.memmap(self.directory / IMAGES_FILE_NAME, STORED_DTYPE, "r")
        stored_values = all_volumes.reshape(slice_count, -1, row_count, column_count)[:, volume_index]
        voxels = np.empty(self.grid.shape, np.float32)
        for pixels, stored_pixels in zip(voxels, stored_values, strict=True):  # one slice stays in the CPU cache
            np.multiply(stored_pixels, np.float32(self.manifest.volumes[volume_index].scale), out=pixels)
            pixels[stored_pixels == MISSING_VOXEL_VALUE] = np.nan
        return Volume(voxels, self.grid)


class PreResampledVolume(RegisteredVolume):
    """A volume that is already on the reference grid."""

    def resample_to(self, grid: Grid) -> Volume:
        """Copy the voxels if `grid` is a crop of the source grid, because interpolation would dilate NaN regions."""
        box = self.source.grid.compute_bounding_box(grid.corners)
        if np.allclose(grid.axes, self.source.grid.axes) and self.source.grid.crop(box).shape == grid.shape:
            return Volume(self.source.voxels[box].copy(), grid)
        return super().resample_to(grid)


def save_multiphase_case(findings: MultiphaseFindings, directory: Path) -> MultiphaseCase:
    """Write the images, masks and manifest of `findings` to `directory`."""
    context = findings.images.context
    selection = findings.selection
    slab = _compute_slab(findings)
    grid = context.grid.crop(slab)
    liver_mask = findings.images.liver.crop(slab)
    stack_ids = {phase: candidate.stack.id for phase, candidate in selection.phases.items()}
    reference_images = _find_source_images(findings.reference, context.phases[context.reference], grid)

    directory.mkdir(mode=0o700, exist_ok=True)
    case = MultiphaseCase(directory)
    volume_entries = _save_volumes(findings, grid, liver_mask, case)
    manifest = MultiphaseManifest(
        shape=grid.shape,
        origin=grid.origin.tolist(),
        axes=grid.axes.tolist(),
        volumes=volume_entries,
        image_numbers=_list_image_numbers(reference_images),
        multiframe_instance_numbers=_list_multiframe_instance_numbers(reference_images),
        reference_series_name=findings.reference.name,
        modality=context.modality,
        agent=context.agent,
        reference_phase=context.reference,
        study_uid=context.study_uid,
        date=context.date,
        age_years=context.age_years,
        is_arterial_too_early=context.is_arterial_too_early,
        apply_ancillary=context.apply_ancillary,
        implausibility_reason=context.implausibility_reason,
        unavailable_reasons=dict(context.unavailable),
        receiver_gains=dict(context.receiver_gains),
        blood_pool_contrast=dict(context.blood_pool_contrast),
        slice_thickness_mm=dict(context.slice_thickness_mm),
        spleen_ml=context.spleen_ml,
        prior=context.prior,
        thresholds=context.thresholds.model_dump(),
        model_names=findings.algorithm.models,
        limitations=findings.limitations,
        notes=findings.notes,
        phase_stack_ids={phase: stack_ids.get(phase) for phase in Phase},
        candidate_labels=_format_candidate_labels(selection.candidate_stacks),
        segments_mask_id=_save_on_own_grid(case, SEGMENTS_MASK_ID, context.segments),
        lesion_probabilities_id=_save_on_own_grid(
            case, PROBABILITIES_ID, _quantize_probabilities(findings.lesion_probabilities)
        ),
        veins_mask_id=_save_veins(case, grid, context.veins),
        suggestions=tuple(
            SuggestionEntry(outline=_save_mask(case, grid, lesion.outline), from_arterial=lesion.is_from_arterial)
            for lesion in _list_suggested_lesions(findings)
        ),
        automatic_draft=_save_automatic_draft(case, grid, findings, liver_mask),
    )
    manifest.save(directory)
    return case


def _compute_slab(findings: MultiphaseFindings) -> BoundingBox:
    """Return the whole slices of the reference grid within SLAB_MARGIN_MM of the liver or a lesion."""
    grid = findings.images.context.grid
    corners = [findings.images.liver.compute_foreground_corners()]
    corners += [observation.lesion.outline.grid.corners for observation in findings.observations]
    corners += [lesion.outline.grid.corners for lesion in _list_suggested_lesions(findings)]
    slice_range = grid.compute_bounding_box(np.concatenate(corners), SLAB_MARGIN_MM)[0]
    return slice_range, slice(0, grid.shape[1]), slice(0, grid.shape[2])


def _list_suggested_lesions(findings: MultiphaseFindings) -> list[SegmentedLesion]:
    return [candidate.lesion for candidate in findings.suggestions]


def _save_on_own_grid(case: StoredCase, mask_id: str, volume: Volume | None) -> str | None:
    """Store `volume` without resampling, which would change the volumes of the segments. Return `mask_id`."""
    if volume is None:
        return None
    buffer = io.BytesIO()
    np.savez_compressed(buffer, origin=volume.grid.origin, axes=volume.grid.axes, voxels=volume.voxels)
    case.write_file(f"{mask_id}.npz", buffer.getvalue())
    return mask_id


def _quantize_probabilities(probabilities: Volume | None) -> Volume | None:
    if probabilities is None:
        return None
    return probabilities.with_voxels(np.rint(probabilities.voxels * PROBABILITY_LEVELS).astype(np.uint8))


def _save_veins(case: StoredCase, grid: Grid, veins: Volume | None) -> str | None:
    if veins is None:
        return None
    box = grid.compute_bounding_box(veins.grid.corners)
    return None if is_empty_box(box) else _save_mask(case, grid, veins.resample(grid.crop(box)))


def _save_volumes(findings: MultiphaseFindings, grid: Grid, liver_mask: Volume, case: StoredCase) -> list[VolumeEntry]:
    """Resample every volume of `findings` to `grid`, quantize it to int16 and write all of them to `case`."""
    context = findings.images.context
    named_volumes: list[tuple[str, RegisteredVolume]] = [
        *context.phases.items(),
        *((ADDITIONAL_ARTERIAL_NAME, volume) for volume in context.other_arterial),
        *context.ancillary_series.items(),
    ]
    stored_values = np.empty((grid.shape[0], len(named_volumes), *grid.shape[1:]), STORED_DTYPE)

    def store_volume(index: int) -> VolumeEntry:
        name, volume = named_volumes[index]
        voxels = volume.resample_to(grid).voxels
        scale = _quantize_intensities(voxels, stored_values[:, index])
        liver_intensity = float(np.nanmedian(voxels[liver_mask.voxels][::LIVER_SAMPLING_STRIDE]))
        stack = _find_source_stack(findings, name, volume)
        return VolumeEntry(
            name=name,
            scale=scale,
            liver_intensity=liver_intensity,
            series_name=stack.name if stack else None,
            image_numbers=_list_image_numbers(_find_source_images(stack, volume, grid)) if stack else [],
        )

    entries = map_in_threads(store_volume, range(len(named_volumes)))
    case.write_file(IMAGES_FILE_NAME, stored_values.data)
    return entries


def _quantize_intensities(voxels: Array, stored_values: Array) -> float:
    """Fill `stored_values` from `voxels`, and return the intensity of one stored unit."""
    scale = float(max(np.nanmax(voxels), -np.nanmin(voxels))) / MAX_STORED_MAGNITUDE or 1.0
    for pixels, stored_pixels in zip(voxels, stored_values, strict=True):  # one slice stays in the CPU cache
        stored_pixels[:] = np.fmax(np.rint(pixels / scale), MISSING_VOXEL_VALUE)  # fmax replaces NaN
    return scale


def _find_source_stack(findings: MultiphaseFindings, name: str, volume: RegisteredVolume) -> Stack | None:
    """Return the stack of this exam that `volume` was loaded from, or None if that is not certain."""
    selection = findings.selection
    other_arterial = findings.images.context.other_arterial
    if name in AncillarySeries:
        return selection.ancillary_series.get(AncillarySeries(name))
    if name == ADDITIONAL_ARTERIAL_NAME:
        if len(other_arterial) != len(selection.additional_arterial):
            return None
        return selection.additional_arterial[other_arterial.index(volume)].stack
    registration = findings.registrations.get(Phase(name))
    if Phase(name) not in selection.phases or (registration and registration.failure_reason):
        return None  # another arterial volume has taken the role of this phase
    return selection.phases[Phase(name)].stack


def _find_source_images(stack: Stack, volume: RegisteredVolume, grid: Grid) -> list[Image | None]:
    """Return the image of `stack` at the centre of each slice of `grid`, or None outside `stack`."""
    slice_count, row_count, column_count = grid.shape
    centres_mm = grid.map_indices_to_patient([(index, row_count / 2, column_count / 2) for index in range(slice_count)])
    if volume.transform:
        centres_mm = np.array([volume.transform.TransformPoint(point) for point in centres_mm.tolist()])
    stack_indices = np.rint(stack.grid.map_patient_to_indices(centres_mm)[:, 0]).astype(int).tolist()
    return [stack.get_nearest_image(index) if 0 <= index < stack.grid.shape[0] else None for index in stack_indices]


def _list_image_numbers(images: Sequence[Image | None]) -> list[float | None]:
    return [image.frame_number or image.instance_number if image else None for image in images]


def _list_multiframe_instance_numbers(images: Sequence[Image | None]) -> list[float | None]:
    if not any(image and image.frame_number for image in images):
        return []
    return [image.instance_number if image else None for image in images]


def _format_candidate_labels(stacks: Sequence[Stack]) -> dict[str, str]:
    return {stack.id: f"{stack.name}: {stack.series.description}" for stack in stacks}


def _save_automatic_draft(case: StoredCase, grid: Grid, findings: MultiphaseFindings, liver_mask: Volume) -> Draft:
    lesions = tuple(
        DraftLesion(
            number=observation.number,
            outline=_save_mask(case, grid, observation.lesion.outline),
            from_arterial=observation.lesion.is_from_arterial,
            tracking_uid=observation.tracking_uid,
        )
        for observation in findings.observations
    )
    return Draft(liver=_save_mask(case, grid, liver_mask), lesions=lesions, next_number=findings.next_number)


def _save_mask(case: StoredCase, case_grid: Grid, mask: Volume) -> str:
    start_indices = np.rint(case_grid.map_patient_to_indices(mask.grid.origin)).astype(int)
    mask_id = compute_content_hash(start_indices.tobytes() + str(mask.grid.shape).encode() + mask.voxels.tobytes())
    buffer = io.BytesIO()
    np.savez_compressed(buffer, start=start_indices, voxels=mask.voxels)
    case.write_file(f"{mask_id}.npz", buffer.getvalue())
    return mask_id
