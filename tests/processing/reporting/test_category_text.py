"""The category text of the command line, the HL7 message and the FHIR bundle."""

import pytest

from processing.reporting.category_text import format_reported_category


@pytest.mark.parametrize(
    ("category", "alternative_category", "expected"),
    [
        ("LR-TR Nonviable", "LR-4", "LR-TR Nonviable (provisional) (if untreated: LR-4)"),
        ("LR-4", "LR-TR Equivocal", "LR-4 (provisional) (if treated: LR-TR Equivocal)"),
        (None, None, "no category"),
    ],
)
def test_category_text_includes_the_other_reading(category, alternative_category, expected):
    observation = {
        "category": category,
        "alternative_category": alternative_category,
        "provisional": True,
        "could_be": None,
        "reason": None,
    }
    assert format_reported_category(observation, marks_provisional=True) == expected
