"""Withdrawing the last run's report before anything slow starts, so that a killed run never leaves its "ok"."""

import json
import os
from contextlib import suppress
from pathlib import Path

UNFINISHED = "The run has not finished: it is still running, or it was killed."


def withdraw_local_report(path: str | None, job: str) -> None:
    """If the path is a local file that holds a report, make that say that this run has not finished."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        file = Path(os.path.expanduser(str(path).removeprefix("file:")))
        if path and file.stat().st_size < 1 << 26 and json.loads(file.read_bytes())["status"] in ("ok", "rejected"):
            # In place, which works on a full disk too.
            file.write_text(json.dumps({"status": "failed", "error": UNFINISHED, "job": job, "seconds": 0.0}, indent=2))
