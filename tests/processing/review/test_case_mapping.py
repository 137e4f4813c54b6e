"""Moving masks between two cases whose reference series differ by a known respiratory displacement."""

from dataclasses import replace

import numpy as np
import pytest

from processing.core.masks import compute_dice, threshold_volume
from processing.core.registered_volume import RegisteredVolume
from processing.review.case_mapping import CaseMapping
from processing.review.case_store import save_multiphase_case
from tests.support.breathing import apply_breathing_motion, compute_breathing_displacement


@pytest.fixture(scope="module")
def mapping(findings, tmp_path_factory):
    context = findings.images.context
    phases = {context.reference: RegisteredVolume(apply_breathing_motion(findings.images.reference))}
    liver_mask = threshold_volume(apply_breathing_motion(findings.images.liver))
    segmented = replace(findings.images, context=replace(context, phases=phases), liver=liver_mask)
    target = save_multiphase_case(replace(findings, segmented=segmented), tmp_path_factory.mktemp("target"))
    stack_ids = target.manifest.phase_stack_ids | {context.reference: "another series"}
    target.manifest.model_copy(update={"phase_stack_ids": stack_ids}).save(target.directory)
    source = save_multiphase_case(findings, tmp_path_factory.mktemp("source"))
    return CaseMapping(source, type(target)(target.directory))


def test_points_follow_the_local_motion_of_the_liver(mapping, findings):
    points_mm = findings.images.liver.get_foreground_points()[::500]
    mapped_mm = np.array([mapping.map_point(point_mm) for point_mm in points_mm])
    displacements_mm = compute_breathing_displacement(mapped_mm)
    translation_errors_mm = np.linalg.norm(displacements_mm - displacements_mm.mean(axis=0), axis=1)
    errors_mm = np.linalg.norm(mapped_mm + displacements_mm - points_mm, axis=1)
    assert errors_mm.mean() < translation_errors_mm.mean() / 2


def test_outline_moves_and_keeps_its_volume(mapping):
    mask_id = mapping.source.automatic_draft.lesions[0].outline
    mask = threshold_volume(mapping.source.load_mask(mask_id))
    moved_mask = threshold_volume(mapping.target.load_mask(mapping.transfer_outline(mask_id)))
    centre_mm, moved_centre_mm = (volume.get_foreground_points().mean(axis=0) for volume in (mask, moved_mask))
    assert moved_mask.volume_ml == pytest.approx(mask.volume_ml)
    assert moved_centre_mm + compute_breathing_displacement(moved_centre_mm) == pytest.approx(centre_mm, abs=3)


def test_liver_mask_is_deformed_onto_the_new_liver(mapping):
    moved_mask = mapping.target.load_mask(mapping.transfer_liver_mask(mapping.source.automatic_draft.liver))
    expected_mask = mapping.target.load_mask(mapping.target.automatic_draft.liver)
    assert compute_dice(moved_mask.voxels, expected_mask.voxels) > 0.97
