"""Tonight's input for each kind of model: first read and sized up, then trained."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mfspark.als.training import prepare, read_training
from mfspark.api.fitting import fit
from mfspark.api.model import Model
from mfspark.api.recommender import Recommender
from mfspark.blocks.workspace import Workspace
from mfspark.io.locations import Location
from mfspark.io.table import Table
from mfspark.lifecycle import gates
from mfspark.lifecycle.gates import Gate, Record
from mfspark.lifecycle.probe import Probe, examine
from mfspark.options.recommendation import Als
from mfspark.options.tables import Reading, Spread


@dataclass(frozen=True)
class Last:
    """The store's current version."""

    model: Model
    folder: Location
    record: Record


@dataclass(frozen=True)
class Candidate:
    model: Model
    gates: list[Gate] = field(default_factory=list)
    figures: Record = field(default_factory=dict)
    probe: Probe | None = None


@dataclass(frozen=True)
class Feed:
    identity: list[Any]
    """Equal for equal rows and settings."""
    rows: Record
    counts: dict[str, int]
    newest: int | None
    train: Callable[[Last | None], Candidate]


def ratings_feed(
    workspace: Workspace, table: Table, given: Mapping[str, Any], init: Recommender | None, cold: bool
) -> Feed:
    reading, options = Reading.pick(given), Als.pick(given)
    scanned = read_training(workspace, table, reading, checksum=True)
    tally = scanned.tally

    def train(last: Last | None) -> Candidate:
        training = prepare(scanned, reading, options, Spread.pick(given))
        earlier = last.model if last and isinstance(last.model, Recommender) else None
        fitted = fit(training, earlier or init, warm=not cold)
        last_probe = Probe.open(last.folder, earlier) if last and earlier else None
        probe, found, figures = examine(training, fitted, last_probe, last.record if last else None)
        return Candidate(fitted.model, found, figures, probe)

    counts = {"rows": tally.values.size, "users": tally.users.estimate, "items": tally.items.estimate}
    return Feed([dataclasses.asdict(options), tally.checksum, tally.newest], tally.rows, counts, tally.newest, train)


def matrix_feed(workspace: Workspace, table: Table, given: Mapping[str, Any], kind: str) -> Feed:
    from mfspark.api.decomposition import OPTIONS, fit_source, read_source  # Spares ALS jobs the import of SciPy.

    options = OPTIONS[kind].pick(given)
    source = read_source(workspace, table, given)
    settings = dataclasses.asdict(options)

    def train(last: Last | None) -> Candidate:
        model = fit_source(source, options, last.model if last else None)
        explained = model.report["explained_variance_ratio"]
        alike = last is not None and last.model.settings == settings
        found = [gates.structure(explained, last.record["explained_variance_ratio"])] if last and alike else []
        return Candidate(model, found, {"explained_variance_ratio": explained})

    counts = {"rows": source.rows["used"], "columns": source.matrix.columns}
    return Feed([settings, source.matrix.checksum(), source.newest], source.rows, counts, source.newest, train)
