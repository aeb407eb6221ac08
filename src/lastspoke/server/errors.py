"""The one shape of an error, the status of each, and how much of it a caller or a log is told."""

import logging
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import ValidationException
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from lastspoke import errors
from lastspoke.server.wire import JsonResponse

logger = logging.getLogger("lastspoke.server")

_KNOWN: list[tuple[type[Exception], int, str]] = [
    (errors.LimitExceeded, 413, "limit_exceeded"),
    (errors.InvalidInput, 422, "invalid_input"),
    (errors.BudgetTooSmall, 422, "budget_too_small"),
    (errors.NotFound, 404, "not_found"),
    (errors.Conflict, 409, "conflict"),
    (errors.ConversationBusy, 409, "conversation_busy"),
    (errors.TurnLost, 409, "turn_lost"),
    (errors.OutcomeUnknown, 409, "outcome_unknown"),
    (errors.ModelError, 502, "model_error"),
    (errors.StorageError, 503, "storage_error"),
]
# Ours would name the database, or quote a provider, which may quote the prompt.
_FOR_USERS = {
    "model_error": "The model failed before it had finished.",
    "storage_error": "The database is not available. Retry later.",
    "outcome_unknown": "An action was cut short, and may or may not have taken effect.",
}
_MOST_FAULTS = 5


@dataclass(frozen=True)
class Error:
    """`code` is for programs. `message` is for people, and its wording may change."""

    code: str
    message: str


@dataclass(frozen=True)
class ErrorBody:
    error: Error


class Refusal(HTTPException):
    """An error of the server's own."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.error = Error(code, message)

    def response(self) -> JsonResponse:
        return JsonResponse(ErrorBody(self.error), self.status_code, self.headers)


def to_refusal(error: BaseException, *, trusted: bool) -> Refusal:
    """Also logs what is not the caller's fault. Only an API key is `trusted` with its details."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ValidationException | ValidationError):
        return _invalid(error.errors())
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return Refusal(error.status_code, code, f"{error.detail}.", error.headers)
    for kind, status, code in _KNOWN:
        if isinstance(error, kind):
            if isinstance(error, errors.ModelError):
                logger.warning("A model failed: %s.", error.kind)
                status = 504 if error.kind == "timeout" else status
            elif isinstance(error, errors.StorageError):
                logger.warning("%s", error)
            return Refusal(
                status, code, str(error) if trusted else _FOR_USERS.get(code, str(error))
            )
    return unexpected(error)


def unexpected(error: BaseException) -> Refusal:
    """Logs where it was raised, but not its text, which may quote a message or a secret."""
    frames = traceback.extract_tb(error.__traceback__)[::-1][:8]
    places = " < ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
    logger.error("%s at %s", type(error).__name__, places)
    return Refusal(500, "internal_error", "The server failed. Its log says where.")


def _invalid(faults: Iterable[Mapping[str, Any]]) -> Refusal:
    said = []
    for fault in list(faults)[:_MOST_FAULTS]:
        if fault["type"] == "json_invalid":
            return Refusal(400, "bad_request", f"The body is not JSON ({fault['ctx']['error']}).")
        if isinstance(fault.get("input"), bytes):
            return Refusal(415, "unsupported_media_type", "Send Content-Type: application/json.")
        said.append(f"{'.'.join(map(str, fault['loc'])):.100}: {fault['msg']}".removeprefix(": "))
    return Refusal(422, "invalid_input", "; ".join(said) + ".")
