"""Voxel arrays with their geometry. Indices are (slice, row, column); points are LPS coordinates in millimetres.

`Volume` is used instead of `SimpleITK.Image` because it shares memory with NumPy, crops without copying, and
represents the sheared grid of a tilted gantry directly.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

from processing.core.errors import InputError
from processing.core.nifti import has_nifti_suffix, read_nifti, write_nifti
from processing.core.resampling import average_blocks, build_interpolation_matrix, sample_lattice, sample_points

Array = NDArray[Any]
BoundingBox = tuple[slice, ...]

THICK_SLICE_RATIO = 1.5
"""An axis is the acquired slice axis if its spacing exceeds the craniocaudal spacing by this factor."""
INDEX_TOLERANCE = 1e-6
TRANSFORM_MARGIN_MM = 20
"""Covers the displacement of a non-linear transform between the corners of a grid."""
SHRINK_FACTOR_ROUNDING = 0.35
"""Added to a spacing ratio before it is rounded down, so that antialiasing starts at a ratio of 1.65."""
MIN_BLUR_SIGMA_VOXELS = 0.3
BLUR_RADIUS_SIGMAS = 2.5
MAX_ORTHOGONAL_COSINE = 1e-3
MAX_MISALIGNMENT_VOXELS = 1e-3
"""The axes of two grids are parallel if ignoring the angle between them moves no voxel by more than this."""
WARP_BLOCK_VOXELS = 65536
"""The temporary arrays of a block of this size fit into the processor's cache."""


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    origin: Array
    """The centre of the first voxel, with shape (3,)."""
    axes: Array
    """Shape (3, 3). Column i is the displacement in mm between neighbouring voxels along array axis i."""

    @classmethod
    def create_axial(cls, centre: ArrayLike, shape: Sequence[int], spacing: Sequence[float]) -> Self:
        """Create a grid whose slices run inferior to superior, rows anterior to posterior, columns right to left."""
        axes = np.diag(np.asarray(spacing, float))[::-1]
        origin = np.asarray(centre) - axes @ (np.array(shape) - 1) / 2
        return cls(tuple(int(size) for size in shape), origin, axes)

    @classmethod
    def create_covering(cls, points: Array, spacing: Sequence[float], margin_mm: float = 0) -> Self:
        """Create the smallest axial grid that contains `points`, of shape (n, 3), with `margin_mm` on every side."""
        lower_mm = points.min(axis=0) - margin_mm
        upper_mm = points.max(axis=0) + margin_mm
        shape = np.ceil((upper_mm - lower_mm)[::-1] / spacing - 1e-3).astype(int) + 1
        return cls.create_axial((lower_mm + upper_mm) / 2, shape.tolist(), spacing)

    @property
    def spacing(self) -> Array:
        """The voxel spacing in mm along each array axis."""
        return np.linalg.norm(self.axes, axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.axes))) / 1000

    @property
    def corners(self) -> Array:
        """The centres of the corner voxels, with shape (8, 3)."""
        return self.map_indices_to_patient(list(itertools.product(*((0, size - 1) for size in self.shape))))

    @property
    def is_sheared(self) -> bool:
        directions = self.axes / self.spacing
        return bool(np.abs(directions.T @ directions - np.eye(3)).max() > MAX_ORTHOGONAL_COSINE)

    def remove_shear(self) -> Grid:
        """Return the smallest orthogonal grid that has the same slice planes and covers this one."""
        directions, triangle = np.linalg.qr(self.axes[:, ::-1])
        axes = (directions * np.diag(triangle))[:, ::-1]
        indices = Grid(self.shape, self.origin, axes).map_patient_to_indices(self.corners)
        starts = np.rint(indices.min(axis=0))
        shape = np.rint(indices.max(axis=0)) - starts + 1
        return Grid(tuple(int(size) for size in shape), self.origin + axes @ starts, axes)

    def map_indices_to_patient(self, indices: ArrayLike) -> Array:
        """Convert array indices of shape (..., 3) to LPS points."""
        return np.asarray(indices) @ self.axes.T + self.origin

    def map_patient_to_indices(self, points_mm: ArrayLike) -> Array:
        """Convert LPS points of shape (..., 3) to continuous array indices, which may lie outside `shape`."""
        return (np.asarray(points_mm) - self.origin) @ np.linalg.inv(self.axes).T

    def contains(self, points_mm: ArrayLike) -> Array:
        """Return whether each of `points_mm`, of shape (..., 3), lies inside a voxel."""
        indices = self.map_patient_to_indices(points_mm)
        return ((indices >= -0.5) & (indices <= np.array(self.shape) - 0.5)).all(axis=-1)

    def crop(self, box: BoundingBox) -> Grid:
        shape = tuple(axis_range.stop - axis_range.start for axis_range in box)
        origin = self.map_indices_to_patient([axis_range.start for axis_range in box])
        return Grid(shape, origin, self.axes)

    def reduce(self, slice_stride: int, bin_factor: int) -> Grid:
        """Return the grid of every `slice_stride`-th slice, with pixels averaged in squares of `bin_factor`."""
        slice_count, row_count, column_count = self.shape
        shape = (len(range(0, slice_count, slice_stride)), row_count // bin_factor, column_count // bin_factor)
        origin = self.map_indices_to_patient([0, (bin_factor - 1) / 2, (bin_factor - 1) / 2])
        return Grid(shape, origin, self.axes * [slice_stride, bin_factor, bin_factor])

    def merge_blocks(self, factors: Array) -> Grid:
        """Return the grid of the complete blocks of the shape `factors`."""
        shape = tuple((self.shape // factors).tolist())
        return Grid(shape, self.map_indices_to_patient((factors - 1) / 2), self.axes * factors)

    def find_parallel_axes(self, other: Grid) -> list[int] | None:
        """Return for each axis of `other` the axis of this grid that is parallel to it, or None if one has none."""
        steps = np.abs(np.linalg.solve(self.axes, other.axes))
        parallel_axes = steps.argmax(axis=0).tolist()
        steps[parallel_axes, range(3)] = 0
        is_parallel = len(set(parallel_axes)) == 3 and (steps @ other.shape).max() <= MAX_MISALIGNMENT_VOXELS
        return parallel_axes if is_parallel else None

    def compute_lattice_indices(self, other: Grid, parallel_axes: Sequence[int]) -> list[Array]:
        """Return per axis of `other` the continuous indices of its voxels along that entry of `parallel_axes`."""
        first_indices = self.map_patient_to_indices(other.origin)
        steps = np.linalg.solve(self.axes, other.axes)
        return [
            first_indices[own_axis] + steps[own_axis, axis] * np.arange(other.shape[axis])
            for axis, own_axis in enumerate(parallel_axes)
        ]

    def compute_bounding_box(self, points_mm: Array, margin_mm: ArrayLike = 0) -> BoundingBox:
        """Return the index ranges that contain `points_mm`, of shape (n, 3), clipped to `shape`.

        `margin_mm` is a scalar or one value per array axis. At least one range is empty if the padded points do not
        intersect the grid.
        """
        indices = self.map_patient_to_indices(points_mm)
        margin_voxels = np.asarray(margin_mm) / self.spacing
        starts = np.clip(np.floor(indices.min(axis=0) - margin_voxels + INDEX_TOLERANCE), 0, self.shape)
        stops = np.clip(np.ceil(indices.max(axis=0) + margin_voxels - INDEX_TOLERANCE) + 1, 0, self.shape)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: Array
    grid: Grid

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> Self:
        axes = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
        return cls(sitk.GetArrayFromImage(image), Grid(image.GetSize()[::-1], np.array(image.GetOrigin()), axes))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a NIfTI, NRRD or MetaImage file as float32."""
        if has_nifti_suffix(Path(path)):
            return cls._load_nifti(path)
        try:
            image = sitk.ReadImage(path, sitk.sitkFloat32)
        except RuntimeError as error:
            raise InputError(f"{path} is not a readable image: {str(error).strip().splitlines()[-1]}") from error
        if image.GetDimension() == 4 and image.GetSize()[3] == 1:
            image = image[:, :, :, 0]
        if image.GetDimension() != 3:
            raise InputError(f"{path} has {image.GetDimension()} dimensions; expected one 3D volume")
        return cls.from_sitk(image)

    @classmethod
    def _load_nifti(cls, path: Path) -> Self:
        try:
            voxels, affine = read_nifti(path)
        except Exception as error:  # nibabel, gzip and NumPy raise many exception types for a damaged file
            raise InputError(f"{path} is not a readable image: {error}") from error
        if voxels.ndim < 3 or np.prod(voxels.shape[3:]) > 1:
            raise InputError(f"{path} has {voxels.ndim} dimensions; expected one 3D volume")
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < len(affine):
            raise InputError(f"{path} has an sform or qform that gives its voxels no volume")
        voxels = np.ascontiguousarray(voxels.reshape(voxels.shape[:3], order="F").T)
        return cls(voxels, Grid(voxels.shape, affine[:3, 3], affine[:3, 2::-1]))

    def save(self, path: str | PathLike[str], *, keep_shear: bool = False) -> None:
        """Write a NIfTI, NRRD or MetaImage file.

        Most NIfTI readers ignore or refuse the shear of a tilted gantry. Unless `keep_shear` is set, such a volume is
        therefore resampled within its slices to an orthogonal grid.
        """
        path = Path(path)
        if has_nifti_suffix(path):
            self._save_nifti(path, keep_shear=keep_shear)
            return
        try:
            sitk.WriteImage(self.to_sitk(), path)
        except RuntimeError as error:
            raise InputError(f"{path} cannot be written; the suffix must be .nii.gz, .nii, .nrrd or .mha") from error

    def _save_nifti(self, path: Path, *, keep_shear: bool) -> None:
        volume = self
        if self.grid.is_sheared and not keep_shear:
            volume = self.resample(self.grid.remove_shear(), fill_value=float(self.voxels.min()), antialias=False)
        affine = np.vstack([np.column_stack([volume.grid.axes[:, ::-1], volume.grid.origin]), [0, 0, 0, 1]])
        write_nifti(path, (volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels).T, affine)

    def to_sitk(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.voxels.view(np.uint8) if self.voxels.dtype == bool else self.voxels)
        origin, spacing, direction = _get_sitk_geometry(self.grid)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def with_voxels(self, voxels: Array) -> Volume:
        return Volume(voxels, self.grid)

    def crop(self, box: BoundingBox) -> Volume:
        return Volume(self.voxels[box], self.grid.crop(box))

    def reorient_to_canonical(self, *, keep_slice_axis: bool = False) -> Volume:
        """Permute and flip the axes, without interpolation, so that the result is independent of the storage order.

        The slices become axial, unless `keep_slice_axis` is set or THICK_SLICE_RATIO identifies another acquired plane.
        """
        spacing = self.grid.spacing
        directions = self.grid.axes / spacing
        x_axis, y_axis, z_axis = max(
            itertools.permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum()
        )
        coarsest_axis = max(y_axis, x_axis, key=lambda axis: round(float(spacing[axis]), 3))
        if keep_slice_axis:
            slice_axis = 0
        elif spacing[coarsest_axis] > THICK_SLICE_RATIO * spacing[z_axis]:
            slice_axis = coarsest_axis
        else:
            slice_axis = z_axis
        axis_order = [slice_axis, *(axis for axis in (z_axis, y_axis, x_axis) if axis != slice_axis)]
        flipped_axes = [
            axis for patient_axis, axis in enumerate((x_axis, y_axis, z_axis)) if directions[patient_axis, axis] < 0
        ]
        is_flipped = np.isin(range(3), flipped_axes)
        origin = self.grid.map_indices_to_patient(np.where(is_flipped, np.array(self.grid.shape) - 1, 0))
        axes = (self.grid.axes * np.where(is_flipped, -1, 1))[:, axis_order]
        voxels = np.ascontiguousarray(np.flip(self.voxels, tuple(flipped_axes)).transpose(axis_order))
        return Volume(voxels, Grid(voxels.shape, origin, axes))

    def get_foreground_points(self) -> Array:
        """Return the LPS coordinates of the nonzero voxels, with shape (n, 3)."""
        return self.grid.map_indices_to_patient(np.argwhere(self.voxels))

    def compute_centroid(self) -> Array:
        """Return the mean LPS coordinates of the nonzero voxels."""
        return self.get_foreground_points().mean(axis=0)

    def compute_foreground_corners(self) -> Array:
        """Return the 8 corners of the bounding box of the nonzero voxels, of which there must be at least one."""
        return self.grid.crop(find_foreground_box(self.voxels)).corners

    @property
    def volume_ml(self) -> float:
        """The volume of the nonzero voxels."""
        return np.count_nonzero(self.voxels) * self.grid.voxel_ml

    def resample(
        self, grid: Grid, transform: sitk.Transform | None = None, fill_value: float = 0, *, antialias: bool = True
    ) -> Volume:
        """Resample onto `grid`: floats by linear interpolation, masks and labels by nearest neighbour.

        `transform` maps points of `grid` to points of this volume. Voxels outside this volume get `fill_value`.
        With `antialias`, floats are block-averaged first if `grid` is coarser; turn it off for probabilities.
        """
        is_float = self.voxels.dtype.kind == "f"
        corners = grid.corners
        margin_mm = 2 * max(grid.spacing.max(), self.grid.spacing.max())
        if transform:
            corners = np.array([transform.TransformPoint(point) for point in corners.tolist()])
            margin_mm += TRANSFORM_MARGIN_MM
        box = self.grid.compute_bounding_box(corners, margin_mm)
        if is_empty_box(box):
            return Volume(np.full(grid.shape, fill_value, self.voxels.dtype), grid)
        source = self.crop(box)
        if is_float and antialias:
            spacing_ratios = np.abs(np.linalg.inv(self.grid.axes) @ grid.axes).max(axis=1)
            factors = np.clip(np.floor(spacing_ratios + SHRINK_FACTOR_ROUNDING), 1, source.grid.shape).astype(int)
            source = Volume(average_blocks(source.voxels, factors.tolist()), source.grid.merge_blocks(factors))
        if transform:
            voxels = source._warp_with_field(grid, transform, fill_value)
        else:
            voxels = source._sample_parallel_grid(grid, fill_value)
        return Volume(source._resample_with_itk(grid, transform, fill_value) if voxels is None else voxels, grid)

    def _sample_parallel_grid(self, grid: Grid, fill_value: float) -> Array | None:
        """Interpolate one axis at a time. Return None unless the axes of `grid` are parallel to this volume's."""
        source_axes = self.grid.find_parallel_axes(grid)
        if source_axes is None:
            return None
        indices_by_axis = self.grid.compute_lattice_indices(grid, source_axes)
        return sample_lattice(self.voxels.transpose(source_axes), indices_by_axis, fill_value)

    def _warp_with_field(self, grid: Grid, transform: sitk.Transform, fill_value: float) -> Array | None:
        """Return None unless `transform` is a displacement field whose axes are parallel to those of `grid`."""
        if not isinstance(transform, sitk.DisplacementFieldTransform):
            return None
        field = Volume.from_sitk(transform.GetDisplacementField())
        field_axes = field.grid.find_parallel_axes(grid)
        if field_axes is None:
            return None
        shift_fields = np.tensordot(np.linalg.inv(self.grid.axes), field.voxels, (1, 3)).astype(np.float32)
        slice_indices, row_indices, column_indices = field.grid.compute_lattice_indices(grid, field_axes)
        column_count = field.grid.shape[field_axes[2]]
        coarse_lattice = [slice_indices, row_indices, np.arange(column_count)]
        coarse_shifts = np.stack(
            [sample_lattice(values.transpose(field_axes), coarse_lattice, fill_value=0) for values in shift_fields]
        )
        column_weights = build_interpolation_matrix(column_count, column_indices)
        return self._sample_shifted_grid(grid, coarse_shifts, column_weights, fill_value)

    def _sample_shifted_grid(self, grid: Grid, coarse_shifts: Array, column_weights: Array, fill_value: float) -> Array:
        """Sample at the voxels of `grid` plus the index shifts `coarse_shifts @ column_weights`.

        That product has the shape (3, *grid.shape), and is computed one block at a time.
        """
        voxels = np.ascontiguousarray(self.voxels)
        steps = np.linalg.solve(self.grid.axes, grid.axes)
        first_indices = self.grid.map_patient_to_indices(grid.origin)
        plane_indices = np.tensordot(steps[:, 1:], np.indices(grid.shape[1:]), 1).astype(np.float32)
        slice_indices = (first_indices[:, None] + steps[:, :1] * np.arange(grid.shape[0])).astype(np.float32)
        result = np.empty(grid.shape, voxels.dtype)
        block_slice_count = max(WARP_BLOCK_VOXELS // result[0].size, 1)
        for start in range(0, grid.shape[0], block_slice_count):
            block = slice(start, start + block_slice_count)
            indices = slice_indices[:, block, None, None] + plane_indices[:, None]
            indices += coarse_shifts[:, block] @ column_weights
            result[block] = sample_points(voxels, indices, fill_value)
        return result

    def _resample_with_itk(self, grid: Grid, transform: sitk.Transform | None, fill_value: float) -> Array:
        interpolator = sitk.sitkLinear if self.voxels.dtype.kind == "f" else sitk.sitkNearestNeighbor
        geometry = _get_sitk_geometry(grid)
        result = sitk.Resample(
            self.to_sitk(), grid.shape[::-1], transform or sitk.Transform(), interpolator, *geometry, fill_value
        )
        return sitk.GetArrayFromImage(result).astype(self.voxels.dtype, copy=False)


def apply_gaussian_blur(voxels: Array, grid: Grid, sigma_mm: ArrayLike) -> Array:
    """Blur the 3D float `voxels`, with replicated borders. `sigma_mm` is a scalar or one value per axis.

    Axes at or below MIN_BLUR_SIGMA_VOXELS are skipped.
    """
    import cv2  # would slow the commands that only read headers

    slice_kernel, row_kernel, column_kernel = (
        cv2.getGaussianKernel(2 * int(BLUR_RADIUS_SIGMAS * sigma + 0.5) + 1, sigma)
        if sigma > MIN_BLUR_SIGMA_VOXELS
        else np.ones(1)
        for sigma in np.asarray(sigma_mm) / grid.spacing
    )
    result = np.empty(voxels.shape, voxels.dtype)
    for plane, blurred_plane in zip(voxels, result, strict=True):
        cv2.sepFilter2D(plane, -1, column_kernel, row_kernel, blurred_plane, borderType=cv2.BORDER_REPLICATE)
    if len(slice_kernel) == 1:
        return result
    flattened_slices = result.reshape(len(result), -1)
    blurred = cv2.sepFilter2D(flattened_slices, -1, np.ones(1), slice_kernel, borderType=cv2.BORDER_REPLICATE)
    return blurred.reshape(voxels.shape)


def find_foreground_box(voxels: Array, margin_voxels: int = 0) -> BoundingBox:
    """Return the bounding box of the nonzero 3D `voxels` plus a margin. Raise ValueError if there is none."""
    mask = voxels.astype(bool, copy=False)
    slices = np.flatnonzero(mask.any(axis=(1, 2)))
    if not slices.size:
        raise ValueError("the volume has no nonzero voxel")
    is_occupied_pixel = mask[slices[0] : slices[-1] + 1].any(axis=0)
    rows, columns = (np.flatnonzero(is_occupied_pixel.any(axis=axis)) for axis in (1, 0))
    return tuple(
        slice(max(int(indices[0]) - margin_voxels, 0), min(int(indices[-1]) + 1 + margin_voxels, size))
        for indices, size in zip((slices, rows, columns), voxels.shape, strict=True)
    )


def is_empty_box(box: BoundingBox) -> bool:
    return any(axis_range.start >= axis_range.stop for axis_range in box)


def _get_sitk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """Return the origin, spacing and direction in SimpleITK's (column, row, slice) order."""
    direction = (grid.axes / grid.spacing)[:, ::-1]
    return grid.origin.tolist(), grid.spacing[::-1].tolist(), direction.ravel().tolist()
