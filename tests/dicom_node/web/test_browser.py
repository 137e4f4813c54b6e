"""The complete review workflow in Chromium, with Orthanc as the PACS."""

import io
import re

import pydicom
from playwright.sync_api import expect

from processing.offline.simulation.dicom_writer import DicomStudyWriter
from tests.support.browser import PASSWORD, drag_mouse, locate_in_viewer, log_in, open_browser_page
from tests.support.peers import NodeProcess, get_url, wait_until
from tests.support.servers import run_orthanc

MARKUP = "<img><script>injected()</script>"


def delete_and_add_first_observation(page):
    heading = page.locator("#detail h2")
    expect(heading).to_have_text("#1 LR-5")
    click_position = locate_in_viewer(page, right_mm=4)
    page.keyboard.press("Delete")
    expect(heading).to_have_text("#2 LR-3")
    page.keyboard.press("a")
    page.mouse.click(*click_position)
    expect(heading).to_have_text("#3 LR-5")
    assert abs(int(page.get_by_label("Size in mm", exact=True).input_value()) - 34) <= 3


def enlarge_next_observation(page):
    heading = page.locator("#detail h2")
    page.keyboard.press("l")
    page.keyboard.press("ArrowLeft")
    expect(heading).to_have_text("#3 LR-5")
    page.keyboard.press("ArrowRight")
    page.get_by_role("button", name="Brush").click()
    centre = locate_in_viewer(page)
    drag_mouse(page, centre, locate_in_viewer(page, right_mm=11))
    expect(heading).to_have_text("#2 LR-4")
    page.keyboard.press("Control+z")
    expect(heading).to_have_text("#2 LR-3")
    drag_mouse(page, centre, locate_in_viewer(page, right_mm=-11))
    expect(heading).to_have_text("#2 LR-4")


def assert_wheel_shows_next_slice(page):
    panes = page.locator("#panes")
    portal_pane = page.get_by_role("img", name="Portal venous")
    slice_index = int(panes.get_attribute("data-slice"))
    previous_screenshot = portal_pane.screenshot()
    page.mouse.wheel(0, -100)
    expect(panes).to_have_attribute("data-slice", str(slice_index + 1))
    assert portal_pane.screenshot() != previous_screenshot


def sign_report(page):
    page.get_by_role("button", name="Report and sign").click()
    expect(page.get_by_label("Report text")).to_have_value(re.compile("Observation 2: 2. mm.*LR-4", re.DOTALL))
    page.get_by_role("button", name="Sign as Curie, Ann").click()
    expect(page.locator("#status")).to_have_text("Signed by Curie, Ann; version 2 is in the PACS")


def download_signed_report(pacs):
    query = {"Level": "Instance", "Query": {"Modality": "SR", "SeriesDescription": "*signed*"}}
    (instance_id,) = wait_until(lambda: pacs.post("tools/find", json=query))
    return pydicom.dcmread(io.BytesIO(get_url(f"{pacs.url}/instances/{instance_id}/file").content))


def test_edits_survive_a_restart_and_reach_the_pacs_as_a_verified_report(exam, find_program, tmp_path):
    paths_by_phase = DicomStudyWriter(tmp_path / "study").write_exam(exam, PatientName=MARKUP, SeriesDescription=MARKUP)
    *early_series, delayed_paths = paths_by_phase.values()
    with run_orthanc(find_program("Orthanc"), tmp_path) as pacs, open_browser_page(find_program("chromium")) as page:
        with NodeProcess(tmp_path, pacs.port, quiet_seconds=0.5) as node:
            node.run_command("users", "add", "ann", "--name", "Curie, Ann", stdin_text=PASSWORD)
            log_in(page, node.url, "ann")
            node.send_files(path for paths in early_series for path in paths)
            expect(page.locator("tbody")).to_contain_text("✓ portal venous✗ delayed")
            page.locator("#zip").set_input_files(delayed_paths)
            page.get_by_role("link", name=MARKUP).click()

            delete_and_add_first_observation(page)
            enlarge_next_observation(page)
            assert_wheel_shows_next_slice(page)
            assert "injected" not in node.log_path.read_text()
            case_url = page.url
            _, _, web_port = node.url.rpartition(":")

        with NodeProcess(tmp_path, pacs.port, web_port=web_port):
            page.goto(case_url)
            expect(page.locator("#observations")).to_contain_text(re.compile("#3LR-5.*added#2LR-4.*was LR-3"))
            page.get_by_role("button", name="Phases").click()
            expect(page.locator("select[name=portal]")).to_contain_text(MARKUP)
            page.keyboard.press("Escape")
            sign_report(page)
        report = download_signed_report(pacs)

    assert report.VerificationFlag == "VERIFIED"
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Curie^Ann"
    titles = re.findall(r"#\d LR-\d", report.to_json())
    assert list(dict.fromkeys(titles)) == ["#3 LR-5", "#2 LR-4"]
