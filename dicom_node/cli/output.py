"""Terminal output that several commands share."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Table

from processing.core.phases import ULTRASOUND_MODALITY
from processing.lirads.features import ENHANCEMENT_FEATURES, PRESENCE_LABELS
from processing.reporting.category_text import format_reported_category

PROGRESS_LINE_COUNT = 10

# Markup is off, so that brackets in a series description stay text.
console = Console(markup=False, highlight=False, emoji=False)


def track_progress[T](items: Sequence[T], title: str = "Reading studies") -> Iterator[T]:
    """Yield `items`, showing progress on standard error: a bar on a terminal, otherwise about ten lines."""
    error_console = Console(stderr=True)
    if error_console.is_terminal:
        yield from progress.track(items, title, console=error_console)
        return
    items_per_line = max(len(items) // PROGRESS_LINE_COUNT, 1)
    for index, item in enumerate(items):
        if index % items_per_line == 0:
            error_console.print(f"{title}: {index} of {len(items)}")
        yield item


def format_local_time(timestamp: float) -> str:
    """Return seconds since the epoch as ISO 8601 in the local time zone."""
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


def print_model_setting(task: str, model_directory: Path) -> None:
    console.print(f"[models.{task}]\npath = {json.dumps(str(model_directory.resolve()))}\n", soft_wrap=True)


def print_report(report: Mapping[str, Any]) -> None:
    """Print the content of a `report.json`."""
    heading = report["status"].capitalize()
    if report["reason"]:
        heading += f": {report['reason']}"
    console.print(heading, style="bold")
    if report["status"] == "declined":
        return
    console.print(report["summary"])
    if report["modality"] == ULTRASOUND_MODALITY:
        for observation in report["observations"]:
            _print_ceus_observation(observation)
    elif report["observations"]:
        _print_observation_table(report["observations"])
    console.print(*report["notes"], report["notice"], sep="\n", style="dim")


def _print_ceus_observation(observation: Mapping[str, Any]) -> None:
    console.print(*observation["findings"], sep="\n")
    if observation["reason"]:
        console.print(observation["reason"])
    console.print(f"Box: {observation['roi']}")


def _print_observation_table(observations: Sequence[Mapping[str, Any]]) -> None:
    feature_headers = [name.short_label for name in ENHANCEMENT_FEATURES]
    table = Table("#", "Provisional category", "Size", *feature_headers, "Segment")
    for observation in observations:
        size = f"{observation['size_mm']} mm"
        if observation["change"]:
            size += f", {observation['change']}"
        features = [_format_presence(observation["features"][name]) for name in ENHANCEMENT_FEATURES]
        segments = "/".join(str(segment) for segment in observation["segments"])
        category = format_reported_category(observation, marks_provisional=False)
        table.add_row(str(observation["number"]), category, size, *features, segments)
    console.print(table)


def _format_presence(feature: Mapping[str, Any]) -> str:
    label = PRESENCE_LABELS[feature["present"]]
    return f"{label} (borderline)" if feature["borderline"] else label
