"""Train, check, publish: whatever happens, readers of the store see one whole, good model."""

import dataclasses
import hashlib
import json
import os
from typing import Any

from pyspark.sql import DataFrame

from mfspark.api.loading import open_model
from mfspark.api.recommender import Recommender
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.errors import InputError, RejectedError
from mfspark.io.locations import locate
from mfspark.io.models import encode
from mfspark.io.outputs import MODEL_FILE
from mfspark.io.store import Commit, Store, new_version, now
from mfspark.io.table import Table
from mfspark.lifecycle import gates
from mfspark.lifecycle.candidates import Candidate, Feed, Last, matrix_feed, ratings_feed
from mfspark.lifecycle.gates import Gate
from mfspark.lifecycle.versions import retained, tidy
from mfspark.options.base import refuse_unknown
from mfspark.options.stores import FIT_OPTIONS, Retrain
from mfspark.progress import log

_REMEMBERED_RUNS = 400


@restarting
def retrain(
    data: DataFrame | Table, store: str | os.PathLike[str], *, init: Recommender | None = None, **options: Any
) -> dict[str, Any]:
    """Publish a new version to a store, and return the report. Takes the options of the `retrain` job.

    `init` is a model for the first version to start from. Raises RejectedError if a gate fails.
    """
    settings, table = Retrain.pick(options), Table.of(data)
    refuse_unknown(options, Retrain, *FIT_OPTIONS[settings.job])
    place = Store(locate(table.spark, store))
    place.require_usable()
    base = place.latest()
    with Workspace(table.spark) as workspace:
        if settings.job == "als":
            feed = ratings_feed(workspace, table, options, init, settings.cold)
        else:
            feed = matrix_feed(workspace, table, options, settings.job)
        run = _Run(workspace, place, base, settings, feed, timed=bool(options.get("time_col")))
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
    workspace: Workspace
    store: Store
    base: Commit
    settings: Retrain
    feed: Feed
    timed: bool
    version: str | None = None

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(
            json.dumps([self.settings.job, *self.feed.identity], sort_keys=True).encode()
        ).hexdigest()[:20]

    def repeated(self, commit: Commit) -> dict[str, Any] | None:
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

    def attempt(self) -> dict[str, Any]:
        last, feed = self._last(), self.feed
        found = [gates.size(feed.counts, last.record, self.settings.max_shrink)] if last else []
        if last and self.timed:
            found.append(gates.freshness(feed.newest, last.record))
        self._enforce(found, {"rows": feed.rows})
        candidate = feed.train(last)
        found += [gates.finite(), *candidate.gates]
        candidate.model.report |= {**candidate.figures, "gates": [dataclasses.asdict(gate) for gate in found]}
        report = {**candidate.model.report, "previous_version": self.base.current, "version": None, "published": False}
        self._enforce(found, report)
        for gate in found:
            log.info("Gate %s %s: %s", gate.name, "passed" if gate.passed else "FAILED, but forced", gate.detail)
        if self.settings.dry_run:
            log.info("Dry run: nothing was published")
            return report
        return self._publish(candidate, report, forced=not all(gate.passed for gate in found))

    def overtaken(self, report: dict[str, Any]) -> dict[str, Any]:
        """Publishing now would silently undo the other run or rollback."""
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

    def _last(self) -> Last | None:
        record = self.base.entry(self.base.current)
        if record is None:
            return None
        if record["kind"] != self.settings.job:
            raise InputError(
                f"{self.store.root} holds {record['kind']} models. Give --job {record['kind']}, or another --store."
            )
        folder = self.store.folder(record["id"])
        return Last(open_model(self.workspace.spark, folder), folder, record)

    def _enforce(self, found: list[Gate], report: dict[str, Any]) -> None:
        failed = "; ".join(f"{gate.name}: {gate.detail}" for gate in found if not gate.passed)
        if failed and not self.settings.force:
            raise RejectedError(
                f"Rejected ({failed}). {self.base.current} stays current. Check the feed, or give --force.",
                {**report, "version": None, "published": False, "gates": [dataclasses.asdict(gate) for gate in found]},
            )

    def _publish(self, candidate: Candidate, report: dict[str, Any], forced: bool) -> dict[str, Any]:
        base, settings, model = self.base, self.settings, candidate.model
        self.version = new_version(base)
        folder = self.store.folder(self.version)
        model.write_tables(folder)
        if candidate.probe:
            candidate.probe.write(folder)
        (folder / MODEL_FILE).write(encode(model.document()))
        record: dict[str, Any] = {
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
