from dataclasses import replace

import pytest

from processing.core.phases import Phase
from processing.dicom.study_loader import open_studies
from processing.lirads.thresholds import Thresholds
from processing.pipeline.analysis import (
    AnalysisCache,
    AnalysisOptions,
    OptionError,
    analyze_study,
    precompute_registrations,
    select_images,
)
from processing.pipeline.ceus.options import CeusOptions
from processing.pipeline.multiphase.external_masks import ExternalMask
from processing.pipeline.multiphase.prior_matching import UnavailablePrior
from processing.pipeline.multiphase.registration import FixedImage
from processing.pipeline.results import AnalysisStatus


@pytest.mark.parametrize(
    ("options", "option_name"),
    [
        (AnalysisOptions(phase_overrides={Phase.PRE: None}), "phase"),
        (AnalysisOptions(mask=ExternalMask("mask", (), ())), "mask"),
        (AnalysisOptions(prior=UnavailablePrior("none is stored")), "prior"),
        (AnalysisOptions(prior_studies=[]), "prior"),
    ],
)
def test_multiphase_option_is_rejected_for_ultrasound(ceus_exam, model_set, options, option_name):
    with open_studies(ceus_exam.directory) as (study,), pytest.raises(OptionError, match=f"the {option_name} option"):
        analyze_study(study, model_set, Thresholds(), options)


def test_ceus_option_is_rejected_for_mri(exam_directory, model_set):
    with open_studies(exam_directory) as (study,), pytest.raises(OptionError, match="only to ultrasound"):
        analyze_study(study, model_set, Thresholds(), AnalysisOptions(ceus=CeusOptions()))


def test_analysis_reuses_the_cached_candidates_and_registrations(exam_directory, model_set, monkeypatch):
    cache = AnalysisCache()
    with open_studies(exam_directory) as (study,):
        selection = select_images(study, model_set.segmenter, cache=cache)
        precompute_registrations(selection, cache)
        monkeypatch.setattr(FixedImage, "register", lambda *arguments: pytest.fail("a phase was registered again"))
        findings = analyze_study(study, model_set, Thresholds(), cache=cache)
    assert findings.status is AnalysisStatus.COMPLETE
    assert findings.selection.phases[Phase.PORTAL] is selection.phases[Phase.PORTAL]


def test_late_image_repeats_only_the_registrations_that_depend_on_it(exam_directory, model_set, monkeypatch):
    moving_images = []
    monkeypatch.setattr(FixedImage, "register", lambda _, image, liver: moving_images.append(image))
    cache = AnalysisCache()
    with open_studies(exam_directory) as (study,):
        phases = select_images(study, model_set.segmenter, cache=cache).phases

        def count_registrations(missing_images):
            moving_images.clear()
            objects = tuple(image for image in study.objects if image not in missing_images)
            precompute_registrations(
                select_images(replace(study, objects=objects), model_set.segmenter, cache=cache), cache
            )
            return len(moving_images)

        portal_images, delayed_images = (set(phases[phase].stack.images) for phase in (Phase.PORTAL, Phase.DELAYED))
        assert count_registrations(portal_images | delayed_images) == 0
        assert count_registrations(delayed_images) == 2
        assert count_registrations(set()) == 1
        assert count_registrations({phases[Phase.PORTAL].stack.first_image}) == 3
