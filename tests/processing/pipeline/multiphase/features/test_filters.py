"""Each filter equals its counterpart in SciPy or scikit-image."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.filters import frangi

from processing.core.volume import Grid
from processing.pipeline.multiphase.features import filters

GRID = Grid.create_axial((0, 0, 0), (14, 40, 52), (2.5, 0.8, 1.1))
VOXELS = np.random.default_rng(0).normal(100, 20, GRID.shape).astype(np.float32)
MASK = ndimage.gaussian_filter(VOXELS, 2) > 100


@pytest.mark.parametrize("sigmas_pixels", [(0.4, 0.64), (0.8, 1.28), (1.43, 2.29)])
def test_frangi_filter_equals_scikit_image(sigmas_pixels):
    plane = VOXELS[0].astype(float) / 100
    expected_responses = frangi(plane, sigmas_pixels, gamma=0.03, black_ridges=False)
    assert filters.apply_frangi_filter(plane, sigmas_pixels, gamma=0.03) == pytest.approx(expected_responses, abs=1e-7)


def test_plane_blur_equals_scipy():
    assert filters.blur_plane(VOXELS[0], (1.5, 2.5)) == pytest.approx(
        ndimage.gaussian_filter(VOXELS[0], (1.5, 2.5)), abs=1e-3
    )


@pytest.mark.parametrize("sigma_mm", [2, 10])
def test_local_mean_ignores_voxels_outside_the_mask(sigma_mm):
    means = filters.compute_local_mean(np.where(MASK, 70, np.nan), MASK, GRID, sigma_mm)
    assert means[MASK] == pytest.approx(70, abs=1e-2)


@pytest.mark.parametrize("spacing_mm", [(0.8, 0.8), (0.8, 1.1)])
def test_plane_distances_equal_scipy(spacing_mm):
    expected = ndimage.distance_transform_edt(MASK[5], spacing_mm)
    assert filters.compute_plane_distances(MASK[5], np.array(spacing_mm)) == pytest.approx(expected, abs=1e-4)


def test_inscribed_radii_equal_scipy_up_to_their_limit():
    expected = ndimage.distance_transform_edt(np.pad(MASK, 1), 2)[1:-1, 1:-1, 1:-1].clip(max=5)
    assert filters.compute_inscribed_radii(MASK, 2, max_radius_mm=5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("radius_mm", [2, 5, 6])
def test_ball_dilation_equals_scipy(radius_mm):
    seeds = VOXELS > 165
    expected = ndimage.distance_transform_edt(~seeds, 2) <= radius_mm
    assert np.array_equal(filters.dilate_with_ball(seeds, 2, radius_mm), expected)


def test_box_erosion_equals_scipy():
    assert np.array_equal(filters.erode_with_box(MASK, (1, 2, 1)), ndimage.minimum_filter(MASK, (3, 5, 3)))


@pytest.mark.parametrize("window_shape", [(5, 7), (6, 4)])
def test_top_hat_equals_scipy_away_from_the_border(window_shape):
    interior = np.s_[:, 7:-7, 7:-7]
    expected = ndimage.white_tophat(VOXELS, (1, *window_shape))
    assert np.array_equal(filters.apply_top_hat(VOXELS, np.array(window_shape))[interior], expected[interior])
