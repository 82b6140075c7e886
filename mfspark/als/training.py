"""From a table to blocks that are ready for sweeps."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mfspark.als.feedback import choose_feedback
from mfspark.blocks.building import ScannedRatings, scan_ratings
from mfspark.blocks.matrix import BlockedRatings
from mfspark.blocks.plan import Plan, Size, plan_for
from mfspark.data.block import RatingBlock
from mfspark.data.histogram import Histogram
from mfspark.engines.shards import Engine, Shards
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.objective.layout import RowLayout
from mfspark.objective.losses import Loss, loss_class
from mfspark.options.als import Als, AlsJob
from mfspark.options.ranking import NEIGHBOUR_OPTIONS, PICK_OPTIONS, TIME_OPTIONS
from mfspark.options.tables import Partitioning, Reading
from mfspark.progress import log

_PICK_TOLERANCE = 2e-3  # Lists stop changing well before the loss does.


@dataclass(frozen=True)
class Training:
    """One table's blocks, with the loss and the options that they are to be fitted by."""

    scanned: ScannedRatings
    plan: Plan
    ratings: BlockedRatings
    loss: Loss
    options: Als
    events: Shards[RatingBlock] | None = None
    """Where times are used, the users' blocks before repeats are merged."""

    @property
    def has_picks(self) -> bool:
        """Whether this is a fit of stars that also learns what people pick."""
        return self.options.ranks and not self.loss.covers_absent_pairs

    def of_picks(self) -> "Training":
        """The training that counts each of these ratings as one event."""
        given, ones = self.options, Histogram(np.ones(1), np.array([self.ratings.count]), 1, 1, self.ratings.count)
        shared = {name: getattr(given, name) for name in (*NEIGHBOUR_OPTIONS, *TIME_OPTIONS, "seed")}
        renamed = {name: getattr(given, pick_name) for pick_name, name in PICK_OPTIONS.items()}
        renamed |= {"rank": given.pick_rank or given.rank, "max_iter": min(given.max_iter, Als.max_iter)}
        options = Als.pick(shared | renamed | {"feedback": "implicit", "tol": _PICK_TOLERANCE})
        ratings = replace(self.ratings.with_values(np.ones_like), values=ones)
        events = self.events and self.events.map(lambda block: block.with_values(np.ones_like))
        return replace(
            self, ratings=ratings, loss=loss_class("implicit").for_data(ones), options=options, events=events
        )


def read_training(engine: Engine, table: Table, job: AlsJob, checksum: bool = False) -> ScannedRatings:
    """Read a training table once. `checksum` is as in `scan_ratings`."""
    scanned = scan_ratings(engine, table, RatingsReader.for_training(table, job.only(Reading)), checksum, job.ranks)
    scanned.require_rows()
    if job.ranks and job.time_col and scanned.now is None:
        raise InputError(
            f"Column {job.time_col!r} holds no time in the past. Check it and --time-format, or drop --time-col."
        )
    times = [one.name for one in table.schema if columns.is_usual(one.name, "time") or pa.types.is_timestamp(one.type)]
    if job.ranks and times and not job.time_col:
        log.info("Column %r looks like a time: with --time-col, lists follow what is rising now", times[0])
    return scanned


def prepare(scanned: ScannedRatings, job: AlsJob) -> Training:
    """Choose the loss and the plan, and build the blocks."""
    reader, summary, options = scanned.reader, scanned.summary, job.only(Als)
    feedback = choose_feedback(options, reader.rating, reader.event is not None, summary.values)
    if reader.event and options.count_weight is None:  # The user has said what each event is worth.
        options = replace(options, count_weight=1.0)
    kind = loss_class(feedback, options.preset == "mllib")
    size = Size.of(summary, RowLayout(max(options.rank, options.pick_rank or 0), kind.has_biases).width)
    plan = plan_for(size, scanned.chunks.engine, job.only(Partitioning))
    log.info("Read %s of %s feedback", summary, feedback)
    log.info("Plan: %s", plan)
    events = None if scanned.now is None else plan.engine.adopt(scanned.user_blocks(plan.blocks, "keep")).persist()
    by_user = (
        events.map(lambda block: block.merged(kind.repeats))
        if events
        else scanned.user_blocks(plan.blocks, kind.repeats)
    )
    ratings = BlockedRatings.build(by_user, reader, plan)
    counts = ratings.users.size, ratings.items.size, summary.values.size - ratings.count
    log.info("%s users, %s items, %s repeats merged", *(f"{count:,}" for count in counts))
    loss = kind.for_data(ratings.values)
    if kind.kernel_values is not Loss.kernel_values:
        ratings = ratings.with_values(loss.kernel_values)
    return Training(scanned, plan, ratings, loss, options, events)
