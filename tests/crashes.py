"""Stopping a run dead at its n-th change to a file system."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from mfspark.storage.locations import Local
from mfspark.storage.locations.hadoop import Hadoop


class Crash(BaseException):
    pass


@contextmanager
def crashing_at(step):
    """Every later change fails too, so that no clean-up runs: as after SIGKILL."""
    taken, depth = 0, 0

    def guarded(original):
        def change(*arguments):
            nonlocal taken, depth
            taken += depth == 0
            if taken > step:
                raise Crash
            depth += 1
            try:
                return original(*arguments)
            finally:
                depth -= 1

        return change

    with ExitStack() as stack:
        for kind in Local, Hadoop:
            for name in "write", "create", "copy_from", "rename", "delete":
                stack.enter_context(mock.patch.object(kind, name, guarded(getattr(kind, name))))
        yield
