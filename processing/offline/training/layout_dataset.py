"""A public data set, in one of the layouts that `evaluate` recognises."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import structlog

from processing.core.errors import InputError
from processing.core.phases import Modality, Phase
from processing.inference.model_package import ModelTask
from processing.lirads.thresholds import Thresholds
from processing.offline.evaluation.layouts.exam_loader import open_exam
from processing.offline.evaluation.layouts.files import format_names
from processing.offline.evaluation.layouts.reader import read_dataset
from processing.offline.evaluation.layouts.records import DatasetExam, MaskContent, MaskSource
from processing.offline.evaluation.reference_masks import register_reference_masks
from processing.offline.training.cases import CaseInfo, ImageKind, Structure
from processing.offline.training.datasets import HeldOutExam
from processing.offline.training.labelled_exam import LabelledExam
from processing.offline.training.patient_split import ExamEntry, Split, describe_split, split_by_patient
from processing.pipeline.multiphase.alignment import StudyAlignment
from processing.pipeline.multiphase.phases.series_selection import select_series
from processing.pipeline.multiphase.segmentation.organs import OrganModel

log = structlog.get_logger()
SPLIT_BY_CELL = {"validation": Split.VALIDATION, "test": Split.TEST}


class LayoutDataset:
    has_structure_labels = False

    def __init__(self, directory: Path, organ_model: OrganModel, channels: Sequence[Phase] = ()) -> None:
        """`organ_model` serves registration, and supplies the liver mask of an exam that has none."""
        dataset = read_dataset(directory, channels)
        self.directory = directory
        self.organ_model = organ_model
        self.layout = dataset.layout
        self._exams = {exam.name: exam for exam in dataset.exams if exam.masks or exam.is_lesion_free}
        if not any(exam.masks for exam in self._exams.values()):
            raise InputError(f"{directory} has the layout of {dataset.layout}, but no masks to train on")
        self.entries = _split_exams(list(self._exams.values()))
        self.notes = list(dataset.notes)
        if unmasked_names := [exam.name for exam in dataset.exams if exam.name not in self._exams]:
            self.notes.append(f"Left out for lack of a mask: {format_names(unmasked_names)}.")
        self._failed_names: set[str] = set()

    @property
    def tasks(self) -> tuple[ModelTask, ...]:
        masks = [mask for exam in self._exams.values() for mask in exam.reference_masks]
        is_labelled: dict[ModelTask, bool] = {
            "liver": any(map(_may_mark_liver, masks)),
            "lesions": any(mask.marks_lesions for mask in masks),
        }
        return tuple(task for task in is_labelled if is_labelled[task])

    @property
    def description(self) -> str:
        return describe_split(self.entries, f"{self.directory.resolve().name} ({self.layout})")

    def iter_training_exams(self, task: ModelTask) -> Iterator[LabelledExam]:
        return (exam for _, exam in self._iter_exams(Split.TRAINING))

    def iter_held_out_exams(self) -> Iterator[HeldOutExam]:
        for split in (Split.TEST, Split.VALIDATION):
            yield from (HeldOutExam(entry, exam) for entry, exam in self._iter_exams(split))

    def _iter_exams(self, split: Split) -> Iterator[tuple[ExamEntry, LabelledExam]]:
        """Skip each exam that cannot be loaded, and add its cause to `notes`."""
        for entry in self.entries:
            if entry.split is not split or entry.name in self._failed_names:
                continue
            try:
                exam = self._load_exam(self._exams[entry.name])
            except InputError as error:
                log.warning("exam_skipped", exam=entry.name, cause=str(error))
                self._failed_names.add(entry.name)
                self.notes.append(f"{entry.name} was left out: {error}.")
                continue
            yield entry, exam

    def _load_exam(self, exam: DatasetExam) -> LabelledExam:
        with open_exam(exam) as study:
            selection = select_series(study, self.organ_model)
            if selection.decline_reason:
                raise InputError(selection.decline_reason)
            alignment = StudyAlignment(selection)
            context = alignment.build_context(Thresholds())
            automatic_liver = alignment.reference.organs.liver_mask.resample(context.grid)
            reference = register_reference_masks(exam.reference_masks, exam.images, selection, context, automatic_liver)
        lesions = np.zeros(context.grid.shape, bool)
        for drawn in reference.lesions:
            lesions[context.grid.compute_bounding_box(drawn.lesion.mask.grid.corners)] |= drawn.lesion.mask.voxels
        liver = reference.liver or automatic_liver
        masks = {Structure.LIVER: liver.with_voxels(liver.voxels | lesions)}
        if exam.has_lesion_labels:
            masks[Structure.LESION] = liver.with_voxels(lesions)
        info = CaseInfo(
            name=exam.name,
            kind=ImageKind.CT if context.modality is Modality.CT else ImageKind.CONTRAST_MR,
            labelled=frozenset(masks),
            is_liver_predicted=reference.liver is None,
        )
        return LabelledExam(info, context.phases, masks)


def _split_exams(exams: Sequence[DatasetExam]) -> list[ExamEntry]:
    """Keep the data set's own held-out patients out of training, with all their exams.

    If it has no validation split, one is drawn from the other patients.
    """
    split_by_key = {
        exam.patient: split
        for cell, split in SPLIT_BY_CELL.items()
        for exam in exams
        if exam.cells.get("split") == cell
    }
    if Split.VALIDATION not in split_by_key.values():
        remaining = {exam.name: exam.patient for exam in exams if exam.patient not in split_by_key}
        split_by_key |= {entry.patient_key: entry.split for entry in split_by_patient(remaining)}
    return [ExamEntry(exam.name, exam.patient, split_by_key.get(exam.patient, Split.TRAINING)) for exam in exams]


def _may_mark_liver(mask: MaskSource) -> bool:
    return mask.content is not MaskContent.LESION and (mask.label_values is None or bool(mask.label_values.liver))
