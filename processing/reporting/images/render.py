"""Renders all evidence images of a CT or MRI result, in display order."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from PIL.Image import Image

from processing.core.concurrency import map_in_threads
from processing.lirads.diagnostic_table import Category
from processing.pipeline.multiphase.findings import MultiphaseFindings, Observation
from processing.reporting.exam_summary import ExamSummary
from processing.reporting.images.ancillary_page import render_ancillary_pages
from processing.reporting.images.board_page import needs_board_page, render_board_pages
from processing.reporting.images.declined_page import render_declined_page
from processing.reporting.images.observation_page import render_observation_page
from processing.reporting.images.panels import PanelPainter
from processing.reporting.images.prior_page import render_prior_pages
from processing.reporting.images.registration_page import render_registration_page
from processing.reporting.images.summary_page import render_summary_pages
from processing.reporting.images.treatment_page import render_treatment_page
from processing.reporting.images.vein_page import render_vein_page
from processing.reporting.text import has_diagnostic_features, is_summarised

MAX_OBSERVATIONS = 30
"""The most observations, other than benign ones, that get their own pages."""
MAX_BENIGN_OBSERVATIONS = 5

type PageRenderer = Callable[[], Iterable[Image]]


def render_evidence_pages(findings: MultiphaseFindings, revision: int = 1) -> list[Image]:
    if findings.selection.decline_reason:
        return [render_declined_page(findings, revision)]
    painter = PanelPainter(findings)
    summary = ExamSummary.from_findings(findings)
    suspicious_observations = [observation for observation in findings.observations if not is_summarised(observation)]
    benign_observations = [observation for observation in findings.observations if is_summarised(observation)]
    renderers: list[PageRenderer] = [
        lambda: render_summary_pages(painter, summary, revision),
        *_list_observation_renderers(painter, suspicious_observations[:MAX_OBSERVATIONS]),
        lambda: render_prior_pages(painter),
        *_list_observation_renderers(painter, benign_observations[:MAX_BENIGN_OBSERVATIONS]),
        lambda: render_board_pages(painter, summary) if needs_board_page(summary) else [],
        lambda: [render_registration_page(findings)],
    ]
    return list(itertools.chain.from_iterable(map_in_threads(lambda render: list(render()), renderers)))


def _list_observation_renderers(painter: PanelPainter, observations: Sequence[Observation]) -> list[PageRenderer]:
    return [partial(_render_observation_pages, painter, observation) for observation in observations]


def _render_observation_pages(painter: PanelPainter, observation: Observation) -> Iterator[Image]:
    if observation.response:
        yield render_treatment_page(painter, observation, observation.response)
    alternative = observation.assessment.alternative
    if has_diagnostic_features(observation) or (alternative and alternative.category is not Category.LR_NC):
        yield render_observation_page(painter.findings, observation)
    if observation.vein_finding and not observation.overrides.vein_dismissed:
        yield render_vein_page(painter, observation, observation.vein_finding)
    if has_diagnostic_features(observation):
        yield from render_ancillary_pages(painter, observation)
