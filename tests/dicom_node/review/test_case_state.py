"""The categories that rank a study on the worklist."""

import pytest

from dicom_node.review.case_state import open_case
from dicom_node.storage.result_summary import summarize_report
from dicom_node.storage.tables import Run, Study
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import ENHANCEMENT_FEATURES


@pytest.mark.parametrize(("untreated_category", "expected"), [(None, Category.TR_NONVIABLE), ("LR-M", Category.LR_M)])
def test_untreated_reading_of_a_probably_treated_observation_raises_the_rank(untreated_category, expected):
    observation = {
        "number": 1,
        "category": "LR-TR Nonviable",
        "could_be": None,
        "alternative_category": untreated_category,
        "centre_mm": [0, 0, 0],
        "size_mm": 30,
        "features": {name: {"present": False, "score": 1} for name in ENHANCEMENT_FEATURES},
    }
    summary = summarize_report({"status": "complete", "phases": {}, "observations": [observation]})
    study = Study(modality="MR", version=0)
    open_case(study, Run(id="run", result_summary=summary))
    assert study.highest_possible_category is expected
