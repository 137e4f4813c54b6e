"""Moves a lesion's outline to its outer edge, including the capsule, preferably using only the nonarterial phases.

A network takes coarse voxels of every phase, so perilesional enhancement can widen its outline. This module fits a
blurred step edge, with or without a bright band inside it, to the pixels along that outline.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.spatial import KDTree

from processing.core.concurrency import map_in_threads
from processing.core.masks import FOREGROUND_THRESHOLD, LIVER_LABEL
from processing.core.phases import Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.robust_statistics import compute_robust_std
from processing.core.volume import Array, Grid, Volume
from processing.pipeline.multiphase.features.capsule import CAPSULE_PHASES
from processing.pipeline.multiphase.features.diameter import find_contour_points
from processing.pipeline.multiphase.features.filters import blur_plane, compute_plane_distances, erode_with_box
from processing.pipeline.multiphase.features.lesion_roi import NOISE_CORRELATION_AREA_MM2, build_measurement_grid
from processing.pipeline.multiphase.segmentation.postprocessing import SegmentationMasks, SegmentedLesion

MAX_SHIFT_MM = 5.0
GRID_MARGIN_MM = 2 * MAX_SHIFT_MM + 2
OUTLINE_RAMP_MM = 6
"""The distance over which the refined outline rises from 0 to 1."""

# Signed distance map.
MAX_DISTANCE_MM = 15
MAX_SUBPIXEL_DISTANCE_MM = MAX_SHIFT_MM + 3
EMPTY_SLICE_DEPTH_MM = -99.0
DISTANCE_SIGMA_MM = 1.2

# Sampled pixels.
MAX_SAMPLED_SLICES = 3
MIN_SLICE_AREA_FRACTION = 0.7
MAX_SAMPLE_DISTANCE_MM = MAX_SHIFT_MM + 3
LIVER_EROSION_RADII_VOXELS = (0, 2, 2)
MAX_SAMPLE_COUNT = 1500
MIN_SAMPLES_PER_SIDE = 12
BACKGROUND_DEPTH_MM = -1.5
MIN_BACKGROUND_SAMPLES = 10
COMPRESSION_SCALE_STD = 4
"""Intensities beyond this many noise standard deviations are compressed, so that vessels do not dominate the fit."""

# Edge model.
BAND_WIDTH_MM = 2.2
EDGE_SIGMA_MM = 0.7
TREND_SCALE_PIXELS = 20
RIDGE_PENALTY = 1e-3
HARMONIC_ORDERS = (1, 2, 3)
HARMONIC_PRIOR_STD_MM = np.array([2.0, 1.0, 1.0, 0.8, 0.8, 0.5, 0.5])
"""The expected error of the network's outline: the constant term, then the cosine and sine of each harmonic order."""
INITIAL_SHIFTS_MM = np.arange(-MAX_SHIFT_MM, MAX_SHIFT_MM + 0.1, 1.0)
MAX_FIT_EVALUATIONS = 8
FIT_TOLERANCE = 1e-3

# Acceptance limits.
MIN_CHI_SQUARED_REDUCTION = 20.0
MIN_CHI_SQUARED_REDUCTION_PER_SAMPLE = 0.45
"""Per independent sample. An edge that explains less variance, relative to the noise, may be texture."""
MIN_BAND_CONTRAST_STD = 1.0
"""The contrast of a band to both its sides, in noise standard deviations."""
MIN_BAND_CHI_SQUARED_REDUCTION = 4
BAND_MEDIAN_FACTOR = 3
"""The band contrast is capped at this multiple of its median, or a vein along part of the edge would pass as a band."""


@dataclass(frozen=True, eq=False)
class _BoundarySamples:
    """Pixels near the outline. Every array has one row per pixel."""

    flat_indices: Array
    voxel_indices: Array
    depth_mm: Array
    harmonics: Array
    weight: float
    """The number of independent samples per pixel, at most 1."""


@dataclass(frozen=True, eq=False)
class _EdgeFit:
    coefficients_mm: Array
    """The outward shift of the outline, per harmonic."""
    chi_squared_reduction: float
    band_contrast: float


def refine_boundaries(masks: SegmentationMasks, phases: Mapping[Phase, RegisteredVolume]) -> SegmentationMasks:
    label_map = masks.to_label_map()
    lesions = map_in_threads(lambda lesion: refine_boundary(lesion, label_map, phases), masks.lesions)
    return SegmentationMasks(masks.liver, tuple(lesions))


def refine_boundary(
    lesion: SegmentedLesion, label_map: Volume, phases: Mapping[Phase, RegisteredVolume]
) -> SegmentedLesion:
    """Return `lesion` with a refined outline, or unchanged if no phase shows a significant edge."""
    grid = build_measurement_grid(label_map.grid, lesion.mask.compute_foreground_corners(), GRID_MARGIN_MM)
    outline = lesion.outline.resample(grid).voxels
    lesion_mask = outline > FOREGROUND_THRESHOLD
    if not lesion_mask.any():
        return lesion
    depth_mm = _compute_signed_distance(outline, grid)
    harmonics = _build_harmonic_basis(lesion_mask)
    tissue_mask = _select_tissue(lesion_mask, label_map.resample(grid).voxels)
    samples = _sample_boundary(tissue_mask, depth_mm, harmonics, grid)
    if samples is None:
        return lesion

    images = {phase: volume.resample_to(grid).voxels for phase, volume in phases.items()}
    covering_phases = [phase for phase, image in images.items() if np.isfinite(image[tissue_mask]).all()]
    nonarterial_phases = [phase for phase in covering_phases if phase is not Phase.ARTERIAL]
    min_reduction = max(
        MIN_CHI_SQUARED_REDUCTION, MIN_CHI_SQUARED_REDUCTION_PER_SAMPLE * samples.weight * len(samples.flat_indices)
    )
    for fitted_phases in (nonarterial_phases, covering_phases):
        if not fitted_phases:
            continue
        fit = _fit_edge(samples, {phase: images[phase] for phase in fitted_phases})
        if fit.chi_squared_reduction >= min_reduction:
            shifts_mm = np.clip(harmonics @ fit.coefficients_mm, -MAX_SHIFT_MM, MAX_SHIFT_MM)
            refined_outline = _build_outline(depth_mm + shifts_mm, grid, label_map.grid)
            if (refined_outline.voxels > FOREGROUND_THRESHOLD).any():
                return SegmentedLesion(refined_outline, is_from_arterial=Phase.ARTERIAL in fitted_phases)
    return lesion


def _compute_signed_distance(outline: Array, grid: Grid) -> Array:
    """Return the subpixel in-plane distance to the contour of each slice in mm, positive inside."""
    depth_mm = np.full(grid.shape, EMPTY_SLICE_DEPTH_MM)
    spacing_mm = grid.spacing[1:]
    positions_mm = np.moveaxis(np.indices(grid.shape[1:]), 0, -1) * spacing_mm
    lesion_mask = outline > FOREGROUND_THRESHOLD
    for index in np.flatnonzero(lesion_mask.any(axis=(1, 2))):
        contour_tree = KDTree(find_contour_points(outline[index]) * spacing_mm)
        # Distances between pixel centres suffice away from the contour, and the tree search is slow there.
        distances_mm = sum(
            compute_plane_distances(side, spacing_mm) for side in (lesion_mask[index], ~lesion_mask[index])
        )
        is_near = distances_mm < MAX_SUBPIXEL_DISTANCE_MM
        distances_mm = (distances_mm - spacing_mm.mean() / 4).clip(max=MAX_DISTANCE_MM)
        distances_mm[is_near], _ = contour_tree.query(positions_mm[is_near])
        signed_distances_mm = np.where(lesion_mask[index], distances_mm, -distances_mm)
        depth_mm[index] = blur_plane(signed_distances_mm, DISTANCE_SIGMA_MM / spacing_mm)
    return depth_mm


def _build_harmonic_basis(lesion_mask: Array) -> Array:
    """Return the Fourier basis of the in-plane angle around the centroid, of shape (*lesion_mask.shape, 7)."""
    centroid = np.argwhere(lesion_mask).mean(axis=0)
    row_offsets, column_offsets = np.indices(lesion_mask.shape[1:]) - centroid[1:, None, None]
    angles = np.arctan2(row_offsets, column_offsets)
    basis = [np.ones_like(angles)]
    for order in HARMONIC_ORDERS:
        basis += [np.cos(order * angles), np.sin(order * angles)]
    return np.broadcast_to(np.stack(basis, axis=-1), (*lesion_mask.shape, len(basis)))


def _select_tissue(lesion_mask: Array, labels: Array) -> Array:
    """Return the mask of the lesion and of the liver away from its surface, on the lesion's largest slices."""
    areas = lesion_mask.sum(axis=(1, 2))
    largest_indices = np.argsort(-areas)[:MAX_SAMPLED_SLICES]
    slice_mask = np.zeros(lesion_mask.shape, bool)
    slice_mask[largest_indices[areas[largest_indices] >= MIN_SLICE_AREA_FRACTION * areas.max()]] = True
    liver_mask = erode_with_box(labels > 0, LIVER_EROSION_RADII_VOXELS) & (labels == LIVER_LABEL)
    return slice_mask & (liver_mask | lesion_mask)


def _sample_boundary(tissue_mask: Array, depth_mm: Array, harmonics: Array, grid: Grid) -> _BoundarySamples | None:
    """Return None if either side of the outline has fewer than MIN_SAMPLES_PER_SIDE pixels."""
    candidate_indices = np.flatnonzero(tissue_mask & (np.abs(depth_mm) < MAX_SAMPLE_DISTANCE_MM))
    area_per_sample_mm2 = np.prod(grid.spacing[1:]) * max(len(candidate_indices) / MAX_SAMPLE_COUNT, 1)
    flat_indices = np.random.default_rng(0).permutation(candidate_indices)[:MAX_SAMPLE_COUNT]
    sample_depth_mm = depth_mm.flat[flat_indices]
    if min((sample_depth_mm < 0).sum(), (sample_depth_mm > 0).sum()) < MIN_SAMPLES_PER_SIDE:
        return None
    voxel_indices = np.column_stack(np.unravel_index(flat_indices, grid.shape))
    return _BoundarySamples(
        flat_indices=flat_indices,
        voxel_indices=voxel_indices,
        depth_mm=sample_depth_mm,
        harmonics=harmonics[tuple(voxel_indices.T)],
        weight=min(area_per_sample_mm2 / NOISE_CORRELATION_AREA_MM2, 1),
    )


def _build_outline(depth_mm: Array, grid: Grid, reference_grid: Grid) -> Volume:
    """Convert a signed distance map on `grid` to a soft outline on a crop of `reference_grid`."""
    voxels = np.clip(FOREGROUND_THRESHOLD + depth_mm / OUTLINE_RAMP_MM, 0, 1).astype(np.float32)
    return Volume(voxels, grid).resample(reference_grid.crop(reference_grid.compute_bounding_box(grid.corners)))


def _fit_edge(samples: _BoundarySamples, images: Mapping[Phase, Array]) -> _EdgeFit:
    """Fit one edge position to all `images`. The model with a band is used if it fits significantly better."""
    step_fit = _EdgeModel(samples, images, has_band=False).fit_coefficients()
    if not any(phase in CAPSULE_PHASES for phase in images):
        return step_fit
    band_fit = _EdgeModel(samples, images, has_band=True).fit_coefficients()
    is_better = band_fit.chi_squared_reduction > step_fit.chi_squared_reduction + MIN_BAND_CHI_SQUARED_REDUCTION
    return band_fit if is_better and band_fit.band_contrast >= MIN_BAND_CONTRAST_STD else step_fit


class _EdgeModel:
    """A linear background plus a blurred step at the outline and, with `has_band`, a second step inside it.

    The step heights and the background are solved per phase by linear least squares, for each position of the edge.
    """

    def __init__(self, samples: _BoundarySamples, images: Mapping[Phase, Array], *, has_band: bool) -> None:
        self._samples = samples
        self._has_band = has_band
        self._is_capsule_phase = np.array([phase in CAPSULE_PHASES for phase in images])
        values = np.column_stack([image.flat[samples.flat_indices] for image in images.values()])
        self._values = _standardize_values(values, samples.depth_mm)
        pixel_indices = samples.voxel_indices[:, 1:]
        trends = (pixel_indices - pixel_indices.mean(axis=0)) / TREND_SCALE_PIXELS
        self._background_terms = np.column_stack([np.ones(len(trends)), trends])

    def fit_coefficients(self) -> _EdgeFit:
        constant_term = np.eye(len(HARMONIC_PRIOR_STD_MM))[0]
        initial_coefficients = min(
            (constant_term * shift_mm for shift_mm in INITIAL_SHIFTS_MM),
            key=lambda coefficients_mm: (self._compute_residuals(coefficients_mm) ** 2).sum(),
        )
        result = optimize.least_squares(
            self._compute_residuals,
            initial_coefficients,
            max_nfev=MAX_FIT_EVALUATIONS,
            ftol=FIT_TOLERANCE,
            method="trf",
        )
        _, background_residuals = self._solve_levels(self._background_terms)
        chi_squared_reduction = float((background_residuals**2).sum() - 2 * result.cost)
        return _EdgeFit(result.x, chi_squared_reduction, self._measure_band_contrast(result.x))

    def _compute_depth(self, coefficients_mm: Array) -> Array:
        return self._samples.depth_mm + self._samples.harmonics @ coefficients_mm

    def _build_design_matrix(self, coefficients_mm: Array) -> Array:
        depth_mm = self._compute_depth(coefficients_mm)
        step_depths_mm = (0, BAND_WIDTH_MM) if self._has_band else (0,)
        steps = [special.ndtr((depth_mm - step_depth_mm) / EDGE_SIGMA_MM) for step_depth_mm in step_depths_mm]
        return np.column_stack([*steps, self._background_terms])

    def _solve_levels(self, design_matrix: Array) -> tuple[Array, Array]:
        """Return the levels, of shape (terms, phases), and the flattened weighted residuals."""
        normal_matrix = design_matrix.T @ design_matrix + RIDGE_PENALTY * np.eye(design_matrix.shape[1])
        levels = np.linalg.solve(normal_matrix, design_matrix.T @ self._values)
        return levels, (self._values - design_matrix @ levels).ravel() * self._samples.weight**0.5

    def _compute_residuals(self, coefficients_mm: Array) -> Array:
        _, data_residuals = self._solve_levels(self._build_design_matrix(coefficients_mm))
        return np.concatenate([data_residuals, coefficients_mm / HARMONIC_PRIOR_STD_MM])

    def _measure_band_contrast(self, coefficients_mm: Array) -> float:
        """Return the contrast of the band to its brighter side, in the capsule phase where that is highest."""
        is_in_band = np.abs(self._compute_depth(coefficients_mm) - BAND_WIDTH_MM / 2) < BAND_WIDTH_MM / 2
        if not self._has_band or not is_in_band.any():
            return 0
        levels, _ = self._solve_levels(self._build_design_matrix(coefficients_mm))
        outer_steps, inner_steps = levels[:2]
        band_medians = np.median(self._values[is_in_band], axis=0)
        contrasts = np.min([outer_steps, -inner_steps, BAND_MEDIAN_FACTOR * band_medians], axis=0)
        return float(contrasts[self._is_capsule_phase].max())


def _standardize_values(values: Array, depth_mm: Array) -> Array:
    """Express `values`, of shape (samples, phases), in noise standard deviations from the median outside the lesion."""
    is_background = depth_mm < BACKGROUND_DEPTH_MM
    background_values = values[is_background] if is_background.sum() >= MIN_BACKGROUND_SAMPLES else values
    medians = np.median(background_values, axis=0)
    noise_std = compute_robust_std(background_values.T) + 1e-6
    return np.arcsinh((values - medians) / noise_std / COMPRESSION_SCALE_STD) * COMPRESSION_SCALE_STD
