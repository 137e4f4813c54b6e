import numpy as np
import pytest
from scipy import ndimage

from processing.core.interpolation import MAX_STACKED_ROWS, TrilinearCells, interpolate_linearly

STEP = 0.01


def test_gradients_match_finite_differences_of_scipy():
    rng = np.random.default_rng(0)
    voxels = rng.random((5, 6, 7))
    indices = (rng.integers(0, 4, (3, 50)) + rng.uniform(0.1, 0.9, (3, 50))).astype(np.float32)
    expected_values = ndimage.map_coordinates(voxels, indices, order=1)
    shifted_values = [ndimage.map_coordinates(voxels, indices + STEP * axis[:, None], order=1) for axis in np.eye(3)]
    values, gradients = TrilinearCells(voxels, indices).interpolate_with_gradients()
    assert np.allclose(values, expected_values)
    assert np.allclose(gradients, (shifted_values - expected_values) / STEP)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(5, 6, 7), (1, 6, 7), (5, 1, 1), (16, MAX_STACKED_ROWS // 16, 3), (3, MAX_STACKED_ROWS, 3)]
)
def test_linear_interpolation_matches_scipy_inside_and_outside_the_array(shape, dtype):
    rng = np.random.default_rng(0)
    voxels = rng.random(shape).astype(dtype)
    indices = np.stack([rng.uniform(-2, size + 1, (2, 20, 30)) for size in shape]).astype(np.float32)
    expected_values = ndimage.map_coordinates(voxels, indices, order=1, mode="nearest")
    assert np.abs(interpolate_linearly(voxels, indices) - expected_values).max() < 3e-4
