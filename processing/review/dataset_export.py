"""Exports signed cases as cohort tables and nnU-Net datasets, without names, dates or UIDs."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from processing.core.concurrency import map_in_threads
from processing.core.masks import LESION_LABEL, LIVER_LABEL
from processing.core.phases import Modality, Phase
from processing.lirads.features import ENHANCEMENT_FEATURES
from processing.pipeline.ceus.annotations import CeusAnnotations
from processing.pipeline.ceus.key_frames import select_classifier_frames
from processing.review.case_manifest import CeusManifest, MultiphaseManifest, load_manifest
from processing.review.case_store import MultiphaseCase
from processing.review.ceus_case import CeusCase
from processing.review.ceus_editor import CeusEditor
from processing.review.editor import MultiphaseEditor
from processing.review.edits import Draft, StoredDraft

DATASET_NAMES = {Modality.MR: "Dataset901_LiradsMR", Modality.CT: "Dataset902_LiradsCT"}
COHORT_COLUMNS = [
    *("case", "patient", "reader", "modality", "agent", "study", "mask", "lesion", "truth", "predicted"),
    *("x_mm", "y_mm", "z_mm", "size_mm", "predicted_size_mm"),
    *(column for name in ENHANCEMENT_FEATURES for column in (name, f"predicted_{name}", f"{name}_score")),
]
CEUS_COLUMNS = ["case", "patient", "reader", "truth", "category", "probability", "guideline", "alone", "assisted"]
MISSED_LABEL = "missed"
NO_LESION_LABEL = "none"

type TableRow = dict[str, Any]
type StoredObservation = dict[str, Any]


@dataclass(frozen=True, eq=False)
class SignedCase:
    """A case to export. `name`, `patient` and `reader` are pseudonyms."""

    name: str
    patient: str
    reader: str
    directory: Path
    draft: StoredDraft
    pairs: list[dict[str, Any]]
    """Each observation's automatic ("machine") and signed ("reader") summary, either of which may be None."""


def export_cases(cases: Iterable[SignedCase], output_directory: Path) -> int:
    """Write the images and tables of `cases` to `output_directory`, and return the number of cases."""
    cohort_rows = []
    ceus_rows = []
    case_counts = Counter[Modality]()
    for case in cases:
        manifest = load_manifest(case.directory)
        study_directory = output_directory / "studies" / case.name
        study_directory.mkdir(parents=True, exist_ok=True)
        if isinstance(manifest, CeusManifest):
            _write_ceus_frames(case, study_directory)
            ceus_rows.append(_build_ceus_row(case))
        else:
            _write_volumes(case, study_directory, output_directory / DATASET_NAMES[manifest.modality])
            cohort_rows += _build_cohort_rows(case, manifest)
            case_counts[manifest.modality] += 1
    for modality, case_count in case_counts.items():
        _write_dataset_description(output_directory / DATASET_NAMES[modality], case_count)
    if cohort_rows:
        _write_table(output_directory / "cohort.csv", COHORT_COLUMNS, cohort_rows)
    if ceus_rows:
        _write_table(output_directory / "ceus.csv", CEUS_COLUMNS, ceus_rows)
    return case_counts.total() + len(ceus_rows)


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[TableRow]) -> None:
    """Write `rows` sorted by case pseudonym, so that their order does not reveal the exam dates."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["case"]))


def _write_dataset_description(dataset_directory: Path, case_count: int) -> None:
    description = {
        "channel_names": {str(channel): phase for channel, phase in enumerate(Phase)},
        "labels": {"background": 0, "liver": LIVER_LABEL, "lesion": LESION_LABEL},
        "numTraining": case_count,
        "file_ending": ".nii.gz",
    }
    (dataset_directory / "dataset.json").write_text(json.dumps(description, indent=2))


def _write_ceus_frames(case: SignedCase, study_directory: Path) -> None:
    editor = CeusEditor(CeusCase(case.directory), classifier=None)
    annotations = CeusAnnotations.model_validate(case.draft)
    observation = editor.analyze_lesion(annotations)
    if not observation:
        return
    seconds_since_injection = annotations.since_injection or 0
    crops_by_phase = select_classifier_frames(
        editor.case.cine, observation.track, observation.curves, seconds_since_injection
    )
    for phase, crops in crops_by_phase.items():
        for number, crop in enumerate(crops, 1):
            Image.fromarray(crop).save(study_directory / f"{phase}-{number:02}.png")


def _build_ceus_row(case: SignedCase) -> TableRow:
    """Return the case's row. Its "truth" is empty, to be filled in from pathology or follow-up."""
    case_columns = {"case": case.name, "patient": case.patient, "reader": case.reader, "truth": ""}
    observation = next((pair["reader"] for pair in case.pairs if pair["reader"]), None)
    if not observation:
        return case_columns | {"category": NO_LESION_LABEL}
    diagnoses = observation["diagnoses"]
    return case_columns | {
        "category": observation["category"],
        "probability": diagnoses["probability"],
        "guideline": diagnoses["guideline"],
        "alone": diagnoses["first"],
        "assisted": diagnoses["final"],
    }


def _write_volumes(case: SignedCase, study_directory: Path, dataset_directory: Path) -> None:
    """Write the nnU-Net labels and channels (zeros for a missing phase), and link the phases in `study_directory`."""
    editor = MultiphaseEditor(MultiphaseCase(case.directory))
    label_map = editor.masks.load_masks(Draft.model_validate(case.draft)).to_label_map()
    phases = editor.case.context.phases
    images_directory = dataset_directory / "imagesTr"
    labels_directory = dataset_directory / "labelsTr"
    images_directory.mkdir(parents=True, exist_ok=True)
    labels_directory.mkdir(exist_ok=True)
    label_map.save(labels_directory / f"{case.name}.nii.gz")

    def write_channel(phase: Phase) -> None:
        voxels = phases[phase].source.voxels if phase in phases else np.zeros(label_map.grid.shape, np.float32)
        channel_path = images_directory / f"{case.name}_{list(Phase).index(phase):04}.nii.gz"
        label_map.with_voxels(np.nan_to_num(voxels, nan=float(np.nanmin(voxels)))).save(channel_path)
        if phase in phases:
            (study_directory / f"{phase}.nii.gz").hardlink_to(channel_path)

    map_in_threads(write_channel, Phase)


def _build_cohort_rows(case: SignedCase, manifest: MultiphaseManifest) -> list[TableRow]:
    """Return one row per observation, or a single row for a case without observations."""
    case_columns = {
        "case": case.name,
        "patient": case.patient,
        "reader": case.reader,
        "modality": manifest.modality,
        "agent": manifest.agent,
        "study": f"studies/{case.name}",
        "mask": f"{DATASET_NAMES[manifest.modality]}/labelsTr/{case.name}.nii.gz",
    }
    if not case.pairs:
        return [case_columns | {"truth": NO_LESION_LABEL, "predicted": NO_LESION_LABEL}]
    return [case_columns | _build_lesion_columns(pair["machine"], pair["reader"]) for pair in case.pairs]


def _build_lesion_columns(automatic: StoredObservation | None, signed: StoredObservation | None) -> TableRow:
    observation = signed or automatic
    assert observation
    x_mm, y_mm, z_mm = observation["centre_mm"]
    columns = {
        "lesion": observation["number"],
        "truth": signed["category"] if signed else NO_LESION_LABEL,
        "predicted": automatic["category"] if automatic else MISSED_LABEL,
        "x_mm": x_mm,
        "y_mm": y_mm,
        "z_mm": z_mm,
    }
    if signed:
        columns |= _build_feature_columns(signed, prefix="")
    if automatic:
        columns |= _build_feature_columns(automatic, prefix="predicted_")
    return columns | {f"{name}_score": observation["scores"][name] for name in ENHANCEMENT_FEATURES}


def _build_feature_columns(observation: StoredObservation, prefix: str) -> TableRow:
    """Return the size and the enhancement features: 1 for present, 0 for absent and None for not assessable."""
    columns = {f"{prefix}size_mm": observation["size_mm"]}
    for name in ENHANCEMENT_FEATURES:
        is_present = observation["features"][name]
        columns[f"{prefix}{name}"] = None if is_present is None else int(is_present)
    return columns
