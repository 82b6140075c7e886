"""What the timing suites share. Ours and the peers' runs come one after the other, each in a fresh process."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import generate, peers
from benchmarks.measuring import job, show

AS_ON_A_CLUSTER = "spark.mfspark.sharedDisk=false"
SIDES = ("user_factors", "item_factors")
EVENTS = {"feedback": "implicit", "rating_col": "none", "reg": peers.IMPLICIT_REG, "alpha": peers.ALPHA, "tol": 0}
EVENTS |= {"factors_only": True}
"""The loss that the implicit peers minimise."""

Report = dict[str, Any]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.folder, self.cores, self.without = arguments.folder, arguments.cores, arguments.without
        self.shape, self.rows = (arguments.users, arguments.items), arguments.ratings
        self.results: list[dict[str, Any]] = []

    @property
    def ratings(self) -> Path:
        return generate.ratings(self.folder, *self.shape, self.rows)

    @property
    def wide(self) -> Path:
        """1M users × 200k items with 10M ratings, at the default size."""
        return generate.ratings(self.folder, self.rows // 20, self.rows // 100, self.rows // 2)

    @property
    def small(self) -> Path:
        return generate.ratings(self.folder, 943, 1682, 100_000)

    def ours(self, name: str, output: str, env: dict[str, str] | None = None, **options: Any) -> Report:
        """Run a job, as in ours("als", "model", input=path, nonnegative=True). A list repeats one."""
        words = ["--output", self.folder / output, "--overwrite"]
        for option, value in options.items():
            for own in value if isinstance(value, list) else [value]:
                words += [f"--{option.replace('_', '-')}", *([] if own is True else [own])]
        return job(self.cores, name, *words, env=env)

    def note(self, work: str, ours: float, peer: str = "", theirs: float = 0, target: str = "", **more: Any) -> None:
        ratio = {"peer": peer, "peer s": theirs, "ratio": f"{theirs / ours:.1f}×", "target": target} if theirs else {}
        notes = ", ".join(f"{name} {value}" for name, value in more.items())
        self.results.append({"work": work, "mfspark s": ours, **ratio, "notes": notes})
        show(work, self.results[-1:])

    def warm_up(self) -> None:
        """Fill Numba's disk cache, as any earlier run on this machine would have."""
        self.ours("als", "model-small", input=self.small, blocks=2, max_iter=1)
        self.ours("recommend", "lists", model=self.folder / "model-small", history=self.small, blocks=2)


def sweep_seconds(report: Report) -> float:
    return float(np.median([sweep["seconds"] for sweep in report["sweeps"]]))


def peak(report: Report) -> str:
    return f"{report['peak_gb']:.1f} GB"
