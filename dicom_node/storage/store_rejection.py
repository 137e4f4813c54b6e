"""The reasons for not storing an instance, with their DIMSE statuses."""

import errno

from dicom_node.error_messages import describe_exception
from processing.core.errors import InputError

STATUS_SUCCESS = 0x0000
STATUS_OUT_OF_RESOURCES = 0xA700
STATUS_CANNOT_UNDERSTAND = 0xC000
MAX_ERROR_COMMENT_LENGTH = 64


class StoreRejectedError(Exception):
    """Raised when an instance is not stored. `status` is the DIMSE status, and `reason` contains no PHI."""

    def __init__(self, status: int, reason: str, unexpected_cause: str | None = None) -> None:
        self.status = status
        self.reason = reason
        self.unexpected_cause = unexpected_cause
        """The description of an unexpected error, for the log."""

    @property
    def error_comment(self) -> str:
        """The value for Error Comment (0000,0902)."""
        return self.reason[:MAX_ERROR_COMMENT_LENGTH]


class DiskFullError(StoreRejectedError):
    def __init__(self) -> None:
        super().__init__(STATUS_OUT_OF_RESOURCES, "the node's free disk space is below min_free_gb")


def translate_store_error(error: Exception) -> StoreRejectedError:
    """Map `error` to a rejection. An unexpected error is reported as transient."""
    if isinstance(error, StoreRejectedError):
        return error
    if isinstance(error, InputError):
        return StoreRejectedError(STATUS_CANNOT_UNDERSTAND, "the data set cannot be parsed")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError()
    return StoreRejectedError(STATUS_OUT_OF_RESOURCES, "the object could not be stored", describe_exception(error))
