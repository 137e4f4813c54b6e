"""Checks docs/conformance.md against what the node negotiates and writes."""

import re
from pathlib import Path

import pydicom
from pydicom.uid import UID, UID_dictionary
from pynetdicom import AE, build_context, build_role

from dicom_node.cli.checks.peers import RESULT_SOP_CLASSES
from dicom_node.sending.association import STORAGE_COMMITMENT_SOP_CLASS, VERIFICATION_SOP_CLASS
from dicom_node.sending.query_retrieve import STUDY_ROOT_FIND, STUDY_ROOT_GET, STUDY_ROOT_MOVE
from dicom_node.storage.store_rejection import STATUS_CANNOT_UNDERSTAND, STATUS_OUT_OF_RESOURCES, STATUS_SUCCESS
from processing.dicom.transfer_syntaxes import SUPPORTED_SOP_CLASSES
from tests.support.peers import LOOPBACK

STATEMENT = (Path(__file__).parents[2] / "docs" / "conformance.md").read_text()
MAX_CONTEXTS_PER_ASSOCIATION = 128


def parse_documented_uids(heading):
    """Return the UIDs in the table under `heading`, and assert that the table names them correctly."""
    section = STATEMENT.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (.+) \| ([\d.]+) \|$", section, re.MULTILINE)
    assert [name for name, _ in rows] == [UID(uid).name for _, uid in rows]
    return [uid for _, uid in rows]


def list_standard_uids(uid_type):
    return [UID(uid) for uid, entry in UID_dictionary.items() if entry[1] == uid_type]


def negotiate_contexts(port, contexts):
    """Propose `contexts` in as many associations as they need, and return the accepted ones."""
    accepted_contexts = []
    batch_size = MAX_CONTEXTS_PER_ASSOCIATION - 1
    for start in range(0, len(contexts), batch_size):
        proposed_contexts = [build_context(VERIFICATION_SOP_CLASS), *contexts[start : start + batch_size]]
        roles = [build_role(STORAGE_COMMITMENT_SOP_CLASS, scp_role=True)]
        association = AE().associate(LOOPBACK, port, proposed_contexts, ext_neg=roles)
        assert association.acceptor.maximum_length == 2**20
        accepted_contexts += association.accepted_contexts[1:]
        association.release()
    return accepted_contexts


def find_accepted_syntaxes(port, sop_class):
    contexts = [build_context(sop_class, syntax) for syntax in list_standard_uids("Transfer Syntax")]
    return {context.transfer_syntax[0] for context in negotiate_contexts(port, contexts)}


def test_accepted_sop_classes_match_statement(harness):
    contexts = [build_context(sop_class) for sop_class in list_standard_uids("SOP Class")]
    with harness.run_dicom_server() as port:
        accepted_classes = {context.abstract_syntax for context in negotiate_contexts(port, contexts)}
    service_classes = {uid for uid in accepted_classes if not re.search("Storage( -|$)", uid.name)}
    assert service_classes == set(parse_documented_uids("Services"))
    assert set(SUPPORTED_SOP_CLASSES) == set(parse_documented_uids("Classes that are read"))
    assert set(SUPPORTED_SOP_CLASSES) <= accepted_classes


def test_accepted_transfer_syntaxes_match_statement(harness):
    expected_syntaxes = set(parse_documented_uids("Transfer syntaxes"))
    video_syntaxes = set(parse_documented_uids("Video, for ultrasound alone"))
    with harness.run_dicom_server() as port:
        assert find_accepted_syntaxes(port, SUPPORTED_SOP_CLASSES[0]) == expected_syntaxes
        assert find_accepted_syntaxes(port, SUPPORTED_SOP_CLASSES[-1]) == expected_syntaxes | video_syntaxes


def test_transfer_syntax_preference_matches_statement(harness):
    syntaxes = parse_documented_uids("Transfer syntaxes")
    contexts = [build_context(SUPPORTED_SOP_CLASSES[0], syntaxes[index:][::-1]) for index in range(len(syntaxes))]
    with harness.run_dicom_server() as port:
        assert [context.transfer_syntax[0] for context in negotiate_contexts(port, contexts)] == syntaxes


def test_result_sop_classes_match_statement(revised_harness):
    paths = revised_harness.data_directory.glob("results/*/*.dcm")
    written_classes = {pydicom.dcmread(path).SOPClassUID for path in paths}
    assert written_classes == set(RESULT_SOP_CLASSES.values())
    assert written_classes == set(parse_documented_uids("Classes that are sent"))


def test_requested_services_match_statement():
    assert set(parse_documented_uids("Services used")) == {
        VERIFICATION_SOP_CLASS,
        STORAGE_COMMITMENT_SOP_CLASS,
        STUDY_ROOT_FIND,
        STUDY_ROOT_MOVE,
        STUDY_ROOT_GET,
    }


def test_store_statuses_match_statement():
    statuses = [int(status, 16) for status in re.findall(r"^\| ([0-9A-F]{4}) \|", STATEMENT, re.MULTILINE)]
    assert statuses == [STATUS_SUCCESS, STATUS_OUT_OF_RESOURCES, STATUS_CANNOT_UNDERSTAND]
