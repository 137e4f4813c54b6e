"""Estimation of the Couinaud segments from the shape of the liver mask."""

from dataclasses import dataclass

import numpy as np

from processing.core.volume import Array, Grid, Volume
from processing.inference.model_package import ModelPackage

SEGMENT_NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII")
COUINAUD_INPUT_SHAPE = (32, 32, 40)
COUINAUD_SPACING_MM = (8.0, 8.0, 8.0)
OUTPUT_SPACING_MM = (4, 4, 4)
OUTPUT_MARGIN_MM = 16
MIN_LESION_FRACTION = 0.25
"""A segment is reported if it contains this fraction of the lesion's voxels."""


@dataclass(frozen=True, eq=False)
class CouinaudModel:
    model: ModelPackage

    def predict_segments(self, liver_mask: Volume) -> Volume:
        """Return labels 1 to 8. They extend beyond `liver_mask`, so that they also cover an edited mask."""
        output_grid = Grid.create_covering(
            liver_mask.compute_foreground_corners(), OUTPUT_SPACING_MM, margin_mm=OUTPUT_MARGIN_MM
        )
        mask = liver_mask.resample(output_grid)
        input_grid = Grid.create_axial(mask.compute_centroid(), COUINAUD_INPUT_SHAPE, COUINAUD_SPACING_MM)
        liver_fraction = mask.with_voxels(mask.voxels.astype(np.float32)).resample(input_grid).voxels
        outputs = self.model.predict(build_couinaud_inputs(liver_fraction))
        scores = [Volume(channel, input_grid).resample(output_grid).voxels for channel in outputs]
        return Volume(np.argmax(scores, 0).astype(np.uint8) + 1, output_grid)


def build_couinaud_inputs(liver_fraction: Array) -> Array:
    """Return 4 channels: the scaled `liver_fraction`, then the voxel indices relative to the grid's centre."""
    centre = (np.array(COUINAUD_INPUT_SHAPE, np.float32)[:, None, None, None] - 1) / 2
    coordinates = np.indices(COUINAUD_INPUT_SHAPE, np.float32) - centre
    return np.concatenate([2 * liver_fraction[None], coordinates / 10])


def find_lesion_segments(lesion_mask: Volume, segment_labels: Volume) -> tuple[int, ...]:
    """Return the segments that contain MIN_LESION_FRACTION of the lesion or its largest part, largest first."""
    lesion_labels = segment_labels.resample(lesion_mask.grid).voxels[lesion_mask.voxels]
    voxel_counts = np.bincount(lesion_labels, minlength=len(SEGMENT_NUMERALS) + 1)[1:]
    min_count = max(min(MIN_LESION_FRACTION * voxel_counts.sum(), voxel_counts.max()), 1)
    return tuple(int(index) + 1 for index in np.argsort(-voxel_counts) if voxel_counts[index] >= min_count)


def format_segment_names(segments: tuple[int, ...]) -> str:
    return "/".join(SEGMENT_NUMERALS[segment - 1] for segment in segments)
