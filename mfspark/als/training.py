"""From a table to blocks that are ready for sweeps."""

from dataclasses import dataclass, replace

from mfspark.als.feedback import choose_feedback
from mfspark.blocks.building import ScannedRatings, scan_ratings
from mfspark.blocks.matrix import BlockedRatings
from mfspark.blocks.plan import Plan, Size, plan_for
from mfspark.engines.shards import Engine
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.objective.layout import RowLayout
from mfspark.objective.losses import Loss, loss_class
from mfspark.options.als import Als, AlsJob
from mfspark.options.tables import Partitioning, Reading
from mfspark.progress import log


@dataclass(frozen=True)
class Training:
    """One table's blocks, with the loss and the options that they are to be fitted by."""

    scanned: ScannedRatings
    plan: Plan
    ratings: BlockedRatings
    loss: Loss
    options: Als


def read_training(engine: Engine, table: Table, job: AlsJob, checksum: bool = False) -> ScannedRatings:
    """Read a training table once. `checksum` is as in `scan_ratings`."""
    scanned = scan_ratings(engine, table, RatingsReader.for_training(table, job.only(Reading)), checksum)
    scanned.require_rows()
    return scanned


def prepare(scanned: ScannedRatings, job: AlsJob) -> Training:
    """Choose the loss and the plan, and build the blocks."""
    reader, summary, options = scanned.reader, scanned.summary, job.only(Als)
    feedback = choose_feedback(options, reader.rating, reader.event is not None, summary.values)
    if reader.event and options.count_weight is None:  # The user has said what each event is worth.
        options = replace(options, count_weight=1.0)
    kind = loss_class(feedback, options.preset == "mllib")
    size = Size.of(summary, RowLayout(options.rank, kind.has_biases).width)
    plan = plan_for(size, scanned.chunks.engine, job.only(Partitioning))
    log.info("Read %s of %s feedback", summary, feedback)
    log.info("Plan: %s", plan)
    ratings = BlockedRatings.build(scanned, plan, kind.repeats)
    counts = ratings.users.size, ratings.items.size, summary.values.size - ratings.count
    log.info("%s users, %s items, %s repeats merged", *(f"{count:,}" for count in counts))
    loss = kind.for_data(ratings.values)
    if kind.kernel_values is not Loss.kernel_values:
        ratings = ratings.with_values(loss.kernel_values)
    return Training(scanned, plan, ratings, loss, options)
