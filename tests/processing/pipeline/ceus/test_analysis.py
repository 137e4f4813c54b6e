"""CEUS analysis of simulated clips, in each encoding and with missing information."""

import io
import json
import shutil

import av
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from processing.dicom.study_loader import open_studies
from processing.lirads.ceus_features import EnhancementPattern
from processing.lirads.thresholds import CeusThresholds
from processing.offline.simulation.ultrasound import CeusLesionSpec, ScreenConfig, SimulatedCeusScan
from processing.offline.simulation.ultrasound_dicom import write_ceus_study
from processing.pipeline.ceus import clip_selection
from processing.pipeline.ceus.analysis import analyze_ceus
from processing.pipeline.ceus.key_frames import select_classifier_frames
from processing.pipeline.ceus.options import CeusOptions
from tests.support.commands import run_command
from tests.support.studies import CEUS_CLIPS, SMALL_SCREEN_SHAPE
from tests.support.validators import find_validation_errors

FIRST_FRAME_SECONDS = CEUS_CLIPS[0][0]
HCC_TITLE = "CEUS LR-5 provisional, 28 mm"


@pytest.fixture(scope="module")
def analyze_with_roi(ceus_models):
    """Return a function that analyses a directory with the ground truth ROI of `scan`."""

    def analyze_with_roi(directory, scan, injection=None):
        options = CeusOptions(scan.get_lesion_box(FIRST_FRAME_SECONDS), injection)
        with open_studies(directory) as (study,):
            return analyze_ceus(study, ceus_models, CeusThresholds(), options)

    return analyze_with_roi


@pytest.fixture(scope="module")
def hcc_findings(ceus_exam, analyze_with_roi):
    return analyze_with_roi(ceus_exam.directory, ceus_exam.scan)


@pytest.fixture
def analyze_modified(ceus_exam, analyze_with_roi, tmp_path):
    """Return a function that analyses a copy of `ceus_exam` after applying `modify_dataset` to each instance."""

    def analyze_modified(modify_dataset, injection=None):
        for path in ceus_exam.paths:
            dataset = pydicom.dcmread(path)
            modify_dataset(dataset)
            dataset.save_as(tmp_path / path.name)
        return analyze_with_roi(tmp_path, ceus_exam.scan, injection)

    return analyze_modified


def convert_to_palette_rle(dataset):
    frames = dataset.pixel_array
    is_tinted = np.ptp(frames, axis=-1) > 3
    palette_indices = np.uint8(frames[..., 1] // 2 + 128 * is_tinted)
    dataset.set_pixel_data(palette_indices, "PALETTE COLOR", 8, generate_instance_uid=False)
    for colour, gain in {"Red": 1.3, "Green": 1, "Blue": 0.5}.items():
        table = np.concatenate([np.arange(128), gain * np.arange(128)]).clip(0, 127) * 512
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", table.astype("<u2").tobytes())
    dataset.compress(uid.RLELossless, generate_instance_uid=False, encoding_plugin="gdcm")


def convert_to_rgb(dataset):
    dataset.set_pixel_data(dataset.pixel_array, "RGB", 8, generate_instance_uid=False)


def convert_to_mpeg4(dataset):
    if "NumberOfFrames" not in dataset:
        return
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        stream = container.add_stream(
            "libx264", 25, {"preset": "ultrafast"}, width=dataset.Columns, height=dataset.Rows
        )
        for frame in dataset.pixel_array:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode(None))
    dataset.PixelData = encapsulate([buffer.getvalue()])
    dataset.PhotometricInterpretation = "YBR_PARTIAL_420"
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41


def delete_injection_time(dataset):
    del dataset.ContrastBolusStartTime


def test_hcc_is_categorised_as_lr5(hcc_findings):
    assert hcc_findings.status == "complete"
    assert hcc_findings.lesion.title == HCC_TITLE
    assert hcc_findings.lesion.guideline_diagnosis == "malignant"


def test_washout_onset_is_within_5_seconds_of_ground_truth(ceus_exam, hcc_findings):
    _, latest_seconds = hcc_findings.lesion.enhancement.washout_onset_seconds
    assert latest_seconds == pytest.approx(ceus_exam.scan.lesion_spec.washout_onset_seconds, abs=5)


def test_tracking_rejects_exactly_the_out_of_plane_frames(ceus_exam, hcc_findings):
    frame_seconds = hcc_findings.cine.seconds + hcc_findings.annotations.since_injection
    intervals = ceus_exam.scan.out_of_plane_intervals
    expected = [not any(start <= seconds <= end for start, end in intervals) for seconds in frame_seconds]
    assert list(hcc_findings.lesion.track.valid_frames) == expected


def test_tracked_box_is_within_3_pixels_of_ground_truth(ceus_exam, hcc_findings):
    cine = hcc_findings.cine
    track = hcc_findings.lesion.track
    for frame_index in np.flatnonzero(track.valid_frames):
        expected = ceus_exam.scan.get_lesion_box(cine.seconds[frame_index] + hcc_findings.annotations.since_injection)
        assert np.abs(np.subtract(cine.map_cine_to_screen(track.get_box(frame_index)), expected)).max() < 3


def test_cine_excludes_burned_in_text(hcc_findings):
    # The simulator writes the timer in the top left corner of a pane, and the patient name above it.
    assert not hcc_findings.cine.contrast[:, :25, :40].any()
    assert not hcc_findings.cine.tissue[:, :25, :40].any()


def test_classifier_frames_are_one_b_mode_crop_and_15_per_phase(hcc_findings):
    lesion = hcc_findings.lesion
    seconds_since_injection = hcc_findings.annotations.since_injection
    crops_by_branch = select_classifier_frames(hcc_findings.cine, lesion.track, lesion.curves, seconds_since_injection)
    assert [crops.shape for crops in crops_by_branch.values()] == [(count, 224, 224) for count in (1, 15, 15, 15)]


@pytest.mark.parametrize("convert_dataset", [convert_to_palette_rle, convert_to_rgb, convert_to_mpeg4])
def test_result_is_independent_of_pixel_encoding(analyze_modified, convert_dataset):
    assert analyze_modified(convert_dataset).lesion.title == HCC_TITLE


def test_washout_without_injection_time_gives_a_category_range(analyze_modified):
    lesion = analyze_modified(delete_injection_time).lesion
    assert lesion.assessment.category == "LR-4"
    assert lesion.assessment.highest_possible_category == "LR-5"
    assert "LR-M is not excluded" in lesion.assessment.reason
    assert lesion.enhancement.washout.present is True
    assert lesion.enhancement.is_washout_early is None


def test_injection_option_replaces_missing_injection_time(analyze_modified):
    lesion = analyze_modified(delete_injection_time, injection=-FIRST_FRAME_SECONDS).lesion
    assert lesion.assessment.category == "LR-5"


def test_missing_calibration_gives_no_size_and_a_category_range(analyze_modified):
    lesion = analyze_modified(lambda dataset: delattr(dataset, "SequenceOfUltrasoundRegions")).lesion
    assert lesion.size_mm is None
    assert lesion.assessment.category == "LR-4"
    assert lesion.assessment.highest_possible_category == "LR-5"


def test_sonazoid_exam_has_no_category(analyze_modified):
    lesion = analyze_modified(lambda dataset: setattr(dataset, "ContrastBolusAgent", "Sonazoid")).lesion
    assert lesion.assessment.category is None


def test_truncated_clip_is_excluded_and_its_phase_is_missing(ceus_exam, analyze_with_roi, tmp_path):
    shutil.copytree(ceus_exam.directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "3.dcm").write_bytes(ceus_exam.paths[2].read_bytes()[:-9999])
    findings = analyze_with_roi(tmp_path, ceus_exam.scan)
    assert findings.reason == "no portal phase"
    assert "image 3 cannot be decoded" in findings.selection.exclusion_reasons[0]


def test_clips_beyond_the_limit_are_reported(ceus_exam, monkeypatch):
    monkeypatch.setattr(clip_selection, "MAX_CLIP_COUNT", 1)
    with open_studies(ceus_exam.directory) as (study,):
        assert clip_selection.select_clips(study).exclusion_reasons[0].startswith("only the first 1 of")


def test_study_with_only_a_truncated_clip_is_declined_as_unreadable(ceus_exam, analyze_with_roi, tmp_path):
    (tmp_path / "3.dcm").write_bytes(ceus_exam.paths[2].read_bytes()[:-9999])
    assert analyze_with_roi(tmp_path, ceus_exam.scan).reason.startswith("not a readable CEUS exam")


@pytest.mark.parametrize(
    ("lesion_spec", "clips", "expected_category", "expected_highest_category"),
    [
        (CeusLesionSpec(30, pattern=EnhancementPattern.NODULAR), CEUS_CLIPS, "LR-1", None),
        (CeusLesionSpec(30, 0.5, washout_onset_seconds=45, washout_depth=0.4), CEUS_CLIPS, "LR-M", None),
        (CeusLesionSpec(30, 0.5), (*CEUS_CLIPS[:2], (122, 150, 0.5)), "LR-4", "LR-5"),
    ],
    ids=["haemangioma", "early washout", "short recording"],
)
def test_lesion_on_single_greyscale_display_is_categorised(
    analyze_with_roi, tmp_path, lesion_spec, clips, expected_category, expected_highest_category
):
    screen = ScreenConfig(SMALL_SCREEN_SHAPE, is_dual=False, is_tinted=False)
    scan = SimulatedCeusScan(np.random.default_rng(5), lesion_spec, screen)
    write_ceus_study(scan, tmp_path, clips)
    assessment = analyze_with_roi(tmp_path, scan).lesion.assessment
    assert assessment.category == expected_category
    assert assessment.highest_possible_category == expected_highest_category


def test_read_command_with_roi_on_tissue_pane_writes_valid_objects(ceus_exam, find_program, tmp_path):
    roi = ",".join(map(str, ceus_exam.scan.get_lesion_box(FIRST_FRAME_SECONDS, on_contrast=False)))
    result = run_command("read", ceus_exam.directory, "--out", tmp_path, "--roi", roi, "--cirrhosis")
    assert "has not trained a model" in result.output
    assert json.loads((tmp_path / "report.json").read_text())["observations"][0]["category"] == "CEUS LR-5"
    assert find_validation_errors(find_program, tmp_path, min_file_count=2) == []


def test_inspect_command_reports_complete_exam(ceus_exam):
    assert "Complete CEUS" in run_command("inspect", ceus_exam.directory).output


def test_real_ultrasound_without_contrast_decodes_and_is_declined(data_directory, ceus_models):
    with open_studies(data_directory / "dicom-samples" / "ultrasound") as studies:
        reasons = [analyze_ceus(study, ceus_models, CeusThresholds()).reason for study in studies]
    assert len(reasons) > 2
    for reason in reasons:
        assert "ultrasound without contrast" in reason
        assert "decoded" not in reason
