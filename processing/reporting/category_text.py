"""The category of an observation of `report.json`, as text."""

from collections.abc import Mapping
from typing import Any

from processing.lirads.assessment import format_alternative_category
from processing.lirads.diagnostic_table import Category


def format_reported_category(observation: Mapping[str, Any], *, marks_provisional: bool) -> str:
    """Return the category with its doubts, its reason, and the other reading of a possibly treated observation."""
    text = observation["category"] or "no category"
    if marks_provisional and observation["category"] and observation["provisional"]:
        text += " (provisional)"
    if observation["could_be"]:
        text += f"; could be {observation['could_be']}"
    if observation["reason"]:
        text += f": {observation['reason']}"
    if alternative_category := observation.get("alternative_category"):
        text += f" ({format_alternative_category(Category(alternative_category))})"
    return text
