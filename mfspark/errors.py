"""The errors that callers can act on."""

import re

from mfspark.json_types import Json

# Azure and Oracle put a container's name where other URLs have a user's.
_USER = re.compile(r"(?<!wasb)(?<!wasbs)(?<!abfs)(?<!abfss)(?<!oci)(://)[^/\s]+@")
_PASSWORD = re.compile(r"(://)[^/\s:@]+:(?!\d+/)\S*@")  # A password may hold / and @, but host:8020/ is a port.
_QUERY = re.compile(r"""(?:://|%3F|\?)[^\s"']*""")


def without_passwords(text: str) -> str:
    """The text without the users, passwords, tokens and signatures of its URLs."""
    text = _USER.sub(r"\1***@", _PASSWORD.sub(r"\1***@", text))
    return _QUERY.sub(lambda url: re.sub(r"((?:[?&]|%3F)[\w.-]+=)[^&]*[^&.,:;)\\]", r"\1***", url[0]), text)


class InputError(ValueError):
    """Bad options or input. The message names the cause and the remedy; the command exits 2."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class RejectedError(RuntimeError):
    """A retrained model failed a gate and was not published; the command exits 3."""

    def __init__(self, message: str, report: Json) -> None:
        super().__init__(message)
        self.report = report
