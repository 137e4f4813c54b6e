"""Stores a CEUS analysis for review: the cine and the inputs of the assessment."""

import zipfile
from functools import cached_property
from pathlib import Path

import numpy as np

from processing.lirads.thresholds import CeusThresholds
from processing.pipeline.ceus.analysis import CeusExamContext
from processing.pipeline.ceus.cine import Cine
from processing.pipeline.ceus.findings import CeusFindings
from processing.review.case_files import CINE_FILE_NAME, IMAGES_FILE_NAME, SCREENS_FILE_NAME, StoredCase
from processing.review.case_manifest import CeusManifest, ExamContextEntry, load_manifest


class CeusCase(StoredCase):
    @cached_property
    def manifest(self) -> CeusManifest:
        manifest = load_manifest(self.directory)
        assert isinstance(manifest, CeusManifest)
        return manifest

    @cached_property
    def cine(self) -> Cine:
        frame_count, row_count, column_count = self.manifest.shape
        pixels = np.memmap(self.directory / IMAGES_FILE_NAME, np.uint8, "r")
        frames = pixels.reshape(frame_count, -1, row_count, column_count)
        has_tissue_pane = frames.shape[1] > 1
        with np.load(self.directory / CINE_FILE_NAME) as arrays:
            return Cine(
                contrast=frames[:, 0],
                tissue=frames[:, 1] if has_tissue_pane else None,
                b_mode_image=arrays.get("plain"),
                sector_mask=arrays["picture"],
                seconds=arrays["seconds"],
                sources=arrays["sources"],
                panes=self.manifest.pane_rectangles,
                screen_mm=self.manifest.screen_pixel_mm,
            )

    @property
    def thresholds(self) -> CeusThresholds:
        return CeusThresholds(**self.manifest.thresholds)

    @property
    def exam_context(self) -> CeusExamContext:
        entry = self.manifest.exam_context
        return CeusExamContext(entry.has_clip_times, entry.no_category_reason)


def save_ceus_case(findings: CeusFindings, directory: Path) -> CeusCase:
    """Write the cine and the manifest of `findings`, which must have a cine, to `directory`."""
    cine = findings.cine
    assert cine
    directory.mkdir(mode=0o700, exist_ok=True)
    frames_by_pane = {"contrast": cine.contrast}
    if cine.tissue is not None:
        frames_by_pane["tissue"] = cine.tissue
    with (directory / IMAGES_FILE_NAME).open("wb") as file:
        for frame_index in range(len(cine.seconds)):
            file.writelines(frames[frame_index].tobytes() for frames in frames_by_pane.values())

    arrays = {"picture": cine.sector_mask, "seconds": cine.seconds, "sources": cine.sources}
    if cine.b_mode_image is not None:
        arrays["plain"] = cine.b_mode_image
    np.savez_compressed(directory / CINE_FILE_NAME, allow_pickle=False, **arrays)
    with zipfile.ZipFile(directory / SCREENS_FILE_NAME, "w") as archive:
        for frame_index, image in enumerate(cine.screen_images):
            archive.writestr(str(frame_index), image)

    exam_context = CeusExamContext.from_selection(findings.selection)
    manifest = CeusManifest(
        shape=cine.contrast.shape,
        pane_names=list(frames_by_pane),
        frame_seconds=cine.seconds.round(2).tolist(),
        pane_rectangles=cine.panes,
        screen_pixel_mm=cine.screen_mm,
        exam_context=ExamContextEntry(
            has_clip_times=exam_context.has_clip_times, no_category_reason=exam_context.no_category_reason
        ),
        thresholds=findings.algorithm.thresholds.model_dump(),
        model_names=findings.algorithm.models,
        limitations=tuple(findings.selection.incomplete_reasons),
        automatic_draft=findings.annotations,
        clip_uids=tuple(clip.uid for clip in findings.selection.clips),
        has_screens=True,
    )
    manifest.save(directory)
    return CeusCase(directory)
