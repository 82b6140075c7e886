"""Plans for clusters that are too large to start."""

from types import SimpleNamespace

import pytest

from mfspark import InputError
from mfspark.blocks.plan import Size, plan_for
from mfspark.engines.resources import Resources
from mfspark.options.tables import Partitioning

HUGE = Size(10**10, 10**8, 10**6, 64)


def cluster(task_memory=4 << 30, result_limit=512 << 20):
    return SimpleNamespace(
        resources=Resources(400, task_memory, "spark.executor.memoryOverhead", result_limit), driver="driver"
    )


def test_each_side_gets_its_own_exchange():
    plan = plan_for(HUGE, engine := cluster(), Partitioning())
    assert (plan.routed_users, plan.routed_items, plan.engine) == (True, False, engine)
    assert plan.blocks % 400 == 0 and plan.task_bytes < engine.resources.task_memory
    assert plan_for(Size(10**4, 100, 100, 64), engine, Partitioning()).engine == "driver"


def test_long_ids_get_more_blocks():
    plain, long = (plan_for(Size(10**9, 10**6, 10**5, 64, (n, n, n)), cluster(), Partitioning()) for n in (0, 10**12))
    assert long.blocks > 10 * plain.blocks


@pytest.mark.parametrize(
    ("engine", "options", "message"),
    [
        (cluster(), {"exchange": "broadcast"}, "spark.driver.maxResultSize"),
        (cluster(), {"blocks": 4}, "more --blocks"),
        (cluster(1 << 50, 1 << 50), {"blocks": 4, "exchange": "broadcast"}, "2 GB limit"),
        (cluster(200 << 20), {}, "raise spark.executor.memoryOverhead"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting_to_raise(engine, options, message):
    with pytest.raises(InputError, match=message):
        plan_for(HUGE, engine, Partitioning(**options))
