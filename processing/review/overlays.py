"""Writes the label maps that the review page draws over the images."""

import gzip
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from processing.core.masks import LESION_LABEL, threshold_volume
from processing.core.volume import Volume
from processing.pipeline.multiphase.findings import Observation
from processing.review.case_files import compute_content_hash
from processing.review.case_store import MultiphaseCase

MAX_LABELLED_OBSERVATIONS = 254
"""The number of uint8 values from LESION_LABEL upwards."""


def save_overlays(
    case: MultiphaseCase, liver_mask: Volume, observations: Sequence[Observation], suggestions: Mapping[int, Volume]
) -> list[dict[str, Any]]:
    """Write one gzipped uint8 map per overlay, and return the "kind", "id", "start" and "shape" of each.

    In the map of kind "masks", observation `i` has the label LESION_LABEL + `i`.
    """
    label_maps = [("masks", _build_label_map(liver_mask, observations))]
    if case.manifest.veins_mask_id:
        label_maps.append(("veins", case.load_mask(case.manifest.veins_mask_id)))
    label_maps += [("suggestion", threshold_volume(outline)) for outline in suggestions.values()]
    for observation in observations:
        if observation.response and observation.response.viable_tumour:
            label_maps.append(("viable", observation.response.viable_tumour.mask))
        if observation.vein_finding:
            label_maps.append(("thrombus", observation.vein_finding.mask))
    return [{"kind": kind, **_save_label_map(case, labels)} for kind, labels in label_maps if labels.voxels.any()]


def _build_label_map(liver_mask: Volume, observations: Sequence[Observation]) -> Volume:
    labels = liver_mask.voxels.astype(np.uint8)
    for label, observation in enumerate(observations[:MAX_LABELLED_OBSERVATIONS], LESION_LABEL):
        box = liver_mask.grid.compute_bounding_box(observation.mask.grid.corners)
        labels[box][observation.mask.voxels] = label
    return liver_mask.with_voxels(labels)


def _save_label_map(case: MultiphaseCase, labels: Volume) -> dict[str, Any]:
    cropped_labels = labels.crop(labels.grid.compute_bounding_box(labels.compute_foreground_corners()))
    content = cropped_labels.voxels.astype(np.uint8).tobytes()
    label_map_id = compute_content_hash(content)
    if not (case.directory / f"{label_map_id}.gz").exists():
        case.write_file(f"{label_map_id}.gz", gzip.compress(content, compresslevel=1, mtime=0))
    start = np.rint(case.grid.map_patient_to_indices(cropped_labels.grid.origin)).astype(int)
    return {"id": label_map_id, "start": start.tolist(), "shape": cropped_labels.voxels.shape}
