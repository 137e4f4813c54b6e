import numpy as np
import pytest

from processing.core.masks import compute_dice, covers_liver, keep_largest_component


def create_mask(voxel_count):
    return np.arange(200) < voxel_count


@pytest.mark.parametrize(("mask_count", "liver_count", "expected"), [(76, 100, True), (75, 100, False), (50, 0, False)])
def test_mask_must_cover_more_than_three_quarters_of_the_liver(mask_count, liver_count, expected):
    assert covers_liver(create_mask(mask_count), create_mask(liver_count)) is expected


@pytest.mark.parametrize(("first_count", "second_count", "expected"), [(30, 10, 0.5), (10, 10, 1), (0, 0, 0)])
def test_dice_of_nested_masks(first_count, second_count, expected):
    assert compute_dice(create_mask(first_count), create_mask(second_count)) == expected


def test_largest_component_keeps_its_soft_border_and_fills_its_hole():
    expected_probabilities = np.zeros((12, 12, 12))
    expected_probabilities[:6, 2:9, 2:9] = 0.25
    expected_probabilities[:5, 3:8, 3:8] = 1
    probabilities = expected_probabilities.copy()
    probabilities[2, 5, 5] = 0
    probabilities[10, 10, 10] = 1
    assert np.array_equal(keep_largest_component(probabilities), expected_probabilities)
