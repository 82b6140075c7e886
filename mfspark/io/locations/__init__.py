"""Files and folders, found as Spark would find them."""

import os
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from mfspark.errors import InputError
from mfspark.io.locations.base import Location
from mfspark.io.locations.hadoop import Hadoop
from mfspark.io.locations.local import Local

__all__ = ["CATALOG", "Hadoop", "Local", "Location", "locate"]

CATALOG = "table:"
"""What starts the name of a table in the session's catalog."""


def locate(spark: SparkSession, path: str | os.PathLike[str]) -> Location:
    """The place that Spark would take this path for."""
    session: Any = spark
    name = os.path.expanduser(os.fspath(path))
    if name.startswith(CATALOG):
        raise InputError(f"{name} names a table of the catalog, and only inputs can be those. Give a path.")
    if not name.partition("/")[0].endswith(":"):
        if session._jsc.hadoopConfiguration().get("fs.defaultFS", "file:").startswith("file:"):
            return Local(os.path.realpath(name))
    elif name.startswith("file:"):
        return Local(os.path.realpath("/" + name.removeprefix("file:").lstrip("/")))
    try:
        java = session._jvm.org.apache.hadoop.fs.Path(name)
        system = java.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
    except (Py4JJavaError, IllegalArgumentException) as error:
        cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
        raise InputError(f"Spark can't reach {name} ({cause}). Check the path, and add its connector's jars.") from None
    return Hadoop(session._jvm, system, system.makeQualified(java).toString())
