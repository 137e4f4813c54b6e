import numpy as np
import pytest

from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Grid, Volume
from processing.pipeline.multiphase.segmentation.coil_shading import TOLERATED_RATIO, estimate_excess_shading

GRID = Grid.create_axial((10, -20, 30), (40, 60, 70), (4, 3, 3))
OFFSETS_MM = GRID.map_indices_to_patient(np.moveaxis(np.indices(GRID.shape), 0, -1)) - (10, -20, 30)
LIVER_MASK = np.linalg.norm(OFFSETS_MM / (90, 75, 65), axis=-1) < 1
MASS_MASK = np.linalg.norm(OFFSETS_MM - (40, 0, 0), axis=-1) < 40


def estimate_shading(image, liver_mask=LIVER_MASK):
    liver = Volume(liver_mask.astype(np.float32), GRID)
    return estimate_excess_shading(RegisteredVolume(Volume(image.astype(np.float32), GRID)), liver)


@pytest.mark.parametrize("seed", range(4))
def test_strong_shading_is_reduced_to_the_tolerated_ratio(seed):
    direction = np.random.default_rng(seed).normal(size=3)
    image = 200 * np.exp(OFFSETS_MM @ direction / np.linalg.norm(direction) / 130)
    low, high = np.percentile((image / estimate_shading(image))[LIVER_MASK], (1, 99))
    assert high / low == pytest.approx(TOLERATED_RATIO, rel=0.06)


def test_mild_shading_is_left_alone():
    assert estimate_shading(200 * np.exp(OFFSETS_MM[..., 1] / 500)) is None


@pytest.mark.parametrize("mass_ratio", [0.5, 1.8])
def test_large_mass_is_not_taken_for_shading(mass_ratio):
    assert estimate_shading(np.where(MASS_MASK, 200 * mass_ratio, 200)) is None


def test_liver_too_small_for_a_fit_is_left_alone():
    small_liver_mask = np.linalg.norm(OFFSETS_MM, axis=-1) < 15
    assert estimate_shading(200 * np.exp(OFFSETS_MM[..., 1] / 20), small_liver_mask) is None
