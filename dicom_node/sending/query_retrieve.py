"""Finds studies in an archive by C-FIND, and retrieves them by C-GET or C-MOVE."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydicom import Dataset, uid
from pydicom.uid import UID
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext

from dicom_node.sending.association import (
    PeerUnavailableError,
    build_uncompressed_contexts,
    format_status,
    get_accepted_sop_classes,
    is_success_or_warning,
    open_association,
)
from dicom_node.settings.peers import Archive
from dicom_node.settings.schema import Settings
from dicom_node.storage.file_header import encode_file_header
from dicom_node.storage.ingestion import InstanceWriter
from dicom_node.storage.store_rejection import STATUS_SUCCESS
from dicom_node.storage.tables import Study
from processing.core.errors import InputError
from processing.core.phases import Modality
from processing.dicom.attributes import Attributes
from processing.dicom.exam_scope import find_other_organ
from processing.dicom.transfer_syntaxes import (
    IMAGE_CLASSES,
    SUPPORTED_SOP_CLASSES,
    TRANSFER_SYNTAXES,
    ULTRASOUND_CLASSES,
    VIDEO_SYNTAXES,
)

STUDY_ROOT_FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
STUDY_ROOT_MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
STUDY_ROOT_GET = UID("1.2.840.10008.5.1.4.1.2.2.3")
AUXILIARY_SOP_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.SegmentationStorage,
    uid.Comprehensive3DSRStorage,
    uid.ComprehensiveSRStorage,
    uid.EnhancedSRStorage,
    uid.BasicTextSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.EncapsulatedPDFStorage,
    uid.RawDataStorage,
)
"""Not analysed, but accepted because some archives abort a C-GET at the first object that they cannot send."""
ULTRASOUND_SYNTAXES = (*TRANSFER_SYNTAXES[:2], uid.JPEGBaseline8Bit, uid.RLELossless, *VIDEO_SYNTAXES)
"""Only the common syntaxes, because an association is limited to 128 presentation contexts."""
STATUS_MOVE_DESTINATION_UNKNOWN = 0xA801
RETRIEVE_TIMEOUT_SECONDS = 600
"""Some archives send no response until the whole study has been transferred."""
MATCHING_CHARACTERS = frozenset("*?\\")
"""C-FIND interprets these as wildcards and as a list separator."""
PRIOR_RETURN_KEYS = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyDescription",
    "ModalitiesInStudy",
    "PatientBirthDate",
)


@dataclass(frozen=True)
class RetrievalCounts:
    completed_count: int
    failed_count: int


@dataclass(frozen=True)
class PriorCandidate:
    uid: str
    study_date: datetime.date
    birth_date: datetime.date | None = field(repr=False)
    """None if the archive omits this optional key."""


def find_studies_by_accession(accession: str, archive: Archive, settings: Settings) -> list[str]:
    """Return the Study Instance UIDs whose accession number equals `accession`, ignoring case."""
    if not accession or MATCHING_CHARACTERS.intersection(accession) or not accession.isprintable():
        raise InputError("specify one complete accession number, without * or ?")
    query = _build_study_query(AccessionNumber=accession, StudyInstanceUID="", PatientID="")
    # An archive that does not support the matching key returns all of its studies.
    matches = [
        match
        for match in _send_c_find(query, archive, settings)
        if str(match.get("AccessionNumber", "")).strip().upper() == accession.upper()
    ]
    if len({str(match.get("PatientID")) for match in matches}) > 1:
        raise InputError(f"{archive} has this accession number for several patients; send the study from the archive")
    return list(dict.fromkeys(str(match.StudyInstanceUID) for match in matches))


def find_prior_studies(study: Study, after_date: str, archive: Archive, settings: Settings) -> list[PriorCandidate]:
    """Return the CT and MRI studies with the Patient ID of `study`, from after `after_date` (ISO), latest first."""
    if not study.patient_id or MATCHING_CHARACTERS.intersection(study.patient_id):
        raise InputError("the Patient ID is empty or has a wildcard character, so no archive was queried")
    query = _build_study_query(PatientID=study.patient_id, **dict.fromkeys(PRIOR_RETURN_KEYS, ""))
    candidates = []
    for dataset in _send_c_find(query, archive, settings):
        match = Attributes([dataset])
        study_date = match.get_date("StudyDate")
        if not study_date or not after_date < study_date.isoformat() < study.date:
            continue
        study_uid = match.get_text("StudyInstanceUID")
        if study_uid and match.get_text("PatientID") in (study.patient_id, "") and _may_be_liver_ct_or_mri(match):
            candidates.append(PriorCandidate(study_uid, study_date, match.get_date("PatientBirthDate")))
    return sorted(candidates, key=lambda candidate: candidate.study_date, reverse=True)


def retrieve_study(study_uid: str, archive: Archive, settings: Settings, writer: InstanceWriter) -> RetrievalCounts:
    """Retrieve a study. C-GET stores it through `writer`, whereas C-MOVE sends it to the node's DICOM port."""
    query = _build_study_query(StudyInstanceUID=study_uid)
    if archive.retrieve == "move":
        with open_association(archive, settings, build_uncompressed_contexts([STUDY_ROOT_MOVE])) as association:
            _prepare_service(association, STUDY_ROOT_MOVE)
            return _wait_for_retrieval(association.send_c_move(query, settings.ae_title, STUDY_ROOT_MOVE), settings)

    handlers = [(evt.EVT_C_STORE, _store_retrieved_instance, [writer, study_uid])]
    roles = [build_role(sop_class, scp_role=True) for sop_class in (*SUPPORTED_SOP_CLASSES, *AUXILIARY_SOP_CLASSES)]
    with open_association(archive, settings, _build_c_get_contexts(), handlers, roles) as association:
        _prepare_service(association, STUDY_ROOT_GET)
        return _wait_for_retrieval(association.send_c_get(query, STUDY_ROOT_GET), settings)


def _build_study_query(**values_by_keyword: str) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = "STUDY"
    for keyword, value in values_by_keyword.items():
        setattr(query, keyword, value)
    return query


def _may_be_liver_ct_or_mri(match: Attributes) -> bool:
    """Return False only if the modalities or the description rule it out. Archives may omit both."""
    modalities = match.get_code_strings("ModalitiesInStudy")
    if modalities and set(modalities).isdisjoint(Modality):
        return False
    return find_other_organ(match.get_text("StudyDescription"), series_texts=[], body_parts=[]) is None


def _send_c_find(query: Dataset, archive: Archive, settings: Settings) -> list[Dataset]:
    if not all(str(element.value).isascii() for element in query):
        query.SpecificCharacterSet = "ISO_IR 192"
    with open_association(archive, settings, build_uncompressed_contexts([STUDY_ROOT_FIND])) as association:
        _prepare_service(association, STUDY_ROOT_FIND)
        responses = list(association.send_c_find(query, STUDY_ROOT_FIND))
    final_response, _ = responses[-1]
    status = final_response.get("Status")
    if status != STATUS_SUCCESS:
        raise PeerUnavailableError(
            f"the query ended with {format_status(status)}; check that the archive allows {settings.ae_title} to query"
        )
    return [match for _, match in responses if match]


def _build_c_get_contexts() -> list[PresentationContext]:
    """Return one context per image class and transfer syntax, so that the archive does not need to transcode."""
    return [
        *build_uncompressed_contexts([STUDY_ROOT_GET, *AUXILIARY_SOP_CLASSES]),
        *(build_context(sop_class, syntax) for sop_class in IMAGE_CLASSES for syntax in TRANSFER_SYNTAXES),
        *(build_context(sop_class, syntax) for sop_class in ULTRASOUND_CLASSES for syntax in ULTRASOUND_SYNTAXES),
    ]


def _store_retrieved_instance(event: Event, writer: InstanceWriter, study_uid: str) -> int:
    class_uid = event.file_meta.MediaStorageSOPClassUID
    instance_uid = event.file_meta.MediaStorageSOPInstanceUID
    writer.write(encode_file_header(class_uid, instance_uid, event.context.transfer_syntax))
    writer.write(event.encoded_dataset(include_meta=False))
    rejection = writer.commit_instance(class_uid, instance_uid, study_uid)
    return rejection.status if rejection else STATUS_SUCCESS


def _prepare_service(association: Association, sop_class: UID) -> None:
    """Raise PeerUnavailableError unless the archive accepted `sop_class`, and extend the response timeout."""
    if sop_class not in get_accepted_sop_classes(association):
        raise PeerUnavailableError(
            f"the archive does not accept {sop_class.name}; check its permissions and the `retrieve` setting"
        )
    association.dimse_timeout = RETRIEVE_TIMEOUT_SECONDS


def _wait_for_retrieval(responses: Iterable[tuple[Dataset, Dataset | None]], settings: Settings) -> RetrievalCounts:
    """Consume the C-GET or C-MOVE `responses`, and return the sub-operation counts of the final one."""
    final_response, _ = list(responses)[-1]
    status = final_response.get("Status")
    if status == STATUS_MOVE_DESTINATION_UNKNOWN:
        raise PeerUnavailableError(
            f'the move destination {settings.ae_title} is unknown to the archive; add it, or set retrieve = "get"'
        )
    if status is None or not is_success_or_warning(status):
        raise PeerUnavailableError(
            f"the transfer ended with {format_status(status)}; see the logs of the archive and the node"
        )
    completed_count = final_response.get("NumberOfCompletedSuboperations") or 0
    warning_count = final_response.get("NumberOfWarningSuboperations") or 0
    failed_count = final_response.get("NumberOfFailedSuboperations") or 0
    return RetrievalCounts(completed_count + warning_count, failed_count)
