"""Train, check, publish: whatever happens, readers of the store see one whole, good model."""

import dataclasses
import hashlib
import json
import os

from pyspark.sql import SparkSession

from mfspark.api.loading import load
from mfspark.api.public import public
from mfspark.api.recommender import Recommender
from mfspark.api.tables import Data, as_matrix_table, as_table
from mfspark.engines.registry import open_engine
from mfspark.errors import InputError, RejectedError
from mfspark.json_types import Json
from mfspark.lifecycle import gates
from mfspark.lifecycle.candidates import Candidate, CurrentVersion, Feed, matrix_feed, ratings_feed
from mfspark.lifecycle.gates import Gate
from mfspark.lifecycle.versions import retained, tidy
from mfspark.options.als import AlsJob
from mfspark.options.stores import RetrainJob
from mfspark.progress import log
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.store import Commit, Store, new_version, now

_REMEMBERED_RUNS = 400


class _RetrainArguments(RetrainJob):
    data: Data = dataclasses.field(kw_only=False)
    store: str | os.PathLike[str] = dataclasses.field(kw_only=False)
    init: Recommender | None = None


@public(_RetrainArguments)
def retrain(given: _RetrainArguments) -> Json:
    """Train on the `data`, publish a new version to the `store`, and return the report.

    `init` is a model for the first version to start from. Raises RejectedError if a gate fails.
    """
    job = given.fit
    table = as_table(given.data, job) if isinstance(job, AlsJob) else as_matrix_table(given.data, job)
    place = Store(locate(table.spark, given.store))
    place.require_usable()
    base = place.latest()
    with open_engine(table.spark) as engine:
        feed = (
            ratings_feed(engine, table, job, given.init, given.cold)
            if isinstance(job, AlsJob)
            else matrix_feed(engine, table, job)
        )
        run = _Run(table.spark, place, base, given, feed)
        try:
            return run.repeated(base) or run.attempt()
        except RejectedError:
            raise
        except Exception:
            # The winner of a race deletes the loser's files, and may prune the version that it was reading.
            if place.latest().sequence == base.sequence:
                raise
            return run.overtaken({})


@dataclasses.dataclass
class _Run:
    """One attempt to follow the commit `base` with a version that is trained on a feed."""

    spark: SparkSession
    store: Store
    base: Commit
    settings: RetrainJob
    feed: Feed
    version: str | None = None

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(
            json.dumps([self.settings.job, *self.feed.identity], sort_keys=True).encode()
        ).hexdigest()[:20]

    def repeated(self, commit: Commit) -> Json | None:
        """The report of a run id that is already published."""
        if self.settings.run_id not in commit.runs:
            return None
        version, fingerprint = commit.runs[str(self.settings.run_id)]
        if fingerprint != self.fingerprint:
            raise InputError(
                f"Run {self.settings.run_id!r} was published as {version} from other input or settings. "
                "Use a new --run-id."
            )
        log.info("Run %r is already published as %s; nothing to do", self.settings.run_id, version)
        return {"version": version, "published": False, "rows": self.feed.rows, "gates": []}

    def attempt(self) -> Json:
        last, feed = self._last(), self.feed
        found = [gates.size(feed.counts, last.record, self.settings.max_shrink)] if last else []
        if last and self.settings.time_col:
            found.append(gates.freshness(feed.newest, last.record))
        self._enforce(found, {"rows": feed.rows})
        candidate = feed.train(last)
        found += candidate.gates
        candidate.model.report |= {**candidate.figures, "gates": [dataclasses.asdict(gate) for gate in found]}
        report = {**candidate.model.report, "previous_version": self.base.current, "version": None, "published": False}
        self._enforce(found, report)
        for gate in found:
            log.info("Gate %s %s: %s", gate.name, "passed" if gate.passed else "FAILED, but forced", gate.detail)
        if self.settings.dry_run:
            log.info("Dry run: nothing was published")
            return report
        return self._publish(candidate, report, forced=not all(gate.passed for gate in found))

    def overtaken(self, report: Json) -> Json:
        """The outcome once another run or a rollback has committed first, which publishing now would silently undo."""
        latest = self.store.latest()
        if latest.entry(self.version):  # The commit landed, and only its acknowledgement was lost.
            return {**report, "version": self.version, "published": True}
        if self.version:
            self.store.folder(self.version).delete()
        if same_run := self.repeated(latest):
            return same_run
        gate = Gate("race", False, f"another run made {latest.current} current in the meantime")
        gates_so_far = [*report.get("gates", []), dataclasses.asdict(gate)]
        raise RejectedError(
            f"Not published: {gate.detail}. Run again.", {**report, "version": None, "gates": gates_so_far}
        )

    def _last(self) -> CurrentVersion | None:
        record = self.base.entry(self.base.current)
        if record is None:
            return None
        if record["kind"] != self.settings.job:
            raise InputError(
                f"{self.store.root} holds {record['kind']} models. Give --job {record['kind']}, or another --store."
            )
        folder = self.store.folder(record["id"])
        return CurrentVersion(load(self.spark, folder.uri), folder, record)

    def _enforce(self, found: list[Gate], report: Json) -> None:
        failed = "; ".join(f"{gate.name}: {gate.detail}" for gate in found if not gate.passed)
        if failed and not self.settings.force:
            raise RejectedError(
                f"Rejected ({failed}). {self.base.current} stays current. Check the feed, or give --force.",
                {**report, "version": None, "published": False, "gates": [dataclasses.asdict(gate) for gate in found]},
            )

    def _publish(self, candidate: Candidate, report: Json, forced: bool) -> Json:
        base, settings, model = self.base, self.settings, candidate.model
        self.version = new_version(base)
        folder = self.store.folder(self.version)
        if candidate.probe:
            candidate.probe.write(folder)
        model.write_into(folder)
        record: Json = {
            "id": self.version,
            "created": now().isoformat(),
            "run_id": settings.run_id,
            "parent": base.current,
        }
        record |= {"kind": model.kind, "forced": forced, "counts": self.feed.counts, "newest": self.feed.newest}
        record |= {"drift": report.get("drift"), "sweeps": len(report.get("sweeps", ())), **candidate.figures}
        runs = {**base.runs, **({settings.run_id: [self.version, self.fingerprint]} if settings.run_id else {})}
        commit = base.then(
            "publish",
            current=self.version,
            versions=retained([*base.versions, record], settings),
            runs=dict(list(runs.items())[-_REMEMBERED_RUNS:]),
        )
        if not self.store.append(commit):
            return self.overtaken(report)
        log.info("Published %s", folder)
        return {
            **report,
            "version": self.version,
            "published": True,
            "path": str(folder),
            "pruned": tidy(self.store, commit),
        }
