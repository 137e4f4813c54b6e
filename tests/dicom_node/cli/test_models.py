"""models install and models list."""

import functools
import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dicom_node.settings.loader import load_settings
from processing.core.errors import InputError
from processing.core.volume import Grid
from processing.inference.nnunet.catalog import MODEL_CATALOG
from processing.pipeline.multiphase.segmentation.nnunet_model import NnUnetModel
from tests.support import nnunet
from tests.support.commands import run_command
from tests.support.peers import LOOPBACK


@pytest.fixture(scope="module")
def mirror(exam, tmp_path_factory):
    """Serve a small model in the layout of TotalSegmentator's archive over HTTP."""
    root = tmp_path_factory.mktemp("mirror")
    archive_name = MODEL_CATALOG["totalseg-lesions"].archive
    grid = Grid.create_axial((0, 0, 0), (12, 16, 16), (9, 9, 9))
    (image,), labels = nnunet.build_training_case(exam)
    case = [image.resample(grid)], exam.liver.with_voxels(np.uint8(labels.voxels > 0)).resample(grid)
    plans, dataset = nnunet.plan_experiment(root, [case], ["MR"], labels={"background": 0, "liver_lesions": 1})
    lesion_free_case = case[0], case[1].with_voxels(np.zeros(grid.shape, np.uint8))  # random lesions are slow to read
    nnunet.write_model_directory(root / "tree" / archive_name, plans, dataset, "3d_fullres", lesion_free_case)
    archive_path = Path(shutil.make_archive(root / archive_name, "zip", root / "tree"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(archive_path=archive_path, url=f"http://{LOOPBACK}:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize("origin", ["disk", "web"])
def test_installed_model_is_recorded_verified_and_used(mirror, exam_directory, tmp_path, origin):
    arguments = ["--from", mirror.archive_path] if origin == "disk" else ["totalseg-lesions", "--from", mirror.url]
    output = run_command("models", "install", *arguments, "--dir", tmp_path).stdout
    sha256 = hashlib.sha256(mirror.archive_path.read_bytes()).hexdigest()
    assert sha256 in output
    assert sha256[:16] in run_command("models", "--dir", tmp_path).output

    config_path = tmp_path / "node.toml"
    config_path.write_text(output[output.index("[models.") :])
    model_config = load_settings(config_path).models.mr.lesions
    model = NnUnetModel(model_config, "lesions")
    assert model.modality == "MR"
    assert model.orientation == "RAS"
    assert model.config.crop_margin_mm == 20
    assert model.predictor.mirror_axes == []
    if origin == "web":
        run_command("read", exam_directory, "--out", tmp_path / "out", "--config", config_path)
        assert json.loads((tmp_path / "out" / "report.json").read_text())["algorithm"]["models"][1] == model.name
    (model_config.path / "plans.json").write_text("{}")
    with pytest.raises(InputError, match="has changed"):
        NnUnetModel(model_config, "lesions")


def test_invalid_archive_installs_nothing(mirror, tmp_path):
    for arguments, expected_message in (
        (["totalseg-lesions", "--from", mirror.archive_path, "--sha256", "00"], "not the expected"),
        (["totalseg-liver", "--from", mirror.archive_path], "not the archive of"),
        (["totalseg-liver", "--from", mirror.url], "404"),
    ):
        with pytest.raises(InputError, match=expected_message):
            run_command("models", "install", *arguments, "--dir", tmp_path)
    assert list(tmp_path.iterdir()) == []
