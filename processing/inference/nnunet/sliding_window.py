"""Sliding-window inference with nnU-Net's tile positions and Gaussian blending, on any `Engine`."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from processing.core.volume import BoundingBox
from processing.inference.engines import Engine

MAX_GPU_LOGIT_COUNT = 2**29
"""More logits are accumulated in main memory, to leave GPU memory for the network."""
MIN_BLENDING_WEIGHT = 6e-9
"""Corresponds to the smallest value of nnU-Net's float16 weights."""


@dataclass(frozen=True)
class TileSelection:
    """Selects the tiles that intersect `box`, then repeatedly those that touch the foreground predicted so far.

    The box, and all foreground that extends from it, thus get the same logits as without a selection.
    """

    box: BoundingBox
    has_foreground: Callable[[Tensor], bool]
    """Takes logits times a positive weight per voxel. They are 0 where no tile has run."""


def predict_tiles(
    image: Tensor,
    engines: Sequence[Engine],
    class_count: int,
    tile_shape: Sequence[int],
    tile_step: float,
    mirror_axes: Sequence[int],
    selection: TileSelection | None = None,
) -> Tensor:
    """Return the logits of `image`, averaged over `engines` and all combinations of flips along `mirror_axes`.

    Both tensors have shape (channels, slices, rows, columns). `tile_step` is a fraction of `tile_shape`. The logits
    are 0 outside the tiles of `selection`.
    """
    image, crop_box = _pad_to_tile_shape(image, tile_shape)
    tensor_axes = [axis + 1 for axis in mirror_axes]
    flips = [axes for count in range(len(tensor_axes) + 1) for axes in itertools.combinations(tensor_axes, count)]
    device = image.device if class_count * image[0].numel() <= MAX_GPU_LOGIT_COUNT else torch.device("cpu")
    tile_weights = _compute_gaussian_weights(tile_shape).to(device)
    logits = torch.zeros(class_count, *image.shape[1:], device=device)
    weight_sums = torch.zeros(image.shape[1:], device=device)

    remaining_tiles = _compute_tiles(image.shape[1:], tile_shape, tile_step)
    # Padding needs no offset, because a padded axis has one tile.
    tiles = [tile for tile in remaining_tiles if not selection or _is_intersecting(tile, selection.box)]
    while tiles:
        for engine in engines:
            _accumulate_logits(logits, engine, image, list(itertools.product(tiles, flips)), tile_weights)
        for tile in tiles:
            weight_sums[tile] += tile_weights
        remaining_tiles = [tile for tile in remaining_tiles if tile not in tiles]
        tiles = _find_foreground_tiles(remaining_tiles, logits, selection) if selection else []
    logits /= weight_sums.clamp_(min=MIN_BLENDING_WEIGHT) * (len(engines) * len(flips))
    return logits[:, *crop_box]


def _accumulate_logits(
    logits: Tensor,
    engine: Engine,
    image: Tensor,
    passes: Sequence[tuple[BoundingBox, tuple[int, ...]]],
    tile_weights: Tensor,
) -> None:
    """Add the weighted output of `engine` to `logits`, for each tile and its flipped axes in `passes`."""
    start = 0
    try:
        while batch := passes[start : start + engine.batch_size]:  # the engine may reduce its batch size in any call
            outputs = engine(torch.stack([image[:, *tile].flip(axes) for tile, axes in batch]))
            for output, (tile, axes) in zip(outputs, batch, strict=True):
                tile_logits = output.flip(axes) if axes else output
                logits[:, *tile].addcmul_(tile_logits.to(logits.device), tile_weights)
            start += len(batch)
    finally:
        engine.release_memory()


def _find_foreground_tiles(tiles: Sequence[BoundingBox], logits: Tensor, selection: TileSelection) -> list[BoundingBox]:
    """Include a border of one voxel, because adjacent tiles need not overlap."""
    return [
        tile
        for tile in tiles
        if selection.has_foreground(logits[:, *(slice(max(side.start - 1, 0), side.stop + 1) for side in tile)])
    ]


def _is_intersecting(first_box: BoundingBox, second_box: BoundingBox) -> bool:
    ranges = zip(first_box, second_box, strict=True)
    return all(first.start < second.stop and second.start < first.stop for first, second in ranges)


def _pad_to_tile_shape(image: Tensor, tile_shape: Sequence[int]) -> tuple[Tensor, BoundingBox]:
    """Zero-pad `image` symmetrically to at least `tile_shape`. Also return the box of the original voxels."""
    shape = image.shape[1:]
    padding = [max(tile_size - size, 0) for tile_size, size in zip(tile_shape, shape, strict=True)]
    crop_box = tuple(slice(total // 2, total // 2 + size) for total, size in zip(padding, shape, strict=True))
    if any(padding):
        side_padding = [side for total in reversed(padding) for side in (total // 2, total - total // 2)]
        image = torch.nn.functional.pad(image, side_padding)
    return image, crop_box


def _compute_tiles(shape: Sequence[int], tile_shape: Sequence[int], tile_step: float) -> list[BoundingBox]:
    """Return evenly spaced tiles that cover `shape`."""
    ranges_by_axis = []
    for size, tile_size in zip(shape, tile_shape, strict=True):
        tile_count = int(np.ceil((size - tile_size) / (tile_size * tile_step))) + 1
        starts = [round((size - tile_size) / max(tile_count - 1, 1) * index) for index in range(tile_count)]
        ranges_by_axis.append([slice(start, start + tile_size) for start in starts])
    return list(itertools.product(*ranges_by_axis))


def _compute_gaussian_weights(tile_shape: Sequence[int]) -> Tensor:
    """Return a Gaussian with a peak of 1 and a standard deviation of one eighth of `tile_shape`."""
    z, y, x = (torch.exp(-0.5 * ((torch.arange(size) - size // 2) / (size / 8)) ** 2) for size in tile_shape)
    return (z[:, None, None] * y[:, None] * x).clamp(min=MIN_BLENDING_WEIGHT)
