"""Late starts, probe motion, gain changes and flashes, on simulated cines that are built in memory."""

import dataclasses

import numpy as np
import pytest

from processing.lirads.thresholds import CeusThresholds
from processing.offline.simulation.ultrasound import CeusLesionSpec, OperatorActions, ScreenConfig, SimulatedCeusScan
from processing.pipeline.ceus.analysis import CeusExamContext, assess_lesion, list_limitations
from processing.pipeline.ceus.annotations import CeusAnnotations, FrameBox
from processing.pipeline.ceus.cine import Cine
from processing.pipeline.ceus.time_intensity import find_segment_starts
from tests.support.studies import CEUS_HCC_SPEC, SMALL_SCREEN_SHAPE

CONTEXT = CeusExamContext(has_clip_times=True, no_category_reason=None)
NO_WASHOUT_SPEC = CeusLesionSpec(28, 0.5)
DISPLAYS = pytest.mark.parametrize("is_dual", [True, False], ids=["dual", "single"])


class Recording:
    def __init__(self, spec, *, is_dual=True, start_delay_seconds=-5, seed=4, **actions):
        """Record three clips. The first starts `start_delay_seconds` after the contrast arrives."""
        screen = ScreenConfig(SMALL_SCREEN_SHAPE)
        self.scan = scan = SimulatedCeusScan(np.random.default_rng(seed), spec, screen, OperatorActions(**actions))
        start_seconds = scan.arrival_seconds + start_delay_seconds
        clips = [np.arange(start_seconds, 30, 0.5), np.arange(32, 120, 2.0), np.arange(122, 260, 5.0)]
        self.seconds = np.concatenate(clips)
        height, width = scan.pane_shape
        left = scan.pane_lefts[0]
        self.cine = Cine(
            contrast=self.render_frames(tissue=False),
            tissue=self.render_frames(tissue=True) if is_dual else None,
            b_mode_image=None,
            sector_mask=scan.sector_mask,
            seconds=self.seconds - start_seconds,
            sources=np.array([(clip, index) for clip, times in enumerate(clips) for index in range(len(times))]),
            panes=((left, scan.pane_top, left + width, scan.pane_top + height),),
            screen_mm=scan.pixel_mm,
        )

    def render_frames(self, *, tissue):
        return np.uint8([self.scan.render_pane(seconds, tissue=tissue) for seconds in self.seconds])

    def get_true_box(self, frame_index):
        return self.cine.map_screen_to_cine(self.scan.get_lesion_box(self.seconds[frame_index]))

    def assess_lesion(self, **choices):
        annotations = CeusAnnotations(box=self.get_true_box(0), since_injection=self.seconds[0], **choices)
        return assess_lesion(self.cine, CONTEXT, annotations, CeusThresholds(), None)


@pytest.mark.parametrize("start_delay_seconds", [1, 2, 4, 7])
@pytest.mark.parametrize(("spec", "expected"), [(NO_WASHOUT_SPEC, "LR-4"), (CEUS_HCC_SPEC, "LR-5")])
def test_clip_that_starts_after_arrival_does_not_mimic_early_washout(spec, expected, start_delay_seconds):
    assert Recording(spec, start_delay_seconds=start_delay_seconds).assess_lesion().assessment.category == expected


def test_early_washout_is_still_found_after_a_late_start():
    spec = CeusLesionSpec(28, 0.5, washout_onset_seconds=45, washout_depth=0.35)
    assert Recording(spec, start_delay_seconds=4).assess_lesion().assessment.reason == "early washout"


@DISPLAYS
@pytest.mark.parametrize("move_seconds", [31, 121, 70], ids=["second clip", "third clip", "within a clip"])
def test_lesion_is_found_again_after_the_probe_moves_34_mm(is_dual, move_seconds):
    recording = Recording(CEUS_HCC_SPEC, is_dual=is_dual, probe_moves=((move_seconds, 34, 0),))
    observation = recording.assess_lesion()
    last_index = observation.curves.frame_indices[-1]
    assert observation.assessment.category == "LR-5"
    assert observation.track.get_box(last_index) == pytest.approx(recording.get_true_box(last_index), abs=5)


@DISPLAYS
def test_washout_is_not_assessable_if_later_clips_show_another_plane(is_dual):
    recording = Recording(CEUS_HCC_SPEC, is_dual=is_dual, plane_change_seconds=31)
    observation = recording.assess_lesion()
    assert observation.enhancement.washout.present is None
    assert observation.format_title(provisional=False) == "CEUS LR-4, could be LR-5, 28 mm"
    assert list_limitations(recording.cine, CONTEXT, observation.annotations, observation) == (
        "the lesion was not found in clip 2",
        "the lesion was not found in clip 3",
    )


@DISPLAYS
def test_box_in_a_later_clip_restores_a_lesion_whose_surroundings_differ(is_dual):
    recording = Recording(dataclasses.replace(CEUS_HCC_SPEC, echogenicity=0), is_dual=is_dual)
    other_view = Recording(recording.scan.lesion_spec, seed=9)
    late_frames, other_frames = (cine.clip_frame_ranges[2] for cine in (recording.cine, other_view.cine))
    recording.cine.contrast[late_frames] = other_view.cine.contrast[other_frames]
    if is_dual:
        recording.cine.tissue[late_frames] = other_view.cine.tissue[other_frames]
    assert recording.assess_lesion().list_lost_clips(recording.cine) == [2]

    clip_box = FrameBox(frame=late_frames[0], box=other_view.get_true_box(other_frames[0]))
    observation = recording.assess_lesion(clip_boxes=[clip_box])
    assert observation.list_lost_clips(recording.cine) == []
    assert observation.enhancement.washout.score == pytest.approx(0.35, abs=0.08)


@DISPLAYS
@pytest.mark.parametrize(("spec", "expected"), [(NO_WASHOUT_SPEC, "LR-4"), (CEUS_HCC_SPEC, "LR-5")])
def test_gain_changes_and_flashes_do_not_change_the_category(spec, expected, is_dual):
    recording = Recording(spec, is_dual=is_dual, gain_changes=((31, 1.3), (121, 0.6)), flash_seconds=(44, 152))
    observation = recording.assess_lesion()
    assert observation.assessment.category == expected
    assert not observation.track.valid_frames[np.isin(recording.seconds, (44, 46, 152))].any()


def test_curves_restart_in_each_clip():
    recording = Recording(CEUS_HCC_SPEC)
    curves = recording.assess_lesion().curves
    segments = np.split(curves.frame_indices, find_segment_starts(recording.cine, curves))
    assert {len(set(recording.cine.clip_indices[segment])) for segment in segments} == {1}
