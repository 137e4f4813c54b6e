"""lirads-node inspect"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.box import SIMPLE_HEAD
from rich.table import Table

from dicom_node.cli.output import console
from dicom_node.settings.schema import Settings
from processing.core.phases import Modality, Phase
from processing.dicom.headers import Series
from processing.dicom.nifti_import import open_dicom_or_nifti_studies
from processing.dicom.screening import check_organ
from processing.dicom.study_loader import StudyFiles, merge_studies

if TYPE_CHECKING:
    from processing.pipeline.ceus.clip_selection import ClipSelection
    from processing.pipeline.multiphase.phases.series_selection import SeriesSelection

MAX_SKIP_REASONS = 10
TISSUE_HEADERS = {
    "aorta": "Aorta",
    "portal_vein": "Portal\nvein",
    "hepatic_veins": "Hepatic\nveins",
    "liver": "Liver",
    "spleen": "Spleen",
    "kidneys": "Kidneys",
}


@dataclass(frozen=True)
class _SeriesRow:
    series: Series
    time_point: int | None
    usage: str
    is_used: bool


def inspect_studies(source_path: Path, settings: Settings, *, as_json: bool, is_one_study: bool) -> None:
    with open_dicom_or_nifti_studies(source_path) as source_studies:
        studies = [merge_studies(source_studies)] if is_one_study else source_studies
        if not as_json:
            instances = [instance for study in studies for instance in study.objects]
            series_count = len({instance.series.uid for instance in instances})
            console.print(f"{len(instances)} images in {series_count} series.")
        # These imports take seconds, so they follow the first output.
        from processing.pipeline.analysis import select_images
        from processing.pipeline.ceus.clip_selection import ClipSelection
        from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
        from processing.reporting.ceus_json_report import serialize_clip_selection
        from processing.reporting.json_report import serialize_series_selection

        segmenter = load_segmenter(settings.models)
        for study in studies:
            if not as_json and (decline := check_organ(study)):
                console.print(f"Declined by default: {decline.reason}", style="bold")
            selection = select_images(study, segmenter, description_rules=settings.naming)
            if isinstance(selection, ClipSelection):
                if as_json:
                    _print_json(study, selection, serialize_clip_selection(selection))
                else:
                    _print_clip_selection(selection)
            elif as_json:
                _print_json(
                    study, selection, {**serialize_series_selection(selection), "volumes": _list_volumes(selection)}
                )
            else:
                _print_series_selection(selection)
                for reason in study.skip_reasons[:MAX_SKIP_REASONS]:
                    console.print(f"Skipped: {reason}", style="dim")


def _print_json(study: StudyFiles, selection: ClipSelection | SeriesSelection, details: Mapping[str, Any]) -> None:
    outcome = {
        "study_uid": study.uid,
        "declined": selection.decline_reason,
        "other_organ": decline.reason if (decline := check_organ(study)) else None,
        "waiting_for": selection.incomplete_reasons,
    }
    print(json.dumps({**outcome, **details}))


def _print_clip_selection(selection: ClipSelection) -> None:
    time_origin = "first frame" if selection.seconds_since_injection is None else "injection"
    for clip, frame_seconds in zip(selection.clips, selection.frame_seconds, strict=True):
        start, end = frame_seconds[[0, -1]] + (selection.seconds_since_injection or 0)
        console.print(f"{clip.name}: {len(frame_seconds)} frames, {start:.0f} to {end:.0f} s after the {time_origin}")
    for reason in selection.exclusion_reasons:
        console.print(f"Left out: {reason}", style="dim")
    missing_inputs = "; ".join(selection.incomplete_reasons)
    if selection.decline_reason:
        console.print(f"Declined: {missing_inputs}")
    elif missing_inputs:
        console.print(f"Incomplete: {missing_inputs}")
    else:
        console.print("Complete CEUS")


def _print_series_selection(selection: SeriesSelection) -> None:
    table = Table("Series", "Time point", "Description", "Used as")
    for row in _list_series_rows(selection):
        cells = str(row.series.number or ""), str(row.time_point or ""), row.series.description, row.usage
        table.add_row(*cells, style="bold" if row.is_used else "dim")
    if table.row_count:
        console.print(table)
    if selection.decline_reason:
        console.print(f"Declined: {selection.decline_reason}")
        return
    _print_measurements(selection)
    if selection.uncertainty:
        console.print(f"Check the phases: {selection.uncertainty}", style="bold")
    missing_inputs = "; ".join(selection.incomplete_reasons)
    console.print(f"Incomplete: {missing_inputs}" if missing_inputs else "Complete")
    console.print(f"{selection.modality}; the reference is the {selection.reference_phase.label} phase")
    if not selection.is_dynamic:
        console.print("No sign of a dynamic liver protocol: the node would send nothing")


def _list_volumes(selection: SeriesSelection) -> list[dict[str, Any]]:
    """Return the values from which the phase of each volume was estimated. None stands for "not measured"."""
    start_times = [item.start_seconds for item in selection.measurements if item.start_seconds is not None]
    return [
        {
            "series_number": item.stack.series.number,
            "time_point": item.stack.time_point if item.stack.time_point_count > 1 else None,
            "seconds": None if item.start_seconds is None else round(item.start_seconds - min(start_times)),
            **{tissue: _round_intensity(getattr(item.enhancement, tissue)) for tissue in TISSUE_HEADERS},
            "phase": item.estimate.stage.name.lower(),
            "next_phase": item.estimate.alternative.name.lower(),
            "margin": round(item.estimate.margin, 1),
        }
        for item in selection.measurements
    ]


def _round_intensity(intensity: float) -> float | None:
    return None if math.isnan(intensity) else round(intensity, 1)


def _print_measurements(selection: SeriesSelection) -> None:
    table = Table("Series", "Time", *TISSUE_HEADERS.values(), "Phase", "Next", box=SIMPLE_HEAD, padding=0)
    for volume in _list_volumes(selection):
        name = str(volume["series_number"] or "")
        if volume["time_point"]:
            name += f":{volume['time_point']}"
        seconds = "-" if volume["seconds"] is None else f"{volume['seconds']} s"
        intensities = ["-" if volume[tissue] is None else f"{volume[tissue]:.0f}" for tissue in TISSUE_HEADERS]
        table.add_row(name, seconds, *intensities, volume["phase"], f"{volume['next_phase']} {volume['margin']:.0f}")
    console.print(table)
    unit = "HU" if selection.modality is Modality.CT else "the image's units"
    legend = f"Intensities in {unit}. Next: the next most likely phase, and the log odds against it."
    console.print(legend, style="dim")


def _list_series_rows(selection: SeriesSelection) -> list[_SeriesRow]:
    usages = [(phase.label, candidate) for phase, candidate in selection.phases.items()]
    usages += [(f"further {Phase.ARTERIAL.label}", candidate) for candidate in selection.additional_arterial]
    rows = []
    for usage, candidate in usages:
        stack = candidate.stack
        time_point = stack.time_point if stack.time_point_count > 1 else None
        rows.append(_SeriesRow(stack.series, time_point, usage, is_used=True))
    for excluded in selection.excluded_series:
        rows.append(_SeriesRow(excluded.series, excluded.time_point, f"left out: {excluded.reason}", is_used=False))
    return sorted(rows, key=lambda row: (row.series.number or 0, row.time_point or 0))
