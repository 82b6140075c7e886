"""Telling the user how a run is going: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

from mfspark.errors import without_passwords

log = logging.getLogger("mfspark")


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_passwords(record.getMessage()), ()
    return True


log.addFilter(_mask)


class Progress:
    """Counts steps towards a known most, within a `with`. The run may end sooner, so the time left is a bound."""

    def __init__(self, step_name: str, most: int) -> None:
        self._name, self._most, self._clock, self._seconds = step_name, most, time.perf_counter(), list[float]()
        self._bar = tqdm(desc=step_name, total=most) if sys.stderr.isatty() and log.isEnabledFor(logging.INFO) else None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def step(self, detail: str) -> float:
        """Note one finished step, and return the seconds that it took."""
        self._seconds.append(seconds := time.perf_counter() - self._clock)
        self._clock, done = self._clock + seconds, len(self._seconds)
        if self._bar is None:
            left = min(self._seconds[-3:]) * (self._most - done)
            log.info("%s %d/%d  %s  %.2f s  at most %.0f s left", self._name, done, self._most, detail, seconds, left)
        else:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update()
        return seconds
