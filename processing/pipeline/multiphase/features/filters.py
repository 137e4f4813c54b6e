"""Image filters on OpenCV, which is several times as fast as SciPy on slices. A reader waits for them at each edit."""

import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from processing.core.volume import Array, BoundingBox, Grid, apply_gaussian_blur

PLANE_TRUNCATE_SIGMAS = 4.0
MIN_BLUR_WEIGHT = 1e-6
MIN_SIGMA_BINS = 2
"""A local mean is computed on binned pixels, of which its sigma spans at least this many."""
DISTANCE_TOLERANCE_MM = 1e-4
HESSIAN_TRUNCATE_SIGMAS = 8
FRANGI_BETA = 0.5
MIN_RIDGE_CURVATURE = 1e-10


def blur_plane(plane: Array, sigma_pixels: ArrayLike) -> Array:
    """Return the Gaussian blur of the 2D `plane` as float32, with reflected borders."""
    row_sigma, column_sigma = np.broadcast_to(sigma_pixels, 2).tolist()
    kernel_size = [2 * round(PLANE_TRUNCATE_SIGMAS * sigma) + 1 for sigma in (column_sigma, row_sigma)]
    values = np.asarray(plane, np.float32)
    return cv2.GaussianBlur(values, kernel_size, column_sigma, sigmaY=row_sigma, borderType=cv2.BORDER_REFLECT)


def apply_frangi_filter(plane: Array, sigmas_pixels: Iterable[float], gamma: float) -> Array:
    """Return the response of the 2D `plane` to bright ridges (Frangi et al., 1998), as the maximum over the scales.

    It equals `skimage.filters.frangi`, which takes four times as long and imports `scipy.stats`.
    """
    responses = np.zeros(plane.shape)
    for sigma_pixels in sigmas_pixels:
        row_curvatures, mixed_curvatures, column_curvatures = _compute_hessian(plane.astype(float), sigma_pixels)
        means = (row_curvatures + column_curvatures) / 2
        deviations = np.hypot((row_curvatures - column_curvatures) / 2, mixed_curvatures)
        # On a bright ridge, the eigenvalue of the larger magnitude is negative.
        across, along = np.maximum(deviations - means, MIN_RIDGE_CURVATURE), means + deviations
        elongation = np.exp(-((along / across) ** 2) / (2 * FRANGI_BETA**2))
        strength = 1 - np.exp(-(along**2 + across**2) / (2 * gamma**2))
        np.maximum(responses, elongation * strength * (means < 0), out=responses)
    return responses


def _compute_hessian(plane: Array, sigma_pixels: float) -> tuple[Array, Array, Array]:
    """Return the row-row, row-column and column-column derivatives, each from two first Gaussian derivatives."""
    sigma = sigma_pixels / math.sqrt(2)
    radius = round(HESSIAN_TRUNCATE_SIGMAS * sigma)
    gaussian = cv2.getGaussianKernel(2 * radius + 1, sigma).ravel()
    derivative = gaussian * np.arange(-radius, radius + 1) / sigma**2

    def differentiate(values: Array, axis: int) -> Array:
        column_kernel, row_kernel = (derivative, gaussian) if axis else (gaussian, derivative)
        return cv2.sepFilter2D(values, -1, column_kernel, row_kernel, borderType=cv2.BORDER_REFLECT)

    row_slopes, column_slopes = differentiate(plane, 0), differentiate(plane, 1)
    return differentiate(row_slopes, 0), differentiate(row_slopes, 1), differentiate(column_slopes, 1)


def blur_slices(voxels: Array, grid: Grid, sigma_mm: float) -> Array:
    """Return the in-plane Gaussian blur of the 3D `voxels` as float32, with replicated borders."""
    return blur_volume(voxels, grid, (0, sigma_mm, sigma_mm))


def blur_volume(voxels: Array, grid: Grid, sigma_mm: ArrayLike) -> Array:
    """Return `apply_gaussian_blur` of `voxels`, which may be a mask, as float32."""
    return apply_gaussian_blur(np.asarray(voxels, np.float32), grid, sigma_mm)


def compute_local_mean(voxels: Array, mask: Array, grid: Grid, sigma_mm: float) -> Array:
    """Return the in-plane Gaussian-weighted mean of the `voxels` that are in `mask`."""
    values = np.where(mask, voxels, np.float32(0))
    bin_factor = int(sigma_mm / MIN_SIGMA_BINS / grid.spacing[1:].max())
    if bin_factor < 2 or min(mask.shape[1:]) < bin_factor:
        return blur_slices(values, grid, sigma_mm) / blur_slices(mask, grid, sigma_mm).clip(MIN_BLUR_WEIGHT)
    binned_grid = grid.reduce(1, bin_factor)
    sums, weights = (
        blur_slices(_resize_slices(terms, binned_grid, cv2.INTER_AREA), binned_grid, sigma_mm)
        for terms in (values, mask)
    )
    return _resize_slices(sums / weights.clip(MIN_BLUR_WEIGHT), grid, cv2.INTER_LINEAR)


def compute_plane_distances(mask: Array, spacing_mm: Array) -> Array:
    """Return the distance in mm from each pixel to the nearest false pixel of the 2D `mask`."""
    if abs(spacing_mm[0] - spacing_mm[1]) > DISTANCE_TOLERANCE_MM:
        return ndimage.distance_transform_edt(mask, spacing_mm)
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * float(spacing_mm[0])


def compute_volume_distances(mask: Array, spacing_mm: float, max_distance_mm: float) -> Array:
    """Return the distance in mm from each voxel to the nearest false voxel of the isotropic 3D `mask`.

    The result is clipped to `max_distance_mm`, to which the time is proportional.
    """
    max_voxels = max_distance_mm / spacing_mm
    in_plane_squares = np.zeros(mask.shape, np.float32)
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        left, top, width, height = cv2.boundingRect(mask[index].view(np.uint8))
        box = (index, slice(max(top - 1, 0), top + height + 1), slice(max(left - 1, 0), left + width + 1))
        in_plane_squares[box] = np.minimum(compute_plane_distances(mask[box], np.ones(2)), max_voxels) ** 2
    squares = in_plane_squares.copy()
    for offset in range(1, min(math.ceil(max_voxels), len(mask))):
        shifted_squares = in_plane_squares + offset**2
        np.minimum(squares[offset:], shifted_squares[:-offset], out=squares[offset:])
        np.minimum(squares[:-offset], shifted_squares[offset:], out=squares[:-offset])
    return np.sqrt(squares) * spacing_mm


def compute_inscribed_radii(mask: Array, spacing_mm: float, max_radius_mm: float) -> Array:
    """Return `compute_volume_distances` with the voxels beyond the border of `mask` counted as false."""
    radii_mm = np.zeros(mask.shape, np.float32)
    for box in ndimage.find_objects(mask.view(np.uint8)):
        radii_mm[box] = compute_volume_distances(np.pad(mask[box], 1), spacing_mm, max_radius_mm)[1:-1, 1:-1, 1:-1]
    return radii_mm


def dilate_with_ball(mask: Array, spacing_mm: float, radius_mm: float) -> Array:
    """Return the voxels within `radius_mm` of the isotropic 3D `mask`."""
    dilated = np.zeros_like(mask)
    margin_voxels = int(radius_mm / spacing_mm)
    for tight_box in ndimage.find_objects(mask.view(np.uint8)):
        box = expand_box(tight_box, margin_voxels)
        distances_mm = compute_volume_distances(~mask[box], spacing_mm, radius_mm + spacing_mm / 2)
        dilated[box] = distances_mm <= radius_mm + DISTANCE_TOLERANCE_MM
    return dilated


def expand_box(box: BoundingBox, margin_voxels: int) -> BoundingBox:
    """Return `box` with a margin on every side. Its stops may exceed the shape of the array."""
    return tuple(slice(max(axis.start - margin_voxels, 0), axis.stop + margin_voxels) for axis in box)


def dilate_with_box(mask: Array, radii_voxels: ArrayLike) -> Array:
    """Dilate the 3D `mask` with a box that reaches `radii_voxels` from its centre along each axis."""
    slice_count, row_count, column_count = (2 * np.asarray(radii_voxels, int) + 1).tolist()
    kernel = np.ones((row_count, column_count), np.uint8)
    flattened_slices = _map_slices(lambda plane: cv2.dilate(plane, kernel), mask.astype(np.uint8)).reshape(
        len(mask), -1
    )
    return cv2.dilate(flattened_slices, np.ones((slice_count, 1), np.uint8)).reshape(mask.shape).view(bool)


def erode_with_box(mask: Array, radii_voxels: ArrayLike) -> Array:
    """Erode the 3D `mask` with the box of `dilate_with_box`. The border of the array erodes nothing."""
    return ~dilate_with_box(~mask, radii_voxels)


def apply_top_hat(voxels: Array, window_shape: Array) -> Array:
    """Return the 3D float32 `voxels` minus their in-plane opening with a rectangle of `window_shape` pixels."""
    kernel = np.ones(window_shape, np.uint8)
    # OpenCV does not reflect the kernel between the two steps, which would shift the opening by an even window.
    reflected_anchor = ((window_shape[::-1] - 1) // 2).tolist()
    return voxels - _map_slices(
        lambda plane: cv2.dilate(cv2.erode(plane, kernel), kernel, anchor=reflected_anchor), voxels
    )


def _resize_slices(voxels: Array, grid: Grid, interpolation: int) -> Array:
    size = grid.shape[:0:-1]
    return _map_slices(
        lambda plane: cv2.resize(plane, size, interpolation=interpolation), np.asarray(voxels, np.float32)
    )


def _map_slices(function: Callable[[Array], Array], voxels: Array) -> Array:
    return np.stack([function(plane) for plane in voxels])
