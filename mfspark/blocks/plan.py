"""Choosing the blocks and the exchange before the work, from the data's size and the executors' memory."""

from dataclasses import dataclass
from typing import Self

from mfspark.blocks.summary import RatingsSummary
from mfspark.engines.resources import Resources
from mfspark.engines.shards import Engine
from mfspark.engines.workers import IN_MEMORY_BYTES
from mfspark.errors import InputError
from mfspark.options.tables import Partitioning

_PYTHON_BYTES = 250 << 20  # An idle worker with NumPy, Arrow and Numba.
_BUILD_BYTES_A_RATING = 48
_BLOCK_BYTES_A_RATING = 8
_ID_COPIES = 3
_MOST_RATINGS = 12_000_000
_FEWEST_RATINGS = 20_000
_MOST_BLOCKS = 20_000
_BLOCK_BYTES = 256 << 20
_LARGEST_RESULT = 1536 << 20  # The JVM's arrays end at 2 GB, and blocks are not quite even.
_DRIVER_LISTED = 2_000_000
_DRIVER_PRODUCTS = 20 * 10**9
_DRIVER_WORK = 80_000_000  # Ratings times width: below this a sweep takes less time than starting two Spark jobs.


@dataclass(frozen=True)
class Size:
    """How large a job is."""

    ratings: int
    users: int
    items: int
    width: int
    """The number of floats in a row of factors."""
    id_bytes: tuple[int, int, int] = (0, 0, 0)
    """The sizes of the ids, as `RatingsSummary` has them."""

    @classmethod
    def of(cls, summary: RatingsSummary, width: int) -> Self:
        """The size of a table that has been read."""
        return cls(
            summary.values.size, summary.users.estimate, summary.items.estimate, width, tuple(summary.id_bytes.tolist())
        )

    def id_bytes_in_block(self, blocks: int) -> int:
        """The ids that one block receives: its share of the users, and from each chunk the items that they rated."""
        users, items, item_of_each_row = self.id_bytes
        return users // blocks + min(items, item_of_each_row // blocks)


@dataclass(frozen=True)
class Plan:
    """How many blocks a job has, how each side's factors travel, and the engine that runs it."""

    blocks: int
    routed_users: bool
    routed_items: bool
    engine: Engine
    task_bytes: int

    @property
    def _on_driver(self) -> bool:
        return self.engine is self.engine.driver

    def __str__(self) -> str:
        ways = ", ".join(f"{side} {way}" for side, way in self._exchange.items())
        where = "small enough to sweep on the driver" if self._on_driver else ways
        return f"{self.blocks} block(s) a side, {where}, about {self.task_bytes >> 20:,} MB a task"

    @property
    def _exchange(self) -> dict[str, str]:
        routed = {"users": self.routed_users, "items": self.routed_items}
        return {side: "routed" if is_routed else "broadcast" for side, is_routed in routed.items()}

    def describe(self) -> dict[str, object]:
        """The report's `plan`."""
        memory = self.task_bytes >> 20
        return {
            "blocks": self.blocks,
            "exchange": self._exchange,
            "on_driver": self._on_driver,
            "task_memory_mb": memory,
        }


def plan_for(size: Size, engine: Engine, options: Partitioning) -> Plan:
    """The plan of a fit, or an error that names the setting to raise."""
    resources = engine.resources
    routed = [_is_routed(rows * 4 * size.width, resources, options) for rows in (size.users, size.items)]
    blocks = options.blocks or min(resources.cores, max(1, size.ratings // _FEWEST_RATINGS))
    if not options.blocks:
        while blocks < _MOST_BLOCKS and not _comfortable(size, blocks, routed, resources):
            blocks += resources.cores * max(1, blocks // (8 * resources.cores))
    if options.exchange == "auto" and blocks * 16 * size.width**2 > resources.result_limit:
        routed = [True, True]  # Only this exchange adds up the blocks' rank × rank sums in a tree.
    needed = _task_bytes(size, blocks, routed)
    more = "give more --blocks, " if options.blocks else ""
    collected = max(0 if is_routed else rows for rows, is_routed in zip((size.users, size.items), routed, strict=True))
    if collected * 4 * size.width // blocks > _LARGEST_RESULT:
        raise InputError("One block's factors would pass Spark's 2 GB limit on a task's result. Give more --blocks.")
    if needed > resources.task_memory:
        raise InputError(
            f"Each task would need about {needed >> 20:,} MB and has {resources.task_memory >> 20:,} MB. "
            f"Either {more}lower the rank, or raise {resources.memory_setting}."
        )
    unconstrained = options.blocks is None and options.exchange == "auto" and not any(routed)
    small = is_small(size.ratings, size.width) and size.id_bytes_in_block(1) <= _BLOCK_BYTES
    return Plan(blocks, routed[0], routed[1], engine.driver if unconstrained and small else engine, needed)


def plan_serving(size: Size, top: int, engine: Engine, options: Partitioning, sizes_known: bool = True) -> Plan:
    """The plan for scoring every user against every item. The users stay in their blocks, beside their histories."""
    resources, row, products = engine.resources, 4 * size.width, size.users * size.items * size.width
    routed = _is_routed(2 * size.items * row, resources, options)  # Lists need a second, sorted copy.
    needed = size.ratings * _BUILD_BYTES_A_RATING + 3 * size.users * row + _ID_COPIES * size.id_bytes_in_block(1)
    waves = -(-needed // (resources.cores * min(_BLOCK_BYTES * 2, resources.task_memory // 2)))
    worthwhile = max(1, products // 10**9, (size.ratings + size.users) // _FEWEST_RATINGS)
    blocks = options.blocks or min(resources.cores * max(waves, 1), worthwhile)
    small = products <= _DRIVER_PRODUCTS and is_small(size.ratings + size.users + size.items, size.width)
    small = small and sizes_known and size.id_bytes_in_block(1) <= _BLOCK_BYTES and size.users * top <= _DRIVER_LISTED
    return Plan(
        blocks,
        True,
        routed,
        engine.driver if small and options.only(Partitioning) == Partitioning() else engine,
        _PYTHON_BYTES + needed // blocks,
    )


def is_small(ratings: int, width: int) -> bool:
    """Whether a sweep would take less time than the Spark jobs that it needs."""
    return ratings * width <= _DRIVER_WORK


def _is_routed(side_bytes: int, resources: Resources, options: Partitioning) -> bool:
    if options.exchange == "broadcast" and side_bytes > resources.result_limit:
        raise InputError(
            f"Broadcasting {side_bytes >> 20:,} MB of factors would pass spark.driver.maxResultSize or fill "
            "spark.driver.memory. Raise them, or use --exchange auto."
        )
    return options.exchange == "routed" or (options.exchange == "auto" and side_bytes > resources.broadcast_limit)


def _comfortable(size: Size, blocks: int, routed: list[bool], resources: Resources) -> bool:
    neighbours = max(_used_bytes(size, blocks, rows) for rows in (size.users, size.items))
    return (
        size.ratings <= blocks * _MOST_RATINGS
        and max(_block_bytes(size, blocks), size.id_bytes_in_block(blocks)) <= _BLOCK_BYTES
        and (not any(routed) or neighbours <= IN_MEMORY_BYTES)
        and _task_bytes(size, blocks, routed) <= resources.task_memory
    )


def _block_bytes(size: Size, blocks: int) -> int:
    return max(size.ratings * _BLOCK_BYTES_A_RATING, max(size.users, size.items) * 4 * size.width) // blocks


def _used_bytes(size: Size, blocks: int, rows: int) -> int:
    """The most that one block can use of a side's factors."""
    return min(rows, size.ratings // blocks) * 4 * size.width


def _task_bytes(size: Size, blocks: int, routed: list[bool]) -> int:
    sides = [(size.users, routed[0]), (size.items, routed[1])]
    held = sum(2 * _used_bytes(size, blocks, rows) if is_routed else rows * 4 * size.width for rows, is_routed in sides)
    working = max(_used_bytes(size, blocks, rows) for rows, _ in sides) + 3 * _block_bytes(size, blocks)
    building = size.ratings // blocks * _BUILD_BYTES_A_RATING + _ID_COPIES * size.id_bytes_in_block(blocks)
    return _PYTHON_BYTES + max(building, held + working)
