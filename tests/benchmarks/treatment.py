"""LR-TR categories and suspected tumour in vein on the fixed simulated test cohorts.

python -m tests.benchmarks.treatment DATA response|vein [--fit] [--exams COUNT] [--seed-offset OFFSET]
"""

import argparse
import dataclasses
import itertools
import logging
from collections import Counter
from pathlib import Path

import numpy as np

from dicom_node.logs import configure_logging
from processing.inference.config import ModelSetConfig
from processing.lirads.diagnostic_table import Category
from processing.lirads.overrides import ReaderOverrides
from processing.lirads.thresholds import Thresholds
from processing.lirads.treatment import Treatment
from processing.offline.evaluation.segmentation_metrics import format_proportion
from processing.offline.simulation import cohorts
from processing.offline.simulation.veins import VeinState
from processing.pipeline.multiphase.observations import build_observation, measure_lesion
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentationMasks
from processing.pipeline.multiphase.segmentation.segmenter import load_segmenter
from tests.support.outcomes import analyze_simulated_exam, match_outcomes

TEST_COHORTS = {"response": cohorts.TREATED_TEST_COHORTS, "vein": cohorts.VEIN_TEST_COHORTS}
FITTING_COHORTS = {"response": cohorts.TREATED_FITTING_COHORTS, "vein": cohorts.VEIN_FITTING_COHORTS}


def record_treatment(findings, outcome):
    """Return the observation of `outcome` after a reader has recorded its treatment, or None if it was missed."""
    if not outcome.observation:
        return None
    images = findings.images
    masks = SegmentationMasks(images.liver, tuple(observation.lesion for observation in findings.observations))
    measured = measure_lesion(images.context, outcome.observation.lesion, masks.to_label_map())
    overrides = ReaderOverrides(treatment=Treatment(kind=outcome.spec.treatment.kind))
    return build_observation(images.context, measured, outcome.observation.number, overrides)


def is_tumour_in_vein_suspected(findings):
    return any(observation.is_tumour_in_vein_suspected for observation in findings.observations)


def print_response_accuracy(title, specs, observations):
    categories = [observation.assessment.category if observation else None for observation in observations]
    pairs = [(spec.expected_category, category) for spec, category in zip(specs, categories, strict=True)]
    errors = Counter(
        f"{expected} as {category or 'missed'}" for expected, category in pairs if category is not expected
    )
    print(f"{title}: {format_proportion(len(pairs) - errors.total(), len(pairs))}; errors: {dict(errors)}")
    print(f"  Viable called Nonviable: {pairs.count((Category.TR_VIABLE, Category.TR_NONVIABLE))}")
    errors_mm = [
        abs(observation.response.viable_size_mm - spec.viable_mm)
        for spec, observation, category in zip(specs, observations, categories, strict=True)
        if spec.viable_mm and category is Category.TR_VIABLE
    ]
    print(f"  Median error of the viable size: {np.median(errors_mm):.1f} mm")


def print_response_benchmark(results):
    specs, automatic, recorded = [], [], []
    vein_alarms = []
    for exam, findings in results:
        vein_alarms.append(is_tumour_in_vein_suspected(findings))
        for outcome in match_outcomes(exam, findings)[0]:
            specs.append(outcome.spec.treatment)
            automatic.append(outcome.observation)
            recorded.append(record_treatment(findings, outcome))
    print_response_accuracy("From the images alone", specs, automatic)
    print_response_accuracy("With the treatment recorded", specs, recorded)
    print(f"Exams with a false suspicion of tumour in vein: {format_proportion(sum(vein_alarms), len(vein_alarms))}")


def print_vein_benchmark(results):
    flags_by_state = {state: [] for state in VeinState}
    for exam, findings in results:
        (spec,) = exam.lesions.values()
        flags_by_state[spec.vein].append(is_tumour_in_vein_suspected(findings))
    for state, flags in flags_by_state.items():
        print(f"Suspected, {state}: {format_proportion(sum(flags), len(flags))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("subject", choices=TEST_COHORTS)
    parser.add_argument("--fit", action="store_true", help="use the cohorts on which the rules were developed")
    parser.add_argument("--exams", type=int, help="use only the first exams of each cohort")
    parser.add_argument("--seed-offset", type=int, default=0, help="draw other exams from the same anatomy")
    arguments = parser.parse_args()
    configure_logging(logging.WARNING)
    segmenter = load_segmenter(ModelSetConfig())
    selected_cohorts = [
        dataclasses.replace(cohort, seed=cohort.seed + arguments.seed_offset)
        for cohort in (FITTING_COHORTS if arguments.fit else TEST_COHORTS)[arguments.subject]
    ]
    results = (
        (exam, analyze_simulated_exam(exam, segmenter, Thresholds()))
        for cohort in selected_cohorts
        for exam in itertools.islice(cohort.generate_exams(arguments.data_directory), arguments.exams)
    )
    print_benchmark = print_response_benchmark if arguments.subject == "response" else print_vein_benchmark
    print_benchmark(results)


if __name__ == "__main__":
    main()
