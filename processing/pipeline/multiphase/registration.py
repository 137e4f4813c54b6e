"""Rigid and then deformable registration of a phase to the reference phase, within the liver.

Small patches at vessels and at the liver surface are matched by squared correlation, which is invariant to a vein
being dark in one phase and bright in the next. The B-spline control points are further apart than most lesions are
wide, so a lesion moves with the surrounding liver and keeps its shape.

This is implemented here, instead of with SimpleITK's registration framework, for speed and for that metric. The
gradients are analytic, because importing torch for its automatic differentiation takes longer than a registration.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import SimpleITK as sitk
from scipy import ndimage, optimize

from processing.core.intensity import prepare_intensities
from processing.core.interpolation import TrilinearCells
from processing.core.masks import FOREGROUND_THRESHOLD, compute_dice, threshold_volume
from processing.core.volume import Array, Grid, Volume, apply_gaussian_blur

# Acceptance limits.
MIN_LIVER_DICE = 0.85
MIN_CORRELATION = 0.15
MAX_VOLUME_CHANGE = 0.35

# Images and patches.
FIXED_CROP_MARGIN_MM = 30
MOVING_CROP_MARGIN_MM = 45
TARGET_PATCH_COUNT = 700
PATCH_SIDE_SAMPLES = 4
COARSE_SAMPLE_SPACING_MM = 6.0
COARSE_SIGMA_MM = 3.5
FINE_SAMPLE_SPACING_MM = 3.0
FINE_SIGMA_MM = 1.3
GRADIENT_SIGMA_MM = 2
MIN_LANDMARK_LIVER_PROBABILITY = 0.4
LANDMARK_CELL_SCALE = 1.15
"""Enlarges the cells to allow for those that the liver fills only partly."""
PATCH_NOISE_STD = 0.015
"""A fraction of the median liver intensity. Patches with less contrast contribute little to the correlation."""

# Transform and optimisation.
CONTROL_POINT_SPACING_MM = 45.0
SMOOTHNESS_WEIGHT = 0.004
INITIAL_Z_SHIFTS_MM = range(-24, 25, 4)
ROTATION_RADIUS_MM = 100
"""Rotations are parameterised by their displacement at this radius, so that all parameters share one scale."""
COARSE_RIGID_ITERATIONS = 12
FINE_RIGID_ITERATIONS = 6
DEFORMABLE_ITERATIONS = 25
LOSS_SCALE = 1000
LOSS_TOLERANCE = 2e-5
FIELD_SPACING_MM = (10, 10, 10)
FIELD_MARGIN_MM = 60


@dataclass(frozen=True, eq=False)
class Registration:
    transform: sitk.Transform
    """Maps points of the fixed image to points of the moving image."""
    shift_mm: float
    """The mean displacement in the liver."""
    overlap: float
    """The Dice coefficient of the two liver masks, within the field of view of both images."""
    correlation: float
    """The mean squared correlation of the patches."""
    volume_change: float
    """The largest local expansion or compression in the liver, as a fraction."""

    @property
    def failure_reason(self) -> str | None:
        # The comparisons are negated so that NaN fails.
        if not self.overlap >= MIN_LIVER_DICE:
            return f"the livers overlap by only {self.overlap:.0%}"
        if not self.correlation >= MIN_CORRELATION:
            return "vessels and liver edges do not match"
        if not self.volume_change <= MAX_VOLUME_CHANGE:
            return f"it would distort the liver by {self.volume_change:.0%}"
        return None


class FixedImage:
    """The reference phase, prepared once for all the images that are registered to it."""

    def __init__(self, image: Volume, liver: Volume) -> None:
        """Select and sample the patches of `image`. `liver` is a probability map."""
        self.liver = threshold_volume(liver)
        corners_mm = self.liver.compute_foreground_corners()
        image = prepare_intensities(image)
        image = image.crop(image.grid.compute_bounding_box(corners_mm, FIXED_CROP_MARGIN_MM))
        probabilities = liver.resample(image.grid)
        liver_level = float(np.median(image.voxels[probabilities.voxels > FOREGROUND_THRESHOLD]))

        self._patch_centres_mm = _select_landmarks(image, probabilities)
        self._rotation_centre_mm = self._patch_centres_mm.mean(axis=0)
        self._control_grid = Grid.create_covering(
            corners_mm, [CONTROL_POINT_SPACING_MM] * 3, margin_mm=CONTROL_POINT_SPACING_MM / 2
        )
        weights = _build_sample_weights(probabilities)
        self._coarse_patches = _PatchSet(
            image, weights, self._patch_centres_mm[::2], liver_level, COARSE_SAMPLE_SPACING_MM, COARSE_SIGMA_MM
        )
        self._fine_patches = _PatchSet(
            image, weights, self._patch_centres_mm, liver_level, FINE_SAMPLE_SPACING_MM, FINE_SIGMA_MM
        )

    def register(self, image: Volume, liver: Volume) -> Registration:
        """Register the moving `image`, whose liver probabilities are `liver`. Check `failure_reason` of the result."""
        moving_liver = threshold_volume(liver)
        corners_mm = moving_liver.compute_foreground_corners()
        image = prepare_intensities(image)
        image = image.crop(image.grid.compute_bounding_box(corners_mm, MOVING_CROP_MARGIN_MM))
        liver_level = float(np.median(image.voxels[moving_liver.resample(image.grid).voxels]))
        coarse_sampler = _ImageSampler(image, liver_level, COARSE_SIGMA_MM)
        fine_sampler = _ImageSampler(image, liver_level, FINE_SIGMA_MM)

        offsets_mm = self._patch_centres_mm - self._rotation_centre_mm
        translation_mm = self._find_initial_translation(moving_liver, coarse_sampler)
        rigid = _RigidTransform(np.concatenate([translation_mm, np.zeros(3)]))
        rigid = rigid.fit_patches(self._coarse_patches, coarse_sampler, offsets_mm[::2], COARSE_RIGID_ITERATIONS)
        rigid = rigid.fit_patches(self._fine_patches, fine_sampler, offsets_mm, FINE_RIGID_ITERATIONS)
        coefficients, correlation = self._fit_deformation(fine_sampler, rigid.compute_displacements(offsets_mm))
        field_mm, field_grid = self._build_displacement_field(rigid, coefficients)
        return self._evaluate_field(field_mm, field_grid, correlation, moving_liver, image.grid)

    def _find_initial_translation(self, moving_liver: Volume, sampler: _ImageSampler) -> Array:
        """Search along z, both from no shift and from the offset between the liver centroids.

        The centroids correct a change of patient position, but are biased if one image truncates the liver.
        """
        centroid_offset_mm = moving_liver.compute_centroid() - self.liver.compute_centroid()
        translations = [
            start_mm + (0, 0, z_mm) for start_mm in (np.zeros(3), centroid_offset_mm) for z_mm in INITIAL_Z_SHIFTS_MM
        ]
        return max(translations, key=lambda translation: self._coarse_patches.correlate(sampler, translation)[0])

    def _fit_deformation(self, sampler: _ImageSampler, rigid_displacements_mm: Array) -> tuple[Array, float]:
        """Return the B-spline coefficients in mm, of shape (*control grid shape, 3), and the final correlation."""
        shape = (*self._control_grid.shape, 3)
        indices = self._control_grid.map_patient_to_indices(self._patch_centres_mm)
        basis = np.einsum("pi,pj,pk->pijk", *self._compute_bspline_weights(indices.T)).reshape(len(indices), -1)

        def correlate(coefficients: Array) -> tuple[float, Array]:
            return self._fine_patches.correlate(sampler, rigid_displacements_mm + basis @ coefficients.reshape(-1, 3))

        def compute_loss(coefficients: Array) -> tuple[float, Array]:
            correlation, gradients = correlate(coefficients)
            roughness, roughness_gradient = _compute_roughness(coefficients.reshape(shape))
            loss_gradient = SMOOTHNESS_WEIGHT * roughness_gradient.ravel() - (basis.T @ gradients).ravel()
            return SMOOTHNESS_WEIGHT * roughness - correlation, loss_gradient

        coefficients = _minimize_loss(compute_loss, np.zeros(shape).ravel(), DEFORMABLE_ITERATIONS)
        return coefficients.reshape(shape), correlate(coefficients)[0]

    def _compute_bspline_weights(self, indices_by_axis: Iterable[Array]) -> list[Array]:
        """Return per axis the cubic weights of shape (indices, control points), constant beyond the control grid."""
        axis_weights = []
        for indices, control_point_count in zip(indices_by_axis, self._control_grid.shape, strict=True):
            distances = np.abs(indices.clip(0, control_point_count - 1)[:, None] - np.arange(control_point_count))
            weights = (2 - distances).clip(min=0) ** 3 - 4 * (1 - distances).clip(min=0) ** 3
            axis_weights.append(weights / weights.sum(1, keepdims=True))
        return axis_weights

    def _build_displacement_field(self, rigid: _RigidTransform, coefficients: Array) -> tuple[Array, Grid]:
        """Return LPS displacements in mm, of shape (*grid.shape, 3), and their grid."""
        corners_mm = self.liver.compute_foreground_corners()
        grid = Grid.create_covering(corners_mm, FIELD_SPACING_MM, margin_mm=FIELD_MARGIN_MM)
        points_mm = grid.map_indices_to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
        indices = self._control_grid.map_patient_to_indices(points_mm)
        weights = self._compute_bspline_weights([indices[:, 0, 0, 0], indices[0, :, 0, 1], indices[0, 0, :, 2]])
        deformation_mm = np.einsum("ai,bj,ck,ijkd->abcd", *weights, coefficients, optimize=True)
        return rigid.compute_displacements(points_mm - self._rotation_centre_mm) + deformation_mm, grid

    def _evaluate_field(
        self, field_mm: Array, field_grid: Grid, correlation: float, moving_liver: Volume, moving_grid: Grid
    ) -> Registration:
        components = [Volume(field_mm[..., axis].copy(), field_grid).to_sitk() for axis in range(3)]
        transform = sitk.DisplacementFieldTransform(sitk.Compose(components))
        is_in_liver = self.liver.resample(field_grid).voxels
        gradients = [np.gradient(field_mm, field_grid.spacing[axis], axis=axis) for axis in (2, 1, 0)]
        jacobians = np.eye(3) + np.stack(gradients, axis=-1)[is_in_liver]

        moving_field_of_view = Volume(np.ones(moving_grid.shape, bool), moving_grid)
        is_imaged = moving_field_of_view.resample(self.liver.grid, transform).voxels
        registered_liver = moving_liver.resample(self.liver.grid, transform).voxels
        return Registration(
            transform=transform,
            shift_mm=float(np.linalg.norm(field_mm[is_in_liver], axis=-1).mean()),
            overlap=compute_dice(self.liver.voxels & is_imaged, registered_liver & is_imaged),
            correlation=correlation,
            volume_change=float(np.abs(np.linalg.det(jacobians) - 1).max()),
        )


@dataclass(frozen=True, eq=False)
class _RigidTransform:
    parameters_mm: Array
    """The translation, and then the rotation vector multiplied by ROTATION_RADIUS_MM."""

    def compute_displacements(self, offsets_mm: Array) -> Array:
        """Return the displacement of each point in `offsets_mm`, of shape (..., 3), relative to the rotation centre."""
        rotation, _ = self._compute_rotation()
        return offsets_mm @ rotation.T - offsets_mm + self.parameters_mm[:3]

    def fit_patches(
        self, patches: _PatchSet, sampler: _ImageSampler, offsets_mm: Array, max_iterations: int
    ) -> _RigidTransform:
        """Maximise the correlation of `patches`, whose centres are at `offsets_mm`, starting from this transform."""

        def compute_loss(parameters_mm: Array) -> tuple[float, Array]:
            transform = _RigidTransform(parameters_mm)
            correlation, gradients = patches.correlate(sampler, transform.compute_displacements(offsets_mm))
            _, jacobian = transform._compute_rotation()
            rotation_gradient = jacobian @ (gradients.T @ offsets_mm).ravel() / ROTATION_RADIUS_MM
            return -correlation, -np.concatenate([gradients.sum(0), rotation_gradient])

        return _RigidTransform(_minimize_loss(compute_loss, self.parameters_mm, max_iterations))

    def _compute_rotation(self) -> tuple[Array, Array]:
        """Return the rotation matrix, and the (3, 9) derivatives of its entries by the rotation vector."""
        return cv2.Rodrigues(self.parameters_mm[3:] / ROTATION_RADIUS_MM)


class _ImageSampler:
    """Trilinear interpolation of a smoothed image, whose intensities are divided by `scale`."""

    def __init__(self, image: Volume, scale: float, sigma_mm: float) -> None:
        self._voxels = np.ascontiguousarray(apply_gaussian_blur(image.voxels, image.grid, sigma_mm) / scale, np.float32)
        self._origin_mm = image.grid.origin.astype(np.float32)[:, None, None]
        self._index_matrix = np.linalg.inv(image.grid.axes).astype(np.float32)

    def sample_points(self, points_mm: Array) -> tuple[Array, Array, Array]:
        """Return the values at `points_mm`, their gradients per mm, and whether each point is inside the image.

        `points_mm` and the gradients have the shape (3, patches, samples). The border voxels extend outwards.
        """
        indices = np.tensordot(self._index_matrix, points_mm - self._origin_mm, 1)
        last_indices = np.array(self._voxels.shape, np.float32)[:, None, None] - 1
        is_inside_by_axis = (indices >= 0) & (indices <= last_indices)
        values, gradients = TrilinearCells(self._voxels, indices).interpolate_with_gradients()
        return values, np.tensordot(self._index_matrix.T, gradients * is_inside_by_axis, 1), is_inside_by_axis.all(0)


class _PatchSet:
    """Cubic patches of the fixed image, at one resolution."""

    def __init__(
        self, image: Volume, weights: Volume, centres_mm: Array, liver_level: float, spacing_mm: float, sigma_mm: float
    ) -> None:
        sample_indices = np.indices((PATCH_SIDE_SAMPLES,) * 3).reshape(3, -1).T
        offsets_mm = (sample_indices - (PATCH_SIDE_SAMPLES - 1) / 2) * spacing_mm
        # Without jitter, interpolation would smooth the noise more at some shifts than at others.
        jitter_mm = np.random.default_rng(0).uniform(-1, 1, (len(centres_mm), len(offsets_mm), 3))
        self._points_mm = np.moveaxis(centres_mm[:, None] + offsets_mm + jitter_mm, -1, 0).astype(np.float32, "C")
        values, _, is_inside = _ImageSampler(image, liver_level, sigma_mm).sample_points(self._points_mm)
        sample_weights = _ImageSampler(weights, scale=1, sigma_mm=0).sample_points(self._points_mm)[0] * is_inside
        self._weights = sample_weights / (sample_weights.sum(1, keepdims=True) + 1e-3)
        deviations = self._subtract_means(values)
        self._weighted_deviations = self._weights * deviations
        self._variances = np.vecdot(self._weighted_deviations, deviations) + PATCH_NOISE_STD**2

    def correlate(self, moving_sampler: _ImageSampler, displacements_mm: Array) -> tuple[float, Array]:
        """Return the mean squared correlation with the moving image, and its gradient by each patch's displacement.

        `displacements_mm` has the shape (3,) or (patches, 3), and the gradient (patches, 3).
        """
        points_mm = self._points_mm + displacements_mm.T.reshape(3, -1, 1).astype(np.float32)
        values, image_gradients, is_inside = moving_sampler.sample_points(points_mm)
        deviations = self._subtract_means(values)
        weighted_deviations = self._weights * deviations
        covariances = np.vecdot(self._weighted_deviations, deviations)
        variances = np.vecdot(weighted_deviations, deviations) + PATCH_NOISE_STD**2
        slopes = covariances / variances
        # Patches that leave the moving image lose weight, and having less than a third of them inside is penalised.
        patch_weights = is_inside.mean(1) ** 4
        patch_weights /= max(patch_weights.sum(), len(patch_weights) / 3)
        scales = patch_weights * slopes / self._variances

        residuals = self._weighted_deviations - slopes[:, None] * weighted_deviations
        residuals -= self._weights * residuals.sum(1, keepdims=True)
        return float(scales @ covariances), (2 * scales * np.vecdot(image_gradients, residuals)).T

    def _subtract_means(self, values: Array) -> Array:
        return values - np.vecdot(self._weights, values)[:, None]


def _build_sample_weights(liver_probabilities: Volume) -> Volume:
    """Return 1 in the liver, falling to 0 a few mm outside it, because the ribs and kidneys slide past the liver."""
    smoothed = apply_gaussian_blur(liver_probabilities.voxels, liver_probabilities.grid, sigma_mm=3)
    return liver_probabilities.with_voxels(np.clip(smoothed * 5 - 0.4, 0, 1))


def _select_landmarks(image: Volume, liver_probabilities: Volume) -> Array:
    """Return the liver point with the largest gradient in each cell of a regular lattice, as an (n, 3) array in mm."""
    gradient_magnitudes = ndimage.gaussian_gradient_magnitude(image.voxels, GRADIENT_SIGMA_MM / image.grid.spacing)
    gradient_magnitudes = gradient_magnitudes * (liver_probabilities.voxels > MIN_LANDMARK_LIVER_PROBABILITY)
    points_mm = image.with_voxels(gradient_magnitudes).get_foreground_points()
    liver_volume_mm3 = len(points_mm) * image.grid.voxel_ml * 1000
    cell_size_mm = (liver_volume_mm3 / TARGET_PATCH_COUNT) ** (1 / 3) * LANDMARK_CELL_SCALE
    descending_order = np.argsort(-gradient_magnitudes[gradient_magnitudes != 0])
    cell_ids = np.floor(points_mm[descending_order] / cell_size_mm) @ (1, 1e3, 1e6)
    _, first_indices = np.unique(cell_ids, return_index=True)
    return points_mm[descending_order[first_indices]]


def _compute_roughness(field_mm: Array) -> tuple[float, Array]:
    """Return the mean squared difference of neighbouring vectors, summed over the three axes, and its gradient."""
    roughness = 0.0
    gradient = np.zeros_like(field_mm)
    for axis in range(3):
        differences = np.diff(field_mm, axis=axis)
        pair_count = differences[..., 0].size
        roughness += np.square(differences).sum() / pair_count
        gradient -= 2 * np.diff(differences, axis=axis, prepend=0, append=0) / pair_count
    return roughness, gradient


def _minimize_loss(
    compute_loss: Callable[[Array], tuple[float, Array]], initial_values: Array, max_iterations: int
) -> Array:
    """Return the result of L-BFGS. `compute_loss` returns the loss and its gradient."""

    def compute_scaled_loss(values: Array) -> tuple[float, Array]:
        loss, gradient = compute_loss(values)
        return LOSS_SCALE * loss, LOSS_SCALE * gradient

    options = {"maxiter": max_iterations, "ftol": LOSS_TOLERANCE}
    return optimize.minimize(compute_scaled_loss, initial_values, jac=True, method="L-BFGS-B", options=options).x
