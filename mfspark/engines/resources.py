"""The cores and memory that a session offers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

UNLIMITED = 1 << 62


@dataclass(frozen=True)
class Resources:
    """What a plan may count on."""

    cores: int
    task_memory: int
    """The bytes that one task's Python process may use."""
    memory_setting: str
    """What raises `task_memory`."""
    result_limit: int
    """The bytes that one job may safely return to the driver."""

    @classmethod
    def of_driver(cls, cores: int) -> Self:
        """The resources of tasks that share this machine."""
        each = machine_memory() * 3 // 4 // min(cores, os.cpu_count() or 1)
        return cls(cores, each, "the machine's memory, or lower N in local[N]", UNLIMITED)

    @property
    def broadcast_limit(self) -> int:
        """The largest table to give to every task, each of which holds it about twice."""
        return min(1 << 30, self.task_memory // 5, self.result_limit)


def machine_memory() -> int:
    """This machine's memory, or its container's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if file.exists() and (limit := file.read_text().strip()).isdecimal():
            limits.append(int(limit))
    return min(limits)
