"""Array operations behind `Volume.resample`. They follow ITK's conventions, and are several times as fast.

A continuous index from -0.5 up to, but excluding, size - 0.5 is inside an array. Floats are interpolated linearly, and
other types by nearest neighbour.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from processing.core.interpolation import interpolate_linearly

INDEX_DECIMALS = 6
"""Rounding removes floating-point noise, so that an index at a voxel centre copies that voxel exactly."""


def average_blocks(voxels: NDArray[Any], factors: Sequence[int]) -> NDArray[Any]:
    """Average the float `voxels` in blocks of the shape `factors`. Incomplete blocks at the far edges are dropped."""
    for axis, factor in enumerate(factors):
        if factor > 1:
            stop = voxels.shape[axis] // factor * factor
            parts = [voxels[_index_axis(axis, slice(offset, stop, factor))] for offset in range(factor)]
            voxels = parts[0] + parts[1]
            for part in parts[2:]:
                voxels += part
            voxels /= factor
    return voxels


def sample_lattice(voxels: NDArray[Any], indices_by_axis: Sequence[NDArray[Any]], fill_value: float) -> NDArray[Any]:
    """Return a new array with the values at every combination of `indices_by_axis`, each of which is monotonic."""
    result = np.full([len(indices) for indices in indices_by_axis], fill_value, voxels.dtype)
    target_box, inside_indices = [], []
    for axis, indices in enumerate(indices_by_axis):
        indices = indices.round(INDEX_DECIMALS)
        positions = np.flatnonzero(_is_inside(indices, voxels.shape[axis]))
        if not positions.size:
            return result
        target_box.append(slice(positions[0], positions[-1] + 1))
        indices = indices[positions].clip(0, voxels.shape[axis] - 1)
        start = int(indices.min())
        voxels = voxels[_index_axis(axis, slice(start, int(np.ceil(indices.max())) + 1))]
        inside_indices.append(indices - start)
    # The last axis is the slowest to index, so it is enlarged first and reduced last.
    growth_factors = np.array([len(indices) for indices in inside_indices]) / voxels.shape
    reduced_axes = [axis for axis in (0, 1, 2) if growth_factors[axis] <= 1]
    for axis in reduced_axes + [axis for axis in (2, 1, 0) if axis not in reduced_axes]:
        voxels = _sample_axis(voxels, axis, inside_indices[axis])
    result[*target_box] = voxels
    return result


def build_interpolation_matrix(size: int, indices: NDArray[Any]) -> NDArray[np.float32]:
    """Return the (size, len(indices)) matrix that interpolates `size` values at `indices`, and gives 0 outside."""
    identity = np.eye(size, dtype=np.float32)[None]
    return sample_lattice(identity, [np.zeros(1), np.arange(size), indices], fill_value=0)[0]


def sample_points(voxels: NDArray[Any], indices: NDArray[np.float32], fill_value: float) -> NDArray[Any]:
    """Return the values of the C-contiguous `voxels` at `indices`, of shape (3, ...)."""
    if voxels.dtype.kind == "f":
        values = interpolate_linearly(voxels, indices)
    else:
        offsets = np.zeros(indices.shape[1:], np.intp)
        for axis_indices, size in zip(indices, voxels.shape, strict=True):
            offsets *= size
            offsets += _round_half_up(axis_indices)
        values = voxels.ravel().take(offsets, mode="clip")
    for axis_indices, size in zip(indices, voxels.shape, strict=True):
        values[~_is_inside(axis_indices, size)] = fill_value
    return values


def _sample_axis(voxels: NDArray[Any], axis: int, indices: NDArray[Any]) -> NDArray[Any]:
    if np.array_equal(indices, np.arange(voxels.shape[axis])):
        return voxels
    fractions = indices % 1
    if voxels.dtype.kind != "f" or not fractions.any():
        return voxels.take(_round_half_up(indices), axis)
    lower = voxels.take(np.floor(indices).astype(np.intp), axis)
    values = voxels.take(np.ceil(indices).astype(np.intp), axis)
    values -= lower
    values *= fractions.astype(voxels.dtype).reshape(-1, *[1] * (voxels.ndim - 1 - axis))
    values += lower
    return values


def _is_inside(indices: NDArray[Any], size: int) -> NDArray[np.bool]:
    return (indices >= -0.5) & (indices < size - 0.5)


def _round_half_up(indices: NDArray[Any]) -> NDArray[np.intp]:
    return np.floor(indices + 0.5).astype(np.intp)


def _index_axis(axis: int, axis_range: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, axis_range)
