"""From a table to blocks that are ready for sweeps."""

from dataclasses import dataclass, replace

from mfspark.als.objective import Objective
from mfspark.als.settle import choose_feedback, settle
from mfspark.blocks.cells import ScannedRatings, scan_ratings
from mfspark.blocks.grid import Grid
from mfspark.blocks.plan import Plan, Size, plan_for
from mfspark.blocks.tally import Tally
from mfspark.blocks.workspace import Workspace
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.options.recommendation import Als
from mfspark.options.tables import Reading, Spread
from mfspark.progress import log


@dataclass(frozen=True)
class Training:
    options: Als
    reading: Reading
    """With the columns that were found."""
    tally: Tally
    plan: Plan
    grid: Grid
    objective: Objective
    header: list[str] | None


def read_training(workspace: Workspace, table: Table, reading: Reading, checksum: bool = False) -> ScannedRatings:
    scanned = scan_ratings(workspace, table, RatingsReader.for_training(table, reading), checksum=checksum)
    scanned.require_rows()
    return scanned


def prepare(scanned: ScannedRatings, reading: Reading, options: Als, spread: Spread) -> Training:
    reader, tally = scanned.reader, scanned.tally
    feedback = choose_feedback(options, reader.rating, reader.event is not None, tally.values)
    if reader.event and options.count_weight is None:  # The user has said what each event is worth.
        options = replace(options, count_weight=1.0)
    draft = settle(options, feedback, tally.values)
    size = Size.of(tally, draft.width)
    plan = plan_for(size, scanned.chunks.workspace.resources, spread)
    log.info("Read %s of %s feedback", tally, feedback)
    log.info("Plan: %s", plan)
    grid = Grid.build(scanned, plan, draft.repeats, draft.width)
    log.info(
        "%s",
        f"{grid.users.size:,} users, {grid.items.size:,} items, {tally.values.size - grid.ratings:,} repeats merged",
    )
    objective = settle(options, feedback, grid.values)
    weighed = grid if objective.count_unit is None else grid.with_values(objective.weights)
    return Training(options, reader.found(reading), tally, plan, weighed, objective, scanned.header)
