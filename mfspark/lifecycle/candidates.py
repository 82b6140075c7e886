"""Tonight's input for each kind of model: first read and sized up, then trained."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

from mfspark.als.fit import fit
from mfspark.als.training import prepare, read_training
from mfspark.api.model import Model
from mfspark.api.recommender import Recommender, as_als
from mfspark.engines.shards import Engine
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.lifecycle import gates
from mfspark.lifecycle.gates import Gate
from mfspark.lifecycle.probe import Probe, examine
from mfspark.options.als import AlsJob, Factoring
from mfspark.options.decomposition import PcaJob, SvdJob
from mfspark.options.ranking import Ranking
from mfspark.storage.locations import Location


@dataclass(frozen=True)
class CurrentVersion:
    """The version that a store's readers get, with its entry in the last commit."""

    model: Model
    folder: Location
    record: Json


@dataclass(frozen=True)
class Candidate:
    """A trained model that is not published yet, with its gates and the figures for its record."""

    model: Model
    gates: list[Gate] = field(default_factory=list)
    figures: Json = field(default_factory=dict)
    probe: Probe | None = None


@dataclass(frozen=True)
class Feed:
    """An input that has been read, and the way to train on it."""

    identity: list[object]
    """Values that are equal for equal rows and settings."""
    rows: Json
    counts: dict[str, int]
    newest: int | None
    train: Callable[[CurrentVersion | None], Candidate]


def ratings_feed(engine: Engine, table: Table, job: AlsJob, init: Recommender | None, cold: bool) -> Feed:
    """The feed of an ALS model. `init` is what the first version starts from."""
    scanned = read_training(engine, table, job, checksum=True)
    summary = scanned.summary

    def train(current: CurrentVersion | None) -> Candidate:
        training = prepare(scanned, job)
        fitted = fit(training, as_als(current.model if current else init), warm=not cold)
        last_probe = Probe.open(table.spark, current.folder) if current else None
        probe, found, figures = examine(training, fitted, last_probe, current.record if current else None)
        return Candidate(Recommender(*fitted.model), found, figures, probe)

    counts = {"rows": summary.values.size, "users": summary.users.estimate, "items": summary.items.estimate}
    # Options at their defaults are left out, so that a run id from before they existed still matches.
    ranking = {name: value for name, value in vars(job.only(Ranking)).items() if value != getattr(Ranking, name)}
    return Feed(
        [dataclasses.asdict(job.only(Factoring)) | ranking, summary.checksum, summary.newest],
        summary.rows,
        counts,
        summary.newest,
        train,
    )


def matrix_feed(engine: Engine, table: Table, job: PcaJob | SvdJob) -> Feed:
    """The feed of a PCA or an SVD."""
    from mfspark.api.decomposition import Decomposition, read_for_fit, settings_of  # Spares ALS jobs SciPy's import.

    source, settings = read_for_fit(engine, table, job), settings_of(job)

    def train(current: CurrentVersion | None) -> Candidate:
        previous = current.model if current and isinstance(current.model, Decomposition) else None
        model = Decomposition.fit(table.spark, source, job, previous)
        explained, alike = model.report["explained_variance_ratio"], previous and previous.settings == settings
        found = [gates.structure(explained, current.record["explained_variance_ratio"])] if current and alike else []
        return Candidate(model, found, {"explained_variance_ratio": explained})

    counts = {"rows": source.matrix.rows, "columns": source.matrix.columns}
    return Feed([settings, source.matrix.checksum(), source.newest], source.rows, counts, source.newest, train)
