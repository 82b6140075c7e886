import os
import sys
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import mfspark
from mfspark.engines.workers import DEDICATED
from mfspark.io.session import SHARED_DISK

SHARED_DATA = Path(os.environ.get("MFSPARK_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption("--no-spark", action="store_true", help="run only the quick tests, which need no Spark session")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-spark"):
        items[:] = [item for item in items if "spark" not in item.fixturenames and not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def mount(tmp_path_factory):
    """The local folder behind viewfs://tests/data."""
    return tmp_path_factory.mktemp("mount")


@pytest.fixture(scope="session")
def spark(tmp_path_factory, mount):
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.driver.memory": "2g",
        # Short runs gain nothing from the optimising JIT, and MLlib's lineage needs a deep stack.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -Xss16m",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/Denver",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.driver.maxResultSize": "16m",
        "spark.hadoop.fs.viewfs.mounttable.tests.link./data": mount.as_uri(),
        "spark.hadoop.fs.example.secret.key": "hunter2-hunter2",
        f"spark.executorEnv.{DEDICATED}": "1",
        "spark.python.unix.domain.socket.enabled": "true",
    }
    # scripts/storage-test points the store's tests at an S3 server through these.
    settings |= dict(pair.split("=", 1) for pair in os.environ.get("MFSPARK_TEST_CONF", "").split())
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def job(spark):
    """Run a job from keyword options, as in job("als", input=path, rank=4, overwrite=True)."""

    def run(name, **options):
        words = [name]
        for option, value in options.items():
            words += [f"--{option.replace('_', '-')}", *([] if value is True else [value])]
        return mfspark.run(words, spark)

    return run


@pytest.fixture
def as_on_a_cluster(spark):
    """Tasks don't see the driver's files, so everything takes the way through Spark."""
    spark.sparkContext._conf.set(SHARED_DISK, "false")
    yield
    spark.sparkContext._conf.set(SHARED_DISK, "true")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public data sets are not in {SHARED_DATA}; set MFSPARK_DATA")
    return SHARED_DATA
