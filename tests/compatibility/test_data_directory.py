"""A node starts on the data directory of commit 8c11527, shows all that it holds, and continues its work."""

import csv
import hashlib
import json
import re
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from tests.compatibility.interfaces import list_json_fields
from tests.support.browser import PASSWORD
from tests.support.commands import run_command
from tests.support.peers import LOOPBACK, MockPacs, NodeProcess, wait_until

CENTURY_DAYS = 36_500
OUT_OF_RESOURCES = 0xA700
DRAFT_KEYS = ("number", "category", "size_mm", "centre_mm", "overrides")


def assert_contains(actual, expected, path="value"):
    """Assert that `actual` equals `expected`, apart from keys that were added to dictionaries."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} lacks {key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def omit_keys(mapping, *keys):
    """Drop the keys whose form in the page's private API has changed."""
    return {key: value for key, value in mapping.items() if key not in keys}


def log_in(client, login):
    client.post("/api/login", json={"login": login, "password": PASSWORD}).raise_for_status()
    client.headers["x-csrf-token"] = re.search(r'csrf-token" content="(\w+)', client.get("/").text)[1]


def get_case(client, key):
    return client.get(f"/api/studies/{key}").raise_for_status().json()


def post_action(client, key, action, **body):
    body["version"] = get_case(client, key)["version"]
    return client.post(f"/api/studies/{key}/{action}", json=body).raise_for_status().json()


def count_signed_reports(pacs, study_uid):
    reports = [report for report in pacs.filter_by_modality("SR") if report.StudyInstanceUID == study_uid]
    return sum(report.VerificationFlag == "VERIFIED" for report in reports)


def run_on_data(stored_directory, *arguments):
    return run_command(*arguments, "--data-dir", stored_directory / "data").stdout


def check_status(stored_directory, expected):
    for name, expected_status in expected["status"].items():
        status = json.loads(run_on_data(stored_directory, "status", "--json", name.upper()))
        assert datetime.fromisoformat(status["last_arrival"]) == datetime.fromisoformat(expected_status["last_arrival"])
        status["last_arrival"] = expected_status["last_arrival"]
        status["folder"] = status["folder"] and Path(status["folder"]).name
        if name == "undelivered":  # The node is already retrying these.
            expected_status = expected_status | {"deliveries": [{"state": "pending"}] * 5}
        assert_contains(status, expected_status, name)


def check_audit_trail(stored_directory, expected):
    entries = [json.loads(line) for line in run_on_data(stored_directory, "audit", "--json").splitlines()]
    for index, expected_entry in enumerate(expected["audit"]):
        assert datetime.fromisoformat(entries[index]["time"]) == datetime.fromisoformat(expected_entry["time"])
        assert_contains(entries[index] | {"time": expected_entry["time"]}, expected_entry)


def check_cases(client, expected):
    for name, expected_case in expected["cases"].items():
        case = get_case(client, expected_case["key"])
        assert_contains(case, omit_keys(expected_case, "undelivered", "version", "history", "view", "manifest"), name)
        assert_contains(case["manifest"], omit_keys(expected_case["manifest"], "automatic"), f"{name}.manifest")
        assert len(case["undelivered"]) == len(expected_case["undelivered"])
        reader_history = [entry for entry in case["history"] if entry["user"] == "reader"]
        expected_history = [omit_keys(entry, "kind", "number") for entry in expected_case["history"]]
        assert_contains(reader_history, expected_history, f"{name}.history")
        if expected_case["signed_by"]:
            assert_contains(case["view"], omit_keys(expected_case["view"], "labels"), f"{name}.view")
        else:  # An unsigned draft is scored again by the current rules, so that it is signed as it is shown.
            for observation, stored in zip(
                case["view"]["observations"], expected_case["view"]["observations"], strict=True
            ):
                assert_contains(observation, {key: stored[key] for key in DRAFT_KEYS}, f"{name}.view")
        pixels = client.get(f"/api/cases/{case['case_id']}/slices/3").content
        assert hashlib.sha256(pixels).hexdigest() == expected["slices"][name]


def check_export(stored_directory, output_directory):
    run_on_data(stored_directory, "export", "--out", output_directory)
    for table_name in ("cohort.csv", "ceus.csv"):
        (row,) = csv.DictReader((output_directory / table_name).read_text().splitlines())
        (expected_row,) = csv.DictReader((stored_directory / "export" / table_name).read_text().splitlines())
        if "probability" in row:  # Computed again, in the precision of this host.
            assert float(row["probability"]) == pytest.approx(float(expected_row.pop("probability")), abs=0.02)
        assert_contains(row, expected_row, table_name)


def check_draft_can_be_undone_and_signed(client, pacs, expected):
    key = expected["cases"]["edited"]["key"]
    (observation,) = post_action(client, key, "undo")["view"]["observations"]
    assert observation["overrides"]["features"] == {}
    post_action(client, key, "sign")
    wait_until(lambda: count_signed_reports(pacs, expected["status"]["edited"]["uid"]) == 1)


def check_ceus_case_can_be_signed_again(client, pacs, expected):
    case = expected["cases"]["ceus"]
    edit = {"kind": "choose", "choices": case["view"]["choices"] | {"size_mm": 31}}
    (observation,) = post_action(client, case["key"], "edit", edit=edit)["view"]["observations"]
    assert observation["size_mm"] == 31
    post_action(client, case["key"], "sign")
    wait_until(lambda: count_signed_reports(pacs, expected["status"]["ceus"]["uid"]) == 1)


def check_stored_prior_is_used(stored_directory):
    results_directory = stored_directory / "data" / "results"
    known_reports = set(results_directory.glob("*/report.json"))
    run_on_data(stored_directory, "retry", "EDITED")
    (report_path,) = wait_until(lambda: set(results_directory.glob("*/report.json")) - known_reports)
    prior = json.loads(wait_until(report_path.read_text))["prior"]
    assert prior["date"] == "2026-01-09"
    assert prior["signed"]


def test_node_opens_and_continues_a_version_1_data_directory(stored_directory, expected, released_interfaces, tmp_path):
    settings = {
        "retention_days": CENTURY_DAYS,
        "deadline_minutes": CENTURY_DAYS * 24 * 60,
        "fetch_priors": False,
        "models": {"ceus": {"path": stored_directory / "models" / "ceus"}},
    }
    with MockPacs() as pacs:
        pacs.store_handler = lambda event: OUT_OF_RESOURCES
        destination = {"ae_title": "PACS", "host": LOOPBACK, "port": pacs.port, "max_pause_seconds": 3}
        with (
            NodeProcess(stored_directory, send_to=[destination], **settings) as node,
            httpx.Client(base_url=node.url, trust_env=False, timeout=120) as client,
        ):
            assert set(list_json_fields(node.get_status())) >= set(released_interfaces["status"])
            check_status(stored_directory, expected)
            check_audit_trail(stored_directory, expected)
            log_in(client, "admin")
            log_in(client, "reader")
            check_cases(client, expected)
            check_export(stored_directory, tmp_path / "export")

            pacs.store_handler = lambda event: 0
            wait_until(lambda: len(pacs.stored_datasets) == expected["status"]["undelivered"]["undelivered"])
            check_draft_can_be_undone_and_signed(client, pacs, expected)
            check_ceus_case_can_be_signed_again(client, pacs, expected)
            check_stored_prior_is_used(stored_directory)

            run_on_data(stored_directory, "retry", "WAITING")
            waiting_uid = expected["status"]["waiting"]["uid"]
            wait_until(lambda: waiting_uid in {report.StudyInstanceUID for report in pacs.filter_by_modality("SR")})
