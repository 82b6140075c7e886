"""The errors that callers can act on."""

from typing import Any


class InputError(ValueError):
    """Bad options or input. The message names the cause and the remedy; the command exits 2."""


class RejectedError(RuntimeError):
    """A retrained model failed a gate and was not published; the command exits 3."""

    def __init__(self, message: str, report: dict[str, Any]) -> None:
        super().__init__(message)
        self.report = report
