"""The type of reports, of model.json and of a store's records, whose fields docs/ defines."""

from typing import Any

Json = dict[str, Any]
