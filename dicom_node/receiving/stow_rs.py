"""A DICOMweb STOW-RS endpoint that streams instances to disk."""

import base64
import contextlib
import hmac
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from dicom_node.settings.peers import is_loopback
from dicom_node.settings.schema import Settings
from dicom_node.storage.ingestion import InstanceWriter
from dicom_node.storage.instance_index import InstanceIndex
from dicom_node.storage.store import Store
from dicom_node.storage.store_rejection import STATUS_OUT_OF_RESOURCES

MAX_PART_COUNT = 100_000
MAX_BOUNDARY_LENGTH = 200
UNTRUSTED_CLIENT_HEADERS = ("origin", "x-forwarded-for", "forwarded")
"""These indicate a browser, and possibly CSRF, or a remote client behind a proxy on loopback."""


def create_stow_router(store: Store, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/dicom-web")
    index = InstanceIndex(store)

    @router.post("/studies")
    @router.post("/studies/{study_uid}")
    async def store_instances(request: Request) -> JSONResponse:
        sender = await run_in_threadpool(_authorize_sender, request, settings)
        writer = InstanceWriter(index, settings, sender)
        parser = StowRequestParser(writer, _parse_boundary(request), request.path_params.get("study_uid"))
        try:
            with contextlib.suppress(ClientDisconnect, MultipartParseError):  # `build_response` reports both
                async for chunk in request.stream():
                    await run_in_threadpool(parser.write, chunk)
        finally:
            writer.discard_instance()
        return parser.build_response()

    return router


class StowRequestParser:
    """Stores each part of a multipart body, and collects the outcomes for the response."""

    def __init__(self, writer: InstanceWriter, boundary: bytes, expected_study_uid: str | None) -> None:
        self._writer = writer
        self._expected_study_uid = expected_study_uid
        self._is_complete = False
        self._stored_items: list[Dataset] = []
        self._failed_items: list[Dataset] = []
        self._multipart_parser = MultipartParser(
            boundary,
            {
                "on_part_data": lambda data, start, end: writer.write(data[start:end]),
                "on_part_end": self._commit_part,
                "on_end": self._mark_complete,
            },
        )

    def write(self, chunk: bytes) -> None:
        self._multipart_parser.write(chunk)

    def build_response(self) -> JSONResponse:
        if not self._is_complete or not (self._stored_items or self._failed_items):
            message = f"the multipart body is malformed or truncated after {len(self._stored_items)} objects"
            raise HTTPException(HTTPStatus.BAD_REQUEST, message)
        response = Dataset()
        if self._stored_items:
            response.ReferencedSOPSequence = self._stored_items
        if self._failed_items:
            response.FailedSOPSequence = self._failed_items
        return JSONResponse(response.to_json_dict(), self._get_http_status(), media_type="application/dicom+json")

    def _get_http_status(self) -> HTTPStatus:
        if not self._failed_items:
            return HTTPStatus.OK
        if any(item.FailureReason == STATUS_OUT_OF_RESOURCES for item in self._failed_items):
            return HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.ACCEPTED if self._stored_items else HTTPStatus.CONFLICT

    def _mark_complete(self) -> None:
        self._is_complete = True

    def _commit_part(self) -> None:
        if len(self._stored_items) + len(self._failed_items) >= MAX_PART_COUNT:
            raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, f"a request may have at most {MAX_PART_COUNT:,} objects")
        class_uid, instance_uid = self._read_sop_uids()
        item = Dataset()
        item.ReferencedSOPClassUID = class_uid
        item.ReferencedSOPInstanceUID = instance_uid
        if rejection := self._writer.commit_instance(class_uid, instance_uid, self._expected_study_uid):
            item.FailureReason = rejection.status
            item.ErrorComment = rejection.error_comment
            self._failed_items.append(item)
        else:
            self._stored_items.append(item)

    def _read_sop_uids(self) -> tuple[str, str]:
        """Return the current part's SOP Class and Instance UIDs, or empty strings, which the writer rejects."""
        self._writer.flush_buffer()
        try:
            file_meta = read_file_meta_info(self._writer.path)
            return file_meta.MediaStorageSOPClassUID, file_meta.MediaStorageSOPInstanceUID
        except Exception:  # pydicom raises many types of exception for malformed input
            return "", ""


def _parse_boundary(request: Request) -> bytes:
    media_type, options = parse_options_header(request.headers.get("content-type"))
    part_type = options.get(b"type", b"application/dicom")
    boundary = options.get(b"boundary", b"")
    is_dicom_multipart = media_type.lower() == b"multipart/related" and part_type.lower() == b"application/dicom"
    if not is_dicom_multipart or not 0 < len(boundary) <= MAX_BOUNDARY_LENGTH:
        message = 'Content-Type must be multipart/related; type="application/dicom", with a boundary'
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    return boundary


def _authorize_sender(request: Request, settings: Settings) -> str:
    """Check the client's address and `stow_token`, which replaces the AE title. Return the sender's audit name."""
    address = request.client.host if request.client else ""
    if not _is_allowed_address(address, settings):
        raise HTTPException(HTTPStatus.FORBIDDEN, "this address is not listed in senders")
    if settings.stow_token:
        if not hmac.compare_digest(_parse_token(request), settings.stow_token.get_secret_value().encode()):
            message = "send stow_token as a bearer token, or as the password of basic authentication"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Basic"})
    elif settings.senders or any(name in request.headers for name in UNTRUSTED_CLIENT_HEADERS):
        raise HTTPException(HTTPStatus.FORBIDDEN, "STOW-RS requires the setting stow_token")
    return f"STOW-RS@{address}"


def _is_allowed_address(address: str, settings: Settings) -> bool:
    if not settings.senders:
        return is_loopback(address)
    return any(sender.matches_address(address) for sender in settings.senders)


def _parse_token(request: Request) -> bytes:
    """Return the bearer token, or the password of basic authentication."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    token = credentials.encode()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(token).partition(b":")[2]
    return token
