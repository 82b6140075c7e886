"""What a Spark session can do, and what its failures mean."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkFiles
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mfspark.errors import InputError, without_passwords

SHARED_DISK = "spark.mfspark.sharedDisk"
_SECRET_NAMES = re.compile(r"secret|password|token|credential|access.?key|account.?key|private.?key|\.sas\b", re.I)


def require_classic(spark: SparkSession) -> None:
    """Refuse a Spark Connect session."""
    if ".connect." in type(spark).__module__:
        raise InputError(
            "mfspark needs a classic Spark session, and this one uses Spark Connect. "
            "Run it with spark-submit, or build the session with .master(...) in place of .remote(...)."
        )


def is_local(spark: SparkSession) -> bool:
    """Whether tasks run in the driver's JVM."""
    return re.fullmatch(r"local(\[.*\])?", str(spark.sparkContext.master)) is not None


def shares_disk(spark: SparkSession) -> bool:
    """Whether tasks see the driver's files, so that large arrays need not pass through the JVM."""
    context: Any = spark.sparkContext
    return is_local(spark) and context._conf.get(SHARED_DISK, "true") != "false" and not encrypts_scratch(spark)


def encrypts_scratch(spark: SparkSession) -> bool:
    """Whether the site wants nothing on local disks in clear, so that all scratch data must go through Spark."""
    context: Any = spark.sparkContext
    return bool(context._conf.get("spark.io.encryption.enabled", "false").strip().lower() == "true")


def scratch_folder() -> Path:
    """A new private folder under Spark's local directory, which Spark deletes when the session ends."""
    return Path(tempfile.mkdtemp(prefix="mfspark-", dir=SparkFiles.getRootDirectory()))


def without_secrets(message: str, spark: SparkSession | None) -> str:
    """A message without the session's secret settings, and without the secrets in its URLs."""
    settings = []
    with suppress(Py4JError, ConnectionError):  # The failure at hand may be the JVM's death.
        settings = spark.sparkContext.getConf().getAll() if spark else []
    for name, value in settings:
        if _SECRET_NAMES.search(name) and len(value) >= 6 and not name.endswith(".provider"):
            message = message.replace(value, "***")
    return without_passwords(message)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the executors' failures that users can mend into one InputError."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Permission is denied for {error.filename}. Check its owner and mode.") from None
    except (Py4JError, PySparkException) as error:
        trace = str(error)
        if ours := re.search(r"mfspark\.errors\.InputError: (.*)", trace):
            message = ours[1]
        elif missing := re.search(r"ModuleNotFoundError: No module named '(\w+)", trace):
            message = (
                f"An executor's Python lacks the package {missing[1]}. Install mfspark there, point PYSPARK_PYTHON "
                "at a Python that has it, or ship it with scripts/pack and --archives."
            )
        elif unreadable := re.search(r"\[(?:FAILED_READ_FILE|CAST_INVALID_INPUT|DIVIDE_BY_ZERO)[\w.]*\] (.*)", trace):
            message = f"Spark couldn't read the input; check its files and --where. {unreadable[1]}"
        elif damaged := re.search(r"Encountered error while reading file (\S+)", trace):  # Spark 3.5's wording.
            message = f"Spark couldn't read {damaged[1]} Write the file again, or remove it."
        else:
            raise
        raise InputError(message) from None
