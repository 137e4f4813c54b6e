import numpy as np
import pytest

from processing.core.phases import Modality, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid, Volume
from processing.offline.simulation.exam import LesionSpec
from processing.offline.simulation.lesions import MajorFeatureFlags
from processing.pipeline.multiphase.segmentation.lesions import build_lesion_inputs


def test_lesion_that_only_another_arterial_volume_shows_is_found(make_exam, segmenter):
    spec = LesionSpec(22, MajorFeatureFlags(aphe=True, washout=False, capsule=False), seed=4)
    with_lesion, without_lesion = make_exam([spec], breathing_mm=0), make_exam([], breathing_mm=0)
    phases = {phase: RegisteredVolume(image) for phase, image in without_lesion.phases.items()}
    liver = segmenter.organ_model.predict_organs(without_lesion.phases[Phase.PORTAL]).liver
    (expected,) = with_lesion.lesions

    def count_matches(*other_arterial):
        lesions = segmenter.segment(phases, Phase.PORTAL, liver, Modality.MR, other_arterial).masks.lesions
        centres_mm = [lesion.mask.get_foreground_points().mean(0) for lesion in lesions]
        return sum(np.linalg.norm(centre_mm - expected.centre_mm) < 5 for centre_mm in centres_mm)

    assert count_matches() == 0
    assert count_matches(RegisteredVolume(with_lesion.phases[Phase.ARTERIAL])) == 1


@pytest.mark.parametrize("phase", list(Phase))
def test_lone_image_of_any_phase_uses_the_portal_channel(phase):
    grid = Grid.create_axial((0, 0, 0), (4, 8, 8), (3, 1.5, 1.5))
    image = Volume(np.random.default_rng(0).uniform(50, 150, grid.shape).astype(np.float32), grid)
    inputs = build_lesion_inputs({phase: RegisteredVolume(image)}, Volume(np.ones(grid.shape, np.float32), grid))
    assert [channel.any() for channel in inputs[:-1]] == [other is Phase.PORTAL for other in Phase]


@pytest.mark.parametrize(
    ("modality", "phases", "expected_confidence"),
    [
        (Modality.MR, [Phase.DELAYED], 0.55),
        (Modality.MR, [Phase.ARTERIAL, Phase.PORTAL], 0.45),
        (Modality.CT, [Phase.PORTAL], 0.45),
    ],
)
def test_only_a_lone_mr_volume_needs_a_higher_confidence(segmenter, modality, phases, expected_confidence):
    ones = Volume(np.ones((4, 8, 8), np.float32), Grid.create_axial((0, 0, 0), (4, 8, 8), (3, 1.5, 1.5)))
    volumes = dict.fromkeys(phases, RegisteredVolume(ones))
    assert segmenter.lesion_model.predict_lesions(volumes, ones, modality).min_confidence == expected_confidence
