"""Telling the user how a run is going: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time

from mfspark.errors import without_passwords

log = logging.getLogger("mfspark")


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_passwords(record.getMessage()), ()
    return True


log.addFilter(_mask)

_BAR_WIDTH = 24


class Progress:
    """Counts steps towards a known most. The run may end sooner, so the time left is an upper bound."""

    def __init__(self, step_name: str, most: int) -> None:
        self._name, self._most, self._done = step_name, most, 0
        self._clock, self._seconds = time.perf_counter(), list[float]()
        self._bar = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)

    def step(self, detail: str) -> float:
        """Note one finished step, and return the seconds that it took."""
        now = time.perf_counter()
        self._seconds.append(now - self._clock)
        self._clock, self._done = now, self._done + 1
        left = min(self._seconds[-3:]) * (self._most - self._done)
        line = f"{self._name} {self._done}/{self._most}  {detail}  {self._seconds[-1]:.2f} s  at most {left:.0f} s left"
        if self._bar:
            filled = _BAR_WIDTH * self._done // self._most
            sys.stderr.write(f"\r\033[K[{'#' * filled:-<{_BAR_WIDTH}}] {line}")
            sys.stderr.flush()
        else:
            log.info(line)
        return self._seconds[-1]

    def close(self) -> None:
        if self._bar and self._done:
            sys.stderr.write("\n")
