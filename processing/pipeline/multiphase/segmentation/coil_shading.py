"""Estimates the part of an MRI's surface-coil shading that the lesion network would take for a large mass."""

from itertools import combinations_with_replacement

import numpy as np

from processing.core.registered_volume import RegisteredVolume
from processing.core.robust_statistics import compute_robust_std
from processing.core.volume import Array, Grid, Volume

TOLERATED_RATIO = 1.5
"""Of the liver's brightest to its darkest region. Training covers this much shading, and a real mass may cause it."""
SAMPLE_SPACING_MM = (6, 6, 6)
MIN_LIVER_PROBABILITY = 0.9
MIN_SAMPLE_COUNT = 500
FIT_ITERATION_COUNT = 6
RANGE_PERCENTILES = (0.5, 99.5)


def estimate_excess_shading(image: RegisteredVolume, liver: Volume) -> Array | None:
    """Return the gain, on the grid of the probability map `liver`, whose removal leaves TOLERATED_RATIO.

    Return None if the shading is no stronger than that. The gain is a quadratic in the log domain, so it has no edges.
    """
    sample_grid = Grid.create_covering(liver.grid.corners, SAMPLE_SPACING_MM)
    intensities = image.resample_to(sample_grid).voxels
    is_sampled = (liver.resample(sample_grid).voxels > MIN_LIVER_PROBABILITY) & (intensities > 0)
    if is_sampled.sum() < MIN_SAMPLE_COUNT:
        return None
    points_mm = sample_grid.map_indices_to_patient(np.argwhere(is_sampled))
    indices = liver.grid.map_patient_to_indices(points_mm)
    first_indices, last_indices = indices.min(0), indices.max(0)
    extents = np.maximum(last_indices - first_indices, 1)
    design = np.column_stack(_list_quadratic_terms(list(((indices - first_indices) / extents).T)))
    coefficients = _fit_robustly(design, np.log(intensities[is_sampled]))
    low, high = np.percentile(design @ coefficients, RANGE_PERCENTILES)
    if high - low <= np.log(TOLERATED_RATIO):
        return None

    # The quadratic is not extrapolated beyond the liver's box or range.
    axes = np.indices(liver.grid.shape, sparse=True)
    positions = [
        ((axis - first) / extent).clip(0, 1) for axis, first, extent in zip(axes, first_indices, extents, strict=True)
    ]
    log_gain = np.zeros(liver.grid.shape, np.float32)
    for coefficient, term in zip(coefficients, _list_quadratic_terms(positions), strict=True):
        log_gain += coefficient * term
    excess_fraction = 1 - np.log(TOLERATED_RATIO) / (high - low)
    return np.exp((log_gain.clip(low, high) - low) * excess_fraction, dtype=np.float32)


def _list_quadratic_terms(positions: list[Array]) -> list[Array]:
    products = [first * second for first, second in combinations_with_replacement(positions, 2)]
    return [np.ones_like(positions[0]), *positions, *products]


def _fit_robustly(design: Array, values: Array) -> Array:
    """Return least-squares coefficients with Cauchy weights, so that vessels and lesions count for little."""
    weights = np.ones(len(values))
    for _ in range(FIT_ITERATION_COUNT):
        coefficients = np.linalg.lstsq(design * weights[:, None], values * weights)[0]
        residuals = values - design @ coefficients
        weights = 1 / np.hypot(1, residuals / (compute_robust_std(residuals) + 1e-6))
    return coefficients
