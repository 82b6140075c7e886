"""Freeing the caches, broadcasts and files that a run holds outside Python's memory."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress

from py4j.protocol import Py4JError


class Lease:
    """Frees something when its last user is gone, or when its engine closes. It keeps alive what it `needs`."""

    def __init__(self, free: Callable[[], object], needs: Iterable[object] = (), is_broadcast: bool = False) -> None:
        self.needs, self.is_broadcast = tuple(needs), is_broadcast
        self.finalizer = weakref.finalize(self, _quietly, free)
        self.finalizer.atexit = False

    def with_needs(self) -> list["Lease"]:
        """This lease, and all that it needs at any depth."""
        return [self, *(lease for need in self.needs if isinstance(need, Lease) for lease in need.with_needs())]


def _quietly(free: Callable[[], object]) -> None:
    with suppress(Py4JError, ConnectionError):  # A session that has stopped holds nothing any more.
        free()
